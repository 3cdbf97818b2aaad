//! Starts bootunit in a node into which minikube has copied it, at the moment that suits `minikube start`.
//!
//! With Docker, minikube restarts and then stops containerd beneath a running dockerd, overwrites
//! `daemon.json`, and restarts Docker. A pass before that last step would be wasted, and its
//! restart of Docker would fail for want of containerd.

use super::{apply::Budget, control::WATCHER};
use crate::{bake, host::systemctl::Systemd};
use crate::{config::Layout, plan::seen::Seen};
use anyhow::{Context, Result};
use std::{path::Path, time::Duration};

const DOCKER: &str = "docker.service";
const RUNTIMES: [&str; 3] = ["containerd.service", "crio.service", DOCKER];
const REPLAY: &str = "bootunit-replay.service";

pub fn take_over(layout: &Layout, deadline: Duration) -> Result<()> {
    let systemd = Systemd::of(layout, Budget::start(deadline).work)
        .context("this command is only for bootunit-minikube.service")?;
    let ask = |verb: &str, unit: &str| {
        let output = systemd.call(verb, &["--no-block"], &[unit])?;
        output
            .checked(&format!("systemctl {verb} {unit}"))
            .map(drop)
    };
    bake::take_over(Path::new("/"), || ask("try-restart", WATCHER))?;

    let names = RUNTIMES
        .iter()
        .chain([&REPLAY])
        .map(|name| name.to_string());
    let seen = systemd.list(&names.collect::<Vec<_>>())?;
    let is = |name: &str, test: fn(&Seen) -> bool| seen.get(name).is_some_and(test);
    let starting = |name: &&str| is(name, |it| it.has_job && !it.is_running());
    if RUNTIMES.iter().any(starting) && !is(DOCKER, Seen::is_running) {
        // The runtime's start is waiting for this process, and will wait for the replay too. A
        // replay that is under way may be what restarts the runtime, and must not be cut short.
        if !is(REPLAY, |it| it.has_job) {
            ask("restart", REPLAY)?;
        }
        ask("start", WATCHER)?;
    }
    Ok(())
}
