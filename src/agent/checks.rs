//! Runs the checks that a pass has called for, each in a thread of its own and without the lock.

use crate::config::Settings;
use crate::deadline::{Deadline, backoff};
use crate::host::{check, cri, runtime};
use crate::kube::answers_anew;
use crate::state::node::NodeState;
use crate::state::trial::{Check, CheckFailure, CheckId, CheckResult, CheckResults, Guard};
use crate::unit::{Probe, Spec};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const LOOK: Duration = Duration::from_millis(50);

const ABANDONED: &str = "a check was abandoned, since its revision is no longer in effect";

/// A runtime that is starting is asked again this soon, and one that stays silent this rarely.
const RUNTIME_PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

type Verdict = Result<(), CheckFailure>;
type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Checker {
    runs: BTreeMap<CheckId, Arc<Run>>,
    /// Called when a check has news.
    wake: Wake,
}

#[derive(Default)]
struct Run {
    stop: AtomicBool,
    /// A question has gone unanswered at least once.
    is_silent: AtomicBool,
    verdict: OnceLock<Verdict>,
}

impl Checker {
    pub fn new(wake: Wake) -> Self {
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
            let spec = match &id.check {
                Check::Guard(_, unit) => state.cache.current(unit),
                Check::Runtime | Check::Contact => None,
            };
            let spec = spec.and_then(|it| it.spec.parse().ok());
            let run = Arc::new(Run::default());
            let theirs = run.clone();
            let check = id.check.clone();
            let wake = self.wake.clone();
            let settings = settings.clone();
            let thread = std::thread::Builder::new().spawn(move || {
                let verdict = theirs.make(&check, spec.as_deref(), &settings, &wake);
                let _ = theirs.verdict.set(verdict);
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
        let result = |(id, run): (&CheckId, &Arc<Run>)| Some((id.clone(), run.result()?));
        self.runs.iter().filter_map(result).collect()
    }

    /// Waits for a result that isn't among `known`, and says whether there is one by the deadline.
    pub fn wait(&self, known: &CheckResults, deadline: Deadline) -> bool {
        let is_open =
            |(id, _): &(&CheckId, _)| known.get(id).is_none_or(|it| *it == CheckResult::Silent);
        let open = Vec::from_iter(self.runs.iter().filter(is_open));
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
        let is_running = |(id, run): (&CheckId, &Arc<Run>)| {
            matches!(id.check, Check::Guard(..)) && run.verdict.get().is_none()
        };
        while self.runs.iter().any(is_running) && !patience.expired() {
            patience.sleep(LOOK / 10);
        }
    }
}

impl Run {
    fn result(&self) -> Option<CheckResult> {
        match self.verdict.get() {
            Some(Ok(())) => Some(CheckResult::Passed),
            Some(Err(failure)) => Some(CheckResult::Failed(failure.clone())),
            None => (self.is_silent.load(Ordering::Relaxed)).then_some(CheckResult::Silent),
        }
    }

    fn make(
        &self,
        check: &Check,
        spec: Option<&Spec>,
        settings: &Settings,
        wake: &Wake,
    ) -> Verdict {
        let abandoned = || CheckFailure::new(ABANDONED);
        let one_try = settings.deadline.min(settings.confirm_timeout / 2);
        match check {
            Check::Guard(Guard::Validate, _) => {
                let command = spec.and_then(|it| it.validate.as_ref());
                let verdict = check::run(
                    command.ok_or_else(abandoned)?,
                    settings.deadline,
                    &self.stop,
                );
                verdict.map_err(|failure| prefixed("validate failed", failure))
            }
            Check::Guard(Guard::Probe, _) => self.probe(
                spec.and_then(|it| it.probe.as_ref())
                    .ok_or_else(abandoned)?,
            ),
            Check::Runtime => self.keep_asking(RUNTIME_PAUSES, wake, || {
                let socket = runtime::in_use(&settings.layout)?.socket;
                match cri::ask(&socket, Deadline::after(one_try)) {
                    Ok(()) => Some(Ok(())),
                    Err(cri::Error::Unimplemented) => Some(Err(CheckFailure::new("no CRI"))),
                    Err(cri::Error::Silent(why)) => {
                        log::debug!("asking the runtime: {why}");
                        None
                    }
                }
            }),
            Check::Contact => self.keep_asking((4 * LOOK, one_try), wake, || {
                answers_anew(settings, Deadline::after(one_try)).then_some(Ok(()))
            }),
        }
    }

    fn probe(&self, probe: &Probe) -> Verdict {
        let mut next = Deadline::after(probe.initial_delay);
        let mut failures = 0;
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

    /// How long the silence may last is for `step` to say.
    fn keep_asking(
        &self,
        (shortest, longest): (Duration, Duration),
        wake: &Wake,
        ask: impl Fn() -> Option<Verdict>,
    ) -> Verdict {
        let mut failures = 0;
        loop {
            if let Some(verdict) = ask() {
                return verdict;
            }
            if !self.is_silent.swap(true, Ordering::Relaxed) {
                wake();
            }
            failures += 1;
            self.sleep(Deadline::after(backoff(failures, shortest, longest)))?;
        }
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
