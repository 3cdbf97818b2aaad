//! Gives systemd its jobs, and asks about its queue.

use super::bus::{items, number, text};
use super::manager::{Systemd, call, call_with};
use super::signals::Signals;
use crate::host::command::Unfinished;
use crate::plan::systemd::queue::{Job, Queue};
use crate::plan::systemd::services::{JobOrder, ServicePlan};
use crate::state::systemd::{Activity, Refusal, Verb};
use crate::state::time::Moment;
use crate::unit::UnitName;
use anyhow::Result;
use serde_json::Value;

/// A job's id and the other units that it takes down, or why systemd refused it.
pub type Answer = Result<(u32, Vec<UnitName>), Refusal>;

/// The last part of a job's path on the bus.
fn job_id(path: &Value) -> u32 {
    let id = text(path).rsplit('/').next().unwrap_or_default();
    id.parse().unwrap_or_default()
}

impl Systemd {
    pub fn reload(&mut self) -> Result<()> {
        self.ask(call("Reload", &[])).map(drop)
    }

    /// Queues the jobs. An answer is missing where it isn't known, as during a shutdown.
    ///
    /// They go in one write. systemd runs no job while it has calls to read, so all are queued
    /// before the first runs, and the units' own `After=` and `Before=` hold.
    pub fn enqueue(&mut self, orders: &[JobOrder]) -> Result<Vec<Result<Answer, Unfinished>>> {
        // A start that is asked for must not fail on the start limit, and `NRestarts` begins at 0.
        let used = orders.iter().filter(|JobOrder { verb, before, .. }| {
            let has_run = before.stays_down() && before.started_at > Moment::START;
            !matches!(verb, Verb::Start | Verb::Stop)
                || before.activity == Activity::Failed
                || (*verb == Verb::Start && has_run)
        });
        let resets = used.map(|order| call("ResetFailedUnit", &[order.name.as_str()]));
        let jobs = orders.iter().map(|order| {
            let kind = match order.verb {
                Verb::Start => "start",
                Verb::Restart => "restart",
                Verb::TryRestart => "try-restart",
                Verb::Reload => "reload-or-try-restart",
                Verb::Stop => "stop",
            };
            let mode = if order.is_alone {
                "ignore-requirements"
            } else {
                "replace"
            };
            call("EnqueueUnitJob", &[order.name.as_str(), kind, mode])
        });
        let mut replies = self.call_all(&Vec::from_iter(resets.chain(jobs)))?;
        replies.drain(..replies.len().saturating_sub(orders.len()));
        let mut answers = Vec::new();
        for (JobOrder { name, .. }, reply) in orders.iter().zip(replies) {
            answers.push(match reply {
                Ok(results) => Ok(Ok((number(&results[0]), taken_down(&results[5])))),
                Err(fault)
                    if matches!(&*fault.name, "ShuttingDown" | "TransactionIsDestructive") =>
                {
                    let why = format!("systemd takes no job for {name} now: {fault}");
                    Err(Unfinished(why))
                }
                // It says `NoSuchUnit` of a missing dependency too.
                Err(fault)
                    if fault.name == "NoSuchUnit"
                        && self.properties(name.as_str(), &["LoadState"])? == ["not-found"] =>
                {
                    Ok(Err(Refusal::NoSuchUnit))
                }
                Err(fault) => {
                    let cause = fault.message.split(" See ").next().unwrap_or_default();
                    Ok(Err(Refusal::Other(cause.trim_end_matches('.').to_owned())))
                }
            });
        }
        Ok(answers)
    }

    /// Queues one job, whose result doesn't matter. `method` is such as `StartUnit`.
    pub fn request(&mut self, method: &str, name: &str) -> Result<u32> {
        let path = self.ask(call(method, &[name, "replace"]))?;
        Ok(job_id(&path))
    }

    /// Stops those of these units that systemd has, waits for that, and clears their failed state.
    pub fn stop_and_forget(&mut self, names: &[&str]) -> Result<()> {
        let stops = Vec::from_iter(
            names
                .iter()
                .map(|name| call("StopUnit", &[name, "replace"])),
        );
        let queued = self.call_all(&stops)?.into_iter().flatten();
        let jobs = Vec::from_iter(queued.map(|results| job_id(&results[0])));
        let have_ended = |heard: &Signals| jobs.iter().all(|job| heard.results.contains_key(job));
        self.listen(self.deadline, have_ended);
        let resets = names.iter().map(|name| call("ResetFailedUnit", &[name]));
        self.ask_all(resets).map(drop)
    }

    /// Cancels jobs, and clears the failed state of units. One that is gone already is as good.
    pub fn clear(&mut self, plan: &ServicePlan) -> Result<()> {
        let cancels = plan.cancel.iter().map(|id| call_with("CancelJob", *id));
        let failed = plan.forget.iter().filter(|(_, is_ours)| *is_ours);
        let resets = failed.map(|(name, _)| call("ResetFailedUnit", &[name.as_str()]));
        self.ask_all(cancels.chain(resets)).map(drop)
    }

    /// With `order`, also who waits for whom.
    pub fn queue(&mut self, order: bool) -> Result<Queue> {
        let rows = self.ask(call("ListJobs", &[]))?;
        let unit = |row: &Value| text(&row[1]).to_owned();
        let ordered = items(&rows).filter(|_| order);
        let calls = ordered.map(|row| call_with("GetJobBefore", number(&row[0])));
        let mut earlier = self.ask_all(calls)?.into_iter();
        let jobs = items(&rows).map(|row| {
            let job = Job {
                id: number(&row[0]),
                running: row[3] == "running",
                waits_for: Vec::from_iter(items(&earlier.next().unwrap_or_default()).map(unit)),
            };
            (unit(row), job)
        });
        Ok(Queue(jobs.collect()))
    }
}

/// The units that the other jobs of a transaction stop or restart.
fn taken_down(jobs: &Value) -> Vec<UnitName> {
    let stops = items(jobs).filter(|job| job[4] == "stop" || job[4] == "restart");
    let name = |job: &Value| job[2].as_str()?.to_owned().try_into().ok();
    stops.filter_map(name).collect()
}
