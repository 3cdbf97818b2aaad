//! The thread that keeps a view current: it connects, lists, takes events in, and starts over on any fault.

use super::fresh_start::FreshStart;
use super::pace::{after_failure, after_refusal, spread};
use super::store::{Feed, Store};
use super::stream::{Message, News, Stream};
use super::{NoView, shared::Shared};
use crate::config::Settings;
use crate::deadline::Deadline;
use crate::kube::{Client, Error, Kind, Refusals, Result};
use crate::unit::Snapshot;
use std::time::{Duration, Instant};
use std::{collections::BTreeMap, sync::Arc, sync::mpsc::Receiver};

/// A watch from a version in the future, as after a restore of etcd, is silent. Only a list ends that.
const RELIST: Duration = Duration::from_secs(20 * 60);

/// What no watch tells of is looked at after this many `deadline`s, and up to half as many again:
/// the settings, the credentials, the rights that were denied, and the node's own report.
const REVIEW: u32 = 6;

/// A connection that lasted this long ends a run of failures.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// A fault often hits every node at once, and they come back spread over this long.
const RECONNECT_JITTER: Duration = Duration::from_secs(3);

/// Each failure in a row gives the lists another `deadline`, for a busy server or a large set.
const MOST_DEADLINES: u32 = 6;

/// The most events that one snapshot waits for.
const BATCH: usize = 256;

pub struct Reflector {
    settings: Settings,
    shared: Arc<Shared>,
    inbox: Receiver<Message>,
    failures: u32,
    fresh_start: FreshStart,
    refusals: Refusals,
    /// What it last knew, while it has no view.
    last: Option<Arc<Snapshot>>,
}

impl Reflector {
    pub fn new(settings: Settings, shared: Arc<Shared>, inbox: Receiver<Message>) -> Self {
        let fresh_start = FreshStart::of(&shared.lock().identity);
        Self {
            fresh_start,
            settings,
            shared,
            inbox,
            failures: 0,
            refusals: Refusals::default(),
            last: None,
        }
    }

    pub fn run(mut self) {
        while !self.shared.lock().stopped {
            let (mut view, streams) = match self.connect() {
                Ok(connected) => connected,
                Err(error) => {
                    self.recover(error);
                    continue;
                }
            };
            let started = Instant::now();
            let ended = self.follow(&mut view, streams);
            self.last = Some(view.view().snapshot);
            drop(view);
            if started.elapsed() >= STABLE_AFTER {
                self.failures = 0;
            }
            let Err(error) = ended else { continue };
            // One broken watch says little about the server; the next list will tell.
            self.shared.lose_contact(None);
            let (level, jitter) = match self.failures {
                0 => (log::Level::Info, RECONNECT_JITTER.mul_f64(fastrand::f64())),
                _ => (log::Level::Debug, Duration::ZERO),
            };
            log::log!(level, "connecting again: {error}");
            self.failures += 1;
            self.pause(after_failure(self.failures, &error) + jitter);
        }
    }

    fn connect(&mut self) -> Result<(Store, BTreeMap<Feed, Stream>)> {
        self.reload();
        let identity = self.shared.lock().identity.clone();
        let client = Client::for_node(&self.settings, Deadline::after(self.settings.deadline))?;
        let mut view = Store::new(client, identity);
        if let Some(last) = &self.last {
            view.remember(last);
        }
        let mut streams = BTreeMap::new();
        view.retries_denials = !self.refusals.have_lasted();
        self.complete(&mut view, &mut streams)?;
        view.retries_denials = false;
        self.last = None;
        self.shared.lock().recheck = true;
        self.shared.publish(&view, true);
        Ok((view, streams))
    }

    /// Says why there is no view, and pauses before the next attempt.
    fn recover(&mut self, mut error: Error) {
        let pause = if error.is_refusal() {
            // The server is up, so the failures from while it was down say nothing of how long to wait.
            self.failures = 0;
            self.refusals.note();
            after_refusal(self.refusals.age())
        } else {
            self.refusals.end();
            self.failures += 1;
            after_failure(self.failures, &error)
        };
        if !self.refusals.have_lasted() {
            error = error.unconfirmed();
        }
        let reason = NoView::of(&error, &self.settings);
        self.shared.lose_contact(Some(reason));
        self.pause(self.fresh_start.shorten(pause, &error));
    }

    fn reload(&mut self) {
        match self.settings.reload() {
            Ok(settings) => self.settings = settings,
            Err(why) => log::debug!("keeping the earlier settings: {why:#}"),
        }
    }

    fn complete(&mut self, view: &mut Store, streams: &mut BTreeMap<Feed, Stream>) -> Result<()> {
        let patience = self.settings.deadline;
        let deadlines = self.failures.saturating_add(1).min(MOST_DEADLINES);
        for (feed, version) in view.complete(Deadline::after(patience.saturating_mul(deadlines)))? {
            streams.remove(&feed);
            if let Some(version) = version {
                let outbox = self.shared.outbox.clone();
                streams.insert(feed, Stream::start(view, feed, version, outbox)?);
            }
        }
        if !view.has_denials() {
            self.refusals.end();
        }
        Ok(())
    }

    /// Returns `Ok` when it is time to connect afresh, though nothing failed.
    fn follow(&mut self, view: &mut Store, mut streams: BTreeMap<Feed, Stream>) -> Result<()> {
        let relist = Deadline::after(spread(RELIST));
        let mut review = self.next_review();
        while !relist.expired() {
            let first = self.inbox.recv_timeout(relist.min(review).remaining());
            let mut changed = false;
            let mut of_node = false;
            for message in first.into_iter().chain(self.inbox.try_iter().take(BATCH)) {
                let Message::From(feed, news) = message else {
                    continue;
                };
                let Some(feed) = feed.upgrade().map(|feed| *feed) else {
                    continue;
                };
                of_node |= feed == Feed::Node;
                match news {
                    News::Event(event) => changed |= view.update(feed, event)?,
                    News::Silent => changed |= view.set_silent(feed, true),
                    News::Resumed => changed |= view.set_silent(feed, false),
                    News::Ended(error) if error.kind == Kind::Gone => {
                        view.forget(feed);
                        changed = true;
                    }
                    News::Ended(error) => return Err(error),
                }
            }
            let reviewing = review.expired();
            if reviewing {
                review = self.next_review();
                self.reload();
                view.review();
            }
            // kubelet has its certificate by the time that it writes to the Node.
            if (reviewing || of_node) && view.client.is_outdated(&self.settings) {
                return Ok(());
            }
            let mut state = self.shared.lock();
            if state.stopped || state.identity.name != view.identity.name {
                return Ok(());
            }
            if let Some(error) = state.rejection.take() {
                return Err(error);
            }
            state.recheck |= reviewing;
            changed |= reviewing || state.identity != view.identity;
            view.identity.clone_from(&state.identity);
            drop(state);
            if changed {
                self.complete(view, &mut streams)?;
            }
            self.shared.publish(view, changed);
        }
        Ok(())
    }

    fn next_review(&self) -> Deadline {
        let deadline = self.settings.deadline;
        let deadline = deadline.clamp(Duration::from_millis(500), Duration::from_secs(30));
        Deadline::after(spread(deadline * REVIEW))
    }

    /// Sleeps, while emptying the inbox so that ended streams can finish.
    fn pause(&self, span: Duration) {
        let end = Deadline::after(span);
        while !self.shared.lock().stopped && self.inbox.recv_timeout(end.remaining()).is_ok() {}
    }
}
