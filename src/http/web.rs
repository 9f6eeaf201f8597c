//! Sends requests through reqwest.

use std::net::IpAddr;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Limited};
use reqwest::{ClientBuilder, Url};

use super::{Failure, MAX_REPLY_BYTES, Request, Transport, USER_AGENT, without_echoes};
use crate::resource::{Error, ErrorKind, Result};

/// A connection pool for one base URL.
pub struct WebTransport {
    client: reqwest::Client,
    /// The base URL, without credentials or a final slash.
    pub base: String,
    credentials: HeaderMap,
}

impl WebTransport {
    /// `builder` brings the back end's TLS settings.
    pub fn new(address: &str, builder: ClientBuilder) -> Result<Self> {
        Self::at(&parse(address)?, builder)
    }

    /// As [`new`](Self::new), for a server whose certificate has `name` instead of the address's
    /// host. It uses no proxy.
    pub async fn with_server_name(
        address: &str,
        name: &str,
        builder: ClientBuilder,
    ) -> Result<Self> {
        let mut url = parse(address)?;
        if url.scheme() == "http" || url.host_str() == Some(name) {
            return Self::at(&url, builder);
        }
        // reqwest verifies the URL's host, so the name goes there and resolves to the real host.
        let host = url.host_str().unwrap_or_default();
        let real = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let renamed = url.set_host(Some(name)).ok().and(url.domain());
        let name =
            renamed.ok_or_else(|| Error::settings("the TLS server name must be a DNS name"))?;
        let found = tokio::net::lookup_host(&real).await.map_err(|error| {
            Error::new(ErrorKind::Unreachable, format!("{real} can't be resolved: {error}"))
        })?;
        Self::at(&url, builder.no_proxy().resolve_to_addrs(name, &found.collect::<Vec<_>>()))
    }

    fn at(url: &Url, mut builder: ClientBuilder) -> Result<Self> {
        // As in the vendors' own clients: a proxy's loopback is not this machine's.
        if is_loopback(url) {
            builder = builder.no_proxy();
        }
        // Loading the system's roots takes longer than most runs, and fails where there are none.
        if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let client = builder
            .user_agent(USER_AGENT)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .build()
            .map_err(|error| {
                let cause = std::error::Error::source(&error)
                    .map_or_else(|| error.to_string(), ToString::to_string);
                Error::settings(format!("the TLS settings can't be used: {cause}"))
            })?;
        Ok(Self {
            client,
            base: url.as_str().trim_end_matches('/').into(),
            credentials: HeaderMap::new(),
        })
    }

    /// Sends these headers with every request.
    pub fn signed_with(self, credentials: HeaderMap) -> Self {
        Self { credentials, ..self }
    }
}

fn parse(address: &str) -> Result<Url> {
    let plain =
        |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let url = Url::parse(address.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && plain(url));
    // The address isn't quoted, as it may hold a password.
    url.ok_or_else(|| {
        Error::settings("the address must look like https://HOST:PORT, with no user or query")
    })
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[async_trait]
impl Transport for WebTransport {
    async fn send(&self, request: &Request) -> std::result::Result<http::Response<Bytes>, Failure> {
        let url = format!("{}{}", self.base, request.path_and_query());
        let builder = self
            .client
            .request(request.method.clone(), url)
            .headers(request.headers.clone())
            .headers(self.credentials.clone());
        let sent =
            if request.body.is_empty() { builder } else { builder.body(request.body.clone()) }
                .send()
                .await;
        let response = sent.map_err(|error| Failure::from_error(&error, error.is_connect()))?;
        let (head, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES)
            .collect()
            .await
            .map_err(|error| Failure::from_error(&*error, false))?;
        // The last word, since a scheme such as `Bearer` may come first.
        let tokens =
            self.credentials.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        Ok(without_echoes(http::Response::from_parts(head, body.to_bytes()), tokens))
    }
}

/// A credential as a header's value. `what` names it in the error.
pub fn secret_header(what: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim())
        .map_err(|_| Error::settings(format!("{what} holds a line break or control character")))?;
    value.set_sensitive(true);
    Ok(value)
}
