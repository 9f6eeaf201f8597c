//! Keeps a declared `key` in the volume's Secret, in the form that its driver needs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::access;
use super::credentials::{self, Login, data_of, read};
use super::spec::{Driver, Reference, Spec};
use super::volume::Volume;
use super::volume_index::VolumeIndex;
use crate::backends::kubernetes::api::{
    Context, Mutation, NAMESPACES, Object, SECRETS, VOLUMES, tree,
};
use crate::backends::kubernetes::ownership::managers;
use crate::backends::kubernetes::ownership::marks::Marks;
use crate::model::{Change, Effect, Error, Loss, REDACTED, Result, Secret};
use crate::support::cache::Age;
use crate::support::rbd::MountKey;
use crate::support::rbd::key::KeyType;

/// The declaration, with the key that its `key_from` stands for.
pub async fn fetched<'a>(context: &Context<'_>, spec: &'a Spec) -> Result<Cow<'a, Spec>> {
    let Some(source) = spec.key_from()? else { return Ok(Cow::Borrowed(spec)) };
    Ok(Cow::Owned(Spec { key: Some(source.key(context).await?), ..spec.clone() }))
}

/// A write that puts the declared `key` into a volume's Secret.
pub struct KeyWrite {
    pub change: Change,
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
        let change = Change::new("key", (!data.is_empty()).then_some(REDACTED), REDACTED);
        let change = Change { is_separate: true, ..change };
        Ok(Some(Self { change, request, secret, old: live, user, key: key.clone() }))
    }

    /// What the Secret holds so far, and who relies on that. `volume` is the name of the one that writes it.
    pub async fn losses(&self, context: &Context<'_>, volume: &str) -> Result<Vec<Loss>> {
        let (Self { secret, user, .. }, hint) = (self, "Give this volume a Secret of its own");
        let Some(old) = &self.old else { return Ok(Vec::new()) };
        let (login, Some(key)) = credentials::of(old)? else { return Ok(Vec::new()) };
        let users = access::users_of(context, old, &MountKey::Unknown).await?;
        let is_rotation = KeyType::of(key.trim()).is_some()
            && (login == Login::As(user.clone()) || managers::is_written_by_tautline(old)?);
        if users.is_empty() && !is_rotation && !["", self.key.expose().trim()].contains(&key.trim())
        {
            let clause =
                format!("Secret {secret} holds another value, which no volume is known to use");
            return Ok(vec![Loss::foreign(clause).hint(hint)]);
        }
        // One that the run gives a key agrees with this one, or neither would be valid.
        let is_rewritten = |name: &str| {
            let declared = context.ledger.to_be_applied(&VOLUMES.identity(None, name));
            declared.is_some_and(|it| it.contains_key("key") || it.contains_key("key_from"))
        };
        let others =
            users.iter().filter(|it| it.user.as_ref().is_some_and(|theirs| theirs != user));
        let others =
            others.map(|it| &it.profile.name).filter(|it| *it != volume && !is_rewritten(it));
        let clause = format!("Secret {secret} has the key of another user, for the volume");
        Ok(others.map(|name| Loss::in_use(&clause).of(format!("'{name}'")).hint(hint)).collect())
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
