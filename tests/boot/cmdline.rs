//! The way out of a bad Unit: the real kernel command line.

use lab::{Sandbox, Shell, Vm};

use crate::{HELLO, assert_kubelet_saw, lone_node};

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn the_kernel_command_line_disables_one_unit_or_all_of_bootunit() {
    let mut node = Vm::new(lone_node().bake(&["--units", HELLO]), &Sandbox::new());
    node.firmware.direct = Some("bootunit.disable=hello");
    node.power_on();
    assert_eq!(node.phase("hello"), "Disabled");
    assert_eq!(node.property("hello.service", "LoadState"), "not-found");
    assert!(!node.exists("/etc/hello.conf"));
    assert_kubelet_saw(&node, "vm.max_map_count = 262144");

    node.firmware.direct = Some("bootunit.off");
    node.reboot();
    assert_eq!(node.property("kubelet.service", "ActiveState"), "active");
    assert_eq!(
        node.property("bootunit-watch.service", "ActiveState"),
        "inactive"
    );
    assert_kubelet_saw(&node, "vm.max_map_count = 65530");
    assert!(!node.exists("/etc/hello.conf"));
}
