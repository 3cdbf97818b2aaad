//! `bootunit check`: validates Unit files, with no node and no cluster.

use super::output;
use crate::plan::report::forecast::{entangled, forecast};
use crate::store::local::Local;
use crate::unit::{Labels, Manifest, NodeFacts, Scope, Snapshot, Spec, lints};
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// With `strict`, a warning fails the check too.
pub fn run(paths: &[PathBuf], strict: bool) -> Result<bool> {
    let mut findings = Findings::default();
    // The Units of one directory are taken to be for one cluster, and so are those of all the files.
    let mut of_files = Vec::new();
    for path in paths {
        let mut has_any = false;
        for place in with_directories_below(path) {
            let mut local = Local::default();
            local.read_argument(&place);
            has_any |= !local.units.is_empty() || !local.broken.is_empty();
            let valid = findings.check(local)?;
            if place.is_dir() {
                findings.warn(clashes(valid));
            } else {
                of_files.extend(valid);
            }
        }
        findings.warn((!has_any).then(|| format!("{}: holds no Unit", path.display())));
    }
    findings.warn(clashes(of_files));
    let has_failed = findings.has_errors || (strict && findings.has_warnings);
    Ok(!has_failed)
}

/// It enters no hidden directory, and follows no link. One that can't be listed fails when it is read.
fn with_directories_below(path: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut open = vec![path.to_owned()];
    while let Some(dir) = open.pop() {
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if !is_hidden && entry.file_type().is_ok_and(|it| it.is_dir()) {
                open.push(entry.path());
            }
        }
        found.push(dir);
    }
    found.sort();
    found
}

#[derive(Default)]
struct Findings {
    has_errors: bool,
    has_warnings: bool,
}

impl Findings {
    fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            log::warn!("{warning}");
            self.has_warnings = true;
        }
    }

    /// Returns the valid Units.
    fn check(&mut self, local: Local) -> Result<Vec<Manifest>> {
        local.notes().for_each(|note| log::info!("{note}"));
        let mut errors: Vec<_> = local.broken.into_iter().map(|(_, error)| error).collect();
        let mut passed = Vec::new();
        for (name, unit) in &local.units {
            match unit.manifest.spec.parse() {
                Ok(spec) => {
                    let found = spec.warnings().chain(lints::of(&spec));
                    let found = found.chain(unit.manifest.size_warning());
                    self.warn(found.map(|warning| format!("Unit {name}: {warning}")));
                    passed.push((name, spec));
                }
                Err(error) => errors.push(format!("{}: Unit {name}: {error:#}", unit.place())),
            }
        }
        self.warn(ask_systemd(&passed));
        output::print(&String::from_iter(
            passed.iter().map(|(name, _)| format!("{name}: ok\n")),
        ))?;
        errors.iter().for_each(|error| log::error!("{error}"));
        self.has_errors |= !errors.is_empty();
        let valid = passed.iter().filter_map(|(name, _)| local.units.get(*name));
        Ok(valid.map(|it| it.manifest.clone()).collect())
    }
}

/// Of the Units that every node takes, those that can't be laid beside the others.
fn clashes(mut units: Vec<Manifest>) -> Vec<String> {
    let specs = units
        .iter()
        .filter_map(|it| Some((it.name.as_str(), it.spec.parse().ok()?)));
    let specs = Vec::from_iter(specs.filter(|(_, spec)| spec.selector.is_empty()));
    let specs = Vec::from_iter(specs.iter().map(|(name, spec)| (*name, &**spec)));
    let names = entangled(&specs, |_| true);
    units.retain(|unit| names.contains(&unit.name));
    let node = NodeFacts {
        name: "any",
        labels: &Labels::new(),
        addresses: &BTreeMap::new(),
    };
    let cluster = |units: &[Manifest]| Snapshot {
        node: node.name.to_owned(),
        units: units.iter().map(Manifest::released).collect(),
        ..Snapshot::default()
    };
    let failures = |units: &[Manifest]| {
        let forecasts = forecast(&Snapshot::default(), &cluster(units), Scope::System, node);
        BTreeMap::from_iter(
            forecasts
                .into_iter()
                .filter_map(|(name, it)| Some((name, it.failure?))),
        )
    };
    let mut together = failures(&units);
    // What fails alone too only lacks a value here.
    units.retain(|unit| together.contains_key(&unit.name));
    for unit in units.chunks(1) {
        for name in failures(unit).keys() {
            together.remove(name);
        }
    }
    let warning = |(name, cause)| format!("Unit {name} would fail on every node: {cause}");
    together.into_iter().map(warning).collect()
}

#[cfg(target_os = "linux")]
fn ask_systemd(units: &[(&String, Arc<Spec>)]) -> Vec<String> {
    let mut places = Vec::new();
    let mut files = Vec::new();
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
