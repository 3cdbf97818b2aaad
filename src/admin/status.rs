//! `bootunit status --cluster`: each Unit on each node.

use super::fleet::{self, Member, Standing, Wanted};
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
    pub units: Vec<Standing>,
}

impl Overview {
    pub fn failed(&self) -> bool {
        let mut units = self.nodes.iter().flat_map(|node| &node.units);
        units.any(|unit| unit.phase.is_failure())
    }
}

pub fn status(client: &Client) -> Result<Overview> {
    let members = fleet::members(client)?;
    let units = client.list(paths::UNITS, soon())?.items.into_iter();
    let units = units
        .map(|unit| Wanted::resolve(client, unit))
        .collect::<Result<Vec<_>>>()?;
    let nodes: Vec<_> = members
        .iter()
        .map(|member| overview(member, &units))
        .collect();
    let unselected = units
        .iter()
        .filter(|unit| members.iter().all(|member| member.standing(unit).is_none()));
    Ok(Overview {
        nodes,
        unselected: unselected.map(|wanted| wanted.unit.name.clone()).collect(),
    })
}

fn overview(member: &Member, wanted: &[Wanted]) -> NodeOverview {
    let mut units: Vec<_> = wanted
        .iter()
        .filter_map(|unit| member.standing(unit))
        .collect();
    // What only the node knows of: its local Units, and those that it has yet to take back.
    for entry in member.entries() {
        if units.iter().all(|unit| unit.name != entry.name) {
            let note = if entry.uid.is_empty() {
                "(local)"
            } else {
                "(to be removed)"
            };
            units.push(Standing {
                name: entry.name.clone(),
                phase: entry.phase,
                message: format!("{note} {}", entry.message).trim_end().to_owned(),
                good: entry.good,
            });
        }
    }
    units.sort_by(|a, b| a.name.cmp(&b.name));
    let status = member.report.as_ref().map(|report| &report.status);
    NodeOverview {
        node: member.name.clone(),
        reported: status.is_some(),
        boot_id: status
            .map(|status| status.boot_id.clone())
            .unwrap_or_default(),
        version: status
            .map(|status| status.version.clone())
            .unwrap_or_default(),
        units,
    }
}
