//! Running programs: to their end, or in the background with their output kept.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fmt, fs, thread};

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::{files, wait_for_some};

/// How a program ended, and what it printed.
#[derive(Clone, Debug)]
pub struct Output {
    /// What was run, for messages.
    pub command: String,
    /// The exit status; as in a shell, 128 plus the signal if one ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn success(&self) -> bool {
        self.status == 0
    }

    /// Standard output without its last newline. Panics unless the program succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success(), "{self}");
        self.stdout.trim_end_matches('\n').to_owned()
    }

    /// Standard output as JSON, whatever the exit status.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(e) => panic!("no JSON ({e}): {self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` exited with {}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !text.is_empty() {
                write!(f, "\n--- {name}\n{}", files::tail(text, 100))?;
            }
        }
        Ok(())
    }
}

/// Runs a [`Command`] to its end.
pub trait Run {
    /// Runs with `input` as standard input.
    fn run_with(&mut self, input: &[u8]) -> Output;

    /// Runs with nothing on standard input.
    #[track_caller]
    fn run(&mut self) -> Output {
        self.run_with(b"")
    }
}

impl Run for Command {
    #[track_caller]
    fn run_with(&mut self, input: &[u8]) -> Output {
        self.stdin(Stdio::piped());
        let mut child = spawn(self.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let output = thread::scope(|scope| {
            // A program need not read its input.
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().expect("a child can be awaited")
        });
        Output {
            command: describe(self),
            status: code(output.status),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

/// A program in the background, killed when this is dropped.
pub struct Process {
    child: Child,
    command: String,
    stdout: PathBuf,
    stderr: PathBuf,
    /// Whether `child` is only an `nsenter` that forked the program.
    forked: bool,
}

impl Process {
    pub(crate) fn start(command: &mut Command, logs: &Path, forked: bool) -> Self {
        let stdout = logs.with_extension("out");
        let stderr = logs.with_extension("err");
        command.stdin(Stdio::null());
        command.stdout(files::create(&stdout));
        command.stderr(files::create(&stderr));
        Self {
            child: spawn(command),
            command: describe(command),
            stdout,
            stderr,
            forked,
        }
    }

    /// The program's process id on the host. Panics if it has ended.
    #[track_caller]
    pub fn id(&mut self) -> u32 {
        wait_for_some("the program's process", || {
            self.assert_running();
            self.find()
        })
    }

    fn find(&self) -> Option<u32> {
        if self.forked {
            child_of(self.child.id())
        } else {
            Some(self.child.id())
        }
    }

    /// Sends a signal. Panics if the program has ended.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        send(self.id(), signal);
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Panics with the program's output if it has ended.
    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.is_running(), "ended early: {}", self.wait());
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        files::read(&self.stdout)
    }

    /// What it has logged so far.
    pub fn stderr(&self) -> String {
        files::read(&self.stderr)
    }

    /// Waits up to two minutes for the program to end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let what = format!("the end of `{}`", self.command);
        let status = wait_for_some(&what, || self.child.try_wait().ok().flatten());
        Output {
            command: self.command.clone(),
            status: code(status),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            send(self.find().unwrap_or(self.child.id()), Signal::SIGKILL);
            self.child.wait().ok();
        }
    }
}

pub(crate) fn send(pid: u32, signal: Signal) {
    // It may end by itself at any moment.
    nix::sys::signal::kill(Pid::from_raw(pid.cast_signed()), signal).ok();
}

/// A child of the process `parent`. Not every kernel has `/proc/PID/task/TID/children`.
fn child_of(parent: u32) -> Option<u32> {
    let line = format!("\nPPid:\t{parent}\n");
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        status.contains(&line).then_some(pid)
    })
}

#[track_caller]
pub(crate) fn spawn(command: &mut Command) -> Child {
    match command.spawn() {
        Ok(child) => child,
        Err(e) => panic!("cannot run `{}`: {e}", describe(command)),
    }
}

/// The command line, without the wrappers that put it in a sandbox.
fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    let wrapper = words.iter().position(|word| word == "--");
    words[wrapper.map_or(0, |end| end + 1)..].join(" ")
}

fn code(status: ExitStatus) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}
