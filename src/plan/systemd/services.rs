//! Turns the pending actions into systemd jobs, by what each unit is doing now.

use crate::plan::observed::{Context, System};
use crate::plan::revisions::desired::Trigger;
use crate::state::boot::Boot;
use crate::state::node::{Assignment, Intent};
use crate::state::reason::Wait;
use crate::state::service::{Event, PendingAction, Service, State};
use crate::state::systemd::{Activity, UnitProperties, Verb};
use crate::state::time::{Backoff, Moment};
use crate::unit::{OnChange, UnitName};
use std::collections::{BTreeMap, BTreeSet, HashSet};

#[derive(Debug, Default)]
pub struct ServicePlan {
    pub jobs: Vec<JobOrder>,
    /// The ids of the systemd jobs to cancel.
    pub cancel: Vec<u32>,
    /// What happens to the services with no job, and to the others once theirs is queued.
    pub events: Vec<(UnitName, Event)>,
    /// The services whose records go, each with whether its failed state in systemd goes too.
    pub forget: Vec<(UnitName, bool)>,
}

#[derive(Debug)]
pub struct JobOrder {
    pub name: UnitName,
    pub verb: Verb,
    pub before: UnitProperties,
    /// The units that require it get no job with it.
    pub is_alone: bool,
}

impl JobOrder {
    pub fn new(name: UnitName, verb: Verb, before: UnitProperties) -> Self {
        Self {
            name,
            verb,
            before,
            is_alone: false,
        }
    }
}

impl ServicePlan {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
            && self.cancel.is_empty()
            && self.events.is_empty()
            && self.forget.is_empty()
    }
}

/// Adds the retries and revivals that are due to `intent`, and plans a job for all that is pending.
pub fn plan_services(intent: &mut Intent, system: &System, context: Context) -> ServicePlan {
    let boot = &context.state.boot;
    let mut plan = ServicePlan::default();
    let mut followed =
        HashSet::<_>::from_iter(intent.units.values().flat_map(|unit| &unit.follows));
    followed.extend(boot.removals.values().flat_map(|removal| &removal.services));
    for withheld in intent.units.values().flat_map(|unit| &unit.withheld) {
        followed.extend(withheld.actions.keys().chain(&withheld.follows));
    }
    let mut owned = BTreeSet::new();
    for (name, record) in &boot.units {
        if !intent.units.contains_key(name) && !intent.removed.contains(name) {
            followed.extend(&record.follows);
        }
        owned.extend(record.role.unit.as_ref().map(|unit| &unit.name));
        owned.extend(&record.role.mounts);
    }
    let held = intent
        .units
        .values()
        .filter(|it| matches!(it.wait, Some(Wait::Held(_))));
    let held = HashSet::<_>::from_iter(held.flat_map(|unit| &unit.follows));
    let is_stopping = |unit: &Assignment| matches!(unit.wait, Some(Wait::Stopping(_)));
    let any_stopping = intent.units.values().any(is_stopping);
    for (name, service) in &boot.services {
        if intent.pending.contains_key(name) || held.contains(name) {
            continue;
        }
        let released = !followed.contains(name) && service.is_at_rest() && !any_stopping;
        let is_up = matches!(service.state(), State::Up { .. });
        if !service.displaced().is_empty() && (released || is_up) {
            if let Some(down) = to_revive(service, boot, system) {
                for other in down {
                    intent.pending.entry(other).or_default().revive = true;
                }
                plan.events.push((name.clone(), Event::Released));
            }
        } else if released && service.is_kept_down() && system.has_file_for(name) {
            // The change that it was stopped for has been given up.
            intent.pending.entry(name.clone()).or_default().resume = true;
        } else if released {
            let is_stuck = *service.state() == State::Stopped && service.failure().is_some();
            if let Some(point) = name.mount_point().filter(|_| is_stuck) {
                let point = point.display();
                intent.errors.push(format!(
                    "{point} is busy, so it stays mounted; unmount it by hand"
                ));
            }
            let resets = service.was_started() || *service.state() == State::Stopped;
            plan.forget.push((name.clone(), resets));
        } else if let Some(again) = retry(service, owned.contains(name), context) {
            intent.pending.insert(name.clone(), again);
        }
    }
    plan.forget
        .retain(|(name, _)| !intent.pending.contains_key(name));

    let mut laid_at = BTreeMap::new();
    for record in boot.units.values() {
        for name in &record.follows {
            let latest = laid_at.entry(name).or_insert(record.evidence.laid_at);
            *latest = record.evidence.laid_at.max(*latest);
        }
    }
    // These were running when the files were laid that `validate` has looked at since.
    let withheld = boot.units.values().flat_map(|it| &it.withheld);
    let runs = withheld.flat_map(|it| &it.runs);
    let ran_on = BTreeSet::from_iter(runs.filter_map(|(name, run)| run.as_ref().and(Some(name))));
    let unready = unready(&intent.units, &intent.pending);
    let unready = BTreeSet::from_iter(unready.into_iter().cloned());
    for (name, pending) in &mut intent.pending {
        let service = boot.services.get(name);
        let is_stopped = service.is_some_and(|it| *it.state() == State::Stopped);
        let stops = pending.stop && !(is_stopped && pending.start);
        let is_due = !name.is_template() && (stops || !unready.contains(name));
        let Some(unit) = system.units.get(name).filter(|_| is_due) else {
            continue;
        };
        pending.start |= pending.resume && system.enabled.get(name) == Some(&true);
        let has_new_files = pending.refresh.is_some() || (pending.altered && !is_stopped);
        // Nothing is left down that we took down, or that has failed and now has other files.
        let interrupted = service.is_some_and(Service::was_interrupted);
        let is_in_its_gap = unit.awaits_restart() && unit.job.is_none();
        let is_protected = system.protected.contains(name.as_str());
        // A boot makes no job for a unit that it can't load, and doesn't look again.
        let is_passed_over = || {
            let is_untried = unit.in_memory && unit.started_at == Moment::START;
            context.pass.trigger == Trigger::Replay
                && is_untried
                && system.enabled.get(name) == Some(&true)
        };
        let is_kept_out =
            is_protected && unit.stays_down() && (unit.is_skipped || is_passed_over());
        let is_dead =
            unit.activity == Activity::Failed && !service.is_some_and(|it| it.is_stopped_by_hand());
        let has_failed = (is_dead || is_in_its_gap || is_kept_out) && !pending.retry;
        let crashed_at = service.and_then(Service::last_crash).map(|crash| crash.at);
        let is_earlier = |at: &Moment| unit.started_at < *at && crashed_at < Some(*at);
        pending.failed_before =
            is_dead && !ran_on.contains(name) && laid_at.get(name).is_none_or(is_earlier);
        let is_being_stopped = service
            .unwrap_or(&Service::default())
            .is_being_stopped(unit);
        let is_owed = (interrupted || has_failed) && !is_being_stopped;
        pending.revive |=
            (interrupted && pending.resume) || (is_owed && has_new_files && !pending.stop);
        let before = unit.clone();
        match verb(*pending, unit, is_protected) {
            Some(verb) => plan.jobs.push(JobOrder {
                // For a line of the node's own, `local-fs.target` would be restarted too, and could fail.
                is_alone: verb != Verb::Start && is_from_fstab(name, system),
                ..JobOrder::new(name.clone(), verb, before)
            }),
            None => plan.events.push((name.clone(), Event::LeftAlone(before))),
        }
        if system.gated.contains(name.as_str()) {
            plan.events.push((name.clone(), Event::BehindKubelet));
        }
    }
    plan
}

fn is_from_fstab(name: &UnitName, system: &System) -> bool {
    matches!(name.kind(), "mount" | "automount" | "swap")
        && system.generated.contains(name.as_str())
}

/// Within a Unit, modules, sysctls and files on a mount come before its services. Another Unit doesn't wait for them.
fn unready<'a>(
    units: &'a BTreeMap<String, Assignment>,
    pending: &'a BTreeMap<UnitName, PendingAction>,
) -> BTreeSet<&'a UnitName> {
    let left = pending.iter().filter(|(_, action)| action.left);
    let mut waiting = BTreeSet::new();
    let mut ready = BTreeSet::from_iter(left.map(|(it, _)| it));
    for unit in units.values() {
        let awaits_mount = matches!(unit.wait, Some(Wait::Mount(_)));
        for name in &unit.follows {
            if unit.kernel_error.is_some() || (awaits_mount && name.mount_point().is_none()) {
                waiting.insert(name);
            } else {
                ready.insert(name);
            }
        }
    }
    // No Unit may give a service files that have yet to pass another's `validate`.
    let withheld = units.values().flat_map(|unit| &unit.withheld);
    let withheld = withheld.flat_map(|withheld| withheld.actions.keys());
    waiting
        .difference(&ready)
        .copied()
        .chain(withheld)
        .collect()
}

/// The units that a job of ours took down with `service`, and that are still down. `None` if one
/// of them would take a running unit down in turn, or if that isn't known.
fn to_revive(service: &Service, boot: &Boot, system: &System) -> Option<Vec<UnitName>> {
    let mut down = Vec::new();
    for name in service.displaced() {
        let state = boot.service_state(name);
        let is_stopped = matches!(state, Some(State::Stopping | State::Stopped));
        if !is_stopped && system.units.get(name)?.stays_down() {
            if *system.opposed.get(name)? {
                return None;
            }
            down.push(name.clone());
        }
    }
    Some(down)
}

/// What to ask for a service that has failed, or whose job had no result, once its backoff has
/// ended. A host unit is started only if it was bootunit's restart that took it down.
fn retry(service: &Service, owned: bool, context: Context) -> Option<PendingAction> {
    let Context { pass, now, .. } = context;
    let is_due = |backoff: Backoff| match pass.trigger {
        Trigger::Watch { .. } => pass.may_retry(backoff),
        // With no `watch`, nothing else would bring back what a change may have taken down.
        Trigger::Command => service.was_interrupted() && backoff.retry_at <= pass.began,
        _ => false,
    };
    let (refresh, retry) = match (service.state(), service.failure()) {
        (State::Unknown { job, retry_at }, failure) if *retry_at <= now => {
            (job.verb.refresh(), failure.is_some())
        }
        (State::Idle, Some(failure)) if is_due(failure.backoff) => {
            (failure.undone.or(Some(OnChange::Restart)), true)
        }
        _ => return None,
    };
    Some(PendingAction {
        start: owned || refresh.is_none(),
        refresh,
        retry,
        ..PendingAction::default()
    })
}

fn verb(pending: PendingAction, unit: &UnitProperties, protected: bool) -> Option<Verb> {
    let start = pending.revive || (pending.start && !protected);
    match pending.refresh {
        _ if pending.stop && !unit.stays_down() => Some(Verb::Stop),
        _ if pending.stop && !pending.start => None,
        // Someone else's try is under way.
        _ if pending.retry && unit.job.is_some() && !unit.is_active() => {
            start.then_some(Verb::Start)
        }
        Some(OnChange::Reload) if unit.is_active() => Some(Verb::Reload),
        Some(_) if unit.is_active() && protected => Some(Verb::TryRestart),
        // For an older systemd, such as 247, a unit that is still starting is not one to try-restart.
        Some(_) if unit.has_started() => Some(Verb::Restart),
        _ if unit.is_active() && (unit.job.is_none() || protected) => None,
        // A start would wait out `RestartSec=`.
        refresh if unit.awaits_restart() => {
            (start || (refresh.is_some() && !protected)).then_some(Verb::Restart)
        }
        _ => start.then_some(Verb::Start),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::systemd::Activity::*;

    #[test]
    fn the_job_depends_on_what_the_unit_is_doing_and_whose_it_is() {
        let none = PendingAction::default();
        let start = PendingAction {
            start: true,
            ..none
        };
        let stop = PendingAction { stop: true, ..none };
        let revive = PendingAction {
            revive: true,
            ..none
        };
        let restart = PendingAction {
            refresh: Some(OnChange::Restart),
            ..none
        };
        let reload = PendingAction {
            refresh: Some(OnChange::Reload),
            ..none
        };
        for (pending, activity, ordinary, kubelet) in [
            (start, Inactive, Some(Verb::Start), None),
            (start, Running, None, None),
            (start, AwaitingRestart, Some(Verb::Restart), None),
            (revive, Failed, Some(Verb::Start), Some(Verb::Start)),
            (restart, Inactive, None, None),
            (
                restart,
                Running,
                Some(Verb::Restart),
                Some(Verb::TryRestart),
            ),
            (
                restart,
                Activating,
                Some(Verb::Restart),
                Some(Verb::Restart),
            ),
            (restart, AwaitingRestart, Some(Verb::Restart), None),
            (reload, Running, Some(Verb::Reload), Some(Verb::Reload)),
            (reload, Activating, Some(Verb::Restart), Some(Verb::Restart)),
            (stop, Running, Some(Verb::Stop), Some(Verb::Stop)),
            (stop, Failed, None, None),
        ] {
            let unit = UnitProperties {
                activity,
                ..UnitProperties::default()
            };
            let jobs = [false, true].map(|protected| verb(pending, &unit, protected));
            assert_eq!(jobs, [ordinary, kubelet], "{pending:?} {activity:?}");
        }
    }
}
