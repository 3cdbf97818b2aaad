//! A bad edit gives way to the last good revision.

use crate::node::{DAEMON, Image, configures, defines};
use lab::{Shell, Systemd, wait_for};
use serde_json::{Value, json};

on_each_systemd![
    a_bad_edit_stays_rolled_back_across_a_reboot_until_it_is_enabled,
    #[everywhere]
    an_edit_that_breaks_a_restarted_unit_is_rolled_back,
    with_no_good_revision_a_failure_stays_a_failure,
    an_edit_that_breaks_kubelet_at_boot_is_rolled_back,
    a_rollback_sets_a_sysctl_again_that_the_same_pass_has_restored,
];

/// Notes its config, and fails on one that says "bad".
fn app(config: &str) -> Value {
    let script = "cat /etc/app.conf >>/run/noted; ! grep -q bad /etc/app.conf";
    let mut spec = defines(
        "app.service",
        &format!("[Service]\nType=oneshot\nExecStart=/bin/sh -c '{script}'\n"),
    );
    spec["unit"]["config"] = json!({"/etc/app.conf": format!("{config}\n")});
    spec
}

fn a_bad_edit_stays_rolled_back_across_a_reboot_until_it_is_enabled(systemd: Systemd) {
    let mut node = Image::watched(systemd)
        .kubelet()
        .unit("app", &app("good"))
        .boot();
    node.put("app", &app("bad"));
    node.wait_for_phase("app", "RolledBack")
        .expect("app", "RolledBack", "app.service failed");
    wait_for("the good revision", || {
        node.log() == ["good", "kubelet", "bad", "good"]
    });

    node.0.reboot();
    node.wait_for_phase("app", "RolledBack");
    node.sh("systemctl restart bootunit-watch");
    assert_eq!(node.try_apply().output.status, 1);
    assert_eq!(node.log(), ["good", "kubelet"]);

    node.run("bootunit enable app");
    wait_for("one more try", || {
        node.log() == ["good", "kubelet", "bad", "good"]
    });
    node.wait_for_phase("app", "RolledBack");

    node.put("app", &app("better"));
    node.wait_until_good("app");
    assert_eq!(node.read("/etc/app.conf").trim(), "better");
}

fn an_edit_that_breaks_a_restarted_unit_is_rolled_back(systemd: Systemd) {
    // It starts well on any config, and only then finds out.
    let picky = "[Service]\nExecStart=/bin/sh -c 'sleep 0.3; grep -q bad /etc/app.conf || exec sleep infinity; exit 1'\n";
    let node = Image::watched(systemd)
        .file("/etc/app.conf", "")
        .enabled("containerd.service", picky)
        .boot();
    let edit = |content| json!({"files": [{"path": "/etc/app.conf", "content": content}], "restart": ["containerd.service"]});
    node.put("runtime", &edit("good"));
    node.wait_until_good("runtime");
    node.put("runtime", &edit("bad"));
    node.wait_for_phase("runtime", "RolledBack");
    wait_for("the runtime", || {
        node.state("containerd.service") == "active"
    });
    assert_eq!(node.read("/etc/app.conf"), "good");
}

fn with_no_good_revision_a_failure_stays_a_failure(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    for config in ["bad", "bad too"] {
        node.put("app", &app(config));
        node.try_apply()
            .expect("app", "Failed", "app.service failed");
    }
    node.put("app", &defines("app.service", DAEMON));
    assert_eq!(
        node.apply().unit("app")["good"],
        false,
        "it has not been up for long enough"
    );
}

fn an_edit_that_breaks_kubelet_at_boot_is_rolled_back(systemd: Systemd) {
    let picky = format!("{DAEMON}ExecStartPre=/bin/grep -q good /etc/kubelet.conf\n");
    let edits: [fn(&str) -> Value; 2] = [
        |content| configures("kubelet.service", "/etc/kubelet.conf", content),
        |content| json!({"files": [{"path": "/etc/kubelet.conf", "content": content}], "restart": ["kubelet.service"]}),
    ];
    for edit in edits {
        let image = Image::watched(systemd).enabled("kubelet.service", &picky);
        let mut node = image.unit("flags", &edit("good")).boot();
        node.wait_until_good("flags");
        node.sh("systemctl stop bootunit-watch");
        node.put("flags", &edit("bad"));
        node.0.reboot();
        node.wait_for_phase("flags", "RolledBack");
        wait_for("kubelet", || node.state("kubelet.service") == "active");
    }
}

/// The container has these two in a namespace of its own.
fn a_rollback_sets_a_sysctl_again_that_the_same_pass_has_restored(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.sh("cd /proc/sys/kernel; for key in msgmni msgmax; do
        mount --bind $key $key; mount -o remount,bind,rw $key; done");
    let value = || node.sh("cat /proc/sys/kernel/msgmni");
    let original = value();
    node.put("ipc", &json!({"sysctl": {"kernel.msgmni": "1234"}}));
    node.apply();
    node.put("ipc", &json!({"sysctl": {"kernel.msgmax": "nonsense"}}));
    node.try_apply().expect("ipc", "RolledBack", "msgmax");
    assert_eq!(value(), "1234");
    node.delete("ipc");
    node.apply();
    assert_eq!(value(), original);
}
