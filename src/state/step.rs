//! The one function that judges. It takes in what a pass has seen, and moves each change on.

use super::boot::Boot;
use super::change::Change;
use super::node::NodeState;
use super::reason::Trouble;
use super::service::{Event, PendingAction};
use super::signs::{Circumstances, Sign, Vitals};
use super::systemd::BootProgress;
use super::time::Moment;
use super::trial::CheckResults;
use super::verdict::{Limits, Step};
use super::{blame, checks, health, judge, quarantine, wake};

/// What has happened since the last pass, besides the news of the followed services.
pub struct Events<'a> {
    pub checks: &'a CheckResults,
    /// `None` where there are no signs, as under `--root`, or systemd can't be asked.
    pub vitals: Option<Vitals>,
    /// `None` unless a count of boots waits for it.
    pub boot: Option<BootProgress>,
}

/// A pass calls this once with its events, and then without, whenever its plan is carried out.
pub fn step(state: &mut NodeState, events: Option<Events>, limits: Limits, now: Moment) -> Step {
    let mut step = Step::default();
    // During a shutdown, for one, nothing that goes down says anything of a change.
    let is_blind = state.boot.summary.systemd_error.is_some();
    if let Some(events) = events {
        if !is_blind {
            checks::hear_guards(state, events.checks);
        }
        if let Some(vitals) = events.vitals.filter(|_| !is_blind) {
            take_in_signs(state, vitals, events.checks, limits, now);
            revive_after_first_crash(state, &mut step, now);
        }
        if let Some(progress) = events.boot {
            quarantine::follow_boot(state, progress, &mut step, now);
        }
    }
    state.boot.excuse_kubelet(now);
    let complaints = judge::weigh(state, &mut step, limits, now);
    blame::for_failures(state, complaints, &mut step, limits, now);
    if !is_blind {
        blame::for_signs(state, &mut step, limits, now);
        checks::seek_contact(state, limits, now);
        end_back_off(state, &mut step, now);
        judge::promote(state, &mut step, limits, now);
    }
    state.boot.follow_removals(now);
    step.wake_at = wake::next(state, limits, now);
    step
}

fn take_in_signs(
    state: &mut NodeState,
    vitals: Vitals,
    results: &CheckResults,
    limits: Limits,
    now: Moment,
) {
    let changes = state.open_changes();
    let answered_for = changes.flat_map(|it| &it.attempt.signs).copied().collect();
    let tries_kubelet = tries_kubelet(state);
    let boot = &mut state.boot;
    let mut signs = std::mem::take(&mut boot.signs);
    let circumstances = Circumstances {
        took_down: &|name| boot.has_taken_down(name),
        answered_for,
        holds_kubelet: !signs.has_held(Sign::Kubelet) && !health::missing_required(boot).is_empty(),
        tries_kubelet,
        timeout: limits.confirm_timeout,
    };
    signs.take_in(vitals, results, &mut state.cache.held, &circumstances, now);
    boot.signs = signs;
}

/// Whether a change that kubelet's sign counts against is on trial with it, or is undone for it.
fn tries_kubelet(state: &NodeState) -> bool {
    let is_kubelet = |name| state.boot.signs.sign_of(name) == Some(Sign::Kubelet);
    state.cache.units.values().any(|it| match it.change() {
        Change::Trial(it) => it.signs.contains(&Sign::Kubelet) && it.reaches.iter().any(is_kubelet),
        Change::Suspended(_, trouble) => *trouble == Trouble::Sign(Sign::Kubelet),
        _ => false,
    })
}

/// One crash blames nothing, and must not leave kubelet or the runtime down while a change is open.
fn revive_after_first_crash(state: &mut NodeState, step: &mut Step, now: Moment) {
    let mut dead = Vec::new();
    for (name, sign, service) in state.boot.signs.services() {
        let crash = service.last_crash();
        let is_first = crash.is_some_and(|it| it.at == now && !it.is_repeat);
        let mut open = state.open_changes();
        // One that a Unit follows is tried again after its backoff.
        let is_followed = state.boot.services.contains_key(name);
        if is_first
            && service.is_dead()
            && !is_followed
            && open.any(|it| it.attempt.signs.contains(&sign))
        {
            dead.push(name.clone());
        }
    }
    for name in dead {
        step.ask(&mut state.boot, &name, PendingAction::revival());
    }
}

/// kubelet waits ever longer before it starts the API server's Pod again, and its restart ends that.
fn end_back_off(state: &mut NodeState, step: &mut Step, now: Moment) {
    let boot = &mut state.boot;
    if checks::own_server_due_at(boot).is_some_and(|at| at <= now) {
        boot.signs.awaits_own_server = false;
        let kubelets = boot.signs.services_of(Sign::Kubelet);
        for name in Vec::from_iter(kubelets.map(|(name, _)| name.clone())) {
            step.ask(boot, &name, PendingAction::restart());
        }
    }
}

impl Boot {
    /// Keeps a kubelet that lacks its files or its runtime from failing the Units that follow it.
    pub fn excuse_kubelet(&mut self, now: Moment) {
        if !self.signs.excuses_kubelet(now) {
            return;
        }
        for (name, _) in self.signs.services_of(Sign::Kubelet) {
            if let Some(service) = self.services.get_mut(name) {
                service.on(name, Event::Excused, now);
            }
        }
    }
}
