//! What a node says of its Units: the JSON of `apply` and `status`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub node: String,
    pub source: Origin,
    /// Why the API server was not used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_error: Option<String>,
    /// That reason is a stage of every start, and so no cause for a warning.
    #[serde(skip)]
    pub source_error_is_normal: bool,
    /// When it last was, in RFC 3339.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub synced_at: Option<String>,
    pub units: Vec<UnitStatus>,
    /// Failures that belong to no Unit, such as a local file that can't be parsed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// What is amiss but fails nothing, such as a state directory that can't be written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Report {
    /// How loudly to log [`Self::source_error`].
    pub fn source_error_level(&self) -> log::Level {
        if self.source_error_is_normal {
            log::Level::Info
        } else {
            log::Level::Warn
        }
    }

    pub fn failed(&self) -> bool {
        !self.errors.is_empty() || self.units.iter().any(|unit| unit.phase.is_failure())
    }
}

/// Where the set of Units came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Api,
    Cache,
    #[default]
    Local,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitStatus {
    pub name: String,
    pub phase: Phase,
    #[serde(default)]
    pub message: String,
    /// The cluster's object that the phase speaks of. Empty for a local Unit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The generation that the phase speaks of. 0 for a local Unit.
    #[serde(default)]
    pub generation: i64,
    /// The revision that the phase speaks of: the desired one, even while an earlier one is in
    /// effect. Empty where the spec is invalid or a value is missing.
    #[serde(default)]
    pub revision: String,
    /// Whether that revision is in effect and has proved good.
    #[serde(default)]
    pub good: bool,
    /// The generation that is laid, if that is known.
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
    /// The last output of that revision, if it has failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub logs: String,
    /// What that revision would do here, while the Unit is paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The Unit lets `logs` go into the cluster.
    #[serde(skip)]
    pub report_logs: bool,
    /// That revision has yet to be tried here, so a failure is an earlier one's.
    #[serde(skip)]
    pub waiting: bool,
    /// It no longer selects this node.
    #[serde(skip)]
    pub leaving: bool,
    /// It is rolled back because boots have died with it.
    #[serde(skip)]
    pub quarantined: bool,
    /// Whether some revision that has proved good is in effect and works. `None` while one is
    /// starting, or is on trial.
    #[serde(skip)]
    pub serves: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    pub action: String,
    /// A path, a systemd unit, a module or a sysctl.
    pub target: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub diff: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Applied,
    #[default]
    Pending,
    Failed,
    RolledBack,
    Disabled,
}

impl Phase {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::RolledBack)
    }
}

/// How a Unit's Job is doing in this boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobState {
    /// The Unit is `Pending`, with this message.
    Running(String),
    Complete,
    /// The Job is for other nodes. The Unit is `Applied`, with this message.
    Skipped(String),
    /// The Unit is `Failed`, with this message, until a retry completes.
    Failed(String),
}

/// As much of a message as goes into the cluster.
pub fn shortened(message: &str) -> String {
    let start: String = message.chars().take(1024).collect();
    let ellipsis = if start == message { "" } else { "..." };
    start + ellipsis
}

/// How a log line names a Unit. A local one has no generation.
pub fn titled(name: &str, generation: i64) -> String {
    match generation {
        0 => format!("Unit {name}"),
        _ => format!("Unit {name}, generation {generation}"),
    }
}
