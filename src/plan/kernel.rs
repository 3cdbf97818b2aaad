//! Plans the Units' kernel modules and sysctls, and the restoring of the sysctls of those that went.

use super::{action::Action, conflicts::Claims, observed::System, select::Choices};
use crate::state::{boot::Sysctl, node::NodeState};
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
}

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
    let (mut plan, mut records) = (KernelPlan::default(), state.boot.sysctls.clone());
    let read = |key: &str| system.sysctls.get(key).cloned().flatten();
    let mut working = BTreeSet::new();
    for (name, taken) in choices.taken() {
        let error = state.attempts.kernel_error(name, &taken.revision.id);
        if error.is_some() {
            continue;
        }
        working.insert(name);
        for module in &taken.spec.kernel_modules {
            if !state.boot.modules.contains(module) {
                let owners = plan.modules.entry(module.clone()).or_default();
                owners.push(name.clone());
            }
        }
    }

    let claimed: BTreeSet<_> = claims.sysctls.keys().map(|key| key.path()).collect();
    records.retain(|name, record| {
        let is_frozen = record.owners.iter().any(|owner| choices.is_frozen(owner));
        if is_frozen || claimed.contains(name.as_str()) {
            return true;
        }
        let key = record.original_key.as_ref().unwrap_or(name);
        // An interface that has gone took its sysctls with it.
        if let Some(original) = &record.original
            && read(key).is_some_and(|present| present != *original)
            && !twin(name).is_some_and(|twin| claimed.contains(twin))
        {
            plan.sysctls.push(SysctlWrite {
                record: name.clone(),
                key: key.clone(),
                value: original.clone(),
                owners: Vec::new(),
            });
            return true;
        }
        false
    });

    for (key, (value, owners)) in &claims.sysctls {
        if !owners.iter().any(|owner| working.contains(owner)) {
            continue;
        }
        let (key, present) = (key.path(), read(key.path()));
        let record = records.entry(key.to_owned()).or_default();
        record.owners.clone_from(owners);
        if record.set.is_none() && record.original.is_none() {
            match twin(key).map(|twin| (twin, state.boot.sysctls.get(twin))) {
                Some((twin, Some(its))) => {
                    record.original_key = its.original_key.clone().or(Some(twin.to_owned()));
                    record.original.clone_from(&its.original);
                }
                Some((twin, None)) if present.as_deref() == Some("0") => {
                    (record.original_key, record.original) = (Some(twin.to_owned()), read(twin));
                }
                _ => (record.original_key, record.original) = (None, present.clone()),
            }
        }
        let set = Some((value.clone(), present.clone()));
        if present.is_some_and(|present| present.split_whitespace().eq(value.split_whitespace())) {
            record.set = set;
        } else if record.set != set {
            plan.sysctls.push(SysctlWrite {
                record: key.to_owned(),
                key: key.to_owned(),
                value: value.clone(),
                owners: owners.clone(),
            });
        }
    }
    (plan, records)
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
