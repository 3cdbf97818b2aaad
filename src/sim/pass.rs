//! One pass on the models, in the order of `agent/pass.rs`, `agent/execute.rs` and `store/transaction.rs`.
//!
//! It works on a copy of the state, so a kill leaves only what has been saved by then.

use super::programs::{KUBELET, KUBELET_CONFIG, RUNTIME};
use super::systemd::Systemd;
use crate::plan::observed::Observed;
use crate::plan::planner::{Plan, plan};
use crate::plan::revisions::desired::{Desired, Overdue, Trigger};
use crate::plan::systemd::services::{JobOrder, ServicePlan};
use crate::plan::testing::{LIMITS, World, name};
use crate::state::boot::{Boot, Summary};
use crate::state::cache::Cache;
use crate::state::ledger::Ledger;
use crate::state::node::{NodeState, Results};
use crate::state::quarantine::follow_boot;
use crate::state::service::{Event, Service, State};
use crate::state::signs::{Sign, Vitals};
use crate::state::step::{Events, step};
use crate::state::systemd::{Activity, BootProgress, EndedBy, JobResult, UnitProperties, Verb};
use crate::state::time::{Moment, Span};
use crate::state::trial::CheckResults;
use crate::state::unit::WorkError;
use crate::state::verdict::Step;
use crate::unit::{GATE, Origin, Snapshot, UnitName};
use std::collections::BTreeSet;
use std::sync::Arc;

const MAX_ROUNDS: usize = 40;

/// The node, as far as a pass can touch it.
#[derive(Default)]
pub struct Machine {
    /// The disk, the clock and the cluster. Its state is that of the last pass.
    pub world: World,
    pub systemd: Systemd,
    pub saved: Saved,
    pub boot_id: u32,
    pub progress: BootProgress,
    /// How many more writes the process lives to make.
    pub writes_left: Option<u32>,
    /// How many files, reloads and jobs there have been.
    pub actions: usize,
    /// Those, and the writes of the state.
    pub writes: usize,
    /// What has happened, if that is to be shown.
    pub trace: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Saved {
    pub boot: Boot,
    pub cache: Cache,
    pub ledger: Ledger,
}

#[derive(Clone, Default)]
pub struct Input {
    pub trigger: Trigger,
    pub view: Option<View>,
    pub checks: CheckResults,
    pub overdue: Overdue,
    pub booting: bool,
    /// The process has heard systemd's signals since then.
    pub began: Moment,
}

#[derive(Clone, PartialEq)]
pub struct View {
    /// `None` once another process may have cached a newer one.
    pub snapshot: Option<Arc<Snapshot>>,
    pub node_is_ready: bool,
}

/// Why a pass has not come to its end.
pub enum Cut {
    Killed,
    Unsettled,
}

impl Machine {
    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            let seconds = self.world.now.0 as f64 / 1e6;
            trace.push(format!("{seconds:9.3} {}", line()));
        }
    }

    /// Returns when the next pass is due.
    pub fn pass(&mut self, input: &Input) -> Result<Option<Moment>, Cut> {
        self.load();
        let now = self.now();
        self.world.state.enter_boot(now);
        let desired = self.read_sources(input);
        let mut observed = self.observe(input);
        desired.tell(&mut self.world.state);
        let is_boot = desired.pass.is_boot();
        let has_suspects = !self.world.state.cache.suspects.is_empty();
        let events = Events {
            checks: &input.checks,
            vitals: self.vitals(input),
            boot: (!is_boot && has_suspects).then_some(self.progress),
        };
        self.step(Some(events));
        for _ in 0..MAX_ROUNDS {
            let (plan, now) = self.observe_and_plan(&desired, &mut observed);
            let has_judged = std::mem::take(&mut self.world.state.attempts.has_unsaved_verdict);
            if has_judged {
                self.save_boot(self.world.state.boot.clone())?;
            }
            if self.world.state.begin_changes(&plan.intent, now) || has_judged {
                self.save_cache()?;
            }
            let results = self.execute(&plan, now)?;
            self.catch_up(&mut observed, &plan);
            self.world.state.update(&plan.intent, results, now);
            if !plan.is_empty() {
                continue;
            }
            let step = self.step(None);
            if !step.needs_plan {
                self.save_ledger()?;
                self.save_cache()?;
                self.save_boot(self.world.state.boot.clone())?;
                return Ok(step.wake_at);
            }
        }
        Err(Cut::Unsettled)
    }

    /// What `watch` does when it is stopped.
    pub fn note_end(&mut self) {
        self.load();
        let World { state, now, .. } = &mut self.world;
        if !state.cache.suspects.is_empty() {
            follow_boot(state, self.progress, &mut Step::default(), *now);
        }
        self.saved.cache = state.cache.clone();
    }

    /// No two readings of the clock are the same.
    fn now(&mut self) -> Moment {
        self.world.now += Span(1);
        self.world.now
    }

    fn load(&mut self) {
        self.world.state = NodeState {
            boot: self.saved.boot.clone(),
            cache: self.saved.cache.clone(),
            ledger: self.saved.ledger.clone(),
            ..NodeState::default()
        };
        self.world.state.boot.enter(self.boot_id.to_string(), None);
    }

    fn read_sources(&mut self, input: &Input) -> Desired {
        self.now();
        let NodeState { boot, cache, .. } = &mut self.world.state;
        if let Some(snapshot) = input.view.as_ref().and_then(|view| view.snapshot.clone()) {
            cache.refresh(snapshot);
        }
        boot.waited |= input.booting;
        boot.summary = Summary {
            source: match (&input.view, &cache.cluster) {
                (Some(_), _) => Origin::Api,
                (None, Some(_)) => Origin::Cache,
                (None, None) => Origin::Local,
            },
            ..Summary::default()
        };
        let is_watch = matches!(input.trigger, Trigger::Watch { .. });
        let is_ahead_of_gate = is_watch && !boot.waited && self.systemd.has_job(GATE);
        let cluster = cache.cluster.clone().unwrap_or_default();
        let mut desired = self.world.desired(&cluster, input.trigger);
        desired.pass.overdue = input.overdue;
        desired.pass.booting = input.booting || is_ahead_of_gate;
        desired.complete = input.view.is_some();
        desired
    }

    fn observe(&mut self, input: &Input) -> Observed {
        let mut observed = self.observe_disk();
        if self.progress.is_stopping {
            self.world.state.boot.summary.systemd_error = Some(WorkError {
                message: "systemd is shutting down".to_owned(),
                unfinished: true,
            });
            return observed;
        }
        let mut news = Vec::new();
        for (name, service) in &self.world.state.boot.services {
            let event = self.news(name, service, input.began);
            if matches!(&event, Event::Observed(unit, _) if unit.job.is_some()) {
                observed.system.as_mut().unwrap().busy.insert(name.clone());
            }
            news.push((name.clone(), event));
        }
        let now = self.now();
        self.world.state.observe(news, now);
        observed
    }

    fn observe_disk(&self) -> Observed {
        let mut observed = self.world.observed();
        let system = observed.system.as_mut().unwrap();
        system.own_service = self.systemd.run(GATE).map(|_| GATE.to_owned());
        // The planner would ask for these in any case.
        for path in self.world.state.ledger.files.keys() {
            for path in path.ancestors().filter(|path| path.parent().is_some()) {
                observed.files.get(path);
            }
        }
        self.world.answer(&mut observed);
        observed
    }

    /// As in `host/systemd/news.rs`.
    fn news(&self, name: &UnitName, service: &Service, listens_since: Moment) -> Event {
        if service.is_unchanged(|| self.systemd.invocation(name.as_str())) {
            return Event::Unchanged;
        }
        let unit = self.describe(name, service);
        let job = service.job().filter(|job| job.has_ended(&unit));
        let result = job.map(|job| {
            let logged = job.id.and_then(|id| self.systemd.results.get(&id)).cloned();
            let heard = logged.clone().filter(|(at, _)| *at >= listens_since);
            let result = heard.map(|(_, it)| it).or(job.evident_result(&unit));
            result
                .or(logged.map(|(_, it)| it))
                .unwrap_or(JobResult::Unknown)
        });
        Event::Observed(unit, result)
    }

    /// As in `host/systemd/crashes.rs`.
    fn describe(&self, name: &UnitName, service: &Service) -> UnitProperties {
        let mut unit = self.systemd.describe(name.as_str());
        let is_counted = unit.crashes() > 0 && !unit.is_down();
        let State::Up { invocation, .. } = service.state() else {
            return unit;
        };
        let mut ended = self.systemd.ended.iter().rev();
        let run = ended.find(|run| Some(run.id.to_string()) == *invocation);
        if let Some(run) = run.filter(|_| !is_counted) {
            let mut ended = self.systemd.ended.iter().rev();
            let last = ended.find(|last| last.unit == run.unit).unwrap_or(run);
            let ended_by = if run.has_crashed || last.has_crashed {
                EndedBy::Itself
            } else {
                EndedBy::Request
            };
            unit.ended_by = unit.stays_down().then_some(ended_by);
            let is_hidden = run.has_crashed && !unit.stays_down();
            unit.uncounted_crash = is_hidden.then(|| "exit-code 1".to_owned());
        }
        unit
    }

    /// As in `agent/vitals.rs`.
    fn vitals(&self, input: &Input) -> Option<Vitals> {
        if self.progress.is_stopping {
            return None;
        }
        let services = [(RUNTIME, Sign::Runtime), (KUBELET, Sign::Kubelet)].map(|(unit, sign)| {
            let name = name(unit);
            let unknown = Service::default();
            let service = self
                .world
                .state
                .boot
                .signs
                .service(&name)
                .unwrap_or(&unknown);
            let runs_on = service.up_since().is_some()
                && service.is_unchanged(|| self.systemd.invocation(unit));
            let event = if runs_on {
                Event::Unchanged
            } else {
                Event::Watched(self.describe(&name, service))
            };
            (name, sign, event)
        });
        let has_config = self.world.read(KUBELET_CONFIG).is_some();
        Some(Vitals {
            services: services.into(),
            kubelet_files: BTreeSet::from_iter(has_config.then(|| KUBELET_CONFIG.into())),
            kubelet_lacks_a_file: !has_config,
            node_is_ready: input.view.as_ref().map(|view| view.node_is_ready),
            hosts_api_server: false,
        })
    }

    fn step(&mut self, events: Option<Events>) -> Step {
        let now = self.now();
        let step = step(&mut self.world.state, events, LIMITS, now);
        for (unit, verdict) in &step.verdicts {
            self.note(|| format!("  {unit}: {verdict:?}"));
        }
        step
    }

    fn observe_and_plan(&mut self, desired: &Desired, observed: &mut Observed) -> (Plan, Moment) {
        loop {
            let now = self.now();
            let plan = plan(desired, &self.world.state, observed, now);
            let lacked_files = self.world.answer(observed);
            let system = observed.system.as_mut().unwrap();
            if lacked_files || self.progress.is_stopping {
                system.units.take_questions();
                system.queue.take_questions();
            }
            let lacked_units = system.units.answer(|it| self.systemd.describe(it.as_str()))
                | system.queue.answer(|()| self.systemd.queue());
            if !lacked_files && !lacked_units {
                return (plan, now);
            }
        }
    }

    /// As in `agent/observe.rs`: what systemd has said of a unit outlasts a job for it.
    fn catch_up(&self, observed: &mut Observed, plan: &Plan) {
        let system = observed.system.as_mut().unwrap();
        if !plan.files.is_empty() || plan.reload || !plan.services.cancel.is_empty() {
            system.units = Default::default();
        }
        if !plan.files.is_empty() {
            system.unit_dirs = self.world.observed().system.unwrap().unit_dirs;
        }
        for action in &plan.files {
            let laid = Ok(action.target().clone());
            observed.files.known.insert(action.path.clone(), laid);
        }
    }

    fn execute(&mut self, plan: &Plan, now: Moment) -> Result<Results, Cut> {
        let mut results = Results::default();
        if !plan.files.is_empty() {
            self.lay(plan, now)?;
        } else if plan.reload {
            self.systemd.reload(&self.world);
            results.reloaded = true;
            self.acted(|| "reload".to_owned())?;
        } else {
            if plan.services.jobs.iter().any(|job| job.verb == Verb::Stop) {
                self.save_intended(plan, now)?;
            }
            self.tell_systemd(&plan.services, &mut results)?;
        }
        Ok(results)
    }

    fn lay(&mut self, plan: &Plan, now: Moment) -> Result<(), Cut> {
        plan.files.iter().for_each(|it| self.world.enter(it));
        self.save_ledger()?;
        self.save_intended(plan, now)?;
        for action in plan.files.iter().filter(|action| action.writes()) {
            self.world.place(action);
            let text = || String::from_utf8_lossy(action.target().bytes().unwrap_or_default());
            self.acted(|| format!("{} = {:?}", action.path.display(), text()))?;
        }
        for action in &plan.files {
            action.mark_settled(&mut self.world.state.ledger);
        }
        self.save_ledger()
    }

    /// As in `host/systemd/jobs.rs`.
    fn tell_systemd(&mut self, plan: &ServicePlan, results: &mut Results) -> Result<(), Cut> {
        for id in &plan.cancel {
            self.systemd.cancel(*id, self.world.now);
            self.acted(|| format!("cancel job {id}"))?;
        }
        for (name, _) in plan.forget.iter().filter(|(_, is_ours)| *is_ours) {
            self.systemd.reset_failed(name.as_str());
        }
        for JobOrder {
            name, verb, before, ..
        } in &plan.jobs
        {
            let has_run = before.stays_down() && before.started_at > Moment::START;
            if !matches!(verb, Verb::Start | Verb::Stop)
                || before.activity == Activity::Failed
                || (*verb == Verb::Start && has_run)
            {
                self.systemd.reset_failed(name.as_str());
            }
            let answer = self.systemd.enqueue(&self.world, name.as_str(), *verb);
            let event = Event::Asked {
                verb: *verb,
                before: before.clone(),
                answer: answer.map(|id| (id, Vec::new())),
            };
            results.services.push((name.clone(), event));
        }
        results.services.extend(plan.events.iter().cloned());
        results.forgotten = plan.forget.iter().map(|(name, _)| name.clone()).collect();
        if plan.jobs.is_empty() {
            return Ok(());
        }
        // systemd begins on the jobs while the pass goes on.
        self.now();
        self.systemd.advance(&self.world);
        let jobs = plan
            .jobs
            .iter()
            .map(|it| format!("{:?} {}", it.verb, it.name));
        self.acted(|| Vec::from_iter(jobs).join(", "))
    }

    fn save_ledger(&mut self) -> Result<(), Cut> {
        if self.saved.ledger == self.world.state.ledger {
            return Ok(());
        }
        self.saved.ledger = self.world.state.ledger.clone();
        self.wrote("the ledger")
    }

    fn save_cache(&mut self) -> Result<(), Cut> {
        if self.saved.cache == self.world.state.cache {
            return Ok(());
        }
        self.saved.cache = self.world.state.cache.clone();
        self.wrote("the cache")
    }

    fn save_intended(&mut self, plan: &Plan, now: Moment) -> Result<(), Cut> {
        let mut intended = self.world.state.boot.clone();
        intended.accept(&plan.intent, now);
        self.save_boot(intended)
    }

    fn save_boot(&mut self, boot: Boot) -> Result<(), Cut> {
        if self.saved.boot == boot {
            return Ok(());
        }
        self.saved.boot = boot;
        self.wrote("the boot's record")
    }

    fn acted(&mut self, what: impl FnOnce() -> String) -> Result<(), Cut> {
        self.note(|| format!("  {}", what()));
        self.actions += 1;
        self.wrote("that")
    }

    fn wrote(&mut self, what: &str) -> Result<(), Cut> {
        self.writes += 1;
        self.writes_left = self.writes_left.map(|left| left - 1);
        if self.writes_left.take_if(|left| *left == 0).is_none() {
            return Ok(());
        }
        self.note(|| format!("  killed after {what}"));
        Err(Cut::Killed)
    }
}
