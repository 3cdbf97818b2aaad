//! What this boot has seen of a revision, and the checks that add to that.
//!
//! A pass runs no check, since one that hangs would hold the lock. It says which are due, and a
//! later pass takes in their results.

use super::service::PendingAction;
use super::time::Moment;
use crate::unit::{RevisionId, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What has been seen since the revision in effect was laid. It dies with the boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub laid_at: Moment,
    /// The guards that it has yet to pass.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub guards: BTreeSet<Guard>,
    /// Why one of them has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard_failure: Option<String>,
    /// When anything of it first failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Moment>,
    /// When all its services had first stayed up for long enough.
    pub ready_at: Option<Moment>,
    /// When it was first known to be good.
    pub good_at: Option<Moment>,
    /// The services that have stayed up with it, for as long as it can be undone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub proven: BTreeMap<UnitName, Proven>,
}

/// In the order in which they are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Guard {
    Validate,
    Probe,
}

/// How a service has done since it first stayed up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Proven {
    SteadySince(Moment),
    /// It has had the one crash that is forgiven.
    CrashedAt(Moment),
}

impl Proven {
    pub fn since(self) -> Moment {
        match self {
            Self::SteadySince(at) | Self::CrashedAt(at) => at,
        }
    }
}

/// What a revision asks of systemd, kept back until it has passed `validate`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withheld {
    /// What the services still run with. Going back to that asks nothing of them.
    pub base: Base,
    /// What the Unit followed then.
    pub follows: BTreeSet<UnitName>,
    pub actions: BTreeMap<UnitName, PendingAction>,
    /// The run that each of those services was in. A later one has read the new files.
    #[serde(default)]
    pub runs: BTreeMap<UnitName, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Base {
    Nothing,
    Revision(RevisionId),
    /// A revision that is half taken down, or a namesake's.
    Remains,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// Of the Unit with this name.
    Guard(Guard, String),
    /// The runtime has to answer a CRI request.
    Runtime,
    /// The API server has to answer on a new connection.
    Contact,
}

/// One run of a check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckId {
    pub check: Check,
    /// Since when it is wanted. The result of an earlier run doesn't count.
    pub since: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CheckResult {
    Passed,
    Failed(CheckFailure),
    /// There has been no answer so far, and the check goes on asking.
    Silent,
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
        Self {
            message: message.into(),
            output: String::new(),
        }
    }
}

pub type CheckResults = BTreeMap<CheckId, CheckResult>;
