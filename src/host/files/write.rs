//! The node's files, for writing: each is staged beside its place, and then renamed into it.

use super::frozen::{IN_MEMORY, Probe};
use super::labels::Labels;
use super::tree::{DIRECTORY, Tree, open_to_read, os, split};
use super::writers::has_writer;
use super::{in_place, large, overlay, xattrs};
use crate::config::Layout;
use crate::deadline::Deadline;
use crate::state::ledger::{Body, Content, Lifetime, Meta, Version, Xattrs};
use crate::unit::{Bytes, digest};
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, fchmod, fstat, mkdirat};
use nix::sys::statfs::fstatfs;
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::{UnlinkatFlags, fchown, fchownat, linkat, symlinkat, syncfs, unlinkat};
use rustix::fs::{RenameFlags, renameat_with};
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Another program got to a file first. It is as that program has it.
#[derive(Debug, thiserror::Error)]
#[error("another program is writing to it")]
pub struct Overtaken;

pub struct Writer<'a> {
    pub layout: &'a Layout,
    pub tree: Tree,
    /// For what is new.
    pub labels: Labels,
    probe: Rc<Probe>,
    mount_points: OnceCell<BTreeSet<PathBuf>>,
}

impl<'a> Writer<'a> {
    pub fn new(layout: &'a Layout, probe: Rc<Probe>) -> Self {
        Self {
            probe,
            layout,
            tree: Tree::new(layout),
            labels: Labels::default(),
            mount_points: OnceCell::new(),
        }
    }

    /// How long a file at `path` lasts, and the directories that are missing above it.
    pub fn prospect<'p>(&self, path: &'p Path) -> Result<(Lifetime, Vec<&'p Path>)> {
        let (dir, name) = split(path);
        let (fd, reached) = self.tree.open_nearest(dir)?;
        // The file may be mounted from another filesystem than its directory's.
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = (reached == dir).then(|| openat(&*fd, name, flags, Mode::empty()));
        let file = file.and_then(Result::ok).map(File::from);
        let file = file.filter(|file| file.metadata().is_ok_and(|meta| meta.is_file()));
        let fd = file.map_or(fd, |file| Rc::new(file.into()));
        let volatile = match self.layout.root {
            Some(_) => path.starts_with("/run"),
            None => is_read_only(&fd)? || IN_MEMORY.contains(&fstatfs(&*fd)?.filesystem_type()),
        };
        let lifetime = if volatile {
            Lifetime::Boot
        } else {
            Lifetime::Disk
        };
        let missing = dir.ancestors().take_while(|above| *above != reached);
        Ok((lifetime, missing.collect()))
    }

    pub fn refuse_frozen(&self, path: &Path) -> Result<()> {
        self.probe.check(&self.tree.outer(path))
    }

    /// Opens `dir` for writing: through the overlay if it is read-only, and made if it is missing.
    fn open(&self, dir: &Path) -> Result<Rc<OwnedFd>> {
        let (mut fd, reached) = self.tree.open_nearest(dir)?;
        if self.layout.root.is_none() && is_read_only(&fd)? {
            fd = Rc::new(overlay::open(&self.layout.run_dir(), reached)?);
        } else {
            self.refuse_frozen(reached)?;
        }
        let mut path = reached.to_owned();
        for name in dir.strip_prefix(reached)? {
            path.push(name);
            if let Err(error) = self.make_dir_like_parent(&fd, name) {
                bail!("cannot make {}: {error}", dir.display());
            }
            self.labels.give(&path, &fd, name)?;
            fd = Rc::new(os(openat(&*fd, name, DIRECTORY, Mode::empty()))?);
        }
        Ok(fd)
    }

    /// A new directory below a user's own belongs to that user.
    fn make_dir_like_parent(&self, parent: &OwnedFd, name: &OsStr) -> Result<()> {
        let above = os(fstat(parent))?;
        if make_dir(parent, name, 0o755)? && self.tree.owner.uid == 0 && above.st_uid != 0 {
            let made = open_directory(parent, name)?;
            // That user may have put something else in its place.
            if made.metadata()?.uid() == 0 {
                self.owned(fchown(
                    &made,
                    Some(above.st_uid.into()),
                    Some(above.st_gid.into()),
                ))?;
            }
        }
        Ok(())
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        let mount_points = self.mount_points.get_or_init(overlay::mount_points);
        mount_points.contains(&self.tree.outer(path))
    }

    /// Opens the file that is mounted at `path` for writing, if `target` can be written into it.
    fn open_mounted(&self, path: &Path, target: &Version) -> Result<Option<File>> {
        match target.shape.body {
            Body::Directory => Ok(None),
            _ if !self.is_mount_point(path) => Ok(None),
            Body::File(_) => {
                self.refuse_frozen(path)?;
                let (dir, name) = split(path);
                let (dir, _) = self.tree.open_nearest(dir)?;
                let flags = OFlag::O_RDWR | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
                let file = os(openat(&*dir, name, flags, Mode::empty()));
                Ok(Some(file.context("it is a mount point")?.into()))
            }
            _ => bail!("it is a mount point, which can't be removed"),
        }
    }

    /// Does all that can fail for want of room or rights, and replaces nothing at `path`.
    pub fn stage(&self, path: &Path, target: &Version, deadline: Deadline) -> Result<()> {
        let Meta { uid, gid, .. } = target.shape.meta;
        if let Some(file) = self.open_mounted(path, target)? {
            return in_place::reserve(&file, &whole(target)?);
        }
        if target.shape.body == Body::Absent {
            return Ok(());
        }
        let (dir, name) = split(path);
        let dir = self.open(dir)?;
        let staged = staged_name(name);
        let _ = unlinkat(&*dir, &*staged, UnlinkatFlags::NoRemoveDir);
        match &target.shape.body {
            Body::Symlink(to) => {
                os(symlinkat(OsStr::from_bytes(to), &*dir, &*staged))?;
                self.labels.give(path, &dir, &staged)?;
                let uid = Some(uid.into());
                let gid = Some(gid.into());
                let flags = AtFlags::AT_SYMLINK_NOFOLLOW;
                self.owned(fchownat(&*dir, &*staged, uid, gid, flags))
            }
            Body::File(_) => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let private = Mode::from_bits_truncate(0o600);
                let mut file = File::from(os(openat(&*dir, &*staged, flags, private))?);
                large::copy(
                    &target.content.clone().unwrap_or_default(),
                    &mut file,
                    deadline,
                )?;
                let outer = self.tree.outer(path);
                if self.tree.owner.uid == 0 && outer.symlink_metadata().is_ok_and(|it| it.is_file())
                {
                    xattrs::copy_label(&outer, &file)?;
                } else {
                    self.labels.give(path, &dir, &staged)?;
                }
                self.set_meta(&file, target.shape.meta, target.xattrs.as_ref())
            }
            // The directories that are staged below it go by its owner.
            Body::Directory if make_dir(&dir, name, 0o700)? => {
                self.labels.give(path, &dir, name)?;
                self.set_meta(&open_directory(&dir, name)?, target.shape.meta, None)
            }
            Body::Directory | Body::Absent => Ok(()),
        }
    }

    /// Puts what was staged in the place of `found`, or fails with [`Overtaken`].
    pub fn commit(&self, path: &Path, found: &Version, target: &Version) -> Result<()> {
        let (dir, name) = split(path);
        if target.shape.body == Body::Directory {
            let dir = self.open(dir)?;
            make_dir(&dir, name, 0o700)?;
            return self.set_meta(&open_directory(&dir, name)?, target.shape.meta, None);
        }
        let checked = self.tree.outer(path).symlink_metadata();
        ensure!(self.tree.is_quiet(path, found), Overtaken);
        if let Some(file) = self.open_mounted(path, target)? {
            in_place::rewrite(&file, &whole(target)?, target.shape.meta.mode)?;
            return self.set_meta(&file, target.shape.meta, None);
        }
        let dir = self.open(dir)?;
        let displace = || match target.shape.body {
            Body::Absent => match unlinkat(&*dir, name, UnlinkatFlags::NoRemoveDir) {
                Err(Errno::ENOENT) => Ok(()),
                removed => os(removed),
            },
            _ => os(renameat(&*dir, &*staged_name(name), &*dir, name)),
        };
        match (&found.shape.body, checked) {
            (Body::Absent, _) => create(&dir, name),
            (Body::File(_), Ok(checked)) => displace_unless_written(&dir, name, &checked, displace),
            _ => displace(),
        }
    }

    /// Removes what is staged for `path`, if anything is.
    pub fn discard(&self, path: &Path) {
        let (_, name) = split(path);
        for leftover in [staged_name(name), outgoing_name(name)] {
            let _ = self.unlink(&path.with_file_name(leftover), UnlinkatFlags::NoRemoveDir);
        }
    }

    /// Removes a directory, unless it holds something.
    pub fn remove_if_empty(&self, path: &Path) {
        let _ = self.unlink(path, UnlinkatFlags::RemoveDir);
    }

    fn unlink(&self, path: &Path, flags: UnlinkatFlags) -> Result<()> {
        let (dir, name) = split(path);
        if self.tree.outer(path).symlink_metadata().is_ok() {
            os(unlinkat(&*self.open(dir)?, name, flags))?;
        }
        Ok(())
    }

    /// Waits until the disk has all that was written to the filesystems of `paths`, which is cheaper
    /// than to sync many files one by one.
    pub fn sync_filesystems<'p>(&self, paths: impl Iterator<Item = &'p PathBuf>) -> Result<()> {
        let mut synced = BTreeSet::new();
        for path in paths {
            let (dir, _) = self.tree.open_nearest(split(path).0)?;
            if synced.insert(os(fstat(&*dir))?.st_dev) {
                os(syncfs(open_to_read(&dir, ".".as_ref())?))?;
            }
        }
        Ok(())
    }

    /// Waits until the disk has the content that is staged for `path`.
    pub fn sync_staged(&self, path: &Path) -> Result<()> {
        let (dir, name) = split(path);
        let staged = open_to_read(&self.tree.open_nearest(dir)?.0, staged_name(name).as_ref());
        // What isn't a file has no content, and doesn't open.
        staged.map_or(Ok(()), |file| {
            file.sync_all().context("cannot sync it to its disk")
        })
    }

    /// Waits until the disk has the renames in `dir`.
    pub fn sync_directory(&self, dir: &Path) -> Result<()> {
        let opened = open_to_read(&self.tree.open_nearest(dir)?.0, ".".as_ref())?;
        opened.sync_all().context("cannot sync it to its disk")
    }

    /// The owner comes first, since a change of owner clears the set-id bits and the capabilities.
    fn set_meta(&self, file: &File, meta: Meta, xattrs: Option<&Xattrs>) -> Result<()> {
        self.owned(fchown(file, Some(meta.uid.into()), Some(meta.gid.into())))?;
        xattrs.map_or(Ok(()), |xattrs| xattrs::write(file, xattrs))?;
        os(fchmod(file, Mode::from_bits_truncate(meta.mode)))
    }

    /// `--root` needs no privilege, so there a file may stay the user's.
    fn owned(&self, chown: nix::Result<()>) -> Result<()> {
        match chown {
            Err(Errno::EPERM) if self.layout.root.is_some() && self.tree.owner.uid != 0 => Ok(()),
            Err(errno) => bail!("cannot set its owner: {}", io::Error::from(errno)),
            Ok(()) => Ok(()),
        }
    }
}

fn whole(version: &Version) -> Result<Bytes> {
    match version.content.clone().unwrap_or_default() {
        Content::Held(bytes) => Ok(bytes),
        Content::Stored(extent) => large::load(&extent),
    }
}

/// Hidden, so that neither systemd nor a `*.conf` glob takes it, and always the same for one
/// name, so that the pass after a killed one finds it.
fn staged_name(name: &OsStr) -> String {
    format!(".bootunit-{:.16}", digest(&[name.as_bytes()]))
}

/// The second name of a file while it is being replaced.
fn outgoing_name(name: &OsStr) -> String {
    staged_name(name) + "-old"
}

/// Renames what is staged to `name`, unless someone has made a file there.
fn create(dir: &OwnedFd, name: &OsStr) -> Result<()> {
    let staged = staged_name(name);
    match renameat_with(dir, &staged, dir, name, RenameFlags::NOREPLACE) {
        Ok(()) => Ok(()),
        Err(rustix::io::Errno::EXIST) => bail!(Overtaken),
        // The filesystem or the kernel doesn't know the flag.
        Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOSYS) => {
            os(renameat(dir, &*staged, dir, name))
        }
        Err(errno) => Err(io::Error::from(errno).into()),
    }
}

/// Runs `displace`, which takes the file `name` away, and brings that file back if it is not as
/// it was when `checked`, or is open for writing.
///
/// No lock keeps a writer from opening a file just before a rename, and it would then write to a
/// file with no name. So the file has a second name until it is clear that no one did.
fn displace_unless_written(
    dir: &OwnedFd,
    name: &OsStr,
    checked: &Metadata,
    displace: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let outgoing = outgoing_name(name);
    let forget = || unlinkat(dir, &*outgoing, UnlinkatFlags::NoRemoveDir);
    match linkat(dir, name, dir, &*outgoing, AtFlags::empty()) {
        Ok(()) => {}
        Err(Errno::ENOENT) => bail!(Overtaken),
        // Not every filesystem has links, and going back must need no room.
        Err(_) => return displace(),
    }
    displace()?;
    let is_untouched = open_to_read(dir, outgoing.as_ref()).is_ok_and(|file| {
        let is_same = |now: Metadata| {
            now.len() == checked.len() && now.modified().ok() == checked.modified().ok()
        };
        !has_writer(&file, name) && file.metadata().is_ok_and(is_same)
    });
    if is_untouched {
        return os(forget());
    }
    os(renameat(dir, &*outgoing, dir, name))?;
    bail!(Overtaken)
}

fn is_read_only(fd: &OwnedFd) -> Result<bool> {
    Ok(os(fstatvfs(fd))?.flags().contains(FsFlags::ST_RDONLY))
}

/// Says whether it is new. One that exists already is as good.
fn make_dir(dir: &OwnedFd, name: &OsStr, mode: u32) -> Result<bool> {
    match mkdirat(dir, name, Mode::from_bits_truncate(mode)) {
        Err(Errno::EEXIST) => Ok(false),
        made => os(made).map(|()| true),
    }
}

fn open_directory(dir: &OwnedFd, name: &OsStr) -> Result<File> {
    let flags = DIRECTORY.difference(OFlag::O_PATH);
    Ok(os(openat(dir, name, flags, Mode::empty()))?.into())
}
