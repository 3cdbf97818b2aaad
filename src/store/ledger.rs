//! The ledger on disk. Each part lies where it lasts as long as its files.

use super::backups::{self, Label};
use super::state_dir::{StateDir, json};
use crate::plan::observed::{Backup, Lost};
use crate::state::ledger::{Content, Entry, Ledger, Lifetime, Version};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub const LEDGER: &str = "ledger";

/// Stands for the owners of a file whose record was lost. No Unit can have this name.
const UNKNOWN_OWNER: &str = "?";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    files: BTreeMap<PathBuf, Entry>,
    directories: BTreeMap<PathBuf, Lifetime>,
    /// The state directory had no ledger when this was begun; if it has one now, it was mounted late.
    #[serde(default)]
    detached: bool,
}

pub struct Part {
    pub state_dir: Rc<StateDir>,
    lifetime: Lifetime,
    /// What the directory holds; `None` if it has to be written in any case.
    saved: Option<Ledger>,
    exists: bool,
    detached: bool,
}

/// The part for the files that persist, and that for the others.
pub struct LedgerStore {
    pub disk: Part,
    pub run: Part,
}

impl From<Stored> for Ledger {
    fn from(stored: Stored) -> Self {
        Self {
            files: stored.files,
            directories: stored.directories,
            parked: BTreeMap::new(),
        }
    }
}

impl LedgerStore {
    pub fn new(disk: Rc<StateDir>, run: Rc<StateDir>) -> Self {
        let part = |state_dir, lifetime| Part {
            state_dir,
            lifetime,
            saved: None,
            exists: false,
            detached: false,
        };
        Self {
            disk: part(disk, Lifetime::Disk),
            run: part(run, Lifetime::Boot),
        }
    }

    /// Saves the parts that have changed. With `last`, no other save follows soon, so the previous
    /// generation is brought up to date too: it must never lead to a copy that is gone.
    pub fn save(&mut self, ledger: &Ledger, last: bool) -> Result<()> {
        for part in [&mut self.disk, &mut self.run] {
            let ledger = ledger.part(part.lifetime);
            if part.saved.as_ref() != Some(&ledger) {
                part.save(ledger, last)?;
            }
        }
        Ok(())
    }

    pub fn part(&mut self, lifetime: Lifetime) -> &mut Part {
        match lifetime {
            Lifetime::Disk => &mut self.disk,
            Lifetime::Boot => &mut self.run,
        }
    }

    /// Whether the saved `entry` of a file on a disk, or a copy that it needs, had to go to the fallback.
    pub fn is_in_fallback(&self, entry: &Entry) -> bool {
        let state_dir = &self.disk.state_dir;
        let holds_copy = |name: &String| backups::is_in_fallback(state_dir, name);
        state_dir.uses_fallback()
            && (state_dir.is_in_fallback(Path::new(LEDGER)) || entry.kept().any(holds_copy))
    }

    pub fn read(&self, name: &str) -> Result<Backup, Lost> {
        backups::read([&self.disk.state_dir, &self.run.state_dir], name)
    }

    /// Deletes the copies that `ledger`, which is saved, doesn't need.
    pub fn tidy(&self, ledger: &Ledger) {
        let needed = ledger.kept().map(String::as_str).collect();
        for part in [&self.disk, &self.run] {
            backups::tidy(&part.state_dir, &needed);
        }
    }
}

impl Part {
    /// Keeps the content of `original`, or with none the trace of what was put into a shared
    /// file. Returns the copy's name.
    pub fn keep(
        &mut self,
        path: &Path,
        original: Option<&Version>,
        data: &Content,
    ) -> Result<String> {
        // The ledger comes first, so that copies without one always mean that it was lost.
        if !self.exists {
            self.save(Ledger::default(), false)?;
        }
        let xattrs = original.and_then(|version| version.xattrs.clone());
        let label = Label {
            path: path.to_owned(),
            original: original.map(|version| version.shape.clone()),
            xattrs: xattrs.filter(|xattrs| !xattrs.is_empty()),
        };
        backups::keep(&self.state_dir, &label, data)
    }

    pub fn load(&mut self) -> Ledger {
        let (own, fallback) = self.state_dir.load_both::<Stored>(LEDGER, &json);
        self.exists = own.value.is_some() || fallback.is_some();
        self.detached = own.value.is_none();
        let mut stale = own.stale || fallback.is_some();
        let ledger = match (own.value, fallback) {
            (Some(own), Some(fallback)) if fallback.detached => {
                let mut ledger = Ledger::from(own);
                ledger.absorb(fallback.into());
                ledger
            }
            (_, Some(stored)) | (Some(stored), None) => stored.into(),
            (None, None) if self.state_dir.is_read_only() => Ledger::default(),
            (None, None) => rebuild(&self.state_dir, self.lifetime),
        };
        stale |= !self.exists && !ledger.files.is_empty();
        self.saved = (!stale).then(|| ledger.clone());
        ledger
    }

    fn save(&mut self, ledger: Ledger, erase: bool) -> Result<()> {
        let stored = Stored {
            files: ledger.files,
            directories: ledger.directories,
            detached: self.detached,
        };
        self.state_dir.save(LEDGER, &stored, 0o600, erase)?;
        self.saved = Some(stored.into());
        self.exists = true;
        Ok(())
    }
}

/// Makes a ledger from the labels of the copies. Of two for one path, the later counts.
fn rebuild(state_dir: &StateDir, lifetime: Lifetime) -> Ledger {
    let mut ledger = Ledger::default();
    for (name, path, original) in backups::originals(state_dir) {
        let entry = Entry {
            owners: vec![UNKNOWN_OWNER.to_owned()],
            copy: Some(name),
            secret: true,
            ..Entry::new(original, lifetime)
        };
        ledger.files.insert(path, entry);
    }
    if let count @ 1.. = ledger.files.len() {
        let warning = format!("the ledger is lost; rebuilt it from {count} originals");
        state_dir.warn(warning);
    }
    ledger
}
