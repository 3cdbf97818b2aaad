//! The boot tier: baked ISOs under QEMU, judged by what the guest's own systemd and kernel report.

mod bad_edits;
mod cmdline;
mod early;
mod examples;
mod frozen;
mod jobs;
mod kernel;
mod live;
mod ported;
mod power;
mod pull;
mod read_only;
mod selinux;

use lab::{ControlPlane, EMULATED_DEADLINE, Image, Shell, Vm};

const HELLO: &str = "qemu/units/hello.yaml";

/// A cluster that has the Units in `file`, and the directory with its nodes' config.
fn cluster_with(file: &str) -> (ControlPlane, String) {
    let plane = ControlPlane::start();
    let config = plane.install_for_guest();
    plane.kubectl(&["apply", "-f", file]).ok();
    (plane, config)
}

/// A node with a stand-in kubelet and no cluster.
fn lone_node() -> Image {
    Image::node()
        .stand_in_kubelet()
        .file("/etc/bootunit/config.yaml", EMULATED_DEADLINE)
}

/// Asserts that a line of `sysctl -a` or `/proc/modules` began so when kubelet started.
#[track_caller]
fn assert_kubelet_saw(node: &Vm, start: &str) {
    let saw = node.read("/run/kubelet-saw");
    let name = start.split(' ').next().unwrap();
    let lines: Vec<_> = saw.lines().filter(|line| line.starts_with(name)).collect();
    let found = lines
        .iter()
        .any(|line| format!("{line} ").starts_with(&format!("{start} ")));
    assert!(found, "kubelet saw {lines:?}, not `{start}`");
}

/// Asserts that the service and the sysctl of [`HELLO`] were in effect before kubelet.
#[track_caller]
fn assert_hello_before_kubelet(node: &Vm) {
    assert_eq!(node.read("/run/hello.seen"), "greeting=hello\n");
    node.assert_before("hello.service", "kubelet.service");
    assert_kubelet_saw(node, "vm.max_map_count = 262144");
    assert_eq!(node.property("kubelet.service", "ActiveState"), "active");
    assert_eq!(
        [node.phase("hello"), node.phase("map-count")],
        ["Applied"; 2]
    );
}
