//! Finds the cgroup driver of the container runtime that kubelet uses, since the two have to agree.
//!
//! The answer is needed before the runtime starts, and before it restarts with a new config. So it
//! comes from the files that the runtime is about to read.

mod containerd;

use super::command_line::CommandLine;
use super::configs;
use super::runtime::{CRIO_CONFIG, CRIO_DROP_INS, DOCKER_CONFIG, Kind};
use crate::config::Layout;
use crate::deadline::Deadline;
use std::path::{Path, PathBuf};

/// How deep CRI-O's drop-ins are looked for. Without a limit, a link to a parent would never end.
const MOST_LEVELS: u32 = 4;

/// `systemd` or `cgroupfs`. `unified` says that the node has cgroup v2.
pub fn cgroup_driver(layout: &Layout, unified: bool, deadline: Deadline) -> &'static str {
    let is_systemd = match Kind::expected(layout) {
        Some(Kind::Containerd) => containerd::uses_systemd(layout, deadline),
        Some(Kind::Crio) => crio_uses_systemd(layout),
        Some(Kind::Docker) => docker_uses_systemd(layout, unified),
        None => unified,
    };
    if is_systemd { "systemd" } else { "cgroupfs" }
}

/// Docker's default is systemd on cgroup v2 only.
fn docker_uses_systemd(layout: &Layout, unified: bool) -> bool {
    let dockerd = CommandLine::of(layout, "docker.service");
    let path = dockerd.value(&["config-file"]).unwrap_or(DOCKER_CONFIG);
    let config = configs::json(layout, Path::new(path)).unwrap_or_default();
    let configured = config["exec-opts"].as_array().into_iter().flatten();
    let options = configured.filter_map(|option| option.as_str());
    let mut drivers = options
        .chain(dockerd.values(&["exec-opt"]))
        .filter_map(|option| {
            let (key, driver) = option.split_once('=')?;
            key.trim()
                .eq_ignore_ascii_case("native.cgroupdriver")
                .then_some(driver.trim())
        });
    drivers
        .next_back()
        .map_or(unified, |driver| driver == "systemd")
}

/// CRI-O's default is systemd. Its drop-ins override its config, and its flag overrides both.
fn crio_uses_systemd(layout: &Layout) -> bool {
    let crio = CommandLine::of(layout, "crio.service");
    let setting = |flags, variable| crio.value(flags).or_else(|| crio.variable(variable));
    if let Some(manager) = setting(&["cgroup-manager"], "CONTAINER_CGROUP_MANAGER") {
        return manager != "cgroupfs";
    }
    let config = setting(&["config", "c"], "CONTAINER_CONFIG").unwrap_or(CRIO_CONFIG);
    let drop_ins = setting(&["config-dir", "d"], "CONTAINER_CONFIG_DIR").unwrap_or(CRIO_DROP_INS);
    let mut paths = vec![PathBuf::from(config)];
    paths.extend(files_below(layout, Path::new(drop_ins), MOST_LEVELS));
    let is_systemd = paths.iter().rev().find_map(|path| {
        let config = configs::toml(layout, path)?;
        let manager = config.get("crio")?.get("runtime")?.get("cgroup_manager")?;
        Some(manager.as_str()? != "cgroupfs")
    });
    is_systemd.unwrap_or(true)
}

/// In CRI-O's order. It takes a file of any name.
fn files_below(layout: &Layout, dir: &Path, levels: u32) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in configs::list(layout, dir) {
        if !layout.inside(&path).is_dir() {
            found.push(path);
        } else if levels > 0 {
            found.extend(files_below(layout, &path, levels - 1));
        }
    }
    found
}
