//! The glue of shell that builds images.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use crate::{Run, files, host};

/// Runs a few lines of shell in `dir`, which it makes.
#[track_caller]
pub(crate) fn sh(dir: &Path, script: &str, args: &[&dyn AsRef<OsStr>]) {
    files::make_dir(dir);
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", script, "lab"]);
    bash.env("PATH", host::path_variable()).env("LC_ALL", "C");
    bash.args(args).current_dir(dir).run().ok();
}
