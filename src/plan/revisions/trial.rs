//! Says what counts against a revision that is about to be laid: its guards, the signs, and the boot.

use super::desired::Trigger;
use super::select::Choice;
use crate::plan::observed::{Context, System};
use crate::state::signs::Sign;
use crate::state::trial::Guard;
use crate::unit::{Origin, Scope, UnitName, WATCHER};
use std::collections::BTreeSet;

/// The guards of the revision that `choice` has taken, if that is fresh.
pub fn guards(name: &str, choice: &Choice, context: Context) -> BTreeSet<Guard> {
    let is_tried = context.observed.system.is_some() && choice.is_fresh();
    let Some(taken) = choice.taken().filter(|_| is_tried) else {
        return BTreeSet::new();
    };
    let history = context.state.cache.units.get(name);
    if history.is_some_and(|it| it.is_good(&taken.revision.id)) {
        return BTreeSet::new();
    }
    let validate = taken.spec.validate.as_ref().map(|_| Guard::Validate);
    let probe = taken.spec.probe.as_ref().map(|_| Guard::Probe);
    validate.into_iter().chain(probe).collect()
}

/// The signs that hold before this plan.
pub fn signs(context: Context) -> BTreeSet<Sign> {
    let state = context.state;
    if context.observed.system.is_none() {
        return BTreeSet::new();
    }
    let at_boot = context.pass.is_boot();
    let mut signs = state.boot.signs.holding(&state.cache.held, at_boot);
    // An open change may be why a kubelet in its first run is down by now.
    let mut open = state.open_changes();
    if open.any(|it| it.attempt.signs.contains(&Sign::Kubelet)) {
        signs.insert(Sign::Kubelet);
    }
    if state.boot.summary.source == Origin::Api {
        signs.insert(Sign::Contact);
    }
    signs
}

/// Whether a fresh revision's starts and restarts wait for its `validate`.
pub fn validates_first(name: &str, choice: &Choice, context: Context) -> bool {
    let Some((taken, system)) = choice.taken().zip(context.observed.system.as_ref()) else {
        return false;
    };
    let own = taken.spec.unit.as_ref().map(|unit| &unit.name);
    let mut names = own.into_iter().chain(&taken.spec.restart);
    let is_too_late = match context.pass.trigger {
        _ if context.pass.is_boot() => true,
        // kubelet starts with the new files as soon as this pass has ended.
        Trigger::Gate => names.any(|name| system.gated.contains(name.as_str())),
        trigger => trigger == Trigger::DryRun,
    };
    // The files below a mount are there only once that has started.
    let is_mount =
        own.is_some_and(|name| name.mount_point().is_some()) || !taken.early.mounts.is_empty();
    !is_mount && !is_too_late && guards(name, choice, context).contains(&Guard::Validate)
}

/// Whether this boot is to be counted against a fresh revision before that runs.
pub fn is_suspect(name: &str, choice: &Choice, system: &System, context: Context) -> bool {
    let Some(taken) = choice.taken().filter(|_| choice.is_fresh()) else {
        return false;
    };
    let spec = &taken.spec;
    let history = context.state.cache.units.get(name);
    let runs = spec.unit.is_some()
        || !spec.restart.is_empty()
        || spec.changes_kernel()
        || !taken.early.is_empty();
    // Only the watcher sees a boot last, so without it every count would stay.
    let is_watched = || {
        let watcher = UnitName::try_from(WATCHER.to_owned());
        watcher.is_ok_and(|watcher| system.enabled.get(&watcher) == Some(&true))
    };
    spec.scope == Scope::System
        && (runs || context.pass.is_boot())
        && !history.is_some_and(|history| history.has_booted(&taken.revision.id))
        && is_watched()
}

#[cfg(test)]
mod tests {
    use crate::plan::revisions::desired::Trigger;
    use crate::plan::testing::*;
    use crate::state::time::SECOND;

    fn guarded(content: &str) -> String {
        let guards = "validate: [x], startupProbe: {tcpSocket: {port: 1}}, restart: [a.service]";
        format!(
            "{}, {guards}",
            file("/etc/a.conf", &format!("content: {content}"))
        )
    }

    #[test]
    fn each_guard_undoes_an_edit_and_a_first_revision_alike() {
        let undone = "+/etc/a.conf, Restart a.service, +/etc/a.conf, ";
        for (content, effects) in [
            ("Validate", "+/etc/a.conf, +/etc/a.conf".to_owned()),
            ("Probe", format!("{undone}Restart a.service")),
            ("bad", format!("{undone}Start a.service")),
        ] {
            for before in ["theirs", "good"] {
                let mut world = World::default();
                world
                    .write("/etc/a.conf", "theirs", 0o644)
                    .host("a.service");
                if before == "good" {
                    world.put("a", &guarded(before)).settle();
                }
                assert_eq!(world.put("a", &guarded(content)).settle(), effects);
                assert!(world.status("a").starts_with("RolledBack"));
                assert_eq!(world.read("/etc/a.conf"), Some(before));
            }
        }
    }

    #[test]
    fn passing_validation_does_not_make_a_revision_good() {
        let mut world = World::default();
        let spec = format!(
            "{}, validate: [x], restart: [a.service]",
            file("/etc/a.conf", "content: bad")
        );
        world.host("a.service").put("a", &spec).settle();
        assert!(world.status("a").starts_with("RolledBack"));
    }

    #[test]
    fn no_other_unit_restarts_a_service_with_files_that_are_being_validated() {
        let mut world = World::default();
        world.host("a.service").put("a", &guarded("Validate"));
        world.put(
            "b",
            &format!("{}, restart: [a.service]", file("/etc/b", "content: x")),
        );
        assert_eq!(
            world.settle(),
            "+/etc/a.conf, +/etc/b, -/etc/a.conf, Restart a.service"
        );
    }

    /// Runs a pass each minute, and returns the minutes at which `/etc/a.conf` changed.
    fn changes(world: &mut World, minutes: u64) -> Vec<u64> {
        let changed = |_: &u64| {
            let mut effects = world.pass(Trigger::Command);
            effects.extend(world.pass(Trigger::Command));
            world.now += 60 * SECOND;
            effects.iter().any(|it| it.ends_with("/etc/a.conf"))
        };
        (0..minutes).filter(changed).collect()
    }

    #[test]
    fn an_edit_is_blamed_for_the_second_silence_that_its_undoing_ends() {
        let mut world = World::default();
        world.is_in_touch = Some(|world| world.read("/etc/a.conf").is_none());
        world.put("a", &file("/etc/a.conf", "content: x"));
        assert_eq!(changes(&mut world, 60), [0, 2, 6]);
        assert!(
            world
                .status("a")
                .starts_with("RolledBack it cut this node off")
        );
    }

    #[test]
    fn an_outage_puts_the_edit_back_and_is_tested_ever_more_rarely() {
        let mut world = World::default();
        world.is_in_touch = Some(|_| false);
        world.put("a", &file("/etc/a.conf", "content: x"));
        assert_eq!(changes(&mut world, 60), [0, 2, 4, 12, 14, 46, 48]);
        world.is_in_touch = Some(|_| true);
        assert_eq!(
            (world.settle(), world.status("a")),
            (String::new(), "Applied".to_owned())
        );
        assert!(world.state.cache.units["a"].good().is_some());
    }

    #[test]
    fn what_a_node_takes_at_boot_gets_the_same_test() {
        let mut world = World::default();
        world.is_in_touch = Some(|world| world.read("/etc/a.conf").is_none());
        world
            .put("a", &file("/etc/a.conf", "content: x"))
            .pass(Trigger::Replay);
        assert_eq!(changes(&mut world, 60), [2, 6]);
    }
}
