//! Checks what the fleet promises, by the files on the nodes and the starts of their kubelets.

use super::api::Api;
use super::history::{Harm, Limit, Role};
use super::node::FleetNode;
use crate::cluster::conditions::Verdict;
use crate::state::time::{Moment, Span};
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, BTreeSet};

/// A restart disturbs a node for this long: `minReadySeconds`, less the ticks of the clock.
const DISTURBANCE: Span = Span::seconds(8);

/// A node that was let in just before a halt lays the edit within this time.
const LAST_ENTRY: Span = Span::seconds(2);

pub struct Edit {
    pub harm: Harm,
    pub limit: Limit,
    /// The running nodes that have taken it.
    reached: BTreeSet<usize>,
    /// How often it has been given a new start, as by a retry or by another edit of its spec.
    pub tries: u32,
    halted_at: Option<Moment>,
    was_last_good: bool,
}

#[derive(Default)]
pub struct Witness {
    /// By their numbers, which are in their files.
    pub edits: Vec<Edit>,
    /// The edit that the cluster has of each Unit.
    pub desired: BTreeMap<Role, usize>,
    /// The most nodes that there have been.
    pub nodes: u32,
    /// How many were deleted, or were cut off for long enough to lose a turn.
    pub lost_nodes: u32,
    /// By node, the edits that it has laid now, and those that it has ever laid.
    laid: BTreeMap<(usize, Role), usize>,
    had: BTreeSet<(usize, usize)>,
    /// The nodes on which a Unit has been disabled.
    by_hand: BTreeSet<usize>,
    /// The edits that a node's kubelet has stayed up with.
    has_run: BTreeSet<(usize, usize)>,
    /// By node, when a change last restarted its kubelet, and whether it is of the control plane.
    restarts: BTreeMap<usize, (Moment, bool)>,
}

pub fn number_in(text: &str) -> Option<usize> {
    text.split_once('#')?.1.parse().ok()
}

impl Edit {
    pub fn try_again(&mut self) {
        self.tries += 1;
        self.halted_at = None;
    }
}

impl Limit {
    fn of(self, nodes: u32) -> u32 {
        match self {
            Self::Default => nodes.div_ceil(10),
            Self::Nodes(count) => count,
            Self::Percent(share) => (nodes * share).div_ceil(100),
        }
    }
}

impl Witness {
    pub fn note_edit(&mut self, role: Role, harm: Harm, limit: Limit) -> usize {
        self.desired.insert(role, self.edits.len());
        self.edits.push(Edit {
            harm,
            limit,
            reached: BTreeSet::new(),
            tries: 1,
            halted_at: None,
            was_last_good: false,
        });
        self.edits.len() - 1
    }

    /// A node that was alone has kept no turn through its probation, so the next is a first too.
    pub fn note_join(&mut self, api: &Api) {
        for (role, number) in &self.desired {
            let status = api.published(role.name());
            let was_alone = status.is_some_and(|it| it.count.total == 1);
            self.edits[*number].tries += u32::from(was_alone);
        }
    }

    pub fn forget(&mut self, node: usize) {
        self.lost_nodes += 1;
        self.restarts.remove(&node);
    }

    /// For each moment at which the server may have been written to.
    pub fn watch_server(&mut self, api: &Api, now: Moment) {
        for (role, number) in &self.desired {
            let rollout = api.desired(role.name()).and_then(|it| it.rollout);
            let is_halted = rollout.is_some_and(|it| it.stage().halt().is_some());
            let edit = &mut self.edits[*number];
            // Only the operator ends a bad edit's halt, whatever the record says later.
            let stays = edit.harm != Harm::Harmless && edit.halted_at.is_some();
            edit.halted_at = (is_halted || stays).then(|| edit.halted_at.unwrap_or(now));
            let copy = &api.units[role.name()]["status"]["lastGoodSpec"];
            if let Some(copied) = copy["files"][0]["content"].as_str().and_then(number_in) {
                self.edits[copied].was_last_good = true;
            }
        }
    }

    /// For each moment of a node. One that `boots` restarts nothing.
    pub fn watch(&mut self, node: &FleetNode, boots: bool, now: Moment) -> Result<()> {
        for number in node.configs.iter().filter_map(|text| number_in(text)) {
            if self.edits[number].harm == Harm::Fails && self.had.insert((node.number, number)) {
                self.note_arrival(node, number, boots, now)?;
            }
        }
        for role in Role::ALL {
            let found = node.world.read(role.path()).and_then(number_in);
            let before = match found {
                Some(number) => self.laid.insert((node.number, role), number),
                None => self.laid.remove(&(node.number, role)),
            };
            // What is done by hand takes no turn.
            if node.world.disabled.contains(role.name()) {
                self.by_hand.insert(node.number);
            }
            let Some(number) = found else {
                let was_harmless = before.is_some_and(|it| self.edits[it].harm == Harm::Harmless);
                if was_harmless && !boots && node.world.status(role.name()) == "gone" {
                    self.note_restart(node, now)?;
                }
                continue;
            };
            if now >= node.started_at + DISTURBANCE {
                self.has_run.insert((node.number, number));
            }
            let is_way_back = before.is_none() && self.edits[number].was_last_good;
            if self.had.insert((node.number, number)) && !is_way_back {
                self.note_arrival(node, number, boots, now)?;
            }
        }
        Ok(())
    }

    fn note_arrival(
        &mut self,
        node: &FleetNode,
        number: usize,
        boots: bool,
        now: Moment,
    ) -> Result<()> {
        let name = &node.name;
        let edit = &mut self.edits[number];
        let is_late = edit.halted_at.is_some_and(|at| now > at + LAST_ENTRY);
        ensure!(
            !is_late || node.world.is_offline,
            "a halt: edit {number} has halted, and reaches {name}"
        );
        if boots {
            return Ok(());
        }
        edit.reached.insert(node.number);
        let most = match edit.limit {
            Limit::Default => 1,
            limit => limit.of(self.nodes),
        };
        ensure!(
            edit.harm == Harm::Harmless
                || edit.reached.len() as u32 <= most * edit.tries + self.lost_nodes,
            "a bad edit: edit {number} has reached the nodes {:?}",
            edit.reached
        );
        self.note_restart(node, now)
    }

    fn note_restart(&mut self, node: &FleetNode, now: Moment) -> Result<()> {
        self.restarts.retain(|_, (at, _)| now < *at + DISTURBANCE);
        self.restarts
            .insert(node.number, (now, node.is_control_plane()));
        let limits = self.edits.iter().map(|edit| edit.limit.of(self.nodes));
        let of_control_plane = self.restarts.values().filter(|(_, is_it)| *is_it);
        ensure!(
            self.restarts.len() as u32 <= limits.max().unwrap_or(1)
                && of_control_plane.count() <= 1,
            "the limit: kubelet restarts on the nodes {:?} at once",
            self.restarts.keys()
        );
        Ok(())
    }

    /// For the end of each count.
    pub fn check_conditions(&self, api: &Api, nodes: &[FleetNode]) -> Result<()> {
        for (role, number) in &self.desired {
            let count = api.published(role.name()).unwrap().count;
            let spec = api.desired(role.name()).unwrap().unit.spec.parse()?;
            for node in nodes
                .iter()
                .filter(|_| count.verdict == Some(Verdict::Ready))
            {
                let has_it = self.has_run.contains(&(node.number, *number));
                ensure!(
                    has_it
                        || self.by_hand.contains(&node.number)
                        || !spec.selector.matches(&node.labels()),
                    "Ready: {} is Ready, and {} has not run with it",
                    role.name(),
                    node.name
                );
            }
        }
        let bad = self
            .edits
            .iter()
            .position(|it| it.was_last_good && it.harm != Harm::Harmless);
        ensure!(
            bad.is_none(),
            "proof: the bad edit {bad:?} is the last good spec"
        );
        Ok(())
    }

    /// For a cluster in which the faults have stopped, and each Unit is harmless.
    pub fn check_outcome(&self, api: &Api, nodes: &[FleetNode]) -> Result<()> {
        for role in Role::ALL {
            let name = role.name();
            let spec = api.desired(name).map(|it| it.unit.spec.parse().unwrap());
            for node in nodes {
                let is_selected = spec
                    .as_ref()
                    .is_some_and(|it| it.selector.matches(&node.labels()));
                ensure!(
                    self.laid.get(&(node.number, role))
                        == self.desired.get(&role).filter(|_| is_selected),
                    "an end: {} says of {name}: {}",
                    node.name,
                    node.world.status(name)
                );
            }
            if let Some(status) = api.published(name) {
                let message = &status.count.message;
                ensure!(status.count.is_ready(), "an end: {name}: {message}");
                let is_copied = self.edits[self.desired[&role]].was_last_good;
                ensure!(
                    is_copied || status.count.total == 0,
                    "an end: {name} is not proven"
                );
            }
        }
        let holders = api.leases.values().map(|lease| &lease.terms.holder.node);
        let alive = Vec::from_iter(holders.filter(|holder| api.nodes.contains_key(*holder)));
        ensure!(alive.is_empty(), "an end: {alive:?} keep their turns");
        Ok(())
    }
}
