//! The clock of this boot's experiments. Which changes are undone is in their own state.

use super::signs::Sign;
use super::time::Moment;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experiment {
    /// When a change was last undone or put back.
    pub moved_at: Option<Moment>,
    /// How often in a row undoing every suspect has not brought a sign back.
    pub fruitless: BTreeMap<Sign, u32>,
}
