//! Edits that cut a running node off from the API server, and silences that are no edit's fault.

use lab::{Container, ContainerBuilder, ControlPlane, Shell, wait_for};
use serde_json::{Value, json};

use crate::node::{Image, Node, image};

pub const NAME: &str = "control-plane.minikube.internal";

pub fn put(plane: &ControlPlane, name: &str, spec: Value) {
    let unit = json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": name}, "spec": spec});
    plane.apply(&unit.to_string());
}

/// A node that finds the API server through `/etc/hosts`.
pub fn node_of(plane: &ControlPlane, confirm_timeout: &str) -> ContainerBuilder {
    let config = plane.install();
    let file = config.join("config.yaml");
    let text = std::fs::read_to_string(&file)
        .unwrap()
        .replace("127.0.0.1", NAME);
    std::fs::write(file, format!("{text}confirmTimeout: {confirm_timeout}\n")).unwrap();
    let image = image()
        .network(plane)
        .stand_in("kubelet", "true")
        .enable("kubelet");
    let image = image.file("/etc/hosts", format!("127.0.0.1 {NAME}\n"));
    image.bake(&["--node-config", config.to_str().unwrap()])
}

pub fn hosts(address: &str) -> Value {
    json!({"files": [{"path": "/etc/hosts", "content": format!("{address} {NAME}\n# ours\n")}], "rollout": {"maxParallel": 1}})
}

pub fn await_message(node: &Container, name: &str, words: &str) {
    wait_for(words, || {
        node.status(name)["message"].to_string().contains(words)
    });
}

pub fn await_good(node: &Container, name: &str) {
    wait_for("a good revision", || node.status(name)["good"] == true);
}

#[test]
fn a_broken_hosts_file_is_undone_though_the_old_connection_stays_open() {
    let plane = ControlPlane::start();
    let image = node_of(&plane, "3s");
    let mut node = image.boot();
    put(&plane, "hosts", hosts("127.0.0.1"));
    await_good(&node, "hosts");

    // Nothing listens there. The innocent edit arrives over the old connection, and is the newer.
    put(&plane, "hosts", hosts("127.0.0.9"));
    wait_for("the edit", || node.read("/etc/hosts").contains("127.0.0.9"));
    put(
        &plane,
        "innocent",
        json!({"files": [{"path": "/etc/innocent", "content": ""}]}),
    );
    await_message(&node, "hosts", "it cut this node off");
    await_good(&node, "innocent");
    assert!(node.read("/etc/hosts").starts_with("127.0.0.1 "));
    let waited = plane.as_admin(&["wait", "hosts"]);
    assert!(
        waited.stderr.contains("RolledBack: it cut this node off"),
        "{waited}"
    );
    wait_for("the halt", || {
        plane.get(&["unit", "hosts"])["status"]["rollout"]["failures"][0]["node"] == "node-1"
    });

    // A reboot in the middle of the test doesn't make the edit one that was taken at boot.
    put(&plane, "hosts", hosts("127.0.0.8"));
    wait_for("the edit", || node.read("/etc/hosts").contains("127.0.0.8"));
    node.sh("systemctl stop bootunit-watch");
    node.write("/usr/lib/bootunit/config.d/test.yaml", "deadline: 4s\n");
    node.reboot();
    await_message(&node, "hosts", "it cut this node off");
}

#[test]
fn an_outage_blames_no_edit_and_neither_does_a_server_that_a_restart_takes_away() {
    let plane = ControlPlane::start();
    let image = node_of(&plane, "2s").stand_in("containerd", "cat /etc/runtime.conf");
    let node = image.enable("containerd").boot();
    let held = json!(["sh", "-c", "until [ -e /run/go ]; do sleep 0.05; done"]);
    let edit = |content| {
        json!({
            "files": [{"path": "/etc/runtime.conf", "content": content}],
            "restart": ["containerd.service"], "minReadySeconds": 0, "validate": held,
        })
    };
    put(&plane, "runtime", edit("new"));
    await_message(&node, "runtime", "being validated");
    plane.stop();
    node.sh("touch /run/go");
    await_message(&node, "runtime", "undone for now");
    wait_for("the edit to be put back", || node.starts("containerd") >= 4);
    assert_ne!(node.status("runtime")["phase"], "RolledBack");
    plane.resume();
    await_good(&node, "runtime");
    assert_eq!(node.read("/run/containerd.saw"), "new");

    // On a one-node cluster, the server comes back by itself well within the timeout.
    node.sh("sed -i 's/^confirmTimeout.*/confirmTimeout: 10m/' /etc/bootunit/config.yaml");
    node.sh("rm /run/go; systemctl restart bootunit-watch");
    let starts = node.starts("containerd");
    put(&plane, "runtime", edit("newer"));
    await_message(&node, "runtime", "being validated");
    plane.stop();
    node.sh("touch /run/go");
    node.wait_for_phase("runtime", "Applied");
    assert_eq!(node.status("runtime")["good"], false);
    plane.resume();
    await_good(&node, "runtime");
    assert_eq!(node.saw("containerd", starts + 1), "newer");
}
