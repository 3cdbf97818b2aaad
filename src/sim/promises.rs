//! Checks the six promises, and that there are no false alarms.
//!
//! What is true comes from the models: the files, the runs of the services, and the cluster.
//! bootunit's report is read only to be held against that.

use super::catalog::{APP, EARLY, Role, install, stamp};
use super::node::SimNode;
use super::programs::{Harm, KUBELET, RUNTIME, SSHD};
use crate::plan::testing::{LIMITS, World};
use crate::state::health::report;
use crate::state::time::{Moment, SECOND, Span};
use crate::unit::DEFAULT_MIN_READY;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

pub const MIN_READY: Span = Span::seconds(DEFAULT_MIN_READY);

/// Three for each of three suspects, and the boots that tell them apart.
const MOST_DEAD_BOOTS: u32 = 12;

/// What has been seen of a history so far.
#[derive(Default)]
pub struct Witness {
    /// By their numbers, which are their Units' generations too.
    pub edits: Vec<Edit>,
    /// The edit that the cluster has of each Unit.
    pub desired: BTreeMap<Role, usize>,
    /// The last harmless edit of each Unit with which the node has come to rest.
    pub ways_back: BTreeMap<Role, usize>,
    /// The harmless edits that were laid when the last pass ended.
    laid: Vec<usize>,
    /// Those of the previous boot, until kubelet has started in this one.
    to_replay: Option<Vec<usize>>,
    /// How many boots in a row have ended before kubelet had stayed up in them.
    short_boots: u32,
    dead_boots: u32,
    has_lasted: bool,
    /// Since when nothing but bootunit and its Units' services has kept kubelet's job waiting.
    held_since: Option<Moment>,
    has_stopped_kubelet: bool,
}

pub struct Edit {
    pub role: Role,
    pub harm: Harm,
    stamp: String,
    was_laid: bool,
    /// The node has come to rest with it undone.
    is_rejected: bool,
    /// Someone has asked for another try, which is a change of its own.
    is_retried: bool,
    /// The design lets bootunit be wrong about it. Each place that sets this says why.
    is_excused: bool,
    outages: u32,
}

impl Edit {
    fn is_laid(&self, node: &SimNode) -> bool {
        let text = node.machine.world.read(self.role.path());
        text.is_some_and(|text| text.contains(&self.stamp))
    }

    fn is_harmless(&self) -> bool {
        self.harm == Harm::Harmless
    }

    /// Whether its service has stayed up with it and done its work, in any boot.
    fn has_run(&self, node: &SimNode) -> bool {
        let systemd = &node.machine.systemd;
        let Some(service) = self.role.service() else {
            return true;
        };
        let mut runs = systemd.ended.iter().chain(systemd.run(service));
        runs.any(|run| run.text.contains(&self.stamp) && run.uptime(node.now()) >= MIN_READY)
    }
}

/// Whether the service is down, and a stray kill has ended its last sound run.
fn is_killed(service: &str, node: &SimNode) -> bool {
    let systemd = &node.machine.systemd;
    let mut ended = systemd.ended.iter();
    let last = ended.rfind(|run| run.unit == service && run.is_sound());
    systemd.run(service).is_none() && last.is_some_and(|run| run.has_crashed)
}

impl std::fmt::Display for Edit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({:?}, {:?})", self.stamp, self.role, self.harm)
    }
}

impl Witness {
    /// Returns its number.
    pub fn note_edit(&mut self, role: Role, harm: Harm) -> usize {
        let number = self.edits.len();
        self.edits.push(Edit {
            role,
            harm,
            stamp: stamp(number),
            was_laid: false,
            is_rejected: false,
            is_retried: false,
            is_excused: false,
            outages: 0,
        });
        self.desired.insert(role, number);
        number
    }

    pub fn note_outage(&mut self) {
        for edit in self.edits.iter_mut().filter(|edit| edit.is_harmless()) {
            edit.outages += 1;
            // Two outages may each begin with the edit laid, and end with it undone.
            edit.is_excused |= edit.outages >= 2;
        }
    }

    pub fn note_retry(&mut self, role: Role, node: &SimNode) {
        for edit in self.edits.iter_mut().filter(|edit| edit.role == role) {
            edit.is_rejected = false;
            edit.is_retried = !edit.is_laid(node);
        }
    }

    pub fn note_stop_of_kubelet(&mut self) {
        self.has_stopped_kubelet = true;
    }

    /// The boot is about to end, by a revision's doing if it `has_panicked`.
    pub fn note_end_of_boot(&mut self, has_panicked: bool) -> Result<()> {
        self.short_boots = if self.has_lasted {
            0
        } else {
            self.short_boots + 1
        };
        self.dead_boots = if has_panicked { self.dead_boots + 1 } else { 0 };
        ensure!(
            self.dead_boots <= MOST_DEAD_BOOTS,
            "promise 1: no boot lasts"
        );
        if self.short_boots >= 2 && !has_panicked {
            // With the boot that laid it, that makes three, and no node can tell what ended them.
            for edit in self.edits.iter_mut().filter(|edit| edit.is_harmless()) {
                edit.is_excused = true;
            }
        }
        // After that many, a revision is left out to see whether it is the cause.
        self.to_replay = (self.short_boots < 2).then(|| self.laid.clone());
        self.has_lasted = false;
        self.held_since = None;
        Ok(())
    }

    /// For each moment. `was_in_touch` is of the moment before.
    pub fn watch(&mut self, node: &SimNode, was_in_touch: bool) -> Result<()> {
        let kubelet = node.machine.systemd.running(KUBELET);
        self.has_lasted |= kubelet.is_some_and(|run| run.uptime(node.now()) > MIN_READY + SECOND);
        for edit in &mut self.edits {
            if edit.is_harmless() || !edit.is_laid(node) {
                continue;
            }
            ensure!(
                !edit.is_rejected,
                "rule 8: {edit} was rejected, and is laid again"
            );
            let is_new = !edit.was_laid || edit.is_retried;
            edit.was_laid = true;
            edit.is_retried = false;
            edit.is_excused |= match edit.harm {
                // A sign counts only if it held before the change.
                Harm::CutsOff => is_new && !was_in_touch,
                // A Node that can't be read is not known.
                Harm::NotReady => (is_new && !node.is_ready) || !node.is_in_touch(),
                // A service that had failed before a change counts against none.
                _ if edit.role == Role::Sshd => is_killed(SSHD, node),
                // A first revision whose own new service fails is tried again.
                _ => edit.role.brings_its_service() && !self.ways_back.contains_key(&edit.role),
            };
        }
        self.watch_kubelet(node)
    }

    fn watch_kubelet(&mut self, node: &SimNode) -> Result<()> {
        let systemd = &node.machine.systemd;
        let is_held = systemd.has_job(KUBELET) && !systemd.has_job(RUNTIME);
        self.held_since = is_held.then(|| self.held_since.unwrap_or(node.now()));
        // The replay and the gate each have a deadline, and an edit may come at the end of that.
        let is_late = |since| node.now() > since + 4 * LIMITS.deadline;
        ensure!(
            !self.held_since.is_some_and(is_late),
            "promise 1: kubelet is held"
        );
        if systemd.run(KUBELET).is_none() {
            return Ok(());
        }
        // While a harmful edit is being looked for, a harmless one may be undone for an experiment.
        let mut harmful = self.edits.iter().filter(|edit| !edit.is_harmless());
        let has_trouble = harmful.any(|edit| edit.was_laid && !edit.is_rejected);
        for number in self.to_replay.take().into_iter().flatten() {
            let edit = &self.edits[number];
            let is_due = self.is_wanted(number, node) && !edit.is_excused && !has_trouble;
            ensure!(
                !is_due || edit.is_laid(node),
                "promise 2: kubelet has started without {edit}"
            );
        }
        Ok(())
    }

    fn is_wanted(&self, number: usize, node: &SimNode) -> bool {
        let role = self.edits[number].role;
        self.desired.get(&role) == Some(&number)
            && !node.machine.world.disabled.contains(role.name())
    }

    /// For the end of each pass.
    pub fn read_report(&mut self, node: &SimNode) -> Result<()> {
        let saved = &node.machine.saved;
        for unit in report(&saved.boot, &saved.cache).units {
            let Some(edit) = self.edits.get(unit.generation as usize) else {
                continue;
            };
            if unit.good {
                self.check_success(edit, node)?;
            }
            let desired = saved.boot.units[&unit.name].target.desired.as_ref();
            let history = saved.cache.units.get(&unit.name);
            let rejection = history.zip(desired).and_then(|(it, id)| it.rejection(id));
            ensure!(
                rejection.is_none() || !edit.is_harmless() || edit.is_excused,
                "a false alarm: {edit} is rejected: {}",
                unit.message
            );
        }
        let laid = self.edits.iter().enumerate();
        let laid = laid.filter(|(_, edit)| edit.is_harmless() && edit.is_laid(node));
        self.laid = laid.map(|(number, _)| number).collect();
        Ok(())
    }

    fn check_success(&self, edit: &Edit, node: &SimNode) -> Result<()> {
        // A stopped kubelet holds up only the Units that restart it.
        let need_not_run = edit.role == Role::Tail && self.has_stopped_kubelet;
        let shows_at_once = match edit.harm {
            Harm::NoCri | Harm::Invalid | Harm::FailsProbe => true,
            Harm::CutsOff => !edit.is_excused,
            _ => false,
        };
        ensure!(
            edit.is_laid(node) && (edit.has_run(node) || need_not_run) && !shows_at_once,
            "promise 3: {edit} is reported as good"
        );
        Ok(())
    }

    /// For a node that is at rest, in touch and Ready.
    pub fn note_rest(&mut self, node: &SimNode) {
        for number in Vec::from_iter(self.desired.values().copied()) {
            let is_wanted = self.is_wanted(number, node);
            let edit = &mut self.edits[number];
            if edit.is_harmless() && edit.is_laid(node) && edit.has_run(node) {
                self.ways_back.insert(edit.role, number);
            }
            edit.is_rejected = is_wanted && edit.was_laid && !edit.is_laid(node);
        }
    }

    /// The Units whose harm the design leaves to the operator.
    pub fn left_to_the_operator(&self, node: &SimNode) -> Vec<Role> {
        let excused = self
            .edits
            .iter()
            .filter(|it| it.is_excused && !it.is_harmless());
        excused
            .filter(|it| it.is_laid(node))
            .map(|it| it.role)
            .collect()
    }

    /// For a node on which the faults have stopped, and nothing more will happen.
    pub fn check_outcome(&self, node: &SimNode) -> Result<()> {
        let machine = &node.machine;
        for edit in &self.edits {
            // Only a boot can show that one.
            let may_stay = edit.harm == Harm::Harmless || edit.harm.ends_boots();
            ensure!(may_stay || !edit.is_laid(node), "promise 6: {edit} stays");
            let is_taken_off = !self.desired.contains_key(&edit.role) && !edit.is_excused;
            ensure!(
                !is_taken_off || !edit.is_laid(node),
                "promise 4: {edit} outlasts its Unit"
            );
            let run = edit.role.service().and_then(|it| machine.systemd.run(it));
            let is_read = run.is_some_and(|run| run.text.contains(&edit.stamp));
            ensure!(
                !is_read || edit.is_laid(node),
                "promise 6: its service runs on with {edit}"
            );
            let is_unread = edit.role.service().is_some() && !is_read;
            ensure!(
                !is_unread || !edit.is_laid(node),
                "rule 7: no service runs with {edit}"
            );
        }
        for service in [KUBELET, RUNTIME, SSHD] {
            ensure!(
                machine.systemd.running(service).is_some(),
                "rule 7: {service} is left down"
            );
        }
        ensure!(node.is_ready, "promise 1: the Node is NotReady");
        let units = report(&machine.saved.boot, &machine.saved.cache).units;
        for (role, number) in &self.desired {
            let edit = &self.edits[*number];
            if !self.is_wanted(*number, node) || edit.is_excused {
                continue;
            }
            let unit = units.iter().find(|unit| unit.name == role.name());
            let is_good = unit.is_some_and(|it| it.good && it.generation == *number as i64);
            let status = machine.world.status(role.name());
            ensure!(
                is_good || !edit.is_harmless(),
                "promise 3: {edit} is not good: {status}"
            );
            if let Some(way_back) = self.ways_back.get(role) {
                let mut since = self.edits[*way_back..].iter().filter(|it| it.role == *role);
                // The way back from a boot that dies is the last revision that has been through one.
                let is_kept =
                    since.any(|it| it.is_laid(node) || it.is_excused || it.harm.ends_boots());
                ensure!(is_kept, "promise 6: {} is not back", self.edits[*way_back]);
            }
        }
        Ok(())
    }

    /// For such a node once its Units are deleted.
    pub fn check_removal(&self, node: &SimNode) -> Result<()> {
        let mut image = World::default();
        install(&mut image);
        let machine = &node.machine;
        for path in image.disk.keys().chain(machine.world.disk.keys()) {
            let is_same = image.disk.get(path) == machine.world.disk.get(path);
            let is_ours = !path.starts_with("/var");
            ensure!(
                is_same || !is_ours,
                "promise 4: {} is not as it was",
                path.display()
            );
        }
        for service in [APP, EARLY] {
            ensure!(
                machine.systemd.run(service).is_none(),
                "promise 4: {service} runs on"
            );
        }
        self.check_outcome(node)
    }
}
