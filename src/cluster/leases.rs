//! Rollout Leases: a Unit has `maxParallel` slots, and a node holds one while it tries an edit.
//!
//! An edit's Lease never expires. A removal's does, and has no owner, since the garbage collector
//! would take it. Waiting nodes poll, since a watch would tell every node of every handover.

use super::{LeaseNeed, LeaseRequest, objects, pace::Timer, round::Round};
use crate::host::facts;
use crate::kube::{Kind, Metadata, Result, label_value, paths};
use crate::state::{exchange::Holders, time::Moment};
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
/// Is `true` once the edit has failed on the holder.
const FAILED: &str = "bootunit.dev/failed";

/// More slots than any cluster has nodes.
const MOST_SLOTS: u32 = 1 << 14;

#[derive(Default)]
pub struct Leases {
    /// The requests that need nothing more.
    fulfilled: BTreeMap<String, LeaseRequest>,
    /// The requests that the timer is running for.
    pending: BTreeMap<String, LeaseRequest>,
    held: BTreeMap<String, LeaseRequest>,
    /// Who has the Leases that this node waits for.
    holders: BTreeMap<String, Holders>,
    /// When each version of a Lease was first seen. No two nodes' clocks have to agree.
    seen: BTreeMap<String, Moment>,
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
        let named = self.metadata.annotations.get(EDIT);
        !self.holder().is_empty() && named.is_some_and(|it| it.starts_with(&edit(request)))
    }

    fn has_failed(&self) -> bool {
        self.metadata
            .annotations
            .get(FAILED)
            .is_some_and(|it| it == "true")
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
        let is_awaited = |unit: &String| {
            self.pending
                .get(unit)
                .is_some_and(|it| it.need == LeaseNeed::Take)
        };
        self.holders.retain(|unit, _| is_awaited(unit));
        round.feedback.holders.clone_from(&self.holders);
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
        let (now, earlier) = (facts::now(), std::mem::take(&mut self.seen));
        for Lease { metadata, .. } in &all.items {
            let since = earlier.get(&metadata.resource_version).unwrap_or(&now);
            self.seen.insert(metadata.resource_version.clone(), *since);
        }
        for (unit, request) in self.pending.clone() {
            let leases = of(&unit);
            let has_expired = |lease: &Lease| {
                let since = self.seen.get(&lease.metadata.resource_version);
                since
                    .zip(request.expiry)
                    .is_some_and(|(since, expiry)| *since + expiry < now)
            };
            let mut taken = leases.clone();
            taken.retain(|lease| lease.is_held_for(&request) && !has_expired(lease));
            let holders = Holders {
                nodes: taken.iter().map(|it| it.holder().to_owned()).collect(),
                halted: taken.iter().all(|lease| lease.has_failed()),
            };
            match taken.len() >= request.max_parallel as usize {
                true => self.holders.insert(unit.clone(), holders),
                false => self.holders.remove(&unit),
            };
            let holding = fulfil(round, &unit, &request, &leases, &taken);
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

/// Returns whether this node holds a Lease for the edit afterwards. Of the Unit's `leases`, those
/// in `taken` are held for it.
fn fulfil(
    round: &Round,
    unit: &str,
    request: &LeaseRequest,
    leases: &[&Lease],
    taken: &[&Lease],
) -> Result<bool> {
    match (
        request.need,
        taken.iter().find(|lease| lease.is_ours(round)),
    ) {
        (LeaseNeed::Return, _) => release(round, leases).map(|()| false),
        (LeaseNeed::Take, None) => acquire(round, unit, request, leases, taken),
        (LeaseNeed::Keep, None) => Ok(false),
        (_, Some(ours)) => {
            if ours.has_failed() != request.failed {
                let patch = json!({"metadata": {
                    "resourceVersion": ours.metadata.resource_version,
                    "annotations": {FAILED: request.failed.then_some("true")},
                }});
                let path = paths::object(paths::LEASES, &ours.metadata.name);
                round.client.merge_patch(&path, &patch, round.deadline)?;
            }
            Ok(true)
        }
    }
}

fn release(round: &Round, leases: &[&Lease]) -> Result<()> {
    for Lease { metadata, .. } in leases.iter().filter(|lease| lease.is_ours(round)) {
        round.delete_unchanged(paths::LEASES, metadata)?;
    }
    Ok(())
}

/// Tries for one free slot. The server's checks on name and version make that atomic.
fn acquire(
    round: &Round,
    unit: &str,
    request: &LeaseRequest,
    leases: &[&Lease],
    taken: &[&Lease],
) -> Result<bool> {
    let by_name = BTreeMap::from_iter(leases.iter().map(|lease| (&lease.metadata.name, lease)));
    // A name that was cut at a dot would be no valid name.
    let stem = label_value(unit).replace(".-", "--");
    let is_removal = request.expiry.is_some();
    let kind = if is_removal { "r" } else { "" };
    let slots = 0..request.max_parallel.min(MOST_SLOTS);
    let mut free = Vec::from_iter(slots.map(|slot| format!("{stem}-{kind}{slot}")));
    free.retain(|name| taken.iter().all(|lease| lease.metadata.name != *name));
    if free.is_empty() || !(is_removal || is_latest(round, unit, request)?) {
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
        if is_removal {
            // The policy lets a node take another's Lease only by changing this annotation.
            let (edit, agent) = (edit(request), round.identity.reporter());
            lease["metadata"]["annotations"][EDIT] = json!(format!("{edit}/{agent}"));
            lease["metadata"]["ownerReferences"] = json!([]);
        }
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
    let revision = round
        .client
        .revision(&unit, &mut BTreeMap::new(), round.deadline)?;
    let same_revision = revision.as_ref() == Some(&request.revision);
    Ok(same_revision && remote.uid == request.unit_uid && remote.generation == request.generation)
}
