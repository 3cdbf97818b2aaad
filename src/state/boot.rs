//! What is known about this boot, and dies with it.

use super::exchange::TurnRequest;
use super::experiment::Experiment;
use super::service::{Service, State};
use super::signs::{Sign, Signs};
use super::time::{Backoff, Moment, Span};
use super::unit::{UnitRecord, WorkError};
use crate::unit::{Origin, RevisionId, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const MAX_REPAIRS: usize = 3;
pub const REPAIR_WINDOW: Span = Span::seconds(600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boot {
    pub id: String,
    /// Changes with a soft reboot, which keeps the id and `/run` but ends every service.
    pub userspace: Option<String>,
    /// An `apply` has had its one wait for the API server.
    pub waited: bool,
    /// The view of the cluster that last changed the cache.
    pub view: ViewAge,
    pub summary: Summary,
    pub units: BTreeMap<String, UnitRecord>,
    pub services: BTreeMap<UnitName, Service>,
    /// The Units that `bootunit hold` leaves as they are.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub held: BTreeSet<String>,
    /// A unit file has changed, and systemd hasn't been told yet.
    pub reload: bool,
    /// Units with a first file, of which systemd has to be told only if it knows their names.
    pub new_units: BTreeSet<UnitName>,
    pub modules: BTreeSet<String>,
    /// By path under `/proc/sys`.
    pub sysctls: BTreeMap<String, Sysctl>,
    pub write_failures: BTreeMap<PathBuf, Vec<WriteFailure>>,
    /// Why the last try at each download that is wanted has failed, by its id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub download_failures: BTreeMap<String, String>,
    /// Each `addressOf` for which the cache's address no longer stands in.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub lost_addresses: BTreeSet<String>,
    pub signs: Signs,
    pub(super) experiment: Experiment,
    /// By the name of the Unit.
    pub removals: BTreeMap<String, Removal>,
    /// When each file was last laid again after another writer's change.
    repairs: BTreeMap<PathBuf, Vec<Moment>>,
}

/// A deleted Unit that this node is removing in its turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub turn: TurnRequest,
    /// The turn is kept until these are ready again.
    pub services: BTreeSet<UnitName>,
    /// When it has expired in any case.
    pub until: Moment,
}

/// How recent a view of the cluster is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ViewAge {
    /// When its lists began. It has every edit from before then, even if its watches are silent.
    pub listed_at: Moment,
    /// When it last took something in. It has no edit from after then.
    pub updated_at: Moment,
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
    pub systemd_error: Option<WorkError>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sysctl {
    pub owners: Vec<String>,
    /// `None` where it can't be read.
    pub original: Option<String>,
    /// The sysctl that `original` belongs to, where that is another one.
    pub original_key: Option<String>,
    pub set: Option<Written>,
}

/// The value that was written to a sysctl, and how the kernel then spelled it.
pub type Written = (String, Option<String>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WriteFailure {
    /// The revisions that wanted the file; none if it was being taken back. Others need not wait.
    pub revisions: Vec<RevisionId>,
    pub message: String,
    pub backoff: Backoff,
}

impl ViewAge {
    /// Whether this view surely has all that `other` had.
    pub fn includes(self, other: Self) -> bool {
        self.listed_at == other.listed_at || self.listed_at >= other.updated_at
    }
}

impl Boot {
    /// Makes this the record of the boot `id`, in which systemd's start is known by `userspace`.
    pub fn enter(&mut self, id: String, userspace: Option<String>) {
        if self.id != id {
            *self = Self::default();
            self.id = id;
        }
        let Some(userspace) = userspace else { return };
        let earlier = self.userspace.replace(userspace.clone());
        if earlier.is_some_and(|earlier| earlier != userspace) {
            // Every service has ended, so each Unit is to be started again.
            self.services.clear();
            self.held.clear();
            self.signs = Signs::default();
            self.experiment = Experiment::default();
            self.waited = false;
            for record in self.units.values_mut() {
                record.revision = None;
            }
        }
    }

    /// Differs for each start of the node, even of a container or by a soft reboot.
    pub fn token(&self) -> String {
        format!(
            "{}/{}",
            self.id,
            self.userspace.as_deref().unwrap_or_default()
        )
    }

    /// Ends the turn of each removal once its services are ready again.
    pub fn follow_removals(&mut self, now: Moment) {
        self.removals.retain(|name, removal| {
            let services = removal.services.iter();
            let mut services = services.filter_map(|it| self.services.get(it));
            let is_leaving = self.units.get(name).is_some_and(UnitRecord::is_leaving);
            now < removal.until && (is_leaving || !services.all(Service::is_ready))
        });
    }

    /// The last failure to write `path` for these revisions.
    pub fn write_failure(&self, path: &Path, revisions: &[RevisionId]) -> Option<&WriteFailure> {
        let mut failures = self.write_failures.get(path)?.iter();
        failures.find(|failure| failure.revisions == revisions)
    }

    pub fn forget_write_failures(&mut self, is_over: impl Fn(&WriteFailure) -> bool) {
        self.write_failures.retain(|_, failures| {
            failures.retain(|failure| !is_over(failure));
            !failures.is_empty()
        });
    }

    pub fn may_repair(&self, path: &Path, now: Moment) -> bool {
        let times = self.repairs.get(path).into_iter().flatten();
        times.filter(|at| now < **at + REPAIR_WINDOW).count() < MAX_REPAIRS
    }

    /// Each file that was repaired lately, and when it last was.
    pub fn last_repairs(&self) -> impl Iterator<Item = (Moment, &PathBuf)> {
        let repairs = self.repairs.iter();
        repairs.filter_map(|(path, times)| Some((*times.last()?, path)))
    }

    pub fn count_repair(&mut self, path: &Path, now: Moment) {
        self.repairs.retain(|_, times| {
            times.retain(|at| now < *at + REPAIR_WINDOW);
            !times.is_empty()
        });
        self.repairs.entry(path.to_owned()).or_default().push(now);
    }

    /// The systemd units whose jobs are worth waiting for, each with the job's id unless it is a stop.
    pub fn awaited(&self) -> BTreeSet<(UnitName, Option<u32>)> {
        let awaited = |(name, service): (&UnitName, &Service)| match service.state() {
            State::Queued(job) if !job.overdue => Some((name.clone(), job.id)),
            State::Stopping => Some((name.clone(), None)),
            _ => None,
        };
        self.services.iter().filter_map(awaited).collect()
    }

    /// Whether the last pass left work that only another one can do.
    pub fn is_behind(&self) -> bool {
        let mut services = self.services.values();
        let mut units = self.units.values();
        self.summary.systemd_error.is_some()
            || services.any(|service| service.pending().is_some())
            || units.any(|record| record.kernel_error.is_some())
    }

    /// The systemd units that `record` follows.
    pub fn followed(&self, record: &UnitRecord) -> impl Iterator<Item = (&UnitName, &Service)> {
        let names = record.follows.iter();
        names.filter_map(|name| self.services.get_key_value(name))
    }

    /// Whether this service is down, or has yet to stay up, because of a job of ours.
    pub fn has_taken_down(&self, name: &UnitName) -> bool {
        let mut services = self.services.values();
        self.services
            .get(name)
            .is_some_and(Service::was_interrupted)
            || services.any(|service| service.displaced().contains(name))
    }

    /// Whether kubelet or the runtime has been started, and has yet to stay up.
    pub fn is_unsteady(&self) -> bool {
        self.signs.services().any(|(name, _, watched)| {
            let service = self.services.get(name).unwrap_or(watched);
            service.job().is_some() || (service.up_since().is_some() && !service.is_ready())
        })
    }

    /// Whether kubelet has stayed up in this boot, or was running until we restarted it.
    pub fn has_had_kubelet(&self) -> bool {
        let mut kubelets = self.signs.services_of(Sign::Kubelet);
        self.signs.has_held(Sign::Kubelet)
            || kubelets.any(|(name, _)| {
                self.services
                    .get(name)
                    .is_some_and(Service::was_interrupted)
            })
    }

    /// A stopped service without which `record` can't be good: this node's kubelet, or one that
    /// someone has stopped in the middle of its trial.
    pub fn lacks_evidence_of(&self, record: &UnitRecord) -> Option<&UnitName> {
        let mut services = self.followed(record);
        let awaited = services.find(|(name, service)| {
            let is_kubelet = self.signs.sign_of(name) == Some(Sign::Kubelet);
            let is_needed = is_kubelet && service.is_awaited() && record.role.names(name);
            (is_needed || service.is_cut_short()) && !record.evidence.proven.contains_key(*name)
        });
        awaited.map(|(name, _)| name)
    }

    /// A service that has to start before the probe can mean anything: kubelet, or any while none runs.
    pub fn awaited_by_probe(&self, record: &UnitRecord) -> Option<&UnitName> {
        let (stopped, running): (Vec<_>, Vec<_>) = self
            .followed(record)
            .partition(|(_, service)| service.is_yet_to_start());
        let is_needed = |name: &&UnitName| {
            self.signs.sign_of(name) == Some(Sign::Kubelet)
                || (running.is_empty() && record.role.names(name))
        };
        stopped.into_iter().map(|(name, _)| name).find(is_needed)
    }

    /// The state of a systemd unit, if it is followed.
    pub fn service_state(&self, name: &UnitName) -> Option<&State> {
        self.services.get(name).map(Service::state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::time::SECOND;

    #[test]
    fn a_file_is_repaired_three_times_in_ten_minutes() {
        let mut boot = Boot::default();
        let path = Path::new("/etc/x");
        for minute in 0..3 {
            assert!(boot.may_repair(path, Moment::START + minute * 60 * SECOND));
            boot.count_repair(path, Moment::START + minute * 60 * SECOND);
        }
        assert!(!boot.may_repair(path, Moment::START + 599 * SECOND));
        assert!(boot.may_repair(Path::new("/etc/y"), Moment::START + 599 * SECOND));
        assert!(boot.may_repair(path, Moment::START + 600 * SECOND));
    }

    #[test]
    fn a_view_includes_its_own_past_and_what_ended_before_it_was_listed() {
        let age = |listed_at, updated_at| ViewAge {
            listed_at: Moment(listed_at),
            updated_at: Moment(updated_at),
        };
        for (view, cached, includes) in [
            (age(1, 9), age(1, 5), true),
            (age(6, 6), age(1, 5), true),
            (age(1, 9), age(4, 5), false),
            (age(4, 6), age(1, 5), false),
        ] {
            assert_eq!(view.includes(cached), includes, "{view:?} {cached:?}");
        }
    }
}
