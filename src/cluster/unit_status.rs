//! Writes `execTimestamp` and `error` in `Unit.status`, which all nodes share.
//!
//! Every write is sent on to every node, so a node waits a random moment first, and writes only
//! if no other has done the job by then.

use super::round::{Mode, Round, SLICE};
use super::{objects::RemoteStatus, pace::Timer};
use crate::deadline::{Deadline, backoff};
use crate::kube::{Kind, Result, paths, report::UnitReport};
use crate::unit::{Phase, UnitStatus, check_object_name, shortened};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The longest wait grows with the cluster, since a write takes longer to reach every node.
const JITTER_PER_NODE: Duration = Duration::from_millis(20);

/// A stamp younger than this is left alone.
const FRESH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct UnitStatuses {
    /// When the Units of the first outcome were applied, at the earliest.
    booted: Option<SystemTime>,
    units: BTreeMap<String, Tracked>,
    /// The other nodes that errors name.
    blamed: BTreeMap<String, Blamed>,
    timer: Timer,
}

#[derive(Default)]
struct Tracked {
    /// The generation and revision last seen `Applied`.
    applied: Option<(i64, String)>,
    /// When that was, until `execTimestamp` is up to date.
    unstamped: Option<SystemTime>,
    /// The stamp as it was when our last write lost.
    stamp_at_loss: Option<Option<SystemTime>>,
    jitter: Option<Deadline>,
    /// The version that our last write was conditional on, and what it made of it, if it won.
    written: Option<(String, Option<RemoteStatus>)>,
}

#[derive(Default)]
struct Blamed {
    gone: bool,
    checks: u32,
    next: Option<Deadline>,
    seen: bool,
}

impl UnitStatuses {
    pub fn new(booted: SystemTime) -> Self {
        Self {
            booted: Some(booted),
            ..Self::default()
        }
    }

    pub fn step(&mut self, round: &mut Round) {
        let (statuses, report) = (&round.contact.statuses, &round.outcome.report);
        let ours: BTreeMap<_, _> = report.units.iter().map(|unit| (&unit.name, unit)).collect();
        let applied_at = self.booted.take().unwrap_or_else(SystemTime::now);
        let slice = match round.mode {
            Mode::Follow => round.deadline.within(SLICE),
            Mode::Once => round.deadline,
        };
        let mut earlier = std::mem::take(&mut self.units);
        for (name, remote) in statuses.iter() {
            let here = ours.get(name).copied().filter(|unit| !unit.uid.is_empty());
            if here.is_none() && remote.error.is_empty() {
                continue;
            }
            let mut tracked = earlier.remove(&remote.uid).unwrap_or_default();
            // If the Unit was edited since the last pass, its status waits for the next one.
            if here.is_none_or(|it| it.uid == remote.uid && it.generation == remote.generation) {
                tracked.observe(here, applied_at);
                if let Err(error) = self.sync(round, name, remote, here, &mut tracked, slice) {
                    log::debug!("cannot write the status of {name}: {error}");
                    round.failed(&mut self.timer, &error);
                }
            }
            self.units.insert(remote.uid.clone(), tracked);
        }
        self.blamed.retain(|_, it| std::mem::take(&mut it.seen));
    }

    fn sync(
        &mut self,
        round: &mut Round,
        name: &str,
        remote: &RemoteStatus,
        here: Option<&UnitStatus>,
        tracked: &mut Tracked,
        slice: Deadline,
    ) -> Result<()> {
        let seen = remote.version.clone();
        tracked.written.take_if(|(version, _)| *version != seen);
        let remote = match &tracked.written {
            None => remote.clone(),
            Some((_, Some(newer))) => newer.clone(),
            // We lost, and the winner's write is still on its way here.
            Some((_, None)) => return Ok(()),
        };
        // Any stamp of the winner's will do, but it may have written only conditions.
        let is_done = tracked.stamp_at_loss.is_some_and(|old| old != remote.stamp);
        (tracked.unstamped).take_if(|at| is_done || !needs_stamp(&remote, *at));
        let abandoned = self.is_abandoned(round, &remote.error)?;
        let mut status = Map::new();
        if let Some(error) = new_error(&remote.error, &round.identity.reporter(), here, abandoned) {
            status.insert("error".into(), error.into());
        }
        if tracked.unstamped.is_some() {
            status.insert("execTimestamp".into(), stamp(&remote).into());
        }
        if status.is_empty() {
            tracked.jitter = None;
            return Ok(());
        }
        let jitter = *tracked.jitter.get_or_insert_with(|| jitter(round));
        if !jitter.expired() || slice.expired() {
            round.come_back(jitter);
            return Ok(());
        }
        if !round.is_due(&self.timer) {
            return Ok(());
        }

        let patch = json!({"metadata": {"resourceVersion": remote.version}, "status": status});
        let path = paths::object(paths::UNITS, name) + "/status";
        let newer = match round.client.merge_patch(&path, &patch, round.deadline) {
            Ok(unit) => Some(super::objects::unit(&unit.to_string())?.1),
            // No watch brings `apply` the winner's write, so it looks for itself.
            Err(error) if error.kind == Kind::Conflict && round.mode == Mode::Once => {
                let Some(winner) = newer_of_same_spec(round, name, &remote)? else {
                    return Ok(());
                };
                tracked.stamp_at_loss = Some(remote.stamp);
                tracked.written = None;
                return self.sync(round, name, &winner, here, tracked, slice);
            }
            Err(error) if matches!(error.kind, Kind::Conflict | Kind::NotFound) => None,
            Err(error) => return Err(error),
        };
        self.timer = Timer::default();
        match newer {
            Some(_) => tracked.unstamped = None,
            None => tracked.stamp_at_loss = Some(remote.stamp),
        }
        tracked.jitter = None;
        tracked.written = Some((seen, newer));
        Ok(())
    }

    /// Whether `error` is that of another node, which has been deleted. Asked less and less often.
    fn is_abandoned(&mut self, round: &mut Round, error: &str) -> Result<bool> {
        let Some(author) = author(error).filter(|it| *it != round.identity.reporter()) else {
            return Ok(false);
        };
        let blamed = self.blamed.entry(author.to_owned()).or_default();
        blamed.seen = true;
        let next = blamed.next.get_or_insert_with(|| jitter(round));
        if next.expired() {
            blamed.checks += 1;
            let [first, longest] = [20, 1200].map(Duration::from_secs);
            *next = Deadline::after(backoff(blamed.checks, first, longest));
            blamed.gone = is_deleted(round, author)?;
        }
        round.come_back(*next);
        Ok(blamed.gone)
    }
}

impl Tracked {
    fn observe(&mut self, here: Option<&UnitStatus>, now: SystemTime) {
        let applied = here.filter(|unit| unit.phase == Phase::Applied);
        let applied = applied.map(|unit| (unit.generation, unit.revision.clone()));
        if self.applied != applied {
            self.unstamped = applied.is_some().then_some(now);
            (self.applied, self.stamp_at_loss) = (applied, None);
        }
    }
}

/// The Unit as it is now, unless it has been edited or made again since it was `known`.
fn newer_of_same_spec(
    round: &Round,
    name: &str,
    known: &RemoteStatus,
) -> Result<Option<RemoteStatus>> {
    let Some(unit) = round.find::<Value>(paths::UNITS, name)? else {
        return Ok(None);
    };
    let (_, now) = super::objects::unit(&unit.to_string())?;
    let is_same = now.uid == known.uid && now.generation == known.generation;
    Ok((is_same && now.version != known.version).then_some(now))
}

fn jitter(round: &Round) -> Deadline {
    let counters = round.published().filter_map(|(.., it)| it.counter.as_ref());
    let nodes = counters.map(|it| it.nodes).max().unwrap_or_default();
    let longest = JITTER_PER_NODE * nodes.clamp(100, 3_000);
    let wait = longest.mul_f64(share_of_wait(nodes, fastrand::f64()));
    Deadline::after(round.mode.delay(wait))
}

/// Spreads the nodes so that the number whose wait has ended doubles at an even pace. The first
/// then has few rivals in the time that its write takes to reach them, however many nodes there are.
fn share_of_wait(nodes: u32, luck: f64) -> f64 {
    let nodes = f64::from(nodes.max(1));
    (luck * nodes).ln_1p() / nodes.ln_1p()
}

fn needs_stamp(remote: &RemoteStatus, applied_at: SystemTime) -> bool {
    let is_stale = |stamp| Some(stamp) < remote.edited || stamp + FRESH <= applied_at;
    remote.stamp.is_none_or(is_stale)
}

/// Now, but never before the edit: a slow clock's stamp would make the next node write again.
fn stamp(remote: &RemoteStatus) -> String {
    let time = SystemTime::now().max(remote.edited.unwrap_or(UNIX_EPOCH));
    humantime::format_rfc3339_seconds(time).to_string()
}

fn author(error: &str) -> Option<&str> {
    let (name, _) = error.split_once(": ")?;
    check_object_name(name).is_ok().then_some(name)
}

/// What this node should make of the `current` error, if anything: another text, or none.
fn new_error(
    current: &str,
    me: &str,
    here: Option<&UnitStatus>,
    abandoned: bool,
) -> Option<Option<String>> {
    let own = author(current) == Some(me);
    if !current.is_empty() && !own && !abandoned {
        return None;
    }
    let wanted = match here {
        Some(it) if it.phase.is_failure() => Some(format!("{me}: {}", shortened(&it.message))),
        // Another attempt is under way, and may well fail again.
        Some(it) if it.phase == Phase::Pending && own => return None,
        _ => None,
    };
    (wanted.as_deref().unwrap_or_default() != current).then_some(wanted)
}

/// A node that has no Node yet, but reports, is not deleted: it would only put its error back.
fn is_deleted(round: &Round, reporter: &str) -> Result<bool> {
    let user = reporter.rsplit_once(".user-");
    let user = user.filter(|(_, uid)| uid.parse::<u32>().is_ok());
    let node = user.map_or(reporter, |(node, _)| node);
    if round.find::<IgnoredAny>(paths::NODES, node)?.is_some() {
        return Ok(false);
    }
    let report = round.find::<UnitReport>(paths::REPORTS, reporter)?;
    Ok(report.is_none_or(|report| !report.metadata.owner_references.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_touches_only_an_empty_error_its_own_or_a_deleted_nodes() {
        use Phase::*;
        let (set, clear) = (Some(Some("n1: boom")), Some(None));
        for (current, phase, abandoned, expected) in [
            ("", Some(Failed), false, set),
            ("", Some(RolledBack), false, set),
            ("", Some(Applied), false, None),
            ("n1: boom", Some(Failed), false, None),
            ("n1: earlier", Some(Failed), false, set),
            ("n1: boom", Some(Pending), false, None),
            ("n1: boom", Some(Applied), false, clear),
            ("n1: boom", Some(Disabled), false, clear),
            ("n1: boom", None, false, clear),
            ("n10: other", Some(Failed), false, None),
            ("n10: other", Some(Applied), false, None),
            ("n10: other", Some(Applied), true, clear),
            ("n10: other", Some(Failed), true, set),
            ("exit status 1", Some(Failed), false, None),
        ] {
            let unit = |phase| {
                serde_json::from_value(json!({"name": "u", "phase": phase, "message": "boom"}))
                    .unwrap()
            };
            let found = new_error(current, "n1", phase.map(unit).as_ref(), abandoned);
            assert_eq!(
                found.as_ref().map(Option::as_deref),
                expected,
                "{current:?} {phase:?}"
            );
        }
    }

    #[test]
    fn few_nodes_wait_for_little_and_none_for_more_than_the_longest() {
        for (nodes, early) in [(1, 0), (100, 2), (1_000, 3), (5_000, 4)] {
            let lucks = (0..nodes).map(|it| (f64::from(it) + 0.5) / f64::from(nodes));
            let shares = Vec::from_iter(lucks.map(|luck| share_of_wait(nodes, luck)));
            assert!(shares.iter().all(|it| (0.0..1.0).contains(it)), "{nodes}");
            assert_eq!(shares.iter().filter(|it| **it < 0.2).count(), early);
        }
    }

    #[test]
    fn a_stamp_is_advanced_only_if_old_or_older_than_the_edit() {
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        for (stamp, expected) in [
            (None, true),
            (Some(99), true),
            (Some(100), true),
            (Some(101), false),
        ] {
            let remote = RemoteStatus {
                stamp: stamp.map(at),
                edited: Some(at(100)),
                ..RemoteStatus::default()
            };
            assert_eq!(needs_stamp(&remote, at(160)), expected, "{stamp:?}");
        }
    }
}
