//! What speaks against taking a volume from a claim that still exists, and giving it to another. All of it is seen
//! before the first write.

use serde_json::{Value, json};

use super::leftovers;
use super::spec::{ReclaimPolicy, Reference};
use super::volume::Volume;
use crate::backends::kubernetes::api::{CLAIMS, Context, NAMESPACES, Object, PODS, Propagation};
use crate::backends::kubernetes::cluster::offer::Offer;
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::cluster::{users, view};
use crate::model::{Error, ErrorKind, Intent, Loss, Result, unless_denied};
use crate::support::cache::Age;

/// What is lost with the old claim. `claim` is `None` if it may not be read.
pub async fn of_giver(
    context: &Context<'_>,
    volume: &Volume,
    former: &Binding,
    claim: Option<Object>,
) -> Result<Vec<Loss>> {
    const STOP: &str = "Remove what uses that claim, and run again once its pods have gone";
    let Some(claim) = claim else {
        return Ok(vec![Loss::unseen(format!("claim {former} can't be read, and may be in use"))]);
    };
    // A pod that is being deleted has the volume mounted too.
    let pods = unless_denied(users::among(context, &PODS, &former.key(), Age::Now).await)?;
    let pods = pods.unwrap_or_default();
    let mut losses = Vec::from_iter(pods.iter().map(|pod| used_by(former, pod).hint(STOP)));
    for loss in users::losses(context, &claim).await? {
        let clause = match loss.clause.strip_prefix("it ") {
            Some(rest) => format!("claim {former} {rest}"),
            None => format!("of claim {former}, {}", loss.clause),
        };
        if !pods.iter().any(|pod| loss.cleared_by.contains(&pod.identity())) {
            losses.push(Loss { clause, hint: loss.kind.is_use().then(|| STOP.into()), ..loss });
        }
    }
    if let Some(why) = why_it_stays(context, &claim).await? {
        let hint = match volume.policy() {
            ReclaimPolicy::Retain => "Delete that claim first, which leaves the data in the volume",
            _ => {
                "Apply reclaim_policy => 'Retain' with the old claim, and only then delete that claim"
            }
        };
        losses.push(
            Loss::foreign(format!("claim {former} would stay behind Lost, as {why}")).hint(hint),
        );
    }
    Ok(losses)
}

pub fn used_by(claim: &Binding, pod: &Object) -> Loss {
    Loss::in_use(format!("claim {claim} is used by pod")).of(pod.name())
}

async fn why_it_stays(context: &Context<'_>, claim: &Object) -> Result<Option<String>> {
    match context.ledger.intent(&claim.identity()) {
        Some(Intent::Keep) => return Ok(Some("the run still declares it".into())),
        Some(Intent::Remove) => return Ok(None),
        _ if claim.is_terminating() => return Ok(None),
        _ => {}
    }
    if let Some(why) = leftovers::obstacle(context, claim, &[])? {
        return Ok(Some(why));
    }
    let tried = unless_denied(claim.check_deletion(context, Propagation::Background).await)?;
    Ok(tried.is_none().then(|| "the credentials may not delete it".into()))
}

/// What suggests that the volume would be left without a claim. `found` is `None` if the claim may not be read.
pub async fn of_taker(
    context: &Context<'_>,
    volume: &Volume,
    offer: &Offer,
    claim: &Reference,
    found: Option<&Option<Object>>,
) -> Result<Option<Loss>> {
    match found {
        None => Ok(Some(Loss::unseen(format!(
            "claim {claim} can't be read, and may have another volume"
        )))),
        Some(Some(found)) => match storage::volume_name(found)?.filter(|it| it != volume.name()) {
            Some(other) => Err(Error::refused(format!("{claim} is the claim of volume '{other}'"))
                .hint("Name another claim")),
            None => Ok(None),
        },
        // The old claim would count against a quota in the trial, but goes before the new one is made.
        Some(None) if volume.claim().is_some_and(|it| it.namespace == claim.namespace) => Ok(None),
        Some(None) => Ok(why_it_cant_be_made(context, offer, claim)
            .await?
            .map(|why| Loss::unseen(format!("claim {claim} can't be made: {why}")))),
    }
}

async fn why_it_cant_be_made(
    context: &Context<'_>,
    offer: &Offer,
    claim: &Reference,
) -> Result<Option<String>> {
    let name = claim.namespace.as_deref().unwrap_or_default();
    let is_to_come = context.ledger.intent(&NAMESPACES.identity(None, name)) == Some(Intent::Keep);
    match unless_denied(view::get(context, &NAMESPACES, (None, name)).await)? {
        Some(None) => return Ok((!is_to_come).then(|| "its namespace doesn't exist".into())),
        Some(Some(planned)) if !planned.is_saved() => return Ok(None),
        _ => {}
    }
    // Only a claim that is declared by its `volume` has a spec that is known here.
    if Value::from(context.ledger.declared(&claim.key(&CLAIMS)))["volume"].is_null() {
        return Ok(None);
    }
    let trial = Object::new(&CLAIMS, &json!({ "metadata": claim, "spec": offer.claim_spec() }))?;
    match trial.creation().quiet().check(context).await {
        Err(error) if matches!(error.kind, ErrorKind::Rejected | ErrorKind::Denied) => {
            Ok(Some(error.message))
        }
        outcome => outcome.map(|()| None),
    }
}
