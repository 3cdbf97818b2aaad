//! A node that is a container, and so keeps the kernel's boot id through a restart.

use lab::{ControlPlane, wait_for};
use serde_json::json;

use crate::node::Node;
use crate::tap::{Fault, Tap};
use crate::team::{NODES, Team, assert_mentions};

/// Makes the node a container whose PID 1 started at this tick.
fn start_container(node: &Node, tick: u32) {
    node.write("/run/systemd/container", "docker\n");
    let stat = format!("1 (systemd) S{} {tick} 0", " 0".repeat(18));
    node.write("/proc/1/stat", stat);
}

/// What kubelet does once it has started.
fn post_machine_id(node: &Node, id: &str) {
    let status = json!({"status": {"nodeInfo": {"machineID": id}}});
    node.team
        .patch(&format!("{NODES}/{}/status", node.name), status);
}

fn is_done(team: &Team) -> bool {
    team.admin(&["wait", team.name, "--timeout", "0"]).success()
}

#[test]
fn a_report_from_a_containers_last_start_counts_for_nothing() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "restarted");
    team.say("hello");
    let counter = team.node(2);
    let _counting = counter.watch();
    let node = team.node(1);
    start_container(&node, 100);
    post_machine_id(&node, "first");
    node.pull();
    team.await_count("2/2", "Ready");
    assert!(is_done(&team));

    start_container(&node, 200);
    post_machine_id(&node, "second");
    let cause = "restarted-1: Pending: the report is of another boot";
    let wait = team.admin(&["wait", team.name, "--timeout", "0"]);
    assert_mentions(&wait.stderr, &["timed out", cause]);
    assert_mentions(&team.admin(&["status", "--cluster"]).ok(), &["1/2", cause]);
    assert_mentions(&team.await_count("1/2", "Reconciling"), &[cause]);

    node.pull();
    assert!(is_done(&team));
    team.await_count("2/2", "Ready");
}

#[test]
fn a_running_container_catches_up_with_whatever_machine_id_kubelet_posts() {
    let team = Team::new("renumbered");
    team.say("hello");
    let node = team.node(1);
    start_container(&node, 100);
    node.write("/etc/machine-id", "one that kubelet has never read\n");
    let _watch = node.watch();
    wait_for("a Node with no machine id", || is_done(&team));
    for id in ["first", "second"] {
        post_machine_id(&node, id);
        wait_for(id, || node.report()["status"]["machineId"] == id);
        assert!(is_done(&team));
    }
}

#[test]
fn a_report_with_no_machine_id_is_judged_by_its_boot_alone() {
    let team = Team::new("bare-metal");
    team.say("hello");
    let node = team.node(1);
    post_machine_id(&node, "first");
    node.pull();
    assert!(node.report()["status"]["machineId"].is_null());
    post_machine_id(&node, "second");
    assert!(is_done(&team));
}

#[test]
fn a_container_that_has_just_started_does_not_back_off_from_a_server_that_is_starting() {
    let team = Team::new("eager");
    team.say("hello");
    let node = team.node(1);
    start_container(&node, 100);
    let tap = Tap::before(&node);
    // With the usual pauses, these would last longer than a test waits.
    let mut failures = 0..25;
    tap.script(move |request| {
        let fails = request.lists_units() && failures.next().is_some();
        fails.then(|| Fault::Reply("503 Service Unavailable", String::new()))
    });
    let _watch = node.watch();
    node.await_phase("Applied");
}
