//! The local Units of an image, checked here because a mistake in an ISO is slow to mend.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use log::{info, warn};

use super::{ImageTree, input};
use crate::store::local::unit_files;
use crate::unit::{
    MAX_FILE_BYTES, Scope, check_limits, digest, is_unit_file_name, lints, parse_file,
};

const UNITS_DIR: &str = "usr/lib/bootunit/units.d";

/// Adds the Unit files that `paths` name, each a file or a directory of them.
pub fn add(tree: &mut ImageTree, paths: &[PathBuf]) -> Result<()> {
    // A file may be named twice, by itself and by its directory.
    let mut contents = BTreeSet::new();
    let mut file_names = BTreeSet::new();
    let mut origins = BTreeMap::new();
    let mut total = 0;
    for path in paths {
        let mut holds_a_unit = false;
        let files = if path.is_dir() {
            unit_files(path).with_context(|| path.display().to_string())?
        } else {
            vec![path.clone()]
        };
        for file in files {
            let bytes = input::head(&file, MAX_FILE_BYTES + 1)?;
            let names = check(&file, &bytes).with_context(|| file.display().to_string())?;
            holds_a_unit |= !names.is_empty();
            // What holds no Unit may well hold a Secret, and has no use on a node.
            if names.is_empty() || !contents.insert(digest(&[&bytes])) {
                continue;
            }
            for name in names {
                if let Some(other) = origins.insert(name.clone(), file.clone()) {
                    let other = other.display();
                    let file = file.display();
                    bail!("Unit {name} is in {other} and again in {file}; keep one");
                }
            }
            total += bytes.len() as u64;
            check_limits(origins.len(), total)?;
            let name = free_name(&file, &mut file_names);
            // A Unit's inline content may be meant for root alone.
            tree.file(&format!("{UNITS_DIR}/{name}"), 0o600, bytes);
        }
        ensure!(holds_a_unit, "--units {} holds no Unit", path.display());
    }
    Ok(())
}

/// The names of the file's Units, all of which are valid.
fn check(file: &Path, bytes: &[u8]) -> Result<Vec<String>> {
    let file = file.display();
    let parsed = parse_file(bytes)?;
    ensure!(parsed.errors.is_empty(), parsed.errors.join("\n"));
    for note in &parsed.notes {
        info!("{file}: {note}");
    }
    if !parsed.notes.is_empty() && !parsed.units.is_empty() {
        warn!("{file} is baked whole, with its objects of other kinds");
    }
    let mut names = Vec::new();
    for (line, unit) in parsed.units {
        let name = unit.name;
        let spec = unit.spec.parse();
        let spec = spec.with_context(|| format!("line {line}: Unit {name}"))?;
        for warning in spec.warnings().chain(lints::of(&spec)) {
            warn!("Unit {name}: {warning}");
        }
        if spec.scope == Scope::User {
            warn!("Unit {name} has scope User, and no user's bootunit reads the image's Units");
        }
        names.push(name);
    }
    Ok(names)
}

/// The file's own name, changed where a node would skip it or another file has it.
fn free_name(file: &Path, taken: &mut BTreeSet<String>) -> String {
    let own = file.file_name().unwrap_or_default().to_string_lossy();
    let mut name = own.replace(char::is_control, "_");
    if !is_unit_file_name(&name) {
        name = format!("{}.yaml", name.trim_start_matches(['.', '#']));
    }
    let own = name.clone();
    let mut number = 1;
    // `--dir` may be on a filesystem that ignores case, as macOS's does.
    while !is_unit_file_name(&name) || !taken.insert(name.to_lowercase()) {
        number += 1;
        name = format!("{number}-{own}");
    }
    name
}
