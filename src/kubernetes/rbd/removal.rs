//! Deleting a PersistentVolume.

use super::Context;
use super::volume::Volume;
use crate::kubernetes::Object;
use crate::kubernetes::storage::{self, VOLUMES};
use crate::resource::{ErrorKind, Result};

/// The claim that is bound to the volume, as `namespace/name`.
pub async fn bound_claim(context: &Context<'_>, volume: &Volume) -> Result<Option<String>> {
    let Some((claim, uid)) =
        volume.settings.claim_ref.as_ref().and_then(|claim| Some((claim, claim.uid.as_ref()?)))
    else {
        return Ok(None);
    };
    let bound = match storage::claim_remains(context, &claim.namespace, &claim.name, uid).await {
        Err(error) if error.kind == ErrorKind::Denied => {
            !matches!(volume.phase.as_deref(), Some("Released" | "Failed"))
        }
        remains => remains?,
    };
    Ok(bound.then(|| claim.reference().to_string()))
}

/// Sees a deleted volume gone. It was unbound, or the user forced it out.
pub async fn await_removal(context: &Context<'_>, volume: &Object) -> Result<()> {
    storage::unprotect(context, &VOLUMES, volume).await?;
    context.client.await_gone(&VOLUMES, volume, context.timeout).await
}
