//! One HTTP/2 request on a Unix socket (RFC 9113), within a deadline and in bounded memory.

use crate::deadline::Deadline;
use anyhow::{Context, Result, bail, ensure};
use loona_hpack::{Decoder, Encoder};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

// The kinds of frame.
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const CONTINUATION: u8 = 9;

// Their flags.
pub const ACK: u8 = 0x1;
pub const END_STREAM: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
pub const PADDED: u8 = 0x8;
pub const PRIORITY: u8 = 0x20;

/// The streams of the connection itself, and of its first request.
pub const CONTROL: u32 = 0;
pub const REQUEST: u32 = 1;

/// The protocol's default, since we announce no other.
const HEADER_TABLE_BYTES: usize = 4096;

/// All that a server may send. A runtime's reply takes some 200 bytes.
const MOST_BYTES: usize = 16 << 10;

const TIMED_OUT: &str = "timed out";
const MALFORMED: &str = "the reply is not HTTP/2";

/// A piece of the reply. Trailers come as headers.
pub enum Part<'a> {
    Header(&'a [u8], &'a [u8]),
    Body(&'a [u8]),
}

pub struct Connection {
    stream: UnixStream,
    deadline: Deadline,
    received: usize,
}

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

impl Connection {
    /// `UnixStream::connect` would wait for ever for a frozen server whose queue is full.
    pub fn open(path: &Path, deadline: Deadline) -> Result<Self> {
        let address = UnixAddr::new(path)?;
        let flags = SockFlag::SOCK_CLOEXEC;
        let connection = Self {
            stream: socket(AddressFamily::Unix, SockType::Stream, flags, None)?.into(),
            deadline,
            received: 0,
        };
        loop {
            let stream = &connection.stream;
            stream.set_write_timeout(Some(connection.time_left()?))?;
            match connect(stream.as_raw_fd(), &address) {
                Ok(()) => return Ok(connection),
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                Err(errno) => bail!(errno.desc()),
            }
        }
    }

    /// Sends a request that fits in one frame of each kind, and gives `take` the whole reply.
    pub fn request(
        mut self,
        headers: &[(&str, &str)],
        body: &[u8],
        mut take: impl FnMut(Part),
    ) -> Result<()> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let headers = Encoder::new().encode(headers);
        let mut request = PREFACE.to_vec();
        request.extend(frame(SETTINGS, 0, CONTROL, &[]));
        request.extend(frame(HEADERS, END_HEADERS, REQUEST, &headers));
        request.extend(frame(DATA, END_STREAM, REQUEST, body));
        self.send(&request)?;

        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(HEADER_TABLE_BYTES);
        loop {
            let frame = self.receive()?;
            match (frame.stream, frame.kind) {
                (CONTROL, SETTINGS) if !frame.has(ACK) => self.acknowledge(SETTINGS, &[]),
                (CONTROL, PING) if !frame.has(ACK) => self.acknowledge(PING, &frame.payload),
                (REQUEST, RST_STREAM) => bail!("the server cancelled the request"),
                (REQUEST, DATA) => take(Part::Body(frame.content().context(MALFORMED)?)),
                (REQUEST, HEADERS) => {
                    let block = self.header_block(&frame)?;
                    decoder
                        .decode_with_cb(&block, |name, value| take(Part::Header(&name, &value)))
                        .context(MALFORMED)?;
                }
                // After a GOAWAY, the server either still answers or closes.
                _ => {}
            }
            if frame.ends_the_reply() {
                return Ok(());
            }
        }
    }

    fn header_block(&mut self, first: &Frame) -> Result<Vec<u8>> {
        let mut block = first.content().context(MALFORMED)?.to_vec();
        let mut is_whole = first.has(END_HEADERS);
        while !is_whole {
            let next = self.receive()?;
            ensure!(
                next.kind == CONTINUATION && next.stream == REQUEST,
                MALFORMED
            );
            is_whole = next.has(END_HEADERS);
            block.extend(next.payload);
        }
        Ok(block)
    }

    fn acknowledge(&mut self, kind: u8, payload: &[u8]) {
        // A server may have answered and closed by now, and the next read tells of any other fault.
        let _ = self.send(&frame(kind, ACK, CONTROL, payload));
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        Ok(self.stream.write_all(bytes)?)
    }

    fn receive(&mut self) -> Result<Frame> {
        let is_first = self.received == 0;
        let mut head = [0; 9];
        self.fill(&mut head)?;
        let [l0, l1, l2, kind, flags, stream @ ..] = head;
        ensure!(!is_first || kind == SETTINGS, MALFORMED);
        let length = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        self.received += head.len() + length;
        ensure!(self.received <= MOST_BYTES, "the reply is too long");
        let mut payload = vec![0; length];
        self.fill(&mut payload)?;
        Ok(Frame {
            kind,
            flags,
            // The first bit is reserved.
            stream: u32::from_be_bytes(stream) & (u32::MAX >> 1),
            payload,
        })
    }

    /// `read_exact` would give each byte of a slow server the whole timeout.
    fn fill(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            self.stream.set_read_timeout(Some(self.time_left()?))?;
            match self.stream.read(buffer) {
                Ok(0) => bail!("the connection closed early"),
                Ok(length) => buffer = &mut buffer[length..],
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted | ErrorKind::WouldBlock => {}
                    _ => bail!(error),
                },
            }
        }
        Ok(())
    }

    fn time_left(&self) -> Result<Duration> {
        let left = self.deadline.remaining();
        ensure!(!left.is_zero(), TIMED_OUT);
        Ok(left)
    }
}

impl Frame {
    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn ends_the_reply(&self) -> bool {
        self.stream == REQUEST && matches!(self.kind, DATA | HEADERS) && self.has(END_STREAM)
    }

    /// The payload of DATA or HEADERS, without its padding and its priority.
    fn content(&self) -> Option<&[u8]> {
        let mut content = self.payload.as_slice();
        if self.has(PADDED) {
            let (padding, rest) = content.split_first()?;
            content = rest.get(..rest.len().checked_sub(usize::from(*padding))?)?;
        }
        if self.kind == HEADERS && self.has(PRIORITY) {
            content = content.get(5..)?;
        }
        Some(content)
    }
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let [_, length @ ..] = (payload.len() as u32).to_be_bytes();
    [&length[..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
