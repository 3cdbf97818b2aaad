//! The files that a bake adds, held in memory until the image is written.

use std::collections::{BTreeMap, BTreeSet};

use crate::unit::Bytes;

#[derive(Clone)]
pub enum Entry {
    File { mode: u32, bytes: Bytes },
    Link { target: String },
}

/// Entries by their path below the image's root, with no leading slash.
#[derive(Clone, Default)]
pub struct ImageTree {
    pub entries: BTreeMap<String, Entry>,
    /// What each file that holds a credential is called in a warning: "a token".
    pub credentials: BTreeMap<String, String>,
}

impl ImageTree {
    pub fn file(&mut self, path: &str, mode: u32, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        let entry = Entry::File { mode, bytes };
        self.entries.insert(path.to_owned(), entry);
    }

    pub fn text(&mut self, path: &str, text: &str) {
        self.file(path, 0o644, text);
    }

    /// Adds a file that only root may read. `kind` names it in a warning: "a token".
    pub fn credential(&mut self, path: &str, kind: &str, bytes: Vec<u8>) {
        self.file(path, 0o600, bytes);
        self.credentials.insert(path.to_owned(), kind.to_owned());
    }

    pub fn link(&mut self, path: &str, target: String) {
        self.entries.insert(path.to_owned(), Entry::Link { target });
    }

    /// The same entries, inside the directory `dir`.
    pub fn below(&self, dir: &str) -> Self {
        let mut moved = Self::default();
        for (path, entry) in &self.entries {
            moved.entries.insert(format!("{dir}/{path}"), entry.clone());
        }
        moved
    }

    /// Every directory above an entry, parents first.
    pub fn directories(&self) -> BTreeSet<&str> {
        let paths = self.entries.keys();
        let parents = paths.flat_map(|path| path.match_indices('/').map(|(at, _)| path.get(..at)));
        parents.flatten().collect()
    }
}

impl Entry {
    /// A file's content, or a link's target.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Entry::File { bytes, .. } => bytes,
            Entry::Link { target } => target.as_bytes(),
        }
    }
}
