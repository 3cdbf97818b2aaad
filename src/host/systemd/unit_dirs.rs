//! Lists systemd's unit directories.

use crate::{
    config::Layout,
    plan::observed::System,
    unit::{GATE_DROP_IN, Scope},
};
use std::{collections::BTreeSet, path::Path};

/// Started by whoever provisions the node, never by bootunit.
const RUNTIMES: [&str; 5] = ["containerd", "docker", "crio", "cri-docker", "cri-dockerd"];

/// Where generators leave their units and aliases, beside the unit directory in `/run`.
const GENERATED: [&str; 3] = ["generator.early", "generator", "generator.late"];

/// Brings what `system` knows of them up to date.
pub fn list_unit_dirs(system: &mut System, layout: &Layout) {
    system.unit_dirs.clear();
    for spelled in layout.systemd_dirs() {
        let dir = spelled.canonicalize().unwrap_or_else(|_| spelled.clone());
        let known = system.unit_dirs.iter().position(|(known, _)| *known == dir);
        system
            .unit_dir_ranks
            .insert(spelled, known.unwrap_or(system.unit_dirs.len()));
        system
            .unit_dirs
            .extend(known.is_none().then(|| (dir.clone(), names_in(&dir))));
    }
    let generated = GENERATED.map(|name| layout.systemd_run_dir().with_file_name(name));
    system.generated = generated.iter().flat_map(|dir| names_in(dir)).collect();
    if layout.scope == Scope::System {
        let gated = system.unit_dirs.iter().flat_map(|(dir, names)| {
            let is_gated =
                |name: &&String| name.ends_with(".d") && dir.join(name).join(GATE_DROP_IN).exists();
            names
                .iter()
                .filter(is_gated)
                .filter_map(|name| name.strip_suffix(".d"))
        });
        system.gated = gated
            .chain(["kubelet.service"])
            .map(str::to_owned)
            .collect();
        let runtimes = RUNTIMES.map(|stem| format!("{stem}.service"));
        system.protected = system.gated.iter().cloned().chain(runtimes).collect();
    }
}

fn names_in(dir: &Path) -> BTreeSet<String> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}
