//! Makes the API server admit only faithful copies of one Job, and waits until it enforces that.

use super::manifests::{self, ADMISSION, PART_OF, RBAC};
use super::{Progress, await_server, poll, soon};
use crate::kube::{Client, meta::without_identity, paths};
use crate::unit::JobRef;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::time::Duration;

/// On a copy, and on what allows it: the name of the source Job.
pub const SOURCE: &str = "bootunit.dev/source-job";
pub const POLICY: &str = "ValidatingAdmissionPolicy";
pub const BINDING: &str = "ValidatingAdmissionPolicyBinding";

/// The policy that compares a copy with whatever its source is at the time.
const FOLLOWING: &str = "bootunit-job-copy";

/// A cache that works shows a Job within milliseconds.
const CACHE_LAG: Duration = Duration::from_secs(5);

pub fn labels(job: &JobRef) -> Value {
    json!({PART_OF.0: PART_OF.1, SOURCE: job.name})
}

/// Names the Role and the RoleBinding, in the Job's namespace.
pub fn role_name(job: &JobRef) -> String {
    format!("bootunit-job.{}", job.name)
}

/// Names the binding, and the policy if the Job has one of its own.
fn own_name(job: &JobRef) -> String {
    format!("bootunit-job.{}.{}", job.namespace, job.name)
}

/// Returns the binding, once it is in force.
///
/// An API server stops its cache of Jobs for good when the last binding with a Job as its parameter
/// goes, as in `uninstall`. Until that server restarts, the source is written into a policy instead.
pub fn confine(client: &Client, job: &JobRef, source: &Value) -> Result<Value> {
    let frozen = frozen_policy(job, source)?;
    let binding = bind(client, job, FOLLOWING)?;
    let faithful = without_identity(source["spec"].clone());
    let admitted = poll(CACHE_LAG, || match try_copy(client, job, &faithful) {
        Some(refusal) if refusal.contains(FOLLOWING) => Ok(Progress::Waiting(refusal)),
        _ => Ok(Progress::Done(())),
    })?;
    if let Progress::Done(()) = admitted {
        client.delete(&manifests::path(&frozen)?, soon())?;
        return Ok(binding);
    }
    // A binding is void until its policy has loaded, so any earlier grant has to pause.
    let grants = manifests::collection(RBAC, "RoleBinding", Some(&job.namespace));
    client.delete(&paths::object(&grants, &role_name(job)), soon())?;
    manifests::apply(client, &frozen)?;
    log::warn!(
        "the API server's cache of Jobs is stale until it restarts, so {job} is allowed as it is now; \
         run allow-job again if you replace it"
    );
    bind(client, job, &own_name(job))
}

/// Binds `policy`, and waits until it refuses a false copy: rights would take effect sooner than it.
fn bind(client: &Client, job: &JobRef, policy: &str) -> Result<Value> {
    let JobRef { namespace, name } = job;
    let mut binding = json!({
        "apiVersion": ADMISSION, "kind": BINDING,
        "metadata": {"name": own_name(job), "labels": labels(job)},
        "spec": {
            "policyName": policy,
            "validationActions": ["Deny"],
            "matchResources": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "objectSelector": {"matchLabels": {SOURCE: name}},
            },
        },
    });
    if policy == FOLLOWING {
        binding["spec"]["paramRef"] =
            json!({"namespace": namespace, "name": name, "parameterNotFoundAction": "Deny"});
    }
    let binding = manifests::apply(client, &binding)?;
    let container = json!({"name": "bootunit-probe", "image": "bootunit.invalid/probe"});
    let false_copy =
        json!({"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
    let unenforced = format!("the API server does not enforce the policy {policy}");
    await_server(|| match try_copy(client, job, &false_copy) {
        Some(why) if why.contains(&format!("{POLICY} '{policy}'")) => Ok(Progress::Done(())),
        other => Ok(Progress::Waiting(other.unwrap_or(unenforced.clone()))),
    })?;
    Ok(binding)
}

/// Why the server would refuse a copy with this spec. Nothing is created.
fn try_copy(client: &Client, job: &JobRef, spec: &Value) -> Option<String> {
    let copy = json!({
        "apiVersion": "batch/v1", "kind": "Job", "spec": spec,
        "metadata": {"generateName": "probe-", "labels": {SOURCE: job.name}},
    });
    super::refusal(client, &paths::jobs(&job.namespace), &copy)
}

/// The following policy, with the source's present spec in place of its parameter.
fn frozen_policy(job: &JobRef, source: &Value) -> Result<Value> {
    let mut all = manifests::all()?.into_iter();
    let shared = all.find(|object| manifests::name(object) == FOLLOWING);
    let mut policy = shared.context("the policy for copies is not embedded")?;
    policy["metadata"] = json!({"name": own_name(job), "labels": labels(job)});
    policy["spec"]["paramKind"].take();
    let variables = policy["spec"]["variables"].as_array_mut();
    for variable in variables.into_iter().flatten() {
        if variable["name"] == "source" {
            variable["expression"] = cel(&source["spec"]).into();
        }
    }
    Ok(policy)
}

/// JSON as a CEL literal. Each value is `dyn`, since a list or map may otherwise hold only one type.
fn cel(value: &Value) -> String {
    let literal = match value {
        Value::Array(items) => format!("[{}]", items.iter().map(cel).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let entry = |(key, value): (&String, _)| format!("{}:{}", json!(key), cel(value));
            let entries: Vec<_> = fields.iter().map(entry).collect();
            format!("{{{}}}", entries.join(","))
        }
        plain => plain.to_string(),
    };
    format!("dyn({literal})")
}
