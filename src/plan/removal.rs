//! Keeps a Unit that is deleted or deselected until it is this node's turn to remove it.

use super::deselection::is_undone;
use super::desired::{Desired, Trigger};
use super::select::Choices;
use crate::state::boot::Removal;
use crate::state::exchange::{LeaseNeed, LeaseRequest, REMOVAL};
use crate::state::health::{Health, health};
use crate::state::node::NodeState;
use crate::state::reason::Wait;
use crate::state::time::Span;
use crate::unit::{DEFAULT_MIN_READY, HostPath, Spec};
use std::collections::BTreeMap;

/// Returns the removals that begin now.
pub fn take_turns(
    choices: &mut Choices,
    desired: &Desired,
    state: &NodeState,
) -> BTreeMap<String, Removal> {
    let mut removals = BTreeMap::new();
    for (name, history) in &state.cache.units {
        let is_gone = choices.units.get(name).is_some_and(|choice| choice.gone);
        let is_forced =
            desired.disabled.contains(name) || desired.occasion.trigger == Trigger::Reset;
        let takes_turns = is_gone && !is_forced && !is_undone(name, history, desired);
        let record = state.boot.units.get(name).filter(|_| takes_turns);
        let Some((record, current)) = record.zip(history.current.as_ref()) else {
            continue;
        };
        let is_failing = matches!(health(&state.boot, record), Health::Failed(_));
        let is_in_effect = record.in_effect() == Some(&current.id);
        let Some(spec) = current
            .spec
            .parse()
            .ok()
            .filter(|_| is_in_effect && !is_failing)
        else {
            continue;
        };
        let rollout = spec.max_parallel.filter(|_| history.file.is_none());
        let (wait, lease) = match (successor(&spec, choices, desired, state), rollout) {
            (Some((next, true)), _) => (Wait::Successor(next), None),
            (None, Some(max_parallel)) => {
                let min_ready = Span::seconds(spec.min_ready.unwrap_or(DEFAULT_MIN_READY));
                let expiry = desired.occasion.confirm_timeout + min_ready;
                let lease = LeaseRequest {
                    unit_uid: record.target.published_uid(),
                    generation: 0,
                    revision: REMOVAL.to_owned(),
                    max_parallel,
                    need: LeaseNeed::Take,
                    failed: false,
                    expiry: Some(expiry),
                };
                if desired.leases.get(name) == Some(&lease.revision) {
                    let own = spec.unit.iter().map(|unit| &unit.name);
                    let removal = Removal {
                        lease,
                        services: spec.restart.iter().chain(own).cloned().collect(),
                        until: desired.occasion.began + expiry,
                    };
                    removals.insert(name.clone(), removal);
                    continue;
                }
                let holders = desired.holders.get(name).cloned();
                (Wait::RemovalLease(holders), Some(lease))
            }
            _ => continue,
        };
        let choice = choices.of(name, state);
        choice.hold(wait);
        choice.offer(Some(current));
        choice.in_effect = record.in_effect().cloned();
        choice.assigned.target = record.target.clone();
        choice.assigned.lease = lease;
    }
    removals
}

/// The Unit that is about to take over a path of `spec`, and whether it has to wait for that.
fn successor(
    spec: &Spec,
    choices: &Choices,
    desired: &Desired,
    state: &NodeState,
) -> Option<(String, bool)> {
    desired.units.iter().find_map(|(name, unit)| {
        let revision = unit.revision.as_ref().ok()?;
        let record = state.boot.units.get(name);
        if record.is_some_and(|record| record.revision.as_ref() == Some(&revision.id)) {
            return None;
        }
        let theirs = revision.spec.parse().ok()?;
        let has = |spec: &Spec, path: &HostPath| spec.files.iter().any(|file| file.path == *path);
        // A Unit that only goes on sharing a file takes nothing over.
        let current = state
            .cache
            .current(name)
            .and_then(|it| it.spec.parse().ok());
        let is_shared = |path: &HostPath| current.as_ref().is_some_and(|it| has(it, path));
        let mut paths = spec.files.iter().map(|file| &file.path);
        paths.find(|path| has(&theirs, path) && !is_shared(path))?;
        let assigned = &choices.units.get(name)?.assigned;
        match &assigned.wait {
            None => Some((name.clone(), false)),
            _ if assigned.download.is_some() => Some((name.clone(), true)),
            Some(Wait::Lease(_) | Wait::Paused) => Some((name.clone(), true)),
            Some(_) => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::*;

    #[test]
    fn only_a_unit_that_works_waits_for_its_turn_and_keeps_it_until_its_services_are_ready() {
        for (content, waits) in [("good", true), ("bad", false)] {
            let mut world = World::default();
            let spec = format!(
                "{}, restart: [h.service], rollout: {{maxParallel: 1}}",
                service("a", content)
            );
            world.host("h.service").put("a", &spec);
            let revision = world.begin(Trigger::Command).units["a"].target.published();
            world.leases.insert("a".to_owned(), revision);
            world.settle();
            assert_eq!(world.delete("a").settle().is_empty(), waits);
            world.leases.insert("a".to_owned(), REMOVAL.to_owned());
            let need = |world: &World| Some(world.state.boot.removals.get("a")?.lease.need);
            for _ in 0..4 {
                world.pass(Trigger::Command);
                assert_eq!(need(&world), waits.then_some(LeaseNeed::Keep));
            }
            world.settle();
            assert_eq!(need(&world), waits.then_some(LeaseNeed::Return));
            assert_eq!(world.status("a"), "gone");
        }
    }
}
