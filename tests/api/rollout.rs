//! Rollback, and rollouts with `maxParallel`.

use lab::{Run, wait_for};
use serde_json::json;

use crate::node::Node;
use crate::tap::{Request, Tap};
use crate::team::{LEASES, Team, assert_mentions, entry, text};
use crate::values::{from_secret, put_secret};

fn roll_out(team: &Team, max_parallel: u32) {
    team.say("good");
    team.put(json!({"rollout": {"maxParallel": max_parallel}}));
}

/// The names of the nodes that report the main Unit in `phase`.
fn in_phase(nodes: &[Node], phase: &str) -> Vec<String> {
    let found = nodes
        .iter()
        .filter(|node| entry(&node.report()["status"], node.team.name)["phase"] == phase);
    found.map(|node| node.name.clone()).collect()
}

#[test]
fn an_edit_that_cannot_be_laid_leaves_the_good_revision_for_this_boot_and_the_next() {
    let team = Team::new("rollback");
    let node = team.synced_node();
    team.spoil();
    assert_eq!(node.apply().status, 1);
    assert_mentions(
        &text(&node.await_phase("Failed")["message"]),
        &["no-such-user"],
    );
    assert_eq!(node.motd(), "cached");

    node.reboot();
    node.command(&["apply", "--offline"]).run();
    assert_eq!(node.motd(), "cached");
    team.say("mended");
    node.pull();
    assert_eq!(node.motd(), "mended");
}

#[test]
fn with_two_leases_a_bad_edit_reaches_two_of_ten_nodes_and_a_good_one_all() {
    let team = Team::new("ten");
    let nodes: Vec<_> = (0..10).map(|number| team.node(number)).collect();
    for node in nodes.iter().step_by(2) {
        node.give_certificate(&team.plane.node_certificate(&node.name));
        node.write(crate::node::TOKEN, "");
    }
    roll_out(&team, 2);
    let _watches: Vec<_> = nodes.iter().map(Node::watch).collect();
    team.admin(&["wait", "ten"]).ok();

    team.spoil();
    wait_for("each node to fail or to stay out", || {
        nodes.iter().all(|node| {
            let unit = entry(&node.report()["status"], team.name);
            unit["phase"] == "Failed" || text(&unit["message"]).contains("has halted")
        })
    });
    assert_eq!(in_phase(&nodes, "Failed").len(), 2);
    assert!(nodes.iter().all(|node| node.motd() == "good"));

    team.say("better");
    team.admin(&["wait", "ten"]).ok();
    assert!(nodes.iter().all(|node| node.motd() == "better"));
    wait_for("the Leases to be returned", || {
        team.lease_holders().is_empty()
    });
}

#[test]
fn a_halt_lasts_until_a_new_edit_and_holds_for_a_booting_node() {
    let team = Team::new("silent-holder");
    let [silent, waiting] = [1, 2].map(|number| team.node(number));
    roll_out(&team, 1);
    silent.pull();
    waiting.pull();
    team.spoil();
    assert_eq!(silent.apply().status, 1);
    assert_eq!(team.failed_on(), [silent.name.as_str()]);

    waiting.reboot();
    assert_eq!(entry(&waiting.pull(), team.name)["phase"], "Pending");
    assert_eq!(waiting.motd(), "good");

    team.say("better");
    waiting.pull();
    assert_eq!(waiting.motd(), "better");
    assert_eq!(team.lease_holders(), [""; 0]);
}

#[test]
fn an_edit_of_a_secret_takes_turns_too() {
    let team = Team::new("turns");
    let [first, second] = [1, 2].map(|number| team.node(number));
    let mut spec = from_secret(&team);
    spec["files"][0]["strategy"] = "MergeJson".into();
    spec["rollout"] = json!({"maxParallel": 1});
    put_secret(&team, r#"{"turn": "one"}"#);
    team.put(spec);
    first.pull();
    second.pull();

    // Only the first node can't merge it.
    put_secret(&team, r#"{"turn": "two"}"#);
    std::fs::remove_file(first.path("/etc/motd")).unwrap();
    first.write("/etc/motd/in-the-way", "");
    assert_eq!(first.apply().status, 1);
    assert_eq!(entry(&second.pull(), "turns")["phase"], "Pending");
    assert_mentions(&second.motd(), &["one"]);

    put_secret(&team, r#"{"turn": "three"}"#);
    second.pull();
    assert_mentions(&second.motd(), &["three"]);
}

#[test]
fn a_node_whose_watch_lags_behind_a_halt_does_not_take_the_edit() {
    let team = Team::new("lagging");
    let [failed, lagging] = [1, 2].map(|number| team.node(number));
    let tap = Tap::before(&lagging);
    roll_out(&team, 1);
    failed.pull();
    lagging.pull();
    let silent = team.occupy(3600);
    failed.write("/etc/bad", "");
    team.put(json!({"files": [{"path": "/etc/bad/x", "content": ""}]}));
    let _watch = lagging.watch();
    lagging.await_phase("Pending");
    wait_for("a watch", || tap.count(Request::watches_units) > 0);

    // A node that boots with nothing needs no turn.
    tap.freeze_watches();
    failed.forget_everything();
    team.patch(
        &(team.unit_path() + "/status"),
        json!({"status": {"lastGoodSpec": null}}),
    );
    assert_eq!(failed.apply().status, 1);
    team.delete(&silent);
    tap.await_more(1, |it| it.method == "DELETE" && it.path.starts_with(LEASES));
    assert_eq!(lagging.read("/etc/bad/x"), None);
}

#[test]
fn disabling_the_unit_where_it_failed_does_not_let_the_edit_loose() {
    let team = Team::new("opted-out");
    let [failed, waiting] = [1, 2].map(|number| team.node(number));
    roll_out(&team, 1);
    failed.pull();
    waiting.pull();
    team.spoil();
    failed.apply();

    failed.command(&["disable", team.name]).run().ok();
    assert_eq!(entry(&failed.pull(), team.name)["phase"], "Disabled");
    assert_eq!(team.failed_on(), [failed.name.as_str()]);
    assert_eq!(entry(&waiting.pull(), team.name)["phase"], "Pending");
}
