//! This machine's addresses. Under `--root` too, they are the machine's.

use crate::unit::Address;
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;
use std::net::{IpAddr, Ipv6Addr};

/// In the kernel's order.
pub fn all() -> Vec<Address> {
    let expiring = expiring(&std::fs::read_to_string("/proc/net/if_inet6").unwrap_or_default());
    let all = getifaddrs().into_iter().flatten();
    all.filter_map(|it| {
        let ip = ip_of(it.address?)?;
        let is_alone = match it.netmask.and_then(ip_of) {
            Some(IpAddr::V4(mask)) => mask.to_bits() == u32::MAX,
            Some(IpAddr::V6(mask)) => mask.to_bits() == u128::MAX,
            None => false,
        };
        Some(Address {
            interface: it.interface_name,
            ip,
            is_passing: is_alone || expiring.contains(&ip),
        })
    })
    .collect()
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
    v4.or(address.as_sockaddr_in6().map(|it| IpAddr::from(it.ip())))
}

/// The temporary and the deprecated addresses in the text of `/proc/net/if_inet6`.
fn expiring(table: &str) -> Vec<IpAddr> {
    let line = |line: &str| {
        let mut fields = line.split_whitespace();
        let address = u128::from_str_radix(fields.next()?, 16).ok()?;
        let flags = u32::from_str_radix(fields.nth(3)?, 16).ok()?;
        let expires = flags & (libc::IFA_F_TEMPORARY | libc::IFA_F_DEPRECATED) != 0;
        expires.then(|| Ipv6Addr::from_bits(address).into())
    };
    table.lines().filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_temporary_or_deprecated_address_expires() {
        let lines = [(1, "80"), (2, "01"), (3, "a0"), (4, "00")];
        let table = lines.map(|(n, flags)| format!("fd{n:030x} 02 40 00 {flags}  eth0\n"));
        let found = super::expiring(&table.concat());
        assert_eq!(format!("{found:?}"), "[fd00::2, fd00::3]");
    }
}
