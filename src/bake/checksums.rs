//! Keeps an ISO's own checksums right when some of its files change.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use log::warn;
use md5::{Digest, Md5};
use ring::digest::{Context as Hasher, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA384, SHA512};

use super::{disc::Disc, input, tool};
use crate::unit::hex;

/// Whether a file's name is that of a list of checksums, such as `md5sum.txt` or `SHA256SUMS`.
pub fn is_list(path: &str) -> bool {
    let path = path.to_lowercase();
    let stem = path.strip_suffix(".txt").unwrap_or(&path);
    let mut endings = "sum sums .md5 .sha1 .sha256 .sha512 .treeinfo".split(' ');
    endings.any(|ending| stem.ends_with(ending))
}

/// A file's digests in hex, by each algorithm that such lists use.
fn digests(path: &Path) -> io::Result<Vec<String>> {
    let mut md5 = Md5::new();
    let mut others = [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256, &SHA384, &SHA512].map(Hasher::new);
    let mut file = File::open(path)?;
    let mut chunk = Vec::new();
    while (&mut file).take(1 << 20).read_to_end(&mut chunk)? > 0 {
        md5.update(&chunk);
        others.iter_mut().for_each(|hasher| hasher.update(&chunk));
        chunk.clear();
    }
    let others = others.map(|hasher| hex(hasher.finish().as_ref()));
    Ok([hex(&md5.finalize())].into_iter().chain(others).collect())
}

/// A file of the ISO, with each of its digests before and after.
pub struct Change<'a> {
    path: &'a str,
    digests: Vec<(String, String)>,
}

impl<'a> Change<'a> {
    /// Records what `edit` does to `copy`, which is the ISO's file `path`.
    pub fn of(path: &'a str, copy: &Path, edit: impl FnOnce() -> Result<()>) -> Result<Self> {
        let before = digests(copy)?;
        edit()?;
        let digests = before.into_iter().zip(digests(copy)?).collect();
        Ok(Self { path, digests })
    }
}

/// Returns a new copy of each list on the disc that has a changed file's checksum, or another list's.
pub fn update_lists<'a>(
    disc: &'a Disc,
    mut changes: Vec<Change<'a>>,
) -> Result<Vec<(&'a str, PathBuf)>> {
    let mut copies = Vec::new();
    for list in disc.paths().filter(|path| is_list(path)) {
        copies.push((list, disc.extract(list)?, false));
    }
    // One list may hold another's checksum. Two can't hold each other's, so this loop ends.
    while !changes.is_empty() {
        let known = std::mem::take(&mut changes);
        for (path, copy, changed) in &mut copies {
            let text = input::read(copy)?;
            let updated = update(&text, &known);
            if updated != text {
                changes.push(Change::of(path, copy, || Ok(fs::write(&copy, updated)?))?);
                *changed = true;
            }
        }
    }
    let mut updated = Vec::new();
    for (list, copy, _) in copies.into_iter().filter(|(_, _, changed)| *changed) {
        for signature in ["gpg", "asc", "sig", "sign"].map(|ending| format!("{list}.{ending}")) {
            if disc.paths().any(|path| path == signature) {
                warn!("{signature} no longer fits {list}, which has the new initrd's checksum");
            }
        }
        updated.push((list, copy));
    }
    Ok(updated)
}

/// `list`, with the new digests on the lines that name a changed file. Its layout doesn't matter.
fn update(list: &[u8], changes: &[Change]) -> Vec<u8> {
    let update_line = |line: &[u8]| {
        let Ok(mut text) = String::from_utf8(line.to_vec()) else {
            return line.to_vec();
        };
        for Change { path, digests } in changes {
            if text.contains(path.rsplit('/').next().unwrap_or(path)) {
                for (before, after) in digests {
                    text = text.replace(before, after);
                    text = text.replace(&before.to_uppercase(), &after.to_uppercase());
                }
            }
        }
        text.into_bytes()
    };
    let lines = list.split_inclusive(|byte| *byte == b'\n');
    lines.flat_map(update_line).collect()
}

/// Whether an ISO's first sectors hold a checksum of all of it, which `rd.live.check` verifies.
pub fn is_implanted(head: &[u8]) -> bool {
    const MARK: &[u8] = b"ISO MD5SUM = ";
    head.windows(MARK.len()).any(|window| window == MARK)
}

/// Renews that checksum.
pub fn implant(iso: &Path) -> Result<()> {
    let missing = "it checks itself at boot, and implantisomd5 is not on PATH to renew that checksum; \
                   install it with `apt install isomd5sum` or `dnf install isomd5sum`";
    let mut command = Command::new("implantisomd5");
    tool::run(command.arg("--force").arg(iso), missing).map(drop)
}
