//! The early-boot files that only a kernel and a udev of the test's own can show.

use lab::{Image, Iso, Shell, Vm};

use crate::{assert_kubelet_saw, cluster_with};

const UNIT: &str = include_str!("units/early.yaml");

#[test]
fn early_boot_files_take_effect_on_an_iso() {
    take_effect(Image::bake);
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn early_boot_files_take_effect_on_a_read_only_root() {
    take_effect(|image, args| image.file("/var/.keep", "").bake_read_only(args));
}

fn take_effect(bake: fn(Image, &[&str]) -> Iso) {
    let (plane, config) = cluster_with("tests/boot/units/early.yaml");
    let iso = bake(
        Image::node().stand_in_kubelet(),
        &["--node-config", &config],
    );
    let node = Vm::boot(iso, &plane);
    let effects = |word: &str| {
        node.sh(&format!(
            "echo runs >/run/a.{word}; chmod +x /run/a.{word}
             echo $(/run/a.{word}; stat -Lc %n:%g /dev/{word}; cat /proc/sys/vm/swappiness)"
        ))
    };
    assert_eq!(node.phase("early"), "Applied", "{}", node.status());
    assert_kubelet_saw(&node, "br_netfilter");
    assert_kubelet_saw(&node, "net.bridge.bridge-nf-filter-vlan-tagged = 1");
    assert_eq!(effects("one"), "runs /dev/one:1234 11");
    assert!(node.exists("/var/again/bootunit"));

    let edit = UNIT.replace("one", "two").replace("= 11", "= 12");
    // The new module's event has udev read the rule before its new group is made.
    let edit = edit.replace("disks", "drives").replace("1234", "1235");
    plane.apply(&edit.replace("br_netfilter", "br_netfilter\\ndummy"));
    node.wait_for("the edit", || node.exists("/dev/two"));
    node.sh("udevadm settle");
    assert_eq!(effects("two"), "runs /dev/two:1235 12");
    assert!(node.exists("/sys/module/dummy"));

    plane.apply(&edit.replace("/dev/vda /var/again", "UUID=mistyped /var/again"));
    node.wait_for_phase("early", "Failed");
    let status = node.status().to_string();
    assert!(
        status.contains("/dev/disk/by-uuid/mistyped does not exist"),
        "{status}"
    );
    assert!(!node.read("/etc/fstab").contains("mistyped"));

    plane.kubectl(&["delete", "unit", "early"]).ok();
    node.wait_for("the unmount", || !node.exists("/var/again/bootunit"));
    assert_eq!(node.sh("cat /proc/sys/vm/swappiness"), "60");
    assert!(node.exists("/var/lib/bootunit"));
}
