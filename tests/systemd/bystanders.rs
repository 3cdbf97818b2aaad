//! Whatever a start or a stop of bootunit's takes down with it runs again.

use crate::node::{DAEMON, Image, defines, oneshot};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

on_each_systemd![
    kubelet_outlives_the_unit_that_defines_its_slice,
    #[everywhere]
    a_service_that_ours_conflicts_with_comes_back,
    a_service_that_required_ours_comes_back,
    a_slow_stop_keeps_its_files_and_holds_no_other_unit,
];

fn kubelet_outlives_the_unit_that_defines_its_slice(systemd: Systemd) {
    let slice = |weight| defines("kube.slice", &format!("[Slice]\nTasksMax={weight}\n"));
    let node = Image::new(systemd)
        .enabled("kubelet.service", &format!("{DAEMON}Slice=kube.slice\n"))
        .unit("slice", &slice(100))
        .boot();
    let run = node.run_id("kubelet.service");
    node.put("slice", &slice(200));
    node.apply();
    assert_eq!(node.property("kube.slice", "TasksMax"), "200");
    node.delete("slice");
    node.apply();
    assert!(!node.exists("/etc/systemd/system/kube.slice"));
    assert_eq!(node.state("kubelet.service"), "active");
    assert_eq!(node.run_id("kubelet.service"), run);
}

fn a_service_that_ours_conflicts_with_comes_back(systemd: Systemd) {
    let node = Image::new(systemd)
        .enabled("theirs.service", DAEMON)
        .enabled(
            "client.service",
            &format!("[Unit]\nRequires=theirs.service\n{DAEMON}"),
        )
        .boot();
    let rival = defines(
        "ours.service",
        &format!("[Unit]\nConflicts=theirs.service\n{DAEMON}"),
    );
    let both_are = |state: &str| {
        wait_for(state, || {
            ["theirs", "client"].map(|unit| node.state(unit)) == [state; 2]
        });
    };
    for is_deleted in [true, false] {
        node.put("ours", &rival);
        node.apply();
        both_are("inactive");
        node.apply();
        assert_eq!(
            [node.state("ours"), node.state("theirs")],
            ["active", "inactive"]
        );
        if is_deleted {
            node.delete("ours");
        } else {
            node.put("ours", &defines("ours.service", DAEMON));
        }
        node.apply();
        both_are("active");
    }
}

fn a_service_that_required_ours_comes_back(systemd: Systemd) {
    let node = Image::new(systemd).kubelet().boot();
    let mut spec = defines("helper.service", DAEMON);
    spec["files"] = json!([{
        "path": "/etc/systemd/system/kubelet.service.d/helper.conf",
        "content": "[Unit]\nRequires=helper.service\nAfter=helper.service\n",
    }]);
    node.put("helper", &spec);
    node.apply();
    node.delete("helper");
    node.apply();
    assert_eq!(
        [node.state("helper"), node.state("kubelet")],
        ["inactive", "active"]
    );
    assert_eq!(node.log(), ["kubelet", "kubelet"]);
}

fn a_slow_stop_keeps_its_files_and_holds_no_other_unit(systemd: Systemd) {
    let node = Image::watched(systemd)
        .config("deadline: 1h")
        .kubelet()
        .boot();
    let stops =
        "ExecStop=/bin/sh -c 'until [ -e /run/go ]; do sleep 0.1; done; sh /etc/app/stop'\n";
    let mut spec = defines(
        "app.service",
        &format!("{DAEMON}TimeoutStopSec=infinity\n{stops}"),
    );
    spec["unit"]["config"] = json!({"/etc/app/stop": "echo stopped >>/run/noted"});
    node.put("app", &spec);
    node.wait_for_phase("app", "Applied");
    node.delete("app");
    node.wait_for_phase("app", "Pending")
        .expect("app", "Pending", "app.service is stopping");

    node.put("other", &defines("other.service", &oneshot("other", "")));
    node.wait_for_phase("other", "Applied");
    node.sh("timeout 100 systemctl restart kubelet");
    assert!(node.exists("/etc/app/stop"));
    node.sh("touch /run/go");
    wait_for("its files to go", || !node.exists("/etc/app"));
    assert_eq!(node.log(), ["kubelet", "other", "kubelet", "stopped"]);
}
