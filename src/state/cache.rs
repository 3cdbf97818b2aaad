//! The cache: the cluster's last known Units, and each Unit's history on this node.

use super::change::Change;
use super::history::History;
use super::signs::Held;
use super::suspects::Suspects;
use crate::unit::{Labels, Revision, Snapshot, excerpt};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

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
    /// By `addressOf`, for the passes that come before the network.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, String>,
    pub units: BTreeMap<String, History>,
    #[serde(skip_serializing_if = "Suspects::is_empty")]
    pub suspects: Suspects,
    pub held: Held,
}

impl Cache {
    /// Whether the cached cluster is another than the one that `pins` verify.
    pub fn is_foreign(&self, pins: &[String]) -> bool {
        let known = self.cluster.as_ref().map_or(&[][..], |it| &it.ca_pins);
        !known.is_empty() && !pins.is_empty() && !pins.iter().any(|pin| known.contains(pin))
    }

    /// Takes a current view of the cluster.
    pub fn refresh(&mut self, snapshot: Arc<Snapshot>) {
        if self.is_foreign(&snapshot.ca_pins) {
            self.node = None;
        }
        if let Some(labels) = &snapshot.labels {
            self.node = Some((snapshot.node.clone(), labels.clone()));
        }
        self.cluster = Some(snapshot);
    }

    pub fn holds_values(&self) -> bool {
        let cluster = self.cluster.as_ref();
        cluster.is_some_and(|cluster| !cluster.values.is_empty())
            || self.units.values().any(History::holds_values)
    }

    /// Keeps the last of what a Unit's current revision has printed. That may quote any Secret
    /// that the node has, such as the one with which the service ran until now.
    pub fn keep_logs(&mut self, unit: &str, output: &str) {
        if self.current(unit).is_none() || output.trim().is_empty() {
            return;
        }
        let logs = excerpt(output, self.units.values().flat_map(History::revisions));
        if let Some(history) = self.units.get_mut(unit) {
            history.set_logs(logs);
        }
    }

    pub(super) fn advance(&mut self, unit: &str, arrow: impl FnOnce(Change) -> Change) {
        if let Some(history) = self.units.get_mut(unit) {
            history.advance(arrow);
        }
    }

    /// The revision of a Unit that was laid last.
    pub fn current(&self, unit: &str) -> Option<&Revision> {
        self.units.get(unit)?.current.as_ref()
    }
}
