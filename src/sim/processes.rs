//! When bootunit's processes run a pass, as `agent/watch.rs` and `agent/apply.rs` have it.

use super::catalog::REPLAY;
use super::checks::Checker;
use super::pass::{Cut, Input, Machine, View};
use super::programs::MILLISECOND;
use crate::plan::revisions::desired::{Overdue, Trigger};
use crate::plan::testing::LIMITS;
use crate::state::time::{Moment, SECOND, Span};
use crate::unit::{GATE, UnitName};
use std::collections::BTreeSet;

const BETWEEN_SIGNALS: Span = Span::millis(100);
const BOOT_PATIENCE: Span = SECOND;

/// The real one also polls once a minute. This one doesn't, so that a missing timer shows as a hang.
pub struct Watch {
    began: Moment,
    /// `None` while it waits for an event.
    due_at: Option<Moment>,
    passed_at: Option<Moment>,
    view: Option<View>,
    checker: Checker,
}

impl Watch {
    pub fn starting_at(began: Moment) -> Self {
        Self {
            began,
            due_at: Some(began),
            passed_at: None,
            view: None,
            checker: Checker::default(),
        }
    }

    pub fn wake(&mut self, at: Moment) {
        let at = at.max(self.began);
        self.due_at = Some(self.due_at.map_or(at, |due| due.min(at)));
    }

    pub fn next_timer(&self, now: Moment) -> Option<Moment> {
        self.due_at
            .into_iter()
            .chain(self.checker.next_timer(now))
            .min()
    }

    pub fn is_at_rest(&self) -> bool {
        self.due_at.is_none() && self.checker.is_idle()
    }

    /// Runs a pass if there is cause for one, and says whether it has.
    pub fn advance(&mut self, machine: &mut Machine, view: Option<View>) -> Result<bool, Cut> {
        let now = machine.world.now;
        let boot = &machine.saved.boot;
        let followed = boot
            .services
            .keys()
            .chain(boot.signs.services().map(|it| it.0));
        let signals = std::mem::take(&mut machine.systemd.signals);
        if followed.into_iter().any(|it| signals.contains(it.as_str())) {
            self.wake(self.passed_at.map_or(now, |at| at + BETWEEN_SIGNALS));
        }
        if self.checker.advance(machine, view.is_some()) || view != self.view {
            self.wake(now);
        }
        if self.due_at.is_none_or(|at| at > now) {
            return Ok(false);
        }
        self.view = view;
        let wake_at = machine.pass(&Input {
            trigger: Trigger::Watch {
                hangup: false,
                settled: true,
            },
            view: self.view.clone(),
            checks: self.checker.results.clone(),
            began: self.began,
            ..Input::default()
        })?;
        let now = machine.world.now;
        self.passed_at = Some(now);
        self.due_at = wake_at.map(|at| (at + MILLISECOND).max(now + BETWEEN_SIGNALS));
        self.checker.run(machine.world.state.due_checks(), now);
        Ok(true)
    }
}

type Jobs = BTreeSet<(UnitName, Option<u32>)>;

/// The replay, the gate, or a command.
pub struct Apply {
    input: Input,
    /// The jobs that it waits for, and since when. `None` before its first pass.
    waiting: Option<(Jobs, Moment)>,
    awaited: Jobs,
}

pub enum Progress {
    Waits,
    Passed,
    Ended,
}

impl Apply {
    pub fn new(trigger: Trigger, view: Option<View>, machine: &Machine) -> Self {
        let input = Input {
            trigger,
            view,
            booting: trigger == Trigger::Gate && !machine.saved.boot.waited,
            began: machine.world.now,
            ..Input::default()
        };
        Self {
            input,
            waiting: None,
            awaited: Jobs::new(),
        }
    }

    /// The systemd unit that it runs in.
    pub fn service(&self) -> Option<&'static str> {
        match self.input.trigger {
            Trigger::Replay => Some(REPLAY),
            Trigger::Gate => Some(GATE),
            _ => None,
        }
    }

    fn deadline(&self) -> Moment {
        self.input.began + 80 * LIMITS.deadline / 100
    }

    pub fn next_timer(&self, now: Moment) -> Moment {
        match &self.waiting {
            None => now,
            Some((_, since)) if now < *since + BOOT_PATIENCE => *since + BOOT_PATIENCE,
            Some(_) => self.deadline(),
        }
    }

    pub fn advance(&mut self, machine: &mut Machine) -> Result<Progress, Cut> {
        if self.has_open_jobs(machine) {
            if machine.world.now < self.deadline() {
                return Ok(Progress::Waits);
            }
            self.input.overdue = match self.input.trigger {
                Trigger::Replay => Overdue::Running,
                _ => Overdue::All,
            };
        }
        machine.note(|| format!("{:?}", self.input.trigger));
        machine.pass(&self.input)?;
        if let Some(view) = &mut self.input.view {
            view.snapshot = None;
        }
        let jobs = &machine.saved.boot.awaited() - &self.awaited;
        if jobs.is_empty() || self.input.overdue != Overdue::ByAge {
            return Ok(Progress::Ended);
        }
        self.awaited.extend(jobs.clone());
        self.waiting = Some((jobs, machine.world.now));
        Ok(Progress::Passed)
    }

    /// As in `agent/wait.rs`.
    fn has_open_jobs(&self, machine: &Machine) -> bool {
        let Some((jobs, since)) = &self.waiting else {
            return false;
        };
        let queue = machine.systemd.queue();
        let is_impatient = self.service().is_some() && machine.world.now >= *since + BOOT_PATIENCE;
        let open = Vec::from_iter(jobs.iter().filter_map(|(name, id)| {
            let job = queue.0.get(name.as_str())?;
            id.map_or(!is_impatient, |id| id == job.id)
                .then_some((name, job))
        }));
        if open.iter().any(|(_, job)| job.running) {
            return true;
        }
        let behind = queue.behind(|unit| Some(unit) == self.service());
        let gives_up = self.input.trigger == Trigger::Replay && is_impatient;
        !gives_up && open.iter().any(|(name, _)| !behind.contains(name.as_str()))
    }
}
