//! Kernel modules and sysctls.

use super::command;
use crate::deadline::Deadline;
use anyhow::{Context, Result, bail};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

const SYSCTLS: &str = "/proc/sys";

/// Loads modules. One that is built in counts as loaded.
pub fn load_modules(names: &[&str], deadline: Deadline) -> Result<()> {
    // A user's PATH often lacks the sbin directories.
    let mut usual = ["/usr/sbin/modprobe", "/sbin/modprobe"].into_iter();
    let program = usual.find(|path| Path::new(path).exists());
    let mut modprobe = Command::new(program.unwrap_or("modprobe"));
    let what = format!("modprobe {}", names.join(" "));
    let output = command::run(modprobe.args(["-a", "--"]).args(names), &what, deadline)?;
    output.checked(&what).map(drop)
}

/// False for one that is built in, which no file gives options.
pub fn is_loaded(module: &str) -> bool {
    let dir = Path::new("/sys/module").join(module);
    dir.join("initstate").exists()
}

/// A sysctl's value, if it can be read.
pub fn read_sysctl(key: &str) -> Option<String> {
    let value = fs::read_to_string(Path::new(SYSCTLS).join(key)).ok()?;
    Some(value.trim_end_matches('\n').to_owned())
}

pub fn write_sysctl(key: &str, value: &str) -> Result<()> {
    let path = Path::new(SYSCTLS).join(key);
    if !path.is_file() {
        bail!("the sysctl {key} does not exist; is its module in kernelModules?");
    }
    let file = fs::File::options().write(true).open(path);
    // In one write: the kernel parses each by itself.
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.with_context(|| format!("cannot set the sysctl {key} to {value:?}"))
}
