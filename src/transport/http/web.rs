//! Sends requests to one base URL, with its TLS settings, proxy and credentials.

use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::address::Address;
use super::pool::{self, Pool};
use super::{Failure, Proxy, Request, Tls, Transport};
use crate::model::{Error, Result, Secrets};
use crate::settings::variable;

const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("tautline/", env!("CARGO_PKG_VERSION")));

/// Whether requests to `address` would cross a network in clear text. Behind a proxy on another machine,
/// loopback does too. The environment's proxies don't matter, as they never apply to loopback.
pub fn is_exposed(address: &str, proxy: Option<&Proxy>) -> bool {
    Address::parse(address, &["http"]).is_some_and(|address| {
        !address.is_loopback() || proxy.is_some_and(|proxy| !proxy.0.is_loopback())
    })
}

/// A connection pool for one base URL.
#[derive(Clone)]
pub struct WebTransport {
    pool: Pool,
    /// The base URL, without credentials or a final slash.
    pub base: String,
    pub proxy: Option<Proxy>,
    headers: HeaderMap,
    skips_verification: bool,
}

impl WebTransport {
    /// If `proxy` is `None`, the environment's proxy variables decide.
    pub fn new(address: &str, tls: &Tls, proxy: Option<Proxy>) -> Result<Self> {
        // The address isn't quoted, as it may hold a password.
        let address = Address::parse(address, &["http", "https"])
            .ok_or_else(|| Error::settings("the address must look like https://HOST:PORT"))?;
        let proxy = if proxy.is_some() { proxy } else { Proxy::find(&address, variable)? };
        let is_secure = |address: &Address| address.url.scheme() == "https";
        let config =
            tls.config(is_secure(&address) || proxy.iter().any(|proxy| is_secure(&proxy.0)))?;
        let pool = match tls.server_name.as_deref().filter(|_| is_secure(&address)) {
            Some(name) => pool::open_named(config, proxy.as_ref(), name)?,
            None => pool::open(config, proxy.as_ref())?,
        };
        let headers = address.basic()?.map(|login| (header::AUTHORIZATION, login));
        let (base, headers) = (address.to_string(), headers.into_iter().collect());
        let skips_verification = tls.skip_verify && is_secure(&address);
        Ok(Self { pool, base, proxy, headers, skips_verification })
    }

    pub fn at_socket(socket: &Path) -> Result<Self> {
        let pool = pool::open_socket(Tls::default().config(false)?, socket)?;
        let (base, headers) = ("http://localhost".into(), HeaderMap::new());
        Ok(Self { pool, base, proxy: None, headers, skips_verification: false })
    }

    /// Refuses an address that [is exposed](is_exposed), as the requests will hold credentials.
    pub fn confidential(self) -> Result<Self> {
        if is_exposed(&self.base, self.proxy.as_ref()) {
            let problem = format!("{} would get the credentials in clear text", self.base);
            let hint = "Use https://. Only loopback gets them over http://";
            return Err(Error::settings(problem).hint(hint));
        }
        Ok(self)
    }

    /// As [`confidential`](Self::confidential), for a server that may need no credentials.
    pub fn confidential_if_signed(self) -> Result<Self> {
        if self.headers.values().any(HeaderValue::is_sensitive) {
            self.confidential()
        } else {
            Ok(self)
        }
    }

    /// Sends these headers with every request. They override a login in the address.
    pub fn signed_with(mut self, credentials: HeaderMap) -> Self {
        self.headers.extend(credentials);
        self
    }

    /// Removes our credentials from an error's body, in case a server or proxy has echoed the request.
    fn without_echoes(&self, body: &Bytes) -> Bytes {
        let login = self.proxy.as_ref().and_then(|proxy| proxy.0.basic().ok()?);
        let sent = self.headers.values().chain(&login).filter(|value| value.is_sensitive());
        // The last word, since a scheme such as `Bearer` may come first.
        let tokens = sent.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let logins = self.proxy.iter().flat_map(|proxy| &proxy.0.login);
        let secrets = tokens.chain(logins.map(|(_, password)| password.expose()));
        let mut text = String::from_utf8_lossy(body).into_owned();
        Secrets::new(secrets.map(String::from).collect()).scrub(&mut text);
        text.into()
    }
}

#[async_trait]
impl Transport for WebTransport {
    async fn send(&self, request: &Request) -> std::result::Result<http::Response<Bytes>, Failure> {
        let mut built = http::Request::builder()
            .method(&request.method)
            .uri(format!("{}{}", self.base, request.path_and_query()))
            .header(header::USER_AGENT, USER_AGENT)
            .body(request.body.clone())
            .map_err(|error| Failure::Fatal(Error::invalid(error.to_string())))?;
        built.headers_mut().extend(request.headers.clone());
        built.headers_mut().extend(self.headers.clone());
        let response = (self.pool)(built).await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => Err(Failure::Fatal(
                Error::settings("the proxy wants a login").hint("Put a valid one in its URL"),
            )),
            _ => Ok(response.map(|body| self.without_echoes(&body))),
        }
    }

    fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref()
    }

    fn weakness(&self) -> Option<&'static str> {
        match is_exposed(&self.base, self.proxy.as_ref()) {
            true => Some("requests cross the network in clear text; use https://"),
            false => self.skips_verification.then_some("the server's certificate is not verified"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_in_the_address_is_a_credential_too() {
        for (address, is_taken) in [
            ("http://lab.test", true),
            ("http://ann:word@lab.test", false),
            ("http://ann:word@localhost", true),
        ] {
            let transport = WebTransport::new(address, &Tls::default(), None).unwrap();
            assert_eq!(transport.confidential_if_signed().is_ok(), is_taken, "{address}");
        }
    }

    #[test]
    fn only_tls_and_loopback_keep_requests_private() {
        for (address, proxy, exposed) in [
            ("https://lab.test", None, false),
            ("https://lab.test", Some("proxy.test"), false),
            ("http://127.8.0.1:8001", None, false),
            ("http://LOCALHOST", None, false),
            ("http://[::1]", None, false),
            ("http://[::ffff:127.0.0.1]", None, false),
            ("http://localhost", Some("socks5://127.0.0.1"), false),
            ("http://localhost", Some("proxy.test"), true),
            ("http://lab.test", Some("localhost"), true),
            (" HTTP://lab.test", None, true),
            ("http://192.0.2.1", None, true),
            ("http://127.0.0.1.lab.test", None, true),
            ("http://localhost@lab.test", None, true),
        ] {
            let proxy = proxy.map(|text| Proxy::parse("proxy", text).unwrap());
            assert_eq!(is_exposed(address, proxy.as_ref()), exposed, "{address}");
        }
    }
}
