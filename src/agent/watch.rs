//! `watch`: runs a pass whenever the cluster, a local Unit, a laid file or a service changes.
//!
//! systemd's signals tell of the services. Files are polled, by `stat` alone: that needs no inotify
//! watch for each directory, and it sees what inotify misses, such as mounts and files under an overlay.

use super::addresses::Addresses;
use super::boots;
use super::checks::Checker;
use super::downloads::Downloader;
use super::joining::Joining;
use super::metrics::Metrics;
use super::pass::{self, Done};
use super::sources::Input;
use crate::cluster::Informer;
use crate::config::Settings;
use crate::deadline::{Deadline, backoff};
use crate::host::command::wait_for_input;
use crate::host::files::stamp::Stamp;
use crate::host::files::tree::Tree;
use crate::host::{Host, facts};
use crate::plan::revisions::desired::Trigger;
use crate::state::signs::{Sign, Symptom, Vital};
use crate::state::time::Moment;
use crate::store::local::unit_files;
use crate::store::node::{BOOT, lock};
use crate::unit::{Report, UnitName, titled};
use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

/// The pause between polls grows by this for each path, which keeps their cost a fixed share of a core.
const PAUSE_PER_PATH: Duration = Duration::from_millis(10);

/// How long the network has to give an interface its address.
const SETTLING: Duration = Duration::from_secs(10);

/// How long a stop waits for the last report.
const SIGN_OFF: Duration = Duration::from_secs(3);

/// A service that keeps changing causes passes no more often than this.
const BETWEEN_SIGNALS: Duration = Duration::from_millis(100);

struct Watcher {
    settings: Settings,
    host: Host,
    /// A byte that is written to the first ends the wait on the second.
    alarm: (Arc<UnixStream>, UnixStream),
    informer: Option<Informer>,
    joining: Joining,
    checker: Checker,
    downloader: Downloader,
    metrics: Metrics,
    /// The last pass left a count of boots that a clean shutdown clears.
    has_suspects: bool,
    /// The API server has been silent on a new connection, and has yet to answer again.
    was_lost: bool,
    settling: Deadline,
    /// Passes in a row that ended with something failed.
    failures: u32,
    /// What has been logged, by what it is about.
    said: BTreeMap<String, String>,
    hostname: String,
    addresses: Addresses,
    inputs: Stamp,
    outputs: Stamp,
    followed: Vec<UnitName>,
}

pub fn watch(settings: Settings) -> Result<()> {
    crate::sys::share_one_heap();
    let hangup = Arc::new(AtomicBool::new(false));
    let stop = Arc::new(AtomicBool::new(false));
    let handle_signals = || -> io::Result<_> {
        let (ring, hear) = UnixStream::pair()?;
        ring.set_nonblocking(true).and(hear.set_nonblocking(true))?;
        for (signal, flag) in [(SIGHUP, &hangup), (SIGINT, &stop), (SIGTERM, &stop)] {
            signal_hook::flag::register(signal, flag.clone())?;
            signal_hook::low_level::pipe::register(signal, ring.try_clone()?)?;
        }
        Ok((Arc::new(ring), hear))
    };
    let alarm = handle_signals().context("cannot handle signals")?;
    let mut watcher = Watcher {
        host: Host::new(&settings.layout),
        downloader: Downloader::new(waker(&alarm.0), &settings.layout),
        settings,
        checker: Checker::new(waker(&alarm.0)),
        metrics: Metrics::new(),
        has_suspects: true,
        was_lost: false,
        alarm,
        informer: None,
        joining: Joining::No,
        settling: Deadline::after(SETTLING),
        failures: 0,
        said: BTreeMap::new(),
        hostname: String::new(),
        addresses: Addresses::default(),
        inputs: Stamp::default(),
        outputs: Stamp::default(),
        followed: Vec::new(),
    };
    while !stop.load(Ordering::SeqCst) {
        let passed = watcher.pass(hangup.swap(false, Ordering::SeqCst));
        let pause = passed.unwrap_or_else(|error| {
            log::error!("{error:#}");
            watcher.followed.clear();
            watcher.failed()
        });
        watcher.wait(Deadline::after(pause));
    }
    watcher.sign_off();
    if watcher.has_suspects && watcher.host.systemd.is_some() {
        let noted = boots::note_end(&watcher.settings, &mut watcher.host);
        noted.unwrap_or_else(|error| log::warn!("{error:#}"));
    }
    Ok(())
}

/// What other threads call to end the wait for the next pass.
fn waker(ring: &Arc<UnixStream>) -> Arc<dyn Fn() + Send + Sync> {
    let ring = ring.clone();
    Arc::new(move || drop((&*ring).write(b"!")))
}

impl Watcher {
    /// Runs a pass, and returns how long the next may wait if nothing changes.
    fn pass(&mut self, hangup: bool) -> Result<Duration> {
        if hangup || self.inputs.paths.is_empty() || self.inputs.changed_and_settled() {
            self.read_inputs();
        }
        if hangup {
            self.downloader.hurry();
        }
        self.hostname = facts::hostname(&self.settings.layout);
        self.is_subscribed();
        // The pass gets its whole deadline, however long another one had the lock.
        let held = lock(&self.settings, Deadline::after(self.settings.deadline))?;
        let settled = self.settling.expired();
        let trigger = Trigger::Watch { hangup, settled };
        let informer = self.informer.as_ref();
        let input = Input {
            cluster: self.joining.admit(informer.and_then(Informer::view)),
            feedback: informer.map(Informer::feedback).unwrap_or_default(),
            checks: self.checker.results(),
            download_failures: self.downloader.failures(),
            ..Input::offline(trigger, Deadline::after(self.settings.deadline))
        };
        let done = pass::run(&self.settings, &mut self.host, &input, held)?;

        let tree = Tree::new(&self.host.layout);
        let laid = done.state.ledger.files.keys().map(|path| tree.outer(path));
        // Another process's pass would change the boot's record.
        let record = self.host.layout.run_dir().join(BOOT);
        self.outputs = Stamp::of(laid.chain([record]).collect());
        let boot = &done.state.boot;
        let vital = boot.signs.services().map(|(name, ..)| name);
        self.followed = boot.services.keys().chain(vital).cloned().collect();
        self.has_suspects = !done.state.cache.suspects.is_empty();
        self.checker
            .run(done.state.due_checks(), &done.state, &self.settings);
        self.downloader.run(&done.downloads, &self.settings);
        // That may have been a proxy's drop-in.
        if done.has_written {
            self.downloader.hurry();
        }
        self.say(&done.outcome.report, &done.reading.notes);
        self.metrics
            .take_in(&done.outcome.report, boot, self.settings.names_cluster());
        self.write_metrics();
        let pause = self.pause(&done);
        if done.reading.is_behind {
            log::info!("listing again: another pass has seen the cluster more recently");
        }
        match done.state.boot.signs.vital(Sign::Contact) {
            Vital::InDoubt {
                symptom: Symptom::Down,
                ..
            } => self.was_lost = true,
            // The old informer may be deep in its pauses, now that the way is free again.
            Vital::Holds { .. } if std::mem::take(&mut self.was_lost) => self.informer = None,
            _ => {}
        }
        // A new informer lists anew, on a new connection.
        if (self.informer.is_none() || done.reading.is_behind) && self.settings.has_cluster() {
            let identity = done.reading.identity.clone();
            let wake = waker(&self.alarm.0);
            self.informer = Some(Informer::start(self.settings.clone(), identity, wake)?);
        }
        if let Some(informer) = &self.informer {
            informer.set_identity(&done.reading.identity);
            informer.submit(done.outcome);
        }
        self.addresses = done.reading.addresses;
        Ok(pause)
    }

    fn write_metrics(&mut self) {
        let view = self.informer.as_ref().and_then(Informer::view);
        let is_in_touch = matches!(view, Some(Ok(_)));
        if let Err(error) = self.metrics.write(&self.settings.layout, is_in_touch) {
            log::debug!("{error:#}");
        }
    }

    /// Tells the cluster that no edit arrives here any more, unless the node is shutting down.
    fn sign_off(&mut self) {
        let deadline = Deadline::after(SIGN_OFF);
        let progress = self.host.systemd(deadline).map(|it| it.boot_progress());
        if progress.is_none_or(|it| it.is_ok_and(|it| !it.is_stopping))
            && let Some(informer) = &self.informer
        {
            informer.sign_off(deadline);
        }
    }

    /// Connects to systemd if that has to be done, and says whether its signals arrive.
    fn is_subscribed(&mut self) -> bool {
        let systemd = self.host.systemd(Deadline::after(SECOND));
        systemd.is_some_and(|systemd| systemd.subscribe())
    }

    /// Stamps the config and the local Units before they are read, so that no edit slips between.
    fn read_inputs(&mut self) {
        let dirs = self.settings.layout.units_dirs();
        let listings = dirs.iter().filter_map(|dir| unit_files(dir).ok());
        let mut files: Vec<_> = listings.flatten().collect();
        files.push(self.settings.config_file.clone());
        files.push(self.settings.layout.config_fragments_dir());
        files.extend(self.settings.layout.config_fragments());
        let links = files.iter().filter(|file| file.is_symlink());
        let behind_links = links.filter_map(|link| link.canonicalize().ok());
        self.inputs = Stamp::of(behind_links.chain(files.clone()).chain(dirs).collect());
        match self.settings.reload() {
            Ok(settings) if settings != self.settings => {
                self.settings = settings;
                self.informer = None;
            }
            Ok(_) => {}
            Err(error) => log::error!("keeping the settings as they were: {error:#}"),
        }
    }

    fn failed(&mut self) -> Duration {
        self.failures += 1;
        backoff(self.failures, 2 * SECOND, 60 * SECOND)
    }

    fn pause(&mut self, done: &Done) -> Duration {
        let report = &done.outcome.report;
        let boot = &done.state.boot;
        let until = |at: Moment| {
            let left = Duration::from(at.since(facts::now())) + Duration::from_millis(1);
            left.max(BETWEEN_SIGNALS)
        };
        let mut pauses = vec![60 * self.tick()];
        pauses.extend(done.wake_at.map(until));
        pauses.extend(self.joining.remaining());
        pauses.extend((!done.state.attempts.postponed.is_empty()).then_some(SECOND / 20));
        // Nothing tells of the closing of a file.
        pauses.extend((!boot.open_files().is_empty()).then_some(self.tick()));
        // A change made between the pass and the stamp would otherwise go unseen.
        pauses.extend(done.has_written.then_some(SECOND));
        if !self.settling.expired() && done.reading.addresses.lack_any() {
            pauses.push(self.settling.remaining());
        }
        if report.failed() || done.state.boot.is_behind() {
            pauses.push(self.failed());
        } else {
            self.failures = 0;
        }
        pauses.into_iter().min().unwrap_or(SECOND)
    }

    fn tick(&self) -> Duration {
        SECOND.max(PAUSE_PER_PATH * (self.inputs.paths.len() + self.outputs.paths.len()) as u32)
    }

    /// Returns when there is cause for a pass, at `next` at the latest.
    fn wait(&mut self, next: Deadline) {
        let rested = Deadline::after(BETWEEN_SIGNALS);
        let was_subscribed = self.is_subscribed();
        let mut has_released = false;
        while !self.is_woken(next.min(self.metrics.due).within(self.tick()), rested) {
            if !has_released || self.metrics.due.expired() {
                crate::sys::release_free_memory();
                has_released = true;
            }
            if self.metrics.due.expired() {
                self.write_metrics();
            }
            if self.inputs.changed_and_settled() {
                return self.read_inputs();
            }
            if next.expired()
                || self.outputs.changed()
                || facts::hostname(&self.settings.layout) != self.hostname
                || self.addresses.have_changed()
                || self.is_subscribed() != was_subscribed
            {
                return;
            }
        }
    }

    /// Waits until `end` for the alarm, and for news of a followed systemd unit, which counts from `rested` on.
    fn is_woken(&mut self, end: Deadline, rested: Deadline) -> bool {
        loop {
            let mut fds = vec![self.alarm.1.as_fd()];
            let mut has_news = false;
            if let Some(systemd) = &mut self.host.systemd {
                let was_connected = systemd.fd().is_some();
                systemd.listen(Deadline::after(Duration::ZERO), |_| false);
                // With the connection, signals may have been lost.
                has_news =
                    was_connected != systemd.fd().is_some() || systemd.has_news_of(&self.followed);
                fds.extend(systemd.fd().filter(|_| !has_news));
            }
            let has_input = wait_for_input(&fds, if has_news { rested } else { end });
            if (&self.alarm.1).read(&mut [0; 256]).is_ok() || has_news {
                return true;
            } else if !has_input || end.expired() {
                return false;
            }
        }
    }

    /// Logs what is new.
    fn say(&mut self, report: &Report, notes: &[String]) {
        let earlier = std::mem::take(&mut self.said);
        let mut say = |level, about: &str, line: &str| {
            if earlier.get(about).is_none_or(|said| said != line) {
                log::log!(level, "{line}");
            }
            self.said.insert(about.to_owned(), line.to_owned());
        };
        for unit in &report.units {
            let level = if unit.phase.is_failure() {
                log::Level::Warn
            } else {
                log::Level::Info
            };
            let line = format!(
                "{}: {:?}: {}",
                titled(&unit.name, unit.generation),
                unit.phase,
                unit.message
            );
            say(level, &unit.name, line.trim_end_matches([':', ' ']));
        }
        if let Some(error) = &report.source_error {
            let line = format!("not following the API server: {error}");
            say(report.source_error_level(), &line, &line);
        }
        for line in report.errors.iter().chain(&report.warnings).chain(notes) {
            say(log::Level::Warn, line, line);
        }
    }
}
