//! `watch`'s use of the cluster: one thread that reads, one that writes, and the state between them.

use super::reflector::Reflector;
use super::store::{Contact, Store, View};
use super::stream::{Message, spawn};
use super::writer::{Mode, Writer};
use super::{Feedback, Identity, NoView, Outcome};
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::kube::Error;
use crate::unit::Origin;
use anyhow::{Context, Result};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The `deadline`s that a round of writes may take. After an edit a whole fleet's reports queue at
/// the server, and one that is given up there is made again, on a new connection.
const WRITE_PATIENCE: u32 = 6;

/// `watch`'s connection to the cluster, kept up by threads of its own. No method blocks on the network.
pub struct Informer(Arc<Shared>);

pub(super) struct Shared {
    state: Mutex<State>,
    /// Signals `State::unwritten`.
    work: Condvar,
    wake: Arc<dyn Fn() + Send + Sync>,
    /// Reaches the reflector.
    pub outbox: SyncSender<Message>,
}

pub(super) struct State {
    pub identity: Identity,
    pub stopped: bool,
    /// The writer is to compare its report with the server's, which others may have changed.
    pub recheck: bool,
    /// The server rejected the writer's credentials, which an open watch doesn't notice.
    pub rejection: Option<Error>,
    snapshot: Option<Result<View, NoView>>,
    contact: Option<Contact>,
    outcome: Option<Arc<Outcome>>,
    feedback: Feedback,
    /// The contact or the outcome has changed since the writer last looked.
    unwritten: bool,
}

impl Informer {
    /// `wake` is called whenever [`Self::view`] or [`Self::feedback`] has changed, and not for a mere status change.
    pub fn start(
        settings: Settings,
        identity: Identity,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        let (outbox, inbox) = sync_channel(32);
        let state = Mutex::new(State {
            identity,
            stopped: false,
            recheck: false,
            rejection: None,
            snapshot: None,
            contact: None,
            outcome: None,
            feedback: Feedback::default(),
            unwritten: false,
        });
        let informer = Self(Arc::new(Shared {
            state,
            work: Condvar::new(),
            wake,
            outbox,
        }));
        let (shared, writer, patience) = (
            informer.0.clone(),
            Writer::new(&settings, Mode::Follow),
            settings.deadline.saturating_mul(WRITE_PATIENCE),
        );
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
            (state.contact, state.outcome, state.feedback) = (None, None, Feedback::default());
        }
        state.identity = identity.clone();
        self.0.poke();
    }

    /// The current view, or why there is none; `None` until the first attempt has ended.
    pub fn view(&self) -> Option<Result<View, NoView>> {
        self.0.lock().snapshot.clone()
    }

    /// Called after every pass, mostly with an outcome equal to the last.
    pub fn submit(&self, outcome: Outcome) {
        // What came of the cache may be long out of date, and a pass on the fresh view is about to follow.
        let outcome = (outcome.report.source == Origin::Api).then(|| Arc::new(outcome));
        let mut state = self.0.lock();
        if state.outcome != outcome {
            state.outcome = outcome;
            self.0.call_writer(&mut state);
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
        self.0.call_writer(&mut state);
        self.0.poke();
    }
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn poke(&self) {
        // If the inbox is full, the reflector is about to look anyway.
        let _ = self.outbox.try_send(Message::Poke);
    }

    fn call_writer(&self, state: &mut State) {
        state.unwritten = true;
        self.work.notify_one();
    }

    /// Hands a complete view on. Without `changed`, only statuses differ from the last one.
    pub fn publish(&self, view: &Store, changed: bool) {
        let (snapshot, contact) = (changed.then(|| view.view()), view.contact());
        let mut state = self.lock();
        if state.identity.name != view.identity.name {
            return;
        }
        let known = state
            .snapshot
            .as_ref()
            .and_then(|known| known.as_ref().ok());
        let is_same = |new: &View| {
            known.is_some_and(|it| {
                it.snapshot == new.snapshot && it.age.listed_at == new.age.listed_at
            })
        };
        let news = snapshot.as_ref().is_some_and(|new| !is_same(new));
        if news {
            state.snapshot = snapshot.map(Ok);
        }
        state.contact = Some(contact);
        self.call_writer(&mut state);
        drop(state);
        if news {
            (self.wake)();
        }
    }

    /// Stops the writes. With a `reason`, the snapshot is withdrawn too.
    pub fn lose_contact(&self, reason: Option<NoView>) {
        let mut state = self.lock();
        (state.contact, state.rejection) = (None, None);
        let failure = reason.map(Err);
        if failure.is_some() && state.snapshot != failure {
            state.snapshot = failure;
            drop(state);
            (self.wake)();
        }
    }

    fn keep_writing(&self, mut writer: Writer, patience: Duration) {
        let mut next = None;
        loop {
            let wait = next.take().map_or(Duration::MAX, Deadline::remaining);
            let woken = self
                .work
                .wait_timeout_while(self.lock(), wait, |state| !state.unwritten);
            let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
            state.unwritten = false;
            if state.stopped {
                return;
            }
            let (Some(contact), Some(outcome)) = (state.contact.clone(), state.outcome.clone())
            else {
                continue;
            };
            if std::mem::take(&mut state.recheck) {
                writer.recheck();
            }
            drop(state);

            let step = writer.step(&contact, &outcome, Deadline::after(patience));
            next = step.next;
            let mut state = self.lock();
            if state
                .contact
                .as_ref()
                .is_some_and(|current| current.client.is(&contact.client))
                && step.rejection.is_some()
            {
                state.rejection = step.rejection;
                self.poke();
            }
            if state.identity.name == contact.identity.name && state.feedback != step.feedback {
                state.feedback = step.feedback;
                drop(state);
                (self.wake)();
            }
        }
    }
}
