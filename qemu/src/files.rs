//! File operations that panic with the path.

use std::fs;
use std::path::{Path, PathBuf};

/// Writes a file, making its directories first.
#[track_caller]
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let path = path.as_ref();
    if let Some(parent) = path.parent() {
        make_dir(parent);
    }
    fs::write(path, content).unwrap_or_else(|e| panic!("cannot write {}: {e}", path.display()));
}

#[track_caller]
pub(crate) fn make_dir(path: &Path) {
    fs::create_dir_all(path).unwrap_or_else(|e| panic!("cannot make {}: {e}", path.display()));
}

#[track_caller]
pub(crate) fn read(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_else(|e| panic!("cannot read {}: {e}", path.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}

#[track_caller]
pub(crate) fn create(path: &Path) -> fs::File {
    fs::File::create(path).unwrap_or_else(|e| panic!("cannot write {}: {e}", path.display()))
}

/// The last lines of a log, for a failure's message.
pub(crate) fn tail(log: &str, lines: usize) -> String {
    let all: Vec<_> = log.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

/// One of the trees in `qemu/guest`.
pub(crate) fn layer(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("guest")
        .join(name)
}
