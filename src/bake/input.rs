//! Reads the files that a user names, with errors that name them.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Opens a regular file: a FIFO or a device might never end.
pub fn open(path: &Path) -> Result<File> {
    let regular = fs::metadata(path).with_context(|| failed(path))?.is_file();
    ensure!(regular, "{}: it is not a regular file", failed(path));
    File::open(path).with_context(|| failed(path))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    head(path, u64::MAX)
}

/// At most the first `length` bytes.
pub fn head(path: &Path, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?
        .take(length)
        .read_to_end(&mut bytes)
        .with_context(|| failed(path))?;
    Ok(bytes)
}

pub fn failed(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
