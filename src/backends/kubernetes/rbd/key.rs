//! Keeps a declared `key` in the volume's Secret, in the form that its driver needs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::access;
use super::credentials::{data_of, decoded, read};
use super::spec::{Driver, Reference, Spec};
use super::volume::Volume;
use super::volume_index::VolumeIndex;
use crate::backends::kubernetes::api::{
    Context, Mutation, NAMESPACES, Object, SECRETS, VOLUMES, tree,
};
use crate::backends::kubernetes::ownership::managers::{self, Managers};
use crate::backends::kubernetes::ownership::marks::Marks;
use crate::model::{Change, Effect, Error, Loss, REDACTED, Result, Secret};
use crate::support::cache::Age;
use crate::support::rbd::key::KeyType;
use crate::support::rbd::{Mount, MountKey, monitor};

/// The declaration, with the key that its `key_from` stands for.
pub async fn fetched<'a>(context: &Context<'_>, spec: &'a Spec) -> Result<Cow<'a, Spec>> {
    let Some(source) = spec.key_from()? else { return Ok(Cow::Borrowed(spec)) };
    Ok(Cow::Owned(Spec { key: Some(source.key(context).await?), ..spec.clone() }))
}

/// A write that puts the declared `key` into a volume's Secret.
pub struct KeyWrite {
    pub changes: Vec<Change>,
    request: Mutation,
    secret: Reference,
    old: Option<Object>,
    user: String,
    key: Secret,
}

impl KeyWrite {
    /// `None` if no key is declared, or the Secret already suits the volume and its driver.
    pub async fn plan(context: &Context<'_>, spec: &Spec, volume: &Volume) -> Result<Option<Self>> {
        let Some(key) = &spec.key else { return Ok(None) };
        let hint = "Name the Secret that is to hold it";
        let attribute = if spec.key_from.is_some() { "key_from" } else { "key" };
        let unnamed = || Error::at(attribute, "needs secret_ref beside it").hint(hint);
        let secret = volume.secret().ok_or_else(unnamed)?;
        // Under noop, an earlier volume has already planned this Secret. Volumes that share one declare the
        // same key.
        if let Some(Effect::Written(None)) = context.ledger.simulated(&secret.key(&SECRETS)) {
            return Ok(None);
        }
        let driver = volume.backing.driver();
        let user = spec.user.clone().or_else(|| volume.backing.source.attributes().user);
        let user = user.unwrap_or_default();
        let wanted = entries(driver, &user, key.expose().trim_start());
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
        let others = VolumeIndex::beside(context, volume.name());
        if wanted.iter().any(|(name, value)| value.is_none() && data.contains_key(*name))
            && let Some(other) = others.clashing_user(driver, &secret).await?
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
        let mut new = tree::without_nulls(json!({ "metadata": secret, "data": wanted }));
        // A declared Secret that has left its creation to this volume is the catalog's own.
        if context.ledger.declared(&secret.key(&SECRETS)).is_some() {
            Marks::put_new(context, &secret.key(&SECRETS), &mut new);
        }
        let request = match &live {
            Some(live) => live.patch(json!({ "data": wanted })),
            None => Object::new(&SECRETS, &new)?.creation(),
        };
        let mut changes = differences(&data, &wanted, &user, key.expose());
        if spec.key_from.is_some() {
            // Entries that nobody else has touched differ only because Ceph has another key.
            let ours = live.as_ref().map(Object::value).transpose()?.unwrap_or_default();
            let ours = Managers::of(&ours, None).by_tautline();
            let is_intact = wanted
                .iter()
                .all(|(name, value)| value.is_none() || ours.at(&["data", name]).is_some());
            for change in changes.iter_mut().filter(|it| it.attribute() != "secret_ref") {
                (change.path, change.is_consequence) =
                    (format!("key_from.{}", change.path), is_intact);
            }
        }
        Ok(Some(Self { changes, request, secret, old: live, user, key: key.clone() }))
    }

    /// What the Secret holds so far, and who relies on that. `volume` is the one that writes it.
    pub async fn losses(&self, context: &Context<'_>, volume: &Volume) -> Result<Vec<Loss>> {
        let (Self { secret, user, key, .. }, hint) = (self, "Give this volume a Secret of its own");
        let Some(old) = &self.old else { return Ok(Vec::new()) };
        let former = Former::of(&data_of(old)?, user, key.expose());
        if former == Former::Alike {
            return Ok(Vec::new());
        }
        let (users, monitors) = (
            access::users_of(context, old, &MountKey::Unknown).await?,
            volume.backing.image().monitors,
        );
        let (own, others): (Vec<_>, Vec<_>) =
            users.iter().partition(|it| it.profile.name == volume.name());
        let (peers, mut strangers): (Vec<_>, Vec<_>) = others.into_iter().partition(|it| {
            it.user.as_ref().is_none_or(|theirs| theirs == user)
                && !monitor::are_apart(&it.image.monitors, &monitors)
        });
        // One that the run gives a key agrees with this one, or neither would be valid.
        strangers.retain(|it| {
            let declared = context.ledger.to_be_applied(&VOLUMES.identity(None, &it.profile.name));
            !declared.is_some_and(|it| it.contains_key("key") || it.contains_key("key_from"))
        });
        let is_rotation = match former {
            Former::Alike | Former::OwnKey => true,
            Former::SomeKey => !own.is_empty() || !peers.is_empty(),
            // An earlier run may have written another user's, or a mistaken one.
            Former::OtherUser | Former::NoKey => {
                !own.is_empty() && managers::is_written_by_tautline(old)?
            }
        };
        if strangers.is_empty() && !is_rotation {
            let clause = format!(
                "Secret {secret} holds another value, which isn't known to be this user's key"
            );
            return Ok(vec![Loss::foreign(clause).hint(hint)]);
        }
        let clause = format!("Secret {secret} has the key of another user, for the volume");
        let loss =
            |it: &Mount| Loss::in_use(&clause).of(format!("'{}'", it.profile.name)).hint(hint);
        Ok(strangers.into_iter().map(loss).collect())
    }

    /// For the plan of a new volume, whose one event would otherwise hide this write.
    pub fn step(&self) -> String {
        format!("write the key to Secret {}", self.secret)
    }

    pub async fn dry_run(&self, context: &Context<'_>) -> Result<()> {
        let namespace = self.secret.namespace.as_deref().unwrap_or_default();
        let pending = [self.secret.key(&SECRETS), NAMESPACES.key(None, namespace)];
        if pending.iter().any(|key| context.ledger.simulated(key).is_some()) {
            return Ok(());
        }
        self.request.check(context).await
    }

    pub async fn apply(&self, context: &Context<'_>) -> Result<()> {
        self.request.send(context).await.map(drop)
    }
}

/// What a Secret holds in the entries that a user's key is to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Former {
    /// Nothing, or the same in the other driver's form.
    Alike,
    OwnKey,
    /// A Ceph key without its user's name.
    SomeKey,
    OtherUser,
    NoKey,
}

impl Former {
    fn of(data: &BTreeMap<String, String>, user: &str, key: &str) -> Self {
        let (names, mut keys) = logins(data);
        keys.retain(|it| it != key.trim());
        match (keys.is_empty(), names.is_empty()) {
            _ if keys.iter().any(|it| KeyType::of(it).is_none()) => Self::NoKey,
            _ if names.iter().any(|it| it != user) => Self::OtherUser,
            (true, _) => Self::Alike,
            (false, true) => Self::SomeKey,
            (false, false) => Self::OwnKey,
        }
    }
}

/// The users and the keys that a Secret's entries name.
fn logins(data: &BTreeMap<String, String>) -> (Vec<String>, Vec<String>) {
    let values = |entries: [&str; 2]| {
        let texts = entries.into_iter().filter_map(|it| decoded(data.get(it)?.clone()));
        Vec::from_iter(texts.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()))
    };
    (values(["userID", "adminId"]), values(["key", "userKey"]))
}

/// What it changes to write the `wanted` entries: the user, the key, or only the form in which the Secret has them.
fn differences(
    data: &BTreeMap<String, String>,
    wanted: &BTreeMap<&str, Option<String>>,
    user: &str,
    key: &str,
) -> Vec<Change> {
    let (names, keys) = logins(data);
    // A key in the user's place must not show.
    let shown = |name| if KeyType::of(name).is_some() { REDACTED } else { name };
    let other_user = names.iter().find(|name| *name != user);
    let mut changes = Vec::from_iter(other_user.map(|it| Change::new("user", shown(it), user)));
    let old = Vec::from_iter(wanted.keys().filter(|name| data.contains_key(**name)));
    let new = Vec::from_iter(wanted.iter().filter(|it| it.1.is_some()).map(|it| it.0));
    let has_key = !keys.is_empty() && keys.iter().all(|it| it == key.trim());
    if !has_key || (changes.is_empty() && old == new) {
        changes.push(Change::new("key", (!data.is_empty()).then_some(REDACTED), REDACTED));
    } else if changes.is_empty() {
        changes.push(Change::new("secret_ref.entries", old, new));
    }
    changes.into_iter().map(|change| Change { is_separate: true, ..change }).collect()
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
    fn tells_a_users_former_key_from_other_values_and_names_what_changes() {
        let [new, old] = [(); 2].map(|()| KeyType::Aes.generate().unwrap().expose().to_owned());
        let wanted = entries(Driver::Csi, "kube", &new);
        for (entries, expected, changed) in [
            ("password=pw", Former::Alike, "key"),
            ("key=NEW", Former::Alike, "secret_ref.entries"),
            ("userID=kube userKey=NEW key=", Former::Alike, "secret_ref.entries"),
            ("userID=kube userKey=OLD", Former::OwnKey, "key"),
            ("key=OLD", Former::SomeKey, "key"),
            ("userID=other userKey=NEW", Former::OtherUser, "user"),
            ("userID=other userKey=OLD", Former::OtherUser, "user key"),
            ("userID=OLD userKey=NEW", Former::OtherUser, "user"),
            ("adminId=root password=pw", Former::OtherUser, "user key"),
            ("key=token", Former::NoKey, "key"),
            ("userID=kube userKey=changeme", Former::NoKey, "key"),
        ] {
            let data =
                entries.split(' ').filter_map(|it| it.split_once('=')).map(|(name, value)| {
                    let value = match value {
                        "NEW" => &new,
                        "OLD" => &old,
                        other => other,
                    };
                    (name.to_owned(), BASE64_STANDARD.encode(value))
                });
            let data = data.collect();
            assert_eq!(Former::of(&data, "kube", &new), expected, "{entries}");
            let changes = differences(&data, &wanted, "kube", &new);
            assert_eq!(Vec::from_iter(changes.iter().map(|it| &*it.path)).join(" "), changed);
            assert!(!format!("{changes:?}").contains(&old), "{entries}");
        }
    }
}
