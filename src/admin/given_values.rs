//! The Secrets and ConfigMaps that `diff` is given beside the Units.

use super::soon;
use crate::kube::{Client, Kind, ValueObjects, paths, values_in};
use crate::unit::{Bytes, ValueKind, ValueRef};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct GivenValues {
    /// As the server would have them.
    pub objects: ValueObjects,
    /// Those that differ from the cluster's, or can't be compared with them. Each has an empty key.
    pub changed: BTreeSet<ValueRef>,
}

impl GivenValues {
    pub fn compare(client: &Client, objects: Vec<Value>) -> Result<Self> {
        let mut given = Self::default();
        for mut object in objects {
            let kind = if object["kind"] == "Secret" {
                ValueKind::Secret
            } else {
                ValueKind::ConfigMap
            };
            let name = object["metadata"]["name"]
                .as_str()
                .with_context(|| format!("a {kind:?} has no name"))?;
            let id = ValueRef {
                kind,
                name: name.to_owned(),
                key: String::new(),
            };
            let path = paths::object(paths::values(kind), name);
            let stored = match client.find::<Value>(&path, soon()) {
                Err(error) if error.kind == Kind::Forbidden => None,
                found => found?,
            };
            encode_string_data(&mut object);
            object["metadata"] = stored
                .as_ref()
                .map_or(json!({}), |it| it["metadata"].clone());
            let hash = |object: &Value| values_in(object, &id.with_key(ValueRef::HASH));
            if stored.as_ref().map(hash) != Some(hash(&object)) {
                given.changed.insert(id);
            }
            given.objects.insert(path, Some(object));
        }
        Ok(given)
    }
}

fn encode_string_data(secret: &mut Value) {
    let mut data = secret["data"].as_object().cloned().unwrap_or_default();
    for (key, text) in secret["stringData"].as_object().into_iter().flatten() {
        data.insert(
            key.clone(),
            json!(Bytes::from(text.as_str().unwrap_or_default())),
        );
    }
    secret["data"] = data.into();
}
