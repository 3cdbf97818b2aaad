//! What bootunit finds out that a unit's properties don't show: a crash, and why it can't be loaded.

use crate::node::{DAEMON, Image, Node, defines};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    a_crash_that_systemd_does_not_count_is_read_from_the_journal,
    a_crash_that_systemd_does_not_count_is_heard_with_no_journal,
    the_reason_why_a_running_unit_cannot_be_loaded_is_found,
];

const UNCOUNTED: &str = "and systemd has not counted that";

/// It exits with 3 at SIGUSR1, and with 143 when it is stopped.
const FRAIL: &str = "[Service]\nType=notify\nNotifyAccess=all\nExecStart=/bin/sh -c \
    'trap \"exit 3\" USR1; trap \"exit 143\" TERM; systemd-notify --ready; sleep infinity & wait'\n";

/// Returns once something has started it again.
fn crash(node: &Node, unit: &str) {
    let run = node.run_id(unit);
    node.sh(&format!("kill -USR1 {}", node.property(unit, "MainPID")));
    wait_for("another run", || {
        node.run_id(unit) != run && node.state(unit) == "active"
    });
}

/// With a service that something other than `Restart=` starts whenever it is down.
fn with_revived_service(image: Image) -> Node {
    let path = "[Path]\nPathExists=/run/wanted\n";
    let service = format!("[Unit]\nStartLimitIntervalSec=0\n{FRAIL}");
    let node = image
        .unit("frail", &defines("frail.service", &service))
        .file("/usr/lib/systemd/system/frail.path", path)
        .boot();
    node.sh("touch /run/wanted; systemctl start frail.path");
    node
}

fn a_crash_that_systemd_does_not_count_is_read_from_the_journal(systemd: Systemd) {
    let counted = defines("counted.service", &format!("{FRAIL}Restart=always\n"));
    let node = with_revived_service(Image::new(systemd).unit("counted", &counted));
    node.apply();
    node.sh("systemctl restart frail");
    crash(&node, "counted.service");
    let said = node.try_apply().output.stderr;
    assert!(!said.contains(UNCOUNTED), "{said}");

    crash(&node, "frail.service");
    let said = node.try_apply().output.stderr;
    let crashed = format!("frail.service has crashed (exit-code 3), {UNCOUNTED}");
    assert!(said.contains(&crashed), "{said}");
}

fn a_crash_that_systemd_does_not_count_is_heard_with_no_journal(systemd: Systemd) {
    let logs = "[Service]\nEnvironment=BOOTUNIT_LOG=bootunit=debug\nStandardError=append:/run/said";
    let image = Image::watched(systemd)
        .file("/etc/systemd/system/bootunit-watch.service.d/a.conf", logs)
        .file("/etc/systemd/journald.conf", "[Journal]\nStorage=none\n");
    let node = with_revived_service(image);
    node.wait_until_good("frail");
    node.sh("systemctl restart frail");
    // A pass has seen the new run once this is laid.
    let mark = json!({"files": [{"path": "/etc/mark", "content": ""}]});
    node.put("mark", &mark);
    node.wait_for_phase("mark", "Applied");
    assert!(!node.read("/run/said").contains(UNCOUNTED));

    crash(&node, "frail.service");
    let crashed = format!("frail.service has crashed (exit-code 3), {UNCOUNTED}");
    wait_for("the crash", || node.read("/run/said").contains(&crashed));
}

fn the_reason_why_a_running_unit_cannot_be_loaded_is_found(systemd: Systemd) {
    let node = Image::new(systemd).enabled("host.service", DAEMON).boot();
    for (path, line, reason) in [
        (
            "/etc/systemd/system/host.service.d/a.conf",
            "ExecStart=/bin/true",
            "Service has more than one ExecStart= setting",
        ),
        (
            "/etc/systemd/system/host.service",
            "ExecStart=a/secret",
            "line 2 of /etc/systemd/system/host.service is invalid",
        ),
    ] {
        let file = json!({"path": path, "content": format!("[Service]\n{line}\n")});
        node.put(
            "bad",
            &json!({"files": [file], "restart": ["host.service"]}),
        );
        let said = node.try_apply().output.stderr;
        let reason = format!("host.service can't be loaded: {reason}\n");
        assert!(said.contains(&reason), "{said}");
        node.delete("bad");
        node.apply();
    }
}
