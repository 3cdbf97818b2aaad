//! Starts bootunit in a node into which minikube has copied it, at the moment that suits `minikube start`.
//!
//! With Docker, minikube restarts and then stops containerd beneath a running dockerd, overwrites
//! `daemon.json`, and restarts Docker. A pass before that last step would be wasted, and its
//! restart of Docker would fail for want of containerd.

use super::apply::Budget;
use crate::bake;
use crate::config::Layout;
use crate::host::systemd::Systemd;
use crate::state::systemd::UnitProperties;
use crate::unit::WATCHER;
use anyhow::{Context, Result};
use std::path::Path;
use std::time::Duration;

const DOCKER: &str = "docker.service";
const REPLAY: &str = "bootunit-replay.service";

pub fn take_over(layout: &Layout, deadline: Duration) -> Result<()> {
    let budget = Budget::start(deadline);
    let systemd = Systemd::of(layout, budget.work);
    let mut systemd = systemd.context("this command is only for bootunit-minikube.service")?;
    bake::take_over(Path::new("/"), || {
        systemd.request("TryRestartUnit", WATCHER).map(drop)
    })?;

    let units = systemd.describe(&[REPLAY, DOCKER, "containerd.service", "crio.service"])?;
    let is_starting = |unit: &UnitProperties| unit.job.is_some() && !unit.has_started();
    if let [replay, runtimes @ ..] = &units[..]
        && runtimes.iter().any(is_starting)
        && runtimes.first().is_some_and(|docker| !docker.has_started())
    {
        // The runtime's start is waiting for this process, and will wait for the replay too. A
        // replay that is under way may be what restarts the runtime, and must not be cut short.
        if replay.job.is_none() {
            systemd.request("RestartUnit", REPLAY)?;
        }
        systemd.request("StartUnit", WATCHER)?;
    }
    Ok(())
}
