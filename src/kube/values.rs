//! The values that Units take from Secrets and ConfigMaps.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Client, Result, paths};
use crate::deadline::Deadline;
use crate::unit::{Available, Bytes, ValueKind, ValueRef, digest};

/// What `wanted` asks for, out of its Secret or ConfigMap.
pub fn values_in(object: &Value, wanted: &ValueRef) -> Vec<(ValueRef, Bytes)> {
    let value = |key: &str| {
        let field = |name: &str| object[name][key].as_str();
        let bytes = match (wanted.kind, field("data")) {
            (ValueKind::ConfigMap, Some(text)) => text.into(),
            (_, encoded) => Bytes::from_base64(encoded.or(field("binaryData"))?).ok()?,
        };
        Some((wanted.with_key(key), bytes))
    };
    let all = || {
        let fields = ["data", "binaryData"].map(|name| object[name].as_object());
        let keys = fields.into_iter().flatten().flat_map(|field| field.keys());
        BTreeMap::from_iter(keys.filter_map(|key| value(key)))
    };
    match wanted.key.as_str() {
        ValueRef::ALL => all().into_iter().collect(),
        ValueRef::UID => {
            let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
            vec![(wanted.clone(), uid.into())]
        }
        ValueRef::HASH => {
            let all = all();
            let parts = all
                .iter()
                .flat_map(|(it, bytes)| [it.key.as_bytes(), bytes]);
            vec![(
                wanted.clone(),
                digest(&Vec::from_iter(parts)).as_str().into(),
            )]
        }
        key => value(key).into_iter().collect(),
    }
}

/// The Secrets and ConfigMaps that have been read so far, by their paths.
pub type ValueObjects = BTreeMap<String, Option<Value>>;

impl Client {
    /// Those of the `wanted` values that exist now.
    pub fn values(
        &self,
        wanted: impl IntoIterator<Item = ValueRef>,
        objects: &mut ValueObjects,
        by: Deadline,
    ) -> Result<Available> {
        let mut values = BTreeMap::new();
        for key in wanted {
            let path = paths::object(paths::values(key.kind), &key.name);
            if !objects.contains_key(&path) {
                objects.insert(path.clone(), self.find::<Value>(&path, by)?);
            }
            let object = objects.get(&path).into_iter().flatten();
            let found = object.flat_map(|object| values_in(object, &key));
            values.extend(found.map(|(key, value)| (key.id(), value)));
        }
        Ok(values)
    }
}
