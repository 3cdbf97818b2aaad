//! Runs a program, and never for longer than a deadline.

use crate::{deadline::Deadline, plan::boot::Setback};
use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::{
    fs::File,
    io::Read,
    os::fd::{AsFd, OwnedFd},
    process::{Command, Stdio},
};

/// The deadline came first. That is no failure of what was asked, which is merely unfinished.
#[derive(Debug, thiserror::Error)]
#[error("{0} did not end within the deadline")]
struct OutOfTime(String);

pub fn setback(error: &anyhow::Error) -> Setback {
    Setback {
        message: format!("{error:#}"),
        unfinished: error.is::<OutOfTime>(),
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
    if deadline.expired() {
        bail!(OutOfTime(what.to_owned()));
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
            bail!(OutOfTime(what.to_owned()));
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
    let open = streams.iter().filter_map(|(pipe, _)| pipe.as_ref());
    let mut polled: Vec<_> = open
        .map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN))
        .collect();
    let timeout =
        PollTimeout::try_from(deadline.remaining().as_millis() + 1).unwrap_or(PollTimeout::MAX);
    let _ = poll(&mut polled, timeout);
    let ready: Vec<_> = polled
        .iter()
        .map(|pipe| pipe.any().unwrap_or_default())
        .collect();
    let open = streams.iter_mut().filter(|(pipe, _)| pipe.is_some());
    for ((pipe, bytes), _) in open.zip(ready).filter(|(_, ready)| *ready) {
        let mut buffer = [0; 8192];
        match pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(length @ 1..)) => bytes.extend(buffer.iter().take(length)),
            _ => *pipe = None,
        }
    }
}
