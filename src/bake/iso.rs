//! Bakes into the initrd of an ISO, and checks that the result boots as the input did.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use log::warn;

use super::arch::Arch;
use super::binary::Binary;
use super::output::Output;
use super::tree::Tree;
use super::xorriso::Iso;
use super::{initrd, input};

const SECTOR: usize = 2048;
const INITRD_NAMES: &[&str] = &["initrd", "initramfs", "rootfs.cpio"];
const KERNEL_NAMES: &[&str] = &["bzimage", "vmlinu", "image", "linux", "kernel"];

pub fn bake(
    input: &Path,
    initrd: Option<&str>,
    output: &Output,
    tree: &Tree,
    binary: &Binary,
) -> Result<()> {
    let head = input::head(input, 32 * SECTOR as u64)?;
    let bake = || {
        check_volume(&head, fs::metadata(input)?.len())?;
        let iso = Iso::open(input)?;
        let files = iso.files();
        let initrd = find_initrd(&files, initrd)?;
        check_kernel(&iso, &files, initrd, output, binary)?;

        let copy = output.scratch("initrd");
        iso.extract(initrd, &copy)?;
        fs::set_permissions(&copy, Permissions::from_mode(0o600))?;
        let file = File::options().read(true).write(true).open(&copy)?;
        initrd::check(&file).with_context(|| format!("its {initrd}"))?;
        initrd::append(&file, tree).with_context(|| format!("cannot add to {initrd}"))?;
        iso.rewrite(initrd, &copy, &output.path())?;
        check_copy(&iso, &Iso::open(&output.path())?)
    };
    bake().with_context(|| format!("cannot bake into {}", input.display()))
}

/// xorriso takes any other file for a blank disc, and reads a cut-off one as far as it goes.
fn check_volume(head: &[u8], length: u64) -> Result<()> {
    let sectors = head
        .chunks(SECTOR)
        .skip(16)
        .find(|sector| sector.starts_with(b"\x01CD001"))
        .and_then(|primary| primary.get(80..)?.first_chunk())
        .context("it is not an ISO 9660 image; for an initrd use --initrd")?;
    let expected = u64::from(u32::from_le_bytes(*sectors)) * SECTOR as u64;
    ensure!(
        length >= expected,
        "it is cut short, at {length} of {expected} bytes; download it again"
    );
    Ok(())
}

fn find_initrd<'a>(files: &'a [String], given: Option<&str>) -> Result<&'a str> {
    let mut files = files.iter().map(String::as_str);
    if let Some(given) = given {
        return files
            .find(|file| file.strip_prefix('/') == Some(given.trim_start_matches('/')))
            .with_context(|| format!("it has no file {given}, which --iso-initrd names"));
    }
    let found: Vec<_> = files.filter(|file| is_named(file, INITRD_NAMES)).collect();
    match found.as_slice() {
        [only] => Ok(only),
        [] => bail!("it has no initrd by a usual name; give its path with --iso-initrd"),
        _ => bail!(
            "it has several initrds ({}); pick one with --iso-initrd",
            found.join(", ")
        ),
    }
}

/// Compares the binary with the kernels that lie beside the initrd.
fn check_kernel(
    iso: &Iso,
    files: &[String],
    initrd: &str,
    output: &Output,
    binary: &Binary,
) -> Result<()> {
    let beside = |file: &str| Path::new(file).parent() == Path::new(initrd).parent();
    let mut known = Vec::new();
    for kernel in files
        .iter()
        .filter(|f| beside(f) && is_named(f, KERNEL_NAMES))
    {
        let copy = output.scratch("kernel");
        iso.extract(kernel, &copy)?;
        known.extend(Arch::of_kernel(&input::head(&copy, 4096)?).map(|arch| (arch, kernel)));
        fs::remove_file(&copy)?;
    }
    let matching = known.iter().find(|(arch, _)| *arch == binary.arch);
    match matching.or(known.first()) {
        Some((arch, kernel)) => binary.must_match(*arch, &format!("the ISO's kernel {kernel}")),
        None => {
            warn!(
                "no kernel of a known architecture lies beside {initrd}; \
                 bootunit will run only if the ISO is for {}",
                binary.arch
            );
            Ok(())
        }
    }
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

fn is_named(file: &str, prefixes: &[&str]) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
