//! What a count of the nodes makes of a Unit's status, and when that is worth a write.

use crate::fleet::{Desired, STAGED, Tally};
use crate::kube::meta::Condition;
use crate::state::time::Span;
use crate::unit::{Phase, UnitStatus, shortened};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The most writes for one revision that only bring the figure or the message up to date.
const MOST_UPDATES: u32 = 8;

/// Each write is sent to every node, so mere progress waits this long for each of them.
const QUIET_PER_NODE: Span = Span::millis(50);

/// Exactly one of these is `True`.
const VERDICTS: [Verdict; 3] = [Verdict::Ready, Verdict::Reconciling, Verdict::Stalled];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Ready,
    Reconciling,
    Stalled,
}

/// How one revision of a Unit stands on its nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Count {
    pub generation: i64,
    pub revision: String,
    /// `None` before the first count.
    pub verdict: Option<Verdict>,
    pub good: usize,
    pub total: usize,
    pub message: String,
}

/// The node that counts. A later term wins, and then a later name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Counter {
    pub term: u32,
    pub node: String,
    /// The size of the cluster, by which all nodes space their own counts.
    pub nodes: u32,
}

/// The part of a Unit's status that the counting node writes.
#[derive(Debug, Default, PartialEq)]
pub struct Published {
    pub count: Count,
    pub counter: Option<Counter>,
    updates: u32,
    conditions: Vec<Condition>,
    has_last_good: bool,
}

impl Count {
    pub fn of(desired: &Desired, tally: &Tally) -> Self {
        let good = tally.good;
        let total = tally.total();
        let figure = format!("good on {good} of {total} nodes");
        let (verdict, message) = if let Some(stall) = tally.stall(desired) {
            (Verdict::Stalled, stall)
        } else if !tally.behind.is_empty() {
            (Verdict::Reconciling, format!("{figure}; {}", tally.behind))
        } else if desired.is_staged() {
            (Verdict::Reconciling, format!("{figure}; {STAGED}"))
        } else if !tally.disabled.is_empty() {
            (Verdict::Ready, format!("{figure}; {}", tally.disabled))
        } else if total == 0 {
            (Verdict::Ready, "it selects no node".to_owned())
        } else {
            (Verdict::Ready, figure)
        };
        Self {
            generation: desired.unit.generation,
            revision: desired.revision.clone(),
            verdict: Some(verdict),
            good,
            total,
            message: shortened(&message),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.verdict == Some(Verdict::Ready)
    }

    /// Whether the Unit's state on one node shows that this count is out of date.
    pub fn is_contradicted_by(&self, here: &UnitStatus) -> bool {
        // With no revision, a failure may be only for want of a Secret that is yet to be made.
        let has_failed = here.phase.is_failure() && !here.waiting && !here.revision.is_empty();
        self.revision != here.revision
            || (has_failed && self.verdict != Some(Verdict::Stalled))
            || (self.is_ready() && !here.good && here.phase != Phase::Disabled)
    }

    fn is_of_the_same_edit(&self, other: &Self) -> bool {
        self.generation == other.generation && self.revision == other.revision
    }
}

impl Published {
    /// `None` where the CRD is older than these fields. A newer one has a default generation.
    pub fn read(status: &Value) -> Option<Self> {
        let conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
        let holding = |verdict: Verdict| {
            let mut all = conditions.iter();
            let found = all.find(|it| it.r#type == format!("{verdict:?}") && it.is_true())?;
            Some((Some(verdict), found.message.clone()))
        };
        let (verdict, message) = VERDICTS.into_iter().find_map(holding).unwrap_or_default();
        let figure = status["ready"].as_str().and_then(|it| it.split_once('/'));
        let (good, total) = figure.unwrap_or_default();
        Some(Self {
            count: Count {
                generation: status["observedGeneration"].as_i64()?,
                revision: status["revision"].as_str().unwrap_or_default().to_owned(),
                verdict,
                good: good.parse().unwrap_or_default(),
                total: total.parse().unwrap_or_default(),
                message,
            },
            counter: Counter::deserialize(&status["counter"]).ok(),
            updates: u32::deserialize(&status["updates"]).unwrap_or_default(),
            conditions,
            has_last_good: status.get("lastGoodSpec").is_some(),
        })
    }

    /// Whether it says something that is no longer so, as opposed to lagging behind.
    pub fn is_wrong(&self, found: &Count, counter: Option<&Counter>) -> bool {
        let known = self.nodes();
        let nodes = counter.map_or(known, |counter| counter.nodes);
        !self.count.is_of_the_same_edit(found)
            || self.count.verdict != found.verdict
            || self.count.total != found.total
            || known.max(nodes) / 2 > known.min(nodes)
    }

    /// Whether to spend one of the few updates. `found` has been the same for `lasted`, and the
    /// counter has written nothing for `quiet`.
    pub fn is_worth_an_update(&self, found: &Count, lasted: Span, quiet: Span, tick: Span) -> bool {
        let has_advanced =
            found.good.saturating_sub(self.count.good) >= found.total.div_ceil(5).max(1);
        let is_progress = has_advanced && quiet >= u64::from(self.nodes()) * QUIET_PER_NODE;
        self.updates < MOST_UPDATES
            && self.count != *found
            && (is_progress || lasted >= (1 << self.updates) * tick)
    }

    fn nodes(&self) -> u32 {
        self.counter.as_ref().map_or(0, |counter| counter.nodes)
    }

    /// The step of a JSON patch that brings `status.lastGoodSpec` up to date.
    pub fn last_good(&self, desired: &Desired, tally: &Tally) -> Option<Value> {
        let path = "/status/lastGoodSpec";
        let unit = &desired.unit;
        let is_proven = tally.proves_it() || desired.rollout.as_ref().is_some_and(|it| it.proven);
        let may_copy = is_proven
            && unit
                .spec
                .parse()
                .is_ok_and(|spec| !spec.paused && spec.only.is_none());
        let is_copied = self.has_last_good && unit.last_good.is_none();
        if !may_copy || is_copied {
            None
        } else if unit.has_room_for_a_copy() {
            Some(json!({"op": "copy", "from": "/spec", "path": path}))
        } else {
            self.has_last_good
                .then(|| json!({"op": "remove", "path": path}))
        }
    }

    /// The JSON patch that publishes `found`.
    pub fn patch(&self, found: &Count, counter: Option<&Counter>) -> Vec<Value> {
        let reason = match found.verdict {
            Some(Verdict::Ready) if found.total == 0 => "NoNodes",
            Some(Verdict::Ready) => "Good",
            Some(Verdict::Stalled) => "Failed",
            _ => "Progressing",
        };
        let conditions = VERDICTS.map(|verdict| {
            let kind = format!("{verdict:?}");
            let holds = found.verdict == Some(verdict);
            let has_message = holds || verdict == Verdict::Ready;
            let message = if has_message { &found.message } else { "" };
            let mut condition = json!(Condition::new(
                &kind,
                holds,
                reason,
                message,
                &self.conditions
            ));
            condition["observedGeneration"] = found.generation.into();
            condition
        });
        let updates = if self.count.is_of_the_same_edit(found) {
            let is_update = !self.is_wrong(found, counter);
            self.updates.saturating_add(is_update.into())
        } else {
            0
        };
        let mut patch = vec![
            set("observedGeneration", json!(found.generation)),
            set("revision", json!(found.revision)),
            set("ready", json!(format!("{}/{}", found.good, found.total))),
            set("conditions", json!(conditions)),
            set("updates", json!(updates)),
        ];
        patch.extend(counter.map(|it| set("counter", json!(it))));
        patch
    }
}

/// Takes what a count has found into the Unit's rollout. Returns the step of a JSON patch, if that has changed.
pub fn advance(desired: &mut Desired, tally: &Tally, overdue: Vec<String>) -> Option<Value> {
    let is_staged = desired.is_staged();
    let rollout = desired.rollout.as_mut()?;
    let before = rollout.clone();
    rollout.proven |= tally.proves_it() && !is_staged;
    rollout.overdue = overdue;
    if rollout.proven {
        rollout.failures.clear();
        rollout.vanished.clear();
    }
    (*rollout != before).then(|| set("rollout", json!(rollout)))
}

/// The step of a JSON patch that sets one field of the status.
pub fn set(field: &str, value: Value) -> Value {
    json!({"op": "add", "path": format!("/status/{field}"), "value": value})
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Span = Span::seconds(10);

    fn count(verdict: Verdict, good: usize) -> Count {
        Count {
            generation: 2,
            revision: "r".to_owned(),
            verdict: Some(verdict),
            good,
            total: 100,
            message: format!("{good}"),
        }
    }

    /// Gives each count and how long it lasts to a counter, and returns what that writes.
    fn writes(counts: impl IntoIterator<Item = (Count, Span)>) -> Vec<Count> {
        let mut published = Published::read(&json!({"observedGeneration": -1})).unwrap();
        let mut written = Vec::new();
        let mut counter = Counter::default();
        let mut quiet = Span::ZERO;
        counter.nodes = 100;
        for (found, lasted) in counts {
            quiet = quiet + lasted;
            if published.is_wrong(&found, Some(&counter))
                || published.is_worth_an_update(&found, lasted, quiet, TICK)
            {
                quiet = Span::ZERO;
                let mut status = json!({});
                for step in published.patch(&found, Some(&counter)) {
                    status[&step["path"].as_str().unwrap()[8..]] = step["value"].clone();
                }
                published = Published::read(&status).unwrap();
                assert_eq!(published.count, found);
                written.push(found);
            }
        }
        written
    }

    /// What is written while one more node is good after each `step`.
    fn rollout(step: Span) -> Vec<Count> {
        let going = (0..100).map(|good| count(Verdict::Reconciling, good));
        let all = going.chain([0, 1].map(|_| count(Verdict::Ready, 100)));
        writes(all.map(|count| (count, step)))
    }

    #[test]
    fn a_rollout_at_any_pace_takes_at_most_ten_writes() {
        for step in [1, 30, 600, 86_400].map(Span::seconds) {
            let written = rollout(step);
            assert!((6..=10).contains(&written.len()), "{written:?}");
            assert!(written.last().unwrap().is_ready());
        }
    }

    #[test]
    fn a_quick_rollout_in_a_large_cluster_is_not_announced_at_every_fifth() {
        for (step, expected) in [(0, &[0, 100][..]), (125, &[0, 40, 80, 100])] {
            let written = rollout(Span::millis(step));
            let figures: Vec<_> = written.iter().map(|count| count.good).collect();
            assert_eq!(figures, expected);
        }
    }

    #[test]
    fn a_rollout_that_ends_short_gets_its_last_figure() {
        let going = (0..100).map(|good| (count(Verdict::Stalled, good), 3 * TICK));
        let written = writes(going.chain([(count(Verdict::Stalled, 99), 100 * TICK)]));
        assert_eq!(written.last().unwrap().good, 99);
    }

    #[test]
    fn an_older_crd_has_nothing_to_publish_in() {
        assert_eq!(Published::read(&json!({"error": "n1: full"})), None);
    }
}
