//! What the planner knows of the node.
//!
//! Which facts a plan needs depends on the facts: a link leads to another path, and a stop needs
//! the state of its unit. So the planner asks for what it lacks, the observer looks that up, and
//! the pass plans again. A plan that lacked something is thrown away.

use super::revisions::desired::PassInfo;
use super::systemd::queue::Queue;
use crate::state::ledger::{Content, Extent, Meta, Version, Xattrs};
use crate::state::node::NodeState;
use crate::state::systemd::UnitProperties;
use crate::state::time::Moment;
use crate::unit::{Bytes, Download, UnitName};
use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::path::{Path, PathBuf};

/// What every part of a plan is made from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub pass: PassInfo,
    pub state: &'a NodeState,
    pub observed: &'a Observed,
    pub now: Moment,
}

#[derive(Default)]
pub struct Observed {
    /// The mode and owner of a new file.
    pub new_file: Meta,
    /// Under `--root` a user's files stay the user's, whichever owner a Unit gives.
    pub may_chown: bool,
    /// The other groups of the user who runs bootunit.
    pub own_groups: Vec<u32>,
    /// bootunit's config, credentials and state.
    pub own_paths: Vec<PathBuf>,
    /// Where the link that masks a systemd unit belongs.
    pub mask_dir: PathBuf,
    /// The directories that systemd loads units from, strongest first. Known under `--root` too.
    pub unit_dirs: Vec<PathBuf>,
    /// By path, with the links among its directories resolved.
    pub files: Facts<PathBuf, Result<Version, Unreadable>>,
    /// Whether another program has one of those open for writing, or has written it since.
    pub being_written: Facts<PathBuf, bool>,
    /// The paths in each directory.
    pub listings: Facts<PathBuf, Vec<PathBuf>>,
    /// By the name in the store.
    pub backups: Facts<String, Result<Backup, Lost>>,
    /// The large files that a plan has to look into.
    pub contents: Facts<Extent, Result<Bytes, Lost>>,
    /// By SHA-256; `None` for one that is yet to be fetched.
    pub downloads: Facts<String, Option<Extent>>,
    pub users: Facts<String, Option<u32>>,
    pub groups: Facts<String, Option<u32>>,
    /// `None` under `--root`, which has no kernel and no systemd.
    pub system: Option<System>,
}

#[derive(Default)]
pub struct System {
    pub is_container: bool,
    /// By path, as in a `SysctlKey`; `None` for one that can't be read.
    pub sysctls: Facts<String, Option<String>>,
    /// The ones that exist, of those that a key or a glob names.
    pub sysctl_matches: Facts<String, Vec<String>>,
    /// Whether something is mounted at a path. systemd learns that late.
    pub mounted: Facts<PathBuf, bool>,
    pub loaded_modules: Facts<String, bool>,
    /// systemd's unit directories, strongest first, each with the names in it.
    pub unit_dirs: Vec<(PathBuf, BTreeSet<String>)>,
    /// For each of those as a Unit may spell it, its index. `/lib` is mostly a link to `/usr/lib`.
    pub unit_dir_ranks: BTreeMap<PathBuf, usize>,
    /// The names of the units that generators have made.
    pub generated: BTreeSet<String>,
    /// kubelet, and the units that were told to wait for bootunit as kubelet does.
    pub gated: BTreeSet<String>,
    /// Those and the container runtimes, which bootunit never starts of its own accord.
    pub protected: BTreeSet<String>,
    /// The service that this process belongs to.
    pub own_service: Option<String>,
    /// The followed units that had a systemd job when the pass began.
    pub busy: BTreeSet<UnitName>,
    /// These six stay unanswered while systemd can't be asked.
    pub units: Facts<UnitName, UnitProperties>,
    pub instances: Facts<UnitName, Vec<UnitName>>,
    pub enabled: Facts<UnitName, bool>,
    /// Whether a unit conflicts with one that is running.
    pub opposed: Facts<UnitName, bool>,
    /// The units that a socket starts.
    pub triggers: Facts<UnitName, Vec<UnitName>>,
    pub queue: Facts<(), Queue>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{} is not a directory", .0.display())]
    NotADirectory(PathBuf),
    #[error("{0}")]
    Other(String),
}

/// An original, or the trace of what was put into a shared file.
#[derive(Clone, Debug, Default)]
pub struct Backup {
    pub content: Content,
    pub xattrs: Option<Xattrs>,
}

/// Why a backup can't be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Lost {
    pub message: String,
    /// It is missing or damaged, as opposed to out of reach for now.
    pub for_good: bool,
}

/// The answers to one kind of question, and the questions that have none yet.
pub struct Facts<K, V> {
    pub known: HashMap<K, V>,
    asked: RefCell<BTreeSet<K>>,
}

impl<K, V> Default for Facts<K, V> {
    fn default() -> Self {
        Self {
            known: HashMap::new(),
            asked: RefCell::default(),
        }
    }
}

impl<K: Ord + Hash, V> Facts<K, V> {
    /// The answer, if there is one. If not, the question is noted.
    pub fn get<Q>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned = K> + ?Sized,
    {
        let answer = self.known.get(key);
        if answer.is_none() {
            self.asked.borrow_mut().insert(key.to_owned());
        }
        answer
    }

    /// Answers the open questions one by one, and says whether there were any.
    pub fn answer(&mut self, mut look_up: impl FnMut(&K) -> V) -> bool {
        let questions = self.take_questions();
        let any = !questions.is_empty();
        for key in questions {
            let answer = look_up(&key);
            self.known.insert(key, answer);
        }
        any
    }

    pub fn take_questions(&mut self) -> Vec<K> {
        self.asked.take().into_iter().collect()
    }
}

impl Observed {
    pub fn file(&self, path: &Path) -> Result<Version, Unreadable> {
        let unknown = || Ok(Version::absent(self.new_file));
        self.files.get(path).cloned().unwrap_or_else(unknown)
    }

    pub fn bytes(&self, content: &Content) -> Result<Bytes, Lost> {
        match content {
            Content::Held(bytes) => Ok(bytes.clone()),
            Content::Stored(extent) => {
                let unknown = || Ok(Bytes::default());
                self.contents.get(extent).cloned().unwrap_or_else(unknown)
            }
        }
    }

    /// The content of `version`, which is empty unless it is a file.
    pub fn bytes_of(&self, version: &Version) -> Result<Bytes, Lost> {
        self.bytes(&version.content.clone().unwrap_or_default())
    }

    pub fn download(&self, download: &Download) -> Option<&Extent> {
        self.downloads.get(&download.sha256)?.as_ref()
    }

    pub fn backup(&self, name: &str) -> Result<Backup, Lost> {
        let unknown = || Ok(Backup::default());
        self.backups.get(name).cloned().unwrap_or_else(unknown)
    }
}

impl System {
    /// The directories that have a file or a link called `name`, strongest first.
    pub fn dirs_with<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a PathBuf> {
        let dirs = self.unit_dirs.iter();
        dirs.filter_map(move |(dir, names)| names.contains(name).then_some(dir))
    }

    pub fn has_file_for(&self, name: &UnitName) -> bool {
        self.generated.contains(name.as_str()) || self.dirs_with(name.as_str()).next().is_some()
    }

    pub fn is_in_unit_dir(&self, path: &Path) -> bool {
        self.unit_dirs.iter().any(|(dir, _)| path.starts_with(dir))
    }

    /// The unit whose file `path` is.
    pub fn unit_at(&self, path: &Path) -> Option<UnitName> {
        let parent = path.parent()?;
        self.unit_dirs.iter().find(|(dir, _)| dir == parent)?;
        path.file_name()?.to_str()?.to_owned().try_into().ok()
    }
}
