//! The dependencies that a Unit gives kubelet or a runtime.

use crate::node::{DAEMON, Image, Node, oneshot};
use lab::{ContainerBuilder, Shell, Systemd, wait_for};
use serde_json::{Value, json};

on_each_systemd![
    #[everywhere]
    a_linked_service_runs_once_before_kubelet_in_every_boot,
    a_drop_in_holds_for_a_runtime_on_a_new_root,
    a_wanted_service_that_hangs_is_cancelled_at_the_deadline,
    kubelet_starts_once_a_failed_requirement_works,
    a_new_requirement_that_hangs_is_undone_and_kubelet_starts,
];

const SERVICE: &str = "/etc/systemd/system/first.service";

/// A service that runs `script` before kubelet, and a link to it in kubelet's directory of this `kind`.
fn linked(kind: &str, script: &str) -> Value {
    let rest =
        format!("[Unit]\nBefore=kubelet.service\n[Service]\nExecStartPre=/bin/sh -c '{script}'");
    let link = format!("/etc/systemd/system/kubelet.service.{kind}/first.service");
    json!({"files": [
        {"path": SERVICE, "content": oneshot("first", &rest)},
        {"path": link, "symlink": SERVICE},
    ]})
}

fn wait_for_kubelet(node: &Node) {
    wait_for("kubelet", || node.state("kubelet.service") == "active");
}

fn a_linked_service_runs_once_before_kubelet_in_every_boot(systemd: Systemd) {
    let image = || {
        let spec = linked("requires", "sleep 1");
        Image::watched(systemd).kubelet().unit("first", &spec)
    };
    for image in [image(), image().with(ContainerBuilder::persistent_etc)] {
        let mut node = image.boot();
        assert_eq!(node.log(), ["first", "kubelet"]);
        node.0.reboot();
        assert_eq!(node.log(), ["first", "kubelet"]);
        node.sh("systemctl restart kubelet");
        assert_eq!(node.log(), ["first", "kubelet", "first", "kubelet"]);
        node.wait_for_phase("first", "Applied");
    }
}

fn a_drop_in_holds_for_a_runtime_on_a_new_root(systemd: Systemd) {
    let runtime = format!("{DAEMON}ExecStartPre=/bin/sh -c 'echo runtime >>/run/noted'\n");
    let drop_in = "[Unit]\nWants=absent.service host.service\nAfter=host.service\n";
    let path = "/etc/systemd/system/containerd.service.d/host.conf";
    let node = Image::new(systemd)
        .enabled("containerd.service", &runtime)
        .file("/usr/lib/systemd/system/host.service", &oneshot("host", ""))
        .unit("a", &json!({"files": [{"path": path, "content": drop_in}]}))
        .boot();
    node.apply();
    assert_eq!(node.log(), ["host", "runtime"]);
}

fn a_wanted_service_that_hangs_is_cancelled_at_the_deadline(systemd: Systemd) {
    let spec = linked("wants", "test ! -e /etc/hang || sleep infinity");
    let mut node = Image::new(systemd)
        .with(ContainerBuilder::persistent_etc)
        .kubelet()
        .unit("first", &spec)
        .boot();
    wait_for("a good revision", || {
        node.apply().unit("first")["good"] == true
    });
    node.write("/etc/hang", "");
    node.write("/etc/bootunit/config.yaml", "deadline: 8s");
    node.0.restart();
    wait_for_kubelet(&node);
    let cancelled = "first.service did not finish within the deadline, and was cancelled";
    node.status().expect("first", "Failed", cancelled);

    node.sh("timeout 100 systemctl restart kubelet");
    assert_eq!(node.log(), ["kubelet", "kubelet"]);
}

fn kubelet_starts_once_a_failed_requirement_works(systemd: Systemd) {
    let spec = linked("requires", "test ! -e /etc/fail");
    let mut node = Image::watched(systemd)
        .with(ContainerBuilder::persistent_etc)
        .kubelet()
        .unit("first", &spec)
        .boot();
    node.wait_until_good("first");
    node.write("/etc/fail", "");
    node.0.restart();
    node.wait_for_phase("first", "Failed")
        .expect("first", "Failed", "first.service failed");
    assert!(node.log().is_empty());

    node.sh("rm /etc/fail");
    wait_for_kubelet(&node);
    node.wait_for_phase("first", "Applied");
}

fn a_new_requirement_that_hangs_is_undone_and_kubelet_starts(systemd: Systemd) {
    let path = "/etc/systemd/system/kubelet.service.d/host.conf";
    let drop_in = json!({"path": path, "content": "[Unit]\nRequires=host.service\n"});
    let hangs = "[Unit]\nBefore=kubelet.service\n[Service]\nExecStartPre=/bin/sleep infinity";
    let node = Image::watched(systemd)
        .config("deadline: 8s")
        .kubelet()
        .file(
            "/usr/lib/systemd/system/host.service",
            &oneshot("host", hangs),
        )
        .unit("a", &json!({"files": [drop_in]}))
        .start();
    wait_for_kubelet(&node);
    node.wait_for_phase("a", "RolledBack")
        .expect("a", "RolledBack", "kubelet.service requires it");
    assert_eq!(node.log(), ["kubelet"]);
}
