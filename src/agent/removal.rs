//! Takes bootunit itself off a node that is running.

use super::{apply::Budget, control};
use crate::bake;
use crate::config::Settings;
use crate::host::systemd::Systemd;
use crate::store::node::NodeStore;
use crate::unit::OWN_SERVICES;
use anyhow::{Result, ensure};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Whether `dir` is the root of the system that systemd is running, and no chroot or other tree.
pub fn is_running_root(dir: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let root = identity(Path::new("/proc/1/root"));
    root.is_some()
        && root == identity(dir)
        && root == identity(Path::new("/"))
        && Path::new("/run/systemd/system").exists()
}

/// Returns what to tell the user. After a failure the program and its config are still there.
pub fn remove(settings: &Settings) -> Result<String> {
    let root = Path::new("/");
    // These go first. Taking a Unit back may restart kubelet or the runtime, which would start
    // them, and they would lay the Unit again.
    bake::remove_services(root)?;
    stop_own_services(settings)?;

    let report = control::reset(settings)?;
    let units = report.units.iter().filter(|it| it.phase.is_failure());
    let mut problems = Vec::from_iter(units.map(|it| format!("Unit {}: {}", it.name, it.message)));
    problems.extend(report.errors);
    let parked = NodeStore::new(settings).load_ledger().parked.into_keys();
    problems.extend(parked.map(|path| format!("{} cannot be written", path.display())));
    ensure!(
        problems.is_empty(),
        "bootunit is stopped, but has not taken everything back: {}; mend that, and run this again",
        problems.join("; ")
    );
    bake::remove(root)
}

fn stop_own_services(settings: &Settings) -> Result<()> {
    let budget = Budget::start(settings.deadline);
    let Some(mut systemd) = Systemd::of(&settings.layout, budget.work) else {
        return Ok(());
    };
    systemd.reload()?;
    systemd.stop_and_forget(&OWN_SERVICES)
}
