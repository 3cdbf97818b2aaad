//! A bake that minikube copies into a node which has already booted, and how the node takes it over.
//!
//! minikube writes each file in place, which fails on a running program, and it never deletes one.
//! So the program travels under a name that changes with its content. Before each start of a
//! container runtime, [`TAKE_OVER`] runs that copy, which calls [`take_over`].

use std::path::Path;

use anyhow::{Context, Result};

use super::manifest::{BAKED, INSTALLED, Manifest};
use super::services::{SYSTEM, TAKE_OVER};
use super::{Binary, Entry, ImageTree, PROGRAM, dir, input};
use crate::unit::{Bytes, digest};

const UNIT: &str =
    include_str!("../../initramfs/minikube-files/usr/lib/systemd/system/bootunit-minikube.service");

/// Adds the program, and the service that installs it.
pub fn add(tree: &mut ImageTree, binary: &Binary) {
    let hash = digest(&[&binary.bytes]);
    let path = format!("usr/lib/bootunit/bootunit-{hash:.16}");
    tree.file(&path, 0o755, binary.bytes.clone());
    let unit = UNIT.replace("@PROGRAM@", &format!("/{path}"));
    tree.text(&format!("{SYSTEM}/{TAKE_OVER}"), &unit);
}

/// Puts the running program in its place, and removes the files of the bake before this one.
/// If the bake is new to this node, `announce` is called before that is recorded.
pub fn take_over(root: &Path, announce: impl FnOnce() -> Result<()>) -> Result<()> {
    let own = std::env::current_exe().context("cannot find this program's own file")?;
    let bytes = Bytes::from(input::read(&own)?);
    let mut current = Manifest::read(&dir::locate(root, BAKED)?)?;
    current.add(PROGRAM, &bytes);
    let program = Entry::File { mode: 0o755, bytes };
    dir::write(&dir::locate(root, PROGRAM)?, &program)?;

    let record = dir::locate(root, INSTALLED)?;
    let earlier = Manifest::read(&record)?;
    if earlier != current {
        dir::remove_listed(root, &earlier.without(&current))?;
        announce()?;
        dir::write(&record, &current.to_entry())?;
    }
    Ok(())
}
