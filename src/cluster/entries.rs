//! What a node's `UnitReport` says of each Unit.

use crate::kube::report::ReportEntry;
use crate::state::exchange::{Outcome, Progress};
use crate::unit::{Phase, UnitStatus, shortened};

/// All that follows from the pass alone.
pub fn entry(unit: &UnitStatus, outcome: &Outcome) -> ReportEntry {
    let has_failed = unit.phase.is_failure();
    let turn = outcome.turns.get(&unit.name);
    let is_at = |progress| turn.is_some_and(|it| it.progress == progress);
    let retry = outcome.retries.get(&unit.uid);
    ReportEntry {
        name: unit.name.clone(),
        uid: unit.uid.clone(),
        generation: (!unit.uid.is_empty()).then_some(unit.generation),
        revision: unit.revision.clone(),
        phase: unit.phase,
        message: shortened(&unit.message),
        good: unit.good,
        in_effect: unit.in_effect,
        stopped: unit.stopped,
        held: unit.held,
        diverged: unit.diverged,
        waiting: has_failed && (unit.waiting || is_at(Progress::Waiting)),
        leaving: unit.leaving,
        probation: is_at(Progress::Probation) || (unit.good && is_at(Progress::Stuck)),
        retry: retry.filter(|_| has_failed).cloned(),
        logs: if unit.report_logs {
            unit.logs.clone()
        } else {
            String::new()
        },
        changes: unit.changes.clone(),
        ..ReportEntry::default()
    }
}

/// The Units that are off this node, and whose going has yet to prove harmless.
pub fn removals(outcome: &Outcome) -> impl Iterator<Item = ReportEntry> {
    let is_listed = |name: &String| outcome.report.units.iter().any(|it| it.name == *name);
    let turns = outcome.turns.iter();
    let unlisted = turns.filter(move |(name, it)| it.is_deselection && !is_listed(name));
    unlisted.map(|(name, turn)| {
        let is_good = turn.progress == Progress::Probation;
        let mut message = "is removed".to_owned();
        if outcome.is_unsteady && !is_good {
            message += "; kubelet or the runtime has yet to run steadily";
        }
        ReportEntry {
            name: name.clone(),
            uid: turn.unit_uid.clone(),
            generation: Some(turn.generation),
            phase: Phase::Applied,
            message,
            good: is_good,
            leaving: true,
            probation: is_good,
            ..ReportEntry::default()
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::exchange::TurnRequest;
    use crate::state::time::SECOND;
    use crate::unit::{Stage, Ticket, Turns};

    #[test]
    fn a_removal_that_waits_for_kubelet_says_so() {
        let turn = TurnRequest {
            ticket: Ticket::of_deletion("uid"),
            turns: Turns::of(None, true).unwrap(),
            unit_uid: "uid".to_owned(),
            generation: 2,
            is_deletion: false,
            is_deselection: true,
            stage: Stage::First,
            progress: Progress::Trying,
            min_ready: SECOND,
        };
        for is_unsteady in [false, true] {
            let outcome = Outcome {
                turns: [("a".to_owned(), turn.clone())].into(),
                is_unsteady,
                ..Outcome::default()
            };
            let message = removals(&outcome).next().unwrap().message;
            assert_eq!(message.contains("has yet to run steadily"), is_unsteady);
        }
    }
}
