//! Counts how each Unit stands on its nodes.
//!
//! One node counts often, and publishes the result. Each of the others counts so rarely that
//! together they match its slowest pace, and only to see whether it is still at work. Every pause
//! grows with the cluster, which keeps the server's load linear in nodes.

use super::conditions::{Count, Counter, advance};
use super::election::Election;
use super::pace::Timer;
use super::round::{Round, SLICE};
use super::turns::{Ages, lease::Lease};
use crate::deadline::Deadline;
use crate::fleet::{self, Desired, Tally};
use crate::host::facts;
use crate::kube::{Kind, Result, paths};
use serde_json::Value;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

pub struct Counting {
    /// The node's `deadline`, in which the longer times are measured.
    tick: Duration,
    election: Election,
    ages: Ages,
    /// The size of the cluster, by the counter's word or by our own count, whichever came last.
    nodes: u32,
    counted_at: Instant,
    wrote_at: Instant,
    /// Scales the pause of a node that isn't the counter.
    luck: f64,
    /// A hash of whatever hints at news in the reports.
    hints: u64,
    expects_news: bool,
    /// By Unit, the last count and since when it has been the same.
    found: BTreeMap<String, (Count, Instant)>,
    /// By Unit, a status that the last count showed to be wrong.
    refuted: BTreeMap<String, Count>,
    /// By Unit, the version to write to and the patch.
    unwritten: BTreeMap<String, (String, Vec<Value>)>,
    /// By Unit, a version that takes no status, as on Kubernetes 1.30 if its spec breaks a rule.
    refused: BTreeMap<String, String>,
    timer: Timer,
}

impl Counting {
    pub fn new(tick: Duration) -> Self {
        Self {
            tick,
            ages: Ages::default(),
            election: Election::default(),
            nodes: 0,
            counted_at: Instant::now(),
            wrote_at: Instant::now(),
            luck: 2.0 * fastrand::f64(),
            hints: 0,
            expects_news: true,
            found: BTreeMap::new(),
            refuted: BTreeMap::new(),
            unwritten: BTreeMap::new(),
            refused: BTreeMap::new(),
            timer: Timer::default(),
        }
    }

    pub fn step(&mut self, round: &mut Round) {
        let (is_idle, is_news) = (
            round.published().next().is_none(),
            self.election.follow(round),
        );
        if (is_idle || is_news) && !self.election.is_ours(round) {
            // Otherwise every node might be overdue at once.
            self.counted_at = Instant::now();
            self.unwritten.clear();
        }
        if let Some(counter) = self.election.counter.as_ref().filter(|_| is_news) {
            self.nodes = counter.nodes;
        }
        let hints = hints(round);
        self.expects_news |= std::mem::replace(&mut self.hints, hints) != hints;
        if !is_idle && round.is_due(&self.timer) {
            match self.work(round) {
                Ok(()) => self.timer = Timer::default(),
                Err(error) => {
                    log::debug!("cannot count the nodes: {error}");
                    self.expects_news = true;
                    round.failed(&mut self.timer, &error);
                }
            }
        }
    }

    fn work(&mut self, round: &mut Round) -> Result<()> {
        if self.unwritten.is_empty() && self.next_count(round).is_some_and(Deadline::expired) {
            (self.counted_at, self.luck) = (Instant::now(), 2.0 * fastrand::f64());
            self.count(round)?;
            (self.counted_at, self.expects_news) = (Instant::now(), false);
        }
        if !self.election.is_ours(round) {
            self.election.contest(round, &self.refuted, self.tick)?;
        }
        let slice = round.deadline.within(SLICE);
        while let Some((name, (version, patch))) = self.unwritten.pop_first() {
            self.wrote_at = Instant::now();
            match round.write_status(&name, &version, patch) {
                Err(error) if error.kind == Kind::Invalid => {
                    log::warn!("cannot write the conditions of Unit {name}: {error}");
                    self.refused.insert(name, version);
                }
                written => self.expects_news |= !written?,
            }
            if slice.expired() {
                round.come_back(slice);
                break;
            }
        }
        if let Some(next) = self.next_count(round) {
            round.come_back(next);
        }
        Ok(())
    }

    fn next_count(&self, round: &Round) -> Option<Deadline> {
        let nodes = self.nodes.min(100_000);
        let shortest = Duration::from_millis(500) + Duration::from_millis(10) * nodes;
        let longest = shortest.max(2 * self.tick + Duration::from_millis(50) * nodes);
        let unready = self.found.values().filter(|(count, _)| !count.is_ready());
        let unchanged = unready.map(|(_, since)| self.counted_at.saturating_duration_since(*since));
        let pause = match (self.election.is_ours(round), unchanged.min()) {
            (false, _) if nodes == 0 => return None,
            (false, _) => (longest * nodes).mul_f64(self.luck),
            _ if self.expects_news => shortest,
            (_, Some(unchanged)) => (unchanged / 8).clamp(shortest, longest),
            (_, None) => longest,
        };
        let left = pause.saturating_sub(self.counted_at.elapsed());
        Some(Deadline::after(left))
    }

    fn count(&mut self, round: &Round) -> Result<()> {
        let (client, units) = (round.client, round.contact.units.values().cloned());
        let mut units = Desired::resolve(client, units, round.deadline)?;
        for desired in &mut units {
            let remote = round.contact.statuses.get(&desired.unit.name);
            desired.edited = remote.and_then(|remote| remote.edited);
        }
        let empty = || (0, vec![Tally::default(); units.len()]);
        let (nodes, tallies) =
            fleet::fold(client, round.deadline, empty, |(nodes, tallies), it| {
                *nodes += 1;
                let pairs = tallies.iter_mut().zip(&units);
                pairs.for_each(|(tally, unit)| tally.add(unit, &it));
            })?;
        let leases = leases(round, &units, &tallies)?;
        let now = facts::now();
        self.ages.take_in(&leases, now);
        let counter = self.election.counter.clone().unwrap_or_default();
        let (counter, is_ours) = (Counter { nodes, ..counter }, self.election.is_ours(round));
        let mut earlier = std::mem::take(&mut self.found);
        (self.nodes, self.refuted) = (nodes, BTreeMap::new());
        self.refused.retain(|name, version| {
            let remote = round.contact.statuses.get(name);
            remote.is_some_and(|remote| remote.version == *version)
        });
        for (desired, tally) in units.iter_mut().zip(&tallies) {
            let name = desired.unit.name.clone();
            let remote = round.contact.statuses.get(&name);
            let Some((remote, Some(status))) = remote.map(|it| (it, &it.published)) else {
                continue;
            };
            let overdue = self.ages.overdue(desired, &leases, now);
            let rollout = advance(desired, tally, overdue);
            let count = Count::of(desired, tally);
            let same = earlier.remove(&name).filter(|(it, _)| *it == count);
            let since = same.map_or_else(Instant::now, |(_, since)| since);
            let last_good = status.last_good(desired, tally);
            let is_wrong =
                status.is_wrong(&count, nodes) || last_good.is_some() || rollout.is_some();
            let (lasted, quiet) = (since.elapsed(), self.wrote_at.elapsed());
            let is_due = is_wrong || status.is_worth_an_update(&count, lasted, quiet, self.tick);
            if is_ours && is_due && !self.refused.contains_key(&name) {
                let patch = status.patch(&count, &counter, last_good, rollout.as_ref());
                self.unwritten
                    .insert(name.clone(), (remote.version.clone(), patch));
            } else if is_wrong && !is_ours {
                self.refuted.insert(name.clone(), status.count.clone());
            }
            self.found.insert(name, (count, since));
        }
        Ok(())
    }
}

/// They are read only while one of them may be holding a node up.
fn leases(round: &Round, units: &[Desired], tallies: &[Tally]) -> Result<Vec<Lease>> {
    let is_behind = tallies.iter().any(|tally| !tally.behind.is_empty());
    let mut rollouts = units.iter().flat_map(|unit| &unit.rollout);
    if !is_behind && rollouts.all(|rollout| rollout.overdue.is_empty()) {
        return Ok(Vec::new());
    }
    match round.client.list(paths::LEASES, round.deadline) {
        Err(error) if matches!(error.kind, Kind::Forbidden | Kind::NoResource) => Ok(Vec::new()),
        other => Ok(other?.items),
    }
}

/// An edit, a retry, a halt, a node that has applied one or has failed, and any change on this node.
fn hints(round: &Round) -> u64 {
    let mut hints = DefaultHasher::new();
    for (_, remote, _) in round.published() {
        (&remote.uid, remote.generation, &remote.error, remote.stamp).hash(&mut hints);
    }
    for unit in &round.outcome.report.units {
        (&unit.revision, unit.phase as u8, unit.good).hash(&mut hints);
    }
    for rollout in round.contact.units.values().flat_map(|it| &it.rollout) {
        let lengths = [rollout.failures.len(), rollout.vanished.len()];
        (rollout.passed, lengths).hash(&mut hints);
    }
    for turn in round.outcome.turns.values() {
        (turn.progress as u8).hash(&mut hints);
    }
    round.outcome.retries.hash(&mut hints);
    hints.finish()
}
