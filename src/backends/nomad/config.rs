//! Where Nomad is and how to log in: a target's `nomad` section, or else the `NOMAD_*` variables.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Error, Result, Secret};
use crate::settings::{Target, variable};
use crate::support::input::parse_boolean;

const DEFAULT_ADDRESS: &str = "http://127.0.0.1:4646";

/// Each variable that Nomad's CLI honours, and the key that says the same.
const VARIABLES: [(&str, &str); 11] = [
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
];

/// The keys of a target's `nomad` section.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    address: Option<String>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    pub region: Option<String>,
    pub namespace: Option<String>,
    pub http_auth: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    pub ca_path: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub tls_server_name: Option<String>,
    #[serde(default)]
    pub skip_verify: bool,
}

impl Config {
    /// The settings, and where they came from. A section inherits no variable, so that one
    /// cluster's token never goes to another.
    pub fn find(target: &Target) -> Result<(Self, String)> {
        if let Some(mut config) = target.section::<Self>()? {
            config.files().for_each(|path| *path = target.path(path));
            return Ok((config, target.origin.clone()));
        }
        let mut config = Self::from_variables()?;
        for path in config.files() {
            target.watch(path);
        }
        let origin = match set_variables().as_slice() {
            [] => "Nomad's defaults".into(),
            names => names.join(", "),
        };
        Ok((config, origin))
    }

    fn from_variables() -> Result<Self> {
        let mut section = serde_json::Map::new();
        for (name, key) in VARIABLES {
            let Some(text) = variable(name) else { continue };
            let value = match key {
                "skip_verify" => go_boolean(&text)
                    .ok_or_else(|| Error::settings(format!("{name} must be true or false")))?
                    .into(),
                _ => text.into(),
            };
            section.insert(key.into(), value);
        }
        serde_json::from_value(section.into())
            .map_err(|_| Error::settings("the NOMAD_* variables can't be used"))
    }

    pub fn address(&self) -> &str {
        self.address.as_deref().map_or(DEFAULT_ADDRESS, str::trim)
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
