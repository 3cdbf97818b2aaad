//! One systemd unit in this boot: what is to be asked of it, and what was seen of it.

use super::{
    Moment, SECOND,
    seen::{Details, Seen},
};
use crate::{deadline::backoff, unit::OnChange};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How long a service has to stay up to be good.
const CALM: Moment = 10 * SECOND;

/// A service that keeps dying within this time is in a loop too, though it outlives `CALM`.
const SLOW_LOOP: Moment = 60 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// Recorded before the files change, so that a killed pass loses no restart.
    pub wish: Option<Wish>,
    pub state: State,
    /// Stays through retries, until the unit has proved sound.
    pub failure: Option<Failure>,
    /// bootunit started it, as opposed to finding it running.
    pub started: bool,
    /// It ran until bootunit restarted or masked it, so it may be started whatever it is.
    pub interrupted: bool,
    /// It is kubelet, or its job was seen waiting for kubelet's.
    pub behind_kubelet: bool,
    /// systemd's count of its restarts, when it was found awaiting one after a calm run.
    pub restarts_at_crash: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
    pub stop: bool,
    /// If it isn't running.
    pub start: bool,
    /// If it isn't running, but would be had it not been masked.
    pub resume: bool,
    /// If it is running.
    pub refresh: Option<OnChange>,
    /// A Unit defines it, with no condition: a start job that succeeds has run it.
    pub plain: bool,
    /// Nothing has changed since it failed, so the failure stands until it is disproved.
    pub retry: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// Not running, and nothing is under way.
    #[default]
    Idle,
    /// Someone else has queued its start, at which it will read the new files.
    Expected,
    Queued(Queued),
    Up {
        /// When it will have been up for long enough; `None` once it has.
        calm_at: Option<Moment>,
        since: Moment,
        invocation: Option<String>,
    },
    /// Ended well, with what there is to say about that.
    Done(String),
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    pub at: Moment,
    pub batch: u64,
    pub verb: Verb,
    pub plain: bool,
    /// The run that a restart has to end.
    pub replaces: Option<String>,
    /// When its job began to run.
    pub running_since: Option<Moment>,
    /// A pass has waited for it until its deadline, so no other does.
    pub overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Start,
    Restart,
    Reload,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub count: u32,
    pub retry_at: Moment,
    /// The reload or restart that didn't happen, where the unit runs on with its old configuration.
    pub undone: Option<OnChange>,
    /// It is older than the last change, which therefore isn't to blame.
    #[serde(default)]
    pub inherited: bool,
}

impl Wish {
    /// Asks for `how` as well. A restart covers a reload.
    pub fn refresh(&mut self, how: OnChange) {
        if how != OnChange::None && self.refresh != Some(OnChange::Restart) {
            self.refresh = Some(how);
        }
    }
}

pub const DEPENDENCY_FAILED: &str = "was not started: a dependency failed";

impl Service {
    pub fn fail(&mut self, message: String, now: Moment) {
        self.state = State::Idle;
        let count = self.failure.as_ref().map_or(0, |failure| failure.count) + 1;
        let pause = backoff(count, Duration::from_secs(4), Duration::from_secs(300));
        self.failure = Some(Failure {
            message,
            count,
            retry_at: now + pause.as_micros() as Moment,
            undone: None,
            inherited: false,
        });
    }

    fn succeed(&mut self, state: State) {
        (self.state, self.failure, self.interrupted) = (state, None, false);
    }

    /// Its wish has become a job.
    pub fn queue(&mut self, verb: Verb, batch: u64, seen: &Seen, now: Moment) {
        let wish = self.wish.take().unwrap_or_default();
        if !wish.retry {
            (self.failure, self.behind_kubelet) = (None, false);
        }
        let joins = verb == Verb::Start && seen.is_running();
        self.started |= verb == Verb::Start && !joins && !seen.has_job;
        self.interrupted |= verb != Verb::Start && seen.is_running();
        self.state = State::Queued(Queued {
            // A start that is under way already counts, whenever it began.
            at: if joins { 1 } else { now },
            batch,
            verb,
            plain: wish.plain,
            replaces: seen.invocation.clone(),
            running_since: None,
            overdue: false,
        });
    }

    /// Its wish calls for no job: it runs already, or isn't ours to start.
    pub fn leave_alone(&mut self, name: &str, seen: &Seen, now: Moment) {
        let wish = self.wish.take().unwrap_or_default();
        let inherited = !wish.retry || self.failure.as_ref().is_some_and(|it| it.inherited);
        if let Some(failure) = self.failure.as_ref().filter(|_| wish.retry) {
            self.fail(failure.message.clone(), now);
        } else if matches!(self.state, State::Idle | State::Done(_)) {
            if wish.start && seen.is_active() && !self.failed_while_running() {
                self.come_up(name, seen, now);
            } else if (wish.start || wish.refresh.is_some()) && seen.has_job && seen.is_down() {
                (self.state, self.failure) = (State::Expected, None);
            }
        }
        if let Some(failure) = &mut self.failure {
            failure.inherited = inherited;
        }
    }

    /// When to start it again, if it has failed and nothing else is about to.
    pub fn retry_at(&self) -> Option<Moment> {
        let waiting = self.state == State::Idle && self.wish.is_none();
        self.failure
            .as_ref()
            .filter(|_| waiting)
            .map(|failure| failure.retry_at)
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.state, State::Queued(_))
    }

    pub fn is_steady(&self) -> bool {
        let at_rest = matches!(
            self.state,
            State::Idle | State::Done(_) | State::Up { calm_at: None, .. }
        );
        at_rest && self.wish.is_none() && self.failure.is_none()
    }

    /// Moves on as far as time alone allows, given the unit's current run. False if systemd has to be asked.
    pub fn coast(&mut self, invocation_now: impl Fn() -> Option<String>, now: Moment) -> bool {
        match &self.state {
            State::Up { invocation, .. }
                if invocation.is_some() && *invocation == invocation_now() =>
            {
                self.calm_down(now);
                true
            }
            State::Idle => self.failure.is_none(),
            State::Done(_) => invocation_now().is_none(),
            _ => false,
        }
    }

    fn calm_down(&mut self, now: Moment) {
        if let State::Up { calm_at, .. } = &mut self.state
            && calm_at.take_if(|at| *at <= now).is_some()
        {
            self.succeed(self.state.clone());
        }
    }

    /// Starts the clock on a unit that is active. Only a service's process can still die early.
    pub fn come_up(&mut self, name: &str, seen: &Seen, now: Moment) {
        self.restarts_at_crash = None;
        let lasting = name.ends_with(".service") && seen.sub != "exited";
        let calm_at = Some(if lasting { now + CALM } else { now });
        self.state = State::Up {
            calm_at,
            since: now,
            invocation: seen.invocation.clone(),
        };
        self.calm_down(now);
    }

    /// Whether [`Self::see`] can't do without the details.
    pub fn needs_details(&self, seen: &Seen) -> bool {
        match &self.state {
            State::Queued(queued) if seen.has_job => {
                !seen.is_down() && queued.running_since.is_none()
            }
            State::Queued(queued) => !seen.is_active() || queued.verb == Verb::Reload,
            State::Up { invocation, .. } => !seen.is_active() || *invocation != seen.invocation,
            State::Expected => seen.active != "inactive",
            _ => false,
        }
    }

    /// Takes in what systemd says.
    pub fn see(&mut self, name: &str, seen: &Seen, now: Moment) {
        let details = seen.details.clone().unwrap_or_default();
        match self.state.clone() {
            State::Queued(queued) => self.see_job(name, queued, seen, &details, now),
            State::Up { invocation, .. } if seen.is_active() && invocation == seen.invocation => {
                self.calm_down(now)
            }
            State::Up { calm_at, since, .. } => {
                self.see_change(name, calm_at.is_none(), since, seen, &details, now)
            }
            State::Expected
                if seen.is_active()
                    || seen.awaits_restart()
                    || (seen.active == "failed" && !seen.has_job) =>
            {
                // It was meant to run, so a rollback may start it.
                self.interrupted = true;
                self.see_change(name, false, now, seen, &details, now);
            }
            State::Expected if seen.is_down() && !seen.has_job => self.state = State::Idle,
            State::Stopping if seen.is_down() && !seen.has_job => {
                self.state = State::Done(String::new())
            }
            // Something started it again between the stop and the mask.
            State::Stopping if seen.is_active() && !seen.has_job => {
                self.wish.get_or_insert_default().stop = true
            }
            State::Idle | State::Done(_)
                if seen.is_active() && !seen.has_job && !self.failed_while_running() =>
            {
                self.come_up(name, seen, now)
            }
            _ => {}
        }
    }

    fn failed_while_running(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.undone.is_some())
    }

    fn fail_while_running(&mut self, message: &str, undone: OnChange, now: Moment) {
        self.fail(format!("{message}, and runs as it did before"), now);
        self.failure
            .iter_mut()
            .for_each(|failure| failure.undone = Some(undone));
    }

    fn see_job(
        &mut self,
        name: &str,
        mut queued: Queued,
        seen: &Seen,
        details: &Details,
        now: Moment,
    ) {
        let problem = if seen.awaits_restart()
            && (!seen.has_job || details.left_inactive_at >= queued.at)
        {
            format!("keeps restarting ({})", details.cause())
        } else if seen.has_job || !(seen.is_active() || seen.is_down()) {
            if !seen.is_down() {
                queued
                    .running_since
                    .get_or_insert(details.left_inactive_at.max(queued.at));
            }
            self.state = State::Queued(queued);
            return;
        } else if seen.is_active() {
            match queued.verb {
                Verb::Reload if !matches!(details.reload_result.as_str(), "" | "success") => {
                    let message = format!("{name} failed to reload ({})", details.reload_result);
                    return self.fail_while_running(&message, OnChange::Reload, now);
                }
                Verb::Restart
                    if queued.replaces.is_some() && queued.replaces == seen.invocation =>
                {
                    let message = format!("{name} had its restart cancelled");
                    return self.fail_while_running(&message, OnChange::Restart, now);
                }
                _ => return self.come_up(name, seen, now),
            }
        } else if let Some(problem) = seen.load_problem() {
            problem.to_owned()
        } else if details.assertion_failed_at >= queued.at {
            "was not started: an assertion failed".to_owned()
        } else if details.condition_failed_at >= queued.at || details.result == "exec-condition" {
            return self.succeed(State::Done(format!(
                "{name} was skipped: a condition is not met"
            )));
        } else if seen.active == "failed" {
            format!("failed ({})", details.cause())
        } else if details.left_inactive_at >= queued.at {
            return self.succeed(State::Done(String::new()));
        } else {
            DEPENDENCY_FAILED.to_owned()
        };
        self.fail(format!("{name} {problem}"), now);
    }

    /// The run that was known has ended.
    fn see_change(
        &mut self,
        name: &str,
        was_calm: bool,
        since: Moment,
        seen: &Seen,
        details: &Details,
        now: Moment,
    ) {
        let crashed = seen.awaits_restart() || (details.restarts > 0 && !seen.is_down());
        let slow_loop = details.restarts >= 3 && now < since + SLOW_LOOP;
        // One that dies as it starts is never seen up, so only the count shows its loop. The
        // count has already risen once the restart has a job.
        let unseen_loop = was_calm
            && seen.awaits_restart()
            && !seen.has_job
            && *self.restarts_at_crash.get_or_insert(details.restarts) < details.restarts;
        if seen.active == "failed" && !crashed {
            self.fail(format!("{name} failed ({})", details.cause()), now);
        } else if crashed && (!was_calm || slow_loop || unseen_loop) {
            // The cause comes and goes with the loop; the first message stays, so that reports are quiet.
            if self.failure.is_none() {
                let cause = details.cause().replace("success", "it exits");
                self.fail(format!("{name} keeps restarting ({cause})"), now);
            }
            self.restarts_at_crash = None;
            let calm_at = Some(now + if was_calm { SLOW_LOOP } else { CALM });
            self.state = State::Up {
                calm_at,
                since: now,
                invocation: seen.invocation.clone(),
            };
        } else if seen.is_active() {
            self.come_up(name, seen, now);
        } else if seen.is_down() && !seen.has_job {
            // Someone has stopped it, so it is no longer bootunit's to bring back.
            self.interrupted = false;
            self.state = match self.failure {
                Some(_) => State::Idle,
                None => State::Done(format!("{name} has stopped")),
            };
        }
    }

    /// A batch that succeeded as a whole has run each of its plain units.
    pub fn ran_in_batch(&mut self) {
        self.succeed(State::Done(String::new()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(active: &str, sub: &str, has_job: bool, restarts: u32) -> Seen {
        Seen {
            active: active.to_owned(),
            sub: sub.to_owned(),
            has_job,
            invocation: (active == "active").then(|| restarts.to_string()),
            details: Some(Details {
                restarts,
                ..Details::default()
            }),
            ..Seen::inactive()
        }
    }

    #[test]
    fn a_loop_that_begins_after_a_long_run_is_a_failure_and_single_crashes_are_not() {
        let mut service = Service::default();
        let mut fails_at = |second: Moment, seen: Seen| {
            service.see("app.service", &seen, second * SECOND);
            service.failure.is_some()
        };
        for crash in 0..2 {
            let (up, down) = (crash * 1000, crash * 1000 + 900);
            let count = crash as u32;
            assert!(!fails_at(up, seen("active", "running", false, count)));
            assert!(!fails_at(up + 11, seen("active", "running", false, count)));
            let waiting = seen("activating", "auto-restart", false, count);
            assert!(!fails_at(down, waiting.clone()) && !fails_at(down + 1, waiting));
            let queued = seen("activating", "auto-restart-queued", true, count + 1);
            assert!(!fails_at(down + 2, queued));
        }
        assert!(fails_at(1903, seen("activating", "auto-restart", false, 2)));
    }
}
