//! Proves that a volume can mount, before it is made or gets other credentials.

use itertools::Itertools;

use super::credentials::{self, Login};
use super::inline::Inline;
use super::spec::{Reference, Spec};
use super::volume::Volume;
use super::volume_index::SOURCES;
use super::workload::Workload;
use super::{csi_config, imageless, read, usage};
use crate::backends::kubernetes::api::{Context, Filter, Object, SECRETS, VOLUMES};
use crate::backends::kubernetes::cluster::view;
use crate::model::{ErrorKind, Intent, Key, Loss, Result, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::key::KeyType;
use crate::support::rbd::{Mount, MountKey, access, monitor};

/// For a PersistentVolume, as it would be with this declaration. Returns the doubts.
pub async fn prove(context: &Context<'_>, spec: &Spec, volume: &Volume) -> Result<Vec<Loss>> {
    access::prove(context, mount(context, spec, volume).await?).await
}

/// As [`prove`], for one that is to be created.
pub async fn prove_new(context: &Context<'_>, spec: &Spec, volume: &Volume) -> Result<Vec<Loss>> {
    let mut mount = mount(context, spec, volume).await?;
    mount.profile.needs_msgr1 = volume.backing.csi.is_none();
    access::prove(context, mount).await
}

/// As [`prove`], for the volume that replaces `old`. What was wrong with someone else's Secret before doesn't keep a
/// replacement from being made or finished, unless Ceph itself says so.
pub async fn prove_successor(
    context: &Context<'_>,
    spec: &Spec,
    [old, new]: [&Volume; 2],
) -> Result<Vec<Loss>> {
    let mut mount = mount(context, spec, new).await?;
    match access::check_form(&mount) {
        Err(error)
            if spec.key.is_none()
                && error.kind == ErrorKind::Refused
                && old.secret() == new.secret() =>
        {
            context.warnings.add(format!("volume '{}': {error}", new.name()));
        }
        form => form?,
    }
    let is_in_tree = old.backing.csi.is_none() && new.backing.csi.is_none();
    let former = is_in_tree.then(|| usage::mount_of(old, MountKey::Unknown, &[]));
    mount.profile.needs_msgr1 =
        new.backing.csi.is_none() && has_new_monitors(&mount, former.as_ref());
    access::try_at_ceph(context, mount, former).await
}

fn has_new_monitors(mount: &Mount, former: Option<&Mount>) -> bool {
    former.is_none_or(|it| monitor::set(&it.image.monitors) != monitor::set(&mount.image.monitors))
}

async fn mount(context: &Context<'_>, spec: &Spec, volume: &Volume) -> Result<Mount> {
    let mut volume = volume.clone();
    let key = match &spec.key {
        Some(key) => {
            volume.backing.source.user = spec.user.clone().or(volume.backing.source.user);
            volume.backing.source.user = volume.backing.source.attributes().user;
            MountKey::of(Some(key.expose()))
        }
        None => {
            volume.backing.complete(context).await?;
            key_in(context, volume.secret()).await?
        }
    };
    Ok(usage::mount_of(&volume, key, &[]))
}

pub async fn prove_inline(
    context: &Context<'_>,
    old: Option<&Inline>,
    new: &Inline,
) -> Result<Vec<Loss>> {
    let mut mount = usage::inline_mount_of(new, key_in(context, new.secret()).await?, &[]);
    access::check_form(&mount)?;
    let former = old.map(|it| usage::inline_mount_of(it, MountKey::Unknown, &[]));
    mount.profile.needs_msgr1 = has_new_monitors(&mount, former.as_ref());
    access::try_at_ceph(context, mount, former).await
}

async fn key_in(context: &Context<'_>, secret: Option<Reference>) -> Result<MountKey> {
    let Some(secret) = secret else { return Ok(MountKey::Unknown) };
    credentials::final_key(context, &secret).await
}

/// For an object that is written whole: a new PersistentVolume, a workload with new sources, or a Secret.
pub async fn prove_object(
    context: &Context<'_>,
    before: Option<&Object>,
    after: &Object,
) -> Result<Vec<Loss>> {
    if after.is(&SECRETS) {
        return prove_secret(context, before, after).await;
    }
    let source =
        |it: &Object| it.value().map(|it| ["rbd", "csi"].map(|key| it["spec"][key].clone()));
    if let Some(volume) = Volume::recognise(after)?
        && before.map(source).transpose()? != Some(source(after)?)
    {
        if let Some(csi) = &volume.backing.csi {
            csi.check_stageable(&volume.backing.source)
                .map_err(|it| it.during("it couldn't mount"))?;
        }
        return prove_new(context, &Spec::default(), &volume).await;
    }
    let (had, mut doubts) =
        (before.map(Inline::all_in).transpose()?.unwrap_or_default(), Vec::new());
    for inline in Inline::all_in(after)? {
        if !had.iter().any(|old| old.source.mounts_like(&inline.source)) {
            let old = had.iter().find(|old| old.address.to_string() == inline.address.to_string());
            let proof = prove_inline(context, old, &inline).await;
            doubts
                .extend(proof.map_err(|error| error.during(format!("volume {}", inline.address)))?);
        }
    }
    Ok(doubts)
}

/// The volumes that sign in with a Secret and stay, as far as they can be listed.
pub async fn users_of(
    context: &Context<'_>,
    secret: &Object,
    key: &MountKey,
) -> Result<Vec<Mount>> {
    let age = if context.noop { Age::Any } else { Age::Recent };
    let stays = |key: &Key| context.ledger.intent(key) <= Some(Intent::Keep);
    let (identity, (login, _), mut mounts) =
        (secret.identity(), credentials::of(secret)?, Vec::new());
    let volumes = unless_denied(view::list(context, VOLUMES.all(), age).await)?;
    let volumes = volumes.map(|it| it.find(&SOURCES, &identity.to_string())).unwrap_or_default();
    for mut volume in read::recognise_all(&volumes)? {
        volume.backing.complete_image(context).await?;
        if let (Some(_), Login::As(user)) = (&volume.backing.csi, &login) {
            volume.backing.source.user = Some(user.clone());
        }
        mounts.extend(
            stays(&volume.object.identity()).then(|| usage::mount_of(&volume, key.clone(), &[])),
        );
    }
    let others = imageless::of_secret(context, secret, key, age).await?.into_iter();
    mounts.extend(others.filter(|(holder, _)| stays(holder)).map(|(_, mount)| mount));
    let has_in_tree = !csi_config::lacks_in_tree(context).await?;
    for kind in Workload::kinds().filter(|_| has_in_tree) {
        let query = kind.collection.select(secret.namespace(), Filter::All);
        let workloads = unless_denied(view::list(context, query, age).await)?;
        for workload in workloads.map(|it| it.all()).unwrap_or_default() {
            let uses_it = |it: &&Inline| {
                it.secret().is_some_and(|own| own.key(&SECRETS) == identity)
                    && [it.address.key(), it.address.workload_key()].iter().all(stays)
            };
            let all = Inline::all_in(&workload)?;
            mounts.extend(
                all.iter().filter(uses_it).map(|it| usage::inline_mount_of(it, key.clone(), &[])),
            );
        }
    }
    Ok(mounts)
}

/// The volumes that a Secret's new credentials would lock out. One of each user and place is tried.
async fn prove_secret(
    context: &Context<'_>,
    before: Option<&Object>,
    after: &Object,
) -> Result<Vec<Loss>> {
    let (old, new) = (before.map(credentials::of).transpose()?, credentials::of(after)?);
    let is_for_ceph = |(_, key): &(Login, Option<String>)| {
        key.as_ref().is_some_and(|key| KeyType::of(key.trim()).is_some())
    };
    let is_csi = after.value()?["data"].get("userKey").is_some();
    if old.as_ref() == Some(&new) || !(is_csi || old.iter().chain([&new]).any(is_for_ceph)) {
        return Ok(Vec::new());
    }
    let key = MountKey::of(Some(new.1.as_deref().unwrap_or_default()));
    let mounts = users_of(context, after, &key).await?.into_iter();
    let sort = |it: &Mount| (it.user.clone(), it.image.pool.clone(), it.image.namespace.clone());
    let mut losses = Vec::new();
    for mount in Vec::from_iter(mounts.unique_by(sort)) {
        let volume = mount.profile.to_string();
        match access::prove(context, mount).await {
            Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Invalid) => {
                let loss = Loss::in_use(format!("the {volume} uses it, and {}", error.message));
                losses.push(Loss { hint: error.hint, ..loss });
            }
            doubts => losses.extend(doubts?),
        }
    }
    Ok(losses)
}
