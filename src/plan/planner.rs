//! Puts the parts of a plan together.

use super::files::action::Action;
use super::files::conflicts::Claims;
use super::files::paths::{FilePlan, plan_files};
use super::observed::{Context, Observed, System};
use super::report::status::assign;
use super::revisions::desired::{Desired, Trigger};
use super::revisions::removal::hold_back;
use super::revisions::select::{Choices, select};
use super::revisions::turns::VitalPaths;
use super::system::early::Run;
use super::system::kernel::{KernelPlan, plan_kernel};
use super::system::mounts::is_fstab;
use super::system::programs::plan_runs;
use super::systemd::dependencies::Dependencies;
use super::systemd::overdue::free_kubelet;
use super::systemd::pending::{Pending, plan_pending};
use super::systemd::reload::{needs_reload, note_unread};
use super::systemd::services::{ServicePlan, plan_services};
use super::systemd::triggers;
use crate::state::node::{Intent, NodeState};
use crate::state::reason::Wait;
use crate::state::service;
use crate::state::time::Moment;
use crate::unit::UnitName;
use std::collections::BTreeSet;

/// All that is to be done, in the order of its stages. Only the first stage that has any work is
/// executed, because what it does changes what the later ones find.
#[derive(Debug, Default)]
pub struct Plan {
    pub files: Vec<Action>,
    pub kernel: KernelPlan,
    /// Each with its Unit.
    pub runs: Vec<(String, Run)>,
    pub reload: bool,
    /// Empty until the stages before it are done. What is to come is in the intent.
    pub services: ServicePlan,
    pub intent: Intent,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
            && self.kernel.is_empty()
            && self.runs.is_empty()
            && !self.reload
            && self.services.is_empty()
    }
}

pub fn plan(desired: &Desired, state: &NodeState, observed: &Observed, now: Moment) -> Plan {
    let pass = desired.pass;
    let context = Context {
        pass,
        state,
        observed,
        now,
    };
    let vital_paths = VitalPaths::of(desired, state);
    let mut choices = select(desired, &vital_paths, context);
    let mut removals = hold_back(&mut choices, desired, &vital_paths, context);
    for name in &desired.held {
        removals.remove(name);
        let choice = choices.of(name, state);
        let rejection = match &choice.assigned.wait {
            Some(Wait::Rejected(cause)) => Some(cause.clone()),
            _ => None,
        };
        choice.hold_by_hand(Wait::Held(rejection));
    }
    let (mut files, mut pending) = plan_changes(&mut choices, context);
    order(&mut files.actions, &choices, state);
    let mut plan = Plan::default();
    let intent = &mut plan.intent;
    intent.occasion = pass.occasion();
    let system = observed.system.as_ref();
    if let Some(system) = system {
        (plan.kernel, intent.sysctls) = plan_kernel(&choices, &files.claims, state, system);
        intent.reload = state.boot.reload;
        intent.new_units = state.boot.new_units.clone();
        plan.runs = plan_runs(&choices, &files, state);
        note_unread(intent, &files.actions, &choices, system);
    }
    assign(intent, choices, &files, context);
    intent.removals = removals;
    for (name, unit) in &mut intent.units {
        unit.follows = pending.follows.remove(name).unwrap_or_default();
        unit.withheld = pending.withheld.remove(name);
    }
    plan.files = files.actions;
    intent.pending = pending.actions;
    let Some(system) = system else { return plan };
    if pass.trigger == Trigger::DryRun {
        plan.reload = needs_reload(&plan.intent, system).unwrap_or(true);
    } else if plan.is_empty() && state.boot.summary.systemd_error.is_none() {
        let intent = &mut plan.intent;
        match needs_reload(intent, system) {
            Some(false) => {
                intent.new_units.clear();
                plan.services = plan_jobs(intent, &files.claims, system, context);
            }
            needed => plan.reload = needed.is_some(),
        }
    }
    plan
}

/// Plans the last stage, for which the files are in place and systemd has read them.
fn plan_jobs(
    intent: &mut Intent,
    claims: &Claims,
    system: &System,
    context: Context,
) -> ServicePlan {
    let dependencies = Dependencies::given_by(claims, system, context);
    dependencies.follow(intent, system, context);
    triggers::follow(intent, system);
    let mut plan = plan_services(intent, system, context);
    dependencies.start(&mut plan, intent, system, context);
    triggers::restart_with_sockets(&mut plan.jobs, system);
    free_kubelet(&mut plan, intent, &dependencies, system, context);
    plan
}

/// Plans the files and what they ask of systemd. A Unit whose change stops a systemd unit keeps
/// its files until that has stopped, since its `ExecStop=` may need them.
fn plan_changes(choices: &mut Choices, context: Context) -> (FilePlan, Pending) {
    let state = context.state;
    let mut stops = Vec::new();
    loop {
        let files = plan_files(choices, context);
        let Some(system) = &context.observed.system else {
            return (files, Pending::default());
        };
        let mut pending = plan_pending(choices, &files, system, context);
        let mut holds = std::mem::take(&mut pending.stops);
        holds.retain(|(name, cause)| {
            context.pass.trigger != Trigger::DryRun
                && !choices.is_frozen(cause)
                && is_yet_to_stop(name, state, system)
                && !retries_a_write(cause, &files, state)
        });
        let mut is_final = holds.is_empty();
        for (name, cause) in &holds {
            choices.of(cause, state).hold(Wait::Stopping(name.clone()));
        }
        stops.extend(holds);
        for (name, cause) in &stops {
            for other in changing_hands(cause, &files, state) {
                if !choices.is_frozen(other) {
                    choices
                        .of(other, state)
                        .hold(Wait::SharedStop(name.clone()));
                    is_final = false;
                }
            }
        }
        if is_final {
            for (name, _) in stops {
                if state.boot.service_state(&name) != Some(&service::State::Stopping) {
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
            let after = BTreeSet::from_iter(files.claims.at(path).iter().map(|claim| &claim.unit));
            units.extend(after.symmetric_difference(&entry.owners.iter().collect()));
        }
    }
    units
}

/// A stop that systemd has refused, or that has failed, holds nothing.
fn is_yet_to_stop(name: &UnitName, state: &NodeState, system: &System) -> bool {
    let is_over = state.boot.service_state(name) == Some(&service::State::Stopped);
    !is_over && !name.is_template() && system.units.get(name).is_none_or(|unit| !unit.is_down())
}

/// Such a Unit writes first and stops afterwards. Otherwise a full disk would have the service
/// stopped and started again at each try.
fn retries_a_write(unit: &str, files: &FilePlan, state: &NodeState) -> bool {
    files.actions.iter().any(|action| {
        action.owners.iter().any(|owner| owner == unit)
            && (state.boot.write_failure(&action.path, &action.revisions)).is_some()
    })
}

/// Puts each Unit's actions together, and the required Units' first, in case time runs out. A
/// path that has failed before comes first in its Unit, so that a retry touches no other file, and
/// `fstab` comes after the links that make its lines harmless.
fn order(actions: &mut [Action], choices: &Choices, state: &NodeState) {
    actions.sort_by_cached_key(|action| {
        let mut owners = action.units().filter_map(|owner| choices.units.get(owner));
        let is_required = owners.any(|choice| choice.assigned.target.required);
        let has_failed = state.boot.write_failures.contains_key(&action.path);
        (
            !is_required,
            action.units().next().cloned(),
            !has_failed,
            is_fstab(&action.path),
        )
    });
}
