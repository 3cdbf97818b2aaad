//! Rollout Leases: a Unit has `maxParallel` slots, and a node holds one while it tries an edit.
//!
//! A Lease never expires. Waiting nodes poll, since a watch would tell every node of every handover.

use super::objects;
use super::pace::Timer;
use super::round::Round;
use super::{LeaseNeed, LeaseRequest};
use crate::kube::{Kind, Metadata, Result, label_value, paths};
use crate::unit::{API_VERSION, ValueKind};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

const UNIT: &str = "bootunit.dev/unit";
/// Names the edit that a Lease was taken for.
const EDIT: &str = "bootunit.dev/revision";
/// Tells a node's `--user` instances apart, which share its `holderIdentity`.
const AGENT: &str = "bootunit.dev/agent";

/// More slots than any cluster has nodes.
const MOST_SLOTS: u32 = 1 << 14;

#[derive(Default)]
pub struct Leases {
    /// The wishes that need nothing more.
    met: BTreeMap<String, LeaseRequest>,
    /// The wishes that the timer is running for.
    open: BTreeMap<String, LeaseRequest>,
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
        self.holder() == round.identity.name
            && self
                .metadata
                .annotations
                .get(AGENT)
                .is_none_or(|agent| *agent == round.identity.reporter())
    }

    fn is_held_for(&self, wish: &LeaseRequest) -> bool {
        !self.holder().is_empty() && self.metadata.annotations.get(EDIT) == Some(&edit(wish))
    }
}

/// The revision alone would come back when an edit is undone and made again.
fn edit(wish: &LeaseRequest) -> String {
    format!("{}/{}/{}", wish.revision, wish.generation, wish.unit_uid)
}

impl Leases {
    pub fn step(&mut self, round: &mut Round) {
        let wishes = &round.outcome.leases;
        self.met.retain(|unit, wish| wishes.get(unit) == Some(wish));
        let unmet = wishes
            .iter()
            .filter(|(unit, _)| !self.met.contains_key(*unit));
        let unmet: BTreeMap<_, _> = unmet
            .map(|(unit, wish)| (unit.clone(), wish.clone()))
            .collect();
        if unmet
            .iter()
            .any(|(unit, wish)| self.open.get(unit) != Some(wish))
        {
            self.timer = Timer::default();
        }
        self.open = unmet;
        let work = !self.open.is_empty() || self.leftovers(round).next().is_some();
        if work && round.is_due(&self.timer) {
            match self.settle(round) {
                Ok(()) if self.open.is_empty() => self.timer = Timer::default(),
                Ok(()) => {
                    self.timer.poll();
                    round.come_back(self.timer.due());
                }
                Err(error) => {
                    round.failed(&mut self.timer, &error);
                    if std::mem::replace(&mut self.last_error, error.to_string()) != self.last_error
                    {
                        log::warn!("cannot take or return a rollout Lease: {error}");
                    }
                }
            }
        }
        // A Lease for an earlier edit grants nothing, even if the revision has come back.
        let current = self
            .held
            .iter()
            .filter(|(unit, held)| wishes.get(*unit).is_some_and(|it| edit(it) == edit(held)));
        round.step.feedback.leases = current
            .map(|(unit, held)| (unit.clone(), held.revision.clone()))
            .collect();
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

    fn settle(&mut self, round: &Round) -> Result<()> {
        let all = round
            .client
            .list::<Lease>(paths::LEASES, round.deadline)?
            .items;
        let of = |unit: &str| {
            let label = label_value(unit);
            all.iter()
                .filter(|lease| lease.metadata.labels.get(UNIT) == Some(&label))
                .collect::<Vec<_>>()
        };
        // One Unit's trouble must not hold another's rollout up.
        let mut result = Ok(());
        for unit in self.leftovers(round).cloned().collect::<Vec<_>>() {
            let returned = give_back(round, &of(&unit));
            result = result.and(returned.map(|()| drop(self.held.remove(&unit))));
        }
        for (unit, wish) in self.open.clone() {
            let leases = of(&unit);
            result = result.and(self.meet(round, unit, wish, &leases));
        }
        result
    }

    fn meet(
        &mut self,
        round: &Round,
        unit: String,
        wish: LeaseRequest,
        leases: &[&Lease],
    ) -> Result<()> {
        let holding = leases
            .iter()
            .any(|lease| lease.is_ours(round) && lease.is_held_for(&wish));
        let holding = match wish.need {
            LeaseNeed::Take => holding || take(round, &unit, &wish, leases)?,
            LeaseNeed::Keep => holding,
            LeaseNeed::Return => give_back(round, leases).map(|()| false)?,
        };
        if holding {
            self.held.insert(unit.clone(), wish.clone());
        } else if wish.need == LeaseNeed::Return {
            self.held.remove(&unit);
        }
        if holding || wish.need != LeaseNeed::Take {
            self.open.remove(&unit);
            self.met.insert(unit, wish);
        }
        Ok(())
    }
}

fn give_back(round: &Round, leases: &[&Lease]) -> Result<()> {
    for Lease { metadata, .. } in leases.iter().filter(|lease| lease.is_ours(round)) {
        let path = paths::object(paths::LEASES, &metadata.name);
        round
            .client
            .delete_version(&path, &metadata.resource_version, round.deadline)?;
    }
    Ok(())
}

/// Tries for one free slot. The server's checks on name and version make that atomic.
fn take(round: &Round, unit: &str, wish: &LeaseRequest, leases: &[&Lease]) -> Result<bool> {
    let by_name: BTreeMap<_, _> = leases
        .iter()
        .map(|lease| (&lease.metadata.name, lease))
        .collect();
    // A name that was cut at a dot would be no valid name.
    let stem = label_value(unit).replace(".-", "--");
    let slots = (0..wish.max_parallel.min(MOST_SLOTS)).map(|slot| format!("{stem}-{slot}"));
    let mut free: Vec<_> = slots
        .filter(|name| by_name.get(name).is_none_or(|it| !it.is_held_for(wish)))
        .collect();
    if free.is_empty() || !is_latest(round, unit, wish)? {
        return Ok(false);
    }
    fastrand::shuffle(&mut free);
    // Taking over what earlier edits left, our own first, leaves the fewest Leases behind.
    free.sort_by_key(|name| {
        by_name
            .get(name)
            .map_or(2, |lease| u8::from(!lease.is_ours(round)))
    });
    for name in free.iter().take(3) {
        let mut lease = json!({
            "apiVersion": "bootunit.dev/v1alpha1",
            "kind": "UnitLease",
            "metadata": {
                "name": name,
                "labels": {UNIT: label_value(unit)},
                "annotations": {EDIT: edit(wish), AGENT: round.identity.reporter()},
                "ownerReferences": [{"apiVersion": API_VERSION, "kind": "Unit", "name": unit, "uid": wish.unit_uid}],
            },
            "spec": {
                "holderIdentity": round.identity.name,
                "acquireTime": humantime::format_rfc3339_micros(SystemTime::now().max(UNIX_EPOCH)).to_string(),
            },
        });
        let written = match by_name.get(name) {
            Some(stale) => {
                lease["metadata"]["resourceVersion"] =
                    stale.metadata.resource_version.as_str().into();
                round
                    .client
                    .replace(&paths::object(paths::LEASES, name), &lease, round.deadline)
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
fn is_latest(round: &Round, unit: &str, wish: &LeaseRequest) -> Result<bool> {
    let find = |collection, name| {
        round
            .client
            .find::<Box<RawValue>>(&paths::object(collection, name), round.deadline)
    };
    let Some(text) = find(paths::UNITS, unit)? else {
        return Ok(false);
    };
    let (unit, remote) = objects::unit(text.get())?;
    let (wanted, mut values) = (unit.refs.iter().cloned().collect(), BTreeMap::new());
    for key in &unit.refs {
        let collection = if key.kind == ValueKind::Secret {
            paths::SECRETS
        } else {
            paths::CONFIG_MAPS
        };
        if !values.contains_key(&key.id())
            && let Some(text) = find(collection, &key.name)?
        {
            let found = objects::values(text.get(), key.kind, &wanted)?;
            values.extend(found.into_iter().map(|(key, value)| (key.id(), value)));
        }
    }
    let same_revision = unit
        .manifest
        .resolve(&values)
        .is_ok_and(|(revision, _)| revision.id == wish.revision);
    Ok(same_revision && remote.uid == wish.unit_uid && remote.generation == wish.generation)
}
