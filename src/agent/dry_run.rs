//! `apply --dry-run`: the plan that a pass would carry out, with diffs. Nothing is written.

use super::apply::Runner;
use super::pass::Pass;
use crate::config::Settings;
use crate::plan::report::preview::changes;
use crate::plan::revisions::desired::Trigger;
use crate::state::health::report;
use crate::state::node::{Effect, Results};
use crate::state::reason::Wait;
use crate::store::local::Local;
use crate::unit::{Change, Report};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Serialize)]
pub struct Preview {
    #[serde(flatten)]
    pub report: Report,
    pub changes: Vec<Change>,
}

pub fn preview(settings: &Settings, offline: bool, given: &Local) -> Result<Preview> {
    let mut runner = Runner::start(settings, Trigger::DryRun);
    runner.input.extra = Some(given);
    if !offline {
        runner.ask(runner.budget.pull)?;
    }
    let mut pass = Pass::open(settings, &mut runner.host, &runner.input)?;
    let (mut plan, now) = pass.observe_and_plan();

    let writes = || plan.files.iter().filter(|action| action.writes());
    let changes = changes(&plan, &pass.state.ledger);
    let changing: BTreeSet<_> = writes().flat_map(|action| &action.owners).collect();
    for (name, unit) in &mut plan.intent.units {
        if changing.contains(name) || matches!(unit.effect, Effect::Lay { fresh: true, .. }) {
            unit.wait.get_or_insert(Wait::DryRun);
        }
    }
    pass.state.update(&plan.intent, Results::default(), now);
    let report = report(&pass.state.boot, &pass.state.cache);
    Ok(Preview { report, changes })
}
