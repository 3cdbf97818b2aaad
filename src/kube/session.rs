//! HTTP to one server as one credential: a single request, on a connection that is alive.

use std::{io::Read, time::Duration};

use ureq::http::{Method, Request, Uri};
use ureq::unversioned::transport::{ConnectProxyConnector, Connector};
use ureq::{Agent, BodyReader, Proxy, ProxyProtocol, config::Config};

use super::resolve::{Addresses, bare_host};
use super::{Credential, Error, Kind, Result, Tls, error::Status};
use crate::{config::parse_server, deadline::Deadline};

/// One TLS record. ureq's default is eight times this, twice over for each connection.
const BUFFER: usize = 16 << 10;

/// A connection that has said nothing for this long is taken for dead.
pub(super) const SILENCE: Duration = Duration::from_secs(16);

/// A connection is used again only within a burst of requests. It may have died since, behind a
/// balancer that goes on acknowledging, and a write can't tell that from a slow server.
const LONGEST_IDLE: Duration = Duration::from_secs(2);

/// Where the API server is.
#[derive(Clone)]
pub(super) struct Server {
    /// Has no trailing slash, and may have a path, as Rancher's have.
    pub url: String,
    /// The name that its certificate must have.
    pub tls_name: String,
    pub(super) proxy: Option<Proxy>,
}

impl Server {
    /// Takes a URL, or `host:port` as `kubeadm join` prints it.
    pub fn new(address: &str, tls_name: Option<&str>, proxy: Option<&str>) -> Result<Self> {
        let url = parse_server(address).map_err(|why| Error::config(why.to_string()))?;
        let uri: Uri = url.parse().unwrap_or_default();
        let host = bare_host(&uri).unwrap_or_default();
        let is_http = |proxy: &Proxy| proxy.protocol() == ProxyProtocol::Http;
        let not_http = || Error::config("the proxy is not of the form http://host:port");
        let proxy = proxy.map(|url| Proxy::new(url).ok().filter(is_http).ok_or_else(not_http));
        Ok(Self {
            tls_name: tls_name.unwrap_or(host).to_owned(),
            url,
            proxy: proxy.transpose()?,
        })
    }
}

pub(super) struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    /// The content type and the content.
    pub body: Option<(&'static str, String)>,
    /// The form that the reply is to have.
    pub accept: &'static str,
    /// The reply may go on past the deadline, for as long as it is never silent.
    pub is_stream: bool,
}

impl<'a> Call<'a> {
    pub fn get(path: &'a str) -> Self {
        Self {
            method: Method::GET,
            path,
            body: None,
            accept: "application/json",
            is_stream: false,
        }
    }

    pub fn new(method: Method, path: &'a str, kind: &'static str, body: &impl ToString) -> Self {
        let body = Some((kind, body.to_string()));
        Self {
            method,
            body,
            ..Self::get(path)
        }
    }
}

#[derive(Clone)]
pub(super) struct Session {
    server: Server,
    pub credential: Credential,
    tls: Tls,
    agent: Agent,
}

impl Session {
    pub fn new(server: Server, tls: Tls, credential: Credential) -> Self {
        let config = Config::builder()
            // Set even when it is none: ureq would take one from the environment.
            .proxy(server.proxy.clone())
            .http_status_as_error(false)
            .max_redirects(0)
            .no_delay(true)
            .max_idle_age(LONGEST_IDLE)
            .input_buffer_size(BUFFER)
            .output_buffer_size(BUFFER)
            .user_agent(concat!("bootunit/", env!("CARGO_PKG_VERSION")))
            .build();
        #[cfg(target_os = "linux")]
        let tcp = super::tcp::Tcp { silence: SILENCE };
        #[cfg(not(target_os = "linux"))]
        let tcp = ureq::unversioned::transport::TcpConnector::default();
        let connector = ().chain(ConnectProxyConnector::default()).chain(tcp).chain(tls.clone());
        let agent = Agent::with_parts(config, connector, Addresses);
        Self {
            server,
            credential,
            tls,
            agent,
        }
    }

    /// The same, with connections of its own.
    pub fn detached(&self) -> Self {
        let copy = self.clone();
        Self::new(copy.server, copy.tls, copy.credential)
    }

    pub fn hang_up(&self) {
        self.agent.clone().shutdown();
    }

    /// Returns the body of a successful reply.
    pub fn send(&self, call: &Call, deadline: Deadline) -> Result<BodyReader<'static>> {
        // A write may have happened, and one that is made again adds to a slow server's queue.
        if call.method != Method::GET {
            return self.send_once(call, deadline, None);
        }
        match self.send_once(call, deadline, Some(SILENCE)) {
            // This is on a new connection, so more silence means a slow server.
            Err(error) if error.kind == Kind::Silent && !call.is_stream && !deadline.expired() => {
                self.send_once(call, deadline, None)
            }
            reply => reply,
        }
    }

    fn send_once(
        &self,
        call: &Call,
        deadline: Deadline,
        silence: Option<Duration>,
    ) -> Result<BodyReader<'static>> {
        let server = &self.server.url;
        if deadline.expired() {
            return Err(Error::silent(server));
        }
        let url = format!("{server}{}", call.path);
        let mut request = Request::builder().method(&call.method).uri(url);
        request = request.header("accept", call.accept);
        for (name, value) in &self.credential.headers {
            request = request.header(*name, value);
        }
        let overall = (!call.is_stream).then(|| deadline.remaining());
        let reply = match &call.body {
            Some((kind, body)) => {
                let request = request.header("content-type", *kind);
                self.run(request.body(body.as_bytes()), overall, silence)
            }
            None => self.run(request.body(()), overall, silence),
        };
        let reply = reply.map_err(|error| Error::transport(server, error))?;
        let (head, body) = reply.into_parts();
        if head.status.is_success() {
            return Ok(body.into_reader());
        }
        let mut text = Vec::new();
        // The status is the answer even if its explanation is cut off.
        let _ = body.into_reader().take(64 << 10).read_to_end(&mut text);
        let pause = head.headers.get("retry-after");
        let pause = pause.and_then(|value| value.to_str().ok()?.parse().ok());
        let status = Status::of_reply(head.status.as_u16(), &text);
        let error = Error::status(status, pause, call.path, &self.credential.name);
        if error.kind == Kind::Unauthorized {
            return Err(error.with_fix(self.credential.fix));
        }
        Err(error)
    }

    fn run(
        &self,
        request: ureq::http::Result<Request<impl ureq::AsSendBody>>,
        overall: Option<Duration>,
        silence: Option<Duration>,
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let request = self
            .agent
            .configure_request(request?)
            .timeout_global(overall)
            .timeout_resolve(silence)
            .timeout_connect(silence)
            .timeout_per_read(silence);
        self.agent.run(request.build())
    }
}

#[cfg(test)]
mod tests {
    use super::Server;

    #[test]
    fn a_server_is_taken_as_people_write_it() {
        for (given, url, name) in [
            ("192.0.2.1:6443", "https://192.0.2.1:6443", "192.0.2.1"),
            ("https://[::1]:6443/", "https://[::1]:6443", "::1"),
            (
                "https://a.example/k8s/clusters/c1",
                "https://a.example/k8s/clusters/c1",
                "a.example",
            ),
        ] {
            let server = Server::new(given, None, None).unwrap();
            assert_eq!((server.url.as_str(), server.tls_name.as_str()), (url, name));
        }
    }

    #[test]
    fn plain_http_and_other_proxies_are_refused() {
        for given in ["http://a.example", "", "https://", "https://a b"] {
            assert!(Server::new(given, None, None).is_err(), "{given}");
        }
        assert!(Server::new("a.example", None, Some("socks5://b.example")).is_err());
    }
}
