//! What each node costs the server must not grow with the number of nodes.

use lab::{ControlPlane, wait_for};
use serde_json::json;

use crate::node::Node;
use crate::tap::{Request, Tap};
use crate::team::{REPORTS, Team, entry};

/// The requests and bytes for each node, of: a start, an edit, and an edit that fails everywhere.
fn cost_for_each_node(team: &Team, size: usize) -> Vec<[usize; 2]> {
    let tap = Tap::new(team.plane);
    let nodes: Vec<_> = (0..size).map(|number| team.node(number)).collect();
    nodes
        .iter()
        .for_each(|node| node.configure(json!({"server": tap.url})));
    // Time alone renews the watches.
    let is_caused = |request: &Request| !request.watches();
    let mut before = [0, 0];
    let mut costs = Vec::new();
    let mut settle = |unit: serde_json::Value, phase: &str| {
        wait_for("every report", || {
            let entries = team
                .items(REPORTS)
                .into_iter()
                .map(|report| entry(&report["status"], team.name));
            let current = entries.filter(|it| it["generation"] == unit["metadata"]["generation"]);
            current.filter(|it| it["phase"] == phase).count() == size
        });
        wait_for("the status", || {
            team.get(&team.unit_path())["status"]["execTimestamp"].is_string()
        });
        wait_for("the jittered writes to end", || {
            tap.requests(is_caused)
                .last()
                .unwrap()
                .at
                .elapsed()
                .as_secs()
                >= 3
        });
        let now = [tap.count(is_caused), tap.bytes()];
        costs.push([0, 1].map(|index| (now[index] - before[index]).div_ceil(size)));
        before = now;
    };
    let first = team.say("one");
    let _watches: Vec<_> = nodes.iter().map(Node::watch).collect();
    settle(first, "Applied");
    settle(team.say("two"), "Applied");
    settle(team.spoil(), "Failed");
    assert_eq!(tap.count(Request::lists_units), size);
    team.delete(&team.unit_path());
    costs
}

#[test]
fn ten_times_the_nodes_cost_no_more_for_each() {
    let plane = ControlPlane::start();
    let few = Team::alone(&plane, "few");
    let lot = Team {
        name: "lot",
        ..few.clone()
    };
    let few = cost_for_each_node(&few, 3);
    let lot = cost_for_each_node(&lot, 30);
    println!("[requests, bytes] for each of 3 nodes: {few:?}; of 30: {lot:?}");
    for (few, lot) in few.iter().flatten().zip(lot.iter().flatten()) {
        assert!(*lot <= few * 2, "{lot} against {few}");
    }
}
