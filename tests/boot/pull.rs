//! The main job: pull before kubelet, and replay when the API can't be used.

use std::time::UNIX_EPOCH;

use lab::{Image, Shell, Vm};

use crate::{HELLO, assert_hello_before_kubelet, cluster_with};

#[test]
fn units_are_pulled_onto_tmpfs_before_kubelet_and_replayed_with_the_api_down() {
    let (plane, config) = cluster_with(HELLO);
    let iso = Image::node()
        .stand_in_kubelet()
        .bake(&["--node-config", &config]);
    let mut node = Vm::boot(iso, &plane);
    assert_eq!(node.source(), "api");
    assert_hello_before_kubelet(&node);
    assert_eq!(node.filesystem("/etc/hello.conf"), "tmpfs");
    assert_eq!(
        node.filesystem("/etc/systemd/system/hello.service"),
        "tmpfs"
    );
    assert_eq!(
        node.sh("findmnt -no SOURCE -T /var/lib/bootunit"),
        "/dev/vda"
    );
    node.write("/etc/forgotten", "");

    plane.stop();
    node.reboot();
    assert!(!node.exists("/etc/forgotten"));
    assert_eq!(node.source(), "cache");
    assert_hello_before_kubelet(&node);
    assert!(
        node.status()["sourceError"]
            .as_str()
            .unwrap()
            .contains("10.0.2.2")
    );
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_wrong_clock_replays_the_cache_is_named_and_syncs_once_it_is_right() {
    let (plane, config) = cluster_with(HELLO);
    let iso = Image::node()
        .stand_in_kubelet()
        .bake(&["--node-config", &config]);
    let mut node = Vm::boot(iso, &plane);
    node.power_off();
    plane.kubectl(&["delete", "unit", "hello"]).ok();

    node.firmware.clock = Some("2015-01-01");
    node.power_on();
    assert_eq!(node.source(), "cache");
    assert_hello_before_kubelet(&node);
    let error = node.status()["sourceError"].to_string();
    assert!(error.contains("clock"), "{error}");

    node.sh(&format!(
        "date -s @{}",
        UNIX_EPOCH.elapsed().unwrap().as_secs()
    ));
    node.wait_for("the deletion to arrive", || !node.exists("/etc/hello.conf"));
    node.wait_for("the source to be the API", || node.source() == "api");
}
