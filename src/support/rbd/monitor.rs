//! The addresses of Ceph monitors. The API server accepts any text as one.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::model::{Error, Result};

const DEFAULT_PORT: u16 = 6789;
const NEWER_PORT: u16 = 3300;

/// Splits an address into its normalized host and its port.
fn parse(address: &str) -> Option<(String, u16)> {
    let (host, port) = match address.strip_prefix('[') {
        Some(bracketed) => {
            let (host, port) = bracketed.split_once(']')?;
            (host.parse::<Ipv6Addr>().ok()?.to_string(), port)
        }
        None => {
            let (host, port) = address.split_at(address.find(':').unwrap_or(address.len()));
            (is_host(host).then(|| host.trim_end_matches('.').to_ascii_lowercase())?, port)
        }
    };
    if port.is_empty() {
        return Some((host, DEFAULT_PORT));
    }
    let digits =
        port.strip_prefix(':').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    Some((host, digits.parse().ok().filter(|port| *port != 0)?))
}

fn is_host(host: &str) -> bool {
    if host.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return host.parse::<Ipv4Addr>().is_ok();
    }
    let is_label = |label: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric();
        label.len() <= 63
            && label.starts_with(plain)
            && label.ends_with(plain)
            && label.chars().all(|c| plain(c) || "-_".contains(c))
    };
    host.len() <= 253 && host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
}

pub fn check(addresses: &[String]) -> Result<()> {
    match addresses.iter().find(|address| parse(address).is_none()) {
        None => Ok(()),
        Some(address) => {
            Err(Error::at("monitors", format!("'{address}' is not a monitor's address"))
                .hint("Write each as HOST, HOST:PORT or [IPV6]:PORT, in a list"))
        }
    }
}

/// Addresses as a set, however each is spelled.
pub fn set(addresses: &[String]) -> BTreeSet<(String, u16)> {
    addresses.iter().map(|address| parse(address).unwrap_or_else(|| (address.clone(), 0))).collect()
}

/// Each monitor as a normalized `host:port`. A monitor listens on both 6789 and 3300, so those two
/// ports count as the same.
pub fn hosts(addresses: &[String]) -> BTreeSet<String> {
    let usual = |port| if port == NEWER_PORT { DEFAULT_PORT } else { port };
    set(addresses).into_iter().map(|(host, port)| format!("{host}:{}", usual(port))).collect()
}

/// Whether two lists share a monitor, and so name one Ceph cluster.
pub fn overlap(these: &[String], those: &[String]) -> bool {
    !hosts(these).is_disjoint(&hosts(those))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_addresses_from_junk() {
        for address in
            ["ceph-a", "ceph-a.example.:3300", "10.0.0.1:6789", "[fd00::1]", "[fd00::1]:6789"]
        {
            assert!(parse(address).is_some(), "{address}");
        }
        for address in [
            "",
            "a b",
            "a:",
            "a:0",
            "a:+1",
            "a:65536",
            "a:1,b:1",
            "fd00::1",
            "[fd00::1",
            "[x]:1",
            "10.0.0.256",
            "http://a",
        ] {
            assert!(parse(address).is_none(), "{address}");
        }
    }

    #[test]
    fn spelling_and_order_are_no_difference() {
        let set = |addresses: &[&str]| {
            set(&addresses.iter().map(|address| address.to_string()).collect::<Vec<_>>())
        };
        assert_eq!(set(&["Ceph-A", "[FD00:0::1]"]), set(&["[fd00::1]:6789", "ceph-a:6789"]));
        assert_ne!(set(&["ceph-a"]), set(&["ceph-a:3300"]));
    }
}
