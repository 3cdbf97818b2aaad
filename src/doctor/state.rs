//! Whether the state directory will still be there after a reboot.

use super::Diagnosis;
use crate::config::Settings;
use crate::host::files::frozen::is_in_memory;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};
use std::{os::unix::fs::MetadataExt, path::Path};

const CHECK: &str = "state";
const MOVE_IT: &str = "set stateDir in the config to a directory on a disk that is mounted before bootunit-replay.service";

pub fn check(diagnosis: &mut Diagnosis, settings: &Settings) {
    let dir = std::path::absolute(&settings.state_dir).unwrap_or(settings.state_dir.clone());
    let shown = dir.display();
    // The first pass makes the directory, on the filesystem of its nearest parent.
    let nearest = dir.ancestors().find(|above| above.exists());
    let nearest = nearest.unwrap_or(Path::new("/"));
    let usable = if nearest.is_dir() {
        access(nearest, AccessFlags::W_OK).and_then(|()| statfs(nearest))
    } else {
        Err(nix::Error::ENOTDIR)
    };
    let filesystem = match usable {
        Ok(filesystem) => filesystem,
        Err(errno) => {
            let why = errno.desc();
            let message = format!("the state directory {shown} cannot be written: {why}");
            return diagnosis.fail(CHECK, message, MOVE_IT);
        }
    };
    let kind = filesystem.filesystem_type();
    let open_to_others = dir.metadata().is_ok_and(|meta| meta.mode() & 0o077 != 0);
    if is_in_memory(&dir) || dir.starts_with(settings.layout.inside("/run")) {
        let message = format!(
            "the state directory {shown} is on tmpfs and will not persist: a boot with the API server down has no Units to replay"
        );
        diagnosis.fail(CHECK, message, MOVE_IT);
    } else if filesystem.blocks() > 0 && filesystem.blocks_free() == 0 {
        let message = format!("the disk of the state directory {shown} is full");
        diagnosis.fail(CHECK, message, "make room on it");
    } else if open_to_others {
        let message = format!("other users can look into {shown}, which holds the Units' Secrets");
        diagnosis.warn(CHECK, message, format!("chmod 700 {shown}"));
    } else if kind == OVERLAYFS_SUPER_MAGIC && settings.layout.root.is_none() {
        let message = format!(
            "{shown} is on an overlay; if its upper layer is tmpfs, as on a live ISO, it will not persist"
        );
        diagnosis.warn(CHECK, message, MOVE_IT);
    } else {
        diagnosis.ok(CHECK, format!("{shown} is on a disk"));
    }
}
