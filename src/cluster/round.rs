//! One round of writes to the cluster, which the turns, the Jobs, the report and the statuses share.

use super::{Feedback, Identity, Outcome, pace::Timer, store::Contact};
use super::{conditions::Published, objects::RemoteStatus};
use crate::deadline::Deadline;
use crate::host::facts;
use crate::kube::{Client, Error, Kind, Metadata, Result, paths};
use crate::state::time::Moment;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::time::Duration;

/// The turns, the Jobs and the report are seen to after this much of a long run of writes.
pub const SLICE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// For `watch`: writes are spaced and jittered, and there is always a next round.
    Follow,
    /// For `apply`: everything now.
    Once,
}

impl Mode {
    /// `span`, unless nothing is to wait.
    pub fn delay(self, span: Duration) -> Duration {
        match self {
            Self::Follow => span,
            Self::Once => Duration::ZERO,
        }
    }
}

/// What a round works from, and what it has come to so far.
pub struct Round<'a> {
    pub contact: &'a Contact,
    pub client: &'a Client,
    pub identity: &'a Identity,
    pub outcome: &'a Outcome,
    pub mode: Mode,
    pub deadline: Deadline,
    pub feedback: Feedback,
    /// When to run another round, even if nothing changes.
    pub next: Option<Deadline>,
    /// Set if no credential was accepted.
    pub rejection: Option<Error>,
}

impl<'a> Round<'a> {
    /// Each Unit by name, unless the CRD is too old for conditions.
    pub fn published(
        &self,
    ) -> impl Iterator<Item = (&'a String, &'a RemoteStatus, &'a Published)> + use<'a> {
        let statuses = self.contact.statuses.iter();
        statuses.filter_map(|(name, remote)| Some((name, remote, remote.published.as_deref()?)))
    }

    pub fn find<T: DeserializeOwned>(&self, collection: &str, name: &str) -> Result<Option<T>> {
        let path = paths::object(collection, name);
        self.client.find(&path, self.deadline)
    }

    /// Deletes an object, unless it has changed since it was read.
    pub fn delete_unchanged(&self, collection: &str, object: &Metadata) -> Result<bool> {
        let path = paths::object(collection, &object.name);
        let unchanged = json!({"resourceVersion": object.resource_version});
        self.client.delete_if(&path, &unchanged, self.deadline)
    }

    /// Asks for another round by `at`.
    pub fn come_back(&mut self, at: Deadline) {
        self.next = Some(self.next.map_or(at, |next| next.min(at)));
    }

    pub fn come_back_at(&mut self, at: Option<Moment>) {
        if let Some(at) = at {
            self.come_back(Deadline::after(at.since(facts::now()).into()));
        }
    }

    /// Whether `timer` has run out. If not, another round is asked for when it has.
    pub fn is_due(&mut self, timer: &Timer) -> bool {
        let due = timer.due().expired() && !self.deadline.expired();
        if !due {
            self.come_back(timer.due());
        }
        due
    }

    /// Arranges for another attempt.
    pub fn failed(&mut self, timer: &mut Timer, error: &Error) {
        timer.failed(error);
        self.come_back(timer.due());
        if error.kind == Kind::Unauthorized {
            self.rejection = Some(error.clone());
        }
    }

    /// Returns `false`, and writes nothing, if the Unit is no longer at `version`. So a count never
    /// lands on another Unit of the same name, and of two claims only one succeeds.
    pub fn write_status(&self, unit: &str, version: &str, mut patch: Vec<Value>) -> Result<bool> {
        patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        let path = paths::object(paths::UNITS, unit) + "/status";
        match self.client.json_patch(&path, &patch.into(), self.deadline) {
            Err(error) if matches!(error.kind, Kind::Conflict | Kind::NotFound) => Ok(false),
            other => other.map(|()| true),
        }
    }
}
