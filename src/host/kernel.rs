//! Kernel modules, sysctls, and the settings in `/sys`, whose keys are absolute paths.

use super::command;
use crate::deadline::Deadline;
use crate::unit::SysctlKey;
use anyhow::{Context, Result, bail};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

const SYSCTLS: &str = "/proc/sys";

/// Loads modules. One that is built in counts as loaded.
pub fn load_modules(names: &[&str], deadline: Deadline) -> Result<()> {
    let program = command::find("modprobe").context("this node has no modprobe")?;
    let mut modprobe = Command::new(program);
    let what = format!("modprobe {}", names.join(" "));
    let output = command::run(modprobe.args(["-a", "--"]).args(names), &what, deadline)?;
    output.checked(&what).map(drop)
}

/// False for one that is built in, which no file gives options.
pub fn is_loaded(module: &str) -> bool {
    let dir = Path::new("/sys/module").join(module);
    dir.join("initstate").exists()
}

/// A sysctl's value, if it can be read. Of a list such as `always [never]`, it is the marked one.
pub fn read_sysctl(key: &str) -> Option<String> {
    let text = fs::read_to_string(Path::new(SYSCTLS).join(key)).ok()?;
    let mut words = text.split_whitespace().filter(|_| key.starts_with('/'));
    let marked = words.find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
    Some(marked.unwrap_or(text.trim_end_matches('\n')).to_owned())
}

/// The keys that exist, of those that `pattern` names. A glob passes over those that are only for reading.
pub fn matches(pattern: &str) -> Vec<String> {
    let paths = glob::glob(&Path::new(SYSCTLS).join(pattern).to_string_lossy());
    let is_settable = |it: fs::Metadata| it.is_file() && !it.permissions().readonly();
    let paths = paths.into_iter().flatten().flatten();
    paths
        .filter(|path| path.metadata().is_ok_and(is_settable))
        .filter_map(|path| Some(path.strip_prefix(SYSCTLS).unwrap_or(&path).to_str()?.into()))
        .collect()
}

pub fn write_sysctl(key: &str, value: &str) -> Result<()> {
    let path = Path::new(SYSCTLS).join(key);
    let what = SysctlKey::describe(key);
    if !path.is_file() {
        bail!("{what} does not exist; is its module in kernelModules?");
    }
    let file = fs::File::options().write(true).open(path);
    // In one write: the kernel parses each by itself.
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.with_context(|| format!("cannot set {what} to {value:?}"))
}
