//! Locks that end with their process.

use crate::deadline::Deadline;
use anyhow::{Context, Result, ensure};
use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

/// Takes the lock at `path`, which is held until the result is dropped.
pub fn take(path: &Path, deadline: Deadline) -> Result<File> {
    loop {
        if let Some(file) = try_take(path)? {
            return Ok(file);
        }
        ensure!(
            !deadline.expired(),
            "another pass still holds {}; it finishes the job",
            path.display()
        );
        deadline.sleep(Duration::from_millis(5));
    }
}

/// `None` if another process holds it.
pub fn try_take(path: &Path) -> Result<Option<File>> {
    let opened = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path);
    let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}
