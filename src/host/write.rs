//! The node's files, for writing: each is staged beside its place, and then renamed into it.

use super::{
    in_place, overlay,
    tree::{DIRECTORY, Tree, split},
};
use crate::{
    config::Layout,
    plan::{
        ledger::{Body, Lifetime, Meta},
        step::Version,
    },
    unit::digest,
};
use anyhow::{Context, Result, bail};
use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat, renameat},
    sys::{
        stat::{Mode, fchmod, fstat, mkdirat},
        statfs::{FsType, TMPFS_MAGIC, fstatfs, statfs},
        statvfs::{FsFlags, fstatvfs},
    },
    unistd::{UnlinkatFlags, fchown, fchownat, symlinkat, syncfs, unlinkat},
};
use std::{
    cell::OnceCell,
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    rc::Rc,
};

/// tmpfs and ramfs.
const IN_MEMORY: [FsType; 2] = [TMPFS_MAGIC, FsType(0x8584_58f6_u32 as _)];

/// From this many files on, one sync of the filesystem is cheaper than one for each.
const SYNC_ALL_FROM: usize = 32;

pub struct Writer<'a> {
    layout: &'a Layout,
    tree: Tree,
    mount_points: OnceCell<BTreeSet<PathBuf>>,
}

impl<'a> Writer<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            tree: Tree::new(layout),
            mount_points: OnceCell::new(),
        }
    }

    /// How long a file at `path` lasts, and the directories that are missing above it.
    pub fn prospect<'p>(&self, path: &'p Path) -> Result<(Lifetime, Vec<&'p Path>)> {
        let (dir, _) = split(path);
        let (fd, reached) = self.tree.open_nearest(dir)?;
        // The file may be mounted from another filesystem than its directory's.
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = (reached == dir).then(|| openat(&*fd, split(path).1, flags, Mode::empty()));
        let file = file.and_then(Result::ok).map(File::from);
        let file = file.filter(|file| file.metadata().is_ok_and(|meta| meta.is_file()));
        let fd = file.map_or(fd, |file| Rc::new(file.into()));
        let volatile = match self.layout.root {
            Some(_) => path.starts_with("/run"),
            None => is_read_only(&fd)? || IN_MEMORY.contains(&fstatfs(&*fd)?.filesystem_type()),
        };
        let missing = dir
            .ancestors()
            .take_while(|above| *above != reached)
            .collect();
        Ok((
            if volatile {
                Lifetime::Boot
            } else {
                Lifetime::Disk
            },
            missing,
        ))
    }

    /// Opens `dir` for writing: through the overlay if it is read-only, and made if it is missing.
    fn open(&self, dir: &Path) -> Result<Rc<OwnedFd>> {
        let (mut fd, reached) = self.tree.open_nearest(dir)?;
        if self.layout.root.is_none() && is_read_only(&fd)? {
            fd = Rc::new(overlay::open(&self.layout.run_dir(), reached)?);
        }
        for name in dir.strip_prefix(reached)? {
            match mkdirat(&*fd, name, Mode::from_bits_truncate(0o755)) {
                Ok(()) | Err(Errno::EEXIST) => {}
                Err(errno) => bail!("cannot make {}: {}", dir.display(), io::Error::from(errno)),
            }
            fd = Rc::new(os(openat(&*fd, name, DIRECTORY, Mode::empty()))?);
        }
        Ok(fd)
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
                let (dir, name) = split(path);
                let (dir, _) = self.tree.open_nearest(dir)?;
                let flags = OFlag::O_RDWR | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
                let file = os(openat(&*dir, name, flags, Mode::empty()));
                Ok(Some(file.context("it is a mount point")?.into()))
            }
            _ => bail!("it is a mount point, which can't be removed"),
        }
    }

    /// Does all that can fail for want of room or rights, and changes nothing at `path`.
    pub fn stage(&self, path: &Path, target: &Version) -> Result<()> {
        let Meta { mode, uid, gid } = target.shape.meta;
        if let Some(file) = self.open_mounted(path, target)? {
            return in_place::reserve(&file, target.content.as_deref().unwrap_or_default());
        }
        if target.shape.body == Body::Absent {
            return Ok(());
        }
        let (dir, name) = split(path);
        let (dir, staged) = (self.open(dir)?, staged_name(name));
        let _ = unlinkat(&*dir, &*staged, UnlinkatFlags::NoRemoveDir);
        match &target.shape.body {
            Body::Symlink(to) => {
                os(symlinkat(OsStr::from_bytes(to), &*dir, &*staged))?;
                self.owned(fchownat(
                    &*dir,
                    &*staged,
                    Some(uid.into()),
                    Some(gid.into()),
                    AtFlags::AT_SYMLINK_NOFOLLOW,
                ))
            }
            Body::File(_) => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let mut file = File::from(os(openat(
                    &*dir,
                    &*staged,
                    flags,
                    Mode::from_bits_truncate(0o600),
                ))?);
                file.write_all(target.content.as_deref().unwrap_or_default())?;
                self.set_meta(&file, Meta { mode, uid, gid })
            }
            Body::Directory | Body::Absent => Ok(()),
        }
    }

    /// Puts what was staged in its place.
    pub fn commit(&self, path: &Path, target: &Version) -> Result<()> {
        if let Some(file) = self.open_mounted(path, target)? {
            let content = target.content.as_deref().unwrap_or_default();
            in_place::rewrite(&file, content, target.shape.meta.mode)?;
            return self.set_meta(&file, target.shape.meta);
        }
        let (dir, name) = split(path);
        let dir = self.open(dir)?;
        match target.shape.body {
            Body::Absent => {
                os(unlinkat(&*dir, name, UnlinkatFlags::NoRemoveDir).or_else(allow(Errno::ENOENT)))
            }
            Body::Directory => {
                os(mkdirat(&*dir, name, Mode::from_bits_truncate(0o700))
                    .or_else(allow(Errno::EEXIST)))?;
                self.set_meta(&open_for_sync(&dir, name)?, target.shape.meta)
            }
            Body::File(_) | Body::Symlink(_) => {
                os(renameat(&*dir, &*staged_name(name), &*dir, name))
            }
        }
    }

    /// Removes what is staged for `path`, if anything is.
    pub fn discard(&self, path: &Path) {
        let _ = self.unlink(
            &path.with_file_name(staged_name(split(path).1)),
            UnlinkatFlags::NoRemoveDir,
        );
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

    /// Waits until the disk has the contents that are `staged` for `paths`, or else their renames.
    pub fn sync(&self, paths: &[&Path], staged: bool) -> Result<()> {
        let (mut devices, mut dirs) = (BTreeSet::new(), BTreeSet::new());
        let mut sync = |(dir, name)| -> Result<()> {
            let (fd, _) = self.tree.open_nearest(dir)?;
            if paths.len() >= SYNC_ALL_FROM {
                if dirs.insert(dir) && devices.insert(os(fstat(&*fd))?.st_dev) {
                    os(syncfs(open_for_sync(&fd, ".".as_ref())?))?;
                }
            } else if staged {
                // What isn't a file has no content, and doesn't open.
                open_for_sync(&fd, staged_name(name).as_ref())
                    .map_or(Ok(()), |file| file.sync_all())?;
            } else if dirs.insert(dir) {
                open_for_sync(&fd, ".".as_ref())?.sync_all()?;
            }
            Ok(())
        };
        paths.iter().try_for_each(|path| {
            sync(split(path)).with_context(|| format!("cannot sync {} to its disk", path.display()))
        })
    }

    /// The owner comes first, since a change of owner clears the set-id bits.
    fn set_meta(&self, file: &File, meta: Meta) -> Result<()> {
        self.owned(fchown(file, Some(meta.uid.into()), Some(meta.gid.into())))?;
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

/// Whether `path`, or what exists of it, is on a filesystem that dies with the boot.
pub fn is_in_memory(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|above| statfs(above).ok());
    nearest.is_some_and(|found| IN_MEMORY.contains(&found.filesystem_type()))
}

/// Hidden, so that neither systemd nor a `*.conf` glob takes it, and always the same for one
/// name, so that the pass after a killed one finds it.
fn staged_name(name: &OsStr) -> String {
    format!(".bootunit-{:.16}", digest(&[name.as_bytes()]))
}

fn open_for_sync(dir: &OwnedFd, name: &OsStr) -> Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    Ok(os(openat(dir, name, flags, Mode::empty()))?.into())
}

fn is_read_only(fd: &OwnedFd) -> Result<bool> {
    Ok(os(fstatvfs(fd))?.flags().contains(FsFlags::ST_RDONLY))
}

fn allow(harmless: Errno) -> impl Fn(Errno) -> nix::Result<()> {
    move |errno| {
        if errno == harmless {
            Ok(())
        } else {
            Err(errno)
        }
    }
}

/// Words an error as the standard library does.
fn os<T>(result: nix::Result<T>) -> Result<T> {
    Ok(result.map_err(io::Error::from)?)
}
