//! Lists systemd's unit directories.

use crate::config::Layout;
use crate::host::files::tree::dir_entries;
use crate::plan::observed::System;
use crate::unit::{GATE_DROP_IN, RUNTIMES, Scope};
use std::collections::BTreeSet;
use std::path::Path;

/// Started by whoever provisions the node, never by bootunit.
/// Where generators leave their units and aliases, beside the unit directory in `/run`.
const GENERATED: [&str; 3] = ["generator.early", "generator", "generator.late"];

/// Brings what `system` knows of them up to date.
pub fn list_unit_dirs(system: &mut System, layout: &Layout) {
    system.unit_dirs.clear();
    for spelled in layout.systemd_dirs() {
        let dir = spelled.canonicalize().unwrap_or_else(|_| spelled.clone());
        let known = system.unit_dirs.iter().position(|(known, _)| *known == dir);
        let rank = known.unwrap_or(system.unit_dirs.len());
        system.unit_dir_ranks.insert(spelled, rank);
        if known.is_none() {
            system.unit_dirs.push((dir.clone(), names_in(&dir)));
        }
    }
    let generated = GENERATED.map(|name| layout.systemd_run_dir().with_file_name(name));
    system.generated = generated.iter().flat_map(|dir| names_in(dir)).collect();
    if layout.scope == Scope::System {
        system.gated = BTreeSet::from(["kubelet.service".to_owned()]);
        for (dir, names) in &system.unit_dirs {
            for name in names {
                if let Some(unit) = name.strip_suffix(".d")
                    && dir.join(name).join(GATE_DROP_IN).exists()
                {
                    system.gated.insert(unit.to_owned());
                }
            }
        }
        let runtimes = RUNTIMES.map(|stem| format!("{stem}.service"));
        system.protected = system.gated.iter().cloned().chain(runtimes).collect();
    }
}

fn names_in(dir: &Path) -> BTreeSet<String> {
    let names = dir_entries(dir).map(|entry| entry.file_name());
    names.filter_map(|name| name.into_string().ok()).collect()
}
