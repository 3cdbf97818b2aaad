//! What a node remembers of a Unit across boots: its revision in effect, and its last good one.

use super::unit::Target;
use crate::unit::Revision;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The local file that it came from; `None` for the cluster.
    pub file: Option<PathBuf>,
    /// Of the cluster's object. Empty for a local Unit.
    #[serde(default)]
    pub uid: String,
    pub created: String,
    pub required: bool,
    /// The revision that was laid last.
    pub current: Option<Revision>,
    /// Whether `current` is good.
    #[serde(rename = "proven")]
    current_is_good: bool,
    /// The last good revision, while that isn't `current`.
    #[serde(rename = "earlier")]
    last_known_good: Option<Revision>,
    /// The revision that failed and was rolled back.
    pub rejected: Option<Rejected>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub revision: String,
    pub message: String,
}

/// Where a Unit comes from. The fields are as in [`History`].
#[derive(Clone, Debug)]
pub struct Provenance {
    pub file: Option<PathBuf>,
    pub created: String,
}

impl History {
    /// Whether the Unit with this uid has only its name in common with the one that is remembered.
    pub fn is_of_another(&self, uid: &str) -> bool {
        !self.uid.is_empty() && !uid.is_empty() && self.uid != uid
    }

    /// Notes which object, and which revision of it, is desired now.
    pub fn retarget(&mut self, provenance: &Provenance, target: &Target) {
        if self.is_of_another(&target.uid) {
            self.forget();
        }
        let desired = &target.desired;
        if !desired.is_empty() {
            self.rejected.take_if(|it| it.revision != *desired);
        }
        (self.file, self.created) = (provenance.file.clone(), provenance.created.clone());
        (self.uid, self.required) = (target.uid.clone(), target.required);
    }

    pub fn good(&self) -> Option<&Revision> {
        if self.current_is_good {
            self.current.as_ref()
        } else {
            self.last_known_good.as_ref()
        }
    }

    pub fn is_good(&self, revision: &str) -> bool {
        self.good().is_some_and(|good| good.id == revision)
    }

    pub fn is_current(&self, revision: &str) -> bool {
        self.current.as_ref().is_some_and(|it| it.id == revision)
    }

    pub fn set_current(&mut self, revision: &Revision) {
        let good = self.good().cloned();
        self.current_is_good = self.is_good(&revision.id);
        self.last_known_good = good.filter(|_| !self.current_is_good);
        self.current = Some(revision.clone());
    }

    /// For a Unit that is taken off the node, but may come back.
    pub fn clear_current(&mut self) {
        self.last_known_good = self.good().cloned();
        (self.current, self.current_is_good) = (None, false);
    }

    /// Makes the current revision the good one.
    pub fn approve(&mut self) {
        (self.current_is_good, self.last_known_good) = (true, None);
        let current = self.current.as_ref().map(|current| &current.id);
        self.rejected.take_if(|it| Some(&it.revision) == current);
    }

    /// Whether the current revision is on trial, with a good one before it.
    pub fn can_go_back(&self) -> bool {
        self.last_known_good.is_some()
    }

    pub fn reject(&mut self, message: &str) {
        self.rejected = self.current.as_ref().map(|current| Rejected {
            revision: current.id.clone(),
            message: message.to_owned(),
        });
    }

    /// Forgets all but what is laid, for another Unit of the same name.
    pub fn forget(&mut self) {
        (self.current_is_good, self.last_known_good, self.rejected) = (false, None, None);
    }

    pub fn holds_values(&self) -> bool {
        let mut revisions = self.current.iter().chain(&self.last_known_good);
        revisions.any(|revision| !revision.values.is_empty())
    }
}
