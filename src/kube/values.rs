//! The values that Units take from Secrets and ConfigMaps.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Client, Result, paths};
use crate::deadline::Deadline;
use crate::unit::{Bytes, Manifest, ValueKind, ValueRef, digest};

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

impl Client {
    /// A Unit's revision for the fleet, with the values that it refers to as they are now.
    /// `None` where the spec is invalid or a value is missing.
    /// `objects` keeps what has been read, by its path, for the next call.
    pub fn revision(
        &self,
        unit: &Manifest,
        objects: &mut BTreeMap<String, Option<Value>>,
        by: Deadline,
    ) -> Result<Option<String>> {
        let mut values = BTreeMap::new();
        for key in unit.spec.parse().iter().flat_map(|spec| spec.fleet_refs()) {
            let path = paths::object(paths::values(key.kind), &key.name);
            if !objects.contains_key(&path) {
                objects.insert(path.clone(), self.find::<Value>(&path, by)?);
            }
            let object = objects.get(&path).into_iter().flatten();
            let found = object.flat_map(|object| values_in(object, &key));
            values.extend(found.map(|(key, value)| (key.id(), value)));
        }
        Ok(unit.fleet_revision(&values).ok())
    }
}
