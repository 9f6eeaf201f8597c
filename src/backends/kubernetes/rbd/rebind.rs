//! A volume whose claim was deleted. Kubernetes keeps it, and its data, from every new claim, even of the same name.

use serde_json::{Value, json};

use super::spec::{ReclaimPolicy, Reference, Spec};
use super::volume::Volume;
use crate::backends::kubernetes::api::{CLAIMS, Context, VOLUMES};
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::cluster::view;
use crate::model::{Change, Changes, Error, Intent, Result, unless_denied};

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
    if !matches!(live.phase.as_deref(), Some("Released" | "Failed")) {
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
    let (state, uid) =
        match found.as_ref().map(|it| it.as_ref().filter(|it| !view::is_leaving(context, it))) {
            // The phase lags.
            Some(Some(found)) if found.uid() == former.uid => return Ok(None),
            Some(Some(found)) => match storage::volume_name(found)? {
                Some(other) if other != live.name() => return Ok(None),
                _ => ("waits for it", Some(found.uid().to_owned()).filter(|it| !it.is_empty())),
            },
            _ if is_declared(context, live, &claim) => ("is declared", None),
            Some(None) if key == former.key() => return Ok(None),
            Some(None) => ("is declared", None),
            None => ("can't be read, and may wait for it", None),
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
    Ok(Some(Rebinding { claim, uid }))
}

/// Whether the run is to make that claim, and not for another volume.
fn is_declared(context: &Context<'_>, live: &Volume, claim: &Reference) -> bool {
    let key = claim.key(&CLAIMS);
    let declared = Value::from(context.ledger.declared(&key).unwrap_or_default());
    let names_one = !declared.get("content").unwrap_or(&declared)["spec"]["volumeName"].is_null();
    let names_it = || context.ledger.users(&VOLUMES.identity(None, live.name())).contains(&key);
    context.ledger.intent(&key) == Some(Intent::Keep) && (!names_one || names_it())
}
