//! How each Unit's revision in effect is doing, and the report that follows from that and its state.

use super::boot::Boot;
use super::cache::Cache;
use super::reason::Wait;
use super::service::{self, Service};
use super::signs::{Sign, Vital};
use super::trial::{Base, Guard};
use super::unit::UnitRecord;
use crate::unit::{JobState, Phase, Report, UnitName, UnitStatus, titled};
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
    let evidence = &record.evidence;
    if let Some(failure) = &evidence.guard_failure {
        return Health::Failed(failure.clone());
    }
    match (evidence.guards.first(), services_health(boot, record)) {
        (Some(Guard::Validate), Health::Working { .. }) => Health::Pending(VALIDATING.to_owned()),
        (Some(Guard::Probe), Health::Working { .. }) => {
            Health::Pending(match boot.awaited_by_probe(record) {
                Some(name) => format!("its startup probe waits for {name} to start"),
                None => "its startup probe has yet to pass".to_owned(),
            })
        }
        (_, health) => health,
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
        Some(work_error) if work_error.unfinished => return Health::Pending(work_error.message),
        Some(work_error) => return Health::Failed(work_error.message),
        None => {}
    }
    // A failure from before the files changed says nothing of them.
    let current = services.iter().map(|(_, service)| service);
    let current = current.filter(|service| service.pending().is_none_or(|pending| pending.retry));
    let (excused, failures): (Vec<_>, Vec<_>) = current
        .filter_map(|service| service.failure())
        .partition(|failure| failure.excused);
    if !failures.is_empty() {
        let messages = Vec::from_iter(failures.iter().map(|it| it.message.as_str()));
        return Health::Failed(messages.join("; "));
    } else if let Some(failure) = excused.first() {
        let why = "it lacks its runtime, or one of its files";
        return Health::Pending(format!("{}; {why}", failure.message));
    }
    let mut notes = Vec::new();
    for (name, service) in &services {
        if service.was_found_up() {
            notes.push(format!(
                "{name} was mounted already, so only the options of its line are in effect"
            ));
        }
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
    let Some(waits) = record.open_file.clone().map(Wait::Writer) else {
        return (phase, message);
    };
    let waits = waits.to_string();
    match &record.wait {
        Some(Wait::Removing(cause)) if *cause == waits => (Phase::Pending, waits),
        Some(Wait::Rejected(cause)) => (Phase::Pending, format!("{cause}; going back {waits}")),
        _ if message.contains(&waits) => (phase, message),
        _ if phase == Phase::Failed => (phase, format!("{message}; {waits}")),
        _ => (Phase::Pending, waits),
    }
}

/// The phase of a Unit whose desired revision is kept out.
fn waiting(boot: &Boot, record: &UnitRecord, wait: &Wait) -> (Phase, String) {
    let phase = wait.phase();
    let stays = !wait.is_leaving() && *wait != Wait::Disabled;
    match health(boot, record) {
        _ if phase == Phase::RolledBack && record.revision.is_none() => {
            (phase, format!("{wait}; the Unit is off this node"))
        }
        Health::Failed(cause) if wait.lacks_files() => (Phase::Failed, cause),
        Health::Failed(too) if stays && !matches!(wait, Wait::Suspended(_)) => {
            let message = format!("{wait}; the revision in effect fails too: {too}");
            (Phase::Failed, message)
        }
        _ if phase == Phase::RolledBack && record.target.deselected => (
            phase,
            format!("{wait}; the Unit stays, though it no longer selects this node"),
        ),
        _ if phase == Phase::RolledBack && !record.is_held() => {
            (phase, format!("{wait}; the last good revision is back"))
        }
        _ if *wait == Wait::Paused && record.target.outside => {
            (phase, "this node is outside `rollout.only`".to_owned())
        }
        _ => (phase, wait.to_string()),
    }
}

fn phase_but_for_writers(boot: &Boot, record: &UnitRecord) -> (Phase, String) {
    if let Some(wait) = &record.wait {
        return waiting(boot, record, wait);
    }
    match (health(boot, record), &record.job) {
        (Health::Failed(message), _) => (Phase::Failed, message),
        (_, Some((_, Some(JobState::Failed(message))))) => (Phase::Failed, message.clone()),
        (Health::Pending(message), _) => (Phase::Pending, message),
        (_, Some((_, Some(JobState::Running(message))))) => (Phase::Pending, message.clone()),
        (_, Some((job, None))) => {
            let namespace = &job.namespace;
            let name = &job.name;
            let message = format!("Job {namespace}/{name} waits for the API server");
            (Phase::Pending, message)
        }
        (Health::Working { mut notes, .. }, job) => {
            notes.extend(lacking_evidence(boot, record).or_else(|| not_running(boot, record)));
            notes.extend(recovering(boot).filter(|_| record.evidence.good_at.is_none()));
            if let Some((_, Some(JobState::Skipped(why)))) = job {
                notes.push(why.clone());
            }
            notes.extend(record.notes.iter().cloned());
            (Phase::Applied, notes.join("; "))
        }
    }
}

/// Says why a revision isn't good, where that may last.
fn lacking_evidence(boot: &Boot, record: &UnitRecord) -> Option<String> {
    let name = boot.lacks_evidence_of(record)?;
    if boot.services.get(name)?.is_cut_short() {
        return Some(format!(
            "{name} has stopped, and has yet to stay up with it"
        ));
    }
    let kubelet = boot.signs.vital(Sign::Kubelet);
    let is_stopped = matches!(kubelet, Vital::Stopped | Vital::Unknown);
    let is_open = record.evidence.good_at.is_none();
    (is_stopped && is_open).then(|| format!("{name} has yet to run with it"))
}

/// After a loop of crashes, kubelet or the runtime has to stay up for twice as long as it lasted.
fn recovering(boot: &Boot) -> Option<String> {
    let mut services = boot.signs.services();
    let (name, ..) = services.find(|(.., it)| it.up_since().is_some() && it.failure().is_some())?;
    Some(format!(
        "{name} has been crashing, and has yet to run steadily"
    ))
}

/// Of a Unit's own systemd units, only kubelet and the runtimes are ever left so.
fn not_running(boot: &Boot, record: &UnitRecord) -> Option<String> {
    let own = record
        .role
        .unit
        .as_ref()
        .filter(|it| !it.mask && !it.name.is_template())?;
    let name = &own.name;
    (boot.services.get(name)?.is_yet_to_start())
        .then(|| format!("{name} is not running, and bootunit never starts kubelet or a runtime"))
}

fn serves(boot: &Boot, record: &UnitRecord) -> Option<bool> {
    let is_good = record.evidence.good_at.is_some();
    match (health(boot, record), record.job.as_ref().map(|(_, it)| it)) {
        _ if record.in_effect().is_none() => Some(false),
        (Health::Failed(_), _) | (_, Some(Some(JobState::Failed(_)))) => Some(false),
        // It proved good in an earlier boot, and the Job's work is gone with that.
        (_, Some(None | Some(JobState::Running(_)))) if is_good => Some(false),
        (Health::Pending(_), _) | (_, Some(None | Some(JobState::Running(_)))) => None,
        _ if record.lacks_files() => None,
        _ => is_good.then_some(true),
    }
}

pub fn report(boot: &Boot, cache: &Cache) -> Report {
    let mut summary = boot.summary.clone();
    match summary.systemd_error {
        Some(work_error) if work_error.unfinished => summary.warnings.push(work_error.message),
        Some(work_error) => summary.errors.push(work_error.message),
        None => {}
    }
    let mut units = Vec::new();
    let is_gone = |it: &UnitRecord| match it.wait {
        None => it.target.deselected,
        Some(Wait::Successor(_)) => it.revision.is_none(),
        Some(_) => false,
    };
    for (name, record) in boot.units.iter().filter(|(_, it)| !is_gone(it)) {
        for note in &record.notes {
            summary.warnings.push(format!(
                "{}: {note}",
                titled(name, record.target.generation)
            ));
        }
        let (phase, message) = phase(boot, record);
        let history = cache.units.get(name).filter(|_| phase.is_failure());
        let logs = history.zip(record.target.desired.as_ref());
        let logs = logs.and_then(|(history, desired)| history.logs_of(desired));
        units.push(UnitStatus {
            name: name.clone(),
            phase,
            message,
            uid: record.target.published_uid(),
            generation: record.target.generation,
            revision: record.target.published(),
            good: record.evidence.good_at.is_some() && phase == Phase::Applied,
            logs: logs.cloned().unwrap_or_default(),
            changes: record.changes.clone(),
            report_logs: record.target.report_logs,
            waiting: record.wait.as_ref().is_some_and(Wait::is_for_the_fleet),
            leaving: record.target.deselected,
            quarantined: record.wait.as_ref().is_some_and(Wait::is_quarantine),
            serves: serves(boot, record),
            in_effect: (record.in_effect()).and_then(|it| cache.units.get(name)?.generation_of(it)),
            held: record.is_held(),
            diverged: record.has_diverged(),
            stopped: boot
                .followed(record)
                .any(|(name, it)| record.role.stands_for(name) && it.has_stopped()),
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
        let services = boot.followed(record).filter(|(name, service)| {
            !service.is_behind_kubelet() && (record.role.owns(name) || !record.was_ready())
        });
        let incomplete = record.revision.is_none() || record.lacks_files();
        if record
            .withheld
            .as_ref()
            .is_some_and(|it| it.base == Base::Nothing)
        {
            return Some((name, VALIDATING.to_owned()));
        }
        match (&record.wait, health_of(boot, record, services.collect())) {
            (Some(Wait::Disabled), _) => None,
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
