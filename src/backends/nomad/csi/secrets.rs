//! A CSI plugin's credentials: on their way to Nomad, and kept out of messages.

use std::collections::BTreeMap;

use http::HeaderName;
use serde_json::Value;

use crate::model::{Error, Result, Secret};
use crate::transport::http::{Request, secret_header};

/// Parts of the names under which plugins expect credentials.
const CREDENTIALS: [&str; 10] =
    ["auth", "cert", "code", "cred", "key", "pass", "pin", "pw", "secret", "token"];
/// The ends of the names under which they expect a user.
const USERS: [&str; 5] = ["account", "adminid", "user", "userid", "username"];
const LONGEST_WORD: usize = 12;

/// Whether an entry is to be removed from messages. A user's name or a word such as `true` isn't: messages
/// need those, and the gaps would give them away.
pub fn is_confidential(name: &str, value: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    let is_word = value.len() <= LONGEST_WORD && value.bytes().all(|it| it.is_ascii_lowercase());
    CREDENTIALS.iter().any(|part| name.contains(part))
        || !(is_word || USERS.iter().any(|end| name.ends_with(end)))
}

/// The names and values in a mount flag such as `user=db,password=x`.
fn settings(flag: &str) -> impl Iterator<Item = (&str, &str)> {
    flag.split(',').filter_map(|option| option.split_once('='))
}

/// Whether a mount flag has a setting such as `password=`.
pub fn sets_credential(flag: &str) -> bool {
    settings(flag).any(|(name, _)| is_confidential(name, ""))
}

/// The confidential texts in the attribute `secrets`.
pub fn in_secrets(secrets: &Value) -> Vec<String> {
    let entries = secrets.as_object().into_iter().flatten();
    let entries = entries.filter_map(|(name, value)| Some((name, value.as_str()?)));
    entries.filter(|(name, value)| is_confidential(name, value)).map(|it| it.1.into()).collect()
}

/// The confidential texts in the attribute `mount_options`.
pub fn in_mount_options(options: &Value) -> Vec<String> {
    let flags = options["mount_flags"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut texts = Vec::new();
    for flag in flags {
        // A bare number, as in `vers=4`, is too common to remove by itself.
        let is_secret = |&(name, value): &(&str, &str)| {
            is_confidential(name, value.trim_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        texts.extend(settings(flag).filter(is_secret).map(|(_, value)| value.to_owned()));
        texts.extend(is_confidential("", flag).then(|| flag.to_owned()));
    }
    texts
}

pub fn exposed(secrets: Option<&BTreeMap<String, Secret>>) -> BTreeMap<&str, &str> {
    secrets.into_iter().flatten().map(|(key, secret)| (key.as_str(), secret.expose())).collect()
}

/// Whether a secret can be sent in `X-Nomad-CSI-Secrets`, a list of `key=value` pairs with no escaping.
pub fn fits_header(key: &str, secret: &str) -> bool {
    let pair = format!("{key}={secret}");
    let is_special = |c: char| c == ',' || c.is_control();
    !key.contains('=') && pair.trim() == pair && !pair.contains(is_special)
}

/// Adds the secrets as a header, for a request that has no body.
pub fn in_header(request: Request, secrets: &BTreeMap<&str, &str>) -> Result<Request> {
    if let Some((key, _)) = secrets.iter().find(|(key, secret)| !fits_header(key, secret)) {
        let problem = "can't be sent: Nomad takes no comma, line break or space at either end here";
        return Err(Error::at(&format!("secrets.{key}"), problem));
    }
    let pairs: Vec<_> = secrets.iter().map(|(key, secret)| format!("{key}={secret}")).collect();
    let header = secret_header("secrets", &pairs.join(","))?;
    Ok(request.header(HeaderName::from_static("x-nomad-csi-secrets"), header))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_confidential_but_users_and_words_are_not() {
        for (name, value, expected) in [
            ("userID", "nomad", false),
            ("adminID", "csi-admin.1", false),
            ("chap_user_name", "Volume", false),
            ("encrypted", "true", false),
            ("region", "default", false),
            ("userKey", "nomad", true),
            ("encryptionPassphrase", "volume", true),
            ("secret_id", "abc", true),
            ("API-TOKEN", "x", true),
            ("uri", "https://a:b@c", true),
            ("other", "hunter2", true),
            ("other", "correcthorsebattery", true),
        ] {
            assert_eq!(is_confidential(name, value), expected, "{name}");
        }
    }

    #[test]
    fn a_mount_flag_is_confidential_unless_it_is_a_word() {
        let of = |flag| in_mount_options(&json!({ "fs_type": "xfs", "mount_flags": [flag] }));
        assert_eq!(of("noatime"), [""; 0]);
        assert_eq!(of("vers=4.1"), ["vers=4.1"]);
        assert_eq!(of("user=nomad,password=1234"), ["1234", "user=nomad,password=1234"]);
        let flags = ["noatime", "vers=4.1", "user=nomad,password=1234"];
        assert_eq!(flags.map(sets_credential), [false, false, true]);
    }
}
