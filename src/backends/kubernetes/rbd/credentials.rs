//! The Secret that a volume signs in to Ceph with.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::csi_config;
use super::spec::Reference;
use crate::backends::kubernetes::api::{Context, Filter, Object, SECRETS};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::ownership::managers;
use crate::model::{Error, ErrorKind, Result, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::MountKey;
use crate::support::rbd::key::KeyType;

/// A Secret's values, in base64.
type Data = BTreeMap<String, String>;

pub async fn read(context: &Context<'_>, secret: &Reference, age: Age) -> Result<Option<Object>> {
    let query = SECRETS.select(secret.namespace.as_deref(), Filter::One(&secret.name));
    Ok(view::list(context, query, age).await?.get(&secret.key(&SECRETS)))
}

pub fn data_of(secret: &Object) -> Result<Data> {
    #[derive(Deserialize)]
    struct Fields {
        #[serde(default)]
        data: Data,
    }
    secret.parse().map(|fields: Fields| fields.data)
}

/// Whether a Secret has what no volume wrote and Ceph doesn't have, such as a passphrase.
pub fn has_more_than_a_key(secret: &Object) -> Result<bool> {
    let is_ours = managers::is_written_by_tautline(secret)?;
    Ok(data_of(secret)?.into_iter().any(|(entry, value)| match entry.as_str() {
        "key" | "userKey" => {
            !is_ours && decoded(value).is_none_or(|it| KeyType::of(it.trim()).is_none())
        }
        other => other != "userID",
    }))
}

/// The Ceph user that ceph-csi would sign in as with a Secret, or why it can't.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Login {
    NoSecret,
    NoKey,
    As(String),
}

pub async fn login(context: &Context<'_>, secret: &Reference, age: Age) -> Result<Login> {
    read(context, secret, age).await?.map_or(Ok(Login::NoSecret), |it| Ok(login_of(&data_of(&it)?)))
}

fn login_of(data: &Data) -> Login {
    let entry = |key: &str| data.get(key).filter(|value| !value.is_empty());
    let text = |key: &str| String::from_utf8(BASE64_STANDARD.decode(entry(key)?).ok()?).ok();
    // With the in-tree `key`, ceph-csi ignores `userID` and `userKey`.
    match (entry("key"), entry("userKey"), text("userID")) {
        (Some(_), ..) => Login::As(text("adminId").unwrap_or_else(|| "admin".into())),
        (None, Some(_), Some(user)) => Login::As(user),
        _ => Login::NoKey,
    }
}

fn key_in(data: &Value) -> Option<String> {
    ["key", "userKey", "adminKey"].iter().find_map(|name| data[name].as_str().map(String::from))
}

pub fn decoded(text: String) -> Option<String> {
    Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(text).ok()?).into())
}

/// Whom a Secret signs in as under ceph-csi, and its key.
pub fn of(secret: &Object) -> Result<(Login, Option<String>)> {
    let key = key_in(&secret.value()?["data"]).and_then(decoded);
    Ok((login_of(&data_of(secret)?), key))
}

/// The user in a Secret of any of ceph-csi's drivers. That for CephFS also takes `adminID`.
pub fn user_of(secret: &Object) -> Result<Option<String>> {
    let mut data = data_of(secret)?;
    Ok(match login_of(&data) {
        Login::As(user) => Some(user),
        _ => data.remove("adminID").and_then(decoded),
    })
}

/// The key that the run is to write to a Secret, by the Secret's own declaration.
pub fn declared_key(context: &Context<'_>, secret: &Reference) -> Option<String> {
    let declared = Value::from(context.ledger.to_be_applied(&secret.key(&SECRETS))?);
    let declared = declared.get("content").unwrap_or(&declared);
    let plain = key_in(&declared["string_data"]).or_else(|| key_in(&declared["stringData"]));
    plain.or_else(|| decoded(key_in(&declared["data"])?))
}

/// The key that a Secret holds once the run is over.
pub async fn final_key(context: &Context<'_>, secret: &Reference) -> Result<MountKey> {
    let (ledger, identity) = (context.ledger, secret.key(&SECRETS));
    let live = unless_denied(read(context, secret, Age::Recent).await)?.flatten();
    let live = live.as_ref().map(Object::value).transpose()?.unwrap_or_default();
    // A volume's `key` can't get into an immutable Secret.
    let is_mutable = live["immutable"] != true;
    let volume = Value::from(ledger.sharer(&identity).filter(|_| is_mutable));
    if !volume["key_from"].is_null() {
        return Ok(MountKey::OfUser);
    }
    let declared =
        volume["key"].as_str().map(String::from).or_else(|| declared_key(context, secret));
    if declared.is_none()
        && (ledger.is_deferred(&identity) || (is_mutable && ledger.has_deferred_user(&identity)))
    {
        return Ok(MountKey::Deferred);
    }
    Ok(MountKey::of(declared.or_else(|| decoded(key_in(&live["data"])?)).as_deref()))
}

/// Refuses a Secret that can't sign in, or would as someone else. `false` means that it doesn't exist.
pub async fn check_login(
    context: &Context<'_>,
    secret: &Reference,
    user: Option<&String>,
    age: Age,
) -> Result<bool> {
    match (login(context, secret, age).await, user) {
        (Ok(Login::NoSecret), _) => Ok(false),
        (Ok(Login::NoKey), _) => {
            Err(Error::refused(format!("Secret {secret} has no credentials that ceph-csi can use"))
                .hint("Give it userID and userKey"))
        }
        (Ok(Login::As(actual)), Some(user)) if actual != *user => {
            // Any other name is one of the Secret's values, which are never shown.
            let other = if actual == "admin" { "admin" } else { "another user" };
            Err(Error::refused(format!(
                "ceph-csi would sign in with Secret {secret} as {other}, not as '{user}'"
            ))
            .hint("Point secret_ref at a Secret with that userID and its userKey, and no `key`"))
        }
        (Ok(Login::As(_)), _) => Ok(true),
        (Err(error), None) if error.kind == ErrorKind::Denied => Ok(true),
        (Err(error), _) => Err(error.during("checking whom the Secret signs in as")),
    }
}

/// The in-tree driver uses the last entry that it meets in a Secret as the key, whatever its name.
pub async fn warn_of_several_entries(context: &Context<'_>, secret: &Reference) -> Result<()> {
    if !csi_config::lacks_in_tree(context).await?
        && let Some(found) = unless_denied(read(context, secret, Age::Recent).await)?.flatten()
        && data_of(&found)?.len() > 1
    {
        context.warnings.add(format!(
            "Secret {secret} has several entries, but the in-tree driver needs it to hold only the key"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_in_tree_key_signs_in_as_admin_whatever_else_is_there() {
        let login = |entries: &[(&str, &str)]| {
            let encoded =
                entries.iter().map(|(key, value)| (key.to_string(), BASE64_STANDARD.encode(value)));
            login_of(&encoded.collect())
        };
        assert_eq!(login(&[("userID", "kube"), ("userKey", "k")]), Login::As("kube".into()));
        let both = [("userID", "kube"), ("userKey", "k"), ("key", "k")];
        assert_eq!(login(&both), Login::As("admin".into()));
        assert_eq!(login(&[("key", "k"), ("adminId", "kube")]), Login::As("kube".into()));
        assert_eq!(login(&[("userKey", "k")]), Login::NoKey);
    }
}
