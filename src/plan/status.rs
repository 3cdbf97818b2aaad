//! What a plan makes of each Unit, and what a pass then asks of the cluster.

use super::files::FilePlan;
use super::kernel::stale_modules;
use super::observed::{Context, System};
use super::select::{Choice, Choices};
use crate::state::exchange::{JobRequest, LeaseNeed, LeaseRequest, Outcome};
use crate::state::health::{Health, health, report};
use crate::state::node::{Assignment, Effect, Intent, NodeState};
use crate::state::unit::State;
use crate::unit::Spec;
use std::collections::{BTreeMap, BTreeSet};

const SHARED_KERNEL: &str = "this node is a container, so its modules, and its sysctls unless they \
    are namespaced, change the machine that runs it";

/// Fills in the part of the intent that is about Units, but for what they follow.
pub fn assign(intent: &mut Intent, mut choices: Choices, files: &FilePlan, context: Context) {
    let (state, system) = (context.state, context.observed.system.as_ref());
    for (owners, trouble) in &files.troubles {
        for owner in owners {
            choices.of(owner, state).block(trouble);
        }
    }
    for (owner, note) in &files.notes {
        choices.of(owner, state).notes.push(note.clone());
    }
    let mut stale: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for action in &files.actions {
        let modules = system.map_or(BTreeSet::new(), |system| stale_modules(action, system));
        for owner in &action.owners {
            stale.entry(owner).or_default().extend(modules.clone());
        }
    }
    intent.errors.clone_from(&files.losses);
    for (name, mut choice) in choices.units {
        if let Some(best) = choice.candidates.first()
            && let Some(cause) = best.error.clone().or(best.conflict.clone())
        {
            choice.block(&cause);
        }
        if let Some((taken, system)) = choice.taken().zip(system)
            && let Some(cause) = overridden(&taken.spec, system)
        {
            choice.block(&cause);
        }
        if choice.gone {
            intent.removed.insert(name.clone());
        }
        if !choice.gone || choice.obstacle.is_some() {
            let mount = files.awaiting.get(&name).cloned();
            choice.obstacle = choice.obstacle.or(mount.map(State::AwaitingMount));
            let stale = stale.remove(&name).unwrap_or_default();
            let assignment = assignment(&name, choice, stale, context);
            intent.units.insert(name, assignment);
        }
    }
}

fn assignment(name: &str, choice: Choice, stale: BTreeSet<String>, context: Context) -> Assignment {
    let (state, system) = (context.state, context.observed.system.as_ref());
    let mut stale_modules = stale;
    let (record, mut notes) = (state.boot.units.get(name), choice.notes.clone());
    let (effect, kernel_error) = match choice.taken() {
        Some(taken) => {
            if system.is_some_and(|system| system.is_container) && taken.spec.changes_kernel() {
                notes.push(SHARED_KERNEL.to_owned());
            }
            let (revision, fresh) = (taken.revision.clone(), choice.is_fresh());
            let error = state.attempts.kernel_error(name, &revision.id);
            (Effect::Lay { revision, fresh }, error)
        }
        None if choice.withdrawn => (Effect::Withdraw, None),
        None => (Effect::Keep, record.and_then(|it| it.kernel_error.as_ref())),
    };
    if let Some(record) = record.filter(|_| !matches!(effect, Effect::Withdraw)) {
        stale_modules.extend(record.stale_modules.iter().cloned());
    }
    notes.extend(stale_modules.iter().map(|module| {
        format!("the module {module} was loaded already, so its options wait for the next boot")
    }));
    Assignment {
        provenance: choice.provenance,
        target: choice.target,
        obstacle: choice.obstacle,
        effect,
        follows: BTreeSet::new(),
        leased: choice.leased,
        retries: choice.retries,
        kernel_error: kernel_error.cloned(),
        notes,
        stale_modules,
    }
}

/// Says so if systemd takes another file in place of the Unit's definition.
fn overridden(spec: &Spec, system: &System) -> Option<String> {
    let unit = spec.unit.as_ref().filter(|unit| unit.defined)?;
    let name = unit.name.as_str();
    let paths = spec.files.iter().map(|file| &*file.path);
    let (rank, ours) = paths
        .filter(|path| path.ends_with(name))
        .filter_map(|path| Some((system.unit_dir_ranks.get(path.parent()?)?, path)))
        .min()?;
    let mut stronger = system.unit_dirs.iter().take(*rank);
    let (dir, _) = stronger.find(|(_, names)| names.contains(name))?;
    let theirs = dir.join(name);
    let (ours, theirs) = (ours.display(), theirs.display());
    Some(format!("{ours} is not in effect: {theirs} overrides it"))
}

/// `leases` are the last plan's.
pub fn outcome(state: &NodeState, mut leases: BTreeMap<String, LeaseRequest>) -> Outcome {
    let (boot, mut jobs) = (&state.boot, BTreeMap::new());
    for (name, record) in &boot.units {
        // Within a Unit, the Job comes last.
        let is_working = || matches!(health(boot, record), Health::Working { .. });
        if let Some((job, known)) = record.job.clone()
            && (known.is_some() || (is_working() && !record.state().awaits_mount()))
        {
            let request = JobRequest {
                unit_uid: record.target.uid.clone(),
                job,
                known,
            };
            jobs.insert(name.clone(), request);
        }
        if let Some(lease) = leases.get_mut(name)
            && let Some(history) = state.cache.units.get(name)
            && lease.revision == record.revision
            && history.is_good(&record.revision)
        {
            lease.need = LeaseNeed::Return;
        }
    }
    Outcome {
        report: report(boot),
        jobs,
        leases,
    }
}

#[cfg(test)]
mod tests {
    use super::outcome;
    use crate::{
        plan::{desired::Trigger, testing::*},
        state::exchange::LeaseNeed,
    };

    #[test]
    fn only_a_loaded_modules_options_wait_for_the_next_boot() {
        for (module, waits) in [("loaded", true), ("other", false)] {
            let (mut world, options) = (World::default(), format!("content: options {module} x=1"));
            world
                .put("a", &file("/etc/modprobe.d/a.conf", &options))
                .settle();
            assert_eq!(world.status("a").contains("wait for the next boot"), waits);
        }
    }

    #[test]
    fn a_lease_is_returned_only_for_a_good_revision() {
        for (content, last) in [("two", LeaseNeed::Return), ("bad", LeaseNeed::Keep)] {
            let lease = |world: &mut World| {
                let desired = world.begin(Trigger::Command);
                outcome(&world.state, world.plan(&desired).leases).leases["a"].clone()
            };
            let mut world = World::default();
            world.put("a", &service("a", "one")).settle();
            world.put(
                "a",
                &format!("{}, rollout: {{maxParallel: 1}}", service("a", content)),
            );
            let request = lease(&mut world);
            assert_eq!(request.need, LeaseNeed::Take);
            world.leases.insert("a".to_owned(), request.revision);
            world.pass(Trigger::Command);
            assert_eq!(lease(&mut world).need, LeaseNeed::Keep);
            world.settle();
            assert_eq!(lease(&mut world).need, last);
        }
    }
}
