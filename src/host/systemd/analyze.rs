//! Has the machine's own `systemd-analyze` read unit files, for the lines that systemd would skip or refuse.

use crate::deadline::Deadline;
use crate::host::command;
use anyhow::Result;
use std::io::{self, ErrorKind};
use std::process::Command;
use std::time::Duration;

/// The directory that it runs in. It would split the true path at a colon.
const HERE: &str = "/proc/self/cwd";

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
        .env("SYSTEMD_LOG_LEVEL", "warning")
        .env("SYSTEMD_COLORS", "0")
        // It would otherwise load this machine's own units for each of ours.
        .env("SYSTEMD_UNIT_PATH", HERE);
    for (index, (kind, text)) in files.iter().enumerate() {
        let name = format!("bootunit_check_{index}.{kind}");
        std::fs::write(dir.path().join(&name), text)?;
        analyze.arg(format!("{HERE}/{name}"));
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
    // What it says with no line's number is about this machine, such as a program that it lacks.
    let complaint = |line: &str| {
        let (index, rest) = line.split_once("/bootunit_check_")?.1.split_once('.')?;
        let (number, said) = rest.split_once(':')?.1.split_once(": ")?;
        let index: usize = index.parse().ok()?;
        let (_, text) = files.get(index)?;
        let is_known = !is_completed_on_the_node(text, number.parse().ok()?)
            || ["Unknown key", "Unknown lvalue"]
                .iter()
                .any(|it| said.starts_with(it));
        // bootunit doesn't use `[Install]` in any case.
        let is_used = !said.contains("'Install'") && !said.contains("[Install]");
        (is_known && is_used).then(|| (index, format!("line {number}: {said}")))
    };
    let mut found = Vec::from_iter(output.stderr.lines().filter_map(complaint));
    found.dedup();
    Ok(found)
}

/// Whether the setting that ends on this line has a variable or a specifier in it.
fn is_completed_on_the_node(text: &[u8], number: usize) -> bool {
    let text = String::from_utf8_lossy(text);
    let mut lines = Vec::from_iter(text.lines().take(number));
    let last = lines.pop();
    let continued = lines.into_iter().rev().take_while(|it| it.ends_with('\\'));
    continued
        .chain(last)
        .any(|it| it.contains('%') || it.contains("$("))
}
