//! Has the machine's own `systemd-analyze` read unit files, for the lines that systemd would skip.

use crate::deadline::Deadline;
use crate::host::command;
use anyhow::Result;
use std::io::{self, ErrorKind};
use std::process::Command;
use std::time::Duration;

/// Its other complaints are about this machine, such as a program that only the nodes have.
const SKIPPED: [&str; 6] = [
    "Failed to parse calendar specification",
    "Unknown key",
    "Unknown lvalue",
    "Unknown section",
    "Missing '='",
    "Assignment outside of section",
];

/// Takes each file's type of unit and its text. Returns each complaint with the index of its
/// file, and nothing where `systemd-analyze` isn't installed.
pub fn complaints(files: &[(&str, &[u8])]) -> Result<Vec<(usize, String)>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let dir = tempfile::tempdir()?;
    let mut analyze = Command::new("systemd-analyze");
    analyze.args(["verify", "--man=no"]).current_dir(dir.path());
    analyze
        .env("SYSTEMD_LOG_TARGET", "console")
        .env("SYSTEMD_COLORS", "0")
        // It would otherwise load this machine's own units for each of ours.
        .env("SYSTEMD_UNIT_PATH", dir.path());
    for (index, (kind, text)) in files.iter().enumerate() {
        let name = format!("./bootunit_check_{index}.{kind}");
        std::fs::write(dir.path().join(&name), text)?;
        analyze.arg(name);
    }
    let output = match command::run(
        &mut analyze,
        "systemd-analyze",
        Deadline::after(Duration::from_secs(60)),
    ) {
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::NotFound) => {
            return Ok(Vec::new());
        }
        output => output?,
    };
    let complaint = |line: &str| {
        let (index, rest) = line.split_once("/bootunit_check_")?.1.split_once('.')?;
        let (_, said) = rest.split_once(':')?;
        // bootunit doesn't use `[Install]` in any case.
        let is_skipped = SKIPPED.iter().any(|it| said.contains(it)) && !said.contains("Install");
        Some((index.parse().ok()?, format!("line {said}"))).filter(|_| is_skipped)
    };
    let mut found = Vec::from_iter(output.stderr.lines().filter_map(complaint));
    found.dedup();
    Ok(found)
}
