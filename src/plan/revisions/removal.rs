//! Keeps a Unit that is deleted or deselected for as long as it may not go, or may be needed again.

use super::desired::{Desired, Selected, Trigger};
use super::select::{Choice, Choices, choose};
use super::trial::signs;
use super::turns::{VitalPaths, min_ready};
use crate::plan::observed::Context;
use crate::state::boot::Removal;
use crate::state::change::Change;
use crate::state::exchange::{Progress, TurnRequest};
use crate::state::health::{Health, health};
use crate::state::history::History;
use crate::state::node::NodeState;
use crate::state::reason::Wait;
use crate::state::signs::{Sign, Vital};
use crate::unit::{File, Spec, Stage, Strategy, Ticket, Turns};
use std::collections::BTreeMap;

/// Returns the deletions whose turns begin now.
pub fn hold_back(
    choices: &mut Choices,
    desired: &Desired,
    paths: &VitalPaths,
    context: Context,
) -> BTreeMap<String, Removal> {
    let state = context.state;
    let mut removals = BTreeMap::new();
    let known = state.cache.units.keys();
    let unknown = desired.deselected.keys();
    let unknown = unknown.filter(|name| !state.cache.units.contains_key(*name));
    for name in known.chain(unknown) {
        let is_forced = desired.disabled.contains(name) || desired.pass.trigger == Trigger::Reset;
        if is_forced || choices.units.get(name).is_some_and(|choice| !choice.gone) {
            continue;
        }
        let history = state.cache.units.get(name);
        // A deselection is a change to a revision with nothing in it, so that it can be undone.
        let deselection = desired.deselected.get(name);
        let deselection = deselection.map(|unit| choose(name, unit, desired, paths, context));
        let wait = deselection.as_ref().and_then(|it| it.assigned.wait.clone());
        let way_back = history
            .filter(|_| matches!(wait, None | Some(Wait::Turn)))
            .and_then(|history| as_way_back(name, history, desired, state));
        let has_anything = deselection.as_ref().is_some_and(|choice| {
            let mut offered = choice.candidates.iter();
            state.cache.current(name).is_some() || offered.any(|it| !it.revision.spec.is_nothing())
        });
        let stays = match (way_back, deselection, history) {
            (Some(way_back), ..) => Some(way_back),
            (_, Some(choice), _) if wait.is_some() => has_anything.then_some(choice),
            (_, Some(choice), Some(history)) => can_be_undone(history, context).then_some(choice),
            (_, None, Some(history)) => {
                delete_in_turn(name, history, desired, paths, context, &mut removals)
            }
            (.., None) => None,
        };
        choices.units.extend(stays.map(|it| (name.clone(), it)));
    }
    removals
}

/// Whether a deselected Unit has to stay on record until its going has proved harmless.
fn can_be_undone(history: &History, context: Context) -> bool {
    match (&history.current, history.change()) {
        (None, _) | (_, Change::Absent) => false,
        (_, Change::Good(settled)) if settled.spec.is_nothing() => false,
        (Some(current), _) => current.spec.is_nothing() || !signs(context).is_empty(),
    }
}

/// The choice that keeps a deleted Unit until its turn. Once that has come, it is put in `removals`.
fn delete_in_turn(
    name: &str,
    history: &History,
    desired: &Desired,
    paths: &VitalPaths,
    context: Context,
    removals: &mut BTreeMap<String, Removal>,
) -> Option<Choice> {
    let boot = &context.state.boot;
    let record = boot.units.get(name)?;
    let current = history.current.as_ref()?;
    let spec = current.spec.parse().ok()?;
    let turns = Turns::of(spec.max_parallel, paths.are_touched_by(&spec))?;
    let disturbs_nothing = record.in_effect() != Some(&current.id)
        || matches!(health(boot, record), Health::Failed(_))
        || (turns.is_vital && boot.signs.vital(Sign::Kubelet) == Vital::Stopped);
    if history.file.is_some() || disturbs_nothing {
        return None;
    }
    let unit_uid = record.target.published_uid();
    let turn = TurnRequest {
        ticket: Ticket::of_deletion(&unit_uid),
        turns,
        unit_uid,
        generation: record.target.generation,
        is_deletion: true,
        is_deselection: false,
        stage: Stage::Proven,
        progress: Progress::Waiting,
        min_ready: min_ready(&spec),
    };
    if desired.has_turn(name, &turn) {
        let own = spec.unit.iter().map(|unit| &unit.name);
        let removal = Removal {
            services: spec.restart.iter().chain(own).cloned().collect(),
            until: desired.pass.began + turn.min_ready + desired.pass.confirm_timeout,
            turn: TurnRequest {
                progress: Progress::Trying,
                ..turn
            },
        };
        removals.insert(name.to_owned(), removal);
        return None;
    }
    let mut choice = Choice {
        created: history.created.clone(),
        in_effect: record.in_effect().cloned(),
        ..Choice::default()
    };
    choice.offer(Some(current));
    choice.assigned.target = record.target.clone();
    choice.assigned.wait = Some(Wait::RemovalTurn);
    choice.assigned.turn = Some(turn);
    Some(choice)
}

/// The choice that keeps a Unit for whenever the one that replaces it is not in effect.
fn as_way_back(
    name: &str,
    history: &History,
    desired: &Desired,
    state: &NodeState,
) -> Option<Choice> {
    let revision = history.change().revision()?;
    let (successor, unit) = successor(&*revision.spec.parse().ok()?, desired, state)?;
    let record = state.boot.units.get(name);
    if record.is_some_and(|it| matches!(health(&state.boot, it), Health::Failed(_))) {
        return None;
    }
    let mut choice = Choice {
        withdrawn: true,
        yields_to: Some((successor.clone(), unit.target.desired.clone())),
        in_effect: record.and_then(|it| it.in_effect()).cloned(),
        ..Choice::default()
    };
    choice.offer(Some(revision));
    if let Some(record) = record {
        choice.assigned.target = record.target.clone();
    }
    // Its successor says what kubelet waits for.
    choice.assigned.target.required = false;
    choice.assigned.wait = Some(Wait::Successor(successor.clone()));
    Some(choice)
}

/// The Unit that is taking over a file of `spec`, even if it lacks a value so far.
fn successor<'a>(
    spec: &Spec,
    desired: &'a Desired,
    state: &NodeState,
) -> Option<(&'a String, &'a Selected)> {
    // Units that share a file replace each other only if they bring the same to it.
    let replaces = |other: &Spec, ours: &File| {
        let is_whole = |file: &File| file.strategy == Strategy::Replace;
        let mut theirs = other.files.iter().filter(|file| file.path == ours.path);
        theirs.any(|it| is_whole(it) || is_whole(ours) || it.source == ours.source)
    };
    let mut units = desired.units.iter();
    units.find(|(name, unit)| {
        let revision = unit.revision.as_ref().ok();
        let expanded = revision.and_then(|it| it.spec.parse().ok());
        let Some(theirs) = expanded.or(unit.spec.clone()) else {
            return false;
        };
        let change = state.cache.units.get(*name).map(History::change);
        let before = change.and_then(|change| match change.open() {
            Some(attempt) => attempt.way_back.revision(),
            None => change.revision(),
        });
        let before = before
            .and_then(|it| it.spec.parse().ok())
            .unwrap_or_default();
        let is_taken_over = |file: &File| replaces(&theirs, file) && !replaces(&before, file);
        !desired.disabled.contains(*name) && spec.files.iter().any(is_taken_over)
    })
}

#[cfg(test)]
mod tests {
    use crate::plan::revisions::desired::Trigger;
    use crate::plan::testing::*;

    const ELSEWHERE: &str = ", nodeLabelSelector: {matchLabels: {a: b}}";

    #[test]
    fn only_a_unit_that_works_waits_for_its_turn_and_keeps_it_until_its_services_are_ready() {
        for (content, waits) in [("good", true), ("bad", false)] {
            let mut world = World::default();
            let spec = format!(
                "{}, restart: [h.service], rollout: {{maxParallel: 1}}",
                service("a", content)
            );
            world.host("h.service").put("a", &spec).settle();
            world.waits_for_turns = true;
            assert_eq!(world.delete("a").settle().is_empty(), waits);
            world.waits_for_turns = false;
            for _ in 0..4 {
                world.pass(Trigger::Command);
                assert_eq!(world.state.boot.removals.contains_key("a"), waits);
            }
            world.settle();
            assert!(world.state.boot.removals.is_empty());
            assert_eq!(world.status("a"), "gone");
        }
    }

    #[test]
    fn a_deselection_is_undone_for_a_lost_sign_and_for_nothing_else() {
        for (service, status, content) in [
            ("kubelet", "RolledBack kubelet.service failed", "ours"),
            ("h", "gone", "bad"),
        ] {
            let mut world = World::default();
            let path = format!("/etc/{service}.conf");
            world.host("kubelet.service").host("h.service");
            world.write(&path, "bad", 0o644);
            let file = file(&path, "content: ours");
            let spec = format!("{file}, restart: [{service}.service]");
            world.put("a", &spec).outlast();
            world.put("a", &(spec.clone() + ELSEWHERE)).outlast();
            assert!(
                world.status("a").starts_with(status),
                "{}",
                world.status("a")
            );
            assert_eq!(world.read(&path), Some(content));
            assert_eq!(world.outlast(), "");
            assert_eq!(world.state.cache.units.is_empty(), status == "gone");

            world.delete("a").settle();
            assert_eq!(world.read(&path), Some("bad"), "a deletion is never undone");
        }
    }

    #[test]
    fn a_selector_that_is_mended_after_that_changes_nothing() {
        let mut world = World::default();
        world
            .host("kubelet.service")
            .write("/etc/kubelet.conf", "bad", 0o644);
        let spec = file("/etc/kubelet.conf", "content: ours") + ", restart: [kubelet.service]";
        world.put("a", &spec).outlast();
        world.put("a", &(spec.clone() + ELSEWHERE)).settle();
        assert_eq!(world.put("a", &spec).settle(), "");
        assert_eq!(world.status("a"), "Applied");
    }

    #[test]
    fn a_deselection_obeys_a_pause_and_waits_for_its_turn() {
        for (more, status) in [
            (", paused: true", "Pending the Unit is paused"),
            (", rollout: {maxParallel: 1}", "Pending waits for its turn"),
        ] {
            let mut world = World::default();
            world.put("a", &service("a", "one")).outlast();
            world.waits_for_turns = true;
            world.put("a", &(service("a", "one") + ELSEWHERE + more));
            assert_eq!(world.outlast(), "");
            assert_eq!(world.status("a"), status);
            assert_eq!(world.put("a", &service("a", "one")).settle(), "");
        }
    }

    #[test]
    fn a_unit_that_only_shares_a_file_keeps_no_deleted_one() {
        let key = |text| file("/etc/keys", &format!("content: {text}, strategy: Append"));
        let mut world = World::default();
        world.put("a", &key("a")).settle();
        world.put("b", &(key("b") + ", paused: true")).delete("a");
        assert_eq!(world.settle(), "-/etc/keys");
    }

    #[test]
    fn a_renamed_unit_is_the_way_back_until_its_successor_is_good() {
        for strategy in ["Replace", "MergeJson"] {
            let spec = |more: &str| {
                let fields = format!("content: '{{\"a\": 1}}', strategy: {strategy}");
                format!("files: [{{path: /etc/x, {fields}}}{more}], restart: [h.service]")
            };
            for (more, stays) in [
                ("", false),
                (", {path: /etc/h.conf, content: bad}", true),
                (", {path: /etc/y, content: y, owner: nobody}", true),
                (", {path: /etc/y, secretKeyRef: {name: s, key: k}}", true),
            ] {
                let mut world = World::default();
                world.host("h.service").put("old", &spec("")).outlast();
                world.delete("old").put("new", &spec(more)).outlast();
                assert!(world.read("/etc/x").is_some(), "{strategy}{more}");
                let status = world.status("old");
                assert_eq!(status.contains("stays until Unit new"), stays, "{status}");
                assert_eq!(world.state.cache.units.contains_key("old"), stays);
                assert_eq!(world.outlast(), "");

                world.delete("new").settle();
                assert_eq!(world.read("/etc/x"), None);
            }
        }
    }
}
