//! A TCP relay between nodes and the API server. It counts their bytes and connections, and can cut them off or freeze them.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

#[derive(Default)]
struct Shared {
    bytes: AtomicU64,
    connections: Mutex<Vec<Instant>>,
    closed: AtomicBool,
    cut: AtomicBool,
    /// How often the open connections have been frozen.
    freezes: AtomicU64,
}

/// It is made and dropped inside the server's network.
pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("the loopback has a port");
        let relay = Self {
            address: listener.local_addr().expect("it is bound"),
            shared: Arc::default(),
        };
        // std's backlog of 128 would drop a burst, and so spread it in the nodes' stead.
        let backlog = nix::sys::socket::Backlog::MAXCONN;
        nix::sys::socket::listen(&listener, backlog).expect("it listens already");
        let shared = relay.shared.clone();
        thread::spawn(move || {
            let open = listener
                .incoming()
                .take_while(|_| !shared.closed.load(Relaxed));
            for node in open {
                let node = node.expect("the relay has room for another connection");
                shared.connections.lock().unwrap().push(Instant::now());
                let shared = shared.clone();
                small_thread(move || join(node, server_port, shared));
            }
        });
        relay
    }

    /// While it is cut, a connection ends as soon as either side sends anything.
    pub fn cut(&self, is_cut: bool) {
        self.shared.cut.store(is_cut, Relaxed);
    }

    /// Acts as a balancer whose far side has died: the connections that are open now stay open and
    /// acknowledge all that they get, and pass nothing on. New ones work.
    pub fn freeze(&self) {
        self.shared.freezes.fetch_add(1, Relaxed);
    }

    pub fn is_cut(&self) -> bool {
        self.shared.cut.load(Relaxed)
    }

    /// The bytes in both directions since the last call, and when each connection was made.
    pub fn take(&self) -> (u64, Vec<Instant>) {
        let connections = std::mem::take(&mut *self.shared.connections.lock().unwrap());
        (self.shared.bytes.swap(0, Relaxed), connections)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.closed.store(true, Relaxed);
        TcpStream::connect(self.address).ok();
    }
}

/// While the server is down, the node's connection is closed at once.
fn join(node: TcpStream, server_port: u16, shared: Arc<Shared>) {
    let freezes = shared.freezes.load(Relaxed);
    if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
        let ends = Arc::new((node, server, shared));
        let back = ends.clone();
        small_thread(move || copy(&back.1, &back.0, &back.2, freezes));
        copy(&ends.0, &ends.1, &ends.2, freezes);
    }
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, shared: &Shared, freezes: u64) {
    let is_frozen = || shared.freezes.load(Relaxed) != freezes;
    to.set_nodelay(true).ok();
    let mut buffer = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_frozen() {
            continue;
        }
        shared.bytes.fetch_add(length as u64, Relaxed);
        if shared.cut.load(Relaxed) || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if !is_frozen() {
        to.shutdown(Shutdown::Both).ok();
    }
}

fn small_thread(work: impl FnOnce() + Send + 'static) {
    let spawned = thread::Builder::new().stack_size(128 << 10).spawn(work);
    spawned.expect("the relay has room for another thread");
}
