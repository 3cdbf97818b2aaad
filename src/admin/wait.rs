//! `bootunit wait`: until each Unit's current revision is good on every node that it selects.

use super::{Progress, poll, some_of, soon, units};
use crate::fleet::{self, Desired, Member, STAGED, Tally};
use crate::kube::{self, Client};
use crate::unit::counted;
use anyhow::{Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// A node tries a refused Job again within 16 s. A refusal that outlasts this was therefore made
/// after whatever came before `wait`, such as `allow-job` or the Job itself.
const REFUSAL_GRACE: Duration = Duration::from_secs(30);

/// The Units to wait for.
pub enum Awaited {
    Named(BTreeSet<String>),
    /// Those that match this label selector at each look. An empty one matches all.
    Matching(String),
}

/// Returns what to tell the user. If `staged`, only the nodes inside `rollout.only` count.
pub fn wait(client: &Client, awaited: &Awaited, staged: bool, timeout: Duration) -> Result<String> {
    // By Unit, the last line of progress.
    let mut said: Option<BTreeMap<String, String>> = None;
    let mut refused_jobs = RefusedJobs::default();
    let mut refusals = kube::Refusals::default();
    let progress = poll(timeout, || {
        let mut looked = look(client, awaited, staged);
        // A node reports its failure before it records it, but the reports are read first.
        let lacks_cause = |(desired, tally): &(Desired, Tally)| {
            desired.obstacle().is_some() && tally.failed.is_empty()
        };
        if looked.as_ref().is_ok_and(|it| it.iter().any(lacks_cause)) {
            looked = look(client, awaited, staged);
        }
        let error = looked.as_ref().err().and_then(|it| it.downcast_ref());
        let is_refused = error.is_some_and(kube::Error::is_refusal);
        if is_refused {
            refusals.note();
        } else {
            refusals.end();
        }
        let may_be_starting = is_refused && !refusals.have_lasted();
        let units = match looked {
            // A Unit may restart the API server, but a server that never answered is a mistake.
            Err(error) if said.is_some() && (may_be_starting || is_transient(&error)) => {
                // Meanwhile no node can try its Job.
                refused_jobs = RefusedJobs::default();
                let why = format!("{error:#}");
                say(said.get_or_insert_default(), "", format!("waiting: {why}"));
                return Ok(Progress::Waiting(format!("the API server: {why}")));
            }
            other => other?,
        };
        let now = Instant::now();
        let failed = units.iter().filter(|(desired, tally)| {
            refused_jobs.has_failed(&desired.unit.name, tally, now) || desired.obstacle().is_some()
        });
        let failures = Vec::from_iter(failed.map(failure));
        ensure!(failures.is_empty(), failures.join("\n"));
        let lacks = |unit: &(Desired, Tally)| {
            Some(format!(
                "Unit {}: {}",
                unit.0.unit.name,
                lack(unit, staged)?
            ))
        };
        let open = Vec::from_iter(units.iter().filter_map(lacks));
        if open.is_empty() {
            return Ok(Progress::Done(units.iter().map(success).collect()));
        }
        for unit in &units {
            let (name, Tally { good, .. }) = (&unit.0.unit.name, &unit.1);
            let line = lacks(unit).map(|why| format!("waiting for {why}"));
            let line = line.unwrap_or(format!("Unit {name}: good on {good} of {good} nodes"));
            say(said.get_or_insert_default(), name, line);
        }
        Ok(Progress::Waiting(some_of(&open)))
    })?;
    match progress {
        Progress::Done(summary) => Ok(summary),
        Progress::Waiting(why) => {
            let timeout = humantime::format_duration(timeout);
            bail!("timed out after {timeout} on {why}")
        }
    }
}

/// By Unit, since when its only failure has been a Job that is missing or not allowed.
#[derive(Default)]
struct RefusedJobs(BTreeMap<String, Instant>);

impl RefusedJobs {
    /// Whether the Unit has a failure that can't be older than its remedy.
    fn has_failed(&mut self, unit: &str, tally: &Tally, now: Instant) -> bool {
        if tally.failed.is_empty() {
            self.0.remove(unit);
            return false;
        }
        let since = self.0.entry(unit.to_owned()).or_insert(now);
        tally.failed.count() > tally.job_refused || now - *since >= REFUSAL_GRACE
    }
}

fn say(said: &mut BTreeMap<String, String>, about: &str, line: String) {
    if said.get(about) != Some(&line) {
        log::info!("{line}");
        said.insert(about.to_owned(), line);
    }
}

pub(super) fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(kube::Error::is_transient)
}

fn look(client: &Client, awaited: &Awaited, staged: bool) -> Result<Vec<(Desired, Tally)>> {
    let members = fleet::members(client, soon())?;
    // Read last, so that an edit in between makes the reports old, and never a Unit.
    let units = match awaited {
        Awaited::Named(names) => {
            let units = names.iter().map(|name| units::named(client, name));
            units.collect::<Result<_>>()?
        }
        Awaited::Matching(selector) => {
            let units = units::matching(client, selector)?;
            let wanted = format!(" with the labels {selector}");
            let wanted = if selector.is_empty() { "" } else { &wanted };
            ensure!(!units.is_empty(), "there is no Unit{wanted}");
            units
        }
    };
    let units = Desired::resolve(client, units, soon())?.into_iter();
    let count = |unit: Desired| {
        let counts = |it: &&Member| !staged || unit.is_staged_for(it.labels());
        let tally = Tally::of(&unit, members.iter().filter(counts));
        (unit, tally)
    };
    Ok(units.map(count).collect())
}

fn failure((desired, tally): &(Desired, Tally)) -> String {
    let logs = tally.logs.as_ref();
    let logs = logs.map(|(node, logs)| format!("\nOn {node} it said:\n{}", logs.trim_end()));
    let name = &desired.unit.name;
    let failed = (!tally.failed.is_empty()).then(|| {
        let logs = logs.unwrap_or_default();
        format!("Unit {name} failed on {}{logs}", tally.failed)
    });
    let obstacle = desired.obstacle().map(|why| format!("Unit {name}: {why}"));
    Vec::from_iter(failed.into_iter().chain(obstacle)).join("\n")
}

/// Why it isn't done.
fn lack((desired, tally): &(Desired, Tally), staged: bool) -> Option<String> {
    let good = tally.good;
    let causes = [&tally.failed, &tally.behind].into_iter();
    let causes = Vec::from_iter(causes.filter(|it| !it.is_empty()).map(|it| it.to_string()));
    if !causes.is_empty() {
        let total = tally.total();
        let causes = causes.join("; ");
        return Some(format!("good on {good} of {total} nodes; {causes}"));
    }
    let why = match (desired.is_staged(), staged) {
        (true, false) => STAGED,
        _ if good > 0 => return None,
        (true, true) => {
            "`rollout.only` matches no node that it selects, or only nodes where it is disabled"
        }
        (false, _) => "it selects no node, or only nodes where it is disabled",
    };
    Some(why.to_owned())
}

fn success((Desired { unit, .. }, Tally { good, disabled, .. }): &(Desired, Tally)) -> String {
    let name = &unit.name;
    let generation = unit.generation;
    if !disabled.is_empty() {
        log::warn!("Unit {name} was not waited for on {disabled}");
    }
    let nodes = counted(*good, "node");
    format!("Unit {name}, generation {generation}, is good on {nodes}\n")
}
