//! Weighs each desired Unit against its past on this node, and selects the revisions to lay.

use super::desired::{Desired, LastGood, Outage, Selected, Trigger};
use super::downloads;
use super::observed::Context;
use crate::state::exchange::{Holders, LeaseNeed, LeaseRequest};
use crate::state::health::{Health, health};
use crate::state::history::History;
use crate::state::node::{Assignment, NodeState};
use crate::state::unit::{State, UnitRecord, awaiting_close};
use crate::unit::{Revision, Spec};
use std::{collections::BTreeMap, path::Path, sync::Arc};

const SUSPENDED: &str = "the API server has not answered since this edit, so it is undone for now \
    to see whether it is the cause";

#[derive(Default)]
pub struct Choices {
    pub units: BTreeMap<String, Choice>,
    complete: bool,
}

#[derive(Default)]
pub struct Choice {
    /// As much of it as is decided so far.
    pub assigned: Assignment,
    pub created: String,
    /// The revisions to lay, best first: one that can't be laid leaves the one before it.
    pub candidates: Vec<Candidate>,
    /// Which of them the plan has taken.
    pub taken: Option<usize>,
    /// With none taken, its files are taken back, as opposed to left as they are.
    pub withdrawn: bool,
    /// It is deleted or deselected.
    pub gone: bool,
    /// The revision of this Unit that is wholly in effect.
    pub in_effect: Option<String>,
}

pub struct Candidate {
    pub revision: Revision,
    pub spec: Arc<Spec>,
    /// Why it can't be laid.
    pub error: Option<String>,
    /// Why it lost to an older Unit, which lasts only while that Unit is laid.
    pub conflict: Option<String>,
}

impl Candidate {
    pub fn of(revision: &Revision) -> Option<Self> {
        Some(Self {
            spec: revision.spec.parse().ok()?,
            revision: revision.clone(),
            error: None,
            conflict: None,
        })
    }
}

impl Choice {
    pub fn taken(&self) -> Option<&Candidate> {
        self.candidates.get(self.taken?)
    }

    /// Whether the revision that was taken is not the one in effect.
    pub fn is_fresh(&self) -> bool {
        self.taken()
            .is_some_and(|taken| Some(&taken.revision.id) != self.in_effect.as_ref())
    }

    pub fn is_frozen(&self) -> bool {
        self.taken.is_none() && !self.withdrawn
    }

    /// Whether it is left as it is at `path`. Its files on a mount go before the mount does.
    pub fn keeps(&self, path: &Path) -> bool {
        match &self.assigned.obstacle {
            Some(State::Stopping(name)) => {
                name.mount_point().is_none_or(|it| !path.starts_with(it))
            }
            _ => self.is_frozen(),
        }
    }

    /// Marks the revision that was taken as one that can't be laid.
    pub fn fail(&mut self, error: &str) {
        if let Some(candidate) = self.taken.and_then(|taken| self.candidates.get_mut(taken)) {
            candidate.error.get_or_insert_with(|| error.to_owned());
        }
    }

    /// Adds a cause of failure to whatever stands in its way already.
    pub fn block(&mut self, cause: &str) {
        let earlier = self.assigned.obstacle.as_ref().and_then(State::phase);
        let cause = match earlier.filter(|(_, earlier)| earlier != cause) {
            Some((_, earlier)) => format!("{earlier}; {cause}"),
            None => cause.to_owned(),
        };
        self.assigned.obstacle = Some(match self.gone {
            true => State::Removing(cause),
            false => State::Blocked(cause),
        });
    }

    /// Leaves the Unit as it is for now.
    pub fn hold(&mut self, state: State) {
        self.candidates.clear();
        (self.taken, self.withdrawn, self.gone) = (None, false, false);
        (self.assigned.provenance, self.assigned.retries) = (None, false);
        self.assigned.obstacle = Some(state);
    }

    /// Drops the revision that was taken, until another program has closed `path`. With no other
    /// to take, the Unit is left as it is, unless it `is_half_laid`.
    pub fn await_close(&mut self, path: &Path, is_half_laid: bool) {
        if let Some(taken) = self.taken.take() {
            self.candidates.remove(taken);
        }
        self.assigned.open_file = Some(path.to_owned());
        self.assigned.retries = false;
        let obstacle = self.assigned.obstacle.take();
        let obstacle = obstacle.unwrap_or(State::Postponed(awaiting_close(path)));
        if self.candidates.is_empty() && !is_half_laid {
            return self.hold(obstacle);
        }
        self.assigned.obstacle = Some(obstacle);
        self.withdrawn |= is_half_laid;
    }

    /// Drops the candidates that lack a download. The Unit waits for it if that is the best one.
    fn await_downloads(&mut self, context: Context) {
        let best = self.candidates.first();
        if let Some(download) = best.and_then(|it| downloads::missing(&it.revision, context)) {
            let waiting = downloads::awaiting(&download, context);
            match (&self.assigned.obstacle, waiting.phase()) {
                (None, _) => self.assigned.obstacle = Some(waiting),
                (Some(State::RolledBack(why)), Some((_, waits))) => {
                    let cause = format!("{why}; the last good revision is not back yet: {waits}");
                    self.assigned.obstacle = Some(State::Blocked(cause));
                }
                _ => {}
            }
            self.assigned.download.get_or_insert(download);
        }
        self.candidates
            .retain(|it| downloads::missing(&it.revision, context).is_none());
    }

    /// Offers the good revision in place of `current`. With none, the Unit is taken off the node.
    fn go_back(&mut self, good: Option<&Revision>, current: Option<&Revision>) {
        self.offer(good);
        self.offer(current.filter(|_| good.is_some()));
        self.withdrawn |= good.is_none();
    }

    pub fn offer(&mut self, revision: Option<&Revision>) {
        let Some(revision) = revision else { return };
        let mut offered = self.candidates.iter();
        if offered.all(|other| other.revision.id != revision.id) {
            self.candidates.extend(Candidate::of(revision));
        }
    }
}

impl Choices {
    /// Whether what `owner` has laid has to be left as it is.
    pub fn is_frozen(&self, owner: &str) -> bool {
        let choice = self.units.get(owner);
        choice.map_or(!self.complete, Choice::is_frozen)
    }

    pub fn taken(&self) -> impl Iterator<Item = (&String, &Candidate)> {
        let units = self.units.iter();
        units.filter_map(|(name, choice)| Some((name, choice.taken()?)))
    }

    /// The choice for `name`, which is gone if it has none yet.
    pub fn of(&mut self, name: &str, state: &NodeState) -> &mut Choice {
        self.units.entry(name.to_owned()).or_insert_with(|| {
            let mut choice = Choice::default();
            (choice.withdrawn, choice.gone) = (true, true);
            choice.created = created(name, state);
            if let Some(record) = state.boot.units.get(name) {
                choice.assigned.target.uid.clone_from(&record.target.uid);
            }
            choice
        })
    }
}

pub fn select(desired: &Desired, context: Context) -> Choices {
    let (state, mut units) = (context.state, BTreeMap::new());
    for (name, unit) in &desired.units {
        units.insert(name.clone(), choose(name, unit, desired, context));
    }
    for (name, history) in &state.cache.units {
        if let Some(outage) = desired.unreadable.get(name) {
            let record = state.boot.units.get(name);
            units.insert(name.clone(), keep(history, record, outage));
        }
    }
    for (name, choice) in &mut units {
        if desired.disabled.contains(name) {
            choice.candidates.clear();
            choice.assigned.obstacle = Some(State::Disabled);
            (choice.withdrawn, choice.assigned.retries) = (true, false);
            // It takes no Lease. Returning one that it has would hand a bad edit on to the next node.
            if let Some(lease) = &mut choice.assigned.lease {
                lease.need = LeaseNeed::Keep;
            }
        } else if state.attempts.postponed.contains(name) {
            let why = "the deadline left no time for its files, so the next pass lays them";
            choice.hold(State::Postponed(why.to_owned()));
        } else if state.attempts.too_slow.contains(name) {
            let why = "the deadline left no time to copy a large file, so `watch` lays it";
            choice.hold(State::Postponed(why.to_owned()));
        }
        choice.await_downloads(context);
    }
    let complete = desired.complete;
    let mut choices = Choices { units, complete };
    let recorded = state.boot.units.keys().filter(|_| complete);
    let cached = state.cache.units.keys();
    for name in cached.chain(&desired.disabled).chain(recorded) {
        choices.of(name, state);
    }
    choices
}

/// When the Unit of this name that the node knows was created.
fn created(name: &str, state: &NodeState) -> String {
    let history = state.cache.units.get(name);
    history.map(|it| it.created.clone()).unwrap_or_default()
}

/// For a Unit whose source can't be read.
fn keep(history: &History, record: Option<&UnitRecord>, outage: &Outage) -> Choice {
    let mut choice = Choice {
        created: history.created.clone(),
        in_effect: record.and_then(UnitRecord::in_effect),
        ..Choice::default()
    };
    match outage {
        Outage::File(error) => {
            choice.assigned.target.required = history.required;
            choice.block(error);
            choice.offer(history.current.as_ref());
        }
        Outage::Cluster => {
            let why = "it is from a cluster with another CA, and is left as it is";
            choice.hold(State::Postponed(why.to_owned()));
        }
    }
    choice
}

/// Decides on rollback, and then on rollout.
fn choose(name: &str, unit: &Selected, desired: &Desired, context: Context) -> Choice {
    let state = context.state;
    let (no_history, no_record) = Default::default();
    let (history, record) = (state.cache.units.get(name), state.boot.units.get(name));
    // A Unit that was deleted and made again inherits nothing, and the old one's files go.
    let is_new = history.is_some_and(|history| history.is_of_another(&unit.target.uid));
    let history = history.filter(|_| !is_new).unwrap_or(&no_history);
    let record = record.filter(|_| !is_new).unwrap_or(&no_record);
    let mut choice = Choice {
        created: unit.provenance.created.clone(),
        withdrawn: is_new,
        in_effect: record.in_effect(),
        ..Choice::default()
    };
    choice.assigned.provenance = Some(unit.provenance.clone());
    choice.assigned.target = unit.target.clone();
    choice.assigned.leased = record.leased.clone();
    choice.assigned.notes.extend(unit.note.clone());
    let contact = &state.boot.contact;
    let is_rejected = |id: &str| {
        history
            .rejected
            .as_ref()
            .is_some_and(|it| it.revision == id)
    };
    let is_barred = |it: &&Revision| is_rejected(&it.id) || contact.is_suspended(name, &it.id);
    let (own_good, current) = (history.good(), history.current.as_ref());
    // A node that remembers nothing good, as one with no disk, goes by what the cluster remembers.
    let remembered = match own_good.is_some() || history.shuns_last_good {
        true => &LastGood::Unknown,
        false => &unit.last_good,
    };
    let good = own_good.or(remembered.revision());
    // For when the desired revision can't be laid now.
    let stay = |choice: &mut Choice| match current.filter(is_barred) {
        Some(_) => choice.go_back(good, current),
        None => choice.offer(current),
    };
    let revision = match &unit.revision {
        Ok(revision) => revision,
        Err(error) => {
            choice.block(error);
            stay(&mut choice);
            choice.offer(remembered.revision().filter(|_| current.is_none()));
            return choice;
        }
    };
    let id = &revision.id;
    let holds_lease = desired.leases.get(name) == Some(unit.target.revision());
    choice.assigned.leased =
        (holds_lease || record.leased.as_ref() == Some(id)).then(|| id.clone());
    let rollout = revision.spec.parse().ok().and_then(|it| it.max_parallel);
    let rollout = rollout.filter(|_| unit.provenance.file.is_none());
    let is_previewed = desired.previewed.as_deref() == Some(name);
    let is_paused = unit.paused && !is_previewed && !history.is_current(id);
    // With no revision in effect, the good one is what the node had.
    let is_paused = is_paused && !(current.is_none() && history.is_good(id));
    let knows_nothing = own_good.is_none() && matches!(remembered, LastGood::Unknown);
    let nothing_safer = knows_nothing && (desired.occasion.booting || history.is_current(id));
    let admitted = rollout.is_none()
        || history.is_good(id)
        || record.revision == *id
        || choice.assigned.leased.is_some()
        || nothing_safer
        || is_previewed;

    let rejected = history.rejected.as_ref().filter(|it| it.revision == *id);
    let (tried, trigger) = (record.tried.as_ref() == Some(id), desired.occasion.trigger);
    let may_retry = rejected.is_some_and(|rejected| !rejected.is_final);
    let retry_is_due = may_retry
        && !tried
        && !is_paused
        && matches!(trigger, Trigger::Watch { settled: true, .. })
        && (good.is_none() || !record.revision.is_empty())
        && matches!(
            health(&state.boot, record),
            Health::Working { ready: true, .. }
        );
    choice.assigned.retries = retry_is_due && admitted;
    let is_retried = choice.assigned.retries || (may_retry && tried && record.retrying);
    let rejected = rejected.filter(|_| !is_retried);
    // Nodes download side by side, and only then take turns.
    let download = downloads::missing(revision, context).filter(|_| !is_paused);
    let takes =
        !admitted && !is_paused && download.is_none() && (rejected.is_none() || retry_is_due);
    choice.assigned.lease = rollout.map(|max_parallel| LeaseRequest {
        unit_uid: unit.target.uid.clone(),
        generation: unit.target.generation,
        revision: unit.target.revision().clone(),
        max_parallel,
        need: if takes {
            LeaseNeed::Take
        } else {
            LeaseNeed::Keep
        },
        failed: false,
        expiry: None,
    });
    if let Some(rejected) = rejected {
        choice.assigned.obstacle = Some(State::RolledBack(rejected.message.clone()));
        choice.go_back(good, current);
    } else if contact.is_suspended(name, id) {
        choice.assigned.obstacle = Some(State::Postponed(SUSPENDED.to_owned()));
        choice.go_back(good, current);
    } else if admitted && !is_paused && download.is_none() {
        choice.offer(Some(revision));
        stay(&mut choice);
    } else {
        let obstacle = match &download {
            _ if is_paused => State::Paused,
            Some(download) => downloads::awaiting(download, context),
            None => State::AwaitingLease(awaiting_lease(name, desired)),
        };
        choice.assigned.download = download;
        let namesake = state.boot.units.get(name);
        if is_new
            && !namesake.is_some_and(|it| matches!(health(&state.boot, it), Health::Failed(_)))
        {
            // The files of its namesake stay until its own can take their place, unless they fail.
            choice.hold(obstacle);
            choice.created = created(name, state);
            return choice;
        }
        // A Unit that was disabled has no current revision, and stays off while it waits.
        let replays_good = !is_paused && record.revision.is_empty() && current.is_some();
        choice.assigned.obstacle = Some(obstacle);
        choice.offer(good.filter(|_| replays_good));
        choice.offer(remembered.revision().filter(|_| record.revision.is_empty()));
        stay(&mut choice);
    }
    choice
}

/// Says that the Unit waits for a Lease, and for whom.
pub fn awaiting_lease(name: &str, desired: &Desired) -> String {
    let waits = "waits for a rollout Lease";
    let Some(Holders { nodes, halted }) = desired.holders.get(name) else {
        return waits.to_owned();
    };
    let mut named = Vec::from_iter(nodes.iter().take(3).cloned()).join(", ");
    if nodes.len() > 3 {
        named += &format!(" and {} more", nodes.len() - 3);
    }
    match halted {
        true => format!("{waits}; the rollout has halted, because the edit failed on {named}"),
        false => format!("{waits}, held by {named}"),
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn an_edit_takes_effect_or_leaves_the_revision_before_it() {
        let leased = format!("{}, rollout: {{maxParallel: 1}}", service("a", "two"));
        let lacking = file("/etc/a.conf", "secretKeyRef: {name: s, key: k}");
        for (edit, status, content) in [
            (service("a", "two"), "Applied", "two"),
            (service("a", "bad"), "RolledBack a.service failed", "one"),
            ("nonsense: 1".to_owned(), "Failed", "one"),
            (lacking, "Failed key k of Secret", "one"),
            (leased, "Pending waits for a rollout Lease", "one"),
        ] {
            let mut world = World::default();
            world.put("a", &service("a", "one")).settle();
            world.put("a", &edit).settle();
            assert!(
                world.status("a").starts_with(status),
                "{}",
                world.status("a")
            );
            assert_eq!(world.read("/etc/a.conf"), Some(content), "{edit}");
        }
    }

    #[test]
    fn a_unit_that_is_made_again_has_no_revision_to_go_back_to() {
        let mut world = World::default();
        world.put("a", &file("/etc/a", "content: old")).settle();
        assert_eq!(
            world.delete("a").put("a", "nonsense: 1").settle(),
            "-/etc/a"
        );
    }

    /// A node that has just booted with nothing, and the Unit `a` with this `status.lastGoodSpec`.
    fn remembering(last_good: &str, edit: &str) -> World {
        let mut world = World::default();
        let spec = |spec| format!("{spec}, rollout: {{maxParallel: 1}}");
        let earlier = world.put("a", &spec(last_good)).cluster.units[0].clone();
        world.put("a", &spec(edit)).cluster.units[0].last_good = Some(earlier.spec);
        world.is_booting = true;
        world
    }

    #[test]
    fn a_node_with_no_good_revision_boots_what_the_cluster_remembers() {
        let [one, two] = ["one", "two"].map(|content| service("a", content));
        let lacking = file("/etc/a.conf", "secretKeyRef: {name: s, key: k}");
        let elsewhere = format!("{one}, nodeLabelSelector: {{matchLabels: {{a: b}}}}");
        for (last_good, edit, content) in [
            (&one, &two, Some("one")),
            (&one, &format!("{two}, paused: true"), Some("one")),
            (&one, &lacking, Some("one")),
            (&lacking, &two, Some("two")),
            (&elsewhere, &two, None),
            (&elsewhere, &format!("{two}, required: true"), Some("two")),
        ] {
            let mut world = remembering(last_good, edit);
            world.settle();
            assert_eq!(
                world.read("/etc/a.conf"),
                content,
                "{last_good}, then {edit}"
            );
            assert_eq!(world.settle(), "");
        }
    }

    #[test]
    fn what_was_disabled_here_does_not_come_back_as_the_last_good_spec() {
        let mut world = remembering(&service("a", "one"), &service("a", "two"));
        let last_good = world.cluster.units[0].last_good.clone();
        world.settle();
        world.is_booting = false;
        world.disabled.insert("a".to_owned());
        world.settle();
        let edit = format!("{}, rollout: {{maxParallel: 1}}", service("a", "three"));
        world.put("a", &edit).cluster.units[0].last_good = last_good;
        world.settle();
        world.disabled.clear();
        assert_eq!(world.settle(), "");
    }

    #[test]
    fn a_disabled_unit_goes_and_comes_back() {
        let mut world = World::default();
        world.put("a", &file("/etc/a", "content: x")).settle();
        world.disabled.insert("a".to_owned());
        assert_eq!(world.settle(), "-/etc/a");
        assert_eq!(world.status("a"), "Disabled disabled on this node");
        world.disabled.clear();
        assert_eq!(world.settle(), "+/etc/a");
    }
}
