//! `bootunit retry`, on a workstation, ends a node's rejection of a revision.

use lab::{ControlPlane, Shell, wait_for};
use serde_json::json;

use crate::cut_off::{await_good, node_of, put};
use crate::node::Node;

#[test]
fn each_retry_has_a_rejected_revision_tried_once_more() {
    let plane = ControlPlane::start();
    let mut node = node_of(&plane, "10m").boot();
    let validate = json!(["sh", "-c", "echo >>/var/lib/tries; test -e /run/mended"]);
    let file = json!({"path": "/etc/app.conf", "content": "new"});
    put(
        &plane,
        "app",
        json!({"files": [file], "validate": validate}),
    );
    node.wait_for_phase("app", "RolledBack");

    plane.as_admin(&["retry", "app"]).ok();
    wait_for("a second try", || node.read("/var/lib/tries").len() == 2);
    node.wait_for_phase("app", "RolledBack");

    // The annotation stays on the Unit, and asks for nothing more.
    node.reboot();
    node.sh("touch /run/mended; ! bootunit apply");
    assert_eq!(node.status("app")["phase"], "RolledBack");
    assert_eq!(node.read("/var/lib/tries").len(), 2);

    plane.as_admin(&["retry", "app"]).ok();
    await_good(&node, "app");
    assert_eq!(node.read("/etc/app.conf"), "new");
    assert_eq!(node.read("/var/lib/tries").len(), 3);
}
