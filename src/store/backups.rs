//! The copies in `originals/`: what files replaced, and the traces of what was put into shared ones.

use super::envelope::{self, Unreadable};
use super::state_dir::StateDir;
use crate::deadline::Deadline;
use crate::host::files::large;
use crate::host::files::tree::dir_entries;
use crate::plan::observed::{Backup, Lost};
use crate::state::ledger::{Body, Content, Extent, Shape, Xattrs};
use crate::unit::digest;
use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, Read, Write};
use std::path::{Path, PathBuf};

const ORIGINALS: &str = "originals";
const NAME_LENGTH: usize = 32;
const TRACE: &str = ".trace";
const SUPERSEDED: &str = ".superseded";
const EDITED: &str = ".edited";

/// So many edits of one file are kept, lest a program that keeps writing it fill the disk.
const MOST_EDITS: usize = 10;

/// The first line of a copy. With it an original comes back even if the ledger is lost.
#[derive(Serialize, Deserialize)]
pub struct Label {
    pub path: PathBuf,
    /// `None` for a trace.
    pub original: Option<Shape>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xattrs: Option<Xattrs>,
}

/// Returns the copy's name.
pub fn keep(state_dir: &StateDir, label: &Label, content: &Content) -> Result<String> {
    let suffix = if label.original.is_some() { "" } else { TRACE };
    keep_as(state_dir, label, content, suffix)
}

/// Keeps another writer's edit of our file, for a person to look at.
pub fn keep_edited(state_dir: &StateDir, label: &Label, content: &Content) -> Result<()> {
    keep_as(state_dir, label, content, EDITED).map(drop)
}

/// Deletes all but the latest edits of each file. It reads every kept edit.
pub fn trim_edited(state_dir: &StateDir) {
    let mut edits = edited(state_dir);
    edits.sort_by_cached_key(|(_, copy)| copy.metadata().and_then(|it| it.modified()).ok());
    let mut counts = BTreeMap::new();
    for (path, copy) in edits.into_iter().rev() {
        let count = counts.entry(path).or_insert(0);
        *count += 1;
        if *count > MOST_EDITS {
            state_dir.discard(&copy);
        }
    }
}

fn keep_as(state_dir: &StateDir, label: &Label, content: &Content, suffix: &str) -> Result<String> {
    let line = [&serde_json::to_vec(label)?[..], b"\n"].concat();
    let hash = match content {
        Content::Held(bytes) => digest(&[&[&line[..], bytes].concat()]),
        // Its label has its digest.
        Content::Stored(_) => digest(&[&line]),
    };
    let name = format!("{hash:.NAME_LENGTH$}{suffix}");
    put(state_dir, &name, |file| {
        file.write_all(&line)?;
        large::copy(content, file, Deadline::never())
    })?;
    Ok(name)
}

fn put<'a>(
    state_dir: &'a StateDir,
    name: &str,
    fill: impl Fn(&mut dyn Write) -> Result<()>,
) -> Result<&'a PathBuf> {
    state_dir.put(
        &Path::new(ORIGINALS).join(name),
        |path| match envelope::verify(path) {
            Ok(_) => Ok(()),
            Err(_) => envelope::write_from(path, &fill),
        },
    )
}

/// Keeps the copy at `path` under `name` too.
fn duplicate<'a>(state_dir: &'a StateDir, name: &str, path: &Path) -> Result<&'a PathBuf> {
    put(state_dir, name, |mut file| {
        envelope::unseal(&mut envelope::open(path)?, &mut file)?;
        Ok(())
    })
}

pub fn is_in_fallback(state_dir: &StateDir, name: &str) -> bool {
    state_dir.is_in_fallback(&Path::new(ORIGINALS).join(name))
}

pub fn read(state_dirs: [&StateDir; 2], name: &str) -> Result<Backup, Lost> {
    let mut problem = anyhow!("its copy {ORIGINALS}/{name} is missing");
    for place in state_dirs.into_iter().flat_map(StateDir::places) {
        match open(&place.join(ORIGINALS).join(name)) {
            Ok((Label { xattrs, .. }, content)) => return Ok(Backup { content, xattrs }),
            Err(error) if matches!(error.downcast_ref(), Some(Unreadable::Missing)) => {}
            Err(error) => problem = error,
        }
    }
    let unreadable = problem.downcast_ref();
    let for_good =
        !unreadable.is_some_and(Unreadable::may_be_sound) && !problem.is::<std::io::Error>();
    let message = format!("{problem:#}");
    Err(Lost { message, for_good })
}

/// Keeps the copy `name` under another name too, which only a person deletes.
pub fn keep_superseded(state_dir: &StateDir, name: &str) -> Result<()> {
    let mut paths = state_dir.places().map(|it| it.join(ORIGINALS).join(name));
    if let Some(path) = paths.find(|path| envelope::verify(path).is_ok()) {
        duplicate(state_dir, &format!("{name}{SUPERSEDED}"), &path)?;
    }
    Ok(())
}

/// The path that each superseded original was at, and its copy.
pub fn superseded(state_dir: &StateDir) -> Vec<(PathBuf, PathBuf)> {
    kept_aside(state_dir, SUPERSEDED)
}

/// The path that each kept edit was at, and its copy.
pub fn edited(state_dir: &StateDir) -> Vec<(PathBuf, PathBuf)> {
    kept_aside(state_dir, EDITED)
}

fn kept_aside(state_dir: &StateDir, suffix: &str) -> Vec<(PathBuf, PathBuf)> {
    let places = state_dir.places();
    let entries = places.flat_map(|place| dir_entries(&place.join(ORIGINALS)));
    entries
        .map(|entry| entry.path())
        .filter(|copy| copy.to_string_lossy().ends_with(suffix))
        .filter_map(|copy| Some((open(&copy).ok()?.0.path, copy)))
        .collect()
}

fn open(path: &Path) -> Result<(Label, Content)> {
    envelope::verify(path).with_context(|| format!("its copy {}", path.display()))?;
    let mut file = envelope::open(path)?;
    let mut line = Vec::new();
    let offset = (file.skip_until(b'\n')? + file.read_until(b'\n', &mut line)?) as u64;
    let label: Label = serde_json::from_slice(&line).context("its copy has no label")?;
    let length = path.metadata()?.len().saturating_sub(offset);
    let content = match label.original.as_ref().map(|shape| &shape.body) {
        Some(Body::File(digest)) if length > large::LARGE => Content::Stored(Extent {
            file: path.to_owned(),
            offset,
            length,
            digest: digest.clone(),
            seal: None,
        }),
        _ => {
            let mut bytes = Vec::with_capacity(length as usize);
            file.read_to_end(&mut bytes)?;
            Content::Held(bytes.into())
        }
    };
    Ok((label, content))
}

/// Each intact original's name, path and shape, the oldest first.
pub fn originals(state_dir: &StateDir) -> impl Iterator<Item = (String, PathBuf, Shape)> {
    let mut copies: Vec<_> = state_dir.places().flat_map(|place| list(place)).collect();
    copies.retain(|(name, _)| name.len() == NAME_LENGTH);
    copies.sort_by_cached_key(|(_, file)| file.metadata().and_then(|meta| meta.modified()).ok());
    copies.into_iter().filter_map(|(name, file)| {
        let (label, _) = open(&file).ok()?;
        Some((name, label.path, label.original?))
    })
}

/// Deletes the copies that aren't `needed`. Those that had to go to the fallback move to the disk
/// once that can be written again.
pub fn tidy(state_dir: &StateDir, needed: &BTreeSet<&str>) {
    let places: Vec<_> = state_dir.places().collect();
    let Some((own, fallbacks)) = places.split_last() else {
        return;
    };
    // The ledger on a disk that can't be written still needs its copies.
    let writable = !state_dir.is_read_only() && !state_dir.uses_fallback();
    let usable = fallbacks.iter().chain(writable.then_some(own));
    for (name, path) in usable.flat_map(|place| list(place)) {
        if !needed.contains(name.as_str()) {
            discard(state_dir, &name, &path);
        } else if writable
            && !path.starts_with(own)
            && envelope::verify(&path).is_ok()
            && duplicate(state_dir, &name, &path).is_ok_and(|place| place == *own)
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// An original that can't be read is never deleted: most of it may still be there, for a person to save.
fn discard(state_dir: &StateDir, name: &str, path: &Path) {
    match envelope::verify(path) {
        Err(error) if error.may_be_sound() => {}
        Err(Unreadable::Damaged(_)) if name.len() == NAME_LENGTH => {
            let aside = envelope::with_suffix(path, ".damaged");
            if fs::rename(path, &aside).is_ok() {
                let aside = aside.display();
                let warning = format!("what is left of a damaged original is kept as {aside}");
                state_dir.warn(warning);
            }
        }
        _ => state_dir.discard(path),
    }
}

/// The copies in a place, whole or being written. Any other file there is not ours to touch.
fn list(place: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    dir_entries(&place.join(ORIGINALS)).filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let hash = name.trim_end_matches(".new").trim_end_matches(TRACE);
        let ours = hash.len() == NAME_LENGTH && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        ours.then(|| (name, entry.path()))
    })
}
