//! Edits that cut a real node off, panic its kernel or reboot it.

use lab::{ControlPlane, Image, Shell, Vm};
use serde_json::json;

const FIREWALL: &str = include_str!("../../examples/firewall.yaml");

fn node_of(plane: &ControlPlane) -> Vm {
    let config = plane.install_for_guest();
    let image = Image::node().stand_in_kubelet();
    let image = image.file(
        "/usr/lib/bootunit/config.d/test.yaml",
        "confirmTimeout: 6s\n",
    );
    Vm::boot(image.bake(&["--node-config", &config]), plane)
}

fn await_report(plane: &ControlPlane, node: &Vm, words: &str) {
    node.wait_for(words, || {
        plane
            .as_admin(&["status", "--cluster"])
            .stdout
            .contains(words)
    });
}

fn run_at_boot(plane: &ControlPlane, command: &str) {
    let definition = format!("[Service]\nType=oneshot\nExecStart=/bin/sh -c '{command}'\n");
    let spec =
        json!({"unit": {"path": "/etc/systemd/system/risky.service", "definition": definition}});
    let unit = json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": "risky"}, "spec": spec});
    plane.apply(&unit.to_string());
}

/// The edit ends the running node, and two more boots. The next one goes without it.
fn assert_is_quarantined(plane: &ControlPlane, node: &mut Vm, command: &str) {
    run_at_boot(plane, command);
    node.wait_for_its_end();
    (0..2).for_each(|_| node.boot_in_vain());
    node.power_on();
    await_report(plane, node, "it is quarantined");
    assert_eq!(node.property("kubelet.service", "ActiveState"), "active");
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_firewall_that_cuts_the_node_off_is_undone() {
    let plane = ControlPlane::start();
    let node = node_of(&plane);
    let rules = || node.sh("nft list ruleset");
    plane.apply(&FIREWALL.replace("iif lo accept", "iif lo acept"));
    await_report(&plane, &node, "syntax error");

    // The first revision lets the old connections live, and drops each new one.
    let output = "chain output { type filter hook output priority 0; tcp flags syn drop; }\n          chain input {";
    plane.apply(&FIREWALL.replace("chain input {", output));
    await_report(&plane, &node, "it cut this node off");
    node.wait_for("the rules to go", || rules().is_empty());

    plane.apply(FIREWALL);
    plane.as_admin(&["wait", "firewall"]).ok();
    let good = rules();
    assert!(good.contains("policy drop"), "{good}");
    plane.apply(&FIREWALL.replace("ct state established,related accept", ""));
    await_report(
        &plane,
        &node,
        "did without it; the last good revision is back",
    );
    assert_eq!(rules(), good);
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_revision_that_panics_the_kernel_gives_way_to_the_one_that_booted() {
    let plane = ControlPlane::start();
    plane.install_for_guest();
    run_at_boot(&plane, "touch /run/harmless");
    let mut node = node_of(&plane);
    node.wait_for("the boot to have lasted", || {
        !node
            .read("/var/lib/bootunit/cache")
            .contains("\"suspects\"")
    });
    assert_is_quarantined(&plane, &mut node, "echo c >/proc/sysrq-trigger");
    assert!(node.exists("/run/harmless"));

    run_at_boot(&plane, "touch /run/mended");
    node.wait_for("the new edit", || node.exists("/run/mended"));
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_first_revision_that_reboots_is_taken_off() {
    let plane = ControlPlane::start();
    let mut node = node_of(&plane);
    assert_is_quarantined(&plane, &mut node, "systemctl reboot");
    assert!(!node.exists("/etc/systemd/system/risky.service"));
}
