//! `apply`: one pull, one pass, and the wait for its jobs, all within the deadline.

use super::{
    identity::identify,
    pass::{self, Done},
    sources::Input,
    wait,
};
use crate::{
    cluster::{Cause, NoView, Session},
    config::Settings,
    deadline::Deadline,
    host::{Host, facts},
    plan::desired::{Overdue, Trigger},
    store::{
        envelope,
        local::Local,
        node::{NodeStore, lock},
    },
    unit::{API_VERSION, Report, digest},
};
use anyhow::{Context, Result};
use std::{collections::BTreeSet, time::Duration};

/// How long a gate tries the API server once the boot's one wait is spent.
const GLANCE: Duration = Duration::from_secs(1);

/// A Lease, the edit that it admits and a Job each take one exchange with the cluster.
const MAX_EXCHANGES: u32 = 4;

/// The deadline, and its shares. A silent API server leaves time for the cache, and a hung unit
/// leaves time to cancel it.
#[derive(Clone, Copy)]
pub struct Budget {
    pull: Deadline,
    wait: Deadline,
    pub work: Deadline,
}

impl Budget {
    /// Starts the clock. Whatever still hangs at the deadline ends with the process, which is
    /// as safe as any kill.
    pub fn start(deadline: Duration) -> Self {
        let share = |percent| Deadline::after(deadline / 100 * percent);
        let end = share(99);
        let watchdog = std::thread::Builder::new().spawn(move || {
            end.sleep(deadline);
            log::error!(
                "the deadline of {} has come; the next pass finishes the job",
                humantime::format_duration(deadline)
            );
            std::process::exit(1);
        });
        if let Err(error) = watchdog {
            log::warn!("cannot start the watchdog: {error}");
        }
        Self {
            pull: share(50),
            wait: share(80),
            work: share(95),
        }
    }
}

pub fn apply(
    settings: &Settings,
    trigger: Trigger,
    offline: bool,
    mut given: Local,
) -> Result<Report> {
    let (budget, mut host) = (
        Budget::start(settings.deadline),
        Host::new(&settings.layout),
    );
    store(settings, &mut given, budget.work)?;
    let mut input = Input {
        extra: Some(&given),
        ..Input::offline(trigger, budget.work)
    };
    let mut session = if offline {
        None
    } else {
        pull(settings, &host, budget, &mut input)?
    };
    let mut done = settle(settings, &mut host, &mut input, budget)?;
    done.reading
        .notes
        .iter()
        .for_each(|note| log::info!("{note}"));
    // Reports and Jobs are left to `watch` at boot, so that they never delay kubelet.
    for _ in (0..MAX_EXCHANGES).filter(|_| trigger == Trigger::Command) {
        if done.reading.is_behind && !budget.pull.expired() {
            session = pull(settings, &host, budget, &mut input)?;
        } else {
            let Some(session) = &mut session else { break };
            let feedback = session.push(
                &done.outcome,
                budget.work.within(budget.work.remaining().mul_f64(0.8)),
            );
            if feedback == input.feedback {
                break;
            }
            input.feedback = feedback;
        }
        done = settle(settings, &mut host, &mut input, budget)?;
    }
    Ok(done.outcome.report)
}

/// Gives `input` the cluster's view, or the reason why there is none.
pub(super) fn pull(
    settings: &Settings,
    host: &Host,
    budget: Budget,
    input: &mut Input,
) -> Result<Option<Session>> {
    if !settings.has_cluster() {
        return Ok(None);
    }
    let (is_gate, writable) = (
        input.trigger == Trigger::Gate,
        input.trigger != Trigger::DryRun,
    );
    let held = writable.then(|| lock(settings, budget.work)).transpose()?;
    let mut state = NodeStore::new(settings).load(host, writable)?;
    let identity = identify(settings, &mut state);
    input.booting |= !state.boot.waited;
    drop((state, held));
    if is_gate && facts::hosts_api_server(&settings.layout) {
        input.cluster = Some(Err(NoView {
            message: "not asked: this node's kubelet runs the API server".to_owned(),
            cause: Cause::BeforeKubelet,
        }));
        return Ok(None);
    }
    let deadline = if is_gate && !input.booting {
        budget.pull.within(GLANCE)
    } else {
        budget.pull
    };
    let (session, view) =
        match Session::pull(settings, &identity, is_gate && input.booting, deadline) {
            Ok((session, view)) => (Some(session), Ok(view)),
            Err(error) => (None, Err(NoView::of(&error, settings))),
        };
    input.cluster = Some(view);
    Ok(session)
}

/// Runs passes until the jobs that they queue have ended, or have had their time.
pub(super) fn settle(
    settings: &Settings,
    host: &mut Host,
    input: &mut Input,
    budget: Budget,
) -> Result<Done> {
    let run = |host: &mut Host, input: &Input| {
        pass::run(settings, host, input, lock(settings, input.deadline)?)
    };
    let (mut done, mut awaited) = (run(host, input)?, BTreeSet::new());
    while !done.state.attempts.postponed.is_empty() && !budget.wait.expired() {
        done = run(host, input)?;
    }
    loop {
        let jobs = &done.state.boot.awaited() - &awaited;
        let Some(systemd) = host
            .systemd(budget.wait)
            .filter(|_| !jobs.is_empty() && input.overdue == Overdue::ByAge)
        else {
            return Ok(done);
        };
        match wait::for_jobs(systemd, &jobs, input.trigger) {
            Ok(true) => {}
            Ok(false) if input.trigger == Trigger::Replay => input.overdue = Overdue::Running,
            Ok(false) => input.overdue = Overdue::All,
            Err(error) => log::warn!("{error:#}"),
        }
        awaited.extend(jobs);
        done = run(host, input)?;
        // The gate follows the replay, and looks again.
        let systemd = host
            .systemd(budget.wait)
            .filter(|_| input.trigger != Trigger::Replay);
        if systemd.is_some_and(|systemd| !wait::for_newcomers(systemd, &done.state.boot)) {
            done = run(host, input)?;
        }
    }
}

/// Keeps the valid Units of `-f` until the next boot. The others stay in `given`, to be reported.
fn store(settings: &Settings, given: &mut Local, deadline: Deadline) -> Result<()> {
    if given.units.is_empty() {
        return Ok(());
    }
    let _lock = lock(settings, deadline)?;
    let [.., dir] = settings.layout.units_dirs();
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for (name, unit) in std::mem::take(&mut given.units) {
        let manifest = &unit.manifest;
        if manifest.spec.parse().is_err() {
            given.units.insert(name, unit);
            continue;
        }
        let metadata = serde_json::json!({"name": name, "creationTimestamp": manifest.created});
        let text = format!(
            r#"{{"apiVersion":"{API_VERSION}","kind":"Unit","metadata":{metadata},"spec":{}}}"#,
            manifest.spec.json()
        );
        // A name may be too long for a file's.
        let stem = if name.len() > 200 {
            digest(&[name.as_bytes()])
        } else {
            name
        };
        envelope::write_plain(&dir.join(stem + ".json"), text.as_bytes(), 0o600)?;
    }
    Ok(())
}
