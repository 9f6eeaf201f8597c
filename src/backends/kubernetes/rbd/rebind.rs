//! Gives a volume that holds a claim's data to another claim, which takes `rebind`. Kubernetes never does: it keeps
//! the volume of a deleted claim from every new one, even of the same name.
//!
//! One write takes the volume from the old claim and reserves it for the new one, so no third can come between.

use serde_json::{Value, json};

use super::spec::{ReclaimPolicy, Reference, Spec};
use super::volume::Volume;
use super::{handover, leftovers};
use crate::backends::kubernetes::api::{CLAIMS, Context, Object, VOLUMES};
use crate::backends::kubernetes::cluster::offer::Offer;
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::cluster::view;
use crate::model::{Change, Changes, Error, Intent, Loss, Result, unless_denied};

/// Gives a volume to a claim.
pub struct Rebinding {
    /// The claim that it had, for the report.
    former: String,
    claim: Reference,
    /// That of the claim which waits. Without it, the volume is reserved for one that is yet to be made.
    uid: Option<String>,
    pub losses: Vec<Loss>,
}

impl Rebinding {
    fn new(former: impl ToString, claim: Reference, waiting: Option<&Object>) -> Self {
        // A claim that noop has only planned has none.
        let uid = waiting.map(|it| it.uid().to_owned()).filter(|it| !it.is_empty());
        Self { former: former.to_string(), claim, uid, losses: Vec::new() }
    }

    pub fn add_to(&self, volume: &mut Value, changes: &mut Changes) {
        let Self { former, claim, uid, .. } = self;
        let fields = [
            ("namespace", json!(claim.namespace)),
            ("name", json!(claim.name)),
            ("uid", json!(uid)),
            ("resourceVersion", Value::Null),
        ];
        volume["spec"]["claimRef"] = fields.into_iter().collect();
        changes.0.retain(|change| change.path != "claim");
        changes.0.push(Change::new("claim", former, claim.to_string()));
    }
}

/// `None` if the volume keeps its claim, or if a plain change of its reservation will do.
pub async fn plan(context: &Context<'_>, spec: &Spec, live: &Volume) -> Result<Option<Rebinding>> {
    let (Some(held), Some(claim)) =
        (live.claim(), spec.reservation().unwrap_or_else(|| live.claim()))
    else {
        return Ok(None);
    };
    match live.binding() {
        Some(former) if live.is_released() => released(context, spec, live, former, claim).await,
        _ if claim == held => Ok(None),
        Some(former) => bound(context, spec, live, former, claim).await,
        None => taken_back(context, live, held, claim).await,
    }
}

/// Whether the volume's Secret goes with its claim to another namespace, as a part of that move.
pub fn takes_secret_along(spec: &Spec, live: &Volume) -> bool {
    let (Some(old), Some(Some(new))) = (live.claim(), spec.reservation()) else { return false };
    let secret = live.backing.source.with(spec).secret_ref.map(|it| it.beside(Some(&new)));
    let follows = live.secret().zip(secret).is_some_and(|(from, to)| {
        from.name == to.name && from.namespace == old.namespace && to.namespace == new.namespace
    });
    let is_bound = live.settings.claim_ref.as_ref().is_some_and(|it| it.uid.is_some());
    let is_move = is_bound || spec.rebind == Some(true) || leftovers::are_noted(&live.object);
    is_move && follows
}

/// The volume is bound, and declared with another claim.
async fn bound(
    context: &Context<'_>,
    spec: &Spec,
    live: &Volume,
    former: Binding,
    claim: Reference,
) -> Result<Option<Rebinding>> {
    let old = unless_denied(former.claim(context).await)?;
    if matches!(old, Some(None)) {
        // The phase lags.
        return released(context, spec, live, former, claim).await;
    }
    let (offer, waiting) = (offer(context, spec, live)?, find(context, &claim).await?);
    let mut losses =
        Vec::from_iter((spec.rebind != Some(true)).then(|| unconsented(&former, &claim)));
    losses.extend(handover::of_giver(context, live, &former, old.flatten()).await?);
    losses.extend(handover::of_taker(context, live, &offer, &claim, waiting.as_ref()).await?);
    let waiting = waiting.flatten();
    waiting.iter().try_for_each(|it| check_fit(&offer, it))?;
    if losses.is_empty() {
        context.warnings.add(format!(
            "volume '{}' goes with its data from claim {former} to claim {claim}. Drop rebind afterwards, so that no slip hands it on",
            live.name()
        ));
    }
    Ok(Some(Rebinding { losses, ..Rebinding::new(former, claim, waiting.as_ref()) }))
}

/// A move was cut short, and the manifest names the old claim again. Only its uid brings a Lost claim back.
async fn taken_back(
    context: &Context<'_>,
    live: &Volume,
    held: Reference,
    claim: Reference,
) -> Result<Option<Rebinding>> {
    let Some(Some(old)) = find(context, &claim).await? else { return Ok(None) };
    let had_it =
        storage::is_bound(&old)? && storage::volume_name(&old)?.as_deref() == Some(live.name());
    Ok(had_it.then(|| Rebinding::new(held, claim, Some(&old))))
}

/// The volume's claim was deleted. `None` while no claim is to have it.
async fn released(
    context: &Context<'_>,
    spec: &Spec,
    live: &Volume,
    former: Binding,
    claim: Reference,
) -> Result<Option<Rebinding>> {
    let (key, is_allowed) = (claim.key(&CLAIMS), spec.rebind == Some(true));
    if key != former.key() && !is_allowed {
        let losses = vec![unconsented(&former, &claim)];
        return Ok(Some(Rebinding { losses, ..Rebinding::new(former, claim, None) }));
    }
    let (offer, found) = (offer(context, spec, live)?, find(context, &claim).await?);
    let (is_seen, found) = (found.is_some(), found.flatten());
    let state = match &found {
        Some(found) if storage::volume_name(found)?.is_some_and(|it| it != live.name()) => {
            return Ok(None);
        }
        // The phase lags, unless the claim doesn't fit.
        Some(found) if found.uid() == former.uid => {
            return check_fit(&offer, found).map(|()| None);
        }
        Some(_) => "waits for it",
        None if key != former.key() || is_declared(context, live, &claim) => "is declared",
        None if is_seen => return Ok(None),
        None => "can't be read, and may wait for it",
    };
    if !is_allowed {
        return Err(Error::refused(format!(
            "it is Released: it holds the data of a deleted claim, so Kubernetes keeps it from the claim {claim}, which {state}"
        ))
        .hint("Set rebind => true to give that claim the data"));
    }
    if spec.reclaim_policy.into_iter().chain([live.policy()]).any(|it| it != ReclaimPolicy::Retain)
    {
        return Err(Error::refused(
            "it is Released, and its reclaim policy may already have destroyed the data",
        )
        .hint(
            "See whether its image is whole. Then declare the volume absent, and anew with Retain",
        ));
    }
    found.iter().try_for_each(|it| check_fit(&offer, it))?;
    Ok(Some(Rebinding::new("a deleted one", claim, found.as_ref())))
}

fn unconsented(former: &Binding, claim: &Reference) -> Loss {
    Loss::own_data(format!("it holds the data of claim {former}"))
        .hint(format!("To give it to claim {claim}, set rebind => true"))
}

/// The claim, unless it is on its way out. `None` if it may not be read.
async fn find(context: &Context<'_>, claim: &Reference) -> Result<Option<Option<Object>>> {
    let place = (claim.namespace.as_deref(), claim.name.as_str());
    let found = unless_denied(view::get(context, &CLAIMS, place).await)?;
    Ok(found.map(|found| found.filter(|it| !view::is_leaving(context, it))))
}

/// What the volume will offer once it is as declared.
fn offer(context: &Context<'_>, spec: &Spec, live: &Volume) -> Result<Offer> {
    Offer::of(&live.object.patched(&live.compare(context, spec, &mut Changes::default()))?)
}

fn check_fit(offer: &Offer, claim: &Object) -> Result<()> {
    offer.misfit(claim)?.map_or(Ok(()), |misfit| {
        Err(Error::refused(format!("{} can't have it, as {misfit}", claim.key()))
            .hint("Delete that claim, which has no data yet, and make one that fits"))
    })
}

/// Whether the run is to make that claim, and not for another volume.
fn is_declared(context: &Context<'_>, live: &Volume, claim: &Reference) -> bool {
    let key = claim.key(&CLAIMS);
    let declared = Value::from(context.ledger.declared(&key).unwrap_or_default());
    let names_one = !declared.get("content").unwrap_or(&declared)["spec"]["volumeName"].is_null();
    let names_it = || context.ledger.users(&VOLUMES.identity(None, live.name())).contains(&key);
    context.ledger.intent(&key) == Some(Intent::Keep) && (!names_one || names_it())
}
