//! The program that goes into an image, checked to be one that a node can run.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use elf::{ElfBytes, abi, endian::AnyEndian};

use super::{Arch, input};
use crate::unit::Bytes;

/// Where a node has the program.
pub const PROGRAM: &str = "usr/bin/bootunit";

/// A static Linux executable.
pub struct Binary {
    path: PathBuf,
    pub bytes: Bytes,
    pub arch: Arch,
}

impl Binary {
    /// Loads `given`, or else the running program.
    pub fn load(given: Option<&Path>) -> Result<Binary> {
        let path = match given {
            Some(path) => path.to_owned(),
            None => env::current_exe()
                .and_then(fs::canonicalize)
                .context("cannot find the running bootunit; name it with --binary")?,
        };
        let bytes = Bytes::from(input::read(&path)?);
        let arch = inspect(&bytes).map_err(|fault| {
            let arch = Arch::of_elf(&bytes).map_or(env::consts::ARCH.to_owned(), |a| a.to_string());
            anyhow!("{} {fault}.\n{}", path.display(), how_to_get(&arch))
        })?;
        Ok(Binary { path, bytes, arch })
    }

    /// Fails unless this runs where `what`, a program for `arch`, does.
    pub fn must_match(&self, arch: Arch, what: &str) -> Result<()> {
        if arch != self.arch {
            let path = self.path.display();
            let own = self.arch;
            let advice = how_to_get(&arch.to_string());
            bail!("{path} is for {own}, but {what} is for {arch}.\n{advice}");
        }
        Ok(())
    }
}

/// The program's architecture, or why a node couldn't run it.
fn inspect(bytes: &[u8]) -> Result<Arch, &'static str> {
    const FOREIGN: &str = "is not a Linux executable";
    const DAMAGED: &str = "is damaged or cut short";
    let arch = Arch::of_elf(bytes).ok_or(FOREIGN)?;
    let elf = ElfBytes::<AnyEndian>::minimal_parse(bytes).map_err(|_| DAMAGED)?;
    let linux = [abi::ELFOSABI_NONE, abi::ELFOSABI_LINUX].contains(&elf.ehdr.osabi);
    if !linux || ![abi::ET_EXEC, abi::ET_DYN].contains(&elf.ehdr.e_type) {
        return Err(FOREIGN);
    }
    for segment in elf.segments().ok_or(FOREIGN)? {
        elf.segment_data(&segment).map_err(|_| DAMAGED)?;
        if segment.p_type == abi::PT_INTERP {
            return Err("is not static: it needs shared libraries, which the image may not have");
        }
    }
    // A shared library names no interpreter either.
    if elf.ehdr.e_entry == 0 {
        return Err(FOREIGN);
    }
    Ok(arch)
}

fn how_to_get(arch: &str) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "Pass a static Linux bootunit with --binary FILE. To get one:\n  \
         - unpack the release archive bootunit-{version}-linux-{arch}.tar.gz; or\n  \
         - on Linux, run `packaging/build {arch}` in bootunit's source; or\n  \
         - on {arch} Linux with glibc's static library (libc6-dev, glibc-static), \
         run `cargo install` again"
    )
}
