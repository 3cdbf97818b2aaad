//! The host's end of the serial port on which a guest runs commands.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::Output;

pub(super) struct Agent(BufReader<TcpStream>);

impl Agent {
    /// Waits for the guest's first word.
    pub(super) fn greet(port: TcpStream, patience: Duration) -> io::Result<Self> {
        port.set_read_timeout(Some(patience))?;
        let mut agent = Self(BufReader::new(port));
        agent.field()?;
        Ok(agent)
    }

    pub(super) fn run(&mut self, script: &str, input: &[u8]) -> io::Result<Output> {
        self.send(script, input)?;
        Ok(Output {
            command: script.into(),
            status: self.field()?.parse().map_err(io::Error::other)?,
            stdout: self.field()?,
            stderr: self.field()?,
        })
    }

    /// Starts `script` without waiting for the answer.
    pub(super) fn send(&mut self, script: &str, input: &[u8]) -> io::Result<()> {
        let script = escape(script.as_bytes());
        let input = escape(input);
        let line = format!("printf %b '{input}' | eval $'{script}'\n");
        self.0.get_mut().write_all(line.as_bytes())
    }

    fn field(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.0.read_until(0, &mut bytes)?;
        match bytes.pop() {
            Some(0) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// One line that both `printf %b` and `$'...'` turn back into `bytes`.
fn escape(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut line, &byte| {
        if (b' '..=b'~').contains(&byte) && !b"\\'".contains(&byte) {
            line.push(byte.into());
        } else {
            write!(line, "\\x{byte:02x}").ok();
        }
        line
    })
}
