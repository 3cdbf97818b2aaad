//! The GET of a probe, made as kubelet makes it for a Pod.

use super::resolve::Addresses;
use super::{Tls, web};
use crate::deadline::Deadline;
use anyhow::{Context, Result, bail};
use std::time::Duration;
use ureq::http::header::{HOST, LOCATION};
use ureq::http::{HeaderName, HeaderValue, Response, Uri};
use ureq::unversioned::transport::{Connector, TcpConnector};
use ureq::{Agent, Body, config::Config};

const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];
const MOST_REQUESTS: usize = 10;

type Header = (HeaderName, HeaderValue);

/// The status at the end of `url`'s redirects. One to another host is not followed, and is itself
/// the end. No certificate is verified.
pub fn status_of(url: &str, headers: &[Header], timeout: Duration) -> Result<u16> {
    let deadline = Deadline::after(timeout);
    let mut uri: Uri = url.parse()?;
    let mut headers = headers.to_vec();
    for _ in 0..MOST_REQUESTS {
        let reply = get(&uri, &headers, deadline)?;
        let status = reply.status().as_u16();
        let location = reply.headers().get(LOCATION);
        let Some(location) = location.filter(|_| REDIRECTS.contains(&status)) else {
            return Ok(status);
        };
        let location = location.to_str()?;
        let next = web::follow(&uri, location).context("it redirects to no web address")?;
        if next.host() != uri.host() {
            return Ok(status);
        }
        // The probe's own `Host` lasts only through relative redirects.
        if location.parse().is_ok_and(|it: Uri| it.scheme().is_some()) {
            headers.retain(|(name, _)| name != HOST);
        }
        uri = next;
    }
    bail!("it was still redirecting after {MOST_REQUESTS} requests")
}

fn get(uri: &Uri, headers: &[Header], deadline: Deadline) -> Result<Response<Body>> {
    let config = Config::builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_global(Some(deadline.remaining()));
    let connector = ().chain(TcpConnector::default());
    let connector = connector.chain(Tls::unverified("127.0.0.1")?);
    let mut request = Agent::with_parts(config.build(), connector, Addresses).get(uri);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    Ok(request.call()?)
}
