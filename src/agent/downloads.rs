//! Fetches the files that a pass has called for, each in a thread of its own and without the lock.

use crate::config::{Layout, Settings};
use crate::deadline::{Deadline, backoff};
use crate::host::command_line::CommandLine;
use crate::kube::web;
use crate::store::downloads;
use crate::unit::{Download, WATCHER};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// A server has this many `deadline`s to answer, and as long for each further [`STRIDE`] bytes.
const PATIENCE: u32 = 3;
const STRIDE: usize = 64 << 10;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// The watcher's unit, as it was when `watch` began.
static AT_START: OnceLock<CommandLine> = OnceLock::new();

/// Why each download has failed, by [`Download::id`].
pub type Failures = BTreeMap<String, String>;

/// `watch`'s downloads, which are tried until they succeed or are no longer wanted.
pub struct Downloader {
    /// A thread stops when its sender is dropped.
    runs: BTreeMap<Download, (Sender<()>, JoinHandle<()>)>,
    failures: Arc<Mutex<Failures>>,
    /// Called when a try has ended.
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Downloader {
    pub fn new(wake: Arc<dyn Fn() + Send + Sync>, layout: &Layout) -> Self {
        AT_START.get_or_init(|| CommandLine::of(layout, WATCHER));
        let (runs, failures) = Default::default();
        Self {
            runs,
            failures,
            wake,
        }
    }

    /// Starts those of `wanted` that aren't running, and stops all others.
    pub fn run(&mut self, wanted: &BTreeSet<Download>, settings: &Settings) {
        self.runs
            .retain(|it, (_, thread)| wanted.contains(it) && !thread.is_finished());
        for download in wanted {
            if self.runs.contains_key(download) {
                continue;
            }
            let (sender, signals) = channel();
            let theirs = download.clone();
            let settings = settings.clone();
            let failures = self.failures.clone();
            let wake = self.wake.clone();
            let keep_trying = move || {
                for tries in 1.. {
                    let Err(error) = fetch(&theirs, &settings, &signals) else {
                        return wake();
                    };
                    if signals.try_recv() == Err(TryRecvError::Disconnected) {
                        return;
                    }
                    let mut failures = failures.lock().unwrap_or_else(PoisonError::into_inner);
                    failures.insert(theirs.id(), format!("{error:#}"));
                    drop(failures);
                    wake();
                    let pause = backoff(tries, FIRST_PAUSE, LONGEST_PAUSE);
                    if signals.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                        return;
                    }
                }
            };
            match thread::Builder::new().spawn(keep_trying) {
                Ok(thread) => drop(self.runs.insert(download.clone(), (sender, thread))),
                Err(error) => log::warn!("cannot start a thread for a download: {error}"),
            }
        }
    }

    /// Ends every pause between tries.
    pub fn hurry(&self) {
        for (sender, _) in self.runs.values() {
            let _ = sender.send(());
        }
    }

    pub fn failures(&self) -> Failures {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        failures.retain(|id, _| self.runs.keys().any(|it| it.id() == *id));
        failures.clone()
    }
}

/// Tries each once, one after the other.
pub fn fetch_all(wanted: &BTreeSet<Download>, settings: &Settings) -> Failures {
    let (_sender, signals) = channel();
    let failure = |it: &Download| {
        Some((
            it.id(),
            format!("{:#}", fetch(it, settings, &signals).err()?),
        ))
    };
    wanted.iter().filter_map(failure).collect()
}

/// The watcher's environment as its unit's files give it now, since it can't restart itself for a
/// drop-in that a Unit lays. A variable that they never had is this process's own.
fn environment(layout: &Layout) -> impl Fn(&str) -> Option<String> {
    let now = CommandLine::of(layout, WATCHER);
    move |name| match now.variable(name) {
        Some(value) => Some(value.to_owned()),
        None if AT_START.get().is_some_and(|it| it.variable(name).is_some()) => None,
        None => std::env::var(name).ok(),
    }
}

fn fetch(download: &Download, settings: &Settings, signals: &Receiver<()>) -> Result<()> {
    if downloads::find(settings, &download.sha256).is_some() {
        return Ok(());
    }
    log::info!("downloading {download}");
    let patience = settings.deadline.saturating_mul(PATIENCE);
    let body = web::get(&download.url, patience, environment(&settings.layout))?;
    let length = body.content_length();
    let paced = Paced {
        body: body.into_reader(),
        signals,
        patience,
        due: (Deadline::after(patience), STRIDE),
    };
    downloads::keep(settings, &download.sha256, paced, length)
}

/// Ends a reply that only drips, or that is no longer wanted.
struct Paced<'a, R> {
    body: R,
    signals: &'a Receiver<()>,
    patience: Duration,
    /// By when how many more bytes have to come.
    due: (Deadline, usize),
}

impl<R: Read> Read for Paced<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.signals.try_recv() == Err(TryRecvError::Disconnected) {
            return Err(io::Error::other("it is no longer wanted"));
        }
        let cut_off = |error| io::Error::other(format!("the reply was cut off: {error}"));
        let (length, (end, owed)) = (self.body.read(buffer).map_err(cut_off)?, self.due);
        self.due = match owed.checked_sub(length) {
            Some(1..) if length > 0 && end.expired() => {
                return Err(io::Error::other("the reply has stalled"));
            }
            Some(owed @ 1..) => (end, owed),
            _ => (Deadline::after(self.patience), STRIDE),
        };
        Ok(length)
    }
}
