//! One pass: sources, desired set, plan, files, kernel, systemd, report. It never touches the network.

use super::{
    cluster::{Feedback, Identity, NoView, Outcome},
    desired::{self, Desired, Sources},
    lay::Files,
    node::{Node, Shelves},
    observe::{self, Overdue},
    owed, required, start, tune,
    verdict::outcome,
};
use crate::{
    config::Settings,
    deadline::Deadline,
    host::{facts, setback, systemctl::Systemd},
    plan::{
        Moment,
        boot::{Boot, Summary},
        service::State,
        status::timestamp,
    },
    store::{cache, envelope, local::Local},
    unit::{Origin, Snapshot},
};
use anyhow::Result;
use std::{collections::BTreeSet, fs::File, path::PathBuf, sync::Arc};

/// `syncedAt` is stored anew at these ages, in seconds, so that a pass with no change writes nothing.
const SYNC_NOTED_IN_RUN: u64 = 600;
const SYNC_NOTED_ON_DISK: u64 = 86_400;

#[derive(Clone)]
pub struct Input<'a> {
    /// The cluster's current view, or why there is none. `None` where it wasn't asked.
    pub cluster: Option<Result<Arc<Snapshot>, NoView>>,
    pub feedback: Feedback,
    /// Units that are in no directory: those of `-f` that weren't stored.
    pub extra: Option<&'a Local>,
    pub deadline: Deadline,
    pub overdue: Overdue,
    /// This is the boot's first `apply` that may use the API.
    pub booting: bool,
    /// Failed units whose backoff ends before this moment are started again.
    pub retry_until: Moment,
    /// A revision that was rolled back may have its one try of this boot.
    pub retry_rejected: bool,
    /// No Unit is desired.
    pub reset: bool,
}

impl Input<'_> {
    pub fn offline(deadline: Deadline) -> Self {
        Self {
            cluster: None,
            feedback: Feedback::default(),
            extra: None,
            deadline,
            overdue: Overdue::ByAge,
            booting: false,
            retry_until: 0,
            retry_rejected: false,
            reset: false,
        }
    }
}

pub struct Done {
    pub outcome: Outcome,
    pub identity: Identity,
    pub boot: Boot,
    /// The paths in the ledger.
    pub paths: Vec<PathBuf>,
    pub touched: bool,
    /// What was skipped among the local Units.
    pub notes: Vec<String>,
}

/// Takes the result of [`super::node::lock`], and lets go of it at the end.
pub fn run(settings: &Settings, input: &Input, _lock: File) -> Result<Done> {
    let shelves = Shelves::new(settings);
    let mut pass = Pass::open(settings, &shelves, input, true)?;
    let mut desired = pass.round()?;
    if pass.judge() {
        desired = pass.round()?;
        pass.judge();
    }
    pass.finish(desired)
}

pub struct Pass<'a> {
    pub node: Node<'a>,
    pub files: Files<'a>,
    pub input: &'a Input<'a>,
    identity: Identity,
    local: Local,
    disabled: BTreeSet<String>,
    /// The cluster's Units that this pass goes by.
    cluster: Option<Arc<Snapshot>>,
}

impl<'a> Pass<'a> {
    /// Reads the state and the sources, and takes in what has become of the earlier passes' work.
    pub fn open(
        settings: &'a Settings,
        shelves: &'a Shelves,
        input: &'a Input,
        writable: bool,
    ) -> Result<Self> {
        let mut node = Node::open(settings, shelves, writable)?;
        let identity = node.identify();
        let local = if input.reset {
            Local::default()
        } else {
            read_local(settings, input.extra)
        };
        let mut disabled = cache::disabled(&shelves.disk, writable);
        disabled.extend(settings.disabled.iter().cloned());
        let errors = local
            .broken
            .iter()
            .map(|(_, error)| error.clone())
            .collect();
        let synced_at = node.boot.summary.synced_at;
        node.boot.summary = Summary {
            node: identity.name.clone(),
            errors,
            synced_at,
            ..Summary::default()
        };
        node.boot.waited |= input.booting;
        let mut pass = Self {
            files: Files::open(&node),
            node,
            input,
            identity,
            local,
            disabled,
            cluster: None,
        };
        pass.take_cluster();
        let limit = settings.deadline.as_micros() as Moment;
        let paths = pass.files.ledger.files.keys();
        let laid = || owed::unit_files(&settings.layout, paths);
        with_systemd(&mut pass.node, input.deadline, |boot, systemd| {
            let pending = observe::look(boot, systemd)?;
            if writable {
                observe::free_kubelet(boot, systemd, &pending, input.overdue, limit, laid)
            } else {
                Ok(())
            }
        });
        pass.judge();
        Ok(pass)
    }

    fn take_cluster(&mut self) {
        let node = &mut self.node;
        let fresh = self
            .input
            .cluster
            .as_ref()
            .and_then(|view| view.as_ref().ok());
        if let Some(snapshot) = fresh.filter(|snapshot| snapshot.node == self.identity.name) {
            node.cache.refresh(snapshot.clone());
            (node.boot.summary.source, self.cluster) = (Origin::Api, Some(snapshot.clone()));
            if let Some(labels) = &snapshot.labels {
                self.identity.fallback_labels.clone_from(labels);
            }
            return;
        }
        let no_view = self.input.cluster.clone().and_then(Result::err);
        let synced = node.cache.cluster.is_some();
        let normal = no_view.as_ref().is_some_and(|it| it.is_normal(synced));
        let mut reasons = Vec::from_iter(no_view.map(|it| it.message));
        if node.cache_is_foreign() {
            reasons.push(
                "the cache is from a cluster with another CA, so it is not replayed".to_owned(),
            );
        } else if let Some(cached) = &node.cache.cluster {
            (node.boot.summary.source, self.cluster) = (Origin::Cache, Some(cached.clone()));
            reasons.extend(
                (!node.settings.has_cluster()).then(|| "no server is configured".to_owned()),
            );
        }
        node.boot.summary.source_error_is_normal = normal && reasons.len() == 1;
        node.boot.summary.source_error = (!reasons.is_empty()).then(|| reasons.join("; "));
    }

    pub fn choose(&mut self) -> Desired {
        if self.input.reset {
            return Desired::nothing(&self.node);
        }
        let no_cluster = !self.node.settings.has_cluster() && self.node.cache.cluster.is_none();
        let sources = Sources {
            local: &self.local,
            cluster: self.cluster.as_deref(),
            labels: &self.identity.fallback_labels,
            disabled: &self.disabled,
            complete: self.local.broken.is_empty()
                && (no_cluster || self.node.boot.summary.source == Origin::Api),
        };
        desired::choose(&mut self.node, &sources, self.input)
    }

    fn round(&mut self) -> Result<Desired> {
        let (layout, deadline) = (&self.node.settings.layout, self.input.deadline);
        let former = self
            .node
            .boot
            .units
            .iter()
            .map(|(name, run)| (name.clone(), run.standing.uid.clone()))
            .collect();
        let mut desired = self.choose();
        let survey = self.files.lay(&mut self.node, &mut desired, deadline)?;
        self.take_stock(&mut desired, &survey, &former);
        if layout.root.is_none() {
            let errors = tune::tune(&mut self.node, &desired, &survey.claims, deadline)?;
            self.node.boot.summary.errors.extend(errors);
        }
        let env = facts::node_env(layout, &self.identity.name);
        envelope::write_plain(&layout.run_dir().join("node.env"), env.as_bytes(), 0o644)?;
        self.node.boot.retry(self.input.retry_until);
        with_systemd(&mut self.node, deadline, |boot, systemd| {
            start::queue(boot, systemd)?;
            if boot
                .services
                .values()
                .any(|service| service.state == State::Stopping)
            {
                observe::look(boot, systemd)?;
            }
            observe::forget_finished(boot, systemd)
        });
        Ok(desired)
    }

    fn finish(mut self, desired: Desired) -> Result<Done> {
        let synced = self.note_sync();
        let node = &mut self.node;
        if let Err(error) = node.save_cache() {
            node.boot.summary.errors.push(format!("{error:#}"));
        }
        let warnings = [&node.shelves.disk, &node.shelves.run]
            .into_iter()
            .flat_map(|shelf| shelf.take_warnings());
        node.boot.summary.warnings = warnings.chain(self.input.feedback.error.clone()).collect();
        if node.settings.layout.root.is_none()
            && node.settings.has_cluster()
            && !node.shelves.disk.uses_fallback()
            && node.is_forgetful()
        {
            let dir = node.settings.state_dir.display();
            node.boot.summary.warnings.push(format!(
                "{dir} is not on a disk, so nothing can be replayed at the next boot"
            ));
        }
        required::publish(
            node.settings,
            &node.boot,
            self.cluster.is_some() || self.input.reset,
        )?;
        node.save_boot()?;
        with_systemd(node, self.input.deadline, observe::release_batches);
        node.save_boot()?;
        let mut outcome = outcome(&node.boot, desired);
        outcome.report.synced_at = synced.map(timestamp).or(outcome.report.synced_at);
        let paths = self.files.ledger.files.into_keys().collect();
        Ok(Done {
            outcome,
            identity: self.identity,
            boot: self.node.boot,
            paths,
            touched: self.files.touched,
            notes: self.local.notes,
        })
    }

    /// Returns the time, if this pass had a current view.
    fn note_sync(&mut self) -> Option<u64> {
        let (now, changed) = (facts::wall_clock(), self.node.cache_changed());
        let Node {
            boot: Boot { summary, .. },
            cache,
            ..
        } = &mut self.node;
        if summary.source != Origin::Api {
            summary.synced_at = summary.synced_at.or(cache.synced_at);
            return None;
        }
        let older_than = |at: Option<u64>, age| at.is_none_or(|at| now.abs_diff(at) >= age);
        if changed || older_than(cache.synced_at, SYNC_NOTED_ON_DISK) {
            (cache.synced_at, summary.synced_at) = (Some(now), Some(now));
        } else if older_than(summary.synced_at, SYNC_NOTED_IN_RUN) {
            summary.synced_at = Some(now);
        }
        Some(now)
    }
}

/// Trouble with systemd ends no pass: what it is owed stays on record for the next.
fn with_systemd(
    node: &mut Node,
    deadline: Deadline,
    work: impl FnOnce(&mut Boot, Systemd) -> Result<()>,
) {
    if let Some(systemd) = Systemd::of(&node.settings.layout, deadline)
        && let Err(error) = work(&mut node.boot, systemd)
    {
        node.boot.summary.systemd_error = Some(setback(&error));
    }
}

pub fn read_local(settings: &Settings, extra: Option<&Local>) -> Local {
    let layout = &settings.layout;
    let mut local = Local::default();
    layout
        .units_dirs()
        .iter()
        .for_each(|dir| local.read_dir(dir, &|file| layout.behind(file)));
    if let Some(extra) = extra.cloned() {
        local.units.extend(extra.units);
        local.broken.extend(extra.broken);
    }
    local
}
