//! Works out when `step` has to run again, though nothing happens.

use super::node::NodeState;
use super::service::{Service, State};
use super::signs::Sign;
use super::time::{Moment, SECOND, Span};
use super::verdict::Limits;
use super::{blame, checks, judge};
use std::collections::HashSet;

/// How often to look at what no signal tells of.
const LOOK: Span = Span::seconds(2);

pub(super) fn next(state: &NodeState, limits: Limits, now: Moment) -> Option<Moment> {
    let boot = &state.boot;
    let mut times = Vec::from_iter(blame::due_times(state, limits));
    for change in state.open_changes() {
        times.extend(judge::probation_end(boot, &change, limits));
        times.extend(checks::contact_wanted_at(boot, &change, limits));
    }
    for sign in [Sign::Runtime, Sign::Kubelet, Sign::Node] {
        times.extend(boot.signs.lost_at(sign, limits.confirm_timeout));
    }
    times.extend(boot.signs.services().filter_map(|(.., it)| ready_at(it)));
    times.extend(boot.signs.does_without_at(limits.confirm_timeout));
    times.extend(checks::own_server_due_at(boot));
    // A move leaves each doubt unconfirmed until the next look.
    times.extend(boot.experiment.moved_at.map(|at| at + SECOND));
    // What is past waits for an event, and no longer for the time.
    times.retain(|at| *at > now);
    let held = boot.units.values().filter(|it| it.is_held());
    let held = HashSet::<_>::from_iter(held.flat_map(|it| &it.follows));
    let services = boot
        .services
        .iter()
        .filter(|(name, it)| !held.contains(name) || it.job().is_some());
    times.extend(services.filter_map(|(_, it)| look_at(it, now)));
    times.extend(boot.removals.values().map(|removal| removal.until));
    if let Some(at) = state.earliest_lasting() {
        times.push(if at > now { at } else { now + LOOK });
    }
    times.into_iter().min()
}

fn ready_at(service: &Service) -> Option<Moment> {
    match service.state() {
        State::Up { ready_at, .. } => *ready_at,
        _ => None,
    }
}

fn look_at(service: &Service, now: Moment) -> Option<Moment> {
    match service.state() {
        // No signal says that a job has had its time, or that it waits for kubelet's.
        State::Queued(job) if !job.overdue => {
            Some(now + (now.since(job.at) / 2).clamp(SECOND / 10, LOOK))
        }
        State::Unknown { retry_at, .. } => Some(*retry_at),
        State::Idle if service.pending().is_none() => Some(service.failure()?.backoff.retry_at),
        _ => ready_at(service),
    }
}
