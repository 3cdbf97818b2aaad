//! A state file: a line with its format and CRC-32, then its payload. It is replaced atomically.

use crate::config::regular_file;
use anyhow::{Context, Result, bail};
use libc::O_NONBLOCK;
use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Later formats keep the first line as it is, so that this one can tell them from damage.
pub const FORMAT: u32 = 2;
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
    Io(io::Error),
}

/// What becomes of a file's [`previous`] generation when it is replaced.
#[derive(Clone, Copy, PartialEq)]
pub enum Previous {
    /// It has none.
    None,
    /// It is what the file held until now.
    Rotate,
    /// It is a second copy of what the file holds now.
    Same,
}

impl Unreadable {
    /// Whether the file is only out of reach, as opposed to missing or damaged.
    pub fn may_be_sound(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Newer(_))
    }
}

impl From<serde_json::Error> for Unreadable {
    /// serde's own message may quote a Secret's value.
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("it is misshapen at byte {}", error.column()))
    }
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Self::Missing,
            _ => Self::Io(error),
        }
    }
}

/// What a sound file holds.
#[derive(PartialEq)]
pub struct Content {
    pub format: u32,
    pub payload: Vec<u8>,
}

pub fn read(path: &Path) -> Result<Content, Unreadable> {
    let mut payload = Vec::with_capacity(fs::metadata(path)?.len().min(1 << 30) as usize);
    let format = unseal(&mut open(path)?, &mut payload)?;
    Ok(Content { format, payload })
}

/// Returns a sound file's format, without holding the payload in memory.
pub fn verify(path: &Path) -> Result<u32, Unreadable> {
    unseal(&mut open(path)?, &mut io::sink())
}

pub fn open(path: &Path) -> io::Result<impl BufRead> {
    // A pipe in its place would wait for a writer.
    let mut options = fs::File::options();
    let file = options.read(true).custom_flags(O_NONBLOCK).open(path)?;
    Ok(BufReader::with_capacity(32 << 10, file))
}

/// Copies the payload out, and then returns its format if it can be trusted.
pub fn unseal(sealed: &mut impl BufRead, payload: &mut impl Write) -> Result<u32, Unreadable> {
    let damaged = |why: &str| Unreadable::Damaged(why.to_owned());
    let mut line = Vec::new();
    sealed.take(64).read_until(b'\n', &mut line)?;
    if !line.ends_with(b"\n") {
        return Err(damaged("it has no header"));
    }
    let mut crc = crc32fast::Hasher::new();
    while let part @ [_, ..] = sealed.fill_buf()? {
        crc.update(part);
        payload.write_all(part)?;
        let length = part.len();
        sealed.consume(length);
    }
    for format in (1..=FORMAT).rev() {
        match flipped_bits(&line, header(format, &crc).as_bytes()) {
            Some(0) => return Ok(format),
            // A later format is believed, unless one flipped bit explains it.
            Some(1) => return Err(damaged("its checksum is wrong")),
            _ => {}
        }
    }
    let text = str::from_utf8(&line).unwrap_or_default();
    let rest = text.strip_prefix(MAGIC);
    match rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()) {
        Some(format) if format > FORMAT => Err(Unreadable::Newer(format)),
        _ => Err(damaged("its checksum is wrong")),
    }
}

/// `None` if the lengths differ.
fn flipped_bits(found: &[u8], expected: &[u8]) -> Option<u32> {
    let flipped = found
        .iter()
        .zip(expected)
        .map(|(a, b)| (a ^ b).count_ones());
    (found.len() == expected.len()).then(|| flipped.sum())
}

fn header(format: u32, payload: &crc32fast::Hasher) -> String {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&format.to_le_bytes());
    crc.combine(payload);
    format!("{MAGIC} {format} {:08x}\n", crc.finalize())
}

pub fn header_for(format: u32, payload: &[u8]) -> String {
    let mut crc = crc32fast::Hasher::new();
    crc.update(payload);
    header(format, &crc)
}

/// Replaces `path`, and returns once that is on the disk.
pub fn write(path: &Path, payload: &[u8], mode: u32, previous: Previous) -> Result<()> {
    refuse_newer(path)?;
    let header = header_for(FORMAT, payload);
    let fill = |file: &mut fs::File| {
        file.write_all(header.as_bytes())?;
        Ok(file.write_all(payload)?)
    };
    replace(path, &fill, mode, previous)
}

/// Like [`write`], for a private file whose payload `fill` writes in pieces.
pub fn write_from(path: &Path, fill: impl Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
    struct Summed<'a>(&'a fs::File, crc32fast::Hasher);
    impl Write for Summed<'_> {
        fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
            self.1.update(piece);
            self.0.write_all(piece).map(|()| piece.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    refuse_newer(path)?;
    let seal = |file: &mut fs::File| {
        // Every header is as long as this one.
        file.write_all(header_for(FORMAT, b"").as_bytes())?;
        let mut payload = Summed(file, crc32fast::Hasher::new());
        fill(&mut payload)?;
        Ok(file.write_all_at(header(FORMAT, &payload.1).as_bytes(), 0)?)
    };
    replace(path, &seal, 0o600, Previous::None)
}

/// Like [`write`], for a file with no header, and not at all if it holds `content` already.
pub fn write_plain(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    if regular_file::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    replace(
        path,
        &|file| Ok(file.write_all(content)?),
        mode,
        Previous::None,
    )
}

fn refuse_newer(path: &Path) -> Result<()> {
    for file in [path, &previous(path)] {
        if let Err(newer @ Unreadable::Newer(_)) = verify(file) {
            bail!("{} {newer}", file.display());
        }
    }
    Ok(())
}

fn replace(
    path: &Path,
    fill: &dyn Fn(&mut fs::File) -> Result<()>,
    mode: u32,
    policy: Previous,
) -> Result<()> {
    let earlier = previous(path);
    let stage = |path: &Path| {
        let mut file = create(&unfinished(path), mode)?;
        fill(&mut file)?;
        anyhow::Ok(file.sync_all()?)
    };
    let attempt = || {
        // Staged first and renamed last, so that it marks a write that was cut off anywhere.
        stage(path)?;
        match policy {
            Previous::None => {}
            Previous::Same => {
                stage(&earlier)?;
                fs::rename(unfinished(&earlier), &earlier)?;
            }
            Previous::Rotate => {
                // A link, so that there is no moment without the current generation.
                let _ = fs::remove_file(&earlier);
                if fs::hard_link(path, &earlier).is_err() {
                    let _ = fs::rename(path, &earlier);
                }
            }
        }
        fs::rename(unfinished(path), path)?;
        anyhow::Ok(sync_parent(path)?)
    };
    let written = attempt().inspect_err(|_| {
        let _ = [path, &earlier].map(|file| fs::remove_file(unfinished(file)));
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Opens an empty regular file at `path`, whatever stood there: a FIFO would wait for a reader.
pub fn create(path: &Path, mode: u32) -> io::Result<fs::File> {
    // A regular file stays, since it may be the mark of a write that was cut off.
    if path.symlink_metadata().is_ok_and(|meta| !meta.is_file()) {
        fs::remove_file(path)?;
    }
    let mut options = fs::File::options();
    options.write(true).create(true).truncate(true).mode(mode);
    options.custom_flags(O_NONBLOCK).open(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    fs::File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}

pub fn previous(path: &Path) -> PathBuf {
    with_suffix(path, ".prev")
}

/// Where `path` is staged. If this exists, a write was cut off.
pub fn unfinished(path: &Path) -> PathBuf {
    with_suffix(path, ".new")
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Removes a state file with all its generations.
pub fn remove(path: &Path) -> Result<()> {
    refuse_newer(path)?;
    let earlier = previous(path);
    for file in [&unfinished(&earlier), &unfinished(path), &earlier, path] {
        if file.exists() {
            fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(mut bytes: &[u8]) -> Result<u32, Unreadable> {
        unseal(&mut bytes, &mut io::sink())
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        for format in 1..=FORMAT {
            let whole = [header_for(format, b"{}").as_bytes(), b"{}"].concat();
            assert_eq!(check(&whole).unwrap(), format);
            for at in 0..whole.len() {
                assert!(matches!(check(&whole[..at]), Err(Unreadable::Damaged(_))));
                for bit in 0..8 {
                    let mut flipped = whole.clone();
                    flipped[at] ^= 1 << bit;
                    assert!(
                        matches!(check(&flipped), Err(Unreadable::Damaged(_))),
                        "{at} {bit}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_later_format_is_no_damage() {
        assert!(matches!(
            check(b"bootunit-state 3 0badc0de\nanything"),
            Err(Unreadable::Newer(3))
        ));
    }
}
