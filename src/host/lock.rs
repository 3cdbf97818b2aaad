//! Locks that end with their process.

use crate::deadline::Deadline;
use anyhow::{Context, Result, bail};
use nix::sys::stat::{major, minor};
use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

const BETWEEN_TRIES: Duration = Duration::from_millis(1);

/// Takes the lock at `path`, which is held until the result is dropped.
pub fn take(path: &Path, deadline: Deadline) -> Result<File> {
    if let Some(file) = try_take(path)? {
        return Ok(file);
    }
    log::debug!("waiting for {}", holder(path));
    loop {
        if let Some(file) = try_take(path)? {
            return Ok(file);
        }
        if deadline.expired() {
            let holder = holder(path);
            let path = path.display();
            bail!("{holder} still holds {path}; it or the next pass finishes the job");
        }
        deadline.sleep(BETWEEN_TRIES);
    }
}

/// Opens a lock's file, and doesn't take it.
pub fn open(path: &Path) -> Result<File> {
    let opened = options().create(true).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// `None` if another process holds it.
fn try_take(path: &Path) -> Result<Option<File>> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}

/// Names the process that has the lock at `path`, unless that comes free by the deadline.
pub fn lasting_holder(path: &Path, deadline: Deadline) -> Option<String> {
    let file = options().open(path).ok()?;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if deadline.expired() {
            return Some(holder(path));
        }
        deadline.sleep(BETWEEN_TRIES);
    }
    None
}

/// A FIFO in the file's place serves as a lock too, and opening it for both ends waits for no one.
fn options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options
}

/// As in "process 412 (bootunit watch)".
fn holder(path: &Path) -> String {
    let described = holders_id(path).and_then(|id| {
        let line = fs::read_to_string(format!("/proc/{id}/cmdline")).ok()?;
        let mut words = line.split('\0');
        let program = words.next()?.rsplit('/').next()?;
        // Any user may read the reports, and a later argument may be a proxy's password.
        let is_word = |it: &&str| !it.is_empty() && it.chars().all(char::is_alphabetic);
        Some(match words.next().filter(is_word) {
            Some(command) => format!("process {id} ({program} {command})"),
            None => format!("process {id} ({program})"),
        })
    });
    described.unwrap_or_else(|| "another process".to_owned())
}

/// The kernel is asked, since a note in the file would need free space, and a write in each pass.
fn holders_id(path: &Path) -> Option<String> {
    let meta = path.metadata().ok()?;
    let device = meta.dev();
    let ours = format!("{:02x}:{:02x}:{}", major(device), minor(device), meta.ino());
    let locks = fs::read_to_string("/proc/locks").ok()?;
    locks.lines().find_map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        match fields.as_slice() {
            [_, "FLOCK", _, _, id, file, ..] if *file == ours => Some((*id).to_owned()),
            _ => None,
        }
    })
}
