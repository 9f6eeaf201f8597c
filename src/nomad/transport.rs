//! Turns settings into a connection pool: credentials, TLS and Unix sockets.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, header};
use reqwest::{Certificate, ClientBuilder, Identity};

use super::config::Config;
use crate::http::{WebTransport, secret_header};
use crate::input::read_text;
use crate::resource::{Error, ErrorKind, Result};

/// The pool, and its address as messages show it.
pub async fn open(config: &Config) -> Result<(WebTransport, String)> {
    let (builder, credentials) = (ClientBuilder::new(), credentials(config)?);
    let address = config.address();
    if let Some(socket) = address.strip_prefix("unix://") {
        let transport = WebTransport::new("http://localhost", builder.unix_socket(socket))?;
        return Ok((transport.signed_with(credentials), address.into()));
    }
    let builder = with_tls(builder, config)?;
    let transport = match config.tls_server_name.as_deref().filter(|name| !name.is_empty()) {
        Some(name) => WebTransport::with_server_name(address, name, builder).await?,
        None => WebTransport::new(address, builder)?,
    };
    Ok((transport.signed_with(credentials), address.trim_end_matches('/').into()))
}

fn credentials(config: &Config) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let token = match (&config.token, &config.token_file) {
        (Some(_), Some(_)) => {
            return Err(Error::settings("token and token_file are both set").hint("Keep one"));
        }
        (Some(token), None) => Some(secret_header("the token", token.expose())?),
        (None, Some(path)) => Some(secret_header("the token", &read(path)?)?),
        (None, None) => None,
    };
    if let Some(token) = token {
        headers.insert("x-nomad-token", token);
    }
    if let Some(login) = config.http_auth.as_ref().map(|login| login.expose()) {
        let colon = if login.contains(':') { "" } else { ":" };
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{login}{colon}")));
        headers.insert(header::AUTHORIZATION, secret_header("http_auth", &basic)?);
    }
    Ok(headers)
}

fn with_tls(mut builder: ClientBuilder, config: &Config) -> Result<ClientBuilder> {
    // As in Nomad's CLI, the file wins over the folder, and either replaces the system's roots.
    if let Some(file) = &config.ca_file {
        builder = builder.tls_certs_only(certificates(file)?);
    } else if let Some(folder) = &config.ca_path {
        builder = builder.tls_certs_only(certificates_in(folder)?);
    }
    match (&config.client_cert, &config.client_key) {
        (Some(certificate), Some(key)) => builder = builder.identity(identity(certificate, key)?),
        (None, None) => {}
        _ => {
            return Err(Error::settings("a client certificate and its key go together")
                .hint("Set both, or neither"));
        }
    }
    Ok(builder.tls_danger_accept_invalid_certs(config.skip_verify))
}

fn certificates(file: &Path) -> Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(read(file)?.as_bytes()).unwrap_or_default();
    if found.is_empty() {
        return Err(Error::settings(format!("{} holds no PEM certificate", file.display())));
    }
    Ok(found)
}

fn certificates_in(folder: &Path) -> Result<Vec<Certificate>> {
    let unreadable =
        |error| Error::settings(format!("{} can't be read: {error}", folder.display()));
    let mut found = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        if path.is_file() {
            found.extend(certificates(&path)?);
        }
    }
    Ok(found)
}

fn identity(certificate: &Path, key: &Path) -> Result<Identity> {
    Identity::from_pem(format!("{}\n{}", read(certificate)?, read(key)?).as_bytes()).map_err(|_| {
        let (certificate, key) = (certificate.display(), key.display());
        Error::settings(format!("{certificate} and {key} are not a certificate and its key"))
            .hint("Both must be PEM, and the key unencrypted")
    })
}

/// A file's text, whatever its encoding.
fn read(path: &Path) -> Result<String> {
    let text = read_text(path).map_err(|error| error.with_kind(ErrorKind::Settings))?;
    if text.trim().is_empty() {
        return Err(Error::settings(format!("{} is empty", path.display())));
    }
    Ok(text)
}
