//! The ledger and the originals on disk. Each part lies where it lasts as long as its files.

use super::{envelope, shelf::Shelf};
use crate::{
    plan::{
        ledger::{Entry, Ledger, Lifetime, Shape},
        step::Version,
    },
    unit::{Bytes, digest},
};
use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

const LEDGER: &str = "ledger";
const ORIGINALS: &str = "originals";

/// Stands for the owners of a file whose record was lost. No Unit can have this name.
const UNKNOWN_OWNER: &str = "?";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    ledger: Ledger,
    /// The state directory had no ledger when this was begun; if it has one now, it was mounted late.
    #[serde(default)]
    detached: bool,
}

/// The first line of a copy. With it an original comes back even if the ledger is lost.
#[derive(Serialize, Deserialize)]
struct Label {
    path: PathBuf,
    /// `None` for a trace.
    original: Option<Shape>,
}

struct Part<'a> {
    shelf: &'a Shelf,
    lifetime: Lifetime,
    /// What the shelf holds; `None` if it has to be written in any case.
    saved: Option<Ledger>,
    exists: bool,
    detached: bool,
}

pub struct LedgerStore<'a> {
    parts: [Part<'a>; 2],
}

impl<'a> LedgerStore<'a> {
    pub fn open(disk: &'a Shelf, run: &'a Shelf) -> (Self, Ledger) {
        let (disk, mut ledger) = Part::open(disk, Lifetime::Disk);
        let (run, volatile) = Part::open(run, Lifetime::Boot);
        ledger.absorb(volatile);
        (Self { parts: [disk, run] }, ledger)
    }

    /// Saves the parts that have changed, and says whether any had. With `last`, no other save
    /// follows soon, so the previous generation is brought up to date too: it must never lead
    /// to a copy that is gone.
    pub fn save(&mut self, ledger: &Ledger, last: bool) -> Result<bool> {
        let mut changed = false;
        for part in &mut self.parts {
            let stored = Stored {
                ledger: ledger.part(part.lifetime),
                detached: part.detached,
            };
            if part.saved.as_ref() != Some(&stored.ledger) {
                part.shelf.save(LEDGER, &stored, 0o600, last)?;
                (part.saved, part.exists, changed) = (Some(stored.ledger), true, true);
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
            part.shelf.save(
                LEDGER,
                &Stored {
                    detached: part.detached,
                    ..Stored::default()
                },
                0o600,
                false,
            )?;
        }
        let payload = [&serde_json::to_vec(label)?[..], b"\n", content].concat();
        let mut name = digest(&[&payload]);
        name.truncate(32);
        part.shelf.put(
            &Path::new(ORIGINALS).join(&name),
            |path| match envelope::read(path) {
                Ok(_) => Ok(()),
                Err(_) => envelope::write(path, &payload, 0o600, false),
            },
        )?;
        Ok(name)
    }

    pub fn read(&self, name: &str) -> Result<Bytes> {
        let mut problem = None;
        for place in self.parts.iter().flat_map(|part| part.shelf.places()) {
            let path = place.join(ORIGINALS).join(name);
            match path.exists().then(|| read_copy(&path)) {
                Some(Ok((_, content))) => return Ok(content),
                Some(Err(error)) => problem = Some(error),
                None => {}
            }
        }
        Err(problem.unwrap_or_else(|| anyhow!("its copy {ORIGINALS}/{name} is missing")))
    }

    /// Deletes the copies that `ledger`, which is saved, doesn't need. Those that had to go to
    /// the spare move to the disk once that can be written again.
    pub fn tidy(&self, ledger: &Ledger) {
        let needed: BTreeSet<_> = ledger.kept().map(String::as_str).collect();
        for Part { shelf, .. } in &self.parts {
            let places: Vec<_> = shelf.places().collect();
            let Some((own, spares)) = places.split_last() else {
                continue;
            };
            // The ledger on a disk that can't be written still needs its copies.
            let writable = !shelf.is_barred() && !shelf.has_spilled();
            let usable = spares.iter().chain(writable.then_some(own));
            for (name, path) in usable.flat_map(|place| copies(place)) {
                let is_needed = needed.contains(name.as_str());
                let moved = is_needed && writable && !path.starts_with(own) && {
                    let copy =
                        |to: &Path| envelope::write(to, &envelope::read(&path)?, 0o600, false);
                    shelf
                        .put(&Path::new(ORIGINALS).join(&name), copy)
                        .is_ok_and(|place| place == *own)
                };
                if moved || !is_needed {
                    let _ = fs::remove_file(path);
                }
            }
        }
    }

    /// Removes both parts, once they are empty.
    pub fn remove(&self) -> Result<()> {
        self.parts
            .iter()
            .try_for_each(|part| part.shelf.remove(LEDGER))
    }
}

impl<'a> Part<'a> {
    fn open(shelf: &'a Shelf, lifetime: Lifetime) -> (Self, Ledger) {
        let (own, spare) = shelf.load_both::<Stored>(LEDGER);
        let (exists, mut stale) = (
            own.value.is_some() || spare.is_some(),
            own.stale || spare.is_some(),
        );
        let detached = own.value.is_none();
        let ledger = match (own.value, spare) {
            (Some(mut own), Some(spare)) if spare.detached => {
                own.ledger.absorb(spare.ledger);
                own.ledger
            }
            (_, Some(stored)) | (Some(stored), None) => stored.ledger,
            (None, None) if shelf.is_barred() => Ledger::default(),
            (None, None) => {
                let ledger = rebuild(shelf, lifetime);
                stale |= !ledger.files.is_empty();
                ledger
            }
        };
        let saved = (!stale).then(|| ledger.clone());
        (
            Self {
                shelf,
                lifetime,
                saved,
                exists,
                detached,
            },
            ledger,
        )
    }
}

/// Makes a ledger from the labels of the copies.
fn rebuild(shelf: &Shelf, lifetime: Lifetime) -> Ledger {
    let mut ledger = Ledger::default();
    for (name, file) in shelf.places().flat_map(|place| copies(place)) {
        if let Ok((
            Label {
                path,
                original: Some(original),
            },
            _,
        )) = read_copy(&file)
        {
            let owners = vec![UNKNOWN_OWNER.to_owned()];
            let entry = Entry {
                owners,
                original,
                copy: Some(name),
                laid: Vec::new(),
                settled: false,
                secret: true,
                lifetime,
            };
            ledger.files.insert(path, entry);
        }
    }
    if !ledger.files.is_empty() {
        shelf.warn(format!(
            "the ledger is lost; rebuilt it from {} originals",
            ledger.files.len()
        ));
    }
    ledger
}

fn copies(place: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(place.join(ORIGINALS))
        .into_iter()
        .flatten()
        .flatten();
    entries.map(|entry| {
        (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        )
    })
}

fn read_copy(path: &Path) -> Result<(Label, Bytes)> {
    let mut payload =
        envelope::read(path).map_err(|error| anyhow!("its copy {} {error}", path.display()))?;
    let end = payload
        .iter()
        .position(|byte| *byte == b'\n')
        .context("its copy has no label")?;
    let content = payload.split_off(end + 1);
    Ok((serde_json::from_slice(&payload)?, content.into()))
}
