//! Reads one profile of a credentials file, in any of the formats that Spot's own clients take.

use std::collections::HashMap;
use std::path::Path;

use configparser::ini::Ini;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Error, Result, did_you_mean};
use crate::settings::read_file;
use crate::support::input::Source;

pub const DEFAULT_PROFILE: &str = "default";

/// The token and account from one source, such as a profile.
#[derive(Deserialize)]
pub struct Keys {
    #[serde(alias = "Token", alias = "TOKEN")]
    pub token: Option<String>,
    #[serde(alias = "Account", alias = "ACCOUNT")]
    pub account: Option<String>,
}

/// The trimmed text, unless it is blank.
pub fn filled(text: Option<&str>) -> Option<String> {
    text.map(str::trim).filter(|text| !text.is_empty()).map(String::from)
}

pub fn read_keys(path: &Path, profile: &str) -> Result<Keys> {
    parse(&read_file(path)?, profile).map_err(|error| error.during(path.display()))
}

/// Reads INI, YAML or JSON. No error quotes the text.
fn parse(text: &str, profile: &str) -> Result<Keys> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let uncommented = text.lines().filter_map(|line| line.split(" #").next()?.split("\t#").next());
    let lines: Vec<_> = uncommented.map(str::trim).collect();
    let has_sections = lines.iter().any(|line| line.starts_with('['));
    // Read as INI, the keys of all of YAML's profiles would overwrite each other.
    let opens_mapping = |line: &str| {
        let Some((key, value)) = line.split_once(':') else { return false };
        let is_nested = value.is_empty() || value.trim_start().starts_with(['{', '&', '*', '!']);
        is_nested && !key.contains(['#', ';', '='])
    };
    let is_json = lines.iter().any(|line| line.starts_with('{'));
    let is_yaml = !has_sections && lines.into_iter().any(opens_mapping);
    if is_json || is_yaml { parse_yaml(text, profile) } else { parse_ini(text, profile) }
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
    let has_profiles = all.values().any(|it| it.get("token").is_some());
    let keys = match all.get(profile) {
        Some(keys @ Value::Object(_)) => keys.clone(),
        _ if is_flat && !has_profiles && profile == DEFAULT_PROFILE => all.clone().into(),
        _ => {
            let known = all.iter().filter(|(_, it)| it.is_object()).map(|(name, _)| name);
            return Err(no_profile(profile, known));
        }
    };
    serde_json::from_value(keys).map_err(|_| invalid("its token and account must be text".into()))
}

/// Whether a section has two tokens or accounts. The parser would take the last, which may well be
/// that of a profile whose heading is damaged.
fn has_conflicting_keys(text: &str) -> bool {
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
    if has_conflicting_keys(&text) {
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
