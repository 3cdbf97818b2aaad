//! Lets bootunit, and no one else, write to a read-only directory.
//!
//! The overlay, whose upper layer is tmpfs, is mounted at a private path. A read-only bind of it,
//! with the directory's own submounts bound into it, is then put over the directory. An overlay put
//! there directly would hide those mounts, and be writable inside `ProtectSystem=` services.

use super::tree::DIRECTORY;
use crate::unit::digest;
use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::openat,
    mount::{MsFlags, mount},
    sys::stat::Mode,
};
use std::{
    collections::BTreeSet,
    fs,
    os::{
        fd::OwnedFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
};
use sys_mount::{Mount, MountFlags, UnmountFlags, unmount};

/// Opens the writable twin of the read-only directory `dir`, and mounts the overlay if it has to.
pub fn open(run_dir: &Path, dir: &Path) -> Result<OwnedFd> {
    let mounts = mount_points();
    let mount = dir
        .ancestors()
        .find(|above| mounts.contains(*above))
        .unwrap_or(Path::new("/"));
    // Nothing can be mounted over the root, so there each directory in it gets an overlay.
    let top = match mount.parent() {
        Some(_) => Some(mount),
        None => dir.ancestors().find(|above| above.parent() == Some(mount)),
    };
    let top = top.context("/ is read-only, and nothing can be added directly to it")?;
    let home = run_dir.join("overlay").join(format!(
        "{:.12}",
        digest(&[top.as_os_str().as_encoded_bytes()])
    ));
    if !covers(&home, top) {
        cover(&home, top, &mounts).with_context(|| {
            format!(
                "{} is read-only, and an overlay on it failed",
                top.display()
            )
        })?;
    }
    let mut fd = nix::fcntl::open(&home.join("merged"), DIRECTORY, Mode::empty())?;
    for name in dir.strip_prefix(top)? {
        fd = openat(&fd, name, DIRECTORY, Mode::empty())?;
    }
    Ok(fd)
}

/// Takes every overlay off again.
pub fn remove_all(run_dir: &Path) -> Result<()> {
    for home in fs::read_dir(run_dir.join("overlay"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        if let Some(top) = fs::read_link(home.join("target"))
            .ok()
            .filter(|top| covers(&home, top))
        {
            // Or else unmounting the copies of the submounts would unmount the originals too.
            propagation(&top, MsFlags::MS_PRIVATE)?;
            unmount(&top, UnmountFlags::DETACH)
                .with_context(|| format!("cannot unmount the overlay on {}", top.display()))?;
        }
        clear(&home);
    }
    Ok(())
}

fn covers(home: &Path, top: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).ok().map(|meta| meta.dev());
    device(&home.join("merged")).is_some_and(|merged| Some(merged) == device(top))
}

fn clear(home: &Path) {
    let _ = propagation(home, MsFlags::MS_PRIVATE);
    let _ = unmount(home, UnmountFlags::DETACH);
    let _ = fs::remove_dir(home);
}

fn cover(home: &Path, top: &Path, mounts: &BTreeSet<PathBuf>) -> Result<()> {
    // A pass may have been killed halfway through this.
    clear(home);
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(home)?;
    Mount::builder()
        .fstype("tmpfs")
        .data("mode=0700")
        .mount("bootunit", home)
        .context("cannot mount a tmpfs")?;
    build(home, top, mounts).inspect_err(|_| clear(home))
}

fn build(home: &Path, top: &Path, mounts: &BTreeSet<PathBuf>) -> Result<()> {
    propagation(home, MsFlags::MS_PRIVATE)?;
    let [upper, work, merged, view] =
        ["upper", "work", "merged", "view"].map(|name| home.join(name));
    [&upper, &work, &merged, &view]
        .into_iter()
        .try_for_each(fs::create_dir)?;
    std::os::unix::fs::symlink(top, home.join("target"))?;
    // The overlay's root takes its mode and owner from the upper directory.
    let lower = fs::metadata(top)?;
    std::os::unix::fs::chown(&upper, Some(lower.uid()), Some(lower.gid()))?;
    fs::set_permissions(&upper, lower.permissions())?;
    ensure!(
        !top.to_string_lossy().contains([',', ':', '\\']),
        "overlayfs can't take its name"
    );
    let layers = format!(
        "lowerdir={},upperdir={},workdir={}",
        top.display(),
        upper.display(),
        work.display()
    );
    Mount::builder()
        .fstype("overlay")
        .data(&layers)
        .mount("bootunit", &merged)
        .context("cannot mount overlayfs")?;
    bind(&merged, &view, MountFlags::empty())?;
    bind(&merged, &view, MountFlags::REMOUNT | MountFlags::RDONLY)?;
    let mut carried: Option<&Path> = None;
    for below in mounts
        .iter()
        .filter(|mount| mount.starts_with(top) && *mount != top)
    {
        if !carried.is_some_and(|above| below.starts_with(above)) && below.exists() {
            bind(below, &view.join(below.strip_prefix(top)?), MountFlags::REC)?;
            carried = Some(below);
        }
    }
    bind(&view, top, MountFlags::REC)
}

fn bind(from: &Path, to: &Path, flags: MountFlags) -> Result<()> {
    let bound = Mount::builder()
        .fstype("none")
        .flags(MountFlags::BIND | flags)
        .mount(from, to);
    bound
        .map(drop)
        .with_context(|| format!("cannot bind {} to {}", from.display(), to.display()))
}

fn propagation(path: &Path, kind: MsFlags) -> Result<()> {
    let none: Option<&str> = None;
    mount(none, path, none, kind | MsFlags::MS_REC, none)
        .with_context(|| format!("cannot make {} private", path.display()))
}

pub fn mount_points() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let escapes = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ];
    let unescape = |field: &str| {
        escapes
            .iter()
            .fold(field.to_owned(), |text, (code, plain)| {
                text.replace(code, plain)
            })
    };
    let table = String::from_utf8_lossy(&table);
    table
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .map(|field| unescape(field).into())
        .collect()
}
