//! Finds the token and account: in the target's section, or where Spot's own clients look.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::profiles::{DEFAULT_PROFILE, Keys, filled, read_keys};
use crate::model::{Error, Result, Secret};
use crate::settings::{Target, read_non_empty, variable};

/// Each pair has the name that Spot's Go clients read, then the one that its Python client reads.
const FILE_VARIABLES: [&str; 2] = ["SPOTINST_CREDENTIALS_FILE", "SPOTINST_SHARED_CREDENTIALS_FILE"];
const PROFILE_VARIABLES: [&str; 2] = ["SPOTINST_CREDENTIALS_PROFILE", "SPOTINST_PROFILE"];

/// A target's `spot` section.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Section {
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    account: Option<String>,
    pub url: Option<String>,
    credentials_file: Option<PathBuf>,
    profile: Option<String>,
}

pub struct Credentials {
    pub token: Secret,
    pub account: Option<String>,
    /// Where the token came from, for messages.
    pub origin: String,
}

impl Credentials {
    pub fn find(target: &Target, section: &Section) -> Result<Self> {
        let account = filled(section.account.as_deref());
        let found = match Self::in_section(target, section)? {
            Some(found) => found,
            None if target.is_default => Self::in_environment(target, account.is_some())?,
            None => {
                return Err(Error::settings(format!("{} has no token", target.origin)).hint(
                    "Set token, token_file, credentials_file or profile there; \
                     only the default target uses the environment's",
                ));
            }
        };
        Ok(Self { account: account.or(found.account), ..found })
    }

    fn in_section(target: &Target, section: &Section) -> Result<Option<Self>> {
        let Section { token, token_file, credentials_file, profile, .. } = section;
        let only = |token, origin| Self::new(Keys { token: Some(token), account: None }, origin);
        let found = match (token, token_file, credentials_file.is_some() || profile.is_some()) {
            (None, None, false) => return Ok(None),
            (Some(token), None, false) => only(token.expose().into(), target.origin.clone()),
            (None, Some(file), false) => {
                let path = target.path(file);
                only(read_non_empty(&path)?, path.display().to_string())
            }
            (None, None, true) => {
                let path = match credentials_file {
                    Some(file) => target.path(file),
                    None if target.is_default => default_file()?,
                    None => home_file(),
                };
                target.watch(&path);
                Self::in_file(&path, profile.as_deref().unwrap_or(DEFAULT_PROFILE))
            }
            _ => Err(Error::settings(format!("{} has several sources of a token", target.origin))
                .hint("Keep one: token, token_file, or credentials_file with profile")),
        };
        found.map(Some)
    }

    fn in_environment(target: &Target, account_is_known: bool) -> Result<Self> {
        let (token, account) = (variable("SPOTINST_TOKEN"), variable("SPOTINST_ACCOUNT"));
        let flags = variable("SPOTINST_FEATURE_FLAGS").unwrap_or_default();
        let mut flags = flags.split(',').map(str::trim);
        let merges =
            flags.any(|it| matches!(it, "MergeCredentialsChain" | "MergeCredentialsChain=true"));
        if token.is_some() && (account.is_some() || !merges) {
            return Self::new(Keys { token, account }, "SPOTINST_TOKEN".into());
        }
        let path = default_file()?;
        let has_file = target.watch(&path) || either(FILE_VARIABLES)?.is_some();
        let profile = either(PROFILE_VARIABLES)?.unwrap_or(DEFAULT_PROFILE.into());
        if token.is_some() {
            let account = if has_file { read_keys(&path, &profile)?.account } else { None };
            return Self::new(Keys { token, account }, "SPOTINST_TOKEN".into());
        }
        if !has_file {
            let alternatives = format!("write {}, or add {}", path.display(), target.origin);
            return Err(Error::settings("found no credentials for Spot")
                .hint(format!("Set SPOTINST_TOKEN and SPOTINST_ACCOUNT, {alternatives}")));
        }
        let found = Self::in_file(&path, &profile)?;
        if account.is_none() || account == found.account || merges || account_is_known {
            return Ok(Self { account: account.or(found.account), ..found });
        }
        // Going on would manage the nodes of an account other than the one that was asked for.
        Err(Error::settings(format!("SPOTINST_ACCOUNT is not the account of {}", found.origin))
            .hint("Set SPOTINST_TOKEN too, or unset SPOTINST_ACCOUNT"))
    }

    fn in_file(path: &Path, profile: &str) -> Result<Self> {
        Self::new(read_keys(path, profile)?, format!("profile '{profile}' in {}", path.display()))
    }

    fn new(keys: Keys, origin: String) -> Result<Self> {
        let Some(token) = filled(keys.token.as_deref()) else {
            return Err(Error::settings(format!("{origin} has no token"))
                .hint("Put an API token from Spot's console there"));
        };
        Ok(Self { token: token.into(), account: filled(keys.account.as_deref()), origin })
    }
}

/// Whether the environment offers the default target any credentials.
pub fn has_defaults(target: &Target) -> bool {
    FILE_VARIABLES.iter().chain(&["SPOTINST_TOKEN"]).any(|name| variable(name).is_some())
        || target.watch(&home_file())
}

/// The value of whichever of two equivalent variables is set. If they differ it is an error, since a
/// guess could pick the production account.
fn either([first, second]: [&str; 2]) -> Result<Option<String>> {
    match (variable(first), variable(second)) {
        (Some(one), Some(other)) if one != other => {
            Err(Error::settings(format!("{first} and {second} differ")).hint("Unset one"))
        }
        (one, other) => Ok(one.or(other)),
    }
}

fn default_file() -> Result<PathBuf> {
    Ok(either(FILE_VARIABLES)?.map_or_else(home_file, PathBuf::from))
}

fn home_file() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into()).join(".spotinst/credentials")
}
