//! Asks whether a server answers at all: the API server on a new connection, or a probe's.

use super::resolve::Addresses;
use super::{Client, Kind, Tls};
use crate::config::Settings;
use crate::deadline::Deadline;
use serde::de::IgnoredAny;
use std::time::Duration;
use ureq::http::{HeaderName, HeaderValue};
use ureq::unversioned::transport::{Connector, TcpConnector};

/// Whether the API server answers with any status, after a name lookup and a TLS handshake.
pub fn answers_anew(settings: &Settings, deadline: Deadline) -> bool {
    let client = Client::for_node(settings, deadline);
    let reply = client.and_then(|client| client.get::<IgnoredAny>("/version", deadline));
    let Err(error) = reply else { return true };
    log::debug!("asking the API server on a new connection: {error}");
    let silence = [
        Kind::Config,
        Kind::Unreachable,
        Kind::Silent,
        Kind::Untrusted,
        Kind::Clock,
    ];
    !silence.contains(&error.kind)
}

/// The status of a GET. Like kubelet's probes, it verifies no certificate. It follows no redirect.
pub fn status_of(
    url: &str,
    headers: &[(HeaderName, HeaderValue)],
    timeout: Duration,
) -> anyhow::Result<u16> {
    let config = ureq::config::Config::builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_global(Some(timeout));
    let connector = ().chain(TcpConnector::default());
    let connector = connector.chain(Tls::unverified("127.0.0.1")?);
    let mut request = ureq::Agent::with_parts(config.build(), connector, Addresses).get(url);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    Ok(request.call()?.status().as_u16())
}
