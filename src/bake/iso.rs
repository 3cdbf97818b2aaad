//! Bakes into the initrds of an ISO, and checks that the result boots as the input did.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::checksums::{self, Change};
use super::disc::{Disc, Initrd};
use super::xorriso::{Iso, SECTOR};
use super::{Binary, ImageTree, Output, initrd, input};

pub fn bake(
    input: &Path,
    initrd: Option<&str>,
    output: &Output,
    tree: &ImageTree,
    binary: &Binary,
) -> Result<()> {
    let head = input::head(input, 32 * SECTOR as u64)?;
    let bake = || {
        check_volume(&head, fs::metadata(input)?.len())?;
        let iso = Iso::open(input)?;
        let disc = Disc::open(&iso, &File::open(input)?, output);
        let has_lists = disc.paths().any(checksums::is_list);
        let mut replacements = Vec::new();
        let mut changes = Vec::new();
        for Initrd { path, copy, found } in disc.choose_initrds(initrd)? {
            disc.check_kernel(path, binary)?;
            let file = File::options().read(true).write(true).open(&copy)?;
            let failed = || format!("cannot add to {path}");
            let append = || initrd::append(&file, &found, tree).with_context(failed);
            if has_lists {
                changes.push(Change::of(path, &copy, append)?)
            } else {
                append()?
            }
            replacements.push((path, copy));
        }
        replacements.extend(checksums::update_lists(&disc, changes)?);
        iso.rewrite(&replacements, &output.path())?;
        if checksums::is_implanted(&head) {
            checksums::implant(&output.path())?;
        }
        check_copy(&iso, &Iso::open(&output.path())?)
    };
    bake().with_context(|| format!("cannot bake into {}", input.display()))
}

/// xorriso takes any other file for a blank disc, and reads a cut-off one as far as it goes.
fn check_volume(head: &[u8], length: u64) -> Result<()> {
    let mut descriptors = head.chunks(SECTOR).skip(16);
    let primary = descriptors.find(|sector| sector.starts_with(b"\x01CD001"));
    let sectors = primary.and_then(|primary| primary.get(80..)?.first_chunk());
    let sectors = sectors.context("it is not an ISO 9660 image; for an initrd use --initrd")?;
    let expected = u64::from(u32::from_le_bytes(*sectors)) * SECTOR as u64;
    if length < expected {
        bail!("it is cut short, at {length} of {expected} bytes; download it again");
    }
    Ok(())
}

/// xorriso drops a boot record that it can't reproduce, with no more than a note.
fn check_copy(original: &Iso, copy: &Iso) -> Result<()> {
    ensure!(
        (copy.label(), copy.boot_records()) == (original.label(), original.boot_records()),
        "xorriso could not keep its label and boot records; try a newer xorriso, \
         or bake its initrd with --initrd and rebuild the ISO as it was made"
    );
    Ok(())
}
