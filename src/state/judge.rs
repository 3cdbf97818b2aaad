//! Decides which revisions have proved good, which have failed, and which checks are due.

use super::boot::Boot;
use super::contact::Edit;
use super::health::{Health, health, services_health};
use super::history::History;
use super::node::NodeState;
use super::service;
use super::time::Moment;
use super::trial::{Check, CheckId, CheckResults};
use super::unit::{Event, State, Transition, UnitRecord};
use crate::unit::JobState;

const CUT_OFF: &str = "it cut this node off: twice the API server did not answer with it in \
    effect, and did without it";

impl NodeState {
    /// Brings each Unit's state up to date with its systemd units, and approves or rejects nothing.
    pub fn reassess(&mut self) {
        let healths = Vec::from_iter(self.boot.units.values().map(|it| health(&self.boot, it)));
        for ((name, record), health) in self.boot.units.iter_mut().zip(healths) {
            let good = *record.state() == State::Good;
            let event = match health {
                Health::Failed(cause) => Event::Failing(cause),
                _ => Event::Working { good },
            };
            record.on(name, event);
        }
    }

    /// Approves the revisions that have proved good, and rejects those that have failed.
    pub fn judge(&mut self) -> Vec<Transition> {
        let (mut findings, has_joined) = (Vec::new(), self.cache.certified_name.is_some());
        for (name, record) in &self.boot.units {
            let history = self.cache.units.get(name);
            let must_go =
                history.is_some_and(|it| must_go_back(&self.boot, record, it, has_joined));
            findings.push((health(&self.boot, record), must_go));
        }
        let mut transitions = Vec::new();
        for ((name, record), (health, must_go)) in self.boot.units.iter_mut().zip(findings) {
            let history = self.cache.units.get_mut(name);
            let history = history.filter(|history| history.is_current(&record.revision));
            let event = match (health, history) {
                (Health::Failed(cause), Some(history)) if must_go => {
                    history.reject(&record.revision, &cause, false);
                    (record.tried, record.retrying) = (Some(record.revision.clone()), false);
                    Event::Rejected(cause)
                }
                (Health::Failed(cause), _) => Event::Failing(cause),
                (health, Some(history)) => {
                    let ready = matches!(health, Health::Working { ready: true, .. });
                    record.was_ready |= ready;
                    if ready {
                        record.let_go();
                    }
                    if ready && is_complete(record) {
                        history.approve();
                    }
                    let good = history.is_good(&record.revision);
                    Event::Working { good }
                }
                (_, None) => Event::Working { good: false },
            };
            transitions.extend(record.on(name, event));
        }
        transitions
    }

    /// The checks that should be running now.
    pub fn due_checks(&self) -> Vec<CheckId> {
        let id = |check, unit: &str, since| CheckId {
            check,
            unit: unit.to_owned(),
            since,
        };
        let wait = self.boot.contact.wait();
        let mut due = Vec::from_iter(wait.map(|(since, _)| id(Check::Contact, "", since)));
        for (name, record) in &self.boot.units {
            let check = due_check(&self.boot, record).filter(|it| *it != Check::Contact);
            due.extend(check.map(|check| id(check, name, record.trial.began)));
        }
        due
    }

    pub fn hear_checks(&mut self, results: &CheckResults) {
        // During a shutdown, for one, a failure says nothing of the edit.
        if results.is_empty() || self.boot.summary.systemd_error.is_some() {
            return;
        }
        for id in self.due_checks() {
            match (results.get(&id), self.boot.units.get_mut(&id.unit)) {
                (Some(Ok(())), _) if id.check == Check::Contact => self.hear_answer(),
                (Some(Err(_)), _) if id.check == Check::Contact => self.hear_silence(),
                (Some(Ok(())), Some(record)) => drop(record.trial.checks.remove(&id.check)),
                (Some(Err(failure)), Some(record)) => {
                    record.trial.failure = Some(failure.message.clone());
                    if let Some(history) = self.cache.units.get_mut(&id.unit) {
                        history.keep_logs(&failure.output);
                    }
                }
                _ => {}
            }
        }
    }

    fn hear_answer(&mut self) {
        let (confirmed, blamed) = self.boot.contact.answer();
        for (name, revision) in confirmed {
            let record = self.boot.units.get_mut(&name);
            match record.filter(|record| record.revision == revision) {
                Some(record) if record.was_ready => {
                    record.trial.checks.remove(&Check::Contact);
                }
                Some(record) => record.trial.answered = true,
                None => {}
            }
        }
        if let Some((name, revision)) = blamed
            && let Some(history) = self.cache.units.get_mut(&name)
        {
            history.reject(&revision, CUT_OFF, true);
        }
    }

    fn hear_silence(&mut self) {
        let serial = |(name, _): &Edit| self.cache.units.get(name).map(History::serial);
        let newest = self.unconfirmed().map(|(edit, _)| edit).max_by_key(serial);
        self.boot.contact.time_out(newest);
    }

    /// Starts or ends the wait for an answer from the API server.
    pub fn await_contact(&mut self, timeout: Moment, now: Moment) {
        let is_due = |record| due_check(&self.boot, record) == Some(Check::Contact);
        let due = self.unconfirmed().filter(|(_, record)| is_due(record));
        let due = due.map(|(edit, _)| edit).collect();
        self.boot.contact.expect(due, timeout, now);
    }

    /// The edits in effect that have yet to get that answer.
    fn unconfirmed(&self) -> impl Iterator<Item = (Edit, &UnitRecord)> {
        let records = self.boot.units.iter().filter(|(name, record)| {
            record.trial.checks.contains(&Check::Contact)
                && !self.boot.contact.is_suspended(name, &record.revision)
        });
        records.map(|(name, record)| ((name.clone(), record.revision.clone()), record))
    }
}

fn due_check(boot: &Boot, record: &UnitRecord) -> Option<Check> {
    let (trial, state) = (&record.trial, record.state());
    let next = *trial.checks.first()?;
    if trial.failure.is_some() || state.is_leaving() || state.awaits_mount() {
        return None;
    }
    let is_expected = |(_, it): (_, &service::Service)| *it.state() == service::State::Expected;
    let is_due = match (next, services_health(boot, record)) {
        (Check::Validate, _) => true,
        // It may have done its harm before it failed.
        (_, Health::Failed(_)) => {
            let is_unconfirmed = trial.checks.contains(&Check::Contact) && !trial.answered;
            return is_unconfirmed.then_some(Check::Contact);
        }
        (_, Health::Pending(_)) => false,
        (Check::Probe, _) => !boot.followed(record).any(is_expected),
        (Check::Contact, Health::Working { ready, .. }) => ready,
    };
    is_due.then_some(next)
}

/// Whether all of the revision is in effect, and it has passed its checks.
fn is_complete(record: &UnitRecord) -> bool {
    let state = record.state();
    let is_partial = state.is_leaving()
        || state.awaits_mount()
        || (state.is_obstructed() && record.target.desired == record.revision);
    let job = record.job.as_ref().map(|(_, state)| state);
    let job_done = matches!(
        job,
        None | Some(Some(JobState::Complete | JobState::Skipped(_)))
    );
    !is_partial && job_done && record.trial.checks.is_empty()
}

/// Whether the revision in effect is to be rolled back if it fails.
fn must_go_back(boot: &Boot, record: &UnitRecord, history: &History, has_joined: bool) -> bool {
    let mut to_blame = record.kernel_error.is_some();
    let mut does_harm = record.trial.failure.is_some();
    for (name, service) in boot.followed(record) {
        if service.failure().is_some_and(|failure| !failure.inherited) {
            let is_its_own = record.role.owns(name) && service.was_started();
            to_blame = true;
            does_harm |= service.was_brought_down(has_joined) && !is_its_own;
        }
    }
    // A newer revision may have to wait for long, so it is no reason to keep this one.
    let is_wanted = [&record.revision, ""].contains(&record.target.desired.as_str());
    let is_open = is_wanted || (history.rejected.is_none() && !record.state().is_leaving());
    // Otherwise it is rejected already, and can't be undone.
    let is_new = record.retrying || record.tried.as_ref() != Some(&record.revision);
    // With no good revision, having no Unit is better only if this one does harm.
    let is_worse = does_harm || (to_blame && history.good().is_some());
    is_worse && is_open && is_new && !history.is_good(&record.revision)
}
