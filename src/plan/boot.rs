//! What is known about this boot, and dies with it.

use super::{
    Moment, SECOND,
    service::{Service, State, Wish},
    status::Standing,
};
use crate::unit::{JobRef, JobState, OnChange, Origin, Spec, SystemdUnit, UnitName};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

const MAX_REPAIRS: usize = 3;
const REPAIR_WINDOW: Moment = 600 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boot {
    pub id: String,
    /// Changes with a soft reboot, which keeps the id and `/run` but ends every service.
    pub userspace: Option<String>,
    /// An `apply` has had its one wait for the API server.
    pub waited: bool,
    pub summary: Summary,
    pub units: BTreeMap<String, Run>,
    pub services: BTreeMap<UnitName, Service>,
    /// A unit file has changed, and systemd hasn't been told yet.
    pub reload: bool,
    /// Units with a first file, of which systemd has to be told only if it knows their names.
    pub new_units: BTreeSet<UnitName>,
    /// The batches of jobs whose helper units are still in `/run`, and the last number given out.
    pub batches: BTreeSet<u64>,
    pub last_batch: u64,
    pub modules: BTreeSet<String>,
    /// By path under `/proc/sys`.
    pub sysctls: BTreeMap<String, Sysctl>,
    /// When each file was last laid again after another writer's change.
    repairs: BTreeMap<PathBuf, Vec<Moment>>,
}

/// The part of the last pass's report that is about no one Unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub node: String,
    pub source: Origin,
    pub source_error: Option<String>,
    pub source_error_is_normal: bool,
    /// Seconds since 1970.
    pub synced_at: Option<u64>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// Why systemd could not be asked or told.
    pub systemd_error: Option<Setback>,
}

/// Why some work is not done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub message: String,
    /// It has not failed: the deadline came first.
    pub unfinished: bool,
}

/// One Unit in this boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub standing: Standing,
    /// The revision in effect; empty before any is.
    pub revision: String,
    pub role: Role,
    /// The systemd units whose results are this Unit's.
    pub follows: BTreeSet<UnitName>,
    /// Why a module or a sysctl of that revision is not in effect.
    pub kernel_error: Option<Setback>,
    /// That revision has modules or sysctls, and the node is a container.
    pub shares_kernel: bool,
    pub job: Option<(JobRef, Option<JobState>)>,
    /// The revision that this node holds a rollout Lease for.
    pub leased: Option<String>,
    /// The rejected revision that has had its one try in this boot, and whether that is still on.
    pub tried: Option<String>,
    pub on_trial: bool,
}

/// What a revision has to do with systemd.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub unit: Option<SystemdUnit>,
    pub restart: Vec<UnitName>,
}

impl From<&Spec> for Role {
    fn from(spec: &Spec) -> Self {
        Self {
            unit: spec.unit.clone(),
            restart: spec.restart.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sysctl {
    pub owners: Vec<String>,
    /// `None` where it can't be read.
    pub original: Option<String>,
    /// The value that was written, and how the kernel then spelled it.
    pub set: Option<(String, Option<String>)>,
}

impl Boot {
    pub fn new(id: String) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    pub fn may_repair(&self, path: &Path, now: Moment) -> bool {
        let times = self.repairs.get(path).into_iter().flatten();
        times.filter(|at| now < **at + REPAIR_WINDOW).count() < MAX_REPAIRS
    }

    pub fn count_repair(&mut self, path: &Path, now: Moment) {
        self.repairs.retain(|_, times| {
            times.retain(|at| now < *at + REPAIR_WINDOW);
            !times.is_empty()
        });
        self.repairs.entry(path.to_owned()).or_default().push(now);
    }

    /// Forgets every start, so that each Unit is started again.
    pub fn restart_userspace(&mut self) {
        self.services.clear();
        self.waited = false;
        self.units.values_mut().for_each(|run| run.revision.clear());
    }

    /// Wishes a new start for each failed unit whose backoff ends before `until`.
    pub fn retry(&mut self, until: Moment) {
        for service in self
            .services
            .values_mut()
            .filter(|service| service.retry_at().is_some_and(|at| at < until))
        {
            let undone = service.failure.as_ref().and_then(|failure| failure.undone);
            service.wish = Some(Wish {
                start: true,
                refresh: undone.or(Some(OnChange::Restart)),
                retry: true,
                ..Wish::default()
            });
        }
    }

    /// The units that are worth waiting for, of the batches after `batch`.
    pub fn queued_after(&self, batch: u64) -> BTreeSet<String> {
        let queued = self.services.iter().filter(|(_, service)| {
            matches!(&service.state, State::Queued(queued) if queued.batch > batch && !queued.overdue)
        });
        queued.map(|(name, _)| name.to_string()).collect()
    }

    /// Whether the last pass left work that only another one can do.
    pub fn is_behind(&self) -> bool {
        self.summary.systemd_error.is_some()
            || self.services.values().any(|service| service.wish.is_some())
            || self.units.values().any(|run| run.kernel_error.is_some())
    }

    /// The systemd units that a `required` Unit follows.
    pub fn required_services(&self) -> BTreeSet<UnitName> {
        let required = self.units.values().filter(|run| run.standing.required);
        required
            .flat_map(|run| run.follows.iter().cloned())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_repaired_three_times_in_ten_minutes() {
        let (mut boot, path) = (Boot::default(), Path::new("/etc/x"));
        for minute in 0..3 {
            assert!(boot.may_repair(path, minute * 60 * SECOND));
            boot.count_repair(path, minute * 60 * SECOND);
        }
        assert!(!boot.may_repair(path, 599 * SECOND));
        assert!(boot.may_repair(Path::new("/etc/y"), 599 * SECOND));
        assert!(boot.may_repair(path, 600 * SECOND));
    }
}
