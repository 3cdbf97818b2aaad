//! One pass: observe, plan, execute and update, until the plan is empty. It never touches the network.

use super::execute::execute;
use super::sources::{self, Input, Reading};
use super::{observe, required};
use crate::config::Settings;
use crate::host::files::frozen::is_in_memory;
use crate::host::{Host, facts};
use crate::plan::desired::{Desired, Trigger};
use crate::plan::observed::Observed;
use crate::plan::planner::{Plan, plan};
use crate::plan::status::outcome;
use crate::state::exchange::Outcome;
use crate::state::health::timestamp;
use crate::state::node::{Effect, NodeState};
use crate::state::time::Moment;
use crate::state::unit::{State, Transition};
use crate::store::node::NodeStore;
use crate::store::transaction::Transaction;
use anyhow::{Result, bail};
use std::fs::File;

/// A pass takes a round for each stage of its plan, and again after a rollback or a failed write.
const MAX_ROUNDS: usize = 40;

/// Takes the result of [`crate::store::node::lock`], and lets go of it at the end.
pub fn run(settings: &Settings, host: &mut Host, input: &Input, _lock: File) -> Result<Done> {
    let mut pass = Pass::open(settings, host, input)?;
    for _ in 0..MAX_ROUNDS {
        let (plan, now) = pass.observe_and_plan();
        let (store, state) = (&mut pass.store, &mut pass.state);
        let results = execute(&plan, pass.host, store, state, now, input.deadline)?;
        observe::catch_up(&mut pass.observed, pass.host, &plan, &results);
        if results.files_left.is_none() {
            warn_of_new_revisions(&plan);
        }
        log(&pass.state.update(&plan.intent, results, now));
        pass.has_written |= !plan.files.is_empty();
        pass.state.hear(&input.feedback);
        if plan.is_empty() && !pass.judge() {
            return pass.finish(plan, input);
        }
    }
    pass.store.save_boot(&pass.state.boot)?;
    bail!("the pass has not settled in {MAX_ROUNDS} rounds; the next one goes on")
}

pub struct Pass<'a> {
    host: &'a mut Host,
    store: NodeStore<'a>,
    pub state: NodeState,
    desired: Desired,
    observed: Observed,
    reading: Reading,
    has_written: bool,
}

pub struct Done {
    pub outcome: Outcome,
    pub state: NodeState,
    pub reading: Reading,
    /// Whether it has changed a file.
    pub has_written: bool,
}

impl<'a> Pass<'a> {
    /// Reads the state and the sources, and takes in what has become of the earlier passes' work.
    pub fn open(settings: &'a Settings, host: &'a mut Host, input: &Input) -> Result<Self> {
        let writable = input.trigger != Trigger::DryRun;
        host.systemd(input.deadline);
        let mut store = NodeStore::new(settings);
        let mut state = store.load(host, writable)?;
        let (desired, reading) = sources::read(input, &store, &mut state);
        if writable {
            required::hold_for_new(settings, &desired, &state.boot)?;
        }
        state.ledger = store.load_ledger();
        if writable {
            Transaction::new(&mut store, &mut state.ledger, input.deadline).recover();
        }
        let observed = observe::begin(host, &store, &desired, &mut state);
        let mut pass = Self {
            host,
            store,
            state,
            desired,
            observed,
            reading,
            has_written: false,
        };
        pass.judge();
        Ok(pass)
    }

    /// Returns a plan that lacked no fact, and the time that it was made at.
    pub fn observe_and_plan(&mut self) -> (Plan, Moment) {
        loop {
            let now = facts::now();
            let plan = plan(&self.desired, &self.state, &self.observed, now);
            if !observe::answer(&mut self.observed, self.host, &self.store, &mut self.state) {
                return (plan, now);
            }
        }
    }

    /// Says whether a revision is to be rolled back.
    fn judge(&mut self) -> bool {
        let transitions = self.state.judge();
        log(&transitions);
        let mut any = false;
        for Transition { unit, to, .. } in transitions {
            if let State::RolledBack(cause) = to {
                log::warn!("Unit {unit}: {cause}; rolling back");
                any = true;
            }
        }
        any
    }

    /// Saves the state, and says what kubelet has to wait for.
    fn finish(self, last: Plan, input: &Input) -> Result<Done> {
        let (mut store, mut state) = (self.store, self.state);
        let settings = store.settings;
        store.ledger.save(&state.ledger, true)?;
        store.ledger.tidy(&state.ledger);
        let synced_at = sources::note_sync(&store, &mut state).map(timestamp);
        let summary = &mut state.boot.summary;
        if let Err(error) = store.save_cache(&state.cache) {
            summary.errors.push(format!("{error:#}"));
        }
        summary.warnings = store.take_warnings();
        summary.warnings.extend(input.feedback.error.clone());
        if self.host.systemd.is_some()
            && settings.has_cluster()
            && !store.disk.uses_fallback()
            && is_in_memory(&settings.state_dir)
        {
            let dir = settings.state_dir.display();
            let warning =
                format!("{dir} is not on a disk, so nothing can be replayed at the next boot");
            summary.warnings.push(warning);
        }
        required::publish(settings, &state.boot, self.reading.has_set)?;
        store.save_boot(&state.boot)?;
        let mut outcome = outcome(&state, last.intent);
        outcome.report.synced_at = synced_at.or(outcome.report.synced_at);
        Ok(Done {
            outcome,
            state,
            reading: self.reading,
            has_written: self.has_written,
        })
    }
}

fn log(transitions: &[Transition]) {
    for Transition { unit, from, to } in transitions {
        log::debug!("Unit {unit} goes from {from:?} to {to:?}");
    }
}

fn warn_of_new_revisions(plan: &Plan) {
    for (name, unit) in &plan.intent.units {
        if let Effect::Lay { revision, fresh } = &unit.effect
            && *fresh
            && let Ok(spec) = revision.spec.parse()
        {
            for warning in spec.warnings() {
                log::warn!("Unit {name}: {warning}");
            }
        }
    }
}
