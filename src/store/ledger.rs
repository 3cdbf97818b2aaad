//! The ledger on disk. Each part lies where it lasts as long as its files.

use super::{
    backups::{self, Label},
    state_dir::StateDir,
};
use crate::{
    plan::{
        ledger::{Entry, Ledger, Lifetime},
        step::Version,
    },
    unit::Bytes,
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
};

const LEDGER: &str = "ledger";

/// Stands for the owners of a file whose record was lost. No Unit can have this name.
const UNKNOWN_OWNER: &str = "?";

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Flat")]
struct Stored {
    #[serde(flatten)]
    ledger: Ledger,
    /// The state directory had no ledger when this was begun; if it has one now, it was mounted late.
    detached: bool,
}

/// [`Stored`] as it is read. For `flatten`, serde would first buffer all of it, as a tree.
#[derive(Deserialize)]
struct Flat {
    files: BTreeMap<PathBuf, Entry>,
    directories: BTreeMap<PathBuf, Lifetime>,
    #[serde(default)]
    detached: bool,
}

impl From<Flat> for Stored {
    fn from(flat: Flat) -> Self {
        Self {
            ledger: Ledger {
                files: flat.files,
                directories: flat.directories,
                parked: BTreeMap::new(),
            },
            detached: flat.detached,
        }
    }
}

struct Part<'a> {
    state_dir: &'a StateDir,
    lifetime: Lifetime,
    /// What the state_dir holds; `None` if it has to be written in any case.
    saved: Option<Rc<Stored>>,
    exists: bool,
    detached: bool,
}

pub struct LedgerStore<'a> {
    parts: [Part<'a>; 2],
}

impl<'a> LedgerStore<'a> {
    /// Returns the ledger of the files that persist, and that of the others.
    pub fn open(disk: &'a StateDir, run: &'a StateDir) -> (Self, Ledger, Ledger) {
        let (disk, lasting) = Part::open(disk, Lifetime::Disk);
        let (run, volatile) = Part::open(run, Lifetime::Boot);
        (Self { parts: [disk, run] }, lasting, volatile)
    }

    /// Saves the parts that have changed, and says whether any had. With `last`, no other save
    /// follows soon, so the previous generation is brought up to date too: it must never lead
    /// to a copy that is gone.
    pub fn save(&mut self, ledger: &Ledger, last: bool) -> Result<bool> {
        let mut changed = false;
        for part in &mut self.parts {
            let stored = Rc::new(Stored {
                ledger: ledger.part(part.lifetime),
                detached: part.detached,
            });
            if part.saved.as_ref().map(|saved| &saved.ledger) != Some(&stored.ledger) {
                part.state_dir.save(LEDGER, stored.clone(), 0o600, last)?;
                (part.saved, part.exists, changed) = (Some(stored), true, true);
            }
        }
        Ok(changed)
    }

    /// Keeps a copy of an original, and returns its name.
    pub fn keep_original(
        &mut self,
        path: &Path,
        version: &Version,
        lifetime: Lifetime,
    ) -> Result<String> {
        let label = Label {
            path: path.to_owned(),
            original: Some(version.shape.clone()),
        };
        self.keep(
            &label,
            version.content.as_deref().unwrap_or_default(),
            lifetime,
        )
    }

    /// Keeps the record of what was put into a shared file, and returns its name.
    pub fn keep_trace(&mut self, path: &Path, trace: &[u8], lifetime: Lifetime) -> Result<String> {
        self.keep(
            &Label {
                path: path.to_owned(),
                original: None,
            },
            trace,
            lifetime,
        )
    }

    fn keep(&mut self, label: &Label, content: &[u8], lifetime: Lifetime) -> Result<String> {
        let [disk, run] = &mut self.parts;
        let part = if lifetime == Lifetime::Disk {
            disk
        } else {
            run
        };
        // The ledger comes first, so that copies without one always mean that it was lost.
        if !std::mem::replace(&mut part.exists, true) {
            part.state_dir.save(
                LEDGER,
                Rc::new(Stored {
                    detached: part.detached,
                    ..Stored::default()
                }),
                0o600,
                false,
            )?;
        }
        backups::keep(part.state_dir, label, content)
    }

    /// Whether the saved `entry` of a file on a disk, or a copy that it needs, had to go to the fallback.
    pub fn is_in_fallback(&self, entry: &Entry) -> bool {
        let [Part { state_dir, .. }, _] = &self.parts;
        state_dir.uses_fallback()
            && (state_dir.is_in_fallback(Path::new(LEDGER))
                || entry
                    .kept()
                    .any(|name| backups::is_in_fallback(state_dir, name)))
    }

    pub fn read(&self, name: &str) -> Result<Bytes> {
        backups::read(self.parts.iter().map(|part| part.state_dir), name)
    }

    /// Deletes the copies that `ledger`, which is saved, doesn't need.
    pub fn tidy(&self, ledger: &Ledger) {
        let needed = ledger.kept().map(String::as_str).collect();
        self.parts
            .iter()
            .for_each(|part| backups::tidy(part.state_dir, &needed));
    }

    /// Removes both parts, once they are empty.
    pub fn remove(&self) -> Result<()> {
        self.parts
            .iter()
            .try_for_each(|part| part.state_dir.remove(LEDGER))
    }
}

impl<'a> Part<'a> {
    fn open(state_dir: &'a StateDir, lifetime: Lifetime) -> (Self, Ledger) {
        let (own, fallback) = state_dir.load_both::<Stored>(LEDGER);
        let (exists, mut stale) = (
            own.value.is_some() || fallback.is_some(),
            own.stale || fallback.is_some(),
        );
        let detached = own.value.is_none();
        let ledger = match (&own.value, &fallback) {
            (Some(own), Some(fallback)) if fallback.detached => {
                let mut ledger = own.ledger.clone();
                ledger.absorb(fallback.ledger.clone());
                ledger
            }
            (_, Some(stored)) | (Some(stored), None) => stored.ledger.clone(),
            (None, None) if state_dir.is_read_only() => Ledger::default(),
            (None, None) => {
                let ledger = rebuild(state_dir, lifetime);
                stale |= !ledger.files.is_empty();
                ledger
            }
        };
        let saved = (!stale).then(|| own.value.unwrap_or_default());
        (
            Self {
                state_dir,
                lifetime,
                saved,
                exists,
                detached,
            },
            ledger,
        )
    }
}

/// Makes a ledger from the labels of the copies. Of two for one path, the later counts.
fn rebuild(state_dir: &StateDir, lifetime: Lifetime) -> Ledger {
    let entries = backups::originals(state_dir).map(|(name, path, original)| {
        let entry = Entry {
            owners: vec![UNKNOWN_OWNER.to_owned()],
            original,
            copy: Some(name),
            laid: Vec::new(),
            settled: false,
            secret: true,
            lifetime,
        };
        (path, entry)
    });
    let ledger = Ledger {
        files: entries.collect(),
        ..Ledger::default()
    };
    if !ledger.files.is_empty() {
        state_dir.warn(format!(
            "the ledger is lost; rebuilt it from {} originals",
            ledger.files.len()
        ));
    }
    ledger
}
