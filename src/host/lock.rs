//! Locks that end with their process.

use crate::deadline::Deadline;
use anyhow::{Context, Result, bail};
use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

/// Takes the lock at `path`, which is held until the result is dropped.
pub fn take(path: &Path, deadline: Deadline) -> Result<File> {
    let opened = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path);
    let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if deadline.expired() => {
                bail!(
                    "another pass still holds {}; it finishes the job",
                    path.display()
                )
            }
            Err(TryLockError::WouldBlock) => deadline.sleep(Duration::from_millis(5)),
            Err(TryLockError::Error(error)) => {
                return Err(error).with_context(|| format!("cannot lock {}", path.display()));
            }
        }
    }
}
