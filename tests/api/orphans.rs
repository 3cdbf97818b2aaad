//! Absence is not deletion: a CRD that is pruned, Units that are restored, and one that is renamed.

use lab::{ControlPlane, wait_for};
use serde_json::json;
use std::os::unix::fs::MetadataExt;

use crate::node::Node;
use crate::team::{Team, assert_mentions, entry, file, text};

fn message(node: &Node) -> String {
    text(&entry(&node.status(), node.team.name)["message"])
}

#[test]
fn the_units_of_a_crd_that_is_deleted_stay_and_their_restore_changes_nothing() {
    let plane = ControlPlane::start().with_controllers();
    let team = Team::alone(&plane, "pruned");
    let [watching, away] = [1, 2].map(|number| team.node(number));
    let mut spec = file("/etc/motd", "ours");
    spec["rollout"] = json!({"maxParallel": 1});
    team.put(spec.clone());
    team.put_named("other", file("/etc/other", "ours"));
    away.pull();
    let _watch = watching.watch();
    team.admin(&["wait", "--all"]).ok();
    let inode = |node: &Node| node.path("/etc/motd").metadata().unwrap().ino();
    let inodes = [&watching, &away].map(inode);

    let crd = "crd/units.core.systemd.warmmetal.tech";
    plane.kubectl(&["delete", crd]).ok();
    wait_for("the node to notice", || {
        let error = text(&watching.status()["sourceError"]);
        message(&watching).contains("orphaned") || error.contains("install")
    });
    plane.install();
    away.pull();
    assert_mentions(&message(&away), &["orphaned", "bootunit reset"]);
    wait_for("the new CRD", || {
        watching.status()["source"] == "api" && message(&watching).contains("orphaned")
    });

    team.put(spec);
    away.pull();
    team.admin(&["wait", "pruned"]).ok();
    assert_eq!([&watching, &away].map(inode), inodes);
    team.await_count("2/2", "Ready");

    team.delete(&team.unit_path());
    wait_for("the removal", || watching.read("/etc/motd").is_none());
    away.reboot();
    std::fs::remove_file(away.path("/etc/other")).unwrap();
    away.pull();
    for node in [&watching, &away] {
        assert_eq!(node.read("/etc/other").unwrap(), "ours");
    }
}

#[test]
fn a_unit_that_is_renamed_stays_until_its_successor_is_good() {
    let team = Team::new("succeeded");
    let node = team.synced_node();
    let bad = json!({"path": "/etc/motd", "content": "new", "owner": "no-such-user"});
    team.put_named("successor", json!({"files": [bad]}));
    team.delete(&team.unit_path());
    node.apply();
    node.reboot();
    node.apply();
    assert_eq!(node.motd(), "cached");
    assert_mentions(&message(&node), &["stays until Unit successor"]);

    team.put_named("successor", file("/etc/motd", "new"));
    assert!(entry(&node.pull(), team.name).is_null());
    assert_eq!(node.motd(), "new");
}
