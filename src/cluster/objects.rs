//! The API's Units, Secrets and ConfigMaps, reduced to what a node keeps of them.

use super::conditions::Published;
use crate::kube::meta::{JOB_GRANT, malformed, metadata, parse};
use crate::kube::{Result, values_in};
use crate::unit::{Bytes, Manifest, RETRY, ValueKind, ValueRef};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::SystemTime};

/// What the writers need of a Unit besides its spec. A change of it starts no pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemoteStatus {
    pub uid: String,
    pub generation: i64,
    pub version: String,
    /// When the spec was last written, by the server's clock.
    pub edited: Option<SystemTime>,
    pub stamp: Option<SystemTime>,
    pub error: String,
    pub published: Option<Arc<Published>>,
    /// Changes when `allow-job` has granted something for its Job.
    pub job_grant: Option<String>,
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
    annotations: BTreeMap<String, String>,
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

pub fn unit(text: &str) -> Result<(Manifest, RemoteStatus)> {
    let wire: WireUnit = parse(text, "Unit")?;
    let metadata = wire.metadata;
    let status = wire.status;
    // A spec that is nested too deeply must fail its own Unit, not the list.
    let spec = wire.spec.map_or("null", RawValue::get);
    let mut object = json!({"metadata": {
        "name": metadata.name,
        "uid": metadata.uid,
        "generation": metadata.generation,
        "creationTimestamp": metadata.creation_timestamp,
        "annotations": {RETRY: metadata.annotations.get(RETRY)},
    }});
    object["status"] = json!({"rollout": status["rollout"]});
    object["spec"] = serde_json::from_str(spec).unwrap_or_else(|why| json!(why.to_string()));
    let manifest = Manifest::from_object(object).map_err(|_| malformed("Unit"))?;
    let manifest = manifest.with_last_good(status.get("lastGoodSpec"));
    let time = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    let mut edits = metadata.managed_fields;
    edits.retain(|it| it.fields.as_ref().is_some_and(|it| it.spec.is_some()));
    let times = edits.into_iter().map(|it| it.time);
    let times = times.chain([metadata.creation_timestamp]).flatten();
    let remote = RemoteStatus {
        edited: times.filter_map(|text| time(&text)).max(),
        stamp: status["execTimestamp"].as_str().and_then(time),
        error: status["error"].as_str().unwrap_or_default().to_owned(),
        published: Published::read(&status).map(Arc::new),
        job_grant: metadata.annotations.get(JOB_GRANT).cloned(),
        uid: metadata.uid,
        generation: metadata.generation,
        version: metadata.resource_version,
    };
    Ok((manifest, remote))
}

/// Those of the `wanted` values that a Secret or a ConfigMap holds.
pub fn values(
    text: &str,
    kind: ValueKind,
    wanted: &BTreeSet<ValueRef>,
) -> Result<Vec<(ValueRef, Bytes)>> {
    let name = metadata(text)?.name;
    let is_inside = |key: &&ValueRef| key.kind == kind && key.name == name;
    let wanted: Vec<_> = wanted.iter().filter(is_inside).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let object: Value = parse(text, "Secret or ConfigMap")?;
    Ok(wanted
        .into_iter()
        .flat_map(|key| values_in(&object, key))
        .collect())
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
        assert!(format!("{:#}", unit.spec.parse().unwrap_err()).contains("recursion limit"));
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
