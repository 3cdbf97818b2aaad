//! Bakes into the initrds of an ISO, and checks that the result boots as the input did.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use log::{info, warn};

use super::arch::Arch;
use super::binary::Binary;
use super::checksums::{self, Change, Digests};
use super::live::Boot;
use super::output::Output;
use super::tree::Tree;
use super::xorriso::{Iso, IsoFile};
use super::{initrd, input};
use crate::unit::digest;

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
        let disc = Disc {
            root_image: find_root_image(&File::open(input)?, &files),
            iso: &iso,
            files: &files,
            output,
        };
        let lists: Vec<_> = files
            .iter()
            .filter(|it| checksums::is_list(&it.path))
            .collect();
        let (mut replacements, mut changes) = (Vec::new(), Vec::new());
        for Initrd { path, copy, boot } in disc.choose_initrds(initrd)? {
            disc.check_kernel(path, binary)?;
            let before = (!lists.is_empty())
                .then(|| Digests::of(&copy))
                .transpose()?;
            let file = File::options().read(true).write(true).open(&copy)?;
            initrd::append(&file, &boot.addition(tree))
                .with_context(|| format!("cannot add to {path}"))?;
            if let Some(before) = before {
                let after = Digests::of(&copy)?;
                changes.push(Change {
                    path,
                    before,
                    after,
                });
            }
            replacements.push((path, copy));
        }
        replacements.extend(disc.update_lists(&lists, changes)?);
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

/// The largest file that is a squashfs, erofs or ext filesystem.
fn find_root_image<'a>(iso: &File, files: &'a [IsoFile]) -> Option<&'a str> {
    let marks: [(u64, &[u8]); 3] = [
        (0, b"hsqs"),
        (1024, b"\xe2\xe1\xf5\xe0"),
        (1080, b"\x53\xef"),
    ];
    let is_filesystem = |file: &&IsoFile| {
        marks.iter().any(|(at, mark)| {
            let mut found = vec![0; mark.len()];
            let read = iso.read_exact_at(&mut found, file.sector * SECTOR as u64 + at);
            file.size > *at && read.is_ok() && found == *mark
        })
    };
    // Two bytes alone would match one file in 65,536 by chance.
    let images = files
        .iter()
        .filter(|file| file.size % 1024 == 0)
        .filter(is_filesystem);
    images.max_by_key(|file| file.size).map(|file| &*file.path)
}

/// The input, and the place for copies of its files.
struct Disc<'a> {
    iso: &'a Iso,
    files: &'a [IsoFile],
    root_image: Option<&'a str>,
    output: &'a Output,
}

struct Initrd<'a> {
    path: &'a str,
    copy: PathBuf,
    boot: Boot,
}

impl<'a> Disc<'a> {
    fn paths(&self) -> impl Iterator<Item = &'a str> {
        self.files.iter().map(|file| &*file.path)
    }

    /// Returns a copy that can be written.
    fn extract(&self, path: &str) -> Result<PathBuf> {
        let copy = self.output.scratch(&digest(&[path.as_bytes()]));
        self.iso.extract(path, &copy)?;
        fs::set_permissions(&copy, Permissions::from_mode(0o600))?;
        Ok(copy)
    }

    fn open_initrd(&self, path: &'a str) -> Result<Initrd<'a>> {
        let copy = self.extract(path)?;
        let boot = initrd::inspect(&File::open(&copy)?, self.root_image);
        let boot = boot.with_context(|| format!("its {path}"))?;
        Ok(Initrd { path, copy, boot })
    }

    /// The one that is `given`, or the only one, or else each that starts the live system: a live
    /// ISO has a copy for each boot loader, and often an installer's too.
    fn choose_initrds(&self, given: Option<&str>) -> Result<Vec<Initrd<'a>>> {
        if let Some(given) = given {
            let path = self
                .paths()
                .find(|file| file.strip_prefix('/') == Some(given.trim_start_matches('/')));
            let path =
                path.with_context(|| format!("it has no file {given}, which --iso-initrd names"))?;
            return Ok(vec![self.open_initrd(path)?]);
        }
        let found: Vec<_> = self
            .paths()
            .filter(|file| is_named(file, INITRD_NAMES))
            .collect();
        match found[..] {
            [] => bail!("it has no initrd by a usual name; give its path with --iso-initrd"),
            [only] => return Ok(vec![self.open_initrd(only)?]),
            _ => {}
        }
        let (mut live, mut passed_over) = (Vec::new(), Vec::new());
        for path in &found {
            match self.open_initrd(path) {
                Ok(initrd) if initrd.boot != Boot::Itself => live.push(initrd),
                Ok(_) => passed_over.push(format!("{path} starts no live system")),
                Err(error) => passed_over.push(format!("{error:#}")),
            }
        }
        ensure!(
            !live.is_empty(),
            "it has several initrds ({}); pick one with --iso-initrd",
            found.join(", ")
        );
        passed_over.iter().for_each(|why| info!("not baked: {why}"));
        Ok(live)
    }

    /// Returns a new copy of each of `lists` that has a changed file's checksum, or another list's.
    fn update_lists(
        &self,
        lists: &[&'a IsoFile],
        mut changes: Vec<Change<'a>>,
    ) -> Result<Vec<(&'a str, PathBuf)>> {
        let mut copies = Vec::new();
        for list in lists {
            copies.push((&*list.path, self.extract(&list.path)?, false));
        }
        // A list's checksum can't be in a list whose own checksum it has, so this ends.
        while !changes.is_empty() {
            let known = std::mem::take(&mut changes);
            for (path, copy, changed) in &mut copies {
                let text = input::read(copy)?;
                let updated = checksums::update(&text, &known);
                if updated != text {
                    let before = Digests::of(copy)?;
                    fs::write(&copy, updated)?;
                    let after = Digests::of(copy)?;
                    changes.push(Change {
                        path,
                        before,
                        after,
                    });
                    *changed = true;
                }
            }
        }
        copies.retain(|(_, _, changed)| *changed);
        for (list, ..) in &copies {
            let signatures = ["gpg", "asc", "sig", "sign"].map(|ending| format!("{list}.{ending}"));
            for signature in self
                .paths()
                .filter(|path| signatures.iter().any(|it| it == path))
            {
                warn!("{signature} no longer fits {list}, which has the new initrd's checksum");
            }
        }
        Ok(copies
            .into_iter()
            .map(|(path, copy, _)| (path, copy))
            .collect())
    }

    /// Compares the binary with the kernels that lie beside the initrd.
    fn check_kernel(&self, initrd: &str, binary: &Binary) -> Result<()> {
        let beside = |file: &str| Path::new(file).parent() == Path::new(initrd).parent();
        let mut known = Vec::new();
        for kernel in self
            .paths()
            .filter(|f| beside(f) && is_named(f, KERNEL_NAMES))
        {
            let copy = self.output.scratch("kernel");
            self.iso.extract(kernel, &copy)?;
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
