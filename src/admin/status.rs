//! `bootunit status --cluster`: each Unit in sum, and on each node.

use super::{soon, units};
use crate::fleet::{self, ANOTHER_BOOT, Desired, Member, STAGED, Tally, UnitOnNode};
use crate::kube::Client;
use crate::unit::Phase;
use anyhow::{Result, ensure};
use serde::Serialize;

pub const NOT_READY: &str = "its Node is NotReady";

#[derive(Serialize)]
pub struct Overview {
    pub nodes: Vec<NodeOverview>,
    /// The Units that select no node.
    pub unselected: Vec<String>,
    pub units: Vec<UnitOverview>,
}

#[derive(Serialize)]
pub struct UnitOverview {
    pub name: String,
    pub good: usize,
    /// Leaves out the nodes where it is disabled.
    pub selected: usize,
    pub causes: String,
    #[serde(skip)]
    is_stalled: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeOverview {
    /// The name of the report.
    pub node: String,
    pub reported: bool,
    boot_id: String,
    pub version: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub not_ready: bool,
    /// It has booted since its report.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebooted: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub watch_stopped: bool,
    pub units: Vec<UnitOnNode>,
}

impl Overview {
    pub fn failed(&self) -> bool {
        let mut units = self.nodes.iter().flat_map(|node| &node.units);
        units.any(|unit| unit.phase.is_failure()) || self.units.iter().any(|unit| unit.is_stalled)
    }
}

/// It leaves out all but `unit` and `node`, where those are given.
pub fn status(client: &Client, unit: Option<&str>, node: Option<&str>) -> Result<Overview> {
    let mut members = fleet::members(client, soon())?;
    if let Some(node) = node {
        members.retain(|member| member.name == node || member.host() == node);
        ensure!(!members.is_empty(), "there is no Node or UnitReport {node}");
    }
    let is_shown = |name: &String| unit.is_none_or(|unit| unit == name);
    let mut units = units::matching(client, "")?;
    units.retain(|it| is_shown(&it.name));
    let units = Desired::resolve(client, units, soon())?;
    let mut nodes = Vec::from_iter(members.iter().map(|it| overview(it, &units)));
    if let Some(unit) = unit {
        nodes
            .iter_mut()
            .for_each(|node| node.units.retain(|it| is_shown(&it.name)));
        nodes.retain(|node| !node.units.is_empty());
        ensure!(
            !units.is_empty() || !nodes.is_empty(),
            "there is no Unit {unit}"
        );
    }
    let mut summaries = Vec::new();
    let mut unselected = Vec::new();
    for unit in &units {
        let is_unselected = members.iter().all(|member| member.state(unit).is_none());
        if !is_unselected || node.is_none() {
            summaries.push(summary(unit, &members));
            unselected.extend(is_unselected.then(|| unit.unit.name.clone()));
        }
    }
    Ok(Overview {
        nodes,
        unselected,
        units: summaries,
    })
}

fn summary(desired: &Desired, members: &[Member]) -> UnitOverview {
    let tally = Tally::of(desired, members);
    let causes = [&tally.failed, &tally.behind, &tally.disabled].into_iter();
    let causes = causes.filter(|it| !it.is_empty()).map(|it| it.to_string());
    let staged = desired.is_staged().then(|| STAGED.to_owned());
    let causes = Vec::from_iter(desired.obstacle().into_iter().chain(causes).chain(staged));
    UnitOverview {
        name: desired.unit.name.clone(),
        good: tally.good,
        selected: tally.total(),
        causes: if causes.is_empty() && tally.good == 0 {
            "selects no node".to_owned()
        } else {
            causes.join("; ")
        },
        is_stalled: tally.stall(desired).is_some(),
    }
}

fn overview(member: &Member, desired: &[Desired]) -> NodeOverview {
    let mut units = Vec::from_iter(desired.iter().filter_map(|unit| member.state(unit)));
    // What only the node knows of: its local Units, its orphans, and those that it has yet to take back.
    for entry in member.entries() {
        if units.iter().all(|unit| unit.name != entry.name) {
            let mut unit = UnitOnNode::from(entry);
            if member.has_rebooted() {
                unit.phase = Phase::Pending;
                unit.good = false;
                unit.message = ANOTHER_BOOT.into();
            }
            let note = if entry.uid.is_empty() {
                "only on the node"
            } else {
                "to be removed"
            };
            unit.message = format!("({note}) {}", unit.message).trim_end().to_owned();
            units.push(unit);
        }
    }
    units.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let status = member.report.as_ref().map(|report| &report.status);
    NodeOverview {
        node: member.name.clone(),
        reported: status.is_some(),
        boot_id: status.map(|it| it.boot_id.clone()).unwrap_or_default(),
        version: status.map(|it| it.version.clone()).unwrap_or_default(),
        not_ready: member.is_not_ready(),
        rebooted: member.has_rebooted(),
        watch_stopped: status.is_some_and(|it| it.watch_stopped),
        units,
    }
}
