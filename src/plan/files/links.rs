//! Where a path leads. Links are followed here, once, with a check of whose they are.

use crate::plan::observed::Observed;
use crate::state::ledger::{Body, Shape};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// As in the kernel.
const MAX_LINKS: u32 = 40;

/// For some paths, the link that stands there, or `None` for anything but a link.
pub type Links = BTreeMap<PathBuf, Option<PathBuf>>;

pub struct Resolver<'a> {
    observed: &'a Observed,
    /// The links that a plan is about to change, as they will be.
    supposed: &'a Links,
    directories: HashMap<PathBuf, PathBuf>,
}

/// The target of `body`, if it is a link.
pub fn target(body: &Body) -> Option<PathBuf> {
    match body {
        Body::Symlink(target) => Some(OsStr::from_bytes(target).into()),
        _ => None,
    }
}

impl<'a> Resolver<'a> {
    pub fn new(observed: &'a Observed, supposed: &'a Links) -> Self {
        Self {
            observed,
            supposed,
            directories: HashMap::new(),
        }
    }

    /// `path` with the links among its directories resolved, and with `through` a last one too.
    pub fn resolve(&mut self, path: &Path, through: bool) -> Result<PathBuf> {
        let parts = path.parent().zip(path.file_name());
        let (dir, name) = parts.context("it has no name")?;
        let mut at = self.directories.get(dir).cloned().unwrap_or_default();
        if at.as_os_str().is_empty() {
            self.walk(&mut at, dir, &mut { MAX_LINKS })?;
            self.directories.insert(dir.to_owned(), at.clone());
        }
        if through {
            self.walk(&mut at, Path::new(name), &mut { MAX_LINKS })?;
        } else {
            at.push(name);
        }
        if at.to_str().is_none() {
            bail!("a link leads to {}, which is not UTF-8", at.display());
        }
        Ok(at)
    }

    fn walk(&self, at: &mut PathBuf, path: &Path, links_left: &mut u32) -> Result<()> {
        for part in path.components() {
            match part {
                Component::RootDir => *at = "/".into(),
                Component::ParentDir => drop(at.pop()),
                Component::Normal(name) => {
                    at.push(name);
                    if let Some(target) = self.link_at(at)? {
                        ensure!(*links_left > 0, "too many links at {}", at.display());
                        *links_left -= 1;
                        at.pop();
                        self.walk(at, &target, links_left)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn link_at(&self, path: &Path) -> Result<Option<PathBuf>> {
        if let Some(target) = self.supposed.get(path) {
            return Ok(target.clone());
        }
        let Ok(Shape { body, meta }) = self.observed.file(path).map(|found| found.shape) else {
            return Ok(None);
        };
        let target = target(&body);
        let uid = meta.uid;
        if target.is_some() && ![0, self.observed.new_file.uid].contains(&uid) {
            let path = path.display();
            bail!("the link {path} belongs to user {uid}, so it is not followed");
        }
        Ok(target)
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::testing::*;

    #[test]
    fn only_roots_links_are_followed_and_only_to_where_a_unit_may_write() {
        for (target, owner, effects, cause) in [
            ("/srv", 0, "+/srv/x", ""),
            ("../srv/../opt", 0, "+/opt/x", ""),
            ("/srv", 1000, "", "belongs to user 1000"),
            ("link", 0, "", "too many links"),
            ("bootunit", 0, "", "bootunit's own files"),
            ("/proc/sys", 0, "", "/proc"),
        ] {
            let mut world = World::default();
            world.link("/etc/link", target, owner);
            assert_eq!(
                world.put("a", &file("/etc/link/x", "content: x")).settle(),
                effects
            );
            assert!(world.status("a").contains(cause), "{}", world.status("a"));
        }
    }
}
