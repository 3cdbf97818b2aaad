//! A file that someone else has taken from kubelet excuses its failures, and nothing else does.

use crate::node::Node;
use crate::picky::*;
use lab::{Shell, wait_for};
use serde_json::json;

const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const FLAGS: &str = "/usr/lib/systemd/system/kubelet.service.d/flags.conf";

/// Without its kubeconfig it dies, after the seconds in `/run/delay`.
fn kubelet_with(kubeconfig: &str) -> String {
    format!(
        "[Service]\nExecStart=\nExecStart=/bin/sh -c \
         'test -e {kubeconfig} || {{ sleep $(cat /run/delay); exit 1; }}; \
         grep -qv bad {KUBELET_CONFIG} && exec sleep infinity' kubelet --kubeconfig={kubeconfig}\n"
    )
}

fn joined_node(confirm_timeout: &str) -> Node {
    let node = image(confirm_timeout)
        .file(FLAGS, &kubelet_with(KUBECONFIG))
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
    node.sh(&format!(
        "systemctl stop kubelet; echo 12 >/run/delay; rm {KUBECONFIG}; systemctl start kubelet"
    ));
    wait_for("kubelet to keep dying", || {
        node.property(KUBELET, "NRestarts").parse::<u32>().unwrap() >= 3
    });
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
