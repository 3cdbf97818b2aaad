//! Runs the workstation's own programs.

use std::{io::ErrorKind, process::Command};

use anyhow::{Context, Result, bail};

/// Returns what `command` prints. `if_missing` is the error where its program isn't installed.
pub fn run(command: &mut Command, if_missing: &str) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("{if_missing}"),
        other => other.with_context(|| format!("cannot run {program}"))?,
    };
    let status = output.status;
    if !status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("{program} failed ({status}):\n{}", complaint.trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
