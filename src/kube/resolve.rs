//! Turns the API server's name into addresses, whatever the node's glibc and NSS modules are.

use std::net::{IpAddr, SocketAddr};

use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::{config::Config, http::Uri, unversioned::transport::NextTimeout};

use crate::deadline::Deadline;

/// The host, without the brackets of an IPv6 address.
pub(super) fn bare_host(uri: &Uri) -> Option<&str> {
    let host = uri.host()?.trim_matches(['[', ']']);
    (!host.is_empty()).then_some(host)
}

/// Takes an address as it is. A name goes to `/etc/hosts` and DNS, and then to the machine's modules.
#[derive(Debug)]
pub(super) struct Addresses;

impl Resolver for Addresses {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let host = bare_host(uri).ok_or(ureq::Error::HostNotFound)?;
        let deadline = Deadline::after(*timeout.after);
        // ureq's own resolver starts a thread for each request, even for an address.
        let found = match host.parse() {
            Ok(address) => vec![address],
            Err(_) => match DefaultResolver::default().resolve(uri, config, timeout) {
                Ok(addresses) => return Ok(addresses),
                Err(_) => ask_getent(host, deadline),
            },
        };
        let https = uri.scheme_str() == Some("https");
        let port = uri.port_u16().unwrap_or(if https { 443 } else { 80 });
        let mut addresses = self.empty();
        // ureq has room for 16.
        for address in found.into_iter().take(16) {
            addresses.push(SocketAddr::new(address, port));
        }
        if addresses.is_empty() {
            return Err(ureq::Error::HostNotFound);
        }
        Ok(addresses)
    }
}

/// The machine's own `getent` can load its modules, which know mDNS names and the like.
#[cfg(target_os = "linux")]
fn ask_getent(host: &str, deadline: Deadline) -> Vec<IpAddr> {
    let mut getent = std::process::Command::new("getent");
    let output = crate::host::command::run(getent.args(["ahosts", "--", host]), "getent", deadline);
    let listing = output.map(|output| output.stdout).unwrap_or_default();
    let streams = listing.lines().filter(|line| line.contains(" STREAM"));
    let addresses = streams.filter_map(|line| line.split(' ').next()?.parse().ok());
    addresses.collect()
}

#[cfg(not(target_os = "linux"))]
fn ask_getent(_: &str, _: Deadline) -> Vec<IpAddr> {
    Vec::new()
}
