//! A service that fails late, or out of bootunit's sight, still undoes the edit and is not left down.

use crate::node::Image;
use crate::picky::{lays, picky};
use lab::{Shell, Systemd, wait_for};
use serde_json::json;

const APP: &str = "app.service";
const CONFIG: &str = "/etc/app.conf";

/// On a config that says "frail", it dies as soon as `/run/die` is there, and takes that away.
const FRAIL: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/bin/sh -c \
    'echo $(cat /etc/app.conf) >>/run/noted; grep -q frail /etc/app.conf || exec sleep infinity; \
    until rm /run/die 2>/dev/null; do sleep 0.1; done; exit 1'\n";

fn with_app(definition: &str) -> Image {
    Image::watched(Systemd::V257)
        .config("deadline: 60s\nconfirmTimeout: 10m")
        .file(CONFIG, "host")
        .enabled(APP, definition)
}

#[test]
fn a_service_that_dies_twice_in_probation_undoes_the_edit() {
    let node = with_app(FRAIL).boot();
    node.put("app", &lays(CONFIG, "frail", &[APP]));
    node.wait_until_good("app");
    node.sh("touch /run/die");
    wait_for("another start", || node.log().len() == 3);
    node.sh("touch /run/die");
    node.wait_for_message("app", "RolledBack", "app.service failed");
    node.wait_until_running(APP);
    assert_eq!(node.log(), ["host", "frail", "frail", "host"]);
}

#[test]
fn a_service_that_dies_after_the_probation_is_started_by_the_mended_edit() {
    let node = with_app(FRAIL)
        .config("deadline: 60s\nconfirmTimeout: 2s")
        .boot();
    node.put("app", &lays(CONFIG, "frail", &[APP]));
    node.wait_until_good("app");
    node.wait_until_no_change_is_open();
    // With no watcher, nothing else starts it.
    node.sh("systemctl stop bootunit-watch; touch /run/die");
    wait_for("its death", || node.state(APP) == "failed");
    node.put("app", &lays(CONFIG, "mended", &[APP]));
    node.apply();
    node.wait_until_running(APP);
    assert_eq!(node.log(), ["host", "frail", "mended"]);
}

#[test]
fn a_service_that_its_socket_starts_late_and_again_undoes_the_edit() {
    let node = with_app(FRAIL)
        .config("deadline: 60s\nconfirmTimeout: 2s")
        .file(
            "/usr/lib/systemd/system/app.socket",
            "[Socket]\nListenFIFO=/run/app.fifo\n",
        )
        .boot();
    node.sh("systemctl stop app; systemctl start app.socket");
    let mut edit = lays(CONFIG, "frail", &[APP]);
    edit["minReadySeconds"] = json!(600);
    node.put("app", &edit);
    node.wait_until_good("app");
    node.wait_until_no_change_is_open();

    // A line that is never read starts it again at once, and systemd counts no restart.
    node.sh("echo >/run/app.fifo");
    wait_for("its deaths to undo the edit", || {
        node.sh("touch /run/die");
        node.status().unit("app")["phase"] == "RolledBack"
    });
    wait_for("the host's config", || node.log().last().unwrap() == "host");
    node.wait_until_running(APP);
}

#[test]
fn a_service_that_is_restarted_by_hand_into_invalid_files_runs_again() {
    let node = with_app(&picky(CONFIG)).boot();
    let mut edit = lays(CONFIG, "bad", &[APP]);
    let fails = "until [ -e /run/go ]; do sleep 0.05; done; false";
    edit["validate"] = json!(["sh", "-c", fails]);
    node.put("app", &edit);
    node.wait_for_message("app", "Pending", "being validated");
    node.sh("systemctl restart app");
    wait_for("its death", || node.state(APP) == "failed");
    node.sh("touch /run/go");
    node.wait_for_message("app", "RolledBack", "validate failed");
    node.wait_until_running(APP);
    assert_eq!(node.log(), ["host", "bad", "host"]);
}

#[test]
fn a_kubelet_that_never_becomes_ready_undoes_the_edit() {
    let kubelet = "[Service]\nType=notify\nNotifyAccess=all\nTimeoutStartSec=infinity\n\
        ExecStart=/bin/sh -c 'grep -q mute /etc/app.conf || systemd-notify --ready; exec sleep infinity'\n";
    let node = Image::watched(Systemd::V257)
        .config("deadline: 60s\nconfirmTimeout: 5s")
        .file(CONFIG, "host")
        .enabled("kubelet.service", kubelet)
        .boot();
    node.put("mute", &lays(CONFIG, "mute", &["kubelet.service"]));
    node.wait_for_message("mute", "RolledBack", "did not come up in time");
    wait_for("kubelet", || node.state("kubelet.service") == "active");
    assert_eq!(node.read(CONFIG), "host");
}
