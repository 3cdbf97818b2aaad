//! Plans the mounts of the Units' lines in `/etc/fstab`.

use super::early::mounts_in;
use crate::plan::files::action::Action;
use crate::plan::files::claim::{Claim, Wanted};
use crate::plan::files::merge::BadPart;
use crate::plan::observed::{Context, Observed, System};
use crate::plan::revisions::select::{Candidate, Choices};
use crate::state::ledger::{Body, Content, Version};
use crate::state::service::{PendingAction, Service};
use crate::state::systemd::Verb;
use crate::unit::early::{Kind, Program};
use crate::unit::fstab::Mount;
use crate::unit::{OnChange, UnitName};
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

type Table = BTreeMap<UnitName, Vec<Mount>>;

pub fn is_fstab(path: &Path) -> bool {
    Kind::of(path) == Some(Kind::Fstab)
}

/// The lines of some content, by their systemd units.
fn table(content: Option<&Content>, observed: &Observed) -> Table {
    let bytes = content
        .and_then(|it| observed.bytes(it).ok())
        .unwrap_or_default();
    let mut table = Table::new();
    for mount in mounts_in(&String::from_utf8_lossy(&bytes), observed).flatten() {
        table.entry(mount.name.clone()).or_default().push(mount);
    }
    table
}

/// Refuses the first of `claims` that brings a line which is known not to work. Those of the Units
/// that are left as they are don't count.
pub fn check(
    claims: &[Claim],
    [found, target]: [&Version; 2],
    choices: &Choices,
    context: Context,
) -> Result<()> {
    let observed = context.observed;
    let Some(system) = observed
        .system
        .as_ref()
        .filter(|_| found.shape.body != target.shape.body)
    else {
        return Ok(());
    };
    let [before, after] = [found, target].map(|it| table(it.content.as_ref(), observed));
    // A boot may be yet to find its devices, and a container has none.
    let has_devices = !context.pass.is_boot() && !system.is_container;
    let check_line = |line: &Mount| {
        let earlier = before.get(&line.name).map_or(&[][..], Vec::as_slice);
        if earlier.contains(line) {
            return Ok(());
        }
        let is_first = after.get(&line.name).and_then(|it| it.first()) == Some(line);
        ensure!(is_first, "it has another line for {}", line.point.display());
        if line.is_started() && earlier.iter().all(|it| it.source != line.source) {
            check_point(&line.point, observed)?;
        }
        if let Some(device) = line.awaited_device().filter(|_| has_devices) {
            let found = observed.files.get(device);
            ensure!(
                !matches!(found, Some(Ok(found)) if found.shape.body == Body::Absent),
                "{} does not exist; if it comes within systemd's timeout, add the option nofail",
                device.display()
            );
        }
        Ok(())
    };
    for (index, claim) in claims.iter().enumerate() {
        if let Wanted::Content(content) = &claim.wanted
            && !choices.is_frozen(&claim.unit)
        {
            let lines = table(Some(content), observed);
            let checked = lines.values().flatten().try_for_each(check_line);
            checked.map_err(|cause| BadPart { index, cause })?;
        }
    }
    Ok(())
}

/// Refuses a new mount behind which bootunit would forget all that it has laid.
pub fn check_point(point: &Path, observed: &Observed) -> Result<()> {
    let mut own = observed.own_paths.iter();
    let hidden = own
        .find(|own| own.starts_with(point))
        .map(|it| it.display());
    let point = point.display();
    hidden.map_or(Ok(()), |own| {
        anyhow::bail!("a mount on {point} would hide bootunit's own {own}")
    })
}

/// Asks for each Unit's mounts, and for what `changes` does to the lines that are or were ours.
/// Returns the mounts that are mounted anew.
///
/// A stop comes once systemd has read the file, and not before as for a service. Until then any
/// service's start would mount it again.
pub fn plan(
    actions: &mut BTreeMap<UnitName, PendingAction>,
    changes: &[&Action],
    choices: &Choices,
    system: &System,
    context: Context,
) -> BTreeSet<UnitName> {
    let boot = &context.state.boot;
    let mut wanted = BTreeSet::new();
    for (unit, choice) in &choices.units {
        let record = boot.units.get(unit).filter(|_| !choice.is_fresh());
        for name in choice.taken().iter().flat_map(|it| it.early.mount_names()) {
            wanted.insert(name);
            if record.is_none_or(|it| !it.role.mounts.contains(name)) {
                let action = actions.entry(name.clone()).or_default();
                action.merge(PendingAction::start());
                action.stop = false;
            }
        }
    }
    let former = BTreeSet::from_iter(boot.units.values().flat_map(|it| &it.role.mounts));
    let mut moved = BTreeSet::new();
    for change in changes.iter().filter(|it| it.path.ends_with("fstab")) {
        let [before, after] = [&change.before, change.target()]
            .map(|it| table(it.content.as_ref(), context.observed));
        for &name in wanted.union(&former) {
            let [before, after] =
                [&before, &after].map(|it| it.get(name)?.first().filter(|it| it.is_started()));
            if before == after {
                continue;
            }
            let is_found = boot.services.get(name).is_some_and(Service::was_found_up);
            let action = actions.entry(name.clone()).or_default();
            action.retry = false;
            match (before, after) {
                (None, Some(line)) => {
                    action.found_up |=
                        !former.contains(name) && system.mounted.get(&line.point) == Some(&true);
                    action.refresh(OnChange::Reload);
                }
                // The node's own unit file, as for /tmp, is in force again.
                (_, None) if system.dirs_with(name.as_str()).next().is_some() => {
                    action.refresh(OnChange::Reload);
                }
                (_, None) if is_found => *action = PendingAction::default(),
                (_, None) => *action = PendingAction::stop(),
                (Some(before), Some(after)) if !is_found && !before.is_of_the_same(after) => {
                    action.refresh(OnChange::Restart);
                    moved.insert(name.clone());
                }
                // To unmount would lose what a tmpfs holds.
                _ => action.refresh(OnChange::Reload),
            }
        }
    }
    moved
}

/// The mount that a Unit's services and `tmpfiles.d` wait for, for each Unit that has one.
pub fn awaited<'a>(
    choices: &'a Choices,
    system: &'a System,
    context: Context<'a>,
) -> impl Iterator<Item = (String, UnitName)> + 'a {
    choices.units.iter().filter_map(move |(unit, choice)| {
        let is_awaited = |name: &&UnitName| {
            let service = context.state.boot.services.get(*name);
            let is_down = || !system.units.get(*name).is_some_and(|it| it.is_active());
            let is_open = choice.is_fresh() || service.is_some_and(|it| !it.is_ready());
            service.is_some_and(is_being_mounted_anew) || (is_open && is_down())
        };
        let mut mounts = mounts_of(choice.taken()?).filter(|it| it.mount_point().is_some());
        Some((unit.clone(), mounts.find(is_awaited)?.clone()))
    })
}

/// Those of its lines, and its own systemd unit if there is something to wait for that.
fn mounts_of(taken: &Candidate) -> impl Iterator<Item = &UnitName> {
    let makes_files = taken
        .early
        .runs
        .iter()
        .any(|it| it.program == Program::Tmpfiles);
    let own = taken
        .spec
        .unit
        .iter()
        .filter(move |it| makes_files && !it.mask);
    taken.early.mount_names().chain(own.map(|it| &it.name))
}

fn is_being_mounted_anew(service: &Service) -> bool {
    let is_due = service
        .pending()
        .is_some_and(|it| it.refresh == Some(OnChange::Restart));
    is_due || service.job().is_some_and(|job| job.verb == Verb::Restart)
}
