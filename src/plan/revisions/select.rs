//! Weighs each desired Unit against its past on this node, and selects the revisions to lay.

use super::desired::{Desired, LastGood, Outage, Selected};
use super::downloads;
use super::turns::{self, VitalPaths};
use crate::plan::observed::Context;
use crate::plan::system::early::Early;
use crate::state::exchange::{Progress, TurnRequest};
use crate::state::history::History;
use crate::state::node::{Assignment, NodeState};
use crate::state::reason::Wait;
use crate::state::unit::UnitRecord;
use crate::unit::{Revision, RevisionId, Setting, Spec, SysctlKey};
use std::{collections::BTreeMap, path::Path, sync::Arc};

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
    /// It is gone, and is laid only while this revision of another Unit isn't.
    pub yields_to: Option<(String, Option<RevisionId>)>,
    /// The revision of this Unit that is wholly in effect.
    pub in_effect: Option<RevisionId>,
}

pub struct Candidate {
    pub revision: Revision,
    pub spec: Arc<Spec>,
    /// Known once it has been taken.
    pub early: Early,
    /// Why it can't be laid.
    pub error: Option<String>,
    /// Why it lost to an older Unit, which lasts only while that Unit is laid.
    pub conflict: Option<String>,
    /// Nothing else stands in its way.
    pub is_outranked: bool,
}

impl Candidate {
    pub fn of(revision: &Revision) -> Option<Self> {
        Some(Self {
            spec: revision.spec.parse().ok()?,
            revision: revision.clone(),
            early: Early::default(),
            error: None,
            conflict: None,
            is_outranked: false,
        })
    }

    pub fn modules(&self) -> impl Iterator<Item = &String> {
        self.spec.kernel_modules.iter().chain(&self.early.modules)
    }

    pub fn sysctls(&self) -> impl Iterator<Item = (&SysctlKey, &Setting)> {
        self.spec.sysctl.iter().chain(&self.early.sysctl)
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

    /// Whether what the Unit has on the node is to give way to another revision, or to nothing.
    pub fn is_changing(&self) -> bool {
        self.is_fresh() || (self.taken.is_none() && self.withdrawn)
    }

    pub fn is_frozen(&self) -> bool {
        self.taken.is_none() && !self.withdrawn
    }

    /// Whether it is left as it is at `path`. Its files on a mount go before the mount does.
    pub fn keeps(&self, path: &Path) -> bool {
        match &self.assigned.wait {
            Some(Wait::Stopping(name)) => name.mount_point().is_none_or(|it| !path.starts_with(it)),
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
        let earlier = self.assigned.wait.as_ref().map(Wait::to_string);
        let cause = match earlier.filter(|earlier| earlier != cause) {
            Some(earlier) => format!("{earlier}; {cause}"),
            None => cause.to_owned(),
        };
        self.assigned.wait = Some(if self.gone {
            Wait::Removing(cause)
        } else {
            Wait::Blocked(cause)
        });
    }

    /// Leaves the Unit as it is for now.
    pub fn hold(&mut self, wait: Wait) {
        self.candidates.clear();
        self.taken = None;
        self.withdrawn = false;
        self.gone = false;
        self.assigned.provenance = None;
        self.assigned.wait = Some(wait);
    }

    /// The same for what only an operator can end. It takes no turn, and keeps one that it has,
    /// since ending that would hand a bad edit on to the next node.
    pub fn hold_by_hand(&mut self, wait: Wait) {
        self.hold(wait);
        self.yields_to = None;
        self.assigned.download = None;
        self.assigned.turn.take_if(|turn| turn.is_deletion);
        if let Some(turn) = &mut self.assigned.turn {
            turn.progress = Progress::Stuck;
        }
    }

    /// Drops the revision that was taken, until another program has closed `path`. With no other
    /// to take, the Unit is left as it is, unless it `is_half_laid`.
    pub fn await_close(&mut self, path: &Path, is_half_laid: bool) {
        if let Some(taken) = self.taken.take() {
            self.candidates.remove(taken);
        }
        self.assigned.open_file = Some(path.to_owned());
        let wait = self.assigned.wait.take();
        let wait = wait.unwrap_or(Wait::Writer(path.to_owned()));
        if self.candidates.is_empty() && !is_half_laid {
            return self.hold(wait);
        }
        self.assigned.wait = Some(wait);
        self.withdrawn |= is_half_laid;
    }

    /// Drops the candidates that lack a download. The Unit waits for it if that is the best one.
    fn await_downloads(&mut self, context: Context) {
        let best = self.candidates.first();
        if let Some(download) = best.and_then(|it| downloads::missing(&it.revision, context)) {
            let waits = downloads::awaiting(&download, context);
            match &self.assigned.wait {
                None => self.assigned.wait = Some(waits),
                Some(Wait::Rejected(why)) => {
                    let cause = format!("{why}; the last good revision is not back yet: {waits}");
                    self.assigned.wait = Some(Wait::Blocked(cause));
                }
                Some(_) => {}
            }
            self.assigned.download.get_or_insert(download);
        }
        self.candidates
            .retain(|it| downloads::missing(&it.revision, context).is_none());
    }

    /// Offers what the Unit has, for when the desired revision can't be laid, unless that is undone.
    fn stay(&mut self, history: &History, remembered: Option<&Revision>) {
        let Some(current) = &history.current else {
            return;
        };
        let meant = history.change().revision().or(remembered);
        if meant.is_some_and(|meant| meant.id == current.id) {
            self.offer(Some(current));
        } else {
            self.go_back(history, remembered);
        }
    }

    /// Offers the revision that the Unit is to go back to. With none, it is taken off the node.
    fn go_back(&mut self, history: &History, remembered: Option<&Revision>) {
        let meant = history.change().revision().or(remembered);
        self.offer(meant);
        // What is running stays if that can't be laid, and what isn't running is not started for it.
        let is_running = self.in_effect.is_some() && meant.is_some();
        self.offer(history.current.as_ref().filter(|_| is_running));
        self.offer(history.good());
        self.withdrawn |= meant.is_none();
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

    pub fn is_held(&self, name: &str) -> bool {
        self.units
            .get(name)
            .is_some_and(|it| matches!(it.assigned.wait, Some(Wait::Held(_))))
    }

    pub fn is_going_back(&self, name: &str) -> bool {
        let wait = self
            .units
            .get(name)
            .and_then(|it| it.assigned.wait.as_ref());
        matches!(wait, Some(Wait::Rejected(_) | Wait::Suspended(_)))
    }

    pub fn taken(&self) -> impl Iterator<Item = (&String, &Candidate)> {
        let units = self.units.iter();
        units.filter_map(|(name, choice)| Some((name, choice.taken()?)))
    }

    /// The choice for `name`, which is gone if it has none yet.
    pub fn of(&mut self, name: &str, state: &NodeState) -> &mut Choice {
        self.units.entry(name.to_owned()).or_insert_with(|| {
            let mut choice = Choice {
                withdrawn: true,
                gone: true,
                created: created(name, state),
                ..Choice::default()
            };
            if let Some(record) = state.boot.units.get(name) {
                choice.assigned.target.uid.clone_from(&record.target.uid);
            }
            choice
        })
    }
}

pub fn select(desired: &Desired, paths: &VitalPaths, context: Context) -> Choices {
    let state = context.state;
    let mut units = BTreeMap::new();
    for (name, unit) in &desired.units {
        units.insert(name.clone(), choose(name, unit, desired, paths, context));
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
            choice.assigned.wait = Some(Wait::Disabled);
            choice.withdrawn = true;
            // It takes no turn. Ending one that it has would hand a bad edit on to the next node.
            if let Some(turn) = &mut choice.assigned.turn {
                turn.progress = Progress::Stuck;
            }
        } else if state.attempts.postponed.contains(name) {
            choice.hold(Wait::NextPass);
        } else if state.attempts.too_slow.contains(name) {
            choice.hold(Wait::LargeFile);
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
        in_effect: record.and_then(UnitRecord::in_effect).cloned(),
        ..Choice::default()
    };
    match outage {
        Outage::File(error) => {
            choice.assigned.target.required = history.required;
            choice.block(error);
            choice.stay(history, None);
        }
        Outage::Cluster => choice.hold(Wait::OtherCluster),
        Outage::Definition => {
            choice.assigned.target.required = history.required;
            choice.assigned.target.secret = history.holds_values();
            choice.assigned.wait = Some(Wait::Orphaned);
            choice.stay(history, None);
        }
    }
    choice
}

/// Decides on rollback, and then on rollout.
pub fn choose(
    name: &str,
    unit: &Selected,
    desired: &Desired,
    paths: &VitalPaths,
    context: Context,
) -> Choice {
    let state = context.state;
    let no_history = History::default();
    let no_record = UnitRecord::default();
    let history = state.cache.units.get(name).unwrap_or(&no_history);
    let record = state.boot.units.get(name).unwrap_or(&no_record);
    let mut provenance = unit.provenance.clone();
    // A Unit that is made again keeps its rank, or a restore could reorder a shared file.
    if history.uid.is_some() && unit.target.uid.is_some() {
        provenance.created.clone_from(&history.created);
    }
    let mut choice = Choice {
        created: provenance.created.clone(),
        in_effect: record.in_effect().cloned(),
        ..Choice::default()
    };
    choice.assigned.provenance = Some(provenance);
    choice.assigned.target = unit.target.clone();
    choice.assigned.admitted.clone_from(&record.admitted);
    choice.assigned.notes.extend(unit.note.clone());
    // On a running node that has nothing, the last good spec would be a change like any other.
    let remembered = remembered(unit, history).revision();
    let remembered = remembered
        .filter(|it| history.current.is_some() || turns::may_begin_with(it, unit, paths, context));
    let revision = match &unit.revision {
        Ok(revision) => revision,
        Err(error) => {
            choice.block(error);
            choice.stay(history, remembered);
            choice.offer(remembered.filter(|_| history.current.is_none()));
            return choice;
        }
    };
    let mut turn = turns::request(unit, revision, history, paths);
    let has_turn = turn.as_ref().is_some_and(|it| desired.has_turn(name, it));
    let due = turn.as_ref().filter(|_| !has_turn);
    let wait = obstacle(unit, revision, (history, record), due, desired, context);
    if history.is_current(&revision.id) || matches!(wait, Some(Wait::Rejected(_))) {
        choice.assigned.admitted = None;
    } else if has_turn && wait.is_none() {
        choice.assigned.admitted = Some(revision.fingerprint());
    } else {
        let admitted = &mut choice.assigned.admitted;
        admitted.take_if(|it| *it != revision.fingerprint());
    }
    if let Some(turn) = turn.as_mut().filter(|_| wait == Some(Wait::Turn)) {
        turn.progress = Progress::Waiting;
    }
    let is_kept_out = matches!(wait, Some(Wait::Halted(_) | Wait::Paused));
    choice.assigned.turn = turn.filter(|_| !is_kept_out);
    match wait {
        None => {
            choice.offer(Some(revision));
            choice.stay(history, remembered);
        }
        Some(wait @ (Wait::Rejected(_) | Wait::Suspended(_))) => {
            choice.assigned.wait = Some(wait);
            choice.go_back(history, remembered);
        }
        Some(wait) => {
            let is_paused = wait == Wait::Paused;
            choice.assigned.download = downloads::missing(revision, context).filter(|_| !is_paused);
            choice.assigned.wait = Some(wait);
            if record.revision.is_none() {
                // A Unit that was disabled has no current revision, and stays off while it waits.
                let replays_good = !is_paused && history.current.is_some();
                choice.offer(history.good().filter(|_| replays_good));
                choice.offer(remembered);
            }
            choice.stay(history, remembered);
        }
    }
    choice
}

/// A node that remembers nothing good, as one with no disk, goes by what the cluster remembers.
fn remembered<'a>(unit: &'a Selected, history: &History) -> &'a LastGood {
    if history.good().is_some() || history.distrusts_last_good {
        &LastGood::Unknown
    } else {
        &unit.last_good
    }
}

/// The first thing that keeps the desired `revision` out. `turn` is the one that it lacks.
fn obstacle(
    unit: &Selected,
    revision: &Revision,
    (history, record): (&History, &UnitRecord),
    turn: Option<&TurnRequest>,
    desired: &Desired,
    context: Context,
) -> Option<Wait> {
    let id = &revision.id;
    if let Some(cause) = history.rejection(id).filter(|_| !history.is_good(id)) {
        return Some(Wait::Rejected(cause.clone()));
    }
    let is_attempted = (history.change().attempt()).is_some_and(|it| it.revision.id == *id);
    if let Some(trouble) = history.trouble().filter(|_| is_attempted) {
        return Some(Wait::Suspended(trouble.clone()));
    }
    // With no revision in effect, the good one is what the node had.
    let has_it = history.is_current(id) || (history.current.is_none() && history.is_good(id));
    if unit.paused && !has_it && !desired.previews_paused {
        return Some(Wait::Paused);
    }
    let has_begun = is_attempted
        || history.is_good(id)
        || history.is_current(id)
        || (record.admitted.as_ref()).is_some_and(|it| *it == revision.fingerprint())
        || (unit.paused && desired.previews_paused);
    if let Some(halt) = unit.stage.halt().filter(|_| !has_begun) {
        return Some(Wait::Halted(halt.clone()));
    }
    // Nodes download side by side, and only then take turns.
    if let Some(download) = downloads::missing(revision, context) {
        return Some(downloads::awaiting(&download, context));
    }
    let turns = turn.filter(|_| !has_begun)?.turns;
    let alters_nothing = (history.current.as_ref()).is_some_and(|it| it.lays_the_same_as(revision));
    let remembered = remembered(unit, history);
    let is_free = alters_nothing || turns::needs_none(turns, unit, history, remembered, context);
    (!is_free).then_some(Wait::Turn)
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;
    use crate::unit::Uid;

    #[test]
    fn an_edit_takes_effect_or_leaves_the_revision_before_it() {
        let in_turns = format!("{}, rollout: {{maxParallel: 1}}", service("a", "two"));
        let lacking = file("/etc/a.conf", "secretKeyRef: {name: s, key: k}");
        for (edit, status, content) in [
            (service("a", "two"), "Applied", "two"),
            (service("a", "bad"), "RolledBack a.service failed", "one"),
            ("nonsense: 1".to_owned(), "Failed", "one"),
            (lacking, "Failed key k of Secret", "one"),
            (in_turns, "Pending waits for its turn", "one"),
        ] {
            let mut world = World::default();
            world.put("a", &service("a", "one")).settle();
            world.waits_for_turns = true;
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
    fn a_unit_that_is_made_again_is_an_edit() {
        for (spec, effects) in [
            (service("a", "one"), ""),
            ("nonsense: 1".to_owned(), ""),
            (service("a", "two"), "+/etc/a.conf, Restart a.service"),
        ] {
            let mut world = World::default();
            world.put("a", &service("a", "one")).settle();
            assert_eq!(world.delete("a").put("a", &spec).settle(), effects);
        }
    }

    #[test]
    fn a_unit_that_goes_with_its_crd_stays() {
        let crd = |uid: &str| Some(Uid(uid.to_owned()));
        for (later, stays) in [(crd("1"), false), (None, true), (crd("2"), true)] {
            let mut world = World::default();
            world.cluster.definition = crd("1");
            world.put("a", &service("a", "one")).settle();
            world.cluster.definition = later;
            world.delete("a").settle();
            world.reboot().settle();
            assert_eq!(world.read("/etc/a.conf").is_some(), stays);
            assert_eq!(world.status("a").contains("orphaned"), stays);

            world.cluster.definition = crd("2");
            world.put("a", &service("a", "one"));
            assert_eq!(world.settle().is_empty(), stays);
            world.delete("a").settle();
            assert_eq!(world.read("/etc/a.conf"), None);
        }
    }

    /// A node that has just booted with nothing, and the Unit `a` with this `status.lastGoodSpec`.
    fn remembering(last_good: &str, edit: &str) -> World {
        let mut world = World::default();
        let spec = |spec| format!("{spec}, rollout: {{maxParallel: 1}}");
        let earlier = world.put("a", &spec(last_good)).cluster.units[0].clone();
        world.put("a", &spec(edit)).cluster.units[0].last_good = Some(earlier.spec);
        world.is_booting = true;
        world.waits_for_turns = true;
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
