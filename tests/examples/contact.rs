//! Contact with the API server counts at boot and while a start hangs, and comes back after a runtime's restart.

use lab::{Containerd, ControlPlane, Shell, wait_for};
use serde_json::json;

use crate::cut_off::{NAME, await_good, await_message, node_of, put};
use crate::node::{Image, Node};

const CUT_OFF: &str = "it cut this node off";

fn hosts_line(address: &str) -> String {
    format!("{address} {NAME}\n")
}

#[test]
fn an_edit_that_cuts_the_node_off_is_undone_if_it_is_taken_at_boot_or_its_oneshot_hangs() {
    let plane = ControlPlane::start();
    let mut node = node_of(&plane, "3s").boot();
    // Nothing listens there.
    let file = json!({"path": "/etc/hosts", "content": hosts_line("127.0.0.9")});
    node.shut_down();
    put(&plane, "at-boot", json!({"files": [file]}));
    node.reboot();
    await_message(&node, "at-boot", CUT_OFF);
    assert_eq!(node.read("/etc/hosts"), hosts_line("127.0.0.1"));
    plane.kubectl(&["delete", "unit", "at-boot"]).ok();
    wait_for("the Unit to go", || node.status("at-boot").is_null());

    node.write("/usr/lib/bootunit/config.d/test.yaml", "deadline: 4s\n");
    let hangs = "[Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n";
    let unit = json!({"path": "/etc/systemd/system/hangs.service", "definition": hangs});
    put(&plane, "hangs", json!({"files": [file], "unit": unit}));
    await_message(&node, "hangs", CUT_OFF);
    assert_eq!(node.read("/etc/hosts"), hosts_line("127.0.0.1"));
    assert_eq!(node.property("hangs.service", "MainPID"), "0");
}

/// The server is out of reach from a stop of the runtime until kubelet's next start. So is one in a
/// static Pod under Docker, once kubelet's back-off has grown.
#[test]
fn kubelet_is_restarted_only_after_a_restart_of_the_runtime_that_took_its_api_server_down() {
    let plane = ControlPlane::start();
    let moves_server = |address| format!("echo {address} {NAME} >/etc/hosts");
    let containerd = format!(
        "[Service]\nType=notify\nExecStart=/opt/containerd\n\
         ExecStopPost=-/bin/sh -c '[ -e /run/ends-pods ] && {}'\n",
        moves_server("127.0.0.9")
    );
    // A container can't mount an overlay on its root, and must load no module.
    let config = "version = 2\ndisabled_plugins = ['io.containerd.snapshotter.v1.aufs']\n\
        [plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'\n";
    let node = node_of(&plane, "10m")
        .stand_in("kubelet", &moves_server("127.0.0.1"))
        .prepare(|root| {
            std::fs::create_dir_all(root.join("opt")).unwrap();
            std::fs::copy(Containerd::V2.program(), root.join("opt/containerd")).unwrap();
        })
        .file("/usr/lib/systemd/system/containerd.service", containerd)
        .enable("containerd")
        .file("/etc/containerd/config.toml", config)
        .file("/etc/kubernetes/manifests/kube-apiserver.yaml", "")
        .boot();
    let edit = |number: usize| {
        let file = json!({"path": "/etc/runtime.conf", "content": number.to_string()});
        let spec =
            json!({"files": [file], "restart": ["containerd.service"], "minReadySeconds": 1});
        put(&plane, "runtime", spec);
        wait_for("the edit", || {
            node.status("runtime")["generation"] == number
        });
        await_good(&node, "runtime");
    };
    edit(1);
    assert_eq!(node.starts("kubelet"), 1);

    node.sh("touch /run/ends-pods");
    for number in 2..=6 {
        edit(number);
        assert_eq!(node.starts("kubelet"), number);
    }
}
