//! What a plan makes of each Unit, and what a pass then asks of the cluster.

use super::files::FilePlan;
use super::kernel::stale_modules;
use super::observed::System;
use super::select::{Choice, Choices};
use crate::state::exchange::{JobRequest, LeaseNeed, LeaseRequest, Outcome};
use crate::state::health::{Health, health, report};
use crate::state::node::{Assignment, Effect, Intent, NodeState};
use crate::state::unit::State;
use crate::unit::{Spec, UnitName};
use std::collections::{BTreeMap, BTreeSet};

const SHARED_KERNEL: &str = "this node is a container, so its modules, and its sysctls unless they \
    are namespaced, change the machine that runs it";

/// The part of the intent that is about Units.
pub fn assign(
    mut choices: Choices,
    files: &FilePlan,
    mut follows: BTreeMap<String, BTreeSet<UnitName>>,
    state: &NodeState,
    system: Option<&System>,
) -> Intent {
    for (owners, trouble) in &files.troubles {
        owners
            .iter()
            .for_each(|owner| choices.of(owner, state).block(trouble));
    }
    for (owner, note) in &files.notes {
        choices.of(owner, state).notes.push(note.clone());
    }
    let mut stale: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (action, system) in files
        .actions
        .iter()
        .filter_map(|action| Some((action, system?)))
    {
        for module in stale_modules(action, system) {
            action
                .owners
                .iter()
                .for_each(|owner| stale.entry(owner).or_default().extend([module.clone()]));
        }
    }
    let mut intent = Intent {
        errors: files.losses.clone(),
        ..Intent::default()
    };
    for (name, mut choice) in choices.units {
        let first = choice
            .candidates
            .first()
            .and_then(|first| first.error.clone().or(first.conflict.clone()));
        let overridden = choice
            .taken()
            .zip(system)
            .and_then(|(taken, system)| overridden(&taken.spec, system));
        first
            .iter()
            .chain(&overridden)
            .for_each(|cause| choice.block(cause));
        if choice.gone {
            intent.removed.insert(name.clone());
        }
        if !choice.gone || choice.obstacle.is_some() {
            let mut assignment = assignment(
                &name,
                choice,
                stale.remove(&name).unwrap_or_default(),
                state,
                system,
            );
            assignment.obstacle = assignment.obstacle.or(files
                .awaiting
                .get(&name)
                .cloned()
                .map(State::AwaitingMount));
            assignment.follows = follows.remove(&name).unwrap_or_default();
            intent.units.insert(name, assignment);
        }
    }
    intent
}

fn assignment(
    name: &str,
    choice: Choice,
    mut stale_modules: BTreeSet<String>,
    state: &NodeState,
    system: Option<&System>,
) -> Assignment {
    let (record, mut notes) = (state.boot.units.get(name), choice.notes.clone());
    let (effect, kernel_error) = match choice.taken() {
        Some(taken) => {
            if system.is_some_and(|system| system.is_container) && taken.spec.changes_kernel() {
                notes.push(SHARED_KERNEL.to_owned());
            }
            let (revision, fresh) = (taken.revision.clone(), choice.is_fresh());
            (
                Effect::Lay { revision, fresh },
                state.attempts.kernel_error(name, &taken.revision.id),
            )
        }
        None if choice.withdrawn => (Effect::Withdraw, None),
        None => (
            Effect::Keep,
            record.and_then(|record| record.kernel_error.as_ref()),
        ),
    };
    if let Some(record) = record.filter(|_| !matches!(effect, Effect::Withdraw)) {
        stale_modules.extend(record.stale_modules.iter().cloned());
    }
    let stale = stale_modules.iter();
    notes.extend(stale.map(|module| {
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
    let name = spec
        .unit
        .as_ref()
        .filter(|unit| unit.defined)?
        .name
        .as_str();
    let files = spec
        .files
        .iter()
        .map(|file| &*file.path)
        .filter(|path| path.ends_with(name));
    let (rank, ours) = files
        .filter_map(|path| Some((system.unit_dir_ranks.get(path.parent()?)?, path)))
        .min()?;
    let (dir, _) = system
        .unit_dirs
        .iter()
        .take(*rank)
        .find(|(_, names)| names.contains(name))?;
    Some(format!(
        "{} is not in effect: {} overrides it",
        ours.display(),
        dir.join(name).display()
    ))
}

/// `leases` are the last plan's.
pub fn outcome(state: &NodeState, mut leases: BTreeMap<String, LeaseRequest>) -> Outcome {
    let (boot, mut jobs) = (&state.boot, BTreeMap::new());
    for (name, record) in &boot.units {
        // Within a Unit, the Job comes last.
        let is_due = || {
            matches!(health(boot, record), Health::Working { .. })
                && !matches!(record.state(), State::AwaitingMount(_))
        };
        if let Some((job, known)) = record
            .job
            .clone()
            .filter(|(_, known)| known.is_some() || is_due())
        {
            let unit_uid = record.target.uid.clone();
            jobs.insert(
                name.clone(),
                JobRequest {
                    unit_uid,
                    job,
                    known,
                },
            );
        }
        let is_good = state
            .cache
            .units
            .get(name)
            .is_some_and(|history| history.is_good(&record.revision));
        if let Some(lease) = leases
            .get_mut(name)
            .filter(|lease| is_good && lease.revision == record.revision)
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
