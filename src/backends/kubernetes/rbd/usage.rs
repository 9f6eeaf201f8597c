//! What the cluster's volumes need of Ceph, and whether a declared image can give it.

use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use super::backing::Backing;
use super::inline::Inline;
use super::spec::{Mounter, Reference, Spec};
use super::survey::{Content, Pod, Survey};
use super::volume::Volume;
use super::volume_index::{INLINE, SOURCES, term};
use super::workload::Workload;
use super::{credentials, following, imageless, read};
use crate::backends::kubernetes::api::{Collection, Context, Object, VOLUMES};
use crate::backends::kubernetes::cluster::view;
use crate::model::{Attributes, Effect, Error, ErrorKind, Inquiry, Key, Listing, Result, Usage};
use crate::support::cache::Age;
use crate::support::quantity::Size;
use crate::support::rbd::{self, Image, Mount, MountKey, Profile, VolumeKind};

/// The keys of the pool, the image and the user that a declaration names.
pub fn needs(spec: &Spec) -> Vec<Key> {
    let pool = spec.pool.as_deref().unwrap_or(super::source::DEFAULT_POOL);
    let user = spec.user.as_deref().unwrap_or(super::source::DEFAULT_USER);
    let image = spec.image.iter().map(|image| rbd::image_alias(pool, image));
    image.chain([rbd::pool_key(pool), rbd::user_key(user)]).collect()
}

/// The cluster's RBD volumes that may need the subject, as a real run would find them by now.
pub async fn find(context: &Context<'_>, inquiry: Inquiry<'_>) -> Result<Listing<Usage>> {
    if inquiry.subject.is_none() {
        return Survey::of(context).await.map(|survey| all(&survey));
    }
    let age = if inquiry.is_for_destruction { view::for_destruction(context) } else { Age::Any };
    let list = async |kind: &Collection, index| -> Result<Vec<Object>> {
        let table = view::list(context, kind.all(), age).await?;
        Ok(rbd::image_in(inquiry)
            .map_or_else(|| table.all(), |name| table.find(index, &term(name))))
    };
    let key_of = async |user: &Option<String>, secret: Option<Reference>| match secret {
        Some(secret) if user.is_some() && user.as_deref() == rbd::user_in(inquiry) => {
            credentials::final_key(context, &secret).await
        }
        _ => Ok(MountKey::Unknown),
    };
    let mut found = Listing::default();
    for mut volume in read::recognise_all(&list(&VOLUMES, &SOURCES).await?)? {
        volume.backing.complete(context).await?;
        let key = key_of(&volume.backing.attributes().user, volume.secret()).await?;
        let mut usage = of_persistent(&volume, key, &[]);
        if rbd::is_about_move(inquiry) {
            usage.details = Arc::new(following::describe(context, &volume).await?);
        }
        found.items.push(usage);
    }
    if let Some(user) = rbd::user_in(inquiry).filter(|_| inquiry.is_for_destruction) {
        found.items.extend(imageless::of_user(context, user, age).await?);
    }
    for kind in Workload::kinds() {
        let workloads = match list(&kind.collection, &INLINE).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                found.gaps.push(error.message);
                continue;
            }
            listed => listed?,
        };
        for inline in workloads.iter().map(Inline::all_in).flatten_ok() {
            let mut inline = inline?;
            match context.ledger.step(&inline.address.key()).map(|step| step.effect) {
                Some(Effect::Removed) => continue,
                effect => {
                    let written = effect.and_then(|it| it.projection().cloned());
                    inline.source = written.unwrap_or(inline.source);
                }
            }
            let key = key_of(&inline.source.attributes().user, inline.secret()).await?;
            let mut usage = of_inline(&inline, key, &[]);
            if rbd::is_about_move(inquiry) {
                usage.details = Arc::new(following::describe_inline(context, &inline).await?);
            }
            found.items.push(usage);
        }
    }
    Ok(found)
}

fn all(Survey { persistent, inline, gaps, .. }: &Survey) -> Listing<Usage> {
    let key = |secret: &Option<(Reference, Content)>| match secret {
        Some((_, Content::Key(key))) => MountKey::of(Some(key.expose())),
        _ => MountKey::Unknown,
    };
    let persistent =
        persistent.iter().map(|it| of_persistent(&it.volume, key(&it.secret), &it.pods));
    let inline = inline.iter().map(|it| of_inline(&it.volume, key(&it.secret), &it.pods));
    Listing { items: persistent.chain(inline).collect(), gaps: gaps.clone() }
}

fn of_persistent(volume: &Volume, key: MountKey, pods: &[Pod]) -> Usage {
    let mount = Arc::new(mount_of(volume, key, pods));
    Usage::new(vec![volume.object.identity()], format!("'{}'", volume.name()), mount)
}

pub fn mount_of(volume: &Volume, key: MountKey, pods: &[Pod]) -> Mount {
    let Spec { user, mounter, cluster_id, .. } = volume.backing.attributes();
    Mount {
        profile: Profile {
            namespace: volume.claim().and_then(|it| it.namespace),
            phase: volume.phase.clone(),
            owners: volume.marks().ownership.owners().into_iter().map_into().collect(),
            claim: volume.claim().as_ref().map(Reference::to_string),
            maps_journaling: mounter == Some(Mounter::RbdNbd),
            is_released: volume.is_released(),
            deletes_image: volume.deletes_image(),
            ..profile(VolumeKind::Persistent, volume.name().into(), pods)
        },
        image: volume.backing.image(),
        cluster_id,
        is_writable: volume.is_writable(),
        user,
        key,
        capacity: volume.capacity().and_then(Size::bytes),
        has_been_bound: volume.journal.is_some()
            || volume.settings.claim_ref.as_ref().is_some_and(|claim| claim.uid.is_some()),
    }
}

fn of_inline(inline: &Inline, key: MountKey, pods: &[Pod]) -> Usage {
    let (address, mount) = (&inline.address, Arc::new(inline_mount_of(inline, key, pods)));
    Usage::new(vec![address.key(), address.workload_key()], format!("'{address}'"), mount)
}

pub fn inline_mount_of(inline: &Inline, key: MountKey, pods: &[Pod]) -> Mount {
    let Inline { address, source, .. } = inline;
    Mount {
        profile: Profile {
            namespace: Some(address.namespace.clone()),
            ..profile(VolumeKind::Inline, address.to_string(), pods)
        },
        image: source.image(),
        cluster_id: None,
        is_writable: !source.read_only,
        user: source.attributes().user,
        key,
        capacity: None,
        has_been_bound: true,
    }
}

fn profile(kind: VolumeKind, name: String, pods: &[Pod]) -> Profile {
    let workloads = pods.iter().map(|pod| pod.name.clone()).collect();
    let is_mounted = pods.iter().any(|pod| pod.is_running);
    Profile { kind, name, workloads, is_mounted, ..Profile::default() }
}

/// The attributes of a `ceph_rbd_image` that a volume depends on.
#[derive(Default, Deserialize)]
struct ImageAttributes {
    size: Option<Size>,
    features: Option<Vec<String>>,
}

impl ImageAttributes {
    fn of(attributes: Option<Attributes>) -> Self {
        attributes.and_then(|it| Self::deserialize(&it).ok()).unwrap_or_default()
    }
}

/// What a volume asks of its image.
pub struct ImageRequirements {
    image: Image,
    capacity: Option<Size>,
    maps_journaling: bool,
}

impl ImageRequirements {
    pub fn new(backing: &Backing, capacity: Option<&Size>) -> Self {
        let maps_journaling = backing.attributes().mounter == Some(Mounter::RbdNbd);
        Self { image: backing.image(), capacity: capacity.cloned(), maps_journaling }
    }

    pub fn of(volume: &Volume) -> Self {
        Self::new(&volume.backing, volume.capacity())
    }

    fn key(&self) -> Option<Key> {
        let Image { pool, namespace, name, .. } = &self.image;
        Some(rbd::image_key(pool.as_deref()?, namespace.as_deref()?, name))
    }

    /// Refuses a volume that its image's declaration contradicts. It asks no server.
    pub fn check_declared(&self, context: &Context<'_>) -> Result<()> {
        self.check(&ImageAttributes::of(self.key().and_then(|key| context.ledger.declared(&key))))
    }

    /// As [`check_declared`](Self::check_declared), but asks Ceph for what the image's declaration leaves
    /// out. It runs before a write. An image that the run doesn't declare is never read.
    pub async fn check_live(&self, context: &Context<'_>) -> Result<()> {
        let Some(key) = self.key() else { return Ok(()) };
        let Some(declared) = context.ledger.declared(&key) else {
            self.warn_of_other_namespace(context);
            return Ok(());
        };
        let mut attributes = ImageAttributes::of(Some(declared));
        if attributes.size.is_none() || attributes.features.is_none() {
            let live = ImageAttributes::of(context.ledger.live(&key).await?);
            attributes.size = attributes.size.or(live.size);
            attributes.features = attributes.features.or(live.features);
        }
        self.check(&attributes)
    }

    fn check(&self, ImageAttributes { size, features }: &ImageAttributes) -> Result<()> {
        let image = &self.image;
        if let (Some(capacity), Some(size)) = (&self.capacity, size)
            && capacity.bytes() > size.bytes()
        {
            let problem =
                format!("its capacity of {capacity} is more than the {size} of the image {image}");
            return Err(Error::refused(problem).hint("Grow the image, or declare less capacity"));
        }
        if features.iter().flatten().any(|it| it == "journaling") && !self.maps_journaling {
            return Err(rbd::unmappable(image));
        }
        Ok(())
    }

    fn warn_of_other_namespace(&self, context: &Context<'_>) {
        let alias = self.image.pool.iter().map(|pool| rbd::image_alias(pool, &self.image.name));
        if alias.into_iter().any(|alias| context.ledger.declared(&alias).is_some()) {
            context.warnings.add(format!(
                "a volume mounts {}, but the declared image of that name is in another RADOS namespace",
                self.image
            ));
        }
    }
}
