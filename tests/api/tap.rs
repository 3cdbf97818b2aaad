//! Stands in front of the real API server, to count requests and to cause the faults that it won't.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use lab::{ControlPlane, wait_for};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};
use serde_json::json;

use crate::node::Node;
use crate::team::UNITS;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: String,
    pub at: Instant,
}

impl Request {
    pub fn lists_units(&self) -> bool {
        self.path.starts_with(&format!("{UNITS}?limit"))
    }

    pub fn watches(&self) -> bool {
        self.path.contains("watch=true")
    }

    pub fn watches_units(&self) -> bool {
        self.path.starts_with(&format!("{UNITS}?watch"))
    }

    pub fn writes(&self) -> bool {
        self.method != "GET"
    }

    /// Any node may come to do this, for the Units of every test that shares its cluster.
    pub fn publishes_a_count(&self) -> bool {
        self.headers.contains("application/json-patch+json")
    }
}

#[derive(Clone)]
pub enum Fault {
    /// A status line's code with any headers, and a body.
    Reply(&'static str, String),
    /// The first half of the real reply.
    CutOff,
    Silence,
    /// The real server gets the request only after this long.
    Delay(Duration),
}

type Script = Box<dyn FnMut(&mut Request) -> Option<Fault> + Send>;

pub struct Tap {
    pub url: String,
    state: Arc<State>,
}

struct State {
    script: Mutex<Script>,
    requests: Mutex<Vec<Request>>,
    bytes: AtomicUsize,
    /// The watches before this request get no more of their replies.
    frozen_below: AtomicUsize,
    upstream: u16,
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
}

impl Tap {
    pub fn new(plane: &ControlPlane) -> Self {
        let own = plane
            .ca()
            .issue_server(&plane.fresh_path("tap"), "IP:127.0.0.1");
        let chain = vec![CertificateDer::from_pem_file(&own.cert).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&own.key).unwrap();
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(plane.ca_file()).unwrap())
            .unwrap();
        #[allow(
            deprecated,
            reason = "ring is the only provider that bootunit is built with"
        )]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let state = Arc::new(State {
            script: Mutex::new(Box::new(|_| None)),
            requests: Mutex::default(),
            bytes: AtomicUsize::new(0),
            frozen_below: AtomicUsize::new(0),
            upstream: plane.port(),
            server: Arc::new(
                ServerConfig::builder_with_provider(ring.clone())
                    .with_safe_default_protocol_versions()
                    .unwrap()
                    .with_no_client_auth()
                    .with_single_cert(chain, key)
                    .unwrap(),
            ),
            client: Arc::new(
                ClientConfig::builder_with_provider(ring)
                    .with_safe_default_protocol_versions()
                    .unwrap()
                    .with_root_certificates(roots)
                    .with_no_client_auth(),
            ),
        });
        let serving = state.clone();
        let port = listen(plane, move |socket| serving.serve(socket));
        Self {
            url: format!("https://127.0.0.1:{port}"),
            state,
        }
    }

    /// A tap that `node` uses as its server.
    pub fn before(node: &Node) -> Self {
        let tap = Self::new(node.team.plane);
        node.configure(json!({"server": tap.url}));
        tap
    }

    /// Has `script` see each request, and change it or answer it with a fault.
    pub fn script(&self, script: impl FnMut(&mut Request) -> Option<Fault> + Send + 'static) {
        *self.state.script.lock().unwrap() = Box::new(script);
    }

    /// Answers the next request that `chosen` picks with `fault`.
    pub fn once(&self, chosen: fn(&Request) -> bool, fault: Fault) {
        let mut fault = Some(fault);
        self.script(move |request| fault.take_if(|_| chosen(request)));
    }

    /// Leaves the watches that are open now open, and silent for good. Other requests are answered,
    /// since only chance decides whether one is under way.
    pub fn freeze_watches(&self) {
        self.state.frozen_below.store(self.count(|_| true), SeqCst);
    }

    pub fn requests(&self, chosen: fn(&Request) -> bool) -> Vec<Request> {
        self.state
            .requests
            .lock()
            .unwrap()
            .iter()
            .filter(|it| chosen(it))
            .cloned()
            .collect()
    }

    pub fn count(&self, chosen: fn(&Request) -> bool) -> usize {
        self.requests(chosen).len()
    }

    #[track_caller]
    pub fn await_more(&self, more: usize, chosen: fn(&Request) -> bool) {
        let wanted = self.count(chosen) + more;
        wait_for("more requests", || self.count(chosen) >= wanted);
    }

    /// What the real server has sent.
    pub fn bytes(&self) -> usize {
        self.state.bytes.load(SeqCst)
    }
}

impl State {
    /// One request for each connection.
    fn serve(&self, socket: TcpStream) -> io::Result<()> {
        let connection = ServerConnection::new(self.server.clone()).unwrap();
        let mut node = BufReader::new(StreamOwned::new(connection, socket));
        let (mut request, body) = read_request(&mut node)?;
        let mut node = node.into_inner();
        let fault = self.script.lock().unwrap()(&mut request);
        let number = {
            let mut requests = self.requests.lock().unwrap();
            requests.push(request.clone());
            requests.len() - 1
        };
        if let Some(Fault::Delay(span)) = fault {
            thread::sleep(span);
        }
        match fault {
            Some(Fault::Reply(head, body)) => {
                let length = body.len();
                write!(
                    node,
                    "HTTP/1.1 {head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
                )
            }
            Some(Fault::Silence) => io::copy(&mut node, &mut io::sink()).map(drop),
            Some(Fault::CutOff) => {
                let mut reply = Vec::new();
                let _ = self.forward(&request, &body)?.read_to_end(&mut reply);
                let body = reply
                    .windows(4)
                    .position(|it| it == b"\r\n\r\n")
                    .unwrap_or_default();
                node.write_all(&reply[..body.midpoint(reply.len())])
            }
            None | Some(Fault::Delay(_)) => {
                let mut server = self.forward(&request, &body)?;
                let mut buffer = [0; 16 << 10];
                while let Ok(amount @ 1..) = server.read(&mut buffer) {
                    if request.watches() && number < self.frozen_below.load(SeqCst) {
                        return io::copy(&mut node, &mut io::sink()).map(drop);
                    }
                    self.bytes.fetch_add(amount, SeqCst);
                    node.write_all(&buffer[..amount])?;
                }
                Ok(())
            }
        }
    }

    fn forward(&self, request: &Request, body: &[u8]) -> io::Result<impl Read> {
        let connection =
            ClientConnection::new(self.client.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        let mut server = StreamOwned::new(
            connection,
            TcpStream::connect(("127.0.0.1", self.upstream))?,
        );
        let Request {
            method,
            path,
            headers,
            ..
        } = request;
        let head = format!("{method} {path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n");
        server.write_all(&[head.as_bytes(), body].concat())?;
        Ok(server)
    }
}

pub fn read_request(from: &mut impl BufRead) -> io::Result<(Request, Vec<u8>)> {
    let mut lines = from.lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let headers: Vec<_> = lines
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = headers
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    from.read_exact(&mut body)?;
    let mut words = first.split(' ').map(str::to_owned);
    let (method, path) = words
        .next()
        .zip(words.next())
        .ok_or(io::ErrorKind::InvalidData)?;
    let headers = headers.iter().map(|line| format!("{line}\r\n")).collect();
    Ok((
        Request {
            method,
            path,
            headers,
            at: Instant::now(),
        },
        body,
    ))
}

/// Serves each connection to a new port of `plane`'s loopback on a thread of its own.
pub fn listen(
    plane: &ControlPlane,
    serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> u16 {
    plane.enter(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let serve = Arc::new(serve);
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let serve = serve.clone();
                thread::spawn(move || socket.set_nodelay(true).and_then(|()| serve(socket)));
            }
        });
        port
    })
}
