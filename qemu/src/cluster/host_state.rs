//! What a privileged container could change in the kernel that it shares with the host.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Each file below these that root can both read and write is a setting.
const SETTINGS: [&str; 3] = ["/proc/sys", "/sys/kernel/mm", "/sys/module"];

/// These change by themselves. The last follows the memory in use, on a host that monitors it.
const RESTLESS: [&str; 3] = [
    "/proc/sys/kernel/ns_last_pid",
    "/proc/sys/kernel/perf_event_max_sample_rate",
    "/sys/kernel/mm/damon",
];

/// The host's sysctls, its settings in `/sys`, the handlers of binfmt_misc, and the hierarchy of
/// each cgroup controller.
///
/// Modules are left out: the kernel loads those for bridges and iptables when they are first used.
pub(super) struct HostState(BTreeMap<PathBuf, String>);

impl HostState {
    pub(super) fn read() -> Self {
        let mut state = Self(BTreeMap::new());
        for dir in SETTINGS {
            state.add_settings(Path::new(dir));
        }
        let controllers = fs::read_to_string("/proc/cgroups").unwrap_or_default();
        for line in controllers.lines() {
            if let [name, hierarchy, ..] = line.split('\t').collect::<Vec<_>>()[..] {
                let key = Path::new("/proc/cgroups").join(name);
                state.0.insert(key, hierarchy.to_owned());
            }
        }
        state
    }

    fn add_settings(&mut self, dir: &Path) {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let path = entry.path();
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            if metadata.is_dir() {
                self.add_settings(&path);
            } else if metadata.is_file()
                && metadata.permissions().mode() & 0o600 == 0o600
                && !RESTLESS.iter().any(|it| path.starts_with(it))
                && let Ok(value) = fs::read_to_string(&path)
            {
                self.0.insert(path, value);
            }
        }
    }

    /// A line for each setting that now has another value, and each handler that has come or gone.
    pub(super) fn changes(&self) -> Vec<String> {
        let now = Self::read();
        let paths = BTreeSet::from_iter(self.0.keys().chain(now.0.keys()));
        let change = |path: &PathBuf| {
            let before = self.0.get(path);
            let after = now.0.get(path);
            // Other keys come and go with a module or a network interface.
            let is_handler = path.starts_with("/proc/sys/fs/binfmt_misc");
            let counts = is_handler || (before.is_some() && after.is_some());
            let path = path.display();
            (counts && before != after).then(|| format!("{path} was {before:?}, and is {after:?}"))
        };
        paths.into_iter().filter_map(change).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_value_and_a_lost_handler_are_changes() {
        let mut state = HostState::read();
        assert_eq!(state.changes(), [""; 0]);
        for path in ["/proc/sys/fs/binfmt_misc/lab", "/proc/sys/vm/swappiness"] {
            state.0.insert(path.into(), "other".into());
        }
        let changes = state.changes();
        assert_eq!(changes.len(), 2, "{changes:?}");
        assert!(changes[1].starts_with("/proc/sys/vm/swappiness was Some(\"other\")"));
    }
}
