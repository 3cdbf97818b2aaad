//! An immutable root, on erofs.

use lab::{Image, Shell, Vm};

use crate::{HELLO, assert_hello_before_kubelet, cluster_with};

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn an_erofs_root_gets_its_units_under_an_overlay_and_stays_read_only() {
    let (plane, config) = cluster_with(HELLO);
    plane.apply(include_str!("units/read-only.yaml"));
    let image = Image::node()
        .stand_in_kubelet()
        .file("/etc/issue", "original\n");
    let mut node = Vm::boot(image.bake_read_only(&["--node-config", &config]), &plane);
    assert_eq!(node.sh("findmnt -no FSTYPE /"), "erofs");
    assert_eq!(node.filesystem("/etc/hello.conf"), "overlayfs");
    assert_hello_before_kubelet(&node);
    assert_eq!(
        node.sh("cat /etc/issue; /usr/local/bin/added"),
        "replaced\nadded"
    );
    for path in ["/etc/new", "/etc/hello.conf", "/usr/local/bin/new"] {
        assert!(
            node.run(&format!("touch {path}"))
                .stderr
                .contains("Read-only"),
            "{path}"
        );
    }

    node.reboot();
    plane.kubectl(&["delete", "unit", "replacements"]).ok();
    node.wait_for_phase("replacements", "");
    assert_eq!(node.read("/etc/issue"), "original\n");
    assert!(!node.exists("/usr/local/bin/added"));
    assert_hello_before_kubelet(&node);
}
