//! Looks up what the planner needs to know. It decides nothing, and changes nothing on the node.

use crate::host::accounts::{GROUPS, USERS, id};
use crate::host::command::work_error;
use crate::host::files::tree::Tree;
use crate::host::files::{large, overlay};
use crate::host::systemd::{Systemd, list_unit_dirs};
use crate::host::{Host, facts, kernel};
use crate::plan::files::moved;
use crate::plan::observed::{Lost, Observed, System};
use crate::plan::planner::Plan;
use crate::plan::revisions::desired::Desired;
use crate::state::ledger::Content;
use crate::state::node::{NodeState, Results};
use crate::state::service::Event;
use crate::store::downloads;
use crate::store::node::NodeStore;
use crate::unit::UnitName;
use anyhow::Result;
use nix::unistd::{Gid, getgroups};
use std::cell::LazyCell;
use std::path::Path;

/// What is known before the first plan. The news of the systemd units goes into `state`.
pub fn begin(
    host: &mut Host,
    store: &NodeStore,
    desired: &Desired,
    state: &mut NodeState,
) -> Observed {
    let tree = Tree::new(&host.layout);
    let root = Path::new("/");
    let own_paths = store.settings.own_paths();
    let outer_root = tree.outer(root);
    let own_paths = own_paths.iter().flat_map(|it| it.strip_prefix(&outer_root));
    let mut observed = Observed {
        new_file: tree.owner,
        may_chown: host.systemd.is_some() || tree.owner.uid == 0,
        own_groups: getgroups().into_iter().flatten().map(Gid::as_raw).collect(),
        own_paths: own_paths.map(|own| root.join(own)).collect(),
        mask_dir: host.layout.systemd_admin_dir(),
        unit_dirs: host.layout.systemd_dirs(),
        ..Observed::default()
    };
    if let Some(systemd) = &mut host.systemd {
        let system = observed.system.insert(System {
            is_container: facts::is_container(&host.layout),
            own_service: facts::own_service(),
            ..System::default()
        });
        list_unit_dirs(system, &host.layout);
        match systemd.news(&state.boot) {
            Ok(news) => {
                for (name, event) in &news {
                    if matches!(event, Event::Observed(unit, _) if unit.job.is_some()) {
                        system.busy.insert(name.clone());
                    }
                }
                state.observe(news, facts::now());
            }
            Err(error) => state.boot.summary.systemd_error = Some(work_error(&error)),
        }
    }
    // The planner would ask for these in any case, so they are asked for ahead of it.
    let units = desired.units.values();
    for spec in units.filter_map(|unit| unit.revision.as_ref().ok()?.spec.parse().ok()) {
        for download in spec.downloads() {
            observed.downloads.get(&download.sha256);
        }
        let paths = spec.files.iter().flat_map(|file| file.path.ancestors());
        for path in paths.filter(|path| *path != root) {
            observed.files.get(path);
        }
    }
    for (path, entry) in &state.ledger.files {
        observed.files.get(path);
        let is_shared = entry.laid.iter().any(|laid| laid.trace.is_some());
        if is_shared && let Some(copy) = &entry.copy {
            observed.backups.get(copy);
        }
    }
    answer(&mut observed, host, store, state);
    follow_moved_files(&mut observed, host, store, state);
    // A large file that was only touched is read this once.
    for (path, entry) in &mut state.ledger.files {
        if let Some(Ok(found)) = observed.files.known.get(path)
            && let Some(Content::Stored(extent)) = &found.content
            && entry.has_laid(&found.shape.body)
        {
            entry.seal.clone_from(&extent.seal);
        }
    }
    observed
}

fn follow_moved_files(
    observed: &mut Observed,
    host: &mut Host,
    store: &NodeStore,
    state: &mut NodeState,
) {
    let mut moves = moved::find(&state.ledger, observed);
    while answer(observed, host, store, state) {
        moves = moved::find(&state.ledger, observed);
    }
    for moved in moves {
        moved.enter(&mut state.ledger);
    }
}

/// Answers the planner's open questions, and says whether it should plan again.
pub fn answer(
    observed: &mut Observed,
    host: &mut Host,
    store: &NodeStore,
    state: &mut NodeState,
) -> bool {
    let layout = &host.layout;
    let tree = Tree::new(&host.layout);
    let entries = &state.ledger.files;
    let lost = |error| Lost {
        message: format!("{error:#}"),
        for_good: false,
    };
    let mut any = observed
        .files
        .answer(|path| tree.observe(path, entries.get(path)))
        | observed.contents.answer(|it| large::load(it).map_err(lost))
        | observed
            .downloads
            .answer(|it| downloads::find(store.settings, it))
        | observed.listings.answer(|dir| tree.list(dir))
        | observed.backups.answer(|name| store.ledger.read(name))
        | observed.users.answer(|name| id(layout, USERS, name))
        | observed.groups.answer(|name| id(layout, GROUPS, name));
    // The plan has taken these to be quiet, and stands if they are.
    observed.being_written.answer(|path| {
        let found = observed.files.known.get(path);
        let is_written = matches!(found, Some(Ok(found)) if !tree.is_quiet(path, found));
        any |= is_written;
        is_written
    });
    if let Some((system, systemd)) = observed.system.as_mut().zip(host.systemd.as_mut()) {
        any |= system.sysctls.answer(|key| kernel::read_sysctl(key))
            | system.sysctl_matches.answer(|key| kernel::matches(key))
            | system.loaded_modules.answer(|name| kernel::is_loaded(name));
        let mounts = LazyCell::new(overlay::mount_points);
        any |= system.mounted.answer(|path| mounts.contains(path));
        // A plan that lacked files may have asked about the wrong units.
        let error = &mut state.boot.summary.systemd_error;
        let may_ask = !any && error.is_none();
        any |= ask_systemd(system, may_ask.then_some(systemd)).unwrap_or_else(|cause| {
            *error = Some(work_error(&cause));
            true
        });
    }
    any
}

/// Without `systemd`, the questions are dropped.
fn ask_systemd(system: &mut System, systemd: Option<&mut Systemd>) -> Result<bool> {
    let units = system.units.take_questions();
    let queue = system.queue.take_questions();
    let templates = system.instances.take_questions();
    let enabled = system.enabled.take_questions();
    let opposed = system.opposed.take_questions();
    let sockets = system.triggers.take_questions();
    let by_name = [&units, &templates, &enabled, &opposed, &sockets];
    let any = by_name.iter().any(|names| !names.is_empty()) || !queue.is_empty();
    let Some(systemd) = systemd.filter(|_| any) else {
        return Ok(false);
    };
    let described = systemd.describe(&Vec::from_iter(units.iter().map(UnitName::as_str)))?;
    system.units.known.extend(units.into_iter().zip(described));
    for name in templates {
        let instances = systemd.instances(&name)?;
        system.instances.known.insert(name, instances);
    }
    for name in enabled {
        let is_enabled = systemd.is_enabled(&name)?;
        system.enabled.known.insert(name, is_enabled);
    }
    for name in opposed {
        let rivals = systemd.related(name.as_str(), &["Conflicts", "ConflictedBy"])?;
        let is_opposed = rivals.iter().any(|(_, rival)| !rival.stays_down());
        system.opposed.known.insert(name, is_opposed);
    }
    for name in sockets {
        let triggers = systemd.triggers(&name)?;
        system.triggers.known.insert(name, triggers);
    }
    for () in queue {
        system.queue.known.insert((), systemd.queue(true)?);
    }
    Ok(true)
}

/// Forgets what executing `plan` has outdated.
///
/// What was written is taken to be there. Reading it back could only start a fight, within one
/// pass, with a program that keeps changing it.
pub fn catch_up(observed: &mut Observed, host: &Host, plan: &Plan, results: &Results) {
    if results.files_left.is_some() {
        (observed.files, observed.listings, observed.downloads) = Default::default();
    } else {
        for action in &plan.files {
            let laid = Ok(action.target().clone());
            observed.files.known.insert(action.path.clone(), laid);
        }
    }
    if !results.runs.is_empty() {
        (observed.files, observed.listings) = Default::default();
    }
    if !plan.files.is_empty() || !plan.runs.is_empty() {
        (observed.users, observed.groups) = Default::default();
        observed.being_written = Default::default();
    }
    let Some(system) = &mut observed.system else {
        return;
    };
    if !plan.files.is_empty() || results.reloaded {
        list_unit_dirs(system, &host.layout);
        (system.units, system.instances, system.enabled) = Default::default();
        system.triggers = Default::default();
        system.mounted = Default::default();
    }
    if !plan.services.cancel.is_empty() {
        system.units = Default::default();
    }
    if !results.modules_loaded.is_empty() {
        (system.sysctls, system.sysctl_matches) = Default::default();
    }
    for (key, set) in &results.sysctls {
        match set {
            Some((_, spelled)) => drop(system.sysctls.known.insert(key.clone(), spelled.clone())),
            // A restore may have written its twin, and a rollback may want either again.
            None => system.sysctls = Default::default(),
        }
    }
}
