//! A thread that keeps one feed's watch open, and passes its events on.

use super::store::{Feed, Store};
use crate::deadline::{Deadline, backoff};
use crate::kube::{Client, Error, Event, Kind, Result};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{sync::mpsc::SyncSender, thread};

/// A watch that goes silent goes on from its version, on a new connection, this many times in a
/// row. A server that is only slow would stay so if each node answered its silence with a list.
const RESUMPTIONS: u32 = 3;

/// How long a server may turn a watch away as too busy before that costs a list.
const BUSY: Duration = Duration::from_secs(60);

pub enum Message {
    /// From a [`Stream`]; ignored once that has been dropped.
    From(Weak<Feed>, News),
    /// The informer's shared state has changed.
    StateChanged,
}

pub enum News {
    Event(Event),
    /// The watch has gone silent, and goes on with a new connection.
    Silent,
    /// A watch has run its course since.
    Resumed,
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
        outbox: SyncSender<Message>,
    ) -> Result<Self> {
        let path = feed.path(&view.identity.name);
        let client = view.client.detached();
        let alive = Arc::new(feed);
        let own = client.clone();
        let from = Arc::downgrade(&alive);
        spawn("watch", move || {
            let tell = |news| drop(outbox.send(Message::From(from.clone(), news)));
            let Err(error) = follow(&own, &path, version, &tell);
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
    tell: &dyn Fn(News),
) -> Result<std::convert::Infallible> {
    let mut cut_short = 0;
    let mut silences = 0;
    loop {
        let pass_on = |event| tell(News::Event(event));
        match client.watch(path, &mut version, Deadline::after(BUSY), pass_on) {
            Ok(true) => {
                if silences > 0 {
                    tell(News::Resumed);
                }
                cut_short = 0;
                silences = 0;
            }
            Ok(false) => {
                // A server that shuts down ends every node's watch at once.
                cut_short += 1;
                let first = Duration::from_millis(800);
                thread::sleep(backoff(cut_short, first, Duration::from_secs(10)));
            }
            Err(error) if error.kind == Kind::Silent && silences < RESUMPTIONS => {
                silences += 1;
                tell(News::Silent);
                log::info!("the watch of {path} went silent; going on with a new connection");
            }
            Err(error) => return Err(error),
        }
    }
}
