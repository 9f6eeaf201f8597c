//! Where Nomad is and how to log in: a target's `nomad` section, or else the `NOMAD_*` variables.
//! These settings then become a connection pool, with its credentials, TLS or Unix socket.

use std::path::{Path, PathBuf};

use http::{HeaderMap, header};
use rustls::pki_types::CertificateDer;
use schemars::JsonSchema;
use serde::Deserialize;
use walkdir::WalkDir;

use crate::model::{Error, Result, Secret};
use crate::settings::{Target, read_non_empty, variable};
use crate::support::input::parse_boolean;
use crate::transport::http::{Pem, Tls, WebTransport, basic, secret_header};

const DEFAULT_ADDRESS: &str = "http://127.0.0.1:4646";

const ALLOW_PLAIN_HTTP: &str = "TAUTLINE_NOMAD_ALLOW_PLAIN_HTTP";

/// Each variable that Nomad's CLI honours, one of our own, and the keys that say the same.
const VARIABLES: [(&str, &str); 12] = [
    ("NOMAD_ADDR", "address"),
    ("NOMAD_TOKEN", "token"),
    ("NOMAD_REGION", "region"),
    ("NOMAD_NAMESPACE", "namespace"),
    ("NOMAD_HTTP_AUTH", "http_auth"),
    ("NOMAD_CACERT", "ca_file"),
    ("NOMAD_CAPATH", "ca_path"),
    ("NOMAD_CLIENT_CERT", "client_cert"),
    ("NOMAD_CLIENT_KEY", "client_key"),
    ("NOMAD_TLS_SERVER_NAME", "tls_server_name"),
    ("NOMAD_SKIP_VERIFY", "skip_verify"),
    (ALLOW_PLAIN_HTTP, "allow_plain_http"),
];

/// The keys of a target's `nomad` section.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    address: Option<String>,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    pub region: Option<String>,
    pub namespace: Option<String>,
    http_auth: Option<Secret>,
    ca_file: Option<PathBuf>,
    ca_path: Option<PathBuf>,
    client_cert: Option<PathBuf>,
    client_key: Option<PathBuf>,
    tls_server_name: Option<String>,
    #[serde(default)]
    skip_verify: bool,
    /// An agent has no TLS by default, and the network to it may be encrypted instead.
    #[serde(default)]
    allow_plain_http: bool,
}

impl Config {
    /// The settings, and where they came from. A section inherits no variable, so that one
    /// cluster's token never goes to another.
    pub fn find(target: &Target) -> Result<(Self, String)> {
        if let Some(mut config) = target.section::<Self>(&["address", "region", "namespace"])? {
            config.files().for_each(|path| *path = target.path(path));
            return Ok((config, target.origin.clone()));
        }
        let mut config = Self::from_variables()?;
        for path in config.files() {
            target.watch(path);
        }
        let names = set_variables().join(", ");
        let origin = if names.is_empty() { "Nomad's defaults".into() } else { names };
        Ok((config, origin))
    }

    fn from_variables() -> Result<Self> {
        let mut section = serde_json::Map::new();
        for (name, key) in VARIABLES {
            let Some(text) = variable(name) else { continue };
            let not_boolean = || Error::settings(format!("{name} must be true or false"));
            let value = match key {
                "skip_verify" | "allow_plain_http" => {
                    go_boolean(&text).ok_or_else(not_boolean)?.into()
                }
                _ => text.into(),
            };
            section.insert(key.into(), value);
        }
        serde_json::from_value(section.into())
            .map_err(|_| Error::settings("the NOMAD_* variables can't be used"))
    }

    /// Applies a `check` against clear text, unless the user has consented to that.
    pub fn guard(
        &self,
        transport: WebTransport,
        check: fn(WebTransport) -> Result<WebTransport>,
    ) -> Result<WebTransport> {
        if self.allow_plain_http {
            return Ok(transport);
        }
        let consent = format!(
            "If the network is encrypted or trusted, set allow_plain_http: true beside the address, or {ALLOW_PLAIN_HTTP}=true"
        );
        check(transport).map_err(|error| error.then(consent))
    }

    fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { token_file, ca_file, ca_path, client_cert, client_key, .. } = self;
        [token_file, ca_file, ca_path, client_cert, client_key].into_iter().flatten()
    }
}

/// The names of the variables that are set.
pub fn set_variables() -> Vec<&'static str> {
    VARIABLES.into_iter().map(|(name, _)| name).filter(|name| variable(name).is_some()).collect()
}

fn go_boolean(text: &str) -> Option<bool> {
    match text.trim() {
        "1" | "t" | "T" => Some(true),
        "0" | "f" | "F" => Some(false),
        word => parse_boolean(word),
    }
}

/// The pool, and its address as messages show it.
pub fn open(config: &Config) -> Result<(WebTransport, String)> {
    let address = config.address.as_deref().map_or(DEFAULT_ADDRESS, str::trim);
    let credentials = credentials(config)?;
    if let Some(socket) = address.strip_prefix("unix://") {
        let transport = WebTransport::at_socket(socket.as_ref())?;
        return Ok((transport.signed_with(credentials), address.into()));
    }
    let transport = WebTransport::new(address, &tls(config)?, None)?.signed_with(credentials);
    let address = transport.base.clone();
    Ok((config.guard(transport, WebTransport::confidential_if_signed)?, address))
}

fn credentials(config: &Config) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if config.token.is_some() && config.token_file.is_some() {
        return Err(Error::settings("token and token_file are both set").hint("Keep one"));
    }
    let in_file = config.token_file.as_deref().map(read_non_empty).transpose()?;
    if let Some(token) = config.token.as_ref().map(Secret::expose).or(in_file.as_deref()) {
        headers.insert("x-nomad-token", secret_header("the token", token)?);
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
