//! Tells a revision that no boot survives, from the count of boots.

use super::blame;
use super::health::missing_required;
use super::history::History;
use super::node::NodeState;
use super::reason::{MAX_BOOTS, Trouble};
use super::signs::Sign;
use super::suspects::SURVIVAL;
use super::systemd::BootProgress;
use super::time::Moment;
use super::verdict::Step;
use std::collections::HashSet;

impl NodeState {
    /// At the first pass of a boot, undoes the newest suspect once any has used up its boots.
    pub fn enter_boot(&mut self, now: Moment) {
        let token = self.boot.token();
        let suspects = &mut self.cache.suspects;
        if suspects.boot.as_ref().is_none_or(|boot| *boot == token) {
            return;
        }
        suspects.boot = Some(token);
        for suspect in suspects.units.values_mut() {
            suspect.since = None;
            suspect.at_boot = false;
        }
        let histories = &mut self.cache.units;
        // The way back from a quarantine gets one boot, since the others have been used up.
        let is_way_back = |name| histories.get(name).is_some_and(History::is_quarantined);
        let mut counts = suspects.units.iter();
        let any_is_spent = counts.any(|(name, it)| it.boots >= MAX_BOOTS || is_way_back(name));
        // The blame goes by the order of the edits, so no older one may be undone before a newer.
        let in_turn = suspects.units.iter().filter(|_| any_is_spent);
        let newest = in_turn.max_by_key(|(name, _)| histories.get(*name).map(History::serial));
        let newest = newest.map(|(name, _)| name.clone());
        let edit = |name: &String| Some((name.clone(), histories.get(name)?.serial()));
        suspects.edits = suspects.units.keys().filter_map(edit).collect();
        match newest.and_then(|name| suspects.units.remove_entry(&name)) {
            Some((name, suspect)) => {
                if let Some(history) = histories.get_mut(&name) {
                    history.quarantine(&suspect.revision);
                }
            }
            None => blame::for_boots(self, false, &mut Step::default(), now),
        }
    }

    /// No count is outlasted before this, however early the boot has come through.
    pub(super) fn earliest_lasting(&self) -> Option<Moment> {
        let suspects = &self.cache.suspects;
        let earliest = suspects
            .units
            .values()
            .map(|it| it.lasted_at(Moment::START))
            .min();
        suspects.boot.as_ref().map(|_| earliest.unwrap_or_default())
    }
}

/// Clears the counts that this boot has outlasted.
///
/// A clean shutdown clears only what ran at boot: an edit may itself be what reboots the node.
pub fn follow_boot(state: &mut NodeState, progress: BootProgress, step: &mut Step, now: Moment) {
    let kubelet_is_up_at = state.boot.signs.up_since(Sign::Kubelet);
    let through_at = progress
        .finished_at
        .into_iter()
        .chain(kubelet_is_up_at)
        .min();
    let missing = missing_required(&state.boot).into_iter();
    let holders = HashSet::<_>::from_iter(missing.map(|(name, _)| name));
    let histories = &mut state.cache.units;
    state.cache.suspects.units.retain(|name, suspect| {
        let Some(through_at) = through_at else {
            // A boot that a `required` Unit holds says nothing of the others.
            let is_held_by_another = !holders.is_empty() && !holders.contains(name);
            return !(is_held_by_another && now >= suspect.lasted_at(Moment::START));
        };
        let ran_from_the_start = suspect.at_boot || suspect.since.is_none();
        let has_lasted =
            now >= suspect.lasted_at(through_at) || (progress.is_stopping && ran_from_the_start);
        if let Some(history) = histories.get_mut(name)
            && has_lasted
            && suspect.at_boot
        {
            history.note_boot(&suspect.revision, suspect.after_replay);
        }
        !has_lasted
    });
    if through_at.is_some_and(|at| progress.is_stopping || now >= at + SURVIVAL) {
        let edits = std::mem::take(&mut state.cache.suspects.edits);
        let is_unedited = |(name, edit): (&String, &u64)| state.serial(name) == Some(*edit);
        // The boots have died without those that were undone before this one began.
        let undone = state.undone(&|it| *it == Trouble::Boots);
        let is_new = undone.first().is_some_and(|it| edits.contains_key(it.0));
        let is_fair = is_new && edits.iter().all(is_unedited);
        blame::for_boots(state, is_fair, step, now);
    }
    let is_testing = !state.undone(&|it| *it == Trouble::Boots).is_empty();
    if state.cache.suspects.units.is_empty() && !is_testing {
        state.cache.suspects.boot = None;
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::revisions::desired::Trigger;
    use crate::plan::testing::*;

    /// Boots until one lasts, which none does while `/etc/NAME.conf` says `fatal`. Returns how many died.
    fn boot(world: &mut World) -> usize {
        let is_fatal =
            |world: &World, name| world.read(&format!("/etc/{name}.conf")) == Some("fatal");
        let dies = |_: &usize| {
            world.reboot().pass(Trigger::Replay);
            is_fatal(world, "a") || is_fatal(world, "b")
        };
        let died = (0..20).take_while(dies).count();
        world.settle();
        died
    }

    #[test]
    fn only_the_revision_that_kills_the_boot_is_quarantined() {
        for (older, newer, deaths) in [("fatal", "new", 4), ("new", "fatal", 3)] {
            let mut world = World::default();
            world
                .put("a", &service("a", "old"))
                .put("b", &service("b", "old"));
            assert_eq!(boot(&mut world), 0);
            world.put("a", &service("a", older)).outlast();
            world.put("b", &service("b", newer)).outlast();
            assert_eq!(boot(&mut world), deaths);
            world.settle();
            for (name, content) in [("a", older), ("b", newer)] {
                let (phase, laid) = match content {
                    "fatal" => ("RolledBack it is quarantined", "old"),
                    _ => ("Applied", "new"),
                };
                assert!(
                    world.status(name).starts_with(phase),
                    "{}",
                    world.status(name)
                );
                assert_eq!(world.read(&format!("/etc/{name}.conf")), Some(laid));
            }
            assert_eq!(boot(&mut world), 0);
        }
    }

    /// A boot that lasts, in which the gate pulls this content for the Unit `a`.
    fn boot_and_pull(world: &mut World, content: &str) {
        world.reboot().pass(Trigger::Replay);
        world.is_booting = true;
        world.put("a", &service("a", content)).pass(Trigger::Gate);
        world.is_booting = false;
        world.outlast();
    }

    #[test]
    fn a_revision_that_a_boot_has_pulled_is_quarantined_if_its_replay_kills_the_boot() {
        for before in [None, Some("old")] {
            let mut world = World::default();
            if let Some(content) = before {
                world.put("a", &service("a", content));
                assert_eq!(boot(&mut world), 0);
            }
            boot_and_pull(&mut world, "fatal");
            assert_eq!(world.status("a"), "Applied");
            assert_eq!(boot(&mut world), 3);
            assert!(world.status("a").contains("quarantined"));
            assert_eq!(world.read("/etc/a.conf"), before);
        }
    }

    #[test]
    fn a_revision_that_a_boot_has_pulled_is_a_way_back_and_no_suspect_after_its_replay() {
        let mut world = World::default();
        boot_and_pull(&mut world, "pulled");
        world.put("a", &service("a", "fatal")).outlast();
        assert_eq!(boot(&mut world), 3);
        assert_eq!(world.read("/etc/a.conf"), Some("pulled"));

        let mut world = World::default();
        boot_and_pull(&mut world, "pulled");
        assert_eq!(boot(&mut world), 0);
        for _ in 0..5 {
            world.reboot().pass(Trigger::Replay);
            assert_eq!(world.read("/etc/a.conf"), Some("pulled"));
        }
    }

    #[test]
    fn a_unit_goes_off_the_node_if_the_replay_of_its_way_back_kills_the_boot_too() {
        let mut world = World::default();
        boot_and_pull(&mut world, "fatal");
        let edit = service("a", "fatal") + ", minReadySeconds: 1";
        world.put("a", &edit).outlast();
        assert_eq!(boot(&mut world), 4);
        assert!(world.status("a").contains("quarantined"));
        assert_eq!(world.read("/etc/a.conf"), None);
    }

    #[test]
    fn a_revision_is_put_back_if_the_boot_dies_without_it_too() {
        let mut world = World::default();
        world.put("a", &service("a", "x"));
        for is_laid in [true, true, true, false, true] {
            world.reboot().pass(Trigger::Replay);
            assert_eq!(world.read("/etc/a.conf").is_some(), is_laid);
        }
        world.settle();
        assert_eq!(world.status("a"), "Applied");
    }
}
