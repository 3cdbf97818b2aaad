//! Bakes into a directory tree, and takes out what an earlier bake put there.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use log::warn;

use super::input::{self, cannot};
use super::manifest::{BAKED, INSTALLED, Manifest};
use super::{Arch, Binary, Entry, ImageTree, node_config};
use crate::config::resolve_in;

/// Fails unless `binary` runs where the tree's systemd does.
pub fn check_arch(root: &Path, binary: &Binary) -> Result<()> {
    let systemd = resolve(root, Path::new("usr/lib/systemd/systemd"))?;
    if let Some(arch) = Arch::of_elf(&input::head(&systemd, 64).unwrap_or_default()) {
        binary.must_match(arch, &systemd.display().to_string())?;
    }
    Ok(())
}

/// Returns the files of an earlier bake that go. With `keeps_config`, the node's config doesn't.
pub fn bake(root: &Path, tree: &ImageTree, keeps_config: bool) -> Result<Vec<String>> {
    let list = locate(root, BAKED)?;
    let mut manifest = Manifest::of(tree);
    let earlier = Manifest::read(&list)?;
    for (path, checksum) in &earlier.0 {
        if keeps_config && node_config::is_part(path) {
            manifest.0.entry(path.clone()).or_insert(*checksum);
        }
    }
    let mut writes = Vec::new();
    for (path, entry) in &tree.entries {
        writes.push((locate(root, path)?, entry));
    }
    // The old list goes once nothing on it is left, and the new one comes before its files,
    // so the next bake finishes one that was interrupted.
    let dropped = earlier.without(&manifest);
    remove_listed(root, &dropped)?;
    write(&list, &manifest.to_entry())?;
    writes.iter().try_for_each(|(at, entry)| write(at, entry))?;
    let is_gone = |path: &String| locate(root, path).is_ok_and(|it| it.symlink_metadata().is_err());
    Ok(dropped.0.into_keys().filter(is_gone).collect())
}

/// All that was baked into `root`.
pub fn baked(root: &Path) -> Result<Manifest> {
    let lists = lists(root)?;
    if lists.is_empty() {
        let root = root.display();
        bail!("nothing is baked into {root}: it has no {BAKED}");
    }
    let mut all = Manifest::default();
    for list in &lists {
        all.0.extend(Manifest::read(list)?.0);
    }
    Ok(all)
}

/// Takes out all that was baked into `root`, and returns what that was.
pub fn unbake(root: &Path) -> Result<Manifest> {
    let all = baked(root)?;
    remove_listed(root, &all)?;
    for list in lists(root)? {
        remove_with_parents(root, &list).with_context(|| cannot("remove", &list))?;
    }
    Ok(all)
}

fn lists(root: &Path) -> Result<Vec<PathBuf>> {
    let mut lists = vec![locate(root, INSTALLED)?, locate(root, BAKED)?];
    lists.retain(|list| list.exists());
    Ok(lists)
}

pub fn remove_listed(root: &Path, listed: &Manifest) -> Result<()> {
    for (path, checksum) in &listed.0 {
        let path = locate(root, path)?;
        remove(root, &path, *checksum).with_context(|| cannot("remove", &path))?;
    }
    Ok(())
}

/// Where the image's file `path` is. A link at the path itself is replaced, not followed.
pub fn locate(root: &Path, path: &str) -> Result<PathBuf> {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    let parent = resolve(root, Path::new(parent))?;
    let located = parent.join(name);
    let shown = located.display();
    let mut above = parent.ancestors();
    if let Some(obstacle) = above.find(|above| above.exists() && !above.is_dir()) {
        let obstacle = obstacle.display();
        bail!("cannot write {shown}: {obstacle} is not a directory");
    }
    let is_dir = fs::symlink_metadata(&located).is_ok_and(|found| found.is_dir());
    ensure!(!is_dir, "cannot write {shown}: it is a directory");
    Ok(located)
}

/// Follows links as the booted image will, so that an absolute one stays inside `root`.
fn resolve(root: &Path, path: &Path) -> Result<PathBuf> {
    let found = resolve_in(root, path);
    if found.links_left == 0 {
        bail!("{} is a loop of links", root.join(path).display());
    }
    Ok(found.path)
}

/// Removes a file of an earlier bake, unless someone has made it their own since.
fn remove(root: &Path, path: &Path, checksum: u32) -> io::Result<()> {
    let bytes = match fs::read_link(path) {
        Ok(target) => target.into_os_string().into_encoded_bytes(),
        Err(_) if path.is_file() => fs::read(path)?,
        Err(_) => return Ok(()),
    };
    if crc32fast::hash(&bytes) != checksum {
        let path = path.display();
        warn!("kept {path}: an earlier bake wrote it, but it was edited since");
        return Ok(());
    }
    remove_with_parents(root, path)
}

/// Removes a file, and the directories below `root` that this leaves empty.
fn remove_with_parents(root: &Path, path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    let mut parents = path.ancestors().skip(1).take_while(|dir| *dir != root);
    // This fails, as it should, at the first that has anything else in it.
    let _ = parents.try_for_each(fs::remove_dir);
    Ok(())
}

pub fn write(path: &Path, entry: &Entry) -> Result<()> {
    replace(path, entry).with_context(|| cannot("write", path))
}

fn replace(path: &Path, entry: &Entry) -> io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    make_directory(parent)?;
    let temporary = tempfile::Builder::new();
    match entry {
        // minikube copies a file again if its time changed.
        Entry::File { mode, bytes } if is_in_place(path, *mode, bytes) => {}
        Entry::File { mode, bytes } => {
            let mut file = temporary.tempfile_in(parent)?;
            file.write_all(bytes)?;
            let mode = Permissions::from_mode(*mode);
            file.as_file().set_permissions(mode)?;
            file.persist(path)?;
        }
        Entry::Link { target } => temporary
            .make_in(parent, |at| symlink(target, at))?
            .persist(path)?,
    }
    Ok(())
}

fn is_in_place(path: &Path, mode: u32, bytes: &[u8]) -> bool {
    let is_alike = |found: fs::Metadata| found.is_file() && found.mode() & 0o7777 == mode;
    fs::symlink_metadata(path).is_ok_and(is_alike) && fs::read(path).is_ok_and(|it| it == bytes)
}

/// Makes what is missing of `path`, with a mode that the workstation's umask has no say in.
fn make_directory(path: &Path) -> io::Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), make_directory)?;
    DirBuilder::new().mode(0o755).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}
