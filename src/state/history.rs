//! What a node remembers of a Unit across boots.

use super::change::Change;
use super::reason::{Cause, Trouble};
use super::signs::Sign;
use super::unit::Target;
use crate::unit::{Revision, RevisionId, Uid, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// The local file that it came from; `None` for the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
    /// The uid of the CRD that it came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition: Option<Uid>,
    pub created: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// The revision that was laid last. The change may have moved on, and then a plan follows it.
    pub current: Option<Revision>,
    change: Change,
    #[serde(skip_serializing_if = "Option::is_none")]
    rejected: Option<Rejection>,
    /// The last revision that has been through a boot, unless it has been given up since.
    #[serde(skip_serializing_if = "Option::is_none")]
    booted: Option<Revision>,
    /// That came after the replay. It is a way back, and yet the start of a boot may die of it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    booted_in_part: bool,
    /// The revision that was desired last.
    desired: Option<RevisionId>,
    /// The last generation that gave each revision which the node still has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    generations: Vec<(RevisionId, i64)>,
    /// Its place among the edits of all Units on this node.
    serial: u64,
    /// The last value of the annotation that `bootunit retry` sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<String>,
    /// The Unit was undone or taken off by hand, and the cluster's last good spec may be why.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub distrusts_last_good: bool,
    /// A revision that has failed, and its last output.
    #[serde(skip_serializing_if = "Option::is_none")]
    logs: Option<(RevisionId, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rejection {
    revision: RevisionId,
    /// By which an edit that alters nothing is known.
    fingerprint: Option<String>,
    cause: Cause,
}

/// Where a Unit comes from. The fields are as in [`History`].
#[derive(Clone, Debug)]
pub struct Provenance {
    pub file: Option<PathBuf>,
    pub definition: Option<Uid>,
    pub created: String,
    pub retry: Option<String>,
}

impl History {
    pub fn change(&self) -> &Change {
        &self.change
    }

    pub fn generation_of(&self, revision: &RevisionId) -> Option<i64> {
        let mut known = self.generations.iter();
        known.find_map(|(id, generation)| (id == revision).then_some(*generation))
    }

    /// Moves the change along one of its arrows.
    pub(super) fn advance(&mut self, arrow: impl FnOnce(Change) -> Change) {
        self.change = arrow(std::mem::take(&mut self.change));
    }

    /// Notes which object, and which revision of it, is desired now. `serial` is the newest edit's.
    pub fn retarget(&mut self, provenance: &Provenance, target: &Target, serial: &mut u64) {
        if let Some(desired) = &target.desired {
            self.rejected.take_if(|it| it.revision != *desired);
            self.logs.take_if(|(revision, _)| revision != desired);
            if self.desired.as_ref() != Some(desired) {
                self.note_edit(desired, serial);
            }
            let mut generations = std::mem::take(&mut self.generations);
            generations.retain(|(id, _)| id != desired && self.revisions().any(|it| it.id == *id));
            generations
                .extend((target.generation > 0).then(|| (desired.clone(), target.generation)));
            self.generations = generations;
        }
        self.file.clone_from(&provenance.file);
        self.created.clone_from(&provenance.created);
        self.retry.clone_from(&provenance.retry);
        self.uid.clone_from(&target.uid);
        // A CRD that is being deleted is still the one that its Units came from.
        let known = self.definition.take().filter(|_| self.file.is_none());
        self.definition = provenance.definition.clone().or(known);
        self.required = target.required;
    }

    fn note_edit(&mut self, desired: &RevisionId, serial: &mut u64) {
        // What was taken off the node by hand, and has been edited since, is nothing to go back to.
        let is_taken_off = self.current.is_none() && self.trouble().is_none();
        if is_taken_off && !self.is_good(desired) {
            self.distrusts_last_good |= self.good().is_some();
            self.change = Change::Absent;
            self.booted = None;
        }
        *serial += 1;
        self.serial = *serial;
        self.desired = Some(desired.clone());
    }

    /// Lets `revision` take the place of one from which it differs in nothing that the node would
    /// notice, and returns the name of that one.
    pub(super) fn rename(&mut self, revision: &Revision) -> Option<RevisionId> {
        if self.desired.as_ref() == Some(&revision.id) {
            return None;
        }
        let fingerprint = revision.fingerprint();
        let rejected = self.rejected.as_mut();
        let former = match rejected.filter(|it| it.fingerprint.as_ref() == Some(&fingerprint)) {
            Some(rejected) => std::mem::replace(&mut rejected.revision, revision.id.clone()),
            None => {
                let own = self.change.revisions().next()?;
                (own.fingerprint() == fingerprint).then(|| own.id.clone())?
            }
        };
        self.advance(|change| change.renamed(&former, revision));
        for known in self.current.iter_mut().chain(&mut self.booted) {
            if known.id == former {
                known.clone_from(revision);
            }
        }
        if let Some((failed, _)) = self.logs.as_mut().filter(|(it, _)| *it == former) {
            failed.clone_from(&revision.id);
        }
        self.desired = Some(revision.id.clone());
        Some(former)
    }

    /// Takes in that `revision` is about to be laid. `signs` are those that hold.
    pub(super) fn begin(
        &mut self,
        revision: &Revision,
        signs: &BTreeSet<Sign>,
        reaches: &BTreeSet<UnitName>,
    ) {
        let id = &revision.id;
        let is_wanted = self.desired.as_ref() == Some(id) && self.rejection(id).is_none();
        // Going back is no change, and neither is what stays only because there is no way back yet.
        let is_undone = matches!(self.change, Change::Suspended(..));
        let stays = self.is_current(id) && !self.is_good(id);
        if is_wanted || !(is_undone || stays) {
            if let Change::Trial(unproven) | Change::Suspended(unproven, _) = &self.change {
                let given_up = &unproven.revision.id;
                self.booted.take_if(|it| it.id == *given_up && it.id != *id);
            }
            self.advance(|change| change.laid(revision, signs));
        }
        if self.change.revision().is_some_and(|it| it.id == *id) {
            self.advance(|change| change.reaching(reaches));
        }
    }

    pub(super) fn approve(&mut self) {
        self.advance(Change::passed);
        self.distrusts_last_good = false;
        let good = self.change.good().map(|it| &it.id);
        self.logs.take_if(|(it, _)| Some(&*it) == good);
    }

    pub(super) fn reject(&mut self, cause: Cause) {
        let Some(revision) = self.change.attempt().map(|it| &it.revision) else {
            return;
        };
        self.booted.take_if(|it| it.id == revision.id);
        if self.desired.as_ref() == Some(&revision.id) {
            self.rejected = Some(Rejection {
                revision: revision.id.clone(),
                fingerprint: Some(revision.fingerprint()),
                cause,
            });
        } else {
            self.distrusts_last_good = true;
        }
        self.advance(Change::rejected);
    }

    pub(super) fn quarantine(&mut self, revision: &RevisionId) {
        self.booted.take_if(|it| it.id == *revision);
        let booted = self.booted.clone();
        self.advance(|change| change.quarantined(revision, booted.as_ref()));
        self.distrusts_last_good = true;
    }

    pub(super) fn is_quarantined(&self) -> bool {
        self.trouble() == Some(&Trouble::Boots)
    }

    /// Lets a rejected or quarantined revision be tried again. Returns a rejected one's fingerprint.
    pub fn forgive(&mut self) -> Option<String> {
        if self.is_quarantined() {
            self.advance(|change| change.put_back(None));
        }
        self.rejected.take()?.fingerprint
    }

    /// Whether `bootunit retry` has been run since the Unit was last seen.
    pub(super) fn is_retried(&self, provenance: &Provenance) -> bool {
        provenance.retry.is_some() && provenance.retry != self.retry
    }

    pub fn rejection(&self, revision: &RevisionId) -> Option<&Cause> {
        let rejected = self.rejected.as_ref()?;
        (rejected.revision == *revision).then_some(&rejected.cause)
    }

    /// What its change is suspended for.
    pub fn trouble(&self) -> Option<&Trouble> {
        match &self.change {
            Change::Suspended(_, trouble) => Some(trouble),
            _ => None,
        }
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether `revision` has been through a whole boot.
    pub fn has_booted(&self, revision: &RevisionId) -> bool {
        !self.booted_in_part && self.booted.as_ref().is_some_and(|it| it.id == *revision)
    }

    /// A revision that has been through a whole boot gives way only to another that has.
    pub(super) fn note_boot(&mut self, revision: &RevisionId, in_part: bool) {
        let has_better = in_part && self.booted.is_some() && !self.booted_in_part;
        if self.is_current(revision) && !has_better {
            self.booted.clone_from(&self.current);
            self.booted_in_part = in_part;
        }
    }

    pub fn good(&self) -> Option<&Revision> {
        self.change.good()
    }

    pub fn is_good(&self, revision: &RevisionId) -> bool {
        self.good().is_some_and(|good| good.id == *revision)
    }

    pub fn is_current(&self, revision: &RevisionId) -> bool {
        self.current.as_ref().is_some_and(|it| it.id == *revision)
    }

    pub(super) fn set_logs(&mut self, logs: String) {
        self.logs = self.current.as_ref().map(|it| (it.id.clone(), logs));
    }

    pub fn logs_of(&self, revision: &RevisionId) -> Option<&String> {
        let (failed, logs) = self.logs.as_ref()?;
        (failed == revision).then_some(logs)
    }

    /// Every revision that the node may lay again.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        let laid = self.current.iter().chain(&self.booted);
        laid.chain(self.change.revisions())
    }

    pub fn holds_values(&self) -> bool {
        self.revisions().any(|revision| !revision.values.is_empty())
    }
}
