//! The manifests of `deploy/chart/manifests/`, and where the API keeps each.

use crate::kube::{Client, paths};
use crate::unit::{NAMESPACE, yaml};
use anyhow::{Context, Result};
use serde_json::Value;

/// In the order of `kustomization.yaml`.
const FILES: [&str; 8] = [
    include_str!("../../deploy/chart/manifests/namespace.yaml"),
    include_str!("../../deploy/chart/manifests/crd-unit.yaml"),
    include_str!("../../deploy/chart/manifests/crd-unitreport.yaml"),
    include_str!("../../deploy/chart/manifests/crd-unitlease.yaml"),
    include_str!("../../deploy/chart/manifests/policy-status.yaml"),
    include_str!("../../deploy/chart/manifests/policy-jobs.yaml"),
    include_str!("../../deploy/chart/manifests/policy-fields.yaml"),
    include_str!("../../deploy/chart/manifests/rbac.yaml"),
];

/// The label and value on everything that `install` and `allow-job` make.
pub const PART_OF: (&str, &str) = ("app.kubernetes.io/part-of", "bootunit");

pub const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub const ADMISSION: &str = "admissionregistration.k8s.io/v1";

pub fn all() -> Result<Vec<Value>> {
    let documents = FILES
        .into_iter()
        .flat_map(|text| yaml::documents(text, yaml::Scalars::Typed));
    documents.map(|(_, document)| document).collect()
}

/// The path of an object, which has to name its version and kind.
pub fn path(object: &Value) -> Result<String> {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let need = |pointer| text(pointer).with_context(|| format!("a manifest has no {pointer}"));
    let version = need("/apiVersion")?;
    let kind = need("/kind")?;
    let collection = collection(version, kind, text("/metadata/namespace"));
    Ok(paths::object(&collection, need("/metadata/name")?))
}

/// The path of a kind's objects. The plural is right for the kinds that bootunit makes.
pub fn collection(version: &str, kind: &str, namespace: Option<&str>) -> String {
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = namespace.map_or_else(String::new, |name| paths::object("/namespaces", name));
    let kind = kind.to_ascii_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("/{root}/{version}{scope}/{stem}ies"),
        None => format!("/{root}/{version}{scope}/{kind}s"),
    }
}

/// `Kind name`, for messages.
pub fn describe(object: &Value) -> String {
    let kind = object["kind"].as_str().unwrap_or_default();
    format!("{kind} {}", name(object))
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The ClusterRole of the nodes, if it is installed.
pub fn node_role(client: &Client) -> Result<Option<Value>> {
    let path = paths::object(&collection(RBAC, "ClusterRole", None), "bootunit-node");
    Ok(client.find(&path, super::soon())?)
}

/// Whether bootunit's namespace is being deleted.
pub fn is_terminating(client: &Client) -> Result<bool> {
    let path = paths::object("/api/v1/namespaces", NAMESPACE);
    let found = client.find::<Value>(&path, super::soon())?;
    Ok(found.is_some_and(|found| found["status"]["phase"] == "Terminating"))
}

pub fn apply(client: &Client, object: &Value) -> Result<Value> {
    let applied = client.apply(&path(object)?, &object.to_string(), super::soon());
    applied.with_context(|| format!("cannot apply {}", describe(object)))
}
