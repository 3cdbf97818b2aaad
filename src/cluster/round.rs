//! One round of writes to the cluster, which the Leases, the Jobs, the report and the statuses share.

use super::pace::Timer;
use super::store::Contact;
use super::{Feedback, Identity, Outcome};
use crate::deadline::Deadline;
use crate::kube::{Client, Error, Kind};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// For `watch`: writes are spaced and jittered, and there is always a next step.
    Follow,
    /// For `apply`: everything now.
    Once,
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
