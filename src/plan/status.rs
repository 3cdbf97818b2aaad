//! A Unit's phase, from what was seen of it.

use super::{
    boot::{Boot, Run, Setback},
    service::{Service, State},
};
use crate::unit::{JobState, Phase, Report, UnitName, UnitStatus};
use serde::{Deserialize, Serialize};
use std::time::{Duration, UNIX_EPOCH};

const SHARED_KERNEL: &str = "this node is a container, so its modules, and its sysctls unless they \
    are namespaced, change the machine that runs it";

/// What the last pass made of a Unit's desired revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub uid: String,
    pub generation: i64,
    /// Empty if the spec is invalid or a value is missing.
    pub desired: String,
    /// Why that revision is not simply in effect.
    pub obstacle: Option<(Phase, String)>,
    pub good: bool,
    pub required: bool,
    /// Its units' journals may quote a Secret.
    pub secret: bool,
}

/// How the revision in effect is doing on the node, its Job aside.
#[derive(Debug, PartialEq)]
pub enum Health {
    Failed(String),
    Pending(String),
    /// With what there is to say, and whether everything has stayed up for long enough.
    Sound {
        note: String,
        steady: bool,
    },
}

impl Boot {
    /// The services that `run` follows.
    pub fn followed<'a>(
        &'a self,
        run: &'a Run,
    ) -> impl Iterator<Item = (&'a UnitName, &'a Service)> {
        run.follows
            .iter()
            .filter_map(|name| self.services.get_key_value(name))
    }

    /// Judges `run` by those of its services that `counts`.
    pub fn health(&self, run: &Run, counts: impl Fn(&Service) -> bool) -> Health {
        if let Some(Setback {
            message,
            unfinished,
        }) = run.kernel_error.clone()
        {
            return if unfinished {
                Health::Pending(message)
            } else {
                Health::Failed(message)
            };
        }
        let services: Vec<_> = self
            .followed(run)
            .filter(|(_, service)| counts(service))
            .collect();
        // A failure from before the files changed says nothing of them.
        let failures = services
            .iter()
            .filter(|(_, service)| service.wish.is_none_or(|wish| wish.retry));
        let failures: Vec<_> = failures
            .filter_map(|(_, service)| Some(&*service.failure.as_ref()?.message))
            .collect();
        if !failures.is_empty() {
            return Health::Failed(failures.join("; "));
        }
        let mut notes = Vec::new();
        for (name, service) in &services {
            let unfinished = match &service.state {
                _ if service.wish.is_some() => "is yet to be handed to systemd",
                State::Queued(_)
                    if service.behind_kubelet && name.as_str() != "kubelet.service" =>
                {
                    "starts after kubelet"
                }
                State::Queued(_) => "is starting",
                State::Stopping => "is stopping",
                State::Done(note) if !note.is_empty() => {
                    notes.push(note.as_str());
                    continue;
                }
                _ => continue,
            };
            return Health::Pending(match &self.summary.systemd_error {
                Some(error) => format!("{name}: {}", error.message),
                None => format!("{name} {unfinished}"),
            });
        }
        let steady = services.iter().all(|(_, service)| service.is_steady());
        Health::Sound {
            note: notes.join("; "),
            steady,
        }
    }

    fn status(&self, name: &str, run: &Run) -> UnitStatus {
        let job = run.job.as_ref().map(|(job, state)| (job, state.as_ref()));
        let (phase, message) = match (&run.standing.obstacle, self.health(run, |_| true), job) {
            (Some((phase, cause)), Health::Failed(too), _) if *phase != Phase::Disabled => (
                Phase::Failed,
                format!("{cause}; the revision in effect fails too: {too}"),
            ),
            (Some(obstacle), ..) => obstacle.clone(),
            (_, Health::Failed(message), _) => (Phase::Failed, message),
            (.., Some((_, Some(JobState::Failed(message))))) => (Phase::Failed, message.clone()),
            (_, Health::Pending(message), _) => (Phase::Pending, message),
            (.., Some((_, Some(JobState::Running(message))))) => (Phase::Pending, message.clone()),
            (.., Some((job, None))) => (
                Phase::Pending,
                format!(
                    "Job {}/{} waits for the API server",
                    job.namespace, job.name
                ),
            ),
            (_, Health::Sound { note, .. }, job) => {
                let skipped = match job {
                    Some((_, Some(JobState::Skipped(why)))) => why.as_str(),
                    _ => "",
                };
                let shared = if run.shares_kernel { SHARED_KERNEL } else { "" };
                let notes = [note.as_str(), skipped, shared].into_iter();
                let notes: Vec<_> = notes.filter(|note| !note.is_empty()).collect();
                (Phase::Applied, notes.join("; "))
            }
        };
        let Standing {
            uid,
            generation,
            desired,
            good,
            ..
        } = &run.standing;
        UnitStatus {
            name: name.to_owned(),
            phase,
            message,
            uid: uid.clone(),
            generation: *generation,
            revision: desired.clone(),
            good: *good && phase == Phase::Applied,
        }
    }

    pub fn report(&self) -> Report {
        let mut summary = self.summary.clone();
        if let Some(Setback {
            message,
            unfinished,
        }) = summary.systemd_error
        {
            if unfinished {
                &mut summary.warnings
            } else {
                &mut summary.errors
            }
            .push(message);
        }
        let sharing = self.units.iter().filter(|(_, run)| run.shares_kernel);
        let sharing = sharing.map(|(name, _)| format!("Unit {name}: {SHARED_KERNEL}"));
        summary.warnings.extend(sharing);
        Report {
            node: summary.node,
            source: summary.source,
            source_error: summary.source_error,
            source_error_is_normal: summary.source_error_is_normal,
            synced_at: summary.synced_at.map(timestamp),
            units: self
                .units
                .iter()
                .map(|(name, run)| self.status(name, run))
                .collect(),
            errors: summary.errors,
            warnings: summary.warnings,
        }
    }

    /// What kubelet has to wait for. Jobs and units ordered after it can't come first.
    pub fn missing_required(&self) -> Vec<String> {
        let required = self.units.iter().filter(|(_, run)| run.standing.required);
        let missing = required.filter_map(|(name, run)| {
            let cause = match (
                &run.standing.obstacle,
                self.health(run, |service| !service.behind_kubelet),
            ) {
                (Some((Phase::Disabled, _)), _) => return None,
                (Some((_, cause)), _) if run.revision.is_empty() => cause.clone(),
                (_, Health::Failed(cause) | Health::Pending(cause)) => cause,
                (_, Health::Sound { .. }) => return None,
            };
            Some(format!("the required Unit {name}: {cause}"))
        });
        missing.collect()
    }
}

/// RFC 3339, for seconds since 1970.
pub fn timestamp(seconds: u64) -> String {
    const YEAR_9999: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.min(YEAR_9999)))
        .to_string()
}
