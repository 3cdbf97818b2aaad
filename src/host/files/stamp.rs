//! Remembers the state of some files, to tell when it changes.

use crate::deadline::Deadline;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Default)]
pub struct Stamp {
    pub paths: Vec<PathBuf>,
    hash: u64,
}

impl Stamp {
    pub fn of(paths: Vec<PathBuf>) -> Self {
        let mut stamp = Self { paths, hash: 0 };
        stamp.changed();
        stamp
    }

    pub fn changed(&mut self) -> bool {
        let mut hasher = DefaultHasher::new();
        for path in &self.paths {
            let meta = path.symlink_metadata().ok();
            meta.map(|it| (it.dev(), it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
                .hash(&mut hasher);
        }
        std::mem::replace(&mut self.hash, hasher.finish()) != self.hash
    }

    /// Like [`Self::changed`], but waits up to a second for the changes to end: an editor empties
    /// a file before it fills it, and an empty file has no Units.
    pub fn changed_and_settled(&mut self) -> bool {
        let changed = self.changed();
        let patience = Deadline::after(Duration::from_secs(1));
        while changed && !patience.expired() {
            patience.sleep(Duration::from_millis(100));
            if !self.changed() {
                break;
            }
        }
        changed
    }
}
