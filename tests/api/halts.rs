//! Turns by default, halts, holders that vanish, and when a revision is proven.
//!
//! The turns of kubelet are one pool for a cluster, so each test has its own.

use lab::{ControlPlane, Run, wait_for};
use serde_json::{Value, json};

use crate::node::Node;
use crate::team::{NODES, REPORTS, Team, assert_mentions, entry, text};
use crate::values::{CONFIG_MAPS, SECRETS, put_secret};

/// It restarts kubelet, and fails on a node that has a file at `/etc/NAME`.
fn for_kubelet(name: &str) -> Value {
    let files = json!([
        {"path": "/etc/motd", "content": name},
        {"path": format!("/etc/{name}/x"), "content": ""},
    ]);
    json!({"files": files, "restart": ["kubelet.service"]})
}

impl Node<'_> {
    fn message(&self) -> String {
        text(&entry(&self.apply().json(), self.team.name)["message"])
    }

    fn delete(&self) {
        self.team.delete(&format!("{NODES}/{}", self.name));
        self.team.delete(&format!("{REPORTS}/{}", self.name));
    }
}

impl Team<'_> {
    /// `wait`, the conditions and `status --cluster` all say so.
    #[track_caller]
    pub fn assert_stalled(&self, words: &[&str]) {
        wait_for(&format!("Stalled with {words:?}"), || {
            let status = self.status();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let stalled = conditions.find(|it| it["type"] == "Stalled" && it["status"] == "True");
            stalled.is_some_and(|it| words.iter().all(|word| text(&it["message"]).contains(word)))
        });
        for args in [&["wait", self.name][..], &["status", "--cluster"]] {
            let output = self.admin(args);
            assert_eq!(output.status, 1, "{output}");
            assert_mentions(&output.to_string(), words);
        }
    }

    fn await_last_good(&self, spec: &Value) {
        wait_for("the copy", || self.status()["lastGoodSpec"] == *spec);
    }
}

#[test]
fn a_bad_edit_for_kubelet_stops_at_the_first_node_whatever_happens_to_that() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "first");
    let nodes = Vec::from_iter((1..=4).map(|number| team.node(number)));
    for node in &nodes {
        node.give_certificate(&plane.node_certificate(&node.name));
        node.write(crate::node::TOKEN, "");
        node.write("/etc/bad", "");
    }
    let good = team.put(for_kubelet("good"))["spec"].clone();
    let mut watches = Vec::from_iter(nodes.iter().map(Node::watch));
    team.admin(&["wait", "first"]).ok();
    team.await_last_good(&good);

    let the_one_that_failed = || {
        let entries = || {
            nodes
                .iter()
                .map(|it| entry(&it.report()["status"], "first"))
        };
        let generation = team.get(&team.unit_path())["metadata"]["generation"].clone();
        wait_for("three nodes to stay out", || {
            let current = entries().filter(|it| it["generation"] == generation);
            let halted = current.filter(|it| text(&it["message"]).contains("has halted"));
            halted.count() == 3
        });
        let failures = team.status()["rollout"]["failures"].clone();
        assert_eq!(failures.as_array().unwrap().len(), 1, "{failures}");
        let name = &failures[0]["node"];
        nodes.iter().position(|it| it.name == *name).unwrap()
    };
    team.put(for_kubelet("bad"));
    let failed = the_one_that_failed();
    team.assert_stalled(&[&nodes[failed].name, "`bootunit retry first`"]);
    wait_for("the turn to end", || team.lease_holders().is_empty());

    team.put(json!({"paused": true}));
    nodes[(failed + 1) % 4].await_phase("Pending");
    team.put(json!({"paused": null}));
    assert_eq!(the_one_that_failed(), failed);
    let events = plane.get(&["events", "--field-selector=reason=Failed"]);
    assert_eq!(events["items"].as_array().unwrap().len(), 1);

    // The edit would do on this one, which has nothing in the way.
    let newcomer = team.node(5);
    assert_mentions(&newcomer.message(), &["has halted"]);
    assert_eq!(newcomer.motd(), "good");
    drop(watches.remove(failed));
    nodes[failed].delete();
    newcomer.forget_everything();
    assert_mentions(&newcomer.message(), &["has halted", &nodes[failed].name]);
    assert_eq!(newcomer.motd(), "good");

    for node in &nodes {
        std::fs::remove_file(node.path("/etc/bad")).unwrap();
    }
    team.admin(&["retry", "first"]).ok();
    let _watch = newcomer.watch();
    team.admin(&["wait", "first"]).ok();
    assert_eq!(newcomer.motd(), "bad");
}

#[test]
fn a_node_that_boots_in_a_halt_takes_nothing_if_it_has_no_other_revision() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "nothing");
    let [first, second] = [1, 2].map(|number| team.node(number));
    first.write("/etc/bad", "");
    team.put(for_kubelet("bad"));
    assert_eq!(first.apply().status, 1);
    assert_mentions(&second.message(), &["has halted", "nothing-1"]);
    assert_eq!(second.read("/etc/motd"), None);

    put_secret(&team, "old");
    let secret = json!({"path": "/etc/motd", "secretKeyRef": {"name": team.name, "key": "key"}});
    let good = team.put(json!({"files": [secret]}))["spec"].clone();
    second.pull();
    let _watch = first.watch();
    team.await_count("2/2", "Ready");
    team.await_last_good(&good);
    team.put(for_kubelet("bad"));
    team.delete(&format!("{SECRETS}/{}", team.name));
    team.assert_stalled(&["has halted"]);
    second.forget_everything();
    assert_mentions(&second.message(), &["has halted"]);
    assert_eq!(second.read("/etc/motd"), None);
}

#[test]
fn a_halt_ends_with_the_failing_nodes_own_value_or_when_it_is_good_there() {
    let team = Team::new("own-value");
    let [first, second] = [1, 2].map(|number| team.node(number));
    let map = format!("{CONFIG_MAPS}/{}", team.name);
    let data = json!({"own-value-1": "{}", "own-value-2": "{}"});
    let object = json!({"metadata": {"name": team.name}, "data": data});
    team.plane.create(CONFIG_MAPS, &object);
    let source = json!({"name": team.name, "key": "$(NODE_NAME)"});
    let file = json!({"path": "/etc/motd", "strategy": "MergeJson", "configMapKeyRef": source});
    // The third node never has it, so that it is never proven.
    let third = team.node(3);
    team.put(json!({"vars": {}, "files": [file], "rollout": {"maxParallel": 1}}));
    third.apply();
    first.pull();
    second.pull();

    let set = |node: &Node, value: &str| team.patch(&map, json!({"data": {&node.name: value}}));
    set(&first, "no JSON");
    assert_eq!(first.apply().status, 1);
    set(&second, r#"{"a": 1}"#);
    assert_mentions(&second.message(), &["has halted", "own-value-1"]);

    set(&first, r#"{"a": 1}"#);
    assert_eq!(second.message(), "");
    first.write("/etc/motd", "no JSON");
    assert_eq!(first.apply().status, 1);
    set(&second, r#"{"a": 2}"#);
    assert_mentions(&second.message(), &["has halted"]);
    first.write("/etc/motd", "{}");
    first.pull();
    assert_eq!(second.message(), "");
    assert_mentions(&second.motd(), &["2"]);
}

#[test]
fn a_holder_that_is_deleted_frees_its_turn_and_one_that_is_silent_stalls_the_unit() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "holder");
    let nodes = [1, 2, 3, 4].map(|number| team.node(number));
    team.put(for_kubelet("one"));
    for node in &nodes {
        node.configure(json!({"confirmTimeout": "1s"}));
        node.pull();
    }
    // No node may run this Job, and one that has a turn keeps it meanwhile.
    let mut stuck = for_kubelet("two");
    stuck["job"] = json!({"namespace": "default", "name": "missing"});
    stuck["minReadySeconds"] = json!(0);
    team.put(stuck);
    nodes[0].apply();
    assert_eq!(nodes[1].message(), "waits for its turn");
    assert_eq!(team.status()["rollout"]["failures"], Value::Null);

    nodes[0].delete();
    nodes[1].apply();
    assert_eq!(team.lease_holders(), ["holder-2"]);
    assert_eq!(nodes[1].motd(), "two");
    nodes[1].delete();
    nodes[2].apply();
    assert_mentions(&nodes[2].message(), &["holder-1, holder-2 were deleted"]);
    assert_eq!(nodes[2].motd(), "one");

    team.admin(&["retry", "holder"]).ok();
    nodes[2].apply();
    nodes[3].configure(json!({"deadline": "2s"}));
    let _watch = nodes[3].watch();
    team.assert_stalled(&["the turn of holder-3 has not ended", "retry holder"]);
    assert_eq!(nodes[3].motd(), "one");
    team.admin(&["retry", "holder"]).ok();
    nodes[3].await_motd("two");

    nodes[3].command(&["disable", "holder"]).run().ok();
    nodes[3].await_phase("Disabled");
    assert_eq!(team.lease_holders(), ["holder-4"]);
    team.put(json!({"job": null}));
    wait_for("the turn to end", || team.lease_holders().is_empty());
}

#[test]
fn a_revision_is_proven_without_the_nodes_that_are_down_and_then_never_halts() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "proven");
    let [counter, off, diskless] = [1, 2, 3].map(|number| team.node(number));
    team.register("never-reports");
    team.put(for_kubelet("old-key"));
    off.pull();
    let down =
        json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"status": {"conditions": [down]}});
    team.patch(&format!("{NODES}/{}/status", off.name), status);
    let revoked = team.put(for_kubelet("revoked"))["spec"].clone();
    let _watch = counter.watch();
    team.await_last_good(&revoked);

    let unlucky = team.node(4);
    unlucky.write("/etc/revoked", "");
    assert_eq!(unlucky.apply().status, 1);
    unlucky.delete();
    assert_eq!(diskless.message(), "");

    team.put(json!({"paused": true}));
    diskless.forget_everything();
    diskless.pull();
    assert_eq!(diskless.motd(), "revoked");

    counter.write("/etc/bad", "");
    let mut bad = for_kubelet("bad");
    bad["paused"] = Value::Null;
    team.put(bad);
    team.assert_stalled(&["has halted"]);
    diskless.forget_everything();
    diskless.pull();
    assert_eq!(diskless.motd(), "revoked");
}

#[test]
fn a_mistyped_selector_moves_nothing_while_the_unit_is_paused() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "typo");
    let nodes = [1, 2].map(|number| team.node(number));
    let good = team.put(for_kubelet("good"))["spec"].clone();
    nodes[1].pull();
    let _watch = nodes[0].watch();
    // A node that has yet to report doesn't hold the copy up.
    team.await_count("2/2", "Ready");
    team.await_last_good(&good);

    let typo = json!({"matchLabels": {"team": "tpyo"}});
    team.put(json!({"paused": true, "nodeLabelSelector": typo}));
    nodes[1].pull();
    team.await_count("0/2", "Reconciling");
    nodes[0].await_phase("Pending");
    let overview = team.admin(&["status", "--cluster"]).ok();
    assert_mentions(&overview, &["remove /etc/motd on 2 nodes"]);
    nodes[1].forget_everything();
    nodes[1].command(&["apply", "--gate"]).run().ok();
    assert_eq!(nodes.each_ref().map(Node::motd), ["good"; 2]);

    team.put(json!({"paused": null, "nodeLabelSelector": typo}));
    assert_mentions(&team.await_count("0/1", "Reconciling"), &["typo-2"]);
    nodes[1].pull();
    team.await_count("0/0", "Ready");
    assert_eq!(nodes.each_ref().map(Node::motd), [""; 2]);
}

#[test]
fn a_limit_counts_the_nodes_where_an_edit_restarts_kubelet_and_the_others_together() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "both");
    let [vital, plain, last] = [1, 2, 3].map(|number| team.node(number));
    let line = |text| json!([{"path": "/etc/motd", "content": text, "strategy": "Append"}]);
    let labels = json!({"flags": "yes"});
    for node in [&vital, &last] {
        let path = format!("{NODES}/{}", node.name);
        team.patch(&path, json!({"metadata": {"labels": labels}}));
    }
    let flags = json!({
        "files": line("flags"), "restart": ["kubelet.service"],
        "rollout": {"maxParallel": "100%"}, "nodeLabelSelector": {"matchLabels": labels},
    });
    team.put_named("flags", flags);
    team.put(json!({"files": line("one")}));
    for node in [&vital, &plain, &last] {
        node.pull();
    }

    // A node keeps its turn while the Job is missing.
    let job = json!({"namespace": "default", "name": "missing"});
    team.put(json!({"files": line("two"), "job": job, "rollout": {"maxParallel": 1}}));
    vital.apply();
    assert_mentions(&vital.motd(), &["two"]);
    assert_eq!(plain.message(), "waits for its turn");

    vital.delete();
    plain.apply();
    assert_mentions(&plain.motd(), &["two"]);
    assert_eq!(last.message(), "waits for its turn");
}
