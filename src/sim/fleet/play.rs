//! Plays a history on a cluster, and then ends its faults and mends its Units.

use super::api::Api;
use super::history::{Event, Harm, Limit, Role, random};
use super::node::{FleetNode, Link};
use super::promises::Witness;
use crate::sim::search::{Outcome, hunt};
use crate::state::time::{Moment, SECOND};
use crate::unit::RETRY;
use anyhow::{Result, bail};
use fastrand::Rng;
use serde_json::json;
use std::cell::RefCell;

const HISTORIES: usize = 150;

/// Twenty nodes take a minute at most for each of two Units.
const MOST_SECONDS: u32 = 3600;

struct Play {
    api: RefCell<Api>,
    nodes: Vec<FleetNode>,
    witness: Witness,
    now: Moment,
    dice: Rng,
    loses_replies: bool,
    /// The server's version at the last count.
    counted: u64,
    steps: usize,
    trace: Vec<String>,
}

impl Play {
    fn new() -> Self {
        Self {
            api: RefCell::default(),
            nodes: Vec::new(),
            witness: Witness::default(),
            now: Moment::START + SECOND,
            dice: Rng::with_seed(0),
            loses_replies: false,
            counted: 0,
            steps: 0,
            trace: Vec::new(),
        }
    }

    fn run(&mut self, nodes: usize, events: &[Event]) -> Result<()> {
        self.happen(Event::Edit(Role::Config, Harm::Harmless, Limit::Default))?;
        for _ in 0..nodes {
            self.happen(Event::Join)?;
        }
        self.come_to_rest()?;
        for event in events {
            self.happen(*event)?;
        }
        self.happen(Event::Heal)?;
        for (role, number) in self.witness.desired.clone() {
            self.happen(Event::Resume(role))?;
            let edit = &self.witness.edits[number];
            if edit.harm != Harm::Harmless {
                self.happen(Event::Edit(role, Harm::Harmless, edit.limit))?;
            } else if self.witness.lost_nodes >= 2 {
                // Two holders that vanish halt a good edit too.
                self.come_to_rest()?;
                self.happen(Event::Retry(role))?;
            }
        }
        self.come_to_rest()?;
        self.witness.check_outcome(&self.api.borrow(), &self.nodes)
    }

    fn note(&mut self, line: String) {
        self.trace
            .push(format!("{:5} {line}", self.now.0 / SECOND.0));
    }

    fn happen(&mut self, event: Event) -> Result<()> {
        self.steps += 1;
        self.note(format!("> {event:?}"));
        let first_turn = self.api.get_mut().leases.values().next();
        let holder = first_turn.map(|lease| number_of(&lease.terms.holder.node));
        match event {
            Event::Wait(seconds) => (0..=seconds).try_for_each(|_| self.tick())?,
            Event::Edit(role, harm, limit) => self.edit(role, harm, limit),
            Event::Pause(role) => self.set(role, "paused", json!(true)),
            Event::Resume(role) => self.set(role, "paused", json!(null)),
            Event::Narrow(role) => {
                self.set(
                    role,
                    "nodeLabelSelector",
                    json!({"matchLabels": {"even": "true"}}),
                );
                self.try_again(role);
            }
            Event::Retry(role) => {
                let mark = json!({RETRY: self.steps.to_string()});
                let annotate =
                    |unit: &mut serde_json::Value| unit["metadata"]["annotations"] = mark;
                self.api.get_mut().edit(role.name(), annotate);
                self.try_again(role);
            }
            Event::Delete(role) => {
                self.witness.desired.remove(&role);
                self.api.get_mut().delete(role.name());
            }
            Event::DisableOnHolder(role) => self.each(holder, |node| node.disable(Some(role))),
            Event::Join => {
                self.witness.note_join(self.api.get_mut());
                self.nodes.push(FleetNode::new(self.witness.nodes as usize));
                self.witness.nodes += 1;
                self.reboot(self.witness.nodes as usize - 1)?;
            }
            Event::Reboot(number) => self.reboot(number)?,
            Event::Restart(number) => self.each(Some(number), FleetNode::restart_watch),
            Event::DeleteNode(number) => self.delete_node(Some(number)),
            Event::DeleteHolder => self.delete_node(holder),
            Event::DeleteFailed(role) => {
                let desired = self.api.get_mut().desired(role.name());
                let failures = desired.and_then(|it| it.rollout).map(|it| it.failures);
                let first = failures.iter().flatten().next();
                self.delete_node(first.map(|it| number_of(&it.node)));
            }
            Event::Lag(number) => self.each(Some(number), |node| node.link = Link::Lagging),
            Event::CutOff(number) => self.each(Some(number), |node| node.link = Link::Down),
            Event::CutOffHolder => self.each(holder, |node| node.link = Link::Down),
            Event::Outage => self
                .nodes
                .iter_mut()
                .for_each(|node| node.link = Link::Down),
            Event::LoseReplies => self.loses_replies = true,
            Event::Heal => {
                self.nodes
                    .iter_mut()
                    .for_each(|node| node.link = Link::Well);
                self.nodes.iter_mut().for_each(|node| node.disable(None));
                self.loses_replies = false;
            }
        }
        self.witness.watch_server(self.api.get_mut(), self.now);
        Ok(())
    }

    fn each(&mut self, number: Option<usize>, act: impl Fn(&mut FleetNode)) {
        let nodes = self.nodes.iter_mut();
        nodes
            .filter(|node| Some(node.number) == number)
            .for_each(act);
    }

    fn edit(&mut self, role: Role, harm: Harm, limit: Limit) {
        let number = self.witness.note_edit(role, harm, limit);
        let word = match harm {
            Harm::Harmless => "fine",
            Harm::Fails => "bad",
            Harm::DiesLate => "late",
        };
        let rollout = match limit {
            Limit::Default => json!(null),
            Limit::Nodes(count) => json!({"maxParallel": count}),
            Limit::Percent(share) => json!({"maxParallel": format!("{share}%")}),
        };
        self.api.get_mut().create(role.name());
        let file = json!({"path": role.path(), "content": format!("{word}#{number}")});
        self.set(role, "files", json!([file]));
        self.set(role, "restart", json!(["kubelet.service"]));
        self.set(role, "rollout", rollout);
    }

    /// Null removes the field.
    fn set(&mut self, role: Role, field: &str, value: serde_json::Value) {
        self.api.get_mut().edit(role.name(), |unit| {
            unit["spec"][field] = value;
            let fields = unit["spec"].as_object_mut().unwrap();
            fields.retain(|_, value| !value.is_null());
        });
    }

    fn try_again(&mut self, role: Role) {
        if let Some(number) = self.witness.desired.get(&role) {
            self.witness.edits[*number].try_again();
        }
    }

    fn reboot(&mut self, number: usize) -> Result<()> {
        let api = self.api.get_mut();
        let Some(node) = self.nodes.iter_mut().find(|node| node.number == number) else {
            return Ok(());
        };
        node.reboot(api, self.now);
        let metadata = json!({"name": node.name, "labels": node.labels()});
        let status = json!({"nodeInfo": {"bootID": node.boot.to_string()}});
        let object = json!({"metadata": metadata, "status": status});
        api.nodes.insert(node.name.clone(), object);
        api.version += 1;
        self.witness.watch(node, true, self.now)
    }

    fn delete_node(&mut self, number: Option<usize>) {
        let Some(number) = number else { return };
        let api = self.api.get_mut();
        self.nodes.retain(|node| node.number != number);
        api.nodes.remove(&format!("n{number}"));
        api.reports.remove(&format!("n{number}"));
        api.version += 1;
        self.witness.forget(number);
    }

    /// A second.
    fn tick(&mut self) -> Result<()> {
        self.now += SECOND;
        let mut order = Vec::from_iter(0..self.nodes.len());
        self.dice.shuffle(&mut order);
        for index in order {
            let node = &mut self.nodes[index];
            let writes = self.api.borrow().unit_writes;
            let before = Role::ALL.map(|role| node.world.read(role.path()).map(str::to_owned));
            if node.advance(&self.api, self.loses_replies, self.now, &mut self.dice) {
                self.steps += 1;
            }
            if self.api.borrow().unit_writes != writes {
                self.witness.watch_server(&self.api.borrow(), self.now);
            }
            let after = Role::ALL.map(|role| node.world.read(role.path()).map(str::to_owned));
            if after != before {
                let line = format!("{} has {after:?}", node.name);
                self.note(line);
            }
            self.witness.watch(&self.nodes[index], false, self.now)?;
        }
        let api = self.api.get_mut();
        let has_counter = self.nodes.iter().any(|node| node.link == Link::Well);
        let is_due = (self.now.0 / SECOND.0).is_multiple_of(if api.version == self.counted {
            60
        } else {
            3
        });
        if has_counter && is_due {
            self.steps += 1;
            self.counted = api.version;
            api.count(self.now);
            self.witness.watch_server(api, self.now);
            self.witness.check_conditions(api, &self.nodes)?;
        }
        Ok(())
    }

    fn come_to_rest(&mut self) -> Result<()> {
        for _ in 0..MOST_SECONDS {
            self.tick()?;
            let api = self.api.get_mut();
            if self.nodes.is_empty() {
                api.count(self.now);
                return Ok(());
            }
            if api.version == self.counted && self.nodes.iter().all(FleetNode::is_at_rest) {
                return Ok(());
            }
        }
        let leases = &self.api.get_mut().leases;
        bail!("an end: the cluster never comes to rest, with {leases:?}")
    }
}

fn number_of(node: &str) -> usize {
    node[1..].parse().unwrap()
}

fn play(nodes: usize, events: &[Event]) -> Outcome {
    let mut play = Play::new();
    let fault = play.run(nodes, events).err();
    Outcome {
        steps: play.steps,
        fault: fault.map(|fault| {
            let trace = play.trace.join("\n");
            format!("{fault}\n    replay({nodes}, &{events:?});\n{trace}\n")
        }),
    }
}

#[track_caller]
pub fn replay(nodes: usize, events: &[Event]) {
    if let Some(story) = play(nodes, events).fault {
        panic!("{story}");
    }
}

#[test]
fn random_histories_of_a_cluster_keep_the_promises() {
    hunt(HISTORIES, random, play, Event::sooner);
}
