//! Something to do at one path, if only in the ledger.

use super::file::Step;
use super::original::Adopted;
use crate::state::ledger::{Entry, Laid, Ledger, Version};
use crate::unit::RevisionId;
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(Debug)]
pub struct Action {
    pub path: PathBuf,
    pub found: Version,
    /// What stood there when the pass began.
    pub before: Version,
    pub work: Work,
    /// The Units that own it afterwards.
    pub owners: Vec<String>,
    /// Those that owned it before.
    pub former: Vec<String>,
    /// The revisions that want it.
    pub revisions: Vec<RevisionId>,
    /// It takes back a file that stands in the way of another.
    pub clears_way: bool,
    /// What is found is replaced, or taken for the original, so no one may be writing to it.
    pub needs_quiet: bool,
    /// What is found is another writer's edit of ours, of which a copy is kept.
    pub keeps_aside: bool,
    /// It only gives our file the mode and owner that an earlier release did not.
    pub is_upgrade: bool,
}

#[derive(Debug)]
pub enum Work {
    /// It is a `repair` if it only undoes another writer's change.
    Lay {
        step: Box<Step>,
        repair: bool,
    },
    Release(Adopted),
}

impl Action {
    pub fn target(&self) -> &Version {
        match &self.work {
            Work::Lay { step, .. } => &step.target,
            Work::Release(original) => &original.version,
        }
    }

    /// Whether another writer's version takes the place of the original.
    pub fn displaces(&self) -> bool {
        match &self.work {
            Work::Lay { step, .. } => step.adopted.as_ref().is_some_and(|it| it.displaces),
            Work::Release(original) => original.displaces,
        }
    }

    /// Enters `entry` in the ledger, with the version that is about to be laid and its trace's name.
    pub fn begin(&self, mut entry: Entry, trace: Option<String>, ledger: &mut Ledger) {
        let Work::Lay { step, .. } = &self.work else {
            return;
        };
        let laid = |version: &Version, trace| Laid {
            shape: version.shape.clone(),
            strategy: step.strategy,
            trace,
            sharing: step.sharing.clone(),
        };
        if let Some(adopted) = &step.adopted {
            entry.original = adopted.version.shape.clone();
            entry.original_is_secret |= adopted.secret;
            entry.adopted |= adopted.displaces;
        } else if entry.laid.is_empty() {
            // The record was lost, so what stands there is taken for ours until it is replaced.
            entry.laid.push(laid(&self.found, None));
        }
        if step.brought.is_some() {
            entry.brought.clone_from(&step.brought);
        }
        entry.behind_link = step.behind_link;
        entry.named.clone_from(&step.named);
        let laid = laid(&step.target, trace);
        entry.laid.retain(|other| *other != laid);
        entry.laid.push(laid);
        entry.owners.retain(|owner| !self.owners.contains(owner));
        entry.owners.extend(self.owners.iter().cloned());
        entry.settled = false;
        entry.secret = entry.secret || step.secret;
        ledger.files.insert(self.path.clone(), entry);
    }

    /// Makes the ledger forget the versions that can no longer be there, now that the file is in place.
    pub fn mark_settled(&self, ledger: &mut Ledger) {
        match (&self.work, ledger.files.get_mut(&self.path)) {
            (Work::Lay { step, .. }, Some(entry)) => {
                if step.is_alone() {
                    // The first is the version that may be moved back.
                    let last = entry.laid.len().saturating_sub(1);
                    entry.laid.drain(last.min(1)..last);
                } else if !step.additive {
                    entry.laid.drain(..entry.laid.len().saturating_sub(1));
                    entry.secret = step.secret;
                }
                entry.owners = self.owners.clone();
                entry.settled = true;
                entry.was_held = false;
            }
            _ => drop(ledger.files.remove(&self.path)),
        }
    }

    pub fn writes(&self) -> bool {
        !self.target().shape.same(&self.found.shape)
    }

    /// Whether the pass leaves the file other than it found it, which is what calls for a restart.
    pub fn changes(&self) -> bool {
        !self.is_upgrade && !self.target().shape.same(&self.before.shape)
    }

    /// Whether it lays a file for none but these Units, or takes back one of theirs alone.
    pub fn is_only_for(&self, units: &BTreeSet<&String>) -> bool {
        let ours = match self.work {
            Work::Lay { .. } => &self.owners,
            Work::Release(_) => &self.former,
        };
        !ours.is_empty() && ours.iter().all(|unit| units.contains(unit))
    }

    pub fn units(&self) -> impl Iterator<Item = &String> {
        self.owners.iter().chain(&self.former)
    }

    /// The lines that begin with one of `starts`, before the pass and after it.
    pub fn settings(&self, starts: &[&str]) -> [Vec<String>; 2] {
        [&self.before, self.target()].map(|version| {
            let text = String::from_utf8_lossy(version.bytes().unwrap_or_default());
            let lines = text.lines().map(str::trim);
            let lines = lines.filter(|line| starts.iter().any(|start| line.starts_with(start)));
            lines.map(str::to_owned).collect()
        })
    }
}
