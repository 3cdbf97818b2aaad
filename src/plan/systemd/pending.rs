//! Works out what a change of Units asks of systemd, before the files change.

use super::reach::{Reach, reaches};
use crate::plan::files::action::Action;
use crate::plan::files::paths::FilePlan;
use crate::plan::observed::{Context, System};
use crate::plan::revisions::select::{Candidate, Choice, Choices};
use crate::plan::revisions::trial::validates_first;
use crate::plan::system::mounts;
use crate::state::change::Change;
use crate::state::ledger::Body;
use crate::state::node::NodeState;
use crate::state::service::{PendingAction, Service};
use crate::state::time::Moment;
use crate::state::trial::{Base, Guard, Withheld};
use crate::state::unit::{Role, UnitRecord};
use crate::unit::{OnChange, Revision, SystemdUnit, UnitName};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Pending {
    /// From this plan and earlier ones.
    pub actions: BTreeMap<UnitName, PendingAction>,
    /// By Unit, the systemd units whose results are its own.
    pub follows: BTreeMap<String, BTreeSet<UnitName>>,
    /// By Unit, what waits for its `validate`.
    pub withheld: BTreeMap<String, Withheld>,
    /// Each stop that this plan calls for, with the Unit whose change is the cause.
    pub stops: Vec<(UnitName, String)>,
}

struct Planner<'a> {
    pending: Pending,
    state: &'a NodeState,
    system: &'a System,
    changes: Vec<&'a Action>,
    /// The Units' own systemd units after this plan, each with whether it is masked.
    in_use: BTreeSet<(&'a UnitName, bool)>,
    /// The Units that had files on the node before this plan.
    owners: BTreeSet<&'a str>,
}

pub fn plan_pending(
    choices: &Choices,
    files: &FilePlan,
    system: &System,
    context: Context,
) -> Pending {
    let state = context.state;
    let taken = choices.taken().map(|(_, taken)| &taken.spec.unit);
    let records = state.boot.units.iter();
    let kept = records.filter(|(name, _)| choices.is_frozen(name));
    let in_use = taken.chain(kept.map(|(_, it)| &it.role.unit)).flatten();
    let mut planner = Planner {
        pending: Pending::default(),
        state,
        system,
        changes: files.actions.iter().filter(|it| it.changes()).collect(),
        in_use: in_use.map(|unit| (&unit.name, unit.mask)).collect(),
        owners: state
            .ledger
            .files
            .values()
            .flat_map(|it| &it.owners)
            .map(String::as_str)
            .collect(),
    };
    for (name, service) in &state.boot.services {
        if let Some(earlier) = service.pending() {
            planner.pending.actions.insert(name.clone(), earlier);
        }
    }
    let mut reaches = reaches(&planner.changes, choices, system);
    // A file that was cleared away has changed, unless this plan lays it again.
    let cleared = state.attempts.cleared.iter();
    let cleared = cleared.filter(|path| !files.claims.files.contains_key(*path));
    for owner in cleared
        .filter_map(|it| state.attempts.former.get(it))
        .flatten()
    {
        reaches.entry(owner).or_default();
    }
    let mut left = Vec::new();
    for (name, choice) in &choices.units {
        let reach = reaches.get(name);
        let old = planner.plan_unit(name, choice, reach, context);
        left.extend(old.map(|old| (name, old, reach.is_some())));
    }
    for (owner, unit, files_changed) in left {
        planner.retire(owner, &unit, files_changed);
    }
    planner.stop_vanishing(files);
    let moved = mounts::plan(
        &mut planner.pending.actions,
        &planner.changes,
        choices,
        system,
        context,
    );
    for (name, taken) in choices
        .taken()
        .filter(|(_, it)| !it.early.mounts.is_empty())
    {
        let follows = planner.pending.follows.entry(name.clone()).or_default();
        follows.extend(taken.early.mount_names().cloned());
        // Its own service would keep the filesystem busy.
        if let Some(own) = taken.spec.unit.as_ref().map(|it| &it.name)
            && own.kind() == "service"
            && !system.protected.contains(own.as_str())
            && taken.early.mount_names().any(|it| moved.contains(it))
        {
            planner.stop(own, name);
        }
    }
    planner.expand_templates();
    planner.pending
}

impl Planner<'_> {
    fn action(&mut self, name: &UnitName) -> &mut PendingAction {
        let action = self.pending.actions.entry(name.clone()).or_default();
        action.retry = false;
        action
    }

    /// Returns the systemd unit that the Unit leaves. `reach` is `None` unless its files change.
    fn plan_unit(
        &mut self,
        name: &str,
        choice: &Choice,
        reach: Option<&Reach>,
        context: Context,
    ) -> Option<SystemdUnit> {
        let no_record = UnitRecord::default();
        let record = self.state.boot.units.get(name).unwrap_or(&no_record);
        let is_changing = choice.is_changing();
        let taken = choice.taken().map(|taken| taken.revision.id.clone());
        let taken = taken.map_or(Base::Nothing, Base::Revision);
        let mut withheld = record.withheld.clone();
        if let Some(undone) = withheld.take_if(|it| is_changing && it.base == taken) {
            self.refresh_early_readers(&undone, record.evidence.laid_at);
            self.pending.follows.insert(name.to_owned(), undone.follows);
            return None;
        }
        self.pending
            .follows
            .insert(name.to_owned(), record.follows.clone());
        let withholds = if is_changing {
            validates_first(name, choice, context)
        } else {
            withheld.is_some() && record.evidence.guards.contains(&Guard::Validate)
        };
        let changes = is_changing || (reach.is_some() && !choice.is_frozen());
        if !withholds {
            for (service, action) in withheld.into_iter().flat_map(|it| it.actions) {
                self.action(&service).merge(action);
            }
            return changes.then(|| self.change(name, choice, reach))?;
        }
        let mut withheld = withheld.unwrap_or_else(|| Withheld {
            base: match (&choice.in_effect, &record.revision) {
                (Some(revision), _) => Base::Revision(revision.clone()),
                (None, None) => Base::Nothing,
                (None, Some(_)) => Base::Remains,
            },
            follows: record.follows.clone(),
            actions: BTreeMap::new(),
            runs: BTreeMap::new(),
        });
        std::mem::swap(&mut self.pending.actions, &mut withheld.actions);
        let old = changes.then(|| self.change(name, choice, reach));
        std::mem::swap(&mut self.pending.actions, &mut withheld.actions);
        for service in withheld.actions.keys().filter(|it| !it.is_template()) {
            if !withheld.runs.contains_key(service)
                && let Some(unit) = self.system.units.get(service)
            {
                withheld
                    .runs
                    .insert(service.clone(), unit.invocation.clone());
            }
        }
        self.pending.withheld.insert(name.to_owned(), withheld);
        old?
    }

    /// A service that someone has started while the files were being validated has read them.
    fn refresh_early_readers(&mut self, undone: &Withheld, laid_at: Moment) {
        for (name, run) in &undone.runs {
            let unit = self.system.units.get(name);
            if unit.is_some_and(|unit| unit.invocation != *run || unit.started_at > laid_at) {
                self.refresh(name, OnChange::Restart);
            }
        }
    }

    /// Plans for a Unit whose revision or files change. Returns the systemd unit that it leaves.
    fn change(
        &mut self,
        name: &str,
        choice: &Choice,
        reach: Option<&Reach>,
    ) -> Option<SystemdUnit> {
        let next = choice.taken();
        let state = self.state;
        let files_changed = reach.is_some();
        let no_record = UnitRecord::default();
        let record = state.boot.units.get(name).unwrap_or(&no_record);
        let mut follows = record.follows.clone();
        let role = next.map(|next| Role::from(&*next.spec)).unwrap_or_default();
        // The files of a revision from an earlier boot may still be on the disk.
        let past = state.cache.current(name);
        let past = past.filter(|past| {
            record.revision.is_none() && next.is_none_or(|it| it.revision.id != past.id)
        });
        let past = past.and_then(|past| past.spec.parse().ok());
        let before = past.map_or_else(|| record.role.clone(), |spec| Role::from(&*spec));
        let change = state.cache.units.get(name).map(|it| it.change());
        let is_next = |it: &Revision| next.is_some_and(|next| next.revision.id == it.id);
        let attempt = change.and_then(Change::attempt);
        let attempt = attempt.filter(|it| is_next(&it.revision));
        let is_settled = attempt.is_none() && change.and_then(Change::good).is_some_and(is_next);
        let works = |name: &UnitName| {
            let service = state.boot.services.get(name);
            service.and_then(Service::failure).is_none()
        };
        if next.is_none() {
            follows.clear();
        } else if choice.is_fresh() {
            follows.retain(|name| {
                let service = state.boot.services.get(name);
                if role.restart.contains(name) {
                    // One that failed after it had come through the last restart says nothing of this revision.
                    !record.was_ready() || works(name)
                } else {
                    let is_open = !record.was_ready() || service.is_some_and(Service::is_awaited);
                    is_open && works(name) && !record.role.stands_for(name)
                }
            });
        }
        // An edit of only the guards is judged by them, and runs nothing again.
        let current = state.cache.current(name);
        let in_effect = current.filter(|it| choice.in_effect.as_ref() == Some(&it.id));
        let is_same = |(next, it): (&Candidate, _)| next.revision.lays_the_same_as(it);
        let is_other = choice.is_fresh() && !next.zip(in_effect).is_some_and(is_same);
        if let Some(unit) = &role.unit {
            if choice.is_fresh() && unit.mask {
                self.stop(&unit.name, name);
            }
            let action = self.action(&unit.name);
            action.stop &= unit.mask;
            action.start |= is_other && !unit.mask && !unit.name.is_template();
            if files_changed && !unit.mask {
                self.refresh(&unit.name, unit.on_change);
                self.action(&unit.name).relays |=
                    unit.name.is_trigger() && reach.is_some_and(|it| it.is_beyond_own_unit);
            }
            follows.insert(unit.name.clone());
        }
        if files_changed {
            for name in role.restart.iter().chain(&before.restart) {
                self.refresh(name, OnChange::Restart);
                self.action(name).left |= !role.restart.contains(name);
            }
            follows.extend(role.restart.iter().cloned());
            // An edit that drops a restart answers for that last one, unless it is meant to end a failure.
            let last = before
                .restart
                .iter()
                .filter(|it| next.is_some() && works(it));
            follows.extend(last.cloned());
        }
        let mut reached = Vec::new();
        for (name, how) in reach.iter().flat_map(|reach| &reach.refreshed) {
            self.refresh(name, *how);
            reached.push(name);
        }
        // A replay of what is settled has nothing to learn of the units whose files it lays.
        let is_replay = is_settled && record.revision.is_none();
        for name in reach
            .iter()
            .flat_map(|it| &it.altered)
            .filter(|_| !is_replay)
        {
            self.action(name).altered = true;
            reached.push(name);
        }
        follows.extend(reached.into_iter().filter(|_| next.is_some()).cloned());
        if choice.is_fresh() && !is_settled {
            // Its trial goes on after a reboot, or after the next edit has been undone.
            let has_had_files = record.revision.is_none() && self.owners.contains(name);
            let restarted = role.restart.iter().filter(|_| has_had_files);
            for name in restarted.chain(attempt.iter().flat_map(|it| &it.reaches)) {
                if follows.insert(name.clone()) {
                    self.action(name).follow = true;
                }
            }
        }
        if choice.assigned.target.deselected && choice.assigned.wait.is_none() {
            follows.retain(|name| state.boot.signs.sign_of(name).is_some());
        }
        self.pending.follows.insert(name.to_owned(), follows);
        let new = role.unit.as_ref().map(|new| (&new.name, new.mask));
        before.unit.filter(|old| new != Some((&old.name, old.mask)))
    }

    /// Asks for no more than it takes to give `name` its new files.
    fn refresh(&mut self, name: &UnitName, mut how: OnChange) {
        if name.is_slice() {
            // systemd applies a slice's settings when it reloads. A restart would end every service in it.
            how = OnChange::None;
        } else if let Some(point) = name.mount_point().filter(|_| how != OnChange::None) {
            // Unmounting loses what a tmpfs holds, so a mount is remounted unless its source changes.
            let mut changes = self.changes.clone();
            changes.retain(|action| !action.path.starts_with(&point));
            let moves = |action: &&Action| {
                let [before, after] = action.settings(&["What", "Type"]);
                action.path.to_string_lossy().contains(name.as_str()) && before != after
            };
            if changes.is_empty() {
                how = OnChange::None;
            } else if !changes.iter().any(moves) {
                how = OnChange::Reload;
            }
        }
        self.action(name).refresh(how);
    }

    fn stop(&mut self, name: &UnitName, cause: &str) {
        // Stopping a slice would end every service in it, kubelet perhaps.
        let stop = !name.is_slice();
        let start = self.action(name).start && self.in_use.contains(&(name, false));
        let action = self.action(name);
        *action = PendingAction::default();
        action.stop = stop;
        action.start = start;
        if stop {
            self.pending.stops.push((name.clone(), cause.to_owned()));
        }
    }

    /// Deals with a systemd unit that its Unit has left.
    fn retire(&mut self, owner: &str, unit: &SystemdUnit, files_changed: bool) {
        let (name, NodeState { boot, ledger, .. }) = (&unit.name, self.state);
        let is_laid = |name: &UnitName| {
            let mut dirs = self.system.dirs_with(name.as_str());
            dirs.any(|dir| ledger.files.contains_key(&dir.join(name.as_str())))
        };
        let ours = is_laid(name) || name.template().is_some_and(|template| is_laid(&template));
        let wanted = self.in_use.contains(&(name, unit.mask));
        let is_protected = self.system.protected.contains(name.as_str());
        if unit.mask {
            let action = self.action(name);
            action.resume = !wanted;
            action.stop = action.stop && wanted;
        } else if ours
            && !wanted
            && !is_protected
            && boot.services.get(name).is_some_and(|it| it.was_started())
        {
            self.stop(name, owner);
        } else {
            self.action(name).start &= wanted;
            if files_changed {
                self.refresh(name, unit.on_change);
            }
        }
    }

    /// Stops the units that lose their only file. A link is an alias or a mask, and its unit stays.
    fn stop_vanishing(&mut self, files: &FilePlan) {
        let removals = self.changes.iter().copied().filter(|action| {
            action.target().shape.body == Body::Absent
                && matches!(action.before.shape.body, Body::File(_))
        });
        let removals: BTreeMap<_, _> = removals.map(|action| (&action.path, action)).collect();
        for (path, action) in &removals {
            let Some(name) = self.system.unit_at(path) else {
                continue;
            };
            let remains = self.system.unit_dirs.iter().any(|(dir, names)| {
                let path = dir.join(name.as_str());
                files.claims.files.contains_key(&path)
                    || (names.contains(name.as_str()) && !removals.contains_key(&path))
            });
            if !remains && !self.system.protected.contains(name.as_str()) {
                for owner in &action.former {
                    self.stop(&name, owner);
                }
            }
        }
    }

    /// Hands what is pending for each template on to its instances.
    fn expand_templates(&mut self) {
        let actions = &mut self.pending.actions;
        let stops = &mut self.pending.stops;
        for template in Vec::from_iter(actions.keys().filter(|name| name.is_template()).cloned()) {
            let Some(instances) = self.system.instances.get(&template) else {
                continue;
            };
            let inherited = actions.remove(&template).unwrap_or_default();
            for instance in instances {
                let action = actions.entry(instance.clone()).or_default();
                action.stop |= inherited.stop;
                action.follow |= inherited.follow;
                action.altered |= inherited.altered;
                action.refresh(inherited.refresh.unwrap_or(OnChange::None));
            }
            for follows in self.pending.follows.values_mut() {
                if follows.contains(&template) {
                    follows.extend(instances.iter().cloned());
                }
            }
            for (_, cause) in Vec::from_iter(stops.extract_if(.., |(name, _)| *name == template)) {
                stops.extend(instances.iter().map(|name| (name.clone(), cause.clone())));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn a_change_asks_for_no_more_than_it_needs() {
        let own = |name: &str, fields: &str| format!("unit: {{path: {UNIT_DIR}/{name}, {fields}}}");
        let config = |how: &str, text: &str| {
            own(
                "h.service",
                &format!("onChange: {how}, config: {{/etc/x: {text}}}"),
            )
        };
        let restart = |name: &str, text: &str| {
            format!(
                "restart: [{name}], {}",
                file("/etc/x", &format!("content: {text}"))
            )
        };
        let mount = |what: &str, size: &str| {
            own(
                "m.mount",
                &format!("definition: \"What={what}\\nOptions={size}\""),
            )
        };
        for (before, after, jobs) in [
            (
                config("Restart", "a"),
                config("Restart", "b"),
                "Restart h.service",
            ),
            (
                config("Reload", "a"),
                config("Reload", "b"),
                "Reload h.service",
            ),
            (config("None", "a"), config("None", "b"), ""),
            (config("None", "a"), config("Restart", "a"), ""),
            (
                config("None", "a"),
                own("h.service", "mask: true"),
                "Stop h.service",
            ),
            (
                own("h.service", "mask: true"),
                restart("idle.service", "a"),
                "Start h.service",
            ),
            (
                restart("h.service", "a"),
                restart("idle.service", "b"),
                "Restart h.service",
            ),
            (
                restart("t@.service", "a"),
                restart("t@.service", "b"),
                "Restart t@1.service",
            ),
            (restart("s.slice", "a"), restart("s.slice", "b"), ""),
            (
                restart("kubelet.service", "a"),
                restart("kubelet.service", "b"),
                "TryRestart kubelet.service",
            ),
            (
                service("a", "x"),
                service("b", "x"),
                "Stop a.service, Start b.service",
            ),
            (mount("a", "1M"), mount("a", "2M"), "Reload m.mount"),
            (mount("a", "1M"), mount("b", "1M"), "Restart m.mount"),
        ] {
            let mut world = World::default();
            world
                .host("h.service")
                .host("t@1.service")
                .host("s.slice")
                .host("kubelet.service");
            world.put("a", &before).settle();
            let effects = world.put("a", &after).settle();
            let asked = effects
                .split(", ")
                .filter(|it| it.starts_with(char::is_uppercase));
            assert_eq!(Vec::from_iter(asked).join(", "), jobs, "{after}");
        }
    }

    #[test]
    fn a_restart_waits_for_the_file_that_a_stopping_unit_shares() {
        let mut world = World::default();
        let shared = file("/etc/x", "content: x");
        world.put("a", &format!("{shared}, {}", service("a", "x")));
        world.put("b", &format!("{shared}, restart: [h.service]"));
        world.host("h.service").settle();
        let effects = world.delete("a").delete("b").settle();
        assert!(
            effects.ends_with("-/etc/x, reload, Restart h.service"),
            "{effects}"
        );
    }

    #[test]
    fn an_edit_of_only_the_guards_is_judged_by_them_and_starts_nothing() {
        let mut world = World::default();
        let spec = service("a", "Validate");
        world.put("a", &spec).outlast();
        world.units.remove(&name("a.service"));
        for (guard, status) in [
            ("minReadySeconds: 1", "Applied"),
            ("validate: [x]", "RolledBack"),
        ] {
            assert_eq!(world.put("a", &format!("{spec}, {guard}")).settle(), "");
            assert!(world.status("a").starts_with(status), "{guard}");
        }
    }

    #[test]
    fn a_service_stops_before_its_files_go() {
        let mut world = World::default();
        world.put("a", &service("a", "x")).settle();
        let want = format!("Stop a.service, -/etc/a.conf, -{UNIT_DIR}/a.service, reload");
        assert_eq!(world.delete("a").settle(), want);
    }
}
