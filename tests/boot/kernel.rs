//! Modules, sysctls and sysfs, which only a kernel of the test's own can show.

use lab::{Image, Sandbox, Shell, Vm};

use crate::{assert_kubelet_saw, cluster_with, lone_node};

#[test]
fn kernel_settings_are_in_effect_before_kubelet_and_sysctls_come_back_on_removal() {
    let (plane, config) = cluster_with("tests/boot/units/kernel.yaml");
    let huge_pages = "examples/transparent-huge-pages.yaml";
    plane.kubectl(&["apply", "-f", huge_pages]).ok();
    let vlan = include_str!("units/vlan.service");
    let image = Image::node().stand_in_kubelet();
    let image = image
        .file("/usr/lib/systemd/system/vlan.service", vlan)
        .enable("vlan.service");
    let node = Vm::boot(image.bake(&["--node-config", &config]), &plane);

    assert_kubelet_saw(&node, "br_netfilter");
    assert_kubelet_saw(&node, "net.bridge.bridge-nf-filter-vlan-tagged = 1");
    assert_kubelet_saw(&node, "net.ipv4.conf.eth0/103.rp_filter = 2");
    assert_kubelet_saw(&node, "net.ipv4.ip_local_port_range = 20000\t50000");
    assert_kubelet_saw(&node, "fs.inotify.max_user_instances = 4321");
    assert_kubelet_saw(&node, "vm.nr_hugepages = 8");
    for (interface, value) in [("all", 2), ("eth0", 1), ("eth0/103", 2)] {
        assert_kubelet_saw(
            &node,
            &format!("net.ipv4.conf.{interface}.arp_ignore = {value}"),
        );
    }
    node.assert_before("huge-pages.service", "kubelet.service");
    for name in [
        "bridge",
        "inotify",
        "huge-pages",
        "globs",
        "transparent-huge-pages",
    ] {
        assert_eq!(node.phase(name), "Applied", "{name}");
    }
    for (name, cause) in [
        ("no-such-module", "no_such_module"),
        ("no-such-sysctl", "no_such_sysctl"),
    ] {
        assert_eq!(node.phase(name), "Failed", "{name}");
        assert!(
            node.status().to_string().contains(cause),
            "{}",
            node.status()
        );
    }

    // After an edit, removal must still restore the kernel's value, and not the first revision's.
    let edit = r#"{"spec": {"sysctl": {"net/ipv4/conf/eth0.103/rp_filter": "1"}}}"#;
    plane
        .kubectl(&["patch", "unit", "bridge", "--type=merge", "-p", edit])
        .ok();
    let values = "cd /proc/sys/net; echo $(cat bridge/bridge-nf-filter-vlan-tagged \
                  ipv4/conf/eth0.103/rp_filter ipv4/ip_local_port_range)";
    node.wait_for("the edit", || node.sh(values) == "1 1 20000 50000");
    plane.kubectl(&["delete", "unit", "bridge"]).ok();
    node.wait_for("the kernel's own values", || {
        node.sh(values) == "0 0 32768 60999"
    });

    let values = "cd /sys; echo $(grep -o '.[a-z]*]' kernel/mm/transparent_hugepage/defrag; cat \
                  class/net/eth0*/tx_queue_len /proc/sys/net/ipv4/conf/eth0*/arp_ignore)";
    assert_eq!(node.sh(values), "[never] 77 77 2 1");
    assert!(
        node.read("/sys/kernel/mm/transparent_hugepage/enabled")
            .contains("[never]")
    );
    let delete = ["delete", "unit", "globs", "transparent-huge-pages"];
    plane.kubectl(&delete).ok();
    node.wait_for("the kernel's own choices", || {
        node.sh(values) == "[madvise] 1000 1000 0 0"
    });
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_baked_resolved_drop_in_is_in_effect_at_the_very_first_boot() {
    let image = lone_node().enable("systemd-resolved.service");
    let iso = image.bake(&["--units", "tests/boot/units/resolved.yaml"]);
    let node = Vm::boot(iso, &Sandbox::new());

    assert!(
        node.sh("resolvectl domain")
            .contains("Global: corp.invalid")
    );
    node.assert_before("systemd-resolved.service", "kubelet.service");
    assert_eq!(node.phase("search-domain"), "Applied");
    assert_eq!(node.source(), "local");
}
