//! Runs the checks that a pass has called for, each in a thread of its own and without the lock.

use crate::config::Settings;
use crate::deadline::{Deadline, backoff};
use crate::host::check;
use crate::kube::answers_anew;
use crate::state::node::NodeState;
use crate::state::trial::{Check, CheckFailure, CheckId, CheckResults};
use crate::unit::{Probe, Spec};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const LOOK: Duration = Duration::from_millis(50);

const ABANDONED: &str = "a check was abandoned, since its revision is no longer in effect";

type Verdict = Result<(), CheckFailure>;

pub struct Checker {
    runs: BTreeMap<CheckId, Arc<Run>>,
    /// Called when a check has ended.
    wake: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Run {
    /// How long the API server has to answer.
    patience: Duration,
    stop: AtomicBool,
    verdict: OnceLock<Verdict>,
}

impl Checker {
    pub fn new(wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        let runs = BTreeMap::new();
        Self { runs, wake }
    }

    /// Starts those of `due` that aren't running, and stops all others.
    pub fn run(&mut self, due: Vec<CheckId>, state: &NodeState, settings: &Settings) {
        self.runs.retain(|id, run| {
            run.stop.store(!due.contains(id), Ordering::Relaxed);
            due.contains(id)
        });
        for id in due {
            if self.runs.contains_key(&id) {
                continue;
            }
            let spec = state
                .cache
                .current(&id.unit)
                .and_then(|it| it.spec.parse().ok());
            let patience = state.boot.contact.wait().map_or(0, |(_, span)| span);
            let run = Arc::new(Run {
                patience: Duration::from_micros(patience),
                ..Run::default()
            });
            let (wake, settings) = (self.wake.clone(), settings.clone());
            let (theirs, check) = (run.clone(), id.check);
            let thread = std::thread::Builder::new().spawn(move || {
                let _ = theirs
                    .verdict
                    .set(theirs.make(check, spec.as_deref(), &settings));
                wake();
            });
            match thread {
                Ok(_) => drop(self.runs.insert(id, run)),
                Err(error) => log::warn!("cannot start a thread for a check: {error}"),
            }
        }
    }

    /// A result stays until its check is no longer due, so a pass that fails loses none.
    pub fn results(&self) -> CheckResults {
        let result =
            |(id, run): (&CheckId, &Arc<Run>)| Some((id.clone(), run.verdict.get()?.clone()));
        self.runs.iter().filter_map(result).collect()
    }

    /// Waits for a result that isn't among `known`, and says whether there is one by the deadline.
    pub fn wait(&self, known: &CheckResults, deadline: Deadline) -> bool {
        let open = Vec::from_iter(self.runs.iter().filter(|(id, _)| !known.contains_key(id)));
        while !open.is_empty() && !deadline.expired() {
            if open.iter().any(|(_, run)| run.verdict.get().is_some()) {
                return true;
            }
            deadline.sleep(Duration::from_millis(2));
        }
        false
    }
}

/// Gives the threads a moment to kill their programs, which would outlive this process.
impl Drop for Checker {
    fn drop(&mut self) {
        let patience = Deadline::after(2 * LOOK);
        self.runs
            .values()
            .for_each(|run| run.stop.store(true, Ordering::Relaxed));
        while self.results().len() < self.runs.len() && !patience.expired() {
            patience.sleep(LOOK / 10);
        }
    }
}

impl Run {
    fn make(&self, check: Check, spec: Option<&Spec>, settings: &Settings) -> Verdict {
        let validate = spec.and_then(|spec| spec.validate.as_ref());
        match (check, validate, spec.and_then(|spec| spec.probe.as_ref())) {
            (Check::Validate, Some(command), _) => {
                let verdict = check::run(command, settings.deadline, &self.stop);
                verdict.map_err(|failure| prefixed("validate failed", failure))
            }
            (Check::Probe, _, Some(probe)) => self.probe(probe),
            (Check::Contact, ..) => self.reach(settings),
            _ => Err(CheckFailure::new(ABANDONED)),
        }
    }

    fn probe(&self, probe: &Probe) -> Verdict {
        let (mut next, mut failures) = (Deadline::after(probe.initial_delay), 0);
        loop {
            self.sleep(next)?;
            next = Deadline::after(probe.period);
            let Err(failure) = check::probe(&probe.handler, probe.timeout, &self.stop) else {
                return Ok(());
            };
            failures += 1;
            if failures >= probe.failure_threshold {
                return Err(prefixed("the startup probe failed", failure));
            }
        }
    }

    fn reach(&self, settings: &Settings) -> Verdict {
        let (end, mut failures) = (Deadline::after(self.patience), 0);
        let one_try = settings.deadline.min(settings.confirm_timeout / 2);
        while !answers_anew(settings, Deadline::after(one_try)) {
            if end.expired() {
                return Err(CheckFailure::new("the API server did not answer"));
            }
            failures += 1;
            self.sleep(end.within(backoff(failures, 4 * LOOK, one_try)))?;
        }
        Ok(())
    }

    fn sleep(&self, end: Deadline) -> Verdict {
        while !self.stop.load(Ordering::Relaxed) {
            if end.expired() {
                return Ok(());
            }
            end.sleep(LOOK);
        }
        Err(CheckFailure::new(ABANDONED))
    }
}

fn prefixed(what: &str, CheckFailure { message, output }: CheckFailure) -> CheckFailure {
    let message = format!("{what}: {message}");
    CheckFailure { message, output }
}
