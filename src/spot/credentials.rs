//! Finds the token and account: in the target's section, or where Spot's own clients look.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use configparser::ini::Ini;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::input::Source;
use crate::resource::{Error, Result, did_you_mean};
use crate::settings::{Target, read_file, read_filled, variable};

const DEFAULT_PROFILE: &str = "default";

/// Each pair has the name that Spot's Go clients read, then the one that its Python client reads.
const FILE_VARIABLES: [&str; 2] = ["SPOTINST_CREDENTIALS_FILE", "SPOTINST_SHARED_CREDENTIALS_FILE"];
const PROFILE_VARIABLES: [&str; 2] = ["SPOTINST_CREDENTIALS_PROFILE", "SPOTINST_PROFILE"];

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

/// The token and account from one source, such as a profile.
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
                        None if target.is_default => default_file()?,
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
        let merges = variable("SPOTINST_FEATURE_FLAGS").is_some_and(|flags| {
            flags.split(',').any(|flag| {
                matches!(flag.trim(), "MergeCredentialsChain" | "MergeCredentialsChain=true")
            })
        });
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

fn filled(text: Option<&str>) -> Option<String> {
    text.map(str::trim).filter(|text| !text.is_empty()).map(String::from)
}

fn read_keys(path: &Path, profile: &str) -> Result<Keys> {
    parse(&read_file(path)?, profile).map_err(|error| error.during(path.display()))
}

/// Reads INI, YAML or JSON. No error quotes the text.
fn parse(text: &str, profile: &str) -> Result<Keys> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = || {
        text.lines().map(|line| {
            line.split(" #").flat_map(|it| it.split("\t#")).next().unwrap_or_default().trim()
        })
    };
    let has_sections = lines().any(|line| line.starts_with('['));
    // Read as INI, the keys of all of YAML's profiles would overwrite each other.
    let opens_mapping = |line: &str| {
        let value = line.split_once(':').filter(|(key, _)| !key.contains(['#', ';', '=']));
        value.is_some_and(|(_, it)| {
            it.is_empty() || it.trim_start().starts_with(['{', '&', '*', '!'])
        })
    };
    let is_json = lines().any(|line| line.starts_with('{'));
    if is_json || (!has_sections && lines().any(opens_mapping)) {
        parse_yaml(text, profile)
    } else {
        parse_ini(text, profile)
    }
}

fn no_profile<'a>(profile: &str, known: impl IntoIterator<Item = &'a String>) -> Error {
    let nearest = did_you_mean(profile, known.into_iter().map(String::as_str));
    Error::settings(format!("has no profile '{profile}'")).hint(nearest.unwrap_or("Add it".into()))
}

/// Unlike in INI, a profile inherits nothing from `default`. Spot's Python client does the same.
fn parse_yaml(text: String, profile: &str) -> Result<Keys> {
    let invalid = |problem: String| {
        Error::settings(problem)
            .hint("Write default:, and indented below it token: ... and account: act-...")
    };
    let documents = Source::new("line", text).documents();
    let documents = documents.map_err(|error| {
        let line = error.message.split(": ").next().unwrap_or_default().replace(':', " ");
        invalid(format!("is not valid YAML or JSON, at {line}"))
    })?;
    let [(_, Value::Object(all))] = documents.as_slice() else {
        return Err(invalid("is not one hash of profiles".into()));
    };
    let is_flat = all.iter().any(|(key, it)| key.eq_ignore_ascii_case("token") && !it.is_object());
    let keys = match all.get(profile) {
        Some(keys @ Value::Object(_)) => keys.clone(),
        _ if is_flat
            && profile == DEFAULT_PROFILE
            && !all.values().any(|it| it.get("token").is_some()) =>
        {
            all.clone().into()
        }
        _ => {
            return Err(no_profile(
                profile,
                all.iter().filter(|(_, it)| it.is_object()).map(|(name, _)| name),
            ));
        }
    };
    serde_json::from_value(keys).map_err(|_| invalid("its token and account must be text".into()))
}

/// Whether a section has two tokens or accounts. The parser would take the last, which may well be
/// that of a profile whose heading is damaged.
fn has_rivals(text: &str) -> bool {
    let (mut section, mut seen) = ("", HashMap::new());
    text.lines().map(str::trim).any(|line| {
        if line.starts_with('[') {
            section = line;
        }
        let Some((key, value)) = line.split_once(['=', ':']) else { return false };
        let (key, value) = (key.trim().to_lowercase(), value.trim());
        ["token", "account"].contains(&key.as_str())
            && seen.insert((section, key), value).is_some_and(|earlier| earlier != value)
    })
}

fn parse_ini(text: String, profile: &str) -> Result<Keys> {
    if has_rivals(&text) {
        return Err(Error::settings("has two tokens or accounts in one profile")
            .hint("Remove one, or give it a [profile] of its own"));
    }
    let profiles = Ini::new_cs().read(text).map_err(|_| {
        Error::settings("has an unclosed [profile] or a value without a key")
            .hint("Write [default], then the lines token = ... and account = act-...")
    })?;
    if !profiles.contains_key(profile) {
        return Err(no_profile(profile, profiles.keys()));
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
            ("token: t\naccount: a", "default"),
            ("default:\t# mine\n  token: t\n  account: a\nprod:\t# live\n  token: p", "default"),
            ("default:\n  token: t\n  account: a\nprod:\n  token: p\n  account: q\n", "default"),
            (
                "---\r\n# mine\r\nprod: # live\r\n  token: 't'\r\n  account: a\r\ndefault:\r\n  token: d",
                "prod",
            ),
            ("default: {token: t, account: a}\nprod: {token: p, account: q}", "default"),
            ("default: &ours\n  token: t\n  account: a\nprod: &theirs\n  token: p", "default"),
            (r#"{"default": {"token": "t", "account": "a"}, "prod": {"token": "p"}}"#, "default"),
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
            (r#"{"token": "hunter2" "account": "a"}"#, "default"),
            ("prod:\n  token: hunter2", "default"),
            ("token: t\n---\ntoken: hunter2", "default"),
            ("[default]\ntoken = t\n#[prod]\nToken = hunter2", "default"),
            ("default:\ntoken: t\nprod:\ntoken: hunter2", "default"),
            ("default:\n\ttoken: t\nprod:\n\ttoken: hunter2", "default"),
            ("default:\n  token: t\ndefault:\n  token: hunter2", "default"),
            ("// mine\n{\"token\": \"hunter2\"}", "default"),
            (r#"{"token": "hunter2"}"#, "prod"),
        ] {
            let error = parse(text, profile).err().unwrap().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
