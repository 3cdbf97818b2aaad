//! Waits, without the lock, for the systemd jobs that a pass has queued.

use crate::host::facts;
use crate::host::systemd::Systemd;
use crate::plan::revisions::desired::Trigger;
use crate::state::boot::Boot;
use crate::state::service::State;
use crate::state::time::Span;
use crate::unit::UnitName;
use anyhow::Result;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// How long the boot waits for a stop, and the replay for jobs of which none can run, as when they need the network.
const BOOT_PATIENCE: Duration = Duration::from_secs(1);

/// A simple service's job ends at its fork, before its program is even found. This is long
/// enough for a wrong path or a wrong flag to show.
const GRACE: Span = Span::millis(100);

/// Gives the services that have just come up a moment, and says whether they all still run.
pub fn for_newcomers(systemd: &Systemd, boot: &Boot) -> bool {
    let now = facts::now();
    boot.services
        .iter()
        .all(|(name, service)| match service.state() {
            State::Up {
                ready_at: Some(_),
                since,
                invocation,
            } if now < *since + GRACE => {
                let left = (*since + GRACE).since(facts::now());
                systemd.deadline.sleep(left.into());
                systemd.invocation(name.as_str()) == *invocation
            }
            _ => true,
        })
}

/// Returns true once the jobs have ended, or can't before this process has, and false at the
/// deadline. `jobs` are from [`Boot::awaited`].
pub fn for_jobs(
    systemd: &mut Systemd,
    jobs: &BTreeSet<(UnitName, Option<u32>)>,
    trigger: Trigger,
) -> Result<bool> {
    let own = facts::own_service();
    let began = Instant::now();
    let mut starts: BTreeSet<_> = jobs.iter().filter_map(|(_, id)| *id).collect();
    let stops = jobs.iter().filter(|(_, id)| id.is_none());
    let stops = Vec::from_iter(stops.map(|(name, _)| name.as_str()));
    // By their ids, since the queue knows no unit by an alias.
    let mut stops = match systemd.describe(&stops) {
        Err(_) if systemd.deadline.expired() => return Ok(false),
        units => Vec::from_iter(units?.iter().filter_map(|unit| unit.job)),
    };
    let mut progress = began;
    let mut traced = None;
    let mut open = starts.clone();
    loop {
        // Signals tell of each job that ends. Only the queue tells of one that can't begin.
        let pause =
            (began.elapsed() / 2).clamp(Duration::from_millis(10), Duration::from_millis(250));
        systemd.listen(systemd.deadline.within(pause), |heard| {
            open.iter().rev().all(|id| heard.results.contains_key(id))
        });
        let ended = &systemd.signals.results;
        if stops.is_empty() && starts.iter().all(|id| ended.contains_key(id)) {
            return Ok(true);
        }
        let queue = match systemd.queue(false) {
            Err(_) if systemd.deadline.expired() => return Ok(false),
            queue => queue?,
        };
        if matches!(trigger, Trigger::Replay | Trigger::Gate) && began.elapsed() > BOOT_PATIENCE {
            stops.clear();
        }
        let mut ours = Vec::from_iter(&queue.0);
        ours.retain(|(_, job)| starts.contains(&job.id) || stops.contains(&job.id));
        if ours.iter().any(|(_, job)| job.running) {
            progress = Instant::now();
        } else if let Some(own) = &own
            && queue.0.contains_key(own)
            && traced.as_ref() != Some(&queue)
        {
            // Waiting for a unit that is ordered after us would be a deadlock.
            let order = systemd.queue(true)?;
            let behind = order.behind(|unit| unit == own);
            ours.retain(|(unit, _)| !behind.contains(unit.as_str()));
        }
        open = ours.iter().map(|(_, job)| job.id).collect();
        starts.retain(|id| open.contains(id));
        stops.retain(|id| open.contains(id));
        if open.is_empty() || (trigger == Trigger::Replay && progress.elapsed() > BOOT_PATIENCE) {
            return Ok(true);
        }
        traced = Some(queue);
    }
}
