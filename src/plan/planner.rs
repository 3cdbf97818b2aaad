//! Puts the parts of a plan together.

use super::action::Action;
use super::desired::{Desired, Trigger};
use super::files::{Context, FilePlan, plan_files};
use super::kernel::{KernelPlan, plan_kernel};
use super::observed::{Observed, System};
use super::overdue::free_kubelet;
use super::pending::{Pending, plan_pending};
use super::reload;
use super::select::{Choices, select};
use super::services::{ServicePlan, plan_services};
use super::status::assign;
use crate::state::exchange::LeaseRequest;
use crate::state::node::{Intent, NodeState};
use crate::state::service;
use crate::state::time::Moment;
use crate::state::unit::State;
use crate::unit::UnitName;
use std::collections::{BTreeMap, BTreeSet};

/// All that is to be done, in the order of its stages. Only the first stage that has any work is
/// executed, because what it does changes what the later ones find.
#[derive(Debug, Default)]
pub struct Plan {
    pub files: Vec<Action>,
    pub kernel: KernelPlan,
    pub reload: bool,
    /// Empty until the stages before it are done. What is to come is in the intent.
    pub services: ServicePlan,
    pub intent: Intent,
    pub leases: BTreeMap<String, LeaseRequest>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.kernel.is_empty() && !self.reload && self.services.is_empty()
    }
}

pub fn plan(desired: &Desired, state: &NodeState, observed: &Observed, now: Moment) -> Plan {
    let (occasion, system) = (desired.occasion, observed.system.as_ref());
    let context = Context {
        occasion,
        state,
        observed,
        now,
    };
    let mut choices = select(desired, state);
    let (mut files, pending) = plan_changes(&mut choices, context);
    order(&mut files.actions, &choices, state);
    let leases = choices
        .units
        .iter()
        .filter_map(|(name, choice)| Some((name.clone(), choice.lease.clone()?)));
    let mut plan = Plan {
        leases: leases.collect(),
        ..Plan::default()
    };
    let Some(system) = system else {
        plan.intent = assign(choices, &files, pending.follows, state, None);
        return Plan {
            files: files.actions,
            ..plan
        };
    };
    let (kernel, sysctls) = plan_kernel(&choices, &files.claims, state, system);
    let mut unread = reload::unread(&files.actions, &choices, &state.boot, system);
    plan.intent = Intent {
        pending: pending.actions,
        sysctls,
        ..assign(choices, &files, pending.follows, state, Some(system))
    };
    (plan.files, plan.kernel) = (files.actions, kernel);
    if occasion.trigger == Trigger::DryRun {
        plan.reload = unread.needs_reload(system).unwrap_or(true);
    } else if plan.is_empty() && state.boot.summary.systemd_error.is_none() {
        match unread.needs_reload(system) {
            Some(false) => {
                unread.new_units.clear();
                plan.services = plan_services(&mut plan.intent, &state.boot, system, occasion, now);
                free_kubelet(
                    &mut plan.services,
                    &plan.intent,
                    state,
                    system,
                    occasion,
                    now,
                );
            }
            needed => plan.reload = needed.is_some(),
        }
    }
    (plan.intent.reload, plan.intent.new_units) = (unread.changes, unread.new_units);
    plan
}

/// Plans the files and what they ask of systemd. A Unit whose change stops a systemd unit keeps
/// its files until that has stopped, since its `ExecStop=` may need them.
fn plan_changes(choices: &mut Choices, context: Context) -> (FilePlan, Pending) {
    let (state, mut stops) = (context.state, Vec::new());
    loop {
        let files = plan_files(choices, context);
        let Some(system) = &context.observed.system else {
            return (files, Pending::default());
        };
        let mut pending = plan_pending(choices, &files, state, system);
        let mut holds = std::mem::take(&mut pending.stops);
        holds.retain(|(name, cause)| {
            context.occasion.trigger != Trigger::DryRun
                && !choices.is_frozen(cause)
                && is_yet_to_stop(name, state, system)
        });
        let mut is_final = holds.is_empty();
        for (name, cause) in &holds {
            choices.of(cause, state).hold(State::Stopping(name.clone()));
        }
        stops.extend(holds);
        for (name, cause) in &stops {
            for other in changing_hands(cause, &files, state) {
                if !choices.is_frozen(other) {
                    let why = format!("one of its files stays as it is until {name} has stopped");
                    choices.of(other, state).hold(State::Postponed(why));
                    is_final = false;
                }
            }
        }
        if is_final {
            for (name, _) in stops {
                let service = state.boot.services.get(&name);
                if service.is_none_or(|it| *it.state() != service::State::Stopping) {
                    pending.actions.entry(name).or_default().stop = true;
                }
            }
            return (files, pending);
        }
    }
}

/// The Units that are about to take up or give up one of `owner`'s files.
fn changing_hands<'a>(owner: &str, files: &'a FilePlan, state: &'a NodeState) -> Vec<&'a String> {
    let mut units = Vec::new();
    for (path, entry) in &state.ledger.files {
        if entry.owners.iter().any(|it| it == owner) {
            let claims = files.claims.files.get(path).into_iter().flatten();
            let after = BTreeSet::from_iter(claims.map(|claim| &claim.unit));
            units.extend(after.symmetric_difference(&entry.owners.iter().collect()));
        }
    }
    units
}

/// A stop that systemd has refused, or that has failed, holds nothing.
fn is_yet_to_stop(name: &UnitName, state: &NodeState, system: &System) -> bool {
    let is_over = state
        .boot
        .services
        .get(name)
        .is_some_and(|it| *it.state() == service::State::Stopped);
    !is_over && !name.is_template() && system.units.get(name).is_none_or(|unit| !unit.is_down())
}

/// Puts each Unit's actions together, and the required Units' first, in case time runs out. A
/// path that has failed before comes first in its Unit, so that a retry touches no other file.
fn order(actions: &mut [Action], choices: &Choices, state: &NodeState) {
    actions.sort_by_cached_key(|action| {
        let is_required = |owner| {
            choices
                .units
                .get(owner)
                .is_some_and(|choice| choice.target.required)
        };
        let has_failed = state.boot.write_failures.contains_key(&action.path);
        (
            !action.units().any(is_required),
            action.units().next().cloned(),
            !has_failed,
        )
    });
}
