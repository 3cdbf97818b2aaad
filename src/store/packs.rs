//! The cache's specs and values, each kept once, in the files of `specs/`.
//!
//! A file for each would cost a first pull an fsync for each Unit, and a boot as many reads. One
//! file for all would be written anew to erase one of them. So they are packed, some dozen to a
//! file. A pack is named by its content and never changes, and has a second copy as its fallback.

use super::envelope::{self, FORMAT, Unreadable};
use super::state_dir::{StateDir, make_private_dir};
use crate::host::files::tree::dir_entries;
use crate::unit::digest;
use crate::unit::pool::{Pool, Text};
use anyhow::{Context, Result, bail};
use serde_json::value::RawValue;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

const SPECS: &str = "specs";
const NAME_LENGTH: usize = 16;

/// A pack is no larger than this, unless it has only one text.
const FULL: usize = 32 << 10;

/// Each edit adds a small pack. Beyond this many, they are packed together.
const MOST_SMALL: usize = 8;
const SMALL: usize = FULL / 4;

/// From this many files on, one sync of the filesystem is cheaper than one for each.
const SYNC_ALL_FROM: usize = 32;

#[derive(Clone)]
pub struct Pack {
    pub name: String,
    /// The directory in which both its copies are sound, if there is one.
    whole_in: Option<PathBuf>,
    hashes: Vec<String>,
    size: usize,
}

impl Pack {
    pub fn is_whole(&self) -> bool {
        self.whole_in.is_some()
    }
}

/// Where the packs of the record at `path` are.
pub fn beside(record: &Path) -> PathBuf {
    record.with_file_name(SPECS)
}

/// Adds the texts of the pack `name` to `pool`.
pub fn read(
    state_dir: &StateDir,
    dir: &Path,
    name: &str,
    pool: &mut Pool,
) -> Result<Pack, Unreadable> {
    let first = dir.join(name);
    let second = envelope::previous(&first);
    let (content, flaw) = match envelope::read(&first) {
        Ok(content) => {
            let flaw = envelope::verify(&second).err();
            (content, flaw.map(|it| state_dir.problem(&second, &it)))
        }
        Err(error) => {
            let flaw = state_dir.problem(&first, &error);
            let content = envelope::read(&second).map_err(|error| {
                let too = state_dir.problem(&second, &error);
                Unreadable::Damaged(format!("{flaw}, and {too}"))
            })?;
            (content, Some(flaw))
        }
    };
    if let Some(flaw) = &flaw {
        state_dir.warn(format!("{flaw}; its other copy is sound"));
    }
    let texts: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(&content.payload)?;
    let hashes = texts.keys().cloned().collect();
    for (hash, json) in texts {
        let text = Text::stored(&hash, json);
        pool.insert(hash, text);
    }
    Ok(Pack {
        name: name.to_owned(),
        whole_in: flaw.is_none().then(|| dir.to_owned()),
        hashes,
        size: content.payload.len(),
    })
}

/// Returns packs that hold `pool` and nothing else, once they are on the disk in `dir`. They are
/// those of `earlier` as far as that can be.
pub fn write(dir: &Path, pool: &Pool, earlier: &[Pack]) -> Result<Vec<Pack>> {
    let mut packs = earlier.to_vec();
    packs.retain(|pack| pack.whole_in.as_deref() == Some(dir));
    packs.retain(|pack| pack.hashes.iter().all(|hash| pool.contains_key(hash)));
    if packs.iter().filter(|pack| pack.size < SMALL).count() > MOST_SMALL {
        packs.retain(|pack| pack.size >= SMALL);
    }
    let packed = HashSet::<_>::from_iter(packs.iter().flat_map(|pack| &pack.hashes));
    let rest = pool.iter().filter(|(hash, _)| !packed.contains(hash));
    let groups = group(rest);
    if groups.is_empty() {
        return Ok(packs);
    }
    let mut made = Vec::new();
    let written = write_groups(dir, groups, &mut made);
    if written.is_err() {
        // Half of them would take room from the ledger.
        for path in made {
            let _ = fs::remove_file(path);
        }
    }
    packs.extend(written.with_context(|| format!("cannot write to {}", dir.display()))?);
    Ok(packs)
}

type Group<'a> = BTreeMap<&'a String, &'a RawValue>;

fn group<'a>(texts: impl Iterator<Item = (&'a String, &'a Text)>) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    let mut size = 0;
    for (hash, text) in texts {
        let length = hash.len() + text.json().get().len();
        size += length;
        match groups.last_mut() {
            Some(last) if size <= FULL => drop(last.insert(hash, text.json())),
            _ => {
                groups.push(Group::from([(hash, text.json())]));
                size = length;
            }
        }
    }
    groups
}

/// Adds each file that it makes to `made`. No record names a new pack yet, and a sound copy is
/// never written again, so they need no staging.
fn write_groups(dir: &Path, groups: Vec<Group>, made: &mut Vec<PathBuf>) -> Result<Vec<Pack>> {
    dir.parent().map(make_private_dir).transpose()?;
    make_private_dir(dir)?;
    let is_many = 2 * groups.len() >= SYNC_ALL_FROM;
    let mut packs = Vec::new();
    for group in groups {
        let payload = serde_json::to_vec(&group)?;
        let name = format!("{:.NAME_LENGTH$}", digest(&[&payload]));
        let sealed = [envelope::header_for(FORMAT, &payload).as_bytes(), &payload].concat();
        let first = dir.join(&name);
        for path in [envelope::previous(&first), first] {
            let file = match envelope::verify(&path) {
                // A pass that was killed may not have synced it.
                Ok(_) => File::open(&path)?,
                Err(error) if error.may_be_sound() => bail!("{} {error}", path.display()),
                Err(_) => {
                    let mut file = envelope::create(&path, 0o600)?;
                    made.push(path);
                    file.write_all(&sealed)?;
                    file
                }
            };
            if !is_many {
                file.sync_all()?;
            }
        }
        packs.push(Pack {
            name,
            whole_in: Some(dir.to_owned()),
            hashes: group.into_keys().cloned().collect(),
            size: payload.len(),
        });
    }
    let dir = File::open(dir)?;
    if is_many {
        nix::unistd::syncfs(&dir)?;
    }
    dir.sync_all()?;
    Ok(packs)
}

/// Deletes the packs in `dir` that aren't `needed`. Any other file there is not ours to touch.
pub fn tidy(state_dir: &StateDir, dir: &Path, needed: &[Pack]) {
    let needed = HashSet::<_>::from_iter(needed.iter().map(|pack| pack.name.as_str()));
    for entry in dir_entries(dir) {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let name = name.trim_end_matches(".prev");
        let is_ours = name.len() == NAME_LENGTH && name.bytes().all(|it| it.is_ascii_hexdigit());
        let is_newer = || matches!(envelope::verify(&entry.path()), Err(Unreadable::Newer(_)));
        if is_ours && !needed.contains(name) && !is_newer() {
            state_dir.discard(&entry.path());
        }
    }
}
