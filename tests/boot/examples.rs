//! The examples that change the kernel, which a container shares with its host.

use lab::{ControlPlane, Image, Sandbox, Shell, Vm, project};

const EXAMPLES: [&str; 5] = [
    "huge-pages",
    "binfmt",
    "kubelet/cgroup-v1",
    "kubelet/bridge-sysctls",
    "rootless-k3s/host",
];

/// Notes what is in effect when it starts.
const KUBELET: &str = "[Service]\nType=oneshot\nRemainAfterExit=yes\n\
    ExecStart=/bin/sh -c 'cd /proc/sys; grep -H . vm/nr_hugepages net/ipv4/ip_forward \
    net/ipv4/ip_unprivileged_port_start net/bridge/bridge-nf-call-ip*; \
    ls -d fs/binfmt_misc/* /sys/fs/cgroup/*/kubepods /sys/module/*'\n\
    StandardOutput=truncate:/run/kubelet-saw\n";

/// Writes the header of an aarch64 executable, and runs it.
const RUN_AARCH64: &str = r"printf '\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\2\0\267\0' >/run/arm
    chmod +x /run/arm; /run/arm";

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn the_kernel_examples_are_in_effect_before_kubelet_and_come_off_again() {
    let mut image = Image::node()
        .file("/usr/lib/systemd/system/kubelet.service", KUBELET)
        .enable("kubelet.service")
        .file("/etc/bootunit/config.yaml", "deadline: 4m\n")
        .file(
            "/usr/bin/qemu-aarch64-static",
            "#!/bin/sh\necho emulated \"$1\"\n",
        )
        .file(
            "/etc/tmpfiles.d/qemu.conf",
            "z /usr/bin/qemu-aarch64-static 0755\n",
        );
    for name in EXAMPLES {
        let text = project::example(name);
        image = image.file(
            &format!("/etc/bootunit/units.d/{}.yaml", name.replace('/', "-")),
            text,
        );
    }
    let network = Sandbox::new();
    let mut vm = Vm::new(image.bake(&[]), &network);
    vm.firmware.direct = Some("systemd.unified_cgroup_hierarchy=0");
    vm.power_on();

    let status = vm.run("bootunit status -o json");
    let units = status.json()["units"].as_array().unwrap().clone();
    assert_eq!(units.len(), EXAMPLES.len(), "{status}");
    assert!(
        units.iter().all(|unit| unit["phase"] == "Applied"),
        "{status}"
    );
    let saw = vm.read("/run/kubelet-saw");
    for line in [
        "vm/nr_hugepages:64",
        "net/ipv4/ip_forward:1",
        "net/ipv4/ip_unprivileged_port_start:80",
        "net/bridge/bridge-nf-call-iptables:1",
        "net/bridge/bridge-nf-call-ip6tables:1",
        "fs/binfmt_misc/bootunit-aarch64",
        "/sys/fs/cgroup/memory/kubepods",
        "/sys/fs/cgroup/systemd/kubepods",
        "/sys/module/br_netfilter",
        "/sys/module/tun",
    ] {
        assert!(saw.lines().any(|seen| seen == line), "no {line} in {saw}");
    }
    assert_eq!(vm.sh(RUN_AARCH64), "emulated /run/arm");
    let delegated = vm.property("user@1000.service", "DelegateControllers");
    for controller in ["cpu", "cpuset", "io", "memory", "pids"] {
        assert!(
            delegated.split(' ').any(|name| name == controller),
            "{delegated}"
        );
    }

    vm.sh("rm /etc/bootunit/units.d/*; bootunit apply");
    let restored =
        "cd /proc/sys; cat vm/nr_hugepages net/ipv4/ip_forward net/ipv4/ip_unprivileged_port_start";
    assert_eq!(vm.sh(restored), "0\n0\n1024");
    assert!(!vm.succeeds(RUN_AARCH64));

    let greedy = project::edited("huge-pages", "PAGES=64", "PAGES=100000");
    vm.write("/run/greedy.yaml", greedy);
    assert_eq!(vm.run("bootunit apply -f /run/greedy.yaml").status, 1);
    assert!(
        vm.journal("huge-pages")
            .contains("no room for 100000 pages")
    );
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn the_real_kubelet_offers_the_huge_pages() {
    let plane = ControlPlane::start().with_controllers();
    let config = plane.install_for_guest();
    let iso = Image::node()
        .real_kubelet(&plane)
        .bake(&["--node-config", &config]);
    let vm = Vm::boot(iso, &plane);
    let await_capacity = |size: &str| {
        vm.wait_for(&format!("{size} of huge pages on the Node"), || {
            let node = plane.fetch("/api/v1/nodes/node-1").unwrap_or_default();
            node["status"]["allocatable"]["hugepages-2Mi"] == size
        });
    };
    await_capacity("0");
    plane.apply(&project::example("huge-pages"));
    await_capacity("128Mi");
    plane.kubectl(&["delete", "unit", "huge-pages"]).ok();
    await_capacity("0");
}
