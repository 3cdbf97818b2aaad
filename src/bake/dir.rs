//! Bakes into a directory tree, and takes out what an earlier bake put there.

use crate::gather::Gather;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use log::warn;

use super::arch::Arch;
use super::binary::Binary;
use super::input;
use super::tree::{Entry, Tree};

/// Lists what the last bake wrote: on each line a CRC-32, a space and a path.
const MANIFEST: &str = "usr/lib/bootunit/baked";
/// The kernel's own limit on the links in one path.
const MOST_LINKS: usize = 40;

pub fn bake(root: &Path, tree: &Tree, binary: &Binary) -> Result<()> {
    let systemd = resolve(root, Path::new("usr/lib/systemd/systemd"))?;
    if let Some(arch) = input::head(&systemd, 64)
        .ok()
        .and_then(|head| Arch::of_elf(&head))
    {
        binary.must_match(arch, &systemd.display().to_string())?;
    }
    let manifest = locate(root, MANIFEST)?;
    let mut earlier = read_manifest(&manifest)?;
    let mut listing = String::new();
    let mut writes = Vec::new();
    for (path, entry) in tree.entries() {
        earlier.remove(path);
        listing += &format!("{:08x} {path}\n", crc32fast::hash(entry.bytes()));
        writes.push((locate(root, path)?, entry));
    }
    // A token's checksum is a clue to the token.
    let listing = Entry::File {
        mode: 0o600,
        bytes: listing.as_bytes().into(),
    };
    // The old list goes once nothing on it is left, and the new one comes before its files,
    // so the next bake finishes one that was interrupted.
    for (path, checksum) in earlier {
        let path = locate(root, &path)?;
        remove(&path, checksum).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    for (path, entry) in [(manifest, &listing)].into_iter().chain(writes) {
        write(&path, entry).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Where the image's file `path` is. A link at the path itself is replaced, not followed.
fn locate(root: &Path, path: &str) -> Result<PathBuf> {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    let parent = resolve(root, Path::new(parent))?;
    let located = parent.join(name);
    if let Some(obstacle) = parent
        .ancestors()
        .find(|above| above.exists() && !above.is_dir())
    {
        bail!(
            "cannot write {}: {} is not a directory",
            located.display(),
            obstacle.display()
        );
    }
    ensure!(
        !fs::symlink_metadata(&located).is_ok_and(|found| found.is_dir()),
        "cannot write {}: it is a directory",
        located.display()
    );
    Ok(located)
}

/// Follows links as the booted image will, so that an absolute one stays inside `root`.
fn resolve(root: &Path, path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    let mut rest = path.to_owned();
    let mut links = 0;
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            return Ok(root.join(resolved));
        };
        let mut next = components.as_path().to_owned();
        match component {
            Component::RootDir | Component::Prefix(_) => resolved.clear(),
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            Component::Normal(name) => match fs::read_link(root.join(&resolved).join(name)) {
                Ok(target) => {
                    links += 1;
                    let whole = root.join(path);
                    ensure!(
                        links <= MOST_LINKS,
                        "{} is a loop of links",
                        whole.display()
                    );
                    next = target.join(next);
                }
                Err(_) => resolved.push(name),
            },
        }
        rest = next;
    }
}

fn read_manifest(path: &Path) -> Result<BTreeMap<String, u32>> {
    if !path.exists() {
        return Ok(BTreeMap::new());
    }
    Ok(String::from_utf8_lossy(&input::read(path)?)
        .lines()
        .filter_map(|line| {
            let (checksum, path) = line.split_once(' ')?;
            Some((path.to_owned(), u32::from_str_radix(checksum, 16).ok()?))
        })
        .gather())
}

/// Removes a file of an earlier bake, unless someone has made it their own since.
fn remove(path: &Path, checksum: u32) -> io::Result<()> {
    let bytes = match fs::read_link(path) {
        Ok(target) => target.into_os_string().into_encoded_bytes(),
        Err(_) if path.is_file() => fs::read(path)?,
        Err(_) => return Ok(()),
    };
    if crc32fast::hash(&bytes) != checksum {
        warn!(
            "kept {}: an earlier bake wrote it, but it was edited since",
            path.display()
        );
        return Ok(());
    }
    fs::remove_file(path)?;
    if let Some(parent) = path.parent() {
        // This fails, as it should, while anything else is in it.
        let _ = fs::remove_dir(parent);
    }
    Ok(())
}

fn write(path: &Path, entry: &Entry) -> io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    make_directory(parent)?;
    let temporary = tempfile::Builder::new();
    match entry {
        // minikube copies a file again if its time changed, and can't copy over a running program.
        Entry::File { mode, bytes } if is_in_place(path, *mode, bytes) => {}
        Entry::File { mode, bytes } => {
            let mut file = temporary.tempfile_in(parent)?;
            file.write_all(bytes)?;
            file.as_file()
                .set_permissions(Permissions::from_mode(*mode))?;
            file.persist(path)?;
        }
        Entry::Link { target } => temporary
            .make_in(parent, |at| symlink(target, at))?
            .persist(path)?,
    }
    Ok(())
}

fn is_in_place(path: &Path, mode: u32, bytes: &[u8]) -> bool {
    let alike =
        |found: fs::Metadata| found.is_file() && found.permissions().mode() & 0o7777 == mode;
    fs::symlink_metadata(path).is_ok_and(alike) && fs::read(path).is_ok_and(|found| found == bytes)
}

/// Makes what is missing of `path`, with a mode that the workstation's umask has no say in.
fn make_directory(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path
        .ancestors()
        .take_while(|above| !above.as_os_str().is_empty() && !above.is_dir())
        .collect();
    for directory in missing.into_iter().rev() {
        DirBuilder::new().mode(0o755).create(directory)?;
        fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    }
    Ok(())
}
