//! Moves an image to the trash, and brings it back.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::spec::Wanted;
use super::update::Difference;
use crate::backends::ceph::automatic::Automatic;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::link;
use crate::backends::ceph::live::{Image, Info, ListedSnapshot, Snapshot};
use crate::backends::ceph::metadata::{Metadata, Record};
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::trashed::Trashed;
use crate::backends::ceph::unfinished::Unfinished;
use crate::backends::ceph::view::{self, Outline, Status};
use crate::backends::ceph::{index, owners, watchers};
use crate::model::{Error, Loss, Plan, Result};

pub const STOP_HINT: &str = "Stop the pods or jobs that use it, and run again";

pub fn migrating() -> Error {
    Error::refused(
        "it is being migrated, and a new image of its name would keep that from being aborted",
    )
    .hint("Declare it under its new name, or bring it back with `rbd migration abort`")
}

pub async fn snapshots(client: &Client, image: &ImageName, id: &str) -> Result<Vec<Snapshot>> {
    let call = Call::by_id("snap ls", &image.place, id);
    let listed: Vec<ListedSnapshot> = client.fetch(call).await?;
    Ok(listed.into_iter().map(|snapshot| snapshot.of(image)).collect())
}

pub async fn purge_snapshots(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    let by_id = |command| Call::by_id(command, &image.place, id);
    for snapshot in snapshots(client, image, id).await?.iter().filter(|it| it.is_protected) {
        client.write(by_id("snap unprotect").option("snap", &snapshot.name.name)).await?;
    }
    client.write(by_id("snap purge").long("deleting its snapshots", None)).await
}

fn describe(all: &[Trashed]) -> String {
    all.iter().map(|it| format!("ID {}, removed {} UTC", it.id, it.deleted_at)).join("; ")
}

pub fn undecided(all: &[Trashed]) -> Error {
    let problem = "refusing to create it blank: the trash holds an image of this name";
    Error::refused(format!("{problem} ({})", describe(all)))
        .hint("Set restore => true to bring that back, or restore => false for a new one")
}

/// An image's move to the trash.
pub struct Trashing {
    image: ImageName,
    pub id: String,
    group: Option<String>,
    days: u32,
    /// Whether its record names this catalog's owner.
    is_own: bool,
    is_barred: bool,
    /// Whether a watcher stops it. Otherwise the judge has ruled on those.
    spares_open: bool,
}

impl Trashing {
    /// Plans it, with what it loses. Ceph itself would allow it while a pod uses the image.
    pub async fn plan(context: &Context<'_>, live: &Image, days: u32) -> Result<Plan<Self>> {
        let (mut plan, status) = Self::plan_alone(context, live, days).await?;
        plan.losses.splice(..0, status.users(context, &live.name, days == 0).await?);
        Ok(plan)
    }

    /// Plans it for an image whose volumes are to go on with its successor. They lose nothing unless they have it open.
    pub async fn plan_for_successor(
        context: &Context<'_>,
        live: &Image,
        days: u32,
    ) -> Result<Plan<Self>> {
        check_closed(context.client, &live.name, &live.id).await?;
        let (plan, _) = Self::plan_alone(context, live, days).await?;
        Ok(plan.map(|trashing| Self { spares_open: true, ..trashing }))
    }

    /// The plan without regard to the image's users.
    async fn plan_alone(
        context: &Context<'_>,
        live: &Image,
        days: u32,
    ) -> Result<(Plan<Self>, Status)> {
        let (image, layout) = (&live.name, live.layout(context.client).await?);
        layout.check_primary(image)?;
        let status = Status::read(context, image).await?;
        if status.migration.is_some() {
            return Err(Error::refused(
                "it is being migrated, so Ceph wouldn't move it to the trash",
            )
            .hint("Declare it present with moved_from until that has finished, or abort it with `rbd migration abort`"));
        }
        let (snapshots, clones) = match layout.snapshot_count {
            Some(0) if !context.noop => Default::default(),
            _ => {
                (view::snapshots(context, image).await?, view::clones(context, image, None).await?)
            }
        };
        let rollback = Unfinished::at_rest(context, live).await?;
        let mut losses = Vec::from_iter(rollback.map(|it| it.loss(image)));
        // Automatic snapshots show no one's interest in the image. They go to the trash with it, and come back with it.
        for Snapshot { name, .. } in
            snapshots.iter().filter(|it| Automatic::of(&it.name.name).is_none())
        {
            losses
                .push(Loss::in_use("it has the snapshot").of(&name.name).cleared_by([name.key()]));
        }
        losses.extend(clones.iter().map(|clone| Loss::in_use("it has the clone").of(clone)));
        losses.extend(layout.mirroring().map(|_| {
            Loss::foreign("its mirroring would end for good, and the peer delete its copy")
                .hint("End that first with `rbd mirror image disable`")
        }));
        losses.extend(layout.group.iter().map(|group| {
            Loss::in_use("it would be missing from the snapshots of the group")
                .of(group)
                .hint("Take it out first with `rbd group image rm`")
        }));
        if days == 0 {
            losses.push(Loss::own_data("with trash_days 0, its data could be purged at once"));
        }
        let leaving =
            layout.group.iter().map(|group| format!("take the image out of the group {group}"));
        let moving =
            format!("move the image to the trash, where it can't be purged for {days} days");
        let (steps, cascade) =
            (leaving.chain([moving]).collect(), snapshots.iter().map(|it| it.name.key()).collect());
        let maker = live.metadata(context.client).await?.record.owner.clone();
        let is_own = maker.as_deref() == context.owner();
        let trashing = Self {
            image: image.clone(),
            id: live.id.clone(),
            group: layout.group,
            days,
            is_own,
            is_barred: live.is_barred,
            spares_open: false,
        };
        Ok((Plan { steps, cascade, ..Plan::new(trashing, losses) }, status))
    }

    pub async fn apply(self, context: &Context<'_>) -> Result<()> {
        let (client, Self { image, id, group, days, is_own, is_barred, spares_open }) =
            (context.client, self);
        if spares_open {
            check_closed(client, &image, &id).await?;
        }
        // Without an expiry, any `rbd trash purge` could destroy it at once.
        let expiry = Timestamp::now().checked_add(SignedDuration::from_hours(24 * i64::from(days)));
        let expiry = expiry.map_err(|error| Error::at("trash_days", error))?;
        let expiry = (days > 0).then(|| expiry.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
        // Ceph 18 would do this silently, and Ceph 20 insists on it.
        if let Some(group) = group {
            client.write(Call::rbd("group image rm").operand(group).operand(&image)).await?;
        }
        // Ceph would keep the expiry of an entry that a killed restore has left.
        if is_barred {
            link::drop_trash_entry(client, &image.place, &id).await?;
        }
        client.write(Call::rbd("trash mv").options("expires-at", expiry).operand(&image)).await?;
        // Ceph takes no precondition, so a pod may have opened it at the last moment.
        if spares_open && let Err(refusal) = check_closed(client, &image, &id).await {
            return restore(context, &image, &id).await.and(Err(refusal));
        }
        // Its alias would outlast a purge. The way back from the trash makes it anew.
        if is_barred {
            link::drop_alias(client, &image, &id).await?;
        }
        // The record still names its maker in the trash, so the index needn't grow with each removal.
        match is_own {
            true => index::leave(context, &image.place, &id).await,
            false => index::retire(context, &image.place, &id).await,
        }
    }
}

async fn check_closed(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    watchers::clause(client, image, id).await?.map_or(Ok(()), |clause| {
        Err(Error::refused(format!("refusing to refresh it: {clause}")).hint(STOP_HINT))
    })
}

/// Plans to restore `latest` from the trash. The plan's write is that image's ID.
pub async fn plan_restore(
    context: &Context<'_>,
    wanted: &Wanted,
    latest: &Trashed,
    earlier: &[Trashed],
) -> Result<Plan<String>> {
    let (client, name, id) = (context.client, &wanted.name, &latest.id);
    let others = describe(earlier);
    if earlier.iter().any(|other| other.time().is_none() || other.time() == latest.time()) {
        let problem =
            format!("can't tell which image of this name was removed last: ID {id}, or {others}");
        return Err(Error::refused(problem).hint("Bring one back with `rbd trash restore`"));
    }
    if !earlier.is_empty() {
        context.warnings.add(format!("earlier images named {name} stay in the trash: {others}"));
    }

    let image = client.fetch::<Info>(Call::by_id("info", &name.place, id)).await?.of(name);
    // Of its metadata, only the record can be read in the trash.
    let record = Record::read_by_id(client, &name.place, id).await?;
    let image = Image { metadata: Some(Metadata { record, ..Metadata::default() }), ..image };
    let ownership = owners::of(context, &image).await?;
    let is_holder = context.owner().is_some_and(|owner| ownership.owners().contains(owner));
    let mut losses = if is_holder { Vec::new() } else { ownership.overruled(context.owner()) };
    let during = |error: Error| error.during(format!("the image in the trash, with ID {id}"));
    let difference = Difference::between(context, wanted, &image).await.map_err(during)?;
    if let Some(change) = difference.immutable() {
        return Err(during(Error::refused(format!("can't change {change}")))
            .hint("Declare the value that it has, or none, or set restore => false"));
    }

    if difference.changes_image() {
        losses.extend(owners::maker_overruled(context, &image).await?);
    }
    if context.noop
        && let Some(rollback) = half_written(context, name, id).await?
    {
        return Err(still_barred("a real run would bring it back from the trash", &rollback, name));
    }
    let snapshots = snapshots(client, name, id).await?;
    let outline = Outline { snapshots: Some(snapshots), ..wanted.outline(client, &image).await? };
    let steps = vec![format!("restore the image with ID {id} from the trash")];
    Ok(Plan { steps, projection: outline.projection(), ..Plan::new(id.clone(), losses) })
}

/// Fails afterwards for an image that is half written, which comes back barred so that its rollback can go on.
pub async fn restore(context: &Context<'_>, image: &ImageName, id: &str) -> Result<()> {
    let client = context.client;
    if let Some(rollback) = half_written(context, image, id).await? {
        link::restore_barred(client, image, id).await?;
        return Err(still_barred("it is back from the trash", &rollback, image));
    }
    client.write(Call::by_id("trash restore", &image.place, id)).await
}

async fn half_written(
    context: &Context<'_>,
    image: &ImageName,
    id: &str,
) -> Result<Option<Unfinished>> {
    Ok(Unfinished::read(context, &image.place, id)
        .await?
        .filter(|it| !it.is_written && !it.is_untouched))
}

fn still_barred(what: &str, rollback: &Unfinished, image: &ImageName) -> Error {
    Error::refused(format!(
        "{what}, but closed to clients, as a rollback may have left it half written"
    ))
    .hint(format!("Then {}", rollback.way_out(image)))
}
