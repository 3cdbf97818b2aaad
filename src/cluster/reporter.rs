//! Keeps this node's `UnitReport` current, and writes only when it differs.

use super::entries::{entry, removals};
use super::{jobs::Jobs, pace::Timer, round::Mode, round::Round};
use crate::kube::report::{ReportEntry, ReportStatus, UnitReport};
use crate::kube::{Result, label_value, meta, paths};
use crate::unit::{Phase, UnitStatus, shortened};
use serde::de::IgnoredAny;
use serde_json::{json, value::RawValue};
use std::collections::HashMap;
use std::time::Duration;

/// A burst of passes makes one report.
const SPACING: Duration = Duration::from_millis(200);

/// What the entries may take of etcd's 1.5 MiB for one object.
const ROOM: usize = 1_400_000;

const DENIED: &str = "this node may not read the Secrets and ConfigMaps in bootunit-system; \
    `bootunit install` grants that";

#[derive(Default)]
pub struct Reporter {
    /// What the server holds, as far as we know.
    stored: Option<Stored>,
    /// The name last reported under.
    name: Option<String>,
    /// The uid of the last Node of that name. It stays the owner when it is deleted, or the
    /// report would never be collected.
    owner: Option<String>,
    has_written: bool,
    timer: Timer,
    error: Option<String>,
}

#[derive(PartialEq)]
struct Stored {
    owner: Option<String>,
    status: ReportStatus,
}

impl Stored {
    /// An entry that is in the phase that it was in has been so since then, and only `watch` can
    /// say that it is running again.
    fn carry_on_from(&mut self, earlier: Option<&Self>, mode: Mode) {
        let earlier = earlier.filter(|it| it.status.boot_id == self.status.boot_id);
        self.status.watch_stopped |=
            mode == Mode::Once && earlier.is_some_and(|it| it.status.watch_stopped);
        let earlier = earlier.iter().flat_map(|it| &it.status.units);
        let earlier = HashMap::<_, _>::from_iter(earlier.map(|it| (&it.name, it)));
        for entry in &mut self.status.units {
            let same = earlier.get(&entry.name).filter(|it| it.since.is_some());
            if let Some(same) =
                same.filter(|it| (it.phase, &it.revision) == (entry.phase, &entry.revision))
            {
                entry.since.clone_from(&same.since);
            }
        }
    }
}

impl Reporter {
    /// Forgets what the server is thought to hold of the report.
    pub fn recheck(&mut self) {
        self.stored = None;
    }

    /// Whether an earlier process has said all that there is to say, as before a restart.
    pub fn has_no_news(&self) -> bool {
        self.stored.is_some() && !self.has_written
    }

    /// Returns `false` if the report is about to be written, and has only been put off for a moment.
    pub fn step(&mut self, round: &mut Round, jobs: &Jobs) -> bool {
        let node = round.contact.node.as_ref();
        let uid = node.map(|it| it.metadata.uid.clone());
        let has_same_name = self.name == Some(round.identity.reporter());
        self.owner = uid.or(self.owner.take().filter(|_| has_same_name));
        let mut wanted = Stored {
            owner: self.owner.clone(),
            status: status(round, jobs),
        };
        wanted.carry_on_from(self.stored.as_ref(), round.mode);
        let is_stale = self.stored.as_ref() != Some(&wanted);
        let is_due = is_stale && round.is_due(&self.timer);
        if is_due {
            match self.write(round, wanted) {
                Ok(()) => {
                    self.error = None;
                    self.timer.rest(round.mode.delay(SPACING));
                }
                Err(error) => {
                    // A write that timed out may have happened.
                    self.stored = None;
                    round.failed(&mut self.timer, &error);
                    self.error = Some(format!("cannot report to the cluster: {error}"));
                }
            }
        }
        round.feedback.error = self.error.clone();
        round.feedback.has_signed_off = round.outcome.is_last && (!is_stale || is_due);
        !is_stale || is_due || self.error.is_some()
    }

    fn write(&mut self, round: &Round, mut wanted: Stored) -> Result<()> {
        let name = round.identity.reporter();
        let earlier = self.name.replace(name.clone());
        if let Some(earlier) = earlier.filter(|earlier| *earlier != name) {
            self.stored = None;
            if let Err(error) = withdraw(round, &earlier) {
                log::warn!(
                    "cannot delete the report under this node's earlier name, {earlier}: {error}"
                );
            }
        }
        if self.stored.is_none() {
            // One that can't be read, perhaps from a later version, is simply written again.
            let found = round.find::<Box<RawValue>>(paths::REPORTS, &name)?;
            let found = found.and_then(|found| serde_json::from_str(found.get()).ok());
            self.stored = found.map(|UnitReport { metadata, status }| Stored {
                owner: metadata.owner_references.first().map(|it| it.uid.clone()),
                status,
            });
        }
        wanted.carry_on_from(self.stored.as_ref(), round.mode);
        if round.contact.node.is_none() {
            match &self.stored {
                // It has gone with its Node.
                None if self.owner.is_some() => return Ok(()),
                Some(stored) if self.owner.is_none() => {
                    self.owner.clone_from(&stored.owner);
                    wanted.owner.clone_from(&stored.owner);
                }
                _ => {}
            }
        }
        if self.stored.as_ref() != Some(&wanted) {
            let node = &round.identity.name;
            let owner = |uid| json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid});
            let metadata = json!({
                "name": name,
                "labels": {"bootunit.dev/node": label_value(node)},
                "ownerReferences": wanted.owner.iter().map(owner).collect::<Vec<_>>(),
            });
            let status = serde_json::to_string(&wanted.status).unwrap_or_default();
            let report = format!(
                r#"{{"apiVersion":"bootunit.dev/v1alpha1","kind":"UnitReport","metadata":{metadata},"status":{status}}}"#
            );
            let path = paths::object(paths::REPORTS, &name);
            let IgnoredAny = round.client.apply(&path, &report, round.deadline)?;
            self.stored = Some(wanted);
            self.has_written = true;
        }
        Ok(())
    }
}

/// Deletes the report made under a provisional name, unless another machine has taken that over.
fn withdraw(round: &Round, name: &str) -> Result<()> {
    let report = round.find::<UnitReport>(paths::REPORTS, name)?;
    if let Some(report) = report.filter(|report| report.status.boot_id == round.identity.boot_id) {
        round.delete_unchanged(paths::REPORTS, &report.metadata)?;
    }
    Ok(())
}

fn status(round: &Round, jobs: &Jobs) -> ReportStatus {
    let identity = round.identity;
    let report = &round.outcome.report;
    let count =
        |test: fn(Phase) -> bool| report.units.iter().filter(|unit| test(unit.phase)).count();
    let failure = report.units.iter().find(|unit| unit.phase.is_failure());
    let failure = failure.map(|unit| format!("{}: {}", unit.name, unit.message));
    let failure = failure.or_else(|| report.errors.first().cloned());
    let is_denied = |unit: &UnitStatus| {
        let manifest = round.contact.units.get(&unit.name);
        let is_valid = || manifest.is_some_and(|it| it.spec.parse().is_ok());
        round.contact.lacks_values && unit.revision.is_empty() && !unit.leaving && is_valid()
    };
    let now = meta::now();
    let entries = report.units.iter().map(|unit| {
        let mut entry = entry(unit, round.outcome);
        entry.since = Some(now.clone());
        entry.job_refused = jobs.was_refused(unit, round.outcome);
        if is_denied(unit) {
            entry.values_denied = true;
            entry.message = DENIED.to_owned();
        }
        entry
    });
    ReportStatus {
        node: identity.name.clone(),
        scope: format!("{:?}", identity.scope),
        boot_id: identity.boot_id.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        watch_stopped: round.outcome.is_last,
        applied: count(|phase| phase == Phase::Applied),
        pending: count(|phase| phase == Phase::Pending),
        failed: count(Phase::is_failure),
        message: shortened(failure.as_deref().unwrap_or_default()),
        units: fitted(entries.chain(removals(round.outcome)).collect()),
    }
}

/// As many entries as one object has room for, failures first. The counts still cover them all.
fn fitted(mut entries: Vec<ReportEntry>) -> Vec<ReportEntry> {
    let size = |entry: &ReportEntry| serde_json::to_vec(entry).map_or(0, |text| text.len() + 1);
    if entries.iter().map(size).sum::<usize>() > ROOM {
        entries.sort_by_key(|entry| (!entry.phase.is_failure(), entry.good));
        let mut used = 0;
        entries.retain(|entry| {
            used += size(entry);
            used <= ROOM
        });
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_too_large_for_etcd_keeps_its_failures() {
        let entry = |number: usize| ReportEntry {
            name: format!("{number:0>200}"),
            phase: if number == 9_999 {
                Phase::Failed
            } else {
                Phase::Applied
            },
            message: shortened(&"é".repeat(if number == 9_999 { 5_000 } else { 0 })),
            good: number != 9_999,
            ..ReportEntry::default()
        };
        let kept = fitted((0..10_000).map(entry).collect());
        assert!(serde_json::to_vec(&kept).unwrap().len() <= ROOM + 1);
        assert_eq!(kept[0], entry(9_999));
        assert_eq!(kept[0].message.chars().count(), 1024 + 3);
    }
}
