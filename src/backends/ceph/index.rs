//! Which owners hold which images, in one object of each pool or namespace. Ceph can read metadata only image by
//! image, and not at all in the trash. The object also has notes, each a word and a text, which one call reads with the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use derive_more::Display;

use super::call::Call;
use super::client::Context;
use super::names::{ImageName, Place};
use crate::model::{Result, lock};
use crate::support::cache::{Age, CachedBy};

/// These names are stored on users' clusters, so they must never change.
pub const OBJECT: &str = "tautline.index";
/// The key that says that the images of releases before the index have been entered.
const COMPLETE: &str = "complete";

/// Stands for the catalogs without an owner, which is no valid name. They hold nothing, but their images are
/// entered, so that one that is moved by hand is missed.
pub const NOBODY: &str = "-";

/// The name in a hold on an image that has rightly left its name to another. No image can be called that.
const NAMELESS: &str = "/";

/// An owner's hold on an image. It displays as its key in the object's omap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{id} {owner} {name}")]
pub struct Hold {
    pub id: String,
    pub owner: String,
    /// The name under which the owner declares it.
    pub name: String,
}

impl Hold {
    pub fn new(image: &ImageName, id: &str, owner: &str) -> Self {
        Self { id: id.into(), owner: owner.into(), name: image.name.clone() }
    }

    fn is_own(&self, context: &Context<'_>) -> bool {
        self.owner == NOBODY || Some(&*self.owner) == context.owner()
    }

    fn parse(key: &str) -> Option<Self> {
        let is_id = |word: &str| word.bytes().all(|it| it.is_ascii_hexdigit());
        let (id, rest) = key.split_once(' ').filter(|(word, _)| is_id(word))?;
        let (owner, name) = rest.split_once(' ')?;
        Some(Self { id: id.into(), owner: owner.into(), name: name.into() })
    }
}

/// A place's index as it was read, with this run's writes.
#[derive(Clone)]
pub struct Index {
    place: Place,
    pub is_complete: bool,
    by_id: Arc<Mutex<BTreeMap<String, BTreeSet<Hold>>>>,
    notes: Arc<Mutex<BTreeSet<String>>>,
}

impl Index {
    pub async fn read(context: &Context<'_>, place: &Place, age: Age) -> Result<Self> {
        let read = async {
            let keys = context
                .client
                .text(Call::rados("listomapkeys", place, OBJECT))
                .await?
                .unwrap_or_default();
            let is_complete = keys.lines().any(|key| key == COMPLETE);
            let notes = keys.lines().filter(|key| Hold::parse(key).is_none()).map(String::from);
            let notes = Arc::new(Mutex::new(notes.collect()));
            let index = Self { place: place.clone(), is_complete, by_id: Arc::default(), notes };
            keys.lines().filter_map(Hold::parse).for_each(|hold| index.insert(hold));
            Ok(index)
        };
        context.memo.get::<CachedBy<Place, Self>>().of(place.clone()).get(age, read).await
    }

    pub fn all(&self) -> Vec<Hold> {
        lock(&self.by_id).values().flatten().cloned().collect()
    }

    /// The holds on the image with that ID.
    pub fn on(&self, id: &str) -> BTreeSet<Hold> {
        lock(&self.by_id).get(id).cloned().unwrap_or_default()
    }

    /// The holds of this catalog under a name, and those from before it had an owner.
    pub fn own_named(&self, context: &Context<'_>, name: &str) -> Vec<Hold> {
        let by_id = lock(&self.by_id);
        by_id
            .values()
            .flatten()
            .filter(|it| it.name == name && it.is_own(context))
            .cloned()
            .collect()
    }

    /// The rest of each note that starts with `word`.
    pub fn notes(&self, word: &str) -> Vec<String> {
        let notes = lock(&self.notes);
        let from_there = notes.range::<str, _>((Bound::Included(word), Bound::Unbounded));
        from_there.map_while(|note| note.strip_prefix(word)).map(String::from).collect()
    }

    fn insert(&self, hold: Hold) {
        lock(&self.by_id).entry(hold.id.clone()).or_default().insert(hold);
    }

    pub async fn mark_complete(&self, context: &Context<'_>) -> Result<()> {
        set(context, &self.place, COMPLETE, "").await
    }
}

/// Enters a hold unless it is there, in place of this catalog's under a former name or without an owner.
pub async fn enter(context: &Context<'_>, place: &Place, hold: Hold) -> Result<()> {
    let holds = Index::read(context, place, Age::Any).await?.on(&hold.id);
    add(context, place, &hold).await?;
    remove(context, place, holds.iter().filter(|it| it.is_own(context) && **it != hold).collect())
        .await
}

/// Keeps this catalog's hold on an image, but no longer under a name.
pub async fn retire(context: &Context<'_>, place: &Place, id: &str) -> Result<()> {
    let holds = Index::read(context, place, Age::Any).await?.on(id);
    match holds.into_iter().find(|hold| hold.is_own(context) && hold.owner != NOBODY) {
        Some(hold) => enter(context, place, Hold { name: NAMELESS.into(), ..hold }).await,
        None => leave(context, place, id).await,
    }
}

/// Takes out this catalog's hold on an image.
pub async fn leave(context: &Context<'_>, place: &Place, id: &str) -> Result<()> {
    let holds = Index::read(context, place, Age::Any).await?.on(id);
    remove(context, place, holds.iter().filter(|hold| hold.is_own(context)).collect()).await
}

/// Passes other catalogs' holds on one image to another, and ends all on the first.
pub async fn transfer(
    context: &Context<'_>,
    (from, old): (&Place, &str),
    (to, new): (&Place, &str),
) -> Result<()> {
    let holds = Index::read(context, from, Age::Any).await?.on(old);
    for hold in holds.iter().filter(|hold| !hold.is_own(context)) {
        add(context, to, &Hold { id: new.into(), ..hold.clone() }).await?;
    }
    remove(context, from, holds.iter().collect()).await
}

/// Adds a note without a value, unless it is there.
pub async fn add_note(context: &Context<'_>, place: &Place, note: &str) -> Result<()> {
    let index = Index::read(context, place, Age::Any).await?;
    let is_there = lock(&index.notes).contains(note);
    if is_there { Ok(()) } else { write_note(context, place, note, "").await }
}

/// A value takes a call of its own to read, but changes in one write.
pub async fn write_note(
    context: &Context<'_>,
    place: &Place,
    note: &str,
    value: &str,
) -> Result<()> {
    set(context, place, note, value).await?;
    lock(&Index::read(context, place, Age::Any).await?.notes).insert(note.into());
    Ok(())
}

/// The value that a note has now.
pub async fn read_note(context: &Context<'_>, place: &Place, note: &str) -> Result<Option<String>> {
    context.client.text(Call::rados("getomapval", place, OBJECT).operand(note).operand("-")).await
}

pub async fn remove_note(context: &Context<'_>, place: &Place, note: &str) -> Result<()> {
    context.client.write(Call::rados("rmomapkey", place, OBJECT).operand(note)).await?;
    lock(&Index::read(context, place, Age::Any).await?.notes).remove(note);
    Ok(())
}

async fn set(
    context: &Context<'_>,
    place: &Place,
    key: impl std::fmt::Display,
    value: &str,
) -> Result<()> {
    context.client.write(Call::rados("setomapval", place, OBJECT).operand(key).operand(value)).await
}

async fn add(context: &Context<'_>, place: &Place, hold: &Hold) -> Result<()> {
    let index = Index::read(context, place, Age::Any).await?;
    if !index.on(&hold.id).contains(hold) {
        set(context, place, hold, "").await?;
        // Another resource may have read the index anew, just before the write.
        Index::read(context, place, Age::Any).await?.insert(hold.clone());
    }
    Ok(())
}

async fn remove(context: &Context<'_>, place: &Place, holds: Vec<&Hold>) -> Result<()> {
    for hold in holds {
        context.client.write(Call::rados("rmomapkey", place, OBJECT).operand(hold)).await?;
        let index = Index::read(context, place, Age::Any).await?;
        lock(&index.by_id).entry(hold.id.clone()).or_default().remove(hold);
    }
    Ok(())
}
