//! Says which checks are due: each revision's guards, and the questions to the runtime and the API server.

use super::boot::Boot;
use super::health::{Health, services_health};
use super::node::{NodeState, OpenChange};
use super::reason::Trouble;
use super::service::State;
use super::signs::{Sign, Symptom, Vital};
use super::systemd::Verb;
use super::time::{Moment, Span};
use super::trial::{Check, CheckId, CheckResult, CheckResults, Guard};
use super::unit::UnitRecord;
use super::verdict::Limits;

/// How long this node's own API server may stay away once the runtime is back.
const OWN_SERVER_PATIENCE: Span = Span::seconds(5);

impl NodeState {
    /// The checks that should be running now.
    pub fn due_checks(&self) -> Vec<CheckId> {
        let mut due = Vec::from_iter(self.boot.signs.questions());
        for (name, record) in &self.boot.units {
            // A probe begins again with each start of what it probes.
            let starts = self
                .boot
                .followed(record)
                .filter_map(|(_, it)| it.up_since());
            let laid_at = record.evidence.laid_at;
            due.extend(due_guard(&self.boot, record).map(|guard| CheckId {
                check: Check::Guard(guard, name.clone()),
                since: match guard {
                    Guard::Validate => laid_at,
                    Guard::Probe => starts.fold(laid_at, Moment::max),
                },
            }));
        }
        due
    }
}

fn due_guard(boot: &Boot, record: &UnitRecord) -> Option<Guard> {
    let evidence = &record.evidence;
    let next = *evidence.guards.first()?;
    if evidence.guard_failure.is_some() || record.is_leaving() || record.awaits_mount() {
        return None;
    }
    let has_services = || {
        let mut services = boot.followed(record);
        matches!(services_health(boot, record), Health::Working { .. })
            && services.all(|(_, it)| *it.state() != State::Expected)
            && (boot.awaited_by_probe(record)).is_none_or(|it| boot.signs.sign_of(it).is_none())
    };
    (next == Guard::Validate || has_services()).then_some(next)
}

pub(super) fn hear_guards(state: &mut NodeState, results: &CheckResults) {
    if results.is_empty() {
        return;
    }
    for id in state.due_checks() {
        let Check::Guard(guard, unit) = &id.check else {
            continue;
        };
        // A probe may start a stopped service through its socket. If it doesn't, it has shown nothing.
        let record = state.boot.units.get(unit);
        let is_early = *guard == Guard::Probe
            && record.is_some_and(|it| state.boot.awaited_by_probe(it).is_some());
        let Some(record) = state.boot.units.get_mut(unit) else {
            continue;
        };
        match results.get(&id) {
            Some(CheckResult::Passed) => drop(record.evidence.guards.remove(guard)),
            Some(CheckResult::Failed(failure)) if !is_early => {
                record.evidence.guard_failure = Some(failure.message.clone());
                state.cache.keep_logs(unit, &failure.output);
            }
            _ => {}
        }
    }
}

/// From when on a change needs a new answer from the API server.
///
/// Only one that comes after its services have started settles it. Until then, a start that has
/// failed or that hangs may have done the harm already.
pub(super) fn contact_wanted_at(
    boot: &Boot,
    change: &OpenChange,
    limits: Limits,
) -> Option<Moment> {
    if !change.attempt.signs.contains(&Sign::Contact) {
        return None;
    }
    let evidence = &change.record.evidence;
    let answered_at = boot.signs.answered_at();
    let wanted_at = match (evidence.ready_at, services_health(boot, change.record)) {
        (Some(ready_at), _) => ready_at,
        (None, Health::Failed(_)) => evidence.failed_at?,
        (None, Health::Pending(_)) => {
            evidence.laid_at.max(answered_at.unwrap_or_default()) + limits.deadline
        }
        (None, Health::Working { .. }) => return None,
    };
    (answered_at < Some(wanted_at)).then_some(wanted_at)
}

/// Takes in the API server's last answer, and asks for another if anything needs one.
pub(super) fn seek_contact(state: &mut NodeState, limits: Limits, now: Moment) {
    let answered_at = state.boot.signs.answered_at();
    let is_settled = |change: &OpenChange| {
        let ready_at = change.record.evidence.ready_at;
        ready_at.is_some() && answered_at >= ready_at
    };
    let settled = state.open_changes().filter(is_settled);
    for name in Vec::from_iter(settled.map(|it| it.unit.clone())) {
        state.cache.advance(&name, |change| change.in_touch());
    }
    let wants_own_server = follow_own_server(&mut state.boot);
    let is_due = |change: OpenChange| {
        contact_wanted_at(&state.boot, &change, limits).is_some_and(|at| at <= now)
    };
    let mut troubles = state.cache.units.values().filter_map(|it| it.trouble());
    let is_wanted = wants_own_server
        || troubles.any(|it| *it == Trouble::Sign(Sign::Contact))
        || state.open_changes().any(is_due);
    state.boot.signs.ask_for_contact(is_wanted, now);
}

/// Says whether the API server has to be asked because we have restarted the runtime that it runs on.
fn follow_own_server(boot: &mut Boot) -> bool {
    let runtimes = boot.signs.services_of(Sign::Runtime);
    let mut jobs = runtimes.filter_map(|(name, _)| boot.services.get(name)?.job());
    let is_restarting = jobs.any(|job| matches!(job.verb, Verb::Restart | Verb::TryRestart));
    drop(jobs);
    let signs = &mut boot.signs;
    if is_restarting {
        signs.awaits_own_server = signs.hosts_api_server && signs.vital(Sign::Kubelet).holds();
        return false;
    }
    let Vital::Holds { since } = signs.vital(Sign::Runtime) else {
        return false;
    };
    signs.awaits_own_server &= signs.answered_at() < Some(since);
    signs.awaits_own_server
}

/// When kubelet is to be restarted, unless this node's own API server answers first.
pub(super) fn own_server_due_at(boot: &Boot) -> Option<Moment> {
    let signs = &boot.signs;
    let Vital::Holds { since } = signs.vital(Sign::Runtime) else {
        return None;
    };
    let is_silent = matches!(
        signs.vital(Sign::Contact),
        Vital::InDoubt {
            symptom: Symptom::Down,
            ..
        }
    );
    (signs.awaits_own_server && is_silent).then_some(since + OWN_SERVER_PATIENCE)
}
