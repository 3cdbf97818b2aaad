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
    #[serde(default = "Booted::of_the_first_release")]
    booted: Booted,
    /// The revision that was desired last, and its place among the edits of all Units on this node.
    #[serde(default)]
    edit: (String, u64),
    /// The revision that the node took while it was running, until that is good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<String>,
    /// The Unit was quarantined or taken off by hand, and the cluster's last good spec may be why.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shuns_last_good: bool,
    /// A revision that has failed, and its last output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    logs: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub revision: String,
    pub message: String,
    /// It gets no try in later boots, since that would lose the node again.
    #[serde(default)]
    pub is_final: bool,
}

/// The last revision that has been through a boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Booted {
    #[default]
    None,
    Current,
    Earlier(Revision),
    /// Whichever is good.
    Good,
}

impl Booted {
    fn of_the_first_release() -> Self {
        Self::Good
    }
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

    /// Notes which object, and which revision of it, is desired now. `serial` is the newest edit's.
    pub fn retarget(&mut self, provenance: &Provenance, target: &Target, serial: &mut u64) {
        let desired = &target.desired;
        if self.is_of_another(&target.uid) {
            self.forget();
        }
        let is_edited = !desired.is_empty() && self.edit.0 != *desired;
        // What was taken off the node by hand, and has been edited since, is nothing to go back to.
        if is_edited && self.current.is_none() && !self.is_good(desired) {
            self.shuns_last_good |= self.last_known_good.is_some();
            (self.last_known_good, self.booted) = (None, Booted::None);
        }
        if !desired.is_empty() {
            // One that is still in effect has yet to be undone, should the desired one have to wait.
            let current = self.current.as_ref().map(|current| &current.id);
            self.rejected
                .take_if(|it| it.revision != *desired && Some(&it.revision) != current);
            self.logs.take_if(|(revision, _)| revision != desired);
        }
        if is_edited {
            *serial += 1;
            self.edit = (desired.clone(), *serial);
        }
        (self.file, self.created) = (provenance.file.clone(), provenance.created.clone());
        (self.uid, self.required) = (target.uid.clone(), target.required);
    }

    pub fn serial(&self) -> u64 {
        self.edit.1
    }

    fn booted(&self) -> Option<&Revision> {
        match &self.booted {
            Booted::None => None,
            Booted::Current => self.current.as_ref(),
            Booted::Earlier(revision) => Some(revision),
            Booted::Good => self.good(),
        }
    }

    pub fn has_booted(&self, revision: &str) -> bool {
        self.booted().is_some_and(|booted| booted.id == revision)
    }

    pub fn note_boot(&mut self, revision: &str) {
        if self.is_current(revision) {
            self.booted = Booted::Current;
        }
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

    /// `None` is for a Unit that is taken off the node, but may come back.
    pub fn set_current(&mut self, revision: Option<&Revision>) {
        let id = revision.map_or("", |revision| &revision.id);
        self.booted = match self.booted() {
            None => Booted::None,
            Some(booted) if booted.id == id => Booted::Current,
            Some(booted) => Booted::Earlier(booted.clone()),
        };
        let good = self.good().cloned();
        self.current_is_good = self.is_good(id);
        self.last_known_good = good.filter(|_| !self.current_is_good);
        self.current = revision.cloned();
    }

    /// Makes the current revision the good one.
    pub fn approve(&mut self) {
        (self.current_is_good, self.last_known_good) = (true, None);
        self.shuns_last_good = false;
        let current = self.current.as_ref().map(|current| &current.id);
        self.rejected.take_if(|it| Some(&it.revision) == current);
        self.unconfirmed.take_if(|it| Some(&*it) == current);
        self.logs.take_if(|(it, _)| Some(&*it) == current);
    }

    pub fn reject(&mut self, revision: &str, message: &str, is_final: bool) {
        self.rejected = Some(Rejected {
            revision: revision.to_owned(),
            message: message.to_owned(),
            is_final,
        });
    }

    /// Rejects a revision, good or not, in favour of the last one that has been through a boot.
    pub fn quarantine(&mut self, revision: String, message: String) {
        let booted = self.booted().cloned();
        self.set_current(booted.as_ref());
        (self.current_is_good, self.last_known_good) = (booted.is_some(), None);
        self.shuns_last_good = true;
        self.reject(&revision, &message, true);
    }

    /// Keeps the last of what the current revision has printed.
    pub fn keep_logs(&mut self, output: &str) {
        if let Some(current) = self.current.as_ref().filter(|_| !output.trim().is_empty()) {
            self.logs = Some((current.id.clone(), current.excerpt(output)));
        }
    }

    pub fn logs_of(&self, revision: &str) -> Option<&String> {
        let (failed, logs) = self.logs.as_ref()?;
        (failed == revision).then_some(logs)
    }

    /// Forgets all but what is laid, for another Unit of the same name.
    fn forget(&mut self) {
        *self = Self {
            current: self.current.take(),
            ..Self::default()
        };
    }

    /// Every revision that the node may lay again.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        self.current.iter().chain(self.good()).chain(self.booted())
    }

    pub fn holds_values(&self) -> bool {
        self.revisions().any(|revision| !revision.values.is_empty())
    }
}
