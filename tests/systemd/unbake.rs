//! `bake --remove --dir /`, on a node that is running.

use crate::node::Image;
use lab::{Shell, Systemd};
use serde_json::json;

on_each_systemd![
    the_units_go_too_and_the_restart_of_kubelet_does_not_bring_them_back,
    the_program_stays_until_everything_is_taken_back,
    an_upgrade_in_place_keeps_the_config_and_another_tree_names_what_goes,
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

fn an_upgrade_in_place_keeps_the_config_and_another_tree_names_what_goes(systemd: Systemd) {
    let node = Image::watched(systemd).boot();
    node.write("/run/node/config.yaml", "tokenFile: token\n");
    node.write("/run/node/token", "abcdef.0123456789abcdef\n");
    for (dir, is_kept) in [("/", true), ("/run/tree/", false)] {
        node.sh(&format!(
            "mkdir -p {dir}; bootunit bake --dir {dir} --node-config /run/node"
        ));
        let again = node.run(&format!("bootunit bake --dir {dir}"));
        assert_eq!(
            node.exists(&format!("{dir}etc/bootunit/token")),
            is_kept,
            "{again}"
        );
        assert_eq!(
            again.stderr.contains("removed /etc/bootunit/token"),
            !is_kept,
            "{again}"
        );
    }
}
