//! Knows a systemd unit file by its path, and reads its settings.

use super::{UnitName, is_unit_directory};
use std::path::Path;

/// The directory and the name of the systemd unit that `path` defines, or is a drop-in of.
pub fn systemd_unit(path: &Path) -> Option<(&Path, &str)> {
    let dir = path.parent()?;
    if is_unit_directory(dir) {
        return Some((dir, path.file_name()?.to_str()?));
    }
    let name = dir.file_name()?.to_str()?.strip_suffix(".d")?;
    Some((dir.parent().filter(|dir| is_unit_directory(dir))?, name))
}

/// Whether systemd reads it as a unit file or a drop-in. People keep scripts beside those.
pub fn is_unit_file(path: &Path) -> bool {
    match systemd_unit(path) {
        Some((dir, name)) if path.parent() == Some(dir) => {
            UnitName::try_from(name.to_owned()).is_ok()
        }
        Some(_) => path.extension() == Some("conf".as_ref()),
        None => false,
    }
}

/// Each key that a section, such as `[Install]`, assigns, with its value.
pub fn section_settings(text: &str, wanted: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut section = "";
    let joined = text.replace("\r\n", "\n").replace("\\\n", " ");
    for line in joined.lines().map(str::trim) {
        if line.starts_with('[') {
            section = line;
        } else if let Some((key, value)) = line.split_once('=').filter(|_| section == wanted) {
            found.push((key.trim().to_owned(), value.trim().to_owned()));
        }
    }
    found
}

/// The same, with each word of a value by itself.
pub fn section_words(text: &str, wanted: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (key, words) in section_settings(text, wanted) {
        let words = words.split_whitespace();
        found.extend(words.map(|word| (key.clone(), word.to_owned())));
    }
    found
}
