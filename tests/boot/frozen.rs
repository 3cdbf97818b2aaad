//! A frozen disk and the kernel's memory settings, which only a kernel of the test's own can show.

use crate::lone_node;
use lab::{Sandbox, Shell, Vm};
use serde_json::{Value, json};

fn put(node: &Vm, name: &str, spec: Value) {
    let unit = json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": name}, "spec": spec});
    node.write("/etc/bootunit/units.d/.new", unit.to_string());
    node.sh(&format!("cd /etc/bootunit/units.d; mv .new {name}.json"));
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_frozen_disk_holds_neither_kubelet_nor_the_lock() {
    let node = Vm::boot(lone_node().bake(&[]), &Sandbox::new());
    // The state is on this disk too.
    node.sh("fsfreeze --freeze /var/lib");
    put(
        &node,
        "on-disk",
        json!({"files": [{"path": "/var/lib/app/x", "content": ""}]}),
    );
    put(
        &node,
        "in-memory",
        json!({"files": [{"path": "/etc/x", "content": ""}]}),
    );
    node.sh("timeout 100 systemctl restart kubelet");
    node.wait_for_phase("on-disk", "Failed");
    assert_eq!(node.phase("in-memory"), "Applied");
    let status = node.run("bootunit status").stdout;
    assert!(
        status.contains("/var/lib/app/x: the filesystem of /var/lib is frozen"),
        "{status}"
    );
    node.sh("bootunit disable in-memory; ! test -e /etc/x");
    assert_eq!(
        node.sh("grep -ls 'probe./var' /proc/[0-9]*/cmdline | grep -vc /$$/"),
        "1"
    );

    node.sh("fsfreeze --unfreeze /var/lib");
    node.wait_for_phase("on-disk", "Applied");
    node.wait_for("the state to move back", || {
        node.exists("/var/lib/bootunit/disabled")
    });

    assert_a_ratio_comes_back(&node);
    assert_options_for_a_loaded_module_are_said_to_wait(&node);
}

fn assert_a_ratio_comes_back(node: &Vm) {
    let values = || node.sh("echo $(cat /proc/sys/vm/dirty_bytes /proc/sys/vm/dirty_ratio)");
    assert_eq!(values(), "0 20");
    put(
        node,
        "dirty",
        json!({"sysctl": {"vm.dirty_bytes": "8388608"}}),
    );
    node.wait_for("the limit in bytes", || values() == "8388608 0");
    node.sh("rm /etc/bootunit/units.d/dirty.json");
    node.wait_for("the ratio", || values() == "0 20");
}

fn assert_options_for_a_loaded_module_are_said_to_wait(node: &Vm) {
    node.sh("modprobe dummy; test ! -e /sys/module/vxlan");
    for (module, message) in [
        (
            "dummy",
            "the module dummy was loaded already, so its options wait for the next boot",
        ),
        ("vxlan", ""),
    ] {
        let options = json!({"path": format!("/etc/modprobe.d/{module}.conf"), "content": format!("options {module} udp_port=4789\n")});
        put(
            node,
            module,
            json!({"files": [options], "kernelModules": [module]}),
        );
        node.wait_for_phase(module, "Applied");
        let status = node.status();
        let unit = status["units"]
            .as_array()
            .unwrap()
            .iter()
            .find(|unit| unit["name"] == module);
        assert_eq!(unit.unwrap()["message"], message);
    }
}
