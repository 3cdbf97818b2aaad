//! `bootunit check`: validates Unit files, with no node and no cluster.

use super::output;
use crate::store::local::Local;
use crate::unit::slips;
use anyhow::Result;
use std::path::PathBuf;

pub fn run(paths: &[PathBuf]) -> Result<bool> {
    let mut sound = true;
    for path in paths {
        let mut local = Local::default();
        local.read_argument(path);
        local.notes.iter().for_each(|note| log::info!("{note}"));
        let mut errors: Vec<_> = local.broken.into_iter().map(|(_, error)| error).collect();
        if errors.is_empty() && local.units.is_empty() {
            log::warn!("{}: holds no Unit", path.display());
        }
        let mut passed = String::new();
        for (name, unit) in &local.units {
            match unit.manifest.spec.parse() {
                Ok(spec) => {
                    spec.warnings()
                        .chain(slips::of(&spec))
                        .for_each(|warning| log::warn!("Unit {name}: {warning}"));
                    passed += &format!("{name}: ok\n");
                }
                Err(error) => errors.push(format!("{}: Unit {name}: {error:#}", unit.place())),
            }
        }
        output::print(&passed)?;
        errors.iter().for_each(|error| log::error!("{error}"));
        sound &= errors.is_empty();
    }
    Ok(sound)
}
