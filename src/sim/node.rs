//! A node that runs: its clock, its boots, its processes, and what the cluster sees of it.

use super::catalog::{ENABLED, REPLAY, Role, install};
use super::history::Root;
use super::pass::{Cut, Machine, View};
use super::processes::{Apply, Progress, Watch};
use super::programs::{Harm, KUBELET};
use crate::plan::revisions::desired::Trigger;
use crate::plan::testing::World;
use crate::state::systemd::{BootProgress, Verb};
use crate::state::time::{Moment, SECOND, Span};
use crate::unit::{GATE, Snapshot};
use std::sync::Arc;

/// How long the Node's condition lags behind the node.
const UNTIL_READY: Span = Span::seconds(3);
const UNTIL_NOT_READY: Span = Span::seconds(40);

/// `RestartSec=` of `watch`.
const RESTART_PAUSE: Span = Span::seconds(2);

pub struct SimNode {
    pub machine: Machine,
    root: Root,
    /// What the API server has.
    pub published: Arc<Snapshot>,
    pub has_outage: bool,
    pub is_ready: bool,
    /// When that changes, if the node stays as it is.
    flips_at: Option<Moment>,
    /// The kill that is to come takes the whole node.
    pub loses_power: bool,
    watch: Option<Watch>,
    applies: Vec<Apply>,
    is_past_gate: bool,
    /// The first gate was killed, so the next pass of `watch` is the end of its work.
    gate_is_unfinished: bool,
}

/// What one step of a node was.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Pass,
    Killed,
    PowerCut,
    /// A revision has killed the boot.
    Panic,
    /// A pass has run out of rounds.
    Unsettled,
    /// Nothing is due now.
    Idle,
}

impl SimNode {
    pub fn new(root: Root) -> Self {
        let mut node = Self {
            machine: Machine::default(),
            root,
            published: Arc::default(),
            has_outage: false,
            is_ready: false,
            flips_at: None,
            loses_power: false,
            watch: None,
            applies: Vec::new(),
            is_past_gate: false,
            gate_is_unfinished: false,
        };
        install(&mut node.machine.world);
        node.boot();
        node
    }

    pub fn now(&self) -> Moment {
        self.machine.world.now
    }

    /// Begins a boot, with no warning to the one before.
    pub fn boot(&mut self) {
        let machine = &mut self.machine;
        machine.note(|| "the node boots".to_owned());
        machine.systemd.halt(machine.world.now);
        machine.world.now = Moment::START + SECOND;
        machine.boot_id += 1;
        machine.progress = BootProgress::default();
        machine.saved.boot = Default::default();
        if self.root == Root::Tmpfs {
            let mut image = World::default();
            install(&mut image);
            image.disk.retain(|path, _| !path.starts_with("/var"));
            machine
                .world
                .disk
                .retain(|path, _| path.starts_with("/var"));
            machine.world.disk.append(&mut image.disk);
            machine.saved.ledger = Default::default();
        }
        self.watch = None;
        self.applies.clear();
        self.flips_at = None;
        self.is_past_gate = false;
        self.gate_is_unfinished = false;
        for name in ENABLED {
            self.systemctl(Verb::Start, name);
        }
    }

    /// `watch` sees the first services go, and is then stopped itself.
    pub fn shut_down(&mut self) {
        self.machine.progress.is_stopping = true;
        let view = self.view();
        if let Some(watch) = &mut self.watch {
            watch.wake(self.machine.world.now);
            if watch.advance(&mut self.machine, view).is_ok() {
                self.machine.note_end();
            }
        }
    }

    /// Whoever asks doesn't mind a refusal.
    /// Says whether systemd has taken the job.
    pub fn systemctl(&mut self, verb: Verb, name: &str) -> bool {
        let Machine { systemd, world, .. } = &mut self.machine;
        systemd.enqueue(world, name, verb).is_ok()
    }

    /// Starts `disable` or `enable`.
    pub fn command(&mut self, view: Option<View>) {
        self.applies
            .push(Apply::new(Trigger::Command, view, &self.machine));
    }

    pub fn wake(&mut self) {
        if let Some(watch) = &mut self.watch {
            watch.wake(self.machine.world.now);
        }
    }

    fn suffers(&self, harm: Harm) -> bool {
        let text = self.machine.world.read(Role::Net.path());
        text.is_some_and(|text| harm.is_in(text))
    }

    pub fn is_in_touch(&self) -> bool {
        !self.has_outage && !self.suffers(Harm::CutsOff)
    }

    pub fn view(&self) -> Option<View> {
        self.is_in_touch().then(|| View {
            snapshot: Some(self.published.clone()),
            node_is_ready: self.is_ready,
        })
    }

    /// Does the next thing that is due now.
    pub fn turn(&mut self) -> Turn {
        self.follow_systemd();
        self.follow_readiness();
        for index in 0..self.applies.len() {
            let progress = self.applies[index].advance(&mut self.machine);
            let turn = match progress {
                Ok(Progress::Waits) => continue,
                Ok(Progress::Passed) => Turn::Pass,
                Ok(Progress::Ended) => self.end_apply(index).unwrap_or(Turn::Pass),
                Err(Cut::Killed) if !self.loses_power => {
                    let is_gate = self.applies[index].service() == Some(GATE);
                    self.gate_is_unfinished |= is_gate && !self.is_past_gate;
                    match self.end_apply(index) {
                        // The replay may not have taken a suspect off yet, so this death says as
                        // little as a power cut.
                        Some(Turn::Panic) if !is_gate => Turn::PowerCut,
                        turn => turn.unwrap_or(Turn::Killed),
                    }
                }
                Err(cut) => self.cut_short(cut),
            };
            // `watch` notices another process's pass.
            self.wake();
            return turn;
        }
        let view = self.view();
        let watch = self.watch.as_mut();
        match watch.map(|watch| watch.advance(&mut self.machine, view)) {
            None | Some(Ok(false)) => Turn::Idle,
            Some(Ok(true)) if std::mem::take(&mut self.gate_is_unfinished) => {
                self.panic().unwrap_or(Turn::Pass)
            }
            Some(Ok(true)) => Turn::Pass,
            Some(Err(cut)) => {
                self.watch = Some(Watch::starting_at(self.now() + RESTART_PAUSE));
                self.cut_short(cut)
            }
        }
    }

    fn cut_short(&self, cut: Cut) -> Turn {
        match cut {
            Cut::Unsettled => Turn::Unsettled,
            Cut::Killed if self.loses_power => Turn::PowerCut,
            Cut::Killed => Turn::Killed,
        }
    }

    /// A revision that kills the boot does so once the gate has ended.
    fn end_apply(&mut self, index: usize) -> Option<Turn> {
        let service = self.applies.remove(index).service()?;
        let now = self.now();
        self.machine.systemd.finish(service, now);
        if service == REPLAY {
            self.watch = Some(Watch::starting_at(now));
            return self.suffers(Harm::KillsReplay).then_some(Turn::Panic);
        }
        let is_first = !std::mem::replace(&mut self.is_past_gate, true);
        self.panic().filter(|_| is_first)
    }

    fn panic(&self) -> Option<Turn> {
        self.suffers(Harm::KillsBoot).then_some(Turn::Panic)
    }

    fn follow_systemd(&mut self) {
        let machine = &mut self.machine;
        let ended = machine.systemd.ended.len();
        machine.systemd.advance(&machine.world);
        for index in ended..machine.systemd.ended.len() {
            let run = machine.systemd.ended[index].clone();
            if run.has_crashed {
                machine.note(|| format!("{} crashes", run.unit));
            }
        }
        if !machine.systemd.has_jobs() {
            machine
                .progress
                .finished_at
                .get_or_insert(machine.world.now);
        }
        for (service, trigger) in [(REPLAY, Trigger::Replay), (GATE, Trigger::Gate)] {
            let has_process = self.applies.iter().any(|it| it.service() == Some(service));
            if self.machine.systemd.run(service).is_some() && !has_process {
                let view = self.view().filter(|_| trigger == Trigger::Gate);
                self.applies.push(Apply::new(trigger, view, &self.machine));
            }
        }
    }

    fn follow_readiness(&mut self) {
        let systemd = &self.machine.systemd;
        let kubelet = systemd.running(KUBELET);
        let is_well = kubelet.is_some_and(|run| !Harm::NotReady.is_in(&run.text))
            && systemd.serves_cri()
            && self.is_in_touch();
        let now = self.now();
        let lag = if is_well {
            UNTIL_READY
        } else {
            UNTIL_NOT_READY
        };
        if is_well == self.is_ready {
            self.flips_at = None;
        } else if *self.flips_at.get_or_insert(now + lag) <= now {
            self.is_ready = is_well;
            self.flips_at = None;
            self.machine
                .note(|| format!("the Node is Ready: {is_well}"));
        }
    }

    /// When something is next due. The clock stands still until then.
    pub fn next_timer(&self) -> Option<Moment> {
        let now = self.now();
        let timers = [
            self.machine.systemd.next_timer(),
            self.flips_at,
            self.watch.as_ref().and_then(|watch| watch.next_timer(now)),
            self.applies.iter().map(|apply| apply.next_timer(now)).min(),
        ];
        timers.into_iter().flatten().min()
    }

    /// Whether nothing is under way, and nothing is waited for.
    pub fn is_at_rest(&self) -> bool {
        self.next_timer().is_none()
            && !self.machine.systemd.has_jobs()
            && self.watch.as_ref().is_some_and(Watch::is_at_rest)
    }
}
