//! A web server on loopback whose every byte a test decides, for the replies that a real one won't give.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Run;

pub struct Web {
    /// `127.0.0.1:PORT`
    pub address: String,
    targets: Arc<Mutex<Vec<String>>>,
}

impl Web {
    /// Calls `reply` with each request's target, in a thread of its own.
    pub fn start(
        listener: TcpListener,
        reply: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let address = listener.local_addr().expect("it is bound").to_string();
        let targets = Arc::<Mutex<Vec<String>>>::default();
        let reply = Arc::new(reply);
        let seen = targets.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
                let target = head.split(' ').nth(1).unwrap_or_default().to_owned();
                seen.lock().expect("no panic").push(target.clone());
                let reply = reply.clone();
                thread::spawn(move || reply(&target, &mut stream));
            }
        });
        Self { address, targets }
    }

    /// A listener in the caller's own network.
    pub fn listener() -> TcpListener {
        TcpListener::bind("127.0.0.1:0").expect("loopback has a free port")
    }

    /// Answers every request with `body`.
    pub fn serving(listener: TcpListener, body: Vec<u8>) -> Self {
        Self::start(listener, move |_, stream| {
            Self::send(stream, "200 OK", &body)
        })
    }

    /// A proxy that answers each `CONNECT` with a connection to `address`, in the caller's network.
    pub fn tunnel(listener: TcpListener, address: &str) -> Self {
        let address = address.to_owned();
        Self::start(listener, move |_, client| {
            let mut server = TcpStream::connect(&address)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let mut from = client.try_clone()?;
            let mut to = server.try_clone()?;
            thread::spawn(move || {
                // A server may take one connection at a time, so it has to see each one end.
                let _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Write)
            });
            io::copy(&mut server, client)?;
            client.shutdown(Shutdown::Write)
        })
    }

    /// Writes a whole reply. `status` may have headers after it.
    pub fn send(stream: &mut TcpStream, status: &str, body: &[u8]) -> io::Result<()> {
        write!(
            stream,
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )?;
        stream.write_all(body)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// The target of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.targets.lock().expect("no panic").clone()
    }
}

/// As `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    Command::new("sha256sum").run_with(bytes).ok()[..64].to_owned()
}
