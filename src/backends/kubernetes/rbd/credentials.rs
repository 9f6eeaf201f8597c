//! The Secret that a volume signs in to Ceph with. Each driver needs it in a form of its own.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::spec::{Driver, Reference, Spec};
use super::volume::Volume;
use super::{census, csi_config};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{NAMESPACES, Object, SECRETS};
use crate::backends::kubernetes::api::requests;
use crate::backends::kubernetes::cluster::view::{self, Filter};
use crate::model::{Change, Effect, Error, ErrorKind, Key, REDACTED, Result, unless_denied};
use crate::support::cache::Age;
use crate::transport::http::Request;

/// A Secret's values, in base64.
type Data = BTreeMap<String, String>;

pub fn key_of(secret: &Reference) -> Key {
    SECRETS.key(secret.namespace.as_deref(), &secret.name)
}

async fn read(context: &Context<'_>, secret: &Reference, age: Age) -> Result<Option<Object>> {
    let table =
        view::list(context, &SECRETS, secret.namespace.as_deref(), Filter::One(&secret.name), age)
            .await?;
    Ok(table.get(&key_of(secret)))
}

fn data_of(secret: &Object) -> Result<Data> {
    #[derive(Deserialize)]
    struct Fields {
        #[serde(default)]
        data: Data,
    }
    secret.parse().map(|fields: Fields| fields.data)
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

/// A write that puts the declared `key` into a volume's Secret.
pub struct KeyWrite {
    pub change: Change,
    request: Request,
    secret: Reference,
}

impl KeyWrite {
    /// `None` if no key is declared, or the Secret already suits the volume and its driver.
    pub async fn plan(context: &Context<'_>, spec: &Spec, volume: &Volume) -> Result<Option<Self>> {
        let Some(key) = &spec.key else { return Ok(None) };
        let secret = volume.secret().ok_or_else(|| {
            Error::at("key", "needs secret_ref beside it")
                .hint("Name the Secret that is to hold it")
        })?;
        // Under noop, an earlier volume has already planned this Secret. Volumes that share one declare the
        // same key.
        if let Some(Effect::Written(None)) = context.ledger.simulated(&key_of(&secret)) {
            return Ok(None);
        }
        let driver = volume.backing.driver();
        let user = spec.user.clone().or_else(|| volume.backing.source.attributes().user);
        let wanted = entries(driver, &user.unwrap_or_default(), key.expose());
        let suits = |live: &Option<Object>| -> Result<bool> {
            let Some(data) = live.as_ref().map(data_of).transpose()? else { return Ok(false) };
            Ok(wanted.iter().all(|(name, value)| data.get(*name) == value.as_ref()))
        };
        if suits(&read(context, &secret, Age::Any).await?)? {
            return Ok(None);
        }
        let live = read(context, &secret, Age::Now).await?;
        if suits(&live)? {
            return Ok(None);
        }

        let data = live.as_ref().map(data_of).transpose()?.unwrap_or_default();
        if wanted.iter().any(|(name, value)| value.is_none() && data.contains_key(*name))
            && let Some(other) = census::under_other_driver(context, volume, &secret).await?
        {
            return Err(Error::refused(format!(
                "volume '{other}' uses Secret {secret} under the other driver, which needs another form of it"
            ))
            .hint("Give this volume a Secret of another name"));
        }
        if driver == Driver::InTree && data.keys().any(|name| !wanted.contains_key(name.as_str())) {
            return Err(Error::refused(format!(
                "Secret {secret} has other entries, any of which the in-tree driver may take for the key"
            ))
            .hint("Give this volume a Secret of its own"));
        }
        // ceph-csi prefers an entry `key` to `userKey`, so that entry has to go. That is safe only if it is a copy.
        let copies = [wanted.get("userKey").and_then(Option::as_ref), data.get("userKey")];
        let is_copy = |value| copies.contains(&Some(value));
        if driver != Driver::InTree && data.get("key").is_some_and(|value| !is_copy(value)) {
            return Err(Error::refused(format!(
                "Secret {secret} has an entry 'key' with another value, which ceph-csi would use instead"
            ))
            .hint("Give this volume a Secret of its own"));
        }
        let request = match &live {
            Some(live) => requests::merge_patch(&SECRETS, live, json!({ "data": wanted })),
            None => {
                let mut new = json!({ "metadata": { "name": secret.name } });
                json_patch::merge(&mut new, &json!({ "data": wanted }));
                requests::create(&SECRETS, secret.namespace.as_deref(), &new)
            }
        };
        let change = Change::new("key", (!data.is_empty()).then_some(REDACTED), REDACTED);
        Ok(Some(Self { change: Change { is_separate: true, ..change }, request, secret }))
    }

    pub async fn dry_run(&self, context: &Context<'_>) -> Result<()> {
        let namespace = self.secret.namespace.as_deref().unwrap_or_default();
        let pending = [key_of(&self.secret), NAMESPACES.key(None, namespace)];
        if pending.iter().any(|key| context.ledger.simulated(key).is_some()) {
            return Ok(());
        }
        let request = requests::dry_run(self.request.clone());
        context.client.write(&request, context.warnings).await.map(drop)
    }

    pub async fn apply(&self, context: &Context<'_>) -> Result<()> {
        context.client.write(&self.request, context.warnings).await.map(drop)
    }
}

/// The entries that a driver needs, and as `None` those that would mislead it.
fn entries(driver: Driver, user: &str, key: &str) -> BTreeMap<&'static str, Option<String>> {
    let under = |needed_by, text: &str| (driver == needed_by).then(|| BASE64_STANDARD.encode(text));
    BTreeMap::from([
        ("key", under(Driver::InTree, key)),
        ("adminId", None),
        ("userID", under(Driver::Csi, user)),
        ("userKey", under(Driver::Csi, key)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_in_tree_key_signs_in_as_admin_whatever_else_is_there() {
        let login = |entries: &[(&str, &str)]| {
            login_of(
                &entries
                    .iter()
                    .map(|(key, value)| (key.to_string(), BASE64_STANDARD.encode(value)))
                    .collect(),
            )
        };
        assert_eq!(login(&[("userID", "kube"), ("userKey", "k")]), Login::As("kube".into()));
        assert_eq!(
            login(&[("userID", "kube"), ("userKey", "k"), ("key", "k")]),
            Login::As("admin".into())
        );
        assert_eq!(login(&[("key", "k"), ("adminId", "kube")]), Login::As("kube".into()));
        assert_eq!(login(&[("userKey", "k")]), Login::NoKey);
    }
}
