//! Runs a program, and never for longer than a deadline.

use crate::{deadline::Deadline, state::unit::Setback};
use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::{
    fs::File,
    io::Read,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    process::{Command, Stdio},
    time::Duration,
};

/// The result is not known, as when the deadline came first. That is no failure of what was asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfinished(pub String);

pub fn setback(error: &anyhow::Error) -> Setback {
    Setback {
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

pub fn run(command: &mut Command, what: &str, deadline: Deadline) -> Result<Output> {
    let late = || Unfinished(format!("{what} did not end within the deadline"));
    if deadline.expired() {
        bail!(late());
    }
    log::debug!("running {what}");
    let command = command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {what}"))?;
    let pipes = [
        child.stdout.take().map(OwnedFd::from),
        child.stderr.take().map(OwnedFd::from),
    ];
    let mut streams = pipes.map(|pipe| (pipe.map(File::from), Vec::new()));
    while streams.iter().any(|(pipe, _)| pipe.is_some()) {
        if deadline.expired() {
            let _ = child.kill();
            // Reaped aside: one that is stuck in the kernel may never end.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
            bail!(late());
        }
        read_ready(&mut streams, deadline);
    }
    let success = child
        .wait()
        .with_context(|| format!("cannot wait for {what}"))?
        .success();
    let [stdout, stderr] = streams.map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Output {
        success,
        stdout,
        stderr,
    })
}

/// Waits for a pipe to have data, and takes it. A pipe that has ended is closed.
fn read_ready(streams: &mut [(Option<File>, Vec<u8>)], deadline: Deadline) {
    let open = streams
        .iter()
        .filter_map(|(pipe, _)| Some(pipe.as_ref()?.as_fd()));
    wait_for_input(&Vec::from_iter(open), deadline);
    for (pipe, bytes) in streams {
        let is_ready =
            |pipe: &&mut File| wait_for_input(&[pipe.as_fd()], Deadline::after(Duration::ZERO));
        let mut buffer = [0; 8192];
        match pipe
            .as_mut()
            .filter(is_ready)
            .map(|pipe| pipe.read(&mut buffer))
        {
            Some(Ok(length @ 1..)) => bytes.extend(buffer.iter().take(length)),
            Some(_) => *pipe = None,
            None => {}
        }
    }
}

/// Says whether one of `fds` has input, or has ended, by the deadline.
pub fn wait_for_input(fds: &[BorrowedFd], deadline: Deadline) -> bool {
    let mut polled: Vec<_> = fds
        .iter()
        .map(|fd| PollFd::new(*fd, PollFlags::POLLIN))
        .collect();
    loop {
        let millis = deadline.remaining().as_micros().div_ceil(1000);
        if let Ok(ready) = poll(
            &mut polled,
            PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX),
        ) {
            return ready > 0;
        } else if deadline.expired() {
            return false;
        }
    }
}
