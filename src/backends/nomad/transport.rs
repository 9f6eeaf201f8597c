//! Turns settings into a connection pool: credentials, TLS and Unix sockets.

use std::path::Path;

use http::{HeaderMap, header};
use rustls::pki_types::CertificateDer;
use walkdir::WalkDir;

use super::config::Config;
use crate::model::{Error, Result};
use crate::settings::read_non_empty;
use crate::transport::http::{Pem, Tls, WebTransport, basic, secret_header};

/// The pool, and its address as messages show it.
pub fn open(config: &Config) -> Result<(WebTransport, String)> {
    let (address, credentials) = (config.address(), credentials(config)?);
    if let Some(socket) = address.strip_prefix("unix://") {
        let transport = WebTransport::at_socket(socket.as_ref())?;
        return Ok((transport.signed_with(credentials), address.into()));
    }
    let transport = WebTransport::new(address, &tls(config)?, None)?;
    let address = transport.base.clone();
    Ok((transport.signed_with(credentials), address))
}

fn credentials(config: &Config) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let token = match (&config.token, &config.token_file) {
        (Some(_), Some(_)) => {
            return Err(Error::settings("token and token_file are both set").hint("Keep one"));
        }
        (Some(token), None) => Some(secret_header("the token", token.expose())?),
        (None, Some(path)) => Some(secret_header("the token", &read_non_empty(path)?)?),
        (None, None) => None,
    };
    if let Some(token) = token {
        headers.insert("x-nomad-token", token);
    }
    if let Some(login) = config.http_auth.as_ref().map(|login| login.expose()) {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        headers.insert(header::AUTHORIZATION, basic(user, password)?);
    }
    Ok(headers)
}

fn tls(config: &Config) -> Result<Tls> {
    // As in Nomad's CLI, the file wins over the folder.
    let trusted = match (&config.ca_file, &config.ca_path) {
        (Some(file), _) => Some(Pem::read(file)?.certificates()?),
        (None, folder) => folder.as_deref().map(certificates_under).transpose()?,
    };
    let [certificate, key] = [&config.client_cert, &config.client_key]
        .map(|path| path.as_deref().map(Pem::read).transpose());
    Ok(Tls {
        trusted,
        identity: Pem::identity(certificate?, key?)?,
        server_name: config.tls_server_name.clone().filter(|name| !name.is_empty()),
        skip_verify: config.skip_verify,
    })
}

/// The certificates in a folder and its subfolders. Other files, such as keys, are passed over.
fn certificates_under(folder: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(folder) {
        let path = entry.map_err(|error| Error::settings(error.to_string()))?.into_path();
        if path.is_file() {
            found.extend(Pem::read(&path).and_then(|pem| pem.certificates()).unwrap_or_default());
        }
    }
    if found.is_empty() {
        return Err(Error::settings(format!("{} holds no PEM certificate", folder.display())));
    }
    Ok(found)
}
