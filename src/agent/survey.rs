//! Compares the desired set with the disk and the ledger, and changes neither.

use super::desired::Desired;
use crate::{
    config::Settings,
    host::{
        facts,
        tree::{NotADirectory, Tree},
    },
    plan::{
        boot::Boot,
        claims::{Claim, Claims, Wanted},
        ledger::{Body, Entry, Ledger},
        step::{self, Kept, Step, Version},
    },
    store::backups,
    unit::Strategy,
};
use anyhow::Result;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

/// Something to do at one path, if only in the ledger.
pub struct Action {
    pub path: PathBuf,
    pub found: Version,
    pub work: Work,
    /// The Units that own it afterwards.
    pub owners: Vec<String>,
    /// Those that owned it before.
    pub former: Vec<String>,
    pub secret: bool,
}

pub enum Work {
    Lay {
        step: Step,
        repair: bool,
        additive: bool,
    },
    Release(Version),
}

impl Action {
    pub fn target(&self) -> &Version {
        match &self.work {
            Work::Lay { step, .. } => &step.target,
            Work::Release(version) => version,
        }
    }

    pub fn writes(&self) -> bool {
        !self.target().shape.same(&self.found.shape)
    }
}

#[derive(Default)]
pub struct Survey {
    pub claims: Claims,
    pub actions: Vec<Action>,
    /// What is wrong at paths that are left as they are, with the Units that it fails.
    pub troubles: Vec<(Vec<String>, String)>,
    /// Originals that can't come back.
    pub losses: Vec<String>,
    /// A claim waits for a file of ours to get out of its way.
    pub deferred: bool,
}

pub struct Surveyor<'a> {
    pub settings: &'a Settings,
    pub tree: Tree,
    pub ledger: &'a Ledger,
    pub boot: &'a Boot,
    pub kept: Kept<'a>,
    /// Paths that couldn't be released in this pass, and why.
    pub stuck: &'a BTreeMap<PathBuf, String>,
    pub may_defer: bool,
}

impl Surveyor<'_> {
    /// Takes a revision for each Unit, and plans every path.
    pub fn survey(&self, desired: &mut Desired) -> Survey {
        loop {
            let mut survey = Survey::default();
            let claims = self.grant(desired);
            let mut failures = Vec::new();
            let paths: BTreeSet<_> = claims
                .files
                .keys()
                .chain(self.ledger.files.keys())
                .collect();
            for path in paths {
                let entry = self.ledger.files.get(path);
                if let Some(wanted) = claims.files.get(path) {
                    match self.plan_claimed(path, wanted, desired, &mut survey) {
                        Ok(()) => continue,
                        Err(error)
                            if self.may_defer && self.is_ours_in_the_way(path, &error, &claims) =>
                        {
                            survey.deferred = true
                        }
                        Err(error) => {
                            failures.push((
                                wanted,
                                format!("cannot lay {}: {error:#}", path.display()),
                            ));
                            continue;
                        }
                    }
                }
                if let Some(entry) =
                    entry.filter(|entry| !entry.owners.iter().any(|owner| desired.is_frozen(owner)))
                    && let Err(error) = self.plan_release(path, entry, &mut survey)
                {
                    survey.troubles.push((
                        entry.owners.clone(),
                        format!("cannot restore {}: {error:#}", path.display()),
                    ));
                }
            }
            if failures.is_empty() {
                return Survey { claims, ..survey };
            }
            for (wanted, error) in failures {
                wanted
                    .iter()
                    .for_each(|claim| desired.fail(&claim.unit, &error));
            }
        }
    }

    fn plan_claimed(
        &self,
        path: &Path,
        claims: &[Claim],
        desired: &Desired,
        survey: &mut Survey,
    ) -> Result<()> {
        let entry = self.ledger.files.get(path);
        let found = self.tree.observe(path)?;
        let former = entry.map(|entry| entry.owners.clone()).unwrap_or_default();
        let shared = claims
            .iter()
            .any(|claim| claim.strategy != Strategy::Replace);
        let frozen = former
            .iter()
            .filter(|owner| shared && desired.is_frozen(owner));
        let additive = frozen.clone().next().is_some();
        let owners: BTreeSet<_> = claims
            .iter()
            .map(|claim| &claim.unit)
            .chain(frozen)
            .cloned()
            .collect();
        let owners = Vec::from_iter(owners);
        let step = step::lay(claims, entry, &found, self.kept, self.tree.owner, additive)?;
        let secret = claims.iter().any(|claim| claim.secret);
        let in_place = step.target.shape.same(&found.shape);
        let recorded = |entry: &Entry| {
            let alone = entry
                .laid
                .last()
                .is_some_and(|laid| laid.strategy == step.strategy)
                && (additive || entry.laid.len() == 1);
            entry.settled && alone && entry.owners == owners && (entry.secret == secret || additive)
        };
        if in_place && !step.disturbed && step.adopted.is_none() && entry.is_some_and(recorded) {
            return Ok(());
        }
        let unchanged = |owner: &String| {
            let taken = desired.choices.get(owner).and_then(|choice| choice.taken());
            taken.is_none_or(|taken| {
                self.boot
                    .units
                    .get(owner)
                    .is_some_and(|run| run.revision == taken.revision.id)
            })
        };
        let repair =
            step.disturbed && !in_place && owners == former && owners.iter().all(unchanged);
        if repair && !self.boot.may_repair(path, facts::now()) {
            let message = format!(
                "another program keeps changing {}; it was laid again three times in ten minutes",
                path.display()
            );
            survey.troubles.push((owners, message));
        } else {
            let work = Work::Lay {
                step,
                repair,
                additive,
            };
            survey.actions.push(Action {
                path: path.to_owned(),
                found,
                work,
                owners,
                former,
                secret,
            });
        }
        Ok(())
    }

    fn plan_release(&self, path: &Path, entry: &Entry, survey: &mut Survey) -> Result<()> {
        if let Some(error) = self.stuck.get(path) {
            anyhow::bail!("{error}");
        }
        let found = match self.tree.observe(path) {
            Err(error) if error.is::<NotADirectory>() && entry.original.body == Body::Absent => {
                self.tree.absent()
            }
            found => found?,
        };
        let target = match step::release(entry, &found, self.kept) {
            Ok(target) => target,
            Err(error) if backups::is_out_of_reach(&error) => return Err(error),
            Err(error) => {
                survey.losses.push(format!(
                    "the original of {} can't come back, so the file is left as it is: {error:#}",
                    path.display()
                ));
                found.clone()
            }
        };
        let (work, former) = (Work::Release(target), entry.owners.clone());
        survey.actions.push(Action {
            path: path.to_owned(),
            found,
            work,
            owners: Vec::new(),
            former,
            secret: entry.secret,
        });
        Ok(())
    }

    /// Whether `path` will be free once this pass has taken back what no Unit wants any more:
    /// an edit has turned a file into a directory, or a directory into a file.
    fn is_ours_in_the_way(&self, path: &Path, error: &anyhow::Error, claims: &Claims) -> bool {
        let made = |path: &Path| {
            self.ledger
                .files
                .get(path)
                .is_some_and(|entry| entry.original.body == Body::Absent)
        };
        if let Some(NotADirectory(above)) = error.downcast_ref() {
            let wanted = claims.files.get(above).into_iter().flatten();
            return made(above)
                && wanted
                    .into_iter()
                    .all(|claim| claim.wanted == Wanted::Directory);
        }
        let mut open = vec![path.to_owned()];
        while let Some(next) = open.pop() {
            let outer = self.tree.outer(&next);
            if !outer.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
                let mut wanted = claims.files.get(&next).into_iter().flatten();
                if !made(&next) || wanted.any(|claim| claim.wanted != Wanted::Directory) {
                    return false;
                }
            } else if self.ledger.directories.contains_key(&next) {
                open.extend(
                    outer
                        .read_dir()
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| next.join(entry.file_name())),
                );
            } else {
                return false;
            }
        }
        true
    }
}
