//! The record of a rollback that has begun to overwrite an image. It is in the [index](super::index), where one
//! call tells of all the images of a pool.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::Context;
use super::index::{self, Index};
use super::live::Image;
use super::names::{self, ImageName, Place};
use super::{pool, view, watchers};
use crate::model::{Error, ErrorKind, Loss, Result};
use crate::support::cache::Age;

pub const STILL_WRITING: &str = "an earlier rollback is still writing";

/// How its key starts. The image's ID follows.
const WORD: &str = "rollback ";

/// It is stored on users' clusters, so its fields must never change.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Unfinished {
    /// The snapshot that the image goes back to.
    pub source: Mark,
    /// The snapshot of what the image held before the first attempt.
    pub undo: Mark,
    /// The ID of the snapshot that the latest attempt took, which tells that attempt from any other.
    pub attempt: u64,
    /// The address of that attempt's watcher, which lasts for as long as its `rbd` writes.
    pub watcher: Option<String>,
    /// The size that the data comes back with.
    pub written_size: u64,
    /// How large the image has to be in the end.
    pub size: u64,
    /// Whether no attempt has got as far as barring the image. Until then the data is whole, and clients may add to it.
    #[serde(default)]
    pub is_untouched: bool,
    /// Whether all the data is back, so that it must not be written again.
    pub is_written: bool,
    /// The claim whose restore it is part of, as `namespace/name`.
    pub claim: Option<String>,
}

/// A snapshot, which only its ID tells from a later one of its name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Mark {
    pub name: String,
    pub id: u64,
}

fn note(id: &str) -> String {
    format!("{WORD}{id}")
}

impl Unfinished {
    /// That of the image with this ID, as it is now.
    pub async fn read(context: &Context<'_>, place: &Place, id: &str) -> Result<Option<Self>> {
        let unreadable = |_| Error::new(ErrorKind::Rejected, "a rollback's record can't be read");
        let stored = index::read_note(context, place, &note(id)).await?;
        stored.map(|json| serde_json::from_str(&json).map_err(unreadable)).transpose()
    }

    /// Those of a place, without the images that are in the trash or gone.
    pub async fn all(
        context: &Context<'_>,
        place: &Place,
        age: Age,
    ) -> Result<Vec<(ImageName, Self)>> {
        let mut all = Vec::new();
        for id in Index::read(context, place, age).await?.notes(WORD).iter() {
            if let Some(name) = pool::name_of(context.client, place, id).await? {
                all.extend(
                    Self::read(context, place, id).await?.map(|it| (place.image(&name), it)),
                );
            }
        }
        Ok(all)
    }

    async fn of(context: &Context<'_>, image: &ImageName, age: Age) -> Result<Option<Self>> {
        let all = view::in_pool(context, &image.place, Self::all(context, &image.place, age));
        Ok(all.await?.into_iter().find(|(name, _)| name == image).map(|(_, it)| it))
    }

    /// Fails for an image whose rollback hasn't finished. Whatever relies on an image's data asks this first.
    pub async fn refuse(context: &Context<'_>, image: &ImageName, age: Age) -> Result<()> {
        Self::of(context, image, age).await?.map_or(Ok(()), |it| Err(it.error(image)))
    }

    /// The unfinished rollback of an image that is to lose something. It fails while that is writing.
    pub async fn at_rest(context: &Context<'_>, image: &Image) -> Result<Option<Self>> {
        let record = Self::of(context, &image.name, Age::Since(image.read_at)).await?;
        match &record {
            Some(it) if it.is_writing(context, image).await? => {
                Err(Error::refused(STILL_WRITING).hint("Run again once it has ended"))
            }
            _ => Ok(record),
        }
    }

    /// Whether the latest attempt's watcher is still there.
    pub async fn is_writing(&self, context: &Context<'_>, image: &Image) -> Result<bool> {
        let Some(address) = self.watcher.as_ref().filter(|_| !self.is_written) else {
            return Ok(false);
        };
        let header = names::header(&image.id);
        Ok(watchers::of_object(context.client, &image.name.place, &header).await?.contains(address))
    }

    /// What is lost with its image, or with a snapshot that it has yet to reach or to be undone with.
    pub fn loss(&self, image: &ImageName) -> Loss {
        Loss::in_use("an unfinished rollback needs it")
            .hint(format!("First {}", self.way_out(image)))
    }

    pub fn error(&self, image: &ImageName) -> Error {
        let state = match (self.is_written, self.is_untouched) {
            (true, _) => "too small, or closed to clients",
            (_, true) => "closed to clients",
            _ => "half written",
        };
        let snapshot = image.snapshot(&self.source.name);
        Error::refused(format!(
            "the rollback to {snapshot} hasn't finished, so the image may be {state}"
        ))
        .hint(format!("Unless it is still running: {}", self.way_out(image)))
    }

    /// It gives no command to paste, which would lack the target and the owner.
    pub fn way_out(&self, image: &ImageName) -> String {
        let [forth, back] = [&self.source, &self.undo].map(|it| image.snapshot(&it.name));
        match &self.claim {
            Some(claim) => {
                format!("run the plan tautline::restore_volume again for the claim {claim}")
            }
            None => format!("repeat the rollback to {forth}, or undo it with one to {back}"),
        }
    }

    pub async fn write(&self, context: &Context<'_>, place: &Place, id: &str) -> Result<()> {
        index::write_note(context, place, &note(id), &json!(self).to_string()).await
    }

    pub async fn clear(context: &Context<'_>, place: &Place, id: &str) -> Result<()> {
        index::remove_note(context, place, &note(id)).await
    }
}
