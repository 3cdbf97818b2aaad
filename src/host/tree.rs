//! The node's files, for reading: where a path leads, and what stands there.
//!
//! Links are followed once, by [`Tree::resolve`], which checks whose they are. Everything after
//! that walks from the root with `O_NOFOLLOW`, so a link that is swapped in later leads nowhere.

use crate::{
    config::Layout,
    plan::{
        ledger::{Body, Meta, Shape},
        step::Version,
    },
    unit::MAX_TOTAL_BYTES,
};
use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, open, openat, readlinkat},
    sys::stat::{Mode, SFlag, fstatat},
    unistd::{getegid, geteuid},
};
use std::{
    cell::RefCell,
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
    path::{Component, Path, PathBuf},
    rc::Rc,
};

pub const DIRECTORY: OFlag = OFlag::O_PATH
    .union(OFlag::O_DIRECTORY)
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_CLOEXEC);

/// For some paths, the link that stands there, or `None` for anything but a link.
pub type Links = HashMap<PathBuf, Option<PathBuf>>;

/// A view that is good until the files change.
pub struct Tree {
    root: PathBuf,
    /// The mode and owner of a new file.
    pub owner: Meta,
    supposed: RefCell<Links>,
    resolved: RefCell<HashMap<PathBuf, PathBuf>>,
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
            supposed: RefCell::default(),
            resolved: RefCell::default(),
            last_opened: RefCell::default(),
        }
    }

    /// This process's path for a resolved path of the node.
    pub fn outer(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// From now on, resolves paths as if `links` were in place.
    pub fn suppose(&self, links: Links) {
        self.supposed.replace(links);
        self.resolved.take();
    }

    /// `path` with the links among its directories resolved, and with `through` a last one too.
    pub fn resolve(&self, path: &Path, through: bool) -> Result<PathBuf> {
        let (dir, name) = split(path);
        let known = self.resolved.borrow().get(dir).cloned();
        let mut at = match known {
            Some(at) => at,
            None => {
                let mut at = PathBuf::new();
                self.walk(&mut at, dir, &mut 40)?;
                self.resolved
                    .borrow_mut()
                    .insert(dir.to_owned(), at.clone());
                at
            }
        };
        if through {
            self.walk(&mut at, Path::new(name), &mut 40)?;
        } else {
            at.push(name);
        }
        ensure!(
            at.to_str().is_some(),
            "a link leads to {}, which is not UTF-8",
            at.display()
        );
        Ok(at)
    }

    fn walk(&self, at: &mut PathBuf, path: &Path, links_left: &mut u32) -> Result<()> {
        for part in path.components() {
            match part {
                Component::RootDir => *at = "/".into(),
                Component::ParentDir => drop(at.pop()),
                Component::Normal(name) => {
                    at.push(name);
                    let Some(target) = self.link_at(at)? else {
                        continue;
                    };
                    *links_left = links_left
                        .checked_sub(1)
                        .with_context(|| format!("too many links at {}", at.display()))?;
                    at.pop();
                    self.walk(at, &target, links_left)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn link_at(&self, path: &Path) -> Result<Option<PathBuf>> {
        if let Some(target) = self.supposed.borrow().get(path) {
            return Ok(target.clone());
        }
        let (outer, shown) = (self.outer(path), path.display());
        let link = fs::symlink_metadata(&outer)
            .ok()
            .filter(|meta| meta.is_symlink());
        let Some(uid) = link.map(|link| link.uid()) else {
            return Ok(None);
        };
        ensure!(
            uid == 0 || uid == self.owner.uid,
            "the link {shown} belongs to user {uid}, so it is not followed"
        );
        fs::read_link(&outer)
            .map(Some)
            .with_context(|| format!("cannot read the link {shown}"))
    }

    /// Opens as much of the resolved `dir` as exists, and says which part that is.
    pub fn open_nearest<'a>(&self, dir: &'a Path) -> Result<(Rc<OwnedFd>, &'a Path)> {
        if let Some((_, fd)) = self
            .last_opened
            .borrow()
            .as_ref()
            .filter(|(path, _)| path == dir)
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
                    return Err(NotADirectory(next.to_owned()).into());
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

    pub fn absent(&self) -> Version {
        Version {
            shape: Shape {
                body: Body::Absent,
                meta: self.owner,
            },
            content: None,
        }
    }

    /// What stands at a resolved path, with a file's content.
    pub fn observe(&self, path: &Path) -> Result<Version> {
        let (dir, name) = split(path);
        let (fd, reached) = self.open_nearest(dir)?;
        if reached != dir {
            return Ok(self.absent());
        }
        let stat = match fstatat(&*fd, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => return Ok(self.absent()),
            stat => stat.map_err(std::io::Error::from)?,
        };
        let meta = Meta {
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
        };
        let (body, content) = match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFDIR => (Body::Directory, None),
            SFlag::S_IFLNK => (
                Body::Symlink(readlinkat(&*fd, name)?.into_vec().into()),
                None,
            ),
            SFlag::S_IFREG => {
                let content = read(&fd, name, stat.st_size as u64)?;
                (Body::of(&content), Some(content.into()))
            }
            _ => bail!("it is a device, a socket or a pipe"),
        };
        Ok(Version {
            shape: Shape { body, meta },
            content,
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not a directory", .0.display())]
pub struct NotADirectory(pub PathBuf);

/// A path's directory and name.
pub fn split(path: &Path) -> (&Path, &OsStr) {
    (
        path.parent().unwrap_or(path),
        path.file_name().unwrap_or_default(),
    )
}

fn read(dir: &OwnedFd, name: &OsStr, size: u64) -> Result<Vec<u8>> {
    ensure!(
        size <= MAX_TOTAL_BYTES,
        "it is over 256 MiB, too large to keep a copy of"
    );
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let file = File::from(openat(dir, name, flags, Mode::empty()).map_err(std::io::Error::from)?);
    let mut content = Vec::with_capacity(size as usize + 1);
    file.take(2 * MAX_TOTAL_BYTES).read_to_end(&mut content)?;
    Ok(content)
}
