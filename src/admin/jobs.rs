//! `bootunit allow-job`: lets nodes run copies of one Job, and nothing else.

use super::manifests::{self, ADMISSION, PART_OF, RBAC};
use super::{Progress, settle, soon};
use crate::kube::{Client, Kind, label_value, paths};
use crate::unit::JobRef;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// On a copy, and on what allows it: the name of the source Job.
pub const SOURCE: &str = "bootunit.dev/source-job";
pub const BINDING: &str = "ValidatingAdmissionPolicyBinding";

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
    find(client, job)?
        .with_context(|| format!("there is no Job {namespace}/{name}; create it first"))?;
    ensure!(
        label_value(name) == *name,
        "the Job {namespace}/{name} needs a name of at most 63 characters"
    );

    let labels = json!({PART_OF.0: PART_OF.1, SOURCE: name});
    let binding = manifests::apply(
        client,
        &json!({
            "apiVersion": ADMISSION, "kind": BINDING,
            "metadata": {"name": format!("bootunit-job.{namespace}.{name}"), "labels": labels},
            "spec": {
                "policyName": "bootunit-job-copy",
                "validationActions": ["Deny"],
                "paramRef": {"namespace": namespace, "name": name, "parameterNotFoundAction": "Deny"},
                "matchResources": {
                    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                    "objectSelector": {"matchLabels": {SOURCE: name}},
                },
            },
        }),
    )?;
    await_refusal(client, job)?;

    let role = format!("bootunit-job.{name}");
    let made = &binding["metadata"];
    // The rights must not outlive the binding that confines them.
    let owner =
        json!({"apiVersion": ADMISSION, "kind": BINDING, "name": made["name"], "uid": made["uid"]});
    let metadata =
        json!({"name": role, "namespace": namespace, "labels": labels, "ownerReferences": [owner]});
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

/// Waits until the server refuses a false copy, since rights would take effect before the binding does.
fn await_refusal(client: &Client, job: &JobRef) -> Result<()> {
    let container = json!({"name": "bootunit-probe", "image": "bootunit.invalid/probe"});
    let false_copy = json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"generateName": "probe-", "labels": {SOURCE: job.name}},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    });
    let dry_run = paths::with_query(&paths::jobs(&job.namespace), &[("dryRun", "All")]);
    settle(|| match client.create(&dry_run, &false_copy, soon()) {
        Err(error) if error.to_string().contains("must be faithful") => Ok(Progress::Done(())),
        Err(error) => Ok(Progress::Waiting(error.to_string())),
        Ok(_) => Ok(Progress::Waiting(
            "the API server does not enforce the policy bootunit-job-copy".into(),
        )),
    })
    .context("granted nothing")
}
