//! Whatever is wrong with the state, kubelet starts, and the journal says what it is.

use crate::root::*;
use lab::{Container, Shell, Systemd};
use serde_json::json;

const KUBELET: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/bin/sleep infinity\n";

/// Each fault, what the journal says of it, and whether the edit lands all the same.
const FAULTS: [(&str, &str, bool); 7] = [
    (
        "truncate -s 40 ledger cache /run/bootunit/boot",
        "previous generation",
        true,
    ),
    ("rm ledger* cache*", "the ledger is lost", true),
    ("mount -o bind,ro . .", "Read-only file system", false),
    ("echo 'bootunit-state 3 0' >cache", "newer bootunit", false),
    (
        "cp -a . /tmp/state; mount -t tmpfs -o size=64k tmpfs .; cp -a /tmp/state/. $PWD; ! cat /dev/zero >$PWD/filler",
        "No space left",
        false,
    ),
    (
        "rm -f /run/bootunit/reserve; cp -a /run/bootunit /tmp/run; mount -t tmpfs -o size=64k tmpfs /run/bootunit; cp -a /tmp/run/. /run/bootunit; ! cat /dev/zero >/run/bootunit/filler",
        "No space left",
        false,
    ),
    (
        "echo 'deadline: 2s' >/etc/bootunit/config.yaml; systemd-run -u holder flock /run/bootunit/lock sleep infinity; while flock -n /run/bootunit/lock true; do sleep 0.1; done",
        "finishes the job",
        false,
    ),
];

const MEND: &str = "umount -q /var/lib/bootunit /run/bootunit || true; systemctl stop holder || true
    echo 'deadline: 2m' >/etc/bootunit/config.yaml; grep -qv 'state 3' /var/lib/bootunit/cache || rm /var/lib/bootunit/cache";

#[test]
fn kubelet_starts_and_the_original_comes_back_after_each_fault() {
    let node = Container::builder(Systemd::V252)
        .file("/usr/lib/systemd/system/kubelet.service", KUBELET)
        .bake(&[])
        .boot();
    node.sh("systemctl stop bootunit-watch");
    node.write("/etc/bootunit/config.yaml", "deadline: 2m\n");
    node.write("/var/data/x", "theirs");
    let give = |content| {
        let unit = manifest("a", json!({"files": [file("/var/data/x", content)]}));
        node.write("/etc/bootunit/units.d/a.json", unit.to_string());
    };
    for (fault, message, lands) in FAULTS {
        give("first");
        node.sh("bootunit apply");
        give("second");
        node.sh(&format!("cd {STATE}; {fault}"));
        let earlier = node.journal("bootunit.service").len();
        node.sh("systemctl restart kubelet");
        assert_eq!(
            node.property("kubelet.service", "ActiveState"),
            "active",
            "{fault}"
        );
        lab::wait_for(message, || {
            node.journal("bootunit.service")[earlier..].contains(message)
        });
        assert_eq!(
            node.read("/var/data/x"),
            if lands { "second" } else { "first" },
            "{fault}"
        );
        node.sh(MEND);
        node.sh("rm /etc/bootunit/units.d/a.json; bootunit apply");
        assert_eq!(node.read("/var/data/x"), "theirs", "{fault}");
    }
}
