//! The state machine of a systemd unit that bootunit follows, whatever its type.

use super::systemd::{Activity, JobResult, Refusal, UnitProperties, Verb};
use super::time::{Backoff, Moment, SECOND};
use crate::unit::{DEFAULT_MIN_READY, OnChange, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Two deaths within this time are a loop, even if the service was ready in between.
const LOOP_WINDOW: Moment = 60 * SECOND;

const LONGEST_BACKOFF: Moment = 300 * SECOND;

/// Only [`Service::on`] changes one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// Saved before the files change, so that a killed pass loses no restart.
    #[serde(rename = "wish")]
    pending: Option<PendingAction>,
    state: State,
    /// Stays through retries, until the unit is ready again.
    failure: Option<Failure>,
    /// bootunit started it, as opposed to finding it running or letting it run again.
    started: bool,
    /// It ran until bootunit restarted or stopped it, so bootunit may start it even if it is kubelet.
    interrupted: bool,
    /// It was active when bootunit last asked for a job, or until an earlier job took it down.
    was_active: bool,
    /// The seconds for which it has to stay up to be ready.
    min_ready: Option<u32>,
    /// It is kubelet, or its job was seen waiting for kubelet's.
    behind_kubelet: bool,
    /// How often it had died when that was last seen, and when it last did.
    crashes: Option<u32>,
    crashed_at: Option<Moment>,
    /// The other units that systemd stopped or restarted for a job of ours on this one.
    displaced: BTreeSet<UnitName>,
}

/// What is yet to be asked of systemd. Which job that takes depends on what the unit is doing then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingAction {
    pub stop: bool,
    /// Start it if it isn't running.
    pub start: bool,
    /// Start it if it would be running but for a mask that has now gone.
    pub resume: bool,
    /// Start it, even if it is kubelet, since a job of ours took it down.
    pub revive: bool,
    /// What to do if it is running.
    pub refresh: Option<OnChange>,
    /// Nothing has changed since it failed, so the failure stands until it is disproved.
    pub retry: bool,
    /// A Unit that no longer names it has taken its files away, which no other Unit's failure may hold up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left: bool,
    /// It has had the files of a revision on trial since the boot, so it needs no job, but counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// Nothing is under way.
    #[default]
    Idle,
    /// Someone else is about to start it, and then it reads the new files.
    Expected,
    Queued(Job),
    /// The job has ended with no result that says anything of the unit, and is to be made again.
    Unknown {
        job: Job,
        retry_at: Moment,
    },
    Up {
        /// When it will have been up for long enough; `None` once it has.
        #[serde(rename = "calm_at")]
        ready_at: Option<Moment>,
        since: Moment,
        invocation: Option<String>,
    },
    /// It has ended well, with what there is to say about that.
    Done(String),
    Stopping,
    /// bootunit's stop of it is over.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// `None` in the record of a release that went through `systemctl`.
    pub id: Option<u32>,
    pub at: Moment,
    pub verb: Verb,
    /// The run that a restart has to end.
    pub replaces: Option<String>,
    pub running_since: Option<Moment>,
    /// A pass has waited for it until its deadline, so no other does.
    pub overdue: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub message: String,
    #[serde(flatten)]
    pub backoff: Backoff,
    /// The reload or restart that didn't happen, where the unit runs on with its old configuration.
    pub undone: Option<OnChange>,
    /// The run that it is still in then.
    stale_run: Option<String>,
    /// It is older than the last change, which therefore isn't to blame.
    pub inherited: bool,
    /// How long the unit has to stay up now: twice as long as it lasted before.
    min_ready: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Planned(Option<PendingAction>),
    /// The longest `minReadySeconds` of the Units that follow it.
    MinReady(u32),
    /// The pending action calls for no job: the unit runs already, or isn't ours to start.
    LeftAlone(UnitProperties),
    /// systemd was asked for a job while the unit was as `before`. It answered with the job's id
    /// and the other units that it takes down, or refused.
    Asked {
        verb: Verb,
        before: UnitProperties,
        answer: Result<(u32, Vec<UnitName>), Refusal>,
    },
    /// With the result of our job, if that has ended.
    Observed(UnitProperties, Option<JobResult>),
    /// The unit is in the same run as before, and only time has passed.
    Unchanged,
    BehindKubelet,
    Overdue,
    /// bootunit has cancelled the job, for this reason.
    Cancelled(String),
    /// That unit's start is waiting for this one's, and is dropped if this one fails.
    Holds(UnitName),
    /// The units that it displaced have pending actions of their own now.
    Released,
}

/// A systemd unit's properties at one moment.
#[derive(Clone, Copy)]
struct Sample<'a> {
    name: &'a UnitName,
    unit: &'a UnitProperties,
    now: Moment,
}

impl PendingAction {
    /// Asks for all that `other` does as well.
    pub fn merge(&mut self, other: Self) {
        self.stop |= other.stop;
        self.start |= other.start;
        self.resume |= other.resume;
        self.left |= other.left;
        self.follow |= other.follow;
        self.refresh(other.refresh.unwrap_or(OnChange::None));
        self.retry = false;
    }

    /// Asks for `how` as well. A restart covers a reload.
    pub fn refresh(&mut self, how: OnChange) {
        if how != OnChange::None && self.refresh != Some(OnChange::Restart) {
            self.refresh = Some(how);
        }
    }
}

impl Job {
    pub fn has_ended(&self, unit: &UnitProperties) -> bool {
        unit.job.is_none() || self.id.is_some_and(|id| unit.job != Some(id))
    }

    /// The result of a job whose end nobody saw, if the unit itself shows it.
    pub fn evident_result(&self, unit: &UnitProperties) -> Option<JobResult> {
        if unit.is_active() {
            let same_run = self.replaces.is_some() && self.replaces == unit.invocation;
            let worked = self.verb == Verb::Start || (self.verb != Verb::Reload && !same_run);
            return worked.then_some(JobResult::Done);
        }
        match unit.activity {
            Activity::Inactive if unit.started_at >= self.at => Some(JobResult::Done),
            Activity::Failed | Activity::AwaitingRestart if unit.started_at >= self.at => {
                Some(JobResult::Failed)
            }
            _ => None,
        }
    }
}

impl Service {
    pub fn pending(&self) -> Option<PendingAction> {
        self.pending
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn displaced(&self) -> &BTreeSet<UnitName> {
        &self.displaced
    }

    pub fn was_started(&self) -> bool {
        self.started
    }

    /// Whether bootunit has stopped it, having found it running.
    pub fn is_kept_down(&self) -> bool {
        self.state == State::Stopped && self.interrupted && !self.started
    }

    pub fn was_interrupted(&self) -> bool {
        self.interrupted
    }

    /// Whether it would be running but for the last change. A kubelet that was not running
    /// counts only if its node `has_joined`, since until then it fails in any case.
    pub fn was_brought_down(&self, has_joined: bool) -> bool {
        let undone = self.failure.as_ref().and_then(|failure| failure.undone);
        let would_run = self.was_active || !self.behind_kubelet || has_joined;
        self.interrupted && would_run && undone != Some(OnChange::Restart)
    }

    pub fn is_behind_kubelet(&self) -> bool {
        self.behind_kubelet
    }

    pub fn job(&self) -> Option<&Job> {
        match &self.state {
            State::Queued(job) => Some(job),
            _ => None,
        }
    }

    /// Whether nothing is pending for it, and no job of ours is under way.
    pub fn is_at_rest(&self) -> bool {
        match self.state {
            State::Queued(_) | State::Unknown { .. } | State::Stopping => false,
            _ => self.pending.is_none(),
        }
    }

    pub fn is_ready(&self) -> bool {
        let on_trial = match self.state {
            State::Up { ready_at, .. } => ready_at.is_some(),
            _ => self.state == State::Expected,
        };
        self.is_at_rest() && !on_trial && self.failure.is_none()
    }

    /// Whether the id of its current run shows that systemd has no news of it.
    pub fn is_unchanged(&self, current_run: impl Fn() -> Option<String>) -> bool {
        match &self.state {
            State::Up { invocation, .. } => invocation.is_some() && *invocation == current_run(),
            State::Idle | State::Stopped => self.failure.is_none(),
            State::Done(_) => current_run().is_none(),
            _ => false,
        }
    }

    pub fn on(&mut self, name: &UnitName, event: Event, now: Moment) {
        let sample = |unit| Sample { name, unit, now };
        match event {
            Event::Planned(pending) => self.pending = pending,
            Event::MinReady(seconds) => self.min_ready = Some(seconds),
            Event::LeftAlone(unit) => self.left_alone(sample(&unit)),
            Event::Asked {
                verb,
                before,
                answer,
            } => self.asked(verb, sample(&before), answer),
            Event::Observed(unit, result) => self.observed(sample(&unit), result),
            Event::Unchanged => self.become_ready(now),
            Event::BehindKubelet => self.behind_kubelet = true,
            Event::Overdue => {
                if let State::Queued(job) = &mut self.state {
                    job.overdue = true;
                }
            }
            Event::Cancelled(why) => drop(self.fail(why, now)),
            Event::Holds(other) => drop(self.displaced.insert(other)),
            Event::Released => self.displaced.clear(),
        }
    }

    fn left_alone(&mut self, sample: Sample) {
        let Sample { unit, now, .. } = sample;
        let pending = self.pending.take().unwrap_or_default();
        let about_to_start = unit.awaits_restart() || (unit.job.is_some() && !unit.has_started());
        let wanted = pending.start || pending.refresh.is_some();
        let inherited = !pending.retry || self.has_inherited_failure();
        let is_under_way = matches!(self.state, State::Up { .. } | State::Queued(_));
        if let Some(failure) = self.failure.as_ref().filter(|_| pending.retry) {
            self.fail(failure.message.clone(), now);
        } else if pending.stop {
            (self.state, self.failure) = (State::Stopped, None);
        } else if !is_under_way && self.state != State::Expected {
            if pending.follow && (about_to_start || unit.activity != Activity::Inactive) {
                (self.state, self.crashes) = (State::Expected, Some(unit.crashes()));
                return self.follow(sample);
            } else if pending.start && unit.is_active() && !self.runs_stale(unit) {
                self.come_up(unit, now);
            } else if wanted && about_to_start {
                (self.state, self.failure) = (State::Expected, None);
                self.crashes = Some(unit.crashes());
            } else if !matches!(self.state, State::Done(_)) {
                self.state = State::Idle;
            }
        }
        if let Some(failure) = &mut self.failure {
            failure.inherited = inherited;
        }
    }

    fn asked(&mut self, verb: Verb, sample: Sample, answer: Result<(u32, Vec<UnitName>), Refusal>) {
        let pending = self.pending.take().unwrap_or_default();
        if !pending.retry {
            (self.failure, self.behind_kubelet) = (None, false);
            self.was_active = sample.unit.is_active() || (self.was_active && self.interrupted);
        }
        let (id, displaced) = match answer {
            Ok(accepted) => accepted,
            Err(refusal) => return self.refused(verb, sample, refusal),
        };
        let Sample { unit, now, .. } = sample;
        self.displaced.extend(displaced);
        self.interrupted |= verb != Verb::Start && unit.has_started();
        // A start that is under way already counts, whenever it began.
        let joins = verb == Verb::Start && !unit.stays_down();
        let has_begun = joins && unit.has_started();
        self.started |= verb == Verb::Start && !joins && (pending.start || !pending.resume);
        self.crashes = Some(if joins { unit.crashes() } else { 0 });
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
        let message = match refusal {
            Refusal::NoSuchUnit => format!("{name} does not exist on this node"),
            Refusal::Other(why) => format!("{name} was refused by systemd: {why}"),
        };
        match verb {
            Verb::Stop if unit.is_down() => self.state = State::Stopped,
            Verb::Stop => {
                self.fail(message, now);
                self.state = State::Stopped;
            }
            Verb::Reload => self.fail_stale(&message, OnChange::Reload, unit, now),
            _ if unit.has_started() => self.fail_stale(&message, OnChange::Restart, unit, now),
            _ => drop(self.fail(message, now)),
        }
    }

    fn observed(&mut self, sample: Sample, result: Option<JobResult>) {
        let Sample { name, unit, now } = sample;
        let (is_active, no_job) = (unit.is_active(), unit.job.is_none());
        let runs_anew = is_active && no_job && !self.runs_stale(unit);
        match (&mut self.state, result) {
            (State::Queued(job), Some(result)) => {
                let job = job.clone();
                self.job_ended(job, sample, result);
            }
            (State::Queued(job), None) if !unit.is_down() => {
                job.running_since.get_or_insert(unit.started_at.max(job.at));
            }
            (State::Unknown { job, .. }, _) if is_active && job.evident_result(unit).is_some() => {
                self.come_up(unit, now)
            }
            (State::Up { .. } | State::Expected, _) => self.follow(sample),
            (State::Stopping | State::Stopped, _) if unit.stays_down() => {
                (self.state, self.failure) = (State::Stopped, None)
            }
            (State::Stopping, _) if no_job && unit.activity != Activity::Deactivating => {
                self.fail(format!("{name} did not stop"), now);
                self.state = State::Stopped;
            }
            (State::Idle | State::Done(_), _) if runs_anew => self.come_up(unit, now),
            _ => {}
        }
    }

    fn job_ended(&mut self, job: Job, sample: Sample, result: JobResult) {
        let Sample { name, unit, now } = sample;
        let problem = match result {
            JobResult::Done => {
                if unit.activity == Activity::Inactive && self.crashes >= Some(unit.crashes()) {
                    return self.succeed(State::Done(String::new()));
                }
                self.state = State::Expected;
                return self.follow(sample);
            }
            JobResult::Skipped => {
                let note = format!("{name} was skipped: a condition is not met");
                return self.succeed(State::Done(note));
            }
            JobResult::Canceled | JobResult::Unknown => {
                // Whoever stops kubelet in the middle of our restart means it to stay down.
                self.interrupted &= result == JobResult::Unknown;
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
        self.fail(format!("{name} {problem}"), now);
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
        // It was meant to run with the new files, so a rollback may start it.
        self.interrupted |= self.state == State::Expected && unit.activity != Activity::Inactive;
        let known = self.crashes.unwrap_or(unit.crashes().saturating_sub(1));
        let deaths = unit.crashes().saturating_sub(known);
        if unit.stays_down() && unit.activity == Activity::Failed {
            self.fail(format!("{name} failed ({})", unit.cause), now);
            return;
        } else if unit.stays_down() {
            // Someone has stopped it, so it is no longer bootunit's to bring back.
            self.interrupted = false;
            self.state = match (&self.failure, &self.state) {
                (None, State::Up { .. }) => State::Done(format!("{name} has stopped")),
                _ => State::Idle,
            };
        } else if deaths > 0 {
            let last = self.crashed_at.replace(now);
            let again = last.is_some_and(|at| now < at + LOOP_WINDOW);
            if !was_ready || deaths > 1 || again {
                // The cause comes and goes with the loop. The first message stays, so that reports are quiet.
                let cause = match unit.cause.as_str() {
                    "" | "success" => "it exits",
                    cause => cause,
                };
                let first = self.failure.as_ref().map(|failure| failure.message.clone());
                let inherited = self.has_inherited_failure();
                let message = first.unwrap_or_else(|| format!("{name} keeps restarting ({cause})"));
                self.fail(message, now).inherited = inherited;
            }
            (self.state, self.crashes) = (State::Expected, Some(unit.crashes()));
        }
        if unit.is_active() {
            self.come_up(unit, now);
        }
    }

    fn come_up(&mut self, unit: &UnitProperties, now: Moment) {
        let earlier = self.failure.as_ref().map_or(0, |failure| failure.min_ready);
        let min_ready = Moment::from(self.min_ready.unwrap_or(DEFAULT_MIN_READY)) * SECOND;
        let trial = match unit.activity {
            Activity::Running => min_ready.max(earlier),
            _ => 0,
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
        (self.state, self.failure, self.interrupted) = (state, None, false);
    }

    fn fail(&mut self, message: String, now: Moment) -> &mut Failure {
        let earlier = self.failure.take().unwrap_or_default();
        let lasted = match std::mem::take(&mut self.state) {
            State::Up { since, .. } if now < since + LOOP_WINDOW => now.saturating_sub(since),
            _ => 0,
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
        (failure.undone, failure.stale_run) = (Some(undone), unit.invocation.clone());
    }

    fn has_inherited_failure(&self) -> bool {
        self.failure.as_ref().is_some_and(|it| it.inherited)
    }

    /// Whether it is still in the run that could not be given the new files.
    fn runs_stale(&self, unit: &UnitProperties) -> bool {
        self.failure.as_ref().is_some_and(|failure| {
            failure.undone.is_some()
                && (failure.stale_run.is_none() || failure.stale_run == unit.invocation)
        })
    }
}

#[cfg(test)]
mod tests;
