//! Removal in turns, `paused`, and what `wait` and `enable` make of a mended edit.

use lab::{Run, wait_for};
use serde_json::json;

use crate::team::{NODES, Team, assert_mentions, entry, file};
use crate::values::{from_secret, put_secret};

#[test]
fn a_removal_waits_for_a_silent_holder_only_until_its_lease_expires() {
    let team = Team::new("expiring");
    let [deselected, rebooted] = [1, 2].map(|number| team.node(number));
    deselected.give_certificate(&team.plane.node_certificate(&deselected.name));
    team.say("ours");
    team.put(json!({"rollout": {"maxParallel": 1}}));
    deselected.pull();
    rebooted.pull();
    team.occupy(1);
    team.patch(
        &format!("{NODES}/{}", deselected.name),
        json!({"metadata": {"labels": {"team": null}}}),
    );
    let unit = entry(&deselected.pull(), team.name);
    assert_eq!(unit["message"], "waits for its turn");
    assert_eq!(deselected.motd(), "ours");

    // A node that boots has nothing running that a removal could disturb.
    team.delete(&team.unit_path());
    let message = "is to be removed, and waits for its turn";
    assert_eq!(entry(&rebooted.pull(), team.name)["message"], message);
    rebooted.reboot();
    rebooted.pull();
    assert_eq!(rebooted.read("/etc/motd"), None);

    let _watch = deselected.watch();
    wait_for("the removal", || deselected.read("/etc/motd").is_none());
    wait_for("the Lease to be returned", || {
        team.lease_holders().is_empty()
    });
}

#[test]
fn a_node_that_moves_to_another_unit_has_one_or_the_other_and_takes_only_the_new_lease() {
    let team = Team::new("moving");
    let node = team.node(1);
    team.say("old");
    team.put(json!({"rollout": {"maxParallel": 1}}));
    node.pull();
    team.occupy(3600);
    let mut new = file("/etc/motd", "new");
    (new["rollout"], new["paused"]) = (json!({"maxParallel": 1}), json!(true));
    team.put_named("moving-new", new);
    team.delete(&team.unit_path());
    let message = "stays until Unit moving-new takes its place";
    assert_eq!(entry(&node.pull(), team.name)["message"], message);
    assert_eq!(node.motd(), "old");

    team.put_named("moving-new", json!({"paused": false}));
    node.pull();
    assert_eq!(node.motd(), "new");
    assert_eq!(team.lease_holders(), ["silent"]);
}

#[test]
fn a_paused_edit_is_only_reported_and_pausing_is_no_edit() {
    let team = Team::new("paused");
    let node = team.synced_node();
    let revision = entry(&node.pull(), team.name)["revision"].clone();
    team.put(json!({"paused": true}));
    let unit = entry(&node.pull(), team.name);
    assert_eq!(
        (&unit["revision"], &unit["good"]),
        (&revision, &json!(true))
    );

    team.say("private words");
    node.reboot();
    node.pull();
    let reported = entry(&node.report()["status"], team.name);
    assert_eq!(reported["phase"], "Pending");
    assert_eq!(
        reported["changes"],
        json!([{"action": "change", "target": "/etc/motd"}])
    );
    assert_eq!(node.motd(), "cached");

    team.put(json!({"paused": null}));
    assert_eq!(
        entry(&node.pull(), team.name)["revision"],
        reported["revision"]
    );
    assert_eq!(node.motd(), "private words");
}

#[test]
fn enable_lays_the_mended_revision_and_never_the_one_that_was_disabled() {
    let team = Team::new("mended");
    let node = team.node(1);
    team.say("broken");
    team.put(json!({"rollout": {"maxParallel": 1}}));
    node.pull();
    node.command(&["disable", team.name]).run().ok();
    team.say("mended");
    let enabled = node.command(&["enable", team.name]).run();
    assert_mentions(&enabled.ok(), &["waits for its turn"]);
    assert_eq!(node.read("/etc/motd"), None);
    node.pull();
    assert_eq!(node.motd(), "mended");

    team.put(json!({"rollout": null}));
    node.command(&["disable", team.name]).run().ok();
    team.say("mended again");
    node.command(&["enable", team.name]).run().ok();
    assert_eq!(node.motd(), "mended again");
}

#[test]
fn wait_outlasts_a_secret_that_comes_after_its_unit() {
    let team = Team::new("early");
    let node = team.node(1);
    let _watch = node.watch();
    team.put(from_secret(&team));
    node.await_phase("Failed");
    let early = team.admin(&["wait", team.name, "--timeout", "0"]);
    assert_mentions(&early.stderr, &["timed out", "is missing"]);
    put_secret(&team, "late");
    team.admin(&["wait", team.name]).ok();
}
