//! How each event changes what is known of a systemd unit.

use super::{Crash, Event, Failure, HAS_STOPPED, Job, Restart, Service, State};
use crate::state::systemd::{Activity, EndedBy, JobResult, Refusal, UnitProperties, Verb};
use crate::state::time::{Backoff, Moment, Span};
use crate::unit::{DEFAULT_MIN_READY, OnChange, UnitName};

/// Two deaths within this time are a loop, even if the service was ready in between.
const LOOP_WINDOW: Span = Span::seconds(60);

const LONGEST_BACKOFF: Span = Span::seconds(300);

/// A systemd unit's properties at one moment.
#[derive(Clone, Copy)]
struct Sample<'a> {
    name: &'a UnitName,
    unit: &'a UnitProperties,
    now: Moment,
}

impl Service {
    pub fn on(&mut self, name: &UnitName, event: Event, now: Moment) {
        let sample = |unit| Sample { name, unit, now };
        match event {
            Event::Planned(pending) => self.pending = pending,
            Event::MinReady(seconds) => self.min_ready = Some(seconds),
            Event::Triggered(triggered) => self.triggered = triggered,
            Event::LeftAlone(unit) => self.left_alone(sample(&unit)),
            Event::Asked {
                verb,
                before,
                answer,
            } => self.asked(verb, sample(&before), answer),
            Event::Observed(unit, result) => self.observed(sample(&unit), result),
            Event::Watched(unit) => self.watched(sample(&unit)),
            Event::Unchanged => self.become_ready(now),
            Event::BehindKubelet => self.behind_kubelet = true,
            Event::Overdue => {
                if let State::Queued(job) = &mut self.state {
                    job.overdue = true;
                }
            }
            Event::Cancelled(why) => self.crash(why, now),
            Event::Holds(other) => drop(self.displaced.insert(other)),
            Event::Released => self.displaced.clear(),
            Event::Excused => {
                // What it lacks can end a run, and is no reason why its unit can't be loaded.
                let crashed_at = self.last_crash.map(|crash| crash.at);
                if let Some(failure) = &mut self.failure {
                    failure.excused |= crashed_at == Some(failure.backoff.failed_at);
                }
            }
            Event::Explained => self.last_crash = None,
            Event::Interrupted => {
                let is_down = self.failure.as_ref().is_some_and(|it| it.undone.is_none());
                self.interrupted |= is_down && !self.is_awaited();
            }
        }
    }

    fn left_alone(&mut self, sample: Sample) {
        let Sample { unit, now, .. } = sample;
        let pending = self.pending.take().unwrap_or_default();
        if pending.retry {
            if let Some(failure) = &mut self.failure {
                failure.backoff = failure.backoff.next(now, LONGEST_BACKOFF);
                return;
            }
        } else if pending.stop {
            self.state = State::Stopped;
            self.failure = None;
            return;
        }
        if unit.load_error.is_some() {
            self.failed_before = false;
            self.interrupted |= unit.job.is_some() && !unit.has_started();
            self.interrupted &= !self.is_being_stopped(unit);
            return self.fail_to_load(sample);
        }
        let about_to_start = unit.awaits_restart() || (unit.job.is_some() && !unit.has_started());
        let is_reached = pending.start
            || pending.refresh.is_some()
            || pending.follow
            || pending.altered
            || pending.triggered;
        let joins = pending.triggered && !pending.altered && unit.has_started();
        match self.state {
            State::Queued(_) | State::Expected => {}
            State::Up { .. }
                if unit.is_active() && (!pending.altered || pending.start || !self.is_ready()) => {}
            _ if joins
                || (pending.follow && (about_to_start || unit.activity != Activity::Inactive)) =>
            {
                self.expect(unit);
                return self.follow(sample);
            }
            _ if pending.start && unit.is_active() && !self.runs_stale(unit) => {
                self.come_up(unit, now);
            }
            _ if is_reached && about_to_start => {
                self.failure = None;
                self.state = State::Expected;
                self.crashes = Some(unit.crashes_by_next_start());
            }
            _ if self.runs_stale(unit) && !pending.altered => {}
            _ if unit.activity == Activity::Failed
                && self.failure.is_some()
                && !pending.triggered => {}
            _ if is_reached => self.await_start(unit, now),
            State::Done(_) => {}
            _ => self.state = State::Idle,
        }
        self.failed_before = self.failure.is_some();
    }

    fn asked(&mut self, verb: Verb, sample: Sample, answer: Result<(u32, Vec<UnitName>), Refusal>) {
        let Sample { unit, now, .. } = sample;
        let pending = self.pending.take().unwrap_or_default();
        let is_ours = self.started || self.interrupted;
        self.found_up = (self.found_up || pending.found_up) && unit.is_active();
        if !pending.retry {
            self.failure = None;
            self.behind_kubelet = false;
            self.failed_before = pending.revive && pending.failed_before && !is_ours;
            let is_daemon = unit.activity == Activity::Running || self.was_daemon();
            self.restart = match verb {
                Verb::Stop => None,
                _ if !is_daemon => Some(Restart::Other),
                _ if pending.altered => Some(Restart::OfAlteredDaemon),
                _ => Some(Restart::OfDaemon),
            };
        }
        // A start that is under way already counts, whenever it began.
        let joins = verb == Verb::Start && !unit.stays_down();
        let ran_before = pending.revive
            || self.interrupted
            || (pending.resume && !pending.start)
            || unit.activity == Activity::Failed;
        self.started |= verb == Verb::Start && !joins && !ran_before;
        let (id, displaced) = match answer {
            Ok(accepted) => accepted,
            Err(refusal) => return self.refused(verb, sample, refusal),
        };
        self.displaced.extend(displaced);
        let has_begun = joins && unit.has_started();
        self.interrupted |= verb != Verb::Start && unit.has_started();
        self.crashes = Some(if joins {
            unit.crashes_by_next_start()
        } else {
            0
        });
        self.state = match verb {
            Verb::Stop => State::Stopping,
            _ => State::Queued(Job {
                id: Some(id),
                at: if has_begun { unit.started_at } else { now },
                verb,
                replaces: unit.invocation.clone(),
                running_since: None,
                overdue: false,
            }),
        };
    }

    fn refused(&mut self, verb: Verb, Sample { name, unit, now }: Sample, refusal: Refusal) {
        let message = match (refusal, &unit.load_error) {
            (_, Some(why)) => format!("{name} can't be loaded: {why}"),
            (Refusal::NoSuchUnit, _) => format!("{name} does not exist on this node"),
            (Refusal::Other(why), _) => format!("{name} was refused by systemd: {why}"),
        };
        match verb {
            Verb::Stop if unit.is_down() => self.state = State::Stopped,
            Verb::Stop => {
                self.fail(message, now);
                self.state = State::Stopped;
            }
            Verb::Reload => self.fail_stale(&message, OnChange::Reload, unit, now),
            _ if unit.has_started() => self.fail_stale(&message, OnChange::Restart, unit, now),
            _ if unit.load_error.is_some() => {
                self.fail(message, now);
            }
            _ => self.crash(message, now),
        }
    }

    fn observed(&mut self, sample: Sample, result: Option<JobResult>) {
        let Sample { name, unit, now } = sample;
        let no_job = unit.job.is_none();
        let runs_anew = unit.is_active() && no_job && !self.runs_stale(unit);
        match (&mut self.state, result) {
            (State::Queued(job), Some(result)) => {
                let job = job.clone();
                self.job_ended(job, sample, result);
            }
            (State::Queued(job), None) if !unit.is_down() => {
                job.running_since.get_or_insert(unit.started_at.max(job.at));
            }
            (State::Unknown { job, .. }, _)
                if unit.is_active() && job.evident_result(unit).is_some() =>
            {
                self.come_up(unit, now)
            }
            (State::Idle | State::Done(_), _) if self.triggered && unit.stays_down() => {
                self.look_at_last_run(sample);
            }
            (State::Up { .. } | State::Expected, _) => self.follow(sample),
            (
                State::Awaited {
                    since, stale_run, ..
                },
                _,
            ) => {
                let since = *since;
                let stale_run = stale_run.clone();
                self.look_for_start(since, stale_run, sample);
            }
            (State::Stopping | State::Stopped, _) if unit.stays_down() => {
                self.state = State::Stopped;
                self.failure = None;
            }
            (State::Stopping, _) if no_job && unit.activity != Activity::Deactivating => {
                self.fail(format!("{name} did not stop"), now);
                self.state = State::Stopped;
            }
            (State::Idle | State::Done(_), _) if runs_anew && unit.load_error.is_none() => {
                self.come_up(unit, now)
            }
            _ => {}
        }
    }

    fn watched(&mut self, sample: Sample) {
        let unit = sample.unit;
        let is_followed = matches!(self.state, State::Up { .. } | State::Expected);
        if unit.is_skipped && unit.stays_down() {
            // No one has stopped it.
            if !self.is_dead() {
                let Sample { name, now, .. } = sample;
                self.fail(
                    format!("{name} was not started: a condition is not met"),
                    now,
                );
            }
        } else if unit.activity == Activity::Inactive && unit.job.is_none() {
            self.state = State::Idle;
            self.failure = None;
        } else if is_followed
            || !unit.stays_down()
            || (self.state == State::Idle && self.failure.is_none())
        {
            if !is_followed {
                self.expect(unit);
            }
            self.follow(sample);
            if !unit.is_active() && !unit.stays_down() {
                self.state = State::Expected;
            }
        }
    }

    /// Takes in the news of a unit that has been awaited since `since`.
    fn look_for_start(&mut self, since: Moment, stale_run: Option<String>, sample: Sample) {
        let Sample { unit, now, .. } = sample;
        let runs_anew = unit.has_started() && unit.invocation != stale_run;
        let has_ended = !unit.has_started() && unit.started_at >= since;
        if runs_anew {
            self.expect(unit);
            self.follow(sample);
        } else if has_ended && (unit.awaits_restart() || unit.activity == Activity::Failed) {
            self.state = State::Expected;
            self.crashes = None;
            self.follow(sample);
        } else if has_ended && unit.stays_down() && !self.behind_kubelet {
            self.succeed(State::Done(String::new()));
        } else if unit.is_down() && stale_run.is_some() {
            self.await_start(unit, now);
        }
    }

    fn job_ended(&mut self, job: Job, sample: Sample, result: JobResult) {
        let Sample { name, unit, now } = sample;
        let has_died = unit.activity == Activity::Failed || self.crashes < Some(unit.crashes());
        let has_ended_well = unit.activity == Activity::Inactive && !has_died;
        let problem = match result {
            JobResult::Skipped if self.was_daemon() => {
                "was not started again: a condition is not met".to_owned()
            }
            // kubelet has yet to run with the files.
            JobResult::Skipped if self.behind_kubelet => {
                self.restart = None;
                return self.await_start(unit, now);
            }
            JobResult::Skipped => {
                let note = format!("{name} was skipped: a condition is not met");
                return self.succeed(State::Done(note));
            }
            JobResult::Done if has_ended_well && self.has_to_stay_up() => {
                "did not stay up".to_owned()
            }
            JobResult::Done if has_ended_well => return self.succeed(State::Done(String::new())),
            JobResult::Done => {
                self.state = State::Expected;
                return self.follow(sample);
            }
            // Some versions of systemd cancel the job of a reload that the service dies of.
            JobResult::Canceled | JobResult::Failed if job.verb == Verb::Reload && has_died => {
                "died while it reloaded".to_owned()
            }
            JobResult::Canceled | JobResult::Unknown => {
                // Whoever stops kubelet in the middle of our restart means it to stay down.
                self.interrupted &= result == JobResult::Unknown;
                self.restart.take_if(|_| result == JobResult::Canceled);
                let retry_at = Backoff::default().next(now, LONGEST_BACKOFF).retry_at;
                self.state = State::Unknown { job, retry_at };
                return;
            }
            JobResult::Failed if job.verb == Verb::Reload && unit.is_active() => {
                let message = format!("{name} failed to reload");
                return self.fail_stale(&message, OnChange::Reload, unit, now);
            }
            JobResult::Failed => match unit.activity {
                Activity::AwaitingRestart => format!("keeps restarting ({})", unit.cause),
                Activity::Failed => format!("failed ({})", unit.cause),
                _ => "failed to start".to_owned(),
            },
            JobResult::AssertionFailed => "was not started: an assertion failed".to_owned(),
            JobResult::DependencyFailed(down) if down.is_empty() => {
                "was not started: a dependency failed".to_owned()
            }
            JobResult::DependencyFailed(down) => {
                format!("was not started: a dependency failed ({})", down.join(", "))
            }
        };
        self.crash(format!("{name} {problem}"), now);
    }

    /// Takes in the news of a unit that is up, or is about to be.
    fn follow(&mut self, Sample { name, unit, now }: Sample) {
        if let State::Up { invocation, .. } = &self.state
            && unit.is_active()
            && *invocation == unit.invocation
        {
            return self.become_ready(now);
        }
        let was_ready = matches!(self.state, State::Up { ready_at: None, .. });
        let known = self.crashes.unwrap_or(unit.crashes().saturating_sub(1));
        let uncounted = unit.uncounted_crash.as_ref();
        let uncounted = uncounted.filter(|_| self.up_since().is_some());
        let deaths = unit.crashes().saturating_sub(known);
        if unit.stays_down() {
            return self.went_down(was_ready, Sample { name, unit, now });
        } else if deaths > 0 || uncounted.is_some() {
            let is_repeat = self.note_crash(now) || deaths > 1;
            if !was_ready || is_repeat {
                // The cause comes and goes with the loop. The first message stays, so that reports are quiet.
                let cause = match uncounted.unwrap_or(&unit.cause).as_str() {
                    "" | "success" => "it exits",
                    cause => cause,
                };
                let first = self.failure.as_ref().map(|failure| failure.message.clone());
                let message = first.unwrap_or_else(|| format!("{name} keeps restarting ({cause})"));
                self.fail(message, now);
            }
            self.expect(unit);
            // Someone's own start has hidden this death from the count, which is yet to include it.
            if deaths == 0 && unit.awaits_restart() {
                self.crashes = Some(known + 1);
            }
        }
        if unit.is_active() {
            self.come_up(unit, now);
        }
    }

    /// For a service that is down until it is triggered again, and may have run unseen.
    fn look_at_last_run(&mut self, sample: Sample) {
        let unit = sample.unit;
        let failed_at = self.failure.as_ref().and(self.last_crash).map(|it| it.at);
        if unit.load_error.is_none() && failed_at < Some(unit.started_at) {
            self.went_down(true, sample);
        }
    }

    /// It has ended, and nothing is about to start it.
    fn went_down(&mut self, was_ready: bool, Sample { name, unit, now }: Sample) {
        let by_itself = unit.ended_by == Some(EndedBy::Itself);
        if unit.activity == Activity::Failed && unit.ended_by != Some(EndedBy::Request) {
            return self.crash(format!("{name} failed ({})", unit.cause), now);
        } else if by_itself && self.has_to_stay_up() {
            return self.crash(format!("{name} did not stay up"), now);
        }
        // It is no longer bootunit's to bring back.
        self.interrupted = false;
        if self.triggered && unit.activity == Activity::Failed {
            return self.await_start(unit, now);
        } else if self.triggered {
            return self.succeed(State::Done(String::new()));
        }
        let is_cut_short = self.restart.take().is_some() && unit.ended_by == Some(EndedBy::Request);
        self.state = match (&self.failure, &self.state) {
            _ if is_cut_short || (self.behind_kubelet && !was_ready) => {
                self.failure = None;
                State::Awaited {
                    since: now,
                    stale_run: None,
                    is_cut_short,
                }
            }
            (None, State::Up { .. }) => State::Done(format!("{name} {HAS_STOPPED}")),
            _ => State::Idle,
        };
    }

    fn was_daemon(&self) -> bool {
        matches!(
            self.restart,
            Some(Restart::OfDaemon | Restart::OfAlteredDaemon)
        )
    }

    fn has_to_stay_up(&self) -> bool {
        !self.triggered
            && (self.restart == Some(Restart::OfDaemon)
                || (self.was_daemon() && self.behind_kubelet))
    }

    fn expect(&mut self, unit: &UnitProperties) {
        self.state = State::Expected;
        self.crashes = Some(unit.crashes());
    }

    fn await_start(&mut self, unit: &UnitProperties, since: Moment) {
        let stale_run = unit.invocation.clone().filter(|_| unit.has_started());
        self.state = State::Awaited {
            since,
            stale_run,
            is_cut_short: false,
        };
        self.failure = None;
    }

    fn come_up(&mut self, unit: &UnitProperties, now: Moment) {
        let earlier = self
            .failure
            .as_ref()
            .map_or(Span::ZERO, |failure| failure.min_ready);
        let min_ready = Span::seconds(self.min_ready.unwrap_or(DEFAULT_MIN_READY));
        let trial = match unit.activity {
            Activity::Running => min_ready.max(earlier),
            _ => Span::ZERO,
        };
        self.crashes = Some(unit.crashes());
        self.state = State::Up {
            ready_at: Some(now + trial),
            since: now,
            invocation: unit.invocation.clone(),
        };
        self.become_ready(now);
    }

    fn become_ready(&mut self, now: Moment) {
        if let State::Up { ready_at, .. } = &mut self.state
            && ready_at.take_if(|at| *at <= now).is_some()
        {
            self.succeed(self.state.clone());
        }
    }

    fn succeed(&mut self, state: State) {
        self.state = state;
        self.failure = None;
        self.failed_before = false;
        self.interrupted = false;
        self.restart = None;
    }

    /// Says whether it is the second in a short time.
    fn note_crash(&mut self, at: Moment) -> bool {
        let is_repeat = self.last_crash.is_some_and(|it| at < it.at + LOOP_WINDOW);
        let after = at.since(self.up_since().unwrap_or(at));
        self.last_crash = Some(Crash {
            at,
            is_repeat,
            after,
        });
        is_repeat
    }

    fn crash(&mut self, message: String, now: Moment) {
        self.note_crash(now);
        self.fail(message, now);
    }

    fn fail(&mut self, message: String, now: Moment) -> &mut Failure {
        let earlier = self.failure.take().unwrap_or_default();
        let lasted = match std::mem::take(&mut self.state) {
            State::Up { since, .. } if now < since + LOOP_WINDOW => now.since(since),
            _ => Span::ZERO,
        };
        self.failure.insert(Failure {
            message,
            backoff: earlier.backoff.next(now, LONGEST_BACKOFF),
            min_ready: earlier.min_ready.max(2 * lasted),
            ..Failure::default()
        })
    }

    fn fail_stale(&mut self, message: &str, undone: OnChange, unit: &UnitProperties, now: Moment) {
        let failure = self.fail(format!("{message}; it runs as it did before"), now);
        failure.undone = Some(undone);
        failure.stale_run.clone_from(&unit.invocation);
    }

    /// A unit that can't be loaded goes on running, and fails at its next start.
    fn fail_to_load(&mut self, Sample { name, unit, now }: Sample) {
        let why = unit.load_error.as_deref().unwrap_or_default();
        let message = format!("{name} can't be loaded: {why}");
        if unit.has_started() {
            self.fail_stale(&message, OnChange::Restart, unit, now);
            return;
        }
        self.fail(message, now);
        // Someone has stopped it, so going back is no reason to start it.
        let is_stopped = matches!(unit.activity, Activity::Inactive | Activity::Deactivating);
        if is_stopped && unit.started_at > Moment::START && !self.interrupted {
            self.state = State::Awaited {
                since: now,
                stale_run: None,
                is_cut_short: false,
            };
        }
    }

    /// Whether it is still in the run that could not be given the new files.
    fn runs_stale(&self, unit: &UnitProperties) -> bool {
        self.failure.as_ref().is_some_and(|failure| {
            failure.undone.is_some()
                && (failure.stale_run.is_none() || failure.stale_run == unit.invocation)
        })
    }
}
