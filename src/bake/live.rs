//! Serves the initrd of a live system, which is thrown away once it has mounted the root.
//!
//! The baked files wait in a directory of the initrd. A hook runs the baked program from there
//! just before the switch, and that calls [`unpack`] on the root, which a live system can write to.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result, bail};

use super::listing::{LAST_STEPS, Listing};
use super::{ImageTree, PROGRAM, dir, input};

const STAGING_DIR: &str = "bootunit-live";

const WHAT_TO_DO: &str =
    "unpack the root filesystem, run `bootunit bake --dir` on it, and pack it again";

/// How an initrd leads to the node's root.
#[derive(Debug, PartialEq)]
pub enum Boot {
    /// It is the root.
    Itself,
    /// initramfs-tools, with Debian's live-boot or Ubuntu's casper, and the content of [`LAST_STEPS`].
    InitramfsTools(Vec<u8>),
    /// dracut-live, and its directory of hooks.
    Dracut(String),
}

impl Boot {
    /// Fails where the baked files would never reach the root. `root_image` names a filesystem
    /// that lies beside the initrd.
    pub fn of(listing: &Listing, root_image: Option<&str>) -> Result<Self> {
        let has_any = |paths: &[&str]| paths.iter().any(|path| listing.has(path));
        let mut directories = listing.directories.iter();
        let is_initramfs_tools = listing.has("conf/initramfs.conf");
        if is_initramfs_tools && has_any(&["scripts/live", "scripts/casper"]) {
            return Ok(Self::InitramfsTools(listing.last_steps.clone()));
        }
        // The hooks' place has moved between versions, and the other one is a link.
        if has_any(&["sbin/dmsquash-live-root", "bin/dmsquash-live-root"])
            && let Some(hooks) = directories.find(|dir| dir.ends_with("lib/dracut/hooks"))
        {
            return Ok(Self::Dracut(hooks.clone()));
        }
        // The marks of initramfs-tools, of dracut and systemd's initrds, and of mkinitcpio.
        if is_initramfs_tools || has_any(&["etc/initrd-release", "init_functions"]) {
            bail!(
                "it only mounts another root, and by neither live-boot, casper nor dracut-live, so \
                 baked files would be lost with it; {WHAT_TO_DO}"
            );
        }
        if listing.has("lib/systemd/systemd") {
            return Ok(Self::Itself);
        }
        match (root_image, listing.missing) {
            (Some(image), Some(program)) => bail!(
                "{program} is not on PATH, and is needed to see how it mounts {image}; install it"
            ),
            (Some(image), None) => bail!(
                "it has no systemd, so the root must be {image}, which it mounts in a way that \
                 bake doesn't know; {WHAT_TO_DO}"
            ),
            (None, _) if listing.complete && has_any(&["bin/sh", "bin/busybox"]) => bail!(
                "it has no systemd, which bootunit needs; if it mounts a root that has, {WHAT_TO_DO}"
            ),
            (None, Some(program)) => {
                log::warn!(
                    "{program} is not on PATH, so bake cannot look into the initrd, and takes it for the node's root"
                );
                Ok(Self::Itself)
            }
            (None, None) => Ok(Self::Itself),
        }
    }

    /// What to add to such an initrd, so that the root gets `tree`.
    pub fn addition(&self, tree: &ImageTree) -> ImageTree {
        let unpack =
            |root: &str| format!("/{STAGING_DIR}/{PROGRAM} unpack /{STAGING_DIR} \"${root}\"\n");
        let (hook, text) = match self {
            Self::Itself => return tree.clone(),
            Self::InitramfsTools(earlier) => {
                let text = [earlier, &b"\n"[..], unpack("rootmnt").as_bytes()].concat();
                (LAST_STEPS.to_owned(), text)
            }
            // Without `rw` on the kernel command line, a snapshot is still read-only at this point.
            Self::Dracut(hooks) => {
                let remount = "[ -w \"$NEWROOT\" ] || mount -o remount,rw \"$NEWROOT\"";
                let text = format!("{remount}\n{}", unpack("NEWROOT"));
                (format!("{hooks}/pre-pivot/99-bootunit.sh"), text.into())
            }
        };
        let mut addition = tree.below(STAGING_DIR);
        addition.file(&hook, 0o755, text);
        addition
    }
}

/// Bakes the files in the directory `from` into `root`.
pub fn unpack(from: &Path, root: &Path) -> Result<()> {
    let mut tree = ImageTree::default();
    let mut open = vec![from.to_owned()];
    while let Some(path) = open.pop() {
        let name = path.strip_prefix(from)?.to_string_lossy();
        let found = fs::symlink_metadata(&path).with_context(|| input::cannot("read", &path))?;
        if found.is_symlink() {
            tree.link(&name, fs::read_link(&path)?.to_string_lossy().into_owned());
        } else if found.is_file() {
            let mode = found.permissions().mode() & 0o7777;
            tree.file(&name, mode, input::read(&path)?);
        } else {
            for entry in fs::read_dir(&path)? {
                open.push(entry?.path());
            }
        }
    }
    dir::bake(root, &tree, false).map(drop)
}
