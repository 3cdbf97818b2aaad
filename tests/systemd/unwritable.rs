//! A file that can't be written, or a pass that can't finish, costs no restart and no promise.

use crate::node::{DAEMON, Image, Node, reader};
use lab::{Run, Shell, Systemd, wait_for};
use serde_json::json;
use std::process::Command;

on_each_systemd![
    a_failed_rename_restarts_nothing_and_is_tried_again,
    a_mask_that_is_given_up_leaves_the_service_running_past_its_start_limit,
    a_pass_that_dies_holds_kubelet_for_a_required_unit,
    a_fifo_for_a_config_does_not_hold_kubelet,
    a_mounted_file_that_is_full_or_read_only_fails_its_unit_and_stays_as_it_was,
];

fn chattr(node: &Node, flag: &str, path: &str) {
    lab::host::need(&[("chattr", "e2fsprogs")]);
    let path = node.path(path);
    Command::new("chattr").arg(flag).arg(path).run().ok();
}

fn a_failed_rename_restarts_nothing_and_is_tried_again(systemd: Systemd) {
    let needs_docker = "[Unit]\nRequires=docker.service\nAfter=docker.service\n";
    let node = Image::watched(systemd)
        .file("/etc/a.conf", "old")
        .enabled("docker.service", &reader("/etc/a.conf"))
        .kubelet()
        .file(
            "/etc/systemd/system/kubelet.service.d/docker.conf",
            needs_docker,
        )
        .boot();
    node.write("/run/z.conf", "old");
    chattr(&node, "+i", "/run/z.conf");
    let files = ["/etc/a.conf", "/run/z.conf"].map(|path| json!({"path": path, "content": "new"}));
    node.put(
        "app",
        &json!({"files": files, "restart": ["docker.service"]}),
    );
    node.wait_for_phase("app", "Failed");
    for _ in 0..3 {
        node.try_apply().expect(
            "app",
            "Failed",
            "cannot write /run/z.conf: Operation not permitted",
        );
    }
    assert_eq!(node.sh("cat /etc/a.conf /run/z.conf"), "oldold");
    assert_eq!(node.log(), ["old", "kubelet"]);

    chattr(&node, "-i", "/run/z.conf");
    node.wait_until_good("app");
    assert_eq!(node.log(), ["old", "kubelet", "new", "kubelet"]);
}

fn a_mask_that_is_given_up_leaves_the_service_running_past_its_start_limit(systemd: Systemd) {
    let vendor = format!("[Unit]\nStartLimitBurst=2\nStartLimitIntervalSec=1h\n{DAEMON}");
    let node = Image::new(systemd)
        .enabled("vendor.service", &vendor)
        .boot();
    node.write("/run/z.conf", "old");
    chattr(&node, "+i", "/run/z.conf");
    let dropped = json!({"path": "/var/dropped", "content": ""});
    node.put("off", &json!({"files": [dropped]}));
    node.apply();
    let version = || node.sh("stat -c '%i %z' /var/dropped");
    let before = version();
    for content in ["a", "b", "c"] {
        let mask = json!({"path": "/lib/systemd/system/vendor.service", "mask": true});
        let file = json!({"path": "/run/z.conf", "content": content});
        node.put("off", &json!({"unit": mask, "files": [file]}));
        node.try_apply().expect("off", "Failed", "cannot write");
        assert_eq!(node.state("vendor.service"), "active", "{content}");
    }
    assert_eq!(version(), before, "nothing goes after a failed write");
}

fn a_pass_that_dies_holds_kubelet_for_a_required_unit(systemd: Systemd) {
    let node = Image::new(systemd).kubelet().boot();
    node.put(
        "key",
        &json!({"files": [{"path": "/etc/key", "content": ""}], "required": true}),
    );
    // The pass dies as it writes this, which it does once the Unit's files are laid.
    node.sh("systemctl stop kubelet; rm /run/bootunit/node.env; mkdir /run/bootunit/node.env");
    node.sh("systemctl start --no-block kubelet");
    wait_for("the waiter", || {
        node.journal("bootunit-required.service")
            .contains("the required Unit key")
    });
    assert!(
        node.journal("bootunit.service")
            .contains("cannot write /run/bootunit/node.env")
    );
    assert_eq!(node.state("kubelet.service"), "inactive");

    node.sh("rmdir /run/bootunit/node.env; bootunit apply");
    wait_for("kubelet", || node.state("kubelet.service") == "active");
}

fn a_fifo_for_a_config_does_not_hold_kubelet(systemd: Systemd) {
    let node = Image::new(systemd).kubelet().boot();
    node.sh("rm /etc/bootunit/config.yaml; mkfifo /etc/bootunit/config.yaml; timeout 100 systemctl restart kubelet");
    wait_for("the error", || {
        node.journal("bootunit.service")
            .contains("not a regular file")
    });
}

fn a_mounted_file_that_is_full_or_read_only_fails_its_unit_and_stays_as_it_was(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    node.sh("mkdir /run/small; mount -t tmpfs -o size=4k tmpfs /run/small
             echo theirs >/run/small/file; touch /etc/mounted; mount --bind /run/small/file /etc/mounted");
    let fails_with = |content: &str, cause: &str| {
        let file = json!({"path": "/etc/mounted", "strategy": "Append", "content": content});
        node.put("more", &json!({"files": [file]}));
        node.try_apply().expect("more", "Failed", cause);
        assert_eq!(
            node.sh("cat /etc/mounted; stat -c %a /etc/mounted"),
            "theirs\n644"
        );
    };
    fails_with(&"x".repeat(9000), "No space left");
    node.sh("mount -o remount,bind,ro /etc/mounted");
    fails_with("ours", "Read-only");
}
