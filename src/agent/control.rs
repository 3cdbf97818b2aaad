//! `disable`, `enable` and `reset`.

use super::apply::Runner;
use crate::config::Settings;
use crate::host::files::overlay;
use crate::plan::desired::Trigger;
use crate::store::node::{NodeStore, lock};
use crate::unit::{Report, WATCHER};
use anyhow::{Context, Result, ensure};

/// Takes a Unit off this node, or lets it back on, and applies that at once.
pub fn set_disabled(settings: &Settings, name: &str, disabled: bool) -> Result<Report> {
    ensure!(
        disabled || !settings.disabled.iter().any(|other| other == name),
        "{name} is disabled by bootunit.disable= on the kernel command line"
    );
    let mut runner = Runner::start(settings, Trigger::Command);
    let mut store = NodeStore::new(settings);
    let held = lock(settings, runner.budget.work)?;
    let mut names = store.disabled(true);
    let changed = match disabled {
        true => names.insert(name.to_owned()),
        false => names.remove(name),
    };
    if changed {
        store.save_disabled(&names)?;
    }
    if !disabled {
        let mut cache = store.load(&runner.host, true)?.cache;
        let history = cache.units.get_mut(name);
        if history.is_some_and(|it| it.rejected.take_if(|it| it.is_final).is_some()) {
            store.save_cache(&cache)?;
        }
    }
    drop(held);
    if settings.off {
        log::warn!(
            "bootunit.off is on the kernel command line, so this takes effect at the next boot"
        );
        return Ok(Report::default());
    }
    if !disabled {
        // The cache may still have the revision that the Unit was disabled for.
        runner.pull()?;
    }
    let mut report = runner.settle()?.into_report();
    let error = report.source_error.as_ref().filter(|_| !disabled);
    report.source_error = error.map(|error| format!("{error}; {name} is as it was last seen"));
    report.units.retain(|unit| unit.name == name);
    if report.units.is_empty() {
        log::warn!("this node has no Unit {name} now");
    }
    Ok(report)
}

/// Takes back everything that bootunit did, and forgets it. What can't be restored stays on record.
pub fn reset(settings: &Settings) -> Result<Report> {
    let mut runner = Runner::start(settings, Trigger::Reset);
    let (layout, deadline) = (&settings.layout, runner.budget.work);
    if let Some(systemd) = runner.host.systemd(deadline)
        && systemd.invocation(WATCHER).is_some()
    {
        log::info!("stopping {WATCHER}, which would apply everything again");
        let job = systemd.request("StopUnit", WATCHER)?;
        systemd.listen(deadline, |heard| heard.results.contains_key(&job));
    }
    let mut report = runner.settle()?.into_report();
    let _lock = lock(settings, deadline)?;
    let mut store = NodeStore::new(settings);
    let mut state = store.load(&runner.host, true)?;
    state.ledger = store.load_ledger();
    store.remove(&state)?;
    let [.., given] = layout.units_dirs();
    if given.exists() {
        std::fs::remove_dir_all(&given)
            .with_context(|| format!("cannot remove {}", given.display()))?;
    }
    for path in state.ledger.parked.keys() {
        log::warn!(
            "{} is on a disk that is read-only or not mounted; run `bootunit reset` again once it can be written",
            path.display()
        );
    }
    if state.ledger.files.is_empty() {
        overlay::remove_all(&layout.run_dir())?;
    } else if !report.failed() {
        let error = "some files are yet to be taken back; run `bootunit reset` again";
        report.errors.push(error.to_owned());
    }
    Ok(report)
}
