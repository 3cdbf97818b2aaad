//! Files that are too large to hold in memory. They are known by their digest, and copied in pieces.

use crate::deadline::Deadline;
use crate::host::command::Unfinished;
pub use crate::state::ledger::LARGE;
use crate::state::ledger::{Body, Content, Extent};
use crate::unit::{Bytes, Hasher, MAX_TOTAL_BYTES, digest};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

/// A file no longer has the content that it had.
#[derive(Debug, thiserror::Error)]
#[error("{} has changed, or is damaged", .0.display())]
pub struct Changed(pub PathBuf);

/// Hands `take` all that `from` has, in pieces.
pub fn pump(mut from: impl Read, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; 128 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => take(buffer.get(..length).unwrap_or_default())?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// The digest of the next `length` bytes of `file`, as a [`Body`] has it.
pub fn hash(file: &File, length: u64) -> Result<String> {
    let mut hasher = Hasher::of_part(length);
    io::copy(&mut file.take(length), &mut hasher)?;
    Ok(hasher.finish())
}

/// Vouches for `body` for as long as nothing is done to the file that has `meta`.
///
/// It leaves out the device, whose number may be another in the next boot.
pub fn seal(body: &Body, meta: &Metadata) -> String {
    let times = [
        meta.mtime(),
        meta.mtime_nsec(),
        meta.ctime(),
        meta.ctime_nsec(),
    ];
    let facts = format!("{body:?} {} {} {times:?}", meta.ino(), meta.len());
    format!("{:.16}", digest(&[facts.as_bytes()]))
}

/// Fails if what it has written is not what `content` stands for.
pub fn copy(content: &Content, to: &mut dyn Write, deadline: Deadline) -> Result<()> {
    let extent = match content {
        Content::Held(bytes) => return Ok(to.write_all(bytes)?),
        Content::Stored(extent) => extent,
    };
    let mut options = File::options();
    let options = options.read(true).custom_flags(libc::O_NONBLOCK);
    let file = options.open(&extent.file);
    let mut file = file.with_context(|| format!("cannot read {}", extent.file.display()))?;
    file.seek(SeekFrom::Start(extent.offset))?;
    let mut hasher = Hasher::of_part(extent.length);
    pump(file.take(extent.length), |piece| {
        if deadline.expired() {
            bail!(Unfinished(
                "the deadline came while it was copied".to_owned()
            ));
        }
        hasher.write_all(piece)?;
        Ok(to.write_all(piece)?)
    })?;
    ensure!(
        hasher.finish() == extent.digest,
        Changed(extent.file.clone())
    );
    Ok(())
}

/// For what can be done only in memory, such as a merge.
pub fn load(extent: &Extent) -> Result<Bytes> {
    ensure!(
        extent.length <= MAX_TOTAL_BYTES,
        "it is over 256 MiB, too large to edit"
    );
    let mut bytes = Vec::with_capacity(extent.length as usize);
    copy(
        &Content::Stored(extent.clone()),
        &mut bytes,
        Deadline::never(),
    )?;
    Ok(bytes.into())
}
