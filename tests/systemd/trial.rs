//! A revision is `Applied` or good only once that has been seen.

use crate::node::{Image, configures, reader};
use lab::{Shell, Systemd, wait_for};
use serde_json::{Value, json};

on_each_systemd![
    an_edit_for_a_kubelet_that_awaits_its_restart_is_on_trial,
    a_service_that_dies_after_the_probation_fails_its_unit_for_good,
    #[everywhere]
    a_restart_that_systemd_refuses_undoes_the_edit,
];

fn restarts(service: &str, content: &str) -> Value {
    json!({"files": [{"path": "/etc/app.conf", "content": content}], "restart": [service]})
}

fn an_edit_for_a_kubelet_that_awaits_its_restart_is_on_trial(systemd: Systemd) {
    // The gap outlasts the test, so each further start is one that bootunit asked for.
    let kubelet = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=1h\n\
        ExecStartPre=/bin/sh -c 'echo $(cat /etc/kubelet.conf) >>/run/noted'\n\
        ExecStart=/bin/sh -c 'grep -q good /etc/kubelet.conf && exec sleep infinity'\n";
    let edit = |content| configures("kubelet.service", "/etc/kubelet.conf", content);
    let node = Image::watched(systemd)
        .enabled("kubelet.service", kubelet)
        .unit("flags", &edit("good"))
        .boot();
    node.wait_until_good("flags");
    node.wait_until_held("Kubelet");
    node.sh("systemctl kill --signal=KILL kubelet");
    wait_for("the gap", || {
        node.property("kubelet.service", "SubState") == "auto-restart"
    });
    node.put("flags", &edit("bad"));
    node.wait_for_phase("flags", "RolledBack");
    wait_for("kubelet", || {
        node.property("kubelet.service", "SubState") == "running"
    });
    assert_eq!(node.read("/etc/kubelet.conf"), "good");
    assert_eq!(node.log(), ["good", "bad", "good"]);
}

fn a_service_that_dies_after_the_probation_fails_its_unit_for_good(systemd: Systemd) {
    let dies = "[Service]\nRestart=always\nExecStartPre=/bin/sh -c 'echo start >>/run/noted'\n\
        ExecStart=/bin/sh -c '[ -e /run/dies ] || exec sleep infinity; sleep 3; false'\n";
    let image = Image::watched(systemd).short_probation();
    let node = image.enabled("app.service", dies).boot();
    let mut spec = restarts("app.service", "");
    spec["minReadySeconds"] = json!(2);
    node.put("app", &spec);
    node.apply_until_settled("app");
    node.sh("touch /run/dies; systemctl kill --signal=KILL app");
    node.wait_for_phase("app", "Failed")
        .expect("app", "Failed", "app.service keeps restarting");
    let starts = node.log().len();
    wait_for("two more runs", || {
        node.status().expect("app", "Failed", "");
        node.log().len() >= starts + 2
    });
}

fn a_restart_that_systemd_refuses_undoes_the_edit(systemd: Systemd) {
    let stubborn = format!("[Unit]\nRefuseManualStop=yes\n{}", reader("/etc/app.conf"));
    let node = Image::watched(systemd)
        .file("/etc/app.conf", "old")
        .enabled("app.service", &stubborn)
        .boot();
    node.put("app", &restarts("app.service", "new"));
    node.wait_for_phase("app", "RolledBack").expect(
        "app",
        "RolledBack",
        "it runs as it did before",
    );
    assert_eq!(node.read("/etc/app.conf"), "old");
    assert_eq!(node.log(), ["old"]);
}
