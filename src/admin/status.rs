//! `bootunit status --cluster`: each Unit on each node.

use super::fleet::{self, Desired, Member, UnitOnNode};
use super::soon;
use crate::kube::{Client, paths};
use anyhow::Result;
use serde::Serialize;

#[derive(Serialize)]
pub struct Overview {
    pub nodes: Vec<NodeOverview>,
    /// The Units that select no node.
    pub unselected: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeOverview {
    /// The name of the report.
    pub node: String,
    pub reported: bool,
    boot_id: String,
    version: String,
    pub units: Vec<UnitOnNode>,
}

impl Overview {
    pub fn failed(&self) -> bool {
        let mut units = self.nodes.iter().flat_map(|node| &node.units);
        units.any(|unit| unit.phase.is_failure())
    }
}

pub fn status(client: &Client) -> Result<Overview> {
    let members = fleet::members(client)?;
    let mut units = Vec::new();
    for unit in client.list(paths::UNITS, soon())?.items {
        units.push(Desired::resolve(client, unit)?);
    }
    let nodes = members.iter().map(|it| overview(it, &units)).collect();
    let selects_none = |unit: &&Desired| members.iter().all(|it| it.state(unit).is_none());
    let unselected = units.iter().filter(selects_none);
    let unselected = unselected.map(|it| it.unit.name.clone()).collect();
    Ok(Overview { nodes, unselected })
}

fn overview(member: &Member, desired: &[Desired]) -> NodeOverview {
    let mut units = Vec::from_iter(desired.iter().filter_map(|unit| member.state(unit)));
    // What only the node knows of: its local Units, and those that it has yet to take back.
    for entry in member.entries() {
        if units.iter().all(|unit| unit.name != entry.name) {
            let is_local = entry.uid.is_empty();
            let note = if is_local { "local" } else { "to be removed" };
            units.push(UnitOnNode {
                message: format!("({note}) {}", entry.message).trim_end().to_owned(),
                ..entry.into()
            });
        }
    }
    units.sort_by(|a, b| a.name.cmp(&b.name));
    let status = member.report.as_ref().map(|report| &report.status);
    NodeOverview {
        node: member.name.clone(),
        reported: status.is_some(),
        boot_id: status.map(|it| it.boot_id.clone()).unwrap_or_default(),
        version: status.map(|it| it.version.clone()).unwrap_or_default(),
        units,
    }
}
