//! `bake --remove --dir /`, on a node that is running.

use crate::node::Image;
use lab::{Shell, Systemd};
use serde_json::json;

on_each_systemd![
    the_units_go_too_and_the_restart_of_kubelet_does_not_bring_them_back,
    the_program_stays_until_everything_is_taken_back,
];

const REMOVE: &str = "bootunit bake --remove --dir /";

fn the_units_go_too_and_the_restart_of_kubelet_does_not_bring_them_back(systemd: Systemd) {
    let file = json!({"path": "/etc/kubelet.conf", "content": "ours"});
    let node = Image::watched(systemd)
        .file("/etc/kubelet.conf", "theirs")
        .unit(
            "flags",
            &json!({"files": [file], "restart": ["kubelet.service"]}),
        )
        .kubelet()
        .boot();
    assert_eq!(node.read("/etc/kubelet.conf"), "ours");
    let run = node.run_id("kubelet.service");

    assert_eq!(node.sh(REMOVE), "took bootunit out of /");
    assert_ne!(node.run_id("kubelet.service"), run);
    node.sh("systemctl restart kubelet");
    assert_eq!(node.read("/etc/kubelet.conf"), "theirs");
    assert_eq!(
        node.sh("systemctl list-units --all --no-legend 'bootunit*'"),
        ""
    );
    assert!(!node.exists("/usr/bin/bootunit"));
}

fn the_program_stays_until_everything_is_taken_back(systemd: Systemd) {
    let spec = json!({"files": [{"path": "/etc/app.conf", "content": "ours"}]});
    let node = Image::watched(systemd)
        .file("/etc/app.conf", "theirs")
        .unit("app", &spec)
        .boot();
    // The shell has the file open for writing meanwhile.
    let refusal = node.run(&format!("exec 3>>/etc/app.conf; {REMOVE} 3>&-; exit"));
    let names_it =
        refusal.stderr.contains("/etc/app.conf") && refusal.stderr.contains("run this again");
    assert!(refusal.status == 2 && names_it, "{refusal}");

    node.sh(REMOVE);
    assert_eq!(node.read("/etc/app.conf"), "theirs");
    assert!(!node.exists("/usr/bin/bootunit"));
}
