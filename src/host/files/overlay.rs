//! Lets bootunit, and no one else, write to a read-only directory.
//!
//! The overlay, whose upper layer is tmpfs, is mounted at a private path. A read-only bind of it,
//! with the directory's own submounts bound into it, is then put over the directory. An overlay put
//! there directly would hide those mounts, and be writable inside `ProtectSystem=` services.

use super::tree::{DIRECTORY, dir_entries};
use super::xattrs;
use crate::unit::digest;
use anyhow::{Context, Result, ensure};
use nix::fcntl::openat;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, statvfs};
use std::collections::BTreeSet;
use std::fs;
use std::fs::DirBuilder;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use sys_mount::{Mount, MountFlags, UnmountFlags, unmount};

/// Opens the writable twin of the read-only directory `dir`, and mounts the overlay if it has to.
pub fn open(run_dir: &Path, dir: &Path) -> Result<OwnedFd> {
    let (top, home) = mount_over(run_dir, dir)?;
    let mut fd = nix::fcntl::open(&home.join("merged"), DIRECTORY, Mode::empty())?;
    for name in dir.strip_prefix(top)? {
        fd = openat(&fd, name, DIRECTORY, Mode::empty())?;
    }
    Ok(fd)
}

/// Sees to it that `dir` is on an overlay. Returns what that covers, and where its layers are.
fn mount_over(run_dir: &Path, dir: &Path) -> Result<(PathBuf, PathBuf)> {
    let mounts = mount_points();
    let mount = dir.ancestors().find(|above| mounts.contains(*above));
    let mount = mount.unwrap_or(Path::new("/"));
    // Nothing can be mounted over the root, so there each directory in it gets an overlay.
    let top = match mount.parent() {
        Some(_) => Some(mount),
        None => dir.ancestors().find(|above| above.parent() == Some(mount)),
    };
    let top = top.context("/ is read-only, and nothing can be added directly to it")?;
    let hash = digest(&[top.as_os_str().as_encoded_bytes()]);
    let home = run_dir.join("overlay").join(format!("{hash:.12}"));
    if !covers(&home, top) {
        let shown = top.display();
        cover(&home, top, &mounts)
            .with_context(|| format!("{shown} is read-only, and an overlay on it failed"))?;
    }
    Ok((top.to_owned(), home))
}

/// Does `work` where the directories of `paths` can be written, by the programs that it runs too.
///
/// A thread can have mounts of its own, so they stay read-only for everyone else.
pub fn with_writable<'a>(
    run_dir: &Path,
    paths: impl IntoIterator<Item = &'a Path>,
    work: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    let nearest = |path: &Path| path.ancestors().find(|it| it.is_dir())?.canonicalize().ok();
    let is_kernels = |dir: &Path| {
        ["/proc", "/sys", "/dev"]
            .iter()
            .any(|it| dir.starts_with(it))
    };
    let mut tops = BTreeSet::new();
    for dir in BTreeSet::from_iter(paths.into_iter().filter_map(nearest)) {
        // Nothing can cover the root, and the program says so if it has to write there.
        if is_read_only(&dir) && !is_kernels(&dir) && dir.parent().is_some() {
            tops.insert(mount_over(run_dir, &dir)?.0);
        }
    }
    if tops.is_empty() {
        return work();
    }
    let apart = move || {
        unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
        for top in &tops {
            bind(top, top, MountFlags::REMOUNT | limits_of(top)?)?;
        }
        work()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, apart)?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Whether `path`, or what exists of it, is on a mount that can't be written.
pub fn is_read_only(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|it| statvfs(it).ok());
    nearest.is_some_and(|it| it.flags().contains(FsFlags::ST_RDONLY))
}

/// Takes every overlay off again.
pub fn remove_all(run_dir: &Path) -> Result<()> {
    for home in dir_entries(&run_dir.join("overlay")).map(|entry| entry.path()) {
        if let Ok(top) = fs::read_link(home.join("target"))
            && covers(&home, &top)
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
    for tool in ["systemd-sysext", "systemd-confext"] {
        ensure!(
            !top.join(format!(".{tool}")).exists(),
            "{tool} has merged it, and would no longer find its own mount; put the file elsewhere"
        );
    }
    // A pass may have been killed halfway through this.
    clear(home);
    DirBuilder::new().recursive(true).mode(0o700).create(home)?;
    mount_new("tmpfs", "mode=0700", MountFlags::empty(), home).context("cannot mount a tmpfs")?;
    build(home, top, mounts).inspect_err(|_| clear(home))
}

fn build(home: &Path, top: &Path, mounts: &BTreeSet<PathBuf>) -> Result<()> {
    propagation(home, MsFlags::MS_PRIVATE)?;
    let [upper, work, merged, view] =
        ["upper", "work", "merged", "view"].map(|name| home.join(name));
    for dir in [&upper, &work, &merged, &view] {
        fs::create_dir(dir)?;
    }
    std::os::unix::fs::symlink(top, home.join("target"))?;
    // The overlay's root takes its mode, owner and label from the upper directory.
    let lower = fs::metadata(top)?;
    std::os::unix::fs::chown(&upper, Some(lower.uid()), Some(lower.gid()))?;
    fs::set_permissions(&upper, lower.permissions())?;
    xattrs::copy_label(top, &fs::File::open(&upper)?)?;
    ensure!(
        !top.to_string_lossy().contains([',', ':', '\\']),
        "overlayfs can't take its name"
    );
    let [lower, upper, work] = [top, &upper, &work].map(Path::display);
    let layers = format!("lowerdir={lower},upperdir={upper},workdir={work}");
    let limits = limits_of(top)?;
    mount_new("overlay", &layers, limits, &merged).context("cannot mount overlayfs")?;
    bind(&merged, &view, MountFlags::empty())?;
    bind(
        &merged,
        &view,
        MountFlags::REMOUNT | MountFlags::RDONLY | limits,
    )?;
    let mut carried: Option<&Path> = None;
    for below in mounts.iter().filter(|it| it.starts_with(top) && *it != top) {
        if !carried.is_some_and(|above| below.starts_with(above)) && below.exists() {
            bind(below, &view.join(below.strip_prefix(top)?), MountFlags::REC)?;
            carried = Some(below);
        }
    }
    bind(&view, top, MountFlags::REC)
}

/// What the mount of `dir` forbids, besides writing.
fn limits_of(dir: &Path) -> Result<MountFlags> {
    let has = statvfs(dir)?.flags();
    let limits = [
        (FsFlags::ST_NOEXEC, MountFlags::NOEXEC),
        (FsFlags::ST_NOSUID, MountFlags::NOSUID),
        (FsFlags::ST_NODEV, MountFlags::NODEV),
    ];
    let limits = limits.into_iter().filter(|(flag, _)| has.contains(*flag));
    Ok(limits.map(|(_, limit)| limit).collect())
}

fn mount_new(kind: &str, options: &str, flags: MountFlags, at: &Path) -> std::io::Result<Mount> {
    let builder = Mount::builder().fstype(kind).data(options).flags(flags);
    builder.mount("bootunit", at)
}

fn bind(from: &Path, to: &Path, flags: MountFlags) -> Result<()> {
    let builder = Mount::builder().fstype("none");
    let bound = builder.flags(MountFlags::BIND | flags).mount(from, to);
    bound.with_context(|| format!("cannot bind {} to {}", from.display(), to.display()))?;
    Ok(())
}

fn propagation(path: &Path, kind: MsFlags) -> Result<()> {
    let none: Option<&str> = None;
    mount(none, path, none, kind | MsFlags::MS_REC, none)
        .with_context(|| format!("cannot make {} private", path.display()))
}

pub fn mount_points() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let unescape = |field: &str| {
        let field = field.replace("\\040", " ").replace("\\011", "\t");
        PathBuf::from(field.replace("\\012", "\n").replace("\\134", "\\"))
    };
    let table = String::from_utf8_lossy(&table);
    let fields = table.lines().filter_map(|line| line.split(' ').nth(4));
    fields.map(unescape).collect()
}
