//! Keeps a second writable volume off an image. The server allows it, and two writers corrupt a filesystem.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::OnceCell;

use super::backing::{Backing, unless_denied};
use super::inline::{self, Address};
use super::volume::Volume;
use super::{Context, ceph_csi, monitor, persistent};
use crate::kubernetes::storage::VOLUMES;
use crate::resource::{Error, Result, lock};

/// A pool, and an image in it.
type Image = (String, String);

/// The volumes that write to each image: the cluster's, then those that this run plans.
#[derive(Default)]
struct Writers(OnceCell<Mutex<HashMap<Image, Vec<Writer>>>>);

#[derive(Clone)]
struct Writer {
    name: String,
    backing: Backing,
    /// Whether it is only planned, so that its absence from the server means nothing.
    planned: bool,
}

fn image_of(backing: &Backing) -> Image {
    (backing.source.pool().into(), backing.source.image.clone())
}

/// Images of the same name differ only if their Ceph clusters are known to.
fn may_share_cluster(a: &Backing, b: &Backing) -> bool {
    let (these, those) = (&a.source.monitors, &b.source.monitors);
    let same_id = a.cluster_id().is_some() && a.cluster_id() == b.cluster_id();
    same_id || these.is_empty() || those.is_empty() || monitor::overlap(these, those)
}

async fn survey(context: &Context<'_>) -> Result<Mutex<HashMap<Image, Vec<Writer>>>> {
    let mut writers: HashMap<_, Vec<_>> = HashMap::new();
    for volume in persistent::recognise_all(&context.client.list(&VOLUMES, None).await?)?
        .into_iter()
        .filter(Volume::is_writable)
    {
        let (name, mut backing) = (volume.object.name().into(), volume.backing);
        backing.complete_monitors(context).await?;
        writers.entry(image_of(&backing)).or_default().push(Writer {
            name,
            backing,
            planned: false,
        });
    }
    // Only a cluster that still has the in-tree driver can mount inline volumes.
    if !ceph_csi::lacks_in_tree(context).await? {
        let inline = unless_denied(inline::list(context).await)?.into_iter().flatten();
        for entry in inline.filter(|entry| !entry.source.read_only) {
            let (name, backing) =
                (entry.address.to_string(), Backing { source: entry.source, csi: None });
            writers.entry(image_of(&backing)).or_default().push(Writer {
                name,
                backing,
                planned: false,
            });
        }
    }
    Ok(writers.into())
}

/// Fails if another volume writes to the image. If not, the named one now counts as its writer.
pub async fn reserve(context: &Context<'_>, name: &str, backing: &Backing) -> Result<()> {
    let memo = context.memo.get::<Writers>();
    let writers = memo
        .0
        .get_or_try_init(|| survey(context))
        .await
        .map_err(|error| error.during("looking for other volumes on the image"))?;
    let image = image_of(backing);
    let inline_mounts = !ceph_csi::lacks_in_tree(context).await?;
    loop {
        let rival = {
            let mut writers = lock(writers);
            let others = writers.entry(image.clone()).or_default();
            match others
                .iter()
                .find(|other| other.name != name && may_share_cluster(&other.backing, backing))
            {
                Some(rival) => rival.clone(),
                None => {
                    if !name.contains('/') || inline_mounts {
                        others.push(Writer {
                            name: name.into(),
                            backing: backing.clone(),
                            planned: true,
                        });
                    }
                    return Ok(());
                }
            }
        };
        if rival.planned || still_writes(context, &rival.name, &image).await? {
            return Err(Error::refused(format!(
                "the volume '{}' already writes to the image {}/{}",
                rival.name, image.0, image.1
            ))
            .hint("Two writers would corrupt it: remove that volume, or set read_only => true"));
        }
        lock(writers).entry(image.clone()).or_default().retain(|other| other.name != rival.name);
    }
}

/// The survey may predate a removal in this run.
async fn still_writes(context: &Context<'_>, name: &str, image: &Image) -> Result<bool> {
    if let Ok(address) = Address::parse(name) {
        return Ok(!context.would_have_removed(&address.key())
            && inline::read(context, &address).await?.is_some());
    }
    if context.would_have_removed(&VOLUMES.key(None, name)) {
        return Ok(false);
    }
    let now = persistent::read(context, name).await?;
    Ok(now.is_some_and(|now| now.is_writable() && image_of(&now.backing) == *image))
}
