//! The checks that a new revision has to pass, besides staying up.
//!
//! A pass runs none of them, since one that hangs would hold the lock. It says which are due, and
//! a later pass takes in their results.

use super::service::PendingAction;
use super::time::Moment;
use crate::unit::UnitName;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// In the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Check {
    Validate,
    Probe,
    /// The API server has to answer on a new connection.
    Contact,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// When the revision was laid.
    pub began: Moment,
    /// The checks that it has yet to pass.
    pub checks: BTreeSet<Check>,
    /// Why one of them has failed.
    pub failure: Option<String>,
    /// The API server has answered while the revision was failing, which says nothing of it once it works.
    pub answered: bool,
}

/// What a revision asks of systemd, kept back until it has passed `validate`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withheld {
    /// The revision that the services still run with. Going back to it asks nothing of them.
    pub base: String,
    /// What the Unit followed then.
    pub follows: BTreeSet<UnitName>,
    pub actions: BTreeMap<UnitName, PendingAction>,
}

/// One run of a check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckId {
    pub check: Check,
    /// Empty for `Contact`, which is one check for all Units.
    pub unit: String,
    /// Since when it is wanted. The result of an earlier run doesn't count.
    pub since: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckFailure {
    pub message: String,
    /// The last of what it printed, which may quote a Secret.
    pub output: String,
}

impl CheckFailure {
    /// One with no output.
    pub fn new(message: impl Into<String>) -> Self {
        let (message, output) = (message.into(), String::new());
        Self { message, output }
    }
}

pub type CheckResults = BTreeMap<CheckId, Result<(), CheckFailure>>;
