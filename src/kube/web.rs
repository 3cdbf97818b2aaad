//! Gets a file from any web server. It shares the API client's TLS and name lookup, and none of
//! its credentials.

use super::resolve::{Addresses, bare_host};
use super::tls::Tls;
use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use std::net::IpAddr;
use std::time::Duration;
use ureq::http::{Response, Uri};
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, TcpConnector};
use ureq::{Agent, Body, Proxy, ProxyProtocol, config::Config};

const MAX_REDIRECTS: usize = 10;

/// The body of a successful reply. No step may be silent for longer than `patience`.
///
/// It follows redirects itself, because the proxy and the server's name are chosen for each.
pub fn get(
    url: &str,
    patience: Duration,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Body> {
    let mut uri: Uri = url.parse()?;
    for _ in 0..=MAX_REDIRECTS {
        let reply = request(&uri, patience, proxy_for(&uri, &variable)?)?;
        let status = reply.status();
        let location = reply.headers().get("location");
        match location.filter(|_| status.is_redirection()) {
            Some(to) => {
                uri = follow(&uri, to.to_str()?).context("it redirects to no web address")?
            }
            None if status == 200 => return Ok(reply.into_body()),
            None => bail!("the server answered {status}"),
        }
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

fn request(uri: &Uri, patience: Duration, proxy: Option<Proxy>) -> Result<Response<Body>> {
    let host = bare_host(uri).unwrap_or_default();
    let patience = Some(patience);
    let config = Config::builder()
        .proxy(proxy)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(patience)
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        .timeout_per_read(patience)
        .timeout_per_write(patience)
        .user_agent(concat!("bootunit/", env!("CARGO_PKG_VERSION")))
        .build();
    let tcp = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default());
    let agent = match uri.scheme_str() {
        Some("https") => Agent::with_parts(config, tcp.chain(Tls::public(host)?), Addresses),
        _ => Agent::with_parts(config, tcp, Addresses),
    };
    agent
        .get(uri)
        .call()
        .map_err(|error| anyhow!("{host}: {error}"))
}

pub(super) fn follow(from: &Uri, location: &str) -> Option<Uri> {
    let scheme = from.scheme_str()?;
    let authority = from.authority()?;
    let (dir, _) = from.path().rsplit_once('/')?;
    let has_scheme = location.split(['/', '?']).next()?.ends_with(':');
    let to: Uri = match location {
        _ if has_scheme => location.parse(),
        _ if location.starts_with("//") => format!("{scheme}:{location}").parse(),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}").parse(),
        _ if location.starts_with('?') => {
            format!("{scheme}://{authority}{}{location}", from.path()).parse()
        }
        _ => format!("{scheme}://{authority}{dir}/{location}").parse(),
    }
    .ok()?;
    matches!(to.scheme_str(), Some("http" | "https")).then_some(to)
}

/// As curl chooses it. ureq's own choice ignores the scheme, and knows no CIDR in `NO_PROXY`.
pub(super) fn proxy_url(uri: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_uppercase()].into_iter();
        spellings
            .filter_map(|it| variable(&it))
            .find(|it| !it.is_empty())
    };
    let host = bare_host(uri).unwrap_or_default().to_lowercase();
    let exempts = |entry: &str| match (entry.parse::<IpNet>(), host.parse::<IpAddr>()) {
        (Ok(network), Ok(address)) => network.contains(&address),
        _ => {
            let domain = entry.trim_start_matches(['*', '.']).to_lowercase();
            entry == "*" || format!(".{host}").ends_with(&format!(".{domain}"))
        }
    };
    let name = format!("{}_proxy", uri.scheme_str().unwrap_or_default());
    let exempt = variable("no_proxy").unwrap_or_default();
    let url = variable(&name).or_else(|| variable("all_proxy"));
    url.filter(|_| !exempt.split([',', ' ']).any(exempts))
}

fn proxy_for(uri: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let Some(url) = proxy_url(uri, variable) else {
        return Ok(None);
    };
    let name = format!("{}_proxy", uri.scheme_str().unwrap_or_default());
    let proxy = Proxy::new(&url).ok();
    let proxy = proxy.filter(|proxy| proxy.protocol() == ProxyProtocol::Http);
    ensure!(
        proxy.is_some(),
        "{name} is not of the form http://host:port"
    );
    Ok(proxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_chosen_by_the_scheme_unless_the_host_is_exempt() {
        let variables = [
            ("HTTPS_PROXY", "secure:1"),
            ("all_proxy", "http://other:1"),
            ("NO_PROXY", "10.0.0.0/8, .svc,corp.invalid,"),
        ];
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        for (url, want) in [
            ("https://a.invalid", Some("secure")),
            ("http://notcorp.invalid", Some("other")),
            ("https://10.1.2.3:8443", None),
            ("https://a.b.svc", None),
            ("https://files.CORP.invalid", None),
        ] {
            let proxy = proxy_for(&url.parse().unwrap(), variable).unwrap();
            assert_eq!(proxy.as_ref().map(Proxy::host), want, "{url}");
        }
    }

    #[test]
    fn a_redirect_takes_the_password_only_to_the_same_server() {
        let from = "https://u:p@a/b/c?d".parse().unwrap();
        for (location, want) in [
            ("http://x/y?z=http://w", Some("http://x/y?z=http://w")),
            ("//x/y", Some("https://x/y")),
            ("/y", Some("https://u:p@a/y")),
            ("y?z=http://w", Some("https://u:p@a/b/y?z=http://w")),
            ("?z", Some("https://u:p@a/b/c?z")),
            ("ftp://x/y", None),
        ] {
            let to = follow(&from, location).map(|it| it.to_string());
            assert_eq!(to.as_deref(), want);
        }
    }
}
