//! Runs a Unit's `validate` and its probe. None of them can outlast its timeout or fill the memory.

use super::command::wait_for_input;
use crate::deadline::Deadline;
use crate::state::trial::CheckFailure;
use crate::unit::{Command, Handler, HttpGet};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A program that prints more than this is ended, and fails.
const MAX_OUTPUT: usize = 1 << 20;

/// How soon an exit or a cancellation is noticed.
const LOOK: Duration = Duration::from_millis(10);

/// Where two looks are further apart than this, this process was not running in between. That time
/// doesn't count against the program, which may have been frozen too, or waiting for its pipe.
const LONGEST_LOOK: Duration = Duration::from_millis(100);

/// One attempt of a probe.
pub fn probe(handler: &Handler, timeout: Duration, stop: &AtomicBool) -> Result<(), CheckFailure> {
    match handler {
        Handler::Exec(command) => run(command, timeout, stop),
        Handler::HttpGet(HttpGet { url, headers }) => {
            match crate::kube::status_of(url, headers, timeout) {
                Ok(200..400) => Ok(()),
                Ok(status) => Err(CheckFailure::new(format!(
                    "{url} answered with status {status}"
                ))),
                Err(error) => Err(CheckFailure::new(format!("{url} did not answer: {error}"))),
            }
        }
        Handler::TcpSocket(port) => {
            let address = (Ipv4Addr::LOCALHOST, *port).into();
            let connected = TcpStream::connect_timeout(&address, timeout).map(drop);
            connected
                .map_err(|error| CheckFailure::new(format!("cannot connect to {address}: {error}")))
        }
    }
}

/// Whatever the program has started ends with it.
pub fn run(command: &Command, timeout: Duration, stop: &AtomicBool) -> Result<(), CheckFailure> {
    let program = &command.program;
    let spawned = spawn(command);
    let (mut child, pipe) =
        spawned.map_err(|error| CheckFailure::new(format!("cannot run {program}: {error}")))?;
    let mut pipe = Some(pipe);
    let mut output = Vec::new();
    let mut spent = Duration::ZERO;
    let problem = loop {
        let began = Instant::now();
        // Asked before the pipe is read, so that its last words are not lost.
        let status = child.try_wait();
        let patience = if matches!(status, Ok(None)) {
            LOOK
        } else {
            Duration::ZERO
        };
        let has_more = read(&mut pipe, &mut output, Deadline::after(patience));
        match status {
            _ if output.len() > MAX_OUTPUT => break Some("printed more than 1 MiB".to_owned()),
            Ok(Some(status)) if !has_more => match (status.code(), status.signal()) {
                (Some(0), _) => break None,
                (Some(code), _) => break Some(format!("exited with status {code}")),
                (_, signal) => break Some(format!("died of signal {}", signal.unwrap_or(0))),
            },
            Err(error) => break Some(format!("cannot be waited for: {error}")),
            Ok(None) if spent >= timeout || stop.load(Ordering::Relaxed) => {
                let timeout = humantime::format_duration(timeout);
                break Some(format!("did not end within {timeout}"));
            }
            Ok(_) => spent += began.elapsed().min(LONGEST_LOOK),
        }
    };
    let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    // Reaped aside: one that is stuck in the kernel may never end.
    let _ = std::thread::Builder::new().spawn(move || child.wait());
    problem.map_or(Ok(()), |problem| {
        Err(CheckFailure {
            message: format!("{program} {problem}"),
            output: String::from_utf8_lossy(&output).into_owned(),
        })
    })
}

fn spawn(Command { program, arguments }: &Command) -> io::Result<(Child, io::PipeReader)> {
    let (reader, writer) = io::pipe()?;
    let mut command = std::process::Command::new(program);
    command.args(arguments).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?);
    Ok((command.stderr(writer).spawn()?, reader))
}

/// Takes what the pipe has by the deadline, and says whether it had anything.
fn read(pipe: &mut Option<io::PipeReader>, output: &mut Vec<u8>, deadline: Deadline) -> bool {
    let mut buffer = [0; 8192];
    let has_input = wait_for_input(&Vec::from_iter(pipe.iter().map(AsFd::as_fd)), deadline);
    match pipe
        .as_mut()
        .filter(|_| has_input)
        .map(|it| it.read(&mut buffer))
    {
        Some(Ok(length @ 1..)) => {
            output.extend(buffer.iter().take(length));
            return true;
        }
        Some(_) => *pipe = None,
        None => {}
    }
    false
}
