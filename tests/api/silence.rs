//! Connections that die with no word. The nodes' `deadline` is a minute, so whatever waits for a
//! multiple of that outlasts the tests' patience.

use lab::{ControlPlane, Process, Relay, Run, wait_for};
use serde_json::json;

use crate::node::Node;
use crate::tap::{Fault, Request, Tap};
use crate::team::{NODES, REPORTS, Team, file};
use crate::values::{CONFIG_MAPS, put_secret};

/// Drops, from now on, all that is sent to `watch` on the connections that it has open.
fn drop_packets(plane: &ControlPlane, watch: &mut Process) {
    let ip = |line: &str| plane.command("ip").args(line.split(' ')).run().ok();
    // The rule that delivers to the loopback comes first, until it is moved.
    ip("rule add pref 100 table local");
    ip("rule del pref 0");
    let sockets = plane.command("ss").arg("-Htnp").run().ok();
    let owner = format!("pid={},", watch.id());
    let ours = sockets.lines().filter(|it| it.contains(&owner));
    let addresses = Vec::from_iter(ours.filter_map(|it| it.split_whitespace().nth(3)));
    assert!(!addresses.is_empty(), "{sockets}");
    for address in addresses {
        let (_, port) = address.rsplit_once(':').unwrap();
        ip(&format!(
            "rule add pref 10 ipproto tcp dport {port} blackhole"
        ));
    }
}

/// Lets `kill` at the connections of a node that is at rest, and then changes all that it watches.
fn assert_every_change_arrives(team: &Team, node: &Node, kill: impl FnOnce(&mut Process)) {
    let of_team = json!({"name": team.name, "key": "key"});
    let spec = |content: &str| {
        json!({"files": [
            {"path": "/etc/motd", "content": content},
            {"path": "/etc/secret", "secretKeyRef": of_team},
            {"path": "/etc/map", "configMapKeyRef": of_team},
        ]})
    };
    put_secret(team, "before");
    let map = json!({"metadata": {"name": team.name}, "data": {"key": "before"}});
    team.plane.create(CONFIG_MAPS, &map);
    team.put(spec("before"));
    node.pull();
    let mut watch = node.watch();
    team.await_count("1/1", "Ready");

    kill(&mut watch);
    team.put(spec("after"));
    put_secret(team, "after");
    let map = format!("{CONFIG_MAPS}/{}", team.name);
    team.patch(&map, json!({"data": {"key": "after"}}));
    let labels = json!({"disk": "ssd"});
    let mut labelled = file("/etc/labelled", "after");
    labelled["nodeLabelSelector"] = json!({"matchLabels": labels});
    team.put_named("labelled", labelled);
    let own = format!("{NODES}/{}", node.name);
    team.patch(&own, json!({"metadata": {"labels": labels}}));
    for path in ["/etc/motd", "/etc/secret", "/etc/map", "/etc/labelled"] {
        wait_for(path, || node.read(path).as_deref() == Some("after"));
    }
    node.await_phase("Applied");
}

#[test]
fn every_change_arrives_when_the_open_connections_lose_their_packets() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "dropped");
    assert_every_change_arrives(&team, &team.node(1), |watch| drop_packets(&plane, watch));
}

#[test]
fn every_change_arrives_when_a_balancer_acknowledges_and_passes_nothing_on() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "balanced");
    let node = team.node(1);
    plane.enter(|| {
        let relay = Relay::start(plane.port());
        node.configure(json!({"server": relay.address.to_string()}));
        assert_every_change_arrives(&team, &node, |_| relay.freeze());
    });
}

#[test]
fn a_write_whose_answer_is_dropped_is_made_again() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "unanswered");
    let node = team.node(1);
    let tap = Tap::before(&node);
    let reports = |request: &Request| request.writes() && request.path.starts_with(REPORTS);
    tap.once(reports, Fault::Silence);
    team.say("reported");
    let mut watch = node.watch();
    wait_for("the report to be sent", || tap.count(reports) > 0);
    drop_packets(&plane, &mut watch);
    node.await_phase("Applied");
}

#[test]
fn a_read_before_a_turn_that_gets_no_answer_holds_no_edit_up() {
    let team = Team::new("unheard");
    let node = team.node(1);
    let tap = Tap::before(&node);
    team.say("before");
    team.put(json!({"rollout": {"maxParallel": 1}}));
    let _watch = node.watch();
    node.await_phase("Applied");
    let reads_it = |request: &Request| !request.writes() && request.path.ends_with("/unheard");
    let reads = tap.count(reads_it);
    tap.once(reads_it, Fault::Silence);
    team.say("after");
    node.await_motd("after");
    assert!(tap.count(reads_it) >= reads + 2);
}

#[test]
fn watches_that_stay_silent_are_given_up_and_the_node_says_why() {
    let team = Team::new("hushed");
    let node = team.synced_node();
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "5s"}));
    let watch = node.watch();
    wait_for("a watch", || tap.count(Request::watches_units) > 0);
    tap.script(|_| Some(Fault::Silence));
    tap.freeze_watches();
    wait_for("the cause", || {
        watch
            .stderr()
            .contains("not following the API server: timed out")
    });
    tap.script(|_| None);
    team.say("heard");
    node.await_motd("heard");
}
