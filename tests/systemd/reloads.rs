//! When systemd is reloaded: once for any change that it would miss, and for no other.

use crate::node::{DAEMON, Image, Node, defines, oneshot};
use lab::{Shell, Systemd};
use serde_json::json;
use std::os::unix::fs::symlink;

on_each_systemd!(
    new_units_need_no_reload_and_edits_take_one,
    a_first_file_for_a_name_that_systemd_knows_takes_a_reload,
);

/// Applies, and checks that the dry run foretold the pass.
#[track_caller]
fn reloads(node: &Node) -> usize {
    let plan = node.sh("bootunit apply --dry-run");
    let count = node.apply().calls("Reload");
    assert_eq!(plan.matches("reload systemd").count(), count, "{plan}");
    count
}

fn new_units_need_no_reload_and_edits_take_one(systemd: Systemd) {
    let node = Image::new(systemd).boot();
    let put = |round: &str| {
        let needs = "[Unit]\nRequires=helper.service\nAfter=helper.service";
        let mut spec = defines("app.service", &oneshot(&format!("app{round}"), needs));
        let helper = oneshot(&format!("helper{round}"), "");
        spec["files"] = json!([{"path": "/lib/systemd/system/helper.service", "content": helper}]);
        node.put("app", &spec);
        let daemon = format!("[Unit]\nDescription=round {round}\n{DAEMON}");
        node.put("daemon", &defines("daemon.service", &daemon));
    };
    for (round, expected) in [("1", 0), ("2", 1)] {
        put(round);
        assert_eq!(reloads(&node), expected);
        let description = node.property("daemon.service", "Description");
        assert_eq!(description, format!("round {round}"));
        assert_eq!(node.property("daemon.service", "NeedDaemonReload"), "no");
    }
    assert_eq!(node.log(), ["helper1", "app1", "helper2", "app2"]);
}

fn a_first_file_for_a_name_that_systemd_knows_takes_a_reload(systemd: Systemd) {
    let host = format!("[Unit]\nWants=wanted.service\n{DAEMON}");
    let node = Image::new(systemd)
        .enabled("host.service", &host)
        .enabled("vendor.service", DAEMON)
        .with(|image| {
            image.prepare(|root| {
                let alias = root.join("usr/lib/systemd/system/alias.service");
                symlink("host.service", alias).unwrap();
            })
        })
        .boot();
    for name in ["wanted", "vendor", "alias"] {
        let path = format!("/etc/systemd/system/{name}.service");
        let file = json!({"path": path, "content": oneshot(name, "")});
        node.put(name, &json!({"files": [file]}));
        assert_eq!(reloads(&node), 1, "{name}");
        assert_eq!(node.property(name, "FragmentPath"), path);
    }
    let path = "/etc/systemd/system/host.service.d/a.conf";
    let file = json!({"path": path, "content": "[Unit]\nDescription=ours\n"});
    node.put("drop-in", &json!({"files": [file]}));
    assert_eq!(reloads(&node), 1);
    assert_eq!(node.property("host.service", "Description"), "ours");
}
