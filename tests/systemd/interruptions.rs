//! What systemd itself does in the middle of a job of bootunit's is no fault of an edit.

use crate::node::{DAEMON, Image, Node, defines, oneshot};
use lab::{Shell, Systemd, wait_for};
use serde_json::Value;

on_each_systemd![
    #[everywhere]
    a_good_edit_outlasts_systemds_reexecution,
    a_good_edit_outlasts_a_shutdown,
    #[everywhere]
    the_result_of_a_job_that_nobody_saw_end_is_found,
    #[everywhere]
    watch_hears_of_a_crash_even_after_a_reexecution,
    status_needs_no_privilege_where_there_is_a_system_bus,
];

const WAITS: &str = "ExecStartPre=/bin/sh -c 'while [ -e /run/slow ]; do sleep 0.1; done'\n";

fn slow(edit: u32) -> Value {
    defines("app.service", &format!("# {edit}\n{DAEMON}{WAITS}"))
}

/// A node whose watcher is in the middle of the restart for the second revision.
fn restarting(systemd: Systemd) -> Node {
    let node = Image::watched(systemd).unit("app", &slow(1)).boot();
    node.wait_until_good("app");
    node.sh("touch /run/slow");
    node.put("app", &slow(2));
    wait_for("the restart", || node.state("app.service") == "activating");
    node
}

fn assert_ends_well(node: &Node) {
    node.wait_until_good("app");
    assert!(
        node.read("/etc/systemd/system/app.service")
            .starts_with("# 2")
    );
    assert_eq!(
        node.sh("systemctl list-units --all --no-legend 'bootunit-*-*'"),
        ""
    );
}

fn a_good_edit_outlasts_systemds_reexecution(systemd: Systemd) {
    let node = restarting(systemd);
    let mut apply = node.spawn("bootunit apply");
    node.sh("systemctl daemon-reexec");
    node.status().expect("app", "Pending", "is starting");
    node.sh("rm /run/slow; systemctl daemon-reexec");
    apply.wait().ok();
    assert_ends_well(&node);
}

fn a_good_edit_outlasts_a_shutdown(systemd: Systemd) {
    let mut node = restarting(systemd);
    // This keeps the shutdown from ending, and the watcher from being stopped.
    let holds = "--property=After=bootunit-watch.service --property=TimeoutStopSec=infinity";
    node.sh(&format!(
        "systemd-run {holds} --property='ExecStop=/bin/sleep infinity' sleep infinity"
    ));
    node.sh("systemctl start --no-block --job-mode=replace-irreversibly poweroff.target");
    wait_for("the shutdown to stop it", || {
        node.property("app.service", "Job").is_empty()
    });
    node.try_apply().expect("app", "Pending", "shutting down");
    node.0.reboot();
    assert_ends_well(&node);
}

fn the_result_of_a_job_that_nobody_saw_end_is_found(systemd: Systemd) {
    let node = Image::new(systemd)
        .file(
            "/usr/lib/systemd/system/base.service",
            &format!("[Service]\nType=oneshot\n{WAITS}ExecStart=/bin/false\n"),
        )
        .boot();
    node.sh("touch /run/slow");
    node.put(
        "works",
        &defines(
            "works.service",
            &oneshot("works", &format!("[Service]\n{WAITS}")),
        ),
    );
    node.put(
        "needy",
        &defines(
            "needy.service",
            &oneshot("needy", "[Unit]\nRequires=base.service\nAfter=base.service"),
        ),
    );
    let mut apply = node.spawn("bootunit apply");
    wait_for("the record of the jobs", || {
        node.status().unit("works")["message"] == "works.service is starting"
    });
    node.sh("kill -KILL $(pidof bootunit); rm /run/slow");
    apply.wait();
    wait_for("the jobs to end", || {
        node.sh("systemctl list-jobs --no-legend").is_empty()
    });
    node.try_apply().expect("works", "Applied", "").expect(
        "needy",
        "Failed",
        "a dependency failed (base.service)",
    );
    assert_eq!(node.log(), ["works"]);
}

fn watch_hears_of_a_crash_even_after_a_reexecution(systemd: Systemd) {
    // With this many files, the next pass that nothing calls for is further away than a test waits.
    let files =
        (0..500).map(|n| serde_json::json!({"path": format!("/etc/many/{n}"), "content": ""}));
    let node = Image::watched(systemd)
        .unit("many", &serde_json::json!({"files": Vec::from_iter(files)}))
        .unit("app", &defines("app.service", DAEMON))
        .boot();
    node.sh("systemctl daemon-reexec");
    node.wait_until_good("app");
    let run = node.run_id("app.service");
    node.sh("systemctl kill --signal=KILL app");
    wait_for("the watcher to start it again", || {
        node.state("app.service") == "active" && node.run_id("app.service") != run
    });
}

fn status_needs_no_privilege_where_there_is_a_system_bus(systemd: Systemd) {
    let node = Image::new(systemd)
        .unit("app", &defines("app.service", DAEMON))
        .boot();
    node.add_user("ada");
    node.sh("systemctl kill --signal=KILL app");
    wait_for("the failure to show", || {
        let output = node.run_as("ada", "bootunit status -o json");
        output.json()["units"][0]["phase"] == "Failed"
    });
}
