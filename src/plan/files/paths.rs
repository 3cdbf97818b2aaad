//! Compares the Units' claims with the disk and the ledger, and plans every path.

use super::access::differs_by_default;
use super::action::{Action, Work};
use super::claim::Claim;
use super::conflicts::{Claims, resolve_conflicts};
use super::file;
use super::merge::BadPart;
use super::original::{self, Adopted, Copied};
use crate::plan::observed::{Context, Unreadable};
use crate::plan::revisions::select::{Choice, Choices};
use crate::plan::system::mounts;
use crate::state::ledger::{Body, Entry, Version};
use crate::state::node::NodeState;
use crate::state::reason::Wait;
use crate::unit::RevisionId;
use crate::unit::{Strategy, UnitName};
use anyhow::{Result, anyhow, bail};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A file that is written under a pass's hands this often is left to the next one.
const MAX_OVERTAKEN: u32 = 3;

#[derive(Default)]
pub struct FilePlan {
    pub claims: Claims,
    pub actions: Vec<Action>,
    /// What is wrong at paths that are left as they are, with the Units that it fails.
    pub troubles: Vec<(Vec<String>, String)>,
    /// By Unit, a path that is left as it is because another program is writing to it.
    pub open: BTreeMap<String, PathBuf>,
    /// The Units that have to wait since they share a file with one that is held, each with that.
    held_up: BTreeMap<String, String>,
    /// Originals that can't come back.
    pub losses: Vec<String>,
    /// The Units that wait for a mount unit, which is their own or has files of theirs below it.
    pub awaiting: BTreeMap<String, UnitName>,
    /// The Units with a file that is left as it is until its owner exists, each with the cause.
    pub ownerless: BTreeMap<String, String>,
    /// For the Units' messages.
    pub notes: Vec<(String, String)>,
}

/// Takes a revision for each Unit, and plans every path. A revision that can't be laid gives way
/// to the one before it, which also undoes whatever part of it is in place.
pub fn plan_files(choices: &mut Choices, context: Context) -> FilePlan {
    let state = context.state;
    let mut may_defer = true;
    loop {
        let claims = resolve_conflicts(choices, context);
        let mut planner = Planner {
            context,
            choices,
            claims: &claims,
            may_defer,
            plan: FilePlan::default(),
            deferred: Vec::new(),
            failures: Vec::new(),
        };
        planner.plan_all();
        let mut plan = planner.plan;
        let deferred = planner.deferred;
        let failures = planner.failures;
        for action in plan.actions.iter_mut().filter(|it| it.revisions.is_empty()) {
            let related =
                |path: &&Path| path.starts_with(&action.path) || action.path.starts_with(path);
            action.clears_way = deferred.iter().any(related);
        }
        let clears_way = plan.actions.iter().any(|action| action.clears_way);
        let is_whole = deferred.is_empty() || clears_way;
        plan.held_up
            .extend(restarting_a_held_service(&plan.actions, choices, state));
        for (unit, held) in &plan.held_up {
            choices
                .of(unit, state)
                .hold_by_hand(Wait::SharedHold(held.clone()));
        }
        if !plan.held_up.is_empty() || put_off(&plan.open, choices, state) {
            continue;
        }
        if failures.is_empty() && is_whole {
            return FilePlan { claims, ..plan };
        }
        may_defer &= !failures.is_empty();
        for (name, error) in failures {
            let choice = choices.of(&name, state);
            choice.fail(&error);
            choice.withdrawn |= is_half_laid(&name, state);
        }
    }
}

/// The Units for whose `actions` a held Unit's own service would restart, each with that Unit.
fn restarting_a_held_service(
    actions: &[Action],
    choices: &Choices,
    state: &NodeState,
) -> Vec<(String, String)> {
    let role = |unit: &String| state.boot.units.get(unit).map(|it| &it.role);
    let mut found = Vec::new();
    for held in state.boot.held.iter().filter(|it| choices.is_held(it)) {
        let Some(service) = role(held).and_then(|it| it.unit.as_ref()) else {
            continue;
        };
        let writers = actions
            .iter()
            .filter(|it| it.writes())
            .flat_map(Action::units);
        for unit in writers.filter(|it| !choices.is_frozen(it)) {
            let next = choices.units.get(unit).and_then(Choice::taken);
            let names = next.map(|it| &it.spec.restart).into_iter();
            let mut names = names.chain(role(unit).map(|it| &it.restart)).flatten();
            if names.any(|name| *name == service.name) {
                found.push((unit.clone(), held.clone()));
            }
        }
    }
    found
}

/// Such a Unit has to go if the rest can't be laid, since it has no revision to go back to.
fn is_half_laid(name: &String, state: &NodeState) -> bool {
    let is_begun = |entry: &Entry| !entry.settled && entry.owners.contains(name);
    state.cache.current(name).is_none() && state.ledger.files.values().any(is_begun)
}

/// Has each new revision wait whole if one of its files is `open`, and says whether any does.
/// A Unit that goes back waits only at that path, so that a writer can't keep a bad edit in place.
fn put_off(open: &BTreeMap<String, PathBuf>, choices: &mut Choices, state: &NodeState) -> bool {
    let mut any = false;
    for (name, path) in open {
        let Some(choice) = choices.units.get_mut(name).filter(|it| it.is_fresh()) else {
            continue;
        };
        let record = state.boot.units.get(name);
        let has_nothing = record.is_none_or(|it| it.revision.is_none());
        if has_nothing || (choice.taken == Some(0) && choice.assigned.wait.is_none()) {
            choice.await_close(path, is_half_laid(name, state));
            any = true;
        }
    }
    any
}

struct Planner<'a> {
    context: Context<'a>,
    choices: &'a Choices,
    claims: &'a Claims,
    may_defer: bool,
    plan: FilePlan,
    /// The claimed paths that wait for a file of ours to get out of their way.
    deferred: Vec<&'a Path>,
    /// By Unit.
    failures: Vec<(String, String)>,
}

impl<'a> Planner<'a> {
    fn plan_all(&mut self) {
        let ledger = &self.context.state.ledger;
        let taken = self.choices.taken();
        let names = taken.flat_map(|(_, taken)| {
            let own = taken.spec.unit.iter().filter(|unit| !unit.mask);
            own.map(|unit| &unit.name).chain(taken.early.mount_names())
        });
        let mounts = Vec::from_iter(names.filter_map(|name| Some((name.mount_point()?, name))));
        if let Some(system) = &self.context.observed.system {
            self.plan.awaiting = mounts::awaited(self.choices, system, self.context).collect();
        }
        for path in BTreeSet::from_iter(self.claims.files.keys().chain(ledger.files.keys())) {
            let claims = self.claims.files.get(path);
            let mut entry = ledger.files.get(path);
            if entry.is_some_and(|entry| self.is_held(path, entry)) {
                continue;
            } else if let Some(mount) = self.awaited_mount(path, &mounts) {
                for claim in self.claims.at(path) {
                    self.plan.awaiting.insert(claim.unit.clone(), mount.clone());
                }
                // What was laid before the mount would be hidden by it. Any other entry is of a file on the mount.
                let found = self.context.observed.file(path);
                entry = entry.filter(|it| found.is_ok_and(|found| it.has_laid(&found.shape.body)));
            } else if let Some(claims) = claims {
                let is_kept = |claim: &Claim| self.choices.is_frozen(&claim.unit);
                if claims.iter().all(is_kept) && self.leaving(path).is_empty() {
                    continue;
                }
                if let Some(lack) = claims.iter().find_map(|it| it.lacks_account.as_ref()) {
                    let cause = format!("{}: {lack}", path.display());
                    let units = claims.iter().map(|it| (it.unit.clone(), cause.clone()));
                    self.plan.ownerless.extend(units);
                    continue;
                }
                match self.plan_claimed(path, claims) {
                    Err(error) if self.may_defer && self.is_ours_in_the_way(path, &error) => {
                        // Clearing the way for a write that has just failed would never end.
                        let owners = BTreeSet::from_iter(claims.iter().map(|claim| &claim.unit));
                        if self.has_failed(path, &self.revisions(owners), claims) {
                            continue;
                        }
                        self.deferred.push(path)
                    }
                    Err(error) => {
                        let part = error.downcast_ref().map(|BadPart { index, .. }| *index);
                        let claims = part.and_then(|at| claims.get(at..=at)).unwrap_or(claims);
                        self.blame(
                            path,
                            claims,
                            &format!("cannot lay {}: {error:#}", path.display()),
                        );
                        continue;
                    }
                    Ok(()) => continue,
                }
            }
            if let Some(entry) = entry
                && !entry.owners.iter().any(|owner| self.keeps(owner, path))
                && let Err(error) = self.plan_release(path, entry)
            {
                let trouble = format!("cannot restore {}: {error:#}", path.display());
                self.plan.troubles.push((entry.owners.clone(), trouble));
            }
        }
    }

    /// Whether one of the file's Units is held. If so, the others that are changing wait.
    fn is_held(&mut self, path: &Path, entry: &Entry) -> bool {
        let Some(held) = entry.owners.iter().find(|it| self.choices.is_held(it)) else {
            return false;
        };
        let claimants = self.claims.at(path).iter().map(|claim| &claim.unit);
        for unit in claimants.chain(&entry.owners) {
            if self
                .choices
                .units
                .get(unit)
                .is_some_and(Choice::is_changing)
            {
                self.plan.held_up.insert(unit.clone(), held.clone());
            }
        }
        true
    }

    /// The mount unit above `path` that some Unit wants, and that isn't active yet.
    fn awaited_mount(&self, path: &Path, mounts: &[(PathBuf, &UnitName)]) -> Option<UnitName> {
        let system = self.context.observed.system.as_ref()?;
        let &(_, name) = mounts.iter().find(|(point, name)| {
            path.parent().is_some_and(|dir| dir.starts_with(point))
                && !system.is_in_unit_dir(path)
                && !system.units.get(*name).is_some_and(|unit| unit.is_active())
        })?;
        Some(name.clone())
    }

    fn keeps(&self, owner: &str, path: &Path) -> bool {
        let choice = self.choices.units.get(owner);
        choice.map_or(self.choices.is_frozen(owner), |it| it.keeps(path))
    }

    fn is_fresh(&self, owner: &str) -> bool {
        self.choices.units.get(owner).is_some_and(Choice::is_fresh)
    }

    /// Fails the Units that bring a change to `path`, or else all that want it. If those are all
    /// left as they are, the change is that of the Units that give it up.
    ///
    /// A Unit that goes back is held up only at that path, so that one file can't keep a bad edit
    /// in the others.
    fn blame(&mut self, path: &Path, claims: &[Claim], error: &str) {
        let mut units = Vec::from_iter(claims.iter().map(|claim| &claim.unit));
        units.retain(|unit| !self.choices.is_frozen(unit));
        if units.is_empty() {
            let trouble = (self.leaving(path), error.to_owned());
            return self.plan.troubles.push(trouble);
        }
        let back = units.extract_if(.., |unit| self.choices.is_going_back(unit));
        let back = Vec::from_iter(back.cloned());
        let any_is_fresh = units.iter().any(|unit| self.is_fresh(unit));
        if !back.is_empty() && !any_is_fresh {
            return self.plan.troubles.push((back, error.to_owned()));
        } else if any_is_fresh {
            units.retain(|unit| self.is_fresh(unit));
        }
        let failures = units.into_iter().map(|it| (it.clone(), error.to_owned()));
        self.failures.extend(failures);
    }

    /// The owners of `path` that are not left as they are there.
    fn leaving(&self, path: &Path) -> Vec<String> {
        let entry = self.context.state.ledger.files.get(path);
        let owners = entry.iter().flat_map(|entry| &entry.owners);
        owners.filter(|it| !self.keeps(it, path)).cloned().collect()
    }

    fn action(&self, path: &Path, found: Version, work: Work) -> Action {
        let ledger = &self.context.state.ledger;
        let attempts = &self.context.state.attempts;
        let entry = ledger.files.get(path);
        let former = attempts.former.get(path).or(entry.map(|it| &it.owners));
        let mut action = Action {
            path: path.to_owned(),
            before: attempts.replaced.get(path).unwrap_or(&found).clone(),
            found,
            work,
            owners: Vec::new(),
            former: former.cloned().unwrap_or_default(),
            revisions: Vec::new(),
            clears_way: false,
            needs_quiet: false,
            keeps_aside: false,
            is_upgrade: false,
        };
        let found = &action.found;
        // A directory replaces nothing, and staging may make it.
        let replaces = action.writes() && action.target().shape.body != Body::Directory;
        let is_ours = entry.is_some_and(|entry| entry.has_laid(&found.shape.body));
        let copied = |entry| original::copied(entry, found, self.context.observed);
        action.keeps_aside = replaces && entry.map(copied) == Some(Copied::Lines);
        action.needs_quiet = replaces || (found.content.is_some() && !is_ours);
        action
    }

    /// Whether another program is writing to `path`. If so, the Units that have to do with it wait.
    fn waits_for_writer(&mut self, path: &Path, found: &Version) -> bool {
        let state = self.context.state;
        let observed = self.context.observed;
        let overtaken = state.attempts.overtaken.get(path);
        let waits = overtaken.is_some_and(|times| *times >= MAX_OVERTAKEN)
            || (found.content.is_some() && observed.being_written.get(path) == Some(&true));
        if waits {
            let claimants = self.claims.at(path).iter().map(|claim| claim.unit.clone());
            let claimants = claimants.filter(|unit| !self.choices.is_frozen(unit));
            for unit in claimants.chain(self.leaving(path)) {
                self.plan.open.entry(unit).or_insert(path.to_owned());
            }
        }
        waits
    }

    /// Whether nothing but a new default makes `action` change the file: its Units are as they were.
    fn is_upgrade(&self, action: &Action, claims: &[Claim]) -> bool {
        let state = self.context.state;
        let is_unedited = |owner: &String| {
            let taken = self.choices.units.get(owner).and_then(Choice::taken);
            let current = state.cache.current(owner);
            taken
                .zip(current)
                .is_some_and(|(taken, current)| taken.revision.id == current.id)
        };
        let old = &action.before.shape;
        let new = &action.target().shape;
        let entry = state.ledger.files.get(&action.path);
        entry.is_some_and(|entry| entry.is_as_laid(old))
            && matches!(old.body, Body::File(_) | Body::Directory)
            && old.body == new.body
            && differs_by_default(claims, old.meta, new.meta)
            && action.owners == action.former
            && action.owners.iter().all(is_unedited)
    }

    fn revisions<'b>(&self, owners: impl IntoIterator<Item = &'b String>) -> Vec<RevisionId> {
        let owners = owners.into_iter();
        let taken = owners.filter_map(|owner| self.choices.units.get(owner)?.taken());
        taken.map(|taken| taken.revision.id.clone()).collect()
    }

    /// Why the last write of `path` for `revisions` failed, unless it is to be tried again now.
    fn recent_failure(&self, path: &Path, revisions: &[RevisionId]) -> Option<&'a str> {
        let failure = self.context.state.boot.write_failure(path, revisions)?;
        (!self.context.pass.may_retry(failure.backoff)).then_some(&failure.message)
    }

    /// Blames `claims` if there is such a failure.
    fn has_failed(&mut self, path: &Path, revisions: &[RevisionId], claims: &[Claim]) -> bool {
        let failure = self.recent_failure(path, revisions);
        if let Some(error) = failure {
            let error = format!("cannot write {}: {error}", path.display());
            self.blame(path, claims, &error);
        }
        failure.is_some()
    }

    fn plan_claimed(&mut self, path: &Path, claims: &[Claim]) -> Result<()> {
        let state = self.context.state;
        let observed = self.context.observed;
        let entry = state.ledger.files.get(path);
        let found = observed.file(path)?;
        if found.shape.body == Body::Absent {
            // A directory would stand in the way of a file that is to come back.
            let is_away = |above: &&Path| {
                let entry = state.ledger.files.get(*above);
                entry.is_some_and(|entry| matches!(entry.original.body, Body::File(_)))
                    && observed
                        .file(above)
                        .is_ok_and(|it| it.shape.body == Body::Absent)
            };
            if let Some(above) = path.ancestors().skip(1).find(is_away) {
                bail!("{} is not a directory", above.display());
            }
        }
        let shared = claims.iter().any(|it| it.strategy != Strategy::Replace);
        let former = entry.iter().flat_map(|entry| &entry.owners);
        let mut unknown = Vec::from_iter(former.filter(|it| shared && self.choices.is_frozen(it)));
        unknown.retain(|owner| claims.iter().all(|claim| claim.unit != **owner));
        let step = match file::lay(path, claims, entry, &found, !unknown.is_empty(), observed) {
            // Half a file doesn't parse.
            Err(_) if self.waits_for_writer(path, &found) => return Ok(()),
            step => Box::new(step?),
        };
        let owners = BTreeSet::from_iter(claims.iter().map(|claim| &claim.unit).chain(unknown));
        let owners: Vec<_> = owners.into_iter().cloned().collect();
        let shown = path.display();
        for (unit, list) in &step.shortened {
            let note = format!(
                "the list {list} in {shown} has lost the node's own items; `lists: Add` keeps them"
            );
            self.plan.notes.push((unit.clone(), note));
        }

        if mounts::is_fstab(step.named.as_deref().unwrap_or(path)) {
            mounts::check(claims, [&found, &step.target], self.choices, self.context)?;
        }
        let in_place = step.target.shape.same(&found.shape);
        let entry = entry.filter(|entry| entry.settled && entry.owners == owners);
        let disturbed = entry.is_some_and(|entry| !entry.is_as_laid(&found.shape));
        let recorded = entry.is_some_and(|entry| {
            let last = entry.laid.last();
            last.is_some_and(|laid| laid.strategy == step.strategy && laid.sharing == step.sharing)
                && step.brought.is_none()
                && !entry.was_held
                && step.behind_link == entry.behind_link
                && step.named == entry.named
                && (step.additive
                    || step.is_alone()
                    || (entry.laid.len() == 1 && entry.secret == step.secret))
        });
        if in_place && recorded && !disturbed && step.adopted.is_none() {
            return Ok(());
        }
        let any_fresh = owners.iter().any(|owner| self.is_fresh(owner));
        let was_held = entry.is_some_and(|entry| entry.was_held);
        let repair = disturbed && !in_place && !any_fresh && !was_held;
        let mut action = Action {
            revisions: self.revisions(&owners),
            owners,
            ..self.action(path, found, Work::Lay { step, repair })
        };
        action.is_upgrade = self.is_upgrade(&action, claims);
        if self.has_failed(path, &action.revisions, claims)
            || (action.needs_quiet && self.waits_for_writer(path, &action.found))
        {
            return Ok(());
        } else if repair && !state.boot.may_repair(path, self.context.now) {
            let trouble = format!(
                "another program keeps changing {shown}; it was laid again three times in ten minutes"
            );
            self.plan.troubles.push((action.owners, trouble));
        } else {
            self.plan.actions.push(action);
        }
        Ok(())
    }

    fn plan_release(&mut self, path: &Path, entry: &Entry) -> Result<()> {
        let observed = self.context.observed;
        let found = match observed.file(path) {
            Err(Unreadable::NotADirectory(_)) if entry.original.body == Body::Absent => {
                Version::absent(observed.new_file)
            }
            found => found?,
        };
        let original = match original::restore(entry, &found, observed) {
            Err(_) if self.waits_for_writer(path, &found) => return Ok(()),
            Err(lost) if lost.for_good => {
                let path = path.display();
                let loss = format!(
                    "the original of {path} can't come back, so the file is left as it is: {lost}"
                );
                self.plan.losses.push(loss);
                Adopted::plain(found.clone())
            }
            original => original?,
        };
        let action = self.action(path, found, Work::Release(original));
        if action.needs_quiet && self.waits_for_writer(path, &action.found) {
            return Ok(());
        }
        match self.recent_failure(path, &[]) {
            Some(error) => return Err(anyhow!("{error}")),
            None => self.plan.actions.push(action),
        }
        Ok(())
    }

    /// Whether `path` will be free once this pass has taken back what no Unit wants any more:
    /// an edit has turned a file into a directory, or a directory into a file.
    fn is_ours_in_the_way(&self, path: &Path, error: &anyhow::Error) -> bool {
        let ledger = &self.context.state.ledger;
        let observed = self.context.observed;
        let goes = |path: &Path| {
            let entry = ledger.files.get(path);
            entry.is_some_and(|entry| entry.original.body == Body::Absent)
                && self.claims.at(path).iter().all(Claim::is_directory)
        };
        if let Some(Unreadable::NotADirectory(above)) = error.downcast_ref() {
            return goes(above);
        }
        let mut open = vec![path];
        while let Some(next) = open.pop() {
            let found = observed.file(next);
            let is_directory = found.is_ok_and(|found| found.shape.body == Body::Directory);
            if is_directory && ledger.directories.contains_key(next) {
                let listing = observed.listings.get(next).into_iter().flatten();
                open.extend(listing.map(PathBuf::as_path));
            } else if is_directory || !goes(next) {
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::revisions::desired::Trigger;
    use crate::plan::testing::*;
    use crate::state::ledger::Body;
    use crate::state::time::SECOND;
    use std::path::Path;

    #[test]
    fn an_edit_can_turn_a_file_into_a_directory() {
        let mut world = World::default();
        world.put("a", &file("/etc/x", "content: x")).settle();
        let effects = world.put("a", &file("/etc/x/y", "content: x")).settle();
        assert_eq!(effects, "-/etc/x, +/etc/x/y");
    }

    #[test]
    fn a_file_comes_back_if_the_directory_that_was_to_replace_it_cannot_be_written() {
        let mut world = World::default();
        world.put("a", &file("/etc/x", "content: x")).settle();
        world.immutable.insert("/etc/x/y".into());
        world.put("a", &file("/etc/x/y", "content: x"));
        assert_eq!(world.pass(Trigger::Command), ["-/etc/x", "+/etc/x"]);
    }

    #[test]
    fn a_failed_write_is_undone_restarts_nothing_and_waits_for_its_backoff() {
        let hangup = false;
        let settled = false;
        let mut world = World::default();
        let watch = Trigger::Watch { hangup, settled };
        world.host("h.service").immutable.insert("/etc/z".into());
        let files = "files: [{path: /etc/a, content: x}, {path: /etc/z, content: x}]";
        world.put("a", &format!("{files}, restart: [h.service]"));
        assert_eq!(world.pass(watch), ["+/etc/a", "-/etc/a"]);
        assert_eq!(world.status("a"), "Failed cannot write /etc/z: immutable");
        world.immutable.clear();
        assert_eq!(world.pass(watch), [""; 0]);
        world.now += 3 * SECOND;
        assert_eq!(
            world.pass(watch),
            ["+/etc/z", "+/etc/a", "Restart h.service"]
        );
    }

    #[test]
    fn a_file_that_cannot_be_written_keeps_no_bad_edit_in_the_others() {
        let spec = |word| {
            let files =
                ["/etc/h.conf", "/etc/z"].map(|it| format!("{{path: {it}, content: {word}}}"));
            format!("files: [{}], restart: [h.service]", files.join(", "))
        };
        let mut world = World::default();
        world.host("h.service").put("a", &spec("good")).outlast();
        world.put("a", &spec("bad")).pass(Trigger::Command);
        world.immutable.insert("/etc/z".into());
        assert_eq!(world.settle(), "+/etc/h.conf, Start h.service");
        assert_eq!(world.read("/etc/h.conf"), Some("good"));
        let status = world.status("a");
        assert!(status.starts_with("Failed h.service failed"), "{status}");
        assert!(
            status.ends_with("cannot write /etc/z: immutable"),
            "{status}"
        );
        world.immutable.clear();
        assert_eq!(world.settle(), "+/etc/z, Restart h.service");
        assert!(world.status("a").starts_with("RolledBack"));
    }

    fn two_files(first: &str, second: &str) -> String {
        let files =
            format!("{{path: /etc/a, content: {first}}}, {{path: /etc/h.conf, content: {second}}}");
        format!("files: [{files}], restart: [h.service]")
    }

    #[test]
    fn a_way_back_is_not_blamed_while_it_lacks_a_file() {
        for is_open in [false, true] {
            let mut world = World::default();
            world
                .host("h.service")
                .put("a", &two_files("x", "x"))
                .settle();
            world
                .put("a", &two_files("y", "bad"))
                .pass(Trigger::Command);
            let obstacles = if is_open {
                &mut world.open
            } else {
                &mut world.immutable
            };
            obstacles.insert("/etc/h.conf".into());
            world.outlast();
            (world.open, world.immutable) = Default::default();
            world.settle();
            assert_eq!(
                [world.read("/etc/a"), world.read("/etc/h.conf")],
                [Some("x"); 2]
            );
            assert!(world.units[&name("h.service")].is_active());
        }
    }

    #[test]
    fn a_directory_in_the_way_keeps_no_bad_edit_in_the_other_files() {
        let mut world = World::default();
        world
            .host("h.service")
            .put("a", &two_files("x", "x"))
            .outlast();
        world
            .put("a", &two_files("y", "bad"))
            .pass(Trigger::Command);
        let (shape, content) = world.disk.get_mut(Path::new("/etc/a")).unwrap();
        shape.body = Body::Directory;
        *content = None;
        assert_eq!(world.settle(), "+/etc/h.conf, Start h.service");
    }

    #[test]
    fn a_service_gets_the_last_file_of_a_unit_that_has_left() {
        for (content, job) in [("bad", "Start"), ("fine", "Restart")] {
            let mut world = World::default();
            world.host("h.service").put("a", &two_files("x", content));
            world.pass(Trigger::Command);
            world.immutable.insert("/etc/h.conf".into());
            if content == "fine" {
                world.delete("a");
            }
            world.settle();
            world.immutable.clear();
            assert_eq!(world.settle(), format!("-/etc/h.conf, {job} h.service"));
        }
    }

    #[test]
    fn an_edit_that_cannot_be_written_is_not_half_laid_by_a_boot() {
        let mut world = World::default();
        world.is_in_touch = Some(|_| true);
        world
            .host("h.service")
            .put("a", &two_files("x", "x"))
            .outlast();
        world.immutable.insert("/etc/h.conf".into());
        world.put("a", &two_files("y", "y")).settle();
        world.reboot().pass(Trigger::Replay);
        assert_eq!(world.read("/etc/a"), Some("x"));
    }

    #[test]
    fn a_fight_over_a_file_ends_after_three_repairs() {
        let mut world = World::default();
        world.put("a", &file("/etc/x", "content: ours")).settle();
        for effects in ["+/etc/x", "+/etc/x", "+/etc/x", ""] {
            assert_eq!(world.write("/etc/x", "theirs", 0o644).settle(), effects);
        }
        assert!(
            world
                .status("a")
                .starts_with("Failed another program keeps changing")
        );
    }

    #[test]
    fn a_file_below_a_mount_comes_after_it_and_goes_before_it() {
        let mut world = World::default();
        let unit = format!("{UNIT_DIR}/mnt.mount");
        let spec = format!(
            "unit: {{path: {unit}, definition: x}}, {}",
            file("/mnt/x", "content: x")
        );
        assert_eq!(
            world.put("a", &spec).settle(),
            format!("+{unit}, Start mnt.mount, +/mnt/x")
        );
        assert_eq!(
            world.delete("a").settle(),
            format!("-/mnt/x, Stop mnt.mount, -{unit}, reload")
        );
    }
}
