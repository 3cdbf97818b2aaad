//! Makes one node's copy of a Job. Nothing here touches the cluster.

use super::{Identity, JobRequest, job_placement::TERMS};
use crate::kube::meta::{items, label_value, remove_keys, short_hash, without_identity};
use crate::unit::API_VERSION;
use serde_json::{Map, Value, json};

pub const RUN: &str = "bootunit.dev/run";
pub const ATTEMPT: &str = "bootunit.dev/attempt";

/// Names one Unit's Job on one node in one boot, across its attempts.
pub fn run_id(identity: &Identity, unit: &str, request: &JobRequest) -> String {
    let uid = &request.unit_uid;
    let job = &request.job;
    let node = &identity.name;
    let boot = &identity.boot_id;
    let parts = [unit, uid, node, boot, &job.namespace, &job.name];
    short_hash(&(parts.join("\n") + identity.container_start.as_deref().unwrap_or_default()))
}

/// Selects the copies that `node` has made for `unit`, in any boot.
pub fn selector(node: &str, unit: &str) -> String {
    let [node, unit] = [node, unit].map(label_value);
    format!("bootunit.dev/node={node},bootunit.dev/unit={unit}")
}

/// Has no dot and leaves room for an index, as an Indexed Job's Pods need.
fn name(source: &str, run: &str, attempt: u32) -> String {
    let stem: String = source.replace('.', "-").chars().take(39).collect();
    format!("{stem}-{}", short_hash(&format!("{run}\n{attempt}")))
}

pub fn copy(
    source: &Value,
    identity: &Identity,
    unit: &str,
    request: &JobRequest,
    attempt: u32,
) -> Value {
    let node = &identity.name;
    let run = run_id(identity, unit, request);
    let owner =
        json!({"apiVersion": API_VERSION, "kind": "Unit", "name": unit, "uid": request.unit_uid});
    let mut spec = without_identity(source["spec"].clone());
    // With a time to live, a finished copy could vanish before the node has seen it, and be run again.
    remove_keys(&mut spec, &["suspend", "ttlSecondsAfterFinished"]);
    pin(at(&mut spec, &["template", "spec"]), node);
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name(&request.job.name, &run, attempt),
            "labels": {
                "bootunit.dev/source-job": label_value(&request.job.name),
                "bootunit.dev/node": label_value(node),
                "bootunit.dev/unit": label_value(unit),
            },
            "annotations": {"bootunit.dev/node": node, RUN: run, ATTEMPT: attempt.to_string()},
            "ownerReferences": if request.unit_uid.is_empty() { vec![] } else { vec![owner] },
        },
        "spec": spec,
    })
}

/// Pins a Pod to `node` by affinity, since `nodeName` would skip the scheduler.
/// Terms are alternatives, so each gets the pin.
fn pin(pod: &mut Value, node: &str) {
    remove_keys(pod, &["nodeName"]);
    let place = at(pod, &TERMS);
    let mut terms = items(place).to_vec();
    if terms.is_empty() {
        terms.push(json!({}));
    }
    for term in &mut terms {
        let fields = at(term, &["matchFields"]);
        let pin = json!({"key": "metadata.name", "operator": "In", "values": [node]});
        *fields = items(fields).iter().cloned().chain([pin]).collect();
    }
    *place = terms.into();
}

/// The value at `path`, with objects made on the way.
fn at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[*key]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_term_of_the_sources_affinity_gets_the_pin() {
        let zone = |zone| json!([{"key": "zone", "operator": "In", "values": [zone]}]);
        let affinity = |terms| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
        let pinned = json!([{"key": "metadata.name", "operator": "In", "values": ["n1"]}]);
        let terms = ["a", "b"].map(|name| json!({"matchExpressions": zone(name)}));
        let mut pod = json!({"nodeName": "other", "affinity": affinity(terms)});
        pin(&mut pod, "n1");
        let terms =
            ["a", "b"].map(|name| json!({"matchExpressions": zone(name), "matchFields": pinned}));
        assert_eq!(pod, json!({"affinity": affinity(terms)}));
    }

    #[test]
    fn a_name_fits_an_indexed_job_and_differs_by_attempt() {
        let source = "a.b".repeat(21);
        let first = name(&source, "run", 0);
        assert!(
            first.len() + "-99999".len() <= 63 && !first.contains('.'),
            "{first}"
        );
        assert_ne!(first, name(&source, "run", 1));
    }
}
