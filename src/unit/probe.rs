//! A Unit's `startupProbe`, which has the fields and the defaults of a Pod's.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;
use ureq::http::{HeaderName, HeaderValue, uri::PathAndQuery};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Probe {
    pub handler: Handler,
    pub initial_delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    pub failure_threshold: u32,
}

/// The host is always 127.0.0.1.
#[derive(Clone, Debug)]
pub enum Handler {
    Exec(Command),
    HttpGet(HttpGet),
    TcpSocket(u16),
}

/// A program and its arguments, which no shell reads.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Command {
    pub program: String,
    pub arguments: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct HttpGet {
    pub url: String,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a probe")]
struct Written {
    exec: Option<Exec>,
    http_get: Option<WrittenGet>,
    tcp_socket: Option<TcpSocket>,
    initial_delay_seconds: Option<u32>,
    period_seconds: Option<NonZeroU32>,
    timeout_seconds: Option<NonZeroU32>,
    success_threshold: Option<u32>,
    failure_threshold: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a command")]
struct Exec {
    command: Command,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a port")]
struct TcpSocket {
    port: NonZeroU16,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a port and a path")]
struct WrittenGet {
    port: NonZeroU16,
    path: Option<String>,
    scheme: Option<Scheme>,
    http_headers: Option<Vec<Header>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Scheme {
    Http,
    Https,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a name and a value")]
struct Header {
    name: String,
    value: String,
}

impl TryFrom<Written> for Probe {
    type Error = anyhow::Error;

    fn try_from(probe: Written) -> Result<Self> {
        let handler = match (probe.exec, probe.http_get, probe.tcp_socket) {
            (Some(exec), None, None) => Handler::Exec(exec.command),
            (None, Some(get), None) => Handler::HttpGet(get.parse()?),
            (None, None, Some(socket)) => Handler::TcpSocket(socket.port.get()),
            _ => bail!("needs exactly one of exec, httpGet and tcpSocket"),
        };
        let passes_once = probe.success_threshold.is_none_or(|count| count == 1);
        ensure!(
            passes_once,
            "successThreshold: must be 1, as in a Pod's startup probe"
        );
        let seconds = |count: u32| Duration::from_secs(count.into());
        Ok(Self {
            handler,
            initial_delay: seconds(probe.initial_delay_seconds.unwrap_or(0)),
            period: seconds(probe.period_seconds.map_or(10, NonZeroU32::get)),
            timeout: seconds(probe.timeout_seconds.map_or(1, NonZeroU32::get)),
            failure_threshold: probe.failure_threshold.map_or(3, NonZeroU32::get),
        })
    }
}

impl WrittenGet {
    fn parse(self) -> Result<HttpGet> {
        let scheme = match self.scheme {
            Some(Scheme::Https) => "https",
            Some(Scheme::Http) | None => "http",
        };
        let path = self.path.unwrap_or_default();
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(&path));
        let is_path = path.parse::<PathAndQuery>().is_ok();
        ensure!(is_path, "httpGet.path: {path:?} is no path of a URL");
        let mut headers = Vec::new();
        for Header { name, value } in self.http_headers.unwrap_or_default() {
            match (name.parse(), value.parse()) {
                (Ok(name), Ok(value)) => headers.push((name, value)),
                _ => bail!("httpGet.httpHeaders: {name:?}: {value:?} is no HTTP header"),
            }
        }
        let url = format!("{scheme}://127.0.0.1:{}{path}", self.port);
        Ok(HttpGet { url, headers })
    }
}

impl TryFrom<Vec<String>> for Command {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.split_first() {
            Some((program, arguments)) if !program.is_empty() => Ok(Self {
                program: program.clone(),
                arguments: arguments.to_vec(),
            }),
            _ => Err("needs a program, as in [sshd, -t]"),
        }
    }
}
