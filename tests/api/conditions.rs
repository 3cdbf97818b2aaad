//! A Unit's conditions, as kubectl and Argo CD read them, and the node that counts for them.
//!
//! One node counts for a whole cluster, so each test has its own.

use lab::{ControlPlane, Process, Run, wait_for, wait_for_some};
use serde_json::{Value, json};

use crate::node::Node;
use crate::tap::{Request, Tap};
use crate::team::{NODES, Team, assert_mentions, text};
use crate::values::{from_secret, put_secret};

impl Team<'_> {
    pub fn status(&self) -> Value {
        self.get(&self.unit_path())["status"].clone()
    }

    /// Waits until the main Unit's current generation has this figure and condition. Returns its message.
    #[track_caller]
    pub fn await_count(&self, figure: &str, condition: &str) -> String {
        let mut last = Value::Null;
        wait_for_some(&format!("{figure} and {condition}"), || {
            let unit = self.get(&self.unit_path());
            let status = &unit["status"];
            if std::mem::replace(&mut last, status.clone()) != *status {
                println!("the status is {status}");
            }
            let mut all = status["conditions"].as_array()?.iter();
            let found = all.find(|it| it["type"] == condition && it["status"] == "True")?;
            let is_current = status["observedGeneration"] == unit["metadata"]["generation"];
            (is_current && status["ready"] == figure).then(|| text(&found["message"]))
        })
    }

    fn kubectl_wait(&self, timeout: &str) -> bool {
        let unit = format!("unit/{}", self.name);
        let timeout = format!("--timeout={timeout}");
        let wait = ["wait", "--for=condition=Ready", &unit, &timeout];
        self.plane.kubectl(&wait).success()
    }

    /// What Argo CD's check makes of the main Unit, in the version of Lua that Argo CD has.
    fn health(&self) -> String {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/argocd/health.lua");
        let unit = lua(&self.get(&self.unit_path()));
        let program = format!("obj = {unit}; print(dofile({script:?}).status)");
        self.plane
            .command("lua5.1")
            .args(["-e", &program])
            .run()
            .ok()
    }
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            let entry = |(key, value)| format!("[{key:?}]={}", lua(value));
            table(fields.iter().map(entry).collect())
        }
        plain => plain.to_string(),
    }
}

/// The times of counting are measured in `deadline`s.
fn brisk<'a>(team: &Team<'a>, number: usize) -> Node<'a> {
    let node = team.node(number);
    node.configure(json!({"deadline": "2s"}));
    node
}

fn kill_the_counter(team: &Team, running: &mut Vec<(&Node, Process)>) -> String {
    let counter = text(&team.status()["counter"]["node"]);
    let before = running.len();
    running.retain(|(node, _)| node.name != counter);
    assert_eq!(running.len(), before - 1);
    counter
}

#[test]
fn only_a_generation_that_is_good_on_every_node_is_ready() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "ready");
    let [first, second] = [1, 2].map(|number| team.node(number));
    team.say("one");
    assert_eq!(
        team.status(),
        json!({"observedGeneration": -1, "rollout": {}})
    );
    assert!(!team.kubectl_wait("0"));
    assert_eq!(team.health(), "Progressing");

    let counter = first.watch();
    assert_mentions(
        &team.await_count("1/2", "Reconciling"),
        &["ready-2", "no report"],
    );
    assert!(!team.kubectl_wait("0"));
    second.pull();
    assert!(team.kubectl_wait("2m"));
    assert_eq!(team.health(), "Healthy");
    let table = plane.kubectl(&["get", "units"]).ok();
    let words = Vec::from_iter(table.lines().flat_map(|it| it.split_whitespace().take(3)));
    assert_eq!(words, ["NAME", "READY", "STATE", "ready", "2/2", "Ready"]);

    drop(counter);
    second.write("/etc/taken", "");
    team.put(crate::team::file("/etc/taken/x", "two"));
    assert_eq!(team.status()["conditions"][0]["status"], "True");
    assert!(!team.kubectl_wait("0"));
    assert_eq!(team.health(), "Progressing");

    let _watches = [&first, &second].map(Node::watch);
    assert_mentions(
        &team.await_count("1/2", "Stalled"),
        &["failed on ready-2", "/etc/taken"],
    );
    assert!(!team.kubectl_wait("0"));
    assert_eq!(team.health(), "Degraded");

    team.put(json!({"paused": true, "files": [{"path": "/etc/other", "content": ""}]}));
    team.await_count("0/2", "Reconciling");
    assert_eq!(team.health(), "Suspended");

    team.put(json!({"paused": null, "nodeLabelSelector": {"matchLabels": {"team": "none"}}}));
    assert_eq!(team.await_count("0/0", "Ready"), "it selects no node");
}

#[test]
fn the_count_outlives_its_counter_and_follows_nodes_and_secrets() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "heir");
    let nodes = [1, 2, 3].map(|number| brisk(&team, number));
    let mut running = Vec::from_iter(nodes.iter().map(|node| (node, node.watch())));
    put_secret(&team, "one");
    team.put(from_secret(&team));
    team.await_count("3/3", "Ready");

    // The others see that the status is of another revision than theirs.
    let dead = kill_the_counter(&team, &mut running);
    put_secret(&team, "two");
    assert_mentions(&team.await_count("2/3", "Reconciling"), &[&dead]);
    team.delete(&format!("{NODES}/{dead}"));
    team.delete(&format!("{}/{dead}", crate::team::REPORTS));
    team.await_count("2/2", "Ready");

    // Nothing on the last node tells it of this.
    kill_the_counter(&team, &mut running);
    let newcomer = team.node(4);
    assert_mentions(&team.await_count("2/3", "Reconciling"), &["heir-4"]);
    newcomer.pull();
    team.await_count("3/3", "Ready");
    assert_eq!(team.status()["counter"]["node"], running[0].0.name);
}

#[test]
fn a_rollout_over_twelve_nodes_takes_few_writes_and_then_none() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "dozen");
    let tap = Tap::new(&plane);
    let nodes = Vec::from_iter((1..=12).map(|number| team.node(number)));
    nodes[0].configure(json!({"server": tap.url, "deadline": "2s"}));
    team.say("one");
    let _watch = nodes[0].watch();
    let counts = |request: &Request| {
        request
            .path
            .starts_with(&format!("{}?", crate::team::REPORTS))
    };
    for node in &nodes[1..] {
        tap.await_more(1, counts);
        node.pull();
    }
    team.await_count("12/12", "Ready");
    let writes = tap.count(Request::publishes_a_count);
    assert!((3..=10).contains(&writes), "{writes}");

    let version = || team.get(&team.unit_path())["metadata"]["resourceVersion"].clone();
    let before = (version(), tap.count(Request::writes));
    tap.await_more(2, counts);
    assert_eq!((version(), tap.count(Request::writes)), before);
}

#[test]
fn a_node_counts_nothing_for_a_crd_that_has_no_conditions() {
    let plane = ControlPlane::start();
    let team = Team::alone(&plane, "elder");
    let crd =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/units.core.systemd.warmmetal.tech";
    let mut older = team.get(crd);
    let schema = &mut older["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let string = json!({"type": "string"});
    schema["properties"]["status"] =
        json!({"type": "object", "properties": {"execTimestamp": string, "error": string}});
    schema["x-kubernetes-validations"].take();
    assert_eq!(plane.request("PUT", crd, Some(&older)).0, 200);
    team.say("one");
    wait_for("the older CRD", || team.status().is_null());

    let node = team.node(1);
    let tap = Tap::before(&node);
    node.configure(json!({"deadline": "1s"}));
    let _watch = node.watch();
    node.await_phase("Applied");
    tap.await_more(1, Request::watches_units);
    assert_eq!(tap.count(Request::publishes_a_count), 0);

    plane.install();
    team.await_count("1/1", "Ready");
}
