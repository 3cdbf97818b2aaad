//! Starts bootunit in a node into which minikube has copied it, at the moment that suits `minikube start`.
//!
//! With Docker, minikube restarts and then stops containerd beneath a running dockerd, overwrites
//! `daemon.json`, and restarts Docker. A pass before that last step would be wasted, and its
//! restart of Docker would fail for want of containerd.

use super::apply::Budget;
use crate::{bake, host::systemctl::Systemd};
use crate::{config::Layout, plan::seen::Seen};
use anyhow::{Context, Result};
use std::{path::Path, time::Duration};

const DOCKER: &str = "docker.service";
const RUNTIMES: [&str; 3] = ["containerd.service", "crio.service", DOCKER];
const REPLAY: &str = "bootunit-replay.service";
const WATCHER: &str = "bootunit-watch.service";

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

    let runtimes = systemd.list(&RUNTIMES.map(str::to_owned))?;
    let starting = runtimes.values().any(|it| it.has_job && !it.is_running());
    if starting && !runtimes.get(DOCKER).is_some_and(Seen::is_running) {
        // The runtime's start is waiting for this process, and will wait for the replay too.
        ask("restart", REPLAY)?;
        ask("start", WATCHER)?;
    }
    Ok(())
}
