//! `bootunit diff`: what some Units would do to the nodes, in place of the cluster's. It only reads.

use super::stand_ins::StandIns;
use super::{soon, units};
use crate::fleet::{self, Desired, Member, natural_order};
use crate::kube::Client;
use crate::plan::report::forecast::{Forecast, entangled, forecast};
use crate::unit::{Change, Labels, Manifest, NodeFacts, Scope, Snapshot, Spec, Turns};
use anyhow::Result;
use serde::Serialize;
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
    /// Those of its spec that differ.
    pub fields: Vec<String>,
    pub selected: usize,
    pub gained: Vec<String>,
    pub lost: Vec<String>,
    /// The nodes that `paused` or `rollout.only` keeps it from.
    pub held_back: Vec<String>,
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
struct Pair {
    stored: Option<Desired>,
    given: Option<Manifest>,
}

/// What the nodes come to, for one Unit.
#[derive(Default)]
struct Sum {
    diff: UnitDiff,
    changes: BTreeMap<Change, Vec<String>>,
    failures: BTreeMap<Failure, Vec<String>>,
    turns: Option<Turns>,
}

/// The specs of `given` have to be valid.
pub fn diff(client: &Client, given: Vec<Manifest>) -> Result<Diff> {
    let pairs = pair_up(client, given)?;
    let mut sums = BTreeMap::new();
    for (name, pair) in &pairs {
        sums.extend(pair.heading().map(|diff| {
            (
                name,
                Sum {
                    diff,
                    ..Sum::default()
                },
            )
        }));
    }
    if sums.is_empty() {
        return Ok(Diff { units: Vec::new() });
    }
    let mut members = fleet::members(client, soon())?;
    members.sort_by(|a, b| natural_order(&a.name, &b.name));
    let mut stand_ins = StandIns::new(client);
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
        let likeness = likeness(&sides, member, labels);
        if !known.contains_key(&likeness) {
            known.insert(
                likeness.clone(),
                forecast_on(member, labels, sides, &mut stand_ins)?,
            );
        }
        for (unit, forecast) in known.get(&likeness).into_iter().flatten() {
            add(&mut sums, &pairs, unit, forecast, &member.name);
        }
    }
    let units = sums.into_iter().map(|(name, sum)| {
        let given = pairs.get(name).and_then(|it| it.given.as_ref());
        sum.finish(stand_ins.unknown_of(&spec(given)))
    });
    Ok(Diff {
        units: units.collect(),
    })
}

fn spec(unit: Option<&Manifest>) -> Arc<Spec> {
    unit.and_then(|it| it.spec.parse().ok()).unwrap_or_default()
}

/// The given Units that differ from the cluster's, and the others that they have to do with.
fn pair_up(client: &Client, given: Vec<Manifest>) -> Result<BTreeMap<String, Pair>> {
    let stored = units::with_last_good(client)?.into_iter();
    let mut stored = BTreeMap::from_iter(stored.map(|it| (it.name.clone(), it)));
    let mut edits = BTreeMap::new();
    for mut unit in given {
        let earlier = stored.get(&unit.name);
        unit.created = earlier.map_or(NOT_YET.to_owned(), |it| it.created.clone());
        if earlier.is_none_or(|it| !it.spec.differing_fields(&unit.spec).is_empty()) {
            edits.insert(unit.name.clone(), unit);
        }
    }
    let all = stored.values().chain(edits.values());
    let specs = Vec::from_iter(all.map(|it| (it.name.as_str(), spec(Some(it)))));
    let specs = Vec::from_iter(specs.iter().map(|(name, spec)| (*name, &**spec)));
    let others = entangled(&specs, |name| edits.contains_key(name));
    stored.retain(|name, _| others.contains(name) || edits.contains_key(name));
    let mut pairs = BTreeMap::new();
    for desired in Desired::resolve(client, stored.into_values(), soon())? {
        let name = desired.unit.name.clone();
        let given = edits.remove(&name);
        pairs.insert(
            name,
            Pair {
                stored: Some(desired),
                given,
            },
        );
    }
    for (name, unit) in edits {
        pairs.insert(
            name,
            Pair {
                stored: None,
                given: Some(unit),
            },
        );
    }
    Ok(pairs)
}

impl Pair {
    fn heading(&self) -> Option<UnitDiff> {
        let given = self.given.as_ref()?;
        let stored = self.stored.as_ref().map(|it| &it.unit.spec);
        Some(UnitDiff {
            name: given.name.clone(),
            is_new: stored.is_none(),
            fields: stored
                .map(|it| it.differing_fields(&given.spec))
                .unwrap_or_default(),
            ..UnitDiff::default()
        })
    }

    /// The Unit as that node has it, and as it would. It notes in `diff` how the node is selected.
    fn on(
        &self,
        member: &Member,
        labels: &Labels,
        diff: Option<&mut UnitDiff>,
    ) -> [Option<Manifest>; 2] {
        let before = self
            .stored
            .as_ref()
            .and_then(|it| laid_on(it, member, labels));
        let Some((given, diff)) = self.given.as_ref().zip(diff) else {
            return [before.clone(), before];
        };
        let selects = |unit: Option<&Manifest>| {
            let spec = spec(unit);
            unit.is_some() && spec.scope == member.scope() && spec.selector.matches(labels)
        };
        let had = selects(before.as_ref());
        let has = selects(Some(given));
        let is_held_back = spec(Some(given)).is_paused_for(labels);
        diff.selected += usize::from(has);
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
    stand_ins: &mut StandIns,
) -> Result<BTreeMap<String, Forecast>> {
    let name = member.host();
    let mut snapshot = Snapshot {
        node: name.to_owned(),
        ..Snapshot::default()
    };
    let mut addresses = BTreeMap::new();
    for unit in sides.iter().flatten() {
        stand_ins.add(
            &spec(Some(unit)),
            (name, labels),
            &mut snapshot.values,
            &mut addresses,
        )?;
    }
    let [before, after] = sides.map(|units| Snapshot {
        units: units.iter().map(Manifest::released).collect(),
        ..snapshot.clone()
    });
    let node = NodeFacts {
        name,
        labels,
        addresses: &addresses,
    };
    Ok(forecast(&before, &after, member.scope(), node))
}

/// What happens to a Unit that isn't edited goes under the edited ones that it has to do with.
fn add(
    sums: &mut BTreeMap<&String, Sum>,
    pairs: &BTreeMap<String, Pair>,
    unit: &String,
    forecast: &Forecast,
    node: &str,
) {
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
