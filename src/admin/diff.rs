//! `bootunit diff`: what some Units would do to the nodes, in place of the cluster's. It only reads.

use super::given_values::GivenValues;
use super::stand_ins::StandIns;
use super::{soon, units};
use crate::fleet::{self, Desired, Member, natural_order};
use crate::kube::{Client, ValueObjects};
use crate::plan::report::forecast::{Forecast, entangled, forecast};
use crate::unit::{
    Change, Labels, Manifest, NodeFacts, Phase, Scope, Snapshot, Spec, Turns, ValueRef,
};
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A Unit that is yet to be made is younger than all.
const NOT_YET: &str = "9999";

#[derive(Serialize)]
pub struct Diff {
    /// Only those that differ.
    pub units: Vec<UnitDiff>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitDiff {
    pub name: String,
    pub is_new: bool,
    /// Those of its spec that differ, and the Secrets and ConfigMaps that do. It has none if it
    /// only gets a path that another Unit gives up.
    pub fields: Vec<String>,
    pub selected: usize,
    pub gained: Vec<String>,
    pub lost: Vec<String>,
    /// The nodes that `paused` or `rollout.only` keeps it from, and those where it is held or disabled.
    pub held_back: Vec<String>,
    /// The nodes whose revision the cluster no longer has, so that nothing can be foretold.
    pub diverged: Vec<String>,
    /// `None` where all nodes take it at once.
    pub at_once: Option<AtOnce>,
    pub changes: Vec<OnNodes<Change>>,
    /// Of this Unit, or of another because of it.
    pub failures: Vec<OnNodes<Failure>>,
    /// What only a node can know, or this user can't read.
    pub unknown: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct AtOnce {
    pub first: u32,
    pub then: u32,
}

#[derive(Serialize)]
pub struct OnNodes<T> {
    #[serde(flatten)]
    pub what: T,
    pub nodes: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Failure {
    pub unit: String,
    pub message: String,
}

/// One Unit, as the cluster and as the files have it.
#[derive(Default)]
struct Pair {
    stored: Option<Desired>,
    given: Option<Manifest>,
    /// What differs.
    fields: Vec<String>,
}

/// What the nodes come to, for one Unit.
#[derive(Default)]
struct Sum {
    diff: UnitDiff,
    changes: BTreeMap<Change, Vec<String>>,
    failures: BTreeMap<Failure, Vec<String>>,
    turns: Option<Turns>,
}

/// The specs of `given` have to be valid. `values` are the Secrets and ConfigMaps that come with them.
pub fn diff(client: &Client, given: Vec<Manifest>, values: Vec<Value>) -> Result<Diff> {
    let values = GivenValues::compare(client, values)?;
    let pairs = pair_up(client, given, &values.changed)?;
    let headings = pairs.iter().filter(|(_, pair)| pair.given.is_some());
    let mut sums =
        BTreeMap::from_iter(headings.map(|(name, pair)| (name.clone(), Sum::of(name, pair))));
    if sums.is_empty() {
        return Ok(Diff { units: Vec::new() });
    }
    let mut members = fleet::members(client, soon())?;
    members.sort_unstable_by(|a, b| natural_order(&a.name, &b.name));
    let mut stand_ins = [ValueObjects::new(), values.objects].map(|it| StandIns::new(client, it));
    let mut known = BTreeMap::new();
    for member in &members {
        let Some(labels) = member.labels() else {
            continue;
        };
        let mut sides = [Vec::new(), Vec::new()];
        for (name, pair) in &pairs {
            let versions = pair.on(member, labels, sums.get_mut(name).map(|it| &mut it.diff));
            for (side, version) in sides.iter_mut().zip(versions) {
                side.extend(version);
            }
        }
        let forecasts = match known.entry(likeness(&sides, member, labels)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(forecast_on(member, labels, sides, &mut stand_ins)?),
        };
        for (unit, forecast) in &*forecasts {
            add(&mut sums, &pairs, unit, forecast, &member.name);
        }
    }
    let [before, after] = &stand_ins;
    let units = sums.into_iter().map(|(name, sum)| {
        let given = pairs.get(&name).and_then(|it| it.given.as_ref());
        sum.finish(&after.unknown_of(&spec(given)) | &before.unread_of(&spec(given)))
    });
    Ok(Diff {
        units: units.collect(),
    })
}

fn spec(unit: Option<&Manifest>) -> Arc<Spec> {
    unit.and_then(|it| it.spec.parse().ok()).unwrap_or_default()
}

/// The given Units that differ from the cluster's, and the others that they have to do with.
fn pair_up(
    client: &Client,
    given: Vec<Manifest>,
    changed: &BTreeSet<ValueRef>,
) -> Result<BTreeMap<String, Pair>> {
    let stored = units::with_last_good(client)?.into_iter();
    let mut stored = BTreeMap::from_iter(stored.map(|it| (it.name.clone(), it)));
    let mut next = stored.clone();
    next.extend(given.into_iter().map(|it| (it.name.clone(), it)));
    let mut edits = BTreeMap::new();
    for (name, mut unit) in next {
        let earlier = stored.get(&name);
        unit.created = earlier.map_or(NOT_YET.to_owned(), |it| it.created.clone());
        let mut fields = earlier.map_or(Vec::new(), |it| it.spec.differing_fields(&unit.spec));
        let objects = BTreeSet::from_iter(spec(Some(&unit)).fleet_refs().map(|it| it.with_key("")));
        fields.extend(
            objects
                .intersection(changed)
                .map(|it| format!("{:?} {}", it.kind, it.name)),
        );
        if earlier.is_none() || !fields.is_empty() {
            let pair = Pair {
                stored: None,
                given: Some(unit),
                fields,
            };
            edits.insert(name, pair);
        }
    }
    let all = stored
        .values()
        .chain(edits.values().flat_map(|it| &it.given));
    let specs = Vec::from_iter(all.map(|it| (it.name.as_str(), spec(Some(it)))));
    let specs = Vec::from_iter(specs.iter().map(|(name, spec)| (*name, &**spec)));
    let others = entangled(&specs, |name| edits.contains_key(name));
    stored.retain(|name, _| others.contains(name) || edits.contains_key(name));
    let mut pairs = edits;
    for desired in Desired::resolve(client, stored.into_values(), soon())? {
        let pair = pairs.entry(desired.unit.name.clone()).or_default();
        pair.stored = Some(desired);
    }
    Ok(pairs)
}

impl Pair {
    /// The Unit as that node has it, and as it would. It notes in `diff` how the node is selected.
    fn on(
        &self,
        member: &Member,
        labels: &Labels,
        diff: Option<&mut UnitDiff>,
    ) -> [Option<Manifest>; 2] {
        let stored = self.stored.as_ref();
        let entry = stored.and_then(|it| member.entry(it));
        let is_disabled = entry.is_some_and(|it| it.phase == Phase::Disabled);
        let before = stored.and_then(|it| laid_on(it, member, labels));
        let before = before.filter(|_| !is_disabled);
        let Some((given, diff)) = self.given.as_ref().zip(diff) else {
            return [before.clone(), before];
        };
        let selects = |unit: &Manifest| unit.selects(member.scope(), labels);
        let had = before.as_ref().is_some_and(selects);
        let has = selects(given);
        let is_held_back = spec(Some(given)).is_paused_for(labels)
            || is_disabled
            || entry.is_some_and(|it| it.held);
        diff.selected += usize::from(has);
        if entry.is_some_and(|it| it.diverged) && !is_held_back {
            diff.diverged.push(member.name.clone());
            return [Some(given.clone()), Some(given.clone())];
        }
        let list = match (had, has) {
            (false, false) => return [None, None],
            _ if is_held_back => &mut diff.held_back,
            (false, true) => &mut diff.gained,
            (true, false) => &mut diff.lost,
            (true, true) => return [before, Some(given.clone())],
        };
        list.push(member.name.clone());
        let after = if is_held_back {
            before.clone()
        } else {
            Some(given.clone())
        };
        [before, after]
    }
}

/// A node that a pause or a halt has kept from the current revision has the last good one.
fn laid_on(stored: &Desired, member: &Member, labels: &Labels) -> Option<Manifest> {
    let unit = &stored.unit;
    let has_halted = stored
        .rollout
        .as_ref()
        .is_some_and(|it| it.stage().halt().is_some());
    let is_kept_out = has_halted || spec(Some(unit)).is_paused_for(labels);
    let has_it = || member.state(stored).is_some_and(|it| it.good);
    if is_kept_out && !has_it() {
        unit.as_last_good()
    } else {
        Some(unit.clone())
    }
}

/// Equal for two nodes on which the same happens. Each spec is known by its address.
type Likeness = (bool, Vec<Vec<(usize, BTreeMap<String, String>)>>);

fn likeness(sides: &[Vec<Manifest>; 2], member: &Member, labels: &Labels) -> Likeness {
    let of_unit = |unit: &Manifest| {
        let spec = spec(Some(unit));
        let mut facts = spec
            .vars
            .as_ref()
            .map(|it| it.of_node(member.host(), labels))
            .unwrap_or_default();
        facts.insert(String::new(), spec.selector.matches(labels).to_string());
        (unit.spec.json().as_ptr().addr(), facts)
    };
    let sides = sides.iter().map(|side| side.iter().map(of_unit).collect());
    (member.scope() == Scope::User, sides.collect())
}

fn forecast_on(
    member: &Member,
    labels: &Labels,
    sides: [Vec<Manifest>; 2],
    stand_ins: &mut [StandIns; 2],
) -> Result<BTreeMap<String, Forecast>> {
    let name = member.host();
    let mut snapshots = [Snapshot::default(), Snapshot::default()];
    let mut addresses = BTreeMap::new();
    for ((snapshot, units), stand_ins) in snapshots.iter_mut().zip(sides).zip(stand_ins) {
        snapshot.node = name.to_owned();
        for unit in &units {
            stand_ins.add(
                &spec(Some(unit)),
                (name, labels),
                &mut snapshot.values,
                &mut addresses,
            )?;
        }
        snapshot.units = units.iter().map(Manifest::released).collect();
    }
    let [before, after] = snapshots;
    let node = NodeFacts {
        name,
        labels,
        addresses: &addresses,
    };
    Ok(forecast(&before, &after, member.scope(), node))
}

/// What happens to a Unit that isn't edited goes under the edited ones that it has to do with.
fn add(
    sums: &mut BTreeMap<String, Sum>,
    pairs: &BTreeMap<String, Pair>,
    unit: &String,
    forecast: &Forecast,
    node: &str,
) {
    if let Some(pair) = pairs.get(unit).filter(|_| forecast.is_freed) {
        sums.entry(unit.clone())
            .or_insert_with(|| Sum::of(unit, pair));
    }
    if let Some(sum) = sums.get_mut(unit) {
        sum.turns = sum
            .turns
            .or(forecast.turns.filter(|_| !forecast.changes.is_empty()));
        for change in &forecast.changes {
            sum.changes
                .entry(change.clone())
                .or_default()
                .push(node.to_owned());
        }
    }
    let Some(message) = &forecast.failure else {
        return;
    };
    let is_edited = pairs.get(unit).is_some_and(|it| it.given.is_some());
    let is_cause = |name: &str| {
        if is_edited {
            name == unit
        } else {
            message.split([' ', ',']).any(|word| word == name)
        }
    };
    for (_, sum) in sums.iter_mut().filter(|(name, _)| is_cause(name)) {
        let failure = Failure {
            unit: unit.clone(),
            message: message.clone(),
        };
        sum.failures
            .entry(failure)
            .or_default()
            .push(node.to_owned());
    }
}

impl Sum {
    fn of(name: &str, pair: &Pair) -> Self {
        let diff = UnitDiff {
            name: name.to_owned(),
            is_new: pair.stored.is_none(),
            fields: pair.fields.clone(),
            ..UnitDiff::default()
        };
        Self {
            diff,
            ..Self::default()
        }
    }

    fn finish(self, unknown: BTreeSet<String>) -> UnitDiff {
        let nodes = u32::try_from(self.diff.selected + self.diff.lost.len()).unwrap_or(u32::MAX);
        let changes = self
            .changes
            .into_iter()
            .map(|(what, nodes)| OnNodes { what, nodes });
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_cached_key(|it| (!it.what.target.starts_with('/'), it.what.target.clone()));
        let failures = self
            .failures
            .into_iter()
            .map(|(what, nodes)| OnNodes { what, nodes });
        UnitDiff {
            at_once: self.turns.map(|turns| AtOnce {
                first: turns.limit(nodes, false),
                then: turns.limit(nodes, true),
            }),
            changes,
            failures: failures.collect(),
            unknown,
            ..self.diff
        }
    }
}
