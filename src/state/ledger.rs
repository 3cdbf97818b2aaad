//! The record of what bootunit laid down, and of what stood there before.

use crate::unit::{Bytes, Lists, Strategy, digest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// A file of more bytes than this is large.
pub const LARGE: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// By path, with the links among its directories resolved.
    pub files: BTreeMap<PathBuf, Entry>,
    /// The directories that bootunit made.
    pub directories: BTreeMap<PathBuf, Lifetime>,
    /// The entries of files on a disk that is read-only or not mounted now. They are saved as
    /// they are, since nothing that happens at their paths in this boot reaches the disk.
    #[serde(skip)]
    pub parked: BTreeMap<PathBuf, Entry>,
}

/// A record has to last exactly as long as what it describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    Boot,
    Disk,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub owners: Vec<String>,
    /// The version to restore.
    pub original: Shape,
    /// The name of its copy in the store.
    pub copy: Option<String>,
    /// The versions that are bootunit's: one, or two while it is replaced. None if the record was lost.
    pub laid: Vec<Laid>,
    /// False from before the file is touched until after, so that a killed pass is known.
    pub settled: bool,
    /// The file may hold a Secret's value.
    pub secret: bool,
    /// So may the original, since another writer has made that of a file with the value in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub original_is_secret: bool,
    /// The original is another writer's version, and no longer the one that was first replaced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// One of its Units has been held since it was laid, so a change is a fix by hand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_held: bool,
    pub lifetime: Lifetime,
    /// For a large file, what shows without reading it that it is still as it was laid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<String>,
    /// `None` until content has been laid here by a release that records this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brought: Option<Brought>,
    /// Where the original is a link, what the file in its place took over from the link's target.
    /// That target may go, and the file must not become more readable then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind_link: Option<Meta>,
    /// The path as its Unit gives it, if that leads here through a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named: Option<PathBuf>,
}

/// Hashes of the text that the Units have brought to a path, newest first. By them another
/// writer's copy of that text is known, even once the revision that had it is forgotten.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brought {
    pub plain: Bytes,
    pub secret: Bytes,
    /// The length of the latest replacement, by which a file that begins with it is known.
    #[serde(default)]
    pub length: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Laid {
    pub shape: Shape,
    pub strategy: Strategy,
    /// For a shared file, the name in the store of the record of what was put into it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// `None` for a file that isn't shared, or that an earlier release laid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharing: Option<Sharing>,
}

/// How our parts went into a shared file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sharing {
    /// Their digest, by which an edit of only their order or spelling is known.
    pub parts: String,
    /// `Add` if any of them adds.
    pub lists: Lists,
    /// Someone has removed the file, so this version has nothing else. The original stays on
    /// record, since the file may be moved back.
    pub is_alone: bool,
}

/// A file's extended attributes, by name. Its ACL is one of them.
pub type Xattrs = BTreeMap<String, Bytes>;

pub const ACL: &str = "system.posix_acl_access";

/// A shape, with the rest of the file if it is one and that is at hand.
#[derive(Clone, Debug)]
pub struct Version {
    pub shape: Shape,
    pub content: Option<Content>,
    /// `None` for whatever a new file gets.
    pub xattrs: Option<Xattrs>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Held(Bytes),
    /// That of a large file, which stays on its disk.
    Stored(Extent),
}

/// Where some bytes are to be found. Whoever reads them checks the digest.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Extent {
    pub file: PathBuf,
    pub offset: u64,
    pub length: u64,
    /// As in [`Body::File`].
    pub digest: String,
    /// If they are a whole file that was observed, its [`Entry::seal`].
    pub seal: Option<String>,
}

/// What stands at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub body: Body,
    /// For `Absent`, what a new file would get.
    #[serde(flatten)]
    pub meta: Meta,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Absent,
    /// By the digest of its content.
    File(String),
    Symlink(Bytes),
    Directory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Body {
    pub fn of(content: &[u8]) -> Self {
        Self::File(digest(&[content]))
    }

    /// Whether replacing this loses something that has to be kept.
    pub fn needs_copy(&self) -> bool {
        matches!(self, Self::File(_) | Self::Symlink(_))
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::Held(Bytes::default())
    }
}

impl Content {
    pub fn body(&self) -> Body {
        match self {
            Self::Held(bytes) => Body::of(bytes),
            Self::Stored(extent) => Body::File(extent.digest.clone()),
        }
    }
}

impl Version {
    /// Its content, which is empty unless it is a file. `None` for a large one.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.content {
            Some(Content::Held(bytes)) => Some(bytes),
            Some(Content::Stored(_)) => None,
            None => Some(&[]),
        }
    }

    /// `meta` is what a new file would get.
    pub fn absent(meta: Meta) -> Self {
        Self::bare(Body::Absent, meta)
    }

    /// Anything but a file.
    pub fn bare(body: Body, meta: Meta) -> Self {
        Self {
            shape: Shape { body, meta },
            content: None,
            xattrs: None,
        }
    }
}

impl Shape {
    pub fn same(&self, other: &Self) -> bool {
        self.body == other.body && (self.body == Body::Absent || self.meta == other.meta)
    }
}

impl Entry {
    /// For a path at which nothing has been laid yet.
    pub fn new(original: Shape, lifetime: Lifetime) -> Self {
        Self {
            owners: Vec::new(),
            original,
            copy: None,
            laid: Vec::new(),
            settled: false,
            secret: false,
            original_is_secret: false,
            adopted: false,
            was_held: false,
            lifetime,
            seal: None,
            brought: None,
            behind_link: None,
            named: None,
        }
    }

    /// Whether `body` is a version of bootunit's.
    pub fn has_laid(&self, body: &Body) -> bool {
        self.laid.iter().any(|laid| laid.shape.body == *body)
    }

    /// Whether `found` is a version of bootunit's, with its mode and owner.
    pub fn is_as_laid(&self, found: &Shape) -> bool {
        self.laid.iter().any(|laid| laid.shape.same(found))
    }

    /// The names of its copy and its traces in the store.
    pub fn kept(&self) -> impl Iterator<Item = &String> {
        let traces = self.laid.iter().filter_map(|laid| laid.trace.as_ref());
        self.copy.iter().chain(traces)
    }
}

impl Ledger {
    /// The entries at and under `dir`.
    pub fn under<'a>(&'a self, dir: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Entry)> {
        let from = (Bound::Included(dir), Bound::Unbounded);
        let entries = self.files.range::<Path, _>(from);
        entries.take_while(move |(path, _)| path.starts_with(dir))
    }

    pub fn part(&self, lifetime: Lifetime) -> Self {
        let entries = self.files.iter().chain(&self.parked);
        let entries = entries.filter(|(_, entry)| entry.lifetime == lifetime);
        let mut directories = self.directories.clone();
        directories.retain(|_, its| *its == lifetime);
        Self {
            files: entries
                .map(|(path, it)| (path.clone(), it.clone()))
                .collect(),
            directories,
            parked: BTreeMap::new(),
        }
    }

    /// Adds a ledger that was written later. Where that took a file of ours for an original,
    /// the true original stays.
    pub fn absorb(&mut self, mut later: Self) {
        self.directories.extend(later.directories);
        for (path, earlier) in &mut self.files {
            let Some(entry) = later.files.get_mut(path) else {
                continue;
            };
            if earlier.lifetime != entry.lifetime {
                // The disk is back, with the file as its own entry has it.
                entry.laid.retain(|laid| !earlier.laid.contains(laid));
                earlier.laid.append(&mut entry.laid);
                *entry = Entry {
                    owners: entry.owners.clone(),
                    settled: false,
                    secret: entry.secret || earlier.secret,
                    brought: entry.brought.take().or(earlier.brought.take()),
                    ..earlier.clone()
                };
            } else if earlier.has_laid(&entry.original.body) {
                entry.original = earlier.original.clone();
                entry.copy = earlier.copy.take();
            }
        }
        self.files.append(&mut later.files);
    }

    /// The names of everything in the store that is still needed.
    pub fn kept(&self) -> impl Iterator<Item = &String> {
        let entries = self.files.values().chain(self.parked.values());
        entries.flat_map(Entry::kept)
    }
}
