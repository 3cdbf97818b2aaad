//! Keeps an ISO's own checksums right when some of its files change.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use log::warn;
use md5::{Digest, Md5};
use ring::digest::{Context as Hasher, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA384, SHA512};

use super::disc::Disc;
use super::input;

/// Whether a file's name is that of a list of checksums, such as `md5sum.txt` or `SHA256SUMS`.
pub fn is_list(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let stem = name.strip_suffix(".txt").unwrap_or(&name);
    let endings = [
        "sum",
        "sums",
        ".md5",
        ".sha1",
        ".sha256",
        ".sha512",
        ".treeinfo",
    ];
    endings.iter().any(|ending| stem.ends_with(ending))
}

/// A file's digests in hex, by each algorithm that such lists use.
pub struct Digests(Vec<String>);

impl Digests {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut md5 = Md5::new();
        let mut others = [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256, &SHA384, &SHA512].map(Hasher::new);
        let (mut file, mut chunk) = (File::open(path)?, Vec::new());
        while (&mut file).take(1 << 20).read_to_end(&mut chunk)? > 0 {
            md5.update(&chunk);
            others.iter_mut().for_each(|hasher| hasher.update(&chunk));
            chunk.clear();
        }
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let others = others.map(|hasher| hex(hasher.finish().as_ref()));
        Ok(Self(
            [hex(&md5.finalize())].into_iter().chain(others).collect(),
        ))
    }
}

/// A file of the ISO, with its digests before and after.
pub struct Change<'a> {
    pub path: &'a str,
    pub before: Digests,
    pub after: Digests,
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
    // A list's checksum can't be in a list whose own checksum it has, so this ends.
    while !changes.is_empty() {
        let known = std::mem::take(&mut changes);
        for (path, copy, changed) in &mut copies {
            let text = input::read(copy)?;
            let updated = update(&text, &known);
            if updated != text {
                let before = Digests::of(copy)?;
                fs::write(&copy, updated)?;
                let after = Digests::of(copy)?;
                changes.push(Change {
                    path,
                    before,
                    after,
                });
                *changed = true;
            }
        }
    }
    copies.retain(|(_, _, changed)| *changed);
    for (list, ..) in &copies {
        let signatures = ["gpg", "asc", "sig", "sign"].map(|ending| format!("{list}.{ending}"));
        for signature in disc
            .paths()
            .filter(|path| signatures.iter().any(|it| it == path))
        {
            warn!("{signature} no longer fits {list}, which has the new initrd's checksum");
        }
    }
    Ok(copies
        .into_iter()
        .map(|(path, copy, _)| (path, copy))
        .collect())
}

/// `list`, with the new digests on the lines that name a changed file. Its layout doesn't matter.
fn update(list: &[u8], changes: &[Change]) -> Vec<u8> {
    let update_line = |line: &[u8]| {
        let Ok(mut text) = String::from_utf8(line.to_vec()) else {
            return line.to_vec();
        };
        for Change {
            path,
            before,
            after,
        } in changes
        {
            if text.contains(path.rsplit('/').next().unwrap_or(path)) {
                for (before, after) in before.0.iter().zip(&after.0) {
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
    let mut command = Command::new("implantisomd5");
    let output = match command
        .arg("--force")
        .arg(iso)
        .stdin(Stdio::null())
        .output()
    {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "it checks itself at boot, and implantisomd5 is not on PATH to renew that checksum; \
             install it with `apt install isomd5sum` or `dnf install isomd5sum`"
        ),
        other => other.context("cannot run implantisomd5")?,
    };
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "implantisomd5 failed: {}",
        complaint.trim()
    );
    Ok(())
}
