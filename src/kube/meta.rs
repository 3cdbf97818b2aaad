//! Object metadata, Nodes, and names that fit the API's rules.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::unit::{hex, is_label_word};

/// The parts of `metadata` that bootunit reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub uid: String,
}

#[derive(Clone, Deserialize)]
pub struct Node {
    pub metadata: Metadata,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Clone, Default, Deserialize)]
struct NodeStatus {
    #[serde(default, rename = "nodeInfo")]
    info: Value,
}

impl Node {
    /// A field of `status.nodeInfo`, such as `bootID`. Empty until kubelet has reported it.
    pub fn info(&self, field: &str) -> &str {
        self.status.info[field].as_str().unwrap_or_default()
    }
}

/// The items of an array. Any other value has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `name` itself if it can be a label's value, or else its beginning and a hash.
pub fn label_value(name: &str) -> String {
    if is_label_word(name) {
        return name.to_owned();
    }
    let allowed = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    let start: String = name.chars().filter(allowed).take(40).collect();
    let value = format!("{start}-{}", short_hash(name));
    value.trim_start_matches(['-', '_', '.']).to_owned()
}

/// The first 16 hex digits of the SHA-256 of `text`.
pub fn short_hash(text: &str) -> String {
    format!("{:.16}", sha256_hex(text.as_bytes()))
}

pub(super) fn sha256_hex(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

#[cfg(test)]
mod tests {
    use super::label_value;

    #[test]
    fn any_name_gives_a_valid_and_distinct_label_value() {
        assert_eq!(label_value("ntp.service"), "ntp.service");
        let long = "a".repeat(253);
        for name in [long.as_str(), "-a", "a-", "é", ""] {
            let value = label_value(name);
            assert_ne!(value, name);
            assert_eq!(label_value(&value), value);
        }
        assert_ne!(label_value(&long), label_value(&long[1..]));
    }
}
