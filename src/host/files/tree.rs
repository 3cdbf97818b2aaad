//! The node's files, for reading.
//!
//! The planner resolves links. Everything here walks from the root with `O_NOFOLLOW`, so a link
//! that is swapped in later leads nowhere.

use super::writers::has_writer;
use super::{large, xattrs};
use crate::config::Layout;
use crate::plan::observed::Unreadable;
use crate::state::ledger::{Body, Content, Entry, Extent, Meta, Shape, Version};
use crate::unit::MAX_DOWNLOAD_BYTES;
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat};
use nix::sys::stat::{Mode, SFlag, fstatat};
use nix::unistd::{getegid, geteuid};
use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{DirEntry, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub const DIRECTORY: OFlag = OFlag::O_PATH
    .union(OFlag::O_DIRECTORY)
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_CLOEXEC);

/// A view that is good until the files change.
pub struct Tree {
    root: PathBuf,
    /// The mode and owner of a new file.
    pub owner: Meta,
    last_opened: RefCell<Option<(PathBuf, Rc<OwnedFd>)>>,
}

impl Tree {
    pub fn new(layout: &Layout) -> Self {
        Self {
            root: layout.root.clone().unwrap_or_else(|| "/".into()),
            owner: Meta {
                mode: 0o644,
                uid: geteuid().as_raw(),
                gid: getegid().as_raw(),
            },
            last_opened: RefCell::default(),
        }
    }

    /// This process's path for a resolved path of the node.
    pub fn outer(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The resolved paths in a directory.
    pub fn list(&self, dir: &Path) -> Vec<PathBuf> {
        let entries = dir_entries(&self.outer(dir));
        entries.map(|entry| dir.join(entry.file_name())).collect()
    }

    /// Opens as much of the resolved `dir` as exists, and says which part that is.
    pub fn open_nearest<'a>(&self, dir: &'a Path) -> Result<(Rc<OwnedFd>, &'a Path)> {
        if let Some((path, fd)) = &*self.last_opened.borrow()
            && path == dir
        {
            return Ok((fd.clone(), dir));
        }
        let mut fd = open(&self.root, DIRECTORY, Mode::empty())
            .with_context(|| format!("cannot open {}", self.root.display()))?;
        let mut chain: Vec<_> = dir.ancestors().collect();
        let mut reached = chain.pop().unwrap_or(dir);
        while let Some(next) = chain.pop() {
            fd = match openat(&fd, split(next).1, DIRECTORY, Mode::empty()) {
                Ok(fd) => fd,
                Err(Errno::ENOENT) => break,
                Err(Errno::ENOTDIR | Errno::ELOOP) => {
                    return Err(Unreadable::NotADirectory(next.to_owned()).into());
                }
                Err(errno) => bail!("cannot open {}: {}", next.display(), errno.desc()),
            };
            reached = next;
        }
        let fd = Rc::new(fd);
        self.last_opened
            .replace(Some((reached.to_owned(), fd.clone())));
        Ok((fd, reached))
    }

    /// What stands at a resolved path. A large file isn't read if its `entry` vouches for it.
    pub fn observe(&self, path: &Path, entry: Option<&Entry>) -> Result<Version, Unreadable> {
        self.read(path, entry)
            .map_err(|error| match error.downcast() {
                Ok(unreadable) => unreadable,
                Err(other) => Unreadable::Other(format!("{other:#}")),
            })
    }

    /// Whether `found` still stands at `path`, and no one has it open for writing.
    ///
    /// The content is compared last, so a writer that closes the file meanwhile shows in that.
    pub fn is_quiet(&self, path: &Path, found: &Version) -> bool {
        let (dir, name) = split(path);
        let nearest = self.open_nearest(dir).ok();
        let dir = nearest.filter(|(_, reached)| *reached == dir && found.content.is_some());
        if let Some(file) = dir.and_then(|(dir, _)| open_to_read(&dir, name).ok()) {
            if has_writer(&file, name) {
                return false;
            }
            if let Some(Content::Stored(extent)) = &found.content
                && let Ok(meta) = file.metadata()
                && extent.seal == Some(large::seal(&found.shape.body, &meta))
            {
                return true;
            }
        }
        let now = self.observe(path, None);
        now.is_ok_and(|now| now.shape.same(&found.shape))
    }

    fn read(&self, path: &Path, entry: Option<&Entry>) -> Result<Version> {
        let (dir, name) = split(path);
        let (fd, reached) = self.open_nearest(dir)?;
        if reached != dir {
            return Ok(Version::absent(self.owner));
        }
        let stat = match fstatat(&*fd, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => return Ok(Version::absent(self.owner)),
            stat => os(stat)?,
        };
        let meta = Meta {
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
        };
        match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFDIR => Ok(Version::bare(Body::Directory, meta)),
            SFlag::S_IFLNK => {
                let target = readlinkat(&*fd, name)?.into_vec();
                Ok(Version::bare(Body::Symlink(target.into()), meta))
            }
            SFlag::S_IFREG => {
                let file = open_to_read(&fd, name)?;
                let content = match stat.st_size as u64 {
                    size @ ..=large::LARGE => read_small(&file, size)?,
                    _ => locate_large(&file, self.outer(path), entry)?,
                };
                Ok(Version {
                    shape: Shape {
                        body: content.body(),
                        meta,
                    },
                    content: Some(content),
                    xattrs: Some(xattrs::read(&file)),
                })
            }
            _ => bail!("it is a device, a socket or a pipe"),
        }
    }
}

/// A path's directory and name.
pub fn split(path: &Path) -> (&Path, &OsStr) {
    let name = path.file_name().unwrap_or_default();
    (path.parent().unwrap_or(path), name)
}

/// What can be listed of `dir`, which need not exist.
pub fn dir_entries(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    dir.read_dir().into_iter().flatten().flatten()
}

pub fn open_to_read(dir: &OwnedFd, name: &OsStr) -> Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    Ok(os(openat(dir, name, flags, Mode::empty()))?.into())
}

/// Words an error as the standard library does.
pub fn os<T>(result: nix::Result<T>) -> Result<T> {
    Ok(result.map_err(std::io::Error::from)?)
}

fn read_small(file: &File, size: u64) -> Result<Content> {
    let mut content = Vec::with_capacity(size as usize + 1);
    file.take(MAX_DOWNLOAD_BYTES).read_to_end(&mut content)?;
    Ok(Content::Held(content.into()))
}

fn locate_large(file: &File, path: PathBuf, entry: Option<&Entry>) -> Result<Content> {
    let meta = file.metadata()?;
    let length = meta.len();
    ensure!(
        length <= MAX_DOWNLOAD_BYTES,
        "it is over 1 GiB, too large to keep a copy of"
    );
    let sealed = entry.and_then(|entry| {
        let mut bodies = entry.laid.iter().map(|laid| &laid.shape.body);
        bodies.find(|body| entry.seal == Some(large::seal(body, &meta)))
    });
    let digest = match sealed {
        Some(Body::File(digest)) => digest.clone(),
        _ => large::hash(file, length)?,
    };
    Ok(Content::Stored(Extent {
        seal: Some(large::seal(&Body::File(digest.clone()), &meta)),
        file: path,
        offset: 0,
        length,
        digest,
    }))
}
