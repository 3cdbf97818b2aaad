//! Something to do at one path, if only in the ledger.

use super::{file::Step, original::Adopted};
use crate::state::ledger::Version;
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
    pub revisions: Vec<String>,
    /// It takes back a file that stands in the way of another.
    pub clears_way: bool,
}

#[derive(Debug)]
pub enum Work {
    /// It is a `repair` if it only undoes another writer's change.
    Lay {
        step: Step,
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

    pub fn adopted(&self) -> Option<&Adopted> {
        match &self.work {
            Work::Lay { step, .. } => step.adopted.as_ref(),
            Work::Release(original) => Some(original),
        }
    }

    pub fn writes(&self) -> bool {
        !self.target().shape.same(&self.found.shape)
    }

    /// Whether the pass leaves the file other than it found it, which is what calls for a restart.
    pub fn changes(&self) -> bool {
        !self.target().shape.same(&self.before.shape)
    }

    pub fn units(&self) -> impl Iterator<Item = &String> {
        self.owners.iter().chain(&self.former)
    }

    /// The lines that begin with one of `starts`, before the pass and after it.
    pub fn settings(&self, starts: &[&str]) -> [Vec<String>; 2] {
        [&self.before, self.target()].map(|version| {
            let text = String::from_utf8_lossy(version.content.as_deref().unwrap_or_default());
            let lines = text.lines().map(str::trim);
            let lines = lines.filter(|line| starts.iter().any(|start| line.starts_with(start)));
            lines.map(str::to_owned).collect()
        })
    }
}
