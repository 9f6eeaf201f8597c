//! What the cluster's other volumes hold. The server lets two volumes write to one image, which
//! corrupts it, and lets them have one handle, which gives a pod the other's image.

use std::collections::HashMap;
use std::sync::Mutex;

use ring::digest::{SHA256, digest};
use tokio::sync::OnceCell;

use super::backing::Backing;
use super::cache::unless_denied;
use super::image::Image;
use super::inline::{self, Address};
use super::spec::Reference;
use super::volume::Volume;
use super::{Context, csi_config, persistent};
use crate::kubernetes::Object;
use crate::kubernetes::storage::VOLUMES;
use crate::resource::{Error, Result, lock};

/// A driver's name, and a handle.
type Handle = (String, String);

#[derive(Default)]
struct Census {
    /// The PersistentVolumes, if a batched read has listed them already.
    listed: Mutex<Option<Vec<Object>>>,
    volumes: OnceCell<Index>,
    inline_writers: OnceCell<Vec<(Address, Image)>>,
    planned: Mutex<Planned>,
}

#[derive(Default)]
struct Index {
    volumes: Vec<Volume>,
    by_image_name: HashMap<String, Vec<usize>>,
    by_handle: HashMap<Handle, Vec<usize>>,
}

/// What the volumes that this run plans will hold, each with its volume's name.
#[derive(Default)]
struct Planned {
    writers: HashMap<String, Vec<(String, Image)>>,
    handles: HashMap<Handle, String>,
}

impl Index {
    fn among<'a>(&'a self, indexes: Option<&'a Vec<usize>>) -> impl Iterator<Item = &'a Volume> {
        indexes.into_iter().flatten().filter_map(|index| self.volumes.get(*index))
    }
}

fn handle_of(backing: &Backing) -> Option<Handle> {
    backing.csi.as_ref().map(|csi| (csi.driver.clone(), csi.handle.clone()))
}

/// Spares the census a list of its own.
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
            let mut index = Index { volumes: persistent::recognise_all(&all)?, ..Index::default() };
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
    async fn inline_writers(&self, context: &Context<'_>) -> Result<&[(Address, Image)]> {
        let writers = self.inline_writers.get_or_try_init(async || {
            if csi_config::lacks_in_tree(context).await? {
                return Ok(Vec::new());
            }
            let all = unless_denied(inline::list(context).await)?.into_iter().flatten();
            let writers = all.filter(|entry| !entry.source.read_only);
            Ok::<_, Error>(writers.map(|entry| (entry.address, entry.source.image())).collect())
        });
        Ok(writers.await?)
    }
}

/// A volume as it is now, as the census may predate a change in this run.
async fn reread(context: &Context<'_>, volume: &Volume) -> Result<Option<Volume>> {
    match context.would_have_removed(&VOLUMES.key(None, volume.object.name())) {
        true => Ok(None),
        false => persistent::read(context, volume.object.name()).await,
    }
}

/// Fails if another volume writes to the image. If not, the named one now counts as its writer.
pub async fn reserve_image(context: &Context<'_>, name: &str, image: &Image) -> Result<()> {
    let refusal = |other: &str| {
        Error::refused(format!("the volume '{other}' already writes to the image {image}"))
            .hint("Two writers would corrupt it: remove that volume, or set read_only => true")
    };
    let census = context.memo.get::<Census>();
    let index = census.index(context).await?;
    let writes_it = |other: &Volume| other.is_writable() && other.backing.image().may_be(image);
    for other in index.among(index.by_image_name.get(&image.name)) {
        if other.object.name() != name
            && writes_it(other)
            && reread(context, other).await?.is_some_and(|now| writes_it(&now))
        {
            return Err(refusal(other.object.name()));
        }
    }
    for (address, other) in census.inline_writers(context).await? {
        if address.to_string() != name
            && other.may_be(image)
            && !context.would_have_removed(&address.key())
            && inline::read(context, address).await?.is_some()
        {
            return Err(refusal(&address.to_string()));
        }
    }
    let mounts = !name.contains('/') || !csi_config::lacks_in_tree(context).await?;
    let mut planned = lock(&census.planned);
    let writers = planned.writers.entry(image.name.clone()).or_default();
    if let Some((other, _)) = writers.iter().find(|(other, it)| other != name && it.may_be(image)) {
        return Err(refusal(other));
    }
    writers.extend(mounts.then(|| (name.into(), image.clone())));
    Ok(())
}

/// A node knows a mapped image by its pool and name alone, so it can't have both of these.
pub async fn warn_of_namesakes(context: &Context<'_>, name: &str, image: &Image) -> Result<()> {
    let census = context.memo.get::<Census>();
    let index = census.index(context).await?;
    for other in index.among(index.by_image_name.get(&image.name)) {
        if other.object.name() != name {
            let warning =
                namesake_warning((name, image), (other.object.name(), &other.backing.image()));
            warning.into_iter().for_each(|warning| context.warnings.add(warning));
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

/// Gives a static ceph-csi volume another handle if its own is taken.
pub async fn choose_handle(context: &Context<'_>, name: &str, backing: &mut Backing) -> Result<()> {
    let (census, image) = (context.memo.get::<Census>(), backing.image());
    while let Some(handle) = handle_of(backing) {
        let is_free = sharing_handle(context, name, backing).await?.is_empty()
            && lock(&census.planned).handles.entry(handle).or_insert_with(|| name.into()) == name;
        match &mut backing.csi {
            Some(csi) if csi.is_static && !is_free => {
                csi.handle =
                    unique_handle(name, &format!("{} {image} {}", csi.cluster_id, csi.handle));
            }
            _ => break,
        }
    }
    Ok(())
}

/// Short enough for CSI's limit of 128 bytes.
fn unique_handle(volume: &str, seed: &str) -> String {
    let hash = digest(&SHA256, format!("{volume} {seed}").as_bytes());
    let digits: String = hash.as_ref().iter().take(6).map(|byte| format!("{byte:02x}")).collect();
    format!("tautline-{volume:.64}-{digits}")
}

/// A volume that uses this Secret, and not under the driver of `volume`.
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
