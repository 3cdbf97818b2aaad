//! `apply`: one pull, one pass, and the wait for its jobs, all within the deadline.

use super::checks::Checker;
use super::downloads;
use super::identity::identify;
use super::pass::{self, Done};
use super::sources::Input;
use super::wait;
use crate::cluster::{Cause, NoView, Session};
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::{Host, facts, runtime};
use crate::plan::revisions::desired::{Overdue, Trigger};
use crate::state::trial::Check;
use crate::store::envelope;
use crate::store::local::Local;
use crate::store::node::{NodeStore, lock};
use crate::unit::{API_VERSION, Download, Report, digest};
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// How long a gate tries the API server once the boot's one wait is spent.
const GLANCE: Duration = Duration::from_secs(1);

/// An answer of the API server that has waited longer than this for its pass is asked for again.
const FRESH: Duration = Duration::from_millis(250);

/// A turn, the edit that it admits and a Job each take one exchange with the cluster.
const MAX_EXCHANGES: u32 = 4;

/// The deadline, and its shares. A silent API server leaves time for the cache, and a hung unit
/// leaves time to cancel it.
pub struct Budget {
    /// The watchdog ends when this is dropped.
    _leash: Sender<()>,
    pub pull: Deadline,
    wait: Deadline,
    pub work: Deadline,
}

impl Budget {
    /// Starts the clock. Whatever still hangs at the deadline ends with the process, which is
    /// as safe as any kill.
    pub fn start(deadline: Duration) -> Self {
        let share = |percent| Deadline::after(deadline / 100 * percent);
        let (end, (_leash, dropped)) = (share(99), channel());
        let watchdog = std::thread::Builder::new().spawn(move || {
            if dropped.recv_timeout(end.remaining()) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            let deadline = humantime::format_duration(deadline);
            log::error!("the deadline of {deadline} has come; the next pass finishes the job");
            std::process::exit(1);
        });
        if let Err(error) = watchdog {
            log::warn!("cannot start the watchdog: {error}");
        }
        Self {
            _leash,
            pull: share(50),
            wait: share(80),
            work: share(95),
        }
    }
}

pub fn apply(
    settings: &Settings,
    trigger: Trigger,
    offline: bool,
    mut given: Local,
) -> Result<Report> {
    let mut runner = Runner::start(settings, trigger);
    store(settings, &mut given, runner.budget.work)?;
    runner.input.extra = Some(&given);
    let mut session = if offline { None } else { runner.pull()? };
    let mut done = runner.run_to_end()?;
    for note in &done.reading.notes {
        log::info!("{note}");
    }
    let mut tried = BTreeSet::new();
    // At boot, the downloads are left to `watch`.
    while trigger == Trigger::Command && !done.downloads.is_subset(&tried) {
        runner.download(&(&done.downloads - &tried));
        tried.extend(done.downloads);
        done = runner.run_to_end()?;
    }
    let pull = runner.budget.pull;
    let work = runner.budget.work;
    // Reports and Jobs are left to `watch` at boot, so that they never delay kubelet.
    for _ in (0..MAX_EXCHANGES).filter(|_| trigger == Trigger::Command) {
        if done.reading.is_behind && !pull.expired() {
            session = runner.pull()?;
        } else {
            let Some(session) = &mut session else { break };
            let deadline = work.within(work.remaining().mul_f64(0.8));
            let feedback = session.push(&done.outcome, deadline);
            if feedback == runner.input.feedback {
                break;
            }
            runner.input.feedback = feedback;
        }
        done = runner.run_to_end()?;
    }
    if let Some(session) = session.filter(|_| trigger == Trigger::Command) {
        session.finish(&done.outcome, work.within(work.remaining().mul_f64(0.8)));
    }
    Ok(match trigger {
        Trigger::Command => done.into_report(),
        _ => done.outcome.report,
    })
}

/// Runs the pulls and passes of one command, which share a budget.
pub(super) struct Runner<'a> {
    settings: &'a Settings,
    pub budget: Budget,
    pub host: Host,
    pub input: Input<'a>,
    checker: Checker,
    /// The lock for the next pass, once a pull has taken it.
    held: Option<File>,
}

impl<'a> Runner<'a> {
    /// Starts the budget's clock.
    pub fn start(settings: &'a Settings, trigger: Trigger) -> Self {
        let budget = Budget::start(settings.deadline);
        Self {
            settings,
            host: Host::new(&settings.layout),
            input: Input::offline(trigger, budget.work),
            budget,
            checker: Checker::new(Arc::new(|| ())),
            held: None,
        }
    }

    /// Asks for the cluster's view, and takes the lock for the pass that is to use it.
    pub fn pull(&mut self) -> Result<Option<Session>> {
        let session = self.ask(self.budget.pull)?;
        let fresh = Deadline::after(FRESH);
        self.held = Some(lock(self.settings, self.input.deadline)?);
        if session.is_none() || !fresh.expired() {
            return Ok(session);
        }
        let earlier = self.input.cluster.take();
        let wait = self.budget.wait;
        let again = self.ask(wait.within(wait.remaining() / 2))?;
        if again.is_none() {
            self.input.cluster = earlier;
        }
        Ok(again.or(session))
    }

    /// Gives `input` the cluster's view, or the reason why there is none.
    pub fn ask(&mut self, mut deadline: Deadline) -> Result<Option<Session>> {
        let settings = self.settings;
        let budget = &self.budget;
        let input = &mut self.input;
        if !settings.has_cluster() {
            return Ok(None);
        }
        let is_gate = input.trigger == Trigger::Gate;
        // Only under `--root` does loading write anything, which is the boot's id.
        let writable = input.trigger != Trigger::DryRun
            && settings.layout.root.is_some()
            && self.held.is_none();
        let held = writable.then(|| lock(settings, budget.work)).transpose()?;
        let mut state = NodeStore::new(settings).load(&self.host, writable)?;
        let identity = identify(settings, &mut state);
        input.booting |= !state.boot.waited;
        let cached = state.cache.cluster.take();
        drop((state, held));
        if is_gate && facts::hosts_api_server(&settings.layout) {
            input.cluster = Some(Err(NoView {
                message: "not asked: this node's kubelet runs the API server".to_owned(),
                cause: Cause::BeforeKubelet,
            }));
            return Ok(None);
        }
        if is_gate && !input.booting {
            deadline = deadline.within(GLANCE);
        }
        let is_patient = is_gate && input.booting;
        let pulled = Session::pull(settings, &identity, cached.as_deref(), is_patient, deadline);
        let (session, view) = match pulled {
            Ok((session, view)) => (Some(session), Ok(view)),
            // A gate can't wait to see whether a refusal lasts. `watch` does, and gives the advice.
            Err(error) if is_gate => (None, Err(NoView::of(&error.unconfirmed(), settings))),
            Err(error) => (None, Err(NoView::of(&error, settings))),
        };
        input.cluster = Some(view);
        Ok(session)
    }

    /// Stops the clock while it fetches, and then starts it anew.
    fn download(&mut self, wanted: &BTreeSet<Download>) {
        self.budget = Budget::start(Deadline::never().remaining());
        let failures = downloads::fetch_all(wanted, self.settings);
        self.input.download_failures.extend(failures);
        self.budget = Budget::start(self.settings.deadline);
        self.input.deadline = self.budget.work;
        self.input.overdue = Overdue::ByAge;
    }

    /// Runs passes until their jobs and checks have ended, or have had their time.
    pub fn run_to_end(&mut self) -> Result<Done> {
        let mut done = self.await_jobs()?;
        // The passes that kubelet waits for leave the checks to `watch`.
        while self.input.trigger == Trigger::Command {
            let is_online = matches!(self.input.cluster, Some(Ok(_)));
            let mut due = done.state.due_checks();
            let runtime = runtime::in_use(&self.settings.layout);
            due.retain(|id| match id.check {
                Check::Guard(..) => true,
                Check::Runtime => runtime.as_ref().is_some_and(|it| it.socket.exists()),
                Check::Contact => is_online,
            });
            self.checker.run(due, &done.state, self.settings);
            if !self.checker.wait(&self.input.checks, self.budget.wait) {
                break;
            }
            self.input.checks = self.checker.results();
            done = self.await_jobs()?;
        }
        Ok(done)
    }

    fn await_jobs(&mut self) -> Result<Done> {
        let trigger = self.input.trigger;
        let deadline = self.budget.wait;
        let mut done = self.pass()?;
        while !done.state.attempts.postponed.is_empty() && !deadline.expired() {
            done = self.pass()?;
        }
        // Most writers are done in a moment. One that isn't must leave time for the systemd jobs.
        let patience = deadline.within(GLANCE.min(deadline.remaining() / 8));
        while !done.state.boot.open_files().is_empty() && !patience.expired() {
            patience.sleep(GLANCE / 10);
            done = self.pass()?;
        }
        let mut awaited = BTreeSet::new();
        while let Some(systemd) = self.host.systemd(deadline) {
            let jobs = &done.state.boot.awaited() - &awaited;
            if jobs.is_empty() || self.input.overdue != Overdue::ByAge {
                break;
            }
            match wait::for_jobs(systemd, &jobs, trigger) {
                Ok(true) => {}
                Ok(false) if trigger == Trigger::Replay => self.input.overdue = Overdue::Running,
                Ok(false) => self.input.overdue = Overdue::All,
                Err(error) => log::warn!("{error:#}"),
            }
            awaited.extend(jobs);
            done = self.pass()?;
            // The gate follows the replay, and looks again.
            if let Some(systemd) = self.host.systemd(deadline)
                && trigger != Trigger::Replay
                && !wait::for_newcomers(systemd, &done.state.boot)
            {
                done = self.pass()?;
            }
        }
        Ok(done)
    }

    fn pass(&mut self) -> Result<Done> {
        let held = match self.held.take() {
            Some(held) => held,
            None => lock(self.settings, self.input.deadline)?,
        };
        pass::run(self.settings, &mut self.host, &self.input, held)
    }
}

/// Keeps the valid Units of `-f` until the next boot. The others stay in `given`, to be reported.
fn store(settings: &Settings, given: &mut Local, deadline: Deadline) -> Result<()> {
    if given.units.is_empty() {
        return Ok(());
    }
    let _lock = lock(settings, deadline)?;
    let [.., dir] = settings.layout.units_dirs();
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for (name, unit) in std::mem::take(&mut given.units) {
        let manifest = &unit.manifest;
        if manifest.spec.parse().is_err() {
            given.units.insert(name, unit);
            continue;
        }
        let metadata = serde_json::json!({"name": name, "creationTimestamp": manifest.created});
        let spec = manifest.spec.json();
        let text = format!(
            r#"{{"apiVersion":"{API_VERSION}","kind":"Unit","metadata":{metadata},"spec":{spec}}}"#
        );
        // A name may be too long for a file's.
        let stem = if name.len() > 200 {
            digest(&[name.as_bytes()])
        } else {
            name
        };
        envelope::write_plain(&dir.join(stem + ".json"), text.as_bytes(), 0o600)?;
    }
    Ok(())
}
