//! Secrets and mount flags. Nomad never shows them, and every write replaces them, so the record holds a
//! fingerprint of what was last sent.

use serde_json::json;

use super::live::Live;
use super::volume::Volume;
use super::wanted::Wanted;
use super::{ceph, secrets};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::record::{Facts, Fingerprint};
use crate::model::{Change, Error, Loss, REDACTED, Result};

const SECRETS: &str = "secrets";
const FLAGS: &str = "mount_options.mount_flags";

const NO_SECRETS: &str = "{}";
const NO_FLAGS: &str = "[]";
/// Equals no declared value, as it isn't JSON.
const IN_DOUBT: &str = "in doubt";

/// The declared values, each spelled the same way on every run.
fn declared(wanted: &Wanted) -> impl Iterator<Item = (&'static str, String)> {
    let secrets = wanted.spec.secrets.as_ref().map(|it| json!(secrets::exposed(Some(it))));
    let flags = wanted.mount_flags().map(|_| json!(wanted.exposed_flags()));
    [(SECRETS, secrets), (FLAGS, flags)]
        .into_iter()
        .filter_map(|(path, value)| Some((path, value?.to_string())))
}

/// Whether a volume has this value, if that can be told.
async fn holds(context: &Context<'_>, live: &Live, path: &str, value: &str) -> Option<bool> {
    if path == FLAGS && (value == NO_FLAGS || !live.volume.has_flags()) {
        return Some(value == NO_FLAGS && !live.volume.has_flags());
    }
    let facts = live.record.facts()?;
    match facts.sent.get(path) {
        Some(fingerprint) => Some(fingerprint.matches(context.memo, value).await),
        // Tautline made the volume, and sent none.
        None => facts.origin.map(|_| value == NO_SECRETS),
    }
}

/// The declared values that are known to differ.
pub async fn changes(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Vec<Change> {
    let mut changes = Vec::new();
    for (path, value) in declared(wanted) {
        if holds(context, live, path, &value).await == Some(false) {
            // Secrets are compared with what was last sent, so no drift in them can be seen.
            changes.push(Change { is_consequence: path == SECRETS, ..change(wanted, path) });
        }
    }
    changes
}

/// What a refresh reports, which sends every declared value.
pub fn pushes(wanted: &Wanted) -> Vec<Change> {
    declared(wanted).map(|(path, _)| change(wanted, path)).collect()
}

fn change(wanted: &Wanted, path: &str) -> Change {
    let is_fetched = |name: &String| ["userID", "userKey"].contains(&name.as_str());
    let has_only_key = wanted.spec.key_from.is_some()
        && wanted.spec.secrets.iter().flat_map(|it| it.keys()).all(is_fetched);
    let path = if path == SECRETS && has_only_key { "key_from.key" } else { path };
    Change::new(path, REDACTED, REDACTED)
}

/// Whether a volume has secrets, if that can be told.
pub async fn has_secrets(context: &Context<'_>, live: &Live) -> Option<bool> {
    let recorded = holds(context, live, SECRETS, NO_SECRETS).await.map(|has_none| !has_none);
    // ceph-csi mounts nothing without them.
    recorded.or_else(|| ceph::image(&live.volume.external_id, &live.volume.context).map(|_| true))
}

/// An omitted attribute is unmanaged, so a write that would erase one is refused. Secrets that the volume
/// may have are a loss.
pub fn erasure(wanted: &Wanted, old: &Volume, has_secrets: Option<bool>) -> Result<Option<Loss>> {
    let refusal = |what, hint: &str| {
        let problem = format!("this change would erase its {what}, which Nomad doesn't show");
        Err(Error::refused(problem).hint(hint))
    };
    if old.has_flags() && wanted.mount_flags().is_none() {
        let hint = "Declare them as mount_flags in mount_options, or [] to drop them";
        return refusal("mount flags", hint);
    }
    match has_secrets {
        _ if wanted.spec.secrets.is_some() => Ok(None),
        Some(true) => refusal("secrets", "Declare them as secrets, or {} to drop them"),
        None => {
            let clause = "it would erase any secrets that the volume has, which Nomad doesn't show";
            Ok(Some(Loss::unseen(clause).hint("Declare them as secrets, or {} if it has none")))
        }
        Some(false) => Ok(None),
    }
}

/// The facts of a volume once it has been sent the declaration.
pub async fn sent(context: &Context<'_>, wanted: &Wanted, mut facts: Facts) -> Facts {
    let mut former = std::mem::take(&mut facts.sent);
    let erased = wanted.spec.secrets.is_none().then(|| (SECRETS, NO_SECRETS.to_owned()));
    for (path, value) in declared(wanted).chain(erased) {
        if value == NO_FLAGS || (value == NO_SECRETS && facts.origin.is_some()) {
            continue;
        }
        let fingerprint = match former.remove(path) {
            Some(former) if former.matches(context.memo, &value).await => former,
            _ => Fingerprint::of(context.memo, &value).await,
        };
        facts.sent.insert(path.into(), fingerprint);
    }
    Facts { ceph_user: wanted.ceph_user().map(Into::into), ..facts }
}

/// The facts to hold while a write takes a volume from `old` to `new`. Should the run die, the next one
/// sends what was to change, also if the manifest was reverted.
pub async fn in_doubt(context: &Context<'_>, old: &Facts, new: &Facts) -> Facts {
    let mut facts = old.clone();
    for path in [SECRETS, FLAGS] {
        let is_known = old.origin.is_some() || old.sent.contains_key(path);
        if is_known && old.sent.get(path) != new.sent.get(path) {
            facts.sent.insert(path.into(), Fingerprint::of(context.memo, IN_DOUBT).await);
        }
    }
    facts
}

/// Takes the declared values for those of a volume that someone else made, so that a later change shows.
/// `None` if there is nothing to learn.
pub async fn assumed(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Option<Facts> {
    let mut learnt = None;
    for (path, value) in declared(wanted).filter(|_| !live.record.is_hidden()) {
        // That a manifest declares no secrets is too weak a reason to erase them unasked later on.
        if value != NO_SECRETS && holds(context, live, path, &value).await.is_none() {
            let facts =
                learnt.get_or_insert_with(|| live.record.facts().cloned().unwrap_or_default());
            facts.sent.insert(path.into(), Fingerprint::of(context.memo, &value).await);
            if path == SECRETS {
                facts.ceph_user = wanted.ceph_user().map(Into::into);
            }
        }
    }
    learnt
}
