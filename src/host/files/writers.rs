//! Tells whether another program has a file open for writing.

use crate::sys::try_read_lease;
use nix::errno::Errno;
use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, fstatfs};
use std::ffi::OsStr;
use std::fs::{self, DirEntry, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// NFS and both kinds of SMB. They refuse a lease unless their server has granted one.
const REMOTE: [FsType; 3] = [
    NFS_SUPER_MAGIC,
    FsType(0xff53_4d42_u32 as _),
    FsType(0xfe53_4d42_u32 as _),
];

/// `file` is open only for reading, and a writer would have opened it as `name`.
pub fn has_writer(file: &File, name: &OsStr) -> bool {
    let is_remote = || fstatfs(file).is_ok_and(|it| REMOTE.contains(&it.filesystem_type()));
    match try_read_lease(file) {
        Ok(()) => false,
        Err(Errno::EAGAIN) if !is_remote() => true,
        // Leases are off, the filesystem has none, or the file is another user's.
        Err(_) => shows_in_proc(file, name),
    }
}

/// This is slower than a lease, and sees only the processes that this one may look into.
fn shows_in_proc(file: &File, name: &OsStr) -> bool {
    let Ok(ours) = file.metadata() else {
        return false;
    };
    let writes_it = |descriptor: DirEntry| {
        let link = descriptor.path();
        // The name comes first, since to follow a link into a dead mount would hang. One that has
        // been unlinked has a remark after its name.
        let has_name = fs::read_link(&link).is_ok_and(|target| {
            let its = target.file_name().unwrap_or_default();
            let its = its.as_bytes();
            its.strip_suffix(b" (deleted)").unwrap_or(its) == name.as_bytes()
        });
        has_name
            && descriptor.metadata().is_ok_and(|it| it.mode() & 0o200 != 0)
            && fs::metadata(&link).is_ok_and(|it| it.dev() == ours.dev() && it.ino() == ours.ino())
    };
    let list = |dir: &Path| dir.read_dir().into_iter().flatten().flatten();
    list(Path::new("/proc"))
        .flat_map(|process| list(&process.path().join("fd")))
        .any(writes_it)
}
