//! Images that are set up unlike Debian's default: other NSS modules, other presets.

use lab::{ControlPlane, Shell};

use crate::images::MOTD;
use crate::node::{Image, Node, image};

#[test]
fn a_servers_name_resolves_beside_nss_modules_of_another_glibc() {
    let plane = ControlPlane::start();
    let config = plane.install();
    plane.apply(MOTD);
    let hosts = "hosts: mymachines resolve [!UNAVAIL=return] files myhostname dns\n";
    let node = image()
        .packages(&["libnss-mymachines", "libnss-myhostname"])
        .network(&plane)
        .file(
            "/etc/nsswitch.conf",
            format!("passwd: files\ngroup: files\n{hosts}"),
        )
        .file("/etc/hosts", "127.0.0.1 control-plane.minikube.internal\n")
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();
    let pull = |name: &str| {
        let server = format!("{name}:{}", plane.port());
        node.run(&format!("bootunit apply --server {server} -o json"))
            .json()
    };
    // Only the module myhostname knows the second.
    for name in ["control-plane.minikube.internal", "localhost"] {
        assert_eq!(pull(name)["source"], "api", "{name}");
    }
    assert_eq!(node.read("/etc/greeting"), "hello");
    let error = pull("nowhere.invalid")["sourceError"].to_string();
    assert!(error.contains("cannot resolve"), "{error}");
}

#[test]
fn presets_that_disable_everything_leave_bootunit_on() {
    let node = image()
        .file(
            "/usr/lib/systemd/system-preset/10-none.preset",
            "disable *\n",
        )
        .file("/etc/machine-id", "uninitialized\n")
        .cmdline("systemd.firstboot=off")
        .unit(MOTD)
        .bake(&[])
        .boot();
    assert_eq!(
        node.property("first-boot-complete.target", "ConditionResult"),
        "yes"
    );
    node.wait_for_phase("motd", "Applied");
    // Some builds of systemd only enable at a first boot. This is what the others do.
    node.sh("systemctl preset-all");
    let services = "bootunit-replay bootunit-watch";
    assert_eq!(
        node.sh(&format!(
            "systemctl is-active {services}; systemctl is-enabled {services}"
        )),
        "active\nactive\nenabled\nenabled"
    );
}
