//! `ceph_rbd_snapshot`.

use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::automatic::Automatic;
use super::call::Call;
use super::client::{Client, Context};
use super::live::{self, Image, Snapshot};
use super::moves::Move;
use super::names::{self, ImageName, SnapshotName};
use super::pool::{self, Entry};
use super::unfinished::Unfinished;
use super::view::{self, Outline};
use super::{DEFAULT_TIMEOUT, config, lock, owners, volumes};
use crate::model::{
    Capabilities, Changes, Descriptor, Ensure, Error, Exclusive, Export, Found, Inquiry, Listing,
    Lock, Loss, NO_LOSS, Plan, Purpose, Relations, ResourceType, Result, Transition, Verdict,
    enumerate,
};
use crate::support::cache::Age;
use crate::support::quantity::Size;

const EXAMPLE: &str = "
ceph_rbd_snapshot { 'kube/db@before-upgrade':
  ensure    => present,
  protected => true,
}";

/// A snapshot of an RBD image.
///
/// It is taken once, when it is found missing, and holds what a power cut would have left of the
/// image at that moment. Snapshots have no trash, so a removal is final. One with clones is never removed.
/// It has the owners of its image.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Spec {
    /// Whether `rbd snap rm` is refused, and clients older than Ceph 13 can use its clones; `false`
    /// at creation. Removing a protected snapshot takes `force`.
    protected: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// The image's size when the snapshot was taken.
    size: Option<Size>,
    /// When it was taken, in UTC. Moving the image to another pool or namespace resets that, except for the snapshots of
    /// policies and rollbacks.
    taken_at: Option<String>,
}

pub struct Wanted {
    name: SnapshotName,
    ensure: Ensure,
    protected: Option<bool>,
}

pub struct RbdSnapshot;

#[async_trait(?Send)]
impl ResourceType for RbdSnapshot {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Snapshot;
    type Write = Vec<Call>;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        let name = "The image's title, `@`, and the snapshot's name: `pool/image@snapshot`.";
        Descriptor::new::<Spec>(name, DEFAULT_TIMEOUT).outputs::<Outputs>().owned().example(EXAMPLE)
    }

    fn resolve(&self, name: &str, ensure: Ensure, Spec { protected }: Spec) -> Result<Wanted> {
        Ok(Wanted { name: SnapshotName::parse("name", name)?, ensure, protected })
    }

    fn relations(&self, Wanted { name, .. }: &Wanted) -> Relations {
        let within = vec![name.image.key(), name.image.place.pool_key()];
        Relations { within, ..config::relations(name.key()) }
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { exclusive: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Snapshot>> {
        // Under noop, the snapshot may be on an image that an earlier resource would restore from the trash.
        let all = view::snapshots(context, &wanted.name.image).await?;
        Move::refuse_broken(context, &wanted.name.image).await?;
        Ok(all.into_iter().find(|snapshot| snapshot.name == wanted.name))
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Snapshot>>> {
        // A pool's listing has no times.
        if context.purpose == Purpose::Show {
            return Ok(Vec::new());
        }
        let images = wanted.iter().map(|wanted| (&wanted.name.image, true)).collect();
        let surveys = pool::survey(context, images).await;
        let mut arriving = Vec::new();
        for place in surveys.keys() {
            arriving
                .extend(Move::arriving_in(context, place, Age::Any).await.into_iter().flatten());
        }
        let find = |name: &SnapshotName| {
            let is_settled = arriving.iter().all(|it| it.to != name.image);
            let survey = surveys.get(&name.image.place).filter(|_| is_settled)?;
            if !survey.names.contains(&name.image.name) {
                return (!context.noop).then_some(Found::Absent);
            }
            let entries = survey.entries.get(&name.image.name)?.iter();
            Some(
                entries
                    .filter_map(|it| it.snapshot_of(&name.image))
                    .find(|it| it.name == *name)
                    .into(),
            )
        };
        Ok(wanted.iter().map(|wanted| find(&wanted.name).unwrap_or(Found::Unknown)).collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Snapshot>> {
        // Only an image's own list has the times, so the pool's just tells which images have snapshots.
        let listed = |image: ImageName, entry: Entry| entry.snapshot.map(|_| image);
        let unlisted = |image| async move { Ok(Some(image)) };
        let Listing { items: images, gaps } =
            pool::read_all(context.client, 0, listed, unlisted).await?;
        let mut listing = Listing { items: Vec::new(), gaps };
        let read = |image| async move { live::snapshots(context.client, &image).await };
        pool::read_each(images.into_iter().dedup().collect(), read, &mut listing).await?;
        let Listing { mut items, mut gaps } = listing;
        for odd in items.extract_if(.., |it| !names::is_plain(&it.name.name)) {
            gaps.push(format!("rbd can't take the name {:?}", odd.name.to_string()));
        }
        items.retain(|it| {
            context.purpose != Purpose::Purge || Automatic::of(&it.name.name).is_none()
        });
        Ok(Listing { items, gaps })
    }

    fn export(&self, live: &Snapshot) -> Result<Export> {
        let spec = Spec { protected: Some(live.is_protected) };
        let (size, taken_at) = (Some(Size::of(live.size)), live.taken_at.map(|it| it.to_string()));
        Export::with_outputs(live.name.to_string(), spec, Outputs { size, taken_at })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Snapshot>,
    ) -> Planned {
        match transition {
            Transition::Create => create(context, wanted).await,
            Transition::Update(live) | Transition::Replace(live) => {
                update(context, wanted, live).await
            }
            Transition::Delete(live) => remove(context, live).await,
        }
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        _: &Wanted,
        calls: Self::Write,
    ) -> Result<Found<Snapshot>> {
        context.client.write_all(calls).await?;
        Ok(Found::Unknown)
    }
}

#[async_trait(?Send)]
impl Exclusive<Self> for RbdSnapshot {
    async fn lock(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Box<dyn Lock>>> {
        match wanted.ensure {
            Ensure::Present => lock::take(context, &wanted.name.image).await.map(Some),
            // A full pool gives no lock, and removing snapshots is how it gets room again.
            Ensure::Absent => Ok(None),
        }
    }
}

type Planned = Result<Verdict<Vec<Call>>>;

/// Its work grows with the image, as the next snapshot's object map is updated.
pub fn removal(name: &SnapshotName) -> Call {
    Call::rbd("snap rm").operand(name).long("removing a snapshot", None)
}

async fn create(context: &Context<'_>, wanted: &Wanted) -> Planned {
    let (name, is_protected) = (wanted.name.clone(), wanted.protected == Some(true));
    let image = image_of(context, &name.image, is_protected).await?;
    let commands = ["snap create"].into_iter().chain(is_protected.then_some("snap protect"));
    let calls = commands.map(|command| Call::rbd(command).operand(&name)).collect();
    let projection = Arc::new(Snapshot { is_protected, ..Snapshot::new(name, image.size, None) });
    Ok(Plan { projection: Some(projection), ..Plan::new(calls, NO_LOSS) }.into())
}

async fn update(context: &Context<'_>, wanted: &Wanted, live: &Snapshot) -> Planned {
    let mut changes = Changes::default();
    if !changes.compare("protected", Some(&live.is_protected), wanted.protected.as_ref()) {
        return Ok(Verdict::InSync);
    }
    let (command, losses) = if live.is_protected {
        check_no_clones(context, &live.name, "unprotect").await?;
        let image =
            view::in_pool(context, &live.name.image.place, live::read(context, &live.name.image));
        ("snap unprotect", overruled(context, image.await?.as_ref()).await?)
    } else {
        image_of(context, &live.name.image, true).await?;
        ("snap protect", Vec::new())
    };
    let projection = Arc::new(Snapshot { is_protected: !live.is_protected, ..live.clone() });
    Ok(Plan {
        projection: Some(projection),
        ..Plan::new(vec![Call::rbd(command).operand(&live.name)], losses)
    }
    .changing(changes.0))
}

async fn remove(context: &Context<'_>, Snapshot { name, is_protected, .. }: &Snapshot) -> Planned {
    // The rollback that has barred an image may be unable to finish until its pool has room.
    let image = live::read_even_barred(context.client, &name.image);
    let image = view::in_pool(context, &name.image.place, image).await?;
    let mut losses = overruled(context, image.as_ref()).await?;
    if let Some(image) = &image
        && let Some(rollback) = Unfinished::at_rest(context, image).await?
        && [&rollback.source.name, &rollback.undo.name].contains(&&name.name)
    {
        if image.is_barred && rollback.source.name == name.name {
            // Without it, nothing might be left to open the image with.
            return Err(rollback.error(&name.image));
        }
        losses.push(rollback.loss(&name.image));
    }
    check_no_clones(context, name, "remove").await?;
    check_not_migrating(context, &name.image).await?;
    losses.push(Loss::own_data("it is a snapshot, which holds data"));
    losses.extend(
        is_protected
            .then(|| Loss::held("it is protected").hint("Apply it with protected => false first")),
    );
    // Only the in-tree driver can mount a snapshot, so what Nomad's token or ceph-csi's settings hide doesn't count.
    let inquiry = Inquiry { subject: Some(&name.image.key()), is_for_destruction: true };
    let usages =
        volumes::find(context, inquiry, |mount| volumes::names_snapshot(mount, name)).await?;
    losses.extend(volumes::naming(&usages));
    losses.extend(volumes::unseen(context, &usages));
    let name = &image.map_or_else(|| name.clone(), |it| it.opened_as().snapshot(&name.name));
    let unprotection = is_protected.then(|| Call::rbd("snap unprotect").operand(name));
    Ok(Plan::new(unprotection.into_iter().chain([removal(name)]).collect(), losses).into())
}

/// What the other owners of an image lose with one of its snapshots.
async fn overruled(context: &Context<'_>, image: Option<&Image>) -> Result<Vec<Loss>> {
    // Under noop, the image may be yet to be restored.
    let Some(live) = image else { return Ok(Vec::new()) };
    live.layout(context.client).await?.check_primary(&live.name)?;
    Ok(owners::of(context, live).await?.overruled(context.owner()))
}

/// The snapshot's image. Fails if that is missing, or lacks the layering that protection needs.
pub async fn image_of(
    context: &Context<'_>,
    image: &ImageName,
    is_protected: bool,
) -> Result<Outline> {
    Unfinished::refuse(context, image, Age::Recent).await?;
    match view::image(context, image).await? {
        None => Err(Error::refused(format!("the image {image} doesn't exist"))
            .hint("Declare it as a ceph_rbd_image, or check its name")),
        Some(found) if is_protected && !found.has_layering => Err(Error::refused(format!(
            "the image {image} lacks the feature layering, so its snapshots can't be protected"
        ))),
        Some(found) => found.writable.clone().map(|()| found),
    }
}

/// Ceph lets a snapshot go during a migration, which can then never finish.
async fn check_not_migrating(context: &Context<'_>, image: &ImageName) -> Result<()> {
    match view::is_migrating(context, image).await? {
        true => Err(Error::refused("refusing to remove it: its image is being migrated")
            .hint("Finish the migration first, or abort it")),
        false => Ok(()),
    }
}

/// Refuses a snapshot that has clones, even with `force`: a clone still reads from its snapshot every
/// block that it hasn't overwritten.
async fn check_no_clones(context: &Context<'_>, name: &SnapshotName, verb: &str) -> Result<()> {
    let clones = view::clones(context, &name.image, Some(&name.name)).await?;
    let clones: Vec<String> = clones.iter().map(ToString::to_string).collect();
    enumerate("it has the clone", clones.iter().map(String::as_str)).map_or(Ok(()), |clause| {
        Err(Error::refused(format!("refusing to {verb} it: {clause}"))
            .hint("Give each flatten => true, or delete one in the trash for good with `rbd trash rm --force POOL/ID`"))
    })
}
