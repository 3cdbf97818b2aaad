//! Hands the user's terminal to a shell in the guest.

use std::io::{self, IsTerminal, Read, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use super::Vm;
use crate::{Shell, quote};

impl Vm {
    /// Runs a root shell on this process's terminal, until the user leaves it.
    pub fn interact(&self) {
        let size = stty(&["size"]).unwrap_or("24 80".into());
        let (rows, columns) = size.split_once(' ').unwrap_or_default();
        let shell = format!("stty rows {rows} cols {columns}; PS1='\\h:\\w# ' exec bash --norc");
        self.sh(&format!(
            "systemd-run -q -u lab-shell -d -p TTYPath=/dev/hvc0 -p StandardInput=tty \
             -E HOME=/root -E TERM=xterm -E SYSTEMD_PAGER= -E PATH=$PATH:/opt/kubernetes/bin bash -c {}",
            quote(&shell)
        ));
        let _raw = Raw::enter();
        let clone = || self.terminal().try_clone().expect("a socket can be cloned");
        let mut keys = clone();
        let screen = clone();
        thread::spawn(move || {
            io::copy(&mut io::stdin(), &mut keys).ok();
            // With nothing more to read, the shell would wait for ever.
            keys.write_all(b"\nexit\n").ok();
        });
        thread::spawn(move || show(screen));
        while self.succeeds("[ -L /run/systemd/units/invocation:lab-shell.service ]") {
            thread::sleep(Duration::from_millis(300));
        }
    }
}

/// Not `io::copy`: standard output would hold a prompt back until a newline.
fn show(mut screen: impl Read) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let count @ 1.. = screen.read(&mut buffer)? {
        io::stdout().write_all(&buffer[..count])?;
        io::stdout().flush()?;
    }
    Ok(())
}

/// The terminal's earlier settings, put back on drop.
struct Raw(Option<String>);

impl Raw {
    fn enter() -> Self {
        let saved = stty(&["-g"]);
        stty(&["raw", "-echo"]);
        Self(saved)
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        if let Some(saved) = &self.0 {
            stty(&[saved]);
        }
    }
}

fn stty(args: &[&str]) -> Option<String> {
    io::stdin().is_terminal().then_some(())?;
    let output = Command::new("stty")
        .args(args)
        .stdin(Stdio::inherit())
        .output()
        .ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}
