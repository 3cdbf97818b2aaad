//! Compares the Units' claims with the disk and the ledger, and plans every path.

use super::action::{Action, Work};
use super::claim::Claim;
use super::conflicts::{Claims, resolve_conflicts};
use super::desired::Occasion;
use super::file;
use super::observed::{Observed, Unreadable};
use super::original::{self, Adopted};
use super::select::Choices;
use crate::state::ledger::{Body, Entry, Version};
use crate::state::node::NodeState;
use crate::state::time::Moment;
use crate::state::unit::State;
use crate::unit::{Strategy, UnitName};
use anyhow::{Result, anyhow};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct FilePlan {
    pub claims: Claims,
    pub actions: Vec<Action>,
    /// What is wrong at paths that are left as they are, with the Units that it fails.
    pub troubles: Vec<(Vec<String>, String)>,
    /// What the user should know, by Unit.
    pub notes: Vec<(String, String)>,
    /// Originals that can't come back.
    pub losses: Vec<String>,
    /// The Units with files below a mount point, each with the mount unit that isn't active yet.
    pub awaiting: BTreeMap<String, UnitName>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub occasion: Occasion,
    pub state: &'a NodeState,
    pub observed: &'a Observed,
    pub now: Moment,
}

/// Takes a revision for each Unit, and plans every path. A revision that can't be laid gives way
/// to the one before it, which also undoes whatever part of it is in place.
pub fn plan_files(choices: &mut Choices, context: Context) -> FilePlan {
    let (ledger, mut may_defer) = (&context.state.ledger, true);
    loop {
        let claims = resolve_conflicts(choices, ledger, context.observed);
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
        let Planner {
            mut plan,
            deferred,
            failures,
            ..
        } = planner;
        for action in plan
            .actions
            .iter_mut()
            .filter(|action| action.revisions.is_empty())
        {
            let related =
                |path: &&Path| path.starts_with(&action.path) || action.path.starts_with(path);
            action.clears_way = deferred.iter().any(related);
        }
        if failures.is_empty()
            && (deferred.is_empty() || plan.actions.iter().any(|action| action.clears_way))
        {
            return FilePlan { claims, ..plan };
        }
        may_defer &= !failures.is_empty();
        for (name, error) in failures {
            let is_half_laid = |entry: &Entry| !entry.settled && entry.owners.contains(&name);
            let was_whole = context
                .state
                .cache
                .units
                .get(&name)
                .is_some_and(|it| it.current.is_some());
            let choice = choices.of(&name, context.state);
            choice.fail(&error);
            // With no revision to go back to, a Unit that is half in place has to go.
            choice.withdrawn |= !was_whole && ledger.files.values().any(is_half_laid);
        }
    }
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
        let (ledger, choices) = (&self.context.state.ledger, self.choices);
        let own_units = choices
            .taken()
            .filter_map(|(_, taken)| taken.spec.unit.as_ref());
        let mounts = own_units.filter(|unit| !unit.mask);
        let mounts: Vec<_> = mounts
            .filter_map(|unit| Some((unit.name.mount_point()?, &unit.name)))
            .collect();
        for path in BTreeSet::from_iter(self.claims.files.keys().chain(ledger.files.keys())) {
            let (claims, mut entry) = (self.claims.files.get(path), ledger.files.get(path));
            if let Some(mount) = self.awaited_mount(path, &mounts) {
                let owners = claims
                    .into_iter()
                    .flatten()
                    .map(|claim| (claim.unit.clone(), mount.clone()));
                self.plan.awaiting.extend(owners);
                // What was laid before the mount would be hidden by it. Any other entry is of a file on the mount.
                let found = self.context.observed.file(path);
                entry = entry
                    .filter(|entry| found.is_ok_and(|found| entry.has_laid(&found.shape.body)));
            } else if let Some(claims) = claims {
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
                        self.blame(claims, &format!("cannot lay {}: {error:#}", path.display()));
                        continue;
                    }
                    Ok(()) => continue,
                }
            }
            if let Some(entry) =
                entry.filter(|entry| !entry.owners.iter().any(|owner| self.keeps(owner, path)))
                && let Err(error) = self.plan_release(path, entry)
            {
                let trouble = format!("cannot restore {}: {error:#}", path.display());
                self.plan.troubles.push((entry.owners.clone(), trouble));
            }
        }
    }

    /// The mount unit above `path` that some Unit wants, and that isn't active yet.
    fn awaited_mount(
        &self,
        path: &Path,
        mounts: &[(PathBuf, &'a UnitName)],
    ) -> Option<&'a UnitName> {
        let system = self.context.observed.system.as_ref()?;
        let (_, name) = mounts.iter().find(|(point, name)| {
            path.parent().is_some_and(|dir| dir.starts_with(point))
                && !system.is_in_unit_dir(path)
                && !system.units.get(*name).is_some_and(|unit| unit.is_active())
        })?;
        Some(name)
    }

    /// Whether `owner` is left as it is at `path`. Its files on a mount go before the mount does.
    fn keeps(&self, owner: &str, path: &Path) -> bool {
        match self
            .choices
            .units
            .get(owner)
            .and_then(|choice| choice.obstacle.as_ref())
        {
            Some(State::Stopping(name)) => !name
                .mount_point()
                .is_some_and(|point| path.starts_with(point)),
            _ => self.choices.is_frozen(owner),
        }
    }

    fn is_fresh(&self, owner: &str) -> bool {
        self.choices
            .units
            .get(owner)
            .is_some_and(|choice| choice.is_fresh())
    }

    /// Fails the Units that bring a change to a path, or else all that want it.
    fn blame(&mut self, claims: &[Claim], error: &str) {
        let any_fresh = claims.iter().any(|claim| self.is_fresh(&claim.unit));
        let blamed = claims
            .iter()
            .filter(|claim| !any_fresh || self.is_fresh(&claim.unit));
        let failures: Vec<_> = blamed
            .map(|claim| (claim.unit.clone(), error.to_owned()))
            .collect();
        self.failures.extend(failures);
    }

    fn action(&self, path: &Path, found: Version, work: Work) -> Action {
        let NodeState {
            ledger, attempts, ..
        } = self.context.state;
        let owners = ledger.files.get(path).map(|entry| &entry.owners);
        let former = attempts.former.get(path).or(owners);
        Action {
            path: path.to_owned(),
            before: attempts.replaced.get(path).unwrap_or(&found).clone(),
            found,
            work,
            owners: Vec::new(),
            former: former.cloned().unwrap_or_default(),
            revisions: Vec::new(),
            clears_way: false,
        }
    }

    fn revisions<'b>(&self, owners: impl IntoIterator<Item = &'b String>) -> Vec<String> {
        let owners = owners.into_iter();
        let taken = owners.filter_map(|owner| self.choices.units.get(owner)?.taken());
        taken.map(|taken| taken.revision.id.clone()).collect()
    }

    /// Why the last write of `path` for `revisions` failed, unless it is to be tried again now.
    fn recent_failure(&self, path: &Path, revisions: &[String]) -> Option<&'a str> {
        let mut failures = self.context.state.boot.write_failures.get(path)?.iter();
        let failure = failures.find(|failure| failure.revisions == revisions)?;
        (!self.context.occasion.may_retry(failure.backoff)).then_some(&failure.message)
    }

    /// Blames `claims` if there is such a failure.
    fn has_failed(&mut self, path: &Path, revisions: &[String], claims: &[Claim]) -> bool {
        let failure = self.recent_failure(path, revisions);
        if let Some(error) = failure {
            self.blame(claims, &format!("cannot write {}: {error}", path.display()));
        }
        failure.is_some()
    }

    fn plan_claimed(&mut self, path: &Path, claims: &[Claim]) -> Result<()> {
        let Context {
            state,
            observed,
            now,
            ..
        } = self.context;
        let (entry, found) = (state.ledger.files.get(path), observed.file(path)?);
        let shared = claims
            .iter()
            .any(|claim| claim.strategy != Strategy::Replace);
        let former = entry.iter().flat_map(|entry| &entry.owners);
        let frozen: Vec<_> = former
            .filter(|owner| shared && self.choices.is_frozen(owner))
            .collect();
        let step = file::lay(claims, entry, &found, !frozen.is_empty(), observed)?;
        let owners = BTreeSet::from_iter(claims.iter().map(|claim| &claim.unit).chain(frozen));
        let owners: Vec<_> = owners.into_iter().cloned().collect();
        if let Some(mode) = step.opens_up {
            let note = format!(
                "{} had mode {mode:04o} and has {:04o} now; give it a mode to keep it private",
                path.display(),
                step.target.shape.meta.mode
            );
            self.plan
                .notes
                .extend(owners.iter().map(|owner| (owner.clone(), note.clone())));
        }

        let in_place = step.target.shape.same(&found.shape);
        let entry = entry.filter(|entry| entry.settled && entry.owners == owners);
        let disturbed = entry.is_some_and(|entry| !entry.is_as_laid(&found.shape));
        let recorded = entry.is_some_and(|entry| {
            entry
                .laid
                .last()
                .is_some_and(|laid| laid.strategy == step.strategy)
                && (step.additive || (entry.laid.len() == 1 && entry.secret == step.secret))
        });
        if in_place && recorded && !disturbed && step.adopted.is_none() {
            return Ok(());
        }
        let any_fresh = owners.iter().any(|owner| self.is_fresh(owner));
        let repair = disturbed && !in_place && !any_fresh;
        let action = Action {
            revisions: self.revisions(&owners),
            owners,
            ..self.action(path, found, Work::Lay { step, repair })
        };
        let shown = path.display();
        if self.has_failed(path, &action.revisions, claims) {
            return Ok(());
        } else if repair && !state.boot.may_repair(path, now) {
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
        match self.recent_failure(path, &[]) {
            Some(error) => return Err(anyhow!("{error}")),
            None => self.plan.actions.push(action),
        }
        Ok(())
    }

    /// Whether `path` will be free once this pass has taken back what no Unit wants any more:
    /// an edit has turned a file into a directory, or a directory into a file.
    fn is_ours_in_the_way(&self, path: &Path, error: &anyhow::Error) -> bool {
        let Context {
            state: NodeState { ledger, .. },
            observed,
            ..
        } = self.context;
        let goes = |path: &Path| {
            ledger
                .files
                .get(path)
                .is_some_and(|entry| entry.original.body == Body::Absent)
                && self
                    .claims
                    .files
                    .get(path)
                    .into_iter()
                    .flatten()
                    .all(Claim::is_directory)
        };
        if let Some(Unreadable::NotADirectory(above)) = error.downcast_ref() {
            return goes(above);
        }
        let mut open = vec![path];
        while let Some(next) = open.pop() {
            let is_directory = observed
                .file(next)
                .is_ok_and(|found| found.shape.body == Body::Directory);
            if is_directory && ledger.directories.contains_key(next) {
                open.extend(
                    observed
                        .listings
                        .get(next)
                        .into_iter()
                        .flatten()
                        .map(PathBuf::as_path),
                );
            } else if is_directory || !goes(next) {
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        plan::{desired::Trigger, testing::*},
        state::time::SECOND,
    };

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
        let (hangup, settled) = (false, false);
        let (mut world, watch) = (World::default(), Trigger::Watch { hangup, settled });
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
        let (mut world, unit) = (World::default(), format!("{UNIT_DIR}/mnt.mount"));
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
