//! Reads and rewrites an ISO with `xorriso`.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::tool;

const MISSING: &str = "xorriso is not on PATH, and --iso needs it; install it with \
                       `apt install xorriso`, `dnf install xorriso` or `brew install xorriso`";

pub const SECTOR: usize = 2048;

/// An ISO, with what `xorriso` reports of it.
pub struct Iso {
    path: PathBuf,
    report: String,
}

pub struct IsoFile {
    /// Absolute.
    pub path: String,
    /// Where its content begins.
    pub sector: u64,
    pub size: u64,
}

impl Iso {
    pub fn open(path: &Path) -> Result<Iso> {
        let path = path::absolute(path)?;
        let mut command = reading(&path);
        command.args(["-toc", "-pvd_info", "-report_el_torito", "plain"]);
        command.args(["-find", "/", "-type", "f", "-exec", "report_lba"]);
        let report = tool::run(&mut command, MISSING)?;
        Ok(Iso { path, report })
    }

    /// Each regular file that has content.
    pub fn files(&self) -> Vec<IsoFile> {
        let parse = |line: &str| {
            // The number of the extent, its first sector, its sectors, the size and the path.
            let fields: Vec<_> = line.splitn(5, ',').map(str::trim).collect();
            let ["0", sector, _, size, quoted] = fields[..] else {
                return None;
            };
            let quoted = quoted.strip_prefix('\'')?.strip_suffix('\'')?;
            Some(IsoFile {
                path: quoted.replace(r#"'"'"'"#, "'"),
                sector: sector.parse().ok()?,
                size: size.parse().ok()?,
            })
        };
        self.fields("File data lba").filter_map(parse).collect()
    }

    pub fn label(&self) -> Option<&str> {
        self.fields("Volume Id").next()
    }

    /// Each El Torito entry: its number, platform, whether it boots, and its emulation.
    pub fn boot_records(&self) -> Vec<Vec<&str>> {
        let entries = self.fields("El Torito boot img");
        let records = entries.map(|entry| entry.split_whitespace().take(4).collect());
        records.collect()
    }

    pub fn extract(&self, file: &str, to: &Path) -> Result<()> {
        let mut command = reading(&self.path);
        command.args(["-osirrox", "on", "-extract", file]).arg(to);
        tool::run(&mut command, MISSING).map(drop)
    }

    /// Writes a copy to `output`, in which each named file has the bytes of its replacement.
    pub fn rewrite(&self, replacements: &[(&str, PathBuf)], output: &Path) -> Result<()> {
        let mut command = reading(&self.path);
        command.arg("-outdev").arg(device(output));
        // A boot loader spells names by the extensions that it finds, so add and drop none.
        for (option, extension) in [("-rockridge", "Rock_Ridge"), ("-joliet", "Joliet")] {
            let offered = self.fields("ISO offers").any(|all| all.contains(extension));
            command.args([option, if offered { "on" } else { "off" }]);
        }
        for (file, replacement) in replacements {
            command.arg("-map").arg(replacement).arg(file);
            command.args(["-chown", "0", file, "--", "-chgrp", "0", file, "--"]);
            command.args(["-chmod", "0644", file, "--"]);
        }
        command.args(["-boot_image", "any", "replay", "-commit"]);
        tool::run(&mut command, MISSING).map(drop)
    }

    fn fields<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.report.lines().filter_map(move |line| {
            let (key, value) = line.split_once(':')?;
            (key.trim_end() == name).then_some(value.trim())
        })
    }
}

fn reading(iso: &Path) -> Command {
    let mut command = Command::new("xorriso");
    // Without -no_rc, the user's own xorriso settings would shape the image.
    command.args(["-no_rc", "-report_about", "WARNING", "-abort_on", "FAILURE"]);
    command.args(["-return_with", "SORRY", "32", "-iso_rr_pattern", "off"]);
    command.arg("-indev").arg(device(iso));
    command
}

/// The prefix keeps xorriso from taking a file below /dev for a drive.
fn device(path: &Path) -> std::ffi::OsString {
    let mut address = std::ffi::OsString::from("stdio:");
    address.push(path);
    address
}
