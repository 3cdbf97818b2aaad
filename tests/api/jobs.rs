//! Copies of Jobs. There is no kubelet here, so a test ends each copy as the Job controller would.

use lab::{wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::node::Node;
use crate::team::{Team, assert_mentions, entry, text};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

/// Makes the team's Job, and the Unit that names it.
fn name_job(team: &Team) -> Value {
    name_job_with(team, json!({}))
}

/// [`name_job`], with more fields in the Pod's spec.
fn name_job_with(team: &Team, mut pod: Value) -> Value {
    pod["restartPolicy"] = json!("Never");
    pod["containers"] = json!([{"name": "main", "image": "example.invalid/setup"}]);
    let spec = json!({
        "suspend": true, "ttlSecondsAfterFinished": 0,
        "template": {"metadata": {"labels": {"app": "setup"}}, "spec": pod},
    });
    team.plane.create(
        JOBS,
        &json!({"metadata": {"name": team.name}, "spec": spec}),
    );
    team.put(json!({"job": {"kind": "Job", "namespace": "default", "name": team.name}}))
}

fn allow(team: &Team) {
    team.admin(&["allow-job", &format!("default/{}", team.name)])
        .ok();
}

fn copies(node: &Node) -> Vec<Value> {
    node.team.items(&format!(
        "{JOBS}?labelSelector=bootunit.dev/node={}",
        node.name
    ))
}

fn names(node: &Node) -> Vec<String> {
    copies(node)
        .iter()
        .map(|copy| text(&copy["metadata"]["name"]))
        .collect()
}

/// Waits for a copy other than those in `known`.
fn next_copy(node: &Node, known: &[&String]) -> String {
    wait_for_some("a new copy", || {
        names(node).into_iter().find(|name| !known.contains(&name))
    })
}

fn finish(team: &Team, copy: &str, well: bool) {
    let time = "2030-01-01T00:00:00Z";
    let (kinds, reason) = match well {
        true => (["SuccessCriteriaMet", "Complete"], "CompletionsReached"),
        false => (["FailureTarget", "Failed"], "BackoffLimitExceeded"),
    };
    let conditions = kinds.map(|kind| json!({"type": kind, "status": "True", "reason": reason}));
    let status = json!({"startTime": time, "completionTime": well.then_some(time), "conditions": conditions});
    team.patch(&format!("{JOBS}/{copy}/status"), json!({"status": status}));
}

#[test]
fn each_node_makes_one_pinned_copy_with_either_credential() {
    let team = Team::new("pinned");
    let unit = name_job(&team);
    allow(&team);
    let (with_token, with_certificate) = (team.node(1), team.node(2));
    with_certificate.give_certificate(&team.plane.node_certificate("pinned-2"));
    with_certificate.write(crate::node::TOKEN, "");
    for node in [with_token, with_certificate] {
        for _ in 0..2 {
            assert_eq!(entry(&node.pull(), "pinned")["phase"], "Pending");
        }
        let [copy] = &copies(&node)[..] else {
            panic!("{:?}", names(&node))
        };
        let pod = &copy["spec"]["template"]["spec"];
        let terms =
            &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let pin = json!({"key": "metadata.name", "operator": "In", "values": [node.name]});
        assert_eq!(terms["nodeSelectorTerms"], json!([{"matchFields": [pin]}]));
        assert!(pod["nodeName"].is_null());
        assert_eq!(copy["spec"]["suspend"], false);
        assert_eq!(
            copy["metadata"]["ownerReferences"][0]["uid"],
            unit["metadata"]["uid"]
        );

        finish(&team, &names(&node)[0], true);
        assert_eq!(entry(&node.pull(), "pinned")["phase"], "Applied");
    }
}

#[test]
fn a_job_runs_once_a_boot_and_its_copies_are_cleared_away() {
    let team = Team::new("once");
    let node = team.node(1);
    name_job(&team);
    allow(&team);
    let watch = node.watch();
    let first = next_copy(&node, &[]);
    node.await_phase("Pending");
    finish(&team, &first, true);
    node.await_phase("Applied");

    drop(watch);
    node.reboot();
    let watch = node.watch();
    let second = next_copy(&node, &[&first]);
    wait_for("the last boot's copy to go", || {
        names(&node) == [second.clone()]
    });
    node.await_phase("Pending");
    finish(&team, &second, true);
    node.await_phase("Applied");

    drop(watch);
    team.delete(&format!("{JOBS}/{second}?propagationPolicy=Background"));
    team.say("an edit beside the Job");
    assert_eq!(entry(&node.pull(), "once")["phase"], "Applied");
    assert_eq!(names(&node), [""; 0]);
}

#[test]
fn a_failed_copy_fails_the_unit_until_a_retry_completes() {
    let team = Team::new("retried");
    let node = team.node(1);
    name_job(&team);
    allow(&team);
    let _watch = node.watch();
    let first = next_copy(&node, &[]);
    finish(&team, &first, false);
    assert_mentions(
        &text(&node.await_phase("Failed")["message"]),
        &[&first, "BackoffLimitExceeded"],
    );

    let second = next_copy(&node, &[&first]);
    finish(&team, &second, false);
    let third = next_copy(&node, &[&first, &second]);
    wait_for("the first copy to go", || !names(&node).contains(&first));
    assert!(names(&node).contains(&second));
    finish(&team, &third, true);
    node.await_phase("Applied");
    wait_for("the error to go", || team.error().is_empty());
}

#[test]
fn a_job_that_is_not_allowed_names_the_fix_and_runs_once_it_is() {
    let team = Team::new("unallowed");
    let node = team.node(1);
    name_job(&team);
    let _watch = node.watch();
    assert_mentions(
        &text(&node.await_phase("Failed")["message"]),
        &["bootunit allow-job default/unallowed"],
    );
    allow(&team);
    next_copy(&node, &[]);
    node.await_phase("Pending");

    team.put(json!({"job": {"name": "absent"}}));
    wait_for("the error", || {
        team.error().contains("default/absent does not exist")
    });
    assert_eq!(names(&node), [""; 0]);
}

#[test]
fn a_node_deletes_its_copy_when_the_unit_drops_the_job_or_the_node() {
    let team = Team::new("deselected");
    let node = team.node(1);
    name_job(&team);
    allow(&team);
    let _watch = node.watch();
    next_copy(&node, &[]);
    team.put(json!({"job": null, "files": [{"path": "/etc/motd", "content": ""}]}));
    wait_for("the copy to go", || names(&node).is_empty());

    team.put(json!({"job": {"name": team.name}}));
    next_copy(&node, &[]);
    team.put(json!({"nodeLabelSelector": {"matchLabels": {"team": "nobody"}}}));
    wait_for("the copy to go", || names(&node).is_empty());
}

#[test]
fn a_job_with_a_node_name_runs_only_there() {
    let team = Team::new("named");
    name_job_with(&team, json!({"nodeName": "named-1"}));
    allow(&team);
    let (chosen, other) = (team.node(1), team.node(2));
    assert_eq!(entry(&chosen.pull(), "named")["phase"], "Pending");
    assert!(copies(&chosen)[0]["spec"]["template"]["spec"]["nodeName"].is_null());

    let skipped = entry(&other.pull(), "named");
    assert_eq!(
        (&skipped["phase"], &skipped["good"]),
        (&json!("Applied"), &json!(true))
    );
    assert_mentions(&text(&skipped["message"]), &["not run here", "nodeName"]);
    assert_eq!(names(&other), [""; 0]);
}

#[test]
fn a_job_with_a_node_selector_runs_once_the_node_has_the_label() {
    let team = Team::new("selective");
    name_job_with(&team, json!({"nodeSelector": {"gpu": "yes"}}));
    allow(&team);
    let node = team.unregistered(1);
    let _watch = node.watch();
    wait_for("the wait for a Node", || {
        text(&entry(&node.status(), "selective")["message"]).contains("no Node yet")
    });
    team.register(&node.name);
    assert_mentions(
        &text(&node.await_phase("Applied")["message"]),
        &["nodeSelector"],
    );
    assert_eq!(names(&node), [""; 0]);

    let label = json!({"metadata": {"labels": {"gpu": "yes"}}});
    team.patch(&format!("{}/{}", crate::team::NODES, node.name), label);
    let copy = next_copy(&node, &[]);
    node.await_phase("Pending");
    finish(&team, &copy, true);
    assert_eq!(text(&node.await_phase("Applied")["message"]), "");
}
