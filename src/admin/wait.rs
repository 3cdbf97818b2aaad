//! `bootunit wait`: until a Unit's current revision is good on every node that it selects.

use super::fleet::{self, Desired, UnitOnNode};
use super::{Progress, poll, some_of, soon};
use crate::kube::{self, Client, paths};
use crate::unit::Phase;
use anyhow::{Context, Result, bail};
use std::time::Duration;

/// Returns what to tell the user.
pub fn wait(client: &Client, name: &str, timeout: Duration) -> Result<String> {
    let mut said = None;
    let progress = poll(timeout, || {
        // A Unit may restart the API server, but a server that never answered is a mistake.
        let progress = match look(client, name) {
            Err(error) if said.is_some() && is_transient(&error) => {
                Progress::Waiting(format!("{error:#}"))
            }
            other => other?,
        };
        if let Progress::Waiting(why) = &progress
            && said.as_ref() != Some(why)
        {
            log::info!("waiting: {why}");
            said = Some(why.clone());
        }
        Ok(progress)
    })?;
    match progress {
        Progress::Done(summary) => Ok(summary),
        Progress::Waiting(why) => {
            let timeout = humantime::format_duration(timeout);
            bail!("timed out after {timeout} on Unit {name}: {why}")
        }
    }
}

pub(super) fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(kube::Error::is_transient)
}

fn look(client: &Client, name: &str) -> Result<Progress<String>> {
    let members = fleet::members(client)?;
    // Read last, so that an edit in between makes the reports old, and never the Unit.
    let unit = client.find(&paths::object(paths::UNITS, name), soon())?;
    let unit = unit.with_context(|| format!("there is no Unit {name}"))?;
    let desired = Desired::resolve(client, unit)?;
    let mut logs = None;
    let (mut good, mut failed, mut disabled, mut behind) = (0, vec![], vec![], vec![]);
    for member in &members {
        let Some(state) = member.state(&desired) else {
            continue;
        };
        match state.phase {
            _ if state.good => good += 1,
            phase if phase.is_failure() && !state.waiting && !desired.lacks_a_value() => {
                failed.push(describe(&member.name, &state));
                let said = format!("\nOn {} it said:\n{}", member.name, state.logs.trim_end());
                logs = logs.or((!state.logs.is_empty()).then_some(said));
            }
            Phase::Disabled => disabled.push(describe(&member.name, &state)),
            _ => behind.push(describe(&member.name, &state)),
        }
    }
    if !failed.is_empty() {
        bail!(
            "Unit {name} failed on {}{}",
            some_of(&failed),
            logs.unwrap_or_default()
        );
    }
    Ok(if !behind.is_empty() {
        let (all, behind) = (good + behind.len(), some_of(&behind));
        Progress::Waiting(format!("good on {good} of {all} nodes; {behind}"))
    } else if good == 0 {
        Progress::Waiting("it selects no node, or only nodes where it is disabled".into())
    } else {
        if !disabled.is_empty() {
            log::warn!("not waited for: {}", some_of(&disabled));
        }
        let (generation, plural) = (desired.unit.generation, if good == 1 { "" } else { "s" });
        Progress::Done(format!(
            "Unit {name}, generation {generation}, is good on {good} node{plural}\n"
        ))
    })
}

fn describe(node: &str, UnitOnNode { phase, message, .. }: &UnitOnNode) -> String {
    match message.as_str() {
        "" if *phase == Phase::Applied => format!("{node}: Applied, and has yet to prove good"),
        "" => format!("{node}: {phase:?}"),
        _ => format!("{node}: {phase:?}: {message}"),
    }
}
