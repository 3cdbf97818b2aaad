//! Which of a node's addresses an `addressOf` means.

use anyhow::{Result, ensure};
use ipnet::IpNet;
use std::net::IpAddr;

pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    /// It is alone in its network, as one that floats between nodes is, or it is due to expire.
    pub is_passing: bool,
}

pub fn check_place(place: &str) -> Result<()> {
    let is_interface = (1..16).contains(&place.len())
        && place.chars().all(|c| c.is_ascii_graphic() && c != '/')
        && place.parse::<IpAddr>().is_err();
    ensure!(
        is_interface || place.parse::<IpNet>().is_ok(),
        "addressOf: {place:?} is neither an interface's name nor a CIDR, such as 10.0.0.0/8"
    );
    Ok(())
}

/// The best of a node's addresses that is within the CIDR `place`, or else is of that interface.
/// An interface has a link-local address long before its real one, so that doesn't count.
pub fn address_of(place: &str, addresses: &[Address], in_use: Option<&str>) -> Option<IpAddr> {
    let network = place.parse::<IpNet>().ok();
    let fits = |it: &&Address| match (network, it.ip) {
        (Some(network), ip) => network.contains(&ip),
        (None, IpAddr::V4(ip)) => it.interface == place && !ip.is_link_local(),
        (None, IpAddr::V6(ip)) => it.interface == place && !ip.is_unicast_link_local(),
    };
    let in_use = in_use.and_then(|it| it.parse().ok());
    let rank = |it: &&Address| (it.ip.is_ipv6(), Some(it.ip) != in_use, it.is_passing);
    addresses
        .iter()
        .filter(fits)
        .min_by_key(rank)
        .map(|it| it.ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_stays_while_the_node_has_it_and_one_that_floats_comes_last() {
        let addresses = [
            ("eth0", "fe80::1", false),
            ("eth0", "169.254.0.1", false),
            ("eth1", "fd00::2", true),
            ("eth1", "fd00::1", false),
            ("eth1", "10.1.0.100", true),
            ("eth1", "10.1.0.9", false),
            ("eth1", "10.1.0.2", false),
        ];
        let addresses = addresses.map(|(interface, ip, is_passing)| Address {
            interface: interface.to_owned(),
            ip: ip.parse().unwrap(),
            is_passing,
        });
        for (place, in_use, want) in [
            ("eth0", None, None),
            ("eth1", None, Some("10.1.0.9")),
            ("eth1", Some("10.1.0.2"), Some("10.1.0.2")),
            ("eth1", Some("10.1.0.3"), Some("10.1.0.9")),
            ("eth1", Some("fd00::1"), Some("10.1.0.9")),
            ("eth", None, None),
            ("10.1.0.0/29", None, Some("10.1.0.2")),
            ("10.1.0.64/26", None, Some("10.1.0.100")),
            ("fd00::/8", None, Some("fd00::1")),
        ] {
            let found = address_of(place, &addresses, in_use).map(|it| it.to_string());
            assert_eq!(found.as_deref(), want, "{place} {in_use:?}");
        }
    }
}
