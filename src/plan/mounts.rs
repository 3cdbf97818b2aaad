//! Plans the mounts of the Units' lines in `/etc/fstab`.

use super::action::Action;
use super::observed::{Context, System};
use super::select::Choices;
use crate::state::ledger::{Body, Version};
use crate::state::service::PendingAction;
use crate::unit::early::Kind;
use crate::unit::fstab::{self, Mount};
use crate::unit::{OnChange, UnitName};
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

type Table = BTreeMap<UnitName, Vec<Mount>>;

pub fn is_fstab(path: &Path) -> bool {
    Kind::of(path) == Some(Kind::Fstab)
}

/// The lines of a version of the file, by their systemd units.
fn table(version: &Version) -> Table {
    let text = String::from_utf8_lossy(version.bytes().unwrap_or_default());
    let mut table = Table::new();
    for mount in fstab::parse(&text).flatten() {
        table.entry(mount.name.clone()).or_default().push(mount);
    }
    table
}

/// Refuses a new line that systemd would pass over, or for which it would stop the next boot.
/// Trying that one would take systemd's 90 s, and a reboot in that time would be the node's last.
pub fn check(found: &Version, target: &Version, context: Context) -> Result<()> {
    let Some(system) = &context.observed.system else {
        return Ok(());
    };
    // A boot may be yet to find its devices, and a container has none.
    let has_devices = !context.occasion.is_boot() && !system.is_container;
    let before = table(found);
    for (name, lines) in table(target) {
        let is_new = |line: &&Mount| before.get(&name).is_none_or(|it| !it.contains(line));
        for line in lines.iter().filter(is_new) {
            let point = line.point.display();
            ensure!(lines.len() == 1, "it has another line for {point}");
            if let Some(device) = line.vital_device().filter(|_| has_devices) {
                ensure!(
                    !is_missing(device, context),
                    "{} does not exist, so the next boot would end in emergency mode; if it comes \
                     later, add the option nofail",
                    device.display()
                );
            }
        }
    }
    Ok(())
}

fn is_missing(device: &Path, context: Context) -> bool {
    let found = context.observed.files.get(device);
    matches!(found, Some(Ok(found)) if found.shape.body == Body::Absent)
}

/// Asks for each Unit's mounts, and for what `changes` does to the lines that are or were ours.
///
/// A stop comes once systemd has read the file, and not before as for a service. Until then
/// `local-fs.target` requires the mount, and would stop with it.
pub fn plan(
    actions: &mut BTreeMap<UnitName, PendingAction>,
    changes: &[&Action],
    choices: &Choices,
    system: &System,
    context: Context,
) {
    let records = &context.state.boot.units;
    let mut wanted = BTreeSet::new();
    for (unit, choice) in &choices.units {
        let record = records.get(unit).filter(|_| !choice.is_fresh());
        for name in choice.taken().iter().flat_map(|it| it.early.mount_names()) {
            wanted.insert(name);
            if record.is_none_or(|it| !it.role.mounts.contains(name)) {
                let action = actions.entry(name.clone()).or_default();
                action.merge(PendingAction::start());
                action.stop = false;
            }
        }
    }
    let former = BTreeSet::from_iter(records.values().flat_map(|it| &it.role.mounts));
    let ours = BTreeSet::from_iter(wanted.union(&former).copied());
    for action in changes.iter().filter(|it| it.path.ends_with("fstab")) {
        let [before, after] = [&action.before, action.target()].map(table);
        for name in &ours {
            let [before, after] =
                [&before, &after].map(|it| it.get(*name).and_then(|it| it.first()));
            if before == after {
                continue;
            }
            let action = actions.entry((*name).clone()).or_default();
            action.retry = false;
            match (before, after) {
                // The node's own unit file, as for /tmp, is in force again.
                (_, None) if system.dirs_with(name.as_str()).next().is_some() => {
                    action.refresh(OnChange::Reload);
                }
                (_, None) => *action = PendingAction::stop(),
                (Some(before), Some(after))
                    if before.source != after.source || before.filesystem != after.filesystem =>
                {
                    action.refresh(OnChange::Restart);
                }
                // To unmount would lose what a tmpfs holds.
                _ => action.refresh(OnChange::Reload),
            }
        }
    }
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
            name.mount_point().is_some()
                && (choice.is_fresh() || service.is_some_and(|it| !it.is_ready()))
                && !system.units.get(*name).is_some_and(|it| it.is_active())
        };
        let name = choice.taken()?.early.mount_names().find(is_awaited)?;
        Some((unit.clone(), name.clone()))
    })
}
