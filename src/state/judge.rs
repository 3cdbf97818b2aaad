//! Weighs what has been seen of each revision in effect: what speaks against it, and whether it is good.

use super::blame::Complaint;
use super::boot::Boot;
use super::change::{Change, WayBack};
use super::health::{Health, health, services_health};
use super::node::{NodeState, OpenChange};
use super::reason::Wait;
use super::service::{Event, Service};
use super::signs::{Sign, Symptom, Vital};
use super::time::Moment;
use super::trial::Proven;
use super::unit::UnitRecord;
use super::verdict::{Limits, Step, Verdict};
use crate::unit::{JobState, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// Brings each Unit's evidence up to date, and returns what speaks against the open changes.
pub(super) fn weigh(
    state: &mut NodeState,
    step: &mut Step,
    limits: Limits,
    now: Moment,
) -> Vec<Complaint> {
    note_progress(state, step, now);
    wake_dormant(state, now);
    note_crashes(state, now);
    let mut complaints = Vec::new();
    for change in state.open_changes() {
        let complain = |service: Option<&UnitName>, failure| Complaint {
            unit: change.unit.clone(),
            service: service.cloned(),
            failure,
        };
        if let Some(failure) = own_failure(&change) {
            complaints.push(complain(None, failure));
            continue;
        }
        for (name, service) in change.services(&state.boot) {
            let failure = service_failure(&state.boot, &change, name, service)
                .or_else(|| sign_failure(&state.boot, &change, name, limits, now));
            complaints.extend(failure.map(|failure| complain(Some(name), failure)));
        }
    }
    complaints
}

fn note_progress(state: &mut NodeState, step: &mut Step, now: Moment) {
    let boot = &mut state.boot;
    let findings = Vec::from_iter(boot.units.values().map(|record| {
        let is_failing = matches!(health(boot, record), Health::Failed(_));
        let services = services_health(boot, record);
        (
            is_failing,
            matches!(services, Health::Working { ready: true, .. }),
        )
    }));
    for ((name, record), (is_failing, is_ready)) in boot.units.iter_mut().zip(findings) {
        let evidence = &mut record.evidence;
        if is_failing && evidence.failed_at.is_none() {
            evidence.failed_at = Some(now);
            step.decide(name, Verdict::Failing);
        } else if is_ready && !is_failing && record.revision.is_some() {
            evidence.failed_at = None;
            evidence.ready_at.get_or_insert(now);
        }
    }
}

/// A service's first start with a revision is a trial, whenever it comes.
fn wake_dormant(state: &mut NodeState, now: Moment) {
    for (name, history) in &mut state.cache.units {
        let Change::Dormant(attempt) = history.change() else {
            continue;
        };
        let record = state.boot.units.get_mut(name);
        let Some(record) = record.filter(|it| it.in_effect() == Some(&attempt.revision.id)) else {
            continue;
        };
        let services = attempt.reaches.intersection(&record.follows);
        let mut services = services.filter_map(|name| state.boot.services.get(name));
        if services.any(|service| service.pending().is_none() && !service.is_awaited()) {
            record.evidence.good_at = Some(now);
            history.advance(Change::woken);
        }
    }
}

/// Notes which services have stayed up with each open change, and forgives each its first crash.
fn note_crashes(state: &mut NodeState, now: Moment) {
    let boot = &state.boot;
    // What happens to these is first of all the doing of the change that is trying them.
    let mut on_trial = BTreeSet::new();
    for change in state.open_changes() {
        let proven = &change.record.evidence.proven;
        let services = change.services(boot).map(|(name, _)| name);
        on_trial.extend(services.filter(|name| !proven.contains_key(*name)));
    }
    let mut notes = Vec::new();
    for change in state.open_changes() {
        for (name, service) in change.services(boot) {
            let known = change.record.evidence.proven.get(name).copied();
            let crash = service.last_crash().map(|crash| crash.at);
            let is_excused =
                boot.signs.sign_of(name) == Some(Sign::Kubelet) && boot.signs.excuses_kubelet(now);
            let is_tried_anew = on_trial.contains(name) || service.is_on_trial();
            let proven = match (known, crash) {
                (None, _) if service.is_ready() && !service.is_awaited() => {
                    Proven::SteadySince(now)
                }
                (Some(known), Some(at)) if at > known.since() => match known {
                    _ if is_excused || is_tried_anew => Proven::SteadySince(at),
                    Proven::SteadySince(_) => Proven::CrashedAt(at),
                    Proven::CrashedAt(_) => continue,
                },
                // Its next crash is a first for the newer change, and must not leave this one the only suspect.
                (Some(Proven::CrashedAt(at)), _) if is_tried_anew => Proven::SteadySince(at),
                _ => continue,
            };
            notes.push((change.unit.clone(), name.clone(), proven));
        }
    }
    for (unit, name, proven) in notes {
        if let Some(service) = state.boot.services.get_mut(&name) {
            service.on(&name, Event::Interrupted, now);
        }
        if let Some(record) = state.boot.units.get_mut(&unit) {
            record.evidence.proven.insert(name, proven);
        }
    }
}

/// A failure that can be no other Unit's.
fn own_failure(change: &OpenChange) -> Option<String> {
    let kernel_error = change.record.kernel_error.as_ref();
    // With nothing to go back to, having no Unit is better only if this one does harm.
    let kernel_error =
        kernel_error.filter(|it| !it.unfinished && change.attempt.way_back != WayBack::Off);
    let guard_failure = change.record.evidence.guard_failure.clone();
    guard_failure.or(kernel_error.map(|it| it.message.clone()))
}

fn service_failure(
    boot: &Boot,
    change: &OpenChange,
    name: &UnitName,
    service: &Service,
) -> Option<String> {
    let sign = boot.signs.sign_of(name);
    let needs_sign = sign == Some(Sign::Kubelet) || change.record.target.deselected;
    if needs_sign && !sign.is_some_and(|sign| change.attempt.signs.contains(&sign)) {
        return None;
    }
    if change.attempt.way_back == WayBack::Off && is_brought(change, name, service) {
        return None;
    }
    let failure = service.new_failure().map(|it| it.message.clone());
    match change.record.evidence.proven.get(name) {
        None => failure,
        Some(Proven::CrashedAt(first)) if service.last_crash()?.at > *first => {
            let is_current = service.pending().is_none() && service.job().is_none();
            failure.or(is_current.then(|| format!("{name} keeps restarting")))
        }
        Some(_) => None,
    }
}

/// Whether the node would not run the service without the Unit.
fn is_brought(change: &OpenChange, name: &UnitName, service: &Service) -> bool {
    let spec = change.attempt.revision.spec.parse();
    if spec.is_ok_and(|it| it.files.iter().any(|it| it.path.ends_with(name.as_str()))) {
        service.is_new()
    } else {
        change.record.role.owns(name) && service.was_started()
    }
}

/// What only the sign shows of kubelet or the runtime: a start that never ends, or no CRI.
fn sign_failure(
    boot: &Boot,
    change: &OpenChange,
    name: &UnitName,
    limits: Limits,
    now: Moment,
) -> Option<String> {
    let sign = boot.signs.sign_of(name)?;
    let service = boot.services.get(name)?;
    let lost_at = boot.signs.lost_at(sign, limits.confirm_timeout)?;
    let is_excused = sign == Sign::Kubelet && boot.signs.excuses_kubelet(now);
    let has_its_files = service.pending().is_none() && !service.is_awaited();
    if !change.attempt.signs.contains(&sign) || lost_at > now || is_excused || !has_its_files {
        return None;
    }
    let Vital::InDoubt { symptom, .. } = boot.signs.vital(sign) else {
        return None;
    };
    let is_up = service.up_since().is_some();
    match symptom {
        Symptom::Fails if is_up && sign == Sign::Runtime => {
            Some(format!("{name} runs, but does not serve the CRI"))
        }
        Symptom::Down if is_up && sign == Sign::Runtime => {
            Some(format!("{name} did not answer a CRI request in time"))
        }
        Symptom::Down => Some(format!("{name} did not come up in time")),
        Symptom::Fails | Symptom::Unconfirmed => None,
    }
}

/// Makes good the revisions that have the evidence for it, and ends the probations that have lasted.
pub(super) fn promote(state: &mut NodeState, step: &mut Step, limits: Limits, now: Moment) {
    let mut passed = Vec::new();
    let mut lasted = Vec::new();
    for change in state.open_changes().filter(|it| is_sound(&state.boot, it)) {
        if change.is_on_trial {
            passed.extend(has_passed(&state.boot, &change).then(|| change.unit.clone()));
        } else if probation_end(&state.boot, &change, limits).is_some_and(|end| end <= now) {
            let services = change.services(&state.boot);
            let proven = &change.record.evidence.proven;
            let awaited = services.filter(|(name, _)| !proven.contains_key(*name));
            let awaited = awaited.map(|(name, _)| name.clone()).collect();
            lasted.push((change.unit.clone(), awaited));
        }
    }
    // The Unit that one of these has replaced may now go.
    let is_way_back = |it: &UnitRecord| matches!(it.wait, Some(Wait::Successor(_)));
    let has_moved = !passed.is_empty() || !lasted.is_empty();
    step.needs_plan |= has_moved && state.boot.units.values().any(is_way_back);
    for name in passed {
        if let Some(history) = state.cache.units.get_mut(&name) {
            history.approve();
        }
        step.decide(&name, Verdict::Good);
    }
    for (name, awaited) in lasted {
        state.cache.advance(&name, |change| change.lasted(awaited));
    }
    for (name, record) in &mut state.boot.units {
        if let Some(history) = state.cache.units.get(name) {
            note_standing(record, history.change(), &state.boot.services, now);
        }
    }
}

/// Whether its services are ready, and nothing is in doubt that could count against it.
fn is_sound(boot: &Boot, change: &OpenChange) -> bool {
    let mut signs = change.attempt.signs.iter();
    // A kubelet that is stopped can't show that it would have died.
    let is_interrupted = !change.is_on_trial
        && vital_services(boot, change).any(|(sign, _)| boot.signs.vital(sign) == Vital::Stopped);
    !is_interrupted
        && matches!(
            health(boot, change.record),
            Health::Working { ready: true, .. }
        )
        && signs.all(|sign| *sign != Sign::Contact && !boot.signs.vital(*sign).is_in_doubt())
}

fn has_passed(boot: &Boot, change: &OpenChange) -> bool {
    let record = change.record;
    let is_partial = record.awaits_mount()
        || (record.wait.is_some() && record.target.desired == record.revision);
    let job = record.job.as_ref().map(|(_, state)| state);
    let job_is_done = matches!(
        job,
        None | Some(Some(JobState::Complete | JobState::Skipped(_)))
    );
    !is_partial && job_is_done && boot.lacks_evidence_of(record).is_none()
}

/// kubelet and the runtime, as far as they have run with the change.
fn vital_services<'a>(
    boot: &'a Boot,
    change: &'a OpenChange,
) -> impl Iterator<Item = (Sign, &'a Service)> {
    let services = boot.signs.services();
    let proven = services.filter(|(name, ..)| change.record.evidence.proven.contains_key(*name));
    proven.map(|(_, sign, service)| (sign, service))
}

/// Each crash, each first start of a service, and each start of kubelet or the runtime begins it again.
pub(super) fn probation_end(boot: &Boot, change: &OpenChange, limits: Limits) -> Option<Moment> {
    let evidence = &change.record.evidence;
    let services = evidence.proven.values().map(|proven| proven.since());
    let signs = boot.signs.services();
    let signs = signs.filter(|(_, sign, _)| change.attempt.signs.contains(sign));
    let crashes = signs.filter_map(|(.., service)| Some(service.last_crash()?.at));
    let starts = vital_services(boot, change).filter_map(|(_, service)| service.up_since());
    let began = services
        .chain(crashes)
        .chain(starts)
        .fold(evidence.good_at?, Moment::max);
    Some(began + limits.confirm_timeout)
}

/// Notes whether the revision in effect is good, and lets go of the services that can't undo it any more.
fn note_standing(
    record: &mut UnitRecord,
    change: &Change,
    services: &BTreeMap<UnitName, Service>,
    now: Moment,
) {
    let is_good = change.good().map(|it| &it.id) == record.revision.as_ref();
    let good_at = record.evidence.good_at.unwrap_or(now);
    record.evidence.good_at = (is_good && record.revision.is_some()).then_some(good_at);
    if change.open().is_some() || !record.was_ready() {
        return;
    }
    record.evidence.proven.clear();
    let awaited = change.attempt().map(|attempt| &attempt.reaches);
    let role = &record.role;
    record.follows.retain(|name| {
        // A host unit that isn't running says nothing of a Unit that would only restart it.
        let runs = services.get(name).is_none_or(|it| !it.is_awaited());
        role.stands_for(name)
            || (role.names(name) && runs)
            || awaited.is_some_and(|it| it.contains(name))
    });
}
