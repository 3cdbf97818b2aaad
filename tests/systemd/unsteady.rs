//! Units that fail for reasons of their own, kubelet among them, and what that must not lead to.

use crate::node::{DAEMON, Image, Node, configures, defines, reader};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    a_failed_kubelet_is_not_held_for_itself,
    kubelet_is_not_held_for_a_looping_unit_that_comes_after_it,
    an_edit_is_not_rolled_back_for_a_failure_from_before_it,
    a_looping_kubelet_that_was_stopped_stays_stopped,
    a_retry_does_not_interrupt_a_start_that_is_under_way,
    a_missing_module_holds_back_no_other_units_restart,
    a_crash_is_seen_through_an_alias,
];

/// Restarts without end, and stays up only while the shell condition holds at its start.
fn loops_unless(condition: &str) -> String {
    format!(
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=2s\n\
         ExecStart=/bin/sh -c '{condition} && exec sleep infinity'\n"
    )
}

fn pass_until(node: &Node, name: &str, phase: &str) {
    wait_for(&format!("{name} to be {phase}"), || {
        node.try_apply().unit(name)["phase"] == phase
    });
}

/// Returns once the watcher has retried everything that has failed.
fn retry(node: &Node) {
    node.sh("systemctl reload bootunit-watch");
    node.put(
        "mark",
        &json!({"files": [{"path": "/etc/mark", "content": ""}]}),
    );
    node.wait_for_phase("mark", "Applied");
}

fn a_failed_kubelet_is_not_held_for_itself(systemd: Systemd) {
    let mut flags = configures("kubelet.service", "/etc/kubelet.conf", "");
    flags["required"] = json!(true);
    let node = Image::new(systemd).kubelet().unit("flags", &flags).boot();
    node.apply();
    node.sh("systemctl kill --signal=KILL kubelet");
    pass_until(&node, "flags", "Failed");
    node.sh("timeout 40 systemctl start kubelet");
}

fn kubelet_is_not_held_for_a_looping_unit_that_comes_after_it(systemd: Systemd) {
    let needs_kubelet = loops_unless("sleep 2; systemctl is-active kubelet");
    let mut late = defines(
        "late.service",
        &format!("[Unit]\nAfter=kubelet.service\n{needs_kubelet}"),
    );
    late["required"] = json!(true);
    let node = Image::watched(systemd)
        .file("/usr/lib/systemd/system/kubelet.service", DAEMON)
        .unit("late", &late)
        .boot();
    wait_for("the watcher to notice", || {
        node.journal("bootunit-watch.service")
            .contains("keeps restarting")
    });
    node.sh("timeout 70 systemctl start kubelet");
}

fn an_edit_is_not_rolled_back_for_a_failure_from_before_it(systemd: Systemd) {
    let edit = |content| configures("containerd.service", "/etc/runtime.conf", content);
    let runtime = format!("{DAEMON}ExecStartPre=/usr/bin/test ! -e /run/broken\n");
    let node = Image::new(systemd)
        .short_probation()
        .enabled("containerd.service", &runtime)
        .unit("runtime", &edit("old"))
        .boot();
    node.apply_until_settled("runtime");
    node.sh("touch /run/broken; systemctl kill --signal=KILL containerd");
    pass_until(&node, "runtime", "Failed");

    node.put("runtime", &edit("the cure"));
    node.try_apply()
        .expect("runtime", "Failed", "containerd.service failed");
    node.try_apply();
    assert_eq!(node.read("/etc/runtime.conf"), "the cure");
    node.sh("rm /run/broken; systemctl start containerd");
    pass_until(&node, "runtime", "Applied");
}

fn a_looping_kubelet_that_was_stopped_stays_stopped(systemd: Systemd) {
    let node = Image::watched(systemd)
        .enabled("kubelet.service", &loops_unless("sleep 2; false"))
        .unit(
            "flags",
            &configures("kubelet.service", "/etc/kubelet.conf", ""),
        )
        .boot();
    wait_for("the watcher to notice", || {
        node.journal("bootunit-watch.service")
            .contains("keeps restarting")
    });
    node.sh("systemctl stop kubelet");
    retry(&node);
    assert_eq!(node.state("kubelet.service"), "inactive");
    assert_eq!(node.property("kubelet.service", "Job"), "");
}

fn a_retry_does_not_interrupt_a_start_that_is_under_way(systemd: Systemd) {
    let slow =
        format!("{DAEMON}ExecStartPre=/bin/sh -c 'while [ -e /run/slow ]; do sleep 0.2; done'\n");
    let node = Image::watched(systemd)
        .enabled("containerd.service", &slow)
        .unit(
            "runtime",
            &configures("containerd.service", "/etc/runtime.conf", ""),
        )
        .boot();
    node.wait_until_good("runtime");
    node.sh("touch /run/slow; systemctl kill --signal=KILL containerd");
    wait_for("the watcher to notice", || {
        node.journal("bootunit-watch.service")
            .contains("containerd.service failed")
    });
    node.sh("systemctl start --no-block containerd");
    wait_for("the start", || {
        node.state("containerd.service") == "activating"
    });
    retry(&node);
    let journal = node.journal("bootunit-watch.service");
    assert!(!journal.contains("restarting containerd"), "{journal}");
}

fn a_missing_module_holds_back_no_other_units_restart(systemd: Systemd) {
    let node = Image::new(systemd)
        .file("/etc/app.conf", "old")
        .enabled("app.service", &reader("/etc/app.conf"))
        .boot();
    let edit =
        |path| json!({"files": [{"path": path, "content": "new"}], "restart": ["app.service"]});
    let mut broken = edit("/etc/other.conf");
    broken["kernelModules"] = json!(["no_such_module"]);
    node.put("broken", &broken);
    node.try_apply().expect("broken", "Failed", "");
    assert_eq!(node.log(), ["old"]);

    node.put("sound", &edit("/etc/app.conf"));
    node.try_apply().expect("sound", "Applied", "");
    assert_eq!(node.log(), ["old", "new"]);
}

fn a_crash_is_seen_through_an_alias(systemd: Systemd) {
    let revives = format!("{DAEMON}Restart=always\n");
    let node = Image::new(systemd).enabled("ssh.service", &revives).boot();
    node.sh("ln -s /usr/lib/systemd/system/ssh.service /etc/systemd/system/sshd.service");
    node.sh("systemctl daemon-reload");
    node.put("ssh", &configures("sshd.service", "/etc/sshd.conf", ""));
    node.apply();
    // Each look finds it up. A busy machine may let one run last long enough to be excused.
    let failed = (0..3).any(|_| {
        let run = node.run_id("ssh.service");
        node.sh("systemctl kill --signal=KILL ssh");
        wait_for("the next run", || {
            node.run_id("ssh.service") != run && node.state("ssh.service") == "active"
        });
        node.try_apply().unit("ssh")["phase"] == "RolledBack"
    });
    assert!(failed, "{}", node.status().output);
}
