//! `bootunit status --cluster`'s arguments and text.

use super::admin::{Cluster, unit};
use super::{Format, Global, output};
use crate::admin::{self, NOT_READY, NodeOverview, Overview};
use crate::fleet::{ANOTHER_BOOT, UnitOnNode, natural_order};
use crate::unit::{Change, Phase, counted};
use anyhow::Result;
use std::collections::BTreeMap;

#[derive(clap::Args)]
#[command(next_help_heading = "With --cluster")]
pub struct Scope {
    /// Show only this Unit, on each of its nodes
    #[arg(long, value_name = "NAME", value_parser = unit, requires = "cluster")]
    unit: Option<String>,
    /// Show only this node, with each of its Units
    #[arg(long, value_name = "NAME", requires = "cluster")]
    node: Option<String>,
    /// Show every Unit on every node, and not only what needs attention
    #[arg(long, requires = "cluster")]
    all: bool,
    #[command(flatten)]
    context: Cluster,
}

pub fn run(global: &Global, scope: Scope, format: Format) -> Result<bool> {
    let unit = scope.unit.as_deref();
    let node = scope.node.as_deref();
    let overview = admin::status(&scope.context.connect(global)?, unit, node)?;
    let everything = scope.all || unit.is_some() || node.is_some();
    format.print(&overview, |it| {
        let parts = [units(it), nodes(it, everything)].into_iter();
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n") + &details(it)
    })?;
    Ok(!overview.failed())
}

fn units(overview: &Overview) -> String {
    let mut units = Vec::from_iter(&overview.units);
    if units.is_empty() {
        return String::new();
    }
    units.sort_unstable_by(|a, b| natural_order(&a.name, &b.name));
    let mut rows = vec![["UNIT", "GOOD", "CAUSES"].map(str::to_owned)];
    for unit in units {
        let figure = format!("{}/{}", unit.good, unit.selected);
        rows.push([unit.name.clone(), figure, unit.causes.clone()]);
    }
    output::table(&rows)
}

fn nodes(overview: &Overview, everything: bool) -> String {
    let mut nodes = Vec::from_iter(&overview.nodes);
    nodes.sort_unstable_by(|a, b| natural_order(&a.node, &b.node));
    let mut rows = vec![["NODE", "UNIT", "PHASE", "MESSAGE"].map(str::to_owned)];
    for node in &nodes {
        let mut add = |cells: [&str; 4]| rows.push(cells.map(str::to_owned));
        let trouble = trouble(node);
        if let Some(trouble) =
            trouble.or((everything && node.units.is_empty()).then_some("no Units"))
        {
            add([&node.node, "-", "-", trouble]);
        }
        // One line says it all of a node whose report is missing or old.
        let is_current = node.reported && !node.rebooted;
        for unit in node
            .units
            .iter()
            .filter(|it| everything || (is_current && (!it.good || it.stopped)))
        {
            let phase = format!("{:?}", unit.phase);
            add([&node.node, &unit.name, &phase, &message(unit, node)]);
        }
    }
    match (rows.len(), nodes.len()) {
        (1, _) if everything => String::new(),
        (1, 1) => "The one node needs no attention.\n".to_owned(),
        (1, count) => format!("None of the {count} nodes needs attention.\n"),
        _ => output::table(&rows),
    }
}

fn trouble(node: &NodeOverview) -> Option<&'static str> {
    match node {
        NodeOverview {
            not_ready: true, ..
        } => Some(NOT_READY),
        NodeOverview {
            reported: false, ..
        } => Some("no report; is bootunit-watch running there?"),
        NodeOverview { rebooted: true, .. } => Some(ANOTHER_BOOT),
        NodeOverview {
            watch_stopped: true,
            ..
        } => Some("bootunit-watch was stopped there, so no edit arrives"),
        _ => None,
    }
}

fn message(unit: &UnitOnNode, node: &NodeOverview) -> String {
    let note = match unit.phase {
        Phase::Applied if node.not_ready => "(as last reported)",
        Phase::Applied if !unit.good => "(on trial)",
        _ => "",
    };
    format!("{note} {}", unit.message).trim().to_owned()
}

/// What the paused edits would do, and each different output of a failed revision.
fn details(overview: &Overview) -> String {
    let mut paused = BTreeMap::new();
    let mut logs = BTreeMap::new();
    for node in &overview.nodes {
        for unit in &node.units {
            for Change { action, target, .. } in &unit.changes {
                let changes: &mut BTreeMap<_, usize> = paused.entry(&unit.name).or_default();
                *changes.entry((target, action)).or_default() += 1;
            }
            if !unit.logs.is_empty() {
                logs.entry((&unit.name, &unit.logs)).or_insert(&node.node);
            }
        }
    }
    let mut text = String::new();
    for (unit, changes) in paused {
        text += &format!("\nThe paused edit of {unit} would:\n");
        for ((target, action), count) in changes {
            let nodes = counted(count, "node");
            text += &output::indented(&format!("{action} {target} on {nodes}"));
        }
    }
    for ((unit, logs), node) in logs.into_iter().take(5) {
        text += &format!("\nThe failed revision of {unit} said on {node}:\n");
        text += &output::indented(logs);
    }
    text
}
