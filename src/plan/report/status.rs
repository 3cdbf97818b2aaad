//! What a plan makes of each Unit, and what a pass then asks of the cluster.

use super::notes;
use crate::plan::files::paths::FilePlan;
use crate::plan::observed::{Context, System};
use crate::plan::revisions::select::{Choice, Choices};
use crate::plan::revisions::trial::{guards, is_suspect, signs};
use crate::plan::system::early::Run;
use crate::plan::system::kernel::{shortfalls, stale_modules};
use crate::state::change::Change;
use crate::state::exchange::{JobRequest, Outcome, Progress, TurnRequest};
use crate::state::health::{Health, health, report, services_health};
use crate::state::node::{Assignment, Effect, Intent, NodeState};
use crate::state::reason::Wait;
use crate::state::signs::{Sign, Vital};
use crate::state::time::Moment;
use crate::unit::{Spec, Stage};
use std::collections::{BTreeMap, BTreeSet};
use std::{mem::take, path::PathBuf};

const SHARED_KERNEL: &str = "this node is a container, so its modules, and its sysctls unless they \
    are namespaced, change the machine that runs it";

/// Fills in the part of the intent that is about Units, but for what they follow.
pub fn assign(intent: &mut Intent, mut choices: Choices, files: &FilePlan, context: Context) {
    let state = context.state;
    let system = context.observed.system.as_ref();
    let troubled = files.troubles.iter().flat_map(|(owners, _)| owners);
    for owner in troubled.chain(files.open.keys()) {
        let is_going_back = choices.is_going_back(owner);
        let choice = choices.of(owner, state);
        choice.assigned.has_file_left = is_going_back || choice.withdrawn;
    }
    for (owners, trouble) in &files.troubles {
        for owner in owners {
            choices.of(owner, state).block(trouble);
        }
    }
    for (owner, path) in &files.open {
        let choice = choices.of(owner, state);
        choice.assigned.open_file.get_or_insert(path.clone());
        if choice.gone && choice.assigned.wait.is_none() {
            choice.block(&Wait::Writer(path.clone()).to_string());
        }
    }
    for action in &files.actions {
        let modules = system.map_or(BTreeSet::new(), |system| stale_modules(action, system));
        for owner in &action.owners {
            if let Some(choice) = choices.units.get_mut(owner) {
                choice.assigned.stale_modules.extend(modules.clone());
            }
        }
    }
    for (owner, note) in &files.notes {
        choices.of(owner, state).assigned.notes.push(note.clone());
    }
    intent.errors.clone_from(&files.losses);
    intent.signs = signs(context);
    for (name, mut choice) in choices.units {
        if let Some(best) = choice.candidates.first()
            && let Some(cause) = best.error.clone().or(best.conflict.clone())
        {
            choice.assigned.is_outranked = best.error.is_none() && best.is_outranked;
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
        if !choice.gone || choice.assigned.wait.is_some() {
            let mount = files.awaiting.get(&name).cloned();
            let mut unit = assignment(&name, choice, mount.is_some(), context);
            unit.wait = unit.wait.or(mount.map(Wait::Mount));
            if let Some(cause) = files.ownerless.get(&name).filter(|_| unit.wait.is_none()) {
                unit.wait = Some(without_owner(&name, &unit, cause, state));
            }
            intent.units.insert(name, unit);
        }
    }
}

/// The Unit's services may yet add the account. Once they have run, it is missing for good.
fn without_owner(name: &str, unit: &Assignment, cause: &str, state: &NodeState) -> Wait {
    let record = state.boot.units.get(name);
    let is_starting = matches!(unit.effect, Effect::Lay { fresh: true, .. })
        || record.is_some_and(|it| matches!(services_health(&state.boot, it), Health::Pending(_)));
    if is_starting {
        Wait::Account(cause.to_owned())
    } else {
        Wait::NoAccount(cause.to_owned())
    }
}

fn assignment(name: &str, mut choice: Choice, awaits_mount: bool, context: Context) -> Assignment {
    let state = context.state;
    let system = context.observed.system.as_ref();
    choice.assigned.guards = guards(name, &choice, context);
    choice.assigned.is_suspect = system.is_some_and(|it| is_suspect(name, &choice, it, context));
    let record = state.boot.units.get(name);
    let mut unit = take(&mut choice.assigned);
    match choice.taken() {
        Some(taken) => {
            let changes_kernel = taken.spec.changes_kernel() || taken.early.changes_kernel();
            if system.is_some_and(|system| system.is_container) && changes_kernel {
                unit.notes.push(SHARED_KERNEL.to_owned());
            }
            if taken.sysctls().next().is_some() {
                unit.notes.extend(shortfalls(name, state));
            }
            unit.notes.extend(taken.early.notes.iter().cloned());
            if let Some(system) = system {
                unit.notes.extend(notes::of(&taken.spec, system, state));
            }
            unit.mounts = taken.early.mount_names().cloned().collect();
            if let Some(record) = record {
                let runs = taken.early.runs.iter();
                let runs = runs
                    .filter(|it| !it.awaits_mounts() || !awaits_mount)
                    .map(Run::id);
                unit.runs = runs.filter(|id| record.runs.contains(id)).collect();
                unit.triggered = record.role.triggered.clone().filter(|_| !choice.is_fresh());
            }
            let revision = taken.revision.clone();
            let fresh = choice.is_fresh();
            unit.kernel_error = state.attempts.kernel_error(name, &revision.id).cloned();
            unit.effect = Effect::Lay { revision, fresh };
        }
        None if choice.withdrawn => unit.effect = Effect::Withdraw,
        None => unit.kernel_error = record.and_then(|it| it.kernel_error.clone()),
    }
    if let Some(record) = record.filter(|_| !matches!(unit.effect, Effect::Withdraw)) {
        unit.stale_modules.extend(record.stale_modules.clone());
    }
    unit.notes.extend(unit.stale_modules.iter().map(|module| {
        format!("the module {module} was loaded already, so its options wait for the next boot")
    }));
    unit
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
    let ours = ours.display();
    let theirs = theirs.display();
    Some(format!("{ours} is not in effect: {theirs} overrides it"))
}

/// `last` is the intent of the pass's last plan.
pub fn outcome(state: &NodeState, last: Intent) -> Outcome {
    let boot = &state.boot;
    let mut jobs = BTreeMap::new();
    let units = last.units.into_iter();
    let turns = units.filter_map(|(name, unit)| Some((turn(&name, unit, state)?, name)));
    let mut turns = BTreeMap::from_iter(turns.map(|(turn, name)| (name, turn)));
    for (name, record) in &boot.units {
        // Within a Unit, the Job comes last.
        let is_working = || matches!(health(boot, record), Health::Working { .. });
        if let Some((job, known)) = record.job.clone()
            && (known.is_some() || (is_working() && !record.lacks_files()))
        {
            let request = JobRequest {
                unit_uid: record.target.published_uid(),
                job,
                known,
            };
            jobs.insert(name.clone(), request);
        }
    }
    for (name, removal) in &boot.removals {
        turns.entry(name.clone()).or_insert(removal.turn.clone());
    }
    let has_label = |name: &&String| {
        let spec = state.cache.current(name).map(|it| &it.spec);
        let spec = spec.filter(|it| it.json().contains("labelNode"));
        spec.is_some_and(|it| it.parse().is_ok_and(|spec| spec.label_node))
    };
    Outcome {
        report: report(boot, &state.cache),
        jobs,
        turns,
        is_unsteady: boot.is_unsteady(),
        labelled: boot.units.keys().filter(has_label).cloned().collect(),
        repairs: repairs(state),
        is_last: false,
        retries: state
            .cache
            .cluster
            .iter()
            .flat_map(|it| it.retries())
            .collect(),
    }
}

/// How far the Unit's change has come, if that takes turns and is not over here.
fn turn(name: &str, unit: Assignment, state: &NodeState) -> Option<TurnRequest> {
    let turn = unit.turn?;
    let record = state.boot.units.get(name)?;
    let history = state.cache.units.get(name);
    let change = history.map_or(&Change::Absent, |it| it.change());
    let is_good = change.good().map(|it| &it.id) == record.target.desired.as_ref();
    let is_first = turn.turns.is_vital && turn.stage == Stage::First;
    let is_on_probation = is_good && matches!(change, Change::Probation(_));
    let is_settled = is_good && !is_on_probation;
    let is_stopped = turn.turns.is_vital && state.boot.signs.vital(Sign::Kubelet) == Vital::Stopped;
    let health = health(&state.boot, record);
    let progress = match &record.wait {
        _ if turn.progress == Progress::Waiting => Progress::Waiting,
        Some(Wait::Held(Some(_))) => Progress::Failed,
        Some(Wait::Disabled | Wait::Held(_) | Wait::SharedHold(_)) if is_settled => return None,
        Some(Wait::Disabled | Wait::Held(_) | Wait::SharedHold(_)) => Progress::Stuck,
        // These are tried again, and say nothing of the revision.
        Some(_) if unit.is_outranked || unit.download.is_some() => Progress::Stuck,
        Some(wait) if wait.phase().is_failure() => Progress::Failed,
        // A first crash only begins the probation again, and a second rejects the revision.
        None if !is_on_probation && matches!(health, Health::Failed(_)) => Progress::Failed,
        // Such as one that waits for its Job.
        None if !is_good && record.job.is_some() && record.was_ready() => Progress::Stuck,
        _ if is_stopped && (!is_good || (is_on_probation && is_first)) => Progress::Stuck,
        _ if !is_good => Progress::Trying,
        _ if is_on_probation && (is_first || turn.stage.halt().is_some()) => Progress::Probation,
        _ if is_first && !turn.is_deselection => Progress::Passed,
        _ => return None,
    };
    if progress == Progress::Failed && !turn.stage.is_open() {
        return None;
    }
    Some(TurnRequest { progress, ..turn })
}

fn repairs(state: &NodeState) -> BTreeMap<String, (Moment, PathBuf)> {
    let mut by_unit = BTreeMap::new();
    for (at, path) in BTreeSet::from_iter(state.boot.last_repairs()) {
        for owner in state
            .ledger
            .files
            .get(path)
            .iter()
            .flat_map(|it| &it.owners)
        {
            by_unit.insert(owner.clone(), (at, path.clone()));
        }
    }
    by_unit
}

#[cfg(test)]
mod tests {
    use super::outcome;
    use crate::plan::revisions::desired::Trigger;
    use crate::plan::testing::*;
    use crate::state::exchange::Progress;
    use crate::state::time::SECOND;

    #[test]
    fn only_a_loaded_modules_options_wait_for_the_next_boot() {
        for (module, waits) in [("loaded", true), ("other", false)] {
            let mut world = World::default();
            let options = format!("content: options {module} x=1");
            world
                .put("a", &file("/etc/modprobe.d/a.conf", &options))
                .settle();
            assert_eq!(world.status("a").contains("wait for the next boot"), waits);
        }
    }

    #[test]
    fn an_edit_that_waits_for_kubelet_to_run_steadily_says_so() {
        let spec = file("/etc/a.conf", "content: x") + ", restart: [kubelet.service]";
        let mut world = World::default();
        world.host("kubelet.service").settle();
        for run in ["second", "third"] {
            world.now += 30 * SECOND;
            let kubelet = world.units.get_mut(&name("kubelet.service")).unwrap();
            kubelet.restarts += 1;
            kubelet.invocation = Some(run.to_owned());
            world.pass(Trigger::Command);
        }
        world.put("a", &spec).settle();
        let waits = "Applied kubelet.service has been crashing, and has yet to run steadily";
        assert_eq!(world.status("a"), waits);
        assert!(world.state.cache.units["a"].good().is_none());
        world.now += 50 * SECOND;
        world.settle();
        assert_eq!(world.status("a"), "Applied");
        assert!(world.state.cache.units["a"].good().is_some());
    }

    #[test]
    fn a_probation_that_is_cut_short_by_hand_is_not_passed() {
        let disable = |world: &mut World| world.disabled = ["a".to_owned()].into();
        let stop = |world: &mut World| drop(world.units.remove(&name("kubelet.service")));
        for cut in [disable as fn(&mut World), stop] {
            let spec = file("/etc/kubelet.conf", "content: x") + ", restart: [kubelet.service]";
            let mut world = World::default();
            world.host("kubelet.service").put("a", &spec).settle();
            cut(&mut world);
            world.outlast();
            let desired = world.begin(Trigger::Command);
            let turns = outcome(&world.state, world.plan(&desired).intent).turns;
            assert_eq!(turns["a"].progress, Progress::Stuck);
        }
    }

    #[test]
    fn a_turn_ends_when_the_revision_is_good_and_the_first_when_its_probation_is_over() {
        use Progress::*;
        let limited = ", rollout: {maxParallel: 1}";
        for (service, content, ends) in [
            ("h", "two", [None, None]),
            ("h", "bad", [Some(Failed), Some(Failed)]),
            ("kubelet", "two", [Some(Probation), Some(Passed)]),
        ] {
            let progress = |world: &mut World| {
                let desired = world.begin(Trigger::Command);
                let turns = outcome(&world.state, world.plan(&desired).intent).turns;
                turns.get("a").map(|turn| turn.progress)
            };
            let spec = |content| {
                let file = file(
                    &format!("/etc/{service}.conf"),
                    &format!("content: {content}"),
                );
                format!("{file}, restart: [{service}.service]{limited}")
            };
            let mut world = World::default();
            world.host(&format!("{service}.service"));
            world.put("a", &spec("one")).outlast();
            world.waits_for_turns = true;
            world.put("a", &spec(content)).settle();
            assert_eq!(progress(&mut world), Some(Waiting));
            world.waits_for_turns = false;
            world.pass(Trigger::Command);
            assert!(content == "bad" || progress(&mut world) == Some(Trying));
            world.settle();
            assert_eq!(progress(&mut world), ends[0]);
            world.outlast();
            assert_eq!(progress(&mut world), ends[1]);
        }
    }
}
