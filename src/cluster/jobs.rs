//! Runs each Unit's Job once in this boot: makes a copy, follows it, retries it, and clears old ones away.

use super::job_copy::{self, ATTEMPT, RUN};
use super::job_placement::{Placement, placement};
use super::job_progress;
use super::{JobRequest, JobState, Outcome, pace::Timer, round::Round};
use crate::deadline::{Deadline, backoff};
use crate::kube::{Error, Kind, Metadata, Result, items, paths};
use crate::unit::{Labels, Phase, UnitStatus};
use serde::Deserialize;
use serde_json::Value;
use std::{collections::BTreeMap, time::Duration};

/// The pause before a failed Job is tried again doubles from the one to the other.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LAST_RETRY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Jobs(BTreeMap<String, Run>);

/// One Unit's Job in this boot.
struct Run {
    id: String,
    unit: String,
    node: String,
    request: JobRequest,
    state: Option<JobState>,
    /// The name and the attempt of the latest copy.
    copy: Option<(String, u32)>,
    /// When to replace that copy, once it has failed.
    retry: Option<Deadline>,
    /// Whether the latest copy has failed, or replaces one that has.
    has_failed_copy: bool,
    /// The Unit's mark from `allow-job`, as it was at the last step.
    grant: Option<String>,
    /// The Node's labels, as they were when they ruled the Job out.
    ruled_out_by: Option<Option<Labels>>,
    timer: Timer,
}

#[derive(Deserialize)]
struct JobCopy {
    metadata: Metadata,
    #[serde(default)]
    status: Value,
}

impl JobCopy {
    fn attempt(&self) -> u32 {
        let text = self.metadata.annotations.get(ATTEMPT);
        text.and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        let mut conditions = items(&self.status["conditions"]).iter();
        conditions.find(|it| it["type"] == kind && it["status"] == "True")
    }
}

impl Jobs {
    /// Whether `unit` fails because its Job was missing or not allowed, and not because it ran and
    /// failed. That still holds between a copy's start and the pass that learns of it.
    pub fn was_refused(&self, unit: &UnitStatus, outcome: &Outcome) -> bool {
        let known = outcome.jobs.get(&unit.name).map(|it| &it.known);
        unit.phase == Phase::Failed
            && matches!(known, Some(Some(JobState::Failed(_))))
            && self.0.get(&unit.name).is_some_and(|it| !it.has_failed_copy)
    }

    pub fn step(&mut self, round: &mut Round) {
        let outcome = round.outcome;
        self.0.retain(|unit, run| {
            let obsolete = match outcome.jobs.get(unit) {
                Some(request) => run.id != job_copy::run_id(round.identity, unit, request),
                // A Unit that is held up for another reason keeps its copy, so as not to run it twice.
                None => !outcome.report.units.iter().any(|it| {
                    it.name == *unit && !matches!(it.phase, Phase::Applied | Phase::Disabled)
                }),
            };
            if obsolete && let Err(error) = run.delete_own_copies(round) {
                log::warn!("{unit}: cannot delete the copies of its Job: {error}");
            }
            !obsolete
        });
        for (unit, request) in &outcome.jobs {
            let run = self.0.entry(unit.clone()).or_insert_with(|| Run {
                id: job_copy::run_id(round.identity, unit, request),
                unit: unit.clone(),
                node: round.identity.name.clone(),
                request: request.clone(),
                state: request.known.clone(),
                copy: None,
                retry: None,
                has_failed_copy: false,
                grant: None,
                ruled_out_by: None,
                timer: Timer::default(),
            });
            if request.known == Some(JobState::Complete) {
                run.state = Some(JobState::Complete);
            }
            run.step(round);
            if let Some(state) = &run.state {
                let answer = (run.request.clone(), state.clone());
                round.feedback.jobs.insert(unit.clone(), answer);
            }
        }
    }
}

impl Run {
    fn step(&mut self, round: &mut Round) {
        let remote = round.contact.statuses.get(&self.unit);
        let grant = remote.and_then(|remote| remote.job_grant.clone());
        if self.grant != grant {
            // The pauses begin anew too, since the server takes a moment to load the grant.
            self.timer = Timer::default();
            self.grant = grant;
        }
        let labels = &round.contact.node_labels().cloned();
        let ruled_out = self.ruled_out_by.as_ref() == Some(labels);
        if self.state == Some(JobState::Complete) || ruled_out || !round.is_due(&self.timer) {
            return;
        }
        self.ruled_out_by = None;
        match self.advance(round) {
            Ok(()) if self.ruled_out_by.is_some() => {}
            Ok(()) => {
                match self.retry {
                    Some(retry) => self.timer.rest(retry.remaining()),
                    None => self.timer.poll(),
                }
                round.come_back(self.timer.due());
            }
            Err(error) => {
                round.failed(&mut self.timer, &error);
                match self.refusal(&error) {
                    Some(refusal) => {
                        self.state = Some(JobState::Failed(refusal));
                        self.has_failed_copy = false;
                    }
                    None => log::debug!("{}: cannot follow its Job: {error}", self.unit),
                }
            }
        }
    }

    /// Explains an error that is the Job's, as opposed to the connection's.
    fn refusal(&self, error: &Error) -> Option<String> {
        let job = &self.request.job;
        match error.kind {
            Kind::NotFound => Some(format!("the Job {job} does not exist")),
            Kind::Forbidden | Kind::Invalid => Some(format!(
                "cannot run the Job {job}; `bootunit allow-job {job}` lets nodes do so: {error}"
            )),
            _ => None,
        }
    }

    fn advance(&mut self, round: &Round) -> Result<()> {
        let mut known = None;
        if let Some((name, _)) = &self.copy {
            known = round.find(&self.collection(), name)?;
        }
        if known.is_none() {
            let this_boots = self.copies(round)?.into_iter().filter(|it| self.owns(it));
            known = this_boots.max_by_key(JobCopy::attempt);
        }
        let retry = self.retry.is_some_and(Deadline::expired);
        let copy = match known {
            Some(copy) if retry && copy.condition("Failed").is_some() => {
                self.start(round, copy.attempt().saturating_add(1))?
            }
            Some(copy) => Some(copy),
            None => self.start(round, self.copy.as_ref().map_or(0, |(_, attempt)| *attempt))?,
        };
        let Some(copy) = copy else { return Ok(()) };
        let latest = Some((copy.metadata.name.clone(), copy.attempt()));
        if self.copy != latest {
            self.copy = latest;
            self.retry = None;
            self.timer = Timer::default();
            // The attempt before this one stays, for its logs.
            let stale = |other: &JobCopy| {
                !self.owns(other) || other.attempt().saturating_add(1) < copy.attempt()
            };
            if let Err(error) = self.delete(round, stale) {
                let unit = &self.unit;
                log::warn!("{unit}: cannot delete the earlier copies of its Job: {error}");
            }
        }
        self.update_state(&copy);
        Ok(())
    }

    fn update_state(&mut self, copy: &JobCopy) {
        let namespace = &self.request.job.namespace;
        let name = &copy.metadata.name;
        let job = format!("{namespace}/{name}");
        let progress = job_progress::progress(namespace, name, &copy.status);
        self.has_failed_copy = copy.attempt() > 0 || copy.condition("Failed").is_some();
        self.state = Some(if copy.condition("Complete").is_some() {
            JobState::Complete
        } else if let Some(failure) = copy.condition("Failed") {
            let pause = backoff(copy.attempt().saturating_add(1), FIRST_RETRY, LAST_RETRY);
            self.retry.get_or_insert(Deadline::after(pause));
            let why = job_progress::failure(namespace, name, failure);
            JobState::Failed(format!("the Job {job} failed: {why}"))
        } else if copy.attempt() > 0 {
            JobState::Failed(format!(
                "the Job failed, and is being tried again as {job}: {progress}"
            ))
        } else {
            JobState::Running(format!("waiting for the Job {job}: {progress}"))
        });
    }

    /// Says why not, if `source` can't run on this node as it is labelled now.
    fn rule_out(&self, source: &Value, labels: Option<&Labels>) -> Option<JobState> {
        let job = &self.request.job;
        match placement(&source["spec"]["template"]["spec"], &self.node, labels) {
            Placement::Here => None,
            Placement::Elsewhere(field) => Some(JobState::Skipped(format!(
                "the Job {job} is not run here: its {field} leaves this node out"
            ))),
            Placement::Unknown => Some(JobState::Running(format!(
                "the Job {job} selects nodes by label, and this node has no Node yet"
            ))),
        }
    }

    /// Makes a copy, unless the Job is not for this node.
    fn start(&mut self, round: &Round, attempt: u32) -> Result<Option<JobCopy>> {
        let client = round.client;
        let deadline = round.deadline;
        let jobs = self.collection();
        let source: Value = client.get(&paths::object(&jobs, &self.request.job.name), deadline)?;
        let labels = &round.contact.node_labels().cloned();
        if let Some(state) = self.rule_out(&source, labels.as_ref()) {
            self.state = Some(state);
            self.ruled_out_by = Some(labels.clone());
            return Ok(None);
        }
        let copy = job_copy::copy(&source, round.identity, &self.unit, &self.request, attempt);
        let name = copy["metadata"]["name"].as_str().unwrap_or_default();
        let made = match client.create(&jobs, &copy, deadline) {
            // Another process on this node was first.
            Err(error) if error.kind == Kind::Conflict => {
                client.get(&paths::object(&jobs, name), deadline)
            }
            made => made,
        };
        let malformed = |why| Error::new(Kind::BadReply, format!("a malformed Job: {why}"));
        serde_json::from_value(made?).map(Some).map_err(malformed)
    }

    fn delete_own_copies(&self, round: &Round) -> Result<()> {
        if self.copy.is_none() && self.state != Some(JobState::Complete) {
            return Ok(());
        }
        self.delete(round, |copy| self.owns(copy))
    }

    fn delete(&self, round: &Round, chosen: impl Fn(&JobCopy) -> bool) -> Result<()> {
        for copy in self.copies(round)?.iter().filter(|copy| chosen(copy)) {
            let path = paths::object(&self.collection(), &copy.metadata.name);
            round.client.delete(&path, round.deadline)?;
        }
        Ok(())
    }

    fn copies(&self, round: &Round) -> Result<Vec<JobCopy>> {
        let selector = job_copy::selector(&self.node, &self.unit);
        let path = paths::with_query(&self.collection(), &[("labelSelector", &selector)]);
        Ok(round.client.list(&path, round.deadline)?.items)
    }

    fn owns(&self, copy: &JobCopy) -> bool {
        copy.metadata.annotations.get(RUN) == Some(&self.id)
    }

    fn collection(&self) -> String {
        paths::jobs(&self.request.job.namespace)
    }
}
