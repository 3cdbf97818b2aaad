//! A Job's Unit, with a real kubelet, containerd, scheduler and controller manager.

use lab::{ControlPlane, Image, Shell, Vm};

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_binfmt_job_runs_once_for_each_boot() {
    let plane = ControlPlane::start().with_controllers();
    let config = plane.install_for_guest();
    plane.apply(include_str!("units/binfmt.yaml"));
    plane
        .as_admin(&["allow-job", "default/binfmt-register"])
        .ok();
    // The kernel drops its handlers with the last mount, which must not be the Pod's.
    let iso = Image::node()
        .enable("proc-sys-fs-binfmt_misc.mount")
        .real_kubelet(&plane)
        .bake(&["--node-config", &config]);

    let mut node = Vm::boot(iso, &plane);
    let first = await_the_handler(&plane, &node);
    node.reboot();
    let second = await_the_handler(&plane, &node);

    // Neither a new pass nor a new watcher may run it again.
    node.sh("systemctl restart bootunit-watch kubelet; bootunit apply");
    node.wait_for("the earlier boot's copy to go", || copies(&plane) == 1);
    assert_eq!(node.read("/var/lib/runs/log"), first + &second);
}

/// Waits for the Unit, sees the kernel use the handler, and returns the boot id.
fn await_the_handler(plane: &ControlPlane, node: &Vm) -> String {
    let boot_id = node.read("/proc/sys/kernel/random/boot_id");
    node.wait_for("this boot's report to say Applied", || {
        let report = plane.fetch("/apis/bootunit.dev/v1alpha1/unitreports/node-1");
        let report = report.unwrap_or_default().to_string();
        report.contains(boot_id.trim()) && report.contains(r#""phase":"Applied""#)
    });
    assert_eq!(node.phase("binfmt-register"), "Applied");
    node.write("/tmp/program.lab", "run by the handler\n");
    assert_eq!(
        node.sh("chmod +x /tmp/program.lab; /tmp/program.lab"),
        "run by the handler"
    );
    boot_id
}

fn copies(plane: &ControlPlane) -> usize {
    let jobs = plane
        .fetch("/apis/batch/v1/namespaces/default/jobs")
        .unwrap();
    jobs["items"].as_array().unwrap().len() - 1
}
