//! The state machine of a systemd unit that bootunit follows, whatever its type.

mod pending;
#[cfg(test)]
mod tests;
mod transitions;

pub use pending::PendingAction;

use super::systemd::{Activity, JobResult, Refusal, UnitProperties, Verb};
use super::time::{Backoff, Moment, Span};
use crate::unit::{OnChange, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Not;

const HAS_STOPPED: &str = "has stopped";

/// Only [`Service::on`] changes one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// Saved before the files change, so that a killed pass loses no restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pending: Option<PendingAction>,
    state: State,
    /// Stays through retries, until the unit is ready again.
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
    /// It was failing before the last change, which therefore isn't to blame.
    #[serde(skip_serializing_if = "Not::not")]
    failed_before: bool,
    /// bootunit started it, as opposed to finding it running or letting it run again.
    #[serde(skip_serializing_if = "Not::not")]
    started: bool,
    /// It would be running but for a change, so bootunit may start it even if it is kubelet.
    #[serde(skip_serializing_if = "Not::not")]
    interrupted: bool,
    /// What our last restart of it has yet to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    restart: Option<Restart>,
    /// The seconds for which it has to stay up to be ready.
    min_ready: Option<u32>,
    /// It is kubelet, or its job was seen waiting for kubelet's.
    #[serde(skip_serializing_if = "Not::not")]
    behind_kubelet: bool,
    /// A timer, a socket or a path starts it, so it may end, and each of its runs counts.
    #[serde(skip_serializing_if = "Not::not")]
    triggered: bool,
    /// It was mounted before its line was laid, so it is not ours to unmount.
    #[serde(skip_serializing_if = "Not::not")]
    found_up: bool,
    /// How often it had died when that was last seen.
    crashes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_crash: Option<Crash>,
    /// The other units that systemd stopped or restarted for a job of ours on this one.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    displaced: BTreeSet<UnitName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// Nothing is under way.
    #[default]
    Idle,
    /// It has yet to start with the new files, and nothing is about to start it.
    Awaited {
        since: Moment,
        /// The run that it is in, which has the earlier files.
        stale_run: Option<String>,
        /// It did start with them, and someone stopped it before it had stayed up.
        #[serde(default)]
        is_cut_short: bool,
    },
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
    /// `None` where it isn't known.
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
    /// It lacked something that no change took from it, so this says nothing of any Unit.
    pub excused: bool,
    /// How long the unit has to stay up now: twice as long as it lasted before.
    pub min_ready: Span,
}

/// A restart for a change, from its job until the service has stayed up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Restart {
    /// It had a process, and has to have one again.
    OfDaemon,
    /// It had one, and its new unit file may mean it to end.
    OfAlteredDaemon,
    Other,
}

/// A death, or a start that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    pub at: Moment,
    /// There was another shortly before it.
    pub is_repeat: bool,
    /// How long that run had been up.
    #[serde(default)]
    pub after: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Planned(Option<PendingAction>),
    /// The longest `minReadySeconds` of the Units that follow it.
    MinReady(u32),
    /// Whether a Unit's timer, socket or path starts it.
    Triggered(bool),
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
    /// The same, of a unit that bootunit only looks on at, whoever starts and stops it.
    Watched(UnitProperties),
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
    /// Its failure has a cause outside any change.
    Excused,
    /// The change that made it crash has been rejected.
    Explained,
    /// Its failure may be a change's doing, so bootunit starts it if systemd doesn't.
    Interrupted,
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

    pub fn was_found_up(&self) -> bool {
        self.found_up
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

    /// Its failure, if that can count against the last change.
    pub fn new_failure(&self) -> Option<&Failure> {
        let is_of_these_files = self.pending.is_none_or(|pending| pending.retry);
        let failure = self.failure.as_ref().filter(|it| !it.excused);
        failure.filter(|_| is_of_these_files && !self.failed_before)
    }

    /// Whether it did not run until bootunit started it.
    pub fn is_new(&self) -> bool {
        let runs_on = self.failure.as_ref().is_some_and(|it| it.undone.is_some());
        self.started || !(self.interrupted || runs_on)
    }

    pub fn last_crash(&self) -> Option<Crash> {
        self.last_crash
    }

    /// How long it has to stay up to show that what has just ended it is gone.
    pub fn proof_of_recovery(&self) -> Span {
        let failure = self.failure.as_ref();
        let is_the_cause =
            |crash: &Crash| failure.is_none_or(|it| it.backoff.failed_at == crash.at);
        let crash = self.last_crash.filter(is_the_cause);
        let earlier = failure.map_or(Span::ZERO, |it| it.min_ready);
        earlier.max(crash.map_or(Span::ZERO, |it| 2 * it.after))
    }

    pub fn has_never_crashed(&self) -> bool {
        self.last_crash.is_none() && self.crashes.unwrap_or(0) == 0
    }

    pub fn keeps_crashing(&self) -> bool {
        self.new_failure().is_some() && self.last_crash.is_some_and(|crash| crash.is_repeat)
    }

    /// Whether it has failed, and systemd leaves it so.
    pub fn is_dead(&self) -> bool {
        self.state == State::Idle && self.failure.is_some()
    }

    pub fn up_since(&self) -> Option<Moment> {
        match self.state {
            State::Up { since, .. } => Some(since),
            _ => None,
        }
    }

    /// Whether it has yet to start with the new files.
    pub fn is_awaited(&self) -> bool {
        matches!(self.state, State::Awaited { .. })
    }

    /// Whether it was up, and has ended with no failure and no job of ours.
    pub fn has_stopped(&self) -> bool {
        self.is_cut_short()
            || matches!(&self.state, State::Done(note) if note.ends_with(HAS_STOPPED))
    }

    pub fn is_cut_short(&self) -> bool {
        matches!(
            self.state,
            State::Awaited {
                is_cut_short: true,
                ..
            }
        )
    }

    /// Whether it has yet to stay up since a change had it started or restarted.
    pub fn is_on_trial(&self) -> bool {
        self.restart.is_some()
    }

    /// Whether someone else's job is taking it down.
    pub fn is_being_stopped(&self, unit: &UnitProperties) -> bool {
        let is_ours =
            self.state == State::Stopping || self.job().is_some_and(|job| job.id == unit.job);
        unit.activity == Activity::Deactivating && unit.job.is_some() && !is_ours
    }

    /// Whether it is known to be down because someone has stopped it, whatever its exit status was.
    pub fn is_stopped_by_hand(&self) -> bool {
        self.is_cut_short() || matches!(self.state, State::Done(_))
    }

    /// Whether it is awaited, and isn't running with the earlier ones either.
    pub fn is_yet_to_start(&self) -> bool {
        matches!(
            self.state,
            State::Awaited {
                stale_run: None,
                ..
            }
        )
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

    /// Whether nothing more is to be learnt of it for now.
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
            State::Awaited { stale_run, .. } => stale_run.is_some() && *stale_run == current_run(),
            // A whole run may have come and gone.
            _ if self.triggered => false,
            State::Idle | State::Stopped => self.failure.is_none(),
            State::Done(_) => current_run().is_none(),
            _ => false,
        }
    }
}
