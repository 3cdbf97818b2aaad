//! What a node remembers of a Unit across boots: its revision in effect, and its last good one.

use crate::unit::Revision;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The local file that it came from; `None` for the cluster.
    pub file: Option<PathBuf>,
    pub created: String,
    pub required: bool,
    /// The revision that was laid last.
    pub current: Option<Revision>,
    /// Whether `current` is good.
    proven: bool,
    /// The last good revision, while that isn't `current`.
    earlier: Option<Revision>,
    /// The revision that failed and was rolled back.
    pub rejected: Option<Rejected>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub revision: String,
    pub message: String,
}

impl History {
    pub fn good(&self) -> Option<&Revision> {
        if self.proven {
            self.current.as_ref()
        } else {
            self.earlier.as_ref()
        }
    }

    pub fn is_good(&self, revision: &str) -> bool {
        self.good().is_some_and(|good| good.id == revision)
    }

    pub fn is_current(&self, revision: &str) -> bool {
        self.current
            .as_ref()
            .is_some_and(|current| current.id == revision)
    }

    pub fn set_current(&mut self, revision: &Revision) {
        let good = self.good().cloned();
        self.proven = self.is_good(&revision.id);
        self.earlier = good.filter(|_| !self.proven);
        self.current = Some(revision.clone());
    }

    /// For a Unit that is taken off the node, but may come back.
    pub fn clear_current(&mut self) {
        self.earlier = self.good().cloned();
        (self.current, self.proven) = (None, false);
    }

    /// Makes the current revision the good one.
    pub fn approve(&mut self) {
        (self.proven, self.earlier) = (true, None);
        let current = self.current.as_ref().map(|current| &current.id);
        self.rejected
            .take_if(|rejected| Some(&rejected.revision) == current);
    }

    /// Rejects the current revision, if there is a good one to go back to.
    pub fn reject(&mut self, message: &str) -> bool {
        let (Some(current), Some(_)) = (&self.current, &self.earlier) else {
            return false;
        };
        self.rejected = Some(Rejected {
            revision: current.id.clone(),
            message: message.to_owned(),
        });
        true
    }

    /// Forgets all but what is laid, for a Unit of the same name from another cluster.
    pub fn forget(&mut self) {
        (self.proven, self.earlier, self.rejected) = (false, None, None);
    }

    pub fn holds_values(&self) -> bool {
        self.current
            .iter()
            .chain(&self.earlier)
            .any(|revision| !revision.values.is_empty())
    }
}
