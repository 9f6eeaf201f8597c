//! Whom a volume is kept for if its declaration doesn't say. Left open, it would go, with its data, to the first
//! claim that fits, in any namespace.

use serde_json::{Value, json};

use super::spec::{Reference, Spec};
use super::volume::Volume;
use crate::backends::kubernetes::api::{CLAIMS, Context, DEFAULT_NAMESPACE, VOLUMES};
use crate::backends::kubernetes::cluster::{storage, users, view};
use crate::backends::kubernetes::ownership::marks::RESERVED;
use crate::model::{Change, Changes, ErrorKind, Result, unless_denied};
use crate::support::cache::Age;

/// The claim that a new volume is reserved for unless one names it. `None` if its declaration decides.
pub fn namesake(name: &str, spec: &Spec) -> Option<Reference> {
    let is_decided =
        spec.claim.is_some() || spec.storage_class.as_ref().is_some_and(|class| !class.is_empty());
    let home = spec.secret_ref.as_ref().and_then(|secret| secret.namespace.as_deref());
    (!is_decided).then(|| Reference::new(home.or(Some(DEFAULT_NAMESPACE)), name))
}

/// The patch that reserves a new volume.
pub async fn of_new(context: &Context<'_>, name: &str, spec: &Spec) -> Result<Value> {
    let Some(namesake) = namesake(name, spec) else { return Ok(json!({})) };
    let claimant = match claimant(context, name, &namesake, Age::Recent).await {
        Err(error) if error.kind == ErrorKind::Denied => {
            context.warnings.add(format!("volume '{name}' is reserved for claim {namesake}, as no claims can be seen. Declare claim"));
            None
        }
        found => found?,
    };
    Ok(patch(&claimant.unwrap_or((namesake, None))))
}

/// The patch that gives a volume which was never bound to a claim that names it.
pub async fn revised(
    context: &Context<'_>,
    spec: &Spec,
    live: &Volume,
    changes: &mut Changes,
) -> Result<Value> {
    let is_unbound = live.settings.claim_ref.as_ref().is_some_and(|it| it.uid.is_none());
    let is_chosen = |it: &Reference| live.object.annotation(RESERVED) == Some(&it.to_string());
    let revisable = live.claim().filter(|it| is_unbound && spec.claim.is_none() && is_chosen(it));
    let Some(held) = revisable else { return Ok(json!({})) };
    if let Some(Some(new)) = unless_denied(claimant(context, live.name(), &held, Age::Any).await)?
        && new.0 != held
    {
        changes.0.push(Change::new("claim", held.to_string(), new.0.to_string()));
        return Ok(patch(&new));
    }
    Ok(json!({}))
}

/// A claim that names the volume: one of this run's, else the `favourite`, else any. One that has lost its
/// volume comes with its uid, without which it would never bind again.
async fn claimant(
    context: &Context<'_>,
    volume: &str,
    favourite: &Reference,
    age: Age,
) -> Result<Option<(Reference, Option<String>)>> {
    let key = VOLUMES.identity(None, volume);
    let declared = context.ledger.users(&key).into_iter().find(|user| user.kind == CLAIMS.kind);
    let declared = declared.map(|it| Reference::new(it.namespace(), &it.name));
    let live = match users::among(context, &CLAIMS, &key, age).await {
        Err(error) if error.kind == ErrorKind::Denied && declared.is_some() => Vec::new(),
        live => live?,
    };
    let mut claimants = Vec::new();
    for claim in live.iter().filter(|it| !view::is_leaving(context, it)) {
        let uid = storage::is_bound(claim)?.then(|| claim.uid().to_owned());
        claimants.push((Reference::new(claim.namespace(), claim.name()), uid));
    }
    claimants.extend(declared.clone().map(|claim| (claim, None)));
    let is_other = |claim: &Reference| Some(claim) != declared.as_ref();
    Ok(claimants.into_iter().min_by_key(|(it, uid)| (is_other(it), uid.is_none(), it != favourite)))
}

fn patch((claim, uid): &(Reference, Option<String>)) -> Value {
    json!({
        "metadata": { "annotations": { RESERVED: claim.to_string() } },
        "spec": { "claimRef": { "namespace": claim.namespace, "name": claim.name, "uid": uid } },
    })
}
