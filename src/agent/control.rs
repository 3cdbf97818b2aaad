//! `disable`, `enable` and `reset`.

use super::{
    apply::{Budget, settle},
    sources::Input,
};
use crate::{
    config::Settings,
    host::{Host, files::overlay},
    plan::desired::Trigger,
    store::node::{NodeStore, lock},
    unit::Report,
};
use anyhow::{Context, Result, ensure};

pub(super) const WATCHER: &str = "bootunit-watch.service";

/// Takes a Unit off this node, or lets it back on, and applies that at once.
pub fn set_disabled(settings: &Settings, name: &str, disabled: bool) -> Result<Report> {
    ensure!(
        disabled || !settings.disabled.iter().any(|other| other == name),
        "{name} is disabled by bootunit.disable= on the kernel command line"
    );
    let (budget, store) = (Budget::start(settings.deadline), NodeStore::new(settings));
    let held = lock(settings, budget.work)?;
    let mut names = store.disabled(true);
    if if disabled {
        names.insert(name.to_owned())
    } else {
        names.remove(name)
    } {
        store.save_disabled(&names)?;
    }
    drop(held);
    if settings.off {
        log::warn!(
            "bootunit.off is on the kernel command line, so this takes effect at the next boot"
        );
        return Ok(Report::default());
    }
    let mut input = Input::offline(Trigger::Command, budget.work);
    let mut report = settle(
        settings,
        &mut Host::new(&settings.layout),
        &mut input,
        budget,
    )?
    .outcome
    .report;
    report.units.retain(|unit| unit.name == name);
    if report.units.is_empty() {
        log::warn!("this node has no Unit {name} now");
    }
    Ok(report)
}

/// Takes back everything that bootunit did, and forgets it. What can't be restored stays on record.
pub fn reset(settings: &Settings) -> Result<Report> {
    let (layout, budget, mut host) = (
        &settings.layout,
        Budget::start(settings.deadline),
        Host::new(&settings.layout),
    );
    if let Some(systemd) = host
        .systemd(budget.work)
        .filter(|it| it.invocation(WATCHER).is_some())
    {
        log::info!("stopping {WATCHER}, which would apply everything again");
        let job = systemd.request("StopUnit", WATCHER)?;
        systemd.listen(budget.work, |heard| heard.results.contains_key(&job));
    }
    let mut report = settle(
        settings,
        &mut host,
        &mut Input::offline(Trigger::Reset, budget.work),
        budget,
    )?
    .outcome
    .report;
    let (_lock, mut store) = (lock(settings, budget.work)?, NodeStore::new(settings));
    let mut state = store.load(&host, true)?;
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
        report
            .errors
            .push("some files are yet to be taken back; run `bootunit reset` again".to_owned());
    }
    Ok(report)
}
