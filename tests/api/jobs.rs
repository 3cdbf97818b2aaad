//! Copies of Jobs. There is no kubelet here, so a test ends each copy as the Job controller would.

use lab::{Process, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::node::Node;
use crate::tap::{Fault, Request, Tap};
use crate::team::{NODES, Team, assert_mentions, entry, text};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

/// Makes the team's Job, and the Unit that names it.
fn name_job(team: &Team) -> Value {
    name_job_with(team, json!({}))
}

/// [`name_job`], with more fields in the Pod's spec.
fn name_job_with(team: &Team, pod: Value) -> Value {
    make_job(team, pod);
    team.put(json!({"job": {"kind": "Job", "namespace": "default", "name": team.name}}))
}

fn make_job(team: &Team, mut pod: Value) {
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
}

fn allow(team: &Team) {
    team.admin(&["allow-job", &format!("default/{}", team.name)])
        .ok();
}

/// Starts `wait`, and returns once it has seen a report with these words.
fn wait_that_has_seen(team: &Team, words: &str) -> Process {
    let mut command = team.plane.bootunit();
    command.env("KUBECONFIG", team.plane.kubeconfig());
    let wait = team.plane.spawn(command.args(["wait", team.name]));
    wait_for("a line from wait", || wait.stderr().contains(words));
    wait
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
    finish_at(team, &format!("{JOBS}/{copy}"), well);
}

/// Ends the Job at the API's `path`.
pub fn finish_at(team: &Team, path: &str, well: bool) {
    let time = "2030-01-01T00:00:00Z";
    let (kinds, reason) = if well {
        (["SuccessCriteriaMet", "Complete"], "CompletionsReached")
    } else {
        (["FailureTarget", "Failed"], "BackoffLimitExceeded")
    };
    let conditions = kinds.map(|kind| json!({"type": kind, "status": "True", "reason": reason}));
    let status = json!({"startTime": time, "completionTime": well.then_some(time), "conditions": conditions});
    team.patch(&format!("{path}/status"), json!({"status": status}));
}

#[test]
fn each_node_makes_one_pinned_copy_with_either_credential() {
    let team = Team::new("pinned");
    let unit = name_job(&team);
    allow(&team);
    let with_token = team.node(1);
    let with_certificate = team.node(2);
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
fn a_node_has_the_units_label_only_once_this_boots_copy_has_completed() {
    let team = Team::new("relabelled");
    let node = team.node(1);
    node.give_certificate(&team.plane.node_certificate(&node.name));
    name_job(&team);
    team.put(json!({"labelNode": true}));
    allow(&team);
    let has_label = || {
        let object = team.get(&format!("{NODES}/{}", node.name));
        object["metadata"]["labels"]["unit.bootunit.dev/relabelled"] == "ready"
    };
    let watch = node.watch();
    let first = next_copy(&node, &[]);
    finish(&team, &first, true);
    wait_for("the label", has_label);

    drop(watch);
    node.reboot();
    let _watch = node.watch();
    let second = next_copy(&node, &[&first]);
    wait_for("the label to go", || !has_label());
    finish(&team, &second, true);
    wait_for("the label again", has_label);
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
        let message = text(&node.report()["status"]["message"]);
        message.contains("default/absent does not exist")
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
    let chosen = team.node(1);
    let other = team.node(2);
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

#[test]
fn wait_outlasts_a_refusal_from_before_allow_job() {
    let team = Team::new("late-grant");
    let node = team.node(1);
    name_job(&team);
    assert_eq!(node.apply().status, 1);
    allow(&team);
    let mut wait = wait_that_has_seen(&team, "allow-job");

    let _watch = node.watch();
    finish(&team, &next_copy(&node, &[]), true);
    assert_mentions(&wait.wait().ok(), &["is good on 1 node"]);
}

#[test]
fn wait_outlasts_a_job_that_is_made_after_its_unit() {
    let team = Team::new("late-job");
    let node = team.node(1);
    name_job(&team);
    allow(&team);
    team.delete(&format!("{JOBS}/late-job?propagationPolicy=Background"));
    let _watch = node.watch();
    let mut wait = wait_that_has_seen(&team, "default/late-job does not exist");

    make_job(&team, json!({}));
    finish(&team, &next_copy(&node, &[]), true);
    assert_mentions(&wait.wait().ok(), &["is good on 1 node"]);
}

#[test]
fn wait_fails_with_the_advice_for_a_job_that_nobody_allows() {
    let team = Team::new("no-grant");
    let node = team.node(1);
    name_job(&team);
    let _watch = node.watch();
    node.await_phase("Failed");
    let advice = "`bootunit allow-job default/no-grant`";
    for (timeout, verdict) in [
        ("0", "timed out"),
        ("5m", "Unit no-grant failed on no-grant-1"),
    ] {
        let output = team.admin(&["wait", team.name, "--timeout", timeout]);
        assert_eq!(output.status, 1, "{output}");
        assert_mentions(output.stderr.lines().last().unwrap(), &[verdict, advice]);
    }
}

#[test]
fn wait_fails_at_its_first_look_for_a_job_that_ran_and_failed() {
    let team = Team::new("ran-badly");
    let node = team.node(1);
    name_job(&team);
    allow(&team);
    let _watch = node.watch();
    let copy = next_copy(&node, &[]);
    finish(&team, &copy, false);
    node.await_phase("Failed");
    let output = team.admin(&["wait", team.name, "--timeout", "0"]);
    assert_mentions(
        &output.stderr,
        &[
            "Unit ran-badly failed on",
            "`kubectl -n default describe job ran-badly-",
        ],
    );
}

#[test]
fn allow_job_ends_a_nodes_pause() {
    let team = Team::new("paused-retry");
    let node = team.node(1);
    let tap = Tap::before(&node);
    // The pause is longer than a test waits, and too long for a request to sit it out by itself.
    node.configure(json!({"deadline": "30s"}));
    let busy = Fault::Reply("429 Too Many Requests\r\nRetry-After: 300", String::new());
    let asks_for_jobs = |request: &Request| request.path.starts_with(JOBS);
    tap.once(asks_for_jobs, busy);
    name_job(&team);
    let _watch = node.watch();
    wait_for("the first attempt", || tap.count(asks_for_jobs) > 0);

    allow(&team);
    next_copy(&node, &[]);
    let unit = team.get(&team.unit_path());
    assert_eq!(unit["metadata"]["generation"], 1);
    allow(&team);
    assert_eq!(
        team.get(&team.unit_path())["metadata"]["annotations"],
        unit["metadata"]["annotations"]
    );
}

#[test]
fn a_pending_job_gives_its_state_and_the_command_that_shows_more() {
    let team = Team::new("stuck");
    let node = team.node(1);
    let tap = Tap::before(&node);
    name_job(&team);
    allow(&team);
    let _watch = node.watch();
    let copy = next_copy(&node, &[]);
    let describe_pods = format!("describe pods -l job-name={copy}");
    for (status, state, command) in [
        (
            json!({}),
            "it has no active Pod",
            &format!("describe job {copy}"),
        ),
        (
            json!({"active": 1, "ready": 0}),
            "its Pod is not ready",
            &describe_pods,
        ),
        (
            json!({"ready": 1}),
            "its Pod is running",
            &format!("logs job/{copy}"),
        ),
        (
            json!({"ready": 0, "failed": 2}),
            "its Pod is not ready, and 2 Pods have failed",
            &describe_pods,
        ),
    ] {
        team.patch(&format!("{JOBS}/{copy}/status"), json!({"status": status}));
        let message = format!(
            "waiting for the Job default/{copy}: {state}; see `kubectl -n default {command}`"
        );
        wait_for(&message, || {
            node.await_phase("Pending")["message"] == message
        });
    }

    let reported = node.report();
    tap.await_more(3, |request| request.path.starts_with(JOBS));
    assert_eq!(node.report(), reported);
}
