//! Events on a Unit, and the Node's condition and labels.

use lab::{ControlPlane, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::node::Node;
use crate::tap::{Request, Tap};
use crate::team::{NODES, Team, assert_mentions, file, text};

const EVENTS: &str = "/api/v1/namespaces/default/events";

/// The reason and the message of each Event on the Unit `name`, sorted.
fn events(team: &Team, name: &str) -> Vec<String> {
    let found = team.items(&format!(
        "{EVENTS}?fieldSelector=involvedObject.name={name}"
    ));
    let line = |it: &Value| format!("{} {}", text(&it["reason"]), text(&it["message"]));
    let mut lines = Vec::from_iter(found.iter().map(line));
    lines.sort();
    lines
}

/// The status and the reason of the Node's condition, and the label of the main Unit.
fn marks(node: &Node) -> String {
    let object = node.team.get(&format!("{NODES}/{}", node.name));
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let ours = conditions.find(|it| it["type"] == "BootUnitsReady");
    let ours = ours.cloned().unwrap_or_default();
    let label = &object["metadata"]["labels"][format!("unit.bootunit.dev/{}", node.team.name)];
    [&ours["status"], &ours["reason"], label]
        .map(text)
        .join(" ")
        .trim()
        .to_owned()
}

#[track_caller]
fn await_marks(node: &Node, wanted: &str) {
    wait_for(wanted, || marks(node) == wanted);
}

#[test]
fn a_failure_and_a_repair_are_each_an_event_once() {
    let team = Team::new("eventful");
    let node = team.node(1);
    team.say("one");
    let watch = node.watch();
    node.await_phase("Applied");
    node.write("/etc/motd", "meddled");
    wait_for("the repair", || events(&team, team.name).len() == 1);
    team.spoil();
    wait_for("the failure", || events(&team, team.name).len() == 2);

    drop(watch);
    let tap = Tap::before(&node);
    let _watch = node.watch();
    wait_for("the repair again", || {
        tap.count(|it| it.path == EVENTS) == 1
    });
    let events = events(&team, team.name);
    assert_eq!(events.len(), 2, "{events:?}");
    assert_mentions(&events[0], &["Failed eventful-1: ", "no-such-user"]);
    assert_mentions(&events[1], &["Repaired eventful-1: ", "/etc/motd"]);
    let described = team.plane.kubectl(&["describe", "unit", team.name]).ok();
    assert_mentions(&described, &["Warning", "Repaired"]);
}

#[test]
fn a_node_records_no_more_than_ten_events_at_a_time() {
    let team = Team::new("storm");
    let node = team.node(1);
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "2s"}));
    for number in 0..14 {
        let files = json!([{"path": format!("/{number}"), "content": "", "owner": "no-such-user"}]);
        team.put_named(&format!("storm-{number}"), json!({"files": files}));
    }
    let _watch = node.watch();
    wait_for("the report", || node.report()["status"]["failed"] == 14);
    tap.await_more(1, Request::watches_units);
    assert_eq!(tap.count(|it| it.path == EVENTS), 10);
}

#[test]
fn the_label_and_the_condition_follow_what_is_in_effect() {
    let team = Team::new("marked");
    let node = team.node(1);
    let kubelets = json!({"type": "Ready", "status": "True"});
    team.patch(
        &format!("{NODES}/marked-1/status"),
        json!({"status": {"conditions": [kubelets]}}),
    );
    team.say("one");
    team.put(json!({"labelNode": true}));
    assert_mentions(
        &node.pull()["warnings"].to_string(),
        &["kubelet's certificate"],
    );
    assert_eq!(marks(&node), "");

    node.give_certificate(&team.plane.node_certificate(&node.name));
    node.pull();
    assert_eq!(marks(&node), "True UnitsApplied ready");
    assert!(team.plane.node_is_ready(&node.name));
    let version = || team.get(&format!("{NODES}/marked-1"))["metadata"]["resourceVersion"].clone();
    let before = version();
    let mut pending = file("/etc/motd", "two");
    pending["paused"] = json!(true);
    team.put(pending);
    assert_eq!(node.pull()["units"][0]["phase"], "Pending");
    assert_eq!(version(), before);

    let _watch = node.watch();
    team.spoil();
    team.put(json!({"paused": null}));
    await_marks(&node, "False UnitFailed ready");
    team.say("three");
    await_marks(&node, "True UnitsApplied ready");
    team.delete(&team.unit_path());
    await_marks(&node, "True UnitsApplied");
    team.put(json!({"labelNode": true, "paused": true, "files": file("/etc/motd", "")["files"]}));
    node.await_phase("Pending");
    assert_eq!(marks(&node), "True UnitsApplied");
}

#[test]
fn the_scheduler_holds_a_pod_until_its_unit_is_applied_and_uninstall_clears_the_node() {
    let plane = ControlPlane::start().with_controllers();
    let team = Team::alone(&plane, "gpu");
    let node = team.unregistered(1);
    team.spoil();
    team.put(json!({"labelNode": true}));
    let _watch = node.watch();
    node.await_phase("Failed");

    // kubelet joins.
    node.give_certificate(&plane.node_certificate(&node.name));
    team.register(&node.name);
    let room = json!({"pods": "10", "cpu": "1", "memory": "1Gi"});
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let patch = json!({"status": {"conditions": ready, "capacity": room, "allocatable": room}});
    plane
        .kubectl(&[
            "patch",
            "node",
            "gpu-1",
            "--subresource=status",
            "-p",
            &patch.to_string(),
        ])
        .ok();
    await_marks(&node, "False UnitFailed");

    let pods = "/api/v1/namespaces/default/pods";
    let pod = json!({"metadata": {"name": "needy"}, "spec": {
        "nodeSelector": {"unit.bootunit.dev/gpu": "ready"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "main", "image": "example.invalid/needy"}],
    }});
    wait_for("a service account", || {
        plane.request("POST", pods, Some(&pod)).0 == 201
    });
    let pod = || team.get(&format!("{pods}/needy"));
    let refusal = wait_for_some("the scheduler", || {
        pod()["status"]["conditions"][0]["message"]
            .as_str()
            .map(str::to_owned)
    });
    assert_mentions(&refusal, &["didn't match Pod's node affinity/selector"]);
    team.say("driver");
    wait_for("the Pod's place", || pod()["spec"]["nodeName"] == "gpu-1");
    assert_eq!(node.motd(), "driver");

    team.admin(&["uninstall"]).ok();
    assert_eq!(marks(&node), "");
}
