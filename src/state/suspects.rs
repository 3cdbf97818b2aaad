//! The count of the boots that each new revision has begun.

use super::time::{Moment, Span};
use crate::unit::RevisionId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How long a boot has to last once it has finished, or kubelet is up.
pub const SURVIVAL: Span = Span::seconds(10);

/// The part of a node's run in which a revision is laid.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Occasion {
    Replay,
    /// The network and the runtime may have started without the revision.
    RestOfBoot,
    #[default]
    Running,
}

impl Occasion {
    pub fn is_boot(self) -> bool {
        self != Self::Running
    }
}

/// The revisions that have run, and have never been through a whole boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspects {
    /// The last boot that has seen them.
    pub(super) boot: Option<String>,
    pub(super) units: BTreeMap<String, Suspect>,
    /// The edit that each suspect had when the last was undone. If one has had another since, that
    /// may be why the boot lasts.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) edits: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Suspect {
    pub revision: RevisionId,
    pub boots: u32,
    /// When it began to run in that boot, if it has.
    pub since: Option<Moment>,
    /// That was as a part of the boot, as opposed to an edit on the running node.
    pub at_boot: bool,
    /// The replay has not laid all of it, so the boot has begun without it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub after_replay: bool,
}

impl Suspect {
    /// When a boot that came through at `through_at` has lasted with it.
    pub fn lasted_at(&self, through_at: Moment) -> Moment {
        through_at.max(self.since.unwrap_or_default()) + SURVIVAL
    }
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Counts `boot` against a revision that is about to run. Says whether that is news.
    pub(super) fn count(
        &mut self,
        boot: &str,
        (unit, revision): (&str, &RevisionId),
        at_boot: bool,
        now: Moment,
    ) -> bool {
        self.boot = Some(boot.to_owned());
        let earlier = self.units.get(unit).filter(|it| it.revision == *revision);
        if earlier.is_some_and(|it| it.since.is_some()) {
            return false;
        }
        let suspect = Suspect {
            revision: revision.clone(),
            boots: earlier.map_or(0, |it| it.boots) + 1,
            since: Some(now),
            at_boot,
            after_replay: true,
        };
        self.units.insert(unit.to_owned(), suspect);
        true
    }

    pub(super) fn note_replay(&mut self, unit: &str, revision: &RevisionId) {
        if let Some(suspect) = self
            .units
            .get_mut(unit)
            .filter(|it| it.revision == *revision)
        {
            suspect.after_replay = false;
        }
    }

    pub(super) fn rename(&mut self, unit: &str, former: &RevisionId, revision: &RevisionId) {
        if let Some(suspect) = self.units.get_mut(unit).filter(|it| it.revision == *former) {
            suspect.revision.clone_from(revision);
        }
    }
}
