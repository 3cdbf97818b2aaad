//! What the API server says that this node's credentials may do.

use super::Diagnosis;
use crate::deadline::Deadline;
use crate::kube::{Client, Result, paths};
use crate::unit::{JobRef, Labels, Manifest, NAMESPACE, Scope};
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub const INSTALL: &str = "run `bootunit install` on a workstation";

pub const UNITS: &str = "core.systemd.warmmetal.tech";
pub const OURS: &str = "bootunit.dev";

/// The API group, the resource, its namespace, and the verbs.
const NEEDED: [(&str, &str, &str, &str); 7] = [
    (UNITS, "units", "", "get list watch"),
    (UNITS, "units/status", "", "patch"),
    ("", "nodes", "", "get list watch"),
    ("", "secrets", NAMESPACE, "get list watch"),
    ("", "configmaps", NAMESPACE, "get list watch"),
    (OURS, "unitreports", "", "get create patch"),
    (
        OURS,
        "unitleases",
        NAMESPACE,
        "get list create update delete",
    ),
];

fn may(client: &Client, attributes: &Value, deadline: Deadline) -> Result<bool> {
    let review = json!({"spec": {"resourceAttributes": attributes}});
    let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    Ok(client.create(reviews, &review, deadline)?["status"]["allowed"] == true)
}

fn missing(client: &Client, deadline: Deadline) -> Result<Vec<String>> {
    let mut missing = Vec::new();
    for (group, name, namespace, verbs) in NEEDED {
        let (resource, subresource) = name.split_once('/').unwrap_or((name, ""));
        let mut refused = Vec::new();
        for verb in verbs.split(' ') {
            let attributes = json!({
                "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "verb": verb,
            });
            if !may(client, &attributes, deadline)? {
                refused.push(verb);
            }
        }
        if !refused.is_empty() {
            missing.push(format!("{} {name}", refused.join("/")));
        }
    }
    Ok(missing)
}

/// Returns whether one of the credentials has all that a node needs.
pub fn check(
    diagnosis: &mut Diagnosis,
    accepted: &[(String, Client)],
    deadline: Deadline,
) -> Result<bool> {
    let mut lacks = Vec::new();
    for (name, client) in accepted {
        lacks.push((name, missing(client, deadline)?.join(", ")));
    }
    let covered = lacks.iter().any(|(_, missing)| missing.is_empty());
    let fix = format!(
        "{INSTALL}: it grants them, and makes a token in the group system:bootstrappers:bootunit"
    );
    for (name, missing) in lacks {
        match missing.as_str() {
            "" => diagnosis.ok("rights", format!("{name} has all that a node needs")),
            _ if covered => diagnosis.warn("rights", format!("{name} may not {missing}"), &fix),
            _ => diagnosis.fail("rights", format!("{name} may not {missing}"), &fix),
        }
    }
    Ok(covered)
}

/// The Jobs that this node's Units name have to be allowed one by one.
pub fn check_jobs(
    diagnosis: &mut Diagnosis,
    client: &Client,
    scope: Scope,
    labels: &Labels,
    deadline: Deadline,
) -> Result<()> {
    let add = |jobs: &mut BTreeSet<JobRef>, text: &str| {
        let unit = Manifest::from_object(serde_json::from_str(text).unwrap_or_default());
        let selected = unit.ok().filter(|unit| unit.selects(scope, labels));
        jobs.extend(selected.and_then(|unit| unit.spec.parse().ok()?.job.clone()));
        Ok(())
    };
    for job in client.list_into(paths::UNITS, deadline, add)?.items {
        let attributes = json!({"group": "batch", "resource": "jobs", "namespace": job.namespace, "name": job.name, "verb": "rerun"});
        if !may(client, &attributes, deadline)? {
            let message = format!("this node may not run the Job {job}");
            let fix = format!("run `bootunit allow-job {job}` on a workstation");
            diagnosis.fail("rights", message, fix);
        }
    }
    Ok(())
}
