//! The `UnitReport`: what one node says about its Units.

use serde::{Deserialize, Serialize};

use super::Metadata;
use crate::unit::{Change, Phase};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct UnitReport {
    pub metadata: Metadata,
    pub status: ReportStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportStatus {
    pub node: String,
    /// `System`, or `User` for a `--user` instance.
    pub scope: String,
    pub boot_id: String,
    /// bootunit's own.
    pub version: String,
    /// `watch` has been stopped, and not by a shutdown.
    #[serde(rename = "watchStopped", skip_serializing_if = "std::ops::Not::not")]
    pub watch_stopped: bool,
    pub applied: usize,
    pub pending: usize,
    /// Includes the Units that were rolled back.
    pub failed: usize,
    /// The first failure.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub units: Vec<ReportEntry>,
}

/// One Unit on one node. It speaks of the desired revision, even while an older one is laid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportEntry {
    pub name: String,
    /// Empty for a local Unit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(default)]
    pub revision: String,
    pub phase: Phase,
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    pub good: bool,
    /// When the revision came to this phase in this boot, in RFC 3339.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// The generation that is laid.
    #[serde(default, rename = "inEffect", skip_serializing_if = "Option::is_none")]
    pub in_effect: Option<i64>,
    /// Its service or its mount has stopped, with no failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// `bootunit hold` keeps it as it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// A pause or a halt keeps it at another revision than the cluster's last good one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub diverged: bool,
    /// The revision has yet to be tried here, so a failure is an earlier one's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
    /// Its Job was missing or not allowed at the last attempt, which may have been mended since.
    #[serde(default, rename = "jobRefused")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub job_refused: bool,
    /// It fails because the node may not read the Secrets or ConfigMaps that it refers to.
    #[serde(default, rename = "valuesDenied")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub values_denied: bool,
    /// The Unit no longer selects the node, and the phase is that of its removal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
    /// It restarts kubelet or a runtime, and no node has ended its probation with it yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub probation: bool,
    /// With a failure, the last `bootunit retry` that the node had seen by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub logs: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}
