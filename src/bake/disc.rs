//! Finds the initrds, the kernels and the root filesystem among an ISO's files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use log::{info, warn};

use super::xorriso::{Iso, IsoFile, SECTOR};
use super::{Arch, Binary, Output, initrd, input, live::Boot};
use crate::unit::digest;

const INITRD_NAMES: &[&str] = &["initrd", "initramfs", "rootfs.cpio"];
const KERNEL_NAMES: &[&str] = &["bzimage", "vmlinu", "image", "linux", "kernel"];

/// The input, and the place for copies of its files.
pub struct Disc<'a> {
    iso: &'a Iso,
    files: Vec<IsoFile>,
    root_image: Option<String>,
    output: &'a Output,
}

pub struct Initrd<'a> {
    pub path: &'a str,
    pub copy: PathBuf,
    pub found: initrd::Inspected,
}

impl<'a> Disc<'a> {
    /// `bytes` is the file that `iso` reports on.
    pub fn open(iso: &'a Iso, bytes: &File, output: &'a Output) -> Self {
        let files = iso.files();
        Self {
            iso,
            root_image: find_root_image(bytes, &files).map(str::to_owned),
            files,
            output,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| &*file.path)
    }

    /// Returns a copy that can be written.
    pub fn extract(&self, path: &str) -> Result<PathBuf> {
        let copy = self.output.scratch(&digest(&[path.as_bytes()]));
        self.iso.extract(path, &copy)?;
        fs::set_permissions(&copy, Permissions::from_mode(0o600))?;
        Ok(copy)
    }

    fn open_initrd<'p>(&self, path: &'p str) -> Result<Initrd<'p>> {
        let copy = self.extract(path)?;
        let found = initrd::inspect(&File::open(&copy)?, self.root_image.as_deref());
        let found = found.with_context(|| format!("its {path}"))?;
        Ok(Initrd { path, copy, found })
    }

    /// The one that is `given`, or the only one, or else each that starts the live system: a live
    /// ISO has a copy for each boot loader, and often an installer's too.
    pub fn choose_initrds(&self, given: Option<&str>) -> Result<Vec<Initrd<'_>>> {
        if let Some(given) = given {
            let wanted = format!("/{}", given.trim_start_matches('/'));
            let missing = || format!("it has no file {given}, which --iso-initrd names");
            let path = self.paths().find(|it| *it == wanted);
            return Ok(vec![self.open_initrd(path.with_context(missing)?)?]);
        }
        let found = Vec::from_iter(self.paths().filter(|file| is_named(file, INITRD_NAMES)));
        match found[..] {
            [] => bail!("it has no initrd by a usual name; give its path with --iso-initrd"),
            [only] => return Ok(vec![self.open_initrd(only)?]),
            _ => {}
        }
        let mut live = Vec::new();
        let mut passed_over = Vec::new();
        for path in &found {
            match self.open_initrd(path) {
                Ok(initrd) if initrd.found.boot != Boot::Itself => live.push(initrd),
                Ok(_) => passed_over.push(format!("{path} starts no live system")),
                Err(error) => passed_over.push(format!("{error:#}")),
            }
        }
        if live.is_empty() {
            let found = found.join(", ");
            let reasons = passed_over.join("\n");
            bail!("it has several initrds ({found}); pick one with --iso-initrd\n{reasons}");
        }
        passed_over.iter().for_each(|why| info!("not baked: {why}"));
        Ok(live)
    }

    /// Compares the binary with the kernels that lie beside the initrd.
    pub fn check_kernel(&self, initrd: &str, binary: &Binary) -> Result<()> {
        let beside = |file: &str| Path::new(file).parent() == Path::new(initrd).parent();
        let mut known = Vec::new();
        let is_kernel = |file: &&str| beside(file) && is_named(file, KERNEL_NAMES);
        for kernel in self.paths().filter(is_kernel) {
            let copy = self.output.scratch("kernel");
            self.iso.extract(kernel, &copy)?;
            known.extend(Arch::of_kernel(&input::head(&copy, 4096)?).map(|arch| (arch, kernel)));
            fs::remove_file(&copy)?;
        }
        let matching = known.iter().find(|(arch, _)| *arch == binary.arch);
        if let Some((arch, kernel)) = matching.or(known.first()) {
            return binary.must_match(*arch, &format!("the ISO's kernel {kernel}"));
        }
        let arch = binary.arch;
        warn!(
            "no kernel of a known architecture lies beside {initrd}; \
             bootunit will run only if the ISO is for {arch}"
        );
        Ok(())
    }
}

/// The largest file that is a squashfs, erofs or ext filesystem.
fn find_root_image<'a>(iso: &File, files: &'a [IsoFile]) -> Option<&'a str> {
    let is_filesystem = |file: &&IsoFile| {
        let has = |at: u64, mark: &[u8]| {
            let mut found = vec![0; mark.len()];
            let read = iso.read_exact_at(&mut found, file.sector * SECTOR as u64 + at);
            file.size > at && read.is_ok() && found == mark
        };
        has(0, b"hsqs") || has(1024, b"\xe2\xe1\xf5\xe0") || has(1080, b"\x53\xef")
    };
    // Two bytes alone would match one file in 65,536 by chance.
    let aligned = files.iter().filter(|file| file.size % 1024 == 0);
    let images = aligned.filter(is_filesystem);
    images.max_by_key(|file| file.size).map(|file| &*file.path)
}

fn is_named(file: &str, prefixes: &[&str]) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
