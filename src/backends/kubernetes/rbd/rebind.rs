//! A volume whose claim was deleted. Kubernetes keeps it, and its data, from every new claim, even of the same name.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};

use super::spec::{ReclaimPolicy, Reference, Spec};
use super::volume::Volume;
use crate::backends::kubernetes::api::{CLAIMS, Context, Object, VOLUMES, tree};
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::cluster::view;
use crate::model::{Change, Changes, Error, Intent, Result, unless_denied};
use crate::support::quantity::Size;

/// Gives a Released volume to a claim.
pub struct Rebinding {
    claim: Reference,
    /// That of the claim which waits. Without it, the volume is reserved for one that is yet to be made.
    uid: Option<String>,
}

impl Rebinding {
    pub fn add_to(&self, volume: &mut Value, changes: &mut Changes) {
        let Self { claim, uid } = self;
        let fields = [
            ("namespace", json!(claim.namespace)),
            ("name", json!(claim.name)),
            ("uid", json!(uid)),
            ("resourceVersion", Value::Null),
        ];
        volume["spec"]["claimRef"] = fields.into_iter().collect();
        changes.0.retain(|change| change.path != "claim");
        changes.0.push(Change::new("claim", "a deleted one", claim.to_string()));
    }
}

/// `None` unless the volume is Released while its claim is declared or waits. Then it takes `rebind`.
pub async fn plan(context: &Context<'_>, spec: &Spec, live: &Volume) -> Result<Option<Rebinding>> {
    if !live.is_released() {
        return Ok(None);
    }
    let (Some(former), Some(claim)) =
        (Binding::of(&live.object)?, spec.reservation().unwrap_or_else(|| live.claim()))
    else {
        return Ok(None);
    };
    let (key, is_allowed) = (claim.key(&CLAIMS), spec.rebind == Some(true));
    // Handing it to a claim of another name is a change like any other, which the judge sees.
    if key != former.key() && !is_allowed {
        return Ok(None);
    }
    let place = (claim.namespace.as_deref(), claim.name.as_str());
    let found = unless_denied(view::get(context, &CLAIMS, place).await)?;
    let is_seen = found.is_some();
    let found = found.flatten().filter(|it| !view::is_leaving(context, it));
    let state = match &found {
        Some(found) if storage::volume_name(found)?.is_some_and(|it| it != live.name()) => {
            return Ok(None);
        }
        // The phase lags, unless the claim doesn't fit.
        Some(found) if found.uid() == former.uid => {
            return check_fit(live, spec, found).map(|()| None);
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
    found.iter().try_for_each(|it| check_fit(live, spec, it))?;
    // A claim that noop has only planned has none.
    let uid = found.map(|it| it.uid().to_owned()).filter(|it| !it.is_empty());
    Ok(Some(Rebinding { claim, uid }))
}

/// Refuses a claim that Kubernetes would leave Pending, though the volume is reserved for it.
fn check_fit(live: &Volume, spec: &Spec, claim: &Object) -> Result<()> {
    if storage::is_bound(claim)? {
        return Ok(());
    }
    let asked = claim.parse::<PersistentVolumeClaim>()?.spec.unwrap_or_default();
    let request = asked.resources.and_then(|it| it.requests?.remove("storage"));
    let request = request.map(|it| Size::Text(it.0));
    let capacity = spec.capacity.as_ref().or(live.capacity());
    let offered = json!(spec.access_modes.as_ref().unwrap_or(&live.settings.access_modes));
    let is_offered = |mode: &String| tree::items(&offered).iter().any(|it| it == mode);
    let mode = json!(spec.volume_mode.unwrap_or(live.settings.volume_mode));
    let class = tree::text(&live.object.value()?["spec"]["volumeAttributesClassName"]);
    let misfit = match request.zip(capacity) {
        Some((request, capacity)) if request.bytes() > capacity.bytes() => {
            format!("{request}, and the volume has {capacity}")
        }
        _ if mode != asked.volume_mode.as_deref().unwrap_or("Filesystem") => {
            "another volume mode".into()
        }
        _ if asked.volume_attributes_class_name.unwrap_or_default() != class => {
            "another class of volume attributes".into()
        }
        // A claim that names its volume is held to less.
        _ if asked.volume_name.is_none()
            && !asked.access_modes.iter().flatten().all(is_offered) =>
        {
            "an access mode that the volume lacks".into()
        }
        _ => return Ok(()),
    };
    Err(Error::refused(format!(
        "it is Released, and {} can't have it, as it asks for {misfit}",
        claim.key()
    ))
    .hint("Delete that claim, which has no data yet, and make one that fits"))
}

/// Whether the run is to make that claim, and not for another volume.
fn is_declared(context: &Context<'_>, live: &Volume, claim: &Reference) -> bool {
    let key = claim.key(&CLAIMS);
    let declared = Value::from(context.ledger.declared(&key).unwrap_or_default());
    let names_one = !declared.get("content").unwrap_or(&declared)["spec"]["volumeName"].is_null();
    let names_it = || context.ledger.users(&VOLUMES.identity(None, live.name())).contains(&key);
    context.ledger.intent(&key) == Some(Intent::Keep) && (!names_one || names_it())
}
