//! Rollout Leases: a Unit has `maxParallel` slots, and a node holds one while it tries an edit.
//!
//! A Lease never expires. Waiting nodes poll, since a watch would tell every node of every handover.

use super::{LeaseNeed, LeaseRequest, objects, pace::Timer, round::Round};
use crate::kube::{Kind, Metadata, Result, label_value, paths};
use crate::unit::API_VERSION;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{cmp::Reverse, collections::BTreeMap};

const UNIT: &str = "bootunit.dev/unit";
/// Names the edit that a Lease was taken for.
const EDIT: &str = "bootunit.dev/revision";
/// Tells a node's `--user` instances apart, which share its `holderIdentity`.
const AGENT: &str = "bootunit.dev/agent";

/// More slots than any cluster has nodes.
const MOST_SLOTS: u32 = 1 << 14;

#[derive(Default)]
pub struct Leases {
    /// The requests that need nothing more.
    fulfilled: BTreeMap<String, LeaseRequest>,
    /// The requests that the timer is running for.
    pending: BTreeMap<String, LeaseRequest>,
    held: BTreeMap<String, LeaseRequest>,
    timer: Timer,
    last_error: String,
}

#[derive(Deserialize)]
struct Lease {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
}

impl Lease {
    fn holder(&self) -> &str {
        self.spec["holderIdentity"].as_str().unwrap_or_default()
    }

    fn is_ours(&self, round: &Round) -> bool {
        let agent = self.metadata.annotations.get(AGENT);
        self.holder() == round.identity.name
            && agent.is_none_or(|agent| *agent == round.identity.reporter())
    }

    fn is_held_for(&self, request: &LeaseRequest) -> bool {
        !self.holder().is_empty() && self.metadata.annotations.get(EDIT) == Some(&edit(request))
    }
}

/// The revision alone would come back when an edit is undone and made again.
fn edit(request: &LeaseRequest) -> String {
    let (revision, generation) = (&request.revision, request.generation);
    format!("{revision}/{generation}/{}", request.unit_uid)
}

impl Leases {
    pub fn step(&mut self, round: &mut Round) {
        let requests = &round.outcome.leases;
        self.fulfilled
            .retain(|unit, request| requests.get(unit) == Some(request));
        let mut pending = requests.clone();
        pending.retain(|unit, _| !self.fulfilled.contains_key(unit));
        let is_new = |(unit, request)| self.pending.get(unit) != Some(request);
        if pending.iter().any(is_new) {
            self.timer = Timer::default();
        }
        self.pending = pending;
        let work = !self.pending.is_empty() || self.leftovers(round).next().is_some();
        if work && round.is_due(&self.timer) {
            match self.reconcile(round) {
                Ok(()) if self.pending.is_empty() => self.timer = Timer::default(),
                Ok(()) => {
                    self.timer.poll();
                    round.come_back(self.timer.due());
                }
                Err(error) => {
                    round.failed(&mut self.timer, &error);
                    if self.last_error != error.to_string() {
                        self.last_error = error.to_string();
                        log::warn!("cannot take or return a rollout Lease: {error}");
                    }
                }
            }
        }
        // A Lease for an earlier edit grants nothing, even if the revision has come back.
        for (unit, held) in &self.held {
            if requests.get(unit).is_some_and(|it| edit(it) == edit(held)) {
                let granted = &mut round.feedback.leases;
                granted.insert(unit.clone(), held.revision.clone());
            }
        }
    }

    /// The Units whose Lease we hold, and that have since been deleted or have lost their rollout.
    /// One that is merely disabled or deselected here keeps its Lease: the edit isn't proved.
    fn leftovers<'a>(&'a self, round: &'a Round) -> impl Iterator<Item = &'a String> {
        self.held.iter().filter_map(|(unit, held)| {
            let remote = round.contact.statuses.get(unit);
            let unedited = remote
                .is_some_and(|it| it.uid == held.unit_uid && it.generation == held.generation);
            (!unedited && !round.outcome.leases.contains_key(unit)).then_some(unit)
        })
    }

    fn reconcile(&mut self, round: &Round) -> Result<()> {
        let all = round.client.list::<Lease>(paths::LEASES, round.deadline)?;
        let of = |unit: &str| {
            let label = label_value(unit);
            let is_its = |lease: &&Lease| lease.metadata.labels.get(UNIT) == Some(&label);
            Vec::from_iter(all.items.iter().filter(is_its))
        };
        // One Unit's trouble must not hold another's rollout up.
        let mut result = Ok(());
        for unit in self.leftovers(round).cloned().collect::<Vec<_>>() {
            let returned = release(round, &of(&unit));
            result = result.and(returned.map(|()| drop(self.held.remove(&unit))));
        }
        for (unit, request) in self.pending.clone() {
            let holding = fulfil(round, &unit, &request, &of(&unit));
            result = result.and(holding.map(|holding| self.record(unit, request, holding)));
        }
        result
    }

    fn record(&mut self, unit: String, request: LeaseRequest, holding: bool) {
        if holding {
            self.held.insert(unit.clone(), request.clone());
        } else if request.need == LeaseNeed::Return {
            self.held.remove(&unit);
        }
        if holding || request.need != LeaseNeed::Take {
            self.pending.remove(&unit);
            self.fulfilled.insert(unit, request);
        }
    }
}

/// Returns whether this node holds a Lease for the edit afterwards.
fn fulfil(round: &Round, unit: &str, request: &LeaseRequest, leases: &[&Lease]) -> Result<bool> {
    let is_held = |lease: &&Lease| lease.is_ours(round) && lease.is_held_for(request);
    match request.need {
        LeaseNeed::Take => Ok(leases.iter().any(is_held) || acquire(round, unit, request, leases)?),
        LeaseNeed::Keep => Ok(leases.iter().any(is_held)),
        LeaseNeed::Return => release(round, leases).map(|()| false),
    }
}

fn release(round: &Round, leases: &[&Lease]) -> Result<()> {
    for Lease { metadata, .. } in leases.iter().filter(|lease| lease.is_ours(round)) {
        round.delete_unchanged(paths::LEASES, metadata)?;
    }
    Ok(())
}

/// Tries for one free slot. The server's checks on name and version make that atomic.
fn acquire(round: &Round, unit: &str, request: &LeaseRequest, leases: &[&Lease]) -> Result<bool> {
    let by_name = BTreeMap::from_iter(leases.iter().map(|lease| (&lease.metadata.name, lease)));
    // A name that was cut at a dot would be no valid name.
    let stem = label_value(unit).replace(".-", "--");
    let slots = (0..request.max_parallel.min(MOST_SLOTS)).map(|slot| format!("{stem}-{slot}"));
    let mut free = Vec::from_iter(slots);
    free.retain(|name| by_name.get(name).is_none_or(|it| !it.is_held_for(request)));
    if free.is_empty() || !is_latest(round, unit, request)? {
        return Ok(false);
    }
    fastrand::shuffle(&mut free);
    // Taking over what earlier edits left, our own first, leaves the fewest Leases behind.
    free.sort_by_key(|name| Reverse(by_name.get(name).map(|lease| lease.is_ours(round))));
    for name in free.iter().take(3) {
        let mut lease = json!({
            "apiVersion": "bootunit.dev/v1alpha1",
            "kind": "UnitLease",
            "metadata": {
                "name": name,
                "labels": {UNIT: label_value(unit)},
                "annotations": {EDIT: edit(request), AGENT: round.identity.reporter()},
                "ownerReferences": [{"apiVersion": API_VERSION, "kind": "Unit", "name": unit, "uid": request.unit_uid}],
            },
            "spec": {
                "holderIdentity": round.identity.name,
                "acquireTime": humantime::format_rfc3339_micros(SystemTime::now().max(UNIX_EPOCH)).to_string(),
            },
        });
        let written = match by_name.get(name) {
            Some(stale) => {
                lease["metadata"]["resourceVersion"] = json!(stale.metadata.resource_version);
                let path = paths::object(paths::LEASES, name);
                round.client.replace(&path, &lease, round.deadline)
            }
            None => round.client.create(paths::LEASES, &lease, round.deadline),
        };
        match written {
            Ok(_) => return Ok(true),
            Err(error) if matches!(error.kind, Kind::Conflict | Kind::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

/// Asks the server, since a node whose watch lags would take a later edit's Lease for a stale one.
fn is_latest(round: &Round, unit: &str, request: &LeaseRequest) -> Result<bool> {
    let Some(text) = round.find::<Box<RawValue>>(paths::UNITS, unit)? else {
        return Ok(false);
    };
    let (unit, remote) = objects::unit(text.get())?;
    let revision = round.client.revision(&unit.manifest, round.deadline)?;
    let same_revision = revision.as_ref() == Some(&request.revision);
    Ok(same_revision && remote.uid == request.unit_uid && remote.generation == request.generation)
}
