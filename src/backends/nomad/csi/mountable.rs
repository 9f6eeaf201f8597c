//! Refuses a volume that ceph-csi couldn't mount as declared. Nomad accepts them all.

use std::collections::BTreeSet;

use super::live::Live;
use super::volume::{self, Volume};
use super::wanted::Wanted;
use super::{ceph, usage};
use crate::backends::nomad::capability::Capability;
use crate::backends::nomad::client::Context;
use crate::model::{Effect, Error, Inquiry, Lease, Loss, Result};
use crate::support::cache::Age;
use crate::support::rbd::{
    self, CLONE_HINT, Image, MountKey, Role, access, features, filesystem, handle,
};

fn role(volume: &Volume) -> Role {
    Role::of(volume.is_writable(), true)
}

/// The image, and the ID of its cluster.
fn place(volume: &Volume) -> Option<(Image, Option<&String>)> {
    Some((ceph::image(&volume.external_id, &volume.context)?, volume.context.get(ceph::CLUSTER)))
}

/// Refuses a filesystem or an ID that ceph-csi would fail on.
pub fn check_source(volume: &Volume) -> Result<()> {
    let has = |key| volume.context.contains_key(key) || volume.parameters.contains_key(key);
    if !ceph::is_rbd(volume) && (!has(ceph::CLUSTER) || has("fsName")) {
        return Ok(());
    }
    filesystem::check("mount_options.fs_type", &volume.mount_options.fs_type)?;
    handle::flaw(&volume.external_id).map_or(Ok(()), |flaw| {
        Err(Error::at("external_id", format!("ceph-csi rejects it, as it {flaw}"))
            .hint("Give the image another name"))
    })
}

/// Its `imageFeatures` and its mounter.
fn mapping(volume: &Volume) -> [Option<&str>; 2] {
    ["imageFeatures", "mounter"]
        .map(|key| volume.context.get(key).or(volume.parameters.get(key)).map(String::as_str))
}

fn check_features(volume: &Volume) -> Result<()> {
    let [Some(list), mounter] = mapping(volume) else { return Ok(()) };
    features::check("imageFeatures", list)?;
    features::check_mounter("imageFeatures", list, mounter)
}

fn check_capabilities(volume: &Volume) -> Result<()> {
    if volume.requested_capabilities.iter().any(Capability::shares_filesystem) {
        return Err(Error::refused(
            "capabilities: writing from several nodes would corrupt the filesystem",
        )
        .hint("Use single-node-writer, or a block device"));
    }
    Ok(())
}

/// Every rule, for a live RBD volume that anyone may have registered.
pub fn check_live(volume: &Volume) -> Result<()> {
    let (is_static, value) =
        (ceph::is_static(&volume.context), |key| volume.context.get(key).map(String::as_str));
    check_source(volume)?;
    check_capabilities(volume)?;
    handle::check_findable(&volume.external_id, is_static, value(ceph::CLUSTER), value("pool"))?;
    // ceph-csi reads a provisioned image's features from the image.
    if is_static { check_features(volume) } else { Ok(()) }
}

/// Checks what is new about a volume, and returns the lease on its image if it needs one.
pub async fn check(
    context: &Context<'_>,
    old: Option<&Volume>,
    new: &Volume,
) -> Result<Option<Lease>> {
    // An existing fault doesn't block other updates.
    if old.is_none_or(|old| check_source(old).is_ok()) {
        check_source(new)?;
    }
    if old.is_none_or(|old| mapping(old) != mapping(new)) {
        check_features(new)?;
    }
    check_sharing(context, old, new, usage::for_destruction(context)).await
}

/// The image on which a write gives a volume a new role.
pub fn gained<'a>(old: Option<&Volume>, new: &'a Volume) -> Option<(Image, Option<&'a String>)> {
    place(new).filter(|_| old.is_none_or(|old| place(old) != place(new) || role(old) != role(new)))
}

/// Refuses a reader beside a writer, and the reverse, by a list of that `age`.
pub async fn check_sharing(
    context: &Context<'_>,
    old: Option<&Volume>,
    new: &Volume,
    age: Age,
) -> Result<Option<Lease>> {
    let Some((image, cluster)) = gained(old, new) else { return Ok(None) };
    let (own, subject) = (role(new), rbd::lease_key(&image.name));
    let inquiry = Inquiry { subject: Some(&subject), is_for_destruction: true };
    for Live { title, volume: other, .. } in usage::candidates(context, inquiry, age).await?.items {
        let is_same =
            place(&other).is_some_and(|(it, id)| id == cluster && it.is_namesake_of(&image));
        let is_itself = (&other.namespace, &other.id) == (&new.namespace, &new.id);
        if is_same && !is_itself && role(&other) != own && !gives_way(context, &other) {
            let conflict = role(&other).conflict(&image);
            return Err(Error::refused(format!("the volume '{title}' {conflict}")).hint(CLONE_HINT));
        }
    }
    Ok(Some(lease(new, &image, cluster)))
}

/// Tries the volume's way into Ceph, and returns the doubts.
pub async fn prove(context: &Context<'_>, wanted: &Wanted, new: &Volume) -> Result<Vec<Loss>> {
    let key = MountKey::of(wanted.spec.secrets.as_ref().and_then(ceph::key));
    let Some(mount) = usage::mount_of(new, wanted.ceph_user().map(Into::into), key) else {
        return Ok(Vec::new());
    };
    check_capabilities(new)?;
    access::prove(context, mount).await
}

/// Whether the run removes a volume, or declares its capabilities anew. Its own plan then meets this volume's lease.
fn gives_way(context: &Context<'_>, other: &Volume) -> bool {
    usage::keys(context, other).iter().any(|key| {
        let declared =
            context.ledger.to_be_applied(key).and_then(|it| it.get("capabilities").cloned());
        let declared = declared.and_then(|it| serde_json::from_value(it).ok());
        let new = declared
            .map(|requested_capabilities| Volume { requested_capabilities, ..other.clone() });
        matches!(context.ledger.simulated(key), Some(Effect::Removed))
            || new.is_some_and(|new| role(&new) != role(other))
    })
}

/// It keeps readers and writers apart. Two writers may stand, as ceph-csi won't map an image that another node has.
fn lease(volume: &Volume, image: &Image, cluster: Option<&String>) -> Lease {
    let (role, title) = (role(volume), format!("{}/{}", volume.namespace, volume.id));
    // An empty set matches any, so two of a kind differ in one of these, and a reader and a writer in neither.
    let own_if = |is_so: bool| BTreeSet::from_iter(is_so.then(|| title.clone()));
    let cluster = cluster.into_iter().cloned().collect();
    Lease {
        key: volume::storage_key(&image.to_string()),
        facets: vec![cluster, own_if(role.writes()), own_if(!role.writes())],
        holder: format!("the volume '{title}'"),
        conflict: role.conflict(image),
        hint: CLONE_HINT,
    }
}
