//! The images and CSI handles that the cluster's other volumes use. The server lets two volumes write to
//! one image, which corrupts it. It also lets them share a handle, which can give a pod the wrong image.

use std::collections::HashSet;
use std::sync::Mutex;

use super::backing::Backing;
use super::inline::{self, Address, Inline};
use super::spec::Reference;
use super::volume::Volume;
use super::workload::Workload;
use super::{credentials, csi_config, read};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{KUBERNETES, Object, VOLUMES};
use crate::backends::kubernetes::cluster::view::{self, Filter, Index};
use crate::model::{ErrorKind, Key, Lease, Loss, Plan, Result, lock, short_hash, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::Image;

/// The RBD volumes, by `image NAME`, by handle and by Secret. A placeholder stands for the volume that it saves.
static SOURCES: Index = Index {
    name: "RBD sources",
    terms: |_, object| {
        let Ok(Some(volume)) = recognise(object) else { return Vec::new() };
        let (handle, secret) =
            (handle_of(&volume.backing), volume.secret().as_ref().map(credentials::key_of));
        handle
            .iter()
            .chain(&secret)
            .map(Key::to_string)
            .chain([image_term(&volume.backing.image())])
            .collect()
    },
};
/// The workloads, by `image NAME` of each inline volume.
static INLINE: Index = Index {
    name: "inline images",
    terms: |collection, object| {
        let kinds = Workload::kinds().filter(|kind| kind.collection == *collection);
        kinds
            .flat_map(|kind| Inline::all_in(kind, object))
            .flatten()
            .map(|it| image_term(&it.source.image()))
            .collect()
    },
};

/// The pairs of volumes that may write to one image, and of which a plan has said so.
#[derive(Default)]
pub struct Doubts(pub Mutex<HashSet<(String, String)>>);

/// The leases that a write needs, and what it would lose where a conflict couldn't be ruled out.
#[derive(Default)]
pub struct Reservations {
    leases: Vec<Lease>,
    losses: Vec<Loss>,
}

impl Reservations {
    pub fn add_to<Write>(self, plan: &mut Plan<Write>) {
        plan.leases.extend(self.leases);
        plan.losses.extend(self.losses);
    }
}

fn image_term(image: &Image) -> String {
    format!("image {}", image.name)
}

fn recognise(object: &Object) -> Result<Option<Volume>> {
    read::recognise_all(std::slice::from_ref(object)).map(|mut all| all.pop())
}

/// How old a list may be for a guard on a write.
fn for_writing(context: &Context<'_>) -> Age {
    if context.noop { Age::Any } else { Age::Recent }
}

pub fn handle_of(backing: &Backing) -> Option<Key> {
    let csi = backing.csi.as_ref()?;
    Some(Key::new(KUBERNETES, "volume handle", &csi.handle).within(Some(&csi.driver)))
}

/// The volumes other than the named one that have a term of [`SOURCES`], and pass `test` when read again.
async fn others(
    context: &Context<'_>,
    name: &str,
    term: &str,
    age: Age,
    test: impl Fn(&Volume) -> bool,
) -> Result<Vec<Volume>> {
    let table = view::list(context, &VOLUMES, None, Filter::All, age).await;
    let table = table.map_err(|error| error.during("looking at the other volumes"))?;
    let mut found = Vec::new();
    for mut other in read::recognise_all(&table.find(&SOURCES, term))? {
        other.backing.complete_image(context).await?;
        if other.object.name() != name && test(&other) {
            found.extend(reread(context, &other).await?.filter(&test));
        }
    }
    Ok(found)
}

/// The inline volumes that may write to an image. Only a cluster that still has the in-tree driver can mount them.
async fn inline_writers(context: &Context<'_>, image: &Image) -> Result<Vec<(String, Image)>> {
    let (mut writers, is_mountable) = (Vec::new(), !csi_config::lacks_in_tree(context).await?);
    for kind in Workload::kinds().filter(|_| is_mountable) {
        let table =
            view::list(context, &kind.collection, None, Filter::All, for_writing(context)).await;
        for object in table
            .map_err(|error| error.during("looking for inline volumes"))?
            .find(&INLINE, &image_term(image))
        {
            for Inline { address, .. } in
                Inline::all_in(kind, &object)?.iter().filter(|it| it.source.image == image.name)
            {
                writers.extend(
                    inline::written_image(context, address)
                        .await?
                        .map(|it| (address.to_string(), it)),
                );
            }
        }
    }
    Ok(writers)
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
    let writes_it = |other: &Volume| other.is_writable() && other.backing.image().may_be(image);
    let volumes =
        others(context, name, &image_term(image), for_writing(context), writes_it).await?;
    let mut writers =
        Vec::from_iter(volumes.iter().map(|it| (it.object.name().to_owned(), it.backing.image())));
    match inline_writers(context, image).await {
        Err(error) if error.kind == ErrorKind::Denied => {
            let doubt =
                format!("an inline volume may write to the image {image}: {}", error.message);
            reservations.losses.push(Loss::unseen(doubt));
        }
        inline => writers
            .extend(inline?.into_iter().filter(|(other, it)| other != name && it.may_be(image))),
    }
    for (other, theirs) in writers {
        if theirs.matches(image) {
            return Err(lease.refusal(&holder(&other)));
        }
        let doubt = format!(
            "{} {}, unless its monitors {} are another Ceph cluster's",
            holder(&other),
            lease.conflict,
            theirs.monitors.join(" ")
        );
        reservations
            .losses
            .push(Loss::unseen(doubt).hint("Name the monitors of both by their IP addresses"));
        lock(&context.memo.get::<Doubts>().0).insert((name.into(), other));
    }
    let is_mountable = Address::parse(name).is_err() || !csi_config::lacks_in_tree(context).await?;
    reservations.leases.extend(is_mountable.then_some(lease));
    Ok(())
}

/// Warns of an image with the same pool and name in another Ceph cluster. A node knows a mapped image by
/// those two alone, so it would confuse them.
pub async fn warn_of_namesakes(context: &Context<'_>, name: &str, image: &Image) -> Result<()> {
    for other in others(context, name, &image_term(image), Age::Any, |_| true).await? {
        let warning =
            namesake_warning((name, image), (other.object.name(), &other.backing.image()));
        warning.into_iter().for_each(|it| context.warnings.add(it));
    }
    Ok(())
}

/// Warns of another writer to the image of a volume that stands.
pub async fn warn_of_second_writer(context: &Context<'_>, volume: &Volume) -> Result<()> {
    let (name, image) = (volume.object.name(), volume.backing.image());
    let writes_too = |other: &Volume| {
        other.is_writable()
            && other.backing.image().matches(&image)
            && !view::is_leaving(context, &VOLUMES, &other.object)
    };
    if !volume.is_writable() {
        return Ok(());
    }
    for other in
        unless_denied(others(context, name, &image_term(&image), Age::Any, writes_too).await)?
            .iter()
            .flatten()
    {
        let (one, other) = (name.min(other.object.name()), name.max(other.object.name()));
        context.warnings.add(format!(
            "volumes '{one}' and '{other}' both write to the image {image}, WHICH CORRUPTS IT. Remove one, or make it read-only"
        ));
    }
    Ok(())
}

pub fn namesake_warning(one: (&str, &Image), other: (&str, &Image)) -> Option<String> {
    (one.1.is_namesake_of(other.1) && one.1.shares_no_monitor_with(other.1)).then(|| {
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
    age: Age,
) -> Result<Vec<String>> {
    let Some(handle) = handle_of(backing) else { return Ok(Vec::new()) };
    let has_it = |other: &Volume| handle_of(&other.backing).as_ref() == Some(&handle);
    let others = others(context, name, &handle.to_string(), age, has_it).await?;
    Ok(others.iter().map(|other| other.object.name().into()).collect())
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
    if let Some(other) = sharing_handle(context, name, backing, for_writing(context)).await?.first()
    {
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
        other.backing.driver() != volume.backing.driver() && other.secret().as_ref() == Some(secret)
    };
    let term = credentials::key_of(secret).to_string();
    let others =
        others(context, volume.object.name(), &term, for_writing(context), clashes).await?;
    Ok(others.first().map(|other| other.object.name().into()))
}
