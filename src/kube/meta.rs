//! Object metadata, and names that fit its rules.

use std::collections::BTreeMap;

use serde::Deserialize;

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

/// `name` itself if it can be a label's value, or else its beginning and a hash.
pub fn label_value(name: &str) -> String {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || "-_.".contains(*c);
    let edge = |c: char| c.is_ascii_alphanumeric();
    if name.len() <= 63
        && name.chars().all(|c| allowed(&c))
        && name.starts_with(edge)
        && name.ends_with(edge)
    {
        return name.to_owned();
    }
    let start: String = name.chars().filter(allowed).take(40).collect();
    format!("{start}-{}", short_hash(name))
        .trim_start_matches(|c| !edge(c))
        .to_owned()
}

/// The first 16 hex digits of the SHA-256 of `text`.
pub fn short_hash(text: &str) -> String {
    sha256_hex(text.as_bytes()).chars().take(16).collect()
}

pub(super) fn sha256_hex(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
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
