//! How each Unit's revision in effect is doing, and the report that follows from that and its state.

use super::boot::Boot;
use super::cache::Cache;
use super::history::History;
use super::service::{self, Service};
use super::trial::Check;
use super::unit::{State, UnitRecord, awaiting_close};
use crate::unit::{JobState, Phase, Report, UnitName, UnitStatus};
use std::time::{Duration, UNIX_EPOCH};

const VALIDATING: &str = "its files are being validated";

/// Leaves the Unit's Job aside.
#[derive(Debug, PartialEq)]
pub enum Health {
    Failed(String),
    Pending(String),
    /// With what there is to say, and whether everything has stayed up for long enough.
    Working {
        notes: Vec<String>,
        ready: bool,
    },
}

pub fn health(boot: &Boot, record: &UnitRecord) -> Health {
    let trial = &record.trial;
    match (
        &trial.failure,
        trial.checks.first(),
        services_health(boot, record),
    ) {
        (Some(failure), ..) => Health::Failed(failure.clone()),
        (_, Some(Check::Validate), Health::Working { .. }) => {
            Health::Pending(VALIDATING.to_owned())
        }
        (_, Some(Check::Probe), Health::Working { .. }) => {
            Health::Pending("its startup probe has yet to pass".to_owned())
        }
        (.., health) => health,
    }
}

/// Leaves its checks aside too.
pub fn services_health(boot: &Boot, record: &UnitRecord) -> Health {
    // While its actions are withheld, the services still run with an earlier revision.
    if record.withheld.is_some() && record.kernel_error.is_none() {
        return Health::Pending(VALIDATING.to_owned());
    }
    health_of(boot, record, boot.followed(record).collect())
}

fn health_of(boot: &Boot, record: &UnitRecord, services: Vec<(&UnitName, &Service)>) -> Health {
    match record.kernel_error.clone() {
        Some(setback) if setback.unfinished => return Health::Pending(setback.message),
        Some(setback) => return Health::Failed(setback.message),
        None => {}
    }
    // A failure from before the files changed says nothing of them.
    let failures: Vec<_> = services
        .iter()
        .filter(|(_, service)| service.pending().is_none_or(|pending| pending.retry))
        .filter_map(|(_, service)| Some(&*service.failure()?.message))
        .collect();
    if !failures.is_empty() {
        return Health::Failed(failures.join("; "));
    }
    let mut notes = Vec::new();
    for (name, service) in &services {
        let late = service.is_behind_kubelet() && name.as_str() != "kubelet.service";
        let unfinished = match service.state() {
            _ if service.pending().is_some() => "is yet to be handed to systemd",
            service::State::Queued(_) if late => "starts after kubelet",
            service::State::Queued(_) => "is starting",
            service::State::Unknown { .. } => "had its job end with no result; it is asked again",
            service::State::Stopping => "is stopping",
            service::State::Done(note) if !note.is_empty() => {
                notes.push(note.clone());
                continue;
            }
            _ => continue,
        };
        return Health::Pending(match &boot.summary.systemd_error {
            Some(error) => format!("{name}: {}", error.message),
            None => format!("{name} {unfinished}"),
        });
    }
    let ready = services.iter().all(|(_, service)| service.is_ready());
    Health::Working { notes, ready }
}

fn phase(boot: &Boot, record: &UnitRecord) -> (Phase, String) {
    let (phase, message) = phase_but_for_writers(boot, record);
    let Some(waits) = record.open_file.as_deref().map(awaiting_close) else {
        return (phase, message);
    };
    match record.state() {
        State::Removing(cause) if *cause == waits => (Phase::Pending, waits),
        State::RolledBack(cause) => (Phase::Pending, format!("{cause}; going back {waits}")),
        _ if message.contains(&waits) => (phase, message),
        _ if phase == Phase::Failed => (phase, format!("{message}; {waits}")),
        _ => (Phase::Pending, waits),
    }
}

fn phase_but_for_writers(boot: &Boot, record: &UnitRecord) -> (Phase, String) {
    let state = record.state();
    let stays = state.is_obstructed() && !state.is_leaving() && *state != State::Disabled;
    if let State::RolledBack(cause) = state
        && record.revision.is_empty()
    {
        return (
            Phase::RolledBack,
            format!("{cause}; the Unit is off this node"),
        );
    }
    match (state.phase(), health(boot, record), &record.job) {
        (Some((_, cause)), Health::Failed(too), _) if stays => {
            let message = format!("{cause}; the revision in effect fails too: {too}");
            (Phase::Failed, message)
        }
        (Some(phase), ..) => phase,
        (_, Health::Failed(message), _) => (Phase::Failed, message),
        (.., Some((_, Some(JobState::Failed(message))))) => (Phase::Failed, message.clone()),
        (_, Health::Pending(message), _) => (Phase::Pending, message),
        (.., Some((_, Some(JobState::Running(message))))) => (Phase::Pending, message.clone()),
        (.., Some((job, None))) => {
            let (namespace, name) = (&job.namespace, &job.name);
            let message = format!("Job {namespace}/{name} waits for the API server");
            (Phase::Pending, message)
        }
        (_, Health::Working { mut notes, .. }, job) => {
            if let Some((_, Some(JobState::Skipped(why)))) = job {
                notes.push(why.clone());
            }
            notes.extend(record.notes.iter().cloned());
            (Phase::Applied, notes.join("; "))
        }
    }
}

fn serves(boot: &Boot, record: &UnitRecord, history: Option<&History>) -> Option<bool> {
    let is_good = history.is_some_and(|history| history.is_good(&record.revision));
    match (health(boot, record), record.job.as_ref().map(|(_, it)| it)) {
        _ if record.in_effect().is_none() => Some(false),
        (Health::Failed(_), _) | (_, Some(Some(JobState::Failed(_)))) => Some(false),
        // It proved good in an earlier boot, and the Job's work is gone with that.
        (_, Some(None | Some(JobState::Running(_)))) if is_good => Some(false),
        (Health::Pending(_), _) | (_, Some(None | Some(JobState::Running(_)))) => None,
        _ if record.state().lacks_files() => None,
        _ => is_good.then_some(true),
    }
}

pub fn report(boot: &Boot, cache: &Cache) -> Report {
    let mut summary = boot.summary.clone();
    match summary.systemd_error {
        Some(setback) if setback.unfinished => summary.warnings.push(setback.message),
        Some(setback) => summary.errors.push(setback.message),
        None => {}
    }
    let mut units = Vec::new();
    for (name, record) in &boot.units {
        for note in &record.notes {
            summary.warnings.push(format!("Unit {name}: {note}"));
        }
        let (phase, message) = phase(boot, record);
        let history = cache.units.get(name).filter(|_| phase.is_failure());
        let logs = history.and_then(|history| history.logs_of(&record.target.desired));
        units.push(UnitStatus {
            name: name.clone(),
            phase,
            message,
            uid: record.target.uid.clone(),
            generation: record.target.generation,
            revision: record.target.revision().clone(),
            good: *record.state() == State::Good && phase == Phase::Applied,
            logs: logs.cloned().unwrap_or_default(),
            changes: record.changes.clone(),
            report_logs: record.target.report_logs,
            waiting: matches!(record.state(), State::AwaitingLease(_) | State::Paused),
            serves: serves(boot, record, cache.units.get(name)),
        });
    }
    Report {
        node: summary.node,
        source: summary.source,
        source_error: summary.source_error,
        source_error_is_normal: summary.source_error_is_normal,
        synced_at: summary.synced_at.map(timestamp),
        units,
        errors: summary.errors,
        warnings: summary.warnings,
    }
}

/// The required Units that kubelet has to wait for, each with the cause.
///
/// Jobs and units that are ordered after kubelet can't come first, and a host unit that has come
/// through its restart is no longer the Unit's to answer for.
pub fn missing_required(boot: &Boot) -> Vec<(&String, String)> {
    let required = boot.units.iter().filter(|(_, it)| it.target.required);
    let missing = required.filter_map(|(name, record)| {
        let state = record.state();
        let services = boot.followed(record).filter(|(name, service)| {
            !service.is_behind_kubelet() && (record.role.owns(name) || !record.was_ready)
        });
        let incomplete = record.revision.is_empty() || state.lacks_files();
        if record
            .withheld
            .as_ref()
            .is_some_and(|it| it.base.is_empty())
        {
            return Some((name, VALIDATING.to_owned()));
        }
        match (state.phase(), health_of(boot, record, services.collect())) {
            (Some((Phase::Disabled, _)), _) => None,
            (Some(_), _) if incomplete => Some((name, phase(boot, record).1)),
            (_, Health::Failed(cause) | Health::Pending(cause)) => Some((name, cause)),
            (_, Health::Working { .. }) => None,
        }
    });
    missing.collect()
}

/// RFC 3339, for seconds since 1970.
pub fn timestamp(seconds: u64) -> String {
    const YEAR_9999: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.min(YEAR_9999)))
        .to_string()
}
