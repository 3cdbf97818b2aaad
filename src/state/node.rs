//! All the state of a node, and the last step of a pass: taking in what was planned and what came of it.

use super::boot::{Boot, Removal, Sysctl, WriteFailure, Written};
use super::cache::Cache;
use super::change::{Attempt, Change};
use super::exchange::{Feedback, TurnRequest};
use super::history::{History, Provenance};
use super::ledger::{Ledger, Version};
use super::reason::Wait;
use super::service::{self, PendingAction, Service, State as ServiceState};
use super::signs::Sign;
use super::suspects::Occasion;
use super::time::{Backoff, Moment, Span};
use super::trial::{Base, Evidence, Guard, Withheld};
use super::unit::{Role, Target, UnitRecord, WorkError};
use crate::unit::{DEFAULT_MIN_READY, Download, Revision, RevisionId, UnitName};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const LONGEST_WRITE_BACKOFF: Span = Span::seconds(60);

#[derive(Clone, Default)]
pub struct NodeState {
    pub boot: Boot,
    pub cache: Cache,
    pub ledger: Ledger,
    pub attempts: Attempts,
}

/// What this pass has tried so far. It is not stored.
#[derive(Clone, Default)]
pub struct Attempts {
    /// What stood at the paths that a plan wrote before it had to be given up. A file that the
    /// next plan puts back has not changed, and one that it finds in place has.
    pub replaced: BTreeMap<PathBuf, Version>,
    /// The Units that owned that plan's paths before it.
    pub former: BTreeMap<PathBuf, Vec<String>>,
    /// The files that were taken back to clear the way for others.
    pub cleared: BTreeSet<PathBuf>,
    /// The Units whose files there was no time for.
    pub postponed: BTreeSet<String>,
    /// Those with a file so large that another try within the deadline is no use.
    pub too_slow: BTreeSet<String>,
    /// A change is to be undone or put back. That is saved before it is done, and first the
    /// boot's record, which has what led to it.
    pub has_unsaved_verdict: bool,
    /// How often another program wrote each file between the plan and the rename.
    pub overtaken: BTreeMap<PathBuf, u32>,
    /// By Unit and revision.
    kernel_errors: BTreeMap<(String, RevisionId), WorkError>,
}

impl Attempts {
    pub fn kernel_error(&self, unit: &str, revision: &RevisionId) -> Option<&WorkError> {
        self.kernel_errors.get(&(unit.into(), revision.clone()))
    }
}

/// What becomes true once a plan's files are in place.
#[derive(Debug, Default)]
pub struct Intent {
    pub units: BTreeMap<String, Assignment>,
    pub removed: BTreeSet<String>,
    /// The removals that begin with this plan.
    pub removals: BTreeMap<String, Removal>,
    /// All that is pending, from this plan and earlier ones.
    pub pending: BTreeMap<UnitName, PendingAction>,
    pub reload: bool,
    pub new_units: BTreeSet<UnitName>,
    pub sysctls: BTreeMap<String, Sysctl>,
    /// The signs that count against a change that begins with this plan.
    pub signs: BTreeSet<Sign>,
    pub occasion: Occasion,
    /// Failures that belong to no Unit.
    pub errors: Vec<String>,
}

impl Intent {
    /// Whether it lays all of this revision.
    fn lays(&self, id: &RevisionId) -> bool {
        self.units.values().any(|unit| {
            matches!(&unit.effect, Effect::Lay { revision, .. } if revision.id == *id)
                && !unit.has_file_left
        })
    }
}

/// What a plan has decided for one Unit.
#[derive(Debug, Default)]
pub struct Assignment {
    /// `None` leaves the history's as it is.
    pub provenance: Option<Provenance>,
    pub target: Target,
    pub wait: Option<Wait>,
    pub effect: Effect,
    pub follows: BTreeSet<UnitName>,
    /// These three are as in the record, for a revision that is laid.
    pub mounts: BTreeSet<UnitName>,
    pub triggered: Option<Vec<UnitName>>,
    pub runs: BTreeSet<String>,
    pub turn: Option<TurnRequest>,
    /// It can't be laid only because an older Unit has one of its paths or sysctls.
    pub is_outranked: bool,
    pub admitted: Option<String>,
    /// The download that it waits for.
    pub download: Option<Download>,
    /// The file that it waits for another program to close.
    pub open_file: Option<PathBuf>,
    /// As in the record.
    pub has_file_left: bool,
    pub kernel_error: Option<WorkError>,
    pub notes: Vec<String>,
    pub stale_modules: BTreeSet<String>,
    /// What a fresh revision has to pass.
    pub guards: BTreeSet<Guard>,
    pub withheld: Option<Withheld>,
    /// This boot is counted against the fresh revision before that runs.
    pub is_suspect: bool,
}

#[derive(Debug, Default)]
pub enum Effect {
    /// What it has on the node is left as it is.
    #[default]
    Keep,
    /// This revision is in effect. It is `fresh` if its systemd unit is yet to be started.
    Lay {
        revision: Revision,
        fresh: bool,
    },
    Withdraw,
}

/// What came of executing a plan.
#[derive(Default)]
pub struct Results {
    /// `None` if all the plan's files are in place, and so its intent holds.
    pub files_left: Option<FilesLeft>,
    pub repaired: Vec<PathBuf>,
    pub modules_loaded: Vec<String>,
    /// Each sysctl's value and how the kernel spells it, or `None` for one that is restored.
    pub sysctls: Vec<(String, Option<Written>)>,
    /// The ids of the programs' runs that have worked, each with its Unit.
    pub runs: Vec<(String, String)>,
    pub kernel_errors: Vec<(String, WorkError)>,
    pub reloaded: bool,
    pub services: Vec<(UnitName, service::Event)>,
    pub forgotten: Vec<UnitName>,
    pub systemd_error: Option<WorkError>,
    pub errors: Vec<String>,
}

/// Why a plan's files are not all in place.
#[derive(Default)]
pub struct FilesLeft {
    /// Each path with the revisions that wanted it, and the error.
    pub failed: Vec<(PathBuf, Vec<RevisionId>, String)>,
    pub postponed: BTreeSet<String>,
    pub too_slow: BTreeSet<String>,
    pub former: Vec<(PathBuf, Vec<String>)>,
    pub cleared: Vec<PathBuf>,
    pub overtaken: Vec<PathBuf>,
    pub replaced: Vec<(PathBuf, Version)>,
}

impl FilesLeft {
    /// Whether every file that was tried could be written.
    pub fn is_sound(&self) -> bool {
        self.failed.is_empty() && self.too_slow.is_empty() && self.overtaken.is_empty()
    }
}

/// A change that is in effect, and that a failure now would count against.
pub struct OpenChange<'a> {
    pub unit: &'a String,
    pub record: &'a UnitRecord,
    pub attempt: &'a Attempt,
    pub is_on_trial: bool,
}

impl<'a> OpenChange<'a> {
    /// The services that it reaches, once they have been handed its files.
    pub fn services(
        &self,
        boot: &'a Boot,
    ) -> impl Iterator<Item = (&'a UnitName, &'a Service)> + use<'a> {
        let names = self.attempt.reaches.intersection(&self.record.follows);
        let is_handed_over = self.record.withheld.is_none();
        let names = names.filter(move |_| is_handed_over);
        names.filter_map(|name| boot.services.get_key_value(name))
    }
}

impl UnitRecord {
    /// Takes in what a plan has decided for this Unit.
    fn accept(&mut self, assigned: &Assignment, now: Moment) {
        match &assigned.effect {
            Effect::Keep => {}
            Effect::Withdraw => {
                let restart = std::mem::take(&mut self.role.restart);
                self.revision = None;
                self.role = Role::default();
                self.job = None;
                self.runs.clear();
                self.evidence = Evidence::default();
                // They are yet to be restarted for that file.
                if assigned.has_file_left || assigned.open_file.is_some() {
                    self.role.restart = restart;
                }
            }
            Effect::Lay { revision, .. } => {
                let spec = revision.spec.parse().ok();
                let job = spec.as_ref().and_then(|spec| spec.job.clone());
                let known = self.job.take_if(|(known, _)| Some(&*known) == job.as_ref());
                self.job = known.or(job.map(|job| (job, None)));
                self.role = spec.as_deref().map(Role::from).unwrap_or_default();
                self.role.mounts.clone_from(&assigned.mounts);
                self.role.triggered.clone_from(&assigned.triggered);
                self.runs.clone_from(&assigned.runs);
                self.revision = Some(revision.id.clone());
            }
        }
        if matches!(assigned.effect, Effect::Lay { fresh: true, .. }) {
            self.evidence = Evidence {
                laid_at: now,
                guards: assigned.guards.clone(),
                ..Evidence::default()
            };
        }
        self.withheld.clone_from(&assigned.withheld);
        self.target.clone_from(&assigned.target);
        self.follows.clone_from(&assigned.follows);
        self.admitted.clone_from(&assigned.admitted);
        self.kernel_error.clone_from(&assigned.kernel_error);
        self.notes.clone_from(&assigned.notes);
        self.open_file.clone_from(&assigned.open_file);
        self.has_file_left = assigned.has_file_left;
        self.stale_modules.clone_from(&assigned.stale_modules);
        self.wait.clone_from(&assigned.wait);
    }

    fn rename(&mut self, former: &RevisionId, revision: &RevisionId) {
        let base = match self.withheld.as_mut().map(|it| &mut it.base) {
            Some(Base::Revision(base)) => Some(base),
            _ => None,
        };
        for id in self.revision.iter_mut().chain(base) {
            if id == former {
                id.clone_from(revision);
            }
        }
    }
}

impl Boot {
    /// The files that the Units wait for other programs to close.
    pub fn open_files(&self) -> BTreeSet<&PathBuf> {
        self.units.values().flat_map(|it| &it.open_file).collect()
    }

    /// Takes in the part of `intent` that is about this boot.
    pub fn accept(&mut self, intent: &Intent, now: Moment) {
        self.units
            .retain(|name, _| !intent.removed.contains(name) || intent.units.contains_key(name));
        for (name, assigned) in &intent.units {
            let record = self.units.entry(name.clone()).or_default();
            record.accept(assigned, now);
        }
        for name in intent.pending.keys() {
            self.services.entry(name.clone()).or_default();
        }
        self.removals.extend(intent.removals.clone());
        let mut min_ready = BTreeMap::new();
        let mut triggered = BTreeSet::new();
        for record in self.units.values() {
            triggered.extend(record.role.triggered.iter().flatten());
            let seconds = record.role.min_ready.unwrap_or(DEFAULT_MIN_READY);
            for name in &record.follows {
                let longest = min_ready.entry(name).or_insert(seconds);
                *longest = seconds.max(*longest);
            }
        }
        for (name, service) in &mut self.services {
            if let Some(seconds) = min_ready.get(name) {
                service.on(name, service::Event::MinReady(*seconds), now);
            }
            service.on(
                name,
                service::Event::Triggered(triggered.contains(name)),
                now,
            );
            let pending = intent.pending.get(name).copied();
            service.on(name, service::Event::Planned(pending), now);
        }
        self.reload = intent.reload;
        self.new_units.clone_from(&intent.new_units);
        self.sysctls.clone_from(&intent.sysctls);
    }
}

impl NodeState {
    pub fn open_changes(&self) -> impl Iterator<Item = OpenChange<'_>> {
        self.cache.units.iter().filter_map(|(unit, history)| {
            let attempt = history.change().open()?;
            // What a hand does, or a file of the revision that was undone, says nothing of this one.
            let record = self.boot.units.get(unit);
            let record = record.filter(|it| !it.is_held() && !it.has_file_left)?;
            (record.in_effect() == Some(&attempt.revision.id)).then_some(OpenChange {
                unit,
                record,
                attempt,
                is_on_trial: matches!(history.change(), Change::Trial(_)),
            })
        })
    }

    /// Takes in the edit of a Unit as far as that alters nothing on the node, so that no plan sees it.
    pub fn take_in_edit(&mut self, unit: &str, provenance: &Provenance, edit: Option<&Revision>) {
        let Some(history) = self.cache.units.get_mut(unit) else {
            return;
        };
        if history.is_retried(provenance) {
            history.forgive();
        }
        let Some(revision) = edit else { return };
        if history.is_current(&revision.id) {
            // This copy is parsed already.
            history.current = Some(revision.clone());
        }
        if let Some(former) = history.rename(revision) {
            self.cache.suspects.rename(unit, &former, &revision.id);
            if let Some(record) = self.boot.units.get_mut(unit) {
                record.rename(&former, &revision.id);
            }
        }
    }

    /// Lets the Unit try a revision that it has rejected once more, with no turn and though that
    /// has halted. Says whether there was one.
    pub fn forgive(&mut self, unit: &str) -> bool {
        let Some(history) = self.cache.units.get_mut(unit) else {
            return false;
        };
        let before = history.clone();
        let rejected = history.forgive();
        if let Some(record) = self.boot.units.get_mut(unit).filter(|_| rejected.is_some()) {
            record.admitted = rejected;
        }
        *history != before
    }

    pub fn update(&mut self, intent: &Intent, results: Results, now: Moment) {
        if let Some(left) = results.files_left {
            return self.give_up(left, now);
        }
        let attempts = &mut self.attempts;
        attempts.replaced.clear();
        attempts.former.clear();
        attempts.cleared.clear();
        self.cache.accept(intent);
        let boot = &mut self.boot;
        boot.accept(intent, now);
        boot.forget_write_failures(|WriteFailure { revisions, .. }| {
            !revisions.is_empty() && revisions.iter().all(|id| intent.lays(id))
        });
        for path in &results.repaired {
            boot.count_repair(path, now);
            for owner in self.ledger.files.get(path).iter().flat_map(|it| &it.owners) {
                boot.units
                    .get_mut(owner)
                    .into_iter()
                    .for_each(|it| it.repairs += 1);
            }
        }
        boot.modules.extend(results.modules_loaded);
        for (key, set) in results.sysctls {
            match set {
                Some(_) => boot.sysctls.entry(key).or_default().set = set,
                None => drop(boot.sysctls.remove(&key)),
            }
        }
        for (name, id) in results.runs {
            boot.units.entry(name).or_default().runs.insert(id);
        }
        for (name, work_error) in results.kernel_errors {
            if let Some(revision) = boot.units.get(&name).and_then(|it| it.revision.clone()) {
                attempts.kernel_errors.insert((name, revision), work_error);
            }
        }
        if results.reloaded {
            boot.reload = false;
            boot.new_units.clear();
        }
        for error in intent.errors.iter().cloned().chain(results.errors) {
            if !boot.summary.errors.contains(&error) {
                boot.summary.errors.push(error);
            }
        }
        boot.summary.systemd_error = results.systemd_error.or(boot.summary.systemd_error.take());
        self.observe(results.services, now);
        for name in &results.forgotten {
            self.boot.services.remove(name);
        }
    }

    fn give_up(&mut self, left: FilesLeft, now: Moment) {
        let is_old = |it: &WriteFailure| now >= it.backoff.retry_at + 10 * LONGEST_WRITE_BACKOFF;
        self.boot.forget_write_failures(is_old);
        for (path, revisions, message) in left.failed {
            let failures = self.boot.write_failures.entry(path).or_default();
            let earlier = failures.extract_if(.., |it| it.revisions == revisions);
            let backoff = earlier.last().map_or(Backoff::default(), |it| it.backoff);
            let backoff = backoff.next(now, LONGEST_WRITE_BACKOFF);
            failures.push(WriteFailure {
                revisions,
                message,
                backoff,
            });
        }
        for (path, version) in left.replaced {
            self.attempts.replaced.entry(path).or_insert(version);
        }
        for (path, owners) in left.former {
            self.attempts.former.entry(path).or_insert(owners);
        }
        self.attempts.cleared.extend(left.cleared);
        self.attempts.postponed.extend(left.postponed);
        self.attempts.too_slow.extend(left.too_slow);
        for path in left.overtaken {
            *self.attempts.overtaken.entry(path).or_default() += 1;
        }
    }

    /// Takes in news of systemd units.
    pub fn observe(&mut self, events: Vec<(UnitName, service::Event)>, now: Moment) {
        let mut bystanders = BTreeSet::new();
        for (name, event) in events {
            let Some(service) = self.boot.services.get_mut(&name) else {
                continue;
            };
            let counts = service.pending().is_some_and(|it| it.retry || it.follow);
            let left_alone =
                matches!(event, service::Event::LeftAlone(ref unit) if unit.load_error.is_none());
            let is_new_start = matches!(event, service::Event::Asked { .. })
                && service.pending().is_some_and(|it| !it.retry);
            if is_new_start && self.boot.signs.sign_of(&name).is_some() {
                self.boot.signs.begin_again(now);
            }
            service.on(&name, event, now);
            let is_down = matches!(service.state(), ServiceState::Idle | ServiceState::Done(_));
            if is_down && ((left_alone && !counts) || service.is_ready()) {
                bystanders.insert(name);
            }
        }
        // A host unit that isn't running says nothing of the Units that would only restart it,
        // unless its next run can still undo one.
        for record in self.boot.units.values_mut() {
            record.follows.retain(|name| {
                record.role.stands_for(name)
                    || record.evidence.proven.contains_key(name)
                    || !bystanders.contains(name)
            });
        }
    }

    /// Takes in what the cluster says of the Units' Jobs.
    pub fn hear(&mut self, feedback: &Feedback) {
        for (name, (request, heard)) in &feedback.jobs {
            if let Some(record) = self.boot.units.get_mut(name)
                && let Some((job, state)) = &mut record.job
                && *job == request.job
                && record.target.published_uid() == request.unit_uid
            {
                *state = Some(heard.clone());
            }
        }
    }

    /// Puts the changes of `intent` on record, and counts this boot against them, in case the node
    /// doesn't live to see the end of the pass. Says whether that has to be saved.
    pub fn begin_changes(&mut self, intent: &Intent, now: Moment) -> bool {
        let boot = self.boot.token();
        let at_boot = intent.occasion.is_boot();
        let can_harm = |unit: &Assignment| {
            let is_fresh = matches!(unit.effect, Effect::Lay { fresh: true, .. });
            unit.is_suspect || (is_fresh && !intent.signs.is_empty())
        };
        let changing = || intent.units.iter().filter(|(_, unit)| can_harm(unit));
        self.cache.retarget(changing());
        let mut any = false;
        for (name, unit) in changing() {
            if let Effect::Lay { revision, .. } = &unit.effect
                && let Some(history) = self.cache.units.get_mut(name)
            {
                let before = history.change().clone();
                history.begin(revision, &intent.signs, &unit.follows);
                any |= *history.change() != before;
                let suspects = &mut self.cache.suspects;
                any |= unit.is_suspect && suspects.count(&boot, (name, &revision.id), at_boot, now);
            }
        }
        any
    }
}

impl Cache {
    fn retarget<'a>(&mut self, units: impl IntoIterator<Item = (&'a String, &'a Assignment)>) {
        let mut serial = self.units.values().map(History::serial).max().unwrap_or(0);
        for (name, assigned) in units {
            if let Some(provenance) = &assigned.provenance {
                let history = self.units.entry(name.clone()).or_default();
                history.retarget(provenance, &assigned.target, &mut serial);
            }
        }
    }

    /// Takes in the part of `intent` that outlasts the boot.
    fn accept(&mut self, intent: &Intent) {
        self.units.retain(|name, _| !intent.removed.contains(name));
        self.retarget(&intent.units);
        for (name, assigned) in &intent.units {
            match (self.units.get_mut(name), &assigned.effect) {
                (Some(history), Effect::Lay { revision, .. }) => {
                    history.begin(revision, &intent.signs, &assigned.follows);
                    history.current = Some(revision.clone());
                    if intent.occasion == Occasion::Replay && !assigned.has_file_left {
                        self.suspects.note_replay(name, &revision.id);
                    }
                }
                (Some(history), Effect::Withdraw) => history.current = None,
                _ => {}
            }
        }
    }
}
