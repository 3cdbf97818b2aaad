//! Only a Unit that boots die of is quarantined.

use crate::node::{Node, defines, manifest, oneshot};
use crate::picky::*;
use lab::{Shell, wait_for};

const HANGS: &str = "[Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n";

fn wait_for_the_boot_to_last(node: &Node) {
    wait_for("the boot to have lasted", || !node.remembers("suspects"));
}

#[test]
fn a_hosts_oneshot_that_never_ends_quarantines_nothing() {
    let mut node = image("10m")
        .enabled("hangs.service", HANGS)
        .unit("app", &defines("app.service", &oneshot("app", "")))
        .start();
    for _ in 0..3 {
        node.wait_until_running(KUBELET);
        node.0.shut_down();
        node.0.restart();
    }
    node.wait_until_running(KUBELET);
    assert_eq!(node.log(), ["app", "host"]);
    wait_for_the_boot_to_last(&node);
    node.wait_until_good("app");
    assert_eq!(node.state("hangs.service"), "activating");
}

#[test]
fn a_newer_unit_is_put_back_once_the_one_that_kills_the_boot_is_found() {
    // With that file, no boot gets as far as kubelet, and the test cuts the power.
    let early = "[Unit]\nAfter=bootunit.service\nBefore=kubelet.service\n[Service]\nType=oneshot\n\
        ExecStart=/bin/sh -c '! test -e /etc/fatal || exec sleep infinity'\n";
    let mut node = image("2s").enabled("early.service", early).boot();
    for name in ["fatal", "newer"] {
        node.put(name, &lays(&format!("/etc/{name}"), "", &[]));
        node.wait_until_good(name);
    }
    node.wait_until_no_change_is_open();
    for has_newer in [true, true, true, false] {
        node.0.restart();
        wait_for("the boot to hang", || {
            node.state("early.service") == "activating"
        });
        assert!(node.exists("/etc/fatal"));
        assert_eq!(node.exists("/etc/newer"), has_newer);
    }
    node.0.reboot();
    node.wait_until_good("newer");
    node.status().expect("fatal", "RolledBack", "quarantined");

    node.0.reboot();
    assert!(node.exists("/etc/newer") && !node.exists("/etc/fatal"));
}

#[test]
fn a_unit_that_came_after_the_replay_is_quarantined_if_its_replay_kills_the_boot() {
    // This stands for the network: it reads its config between the replay and the gate.
    let network = "[Unit]\nAfter=bootunit-replay.service\nBefore=bootunit.service bootunit-watch.service\n\
        [Service]\nType=oneshot\nExecStart=/bin/sh -c '! test -e /etc/fatal || exec sleep infinity'\n\
        ExecStart=/bin/cp /usr/lib/fatal.json /usr/lib/bootunit/units.d/\n";
    let unit = manifest("fatal", &lays("/etc/fatal", "", &[]));
    // The gate is a part of the boot only where it has a server to ask.
    let mut node = image("2s")
        .dead_server()
        .enabled("net.service", network)
        .file("/usr/lib/fatal.json", &unit)
        .unit("other", &lays("/etc/other", "", &[]))
        .boot();
    node.wait_until_good("fatal");
    wait_for_the_boot_to_last(&node);
    assert!(node.history("fatal")["booted"].is_object());
    for _ in 0..3 {
        node.0.restart();
        wait_for("the boot to hang", || {
            node.state("net.service") == "activating"
        });
        assert!(node.exists("/etc/fatal"));
    }
    node.0.reboot();
    node.wait_until_running(KUBELET);
    node.status().expect("fatal", "RolledBack", "quarantined");
    assert!(node.exists("/etc/other") && !node.exists("/etc/fatal"));
}
