//! The images and CSI handles that the cluster's other volumes use. The server lets two volumes write to
//! one image, which corrupts it. It also lets them share a handle, which can give a pod the wrong image.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::OnceCell;

use super::backing::Backing;
use super::inline::{self, Address};
use super::spec::Reference;
use super::volume::Volume;
use super::{Context, csi_config, read};
use crate::backends::kubernetes::cluster::storage::VOLUMES;
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::{Client, Object};
use crate::engine::Backend;
use crate::model::{Error, ErrorKind, Key, Lease, Plan, Result, lock, short_hash};
use crate::support::rbd::Image;

/// The volumes as the run first saw them. Those that it writes later are guarded by their leases instead.
#[derive(Default)]
struct Census {
    /// The PersistentVolumes, if a batched read has listed them already.
    listed: Mutex<Option<Vec<Object>>>,
    volumes: OnceCell<Index>,
    /// An error if the credentials may not list workloads.
    inline_writers: OnceCell<Result<Vec<(Address, Image)>>>,
}

#[derive(Default)]
struct Index {
    volumes: Vec<Volume>,
    by_image_name: HashMap<String, Vec<usize>>,
    by_handle: HashMap<Key, Vec<usize>>,
}

impl Index {
    fn among<'a>(&'a self, indexes: Option<&'a Vec<usize>>) -> impl Iterator<Item = &'a Volume> {
        indexes.into_iter().flatten().filter_map(|index| self.volumes.get(*index))
    }
}

/// The leases that a write needs, and the hazards where a conflict couldn't be ruled out.
#[derive(Default)]
pub struct Reservations {
    leases: Vec<Lease>,
    hazards: Vec<String>,
}

impl Reservations {
    pub fn add_to<Write>(self, plan: &mut Plan<Write>) {
        plan.leases.extend(self.leases);
        plan.hazards.extend(self.hazards);
    }
}

fn handle_of(backing: &Backing) -> Option<Key> {
    let csi = backing.csi.as_ref()?;
    Some(Key::new(Client::NAME, "volume handle", &csi.handle).within(Some(&csi.driver)))
}

/// Hands the census a list of all PersistentVolumes, so that it needn't fetch one.
pub fn offer(context: &Context<'_>, all: &[Object]) {
    *lock(&context.memo.get::<Census>().listed) = Some(all.to_vec());
}

impl Census {
    async fn index(&self, context: &Context<'_>) -> Result<&Index> {
        let index = self.volumes.get_or_try_init(async || {
            let listed = lock(&self.listed).take();
            let all = match listed {
                Some(all) => all,
                None => context.client.list(&VOLUMES, None).await?,
            };
            let mut index = Index { volumes: read::recognise_all(&all)?, ..Index::default() };
            for (position, volume) in index.volumes.iter_mut().enumerate() {
                volume.backing.complete_image(context).await?;
                let name = volume.backing.source.image.clone();
                index.by_image_name.entry(name).or_default().push(position);
                if let Some(handle) = handle_of(&volume.backing) {
                    index.by_handle.entry(handle).or_default().push(position);
                }
            }
            Ok(index)
        });
        index.await.map_err(|error: Error| error.during("looking at the other volumes"))
    }

    /// Only a cluster that still has the in-tree driver can mount inline volumes.
    async fn inline_writers(
        &self,
        context: &Context<'_>,
    ) -> Result<&Result<Vec<(Address, Image)>>> {
        let writers = self.inline_writers.get_or_try_init(async || {
            if csi_config::lacks_in_tree(context).await? {
                return Ok(Ok(Vec::new()));
            }
            match inline::list(context).await {
                Err(error) if error.kind != ErrorKind::Denied => Err(error),
                all => Ok(all.map(|all| {
                    let writers = all.into_iter().filter(|entry| !entry.source.read_only);
                    writers.map(|entry| (entry.address, entry.source.image())).collect()
                })),
            }
        });
        writers.await
    }
}

/// Reads a volume again, as the census may be stale.
async fn reread(context: &Context<'_>, volume: &Volume) -> Result<Option<Volume>> {
    let name = volume.object.name();
    let now = match view::get(context, &VOLUMES, None, name).await? {
        Some(object) => Volume::recognise(&object)?,
        None if context.ledger.step(&VOLUMES.identity(None, name)).is_some() => None,
        // It may be in the middle of a replacement.
        None => read::one(context, name).await?,
    };
    let Some(mut now) = now else { return Ok(None) };
    now.backing.complete_image(context).await?;
    Ok(Some(now))
}

/// Makes the named volume the image's only writer, or refuses. `name` is a title of the RBD type.
pub async fn claim_image(
    context: &Context<'_>,
    name: &str,
    image: &Image,
    reservations: &mut Reservations,
) -> Result<()> {
    let holder = |name: &str| format!("the volume '{name}'");
    let lease = image.lease(holder(name));
    let census = context.memo.get::<Census>();
    let index = census.index(context).await?;
    let writes_it = |other: &Volume| other.is_writable() && other.backing.image().may_be(image);
    for other in index.among(index.by_image_name.get(&image.name)) {
        if other.object.name() != name
            && writes_it(other)
            && reread(context, other).await?.is_some_and(|now| writes_it(&now))
        {
            return Err(lease.refusal(&holder(other.object.name())));
        }
    }
    match census.inline_writers(context).await? {
        Err(error) => reservations
            .hazards
            .push(format!("an inline volume may write to the image {image}: {}", error.message)),
        Ok(writers) => {
            for (address, _) in writers.iter().filter(|(_, other)| other.may_be(image)) {
                if address.to_string() != name && inline::writes_to(context, address, image).await?
                {
                    return Err(lease.refusal(&holder(&address.to_string())));
                }
            }
        }
    }
    let is_mountable = Address::parse(name).is_err() || !csi_config::lacks_in_tree(context).await?;
    reservations.leases.extend(is_mountable.then_some(lease));
    Ok(())
}

/// Warns of an image with the same pool and name in another Ceph cluster. A node knows a mapped image by
/// those two alone, so it would confuse them.
pub async fn warn_of_namesakes(context: &Context<'_>, name: &str, image: &Image) -> Result<()> {
    let census = context.memo.get::<Census>();
    let index = census.index(context).await?;
    for other in index.among(index.by_image_name.get(&image.name)) {
        let (other_name, other_image) = (other.object.name(), other.backing.image());
        if other_name != name
            && let Some(warning) = namesake_warning((name, image), (other_name, &other_image))
        {
            context.warnings.add(warning);
        }
    }
    Ok(())
}

pub fn namesake_warning(one: (&str, &Image), other: (&str, &Image)) -> Option<String> {
    (one.1.is_namesake_of(other.1) && one.1.is_in_another_cluster_than(other.1)).then(|| {
        format!(
            "volumes '{}' and '{}' both name an image {}, with no monitor in common. If those are two \
             Ceph clusters, keep their pods on different nodes: a node would take one image for the other",
            one.0, other.0, one.1
        )
    })
}

/// The other volumes that have the handle of the named one.
pub async fn sharing_handle(
    context: &Context<'_>,
    name: &str,
    backing: &Backing,
) -> Result<Vec<String>> {
    let Some(handle) = handle_of(backing) else { return Ok(Vec::new()) };
    let census = context.memo.get::<Census>();
    let index = census.index(context).await?;
    let mut others = Vec::new();
    for other in index.among(index.by_handle.get(&handle)).filter(|it| it.object.name() != name) {
        let now = reread(context, other).await?;
        if now.is_some_and(|now| handle_of(&now.backing).as_ref() == Some(&handle)) {
            others.push(other.object.name().to_owned());
        }
    }
    Ok(others)
}

pub fn shared_handle_warning(names: &[String], handle: &str) -> String {
    format!(
        "volumes '{}' have the same handle '{handle}', so A POD MAY READ AND WRITE THE WRONG IMAGE. \
         Stop their pods, and apply one of them with replace => true",
        names.join("' and '")
    )
}

/// Takes the lease on a ceph-csi volume's handle, or refuses if another volume has that handle.
pub async fn claim_handle(
    context: &Context<'_>,
    name: &str,
    backing: &Backing,
    reservations: &mut Reservations,
) -> Result<()> {
    let Some(key) = handle_of(backing) else { return Ok(()) };
    let holder = |name: &str| format!("the volume '{name}'");
    let lease = Lease {
        conflict: format!("has the handle '{}' too, so a pod could get the wrong image", key.name),
        hint: "Declare it as a kubernetes_rbd_volume_source, which gives it a handle of its own",
        holder: holder(name),
        facets: Vec::new(),
        key,
    };
    if let Some(other) = sharing_handle(context, name, backing).await?.first() {
        return Err(lease.refusal(&holder(other)));
    }
    if context.ledger.is_leased(&lease) {
        return Err(lease.refusal("another volume of this run"));
    }
    reservations.leases.push(lease);
    Ok(())
}

/// As [`claim_handle`], but a static volume whose handle is taken gets another.
pub async fn choose_handle(
    context: &Context<'_>,
    name: &str,
    backing: &mut Backing,
    reservations: &mut Reservations,
) -> Result<()> {
    let (claimed, image) =
        (claim_handle(context, name, backing, reservations).await, backing.image());
    match (claimed, &mut backing.csi) {
        (Err(error), Some(csi)) if error.kind == ErrorKind::Refused && csi.is_static => {
            // Short enough for CSI's limit of 128 bytes.
            let hash = short_hash(&format!("{name} {} {image} {}", csi.cluster_id, csi.handle), 6);
            csi.handle = format!("tautline-{name:.64}-{hash}");
            claim_handle(context, name, backing, reservations).await
        }
        (claimed, _) => claimed,
    }
}

/// The name of a volume that uses this Secret under a different driver than `volume` does.
pub async fn under_other_driver(
    context: &Context<'_>,
    volume: &Volume,
    secret: &Reference,
) -> Result<Option<String>> {
    let clashes = |other: &Volume| {
        other.object.name() != volume.object.name()
            && other.backing.driver() != volume.backing.driver()
            && other.secret().as_ref() == Some(secret)
    };
    let census = context.memo.get::<Census>();
    for other in census.index(context).await?.volumes.iter().filter(|other| clashes(other)) {
        if reread(context, other).await?.is_some_and(|now| clashes(&now)) {
            return Ok(Some(other.object.name().into()));
        }
    }
    Ok(None)
}
