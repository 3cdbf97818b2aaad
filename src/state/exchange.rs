//! What the pass and the cluster side tell each other.

use super::time::{Moment, Span};
use crate::unit::{JobRef, JobState, Labels, Report, Scope, Stage, Ticket, Turns};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// Who this node is.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub name: String,
    pub scope: Scope,
    /// The user whom a `--user` instance runs as.
    pub uid: u32,
    pub boot_id: String,
    /// Tells the starts of a container apart, which all have one boot id.
    pub container_start: Option<String>,
    /// What kubelet reports as `systemUUID` on this machine, if it can be read.
    pub system_uuid: Option<String>,
    /// The labels to select Units by while there is no Node: the cached ones, or the defaults.
    pub fallback_labels: Labels,
}

impl Identity {
    /// Whether a Node with the `systemUUID` `theirs` is surely another machine.
    ///
    /// Where the firmware has no UUID, kubelet reports the machine id. Two of those prove nothing,
    /// since many images make a new one at each boot.
    pub fn is_other_machine(&self, theirs: &str) -> bool {
        let is_machine_id = |id: &str| id.len() == 32 && id.bytes().all(|c| c.is_ascii_hexdigit());
        let ids = [self.system_uuid.as_deref().unwrap_or_default(), theirs].map(str::trim);
        let [ours, theirs] = ids;
        !ids.contains(&"")
            && !ours.eq_ignore_ascii_case(theirs)
            && !ids.into_iter().all(is_machine_id)
    }

    /// The name of this agent's `UnitReport`, and the one by which it signs errors.
    pub fn reporter(&self) -> String {
        match self.scope {
            Scope::System => self.name.clone(),
            Scope::User => format!("{}.user-{}", self.name, self.uid),
        }
    }
}

/// What a pass asks of the cluster. Each one replaces the one before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// For the `UnitReport` and `Unit.status`.
    pub report: Report,
    /// The Jobs that are to run in this boot, by Unit name. A Unit stays listed once its Job is complete.
    pub jobs: BTreeMap<String, JobRequest>,
    /// By Unit, each change that takes turns and is not over here, or is the first to be.
    pub turns: BTreeMap<String, TurnRequest>,
    /// kubelet or the runtime has been started, and has yet to stay up.
    pub is_unsteady: bool,
    /// The Units whose revision in effect has `labelNode`.
    pub labelled: BTreeSet<String>,
    /// By Unit, the last file that was laid again after another writer's change, and when.
    pub repairs: BTreeMap<String, (Moment, PathBuf)>,
    /// By a Unit's uid, the last `bootunit retry` that the pass has seen.
    pub retries: BTreeMap<String, String>,
    /// `watch` is being stopped, and not by a shutdown.
    pub is_last: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobRequest {
    /// Empty for a local Unit, whose copy has no owner.
    pub unit_uid: String,
    pub job: JobRef,
    /// What [`Feedback`] last said in this boot, perhaps to another process. A Job that is
    /// complete isn't run again, even if its copy has been deleted.
    pub known: Option<JobState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnRequest {
    pub ticket: Ticket,
    pub turns: Turns,
    pub unit_uid: String,
    pub generation: i64,
    pub is_deletion: bool,
    pub is_deselection: bool,
    /// As the pass has seen it.
    pub stage: Stage,
    pub progress: Progress,
    /// `minReadySeconds`.
    pub min_ready: Span,
}

/// How far a change that takes turns has come on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Waiting,
    Trying,
    /// It is held up by something that is no fault of its own, and disturbs nothing meanwhile.
    Stuck,
    /// It is good, and no node has ended its probation with it yet.
    Probation,
    /// That probation is over here.
    Passed,
    Failed,
}

/// The cluster's answers to an [`Outcome`]. A Unit that isn't listed has no answer yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Feedback {
    /// The report says that `watch` has stopped.
    pub has_signed_off: bool,
    /// By Unit name, with the request that the state answers.
    pub jobs: BTreeMap<String, (JobRequest, JobState)>,
    /// By Unit name, what this node has a turn for.
    pub turns: BTreeMap<String, Ticket>,
    /// Why this node can't report, such as a name that another machine has.
    pub error: Option<String>,
}
