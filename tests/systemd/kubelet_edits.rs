//! An edit that would leave kubelet down is undone, whenever that shows, and stays undone.

use crate::node::{DAEMON, Image, Node, defines, reader};
use crate::picky::*;
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/ours.conf";

on_each_systemd![
    #[everywhere]
    a_start_that_hangs_is_ended_by_the_rollback
];

fn a_start_that_hangs_is_ended_by_the_rollback(systemd: Systemd) {
    let hangs = format!(
        "{DAEMON}TimeoutStartSec=infinity\n\
         ExecStartPre=/bin/sh -c 'grep -q host {KUBELET_CONFIG} || exec sleep infinity'\n"
    );
    let node = Image::watched(systemd)
        .config("deadline: 60s\nconfirmTimeout: 3s")
        .file(KUBELET_CONFIG, "host")
        .enabled(KUBELET, &hangs)
        .boot();
    node.wait_until_running(KUBELET);
    let run = node.run_id(KUBELET);
    node.wait_until_held("Kubelet");
    node.put("config", &lays(KUBELET_CONFIG, "hangs", &[KUBELET]));
    node.wait_for_message("config", "RolledBack", "did not come up in time");
    node.wait_until_running(KUBELET);
    assert_ne!(node.run_id(KUBELET), run);
}

#[test]
fn a_drop_in_that_kubelet_cannot_start_with_is_taken_off() {
    let mut node = image("10m").with(|it| it.persistent_etc()).boot();
    let run = node.run_id(KUBELET);
    let second_start = "[Service]\nExecStart=/bin/sleep infinity\n";
    node.put("flags", &lays(DROP_IN, second_start, &[]));
    node.wait_for_message("flags", "RolledBack", "more than one ExecStart=");
    assert!(!node.exists(DROP_IN));
    assert_eq!(node.run_id(KUBELET), run);

    node.0.reboot();
    node.wait_until_running(KUBELET);
    node.wait_for_message("flags", "RolledBack", "the Unit is off this node");
    assert!(!node.exists(DROP_IN));

    let mistyped = "[Unit]\nConditionPathExists=/typo\n";
    node.put("flags", &lays(DROP_IN, mistyped, &[KUBELET]));
    node.wait_for_message("flags", "RolledBack", "a condition is not met");
    node.wait_until_running(KUBELET);

    let mended = mistyped.replace("/typo", "/etc");
    node.put("flags", &lays(DROP_IN, &mended, &[KUBELET]));
    node.wait_until_good("flags");
    assert_eq!(node.log(), ["host"; 3]);
}

#[test]
fn the_hosts_kubelet_runs_once_an_override_has_been_rolled_back_and_deleted() {
    let node = image("10m").file("/etc/ours", "ours").boot();
    let overrides = |config| {
        let mut spec = defines(KUBELET, &picky(config));
        spec["minReadySeconds"] = json!(2);
        spec
    };
    node.put("kubelet", &overrides("/etc/ours"));
    node.wait_until_good("kubelet");
    node.put("kubelet", &overrides("/etc/typo"));
    node.wait_for_message("kubelet", "RolledBack", "the last good revision is back");
    node.wait_until_running(KUBELET);

    node.delete_and_wait("kubelet");
    wait_for("the host's kubelet", || node.log().len() == 4);
    node.wait_until_running(KUBELET);
    assert_eq!(node.log(), ["host", "ours", "ours", "host"]);
}

#[test]
fn an_edit_is_judged_at_a_stopped_kubelets_first_start_and_stays_rejected_until_enable() {
    // As on minikube, the boot doesn't start kubelet.
    let mut node = Image::watched(Systemd::V257)
        .config("deadline: 60s\nconfirmTimeout: 3s")
        .file(KUBELET_CONFIG, "host")
        .file("/usr/lib/systemd/system/kubelet.service", &picky_kubelet())
        .enabled("other.service", DAEMON)
        .boot();
    let edit = |content| lays(KUBELET_CONFIG, content, &[KUBELET, "other.service"]);
    node.sh("systemctl start kubelet");
    node.put("config", &edit("good"));
    node.wait_until_good("config");
    node.wait_until_held("Kubelet");
    node.wait_until_no_change_is_open();

    node.sh("systemctl stop kubelet");
    node.put("config", &edit("bad"));
    node.wait_for_message("config", "Applied", "has yet to run with it");
    outlast_a_probation(&node);
    assert_eq!(node.status().unit("config")["good"], false);
    assert_eq!(node.state(KUBELET), "inactive");
    node.sh("systemctl start kubelet");
    node.wait_for_message("config", "RolledBack", "the last good revision is back");
    node.wait_until_running(KUBELET);

    node.0.reboot();
    let run = node.run_id("other.service");
    outlast_a_probation(&node);
    node.sh("systemctl start kubelet");
    node.wait_until_running(KUBELET);
    node.status().expect("config", "RolledBack", KUBELET);
    assert_eq!(node.log(), ["good"]);
    assert_eq!(node.run_id("other.service"), run);

    // The cause turns out to be the node's own, and is mended there.
    node.sh("sed -i 's/[*]bad[*]/worse/' /usr/lib/systemd/system/kubelet.service");
    node.sh("systemctl daemon-reload; bootunit enable config");
    node.wait_until_good("config");
    assert_eq!(node.log(), ["good", "bad"]);
}

/// Takes another Unit through its whole trial and probation.
fn outlast_a_probation(node: &Node) {
    let mut clock = defines("clock.service", DAEMON);
    clock["minReadySeconds"] = json!(2);
    node.put("clock", &clock);
    node.wait_until_good("clock");
    wait_for("its probation to end", || !node.remembers("Probation"));
    node.delete_and_wait("clock");
}

#[test]
fn a_probe_of_kubelet_waits_for_its_start() {
    let mut spec = lays(KUBELET_CONFIG, "baked", &[KUBELET]);
    let command = json!(["systemctl", "is-active", KUBELET]);
    spec["startupProbe"] = json!({"exec": {"command": command}, "failureThreshold": 1});
    let node = Image::watched(Systemd::V257)
        .config("deadline: 60s\nconfirmTimeout: 2s")
        .unit("config", &spec)
        .boot();
    // minikube writes kubelet's unit file only some time after the boot.
    node.wait_for_message("config", "Pending", "waits for kubelet.service to start");
    node.write(
        "/usr/lib/systemd/system/kubelet.service",
        reader(KUBELET_CONFIG),
    );
    node.sh("systemctl daemon-reload");
    outlast_a_probation(&node);
    node.sh("systemctl start kubelet");
    node.wait_until_good("config");
    node.assert_nothing_was_undone();
    assert_eq!(node.log(), ["baked"]);
}

#[test]
fn required_never_holds_a_kubelet_that_bootunit_has_restarted() {
    let node = image("10m").boot();
    let mut bad = lays(KUBELET_CONFIG, "bad", &[KUBELET]);
    bad["required"] = json!(true);
    node.put("bad", &bad);
    node.wait_for_message("bad", "RolledBack", "the Unit is off this node");
    node.wait_until_running(KUBELET);
    node.delete_and_wait("bad");

    let url = "http://127.0.0.1:9/tool";
    let file = json!({"path": "/opt/tool", "url": url, "sha256": "0".repeat(64)});
    node.put("tool", &json!({"files": [file], "required": true}));
    node.wait_for_phase("tool", "Failed");
    node.put("good", &lays(KUBELET_CONFIG, "good", &[KUBELET]));
    node.wait_until_good("good");
    assert_eq!(node.log().last().unwrap(), "good");
}
