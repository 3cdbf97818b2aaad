//! Brings the cluster into line with a pass's outcome: Jobs, the report, turns, the Node, Events
//! and `Unit.status`.

use super::round::{Mode, Round};
use super::turns::Turns;
use super::{Outcome, jobs::Jobs, reporter::Reporter, store::Contact};
use super::{counting::Counting, events::Events, node_marks::NodeMarks};
use crate::config::Settings;
use crate::deadline::Deadline;
use std::time::Duration;

/// The longer times are measured in the node's `deadline`, or in this if that is less.
const LONGEST_TICK: Duration = Duration::from_secs(10);

pub struct Writer {
    mode: Mode,
    turns: Turns,
    jobs: Jobs,
    pub reporter: Reporter,
    marks: NodeMarks,
    events: Events,
    pub counting: Counting,
}

impl Writer {
    pub fn new(settings: &Settings, mode: Mode) -> Self {
        let tick = settings.deadline.min(LONGEST_TICK);
        Self {
            mode,
            turns: Turns::new(settings.confirm_timeout.into(), tick.into()),
            jobs: Jobs::default(),
            reporter: Reporter::default(),
            marks: NodeMarks::default(),
            events: Events::default(),
            counting: Counting::new(tick.into()),
        }
    }

    pub fn step<'a>(
        &mut self,
        contact: &'a Contact,
        outcome: &'a Outcome,
        by: Deadline,
    ) -> Round<'a> {
        let mut round = Round {
            contact,
            client: &contact.client,
            identity: &contact.identity,
            outcome,
            mode: self.mode,
            deadline: by,
            feedback: Default::default(),
            next: None,
            rejection: None,
        };
        if let Some(refusal) = &contact.refusal {
            round.feedback.error = Some(refusal.clone());
        } else if outcome.report.node == contact.identity.name {
            if outcome.is_last {
                self.reporter.step(&mut round, &self.jobs);
                return round;
            }
            self.jobs.step(&mut round);
            // Whoever sees a halt is to find its cause in the report.
            if self.reporter.step(&mut round, &self.jobs) {
                self.turns.step(&mut round);
            }
            round.feedback.turns.clone_from(self.turns.granted());
            self.marks.step(&mut round);
            if self.mode == Mode::Follow {
                self.events.step(&mut round, self.reporter.has_no_news());
                self.counting.step(&mut round);
            }
        }
        round
    }
}
