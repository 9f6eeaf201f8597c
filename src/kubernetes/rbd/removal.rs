//! Deleting a PersistentVolume.

use serde_json::json;

use super::Context;
use super::volume::{VOLUMES, Volume};
use crate::kubernetes::{Collection, Object, client};
use crate::resource::{ErrorKind, Result};
use crate::wait::{self, Progress};

pub const CLAIMS: Collection =
    Collection::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

const PROTECTION: &str = "kubernetes.io/pv-protection";

/// The claim that is bound to the volume, as `namespace/name`. The volume's phase lags behind a
/// claim's creation and deletion, so the claim itself is asked for.
pub async fn bound_claim(context: &Context<'_>, volume: &Volume) -> Result<Option<String>> {
    let Some(claim) = volume.settings.claim_ref.as_ref().filter(|claim| claim.uid.is_some()) else {
        return Ok(None);
    };
    let bound = match context.client.get(&CLAIMS, Some(&claim.namespace), &claim.name).await {
        Ok(live) => live.is_some_and(|live| Some(&live.metadata().uid) == claim.uid.as_ref()),
        Err(error) if error.kind == ErrorKind::Denied => {
            !matches!(volume.phase.as_deref(), Some("Released" | "Failed"))
        }
        Err(error) => return Err(error),
    };
    Ok(bound.then(|| claim.reference().to_string()))
}

/// Lifts a deleted volume's protection, and waits until it is gone. Lifted before the deletion, the
/// controller would put it back.
pub async fn await_removal(context: &Context<'_>, volume: &Object) -> Result<()> {
    wait::until("the deletion", context.timeout, || unprotect(context, volume)).await
}

async fn unprotect(context: &Context<'_>, deleted: &Object) -> Result<Progress<()>> {
    let now = context.client.get(&VOLUMES, None, deleted.name()).await?;
    let Some(now) = now.filter(|now| now.metadata().uid == deleted.metadata().uid) else {
        return Ok(Progress::Done(()));
    };
    let finalizers = &now.metadata().finalizers;
    let others: Vec<_> = finalizers.iter().filter(|name| *name != PROTECTION).collect();
    if others.len() < finalizers.len() && now.metadata().deletion_timestamp.is_some() {
        let patch =
            client::merge_patch(&VOLUMES, &now, json!({ "metadata": { "finalizers": others } }));
        match context.client.write(&patch, &Default::default()).await {
            Err(error) if !matches!(error.kind, ErrorKind::Conflict | ErrorKind::Uncertain) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(Progress::Waiting(format!("it is held by the finalizer {}", finalizers.join(", "))))
}
