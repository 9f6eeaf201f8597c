//! What the cluster's volumes need of Ceph, and whether a declared image can give it.

use std::sync::Arc;

use serde::Deserialize;

use super::backing::Backing;
use super::inline::Inline;
use super::read;
use super::spec::{Mounter, Spec};
use super::volume::Volume;
use super::workload::Workload;
use crate::backends::kubernetes::api::{Collection, Context, VOLUMES};
use crate::backends::kubernetes::cluster::view;
use crate::model::{Attributes, Effect, Error, Key, Result, Usage};
use crate::support::quantity::Size;
use crate::support::rbd::{self, Image, Mount};

/// The keys of the image and the user that a declaration names.
pub fn needs(spec: &Spec) -> Vec<Key> {
    let pool = spec.pool.as_deref().unwrap_or(super::source::DEFAULT_POOL);
    let user = spec.user.as_deref().unwrap_or(super::source::DEFAULT_USER);
    let image = spec.image.iter().map(|image| rbd::image_alias(pool, image));
    image.chain([rbd::user_key(user)]).collect()
}

/// Every RBD volume of the cluster, as a real run would find it by now.
pub async fn all(context: &Context<'_>) -> Result<Vec<Usage>> {
    let age = view::for_destruction(context);
    let list =
        async |kind: &Collection| view::list(context, kind.all(), age).await.map(|it| it.all());
    let mut usages = Vec::new();
    let mut add = |keys, name: &str, mount: Mount| {
        usages.push(Usage::new(keys, format!("'{name}'"), Arc::new(mount)))
    };
    for mut volume in read::recognise_all(&list(&VOLUMES).await?)? {
        volume.backing.complete(context).await?;
        let capacity = volume.capacity().and_then(Size::bytes);
        let (image, user) = (volume.backing.image(), volume.backing.attributes().user);
        add(vec![volume.object.identity()], volume.name(), Mount { image, user, capacity });
    }
    for kind in Workload::kinds() {
        for found in list(&kind.collection).await?.iter().map(Inline::all_in) {
            for Inline { address, source, .. } in found? {
                let source = match context.ledger.step(&address.key()).map(|step| step.effect) {
                    Some(Effect::Removed) => continue,
                    effect => effect.and_then(|it| it.projection().cloned()).unwrap_or(source),
                };
                let (image, user) = (source.image(), source.attributes().user);
                let keys = vec![address.key(), address.workload_key()];
                add(keys, &address.to_string(), Mount { image, user, capacity: None });
            }
        }
    }
    Ok(usages)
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
            let problem = format!("the kernel can't map the image {image}, which has journaling");
            return Err(Error::refused(problem)
                .hint("Drop that feature, or use ceph-csi with mounter => 'rbd-nbd'"));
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
