//! A model of the checks that `watch` runs: the guards, and the questions to the runtime and the API server.

use super::catalog::Role;
use super::pass::Machine;
use super::programs::{Harm, RUNTIME, SSHD};
use crate::state::time::{Moment, Span};
use crate::state::trial::{Check, CheckFailure, CheckId, CheckResult, CheckResults, Guard};
use std::collections::BTreeMap;

const VALIDATE_TIME: Span = Span::seconds(2);
const ROUND_TRIP: Span = Span::millis(10);

/// Three failures, ten seconds apart.
const PROBE_PATIENCE: Span = Span::seconds(20);

#[derive(Default)]
pub struct Checker {
    /// When each of the checks that are due began.
    runs: BTreeMap<CheckId, Moment>,
    pub results: CheckResults,
}

impl Checker {
    /// Starts those of `due` that aren't running, and stops all others.
    pub fn run(&mut self, due: Vec<CheckId>, now: Moment) {
        self.runs.retain(|id, _| due.contains(id));
        self.results.retain(|id, _| due.contains(id));
        for id in due {
            self.runs.entry(id).or_insert(now);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// Says whether a check has news.
    pub fn advance(&mut self, machine: &Machine, is_in_touch: bool) -> bool {
        let mut has_news = false;
        for (id, began) in &self.runs {
            let known = self.results.get(id);
            if known.is_none_or(|it| *it == CheckResult::Silent)
                && let Some(result) =
                    result(id, machine.world.now.since(*began), machine, is_in_touch)
                && known != Some(&result)
            {
                self.results.insert(id.clone(), result);
                has_news = true;
            }
        }
        has_news
    }

    pub fn next_timer(&self, now: Moment) -> Option<Moment> {
        let open = self
            .runs
            .iter()
            .filter(|(id, _)| !self.results.contains_key(id));
        let spans = [ROUND_TRIP, VALIDATE_TIME, PROBE_PATIENCE];
        let times = open.flat_map(|(_, began)| spans.map(|span| *began + span));
        times.filter(|at| *at > now).min()
    }
}

fn result(id: &CheckId, age: Span, machine: &Machine, is_in_touch: bool) -> Option<CheckResult> {
    let systemd = &machine.systemd;
    let failed = || CheckResult::Failed(CheckFailure::new(format!("{:?} failed", id.check)));
    match id.check {
        _ if age < ROUND_TRIP => None,
        Check::Guard(Guard::Validate, _) if age < VALIDATE_TIME => None,
        Check::Guard(Guard::Validate, _) => match machine.world.read(Role::Sshd.path()) {
            Some(text) if Harm::Invalid.is_in(text) => Some(failed()),
            _ => Some(CheckResult::Passed),
        },
        Check::Guard(Guard::Probe, _) => match systemd.running(SSHD) {
            Some(run) if !Harm::FailsProbe.is_in(&run.text) => Some(CheckResult::Passed),
            _ => (age >= PROBE_PATIENCE).then(failed),
        },
        Check::Runtime if systemd.serves_cri() => Some(CheckResult::Passed),
        Check::Runtime if systemd.running(RUNTIME).is_some() => Some(failed()),
        Check::Contact if is_in_touch => Some(CheckResult::Passed),
        Check::Runtime | Check::Contact => Some(CheckResult::Silent),
    }
}
