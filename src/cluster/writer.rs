//! Brings the cluster into line with a pass's outcome: Leases, Jobs, the report and `Unit.status`.

use super::jobs::Jobs;
use super::leases::Leases;
use super::pace::Timer;
use super::reporter::Reporter;
use super::store::Contact;
use super::unit_status::UnitStatuses;
use super::{Feedback, Identity, Outcome};
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::kube::{Client, Error, Kind};
use std::time::SystemTime;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// For `watch`: writes are spaced and jittered, and there is always a next step.
    Follow,
    /// For `apply`: everything now.
    Once,
}

pub struct Writer {
    mode: Mode,
    leases: Leases,
    jobs: Jobs,
    reporter: Reporter,
    statuses: UnitStatuses,
}

/// What one step came to.
#[derive(Default)]
pub struct Step {
    pub feedback: Feedback,
    /// When to take another, even if nothing changes.
    pub next: Option<Deadline>,
    /// Set if no credential was accepted.
    pub rejection: Option<Error>,
}

/// One step while it is being taken.
pub struct Round<'a> {
    pub contact: &'a Contact,
    pub client: &'a Client,
    pub identity: &'a Identity,
    pub outcome: &'a Outcome,
    pub mode: Mode,
    pub deadline: Deadline,
    pub step: Step,
}

impl Round<'_> {
    pub fn come_back(&mut self, at: Deadline) {
        self.step.next = Some(self.step.next.map_or(at, |next| next.min(at)));
    }

    /// Whether `timer` has run out. If not, another step is asked for when it has.
    pub fn is_due(&mut self, timer: &Timer) -> bool {
        let due = timer.ready() && !self.deadline.expired();
        if !due {
            self.come_back(timer.due());
        }
        due
    }

    /// Arranges for another attempt.
    pub fn failed(&mut self, timer: &mut Timer, error: &Error) {
        timer.failed(error);
        self.come_back(timer.due());
        if error.kind == Kind::Unauthorized {
            self.step.rejection = Some(error.clone());
        }
    }
}

impl Writer {
    pub fn new(settings: &Settings, mode: Mode) -> Self {
        Self {
            mode,
            leases: Leases::default(),
            jobs: Jobs::default(),
            reporter: Reporter::default(),
            statuses: UnitStatuses::new(boot_time(settings)),
        }
    }

    /// Forgets what the server is thought to hold of the report.
    pub fn recheck(&mut self) {
        self.reporter.recheck();
    }

    pub fn step(&mut self, contact: &Contact, outcome: &Outcome, deadline: Deadline) -> Step {
        let (client, identity) = (&contact.client, &contact.identity);
        let mut round = Round {
            contact,
            client,
            identity,
            outcome,
            mode: self.mode,
            deadline,
            step: Step::default(),
        };
        if let Some(refusal) = &contact.refusal {
            round.step.feedback.error = Some(refusal.clone());
        } else if outcome.report.node == identity.name {
            self.leases.step(&mut round);
            self.jobs.step(&mut round);
            self.reporter.step(&mut round);
            self.statuses.step(&mut round);
        }
        round.step
    }
}

/// No Unit that is in effect was applied before this.
fn boot_time(settings: &Settings) -> SystemTime {
    let booted = if settings.layout.root.is_some() {
        settings
            .layout
            .run_dir()
            .metadata()
            .and_then(|dir| dir.created())
            .ok()
    } else {
        let uptime = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok();
        uptime.and_then(|uptime| SystemTime::now().checked_sub(uptime.into()))
    };
    booted.unwrap_or_else(SystemTime::now)
}
