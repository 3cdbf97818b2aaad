//! `status`: the last pass's report, with what has become of its files and services since.

use super::identity::identify;
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::host::files::tree::Tree;
use crate::host::systemd::Systemd;
use crate::host::{Host, facts};
use crate::state::boot::Boot;
use crate::state::health::report;
use crate::state::ledger::Ledger;
use crate::state::time::{Moment, Span};
use crate::store::node::{NodeStore, lock_warning};
use crate::unit::{Phase, Report, UnitName, WATCHER};
use anyhow::Result;
use std::collections::BTreeMap;
use std::time::Duration;

/// A pass that keeps the lock for longer than this is named.
const USUAL_PASS: Duration = Duration::from_secs(1);

/// What a service has logged in this time before it failed may be why.
const BEFORE_A_FAILURE: Span = Span::seconds(30);

pub struct Status {
    pub report: Report,
    /// The last lines of each failed systemd unit's journal.
    pub journals: Vec<(String, String)>,
}

/// It keeps no lock. If a pass moves on meanwhile, what was seen may not fit the record that it
/// was judged by, so it looks again.
pub fn status(settings: &Settings) -> Result<Status> {
    let mut host = Host::new(&settings.layout);
    let stuck = lock_warning(settings, Deadline::after(USUAL_PASS));
    let patience = Deadline::after(settings.deadline);
    loop {
        let mut store = NodeStore::new(settings);
        let mut status = look(&mut host, &mut store)?;
        if !store.is_overtaken() || patience.expired() {
            status.report.warnings.extend(stuck);
            return Ok(status);
        }
    }
}

fn look(host: &mut Host, store: &mut NodeStore) -> Result<Status> {
    let settings = store.settings;
    let mut state = store.load(host, false)?;
    if state.boot.summary.node.is_empty() {
        state.boot.summary.node = identify(settings, &mut state).name;
        let warning = "no pass has run in this boot";
        state.boot.summary.warnings.push(warning.to_owned());
    }
    let mut journals = Vec::new();
    if let Some(systemd) = host.systemd(Deadline::after(settings.deadline)) {
        state.observe(systemd.news(&state.boot)?, facts::now());
        state.boot.excuse_kubelet(facts::now());
        journals = failed_journals(&state.boot, systemd);
        if systemd.invocation(WATCHER).is_none() {
            let warning =
                format!("{WATCHER} is not running, so no edit, repair or retry happens by itself");
            state.boot.summary.warnings.push(warning);
        }
    }
    let mut report = report(&state.boot, &state.cache);
    note_drift(&mut report, &store.load_ledger(), &Tree::new(&host.layout));
    if store.is_unreadable() {
        let warning = "the files were not checked, since the state can't be read; run this as root";
        report.warnings.push(warning.to_owned());
    }
    report.warnings.extend(store.superseded());
    if let Some(mistake) = &settings.mistake
        && !report.errors.contains(mistake)
    {
        report.errors.push(mistake.clone());
    }
    Ok(Status { report, journals })
}

/// Makes `Pending` each `Applied` Unit with a file that is not as it was laid.
fn note_drift(report: &mut Report, ledger: &Ledger, tree: &Tree) {
    let mut drifted = BTreeMap::new();
    for (path, entry) in &ledger.files {
        let laid = entry.laid.last();
        let problem = match tree.observe(path, Some(entry)) {
            Ok(found) if laid.is_some_and(|laid| laid.shape.same(&found.shape)) => continue,
            Ok(_) if !entry.settled => "is being laid".to_owned(),
            Ok(_) => "has changed since it was laid; the next pass lays it again".to_owned(),
            Err(error) => format!("cannot be checked: {error}"),
        };
        let message = format!("{} {problem}", path.display());
        drifted.extend(entry.owners.iter().map(|owner| (owner, message.clone())));
    }
    for unit in &mut report.units {
        if let (Phase::Applied, Some(message)) = (unit.phase, drifted.remove(&unit.name)) {
            unit.phase = Phase::Pending;
            unit.message = message;
            unit.good = false;
        }
    }
}

/// Only the lines of each failure: none from before the files were laid, or from long before it.
fn failed_journals(boot: &Boot, systemd: &mut Systemd) -> Vec<(String, String)> {
    let mut failed = BTreeMap::new();
    for record in boot.units.values().filter(|record| !record.target.secret) {
        for (name, _) in boot
            .followed(record)
            .filter(|(_, it)| it.failure().is_some())
        {
            let laid_at = failed.entry(name).or_insert(Moment::START);
            *laid_at = record.evidence.laid_at.max(*laid_at);
        }
    }
    let journal = |(name, laid_at): (&UnitName, Moment)| {
        let changed_at = systemd.changed_at(name).ok()?;
        let since = laid_at.max(Moment::START + changed_at.since(Moment::START + BEFORE_A_FAILURE));
        // A loop of restarts pushes the service's own complaint out of its last lines.
        let own = systemd.own_lines(name, since).ok();
        let own = own.filter(|it| !it.trim().is_empty());
        let lines = own.or_else(|| systemd.lines_about(name, since).ok())?;
        (!lines.trim().is_empty()).then(|| (name.to_string(), lines))
    };
    failed.into_iter().take(5).filter_map(journal).collect()
}
