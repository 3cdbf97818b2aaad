//! The list of the files that a bake wrote into a tree: on each line a CRC-32, a space and a path.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;

use super::{Entry, ImageTree, input};

/// Where a tree has the list of its last bake.
pub const BAKED: &str = "usr/lib/bootunit/baked";

/// Where a node has the list of the last bake that it took over from minikube.
pub const INSTALLED: &str = "usr/lib/bootunit/installed";

/// Checksums by path.
#[derive(Default, PartialEq)]
pub struct Manifest(pub BTreeMap<String, u32>);

impl Manifest {
    pub fn of(tree: &ImageTree) -> Self {
        let mut manifest = Self::default();
        for (path, entry) in &tree.entries {
            manifest.add(path, entry.bytes());
        }
        manifest
    }

    /// An empty list if there is no such file.
    pub fn read(file: &Path) -> Result<Self> {
        if !file.exists() {
            return Ok(Self::default());
        }
        let bytes = input::read(file)?;
        let text = String::from_utf8_lossy(&bytes);
        let entries = text.lines().filter_map(|line| {
            let (checksum, path) = line.split_once(' ')?;
            Some((path.to_owned(), u32::from_str_radix(checksum, 16).ok()?))
        });
        Ok(Self(entries.collect()))
    }

    pub fn add(&mut self, path: &str, bytes: &[u8]) {
        self.0.insert(path.to_owned(), crc32fast::hash(bytes));
    }

    /// What is on this list and not on `other`.
    pub fn without(mut self, other: &Self) -> Self {
        self.0.retain(|path, _| !other.0.contains_key(path));
        self
    }

    pub fn to_entry(&self) -> Entry {
        let line = |(path, checksum)| format!("{checksum:08x} {path}\n");
        let text: String = self.0.iter().map(line).collect();
        let bytes = text.into_bytes().into();
        // A token's checksum is a clue to the token.
        Entry::File { mode: 0o600, bytes }
    }
}
