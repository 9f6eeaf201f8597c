//! The notes that a move leaves in the [index](super::index). One at the new name lasts until the move is finished. One
//! at the old name stays, so that no catalog makes a blank image there, and so that a volume can follow.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::call::Call;
use super::client::Context;
use super::index::{self, Index};
use super::migration_mark::Mark;
use super::names::{ImageName, Place};
use super::trashed;
use crate::model::{Error, ErrorKind, Result, unless};
use crate::support::cache::Age;

/// These words are stored on users' clusters, so they must never change.
const ARRIVING: &str = "arriving ";
const MOVED: &str = "moved ";
const COMMITTING: &str = "committing ";

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Move {
    /// It stands first, as notes are looked up by it.
    pub from: ImageName,
    pub to: ImageName,
    /// The image's ID before the move. Only a rename keeps it.
    pub id: String,
    /// The owner of the catalog that began it.
    pub by: Option<String>,
}

/// What the headers of an original and its copy say of a move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It can be finished or undone.
    Underway,
    /// `rbd migration prepare` or `abort` has died half way, as with its host. The original is whole, but the new name
    /// may have a blank image, on which `rbd` may hang.
    Broken,
    /// Only one name has the data: it is a rename, or hasn't begun, or its commit has.
    Decided,
}

impl Move {
    pub fn is_rename(&self) -> bool {
        self.from.place == self.to.place
    }

    /// The moves to a place that haven't finished.
    pub async fn arriving_in(context: &Context<'_>, place: &Place, age: Age) -> Result<Vec<Self>> {
        noted(context, place, ARRIVING, age).await
    }

    pub async fn arriving_at(context: &Context<'_>, to: &ImageName) -> Result<Option<Self>> {
        let all = Self::arriving_in(context, &to.place, Age::Any).await?;
        Ok(all.into_iter().find(|it| it.to == *to))
    }

    /// Refuses a name under which a broken move may have left a blank image.
    pub async fn refuse_broken(context: &Context<'_>, name: &ImageName) -> Result<()> {
        // A missing pool shows again when the image is opened.
        let all =
            unless(ErrorKind::Refused, Self::arriving_in(context, &name.place, Age::Recent).await)?;
        for order in all.iter().flatten().filter(|it| it.to == *name) {
            if order.stage(context).await? == Stage::Broken {
                return Err(order.cut_short());
            }
        }
        Ok(())
    }

    pub async fn stage(&self, context: &Context<'_>) -> Result<Stage> {
        if self.is_rename() {
            return Ok(Stage::Decided);
        }
        // The old pool may have gone since.
        Ok(unless(ErrorKind::Refused, self.stage_of_migration(context).await)?
            .unwrap_or(Stage::Decided))
    }

    async fn stage_of_migration(&self, context: &Context<'_>) -> Result<Stage> {
        let (client, Self { from, to, id, .. }) = (context.client, self);
        let Some(original) = Mark::read(client, &from.place, id).await? else {
            // It goes to the trash before it is marked.
            let is_broken = trashed::is_migrating(client, from, id).await?
                && !self.may_be_committed(context).await?;
            return Ok(if is_broken { Stage::Broken } else { Stage::Decided });
        };
        if !original.state.is_sound() {
            return Ok(Stage::Broken);
        }
        // The first thing that a commit does is to take the copy's mark.
        let Some(copy) = Mark::read(client, &to.place, &original.peer).await? else {
            return Ok(Stage::Decided);
        };
        // Clones pass to the copy only after both are marked as prepared.
        let clones = Call::by_id("children", &from.place, id).flag("all");
        let is_sound =
            copy.state.is_sound() && client.fetch::<Vec<IgnoredAny>>(clones).await?.is_empty();
        Ok(if is_sound { Stage::Underway } else { Stage::Broken })
    }

    pub fn cut_short(&self) -> Error {
        let Self { from, to, .. } = self;
        Error::refused(format!(
            "the move of {from} to {to} was cut short, and the data is still with the original"
        ))
        .hint(format!("Declare {to} with moved_from => '{from}', or {from} again"))
    }

    /// The move to or from a name that hasn't finished.
    pub async fn unfinished_at(context: &Context<'_>, name: &ImageName) -> Result<Option<Self>> {
        if let Some(order) = Self::arriving_at(context, name).await? {
            return Ok(Some(order));
        }
        let Some(order) = Self::away_from(context, name, Age::Any).await? else { return Ok(None) };
        let arriving = unless(ErrorKind::Refused, Self::arriving_at(context, &order.to).await)?;
        Ok(arriving.flatten().filter(|it| *it == order))
    }

    /// The move by which the last image of this name has left it. The pool may have gone since.
    pub async fn away_from(
        context: &Context<'_>,
        from: &ImageName,
        age: Age,
    ) -> Result<Option<Self>> {
        let Some(index) = unless(ErrorKind::Refused, Index::read(context, &from.place, age).await)?
        else {
            return Ok(None);
        };
        // A pool keeps one of these for each image that has left it, so only this one's is parsed.
        let start = format!(r#"{{"from":{}"#, json!(from));
        let rests = index.notes(&format!("{MOVED}{start}"));
        Ok(rests.iter().find_map(|rest| serde_json::from_str(&format!("{start}{rest}")).ok()))
    }

    /// The moves that began at this name, one after the other.
    pub async fn chain_from(
        context: &Context<'_>,
        name: &ImageName,
        age: Age,
    ) -> Result<Vec<Self>> {
        let mut chain = Vec::<Self>::new();
        while let Some(next) =
            Self::away_from(context, chain.last().map_or(name, |it| &it.to), age).await?
            && !chain.contains(&next)
        {
            chain.push(next);
        }
        Ok(chain)
    }

    /// Writes both notes, in place of any that an earlier attempt has left.
    pub async fn note(&self, context: &Context<'_>) -> Result<()> {
        for (place, word) in [(&self.to.place, ARRIVING), (&self.from.place, MOVED)] {
            let is_rival =
                |it: &Self| if word == MOVED { it.from == self.from } else { it.to == self.to };
            erase(context, place, word, |it| is_rival(it) && it != self).await?;
            index::add_note(context, place, &self.key(word)).await?;
        }
        Ok(())
    }

    /// From here on, the original may lack data.
    pub async fn note_commit(&self, context: &Context<'_>) -> Result<()> {
        index::add_note(context, &self.from.place, &self.key(COMMITTING)).await
    }

    pub async fn may_be_committed(&self, context: &Context<'_>) -> Result<bool> {
        Ok(noted(context, &self.from.place, COMMITTING, Age::Now)
            .await?
            .iter()
            .any(|it| it.id == self.id))
    }

    pub async fn note_finished(&self, context: &Context<'_>) -> Result<()> {
        erase(context, &self.from.place, COMMITTING, |it| it.id == self.id).await?;
        erase(context, &self.to.place, ARRIVING, |it| it.to == self.to).await
    }

    pub async fn note_undone(&self, context: &Context<'_>) -> Result<()> {
        self.note_finished(context).await?;
        note_taken(context, &self.from).await
    }

    fn key(&self, word: &str) -> String {
        format!("{word}{}", json!(self))
    }
}

/// Notes that a name has an image again.
pub async fn note_taken(context: &Context<'_>, name: &ImageName) -> Result<()> {
    erase(context, &name.place, MOVED, |it| it.from == *name).await
}

async fn noted(context: &Context<'_>, place: &Place, word: &str, age: Age) -> Result<Vec<Move>> {
    let notes = Index::read(context, place, age).await?.notes(word);
    Ok(notes.iter().filter_map(|note| serde_json::from_str(note).ok()).collect())
}

async fn erase(
    context: &Context<'_>,
    place: &Place,
    word: &str,
    is_due: impl Fn(&Move) -> bool,
) -> Result<()> {
    for due in noted(context, place, word, Age::Any).await?.into_iter().filter(|it| is_due(it)) {
        index::remove_note(context, place, &due.key(word)).await?;
    }
    Ok(())
}
