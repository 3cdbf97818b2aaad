//! A file that someone else has taken from kubelet excuses its failures, and hides no bad edit.

use crate::node::{Image, Node};
use crate::picky::*;
use lab::{Shell, wait_for};
use serde_json::json;

const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/ours.conf";
const FLAGS: &str = "/usr/lib/systemd/system/kubelet.service.d/flags.conf";

/// Without its kubeconfig it dies, after the seconds in `/run/delay`.
fn kubelet_with(kubeconfig: &str) -> String {
    format!(
        "[Service]\nExecStart=\nExecStart=/bin/sh -c \
         'test -e {kubeconfig} || {{ sleep $(cat /run/delay || echo 0); exit 1; }}; \
         grep -qv bad {KUBELET_CONFIG} && exec sleep infinity' kubelet --kubeconfig={kubeconfig}\n"
    )
}

fn unjoined(confirm_timeout: &str) -> Image {
    image(confirm_timeout).file(FLAGS, &kubelet_with(KUBECONFIG))
}

fn joined_node(confirm_timeout: &str) -> Node {
    let node = unjoined(confirm_timeout)
        .file(KUBECONFIG, "")
        .file(&format!("{CERTIFICATE}.2026"), "")
        .boot();
    node.sh(&format!("ln -s {CERTIFICATE}.2026 {CERTIFICATE}"));
    node.wait_until_held("Kubelet");
    wait_for("the certificate to be known", || {
        node.remembers(CERTIFICATE)
    });
    node
}

fn start_kubelet_without_its_kubeconfig(node: &Node) {
    node.sh(&format!(
        "systemctl stop kubelet; rm {KUBECONFIG}; systemctl start kubelet"
    ));
}

#[track_caller]
fn assert_a_bad_edit_is_rolled_back(node: &Node) {
    node.put("bad", &lays(KUBELET_CONFIG, "bad", &[KUBELET]));
    node.wait_for_phase("bad", "RolledBack");
    node.wait_until_running(KUBELET);
}

#[test]
fn a_slow_kubelet_that_is_up_for_long_before_it_misses_its_kubeconfig_blames_nothing() {
    let node = joined_node("10m");
    node.put("config", &lays(KUBELET_CONFIG, "new", &[KUBELET]));
    node.wait_until_good("config");
    // As `minikube start` has it after a boot: kubelet runs before kubeadm has written the file.
    node.write("/run/delay", "12");
    start_kubelet_without_its_kubeconfig(&node);
    node.wait_until_kubelet_has_died(3);
    node.assert_nothing_was_undone();
}

#[test]
fn a_unit_that_takes_kubelets_kubeconfig_away_is_rolled_back() {
    let node = joined_node("10m");
    let file = json!({"path": KUBECONFIG, "absent": true});
    node.put("bad", &json!({"files": [file], "restart": [KUBELET]}));
    node.wait_for_phase("bad", "RolledBack");
    node.wait_until_running(KUBELET);
    assert!(node.exists(KUBECONFIG));
}

#[test]
fn a_file_that_kubelet_no_longer_names_excuses_no_edit() {
    let node = joined_node("10m");
    node.write(FLAGS, kubelet_with("/etc/moved"));
    node.sh(&format!(
        "mv {KUBECONFIG} /etc/moved; systemctl daemon-reload; systemctl restart kubelet"
    ));
    assert_a_bad_edit_is_rolled_back(&node);
}

#[test]
fn a_file_that_kubelet_has_long_done_without_excuses_no_edit() {
    let node = joined_node("15s");
    node.sh(&format!("rm {CERTIFICATE}.2026; systemctl restart kubelet"));
    wait_for("the certificate to be forgotten", || {
        !node.remembers(CERTIFICATE)
    });
    assert_a_bad_edit_is_rolled_back(&node);
}

#[test]
fn a_unit_that_hides_kubelets_files_is_found_by_experiment() {
    let node = joined_node("12s");
    let mount = "[Mount]\nWhat=tmpfs\nWhere=/var/lib/kubelet\nType=tmpfs\n";
    let needs_it = "[Unit]\nRequiresMountsFor=/var/lib/kubelet\n";
    let mut spec = lays(DROP_IN, needs_it, &[KUBELET]);
    spec["unit"] =
        json!({"path": "/etc/systemd/system/var-lib-kubelet.mount", "definition": mount});
    node.put("bad", &spec);
    node.wait_for_phase("bad", "RolledBack");
    node.wait_until_running(KUBELET);
}

#[test]
fn a_slow_kubelet_makes_no_edit_good_that_takes_its_kubeconfig_away() {
    let node = joined_node("12s");
    node.write("/run/delay", "4");
    let mut spec = lays(KUBECONFIG, "", &[KUBELET]);
    spec["files"] = json!([{"path": KUBECONFIG, "symlink": "/etc/typo"}]);
    node.put("bad", &spec);
    wait_for("the rollback", || {
        let status = node.status();
        assert_ne!(status.unit("bad")["good"], true);
        status.unit("bad")["phase"] == "RolledBack"
    });
    node.wait_until_running(KUBELET);
}

#[test]
fn a_mistyped_config_is_not_taken_for_one_that_a_new_node_has_yet_to_get() {
    let node = image("12s").boot();
    node.wait_until_running(KUBELET);
    let typo = "[Service]\nExecStart=\nExecStart=/bin/false --config=/etc/typo\n";
    node.put("bad", &lays(DROP_IN, typo, &[KUBELET]));
    node.wait_for_phase("bad", "RolledBack");
    node.wait_until_running(KUBELET);
}

#[test]
fn a_bad_edit_does_not_hide_behind_a_file_that_kubelet_does_not_need() {
    let node = joined_node("12s");
    node.sh(&format!("rm {CERTIFICATE}"));
    node.try_apply();
    assert_a_bad_edit_is_rolled_back(&node);
}

#[test]
fn an_edit_that_comes_between_a_reset_and_a_late_join_is_good_in_the_end() {
    let node = joined_node("5s");
    start_kubelet_without_its_kubeconfig(&node);
    node.put("config", &lays(KUBELET_CONFIG, "new", &[KUBELET]));
    wait_for("the experiment", || node.remembers("Suspended"));
    node.write(KUBECONFIG, "");
    node.wait_until_good("config");
    assert!(!node.journal("bootunit*").contains("rolling back"));
}

#[test]
fn a_reset_in_kubelets_first_run_blames_nothing() {
    let node = unjoined("10m").file(KUBECONFIG, "").boot();
    node.wait_until_running(KUBELET);
    node.put("config", &lays(KUBELET_CONFIG, "new", &[KUBELET]));
    node.wait_until_good("config");
    start_kubelet_without_its_kubeconfig(&node);
    node.wait_until_kubelet_has_died(8);
    node.assert_nothing_was_undone();
}
