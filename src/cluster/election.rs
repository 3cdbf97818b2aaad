//! Settles which node counts, with no heartbeat: one that finds a status stale for long takes over.

use super::conditions::{Count, Counter, set};
use super::round::Round;
use crate::deadline::Deadline;
use crate::kube::{Kind, Result};
use serde_json::json;
use std::{collections::BTreeMap, time::Duration};

#[derive(Default)]
pub struct Election {
    /// The latest that a status has named. It is remembered when that Unit goes.
    pub counter: Option<Counter>,
    /// A Unit whose status seems stale, what that says, and when to take over if it still does.
    takeover: Option<(String, Count, Deadline)>,
    /// By Unit, what this node has taken over for. It doesn't do so twice, so two can't take turns.
    settled: BTreeMap<String, Doubt>,
}

/// A status that seems stale, and the edit that it is held against.
#[derive(PartialEq)]
struct Doubt {
    count: Count,
    uid: String,
    generation: i64,
    revision: Option<String>,
}

impl Election {
    /// Reads who counts from the statuses, and says whether that is news.
    pub fn follow(&mut self, round: &Round) -> bool {
        let named = round.published().filter_map(|(.., it)| it.counter.as_ref());
        let is_news = |named: &&Counter| {
            self.counter.as_ref().is_none_or(|known| {
                (known.term, &known.node) <= (named.term, &named.node) && known != *named
            })
        };
        let Some(latest) = named.max().filter(is_news) else {
            return false;
        };
        (self.counter, self.takeover) = (Some(latest.clone()), None);
        true
    }

    pub fn is_ours(&self, round: &Round) -> bool {
        let counter = self.counter.as_ref();
        counter.is_some_and(|counter| counter.node == round.identity.reporter())
    }

    /// Claims the counting if that is due. `refuted` has, by Unit, the counts that this node has
    /// found wrong. It doesn't count before a claim, since all nodes may have one doubt at once.
    pub fn contest(
        &mut self,
        round: &mut Round,
        refuted: &BTreeMap<String, Count>,
        tick: Duration,
    ) -> Result<()> {
        let doubts = doubts(round, refuted);
        let open = doubts.iter();
        let mut open = open.filter(|(name, doubt)| self.settled.get(*name) != Some(doubt));
        let lasting = self.takeover.take().filter(|(name, count, _)| {
            let mut open = open.clone();
            open.any(|(its, doubt)| its == name && doubt.count == *count)
        });
        let grace = match self.counter {
            // A counter that is alive may need two ticks to notice.
            Some(_) => tick.mul_f64(2.5 + 2.5 * fastrand::f64()),
            None => tick.mul_f64(fastrand::f64() / 5.0),
        };
        let first = open.next();
        let first =
            first.map(|(name, it)| (name.clone(), it.count.clone(), Deadline::after(grace)));
        self.takeover = lasting.or(first);
        let Some((name, _, at)) = &mut self.takeover else {
            return Ok(());
        };
        if !at.expired() {
            round.come_back(*at);
            return Ok(());
        }
        // The watch tells whose claim has won, long before this.
        *at = Deadline::after(tick);
        round.come_back(*at);
        let mut claim = self.counter.clone().unwrap_or_default();
        (claim.term, claim.node) = (claim.term.saturating_add(1), round.identity.reporter());
        let version = round
            .contact
            .statuses
            .get(name)
            .map_or("", |it| &it.version);
        match round.write_status(name, version, vec![set("counter", json!(claim))]) {
            Ok(false) => {}
            Err(error) if error.kind != Kind::Invalid => return Err(error),
            _ => self.settled = doubts,
        }
        Ok(())
    }
}

fn doubts(round: &Round, refuted: &BTreeMap<String, Count>) -> BTreeMap<String, Doubt> {
    let ours = round.outcome.report.units.iter().filter(|it| !it.leaving);
    let ours = BTreeMap::from_iter(ours.map(|it| ((&it.uid, it.generation), it)));
    let doubts = round.published().filter_map(|(name, remote, status)| {
        let (count, here) = (&status.count, ours.get(&(&remote.uid, remote.generation)));
        let is_stale = count.generation != remote.generation
            || here.is_some_and(|here| count.is_belied_by(here))
            || refuted.get(name) == Some(count);
        let doubt = is_stale.then(|| Doubt {
            count: count.clone(),
            uid: remote.uid.clone(),
            generation: remote.generation,
            revision: here.map(|here| here.revision.clone()),
        });
        Some((name.clone(), doubt?))
    });
    doubts.collect()
}
