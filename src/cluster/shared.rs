//! The state that the informer, its reflector and its writer share.

use super::store::{Contact, Store, View};
use super::{Feedback, Identity, NoView, Outcome, stream::Message, writer::Writer};
use crate::deadline::Deadline;
use crate::kube::Error;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc::SyncSender};
use std::time::Duration;

/// Tells the owner of the informer that there is something new to look at.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Shared {
    state: Mutex<State>,
    /// Signals `State::unwritten`.
    work: Condvar,
    wake: Wake,
    /// Reaches the reflector.
    pub outbox: SyncSender<Message>,
}

pub struct State {
    pub identity: Identity,
    pub stopped: bool,
    /// The writer has to compare its report with the server's, which others may have changed.
    pub recheck: bool,
    /// The server rejected the writer's credentials, which an open watch doesn't notice.
    pub rejection: Option<Error>,
    pub snapshot: Option<Result<View, NoView>>,
    pub contact: Option<Contact>,
    pub outcome: Option<Arc<Outcome>>,
    pub feedback: Feedback,
    /// The contact or the outcome has changed since the writer last looked.
    unwritten: bool,
}

impl Shared {
    pub fn new(identity: Identity, wake: Wake, outbox: SyncSender<Message>) -> Self {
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
        Self {
            state,
            work: Condvar::new(),
            wake,
            outbox,
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn notify_reflector(&self) {
        // If the inbox is full, the reflector is about to look anyway.
        let _ = self.outbox.try_send(Message::StateChanged);
    }

    pub fn notify_writer(&self, state: &mut State) {
        state.unwritten = true;
        self.work.notify_one();
    }

    /// Gives a complete view to the pass and the writer. Without `changed`, only statuses differ from the last one.
    pub fn publish(&self, view: &Store, changed: bool) {
        let snapshot = changed.then(|| view.view());
        let contact = view.contact();
        let mut state = self.lock();
        if state.identity.name != view.identity.name {
            return;
        }
        let is_known =
            |new: &View| matches!(&state.snapshot, Some(Ok(known)) if new.repeats(known));
        let news = snapshot.as_ref().is_some_and(|new| !is_known(new));
        if news {
            state.snapshot = snapshot.map(Ok);
        }
        state.contact = Some(contact);
        self.notify_writer(&mut state);
        drop(state);
        if news {
            (self.wake)();
        }
    }

    /// Stops the writes, and forgets whether the Node is ready. With a `reason`, the snapshot is
    /// withdrawn too.
    pub fn lose_contact(&self, reason: Option<NoView>) {
        let mut state = self.lock();
        state.contact = None;
        state.rejection = None;
        let news = match (reason, &mut state.snapshot) {
            (Some(reason), known) => known.replace(Err(reason.clone())) != Some(Err(reason)),
            (None, Some(Ok(view))) => view.node_ready.take().is_some(),
            (None, _) => false,
        };
        if news {
            drop(state);
            (self.wake)();
        }
    }

    pub fn keep_writing(&self, mut writer: Writer, patience: Duration) {
        let mut next = None;
        loop {
            let wait = next.take().map_or(Duration::MAX, Deadline::remaining);
            let idle = |state: &mut State| !state.unwritten;
            let woken = self.work.wait_timeout_while(self.lock(), wait, idle);
            let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
            state.unwritten = false;
            if state.stopped {
                return;
            }
            let Some((contact, outcome)) = state.contact.clone().zip(state.outcome.clone()) else {
                continue;
            };
            if std::mem::take(&mut state.recheck) {
                writer.reporter.recheck();
            }
            drop(state);

            let round = writer.step(&contact, &outcome, Deadline::after(patience));
            next = round.next;
            let mut state = self.lock();
            let is_current = |known: &Contact| known.client.is(&contact.client);
            if round.rejection.is_some() && state.contact.as_ref().is_some_and(is_current) {
                state.rejection = round.rejection;
                self.notify_reflector();
            }
            if state.identity.name == contact.identity.name && state.feedback != round.feedback {
                state.feedback = round.feedback;
                drop(state);
                (self.wake)();
            }
        }
    }
}
