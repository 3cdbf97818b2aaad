//! A Unit in this boot: what is desired, what is in effect, and what has been seen of that.

use super::reason::Wait;
use super::trial::{Evidence, Withheld};
use crate::unit::{Change, JobRef, JobState, RevisionId, Spec, SystemdUnit, Uid, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnitRecord {
    pub target: Target,
    /// Why the desired revision is not simply in effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// The revision that this boot has laid last.
    pub revision: Option<RevisionId>,
    pub role: Role,
    /// The systemd units whose results are this Unit's.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub follows: BTreeSet<UnitName>,
    pub evidence: Evidence,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    /// Why a module, a sysctl or an early-boot file of that revision is not in effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_error: Option<WorkError>,
    /// The early-boot files that the node's programs have read, by the ids of those runs.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub runs: BTreeSet<String>,
    /// What the user should know, though it fails nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The modules that were loaded before that revision gave them options.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub stale_modules: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<(JobRef, Option<JobState>)>,
    /// The fingerprint of what this node has had its turn for, until that is laid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted: Option<String>,
    /// What the desired revision would do, while the Unit is paused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The file that it waits for another program to close, whatever else it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_file: Option<PathBuf>,
    /// It has gone back or off the node, but for a file that has yet to follow.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_file_left: bool,
    /// How often an edit was rejected in this boot, and how often a file was laid again.
    pub rollbacks: u32,
    pub repairs: u32,
}

/// The object that a Unit's record speaks of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
    pub generation: i64,
    /// `None` if the spec is invalid or a value is missing.
    pub desired: Option<RevisionId>,
    /// The revision as the cluster knows it, where that is another name. See [`Self::published`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<RevisionId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// It no longer selects this node, so the desired revision has nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deselected: bool,
    /// What the cluster's last good spec comes to here, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good: Option<RevisionId>,
    /// `rollout.only` leaves this node out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outside: bool,
    /// Its units' journals may quote a Secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub report_logs: bool,
}

/// What a revision has to do with systemd.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<SystemdUnit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restart: Vec<UnitName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_ready: Option<u32>,
    /// What its lines in `/etc/fstab` become.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub mounts: BTreeSet<UnitName>,
    /// What its timer, socket or path starts, once systemd has said so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triggered: Option<Vec<UnitName>>,
}

/// Why some work is not done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkError {
    pub message: String,
    /// It has not failed: its result is not known, or the deadline came first.
    pub unfinished: bool,
}

impl Target {
    /// The desired revision as reports spell it, where empty stands for none.
    pub fn published(&self) -> String {
        let revision = self.fleet.as_ref().or(self.desired.as_ref());
        revision.map(RevisionId::to_string).unwrap_or_default()
    }

    /// The same for the uid.
    pub fn published_uid(&self) -> String {
        self.uid.as_ref().map(Uid::to_string).unwrap_or_default()
    }
}

impl UnitRecord {
    /// The revision that is in effect, unless bootunit has begun to take it down.
    pub fn in_effect(&self) -> Option<&RevisionId> {
        self.revision.as_ref().filter(|_| !self.is_leaving())
    }

    /// Whether a pause or a halt keeps it at a revision that the cluster knows no more, as on a former canary.
    pub fn has_diverged(&self) -> bool {
        matches!(self.wait, Some(Wait::Paused | Wait::Halted(_)))
            && (self.in_effect()).is_some_and(|it| Some(it) != self.target.last_good.as_ref())
    }

    pub fn is_held(&self) -> bool {
        matches!(self.wait, Some(Wait::Held(_)))
    }

    pub fn is_leaving(&self) -> bool {
        self.wait.as_ref().is_some_and(Wait::is_leaving)
    }

    pub fn lacks_files(&self) -> bool {
        self.wait.as_ref().is_some_and(Wait::lacks_files)
    }

    pub fn awaits_mount(&self) -> bool {
        matches!(self.wait, Some(Wait::Mount(_)))
    }

    pub fn was_ready(&self) -> bool {
        self.evidence.ready_at.is_some()
    }
}

impl Role {
    /// Whether `name` is the Unit's own systemd unit, as opposed to one that it only restarts.
    pub fn owns(&self, name: &UnitName) -> bool {
        self.unit.as_ref().is_some_and(|unit| unit.name == *name)
    }

    /// Whether `name` counts for as long as the revision is in effect, running or not.
    pub fn stands_for(&self, name: &UnitName) -> bool {
        self.owns(name)
            || self.mounts.contains(name)
            || self.triggered.iter().flatten().any(|it| it == name)
    }

    /// Whether the spec names `name`, or its template.
    pub fn names(&self, name: &UnitName) -> bool {
        let is_named = |name: &UnitName| self.owns(name) || self.restart.contains(name);
        is_named(name) || name.template().is_some_and(|it| is_named(&it))
    }
}

impl From<&Spec> for Role {
    fn from(spec: &Spec) -> Self {
        Self {
            unit: spec.unit.clone(),
            restart: spec.restart.clone(),
            min_ready: spec.min_ready,
            ..Self::default()
        }
    }
}
