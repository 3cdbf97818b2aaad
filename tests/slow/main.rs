//! What takes too long for every run: `tests/run slow`.

mod cargo_install;

use std::time::Instant;

use lab::{Arch, ControlPlane, Image, Minikube, Shell, Vm};

const HELLO: &str = include_str!("../../qemu/units/hello.yaml");

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn minikube_needs_no_token_is_never_delayed_and_has_its_units_before_kubelet_at_the_next_boot() {
    let start = Instant::now();
    let note = |what: &str| println!("{:4} s  {what}", start.elapsed().as_secs());
    let image = Image::minikube(Arch::X86_64).container_runtime();
    // Were a pass to wait for the API, this would make it plain.
    let image = image.file("/etc/bootunit/config.yaml", "deadline: 2m\n");
    let mut node = Minikube::new(image.bake(&["--minikube"]));

    node.vm.power_on();
    assert_eq!(node.property("kubelet.service", "LoadState"), "not-found");
    node.provision("lab");
    note(&format!(
        "first boot, from the ISO: {}",
        assert_no_pass_waited(&node)
    ));
    node.wait_for_api();
    node.plane.as_admin(&["install"]).ok();
    node.plane.apply(HELLO);
    note("the static Pods serve the API, and the Units exist");
    node.wait_for_phase("hello", "Applied");
    node.wait_for_phase("map-count", "Applied");
    assert_eq!(node.status()["node"], "lab");
    assert!(!node.exists("/etc/bootunit/token"));
    note("watch has applied them, with kubelet's certificate");

    node.vm.firmware.direct = Some("");
    node.vm.reboot();
    assert_eq!(
        node.sh("hostname; sysctl -n vm.max_map_count"),
        "minikube\n262144"
    );
    assert_eq!(node.source(), "cache");
    node.provision("lab");
    note(&format!(
        "second boot, by kernel and initrd: {}",
        assert_no_pass_waited(&node)
    ));
    let (done, began) = node.assert_before("hello.service", "kubelet.service");
    note(&format!(
        "hello.service finished at {done:.1?}, and kubelet began at {began:.1?}"
    ));
    node.wait_for_api();
    let boot_id = node.sh("cat /proc/sys/kernel/random/boot_id");
    node.wait_for("this boot's report", || {
        let report = node
            .plane
            .fetch("/apis/bootunit.dev/v1alpha1/unitreports/lab");
        report.unwrap_or_default().to_string().contains(&boot_id)
    });
    assert_eq!(
        node.plane.get(&["unitreports"])["items"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    note("the node has reported this boot, under its one name");
}

/// Asserts that neither the replay nor any pass before kubelet took half of its deadline.
fn assert_no_pass_waited(node: &Vm) -> String {
    let times = ["bootunit-replay.service", "bootunit.service"].map(|unit| {
        let events = node.sh(&format!(
            "journalctl --sync; journalctl -qb -o short-monotonic _PID=1 UNIT={unit} JOB_TYPE=start"
        ));
        let seconds = |line: &str| {
            line[1..line.find(']').unwrap()]
                .trim()
                .parse::<f64>()
                .unwrap()
        };
        let times: Vec<_> = events.lines().map(seconds).collect();
        let longest = times
            .chunks_exact(2)
            .map(|run| run[1] - run[0])
            .fold(0.0, f64::max);
        assert!(longest > 0.0 && longest < 60.0, "{events}");
        format!("{unit} took at most {longest:.2} s")
    });
    times.join(", ")
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn the_aarch64_binary_in_a_uefi_iso_pulls_its_units_before_kubelet() {
    let binary = lab::aarch64_binary().display().to_string();
    let plane = ControlPlane::start();
    let config = plane.install_for_guest();
    plane.apply(HELLO);
    let image = Image::minikube(Arch::Aarch64).stand_in_kubelet();
    let iso = image.bake(&["--minikube", "--binary", &binary, "--node-config", &config]);
    let node = Vm::boot(iso, &plane);

    assert_eq!(node.sh("uname -m"), "aarch64");
    assert!(node.exists("/sys/firmware/efi"));
    assert_eq!(node.source(), "api");
    assert_eq!(node.filesystem("/etc/hello.conf"), "tmpfs");
    assert_eq!(
        node.sh("cat /run/hello.seen; sysctl -n vm.max_map_count"),
        "greeting=hello\n262144"
    );
    let (done, began) = node.assert_before("hello.service", "kubelet.service");
    println!(
        "{}",
        node.sh("uname -srm; stat -c '%n: %s bytes' /usr/bin/bootunit; bootunit status")
    );
    println!("hello.service finished at {done:.1?}, and kubelet began at {began:.1?}");
}
