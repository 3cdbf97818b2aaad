//! What someone does to a service in the middle of a trial is told from what the edit does to it.

use crate::node::{Image, Node};
use lab::{Shell, Systemd, wait_for};
use serde_json::{Value, json};

/// It ends at once on the words `quits` and `bad`, and answers a stop with the status 143.
fn node() -> Node {
    let service = "[Service]\nExecStart=/bin/sh -c 'case $(cat /etc/app.conf) in \
        quits) sleep 0.5; exit 0;; bad) exit 1;; esac; trap \"exit 143\" TERM; sleep infinity & wait'\n";
    let image = Image::watched(Systemd::V257).file("/etc/app.conf", "old");
    image.enabled("app.service", service).boot()
}

fn edit(content: &str) -> Value {
    let files = json!([{"path": "/etc/app.conf", "content": content}]);
    json!({"files": files, "restart": ["app.service"], "minReadySeconds": 3600})
}

fn await_rollback(node: &Node, words: &str) {
    node.wait_for_phase("app", "RolledBack")
        .expect("app", "RolledBack", words);
    wait_for("the service", || node.state("app.service") == "active");
    assert_eq!(node.read("/etc/app.conf"), "old");
}

#[test]
fn a_stop_is_neither_a_crash_nor_evidence() {
    let node = node();
    let run = node.run_id("app.service");
    node.put("app", &edit("new"));
    wait_for("the restart", || node.run_id("app.service") != run);
    wait_for("the watcher to see it", || {
        let journal = node.journal("bootunit-watch.service");
        journal.contains("Unit app: Applied")
    });
    node.sh("systemctl stop app");
    wait_for("the watcher to notice", || {
        let journal = node.journal("bootunit-watch.service");
        journal.contains("has yet to stay up with it")
    });
    assert_eq!(node.try_apply().unit("app")["good"], false);
    assert_eq!(node.read("/etc/app.conf"), "new");
    assert_eq!(node.property("app.service", "MainPID"), "0");
}

#[test]
fn a_daemon_that_quits_or_that_reads_a_bad_edit_early_has_it_undone() {
    let node = node();
    node.put("app", &edit("quits"));
    await_rollback(&node, "app.service did not stay up");

    let mut slow = edit("bad");
    slow["validate"] = json!(["sh", "-c", "until [ -e /run/go ]; do sleep 0.1; done"]);
    node.put("app", &slow);
    wait_for("the edit", || node.read("/etc/app.conf") == "bad");
    node.run("systemctl restart app");
    wait_for("its death", || node.state("app.service") == "failed");
    node.sh("touch /run/go");
    await_rollback(&node, "app.service failed");
}

#[test]
fn a_restart_and_a_death_between_two_passes_are_no_stop() {
    let node = node();
    let run = node.run_id("app.service");
    node.put("app", &edit("new"));
    wait_for("the restart", || node.run_id("app.service") != run);
    wait_for("the watcher to see it", || {
        let journal = node.journal("bootunit-watch.service");
        journal.contains("Unit app: Applied")
    });
    let watcher = node.property("bootunit-watch.service", "MainPID");
    node.sh(&format!("kill -STOP {watcher}; echo bad >/etc/app.conf"));
    node.run("systemctl restart app");
    wait_for("its death", || node.state("app.service") == "failed");
    node.sh(&format!("printf new >/etc/app.conf; kill -CONT {watcher}"));
    await_rollback(&node, "app.service failed");
}
