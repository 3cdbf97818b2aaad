//! Plays a history on a node, ends its faults, and then deletes its Units.

use super::catalog::Role;
use super::history::{Event, Root, random};
use super::node::{SimNode, Turn};
use super::programs::{Harm, KUBELET, KUBELET_CONFIG, MILLISECOND, SSHD};
use super::promises::{MIN_READY, Witness};
use super::search::{Outcome, hunt};
use crate::plan::testing::LIMITS;
use crate::state::systemd::Verb;
use crate::state::time::{Moment, SECOND, Span};
use anyhow::{Result, bail, ensure};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

const HISTORIES: usize = 2000;

const MINUTE: Span = Span::seconds(60);

/// A history that takes more has a loop in it.
const MOST_STEPS: usize = 4000;

/// After a long outage, an experiment is tried again only every two hours.
const MOST_MINUTES: u32 = 6 * 60;

pub struct Play {
    pub node: SimNode,
    witness: Witness,
    /// The events, the passes, and the jumps of the clock.
    pub steps: usize,
    /// The Units that have `reportLogs`.
    touched: BTreeSet<Role>,
    is_kubelet_stopped: bool,
    must_stay_stopped: bool,
    /// When a pass last came to its end.
    passed_at: Moment,
    has_killed: bool,
    /// A stray kill has left sshd down, and bootunit doesn't have to start it.
    is_sshd_dead: bool,
}

impl Play {
    pub fn new(root: Root) -> Self {
        Self {
            node: SimNode::new(root),
            witness: Witness::default(),
            steps: 0,
            touched: BTreeSet::new(),
            is_kubelet_stopped: false,
            must_stay_stopped: false,
            passed_at: Moment::START,
            has_killed: false,
            is_sshd_dead: false,
        }
    }

    pub fn run(&mut self, events: &[Event]) -> Result<()> {
        // Only by its neighbour does `Tail` reach kubelet, so that is always there.
        if events
            .iter()
            .any(|it| matches!(it, Event::Edit(Role::Tail, _)))
        {
            self.happen(Event::Edit(Role::Head, Harm::Harmless))?;
            // A quarantine could take it off, if it had never been through a whole boot.
            self.come_to_rest()?;
            self.happen(Event::Reboot)?;
        }
        self.come_to_rest()?;
        for event in events {
            self.happen(*event)?;
        }
        self.end_faults()?;
        self.come_to_rest()?;
        self.witness.check_outcome(&self.node)?;

        let writes = self.node.machine.writes;
        self.node.wake();
        self.wait(Span::ZERO)?;
        ensure!(
            self.node.machine.writes == writes,
            "promise 5: a pass at rest has written"
        );

        for role in Role::ALL {
            self.delete(role);
        }
        self.come_to_rest()?;
        self.witness.check_removal(&self.node)
    }

    fn happen(&mut self, event: Event) -> Result<()> {
        if matches!(event, Event::StopKubelet | Event::KubeadmReset) {
            self.let_the_start_be_seen()?;
        }
        self.steps += 1;
        let node = &mut self.node;
        node.machine.note(|| format!("> {event:?}"));
        let world = &mut node.machine.world;
        match event {
            Event::Wait(seconds) => self.wait(seconds * SECOND + 20 * MILLISECOND)?,
            Event::Edit(role, harm) => {
                self.witness.note_edit(role, harm);
                self.publish(role);
            }
            Event::Touch(role) => self.touch(role)?,
            Event::Delete(Role::Head)
            | Event::Deselect(Role::Head)
            | Event::Disable(Role::Head) => {}
            Event::Delete(role) => self.delete(role),
            Event::Deselect(role) => self.deselect(role),
            Event::Disable(role) => {
                world.disabled.insert(role.name().to_owned());
                node.command(None);
                self.witness.ways_back.remove(&role);
            }
            Event::Enable(role) => self.enable(role),
            Event::Retry(role) => {
                let mut units = world.cluster.units.iter_mut();
                if let Some(unit) = units.find(|unit| unit.name == role.name()) {
                    unit.retry = Some(self.steps.to_string());
                }
                node.published = Arc::new(world.cluster.clone());
                self.witness.note_retry(role, &self.node);
            }
            Event::Outage => {
                node.has_outage = true;
                self.witness.note_outage();
            }
            Event::Reconnect => node.has_outage = false,
            Event::SlowRuntime => drop(world.write("/var/lib/containerd/load", "#slow.", 0o600)),
            Event::StopKubelet => self.stop_kubelet(),
            Event::StartKubelet => self.start_kubelet(Verb::Start),
            Event::StrayKill(service) => self.kill(service),
            Event::SecondKill(service) => {
                let now = node.now();
                node.machine.systemd.kill(service, now);
            }
            Event::KubeadmReset => {
                world.disk.remove(Path::new(KUBELET_CONFIG));
                self.stop_kubelet();
            }
            Event::KubeadmJoin if world.read(KUBELET_CONFIG).is_some() => {}
            Event::KubeadmJoin => {
                world.write(KUBELET_CONFIG, "#joined.", 0o600);
                self.start_kubelet(Verb::Restart);
            }
            Event::Reboot => {
                node.shut_down();
                self.boot(false)?;
            }
            Event::PowerCut => self.boot(false)?,
            Event::KillAfter(writes) | Event::PowerCutAfter(writes) => {
                node.machine.writes_left = Some(writes);
                node.loses_power = event != Event::KillAfter(writes);
            }
        }
        Ok(())
    }

    fn publish(&mut self, role: Role) {
        let number = self.witness.desired[&role];
        let mut spec = role.spec(number, self.witness.edits[number].harm);
        if self.touched.contains(&role) {
            spec += ", reportLogs: true";
        }
        self.put(role, &spec, number as i64);
    }

    fn put(&mut self, role: Role, spec: &str, generation: i64) {
        let world = &mut self.node.machine.world;
        let earlier = world
            .cluster
            .units
            .iter()
            .find(|unit| unit.name == role.name());
        let retry = earlier.and_then(|unit| unit.retry.clone());
        let unit = world
            .put(role.name(), spec)
            .cluster
            .units
            .last_mut()
            .unwrap();
        unit.generation = generation;
        unit.retry = retry;
        self.node.published = Arc::new(world.cluster.clone());
    }

    fn touch(&mut self, role: Role) -> Result<()> {
        if !self.witness.desired.contains_key(&role) {
            return Ok(());
        }
        self.wait(Span::ZERO)?;
        let was_at_rest = self.node.is_at_rest();
        let actions = self.node.machine.actions;
        if !self.touched.remove(&role) {
            self.touched.insert(role);
        }
        self.publish(role);
        self.wait(Span::ZERO)?;
        // What follows a power cut is the boot's doing.
        let has_acted = self.node.machine.actions > actions && !self.node.loses_power;
        ensure!(
            !was_at_rest || !has_acted,
            "promise 5: an edit that alters nothing has acted"
        );
        Ok(())
    }

    fn delete(&mut self, role: Role) {
        self.witness.desired.remove(&role);
        self.witness.ways_back.remove(&role);
        let world = self.node.machine.world.delete(role.name());
        self.node.published = Arc::new(world.cluster.clone());
    }

    fn deselect(&mut self, role: Role) {
        self.witness.ways_back.remove(&role);
        if let Some(number) = self.witness.desired.remove(&role) {
            let spec = role.spec(number, self.witness.edits[number].harm);
            self.put(
                role,
                &(spec + ", nodeLabelSelector: {matchLabels: {a: b}}"),
                -1,
            );
        }
    }

    fn enable(&mut self, role: Role) {
        let machine = &mut self.node.machine;
        machine.world.disabled.remove(role.name());
        if let Some(history) = machine.saved.cache.units.get_mut(role.name()) {
            history.forgive();
        }
        self.node.command(self.node.view());
        self.witness.note_retry(role, &self.node);
    }

    /// A run that ends before any pass has seen it looks as if it had ended by itself, and then
    /// bootunit goes by the first promise and starts kubelet.
    fn let_the_start_be_seen(&mut self) -> Result<()> {
        while self.node.machine.systemd.started_at(KUBELET) >= Some(self.passed_at) {
            self.wait(3 * SECOND)?;
        }
        Ok(())
    }

    fn stop_kubelet(&mut self) {
        self.is_kubelet_stopped = true;
        // A stop of a kubelet that isn't running leaves no trace.
        self.must_stay_stopped = self.node.machine.systemd.run(KUBELET).is_some();
        self.witness.note_stop_of_kubelet();
        self.node.systemctl(Verb::Stop, KUBELET);
    }

    /// A start that systemd refuses leaves no trace, so it is the operator's to make again.
    fn start_kubelet(&mut self, verb: Verb) {
        self.must_stay_stopped = false;
        self.is_kubelet_stopped &= !self.node.systemctl(verb, KUBELET);
    }

    /// A second crash is a failure by design, and so is one within `minReadySeconds`.
    fn kill(&mut self, service: &str) {
        let now = self.node.now();
        let systemd = &mut self.node.machine.systemd;
        let uptime = systemd
            .running(service)
            .map_or(Span::ZERO, |run| run.uptime(now));
        if self.has_killed || uptime <= MIN_READY + 3 * SECOND || systemd.has_job(service) {
            return;
        }
        let is_edited = systemd
            .running(service)
            .is_some_and(|it| it.text.contains("#edit"));
        let is_on_probation = is_edited
            && uptime < LIMITS.confirm_timeout
            && !self.witness.ways_back.contains_key(&Role::Sshd);
        self.has_killed = true;
        self.is_sshd_dead = service == SSHD && !is_on_probation;
        systemd.kill(service, now);
    }

    fn boot(&mut self, has_panicked: bool) -> Result<()> {
        self.witness.note_end_of_boot(has_panicked)?;
        self.is_kubelet_stopped = false;
        self.must_stay_stopped = false;
        self.is_sshd_dead = false;
        self.passed_at = Moment::START;
        self.node.boot();
        Ok(())
    }

    /// Puts right what the history has done by hand, and nothing that bootunit has to.
    fn end_faults(&mut self) -> Result<()> {
        self.happen(Event::Wait(1))?;
        self.node.machine.writes_left = None;
        self.node.has_outage = false;
        self.happen(Event::KubeadmJoin)?;
        while self.is_kubelet_stopped {
            self.happen(Event::StartKubelet)?;
            self.wait(SECOND)?;
        }
        if self.is_sshd_dead {
            self.node.systemctl(Verb::Start, SSHD);
        }
        Ok(())
    }

    fn come_to_rest(&mut self) -> Result<()> {
        for _ in 0..MOST_MINUTES {
            self.wait(MINUTE)?;
            let hopeless = self.witness.left_to_the_operator(&self.node);
            if hopeless.is_empty() && self.node.next_timer().is_none() {
                ensure!(self.node.is_at_rest(), "rule 6: a wait has no end");
                return Ok(());
            }
            for role in hopeless {
                self.happen(Event::Disable(role))?;
            }
        }
        bail!("rule 6: the node never comes to rest")
    }

    fn wait(&mut self, span: Span) -> Result<()> {
        let mut end = self.node.now() + span;
        loop {
            ensure!(
                self.steps < MOST_STEPS,
                "rule 6: the node never comes to rest"
            );
            let left = end.since(self.node.now());
            let was_in_touch = self.node.is_in_touch();
            let turn = self.node.turn();
            self.witness.watch(&self.node, was_in_touch)?;
            let has_started = self.node.machine.systemd.has_start_job(KUBELET);
            ensure!(
                !self.must_stay_stopped || !has_started,
                "rule 7: a stopped kubelet is started"
            );
            match turn {
                Turn::Pass => {
                    self.passed_at = self.node.now();
                    self.witness.read_report(&self.node)?;
                }
                Turn::Killed => {}
                Turn::PowerCut | Turn::Panic => {
                    self.boot(turn == Turn::Panic)?;
                    // The clock has begun anew.
                    end = self.node.now() + left;
                }
                Turn::Unsettled => bail!("rule 6: a pass has not settled"),
                Turn::Idle => {
                    let node = &mut self.node;
                    if node.is_at_rest() && node.is_in_touch() && node.is_ready {
                        self.witness.note_rest(node);
                    }
                    if node.now() >= end {
                        return Ok(());
                    }
                    let next = node.next_timer().unwrap_or(end);
                    node.machine.world.now = next.clamp(node.now() + Span(1), end);
                }
            }
            self.steps += 1;
        }
    }
}

/// Only a history that fails is played a second time, with a trace.
fn play(root: Root, events: &[Event]) -> Outcome {
    let mut play = Play::new(root);
    let fault = play.run(events).err().map(|fault| {
        let mut play = Play::new(root);
        play.node.machine.trace = Some(Vec::new());
        assert!(play.run(events).is_err(), "a history replays exactly");
        let mut trace = play.node.machine.trace.unwrap_or_default();
        trace.truncate(100);
        let trace = trace.join("\n");
        format!("{fault}\n    replay({root:?}, &{events:?});\n{trace}\n")
    });
    Outcome {
        steps: play.steps,
        fault,
    }
}

/// Fails with all that happened, unless bootunit keeps its promises in this history.
#[track_caller]
pub fn replay(root: Root, events: &[Event]) {
    if let Some(story) = play(root, events).fault {
        panic!("{story}");
    }
}

#[test]
fn random_histories_of_a_node_keep_the_promises() {
    hunt(HISTORIES, random, play, Event::sooner);
}
