//! Finds the token and account: in the target's section, or where Spot's own clients look.

use std::path::{Path, PathBuf};

use configparser::ini::Ini;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::resource::{Error, Result, did_you_mean};
use crate::settings::{Target, read_file, read_filled, variable};

const DEFAULT_PROFILE: &str = "default";

/// A target's `spot` section.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Section {
    token: Option<String>,
    token_file: Option<PathBuf>,
    account: Option<String>,
    pub url: Option<String>,
    credentials_file: Option<PathBuf>,
    profile: Option<String>,
}

pub struct Credentials {
    pub token: String,
    pub account: Option<String>,
    /// Where the token came from, for messages.
    pub origin: String,
}

/// What one source holds.
#[derive(Deserialize)]
struct Keys {
    #[serde(alias = "Token", alias = "TOKEN")]
    token: Option<String>,
    #[serde(alias = "Account", alias = "ACCOUNT")]
    account: Option<String>,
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
        let (token, origin) =
            match (token, token_file, credentials_file.is_some() || profile.is_some()) {
                (None, None, false) => return Ok(None),
                (Some(token), None, false) => (token.clone(), target.origin.clone()),
                (None, Some(file), false) => {
                    let path = target.path(file);
                    (read_filled(&path)?, path.display().to_string())
                }
                (None, None, true) => {
                    let path = match credentials_file {
                        Some(file) => target.path(file),
                        None if target.is_default => default_file(),
                        None => home_file(),
                    };
                    target.watch(&path);
                    return Self::in_file(&path, profile.as_deref().unwrap_or(DEFAULT_PROFILE))
                        .map(Some);
                }
                _ => {
                    return Err(Error::settings(format!(
                        "{} has several sources of a token",
                        target.origin
                    ))
                    .hint("Keep one: token, token_file, or credentials_file with profile"));
                }
            };
        Self::new(Keys { token: Some(token), account: None }, origin).map(Some)
    }

    fn in_environment(target: &Target, account_is_known: bool) -> Result<Self> {
        let (token, account) = (variable("SPOTINST_TOKEN"), variable("SPOTINST_ACCOUNT"));
        let path = default_file();
        let has_file = target.watch(&path) || variable("SPOTINST_CREDENTIALS_FILE").is_some();
        let profile = variable("SPOTINST_CREDENTIALS_PROFILE").unwrap_or(DEFAULT_PROFILE.into());
        let merges = variable("SPOTINST_FEATURE_FLAGS").is_some_and(|flags| {
            flags.split(',').any(|flag| {
                matches!(flag.trim(), "MergeCredentialsChain" | "MergeCredentialsChain=true")
            })
        });
        if token.is_some() {
            let account = match account {
                None if merges && has_file => read_keys(&path, &profile)?.account,
                account => account,
            };
            return Self::new(Keys { token, account }, "SPOTINST_TOKEN".into());
        }
        if !has_file {
            return Err(Error::settings("found no credentials for Spot").hint(format!(
                "Set SPOTINST_TOKEN and SPOTINST_ACCOUNT, write {}, or add {}",
                path.display(),
                target.origin
            )));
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
        match filled(keys.token.as_deref()) {
            Some(token) => Ok(Self { token, account: filled(keys.account.as_deref()), origin }),
            None => Err(Error::settings(format!("{origin} has no token"))
                .hint("Put an API token from Spot's console there")),
        }
    }
}

/// Whether the environment offers the default target any credentials.
pub fn has_defaults(target: &Target) -> bool {
    ["SPOTINST_TOKEN", "SPOTINST_CREDENTIALS_FILE"].iter().any(|name| variable(name).is_some())
        || target.watch(&home_file())
}

fn default_file() -> PathBuf {
    variable("SPOTINST_CREDENTIALS_FILE").map_or_else(home_file, PathBuf::from)
}

fn home_file() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into()).join(".spotinst/credentials")
}

fn filled(text: Option<&str>) -> Option<String> {
    text.map(str::trim).filter(|text| !text.is_empty()).map(String::from)
}

fn read_keys(path: &Path, profile: &str) -> Result<Keys> {
    parse(&read_file(path)?, profile).map_err(|error| error.during(path.display()))
}

/// Reads INI with profiles, or flat JSON. No error quotes the text.
fn parse(text: &str, profile: &str) -> Result<Keys> {
    let no_profile = || Error::settings(format!("has no profile '{profile}'"));
    if text.trim_start().starts_with('{') {
        if profile != DEFAULT_PROFILE {
            return Err(no_profile().hint("Only the INI form has profiles"));
        }
        return serde_json::from_str(text).map_err(|error| {
            Error::settings(format!("line {} is not valid", error.line()))
                .hint(r#"Write {"token": "...", "account": "act-..."}"#)
        });
    }
    if text.lines().any(|line| line.trim_start().starts_with('{')) {
        return Err(Error::settings("has other text before its JSON").hint("Remove that text"));
    }
    let lines = text.replace("\r\n", "\n").replace('\r', "\n");
    let profiles = Ini::new_cs().read(lines).map_err(|_| {
        Error::settings("has an unclosed [profile] or a value without a key")
            .hint("Write [default], then the lines token = ... and account = act-...")
    })?;
    if !profiles.contains_key(profile) {
        let nearest = did_you_mean(profile, profiles.keys().map(String::as_str));
        return Err(
            no_profile().hint(nearest.unwrap_or_else(|| format!("Add a [{profile}] section")))
        );
    }
    let own = |profile: &str, key: &str| {
        let (_, value) =
            profiles.get(profile)?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        filled(value.as_deref().map(|value| value.trim_matches(['"', '\'', '`'])))
    };
    let value = |key| own(profile, key).or_else(|| own(DEFAULT_PROFILE, key));
    Ok(Keys { token: value("token"), account: value("account") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_files_as_people_write_them() {
        for (text, profile) in [
            ("[default]\ntoken = t\naccount = a\n", "default"),
            ("; mine\r\n[default]\r\n  # old\r\n  token=\"t\" # new\r\n\taccount: 'a'", "default"),
            ("Token = t\raccount = a", "default"),
            ("[default]\ntoken = t\naccount = b\n[prod]\naccount = a", "prod"),
            (r#" {"token": "t", "account": "a"}"#, "default"),
        ] {
            let Keys { token, account } = parse(text, profile).unwrap();
            assert_eq!((token.as_deref(), account.as_deref()), (Some("t"), Some("a")), "{text:?}");
        }
    }

    #[test]
    fn errors_quote_nothing() {
        for (text, profile) in [
            ("[hunter2\n", "default"),
            ("= hunter2", "default"),
            ("[default]\ntoken = hunter2", "prod"),
            (r#"{"token": hunter2}"#, "default"),
            ("// mine\n{\"token\": \"hunter2\"}", "default"),
            (r#"{"token": "hunter2"}"#, "prod"),
        ] {
            let error = parse(text, profile).err().unwrap().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
