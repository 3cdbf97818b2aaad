//! Finds the files of ours that someone has moved, and has left a link to.

use super::links::{Links, Resolver};
use super::observed::{Observed, Unreadable};
use crate::state::ledger::{Body, Entry, Ledger};
use crate::unit::{HostPath, Strategy};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// By its new path, the old one of each entry that has to follow its file.
pub fn moves(ledger: &Ledger, observed: &Observed) -> BTreeMap<PathBuf, PathBuf> {
    let entries = ledger.files.iter();
    entries
        .filter_map(|(path, entry)| Some((new_path(path, entry, observed)?, path.clone())))
        .filter(|(path, _)| !ledger.files.contains_key(path))
        .collect()
}

fn new_path(path: &Path, entry: &Entry, observed: &Observed) -> Option<PathBuf> {
    let is_shared = entry.laid.last()?.strategy != Strategy::Replace;
    match observed.files.get(path)? {
        Ok(found) if is_shared && matches!(found.shape.body, Body::Symlink(_)) => {}
        Err(Unreadable::NotADirectory(_)) => {}
        _ => return None,
    }
    let links = Links::new();
    let path = Resolver::new(observed, &links)
        .resolve(path, is_shared)
        .ok()?;
    HostPath::check_allowed(&path).ok()?;
    let body = observed.file(&path).ok()?.shape.body;
    let is_ours = match body {
        Body::Absent => false,
        Body::File(_) if is_shared => true,
        _ => entry.has_laid(&body),
    };
    is_ours.then_some(path)
}
