//! `rollout.only`, `hold`, and what a report says of a node's watcher.

use lab::{ControlPlane, Run, Signal, wait_for};
use serde_json::json;

use crate::node::Node;
use crate::team::{NODES, Team, assert_mentions, entry, file, text};

#[test]
fn an_edit_goes_as_far_as_only_says_and_is_proven_once_that_is_gone() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "staged");
    let nodes = [1, 2, 3].map(|number| team.node(number));
    for (node, ring) in nodes.iter().zip(["canary", "zone", "rest"]) {
        let labels = json!({"metadata": {"labels": {"ring": ring}}});
        team.patch(&format!("{NODES}/{}", node.name), labels);
    }
    team.say("one");
    let _watches = nodes.each_ref().map(Node::watch);
    team.admin(&["wait", "staged"]).ok();
    let last_good =
        || team.get(&team.unit_path())["status"]["lastGoodSpec"]["files"][0]["content"].clone();
    wait_for("the copy", || last_good() == "one");
    // The record of an earlier revision stays until there is news of this one.
    let is_proven = || {
        let status = team.get(&team.unit_path())["status"].take();
        let rollout = &status["rollout"];
        rollout["proven"] == true && rollout["edit"]["revision"] == status["revision"]
    };
    assert!(is_proven());
    let motds = || nodes.each_ref().map(Node::motd);
    let stage = |rings: &[&str]| {
        let mut spec = file("/etc/motd", "two");
        let rule = json!({"key": "ring", "operator": "In", "values": rings});
        spec["rollout"] = json!({"only": {"matchExpressions": [rule]}});
        team.put(spec);
    };

    stage(&["none"]);
    let waited = team.admin(&["wait", "staged", "--staged", "--timeout=0"]);
    assert_mentions(
        &waited.stderr,
        &["`rollout.only` matches no node that it selects"],
    );
    stage(&["canary"]);
    assert_mentions(
        &team.admin(&["wait", "staged", "--staged"]).ok(),
        &["good on 1 node"],
    );
    let outside = nodes[2].await_phase("Pending");
    assert_mentions(&text(&outside["message"]), &["outside `rollout.only`"]);
    assert_eq!(
        (&outside["inEffect"], &outside["generation"]),
        (&json!(1), &json!(3))
    );
    assert_eq!(motds(), ["two", "one", "one"]);
    let revision = nodes[0].await_phase("Applied")["revision"].clone();
    let laid = || {
        std::fs::metadata(nodes[0].path("/etc/motd"))
            .unwrap()
            .modified()
            .unwrap()
    };
    let laid_at = laid();

    stage(&["canary", "zone", "rest"]);
    team.admin(&["wait", "staged", "--staged"]).ok();
    assert_eq!(motds(), ["two"; 3]);
    let waited = team.admin(&["wait", "staged", "--timeout=0"]);
    assert_mentions(&waited.stderr, &["until `rollout.only` is removed"]);
    team.await_count("3/3", "Reconciling");
    assert_eq!(last_good(), "one");
    assert!(!is_proven());

    team.put(json!({"rollout": null}));
    team.admin(&["wait", "staged"]).ok();
    team.await_count("3/3", "Ready");
    wait_for("the proof", || is_proven() && last_good() == "two");
    let done = nodes[0].await_phase("Applied");
    assert_eq!(
        (&done["revision"], &done["inEffect"], laid()),
        (&revision, &json!(5), laid_at)
    );
}

#[test]
fn a_held_node_is_not_good_and_takes_no_turn() {
    let team = Team::new("held");
    let [held, other] = [1, 2].map(|number| team.node(number));
    team.say("one");
    team.put(json!({"rollout": {"maxParallel": 1}}));
    let _watches = [&held, &other].map(Node::watch);
    team.admin(&["wait", "held"]).ok();
    held.command(&["hold", "held"]).run().ok();
    held.write("/etc/motd", "by hand");

    team.say("two");
    other.await_motd("two");
    assert_mentions(
        &text(&held.await_phase("Pending")["message"]),
        &["it is held"],
    );
    wait_for("every turn to end", || team.lease_holders().is_empty());
    assert_eq!(team.admin(&["wait", "held", "--timeout=0"]).status, 1);
    assert_eq!(held.motd(), "by hand");

    held.command(&["enable", "held"]).run().ok();
    team.admin(&["wait", "held"]).ok();
    assert_eq!(held.motd(), "two");
}

#[test]
fn a_watcher_that_is_stopped_says_so_until_it_runs_again() {
    let team = Team::new("signs-off");
    let node = team.node(1);
    team.say("one");
    let mut watch = node.watch();
    node.await_phase("Applied");
    watch.signal(Signal::SIGTERM);
    assert_mentions(
        &watch.wait().stderr,
        &["Unit signs-off, generation 1: Applied"],
    );
    let overview = || {
        team.admin(&["status", "--cluster", "--node", &node.name])
            .ok()
    };
    assert_mentions(&overview(), &["bootunit-watch was stopped there"]);

    team.say("two");
    node.pull();
    assert_eq!(entry(&node.report()["status"], team.name)["inEffect"], 2);
    assert_mentions(&overview(), &["bootunit-watch was stopped there"]);
    let _watch = node.watch();
    wait_for("the report", || !overview().contains("was stopped"));
}
