//! Decides whether systemd has to reload, which takes longer than all else in a small pass.
//!
//! systemd reads a unit's file when it first needs the unit. So a file for a name that it has
//! never heard of needs no reload, and on a root that is new at each boot that is the usual case.

use super::survey::{Action, Survey};
use crate::{
    config::Layout,
    host::{systemctl::Systemd, tree::split},
    plan::{boot::Boot, ledger::Body},
    unit::UnitName,
};
use anyhow::Result;
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

/// Where generators leave their units and aliases, beside the unit directory in `/run`.
const GENERATED: [&str; 3] = ["generator.early", "generator", "generator.late"];

/// Notes what the survey's writes mean to systemd. `dirs` are its unit directories.
pub fn record(boot: &mut Boot, layout: &Layout, dirs: &[PathBuf], survey: &Survey) {
    let concerns_systemd = |path: &Path| {
        dirs.iter().any(|dir| path.starts_with(dir))
            || path.to_string_lossy().contains("/systemd/system.conf")
    };
    let generated = GENERATED.map(|name| layout.systemd_run_dir().with_file_name(name));
    // Another file of the name may be an alias, whose unit is in memory under its true name.
    let is_unique = |name: &UnitName| {
        let mut files = dirs.iter().chain(&generated);
        files.all(|dir| dir.join(name.as_str()).symlink_metadata().is_err())
    };
    for action in &survey.actions {
        if !boot.reload && action.writes() && concerns_systemd(&action.path) {
            match defined_by(action, dirs).filter(is_unique) {
                Some(name) => drop(boot.new_units.insert(name)),
                None => boot.reload = true,
            }
        }
    }
}

/// The unit whose file `action` writes. Templates and instances stand for other names too.
fn defined_by(action: &Action, dirs: &[PathBuf]) -> Option<UnitName> {
    let (dir, name) = split(&action.path);
    let name = name.to_str().filter(|name| !name.contains('@'))?;
    let is_file = matches!(action.target().shape.body, Body::File(_));
    (is_file && dirs.iter().any(|known| known == dir))
        .then(|| name.to_owned().try_into().ok())
        .flatten()
}

/// A unit that another names is in memory even with no file, and stays so until a reload.
pub fn is_needed(boot: &Boot, systemd: Systemd) -> Result<bool> {
    let names: Vec<_> = boot.new_units.iter().map(UnitName::to_string).collect();
    Ok(boot.reload || !systemd.list(&names)?.is_empty())
}

/// Reloads systemd if that is needed. Returns the units that are known not to be in its memory.
pub fn settle(boot: &mut Boot, systemd: Systemd) -> Result<BTreeSet<UnitName>> {
    if is_needed(boot, systemd)? {
        systemd.reload()?;
        boot.reload = false;
        boot.new_units.clear();
    }
    Ok(std::mem::take(&mut boot.new_units))
}
