//! Has this node count when that is due, and publish the result if it is the one that counts.

use super::cadence::Cadence;
use super::conditions::{Count, set};
use super::count::{Survey, publish};
use super::election::Election;
use super::objects;
use super::pace::Timer;
use super::round::{Round, SLICE};
use super::turns::Ages;
use crate::host::facts::now;
use crate::kube::{Kind, Result, paths};
use crate::state::time::{Moment, Span};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

pub struct Counting {
    /// The node's `deadline`, in which the longer times are measured.
    tick: Span,
    election: Election,
    cadence: Cadence,
    ages: Ages,
    wrote_at: Moment,
    /// A hash of whatever hints at news in the reports.
    hints: u64,
    /// By Unit, the last count and since when it has been the same.
    found: BTreeMap<String, (Count, Moment)>,
    /// By Unit, a version that the last count showed to be wrong.
    refuted: BTreeMap<String, String>,
    /// By Unit, the version to write to and the patch.
    unwritten: BTreeMap<String, (String, Vec<Value>)>,
    /// By Unit, a version that takes no status, as on Kubernetes 1.30 if its spec breaks a rule.
    refused: BTreeMap<String, String>,
    timer: Timer,
}

impl Counting {
    pub fn new(tick: Span) -> Self {
        Self {
            tick,
            election: Election::default(),
            cadence: Cadence::new(tick, now(), fastrand::f64()),
            ages: Ages::default(),
            wrote_at: now(),
            hints: 0,
            found: BTreeMap::new(),
            refuted: BTreeMap::new(),
            unwritten: BTreeMap::new(),
            refused: BTreeMap::new(),
            timer: Timer::default(),
        }
    }

    pub fn step(&mut self, round: &mut Round) {
        let is_idle = round.published().next().is_none();
        let is_news = self.follow(round);
        if (is_idle || is_news) && !self.is_counter(round) {
            // Otherwise every node might be overdue at once.
            self.cadence.restart(now(), fastrand::f64());
            self.unwritten.clear();
        }
        if let Some(counter) = self.election.counter.as_ref().filter(|_| is_news) {
            self.cadence.nodes = counter.nodes;
        }
        let hints = hints(round);
        self.cadence.expects_news |= std::mem::replace(&mut self.hints, hints) != hints;
        if !is_idle && round.is_due(&self.timer) {
            match self.work(round) {
                Ok(()) => self.timer = Timer::default(),
                Err(error) => {
                    log::debug!("cannot count the nodes: {error}");
                    self.cadence.expects_news = true;
                    round.failed(&mut self.timer, &error);
                }
            }
        }
    }

    /// For `apply`, which counts its own Units unless another node counts.
    pub fn once(&mut self, round: &Round) -> Result<()> {
        self.follow(round);
        let ours = round.outcome.report.units.iter().map(|unit| &unit.uid);
        let ours = HashSet::<_>::from_iter(ours.filter(|uid| !uid.is_empty()));
        if ours.is_empty() || (self.election.counter.is_some() && !self.is_counter(round)) {
            return Ok(());
        }
        let add = |units: &mut Vec<_>, text: &str| {
            let (unit, remote) = objects::unit(text)?;
            units.extend(ours.contains(&unit.uid).then_some((unit, remote)));
            Ok(())
        };
        let listed = round.client.list_into(paths::UNITS, round.deadline, add)?;
        let units = listed.items.iter().map(|(unit, it)| (unit.clone(), it));
        let survey = Survey::read(round, units.collect())?;
        let counter = self.election.counter.as_ref();
        for finding in survey.findings(counter, &mut self.ages, now()) {
            if finding.is_wrong {
                publish(round, &finding.unit, finding.version, &finding.patch)?;
            }
        }
        Ok(())
    }

    fn follow(&mut self, round: &Round) -> bool {
        let named = round.published().filter_map(|(.., it)| it.counter.as_ref());
        self.election.follow(named)
    }

    fn is_counter(&self, round: &Round) -> bool {
        self.election.is_won_by(&round.identity.reporter())
    }

    fn work(&mut self, round: &mut Round) -> Result<()> {
        if self.unwritten.is_empty() && self.next_count(round).is_some_and(|at| at <= now()) {
            let counted = self.count(round);
            self.cadence.restart(now(), fastrand::f64());
            counted?;
            self.cadence.expects_news = false;
        }
        if !self.is_counter(round) {
            self.contest(round)?;
        }
        let slice = round.deadline.within(SLICE);
        while let Some((name, (version, patch))) = self.unwritten.pop_first() {
            self.wrote_at = now();
            match publish(round, &name, &version, &patch) {
                Err(error) if error.kind == Kind::Invalid => {
                    log::warn!("cannot write the conditions of Unit {name}: {error}");
                    self.refused.insert(name, version);
                }
                written => self.cadence.expects_news |= !written?,
            }
            if slice.expired() {
                round.come_back(slice);
                break;
            }
        }
        round.come_back_at(self.next_count(round));
        Ok(())
    }

    fn contest(&mut self, round: &mut Round) -> Result<()> {
        let statuses = &round.contact.statuses;
        let election = &mut self.election;
        let stale = election.stale_statuses(statuses, &round.outcome.report, &self.refuted);
        let agent = round.identity.reporter();
        let candidacy = election.contest(&agent, &stale, self.tick, now(), fastrand::f64());
        round.come_back_at(election.next_contest());
        let Some(candidacy) = candidacy else {
            return Ok(());
        };
        let version = statuses.get(&candidacy.unit).map_or("", |it| &it.version);
        let patch = vec![set("counter", json!(candidacy.counter))];
        match round.write_status(&candidacy.unit, version, patch) {
            Ok(false) => {}
            Err(error) if error.kind != Kind::Invalid => return Err(error),
            _ => election.record_claim(stale),
        }
        Ok(())
    }

    fn next_count(&self, round: &Round) -> Option<Moment> {
        let unready = self.found.values().filter(|(count, _)| !count.is_ready());
        let since = unready.map(|(_, since)| *since).max();
        self.cadence.next(self.is_counter(round), since)
    }

    fn count(&mut self, round: &Round) -> Result<()> {
        let statuses = &round.contact.statuses;
        let units = round.contact.units.iter();
        let units = units.filter_map(|(name, unit)| Some((unit.clone(), statuses.get(name)?)));
        let survey = Survey::read(round, units.collect())?;
        self.cadence.nodes = survey.nodes();
        self.refuted.clear();
        self.refused
            .retain(|name, version| statuses.get(name).is_some_and(|it| it.version == *version));
        let mut earlier = std::mem::take(&mut self.found);
        let now = now();
        let is_counter = self.is_counter(round);
        for it in survey.findings(self.election.counter.as_ref(), &mut self.ages, now) {
            let same = earlier
                .remove(&it.unit)
                .filter(|(count, _)| *count == it.count);
            let since = same.map_or(now, |(_, since)| since);
            let lasted = now.since(since);
            let quiet = now.since(self.wrote_at);
            let is_due = it.is_wrong
                || it
                    .published
                    .is_worth_an_update(&it.count, lasted, quiet, self.tick);
            let version = it.version.to_owned();
            if is_counter && is_due && !self.refused.contains_key(&it.unit) {
                self.unwritten.insert(it.unit.clone(), (version, it.patch));
            } else if it.is_wrong && !is_counter {
                self.refuted.insert(it.unit.clone(), version);
            }
            self.found.insert(it.unit, (it.count, since));
        }
        Ok(())
    }
}

/// An edit, a retry, a halt, the end of the first turn, and any change on this node.
fn hints(round: &Round) -> u64 {
    let mut hints = DefaultHasher::new();
    for (_, remote, _) in round.published() {
        (&remote.uid, remote.generation).hash(&mut hints);
    }
    for rollout in round.contact.units.values().flat_map(|it| &it.rollout) {
        let lengths = [rollout.failures.len(), rollout.vanished.len()];
        (rollout.passed, rollout.removal_passed, lengths).hash(&mut hints);
    }
    for unit in &round.outcome.report.units {
        (&unit.revision, unit.phase as u8, unit.good).hash(&mut hints);
    }
    for turn in round.outcome.turns.values() {
        (turn.progress as u8).hash(&mut hints);
    }
    round.outcome.retries.hash(&mut hints);
    hints.finish()
}
