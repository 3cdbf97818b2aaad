//! `apply`: one pull, one pass, and the wait for its jobs, all within the deadline.

use super::{
    cluster::{Cause, NoView, Session},
    node::{self, Node, Shelves},
    observe::Overdue,
    pass::{self, Done, Input},
    wait,
};
use crate::{
    config::Settings,
    deadline::Deadline,
    host::{facts, systemctl::Systemd},
    store::{envelope, local::Local},
    unit::{API_VERSION, Report, digest},
};
use anyhow::{Context, Result};
use std::{sync::Arc, time::Duration};

/// How long a gate tries the API server once the boot's one wait is spent.
const GLANCE: Duration = Duration::from_secs(1);

/// A Lease, the edit that it admits and a Job each take one exchange with the cluster.
const MAX_EXCHANGES: u32 = 4;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub offline: bool,
    /// systemd runs this pass, and the boot waits for it.
    pub gate: bool,
}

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
        let watchdog = std::thread::Builder::new()
            .stack_size(64 << 10)
            .spawn(move || {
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

pub fn apply(settings: &Settings, options: Options, mut given: Local) -> Result<Report> {
    let budget = Budget::start(settings.deadline);
    store(settings, &mut given, budget.work)?;
    let mut input = Input {
        extra: Some(&given),
        ..Input::offline(budget.work)
    };
    // Reports and Jobs are left to `watch` at boot, so that they never delay kubelet.
    let mut session = pull(settings, options, budget, &mut input, true)?.filter(|_| !options.gate);
    let replay = options.gate && options.offline;
    let mut done = settle(settings, &mut input, budget, replay)?;
    done.notes.iter().for_each(|note| log::info!("{note}"));
    for _ in 0..MAX_EXCHANGES {
        let Some(session) = &mut session else { break };
        let feedback = session.push(
            &done.outcome,
            budget.work.within(budget.work.remaining().mul_f64(0.8)),
        );
        if feedback == input.feedback {
            break;
        }
        input.feedback = feedback;
        done = settle(settings, &mut input, budget, replay)?;
    }
    Ok(done.outcome.report)
}

/// Gives `input` the cluster's view, or the reason why there is none.
pub fn pull(
    settings: &Settings,
    options: Options,
    budget: Budget,
    input: &mut Input,
    writable: bool,
) -> Result<Option<Session>> {
    if options.offline || !settings.has_cluster() {
        return Ok(None);
    }
    let lock = writable
        .then(|| node::lock(settings, budget.work))
        .transpose()?;
    let shelves = Shelves::new(settings);
    let mut node = Node::open(settings, &shelves, writable)?;
    let identity = node.identify();
    input.booting = !node.boot.waited;
    drop((node, lock));
    if options.gate && facts::hosts_api_server(&settings.layout) {
        input.cluster = Some(Err(NoView {
            message: "not asked: this node's kubelet runs the API server".to_owned(),
            cause: Cause::BeforeKubelet,
        }));
        return Ok(None);
    }
    let deadline = if options.gate && !input.booting {
        budget.pull.within(GLANCE)
    } else {
        budget.pull
    };
    let (session, view) =
        match Session::pull(settings, &identity, options.gate && input.booting, deadline) {
            Ok((session, snapshot)) => (Some(session), Ok(Arc::new(snapshot))),
            Err(error) => (None, Err(NoView::of(&error, settings))),
        };
    input.cluster = Some(view);
    Ok(session)
}

/// Runs passes until the jobs that they queue have ended, or have had their time.
pub fn settle(
    settings: &Settings,
    input: &mut Input,
    budget: Budget,
    replay: bool,
) -> Result<Done> {
    let run = |input: &Input| pass::run(settings, input, node::lock(settings, input.deadline)?);
    let (mut done, mut awaited) = (run(input)?, 0);
    let Some(systemd) = Systemd::of(&settings.layout, budget.wait) else {
        return Ok(done);
    };
    loop {
        let units = done.boot.queued_after(awaited);
        if units.is_empty() || input.overdue != Overdue::ByAge {
            return Ok(done);
        }
        awaited = done.boot.last_batch;
        match wait::for_jobs(systemd, units, replay) {
            Ok(true) => {}
            Ok(false) if replay => input.overdue = Overdue::Running,
            Ok(false) => input.overdue = Overdue::All,
            Err(error) => log::warn!("{error:#}"),
        }
        done = run(input)?;
        // The gate follows the replay, and looks again.
        if !replay && !wait::for_newcomers(systemd, &done.boot) {
            done = run(input)?;
        }
    }
}

/// Keeps the valid Units of `-f` until the next boot. The others stay in `given`, to be reported.
fn store(settings: &Settings, given: &mut Local, deadline: Deadline) -> Result<()> {
    if given.units.is_empty() {
        return Ok(());
    }
    let _lock = node::lock(settings, deadline)?;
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
