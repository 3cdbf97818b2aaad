//! Rewrites a file that is a mount point, as a container's `/etc/hosts` is: nothing can be renamed onto it.

use anyhow::Result;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};

/// Makes room for `content` without changing `file`, where its filesystem can.
pub fn reserve(file: &File, content: &[u8]) -> Result<()> {
    let length = content.len().max(1).try_into()?;
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length) {
        Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
        Err(errno) => Err(io::Error::from(errno).into()),
    }
}

/// Gives `file`, which is open for reading and writing, this content. Until its caller sets
/// `mode`, it is no more readable than either that or its old mode allows.
///
/// The file is cut to its new length last, so a kill leaves too much in it and never too little.
pub fn rewrite(mut file: &File, content: &[u8], mode: u32) -> Result<()> {
    let mut earlier = Vec::new();
    file.read_to_end(&mut earlier)?;
    let earlier_mode = file.metadata()?.mode() & 0o7777;
    file.set_permissions(Permissions::from_mode(earlier_mode & mode))?;
    let write = |bytes: &[u8]| -> io::Result<()> {
        file.write_all_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_all()
    };
    write(content).map_err(|error| {
        // A full disk may have taken a part of it.
        if write(&earlier).is_ok() {
            let _ = file.set_permissions(Permissions::from_mode(earlier_mode));
        }
        error.into()
    })
}
