//! `status`, `disable`, `enable` and `reset`.

use super::{
    apply::{self, Budget},
    lay::Files,
    node::{self, BOOT, Node, Shelves},
    observe,
    pass::Input,
};
use crate::{
    config::Settings,
    deadline::Deadline,
    host::{overlay, systemctl::Systemd, tree::Tree},
    plan::boot::Boot,
    store::cache::{self, CACHE, DISABLED},
    unit::{Phase, Report},
};
use anyhow::{Context, Result, ensure};
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

pub(super) const WATCHER: &str = "bootunit-watch.service";

pub struct Status {
    pub report: Report,
    /// The last lines of each failed systemd unit's journal.
    pub journals: Vec<(String, String)>,
}

/// The last pass's report, with what has become of its files and services since.
///
/// It takes no lock. If a pass moves on meanwhile, what was seen may not fit the record that it
/// was judged by, so it looks again.
pub fn status(settings: &Settings) -> Result<Status> {
    let (shelves, patience) = (Shelves::new(settings), Deadline::after(settings.deadline));
    loop {
        let record = shelves.run.load::<Boot>(BOOT).value;
        let status = look(settings, &shelves)?;
        if record == shelves.run.load(BOOT).value || patience.expired() {
            return Ok(status);
        }
    }
}

fn look(settings: &Settings, shelves: &Shelves) -> Result<Status> {
    let mut node = Node::open(settings, shelves, false)?;
    if node.boot.summary.node.is_empty() {
        node.boot.summary.node = node.identify().name;
        node.boot
            .summary
            .warnings
            .push("no pass has run in this boot".to_owned());
    }
    let mut journals = Vec::new();
    if let Some(systemd) = Systemd::of(&settings.layout, Deadline::after(settings.deadline)) {
        observe::look(&mut node.boot, systemd)?;
        journals = failed_journals(&node.boot, systemd);
    }
    let mut report = node.boot.report();
    note_drift(&mut report, &node);
    Ok(Status { report, journals })
}

/// Makes `Pending` each `Applied` Unit with a file that is no longer as it was laid.
fn note_drift(report: &mut Report, node: &Node) {
    let (tree, files) = (Tree::new(&node.settings.layout), Files::open(node));
    if node.shelves.disk.is_read_only() || node.shelves.run.is_read_only() {
        let warning = "the files were not checked, since the state can't be read; run this as root";
        report.warnings.push(warning.to_owned());
    }
    let mut drifted = BTreeMap::new();
    for (path, entry) in files.ledger.files.iter().filter(|(_, entry)| entry.settled) {
        let problem = match tree.observe(path) {
            Ok(found) if entry.is_as_laid(&found.shape) => continue,
            Ok(_) => "has changed since it was laid; the next pass lays it again".to_owned(),
            Err(error) => format!("cannot be checked: {error:#}"),
        };
        let message = format!("{} {problem}", path.display());
        drifted.extend(entry.owners.iter().map(|owner| (owner, message.clone())));
    }
    for unit in &mut report.units {
        if let (Phase::Applied, Some(message)) = (unit.phase, drifted.remove(&unit.name)) {
            (unit.phase, unit.message, unit.good) = (Phase::Pending, message, false);
        }
    }
}

fn failed_journals(boot: &Boot, systemd: Systemd) -> Vec<(String, String)> {
    let open = boot
        .units
        .values()
        .filter(|run| !run.standing.secret)
        .flat_map(|run| boot.followed(run));
    let failed: BTreeSet<_> = open
        .filter(|(_, service)| service.failure.is_some())
        .map(|(name, _)| name)
        .collect();
    let journals = failed
        .into_iter()
        .take(5)
        .filter_map(|name| Some((name.to_string(), systemd.journal(name, 8).ok()?)));
    journals
        .filter(|(_, lines)| !lines.trim().is_empty())
        .collect()
}

/// Takes a Unit off this node, or lets it back on, and applies that at once.
pub fn set_disabled(settings: &Settings, name: &str, disabled: bool) -> Result<Report> {
    ensure!(
        disabled || !settings.disabled.iter().any(|other| other == name),
        "{name} is disabled by bootunit.disable= on the kernel command line"
    );
    let budget = Budget::start(settings.deadline);
    {
        let _lock = node::lock(settings, budget.work)?;
        let disk = Shelves::new(settings).disk;
        let mut names = cache::disabled(&disk, true);
        if if disabled {
            names.insert(name.to_owned())
        } else {
            names.remove(name)
        } {
            disk.save(DISABLED, Rc::new(names), 0o600, true)?;
        }
    }
    if settings.off {
        log::warn!(
            "bootunit.off is on the kernel command line, so this takes effect at the next boot"
        );
        return Ok(Report::default());
    }
    let mut report = apply::settle(settings, &mut Input::offline(budget.work), budget, false)?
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
    let (layout, budget) = (&settings.layout, Budget::start(settings.deadline));
    if let Some(systemd) = Systemd::of(layout, budget.work)
        && systemd.invocation(WATCHER).is_some()
    {
        log::info!("stopping {WATCHER}, which would apply everything again");
        systemd
            .call("stop", &[], &[WATCHER])?
            .checked("systemctl stop")?;
    }
    let mut input = Input {
        reset: true,
        ..Input::offline(budget.work)
    };
    let report = apply::settle(settings, &mut input, budget, false)?
        .outcome
        .report;
    let _lock = node::lock(settings, budget.work)?;
    let shelves = Shelves::new(settings);
    let node = Node::open(settings, &shelves, true)?;
    let files = Files::open(&node);
    [CACHE, DISABLED]
        .into_iter()
        .try_for_each(|name| shelves.disk.remove(name))?;
    let [.., given] = layout.units_dirs();
    if given.exists() {
        std::fs::remove_dir_all(&given)
            .with_context(|| format!("cannot remove {}", given.display()))?;
    }
    if files.ledger.files.is_empty() {
        files.remove()?;
        overlay::remove_all(&layout.run_dir())?;
        if node.boot.services.is_empty() {
            shelves.run.remove(BOOT)?;
        }
    }
    Ok(report)
}
