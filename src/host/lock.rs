//! Locks that end with their process.

use crate::deadline::Deadline;
use anyhow::{Context, Result, bail};
use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

/// Takes the lock at `path`, which is held until the result is dropped.
pub fn take(path: &Path, deadline: Deadline) -> Result<File> {
    loop {
        if let Some(file) = try_take(path)? {
            return Ok(file);
        }
        if deadline.expired() {
            let path = path.display();
            bail!("another pass still holds {path}; it finishes the job");
        }
        deadline.sleep(Duration::from_millis(5));
    }
}

/// `None` if another process holds it.
pub fn try_take(path: &Path) -> Result<Option<File>> {
    let mut options = File::options();
    options.write(true).create(true).truncate(false).mode(0o600);
    let opened = options.open(path);
    let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}
