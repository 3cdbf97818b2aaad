//! Reads the sources of a pass: the local Units, and the cluster's from a view or from the cache.

use super::addresses::Addresses;
use super::downloads::Failures;
use super::identity::{identify, is_foreign};
use crate::cluster::{NoView, View};
use crate::deadline::Deadline;
use crate::host::facts;
use crate::plan::revisions::desired::{Desired, Overdue, PassInfo, Sources, Trigger};
use crate::state::boot::Summary;
use crate::state::exchange::{Feedback, Identity};
use crate::state::node::NodeState;
use crate::state::trial::CheckResults;
use crate::store::local::Local;
use crate::store::node::NodeStore;
use crate::unit::{NodeFacts, Origin};

/// `syncedAt` is stored anew at these ages, in seconds, so that a pass with no change writes nothing.
const SYNC_NOTED_IN_RUN: u64 = 600;
const SYNC_NOTED_ON_DISK: u64 = 86_400;

/// What the caller of a pass brings to it.
pub struct Input<'a> {
    pub trigger: Trigger,
    /// The cluster's current view, or why there is none. `None` where it wasn't asked.
    pub cluster: Option<Result<View, NoView>>,
    pub feedback: Feedback,
    pub checks: CheckResults,
    pub download_failures: Failures,
    /// Units that are in no directory: those of `-f` that weren't stored.
    pub extra: Option<&'a Local>,
    pub deadline: Deadline,
    pub overdue: Overdue,
    /// This is the boot's first `apply` that may use the API.
    pub booting: bool,
}

/// What was learnt besides the desired set.
pub struct Reading {
    pub identity: Identity,
    /// What was skipped among the local Units.
    pub notes: Vec<String>,
    /// There are Units from the API or the cache, or none are wanted.
    pub has_set: bool,
    /// Another process has cached a view that may be newer than this one, which was therefore not used.
    pub is_behind: bool,
    pub addresses: Addresses,
}

impl Input<'_> {
    pub fn offline(trigger: Trigger, deadline: Deadline) -> Self {
        Self {
            trigger,
            cluster: None,
            feedback: Feedback::default(),
            checks: CheckResults::new(),
            download_failures: Failures::new(),
            extra: None,
            deadline,
            overdue: Overdue::ByAge,
            booting: false,
        }
    }
}

/// Begins the pass's summary too, and caches the view.
pub fn read(input: &Input, store: &NodeStore, state: &mut NodeState) -> (Desired, Reading) {
    let settings = store.settings;
    let is_reset = input.trigger == Trigger::Reset;
    let local = if is_reset {
        Local::default()
    } else {
        Local::of_node(&settings.layout, input.extra)
    };
    let mut reading = Reading {
        identity: identify(settings, state),
        notes: local.notes().cloned().collect(),
        has_set: is_reset,
        is_behind: false,
        addresses: Addresses::default(),
    };
    state
        .boot
        .download_failures
        .extend(input.download_failures.clone());
    state.boot.waited |= input.booting;
    state.boot.summary = Summary {
        node: reading.identity.name.clone(),
        errors: Vec::from_iter(local.broken.iter().map(|(_, error)| error.clone())),
        synced_at: state.boot.summary.synced_at,
        ..Summary::default()
    };
    let is_first_view = state.cache.cluster.is_none();
    take_view(input, store, state, &mut reading);
    let source = state.boot.summary.source;
    reading.has_set |= source != Origin::Local;

    let mut desired = Desired {
        pass: PassInfo {
            trigger: input.trigger,
            overdue: input.overdue,
            booting: input.booting,
            is_first_view,
            began: facts::now(),
            patience: settings.deadline.into(),
            confirm_timeout: settings.confirm_timeout.into(),
        },
        complete: true,
        ..Desired::default()
    };
    if !is_reset {
        let cluster = state.cache.cluster.as_deref();
        let of_cluster = cluster.iter().flat_map(|cluster| &cluster.units);
        let manifests = local.units.values().map(|unit| &unit.manifest);
        let remembered = &mut state.cache.addresses;
        reading.addresses = Addresses::for_units(manifests.chain(of_cluster), remembered);
        let addresses = &reading.addresses.or_remembered(
            remembered,
            &mut state.boot.lost_addresses,
            input.trigger,
        );
        let sources = Sources {
            local: &local.units,
            broken: local.suspects(),
            dirs: &settings.layout.units_dirs(),
            cluster: cluster.filter(|_| source != Origin::Local),
            scope: settings.layout.scope,
            node: NodeFacts {
                name: &reading.identity.name,
                labels: &reading.identity.fallback_labels,
                addresses,
            },
        };
        desired.units = sources.select();
        desired.deselected = sources.deselected(&state.cache, &desired.units, input.booting);
        desired.unreadable = sources.unreadable(&state.cache, &desired.units);
        desired.disabled = store.disabled(input.trigger != Trigger::DryRun);
        desired.disabled.extend(settings.disabled.iter().cloned());
        desired.held = &state.boot.held - &desired.disabled;
        desired.turns.clone_from(&input.feedback.turns);
        let no_cluster = !settings.has_cluster() && state.cache.cluster.is_none();
        desired.complete = local.broken.is_empty() && (no_cluster || source == Origin::Api);
        if let Some(mistake) = &settings.mistake {
            state.boot.summary.errors.push(mistake.clone());
            desired.remove_nothing(&state.cache, mistake);
        }
    }
    (desired, reading)
}

fn take_view(input: &Input, store: &NodeStore, state: &mut NodeState, reading: &mut Reading) {
    let NodeState { boot, cache, .. } = state;
    if let Some(Ok(View { snapshot, age, .. })) = &input.cluster
        && snapshot.node == reading.identity.name
    {
        let differs = cache.cluster.as_ref().is_some_and(|it| it != snapshot);
        reading.is_behind = differs && !age.includes(boot.view);
        if !reading.is_behind {
            if differs || cache.cluster.is_none() {
                boot.view = *age;
            }
            cache.refresh(snapshot.clone());
        }
        if let Some(labels) = cache.cluster.as_ref().and_then(|it| it.labels.as_ref()) {
            reading.identity.fallback_labels.clone_from(labels);
        }
        boot.summary.source = Origin::Api;
        return;
    }
    let no_view = input.cluster.as_ref().and_then(|view| view.as_ref().err());
    let is_normal = no_view.is_some_and(|it| it.is_normal(cache.cluster.is_some()));
    let mut reasons = Vec::from_iter(no_view.map(|it| it.message.as_str()));
    if is_foreign(cache, store.settings) {
        reasons.push("the cache is from a cluster with another CA, so it is not replayed");
    } else if cache.cluster.is_some() {
        boot.summary.source = Origin::Cache;
        reasons.extend((!store.settings.names_cluster()).then_some("no server is configured"));
    }
    boot.summary.source_error_is_normal = is_normal && reasons.len() == 1;
    boot.summary.source_error = (!reasons.is_empty()).then(|| reasons.join("; "));
}

/// Notes when the cache was last current. Returns the time, if that is now.
pub fn note_sync(store: &NodeStore, NodeState { boot, cache, .. }: &mut NodeState) -> Option<u64> {
    let now = facts::wall_clock();
    let summary = &mut boot.summary;
    if summary.source != Origin::Api {
        summary.synced_at = summary.synced_at.or(cache.synced_at);
        return None;
    }
    let older_than = |at: Option<u64>, age| at.is_none_or(|at| now.abs_diff(at) >= age);
    if store.has_changed(cache) || older_than(cache.synced_at, SYNC_NOTED_ON_DISK) {
        cache.synced_at = Some(now);
        summary.synced_at = Some(now);
    } else if older_than(summary.synced_at, SYNC_NOTED_IN_RUN) {
        summary.synced_at = Some(now);
    }
    Some(now)
}
