//! Waits, without the lock, for the jobs that a pass has queued.

use crate::{
    host::{facts, systemctl::Systemd},
    plan::{Moment, SECOND, boot::Boot, service::State},
};
use anyhow::Result;
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

/// How long the replay waits while none of its jobs can run, as when they need the network.
const REPLAY_STALL: Duration = Duration::from_secs(1);

/// A simple service's job ends at its fork, before its program is even found. This is long
/// enough for a wrong path or a wrong flag to show.
const GRACE: Moment = SECOND / 10;

/// Gives the services that have just come up a moment, and says whether they all still run.
pub fn for_newcomers(systemd: Systemd, boot: &Boot) -> bool {
    let now = facts::now();
    boot.services
        .iter()
        .all(|(name, service)| match &service.state {
            State::Up {
                calm_at: Some(_),
                since,
                invocation,
            } if now < since + GRACE => {
                systemd.deadline.sleep(Duration::from_micros(
                    (since + GRACE).saturating_sub(facts::now()),
                ));
                systemd.invocation(name.as_str()) == *invocation
            }
            _ => true,
        })
}

/// Returns true once the jobs of `units` have ended, or can't before this process has, and false
/// at the deadline.
pub fn for_jobs(systemd: Systemd, mut units: BTreeSet<String>, replay: bool) -> Result<bool> {
    let own = facts::own_service();
    let began = Instant::now();
    let mut progress = began;
    let mut last = None;
    let mut traced = false;
    loop {
        // A look costs systemd time that the jobs could use, so looks get rarer.
        systemd.deadline.sleep(
            (began.elapsed() / 16).clamp(Duration::from_millis(4), Duration::from_millis(250)),
        );
        let queue = match systemd.queue(false) {
            Err(_) if systemd.deadline.expired() => return Ok(false),
            queue => queue?,
        };
        units.retain(|unit| queue.0.contains_key(unit));
        let running = units
            .iter()
            .any(|unit| queue.0.get(unit).is_some_and(|job| job.running));
        if running {
            progress = Instant::now();
        }
        traced &= last.as_ref() == Some(&queue);
        if let Some(own) = own
            .as_ref()
            .filter(|own| !running && !traced && !units.is_empty() && queue.0.contains_key(*own))
            && let Ok(order) = systemd.queue(true)
        {
            // Waiting for a unit that is ordered after us would be a deadlock.
            let behind = order.behind(|unit| unit == own);
            units.retain(|unit| !behind.contains(unit.as_str()));
            traced = true;
        }
        if units.is_empty() || (replay && progress.elapsed() > REPLAY_STALL) {
            return Ok(true);
        }
        last = Some(queue);
    }
}
