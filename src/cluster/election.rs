//! Settles which node counts, with no heartbeat: one that finds a status stale for long takes over.

use super::conditions::{Count, Counter};
use super::objects::RemoteStatus;
use crate::state::time::{Moment, Span};
use crate::unit::Report;
use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
pub struct Election {
    /// The latest that a status has named. It is remembered when that Unit goes.
    pub counter: Option<Counter>,
    /// A Unit whose status seems stale, what that says, and when to take over if it still does.
    takeover: Option<(String, Count, Moment)>,
    /// What this node has taken over for. It doesn't do so twice, so two can't take turns.
    claimed: StaleStatuses,
}

/// By Unit.
pub type StaleStatuses = BTreeMap<String, StaleStatus>;

/// A status that seems stale, and the edit that it is held against.
#[derive(Clone, Default, PartialEq)]
pub struct StaleStatus {
    count: Count,
    uid: String,
    generation: i64,
    revision: Option<String>,
}

/// To be written into the status of `unit`. Of two claims on one version, only one succeeds.
#[derive(Debug, PartialEq)]
pub struct Candidacy {
    pub unit: String,
    pub counter: Counter,
}

impl Election {
    /// Takes in the counters that the statuses name, and says whether that is news.
    pub fn follow<'a>(&mut self, named: impl Iterator<Item = &'a Counter>) -> bool {
        let is_news = |named: &&Counter| {
            self.counter.as_ref().is_none_or(|known| {
                (known.term, &known.node) <= (named.term, &named.node) && known != *named
            })
        };
        let Some(latest) = named.max().filter(is_news) else {
            return false;
        };
        self.counter = Some(latest.clone());
        self.takeover = None;
        true
    }

    pub fn is_won_by(&self, agent: &str) -> bool {
        self.counter.as_ref().is_some_and(|it| it.node == agent)
    }

    /// The claim that `agent` is to make now, if any. It doesn't count before that, since all nodes
    /// may find one status stale at once. `dice` is from 0 to 1.
    pub fn contest(
        &mut self,
        agent: &str,
        stale: &StaleStatuses,
        tick: Span,
        now: Moment,
        dice: f64,
    ) -> Option<Candidacy> {
        let open = stale.iter();
        let mut open = open.filter(|(name, status)| self.claimed.get(*name) != Some(status));
        let lasting = self.takeover.take().filter(|(name, count, _)| {
            let mut open = open.clone();
            open.any(|(its, status)| its == name && status.count == *count)
        });
        let grace = match self.counter {
            // A counter that is alive may need two ticks to notice.
            Some(_) => tick.times(2.5 + 2.5 * dice),
            None => tick.times(dice / 5.0),
        };
        let first = open.next();
        let first = first.map(|(name, it)| (name.clone(), it.count.clone(), now + grace));
        self.takeover = lasting.or(first);
        let (unit, _, at) = self.takeover.as_mut().filter(|(.., at)| *at <= now)?;
        // The watch tells whose claim has won, long before this.
        *at = now + tick;
        let earlier = self.counter.clone().unwrap_or_default();
        Some(Candidacy {
            unit: unit.clone(),
            counter: Counter {
                term: earlier.term.saturating_add(1),
                node: agent.to_owned(),
                ..earlier
            },
        })
    }

    /// The claim for these has been written.
    pub fn record_claim(&mut self, stale: StaleStatuses) {
        self.claimed = stale;
    }

    pub fn next_contest(&self) -> Option<Moment> {
        self.takeover.as_ref().map(|(.., at)| *at)
    }

    /// `refuted` has, by Unit, the versions that a count of this node's has found wrong.
    pub fn stale_statuses(
        &self,
        statuses: &BTreeMap<String, RemoteStatus>,
        report: &Report,
        refuted: &BTreeMap<String, String>,
    ) -> StaleStatuses {
        let ours = report.units.iter().filter(|it| !it.leaving);
        let ours = HashMap::<_, _>::from_iter(ours.map(|it| ((&it.uid, it.generation), it)));
        let stale = statuses.iter().filter_map(|(name, remote)| {
            let count = &remote.published.as_ref()?.count;
            let here = ours.get(&(&remote.uid, remote.generation));
            let is_stale = self.counter.is_none()
                || count.generation != remote.generation
                || here.is_some_and(|here| count.is_contradicted_by(here))
                || refuted.get(name) == Some(&remote.version);
            let status = is_stale.then(|| StaleStatus {
                count: count.clone(),
                uid: remote.uid.clone(),
                generation: remote.generation,
                revision: here.map(|here| here.revision.clone()),
            });
            Some((name.clone(), status?))
        });
        stale.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Span = Span::seconds(10);

    fn counter(term: u32, node: &str) -> Counter {
        Counter {
            term,
            node: node.to_owned(),
            nodes: 3,
        }
    }

    fn status(good: usize) -> StaleStatuses {
        let mut status = StaleStatus::default();
        status.count.good = good;
        [("a".to_owned(), status)].into()
    }

    /// The seconds at which `n2` claims, with these stale statuses in each second.
    fn claims(election: &mut Election, stale: impl Fn(u32) -> StaleStatuses) -> Vec<u32> {
        let claims = |second: &u32| {
            let now = Moment::START + Span::seconds(*second);
            let claim = election.contest("n2", &stale(*second), TICK, now, 0.5);
            claim.is_some()
        };
        (0..60).filter(claims).collect()
    }

    #[test]
    fn a_later_term_wins_and_then_a_later_name() {
        for (named, is_news, winner) in [
            (counter(1, "n9"), false, "n2"),
            (counter(2, "n2"), false, "n2"),
            (counter(2, "n3"), true, "n3"),
            (counter(3, "n1"), true, "n1"),
        ] {
            let mut election = Election::default();
            election.follow([&counter(2, "n2")].into_iter());
            assert_eq!(election.follow([&named].into_iter()), is_news);
            assert!(election.is_won_by(winner), "{named:?}");
        }
    }

    #[test]
    fn a_node_takes_over_only_for_a_status_that_stays_stale() {
        let lasts: fn(u32) -> StaleStatuses = |_| status(0);
        let moves: fn(u32) -> StaleStatuses = |second| status(second as usize / 30);
        let ends: fn(u32) -> StaleStatuses =
            |second| status(0).into_iter().filter(|_| second < 30).collect();
        for (has_counter, stale, expected) in [
            (false, ends, &[1, 11, 21][..]),
            (true, lasts, &[38, 48, 58]),
            (true, moves, &[]),
            (true, ends, &[]),
        ] {
            let mut election = Election::default();
            election.follow(has_counter.then_some(&counter(1, "n1")).into_iter());
            assert_eq!(claims(&mut election, stale), expected);
        }
    }

    #[test]
    fn no_node_takes_over_twice_for_one_status() {
        let mut election = Election::default();
        election.record_claim(status(0));
        assert_eq!(claims(&mut election, |_| status(0)), [0; 0]);
        assert!(!claims(&mut election, |_| status(1)).is_empty());
    }
}
