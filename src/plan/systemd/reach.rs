//! Works out which services a change of files reaches, besides those that its own Unit names.

use crate::plan::files::action::Action;
use crate::plan::observed::System;
use crate::plan::revisions::select::Choices;
use crate::state::ledger::Body;
use crate::unit::{OnChange, UnitName, systemd_unit};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Reach {
    /// What the Units that share a changed file ask for when it changes.
    pub refreshed: Vec<(UnitName, OnChange)>,
    /// The services whose unit file or drop-in changes.
    pub altered: BTreeSet<UnitName>,
    /// Some changed file is not the unit file or a drop-in of the Unit's own systemd unit.
    pub is_beyond_own_unit: bool,
}

/// By Unit, for each that answers for a changed file. Those are the file's Units that are changing
/// themselves, or all of them for a repair.
pub fn reaches<'a>(
    changes: &[&'a Action],
    choices: &Choices,
    system: &System,
) -> BTreeMap<&'a String, Reach> {
    let mut reaches: BTreeMap<_, Reach> = BTreeMap::new();
    let is_changing = |unit: &&String| choices.units.get(*unit).is_some_and(|it| it.is_changing());
    for action in changes {
        let units = BTreeSet::from_iter(action.units());
        let causes = Vec::from_iter(units.iter().copied().filter(is_changing));
        if causes.is_empty() {
            for unit in units {
                reaches.entry(unit).or_default();
            }
            continue;
        }
        let refreshed = if units.len() > 1 {
            refreshes(&action.owners, choices)
        } else {
            Vec::new()
        };
        let altered = service_of(action, system);
        for unit in causes {
            let reach = reaches.entry(unit).or_default();
            reach.refreshed.extend(refreshed.iter().cloned());
            reach.altered.extend(altered.clone());
            let own = choices
                .units
                .get(unit)
                .and_then(|it| it.taken()?.spec.unit.as_ref());
            let of_file = systemd_unit(&action.path).map(|(_, name)| name);
            reach.is_beyond_own_unit |= of_file != own.map(|it| it.name.as_str());
        }
    }
    reaches
}

/// What these Units ask of systemd when a file of theirs changes.
fn refreshes(units: &[String], choices: &Choices) -> Vec<(UnitName, OnChange)> {
    let mut asked = BTreeMap::new();
    let taken = units.iter().filter_map(|it| choices.units.get(it)?.taken());
    for spec in taken.map(|taken| &taken.spec) {
        let own = spec.unit.as_ref();
        if let Some(own) = own.filter(|it| !it.mask && it.on_change != OnChange::None) {
            let how = asked.entry(own.name.clone()).or_insert(own.on_change);
            if own.on_change == OnChange::Restart {
                *how = OnChange::Restart;
            }
        }
        for name in &spec.restart {
            asked.insert(name.clone(), OnChange::Restart);
        }
    }
    asked.into_iter().collect()
}

/// The service that has this file for its unit file or a drop-in, unless it goes with the file.
fn service_of(action: &Action, system: &System) -> Option<UnitName> {
    let path = &action.path;
    let remains = |name: &UnitName| {
        action.target().shape.body != Body::Absent || system.dirs_with(name.as_str()).count() > 1
    };
    let of_drop_in = || {
        let dir = path
            .parent()
            .filter(|_| path.extension() == Some("conf".as_ref()))?;
        let name = dir.file_name()?.to_str()?.strip_suffix(".d")?;
        system.unit_at(&dir.with_file_name(name))
    };
    let name = system.unit_at(path).filter(remains).or_else(of_drop_in)?;
    name.as_str().ends_with(".service").then_some(name)
}
