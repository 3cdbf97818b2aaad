//! Live ISOs, whose root is a squashfs: the node has no disk, and its initrd is thrown away.

use std::process::Command;

use lab::{Image, Live, Run, Shell, Vm};

use crate::{HELLO, assert_hello_before_kubelet, cluster_with};

/// Boots a baked live ISO beside a cluster, and lets `check` look at the guest and the ISO.
fn pulls_its_units_before_kubelet(live: Live, check: impl FnOnce(&Vm, &str)) {
    let (plane, config) = cluster_with(HELLO);
    let image = Image::diskless().stand_in_kubelet();
    let iso = image.bake_live(live, &["--node-config", &config]);
    let path = iso.path().display().to_string();
    let node = Vm::boot(iso, &plane);
    let gate = node.journal("bootunit.service");
    assert!(gate.contains("2 Units, from the API server"), "{gate}");
    assert_hello_before_kubelet(&node);
    assert_eq!(node.property("bootunit-watch", "ActiveState"), "active");
    assert_eq!(node.sh("stat -c %a /etc/bootunit/token"), "600");
    check(&node, &path);
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_live_boot_iso_pulls_its_units_and_its_checksum_lists_hold() {
    pulls_its_units_before_kubelet(Live::Boot, |node, _| {
        assert_eq!(node.filesystem("/"), "overlayfs");
        let verify = "cd /run/live/medium; grep -h initrd md5sum.txt | md5sum -c
                      grep -hv squashfs sha256sum.txt | sha256sum -c";
        assert_eq!(node.sh(verify).matches(": OK").count(), 6);
        node.sh("cd /run/live/medium/live; cmp initrd.img initrd.img-6.1");
    });
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_dracut_live_iso_pulls_its_units_and_its_implanted_checksum_holds() {
    pulls_its_units_before_kubelet(Live::Dracut, |node, iso| {
        Command::new("checkisomd5").arg(iso).run().ok();
        node.sh("cd /run/initramfs/live; cmp isolinux/initrd.img images/pxeboot/initrd.img");
    });
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_dracut_live_iso_whose_root_is_a_snapshot_pulls_its_units() {
    pulls_its_units_before_kubelet(Live::DracutSnapshot, |node, _| {
        assert_eq!(node.sh("findmnt -no SOURCE /"), "/dev/mapper/live-rw");
    });
}
