//! What goes wrong beside a harmless edit doesn't undo it.

use crate::node::{DAEMON, Node, defines, oneshot};
use crate::picky::*;
use crate::runtime::{SOUND, with_containerd};
use lab::{Containerd, Shell, wait_for};
use serde_json::json;

fn kill_and_await_its_return(node: &Node, service: &str) {
    let run = node.run_id(service);
    node.sh(&format!("systemctl kill --signal=KILL {service}"));
    wait_for(&format!("{service} to be started again"), || {
        node.run_id(service) != run && node.state(service) == "active"
    });
}

#[test]
fn a_kubelet_that_is_stopped_in_a_trial_stays_stopped_and_blames_nothing() {
    let node = image("2s").boot();
    let mut edit = lays(KUBELET_CONFIG, "new", &[KUBELET]);
    edit["minReadySeconds"] = json!(8);
    node.put("config", &edit);
    wait_for("the restart", || node.log() == ["host", "new"]);
    node.sh("systemctl stop kubelet");
    // By the time that this is good, the other's trial and `confirmTimeout` would both be over.
    node.put("clock", &defines("clock.service", DAEMON));
    node.wait_until_good("clock");
    assert_eq!(node.state(KUBELET), "inactive");
    assert_eq!(node.status().unit("config")["good"], false);

    node.sh("systemctl start kubelet");
    node.wait_until_good("config");
    node.assert_nothing_was_undone();
    assert_eq!(node.log(), ["host", "new", "new"]);
}

#[test]
fn one_stray_kill_in_probation_only_has_the_service_started_again() {
    // systemd starts neither again by itself.
    let node = image("10m")
        .file(
            "/usr/lib/systemd/system/kubelet.service.d/a.conf",
            "[Service]\nRestart=no\n",
        )
        .enabled("app.service", DAEMON)
        .boot();
    node.put("app", &lays("/etc/app.conf", "new", &["app.service"]));
    node.wait_until_good("app");
    kill_and_await_its_return(&node, "app.service");
    // No Unit reaches it so far.
    kill_and_await_its_return(&node, KUBELET);
    node.wait_until_good("app");

    node.put("config", &lays(KUBELET_CONFIG, "new", &[KUBELET]));
    node.wait_until_good("config");
    node.assert_nothing_was_undone();
}

#[test]
fn one_stray_kill_of_a_kubelet_that_the_edit_has_restarted_blames_nothing() {
    let node = image("15s").boot();
    node.put("config", &lays(KUBELET_CONFIG, "new", &[KUBELET]));
    node.wait_until_good("config");
    kill_and_await_its_return(&node, KUBELET);
    assert!(node.remembers("Probation"));
    node.wait_until_no_change_is_open();
    node.assert_nothing_was_undone();
    assert_eq!(node.log(), ["host", "new", "new"]);
}

#[test]
fn a_slow_runtime_is_waited_for_though_kubelet_dies_meanwhile() {
    let slow = "[Service]\nType=simple\nExecStopPost=/bin/rm -f /run/containerd/containerd.sock\n\
        ExecStart=\nExecStart=/bin/sh -c 'while [ -e /run/slow ]; do sleep 0.1; done; exec /opt/containerd'\n";
    let needs_it = "[Unit]\nWants=containerd.service\n[Service]\nExecStart=\nExecStart=/bin/sh -c \
        'while [ -S /run/containerd/containerd.sock ] || [ ! -e /run/slow ]; do sleep 0.1; done; exit 1'\n";
    let node = with_containerd(image("10m"), Containerd::V2)
        .file("/etc/containerd/config.toml", SOUND)
        .file("/usr/lib/systemd/system/containerd.service.d/a.conf", slow)
        .file("/usr/lib/systemd/system/kubelet.service.d/a.conf", needs_it)
        .boot();
    node.wait_until_held("Runtime");

    node.sh("touch /run/slow");
    node.put("runtime", &lays("/etc/new", "", &["containerd.service"]));
    node.wait_until_kubelet_has_died(8);
    assert_eq!(node.status().unit("runtime")["good"], false);
    node.sh("rm /run/slow");
    node.wait_until_good("runtime");
    node.assert_nothing_was_undone();
}

#[test]
fn an_edit_that_alters_nothing_on_the_node_runs_nothing_and_is_not_blamed() {
    let node = image("2s").boot();
    let mut once = defines("once.service", &oneshot("once", ""));
    let mut app = defines("app.service", &picky("/etc/app.conf"));
    app["minReadySeconds"] = json!(1);
    node.write("/etc/app.conf", "app");
    for (name, spec) in [("once", &once), ("app", &app)] {
        node.put(name, spec);
        node.wait_until_good(name);
    }
    node.wait_until_no_change_is_open();
    node.sh("rm /etc/app.conf; systemctl kill --signal=KILL app");
    node.wait_for_phase("app", "Failed");

    let selector = json!({"matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}]});
    for (key, value) in [("reportLogs", json!(true)), ("nodeLabelSelector", selector)] {
        once[key] = value.clone();
        app[key] = value;
        node.put("once", &once);
        node.put("app", &app);
        let report = node.try_apply();
        report.expect("app", "Failed", "app.service failed");
        assert_eq!(report.unit("once")["good"], true);
    }
    node.assert_nothing_was_undone();
    assert_eq!(node.log(), ["host", "once", "app"]);
}
