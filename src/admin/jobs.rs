//! `bootunit allow-job`: lets nodes run copies of one Job, and nothing else.

use super::confinement::{self, BINDING, labels, role_name};
use super::manifests::{self, ADMISSION, RBAC};
use super::{soon, units};
use crate::kube::meta::{JOB_GRANT, short_hash};
use crate::kube::{Client, Kind, label_value, paths};
use crate::unit::JobRef;
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

pub fn find(client: &Client, job: &JobRef) -> Result<Option<Value>> {
    let path = paths::object(&paths::jobs(&job.namespace), &job.name);
    match client.find(&path, soon()) {
        Err(error) if error.kind == Kind::NoResource => Ok(None),
        other => Ok(other?),
    }
}

/// Returns what to tell the user.
pub fn allow_job(client: &Client, job: &JobRef) -> Result<String> {
    let JobRef { namespace, name } = job;
    let subjects = installed_subjects(client)?;
    let missing = || format!("there is no Job {job}; create it first");
    let source = find(client, job)?.with_context(missing)?;
    if label_value(name) != *name {
        bail!("the Job {job} needs a name of at most 63 characters");
    }
    let binding = confinement::confine(client, job, &source).context("granted nothing")?;

    let role = role_name(job);
    let made = &binding["metadata"];
    // The rights must not outlive the binding that confines them.
    let owner =
        json!({"apiVersion": ADMISSION, "kind": BINDING, "name": made["name"], "uid": made["uid"]});
    let metadata = json!({"name": role, "namespace": namespace, "labels": labels(job), "ownerReferences": [owner]});
    let rules = json!([
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get", "list", "watch", "create", "delete"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["rerun"], "resourceNames": [name]},
    ]);
    let rights = json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": rules});
    let grant = json!({
        "apiVersion": RBAC, "kind": "RoleBinding", "metadata": metadata, "subjects": subjects,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
    });
    manifests::apply(client, &rights)?;
    let grant = manifests::apply(client, &grant)?;
    // The same mark for the same grant and Job, so that a second run writes nothing.
    let uids = [&grant, &source].map(|object| object["metadata"]["uid"].to_string());
    if let Err(error) = mark_units(client, job, &short_hash(&uids.concat())) {
        log::warn!("cannot tell the nodes, so they may take 16 s to notice: {error:#}");
    }
    Ok(format!("nodes may run copies of the Job {job}\n"))
}

/// Nodes watch Units and not their own rights, so this makes them try the Job at once.
fn mark_units(client: &Client, job: &JobRef, mark: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {JOB_GRANT: mark}}});
    for unit in units::matching(client, "")? {
        let spec = unit.spec.parse();
        if spec.is_ok_and(|spec| spec.job.as_ref() == Some(job)) {
            client.merge_patch(&paths::object(paths::UNITS, &unit.name), &patch, soon())?;
        }
    }
    Ok(())
}

/// The groups that the policies confine. Without those policies, nothing may be granted.
fn installed_subjects(client: &Client) -> Result<Value> {
    let mut subjects = Value::Null;
    for object in manifests::all()? {
        let confines = manifests::name(&object).starts_with("bootunit-job");
        let path = manifests::path(&object)?;
        if confines && client.find::<Value>(&path, soon())?.is_none() {
            let policy = manifests::describe(&object);
            bail!("the {policy} is missing; run `bootunit install` first");
        }
        if object["kind"] == "ClusterRoleBinding" {
            subjects = object["subjects"].clone();
        }
    }
    Ok(subjects)
}
