//! Reads a file that must be a regular one, since a FIFO or a device might never end.

use std::fs::{self, File};
use std::io::{self, Read};
use std::{os::unix::fs::OpenOptionsExt, path::Path};

pub fn open(path: &Path) -> io::Result<File> {
    // The check comes first because merely opening a device can act on it, as on a watchdog.
    // `/dev/null` is the usual way to give an empty file, or to mask one.
    if !fs::metadata(path)?.is_file() && fs::canonicalize(path).ok() != Some("/dev/null".into()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Something else may have taken the file's place since the check.
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    head(path, u64::MAX)
}

/// The file's text, if it can be read and is UTF-8.
pub fn text(path: &Path) -> Option<String> {
    String::from_utf8(read(path).ok()?).ok()
}

/// At most the first `length` bytes.
pub fn head(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
