//! Which proxy a server is reached through, by the rules of Go's clients.

use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;

use super::address::Address;
use crate::model::{Error, Result};

/// An HTTP, HTTPS or SOCKS5 proxy. It is shown without its login.
#[derive(Clone, Display)]
#[display("{}", self.url_as(_0.url.scheme()))]
pub struct Proxy(pub(super) Address);

impl Proxy {
    /// The error names `setting` and doesn't quote the text, which may hold a password.
    pub fn parse(setting: &str, text: &str) -> Result<Self> {
        let text = if text.contains("://") { text.into() } else { format!("http://{text}") };
        Address::parse(&text, &["http", "https", "socks5", "socks5h"]).map(Self).ok_or_else(|| {
            Error::settings(format!("{setting} must look like http://HOST:PORT"))
                .hint("https:// and socks5:// work too. Percent-encode a password's punctuation")
        })
    }

    /// The proxy that the environment, as `variable` reads it, sets for a server.
    pub(super) fn find(
        server: &Address,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let either = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
        let name = if server.url.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let exceptions = either("NO_PROXY").unwrap_or_default().to_lowercase();
        // Loopback is always direct: through a proxy, it would mean the proxy's own machine.
        let is_direct =
            server.is_loopback() || exceptions.split(',').any(|entry| covers(entry.trim(), server));
        either(name).filter(|_| !is_direct).map(|text| Self::parse(name, &text)).transpose()
    }

    pub(super) fn is_socks(&self) -> bool {
        self.0.url.scheme().starts_with("socks")
    }

    /// The proxy's host and port, behind another scheme.
    pub(super) fn url_as(&self, scheme: &str) -> String {
        let url = &self.0.url;
        let port = url.port_or_known_default().unwrap_or(1080);
        format!("{scheme}://{}:{port}", url.host_str().unwrap_or_default())
    }
}

fn ip(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// Whether one entry of `NO_PROXY` covers the server.
fn covers(entry: &str, server: &Address) -> bool {
    let address = ip(server.host());
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let (host, port) = match entry.rsplit_once(':') {
        Some((host, port)) if ip(entry).is_none() => (host.trim_matches(['[', ']']), port),
        _ => (entry, ""),
    };
    let on_port = port.is_empty() || port.parse().ok() == server.url.port_or_known_default();
    let on_host = match (address, host.strip_prefix("*.").or_else(|| host.strip_prefix('.'))) {
        (Some(_), _) => address == ip(host),
        (None, Some(domain)) => server.host().ends_with(&format!(".{domain}")),
        (None, None) => server.host() == host || server.host().ends_with(&format!(".{host}")),
    };
    entry == "*" || (!host.is_empty() && on_host && on_port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let server = Address::parse(server, &["http", "https"]).unwrap();
        let variable = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.into());
        Proxy::find(&server, variable).map(|proxy| proxy.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn takes_the_variable_of_the_scheme() {
        let variables =
            [("https_proxy", "low:1"), ("HTTPS_PROXY", "u:p@up"), ("http_proxy", "socks5://s")];
        assert_eq!(find("https://a", &variables).unwrap().unwrap(), "http://up:80");
        assert_eq!(find("http://a", &variables).unwrap().unwrap(), "socks5://s:1080");
        assert_eq!(find("https://a", &[("HTTP_PROXY", "p"), ("ALL_PROXY", "p")]).unwrap(), None);
    }

    #[test]
    fn reads_exceptions_as_go_does() {
        for (server, exceptions, direct) in [
            ("localhost", "", true),
            ("127.3.4.5", "", true),
            ("[::1]", "", true),
            ("lab.test", "", false),
            ("lab.test.", ",", false),
            ("lab.test", "x, LAB.test", true),
            ("api.lab.test", "lab.test", true),
            ("slab.test", "lab.test", false),
            ("lab.test", ".lab.test", false),
            ("lab.test", "*.lab.test", false),
            ("api.lab.test", "*.lab.test:443", true),
            ("api.lab.test:6443", ".lab.test:443", false),
            ("10.1.2.3", "a,*", true),
            ("10.1.2.3", "10.9.9.9/8", true),
            ("11.1.2.3", "10.0.0.0/8", false),
            ("10.1.2.3", "2.3", false),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3:6443", "10.1.2.3:443", false),
            ("[fd00::1]", "fd00:0::1", true),
            ("[fd00::1]:1", "[fd00::1]:1", true),
            ("[fd00::1]", "fd00::/8", true),
        ] {
            let variables = [("HTTPS_PROXY", "p"), ("no_proxy", exceptions)];
            let found = find(&format!("https://{server}"), &variables).unwrap();
            assert_eq!(found.is_none(), direct, "{server} with {exceptions}");
        }
    }

    #[test]
    fn quotes_nothing_of_a_malformed_address() {
        for text in
            ["http://u:mark/er@p", "http://u:1#marker@p", "u:1?marker@p", "ftp://u:marker@p"]
        {
            let error = find("https://a", &[("HTTPS_PROXY", text)]).unwrap_err().to_string();
            assert!(error.starts_with("HTTPS_PROXY must") && !error.contains("mark"), "{error}");
        }
    }
}
