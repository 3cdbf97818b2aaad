//! The API's Units, Nodes, Secrets and ConfigMaps, reduced to what a node keeps of them.

use crate::kube::{Error, Kind, Metadata, Result};
use crate::unit::{Bytes, Labels, Manifest, Spec, ValueKind, ValueRef};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use std::{collections::BTreeSet, time::SystemTime};

pub struct UnitObject {
    pub manifest: Manifest,
    pub refs: Vec<ValueRef>,
}

/// What decides whether to write a Unit's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemoteStatus {
    pub uid: String,
    pub generation: i64,
    pub version: String,
    /// When the spec was last written, by the server's clock.
    pub edited: Option<SystemTime>,
    pub stamp: Option<SystemTime>,
    pub error: String,
}

#[derive(Clone, PartialEq)]
pub struct NodeObject {
    pub uid: String,
    pub labels: Labels,
    pub system_uuid: String,
}

#[derive(Deserialize)]
struct WireUnit<'a> {
    metadata: WireMetadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(default)]
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMetadata {
    name: String,
    uid: String,
    generation: i64,
    resource_version: String,
    creation_timestamp: Option<String>,
    managed_fields: Vec<Manager>,
}

#[derive(Deserialize)]
struct Manager {
    time: Option<String>,
    #[serde(rename = "fieldsV1")]
    fields: Option<Fields>,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: Option<IgnoredAny>,
}

pub fn unit(text: &str) -> Result<(UnitObject, RemoteStatus)> {
    let WireUnit {
        metadata,
        spec,
        status,
    } = parse(text, "Unit")?;
    // A spec that can't even be held must fail its own Unit, not the list.
    let spec = spec
        .map(|spec| serde_json::from_str(spec.get()).unwrap_or_else(|why| json!(why.to_string())));
    let mut object = json!({"metadata": {
        "name": metadata.name,
        "uid": metadata.uid,
        "generation": metadata.generation,
        "creationTimestamp": metadata.creation_timestamp,
    }});
    object["spec"] = spec.unwrap_or_default();
    let manifest = Manifest::from_object(object).map_err(|_| malformed("Unit"))?;
    // `RawSpec::parse` would keep the result, for the Units of other nodes too.
    let spec = manifest
        .spec
        .json()
        .contains("KeyRef")
        .then(|| Spec::parse(manifest.spec.json()).ok())
        .flatten();
    let refs = spec
        .iter()
        .flat_map(|spec| spec.value_refs().cloned())
        .collect();

    let time = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    let edits = metadata
        .managed_fields
        .iter()
        .filter(|it| it.fields.as_ref().is_some_and(|it| it.spec.is_some()));
    let times = edits
        .map(|edit| &edit.time)
        .chain([&metadata.creation_timestamp]);
    let remote = RemoteStatus {
        edited: times.flatten().filter_map(|text| time(text)).max(),
        stamp: status["execTimestamp"].as_str().and_then(time),
        error: status["error"].as_str().unwrap_or_default().to_owned(),
        uid: metadata.uid,
        generation: metadata.generation,
        version: metadata.resource_version,
    };
    Ok((UnitObject { manifest, refs }, remote))
}

pub fn node(text: &str) -> Result<NodeObject> {
    #[derive(Deserialize)]
    struct Node {
        metadata: Metadata,
        #[serde(default)]
        status: Status,
    }
    #[derive(Default, Deserialize)]
    struct Status {
        #[serde(default, rename = "nodeInfo")]
        info: Value,
    }

    let Node { metadata, status } = parse(text, "Node")?;
    let system_uuid = status.info["systemUUID"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    Ok(NodeObject {
        uid: metadata.uid,
        labels: metadata.labels,
        system_uuid,
    })
}

/// Those of the `wanted` values that a Secret or a ConfigMap holds.
pub fn values(
    text: &str,
    kind: ValueKind,
    wanted: &BTreeSet<ValueRef>,
) -> Result<Vec<(ValueRef, Bytes)>> {
    let name = metadata(text)?.name;
    let mut wanted = wanted
        .iter()
        .filter(|it| it.kind == kind && it.name == name)
        .peekable();
    if wanted.peek().is_none() {
        return Ok(Vec::new());
    }
    let object: Value = parse(text, "Secret or ConfigMap")?;
    let value = |key: &str| match (kind, object["data"][key].as_str()) {
        (ValueKind::ConfigMap, Some(text)) => Some(Bytes::from(text)),
        (_, encoded) => Bytes::from_base64(encoded.or(object["binaryData"][key].as_str())?).ok(),
    };
    Ok(wanted
        .filter_map(|it| Some((it.clone(), value(&it.key)?)))
        .collect())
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
fn parse<'a, T: Deserialize<'a>>(text: &'a str, kind: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| malformed(kind))
}

fn malformed(kind: &str) -> Error {
    Error::new(
        Kind::BadReply,
        format!("the API server sent a malformed {kind}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_nested_too_deeply_fails_only_its_own_unit() {
        let spec = "[".repeat(5000) + &"]".repeat(5000);
        let (unit, _) = unit(&format!(
            r#"{{"metadata":{{"name":"deep"}},"spec":{{"x":{spec}}}}}"#
        ))
        .unwrap();
        assert!(
            format!("{:#}", unit.manifest.spec.parse().unwrap_err()).contains("recursion limit")
        );
    }

    #[test]
    fn a_status_write_is_no_edit() {
        let object = json!({"metadata": {"name": "a", "creationTimestamp": "2020-01-01T00:00:00Z", "managedFields": [
            {"time": "2021-01-01T00:00:00Z", "fieldsV1": {"f:spec": {}}},
            {"time": "2022-01-01T00:00:00Z", "fieldsV1": {"f:status": {}}},
        ]}});
        let (_, remote) = unit(&object.to_string()).unwrap();
        assert_eq!(
            remote.edited,
            humantime::parse_rfc3339("2021-01-01T00:00:00Z").ok()
        );
    }
}
