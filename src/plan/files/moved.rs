//! Has the ledger follow the files of ours that someone has moved or copied, where a link has
//! come, changed or gone.

use super::links::{Links, Resolver};
use super::original;
use crate::plan::observed::Observed;
use crate::state::ledger::{Body, Entry, Ledger};
use crate::unit::{HostPath, Strategy};
use std::path::{Path, PathBuf};

pub struct Move {
    from: PathBuf,
    to: PathBuf,
    /// A file still stands at the old path, and our part has to go from that too.
    is_copy: bool,
}

pub fn find(ledger: &Ledger, observed: &Observed) -> Vec<Move> {
    let entries = ledger.files.iter();
    let moves = entries.filter_map(|(path, entry)| of(path, entry, observed));
    moves
        .filter(|it| !ledger.files.contains_key(&it.to))
        .collect()
}

fn of(from: &Path, entry: &Entry, observed: &Observed) -> Option<Move> {
    let is_shared = entry.laid.last()?.strategy != Strategy::Replace;
    let body = |path: &Path| Some(observed.files.get(path)?.as_ref().ok()?.shape.body.clone());
    let is_in_place = match body(from) {
        Some(Body::Symlink(_)) => !is_shared,
        Some(Body::Absent) => {
            entry.named.is_none() || body(from.parent()?) == Some(Body::Directory)
        }
        other => other.is_some(),
    };
    if is_in_place && entry.named.is_none() {
        return None;
    }
    let links = Links::new();
    let named = entry.named.as_deref().unwrap_or(from);
    let to = Resolver::new(observed, &links)
        .resolve(named, is_shared)
        .ok();
    let to = to.filter(|to| to != from && HostPath::check_allowed(to).is_ok())?;
    let found = observed.files.get(&to)?.as_ref().ok()?;
    let is_ours = match found.shape.body {
        Body::Absent => !is_in_place && entry.has_laid(&Body::Absent),
        _ => entry.has_laid(&found.shape.body) || original::has_our_part(entry, found, observed),
    };
    is_ours.then(|| Move {
        from: from.to_owned(),
        to,
        is_copy: is_in_place && body(from) != Some(Body::Absent),
    })
}

impl Move {
    pub fn enter(self, ledger: &mut Ledger) {
        let Some(mut entry) = ledger.files.get(&self.from).cloned() else {
            return;
        };
        // It may be on another filesystem now.
        entry.settled = false;
        entry.named.get_or_insert(self.from.clone());
        if !self.is_copy {
            ledger.files.remove(&self.from);
            let above = self.from.ancestors().zip(self.to.ancestors()).skip(1);
            for (old, new) in above.take_while(|(old, new)| old.file_name() == new.file_name()) {
                if let Some(lifetime) = ledger.directories.remove(old) {
                    ledger.directories.insert(new.to_owned(), lifetime);
                }
            }
        }
        ledger.files.entry(self.to).or_insert(entry);
    }
}
