//! A user as the volumes of a run find it.

use serde::Deserialize;

use super::caps::{self, Declared};
use super::{User, granted};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::names::{Place, entity};
use crate::model::{Error, ErrorKind, Intent, Result, Secret};
use crate::support::cache::{Age, CachedBy};
use crate::support::rbd::user_key;

/// A user, or `None` if there is none.
pub enum Found {
    /// As Ceph has it.
    Live(Option<User>),
    /// As the run is yet to make it, so that it can't sign in so far.
    Planned(Option<User>),
}

/// The user as Ceph has it, read once for all its volumes. It takes mon 'allow *'.
pub async fn live(context: &Context<'_>, name: &str, is_recent: bool) -> Result<Option<User>> {
    let age = match (context.ledger.step(&user_key(name)), is_recent) {
        (Some(step), true) => Age::Wave(step.finished_at),
        (Some(step), false) => Age::Since(step.finished_at),
        (None, true) => Age::Recent,
        (None, false) => Age::Any,
    };
    let (entity, users) = (entity("user", name)?, context.memo.get::<CachedBy<String, _>>());
    users.of(name).get(age, super::read(context.client, &entity)).await
}

/// For `key_from`: the key that the user has at this point of the run.
pub async fn key(context: &Context<'_>, name: &str) -> Result<Secret> {
    let user = match context.ledger.simulated(&user_key(name)) {
        Some(effect) => effect.projection().cloned(),
        None => live(context, name, false).await.map_err(|error| match error.kind {
            ErrorKind::Denied => error.hint("Reading a key takes a user with mon 'allow *'"),
            _ => error,
        })?,
    };
    user.map(|user| user.key).ok_or_else(|| {
        Error::refused(format!("Ceph has no user '{name}'"))
            .hint("Check the name, or declare that ceph_client")
    })
}

/// The user once the run is over. A Secret doesn't wait for its volume's user, so that may be yet to change, or
/// be changing while it is read.
pub async fn eventual(context: &Context<'_>, name: &str) -> Result<Found> {
    let (ledger, identity) = (context.ledger, user_key(name));
    if let Some(effect) = ledger.simulated(&identity) {
        return Ok(Found::Planned(effect.projection().cloned()));
    }
    let live = live(context, name, !context.noop).await?;
    let Declaration { key, caps } = Declaration::of(context, name);
    let key = key.map(|it| Secret::from(it.expose().trim().to_owned()));
    let Some(key) = key.filter(|key| live.as_ref().is_none_or(|it| !it.has_key(key))) else {
        return Ok(Found::Live(live));
    };
    // A key that the user will be refused must not get into a Secret first.
    if ledger.foresee(&identity).await.is_err() {
        return Ok(Found::Live(live));
    }
    let mut all = live.map(|it| it.caps).unwrap_or_default();
    all.extend(caps.unwrap_or_default().check()?);
    let (entity, caps) = (entity("user", name)?, granted(all));
    Ok(Found::Planned(Some(User { entity, key, pending_key: None, caps })))
}

/// The live user, with the caps that the run is to give it.
pub async fn with_final_caps(context: &Context<'_>, name: &str) -> Result<Option<User>> {
    let Some(mut user) = live(context, name, !context.noop).await? else { return Ok(None) };
    user.caps.extend(Declaration::of(context, name).caps.unwrap_or_default().check()?);
    Ok(Some(User { caps: granted(user.caps), ..user }))
}

#[derive(Default, Deserialize)]
struct Declaration {
    key: Option<Secret>,
    caps: Option<Declared>,
}

impl Declaration {
    fn of(context: &Context<'_>, name: &str) -> Self {
        let (ledger, identity) = (context.ledger, user_key(name));
        let is_due = ledger.intent(&identity) == Some(Intent::Keep);
        let declared = ledger.to_be_applied(&identity).filter(|_| is_due);
        declared.and_then(|it| Self::deserialize(&it).ok()).unwrap_or_default()
    }
}

impl User {
    pub fn has_key(&self, key: &Secret) -> bool {
        self.pending_key.iter().chain([&self.key]).any(|it| it.expose() == key.expose())
    }

    pub fn has_caps_for(&self, daemon: &str) -> bool {
        self.caps.get(daemon).is_some_and(|caps| !caps.is_empty())
    }

    /// Whether its caps may differ between the images of one place.
    pub fn has_caps_by_image(&self) -> bool {
        self.caps.get("osd").is_some_and(|osd| osd.contains("object_prefix"))
    }

    pub fn writes(&self, place: &Place) -> bool {
        self.caps.get("osd").is_some_and(|osd| caps::reach(osd, place, true))
    }

    pub fn may_read(&self, place: &Place) -> bool {
        self.caps.get("osd").is_some_and(|osd| caps::may_use(osd, place, false))
    }

    pub fn may_write(&self, place: &Place) -> bool {
        self.caps.get("osd").is_some_and(|osd| caps::may_write(osd, place))
    }
}
