//! One pass: observe, plan, execute and update, until the plan is empty. It never touches the network.

use super::execute::execute;
use super::sources::{self, Input, Reading};
use super::{boots, observe, required, vitals};
use crate::config::Settings;
use crate::host::files::frozen::is_in_memory;
use crate::host::{Host, facts};
use crate::plan::observed::Observed;
use crate::plan::planner::{Plan, plan};
use crate::plan::report::preview::{Detail, outlines};
use crate::plan::report::status::outcome;
use crate::plan::revisions::desired::{Desired, Trigger};
use crate::state::exchange::Outcome;
use crate::state::health::timestamp;
use crate::state::history::History;
use crate::state::node::{Effect, NodeState};
use crate::state::reason::Wait;
use crate::state::signs::Sign;
use crate::state::step::{Events, step};
use crate::state::time::Moment;
use crate::state::verdict::Verdict;
use crate::store::downloads;
use crate::store::node::NodeStore;
use crate::store::transaction::Transaction;
use crate::unit::{Download, Report, titled};
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

/// A pass takes a round for each stage of its plan, and again after a rollback or a failed write.
const MAX_ROUNDS: usize = 40;

/// Takes the result of [`crate::store::node::lock`], and lets go of it at the end.
pub fn run(settings: &Settings, host: &mut Host, input: &Input, _lock: File) -> Result<Done> {
    let mut pass = Pass::open(settings, host, input)?;
    for _ in 0..MAX_ROUNDS {
        let (plan, now) = pass.observe_and_plan();
        if !plan.files.is_empty() || plan.reload {
            pass.store.make_room();
        } else if !plan.is_empty() {
            // What runs now may be what fills `/run`.
            pass.store.keep_room(&pass.state.cache);
        }
        pass.begin_changes(&plan, now);
        let results = execute(
            &plan,
            pass.host,
            &mut pass.store,
            &mut pass.state,
            now,
            input,
        )?;
        observe::catch_up(&mut pass.observed, pass.host, &plan, &results);
        if results.files_left.is_none() {
            warn_of_new_revisions(&plan);
        }
        pass.state.update(&plan.intent, results, now);
        pass.has_written |= !plan.files.is_empty();
        pass.state.hear(&input.feedback);
        if plan.is_empty() && !pass.step(None) {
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
    wake_at: Option<Moment>,
}

pub struct Done {
    pub outcome: Outcome,
    pub state: NodeState,
    pub reading: Reading,
    /// Whether it has changed a file.
    pub has_written: bool,
    /// What the Units wait for.
    pub downloads: BTreeSet<Download>,
    /// When the next pass is due, if nothing happens first.
    pub wake_at: Option<Moment>,
}

impl Done {
    /// The report for a command, which has not done its job while a file is left to a writer.
    pub fn into_report(self) -> Report {
        let mut report = self.outcome.report;
        for path in self.state.boot.open_files() {
            report.errors.push(format!(
                "another program is writing to {}; the next pass after that finishes the job",
                path.display()
            ));
        }
        report
    }
}

impl<'a> Pass<'a> {
    /// Reads the state and the sources, and takes in what has become of the earlier passes' work.
    pub fn open(settings: &'a Settings, host: &'a mut Host, input: &Input) -> Result<Self> {
        let writable = input.trigger != Trigger::DryRun;
        host.systemd(input.deadline);
        let mut store = NodeStore::new(settings);
        let mut state = store.load(host, writable)?;
        state.enter_boot(facts::now());
        let (mut desired, reading) = sources::read(input, &store, &mut state);
        desired.pass.booting |= boots::is_ahead_of_gate(input.trigger, host, &state.boot);
        if writable {
            required::hold_for_new(settings, &desired, &state.boot)?;
        }
        state.ledger = store.load_ledger();
        if writable {
            Transaction::new(&mut store, &mut state.ledger, input.deadline).recover();
        }
        let observed = observe::begin(host, &store, &desired, &mut state);
        desired.tell(&mut state);
        let system = observed.system.as_ref();
        let is_boot = desired.pass.is_boot();
        let events = Events {
            checks: &input.checks,
            vitals: system.and_then(|system| vitals::look(host, system, input, &mut state)),
            boot: (!is_boot)
                .then(|| boots::progress(host, &state.cache))
                .flatten(),
        };
        let mut pass = Self {
            host,
            store,
            state,
            desired,
            observed,
            reading,
            has_written: false,
            wake_at: None,
        };
        pass.step(Some(events));
        Ok(pass)
    }

    /// Returns a plan that lacked no fact, and the time that it was made at.
    pub fn observe_and_plan(&mut self) -> (Plan, Moment) {
        loop {
            log::debug!("making a plan");
            let now = facts::now();
            let plan = plan(&self.desired, &self.state, &self.observed, now);
            if !observe::answer(&mut self.observed, self.host, &self.store, &mut self.state) {
                return (plan, now);
            }
        }
    }

    /// Saves what led to `plan`, in case the pass or the node doesn't survive it. The pass saves
    /// both records again at its end, and then reports an error.
    fn begin_changes(&mut self, plan: &Plan, now: Moment) {
        let has_judged = std::mem::take(&mut self.state.attempts.has_unsaved_verdict);
        if has_judged {
            let _ = self.store.save_boot(&self.state.boot);
        }
        if self.state.begin_changes(&plan.intent, now) || has_judged {
            let _ = self.store.save_cache(&self.state.cache);
        }
    }

    /// Says whether that calls for another plan.
    fn step(&mut self, events: Option<Events>) -> bool {
        let limits = self.desired.pass.limits();
        let step = step(&mut self.state, events, limits, facts::now());
        for (unit, verdict) in &step.verdicts {
            let record = self.state.boot.units.get_mut(unit);
            let title = titled(unit, record.as_ref().map_or(0, |it| it.target.generation));
            match verdict {
                Verdict::Rejected(cause) => {
                    record.into_iter().for_each(|it| it.rollbacks += 1);
                    log::warn!("{title}: {cause}; rolling back");
                }
                Verdict::PutBack => log::info!("{title}: its edit is put back"),
                _ => log::debug!("{title}: {verdict:?}"),
            }
            self.keep_logs(unit, verdict);
        }
        self.wake_at = step.wake_at;
        step.needs_plan
    }

    /// Reads the output of a revision that has just failed, before a restart buries it.
    fn keep_logs(&mut self, name: &str, verdict: &Verdict) {
        let NodeState { boot, cache, .. } = &mut self.state;
        let Some(record) = boot.units.get(name) else {
            return;
        };
        let is_wanted = match verdict {
            Verdict::Rejected(_) | Verdict::Suspended(_) => true,
            Verdict::Failing => record.target.report_logs,
            Verdict::Good | Verdict::PutBack => false,
        };
        let Some(systemd) = self.host.systemd.as_ref().filter(|_| is_wanted) else {
            return;
        };
        let since = record.evidence.laid_at;
        let is_silent_runtime = |name| {
            boot.signs.sign_of(name) == Some(Sign::Runtime)
                && boot.signs.vital(Sign::Runtime).is_in_doubt()
        };
        let output = boot.followed(record).filter_map(|(name, service)| {
            if service.failure().is_some() || service.last_crash().is_some_and(|it| it.at > since) {
                systemd.own_lines(name, since).ok()
            } else if is_silent_runtime(name) {
                systemd.complaints(name, since).ok()
            } else {
                None
            }
        });
        cache.keep_logs(name, &String::from_iter(output.take(3)));
    }

    /// Works out what each paused Unit's edit would do here. Nothing that kubelet waits for does.
    fn preview_paused(&mut self) {
        let pass = self.desired.pass;
        let records = self.state.boot.units.iter();
        let paused = records.filter(|(_, it)| it.wait == Some(Wait::Paused));
        let paused = Vec::from_iter(paused.map(|(name, _)| name.clone()));
        let mut outlined = BTreeMap::new();
        if !paused.is_empty() {
            if matches!(pass.trigger, Trigger::Replay | Trigger::Gate) {
                return;
            }
            self.desired.pass.trigger = Trigger::DryRun;
            self.desired.previews_paused = true;
            outlined = outlines(
                &self.observe_and_plan().0,
                &self.state,
                paused.iter(),
                Detail::Paths,
            );
            self.desired.pass = pass;
            self.desired.previews_paused = false;
        }
        for (name, record) in &mut self.state.boot.units {
            record.changes = outlined.remove(name).unwrap_or_default();
        }
    }

    /// Forgets the downloads that no revision needs. Returns those that the Units wait for.
    fn sort_downloads(&mut self, last: &Plan) -> BTreeSet<Download> {
        let units = last.intent.units.values();
        let wanted = BTreeSet::from_iter(units.filter_map(|unit| unit.download.clone()));
        let failures = &mut self.state.boot.download_failures;
        failures.retain(|id, _| wanted.iter().any(|it| it.id() == *id));
        downloads::tidy(self.store.settings, &self.store.disk, || {
            let desired = self.desired.units.values();
            let desired = desired.flat_map(|it| it.revision.iter().chain(it.last_good.revision()));
            let past = self.state.cache.units.values().flat_map(History::revisions);
            let specs = Vec::from_iter(desired.chain(past).flat_map(|it| it.spec.parse()));
            let needed = specs.iter().flat_map(|spec| spec.downloads());
            needed.map(|it| it.sha256.clone()).collect()
        });
        wanted
    }

    /// Saves the state, and says what kubelet has to wait for.
    fn finish(mut self, last: Plan, input: &Input) -> Result<Done> {
        self.preview_paused();
        let downloads = self.sort_downloads(&last);
        let mut store = self.store;
        let mut state = self.state;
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
        store.keep_room(&state.cache);
        let mut outcome = outcome(&state, last.intent);
        outcome.report.synced_at = synced_at.or(outcome.report.synced_at);
        Ok(Done {
            outcome,
            state,
            reading: self.reading,
            has_written: self.has_written,
            downloads,
            wake_at: self.wake_at,
        })
    }
}

fn warn_of_new_revisions(plan: &Plan) {
    for (name, unit) in &plan.intent.units {
        if let Effect::Lay { revision, fresh } = &unit.effect
            && *fresh
            && let Ok(spec) = revision.spec.parse()
        {
            for warning in spec.warnings() {
                log::warn!("{}: {warning}", titled(name, unit.target.generation));
            }
        }
    }
}
