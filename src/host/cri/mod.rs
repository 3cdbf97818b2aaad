//! Asks a container runtime for its version, to learn whether it serves the CRI.
//!
//! The CRI is gRPC. Every crate for that needs an async runtime, and one call takes little of it.

mod http2;
#[cfg(test)]
mod tests;

use crate::deadline::Deadline;
use anyhow::Result;
use http2::{Connection, Part};
use percent_encoding::percent_decode;
use std::path::Path;

const VERSION: [(&str, &str); 6] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":path", "/runtime.v1.RuntimeService/Version"),
    (":authority", "localhost"),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
];

/// Not compressed, and of length 0.
const EMPTY_MESSAGE: [u8; 5] = [0; 5];

const OK: &str = "0";
const UNIMPLEMENTED: &str = "12";

/// How many characters of a runtime's error are kept.
const LONGEST_MESSAGE: usize = 200;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// It is up and has no CRI, which waiting doesn't mend.
    #[error("it serves no CRI")]
    Unimplemented,
    /// Any other failure. A runtime that is still starting gives these too.
    #[error("{0}")]
    Silent(String),
}

#[derive(Default)]
struct Reply {
    has_message: bool,
    status: Option<String>,
    error: String,
}

pub fn ask(socket: &Path, deadline: Deadline) -> Result<(), Error> {
    let why = match call(socket, deadline) {
        Ok(reply) => match reply.status.as_deref() {
            Some(OK) if reply.has_message => return Ok(()),
            Some(UNIMPLEMENTED) => return Err(Error::Unimplemented),
            Some(OK) | None => "the reply is not a runtime's".to_owned(),
            Some(status) => format!("gRPC status {status}: {}", reply.error),
        },
        Err(error) => format!("{error:#}"),
    };
    let socket = socket.display();
    Err(Error::Silent(format!("no CRI answers at {socket}: {why}")))
}

fn call(socket: &Path, deadline: Deadline) -> Result<Reply> {
    let mut reply = Reply::default();
    let connection = Connection::open(socket, deadline)?;
    connection.request(&VERSION, &EMPTY_MESSAGE, |part| match part {
        Part::Header(b"grpc-status", value) => reply.status = Some(text(value)),
        Part::Header(b"grpc-message", value) => reply.error = text(value),
        Part::Header(..) => {}
        Part::Body(bytes) => reply.has_message |= !bytes.is_empty(),
    })?;
    Ok(reply)
}

fn text(value: &[u8]) -> String {
    let text = percent_decode(value).decode_utf8_lossy();
    text.chars().take(LONGEST_MESSAGE).collect()
}
