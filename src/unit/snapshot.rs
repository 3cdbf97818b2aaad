//! What a node takes from its cluster.

use super::{Bytes, Labels, Manifest, Uid, pool};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A complete view of the cluster: whatever is absent from it is absent from the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// The `sha256:` pins of the CAs that verified the server, which identify the cluster.
    pub ca_pins: Vec<String>,
    /// The node that this view was taken for.
    pub node: String,
    /// The Node's labels; `None` while there is no such Node, or it is another machine's.
    pub labels: Option<Labels>,
    /// The uid of the Units' CRD; `None` while that is being deleted, or can't be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<Uid>,
    /// Every Unit, selected or not, by name.
    pub units: Vec<Manifest>,
    /// The values that this node's Units refer to, by [`super::ValueRef::id`].
    #[serde(with = "pool::values")]
    pub values: BTreeMap<String, Bytes>,
}

impl Snapshot {
    /// The uid of each Unit that has been retried, and the mark of its last retry.
    pub fn retries(&self) -> impl Iterator<Item = (String, String)> {
        let mark = |unit: &Manifest| Some((unit.uid.clone(), unit.retry.clone()?));
        self.units.iter().filter_map(mark)
    }
}
