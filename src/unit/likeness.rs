//! Tells an edit that alters something on a node from one that doesn't.

use super::{Revision, digest};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// They say where and when a revision is laid, and what is told of it.
const FOR_THE_FLEET: [&str; 5] = [
    "labelNode",
    "nodeLabelSelector",
    "reportLogs",
    "required",
    "rollout",
];

/// They say how it is judged.
const GUARDS: [&str; 3] = ["minReadySeconds", "startupProbe", "validate"];

impl Revision {
    /// Equal for two revisions that put the same on a node, and are judged in the same way.
    pub fn fingerprint(&self) -> String {
        self.digest_without(&FOR_THE_FLEET)
    }

    /// Whether the two put the same on a node, however they are judged.
    pub fn lays_the_same_as(&self, other: &Self) -> bool {
        let ignored = [&FOR_THE_FLEET[..], &GUARDS].concat();
        self.digest_without(&ignored) == other.digest_without(&ignored)
    }

    fn digest_without(&self, ignored: &[&str]) -> String {
        let fields: serde_json::Result<BTreeMap<&str, &RawValue>> =
            serde_json::from_str(self.spec.json());
        let Ok(mut fields) = fields else {
            return self.id.to_string();
        };
        fields.retain(|name, _| !ignored.contains(name));
        let mut parts = Vec::new();
        for (name, value) in fields {
            parts.push(name.as_bytes());
            parts.push(value.get().as_bytes());
        }
        parts.extend(self.values.values().map(|value| &**value));
        digest(&parts)
    }
}
