//! The files that a bake adds, held in memory until the image is written.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone)]
pub enum Entry<'a> {
    File { mode: u32, bytes: Cow<'a, [u8]> },
    Link { target: String },
}

/// Entries by their path below the image's root, with no leading slash.
#[derive(Clone, Default)]
pub struct Tree<'a> {
    entries: BTreeMap<String, Entry<'a>>,
    credentials: BTreeMap<String, &'static str>,
}

impl<'a> Tree<'a> {
    pub fn file(&mut self, path: &str, mode: u32, bytes: impl Into<Cow<'a, [u8]>>) {
        let bytes = bytes.into();
        self.entries
            .insert(path.to_owned(), Entry::File { mode, bytes });
    }

    pub fn text(&mut self, path: &str, text: &str) {
        self.file(path, 0o644, text.as_bytes().to_vec());
    }

    /// Adds a file that only root may read. `kind` names it in a warning: "a token".
    pub fn credential(&mut self, path: &str, kind: &'static str, bytes: Vec<u8>) {
        self.file(path, 0o600, bytes);
        self.credentials.insert(path.to_owned(), kind);
    }

    pub fn link(&mut self, path: &str, target: String) {
        self.entries.insert(path.to_owned(), Entry::Link { target });
    }

    /// The same entries, inside the directory `dir`.
    pub fn below(&self, dir: &str) -> Self {
        let moved = |(path, entry): (&str, &Entry<'a>)| (format!("{dir}/{path}"), entry.clone());
        Self {
            entries: self.entries().map(moved).collect(),
            credentials: BTreeMap::new(),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry<'a>)> {
        self.entries.iter().map(|(path, entry)| (&**path, entry))
    }

    pub fn credentials(&self) -> impl Iterator<Item = (&str, &str)> {
        self.credentials.iter().map(|(path, kind)| (&**path, *kind))
    }

    /// Every directory above an entry, parents first.
    pub fn directories(&self) -> BTreeSet<&str> {
        self.entries
            .keys()
            .flat_map(|path| path.match_indices('/').filter_map(|(at, _)| path.get(..at)))
            .collect()
    }
}

impl Entry<'_> {
    /// A file's content, or a link's target.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Entry::File { bytes, .. } => bytes,
            Entry::Link { target } => target.as_bytes(),
        }
    }
}
