//! Loads the Units' kernel modules, sets their sysctls, and restores the sysctls of those that went.

use super::{desired::Desired, node::Node};
use crate::{
    deadline::Deadline,
    host::{facts, kernel, setback},
    plan::{
        boot::{Setback, Sysctl},
        claims::Claims,
    },
};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

/// Returns the failures that belong to no Unit.
pub fn tune(
    node: &mut Node,
    desired: &Desired,
    claims: &Claims,
    deadline: Deadline,
) -> Result<Vec<String>> {
    let mut errors = load_modules(&mut node.boot.modules, desired, deadline);
    let leftovers = restore_sysctls(&mut node.boot.sysctls, desired, claims);
    let mut due = Vec::new();
    for (key, (value, owners)) in &claims.sysctls {
        let key = key.path();
        if owners.iter().all(|owner| errors.contains_key(owner)) {
            continue;
        }
        let present = kernel::read_sysctl(key);
        let record = node.boot.sysctls.entry(key.to_owned()).or_insert(Sysctl {
            owners: Vec::new(),
            original: None,
            set: None,
        });
        record.owners.clone_from(owners);
        if record.set.is_none() && record.original.is_none() {
            record.original.clone_from(&present);
        }
        let in_effect = present
            .as_ref()
            .is_some_and(|present| present.split_whitespace().eq(value.split_whitespace()));
        if in_effect {
            record.set = Some((value.clone(), present));
        } else if record.set != Some((value.clone(), present)) {
            due.push((key, value, owners));
        }
    }
    if !due.is_empty() {
        // The originals are saved before they are overwritten.
        node.save_boot()?;
    }
    for (key, value, owners) in due {
        match (
            kernel::write_sysctl(key, value),
            node.boot.sysctls.get_mut(key),
        ) {
            (Ok(()), Some(record)) => {
                log::info!("set the sysctl {key} to {value}");
                record.set = Some((value.clone(), kernel::read_sysctl(key)));
            }
            (Ok(()), None) => {}
            (Err(error), _) => {
                errors.extend(owners.iter().map(|owner| (owner.clone(), setback(&error))))
            }
        }
    }
    let in_container = facts::is_container(&node.settings.layout);
    for (name, run) in node
        .boot
        .units
        .iter_mut()
        .filter(|(name, _)| !desired.is_frozen(name))
    {
        run.kernel_error = errors.remove(name);
        let taken = desired.choices.get(name).and_then(|choice| choice.taken());
        run.shares_kernel = in_container && taken.is_some_and(|taken| taken.spec.changes_kernel());
    }
    Ok(leftovers)
}

/// Returns the errors by Unit. Modules are never unloaded: something else may be using them by now.
fn load_modules(
    loaded: &mut BTreeSet<String>,
    desired: &Desired,
    deadline: Deadline,
) -> BTreeMap<String, Setback> {
    let wanted = || {
        desired.taken().flat_map(|(name, taken)| {
            taken
                .spec
                .kernel_modules
                .iter()
                .map(move |module| (name, module))
        })
    };
    let missing: Vec<_> = wanted()
        .map(|(_, module)| module.as_str())
        .filter(|module| !loaded.contains(*module))
        .collect();
    if !missing.is_empty() && kernel::load_modules(&missing, deadline).is_ok() {
        loaded.extend(missing.into_iter().map(str::to_owned));
    }
    let mut errors = BTreeMap::new();
    for (name, module) in wanted() {
        if !loaded.contains(module) && !errors.contains_key(name) {
            match kernel::load_modules(&[module], deadline) {
                Ok(()) => drop(loaded.insert(module.clone())),
                Err(error) => drop(errors.insert(name.clone(), setback(&error))),
            }
        }
    }
    errors
}

fn restore_sysctls(
    records: &mut BTreeMap<String, Sysctl>,
    desired: &Desired,
    claims: &Claims,
) -> Vec<String> {
    let claimed: BTreeSet<_> = claims.sysctls.keys().map(|key| key.path()).collect();
    let mut errors = Vec::new();
    records.retain(|key, record| {
        if claimed.contains(key.as_str())
            || record.owners.iter().any(|owner| desired.is_frozen(owner))
        {
            return true;
        }
        // An interface that has gone took its sysctls with it.
        if let (Some(original), Some(present)) = (&record.original, kernel::read_sysctl(key))
            && *original != present
        {
            match kernel::write_sysctl(key, original) {
                Ok(()) => log::info!("restored the sysctl {key} to {original}"),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        false
    });
    errors
}
