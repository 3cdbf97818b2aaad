//! Reads the files that a user names, with errors that name them.

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::regular_file;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    head(path, u64::MAX)
}

/// At most the first `length` bytes.
pub fn head(path: &Path, length: u64) -> Result<Vec<u8>> {
    regular_file::head(path, length).with_context(|| failed(path))
}

pub fn failed(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
