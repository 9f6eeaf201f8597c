//! A filesystem that is smaller than its volume. ceph-csi sees that for itself. For an in-tree volume, the kubelet
//! grows it only if the claim's status shows less than the volume's capacity.

use serde_json::{Value, json};

use super::spec::VolumeMode;
use super::volume::Volume;
use crate::backends::kubernetes::api::{Context, Mutation, Object, VOLUMES};
use crate::backends::kubernetes::cluster::storage::Binding;
use crate::model::{Result, unless_denied};
use crate::support::quantity::Size;

/// Kubernetes' own. Each binding gives a claim's status the volume's capacity, or else the size in this annotation.
pub const ANNOTATION: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";

/// The writes that have a volume's filesystem of this size grow at its next mount, through whichever claim.
pub async fn request(context: &Context<'_>, name: &str, size: u64) -> Result<Vec<Mutation>> {
    let (object, size) = (context.client.get(&VOLUMES, (None, name)).await?, Size::of(size));
    let volume = object.as_ref().map(Volume::recognise).transpose()?.flatten();
    let Some(volume) = volume.filter(|it| has_to_be_told(it, &size)) else { return Ok(Vec::new()) };
    let status = json!({ "capacity": { "storage": size } });
    // The claim comes first, as Kubernetes drops the annotation once that shows the whole capacity.
    let lowering = claim_of(context, &volume).await?.map(|it| it.amend_status(&status));
    Ok(lowering.into_iter().chain([volume.object.amend(annotation(Some(&size)))]).collect())
}

/// The volume that replaces `old`, such that the claim still asks for the growth that is due once it is bound anew.
pub async fn carry_over(context: &Context<'_>, old: &Volume, new: Volume) -> Result<Volume> {
    let claim = unless_denied(claim_of(context, old).await)?.flatten();
    let status = claim.map(|it| it.value()).transpose()?.unwrap_or_default();
    let noted = old.object.annotation(ANNOTATION);
    let shown = status["status"]["capacity"]["storage"].as_str().or(noted);
    let size = shown.map(|it| Size::Text(it.into())).or(old.capacity().cloned());
    match size.filter(|it| has_to_be_told(&new, it)) {
        None if noted.is_none() => Ok(new),
        size => Ok(Volume { object: new.object.patched(&annotation(size.as_ref()))?, ..new }),
    }
}

fn has_to_be_told(volume: &Volume, size: &Size) -> bool {
    volume.backing.csi.is_none()
        && volume.settings.volume_mode == VolumeMode::Filesystem
        && volume.is_writable()
        && size.bytes().is_some_and(|it| Some(it) < volume.capacity().and_then(Size::bytes))
}

async fn claim_of(context: &Context<'_>, volume: &Volume) -> Result<Option<Object>> {
    let Some(binding) = Binding::of(&volume.object)? else { return Ok(None) };
    binding.claim(context).await
}

fn annotation(size: Option<&Size>) -> Value {
    let text = size.map(|it| match it {
        Size::Text(text) => text.clone(),
        Size::Bytes(bytes) => bytes.to_string(),
    });
    json!({ "metadata": { "annotations": { ANNOTATION: text } } })
}
