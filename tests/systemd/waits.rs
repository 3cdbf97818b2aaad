//! Every wait ends: with a mistake in the config, a full `/run`, and a `watch` that doesn't run.

use crate::node::{DAEMON, Image, Node, defines, oneshot};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![an_edit_is_rolled_back_though_run_has_filled];

const WATCH: &str = "bootunit-watch.service";

#[test]
fn a_mistyped_setting_stops_no_replay_and_is_named() {
    let mut spec = defines("key.service", &oneshot("key", ""));
    spec["required"] = json!(true);
    let node = Image::watched(Systemd::V257)
        .config("deadline: 60s\nnodeLables: {disk: ssd}\n")
        .unit("key", &spec)
        .kubelet()
        .boot();
    assert_eq!(node.log(), ["key", "kubelet"]);
    let journal = node.journal("bootunit-replay.service");
    assert!(journal.contains("`nodeLables`"), "{journal}");
    let status = node.status();
    status.expect("key", "Applied", "");
    assert_eq!(status.output.status, 1);
    assert!(status.json["errors"].to_string().contains("`nodeLables`"));

    let watch = node.run_id(WATCH);
    node.write("/etc/bootunit/config.yaml", "deadline: 60s\n");
    wait_for("the error to go", || node.status().output.success());
    assert_eq!(node.run_id(WATCH), watch);
}

fn an_edit_is_rolled_back_though_run_has_filled(systemd: Systemd) {
    let app = |definition: &str, seconds: u32| {
        let mut spec = defines("app.service", definition);
        spec["minReadySeconds"] = json!(seconds);
        spec
    };
    let node = Image::watched(systemd).unit("app", &app(DAEMON, 1)).boot();
    node.sh("mount -o remount,size=96m /run");
    node.wait_until_good("app");
    let dies = "[Service]\nExecStart=/bin/sh -c 'touch /run/began; \
                until [ -e /run/full ]; do sleep 0.1; done; exit 1'\n";
    node.put("app", &app(dies, 600));
    wait_for("the edit to run", || node.exists("/run/began"));
    node.wait_for_phase("app", "Applied");
    // A pass comes while it is still being filled.
    node.sh("cat /dev/zero >/run/filler || bootunit apply");
    node.sh("cat /dev/zero >>/run/filler || touch /run/full");

    wait_for("the good revision to run", || {
        let command = node.property("app.service", "ExecStart");
        command.contains("infinity") && node.state("app.service") == "active"
    });
    assert_eq!(node.read("/etc/systemd/system/app.service"), DAEMON);
    node.wait_for_phase("app", "RolledBack");
}

#[test]
fn validate_is_judged_by_its_exit_status_though_watch_was_frozen() {
    let node = Image::watched(Systemd::V257).config("deadline: 5s").boot();
    // It prints more than a pipe holds, so it can't end before `watch` runs again.
    let script = "kill -STOP $PPID; sleep 6; touch /run/overdue; head -c 200000 /dev/zero";
    let mut spec = defines("app.service", &oneshot("app", ""));
    spec["validate"] = json!(["sh", "-c", script]);
    node.put("app", &spec);
    wait_for("the timeout to be over", || node.exists("/run/overdue"));
    signal_watch(&node, "CONT");
    node.wait_until_good("app");
    assert_eq!(node.log(), ["app"]);
}

#[test]
fn disable_releases_kubelet_while_watch_is_stuck_with_the_lock() {
    let required = |name: &str| {
        let fails = "[Service]\nType=oneshot\nExecStart=/bin/false\n";
        let mut spec = defines(&format!("{name}.service"), fails);
        spec["required"] = json!(true);
        spec
    };
    let node = Image::watched(Systemd::V257)
        .unit("a", &required("a"))
        .unit("b", &required("b"))
        .kubelet()
        .start();
    wait_for("kubelet to be held", || {
        node.state("bootunit-required.service") == "activating" && node.state(WATCH) == "active"
    });
    node.wait_for_phase("a", "Failed");
    let id = node.property(WATCH, "MainPID");
    node.sh(&format!(
        "while kill -HUP {id}; kill -STOP {id}; sleep 0.05; flock -n /run/bootunit/lock true; do
             kill -CONT {id}; sleep 0.00$((RANDOM % 10))
         done"
    ));
    let holder = format!("process {id} (bootunit watch)");
    let warnings = node.status().json["warnings"].to_string();
    assert!(warnings.contains(&holder), "{warnings}");

    for name in ["a", "b"] {
        assert_eq!(node.state("kubelet.service"), "inactive");
        let output = node.run(&format!("bootunit disable {name} --deadline 4s"));
        assert!(
            output.status == 1 && output.stderr.contains(&holder),
            "{output}"
        );
    }
    wait_for("kubelet", || node.state("kubelet.service") == "active");

    signal_watch(&node, "CONT");
    node.wait_for_phase("a", "Disabled");
    assert!(!node.exists("/etc/systemd/system/a.service"));
}

fn signal_watch(node: &Node, signal: &str) {
    let id = node.property(WATCH, "MainPID");
    node.sh(&format!("kill -{signal} {id}"));
}
