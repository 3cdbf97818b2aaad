//! TCP under ureq with keepalive, for which its own connector has no setting.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, ShutdownHandle,
    Transport,
};

use crate::deadline::Deadline;

type Io<T> = Result<T, ureq::Error>;

/// A quiet connection is probed after this many seconds. The probe also brings it to the notice
/// of a firewall that began to track connections later, and that drops its replies until then.
const PROBE_AFTER: u32 = 6;

/// The seconds between probes that get no answer.
const PROBE_EVERY: u32 = 2;

/// Makes connections that the kernel ends once the other side has acknowledged nothing for `silence`.
#[derive(Debug)]
pub(super) struct Tcp {
    pub silence: Duration,
}

impl Tcp {
    /// Each address gets an equal share of the time that is left.
    fn reach(&self, mut addresses: &[SocketAddr], deadline: Deadline) -> io::Result<TcpStream> {
        let mut failure = ErrorKind::AddrNotAvailable.into();
        while let Some((address, others)) = addresses.split_first() {
            let share = deadline.remaining() / addresses.len() as u32;
            if share.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            match TcpStream::connect_timeout(address, share.min(self.silence)) {
                Ok(socket) => return Ok(socket),
                Err(error) => failure = error,
            }
            addresses = others;
        }
        Err(failure)
    }

    fn keep_alive(&self, socket: &TcpStream) -> nix::Result<()> {
        setsockopt(socket, sockopt::KeepAlive, &true)?;
        setsockopt(socket, sockopt::TcpKeepIdle, &PROBE_AFTER)?;
        setsockopt(socket, sockopt::TcpKeepInterval, &PROBE_EVERY)?;
        // It covers data too, during whose retransmission the kernel sends no probes.
        let milliseconds = self.silence.as_millis() as u32;
        setsockopt(socket, sockopt::TcpUserTimeout, &milliseconds)
    }
}

impl<In: Transport> Connector<In> for Tcp {
    type Out = Either<In, Stream>;

    fn connect(&self, details: &ConnectionDetails, chained: Option<In>) -> Io<Option<Self::Out>> {
        // The tunnel through a proxy is on a connection that was made here.
        if let Some(tunnel) = chained {
            return Ok(Some(Either::A(tunnel)));
        }
        let socket = self.reach(&details.addrs, Deadline::after(*details.timeout.after))?;
        socket.set_nodelay(true)?;
        // A kernel that lacks an option, as an emulated one may, leaves us with the timeouts above TCP.
        if let Err(error) = self.keep_alive(&socket) {
            log::debug!("cannot turn TCP keepalive on: {error}");
        }
        let socket = Arc::new(socket);
        (details.register_shutdown)(Arc::downgrade(&socket) as Weak<dyn ShutdownHandle>)?;
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Either::B(Stream { socket, buffers })))
    }
}

#[derive(Debug)]
pub(super) struct Stream {
    /// Shared with the agent, which shuts it down from another thread.
    socket: Arc<TcpStream>,
    buffers: LazyBuffers,
}

impl Transport for Stream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Io<()> {
        let deadline = Deadline::after(*timeout.for_write().after);
        let mut output = self.buffers.output().get(..amount).unwrap_or_default();
        let mut socket = &*self.socket;
        while !output.is_empty() {
            let sent = within(deadline, |left| {
                socket.set_write_timeout(Some(left))?;
                socket.write(output)
            })?;
            output = output.get(sent..).unwrap_or_default();
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Io<bool> {
        let deadline = Deadline::after(*timeout.for_read().after);
        let input = self.buffers.input_append_buf();
        let mut socket = &*self.socket;
        let amount = within(deadline, |left| {
            socket.set_read_timeout(Some(left))?;
            socket.read(input)
        })?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// A connection between two requests has nothing to read: no data, no end and no error.
    fn is_open(&mut self) -> bool {
        let socket = &self.socket;
        let peeked = socket
            .set_nonblocking(true)
            .and_then(|()| socket.peek(&mut [0]));
        let is_quiet = peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        is_quiet && socket.set_nonblocking(false).is_ok()
    }
}

/// Makes a blocking `call` with the time that is left, and again if a signal interrupts it.
fn within(
    deadline: Deadline,
    mut call: impl FnMut(Duration) -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        let left = deadline.remaining();
        if left.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        match call(left) {
            // The second is how a socket says that its timeout has passed.
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            other => return other,
        }
    }
}
