//! The clock of this boot's experiments. Which changes are undone is in their own state.

use super::signs::Sign;
use super::time::Moment;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experiment {
    /// When a change was last undone or put back.
    pub moved_at: Option<Moment>,
    /// A digest of the Units and their revisions just before that.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub moved_from: String,
    /// How often in a row undoing every suspect has not brought a sign back.
    pub fruitless: BTreeMap<Sign, u32>,
    /// The course of each move that showed nothing, because another Unit changed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub voided: BTreeSet<String>,
}
