//! A URL from the settings, whose password is never shown.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use derive_more::Display;
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::model::{Error, Result, Secret};

/// The address of a server or proxy.
#[derive(Clone, Display)]
#[display("{}", url.as_str().trim_end_matches('/'))]
pub(super) struct Address {
    /// Without the login.
    pub url: Url,
    pub login: Option<(String, Secret)>,
}

impl Address {
    pub fn parse(text: &str, schemes: &[&str]) -> Option<Self> {
        let mut url = Url::parse(text.trim()).ok()?;
        // If a password has an unescaped `/`, `?` or `#`, its start is parsed as a port, and the `@`
        // lands in one of these parts.
        let rest = [Some(url.path()), url.query(), url.fragment()];
        if !schemes.contains(&url.scheme()) || rest.iter().flatten().any(|it| it.contains('@')) {
            return None;
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty() || url.password().is_some())
            .then(|| (decoded(url.username()), decoded(url.password().unwrap_or_default()).into()));
        url.set_password(None).and_then(|()| url.set_username("")).ok()?;
        url.set_query(None);
        url.set_fragment(None);
        Some(Self { url, login })
    }

    pub fn basic(&self) -> Result<Option<HeaderValue>> {
        self.login.as_ref().map(|(user, password)| basic(user, password.expose())).transpose()
    }

    /// The host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.host();
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    }
}

/// A credential as a header's value. `what` names it in the error.
pub fn secret_header(what: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).map_err(|_| {
        Error::settings(format!(
            "{what} holds a line break, or a character that is not plain ASCII"
        ))
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// The `Authorization` header for a token.
pub fn bearer(token: &str) -> Result<HeaderValue> {
    secret_header("the token", &format!("Bearer {}", token.trim()))
}

/// The `Authorization` header for a user and password.
pub fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
    secret_header("the password", &format!("Basic {login}"))
}
