//! Runs each Unit's Job once in this boot: makes a copy, follows it, retries it, and clears old ones away.

use super::job_copy::{self, ATTEMPT, RUN};
use super::job_placement::{Placement, placement};
use super::pace::Timer;
use super::round::Round;
use super::{JobRequest, JobState};
use crate::deadline::{Deadline, backoff};
use crate::kube::{Error, Kind, Metadata, Result, paths};
use crate::unit::{JobRef, Labels, Phase};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Jobs(BTreeMap<String, Run>);

/// One Unit's Job in this boot.
struct Run {
    id: String,
    node: String,
    job: JobRef,
    state: Option<JobState>,
    /// The name and the attempt of the latest copy.
    copy: Option<(String, u32)>,
    /// When to replace that copy, once it has failed.
    retry: Option<Deadline>,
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
        self.metadata
            .annotations
            .get(ATTEMPT)
            .and_then(|text| text.parse().ok())
            .unwrap_or_default()
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self.status["conditions"]
            .as_array()?
            .iter()
            .find(|it| it["type"] == kind && it["status"] == "True")
    }
}

impl Jobs {
    pub fn step(&mut self, round: &mut Round) {
        let outcome = round.outcome;
        self.0.retain(|unit, run| {
            let obsolete = match outcome.jobs.get(unit) {
                Some(wish) => run.id != job_copy::run_id(round.identity, unit, wish),
                // A Unit that is held up for another reason keeps its copy, so as not to run it twice.
                None => !outcome.report.units.iter().any(|it| {
                    it.name == *unit && !matches!(it.phase, Phase::Applied | Phase::Disabled)
                }),
            };
            if obsolete && let Err(error) = run.clear_away(round, unit) {
                log::warn!("{unit}: cannot delete the copies of its Job: {error}");
            }
            !obsolete
        });
        for (unit, wish) in &outcome.jobs {
            let run = self.0.entry(unit.clone()).or_insert_with(|| Run {
                id: job_copy::run_id(round.identity, unit, wish),
                node: round.identity.name.clone(),
                job: wish.job.clone(),
                state: wish.known.clone(),
                copy: None,
                retry: None,
                ruled_out_by: None,
                timer: Timer::default(),
            });
            if wish.known == Some(JobState::Complete) {
                run.state = Some(JobState::Complete);
            }
            run.step(round, unit, wish);
            if let Some(state) = &run.state {
                round
                    .step
                    .feedback
                    .jobs
                    .insert(unit.clone(), (wish.job.clone(), state.clone()));
            }
        }
    }
}

impl Run {
    fn step(&mut self, round: &mut Round, unit: &str, wish: &JobRequest) {
        let labels = &round.contact.node_labels;
        let ruled_out = self.ruled_out_by.as_ref() == Some(labels);
        if self.state == Some(JobState::Complete) || ruled_out || !round.is_due(&self.timer) {
            return;
        }
        self.ruled_out_by = None;
        match self.advance(round, unit, wish) {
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
                    Some(refusal) => self.state = Some(JobState::Failed(refusal)),
                    None => log::debug!("{unit}: cannot follow its Job: {error}"),
                }
            }
        }
    }

    /// Explains an error that is the Job's, as opposed to the connection's.
    fn refusal(&self, error: &Error) -> Option<String> {
        let job = format!("{}/{}", self.job.namespace, self.job.name);
        match error.kind {
            Kind::NotFound => Some(format!("the Job {job} does not exist")),
            Kind::Forbidden | Kind::Invalid => Some(format!(
                "cannot run the Job {job}; `bootunit allow-job {job}` lets nodes do so: {error}"
            )),
            _ => None,
        }
    }

    fn advance(&mut self, round: &Round, unit: &str, wish: &JobRequest) -> Result<()> {
        let known = match &self.copy {
            Some((name, _)) => round.client.find(&self.path(name), round.deadline)?,
            None => None,
        };
        let known = match known {
            Some(copy) => Some(copy),
            None => self.find(round, unit)?,
        };
        let retry = self.retry.is_some_and(Deadline::expired);
        let copy = match known {
            Some(copy) if retry && copy.condition("Failed").is_some() => {
                self.start(round, unit, wish, copy.attempt().saturating_add(1))?
            }
            Some(copy) => Some(copy),
            None => {
                let attempt = self.copy.as_ref().map_or(0, |(_, attempt)| *attempt);
                self.start(round, unit, wish, attempt)?
            }
        };
        let Some(copy) = copy else { return Ok(()) };
        let latest = Some((copy.metadata.name.clone(), copy.attempt()));
        if self.copy != latest {
            (self.copy, self.retry, self.timer) = (latest, None, Timer::default());
            // The attempt before this one stays, for its logs.
            let stale = |other: &JobCopy| {
                !self.owns(other) || other.attempt().saturating_add(1) < copy.attempt()
            };
            if let Err(error) = self.delete(round, unit, stale) {
                log::warn!("{unit}: cannot delete the earlier copies of its Job: {error}");
            }
        }
        self.judge(&copy);
        Ok(())
    }

    fn judge(&mut self, copy: &JobCopy) {
        let job = format!("{}/{}", self.job.namespace, copy.metadata.name);
        self.state = Some(if copy.condition("Complete").is_some() {
            JobState::Complete
        } else if let Some(failure) = copy.condition("Failed") {
            let pause = backoff(
                copy.attempt().saturating_add(1),
                Duration::from_secs(10),
                Duration::from_secs(600),
            );
            self.retry.get_or_insert(Deadline::after(pause));
            let why: Vec<_> = ["reason", "message"]
                .iter()
                .filter_map(|key| failure[key].as_str())
                .collect();
            JobState::Failed(format!("the Job {job} failed: {}", why.join(": ")))
        } else if copy.attempt() > 0 {
            JobState::Failed(format!("the Job failed, and is being tried again as {job}"))
        } else {
            JobState::Running(format!("waiting for the Job {job}"))
        });
    }

    /// The latest of this boot's copies.
    fn find(&self, round: &Round, unit: &str) -> Result<Option<JobCopy>> {
        let copies = self.copies(round, unit)?.into_iter();
        Ok(copies
            .filter(|copy| self.owns(copy))
            .max_by_key(JobCopy::attempt))
    }

    /// Says why not, if `source` can't run on this node as it is labelled now.
    fn rule_out(&self, source: &Value, labels: Option<&Labels>) -> Option<JobState> {
        let job = format!("{}/{}", self.job.namespace, self.job.name);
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
    fn start(
        &mut self,
        round: &Round,
        unit: &str,
        wish: &JobRequest,
        attempt: u32,
    ) -> Result<Option<JobCopy>> {
        let source: Value = round
            .client
            .get(&self.path(&self.job.name), round.deadline)?;
        let labels = &round.contact.node_labels;
        if let Some(state) = self.rule_out(&source, labels.as_ref()) {
            (self.state, self.ruled_out_by) = (Some(state), Some(labels.clone()));
            return Ok(None);
        }
        let copy = job_copy::copy(&source, round.identity, unit, wish, attempt);
        let made =
            match round
                .client
                .create(&paths::jobs(&self.job.namespace), &copy, round.deadline)
            {
                // Another process on this node was first.
                Err(error) if error.kind == Kind::Conflict => round.client.get(
                    &self.path(copy["metadata"]["name"].as_str().unwrap_or_default()),
                    round.deadline,
                ),
                made => made,
            };
        serde_json::from_value(made?)
            .map(Some)
            .map_err(|why| Error::new(Kind::BadReply, format!("a malformed Job: {why}")))
    }

    fn clear_away(&self, round: &Round, unit: &str) -> Result<()> {
        if self.copy.is_none() && self.state != Some(JobState::Complete) {
            return Ok(());
        }
        self.delete(round, unit, |copy| self.owns(copy))
    }

    fn delete(&self, round: &Round, unit: &str, chosen: impl Fn(&JobCopy) -> bool) -> Result<()> {
        for copy in self.copies(round, unit)?.iter().filter(|copy| chosen(copy)) {
            round
                .client
                .delete(&self.path(&copy.metadata.name), round.deadline)?;
        }
        Ok(())
    }

    fn copies(&self, round: &Round, unit: &str) -> Result<Vec<JobCopy>> {
        let selector = job_copy::selector(&self.node, unit);
        let path = paths::with_query(
            &paths::jobs(&self.job.namespace),
            &[("labelSelector", &selector)],
        );
        Ok(round.client.list(&path, round.deadline)?.items)
    }

    fn owns(&self, copy: &JobCopy) -> bool {
        copy.metadata.annotations.get(RUN) == Some(&self.id)
    }

    fn path(&self, name: &str) -> String {
        paths::object(&paths::jobs(&self.job.namespace), name)
    }
}
