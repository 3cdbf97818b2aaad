//! Plans the Units' kernel modules and sysctls, and the restoring of the sysctls of those that went.

use crate::plan::files::action::Action;
use crate::plan::files::conflicts::Claims;
use crate::plan::observed::System;
use crate::plan::revisions::select::Choices;
use crate::state::{boot::Sysctl, node::NodeState};
use crate::unit::{Setting, SysctlKey};
use std::collections::{BTreeMap, BTreeSet};

/// Setting one of a pair makes the other 0, and the kernel refuses a 0 for the first.
const TWINS: [[&str; 2]; 3] = [
    ["vm/dirty_bytes", "vm/dirty_ratio"],
    ["vm/dirty_background_bytes", "vm/dirty_background_ratio"],
    ["vm/overcommit_kbytes", "vm/overcommit_ratio"],
];

#[derive(Debug, Default)]
pub struct KernelPlan {
    /// The modules to load, each with the Units that want it. None is ever unloaded: something
    /// else may be using it by now.
    pub modules: BTreeMap<String, Vec<String>>,
    pub sysctls: Vec<SysctlWrite>,
}

#[derive(Debug, PartialEq)]
pub struct SysctlWrite {
    /// The sysctl whose record this is about. A restore may write its twin.
    pub record: String,
    pub key: String,
    pub value: String,
    /// Empty for a restore.
    pub owners: Vec<String>,
    /// Those of them that fail if the kernel refuses it.
    pub insisting: Vec<String>,
    /// A glob found it, so it may have gone since, as the interface of a Pod does.
    pub may_vanish: bool,
}

/// The Units that want one sysctl.
type Wanted<'a> = &'a [(String, Setting)];

impl KernelPlan {
    pub fn is_empty(&self) -> bool {
        self.modules.is_empty() && self.sysctls.is_empty()
    }
}

/// Returns the plan, and the records of the sysctls as they are before it is executed.
pub fn plan_kernel(
    choices: &Choices,
    claims: &Claims,
    state: &NodeState,
    system: &System,
) -> (KernelPlan, BTreeMap<String, Sysctl>) {
    let mut plan = KernelPlan::default();
    let mut records = state.boot.sysctls.clone();
    let read = |key: &str| system.sysctls.get(key).cloned().flatten();
    let mut working = BTreeSet::new();
    for (name, taken) in choices.taken() {
        let error = state.attempts.kernel_error(name, &taken.revision.id);
        if error.is_some() {
            continue;
        }
        working.insert(name);
        for module in taken.modules() {
            if !state.boot.modules.contains(module) {
                let owners = plan.modules.entry(module.clone()).or_default();
                owners.push(name.clone());
            }
        }
    }

    let claimed = expand(claims, system);
    records.retain(|name, record| {
        let is_frozen = record.owners.iter().any(|owner| choices.is_frozen(owner));
        if is_frozen || claimed.contains_key(name) {
            return true;
        }
        let key = record.original_key.as_ref().unwrap_or(name);
        // An interface that has gone took its sysctls with it.
        if let Some(original) = &record.original
            && read(key).is_some_and(|present| present != *original)
            && !twin(name).is_some_and(|twin| claimed.contains_key(twin))
        {
            plan.sysctls.push(SysctlWrite {
                record: name.clone(),
                key: key.clone(),
                value: original.clone(),
                owners: Vec::new(),
                insisting: Vec::new(),
                may_vanish: true,
            });
            return true;
        }
        false
    });

    for (key, wanted) in &claimed {
        let at_work = wanted.iter().find(|(owner, _)| working.contains(owner));
        let Some((_, Setting { value, .. })) = at_work else {
            continue;
        };
        let owners = &Vec::from_iter(wanted.iter().map(|(owner, _)| owner.clone()));
        let present = read(key);
        let record = records.entry(key.to_owned()).or_default();
        record.owners.clone_from(owners);
        if record.set.is_none() && record.original.is_none() {
            match twin(key).map(|twin| (twin, state.boot.sysctls.get(twin))) {
                Some((twin, Some(its))) => {
                    record.original_key = its.original_key.clone().or(Some(twin.to_owned()));
                    record.original.clone_from(&its.original);
                }
                Some((twin, None)) if present.as_deref() == Some("0") => {
                    record.original_key = Some(twin.to_owned());
                    record.original = read(twin);
                }
                _ => {
                    record.original_key = None;
                    record.original = present.clone();
                }
            }
        }
        let set = Some((value.clone(), present.clone()));
        let insisting = wanted.iter().filter(|(_, setting)| !setting.optional);
        let insisting = Vec::from_iter(insisting.map(|(owner, _)| owner.clone()));
        // It has just been refused, and the Units that are left can do without it.
        let is_given_up = !insisting.is_empty() && !insisting.iter().any(|it| working.contains(it));
        if present.is_some_and(|present| present.split_whitespace().eq(value.split_whitespace())) {
            record.set = set;
        } else if record.set != set && !is_given_up {
            plan.sysctls.push(SysctlWrite {
                insisting,
                may_vanish: !claims.sysctls.keys().any(|it| it.path() == key),
                record: key.to_owned(),
                key: key.to_owned(),
                value: value.clone(),
                owners: owners.clone(),
            });
        }
    }
    (plan, records)
}

/// Each sysctl that is wanted. A key wins over a glob that matches it, and a longer glob over a shorter.
fn expand<'a>(claims: &'a Claims, system: &System) -> BTreeMap<String, Wanted<'a>> {
    let mut by_strength = Vec::from_iter(&claims.sysctls);
    by_strength.sort_by_key(|(key, _)| (!key.is_glob(), key.path().len()));
    let mut claimed = BTreeMap::<_, Wanted>::new();
    for (key, wanted) in by_strength {
        let paths = if key.is_glob() || wanted.iter().all(|(_, it)| it.optional) {
            system.sysctl_matches.get(key.path()).cloned()
        } else {
            Some(vec![key.path().to_owned()])
        };
        for path in paths.into_iter().flatten() {
            claimed.insert(path, wanted);
        }
    }
    claimed.retain(|_, wanted| !wanted.iter().all(|(_, it)| it.is_exclusion()));
    claimed
}

/// Says where the kernel has taken another number than the Unit's, as it does with huge pages
/// that it has no room for, or has refused an optional one.
pub fn shortfalls<'a>(unit: &'a str, state: &'a NodeState) -> impl Iterator<Item = String> + 'a {
    state.boot.sysctls.iter().filter_map(move |(key, record)| {
        let (wanted, taken) = record.set.as_ref()?;
        let [wanted, taken] = [wanted, taken.as_ref()?].map(|it| it.trim().parse::<i128>().ok());
        let (wanted, taken) = wanted
            .zip(taken)
            .filter(|(wanted, taken)| wanted != taken)?;
        let is_its = record.owners.iter().any(|owner| owner == unit);
        is_its.then(|| {
            format!(
                "{} is {taken}, since the kernel did not take {wanted}",
                SysctlKey::describe(key)
            )
        })
    })
}

fn twin(key: &str) -> Option<&'static str> {
    let pair = TWINS.iter().find(|pair| pair.contains(&key))?;
    pair.iter().copied().find(|other| *other != key)
}

/// The modules that `action` gives other options, and that are loaded already.
pub fn stale_modules(action: &Action, system: &System) -> BTreeSet<String> {
    let dir = action.path.parent();
    if !action.changes() || !dir.is_some_and(|dir| dir.ends_with("modprobe.d")) {
        return BTreeSet::new();
    }
    let [before, after] = action.settings(&["options"]).map(BTreeSet::from_iter);
    let lines = before.symmetric_difference(&after);
    let modules = lines.filter_map(|line| Some(line.split_whitespace().nth(1)?.replace('-', "_")));
    let is_loaded = |module: &String| system.loaded_modules.get(module) == Some(&true);
    modules.filter(is_loaded).collect()
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn a_sysctl_is_set_once_and_restored() {
        for (sysctl, set, restored) in [
            ("vm.swappiness: '1'", "vm/swappiness=1", "vm/swappiness=60"),
            ("vm.swappiness: '60'", "", ""),
            (
                "vm.dirty_bytes: '8192'",
                "vm/dirty_bytes=8192",
                "vm/dirty_ratio=20",
            ),
        ] {
            let mut world = World::default();
            let kernel = [
                ("vm/swappiness", "60"),
                ("vm/dirty_bytes", "0"),
                ("vm/dirty_ratio", "20"),
            ];
            world.sysctls = kernel.map(|(key, value)| (key.into(), value.into())).into();
            assert_eq!(
                world.put("a", &format!("sysctl: {{{sysctl}}}")).settle(),
                set
            );
            // The kernel does this when the twin is set.
            world.sysctls.insert("vm/dirty_ratio".into(), "0".into());
            assert_eq!(world.delete("a").settle(), restored);
        }
    }

    #[test]
    fn a_key_wins_over_a_glob_and_an_optional_one_may_be_missing() {
        for (sysctl, set) in [
            ("n.*.k: 1", "n/a/k=1, n/b1/k=1, n/b2/k=1"),
            ("n.*.k: 1, n.a.k: 2", "n/a/k=2, n/b1/k=1, n/b2/k=1"),
            ("n.*.k: 1, 'n.b?.k': 2", "n/a/k=1, n/b1/k=2, n/b2/k=2"),
            ("n.*.k: 1, -n.a.k: ''", "n/b1/k=1, n/b2/k=1"),
            ("no.*: 1, -no.key: 1, -n.a.k: 1", "n/a/k=1"),
        ] {
            let mut world = World::default();
            let keys = ["n/a/k", "n/b1/k", "n/b2/k"];
            let kernel = std::collections::BTreeMap::from(keys.map(|it| (it.into(), "0".into())));
            world.sysctls = kernel.clone();
            world.put("a", &format!("sysctl: {{{sysctl}}}"));
            assert_eq!(world.settle(), set);
            assert_eq!(world.status("a"), "Applied");
            assert_eq!(world.settle(), "");
            world.delete("a").settle();
            assert_eq!(world.sysctls, kernel);
        }
    }

    #[test]
    fn a_key_that_appears_later_is_set_then_and_gets_its_own_value_back() {
        for sysctl in ["n.*.k: 1", "-n.a.k: 1"] {
            let mut world = World::default();
            assert_eq!(
                world.put("a", &format!("sysctl: {{{sysctl}}}")).settle(),
                ""
            );
            world.sysctls.insert("n/a/k".into(), "7".into());
            assert_eq!(world.settle(), "n/a/k=1");
            assert_eq!(world.delete("a").settle(), "n/a/k=7");
        }
    }

    #[test]
    fn a_service_waits_for_its_modules_and_sysctls() {
        let mut world = World::default();
        let spec = format!(
            "{}, kernelModules: [m], sysctl: {{no.key: '1'}}",
            service("a", "x")
        );
        assert!(world.put("a", &spec).settle().ends_with("load m"));
        assert_eq!(world.status("a"), "Failed no sysctl no/key");
        world.sysctls.insert("no/key".into(), "0".into());
        assert_eq!(world.settle(), "no/key=1, Start a.service");
    }
}
