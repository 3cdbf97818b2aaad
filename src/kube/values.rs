//! The values that Units take from Secrets and ConfigMaps.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Client, Result, paths};
use crate::deadline::Deadline;
use crate::unit::{Bytes, ValueKind, ValueRef};

/// What `wanted` refers to, out of its Secret or ConfigMap.
pub fn value_in(object: &Value, wanted: &ValueRef) -> Option<Bytes> {
    let field = |name: &str| object[name][&wanted.key].as_str();
    match (wanted.kind, field("data")) {
        (ValueKind::ConfigMap, Some(text)) => Some(text.into()),
        (_, encoded) => Bytes::from_base64(encoded.or(field("binaryData"))?).ok(),
    }
}

impl Client {
    /// Those of the `wanted` values that exist, by [`ValueRef::id`].
    pub fn values(&self, wanted: &[ValueRef], by: Deadline) -> Result<BTreeMap<String, Bytes>> {
        let (mut objects, mut values) = (BTreeMap::new(), BTreeMap::new());
        for key in wanted {
            let path = paths::object(paths::values(key.kind), &key.name);
            if !objects.contains_key(&path) {
                objects.insert(path.clone(), self.find(&path, by)?.unwrap_or_default());
            }
            let value = objects.get(&path).and_then(|object| value_in(object, key));
            values.extend(value.map(|value| (key.id(), value)));
        }
        Ok(values)
    }
}
