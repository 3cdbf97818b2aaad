//! Reads the files that a user names, with errors that name them.

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::regular_file;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    head(path, u64::MAX)
}

/// At most the first `length` bytes.
pub fn head(path: &Path, length: u64) -> Result<Vec<u8>> {
    regular_file::head(path, length).with_context(|| cannot("read", path))
}

/// The context of an error, such as "cannot write /a".
pub fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}
