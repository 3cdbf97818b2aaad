//! The cache: the cluster's last known Units, and each Unit's history on this node.

use super::state_dir::StateDir;
use crate::{
    plan::history::History,
    unit::{Labels, Snapshot},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

pub const CACHE: &str = "cache";

/// The file of the names that `bootunit disable` has taken off this node.
pub const DISABLED: &str = "disabled";

/// The names in [`DISABLED`]. With `mend`, they are saved again if the file is damaged or in the fallback.
pub fn disabled(state_dir: &StateDir, mend: bool) -> BTreeSet<String> {
    let loaded = state_dir.load(DISABLED);
    let names: Rc<BTreeSet<_>> = loaded.value.unwrap_or_default();
    if mend
        && loaded.stale
        && let Err(error) = state_dir.save(DISABLED, names.clone(), 0o600, true)
    {
        state_dir.warn(format!("{error:#}"));
    }
    Rc::unwrap_or_clone(names)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cache {
    pub cluster: Option<Arc<Snapshot>>,
    /// When that was last known to be current, in seconds since 1970.
    pub synced_at: Option<u64>,
    /// The last Node that was seen: its name and labels.
    pub node: Option<(String, Labels)>,
    /// The name in kubelet's certificate, for the boots in which that can't be read yet.
    pub certified_name: Option<String>,
    pub units: BTreeMap<String, History>,
}

impl Cache {
    /// Whether the cached cluster is another than the one that `pins` verify.
    pub fn is_foreign(&self, pins: &[String]) -> bool {
        let known = self
            .cluster
            .as_ref()
            .map_or(&[][..], |cluster| &cluster.ca_pins);
        !known.is_empty() && !pins.is_empty() && !pins.iter().any(|pin| known.contains(pin))
    }

    /// Takes a current view of the cluster.
    pub fn refresh(&mut self, snapshot: Arc<Snapshot>) {
        if self.is_foreign(&snapshot.ca_pins) {
            self.node = None;
            self.units
                .values_mut()
                .filter(|history| history.file.is_none())
                .for_each(History::forget);
        }
        if let Some(labels) = &snapshot.labels {
            self.node = Some((snapshot.node.clone(), labels.clone()));
        }
        self.cluster = Some(snapshot);
    }

    pub fn holds_values(&self) -> bool {
        self.cluster
            .as_ref()
            .is_some_and(|cluster| !cluster.values.is_empty())
            || self.units.values().any(History::holds_values)
    }
}
