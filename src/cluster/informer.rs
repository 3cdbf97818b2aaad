//! `watch`'s use of the cluster: one thread that reads, and one that writes.

use super::shared::{Shared, Wake};
use super::{Feedback, Identity, NoView, Outcome};
use super::{reflector::Reflector, round::Mode, store::View, stream::spawn, writer::Writer};
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::unit::Origin;
use anyhow::{Context, Result};
use std::sync::{Arc, mpsc::sync_channel};
use std::time::Duration;

/// The `deadline`s that a round of writes may take. After an edit a whole fleet's reports queue at
/// the server, and one that is given up there is made again, on a new connection.
const WRITE_PATIENCE: u32 = 6;

/// `watch`'s connection to the cluster, kept up by threads of its own. Only the last call waits for the network.
pub struct Informer(Arc<Shared>);

impl Informer {
    /// `wake` is called whenever [`Self::view`] or [`Self::feedback`] has changed, and not for a mere status change.
    pub fn start(settings: Settings, identity: Identity, wake: Wake) -> Result<Self> {
        let (outbox, inbox) = sync_channel(32);
        let shared = Arc::new(Shared::new(identity, wake, outbox));
        let informer = Self(shared.clone());
        let writer = Writer::new(&settings, Mode::Follow);
        let patience = settings.deadline.saturating_mul(WRITE_PATIENCE);
        let reflector = Reflector::new(settings, shared.clone(), inbox);
        spawn("reflector", move || reflector.run())
            .and_then(|()| spawn("writer", move || shared.keep_writing(writer, patience)))
            .context("cannot start a thread to follow the cluster")?;
        Ok(informer)
    }

    /// The node's name or its fallback labels may have changed. Called before every pass.
    pub fn set_identity(&self, identity: &Identity) {
        let mut state = self.0.lock();
        if state.identity == *identity {
            return;
        }
        if state.identity.name != identity.name {
            state.snapshot.take_if(|snapshot| snapshot.is_ok());
            state.contact = None;
            state.outcome = None;
            state.feedback = Feedback::default();
        }
        state.identity = identity.clone();
        self.0.notify_reflector();
    }

    /// The current view, or why there is none; `None` until the first attempt has ended.
    pub fn view(&self) -> Option<Result<View, NoView>> {
        self.0.lock().snapshot.clone()
    }

    /// Called after every pass, mostly with an outcome equal to the last.
    pub fn submit(&self, outcome: Outcome) {
        // An outcome from the cache may be long out of date, and a pass on the fresh view is about to follow.
        let outcome = (outcome.report.source == Origin::Api).then(|| Arc::new(outcome));
        let mut state = self.0.lock();
        if state.outcome != outcome {
            state.outcome = outcome;
            self.0.notify_writer(&mut state);
        }
    }

    /// Has the report say that `watch` has stopped, and waits for that until `deadline`.
    pub fn sign_off(&self, deadline: Deadline) {
        let mut state = self.0.lock();
        let can_write = state
            .contact
            .as_ref()
            .is_some_and(|it| it.refusal.is_none());
        let Some(outcome) = state.outcome.as_mut().filter(|_| can_write) else {
            return;
        };
        Arc::make_mut(outcome).is_last = true;
        self.0.notify_writer(&mut state);
        drop(state);
        while !deadline.expired() && !self.feedback().has_signed_off {
            deadline.sleep(Duration::from_millis(10));
        }
    }

    pub fn feedback(&self) -> Feedback {
        self.0.lock().feedback.clone()
    }
}

impl Drop for Informer {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.stopped = true;
        self.0.notify_writer(&mut state);
        self.0.notify_reflector();
    }
}
