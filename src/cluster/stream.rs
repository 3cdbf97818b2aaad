//! A thread that keeps one feed's watch open, and passes its events on.

use super::pace::spread;
use super::store::{Feed, Store};
use crate::deadline::backoff;
use crate::kube::{Client, Error, Event, Kind, Result};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{sync::mpsc::SyncSender, thread};

/// A watch lasts for this many `deadline`s, and up to half as long again. That is how long a dead
/// connection can go unnoticed, and with the default it is below any load balancer's idle limit.
const LIFETIME: u32 = 6;

pub enum Message {
    /// From a [`Stream`]; ignored once that has been dropped.
    From(Weak<Feed>, News),
    /// The informer's shared state has changed.
    StateChanged,
}

pub enum News {
    Event(Event),
    /// One watch ran its course, and the next follows.
    Renewed,
    Ended(Error),
}

/// Dropping it ends the thread.
pub struct Stream {
    client: Client,
    _alive: Arc<Feed>,
}

impl Stream {
    pub fn start(
        view: &Store,
        feed: Feed,
        version: String,
        patience: Duration,
        outbox: SyncSender<Message>,
    ) -> Result<Self> {
        let path = feed.path(&view.identity.name);
        let (client, alive) = (view.client.detached(), Arc::new(feed));
        let (own, from) = (client.clone(), Arc::downgrade(&alive));
        spawn("watch", move || {
            let tell = |news| drop(outbox.send(Message::From(from.clone(), news)));
            let Err(error) = follow(&own, &path, version, patience, &tell);
            if error.kind == Kind::Gone {
                // A compaction expires every node's version at the same moment.
                thread::sleep(Duration::from_millis(fastrand::u64(100..600)));
            }
            tell(News::Ended(error));
        })
        .map_err(|why| Error::new(Kind::Limit, format!("cannot start a thread: {why}")))?;
        Ok(Self {
            client,
            _alive: alive,
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.client.hang_up();
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(work)?;
    Ok(())
}

fn follow(
    client: &Client,
    path: &str,
    mut version: String,
    patience: Duration,
    tell: &dyn Fn(News),
) -> Result<std::convert::Infallible> {
    let patience = patience.clamp(Duration::from_millis(500), Duration::from_secs(30));
    let mut cut_short = 0;
    loop {
        let (started, lasting) = (Instant::now(), spread(patience * LIFETIME));
        let pass_on = |event| tell(News::Event(event));
        client.watch(path, &mut version, lasting, patience, pass_on)?;
        if started.elapsed().as_secs() + 1 < lasting.as_secs() {
            // A server that shuts down ends every node's watch at once.
            cut_short += 1;
            thread::sleep(backoff(cut_short, Duration::from_millis(800), patience));
        } else {
            cut_short = 0;
            tell(News::Renewed);
        }
    }
}
