//! Which changes take turns, and when this node needs none.

use super::desired::{Desired, LastGood, Selected};
use crate::plan::observed::Context;
use crate::state::exchange::{Progress, TurnRequest};
use crate::state::history::History;
use crate::state::node::NodeState;
use crate::state::signs::{Sign, Vital};
use crate::state::time::Span;
use crate::unit::{DEFAULT_MIN_READY, HostPath, Origin, Revision, Spec, Stage, Turns};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The paths for which some Unit restarts kubelet or a runtime.
pub struct VitalPaths(BTreeSet<HostPath>);

impl VitalPaths {
    pub fn of(desired: &Desired, state: &NodeState) -> Self {
        let wanted = desired.units.values().flat_map(|unit| &unit.revision);
        let laid = state.cache.units.values().flat_map(|it| &it.current);
        let mut paths = BTreeSet::new();
        for spec in specs(wanted.chain(laid)).filter(|spec| spec.is_vital()) {
            paths.extend(spec.files.iter().map(|file| file.path.clone()));
        }
        Self(paths)
    }

    /// Whether laying or taking back `spec` restarts kubelet or a runtime.
    pub fn are_touched_by(&self, spec: &Spec) -> bool {
        spec.is_vital() || spec.files.iter().any(|file| self.0.contains(&file.path))
    }
}

fn specs<'a>(revisions: impl Iterator<Item = &'a Revision>) -> impl Iterator<Item = Arc<Spec>> {
    revisions.flat_map(|revision| revision.spec.parse())
}

/// What the node asks of the cluster for the change to `revision`, if that takes turns.
pub fn request(
    unit: &Selected,
    revision: &Revision,
    history: &History,
    paths: &VitalPaths,
) -> Option<TurnRequest> {
    let ticket = unit.ticket.clone()?;
    let way_back = history.change().attempt().map(|it| &it.way_back);
    let before = way_back.and_then(|it| it.revision());
    let before = history.current.iter().chain(before);
    let remembered = unit
        .last_good
        .revision()
        .filter(|_| history.good().is_none());
    let mut involved = specs(before.chain(remembered).chain([revision]));
    let is_vital = involved.any(|spec| paths.are_touched_by(&spec));
    Some(TurnRequest {
        ticket,
        turns: Turns::of(unit.max_parallel, is_vital)?,
        unit_uid: unit.target.published_uid(),
        generation: unit.target.generation,
        is_deletion: false,
        is_deselection: unit.target.deselected,
        stage: unit.stage.clone(),
        progress: Progress::Trying,
        min_ready: min_ready(&*revision.spec.parse().ok()?),
    })
}

pub fn min_ready(spec: &Spec) -> Span {
    Span::seconds(spec.min_ready.unwrap_or(DEFAULT_MIN_READY))
}

/// Whether kubelet is there and isn't running, so that a change restarts nothing.
fn is_kubelet_stopped(context: Context) -> bool {
    let signs = &context.state.boot.signs;
    signs.services_of(Sign::Kubelet).next().is_some()
        && matches!(signs.vital(Sign::Kubelet), Vital::Stopped | Vital::Unknown)
}

/// Whether a node that has nothing of the Unit may lay `last_good` with no turn.
pub fn may_begin_with(
    last_good: &Revision,
    unit: &Selected,
    paths: &VitalPaths,
    context: Context,
) -> bool {
    let is_vital = specs([last_good].into_iter()).any(|spec| paths.are_touched_by(&spec));
    let pass = context.pass;
    !Turns::of(unit.max_parallel, is_vital).is_some_and(|turns| turns.is_vital)
        || pass.booting
        || pass.is_first_view
        || is_kubelet_stopped(context)
}

/// Whether the node takes the change with no turn, because it restarts nothing and has nothing safer.
pub fn needs_none(
    turns: Turns,
    unit: &Selected,
    history: &History,
    remembered: &LastGood,
    context: Context,
) -> bool {
    let boot = &context.state.boot;
    let is_stopped = turns.is_vital && is_kubelet_stopped(context);
    let is_booting = context.pass.booting || is_stopped;
    let has_own = history.good().is_some();
    if !has_own && matches!(remembered, LastGood::Unknown) {
        return is_booting;
    }
    // The cache can't say whether the rollout has halted since.
    if boot.summary.source != Origin::Api {
        return false;
    }
    if is_stopped && boot.signs.has_held(Sign::Kubelet) {
        return true;
    }
    is_booting && (unit.stage == Stage::Proven || (has_own && turns.max_parallel.is_none()))
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;
    use crate::unit::{Halt, Stage};

    fn flags(content: &str, more: &str) -> String {
        let file = file("/etc/kubelet.conf", &format!("content: {content}"));
        format!("{file}, restart: [kubelet.service]{more}")
    }

    /// A node that has had its turn for the first revision, and gets no more.
    fn running(more: &str) -> World {
        let mut world = World::default();
        world.is_in_touch = Some(|_| true);
        world.host("kubelet.service").put("a", &flags("one", more));
        world.outlast();
        world.waits_for_turns = true;
        world
    }

    #[test]
    fn only_what_restarts_kubelet_or_a_runtime_takes_turns_by_default() {
        let shared = |content| file("/etc/s", &format!("content: {content}, strategy: Append"));
        let runtime = format!("{}, restart: [containerd.service]", shared("x"));
        let only_guards = flags("one", ", minReadySeconds: 3");
        for (name, spec, waits) in [
            ("a", flags("two", ""), true),
            ("a", flags("two", ", rollout: {maxParallel: '100%'}"), false),
            ("a", file("/etc/kubelet.conf", "content: two"), true),
            ("a", flags("one", ", reportLogs: true"), false),
            ("a", only_guards, false),
            ("b", service("b", "x"), false),
            ("b", shared("y"), true),
        ] {
            let mut world = running("");
            world.put("runtime", &runtime).put(name, &spec).settle();
            let status = world.status(name);
            assert_eq!(status.contains("waits for its turn"), waits, "{spec}");
        }
    }

    #[test]
    fn a_node_whose_kubelet_is_stopped_takes_no_turn() {
        let mut world = running(", rollout: {maxParallel: 1}");
        world.units.remove(&name("kubelet.service"));
        world.put("a", &flags("two", ", rollout: {maxParallel: 1}"));
        assert_eq!(world.settle(), "+/etc/kubelet.conf");
    }

    #[test]
    fn a_running_node_lays_no_last_good_spec_out_of_turn() {
        let mut world = running("");
        let copy = Some(world.cluster.units[0].spec.clone());
        let elsewhere = flags("one", ", nodeLabelSelector: {matchLabels: {a: b}}");
        world.put("a", &elsewhere).cluster.units[0].last_good = copy.clone();
        world.waits_for_turns = false;
        world.settle();
        world.waits_for_turns = true;
        assert_eq!(world.outlast(), "");
        world.put("a", &flags("two", "")).cluster.units[0].last_good = copy;
        assert_eq!(world.outlast(), "");
    }

    #[test]
    fn a_booting_node_takes_the_current_revision_unless_it_has_a_safer_one() {
        let halted = Stage::Halted(Halt::FailedOn(vec!["n".to_owned()]));
        let explicit = ", rollout: {maxParallel: 1}";
        for (more, stage, has_disk, has_copy, content) in [
            ("", Stage::First, true, true, Some("two")),
            ("", Stage::First, false, true, Some("one")),
            ("", Stage::First, false, false, Some("two")),
            (explicit, Stage::Spreading, true, false, Some("one")),
            (explicit, Stage::Spreading, false, true, Some("one")),
            (explicit, Stage::First, false, false, Some("two")),
            (explicit, Stage::Proven, true, false, Some("two")),
            (", paused: true", Stage::First, false, true, Some("one")),
            ("", halted.clone(), true, false, Some("one")),
            ("", halted.clone(), false, true, Some("one")),
            ("", halted.clone(), false, false, None),
        ] {
            let mut world = running("");
            let copy = world.cluster.units[0].spec.clone();
            if !has_disk {
                world.state = Default::default();
                world.disk.remove(std::path::Path::new("/etc/kubelet.conf"));
            }
            let unit = &mut world.put("a", &flags("two", more)).cluster.units[0];
            unit.last_good = has_copy.then_some(copy);
            unit.stage = stage.clone();
            world.reboot().is_booting = true;
            world.settle();
            let case = format!("{more} {stage:?} {has_disk} {has_copy}");
            assert_eq!(world.read("/etc/kubelet.conf"), content, "{case}");
        }
    }
}
