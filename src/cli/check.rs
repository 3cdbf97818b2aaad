//! `bootunit check`: validates Unit files, with no node and no cluster.

use super::output;
use crate::store::local::Local;
use crate::unit::{Spec, slips};
use anyhow::Result;
use std::path::PathBuf;
use std::sync::Arc;

/// With `strict`, a warning fails the check too.
pub fn run(paths: &[PathBuf], strict: bool) -> Result<bool> {
    let mut sound = true;
    for path in paths {
        let mut local = Local::default();
        local.read_argument(path);
        local.notes.iter().for_each(|note| log::info!("{note}"));
        let mut errors: Vec<_> = local.broken.into_iter().map(|(_, error)| error).collect();
        let (mut passed, mut warnings) = (Vec::new(), Vec::new());
        if errors.is_empty() && local.units.is_empty() {
            warnings.push(format!("{}: holds no Unit", path.display()));
        }
        for (name, unit) in &local.units {
            match unit.manifest.spec.parse() {
                Ok(spec) => {
                    let found = spec.warnings().chain(slips::of(&spec));
                    let found = found.chain(unit.manifest.size_warning());
                    warnings.extend(found.map(|warning| format!("Unit {name}: {warning}")));
                    passed.push((name, spec));
                }
                Err(error) => errors.push(format!("{}: Unit {name}: {error:#}", unit.place())),
            }
        }
        warnings.extend(ask_systemd(&passed));
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        output::print(&String::from_iter(
            passed.iter().map(|(name, _)| format!("{name}: ok\n")),
        ))?;
        errors.iter().for_each(|error| log::error!("{error}"));
        sound &= errors.is_empty() && (warnings.is_empty() || !strict);
    }
    Ok(sound)
}

#[cfg(target_os = "linux")]
fn ask_systemd(units: &[(&String, Arc<Spec>)]) -> Vec<String> {
    let (mut places, mut files) = (Vec::new(), Vec::new());
    for (name, spec) in units {
        for file in &spec.files {
            if let Some(unit_file) = file.as_unit_file() {
                places.push(format!("Unit {name}: {}", file.path.display()));
                files.push(unit_file);
            }
        }
    }
    match crate::host::systemd::analyze::complaints(&files) {
        Ok(found) => {
            let placed = |(index, said)| Some(format!("{}: {said}", places.get::<usize>(index)?));
            found.into_iter().filter_map(placed).collect()
        }
        Err(error) => vec![format!("the systemd units were not checked: {error:#}")],
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_systemd(_: &[(&String, Arc<Spec>)]) -> Vec<String> {
    Vec::new()
}
