//! Has the machine's own `systemd-analyze` read unit files, for the lines that systemd would skip.

use crate::deadline::Deadline;
use crate::host::command;
use anyhow::Result;
use std::collections::HashMap;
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
    let outlines = Vec::from_iter(files.iter().map(|(kind, text)| (kind, outline(text))));
    let mut indices = HashMap::new();
    for (index, file) in outlines.iter().enumerate() {
        if *indices.entry(file).or_insert(index) != index {
            continue;
        }
        let (kind, text) = file;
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
    let mut said: HashMap<usize, Vec<_>> = HashMap::new();
    for (index, line) in output.stderr.lines().filter_map(complaint) {
        said.entry(index).or_default().push(line);
    }
    let mut found = Vec::new();
    for (index, file) in outlines.iter().enumerate() {
        let lines = indices.get(file).and_then(|first| said.get(first));
        found.extend(
            lines
                .into_iter()
                .flatten()
                .map(|line| (index, line.clone())),
        );
    }
    found.dedup();
    Ok(found)
}

/// The file without the values that none of [`SKIPPED`] is about. Many files have the same one.
fn outline(text: &[u8]) -> Vec<u8> {
    let lines = text.split(|byte| *byte == b'\n').map(|line| {
        let key = line.split_inclusive(|byte| *byte == b'=').next();
        let trimmed = line.trim_ascii();
        let is_needed = trimmed.starts_with(b"OnCalendar") || trimmed.ends_with(b"\\");
        key.filter(|_| !is_needed).unwrap_or(line)
    });
    Vec::from_iter(lines).join(&b'\n')
}
