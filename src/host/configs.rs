//! Reads other programs' configs. One that is missing or malformed says nothing.

use crate::config::{Layout, regular_file};
use crate::host::files::tree::dir_entries;
use std::path::{Component, Path, PathBuf};
use toml_edit::DocumentMut;

/// No config is this long, and a pass must not read a file of any size into memory.
const MOST_BYTES: u64 = 4 << 20;

pub fn read(layout: &Layout, path: &Path) -> Option<Vec<u8>> {
    regular_file::head(&layout.inside(path), MOST_BYTES).ok()
}

pub fn text(layout: &Layout, path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&read(layout, path)?).into_owned())
}

pub fn json(layout: &Layout, path: &Path) -> Option<serde_json::Value> {
    serde_json::from_slice(&read(layout, path)?).ok()
}

pub fn toml(layout: &Layout, path: &Path) -> Option<DocumentMut> {
    text(layout, path)?.parse().ok()
}

/// The node's paths of what is in `dir`, sorted.
pub fn list(layout: &Layout, dir: &Path) -> Vec<PathBuf> {
    let entries = dir_entries(&layout.inside(dir));
    let mut paths = Vec::from_iter(entries.map(|entry| dir.join(entry.file_name())));
    paths.sort();
    paths
}

/// The node's paths that `pattern` stands for, sorted. The `glob` crate's own walk would follow a
/// link out of `--root`.
pub fn matches(layout: &Layout, pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::from("/")];
    for part in pattern.components() {
        let name = part.as_os_str().to_string_lossy();
        let wildcard = glob::Pattern::new(&name).ok();
        if let Some(wildcard) = wildcard.filter(|_| name.contains(['*', '?', '['])) {
            found = found.iter().flat_map(|dir| list(layout, dir)).collect();
            found.retain(|path| {
                wildcard.matches(&path.file_name().unwrap_or_default().to_string_lossy())
            });
        } else if part == Component::ParentDir {
            for path in &mut found {
                path.pop();
            }
        } else {
            found.iter_mut().for_each(|path| path.push(part));
        }
    }
    found
}
