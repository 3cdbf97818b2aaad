//! Runs a program, and never for longer than a deadline.

use crate::deadline::Deadline;
use crate::state::unit::WorkError;
use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

/// The result is not known, as when the deadline came first. That is no failure of what was asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfinished(pub String);

pub fn work_error(error: &anyhow::Error) -> WorkError {
    WorkError {
        message: format!("{error:#}"),
        unfinished: error.is::<Unfinished>(),
    }
}

pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The output, or else the program's complaint as the error.
    pub fn checked(self, what: &str) -> Result<String> {
        if !self.success {
            bail!("{what} failed: {}", self.stderr.trim().replace('\n', " "));
        }
        Ok(self.stdout)
    }
}

/// One of the node's own programs. A user's `PATH` often lacks these directories.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let usual = [
        "/usr/sbin",
        "/sbin",
        "/usr/bin",
        "/bin",
        "/usr/lib/systemd",
        "/lib/systemd",
    ];
    let dirs = usual
        .map(PathBuf::from)
        .into_iter()
        .chain(std::env::split_paths(&path));
    dirs.map(|dir| dir.join(program)).find(|it| it.is_file())
}

pub fn run(command: &mut Command, what: &str, deadline: Deadline) -> Result<Output> {
    let late = || Unfinished(format!("{what} did not end within the deadline"));
    if deadline.expired() {
        bail!(late());
    }
    log::debug!("running {what}");
    command.env("LC_ALL", "C").stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let spawned = command.spawn();
    let mut child = spawned.with_context(|| format!("cannot run {what}"))?;
    let stdout = child.stdout.take().map(OwnedFd::from);
    let stderr = child.stderr.take().map(OwnedFd::from);
    let mut streams = [stdout, stderr].map(|pipe| (pipe.map(File::from), Vec::new()));
    let status = loop {
        let is_open = streams.iter().any(|(pipe, _)| pipe.is_some());
        // A program may close its output and still hang.
        if let Some(status) = child.try_wait().transpose().filter(|_| !is_open) {
            break status.with_context(|| format!("cannot wait for {what}"))?;
        }
        if deadline.expired() {
            let _ = child.kill();
            // Reaped aside: one that is stuck in the kernel may never end.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
            bail!(late());
        }
        if is_open {
            read_ready(&mut streams, deadline)
        } else {
            deadline.sleep(Duration::from_millis(1))
        }
    };
    let [stdout, stderr] = streams.map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Output {
        success: status.success(),
        stdout,
        stderr,
    })
}

/// Waits for a pipe to have data, and takes it. A pipe that has ended is closed.
fn read_ready(streams: &mut [(Option<File>, Vec<u8>)], deadline: Deadline) {
    let open = streams.iter().filter_map(|(pipe, _)| pipe.as_ref());
    wait_for_input(&Vec::from_iter(open.map(File::as_fd)), deadline);
    for (pipe, bytes) in streams {
        if let Some(file) = pipe
            && wait_for_input(&[file.as_fd()], Deadline::after(Duration::ZERO))
        {
            let mut buffer = [0; 8192];
            match file.read(&mut buffer) {
                Ok(length @ 1..) => bytes.extend(buffer.iter().take(length)),
                _ => *pipe = None,
            }
        }
    }
}

/// Says whether one of `fds` has input, or has ended, by the deadline.
pub fn wait_for_input(fds: &[BorrowedFd], deadline: Deadline) -> bool {
    let mut polled = Vec::from_iter(fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)));
    loop {
        let millis = deadline.remaining().as_micros().div_ceil(1000);
        let timeout = PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX);
        if let Ok(ready) = poll(&mut polled, timeout) {
            return ready > 0;
        } else if deadline.expired() {
            return false;
        }
    }
}
