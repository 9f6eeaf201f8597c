//! A pool's trash, which may hold several images of one name.

use itertools::Itertools;
use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::spec::Wanted;
use super::update::Difference;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::live::{Image, Info, ListedSnapshot, Snapshot};
use crate::backends::ceph::metadata::Metadata;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::view::{self, Outline};
use crate::model::{Error, Loss, NO_LOSS, Plan, Result};

/// A line of `rbd trash ls -l`.
#[derive(Deserialize)]
pub struct Trashed {
    pub id: String,
    name: String,
    /// A date in words. It is in UTC, because `rbd` runs with `TZ=UTC`.
    deleted_at: String,
}

impl Trashed {
    fn time(&self) -> Option<DateTime> {
        DateTime::strptime("%a %b %e %H:%M:%S %Y", &self.deleted_at).ok()
    }
}

/// The images of this name in the trash, the latest to be removed first.
pub async fn namesakes(client: &Client, image: &ImageName) -> Result<Vec<Trashed>> {
    let mut all: Vec<Trashed> =
        client.fetch(Call::rbd("trash ls").flag("long").within(&image.place)).await?;
    all.retain(|trashed| trashed.name == image.name);
    all.sort_by_key(|trashed| std::cmp::Reverse(trashed.time()));
    Ok(all)
}

fn describe(all: &[Trashed]) -> String {
    all.iter().map(|it| format!("ID {}, removed {} UTC", it.id, it.deleted_at)).join("; ")
}

pub fn undecided(all: &[Trashed]) -> Error {
    let problem = "refusing to create it blank: the trash holds an image of this name";
    Error::refused(format!("{problem} ({})", describe(all)))
        .hint("Set restore => true to bring that back, or restore => false for a new one")
}

/// Plans an image's move to the trash, with what that loses. Ceph itself would allow it while a
/// pod uses the image.
pub async fn plan_put(context: &Context<'_>, image: &ImageName, days: u32) -> Result<Plan<()>> {
    let snapshots = view::snapshots(context, image).await?;
    let clones = view::clones(context, image, None).await?;
    let mut losses = view::users(context, image).await?;
    for Snapshot { name, .. } in &snapshots {
        losses.push(Loss::in_use("it has the snapshot").of(&name.name).cleared_by([name.key()]));
    }
    losses.extend(clones.iter().map(|clone| Loss::in_use("it has the clone").of(clone)));
    if days == 0 {
        losses.push(Loss::own_data("with trash_days 0, its data could be purged at once"));
    }
    let steps =
        vec![format!("move the image to the trash, where it can't be purged for {days} days")];
    let cascade = snapshots.iter().map(|it| it.name.key()).collect();
    Ok(Plan { steps, cascade, ..Plan::new((), losses) })
}

/// Moves an image to the trash for at least `days`. Without an expiry, any `rbd trash purge` could
/// destroy it at once.
pub async fn put(client: &Client, image: &ImageName, days: u32) -> Result<()> {
    let expiry = Timestamp::now().checked_add(SignedDuration::from_hours(24 * i64::from(days)));
    let expiry = expiry.map_err(|error| Error::at("trash_days", error))?;
    let expiry = (days > 0).then(|| expiry.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
    client.write(Call::rbd("trash mv").options("expires-at", expiry).operand(image)).await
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

    let by_id = |command| Call::rbd(command).within(&name.place).option("image-id", id);
    let image = client.fetch::<Info>(by_id("info")).await?.of(name);
    // Metadata can't be read in the trash.
    let image = Image { metadata: Some(Metadata::default()), ..image };
    let during = |error: Error| error.during(format!("the image in the trash, with ID {id}"));
    let difference = Difference::between(context, wanted, &image).await.map_err(during)?;
    if let Some(change) = difference.immutable() {
        return Err(during(Error::refused(format!("can't change {change}")))
            .hint("Declare the value that it has, or none, or set restore => false"));
    }

    let snapshots: Vec<ListedSnapshot> = client.fetch(by_id("snap ls")).await?;
    let snapshots = snapshots.into_iter().map(|snapshot| snapshot.of(name)).collect();
    let outline = Outline { snapshots: Some(snapshots), ..wanted.outline(client, &image).await? };
    let steps = vec![format!("restore the image with ID {id} from the trash")];
    Ok(Plan { steps, projection: outline.projection(), ..Plan::new(id.clone(), NO_LOSS) })
}

pub async fn restore(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    client.write(Call::rbd("trash restore").within(&image.place).option("image-id", id)).await
}
