//! The values that Units take from Secrets and ConfigMaps.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Client, Result, paths};
use crate::deadline::Deadline;
use crate::unit::{Bytes, Manifest, ValueKind, ValueRef};

/// What `wanted` refers to, out of its Secret or ConfigMap.
pub fn value_in(object: &Value, wanted: &ValueRef) -> Option<Bytes> {
    let field = |name: &str| object[name][&wanted.key].as_str();
    match (wanted.kind, field("data")) {
        (ValueKind::ConfigMap, Some(text)) => Some(text.into()),
        (_, encoded) => Bytes::from_base64(encoded.or(field("binaryData"))?).ok(),
    }
}

impl Client {
    /// The id of a Unit's revision, with the values that it refers to as they are now.
    /// `None` where the spec is invalid or a value is missing.
    pub fn revision(&self, unit: &Manifest, by: Deadline) -> Result<Option<String>> {
        let (mut objects, mut values) = (BTreeMap::new(), BTreeMap::new());
        for key in unit.spec.parse().iter().flat_map(|spec| spec.value_refs()) {
            let path = paths::object(paths::values(key.kind), &key.name);
            if !objects.contains_key(&path) {
                objects.insert(path.clone(), self.find(&path, by)?.unwrap_or_default());
            }
            let value = objects.get(&path).and_then(|object| value_in(object, key));
            values.extend(value.map(|value| (key.id(), value)));
        }
        Ok(unit.resolve(&values).ok().map(|(revision, _)| revision.id))
    }
}
