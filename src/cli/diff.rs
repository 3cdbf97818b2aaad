//! `bootunit diff`'s arguments and text.

use super::admin::{Cluster, read_units};
use super::{Format, Global, Usage, output};
use crate::admin::{self, AtOnce, Diff, OnNodes, UnitDiff};
use crate::unit::{Change, a_few, counted};
use anyhow::{Context, Result};
use std::path::PathBuf;

/// A file that differs from node to node is shown for this many.
const MOST_VERSIONS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file or directory of Units; - is standard input
    #[arg(short, long, value_name = "PATH", required = true)]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: Cluster,
}

/// Says whether nothing differs. As with `kubectl diff`, any error gives a status above 1.
pub fn run(arguments: Arguments, global: &Global) -> Result<bool> {
    let compare = || {
        let mut given = Vec::new();
        let local = read_units(&arguments.filename, true)?;
        for note in &local.overrides {
            log::warn!("{note}");
        }
        for (name, unit) in local.units {
            let spec = unit.manifest.spec.parse();
            spec.with_context(|| format!("{}: Unit {name}", unit.place()))?;
            given.push(unit.manifest);
        }
        let diff = admin::diff(&arguments.cluster.connect(global)?, given, local.values)?;
        arguments.format.print(&diff, text)?;
        Ok(diff.units.is_empty())
    };
    Ok(compare().map_err(Usage)?)
}

fn text(diff: &Diff) -> String {
    Vec::from_iter(diff.units.iter().map(of_unit)).join("\n")
}

fn of_unit(unit: &UnitDiff) -> String {
    let mut text = if unit.is_new {
        format!("Unit {} is new\n", unit.name)
    } else if unit.fields.is_empty() {
        format!("Unit {} no longer fails\n", unit.name)
    } else {
        format!("Unit {} differs in {}\n", unit.name, unit.fields.join(", "))
    };
    let mut say = |line: String| text += &output::indented(&line);
    if unit.is_new || !unit.fields.is_empty() {
        say(format!("selects {}", counted(unit.selected, "node")));
    }
    for (verb, names) in [
        ("gains", &unit.gained),
        ("loses", &unit.lost),
        ("is held back from", &unit.held_back),
        ("may change anything that it has on", &unit.diverged),
    ] {
        if !names.is_empty() {
            say(format!("{verb} {}", a_few(names)));
        }
    }
    for same in by_target(&unit.changes) {
        let count = same.iter().map(|it| it.nodes.len()).sum();
        for OnNodes { what, .. } in same.iter().take(1) {
            say(format!(
                "{} {} on {}",
                what.action,
                what.target,
                counted(count, "node")
            ));
        }
    }
    say(match unit.at_once {
        _ if unit.changes.is_empty() && unit.diverged.is_empty() => {
            "changes no file or service on a node".to_owned()
        }
        _ if unit.changes.is_empty() => "changes no file or service on another node".to_owned(),
        None => "reaches all of them at once".to_owned(),
        Some(AtOnce { first, then }) if first == then => {
            format!("reaches {} at a time", counted(first as usize, "node"))
        }
        Some(AtOnce { first, then }) => format!(
            "reaches {} first, and then {then} at a time",
            counted(first as usize, "node")
        ),
    });
    for OnNodes { what, nodes } in &unit.failures {
        say(format!(
            "Unit {} would fail on {}: {}",
            what.unit,
            a_few(nodes),
            what.message
        ));
    }
    for line in &unit.unknown {
        say(format!("note: {line}"));
    }
    text + &String::from_iter(by_target(&unit.changes).map(versions))
}

fn by_target(changes: &[OnNodes<Change>]) -> impl Iterator<Item = &[OnNodes<Change>]> {
    changes.chunk_by(|a, b| (&a.what.action, &a.what.target) == (&b.what.action, &b.what.target))
}

fn versions(same: &[OnNodes<Change>]) -> String {
    let mut text = String::new();
    for OnNodes { what, nodes } in same
        .iter()
        .take(MOST_VERSIONS)
        .filter(|it| !it.what.diff.is_empty())
    {
        text += "\n";
        if same.len() > 1 {
            text += &format!("On {}:\n", a_few(nodes));
        }
        text += &what.diff;
    }
    if let Some(more) = same.len().checked_sub(MOST_VERSIONS).filter(|it| *it > 0) {
        text += &format!("\nOther nodes have {more} more, which `-o json` gives.\n");
    }
    text
}
