//! Finds out what systemd really did, and keeps a hung start from holding kubelet.

use crate::{
    host::{batch::Batch, facts, systemctl::Systemd},
    plan::{
        Moment,
        boot::Boot,
        seen::Seen,
        service::{DEPENDENCY_FAILED, Queued, Service, State, Verb},
    },
    unit::UnitName,
};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

const GATE: &str = "bootunit.service";

/// Brings every service's state up to date, and returns the queued or failed ones that have a job.
/// It changes nothing in systemd, and runs no process while all is as it was.
pub fn look(boot: &mut Boot, systemd: Systemd) -> Result<BTreeMap<UnitName, Seen>> {
    let now = facts::now();
    let mut open: Vec<_> = boot
        .services
        .iter_mut()
        .filter(|(name, _)| !name.is_template())
        .collect();
    open.retain_mut(|(name, service)| !service.coast(|| systemd.invocation(name.as_str()), now));
    let mut seen = systemd.list(
        &open
            .iter()
            .map(|(name, _)| name.to_string())
            .collect::<Vec<_>>(),
    )?;

    // One question about a batch that has succeeded spares one about each of its oneshots.
    let ended = |name: &UnitName, service: &Service| match (&service.state, seen.get(name.as_str()))
    {
        (
            State::Queued(Queued {
                batch,
                verb: Verb::Start,
                plain: true,
                ..
            }),
            Some(seen),
        ) => (seen.active == "inactive" && !seen.has_job).then_some(*batch),
        _ => None,
    };
    let mut succeeded = BTreeSet::new();
    for number in open
        .iter()
        .filter_map(|(name, service)| ended(name, service))
        .collect::<BTreeSet<_>>()
    {
        succeeded.extend(Batch { systemd, number }.succeeded()?.then_some(number));
    }
    open.retain_mut(|(name, service)| {
        let ran = ended(name, service).is_some_and(|batch| succeeded.contains(&batch));
        if ran {
            service.ran_in_batch();
        }
        !ran
    });

    let unclear = open
        .iter()
        .filter(|(name, service)| match seen.get(name.as_str()) {
            Some(seen) => service.needs_details(seen),
            None => matches!(service.state, State::Queued(_) | State::Up { .. }),
        });
    seen.extend(
        systemd.show(
            &unclear
                .map(|(name, _)| name.to_string())
                .collect::<Vec<_>>(),
        )?,
    );
    let mut pending = BTreeMap::new();
    for (name, service) in open {
        let (seen, was_queued) = (
            seen.remove(name.as_str()).unwrap_or_else(Seen::inactive),
            service.is_queued(),
        );
        service.see(name.as_str(), &seen, now);
        if let Some(failure) = service
            .failure
            .as_mut()
            .filter(|failure| was_queued && failure.message.ends_with(DEPENDENCY_FAILED))
        {
            failure.message += &failed_dependencies(&seen, systemd)?;
        }
        if seen.has_job && (service.is_queued() || service.failure.is_some()) {
            pending.insert(name.clone(), seen);
        }
    }
    Ok(pending)
}

fn failed_dependencies(seen: &Seen, systemd: Systemd) -> Result<String> {
    let needs = systemd.list(seen.details.as_ref().map_or(&[], |details| &details.needs))?;
    let down: Vec<_> = needs
        .into_iter()
        .filter(|(_, need)| need.is_down())
        .map(|(name, _)| name)
        .collect();
    Ok(if down.is_empty() {
        String::new()
    } else {
        format!(" ({})", down.join(", "))
    })
}

/// Which of the jobs that are left have had their time.
#[derive(Clone, Copy, PartialEq)]
pub enum Overdue {
    /// Those that have run for longer than the deadline.
    ByAge,
    /// All that are running: the replay's deadline has come.
    Running,
    /// Those that wait for someone else's job too: kubelet is next.
    All,
}

/// Notes which `pending` jobs come after kubelet's, and cancels the overdue ones that hold it.
/// `laid` gives the units whose files are bootunit's.
pub fn free_kubelet(
    boot: &mut Boot,
    systemd: Systemd,
    pending: &BTreeMap<UnitName, Seen>,
    overdue: Overdue,
    limit: Moment,
    laid: impl FnOnce() -> BTreeSet<UnitName>,
) -> Result<()> {
    let now = facts::now();
    let has_run_out = |queued: &Queued| {
        queued
            .running_since
            .is_some_and(|since| overdue != Overdue::ByAge || now > since + limit)
    };
    let matters = |name| match boot.services.get(name) {
        Some(Service {
            state: State::Queued(queued),
            behind_kubelet,
            ..
        }) => {
            queued.overdue
                || has_run_out(queued)
                || (queued.running_since.is_none() && !behind_kubelet)
        }
        // It has failed, and systemd's own restart of it may be waiting for kubelet.
        other => other.is_some_and(|service| !service.behind_kubelet),
    };
    if !pending.keys().any(matters) {
        return Ok(());
    }
    let (queue, own, required) = (
        systemd.queue(true)?,
        facts::own_service(),
        boot.required_services(),
    );
    let behind_kubelet = queue.behind(|unit| systemd.is_gated(unit));
    let ours = boot.services.iter().filter(|(_, it)| it.is_queued());
    let ours: BTreeSet<_> = ours.map(|(name, _)| name.as_str()).collect();
    let behind_ours = queue.behind(|unit| own.as_deref() == Some(unit) || ours.contains(unit));
    let holding = queue.ahead_of(|unit| systemd.is_gated(unit));
    let needed = queue.ahead_of(|unit| required.iter().any(|name| name.as_str() == unit));
    // No deadline of the gate's can end a wait that keeps the gate itself from running.
    let holding_gate = queue.ahead_of(|unit| unit == GATE);
    let spared = |name: &UnitName| {
        required.contains(name) || needed.contains(name.as_str()) || systemd.is_protected(name)
    };
    // A Unit's `files` may define units that only its own pulls in.
    let mut helpers = laid();
    helpers.retain(|name| {
        holding.contains(name.as_str()) && !boot.services.contains_key(name) && !spared(name)
    });
    let mut cancelled = BTreeSet::new();
    for (name, service) in boot
        .services
        .iter_mut()
        .filter(|(name, _)| pending.contains_key(*name))
    {
        service.behind_kubelet |= behind_kubelet.contains(name.as_str());
        let (State::Queued(queued), Some(job)) = (&mut service.state, queue.0.get(name.as_str()))
        else {
            continue;
        };
        let stuck = overdue == Overdue::All
            || (holding_gate.contains(name.as_str()) && now > queued.at + limit && !job.running);
        queued.overdue |= has_run_out(queued) || (stuck && !behind_ours.contains(name.as_str()));
        if !queued.overdue || spared(name) {
            continue;
        }
        let ahead = queue.ahead_of(|unit| unit == name.as_str());
        let hung = helpers.iter().map(UnitName::as_str);
        let hung: Vec<_> = hung.filter(|unit| ahead.contains(unit)).collect();
        if holding.contains(name.as_str()) || !hung.is_empty() {
            let jobs = hung.iter().filter_map(|unit| queue.0.get(*unit));
            cancelled.extend(jobs.chain([job]).map(|job| job.id.to_string()));
            let late = hung.first().copied().unwrap_or(name.as_str());
            service.fail(format!("{late} did not finish within the deadline, and was cancelled so that kubelet can start"), now);
        }
    }
    systemd.tell("cancel", &Vec::from_iter(cancelled))
}

/// Drops the records, and systemd's failed states, that nothing needs any more.
pub fn forget_finished(boot: &mut Boot, systemd: Systemd) -> Result<()> {
    let followed: BTreeSet<_> = boot.units.values().flat_map(|run| &run.follows).collect();
    let finished = |name: &UnitName, service: &Service| {
        !followed.contains(name)
            && service.wish.is_none()
            && !matches!(service.state, State::Queued(_) | State::Stopping)
    };
    let ours = boot.services.iter().filter(|(name, service)| {
        finished(name, service) && (service.started || matches!(service.state, State::Done(_)))
    });
    systemd.tell(
        "reset-failed",
        &ours.map(|(name, _)| name.as_str()).collect::<Vec<_>>(),
    )?;
    boot.services
        .retain(|name, service| !finished(name, service));
    Ok(())
}

/// Removes the helper units of the batches whose results have all been read.
///
/// Save those results first. systemd forgets a oneshot once it is no longer pinned, and whoever
/// then asks about it from an older record takes it for one that never ran.
pub fn release_batches(boot: &mut Boot, systemd: Systemd) -> Result<()> {
    let in_use = boot
        .services
        .values()
        .filter_map(|service| match &service.state {
            State::Queued(queued) => Some(queued.batch),
            _ => None,
        });
    for number in &boot.batches - &in_use.collect() {
        Batch { systemd, number }.finish()?;
        boot.batches.remove(&number);
    }
    Ok(())
}
