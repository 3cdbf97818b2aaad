//! Object metadata, conditions, Nodes, a Job's identity, and names that fit the API's rules.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Kind, Result};
use crate::unit::{Labels, hex, is_label_word};

/// The type of the condition that bootunit gives a Node.
pub const NODE_CONDITION: &str = "BootUnitsReady";

/// The prefix of the labels that `labelNode` gives a Node.
pub const UNIT_LABEL: &str = "unit.bootunit.dev/";

/// The annotation by which `allow-job` tells a Unit's nodes to try its Job again.
pub const JOB_GRANT: &str = "bootunit.dev/job-grant";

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
    pub deletion_timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    reason: String,
    pub message: String,
    last_transition_time: Option<String>,
}

impl Condition {
    /// It keeps the time of the one in `earlier` that has the same type and status.
    pub fn new(kind: &str, holds: bool, reason: &str, message: &str, earlier: &[Self]) -> Self {
        let status = if holds { "True" } else { "False" };
        let same = earlier
            .iter()
            .find(|it| it.r#type == kind && it.status == status);
        let since = same.and_then(|same| same.last_transition_time.clone());
        Self {
            r#type: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: since.or_else(|| Some(now())),
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// The time, as the API writes it.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now().max(UNIX_EPOCH)).to_string()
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
    #[serde(default)]
    conditions: Vec<Condition>,
}

impl Node {
    /// What tells this Node from another, and what selects it. Kubelet keeps changing the rest.
    pub fn identity(&self) -> (&str, &str, &Labels) {
        let Metadata { uid, labels, .. } = &self.metadata;
        (uid, self.info("systemUUID"), labels)
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.status.conditions
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions().iter().find(|it| it.r#type == kind)
    }

    /// `None` until it has that condition. `Unknown`, as when kubelet has fallen silent, is not ready.
    pub fn is_ready(&self) -> Option<bool> {
        self.condition("Ready").map(Condition::is_true)
    }

    /// Since when it has been NotReady, by the cluster's clocks.
    pub fn not_ready_since(&self) -> Option<SystemTime> {
        let ready = self.condition("Ready").filter(|it| !it.is_true())?;
        humantime::parse_rfc3339_weak(ready.last_transition_time.as_ref()?).ok()
    }

    /// A field of `status.nodeInfo`, such as `bootID`. Empty until kubelet has reported it.
    pub fn info(&self, field: &str) -> &str {
        self.status.info[field].as_str().unwrap_or_default()
    }
}

/// A Job's spec without what the server derives from its name and uid, which ties it to its Pods.
pub fn without_identity(mut spec: Value) -> Value {
    remove_keys(&mut spec, &["selector", "manualSelector"]);
    if let Some(Value::Object(labels)) = spec.pointer_mut("/template/metadata/labels") {
        labels.retain(|key, _| {
            let key = key.trim_start_matches("batch.kubernetes.io/");
            key != "controller-uid" && key != "job-name"
        });
    }
    spec
}

pub fn remove_keys(object: &mut Value, keys: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, _| !keys.contains(&key.as_str()));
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

/// Any object's name and resource version.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    #[serde(default)]
    pub name: String,
    pub resource_version: String,
}

pub fn metadata(text: &str) -> Result<Head> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Head,
    }
    parse(text, "object").map(|Object { metadata }| metadata)
}

/// serde's own message is left out, since it quotes the input, which may be a Secret.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str, kind: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| malformed(kind))
}

pub fn malformed(kind: &str) -> Error {
    let message = format!("the API server sent a malformed {kind}");
    Error::new(Kind::BadReply, message)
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
