//! A state file: a line with its format and CRC-32, then its payload. It is replaced atomically.

use anyhow::{Context, Result};
use std::{
    fs,
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

/// Later formats keep the first line as it is, so that this one can tell them from damage.
const FORMAT: u32 = 1;
const MAGIC: &str = "bootunit-state";

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("is missing")]
    Missing,
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("has format {0}, from a newer bootunit")]
    Newer(u32),
    #[error("cannot be read: {0}")]
    Io(std::io::Error),
}

pub fn read(path: &Path) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = fs::read(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Unreadable::Missing,
        _ => Unreadable::Io(error),
    })?;
    let length = header_length(&bytes)?;
    bytes.drain(..length);
    Ok(bytes)
}

fn header_length(bytes: &[u8]) -> Result<usize, Unreadable> {
    let damaged = |why: &str| Unreadable::Damaged(why.to_owned());
    let end = bytes.iter().take(64).position(|byte| *byte == b'\n');
    let (line, payload) = bytes.split_at(end.ok_or_else(|| damaged("it has no header"))? + 1);
    let ours = header(payload);
    let flipped: u32 = line
        .iter()
        .zip(ours.as_bytes())
        .map(|(a, b)| (a ^ b).count_ones())
        .sum();
    let same_length = line.len() == ours.len();
    if same_length && flipped == 0 {
        return Ok(line.len());
    }
    let format = str::from_utf8(line).ok().and_then(|line| {
        line.strip_prefix(MAGIC)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    match format {
        // A later format is believed, unless one flipped bit explains it.
        Some(format) if format > FORMAT && !(same_length && flipped == 1) => {
            Err(Unreadable::Newer(format))
        }
        _ => Err(damaged("its checksum is wrong")),
    }
}

fn header(payload: &[u8]) -> String {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&FORMAT.to_le_bytes());
    crc.update(payload);
    format!("{MAGIC} {FORMAT} {:08x}\n", crc.finalize())
}

/// Replaces `path`, and returns once that is on the disk. With `rotate`, what it held becomes
/// its [`previous`] generation.
pub fn write(path: &Path, payload: &[u8], mode: u32, rotate: bool) -> Result<()> {
    replace(path, &[header(payload).as_bytes(), payload], mode, rotate)
}

/// Like [`write`], for a file with no header, and not at all if it holds `content` already.
pub fn write_plain(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    replace(path, &[content], mode, false)
}

fn replace(path: &Path, parts: &[&[u8]], mode: u32, rotate: bool) -> Result<()> {
    let new = with_suffix(path, ".new");
    let attempt = || {
        let mut file = fs::File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&new)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.sync_all()?;
        if rotate {
            // A link, so that there is no moment without the current generation.
            let _ = fs::remove_file(previous(path));
            if fs::hard_link(path, previous(path)).is_err() {
                let _ = fs::rename(path, previous(path));
            }
        }
        fs::rename(&new, path)?;
        fs::File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    let written = attempt().inspect_err(|_: &std::io::Error| drop(fs::remove_file(&new)));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn previous(path: &Path) -> PathBuf {
    with_suffix(path, ".prev")
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Removes a state file with all its generations.
pub fn remove(path: &Path) -> Result<()> {
    for file in [with_suffix(path, ".new"), previous(path), path.to_owned()] {
        if file.exists() {
            fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        let whole = [header(b"{\"a\":1}").as_bytes(), b"{\"a\":1}"].concat();
        assert_eq!(header_length(&whole).unwrap(), whole.len() - 7);
        for at in 0..whole.len() {
            assert!(matches!(
                header_length(&whole[..at]),
                Err(Unreadable::Damaged(_))
            ));
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[at] ^= 1 << bit;
                assert!(
                    matches!(header_length(&flipped), Err(Unreadable::Damaged(_))),
                    "{at} {bit}"
                );
            }
        }
    }

    #[test]
    fn a_later_format_is_no_damage() {
        assert!(matches!(
            header_length(b"bootunit-state 3 0badc0de\nanything"),
            Err(Unreadable::Newer(3))
        ));
    }
}
