//! Kernel modules and sysctls.

use super::command;
use crate::deadline::Deadline;
use anyhow::{Context, Result, bail};
use std::{fs, io::Write, path::Path, process::Command};

const SYSCTLS: &str = "/proc/sys";

/// Loads modules. One that is built in counts as loaded.
pub fn load_modules(names: &[&str], deadline: Deadline) -> Result<()> {
    // A user's PATH often lacks the sbin directories.
    let mut usual = ["/usr/sbin/modprobe", "/sbin/modprobe"].into_iter();
    let mut modprobe = Command::new(
        usual
            .find(|path| Path::new(path).exists())
            .unwrap_or("modprobe"),
    );
    let what = format!("modprobe {}", names.join(" "));
    command::run(modprobe.args(["-a", "--"]).args(names), &what, deadline)?
        .checked(&what)
        .map(drop)
}

/// False for one that is built in, which no file gives options.
pub fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module")
        .join(module)
        .join("initstate")
        .exists()
}

/// A sysctl's value, if it can be read.
pub fn read_sysctl(key: &str) -> Option<String> {
    let value = fs::read_to_string(Path::new(SYSCTLS).join(key)).ok()?;
    Some(value.trim_end_matches('\n').to_owned())
}

pub fn write_sysctl(key: &str, value: &str) -> Result<()> {
    if !Path::new(SYSCTLS).join(key).is_file() {
        bail!("the sysctl {key} does not exist; is its module in kernelModules?");
    }
    let file = fs::File::options()
        .write(true)
        .open(Path::new(SYSCTLS).join(key));
    // In one write: the kernel parses each by itself.
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.with_context(|| format!("cannot set the sysctl {key} to {value:?}"))
}
