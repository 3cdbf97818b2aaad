//! `bootunit allow-job`: lets nodes run copies of one Job, and nothing else.

use super::confinement::{self, BINDING, labels, role_name};
use super::manifests::{self, ADMISSION, RBAC};
use super::soon;
use crate::kube::{Client, Kind, label_value, paths};
use crate::unit::JobRef;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

pub fn find(client: &Client, job: &JobRef) -> Result<Option<Value>> {
    match client.find(
        &paths::object(&paths::jobs(&job.namespace), &job.name),
        soon(),
    ) {
        Err(error) if error.kind == Kind::NoResource => Ok(None),
        other => Ok(other?),
    }
}

/// Returns what to tell the user.
pub fn allow_job(client: &Client, job: &JobRef) -> Result<String> {
    let JobRef { namespace, name } = job;
    let subjects = installed_subjects(client)?;
    let source = find(client, job)?
        .with_context(|| format!("there is no Job {namespace}/{name}; create it first"))?;
    ensure!(
        label_value(name) == *name,
        "the Job {namespace}/{name} needs a name of at most 63 characters"
    );
    let binding = confinement::confine(client, job, &source).context("granted nothing")?;

    let role = role_name(job);
    let made = &binding["metadata"];
    // The rights must not outlive the binding that confines them.
    let owner =
        json!({"apiVersion": ADMISSION, "kind": BINDING, "name": made["name"], "uid": made["uid"]});
    let metadata = json!({"name": role, "namespace": namespace, "labels": labels(job), "ownerReferences": [owner]});
    manifests::apply(
        client,
        &json!({
            "apiVersion": RBAC, "kind": "Role", "metadata": metadata,
            "rules": [
                {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get", "list", "watch", "create", "delete"]},
                {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["rerun"], "resourceNames": [name]},
            ],
        }),
    )?;
    manifests::apply(
        client,
        &json!({
            "apiVersion": RBAC, "kind": "RoleBinding", "metadata": metadata, "subjects": subjects,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
        }),
    )?;
    Ok(format!(
        "nodes may run copies of the Job {namespace}/{name}\n"
    ))
}

/// The groups that the policies confine. Without those policies, nothing may be granted.
fn installed_subjects(client: &Client) -> Result<Value> {
    let mut subjects = Value::Null;
    for object in manifests::all()? {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        if name.starts_with("bootunit-job")
            && client
                .find::<Value>(&manifests::path(&object)?, soon())?
                .is_none()
        {
            bail!(
                "the {} is missing; run `bootunit install` first",
                manifests::describe(&object)
            );
        }
        if object["kind"] == "ClusterRoleBinding" {
            subjects = object["subjects"].clone();
        }
    }
    Ok(subjects)
}
