//! `watch`: runs a pass whenever the cluster, a local Unit, a laid file or a service changes.
//!
//! The node is polled, by `stat` alone. That needs no inotify watch for each directory, and it
//! sees what inotify misses: mounts, and files under an overlay.

use super::{
    cluster::Informer,
    node::{self, BOOT},
    pass::{self, Done, Input},
};
use crate::{
    config::Settings,
    deadline::{Deadline, backoff},
    host::{facts, stamp::Stamp, systemctl::Systemd, tree::Tree},
    plan::{Moment, service::State},
    store::local::unit_files,
    unit::{Phase, Report},
};
use anyhow::{Context, Result};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, mpsc},
    time::Duration,
};

const SECOND: Duration = Duration::from_secs(1);

/// The pause between polls grows by this for each path, which keeps their cost a fixed share of a core.
const PAUSE_PER_PATH: Duration = Duration::from_millis(8);

/// A rolled-back revision is tried again only after this long, so that the boot runs on the good one.
const RETRIAL_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Changed,
    Hangup,
    Terminate,
}

struct Watcher {
    settings: Settings,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    informer: Option<Informer>,
    retrial: Deadline,
    /// Passes in a row that ended with something failed.
    failures: u32,
    /// What has been logged, by what it is about.
    said: BTreeMap<String, String>,
    hostname: String,
    inputs: Stamp,
    outputs: Stamp,
}

pub fn watch(settings: Settings) -> Result<()> {
    let events = mpsc::channel();
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM]).context("cannot handle signals")?;
    let sender = events.0.clone();
    let forward = move || {
        signals.forever().try_for_each(|signal| {
            sender.send(if signal == SIGHUP {
                Event::Hangup
            } else {
                Event::Terminate
            })
        })
    };
    std::thread::Builder::new()
        .stack_size(64 << 10)
        .spawn(forward)
        .context("cannot start a thread")?;
    let mut watcher = Watcher {
        settings,
        events,
        informer: None,
        retrial: Deadline::after(RETRIAL_AFTER),
        failures: 0,
        said: BTreeMap::new(),
        hostname: String::new(),
        inputs: Stamp::default(),
        outputs: Stamp::default(),
    };
    let mut event = Event::Changed;
    while event != Event::Terminate {
        let pause = watcher
            .pass(event == Event::Hangup)
            .unwrap_or_else(|error| {
                log::error!("{error:#}");
                watcher.failed()
            });
        event = watcher.wait(Deadline::after(pause));
    }
    Ok(())
}

impl Watcher {
    /// Runs a pass, and returns how long the next may wait if nothing changes.
    fn pass(&mut self, hangup: bool) -> Result<Duration> {
        if hangup || self.inputs.paths.is_empty() || self.inputs.changed_and_settled() {
            self.read_inputs();
        }
        self.hostname = facts::hostname(&self.settings.layout);
        // The pass gets its whole deadline, however long another one had the lock.
        let lock = node::lock(&self.settings, Deadline::after(self.settings.deadline))?;
        let input = Input {
            cluster: self.informer.as_ref().and_then(Informer::snapshot),
            feedback: self
                .informer
                .as_ref()
                .map(Informer::feedback)
                .unwrap_or_default(),
            retry_until: if hangup { Moment::MAX } else { facts::now() },
            retry_rejected: self.retrial.expired(),
            ..Input::offline(Deadline::after(self.settings.deadline))
        };
        let done = pass::run(&self.settings, &input, lock)?;
        self.outputs = Stamp::of(self.outputs_of(&done));
        self.say(&done.outcome.report, &done.notes);
        let pause = self.pause(&done);
        if self.informer.is_none() && self.settings.has_cluster() {
            let sender = self.events.0.clone();
            let wake = Arc::new(move || sender.send(Event::Changed).unwrap_or_default());
            self.informer = Some(Informer::start(
                self.settings.clone(),
                done.identity.clone(),
                wake,
            )?);
        }
        if let Some(informer) = &self.informer {
            informer.set_identity(&done.identity);
            informer.submit(done.outcome);
        }
        Ok(pause)
    }

    /// Stamps the config and the local Units before they are read, so that no edit slips between.
    fn read_inputs(&mut self) {
        let layout = &self.settings.layout;
        let dirs = layout.units_dirs();
        let files = dirs
            .iter()
            .flat_map(|dir| unit_files(dir).unwrap_or_default());
        let files: Vec<_> = files.chain([self.settings.config_file.clone()]).collect();
        let behind_links = files
            .iter()
            .filter(|file| file.is_symlink())
            .filter_map(|file| file.canonicalize().ok());
        self.inputs = Stamp::of(behind_links.chain(files.clone()).chain(dirs).collect());
        match self.settings.reload() {
            Ok(settings) if settings != self.settings => {
                (self.settings, self.informer) = (settings, None)
            }
            Ok(_) => {}
            Err(error) => log::error!("keeping the settings as they were: {error:#}"),
        }
    }

    /// The files that were laid, each service's run, and the record that another pass would change.
    fn outputs_of(&self, done: &Done) -> Vec<PathBuf> {
        let layout = &self.settings.layout;
        let tree = Tree::new(layout);
        let systemd = Systemd::of(layout, self.retrial);
        let runs = done
            .boot
            .services
            .keys()
            .filter_map(|name| Some(systemd?.invocation_link(name.as_str())));
        done.paths
            .iter()
            .map(|path| tree.outer(path))
            .chain(runs)
            .chain([layout.run_dir().join(BOOT)])
            .collect()
    }

    fn failed(&mut self) -> Duration {
        self.failures += 1;
        backoff(self.failures, 2 * SECOND, 60 * SECOND)
    }

    fn pause(&mut self, done: &Done) -> Duration {
        let (now, report) = (facts::now(), &done.outcome.report);
        let until =
            |at: Moment| Duration::from_micros(at.saturating_sub(now) + 1000).max(SECOND / 20);
        let mut pauses = vec![60 * self.tick()];
        let systemd = Systemd::of(&self.settings.layout, self.retrial);
        for (name, service) in &done.boot.services {
            let run = || systemd?.invocation(name.as_str());
            pauses.extend(
                service
                    .retry_at()
                    .map(until)
                    .map(|pause| pause.max(SECOND / 2)),
            );
            pauses.extend(match &service.state {
                State::Queued(queued) => Some(
                    (Duration::from_micros(now.saturating_sub(queued.at)) / 4)
                        .clamp(SECOND / 20, SECOND),
                ),
                State::Stopping => Some(SECOND / 2),
                State::Expected => Some(2 * SECOND),
                State::Up {
                    calm_at: Some(at), ..
                } => Some(until(*at).max(SECOND / 4)),
                // A run that dies as it starts slips between two stamps.
                State::Up { .. } if service.restarts_at_crash.is_some() => Some(2 * SECOND),
                // Timers, sockets and aliases have no run to stamp.
                State::Up { .. } if run().is_none() => Some(20 * SECOND),
                _ => None,
            });
        }
        // A change made between the pass and the stamp would otherwise go unseen.
        pauses.extend(done.touched.then_some(SECOND));
        pauses.extend(
            (!self.retrial.expired()
                && report
                    .units
                    .iter()
                    .any(|unit| unit.phase == Phase::RolledBack))
            .then(|| self.retrial.remaining()),
        );
        if report.failed() || done.boot.is_behind() {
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
    fn wait(&mut self, next: Deadline) -> Event {
        loop {
            if let Ok(first) = self
                .events
                .1
                .recv_timeout(next.remaining().min(self.tick()))
            {
                return self.events.1.try_iter().fold(first, Event::max);
            }
            if self.inputs.changed_and_settled() {
                self.read_inputs();
                return Event::Changed;
            }
            if next.expired()
                || self.outputs.changed()
                || facts::hostname(&self.settings.layout) != self.hostname
            {
                return Event::Changed;
            }
        }
    }

    /// Logs what is new.
    fn say(&mut self, report: &Report, notes: &[String]) {
        let mut lines = Vec::new();
        for unit in &report.units {
            let level = if unit.phase.is_failure() {
                log::Level::Warn
            } else {
                log::Level::Info
            };
            let line = format!("Unit {}: {:?}: {}", unit.name, unit.phase, unit.message);
            lines.push((
                level,
                unit.name.clone(),
                line.trim_end_matches([':', ' ']).to_owned(),
            ));
        }
        let source = report.source_error.iter();
        let source = source.map(|error| format!("not following the API server: {error}"));
        let level = report.source_error_level();
        lines.extend(source.map(|line| (level, line.clone(), line)));
        let warnings = report.errors.iter().chain(&report.warnings).chain(notes);
        lines.extend(warnings.map(|line| (log::Level::Warn, line.clone(), line.clone())));
        for (level, _, line) in lines
            .iter()
            .filter(|(_, about, line)| self.said.get(about) != Some(line))
        {
            log::log!(*level, "{line}");
        }
        self.said = lines
            .into_iter()
            .map(|(_, about, line)| (about, line))
            .collect();
    }
}
