//! A D-Bus connection on which every wait has a deadline. `rustbus` does the wire format.

use crate::deadline::Deadline;
use crate::host::command::wait_for_input;
use rustbus::message_builder::MarshalledMessage;
use rustbus::params::{Base, Container, Param};
use rustbus::wire::marshal::marshal;
use rustbus::wire::unmarshal;
use rustbus::{MessageBuilder, MessageType};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub type Message = MarshalledMessage;

/// A method's results as a JSON array, in which a struct is an array too.
pub type Reply = Result<Value, Fault>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// The last part of the error's name, such as `NoSuchUnit`.
    pub name: String,
    pub message: String,
}

pub struct Bus {
    stream: UnixStream,
    received: Vec<u8>,
    /// How much of `received` has been taken.
    taken: usize,
    serial: u32,
}

pub fn method(destination: &str, path: &str, interface: &str, member: &str) -> Message {
    let call = MessageBuilder::new().call(member).at(destination);
    call.on(path).with_interface(interface).build()
}

impl Bus {
    pub fn connect(socket: &Path, deadline: Deadline) -> io::Result<Self> {
        let mut bus = Self {
            stream: UnixStream::connect(socket)?,
            received: Vec::new(),
            taken: 0,
            serial: 0,
        };
        let uid = nix::unistd::geteuid().to_string();
        let uid: String = uid.bytes().map(|digit| format!("{digit:02x}")).collect();
        let greeting = format!("\0AUTH EXTERNAL {uid}\r\nBEGIN\r\n");
        // No call goes with this: systemd 247 would leave it unread until the next one came.
        bus.send(greeting.as_bytes(), deadline)?;
        loop {
            bus.fill(deadline)?;
            if let Some(end) = bus.received.iter().position(|byte| *byte == b'\n') {
                bus.taken = end + 1;
                let accepted = bus.received.starts_with(b"OK ").then_some(bus);
                return accepted.ok_or(ErrorKind::PermissionDenied.into());
            }
        }
    }

    /// Sends `calls` in one write, and returns their replies. Signals go to `hear` meanwhile.
    pub fn call(
        &mut self,
        calls: &[Message],
        deadline: Deadline,
        mut hear: impl FnMut(Message),
    ) -> io::Result<Vec<Reply>> {
        let first = self.serial + 1;
        let mut bytes = Vec::new();
        for call in calls {
            let mut header = Vec::new();
            self.serial += 1;
            marshal(call, self.serial, &mut header).map_err(io::Error::other)?;
            bytes.extend(header.iter().chain(call.get_buf()));
        }
        self.send(&bytes, deadline)?;
        let mut replies = BTreeMap::new();
        while replies.len() < calls.len() {
            let message = self.receive(deadline)?;
            match message.dynheader.response_serial {
                Some(serial) if serial >= first => drop(replies.insert(serial, reply(&message))),
                _ => hear(message),
            }
        }
        Ok(replies.into_values().collect())
    }

    /// The next message. The error is `TimedOut` if none has come by the deadline.
    pub fn receive(&mut self, deadline: Deadline) -> io::Result<Message> {
        loop {
            let rest = self.received.get(self.taken..).unwrap_or_default();
            if let Some(bytes) = length(rest).and_then(|length| rest.get(..length)) {
                self.taken += bytes.len();
                return parse(bytes).map_err(io::Error::other);
            }
            self.fill(deadline)?;
        }
    }

    fn send(&mut self, bytes: &[u8], deadline: Deadline) -> io::Result<()> {
        let timeout = deadline.remaining().max(Duration::from_millis(1));
        self.stream.set_write_timeout(Some(timeout))?;
        self.stream.write_all(bytes)
    }

    fn fill(&mut self, deadline: Deadline) -> io::Result<()> {
        self.received.drain(..std::mem::take(&mut self.taken));
        if !wait_for_input(&[self.as_fd()], deadline) {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut buffer = [0; 16 << 10];
        let length = self.stream.read(&mut buffer)?;
        if length == 0 {
            return Err(ErrorKind::ConnectionReset.into());
        }
        self.received.extend(buffer.iter().take(length));
        Ok(())
    }
}

impl AsFd for Bus {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// The length of the message that `bytes` begins with, once its fixed header is there.
fn length(bytes: &[u8]) -> Option<usize> {
    let (used, header) = unmarshal::unmarshal_header(bytes, 0).ok()?;
    let (_, fields) = rustbus::wire::util::parse_u32(bytes.get(used..)?, header.byteorder).ok()?;
    Some((used + 4 + fields as usize).next_multiple_of(8) + header.body_len as usize)
}

fn parse(bytes: &[u8]) -> Result<Message, rustbus::wire::errors::UnmarshalError> {
    let (fixed, header) = unmarshal::unmarshal_header(bytes, 0)?;
    let (used, fields) = unmarshal::unmarshal_dynamic_header(&header, bytes, fixed)?;
    Ok(unmarshal::unmarshal_next_message(&header, fields, bytes, fixed + used)?.1)
}

fn reply(message: &Message) -> Reply {
    let body = body(message);
    let name = message.dynheader.error_name.as_deref().unwrap_or_default();
    match message.typ {
        MessageType::Error => Err(Fault {
            name: name.rsplit('.').next().unwrap_or(name).to_owned(),
            message: body[0].as_str().unwrap_or(name).to_owned(),
        }),
        _ => Ok(body),
    }
}

/// A message's arguments, as in a [`Reply`].
pub fn body(message: &Message) -> Value {
    let mut parser = message.body.parser();
    std::iter::from_fn(|| parser.get_param().ok().map(|param| json(&param))).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn number(value: &Value) -> u32 {
    value.as_u64().unwrap_or_default() as u32
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Only the types that bootunit reads. Any other is null.
fn json(param: &Param) -> Value {
    match param {
        Param::Base(Base::String(text) | Base::ObjectPath(text)) => text.as_str().into(),
        Param::Base(Base::Int32(number)) => (*number).into(),
        Param::Base(Base::Uint32(number)) => (*number).into(),
        Param::Base(Base::Uint64(number)) => (*number).into(),
        Param::Container(Container::Array(array)) => array.values.iter().map(json).collect(),
        Param::Container(Container::Struct(fields)) => fields.iter().map(json).collect(),
        Param::Container(Container::Variant(variant)) => json(&variant.value),
        _ => Value::Null,
    }
}
