//! Finds out whether a filesystem is frozen, as by `fsfreeze` or for a snapshot.
//!
//! Any write to one sleeps until the thaw, and no signal ends that: the process could neither exit
//! nor let go of its lock. So a child writes first, and only the child is left waiting.

use crate::config::Layout;
use crate::deadline::Deadline;
use crate::host::command::wait_for_input;
use crate::host::lock;
use anyhow::{Context, Result, bail};
use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

/// tmpfs and ramfs.
pub const IN_MEMORY: [FsType; 2] = [TMPFS_MAGIC, FsType(0x8584_58f6_u32 as _)];

/// A child that is asleep in the kernel at this many looks in a row is stuck.
const LOOKS: u32 = 4;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

pub struct Probe {
    /// `None` under `--root`, where no kubelet waits.
    run_dir: Option<PathBuf>,
    /// The devices that have taken a write.
    thawed: RefCell<BTreeSet<u64>>,
}

/// Whether `path`, or what exists of it, is on a filesystem that dies with the boot.
pub fn is_in_memory(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|above| statfs(above).ok());
    nearest.is_some_and(|found| IN_MEMORY.contains(&found.filesystem_type()))
}

/// The child's part, which changes nothing: the kernel waits for the thaw before it finds that
/// `path` has no such attribute.
pub fn write_to(path: &Path) {
    let _ = xattr::remove_deref(path, "user.bootunit-probe");
}

impl Probe {
    pub fn new(layout: &Layout) -> Self {
        Self {
            run_dir: layout.root.is_none().then(|| layout.run_dir()),
            thawed: RefCell::default(),
        }
    }

    /// Fails if the filesystem that `dir` is on, or would be made on, is frozen.
    pub fn check(&self, dir: &Path) -> Result<()> {
        let mut ancestors = dir.ancestors();
        let nearest = ancestors.find_map(|above| Some((above, above.metadata().ok()?.dev())));
        let Some(((dir, device), run_dir)) = nearest.zip(self.run_dir.as_ref()) else {
            return Ok(());
        };
        if !self.thawed.borrow().contains(&device) && !is_in_memory(dir) {
            let mark = lock::open(&run_dir.join(format!("probe-{device}")))?;
            if is_stuck(dir, &mark).context("cannot try a write to its disk")? {
                bail!("the filesystem of {} is frozen", dir.display());
            }
        }
        self.thawed.borrow_mut().insert(device);
        Ok(())
    }
}

/// A child that is found stuck gets a lock on `mark`, so that no other is started until it ends.
fn is_stuck(dir: &Path, mark: &File) -> std::io::Result<bool> {
    match mark.try_lock_shared() {
        Err(TryLockError::WouldBlock) => return Ok(true),
        locked => locked?,
    }
    mark.unlock()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg("probe").arg(dir).stdin(mark.try_clone()?);
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let pipe = child.stdout.take();
    let stat = format!("/proc/{}/stat", child.id());
    let mut asleep = 0;
    // Its output ends when it does.
    while let Some(pipe) = &pipe
        && !wait_for_input(&[pipe.as_fd()], Deadline::after(BETWEEN_LOOKS))
    {
        let is_asleep = std::fs::read_to_string(&stat)?.contains(") D ");
        asleep = if is_asleep { asleep + 1 } else { 0 };
        if asleep == LOOKS {
            // Another may have been found stuck first.
            let _ = mark.try_lock();
            std::thread::Builder::new().spawn(move || child.wait())?;
            return Ok(true);
        }
    }
    child.wait().map(|_| false)
}
