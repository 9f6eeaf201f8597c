//! What a pool's trash holds, which may be several images of one name.

use jiff::Timestamp;
use serde::Deserialize;

use super::call::Call;
use super::client::Client;
use super::live;
use super::names::ImageName;
use crate::model::Result;

/// A line of `rbd trash ls -l`.
#[derive(Deserialize)]
pub struct Trashed {
    pub id: String,
    name: String,
    /// What put it there: `USER`, `MIRRORING`, `MIGRATION`, or a deletion that is under way.
    source: String,
    /// A date in words. It is in UTC, because `rbd` runs with `TZ=UTC`.
    pub deleted_at: String,
}

impl Trashed {
    /// Whether it is the original of an `rbd migration`, and so hasn't been removed at all.
    pub fn is_migrating(&self) -> bool {
        self.source == "MIGRATION"
    }

    pub fn time(&self) -> Option<Timestamp> {
        live::printed_time(&self.deleted_at)
    }
}

/// The images of this name in the trash, the latest to be removed first. `None` if their namespace is missing.
pub async fn namesakes(client: &Client, image: &ImageName) -> Result<Option<Vec<Trashed>>> {
    let call = Call::rbd("trash ls").flag("long").flag("all").within(&image.place);
    let Some(mut all) = client.find::<Vec<Trashed>>(call).await? else { return Ok(None) };
    all.retain(|it| it.name == image.name && !["REMOVING", "USER_PARENT"].contains(&&*it.source));
    all.sort_by_key(|trashed| std::cmp::Reverse(trashed.time()));
    Ok(Some(all))
}

/// Those of an image's [`namesakes`] that were removed last. Ceph tells the time only to the second.
pub fn latest(all: &[Trashed]) -> impl Iterator<Item = &Trashed> {
    let last = all.first().and_then(Trashed::time);
    all.iter().take_while(move |it| it.time() == last)
}

/// Whether the trash holds that image as the original of a migration.
pub async fn is_migrating(client: &Client, image: &ImageName, id: &str) -> Result<bool> {
    Ok(namesakes(client, image).await?.iter().flatten().any(|it| it.id == id && it.is_migrating()))
}
