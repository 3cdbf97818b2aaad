//! The files that were fetched by URL, in `downloads/`. Each is named by its SHA-256 and its digest.

use super::envelope::sync_parent;
use super::state_dir::{StateDir, make_private_dir};
use crate::config::Settings;
use crate::host::files::frozen::Probe;
use crate::host::files::large;
use crate::host::files::tree::dir_entries;
use crate::state::ledger::Extent;
use crate::unit::{Hasher, MAX_DOWNLOAD_BYTES};
use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::fstatvfs;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

const UNFINISHED: &str = "unfinished-";

/// A download leaves this much of its disk, or a twentieth, to the state and to the other Units.
const RESERVE: u64 = 64 << 20;

const TOO_LARGE: &str = "it is over the limit of 1 GiB";

fn dir(settings: &Settings) -> PathBuf {
    settings.state_dir.join("downloads")
}

pub fn find(settings: &Settings, sha256: &str) -> Option<Extent> {
    dir_entries(&dir(settings)).find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some(Extent {
            digest: name.strip_prefix(sha256)?.strip_prefix('-')?.to_owned(),
            length: entry.metadata().ok()?.len(),
            file: entry.path(),
            ..Extent::default()
        })
    })
}

/// Keeps `body` if it has that SHA-256. `length` is what the server has announced.
pub fn keep(settings: &Settings, sha256: &str, body: impl Read, length: Option<u64>) -> Result<()> {
    let dir = dir(settings);
    let unwritable = || format!("cannot write to {}", dir.display());
    ensure!(length <= Some(MAX_DOWNLOAD_BYTES), TOO_LARGE);
    Probe::new(&settings.layout).check(&dir)?;
    make_private_dir(&settings.state_dir).and_then(|()| make_private_dir(&dir))?;
    let staged = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .tempfile_in(&dir);
    let staged = staged.with_context(unwritable)?;
    let mut file = staged.as_file();
    // The lock tells `tidy` that it is still being written.
    file.lock()?;
    check_room(file, length.unwrap_or(0)).with_context(unwritable)?;
    let mut hasher = Hasher::default();
    let mut total = 0;
    large::pump(body, |piece| {
        total += piece.len() as u64;
        ensure!(total <= MAX_DOWNLOAD_BYTES, TOO_LARGE);
        check_room(file, piece.len() as u64).with_context(unwritable)?;
        hasher.write_all(piece)?;
        file.write_all(piece).with_context(unwritable)
    })?;
    let found = hasher.finish();
    ensure!(
        found == sha256,
        "its {total} bytes have the SHA-256 {found}, not {sha256}"
    );
    file.sync_all().with_context(unwritable)?;
    file.rewind()?;
    let path = dir.join(format!("{sha256}-{}", large::hash(file, total)?));
    staged
        .persist(&path)
        .map_err(|it| it.error)
        .and_then(|_| sync_parent(&path))
        .with_context(unwritable)
}

fn check_room(file: &File, needed: u64) -> Result<()> {
    let disk = fstatvfs(file)?;
    let [size, free] = [disk.blocks(), disk.blocks_available()].map(|it| it * disk.fragment_size());
    // ramfs has no size.
    let fits = size == 0 || needed + RESERVE.min(size / 20) <= free;
    ensure!(fits, "No space left on device");
    Ok(())
}

/// Deletes a download that has been found damaged, so that it is fetched again.
pub fn discard(settings: &Settings, state_dir: &StateDir, file: &Path) {
    if file.starts_with(dir(settings)) {
        state_dir.discard(file);
    }
}

/// Deletes the downloads whose SHA-256 isn't `needed`, and those that were cut off by a kill.
pub fn tidy(settings: &Settings, state_dir: &StateDir, needed: impl Fn() -> BTreeSet<String>) {
    let entries = Vec::from_iter(dir_entries(&dir(settings)));
    if entries.is_empty() || state_dir.is_read_only() {
        return;
    }
    let needed = needed();
    for entry in entries {
        let name = entry.file_name();
        let path = entry.path();
        let goes = match name.to_string_lossy().split_once('-') {
            _ if !entry.file_type().is_ok_and(|it| it.is_file()) => false,
            Some(("unfinished", _)) => File::open(&path).is_ok_and(|it| it.try_lock().is_ok()),
            Some((sha256, _)) => sha256.len() == 64 && !needed.contains(sha256),
            None => false,
        };
        if goes {
            state_dir.discard(&path);
        }
    }
}
