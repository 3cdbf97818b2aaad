//! `disable`, `hold`, `enable` and `reset`.

use super::apply::Runner;
use super::required;
use crate::config::Settings;
use crate::host::files::overlay;
use crate::plan::revisions::desired::Trigger;
use crate::state::reason::Wait;
use crate::store::node::{NodeStore, lock};
use crate::unit::{Report, WATCHER};
use anyhow::{Context, Result, ensure};

/// Takes a Unit off this node. If no pass can run now, it still holds kubelet no longer.
pub fn disable(settings: &Settings, name: &str) -> Result<Report> {
    let mut runner = Runner::start(settings, Trigger::Command);
    // The other half is for doing without a pass.
    let patience = runner.budget.work.within(settings.deadline / 2);
    NodeStore::new(settings).set_disabled(name, true, patience)?;
    if is_off(settings) {
        return Ok(Report::default());
    }
    let passed = lock(settings, patience).map(drop);
    match passed.and_then(|()| runner.run_to_end()) {
        Ok(done) => {
            let mut report = only(name, done.into_report());
            report.source_error = None;
            Ok(report)
        }
        Err(error) => {
            required::release(settings, name)?;
            Err(error.context(format!(
                "{name} is disabled and holds kubelet no longer, but its files are yet to be taken back"
            )))
        }
    }
}

/// Leaves a Unit as it is on this node, for the rest of this boot.
pub fn hold(settings: &Settings, name: &str) -> Result<Report> {
    let mut runner = Runner::start(settings, Trigger::Command);
    let mut store = NodeStore::new(settings);
    let locked = lock(settings, runner.budget.work)?;
    let mut state = store.load(&runner.host, true)?;
    let record = state.boot.units.get(name);
    let record = record.with_context(|| {
        format!("this node has no Unit {name}; `bootunit status` lists those that it has")
    })?;
    ensure!(
        record.wait != Some(Wait::Disabled),
        "{name} is disabled, so there is nothing to hold"
    );
    state.boot.held.insert(name.to_owned());
    store.save_boot(&state.boot)?;
    let mut ledger = store.load_ledger();
    for entry in ledger.files.values_mut() {
        entry.was_held |= entry.owners.iter().any(|owner| owner == name);
    }
    store.ledger.save(&ledger, true)?;
    drop(locked);
    let mut report = only(name, runner.run_to_end()?.into_report());
    report.source_error = None;
    Ok(report)
}

/// Lets a Unit back on to this node, and applies that at once.
pub fn enable(settings: &Settings, name: &str) -> Result<Report> {
    ensure!(
        !settings.disabled.iter().any(|other| other == name),
        "{name} is disabled by bootunit.disable= on the kernel command line"
    );
    let mut runner = Runner::start(settings, Trigger::Command);
    let mut store = NodeStore::new(settings);
    let held = lock(settings, runner.budget.work)?;
    store.set_disabled(name, false, runner.budget.work)?;
    let mut state = store.load(&runner.host, true)?;
    // The end of a hold is no reason to try a bad edit again.
    if state.boot.held.remove(name) || state.forgive(name) {
        store.save_cache(&state.cache)?;
        store.save_boot(&state.boot)?;
    }
    drop(held);
    if is_off(settings) {
        return Ok(Report::default());
    }
    // The cache may still have the revision that the Unit was disabled for.
    runner.pull()?;
    let mut report = only(name, runner.run_to_end()?.into_report());
    if let Some(error) = &mut report.source_error {
        *error += &format!("; {name} is as it was last seen");
    }
    Ok(report)
}

fn is_off(settings: &Settings) -> bool {
    if settings.off {
        log::warn!(
            "bootunit.off is on the kernel command line, so this takes effect at the next boot"
        );
    }
    settings.off
}

/// The part of `report` that is about the Unit `name`, or about none.
fn only(name: &str, mut report: Report) -> Report {
    report.units.retain(|unit| unit.name == name);
    if report.units.is_empty() {
        log::warn!("this node has no Unit {name} now");
    }
    report
}

/// Takes back everything that bootunit did, and forgets it. What can't be restored stays on record.
pub fn reset(settings: &Settings) -> Result<Report> {
    let mut runner = Runner::start(settings, Trigger::Reset);
    let layout = &settings.layout;
    let deadline = runner.budget.work;
    if let Some(systemd) = runner.host.systemd(deadline)
        && systemd.invocation(WATCHER).is_some()
    {
        log::info!("stopping {WATCHER}, which would apply everything again");
        let job = systemd.request("StopUnit", WATCHER)?;
        systemd.listen(deadline, |heard| heard.results.contains_key(&job));
    }
    let mut report = runner.run_to_end()?.into_report();
    let _lock = lock(settings, deadline)?;
    let mut store = NodeStore::new(settings);
    let mut state = store.load(&runner.host, true)?;
    state.ledger = store.load_ledger();
    store.remove(&state)?;
    let [.., given] = layout.units_dirs();
    for dir in [given, layout.metrics_dir()]
        .iter()
        .filter(|it| it.exists())
    {
        std::fs::remove_dir_all(dir).with_context(|| format!("cannot remove {}", dir.display()))?;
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
