//! The addresses of Ceph monitors. The API server accepts any text as one.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::model::{Error, Result};

const DEFAULT_PORT: u16 = 6789;
const NEWER_PORT: u16 = 3300;

/// The monitors in one entry, which may be a whole `mon_host`: several addresses or `[v2:…,v1:…]` vectors.
fn parse(entry: &str) -> Option<Vec<(String, u16)>> {
    let items = entry.split([',', ';', ' ', '\t', '\n']).filter(|item| !item.is_empty());
    let items = items.map(|item| {
        // A bracket is part of an IPv6 address, or it opens or closes a vector.
        let opened = item.strip_prefix('[');
        let closed = [Some(item), opened].map(|form| form?.strip_suffix(']'));
        [Some(item), opened].into_iter().chain(closed).flatten().find_map(with_protocol)
    });
    let is_balanced = entry.matches('[').count() == entry.matches(']').count();
    items.collect::<Option<Vec<_>>>().filter(|all| is_balanced && !all.is_empty())
}

/// Reads `[PROTOCOL:]ADDRESS[/NONCE]`.
fn with_protocol(text: &str) -> Option<(String, u16)> {
    let parts = text.split_once('/').filter(|(_, nonce)| nonce.parse::<u32>().is_ok());
    let text = parts.map_or(text, |(address, _)| address);
    let protocols =
        [("v2:", NEWER_PORT), ("v1:", DEFAULT_PORT), ("any:", DEFAULT_PORT), ("", DEFAULT_PORT)];
    protocols.into_iter().find_map(|(prefix, port)| split(text.strip_prefix(prefix)?, port))
}

/// Splits an address into its normalized host and its port.
fn split(address: &str, default_port: u16) -> Option<(String, u16)> {
    if let Ok(bare) = address.parse::<Ipv6Addr>() {
        return Some((bare.to_string(), default_port));
    }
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
        return Some((host, default_port));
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

/// Whether Ceph could read an entry as one or more monitors.
pub fn is_address(entry: &str) -> bool {
    parse(entry).is_some()
}

/// Checks declared addresses.
pub fn check(addresses: &[String]) -> Result<()> {
    let Some(address) = addresses.iter().find(|it| parse(it).is_none() || is_slip(it)) else {
        return Ok(());
    };
    Err(Error::at("monitors", format!("'{address}' is not a monitor's address"))
        .hint("Write each as HOST, HOST:PORT or [IPV6]:PORT, in a list"))
}

/// Ceph would also take spaces, and IPv6 without brackets, but those are more often slips.
fn is_slip(address: &str) -> bool {
    address.contains(char::is_whitespace) || address.parse::<Ipv6Addr>().is_ok()
}

/// The same monitors, in a spelling that can be declared.
pub fn declarable(addresses: &[String]) -> Vec<String> {
    let spell = |(host, port): (String, u16)| {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    };
    let respell = |entry: &String| match is_slip(entry).then(|| parse(entry)).flatten() {
        Some(all) => all.into_iter().map(spell).collect(),
        None => vec![entry.clone()],
    };
    addresses.iter().flat_map(respell).collect()
}

/// Addresses as a set, however each is spelled.
pub fn set(addresses: &[String]) -> BTreeSet<(String, u16)> {
    let monitors = |entry: &String| parse(entry).unwrap_or_else(|| vec![(entry.clone(), 0)]);
    addresses.iter().flat_map(monitors).collect()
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

/// Whether two lists are known to name two clusters. A host's name proves nothing, and neither do two kinds of
/// IP address.
pub fn are_apart(these: &[String], those: &[String]) -> bool {
    let is_ipv4 = |(host, _): (String, u16)| host.parse::<IpAddr>().ok().map(|it| it.is_ipv4());
    let [ours, theirs] = [these, those]
        .map(|list| set(list).into_iter().map(is_ipv4).collect::<Option<BTreeSet<_>>>());
    ours.zip(theirs).is_some_and(|(ours, theirs)| !ours.is_disjoint(&theirs))
        && !overlap(these, those)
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
        let bad_ports = ["a:", "a:0", "a:+1", "a:65536", "a:1,b:"];
        let others =
            ["", " , ", "a/b", "[v2:a:3300", "[fd00::1", "[x]:1", "10.0.0.256", "http://a"];
        for address in bad_ports.into_iter().chain(others) {
            assert!(parse(address).is_none(), "{address}");
        }
    }

    #[test]
    fn spelling_and_order_are_no_difference() {
        let set = |all: &[&str]| set(&Vec::from_iter(all.iter().map(ToString::to_string)));
        assert_eq!(set(&["Ceph-A", "[FD00:0::1]"]), set(&["[fd00::1]:6789", "ceph-a:6789"]));
        assert_ne!(set(&["ceph-a"]), set(&["ceph-a:3300"]));
        for (entry, plain) in [
            ("a:6789,b:6789", &["a", "b"][..]),
            ("a; b c", &["a", "b", "c"]),
            ("[v2:a:3300/0,v1:a:6789/0],[v2:b]", &["a", "a:3300", "b:3300"]),
            ("[v2:[fd00::1]:3300/0,v1:[fd00::1]]", &["fd00::1", "[fd00::1]:3300"]),
            ("v2:6789", &["V2"]),
        ] {
            assert_eq!(set(&[entry]), set(plain), "{entry}");
        }
    }

    #[test]
    fn only_addresses_tell_clusters_apart() {
        for (one, other, expected) in [
            ("10.0.0.1", "10.0.0.2", true),
            ("10.0.0.1", "10.0.0.2,v2:10.0.0.1", false),
            ("10.0.0.1", "ceph-a", false),
            ("ceph-b", "ceph-a", false),
            ("10.0.0.1", "fd00::1", false),
        ] {
            assert_eq!(are_apart(&[one.into()], &[other.into()]), expected, "{one} and {other}");
        }
    }
}
