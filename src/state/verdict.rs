//! What `step` decides, and the settings that it goes by.

use super::boot::Boot;
use super::reason::{Cause, Trouble};
use super::service::{Event, PendingAction};
use super::time::{Moment, Span};
use crate::unit::UnitName;

/// The settings that a verdict depends on.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub confirm_timeout: Span,
    pub deadline: Span,
}

#[derive(Debug, Default)]
pub struct Step {
    /// By the name of the Unit.
    pub verdicts: Vec<(String, Verdict)>,
    /// Something is to be done on the node that the last plan didn't know of.
    pub needs_plan: bool,
    /// When the next verdict or retry falls due, if no event comes first.
    pub wake_at: Option<Moment>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The revision in effect has begun to fail.
    Failing,
    Good,
    Suspended(Trouble),
    PutBack,
    Rejected(Cause),
}

impl Step {
    pub(super) fn decide(&mut self, unit: &str, verdict: Verdict) {
        self.needs_plan |= !matches!(verdict, Verdict::Failing | Verdict::Good);
        self.verdicts.push((unit.to_owned(), verdict));
    }

    /// Has the next plan ask this of a service, whether or not a Unit follows it.
    pub(super) fn ask(&mut self, boot: &mut Boot, name: &UnitName, action: PendingAction) {
        let service = boot.services.entry(name.clone()).or_default();
        let mut pending = service.pending().unwrap_or_default();
        pending.merge(action);
        service.on(name, Event::Planned(Some(pending)), Moment::START);
        self.needs_plan = true;
    }
}
