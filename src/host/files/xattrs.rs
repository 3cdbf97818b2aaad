//! A file's extended attributes, of which its ACL is one.

use crate::state::ledger::{ACL, Xattrs};
use anyhow::{Context, Result};
use std::fs::File;
use std::path::Path;
use xattr::FileExt;

/// These vouch for one content, and the kernel makes them anew.
const CHECKSUMS: [&str; 2] = ["security.ima", "security.evm"];

pub const LABEL: &str = "security.selinux";

/// Gives `file` the SELinux label of what stands at `other`. A new inode has its directory's.
pub fn copy_label(other: &Path, file: &File) -> Result<()> {
    match xattr::get(other, LABEL) {
        Ok(Some(label)) if file.get_xattr(LABEL).ok().flatten().as_ref() != Some(&label) => {
            let kept = file.set_xattr(LABEL, &label);
            kept.context("cannot keep its SELinux label")
        }
        _ => Ok(()),
    }
}

/// A filesystem that has no attributes gives none.
pub fn read(file: &File) -> Xattrs {
    let names = file.list_xattr().into_iter().flatten();
    names
        .filter_map(|name| name.into_string().ok())
        .filter(|name| !CHECKSUMS.contains(&name.as_str()))
        .filter_map(|name| Some((name.clone(), file.get_xattr(name).ok()??.into())))
        .collect()
}

/// Gives `xattrs` to a file that is still private. It stays so until its mode is set.
pub fn write(file: &File, xattrs: &Xattrs) -> Result<()> {
    // It may have one from its directory.
    let _ = file.remove_xattr(ACL);
    for (name, value) in xattrs {
        if name == ACL {
            // Without it, the group would get what the ACL's mask allowed.
            file.set_xattr(ACL, &closed(value))
                .context("cannot keep its ACL")?;
        } else if let Err(error) = file.set_xattr(name, value) {
            log::warn!("cannot keep the extended attribute {name}: {error}");
        }
    }
    Ok(())
}

/// An ACL with an empty mask and nothing for others. `chmod` sets both.
fn closed(acl: &[u8]) -> Vec<u8> {
    const MASK: u8 = 0x10;
    const OTHER: u8 = 0x20;
    let mut acl = acl.to_vec();
    // After the version, each entry has two bytes for its tag, two for its permissions, and an id.
    for [tag, _, permissions, ..] in acl.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>().0 {
        if [MASK, OTHER].contains(tag) {
            *permissions = 0;
        }
    }
    acl
}
