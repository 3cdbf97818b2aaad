//! Which boots count against a revision. `tests/boot/bad_edits.rs` has Units that really end a boot.

use crate::node::{Image, Node, defines, oneshot};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

fn motd(content: &str) -> serde_json::Value {
    json!({"files": [{"path": "/etc/motd", "content": content}]})
}

fn has_counts(node: &Node) -> bool {
    node.read("/var/lib/bootunit/cache")
        .contains("\"suspects\"")
}

#[test]
fn the_newest_suspect_gives_way_to_its_last_revision_that_did_boot() {
    let mut node = Image::watched(Systemd::V257)
        .unit("motd", &motd("booted"))
        .boot();
    wait_for("the boot to have lasted", || !has_counts(&node));
    // From now on no boot finishes.
    let hangs = "[Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n";
    node.write("/usr/lib/systemd/system/hangs.service", hangs);
    node.sh("ln -s ../hangs.service /usr/lib/systemd/system/multi-user.target.wants/");
    for (name, spec) in [
        ("older", defines("older.service", &oneshot("older", ""))),
        ("motd", motd("new")),
    ] {
        node.put(name, &spec);
        node.wait_until_good(name);
    }
    wait_for("the edits to have lasted", || !has_counts(&node));
    for boot in 1..=4 {
        node.0.restart();
        node.wait_for_phase("older", "Applied");
        assert_eq!(
            node.read("/etc/motd"),
            if boot < 4 { "new" } else { "booted" }
        );
    }
    node.status()
        .expect("motd", "RolledBack", "quarantined, because 3 boots");
    node.sh("bootunit enable motd");
    assert_eq!(node.read("/etc/motd"), "new");
}

#[test]
fn clean_reboots_quarantine_nothing_though_a_unit_fails_and_the_server_is_down() {
    let mut node = Image::watched(Systemd::V257).dead_server().kubelet().boot();
    for boot in 0..4 {
        // Each boot has a suspect, and each of those is in all the later boots.
        let name = format!("fails-{boot}");
        let fails = "[Service]\nType=oneshot\nExecStart=/bin/false\n";
        node.put(&name, &defines(&format!("{name}.service"), fails));
        node.0.shut_down();
        node.0.reboot();
        node.status().expect("fails-0", "Failed", "failed");
    }
    node.0.shut_down();
    node.0.reboot();
    let status = node.status().output.stdout;
    assert!(!status.contains("quarantined"), "{status}");
}

#[test]
fn what_watch_takes_ahead_of_the_gate_is_a_part_of_the_boot() {
    let late = "[Service]\nExecStartPre=/bin/sh -c 'until [ -e /run/go ]; do sleep 0.1; done'\n";
    let node = Image::watched(Systemd::V257)
        .file("/etc/systemd/system/bootunit.service.d/late.conf", late)
        .kubelet()
        .start();
    wait_for("watch", || node.state("bootunit-watch.service") == "active");
    let mut spec = defines("app.service", &oneshot("app", ""));
    spec["validate"] = json!(["sh", "-c", "until [ -e /run/valid ]; do sleep 0.1; done"]);
    node.put("app", &spec);
    node.wait_for_phase("app", "Pending");
    node.sh("touch /run/go");
    wait_for("kubelet", || node.state("kubelet.service") == "active");
    assert_eq!(node.log(), ["app", "kubelet"]);

    node.sh("touch /run/valid");
    node.wait_until_good("app");
    wait_for("the boot to have lasted", || !has_counts(&node));
    let history = node.history("app");
    assert_eq!(history["booted"]["id"], history["current"]["id"]);
}
