//! `vars` and downloads in a cluster: one Unit, and one revision, for nodes that each have their own values.

use lab::{Web, sha256, wait_for};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

use crate::node::Node;
use crate::team::{NODES, Team, assert_mentions, entry, text};
use crate::values::{CONFIG_MAPS, SECRETS, files_with};

fn label(node: &Node, zone: Value) {
    let change = json!({"metadata": {"labels": {"zone": zone}}});
    node.team.patch(&format!("{NODES}/{}", node.name), change);
}

fn racks(team: &Team, first: &str, second: &str) -> Value {
    let name = team.name;
    json!({"metadata": {"name": name}, "data": {format!("{name}-1"): first, format!("{name}-2"): second}})
}

fn spec(team: &Team) -> Value {
    json!({
        "vars": {
            "ZONE": {"label": "zone"},
            "IP": {"addressOf": "lo"},
            "RACK": {"configMapKeyRef": {"name": team.name, "key": "$(NODE_NAME)"}},
        },
        "files": [{"path": "/etc/motd", "content": "$(ZONE) $(IP) $(RACK)"}],
        "rollout": {"maxParallel": 1},
    })
}

#[test]
fn each_node_lays_its_own_values_and_replays_them_with_the_server_down() {
    let team = Team::new("vars");
    let nodes = [team.node(1), team.node(2)];
    label(&nodes[0], json!("a"));
    label(&nodes[1], json!("b"));
    team.put(spec(&team));
    let watches = nodes.each_ref().map(Node::watch);
    assert_mentions(
        &text(&nodes[0].await_phase("Failed")["message"]),
        &["ConfigMap bootunit-system/vars is missing"],
    );
    team.plane.create(CONFIG_MAPS, &racks(&team, "r1", "r2"));
    team.admin(&["wait", "vars"]).ok();
    assert_eq!(
        nodes.each_ref().map(Node::motd),
        ["a 127.0.0.1 r1", "b 127.0.0.1 r2"]
    );
    let revisions = || {
        nodes
            .each_ref()
            .map(|it| entry(&it.report()["status"], "vars")["revision"].clone())
    };
    let first = revisions();
    assert_eq!(first[0], first[1]);

    // `wait` doesn't take the old reports for this edit's.
    team.patch(&format!("{CONFIG_MAPS}/vars"), racks(&team, "r1", "r3"));
    team.admin(&["wait", "vars"]).ok();
    assert_eq!(nodes[1].motd(), "b 127.0.0.1 r3");
    assert!(revisions()[0] == revisions()[1] && revisions() != first);
    label(&nodes[0], json!("c"));
    nodes[0].await_motd("c 127.0.0.1 r1");

    label(&nodes[0], json!(null));
    nodes[0].await_phase("Failed");
    let waited = team.admin(&["wait", "vars"]);
    assert_mentions(&waited.stderr, &["failed on vars-1", "has no label zone"]);
    drop(watches);
    for (node, laid) in nodes.iter().zip(["c 127.0.0.1 r1", "b 127.0.0.1 r3"]) {
        node.configure(json!({"server": "https://127.0.0.1:1", "deadline": "5s"}));
        node.reboot();
        assert_eq!(node.apply().json()["source"], "cache");
        assert_eq!(node.motd(), laid);
    }
}

#[test]
fn a_changed_value_takes_its_turn_like_any_edit() {
    let team = Team::new("vars-turns");
    let nodes = [team.node(1), team.node(2)];
    // This one never has it, so that it is never proven.
    team.node(3).pull();
    let content =
        json!({"path": "/etc/motd", "strategy": "MergeJson", "content": "{\"$(ZONE)\":1}"});
    let vars = json!({"ZONE": {"label": "zone", "default": "none"}});
    team.put(json!({"vars": vars, "files": [content], "rollout": {"maxParallel": 1}}));
    nodes.iter().for_each(|node| drop(node.pull()));

    // The first node fails on its new value, which halts a revision that is not proven.
    nodes[0].write("/etc/motd", "no JSON");
    label(&nodes[0], json!("a"));
    assert_eq!(nodes[0].apply().status, 1);
    assert_eq!(team.failed_on(), ["vars-turns-1"]);
    label(&nodes[1], json!("b"));
    assert_eq!(entry(&nodes[1].pull(), team.name)["phase"], "Pending");
    assert_eq!(nodes[1].motd(), "{\"none\":1}\n");

    nodes[0].write("/etc/motd", "{}");
    nodes.iter().for_each(|node| drop(node.pull()));
    assert_eq!(nodes[1].motd(), "{\"b\":1}\n");
    assert_eq!(team.lease_holders(), [""; 0]);
}

#[test]
fn a_node_keeps_no_other_nodes_key_of_a_secret() {
    let team = Team::new("vars-keys");
    let node = team.node(1);
    let keys = json!({"vars-keys-1": "mine-mine-mine", "vars-keys-2": "theirs-theirs"});
    team.plane.create(
        SECRETS,
        &json!({"metadata": {"name": team.name}, "stringData": keys}),
    );
    let file =
        json!({"path": "/etc/motd", "secretKeyRef": {"name": team.name, "key": "$(NODE_NAME)"}});
    team.put(json!({"vars": {}, "files": [file]}));
    node.pull();
    team.admin(&["wait", team.name]).ok();
    assert_eq!(node.motd(), "mine-mine-mine");
    assert!(!files_with("mine-mine-mine", &node.path("/var")).is_empty());
    assert!(files_with("theirs-theirs", &node.path("/")).is_empty());
}

#[test]
fn nodes_download_side_by_side_and_take_no_lease_until_they_have_the_file() {
    let team = Team::new("fetch");
    let nodes = [team.node(1), team.node(2)];
    team.put(
        json!({"files": [{"path": "/etc/motd", "content": "old"}], "rollout": {"maxParallel": 1}}),
    );
    let _watches = nodes.each_ref().map(Node::watch);
    team.admin(&["wait", "fetch"]).ok();
    wait_for("the Leases to be returned", || {
        team.lease_holders().is_empty()
    });

    let gate = Arc::new(Mutex::new(()));
    let closed = gate.lock().unwrap();
    let theirs = gate.clone();
    let web = Web::start(team.plane.enter(Web::listener), move |_, stream| {
        drop(theirs.lock());
        Web::send(stream, "200 OK", b"new")
    });
    team.put(
        json!({"files": [{"path": "/etc/motd", "url": web.url("/"), "sha256": sha256(b"new")}]}),
    );
    for node in &nodes {
        assert_mentions(
            &text(&node.await_phase("Pending")["message"]),
            &["download"],
        );
    }
    wait_for("both requests", || web.requests().len() == 2);
    assert_eq!(team.lease_holders(), [""; 0]);
    assert_eq!(nodes.each_ref().map(Node::motd), ["old"; 2]);
    drop(closed);
    team.admin(&["wait", "fetch"]).ok();
    assert_eq!(nodes.each_ref().map(Node::motd), ["new"; 2]);
}
