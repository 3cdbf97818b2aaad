//! `files`: what the ledger says of each path that bootunit has laid.

use crate::config::Settings;
use crate::host::files::reconcile::resolve;
use crate::host::files::tree::Tree;
use crate::state::ledger::{Body, Entry};
use crate::store::node::NodeStore;
use crate::unit::Strategy;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub struct Listing {
    pub files: Vec<LaidFile>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LaidFile {
    pub path: String,
    pub units: Vec<String>,
    pub strategy: Strategy,
    /// Something stood there, and comes back.
    pub original_kept: bool,
}

/// With `below`, only what is at or below that path, however links spell it.
pub fn list(settings: &Settings, below: Option<&Path>) -> Result<Listing> {
    let mut store = NodeStore::new(settings);
    let ledger = store.load_ledger();
    ensure!(
        !store.is_unreadable(),
        "the state can't be read; run this as root"
    );
    let places = below.map(|it| spellings(settings, it)).transpose()?;
    let is_wanted = |(path, entry): &(&PathBuf, &Entry)| {
        let mut names = entry.named.iter().chain([*path]);
        places
            .as_ref()
            .is_none_or(|it| names.any(|name| it.iter().any(|it| name.starts_with(it))))
    };
    let entries = ledger.files.iter().chain(&ledger.parked).filter(is_wanted);
    let files = entries.map(|(path, entry)| LaidFile {
        path: path.to_string_lossy().into_owned(),
        units: entry.owners.clone(),
        strategy: entry.laid.last().map(|it| it.strategy).unwrap_or_default(),
        original_kept: entry.original.body != Body::Absent,
    });
    Ok(Listing {
        files: files.collect(),
    })
}

/// The path as it is given, with the links above it resolved, and with its own too.
fn spellings(settings: &Settings, given: &Path) -> Result<Vec<PathBuf>> {
    let path = match settings.layout.root {
        Some(_) => Path::new("/").join(given),
        None => std::path::absolute(given)?,
    };
    let tree = Tree::new(&settings.layout);
    let behind = resolve(&path.join("inside"), &tree).and_then(|it| Some(it.parent()?.to_owned()));
    let resolved = resolve(&path, &tree).into_iter().chain(behind);
    Ok(resolved.chain([path]).collect())
}
