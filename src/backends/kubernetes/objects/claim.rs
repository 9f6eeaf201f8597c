//! A claim that is declared by its `volume`. Its spec can't change, so it is taken from the volume once, at creation.

use serde_json::Value;

use crate::backends::kubernetes::api::fields::{PersistentVolume, PersistentVolumeClaim};
use crate::backends::kubernetes::api::{Context, Object, VOLUMES};
use crate::backends::kubernetes::cluster::offer::{self, Offer};
use crate::backends::kubernetes::cluster::{storage, view};
use crate::model::{Error, Result};

const ONE_POD: &str = "ReadWriteOncePod";
const ANEW: &str =
    "Name another claim, or delete this one, so that the next run makes one that fits";

/// The spec of a new claim, unless it would stay Pending.
pub async fn spec_for(context: &Context<'_>, volume: &str, claim: &Object) -> Result<Value> {
    Ok(offered(context, volume, claim).await?.claim_spec())
}

/// Refuses a live claim that can't have the volume, or whose pods couldn't mount it. One that names the volume, and
/// hasn't lost it, takes no request.
pub async fn check(context: &Context<'_>, volume: &str, claim: &Object) -> Result<()> {
    let PersistentVolumeClaim { spec, status, .. } = claim.parse()?;
    let (spec, named) = (spec.unwrap_or_default(), storage::volume_name(claim)?);
    if let Some(other) = named.as_ref().filter(|it| *it != volume) {
        return Err(Error::refused(format!(
            "it is the claim of volume '{other}', not of '{volume}'"
        ))
        .hint("Name another claim"));
    }
    let declared = Value::from(context.ledger.declared(&VOLUMES.identity(None, volume)));
    if let Some(mode) = declared["volume_mode"].as_str() {
        refuse(offer::other_mode(claim, volume, mode)?)?;
    }
    let is_exclusive = spec.access_modes.iter().flatten().any(|it| it == ONE_POD);
    if declared["access_modes"][0] == ONE_POD && !is_exclusive {
        let key = claim.key();
        context.warnings.add(format!("{key} isn't {ONE_POD}, so several pods can use it. {ANEW}"));
    }
    if named.is_some() && status.and_then(|it| it.phase).as_deref() != Some("Lost") {
        return Ok(());
    }
    refuse(offered(context, volume, claim).await?.misfit(claim)?)
}

fn refuse(misfit: Option<String>) -> Result<()> {
    misfit.map_or(Ok(()), |problem| Err(Error::refused(problem).hint(ANEW)))
}

/// What the volume offers, if the cluster would bind it to this claim.
async fn offered(context: &Context<'_>, name: &str, claim: &Object) -> Result<Offer> {
    let found = view::get(context, &VOLUMES, (None, name)).await?;
    let Some(volume) = found.filter(|it| !it.is_terminating()) else {
        return Err(Error::refused(format!("its volume '{name}' doesn't exist"))
            .hint("Declare that too, or check its name"));
    };
    let (offer, volume) = (Offer::of(&volume)?, volume.parse::<PersistentVolume>()?);
    let Some(holder) = volume.spec.as_ref().and_then(|it| it.claim_ref.as_ref()) else {
        return Ok(offer);
    };
    let [namespace, holder, uid] =
        [&holder.namespace, &holder.name, &holder.uid].map(|it| it.as_deref().unwrap_or_default());
    if (Some(namespace), holder) != claim.place() {
        let problem = format!("volume '{name}' is kept for claim {namespace}/{holder}");
        return Err(Error::refused(problem).hint("Declare the volume with this claim"));
    }
    match (uid, storage::is_bound(claim)?) {
        ("", false) => Ok(offer),
        _ if uid == claim.uid() => Ok(offer),
        ("", true) => {
            Err(Error::refused(format!("it has lost volume '{name}' for good")).hint(ANEW))
        }
        _ => Err(Error::refused(format!(
            "volume '{name}' has the data of an earlier claim of this name"
        ))
        .hint("To give it to this one, set rebind => true on the volume")),
    }
}
