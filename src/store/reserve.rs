//! Holds room in `/run` while a change may yet be undone, so that going back needs no free space.
//!
//! Nothing here fails a pass: a node with no reserve only goes back as far as its room allows.

use super::envelope;
use crate::config::Layout;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::statvfs;
use std::fs;
use std::path::PathBuf;

/// systemd refuses to reload with less than this free in `/run`.
const FOR_SYSTEMD: u64 = 16 << 20;

/// The rest is for the files.
const BASE: u64 = FOR_SYSTEMD + (1 << 20);

/// For a Unit's part of the records, each of which is there four times while it is replaced.
const PER_UNIT: u64 = 8 << 10;

const LEAST_SHARE: u64 = 128 << 10;

fn path(layout: &Layout) -> PathBuf {
    layout.run_dir().join("reserve")
}

fn free(layout: &Layout) -> Option<u64> {
    let run = statvfs(&layout.run_dir()).ok()?;
    // ramfs has no size, and so never fills.
    (run.blocks() > 0).then(|| run.blocks_available() * run.fragment_size())
}

/// Sets the room aside, unless less than that would be left. `--root` has no rollbacks.
pub fn keep(layout: &Layout, units: usize) {
    let path = path(layout);
    let size = BASE + PER_UNIT * units as u64;
    if layout.root.is_some() || path.exists() || free(layout) < Some(2 * size) {
        return;
    }
    let allocate = |file| Ok(fallocate(file, FallocateFlags::empty(), 0, size as i64)?);
    if let Err(error) = envelope::create(&path, 0o600).and_then(allocate) {
        log::debug!("cannot set room aside in {}: {error}", path.display());
        give_up(layout);
    }
}

/// Frees only what a pass needs for its records, since whatever fills `/run` may still be at work.
pub fn spare_some(layout: &Layout) {
    // Opening a FIFO to read and write doesn't block.
    let Ok(file) = fs::File::options()
        .read(true)
        .write(true)
        .open(path(layout))
    else {
        return;
    };
    let size = file.metadata().map_or(0, |it| it.len());
    let share = (size.saturating_sub(FOR_SYSTEMD) / 2).max(LEAST_SHARE);
    if free(layout).is_some_and(|free| free < share) {
        let _ = file.set_len(size.saturating_sub(share));
    }
}

/// Frees all the room if there is less than as much beside it.
pub fn give_up_if_needed(layout: &Layout) {
    let path = path(layout);
    if let Ok(reserve) = path.metadata()
        && free(layout).is_some_and(|free| free < reserve.len())
    {
        let path = path.display();
        log::warn!("the filesystem of {path} is nearly full, so that is given up");
        give_up(layout);
    }
}

pub fn give_up(layout: &Layout) {
    let _ = fs::remove_file(path(layout));
}
