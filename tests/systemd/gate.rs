//! What kubelet waits for, and what it doesn't.

use crate::node::{DAEMON, Image, Node, defines, oneshot};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;
use std::os::unix::fs::symlink;

on_each_systemd![
    #[everywhere]
    a_oneshot_has_finished_before_kubelet_starts,
    units_are_applied_although_kubelet_is_not_installed,
    #[everywhere]
    a_unit_ordered_after_kubelet_costs_no_wait,
    #[everywhere]
    a_hung_unit_does_not_hold_kubelet,
    a_hung_helper_from_a_units_files_does_not_hold_kubelet,
    a_unit_that_waits_for_ever_does_not_hold_the_pass_before_kubelet,
    failures_and_a_bad_config_do_not_hold_kubelet,
    #[everywhere]
    a_required_unit_holds_kubelet_and_says_for_what,
    a_slow_required_unit_outlasts_the_deadline,
    require_sync_holds_kubelet_unless_it_runs_the_api_server,
    a_silent_api_server_is_waited_for_once_a_boot,
    an_edit_may_restart_kubelet_and_the_runtime_that_it_requires,
];

const HANGS: &str = "[Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n";
const FAR_AWAY: &str = "deadline: 1h";

fn wait_for_kubelet(node: &Node) {
    wait_for("kubelet", || node.state("kubelet.service") == "active");
}

fn wait_until_held_for(node: &Node, words: &str) {
    wait_for("the waiter to say why", || {
        node.run("journalctl -u bootunit-required")
            .stdout
            .contains(words)
    });
    assert_eq!(node.state("kubelet.service"), "inactive");
}

fn a_oneshot_has_finished_before_kubelet_starts(systemd: Systemd) {
    let slow = defines(
        "slow.service",
        &oneshot("slow", "[Service]\nExecStartPre=/bin/sleep 1"),
    );
    let node = Image::watched(systemd).kubelet().unit("slow", &slow).boot();
    node.sh("systemctl restart kubelet");
    assert_eq!(node.log(), ["slow", "kubelet", "kubelet"]);
}

fn units_are_applied_although_kubelet_is_not_installed(systemd: Systemd) {
    let node = Image::new(systemd)
        .unit("app", &defines("app.service", &oneshot("app", "")))
        .boot();
    assert_eq!(node.log(), ["app"]);
    assert_eq!(node.sh("systemctl is-system-running"), "running");
}

fn a_unit_ordered_after_kubelet_costs_no_wait(systemd: Systemd) {
    let mut late = defines(
        "late.service",
        &oneshot("late", "[Unit]\nAfter=between.service"),
    );
    late["required"] = json!(true);
    let between = oneshot("between", "[Unit]\nAfter=kubelet.service");
    // Any wait for the deadline would outlast the test.
    let node = Image::watched(systemd)
        .config(FAR_AWAY)
        .kubelet()
        .enabled("between.service", &between)
        .unit("late", &late)
        .boot();
    node.wait_for_phase("late", "Applied");
    assert_eq!(node.log(), ["kubelet", "between", "late"]);
}

fn a_hung_unit_does_not_hold_kubelet(systemd: Systemd) {
    const ALIAS: &str = "/usr/lib/systemd/system/alias.service";
    let node = Image::new(systemd)
        .config("deadline: 8s")
        .kubelet()
        .unit(
            "ahead",
            &defines(
                "ahead.service",
                &format!("[Unit]\nBefore=kubelet.service\n{HANGS}"),
            ),
        )
        .unit("aside", &defines("aside.service", HANGS))
        .file(
            "/usr/lib/systemd/system/vendor.service",
            &format!("[Unit]\nBefore=kubelet.service\n{HANGS}"),
        )
        .with(|image| {
            image.prepare(|root| symlink("vendor.service", root.join(&ALIAS[1..])).unwrap())
        })
        .unit("alias", &json!({"unit": {"path": ALIAS}}))
        .unit(
            "next",
            &defines(
                "next.service",
                &oneshot(
                    "next",
                    "[Unit]\nAfter=ahead.service\nBefore=kubelet.service",
                ),
            ),
        )
        .start();
    wait_for_kubelet(&node);
    node.status()
        .expect("ahead", "Failed", "cancelled")
        .expect("alias", "Failed", "cancelled")
        .expect("aside", "Pending", "is starting")
        .expect("next", "Applied", "");

    node.write("/etc/bootunit/config.yaml", FAR_AWAY);
    node.sh("timeout 100 systemctl restart kubelet");
    assert_eq!(node.log(), ["next", "kubelet", "kubelet"]);
}

fn a_unit_that_waits_for_ever_does_not_hold_the_pass_before_kubelet(systemd: Systemd) {
    let order =
        "[Unit]\nWants=network.target hangs.service\nAfter=hangs.service\nBefore=network.target";
    let node = Image::watched(systemd)
        .config("deadline: 8s")
        .kubelet()
        // The boot has yet to reach network.target when the replay queues its jobs.
        .enabled(
            "network.service",
            &oneshot(
                "network",
                "[Unit]\nAfter=bootunit-replay.service\nWants=network.target\nBefore=network.target",
            ),
        )
        .file("/usr/lib/systemd/system/hangs.service", HANGS)
        .unit("vlan", &defines("vlan.service", &oneshot("vlan", order)))
        .start();
    wait_for_kubelet(&node);
    node.wait_for_phase("vlan", "Failed")
        .expect("vlan", "Failed", "cancelled");
}

fn a_hung_helper_from_a_units_files_does_not_hold_kubelet(systemd: Systemd) {
    let needs = "[Unit]\nRequires=helper.service\nAfter=helper.service";
    let mut app = defines("app.service", &oneshot("app", needs));
    let helper = format!("[Unit]\nBefore=kubelet.service\n{HANGS}");
    app["files"] = json!([{"path": "/etc/systemd/system/helper.service", "content": helper}]);
    let node = Image::watched(systemd)
        .config("deadline: 8s")
        .kubelet()
        .unit("app", &app)
        .start();
    wait_for_kubelet(&node);
    node.wait_for_phase("app", "Failed")
        .expect("app", "Failed", "helper.service did not finish");
}

fn failures_and_a_bad_config_do_not_hold_kubelet(systemd: Systemd) {
    let node = Image::new(systemd)
        .kubelet()
        .file("/etc/bootunit/units.d/torn.yaml", "kind: [")
        .unit(
            "fails",
            &defines(
                "fails.service",
                "[Service]\nType=oneshot\nExecStart=/bin/false\n",
            ),
        )
        .boot();
    assert_eq!(node.state("kubelet.service"), "active");
    node.write("/etc/bootunit/config.yaml", "servr: x");
    node.sh("systemctl restart kubelet");
    assert_eq!(node.property("bootunit.service", "ExecMainStatus"), "1");
    assert_eq!(node.log(), ["kubelet", "kubelet"]);
}

fn a_required_unit_holds_kubelet_and_says_for_what(systemd: Systemd) {
    let mut disk = defines(
        "disk.service",
        &oneshot(
            "disk",
            "[Service]\nExecStartPre=/usr/bin/test -e /run/ready",
        ),
    );
    disk["required"] = json!(true);
    let job = json!({"job": {"namespace": "default", "name": "never"}, "required": true});
    let mut node = Image::watched(systemd)
        .kubelet()
        .unit("disk", &disk)
        .unit("job", &job)
        .start();
    wait_until_held_for(&node, "the required Unit disk: disk.service failed");
    assert!(
        node.run("bootunit status")
            .stdout
            .contains("kubelet waits for the required Unit disk")
    );
    node.sh("touch /run/ready");
    wait_for_kubelet(&node);
    assert_eq!(node.log(), ["disk", "kubelet"]);

    node.0.restart();
    wait_until_held_for(&node, "the required Unit disk");
    node.sh("bootunit disable disk");
    wait_for_kubelet(&node);
}

fn a_slow_required_unit_outlasts_the_deadline(systemd: Systemd) {
    let waits = "[Unit]\nBefore=kubelet.service\n[Service]\nExecStartPre=/bin/sh -c 'until [ -e /run/ready ]; do sleep 0.1; done'";
    let mut slow = defines("slow.service", &oneshot("slow", waits));
    slow["required"] = json!(true);
    let node = Image::watched(systemd)
        .config("deadline: 6s")
        .kubelet()
        .unit("slow", &slow)
        .start();
    wait_until_held_for(&node, "slow.service is starting");
    node.sh("touch /run/ready");
    wait_for_kubelet(&node);
    assert_eq!(node.log(), ["slow", "kubelet"]);
}

fn cluster_config(port: u16, rest: &str) -> String {
    format!(
        "server: https://127.0.0.1:{port}\ncaCertHash: sha256:{}\n{rest}",
        "0".repeat(64)
    )
}

fn require_sync_holds_kubelet_unless_it_runs_the_api_server(systemd: Systemd) {
    let image =
        Image::watched(systemd).config(&cluster_config(1, "requireSync: true\ndeadline: 4s"));
    let node = image
        .file("/etc/bootunit/token", "abcdef.0123456789abcdef")
        .kubelet()
        .start();
    wait_until_held_for(&node, "a first sync with the API server");
    node.write("/etc/kubernetes/manifests/kube-apiserver.yaml", "");
    wait_for_kubelet(&node);
}

fn a_silent_api_server_is_waited_for_once_a_boot(systemd: Systemd) {
    let network = lab::Sandbox::new();
    let silent = network.enter(|| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let port = silent.local_addr().unwrap().port();
    let image = Image::new(systemd)
        .with(|image| image.network(&network))
        .config(&cluster_config(port, "deadline: 8s"));
    let mut node = image
        .file("/etc/bootunit/token", "abcdef.0123456789abcdef")
        .kubelet()
        .boot();
    assert!(node.status().json["sourceError"].is_string());

    node.write("/etc/bootunit/config.yaml", cluster_config(port, FAR_AWAY));
    node.sh("timeout 100 systemctl restart kubelet");

    node.write("/var/lib/minikube/certs/apiserver.crt", "");
    node.0.reboot();
    assert_eq!(
        node.status().json["sourceError"],
        "not asked: this node's kubelet runs the API server"
    );
}

fn an_edit_may_restart_kubelet_and_the_runtime_that_it_requires(systemd: Systemd) {
    let needs = "[Unit]\nRequires=containerd.service\nAfter=containerd.service\n";
    let image = Image::watched(systemd)
        .config(FAR_AWAY)
        .kubelet()
        .enabled("containerd.service", DAEMON);
    let node = image
        .file("/etc/systemd/system/kubelet.service.d/needs.conf", needs)
        .boot();
    for (starts, restart) in [
        (2, json!(["kubelet.service"])),
        (3, json!(["containerd.service", "kubelet.service"])),
    ] {
        node.put("flags", &json!({"files": [{"path": "/etc/flags", "content": starts.to_string()}], "restart": restart, "required": true}));
        wait_for("kubelet's restart", || node.log().len() >= starts);
        node.wait_for_phase("flags", "Applied");
    }
    node.wait_until_good("flags");
    assert_eq!(node.log().len(), 3);
}
