//! Two runs that give one image volumes that clash, at the same moment. The server can't make a write depend on other
//! objects, so each run looks again after its write, and takes that back if it finds a rival.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};

use super::backing::Backing;
use super::inline::Inline;
use super::read;
use super::volume::Volume;
use super::volume_index::{Doubts, Use, VolumeIndex};
use crate::backends::kubernetes::api::{
    Collection, Context, FIELD_MANAGER, Object, Place, VOLUMES, tree,
};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, journal};
use crate::backends::kubernetes::ownership::marks;
use crate::model::{Error, ErrorKind, OnPurge, Result, lock, short_hash, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::Role;

const MOMENT: Duration = Duration::from_secs(1);

/// What a volume has that others may not.
#[derive(Default)]
pub struct Holdings {
    pub images: Vec<Use>,
    /// The backing whose handle it has.
    pub handle: Option<Backing>,
}

impl Holdings {
    /// What the `new` form of an object has, and the `old` one hadn't.
    pub async fn gained(context: &Context<'_>, old: Option<&Object>, new: &Object) -> Result<Self> {
        let mut gained = Self::of(context, new).await?;
        let Some(old) = old else { return Ok(gained) };
        let Self { images, handle } = Self::of(context, old).await?;
        let is_as_before =
            |new: &Use, old: &Use| old.role == new.role && old.image.matches(&new.image);
        gained.images.retain(|new| !images.iter().any(|old| is_as_before(new, old)));
        gained.handle.take_if(|new| new.handle() == handle.and_then(|old| old.handle()));
        Ok(gained)
    }

    pub async fn of(context: &Context<'_>, object: &Object) -> Result<Self> {
        let inline = Inline::all_in(object)?.into_iter().filter(|it| !it.source.read_only);
        let mut images =
            Vec::from_iter(inline.map(|it| Use::inline(&it.address, it.source.image())));
        let volume = Volume::located(context, object).await?;
        images.extend(volume.as_ref().map(Use::of).filter(|it| it.role != Role::InTreeReader));
        Ok(Self { images, handle: volume.map(|it| it.backing).filter(|it| it.csi.is_some()) })
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.handle.is_none()
    }

    /// The titles of one of our volumes, and of another that has the same by now.
    async fn rival(&self, context: &Context<'_>, written: &Object) -> Result<Option<[String; 2]>> {
        let (name, since) = (journal::subject(written).unwrap_or(written.name()), Instant::now());
        let (handle, mut others) = (self.handle.as_ref().and_then(Backing::handle), Vec::new());
        for other in labelled(context, written).await?.iter().map(read::stood_for) {
            let Some(other) = other?.filter(|it| it.name() != name) else { continue };
            if handle.is_some() && other.backing.handle() == handle {
                return Ok(Some([name.into(), other.name().into()]));
            }
            others.extend(Self::of(context, &other.object).await?.images);
        }
        let doubts = context.memo.get::<Doubts>();
        for own in &self.images {
            let index = VolumeIndex::beside(context, &own.volume).aged(Age::Since(since));
            others.extend(unless_denied(index.inline_rivals(own).await)?.into_iter().flatten());
            if !written.is(&VOLUMES) {
                others.extend(index.rivals(own).await?);
            }
            let rivals = others.iter().filter(|other| other.may_clash_with(own));
            let mut pairs = rivals.map(|rival| [own.volume.clone(), rival.volume.clone()]);
            if let Some(pair) = pairs.find(|pair| !lock(&doubts.0).contains(pair)) {
                return Ok(Some(pair));
            }
        }
        Ok(None)
    }
}

/// The patch that labels a volume, so that a rival finds it.
pub fn label(backing: &Backing) -> Value {
    json!({ "metadata": { "labels": { marks::IMAGE: short_hash(&backing.source.image, 10) } } })
}

/// The [confirmed](confirm) outcome of a creation. If its reply was lost, the engine would find the object and
/// be content, without the look for a rival.
pub async fn created(
    context: &Context<'_>,
    kind: &Collection,
    place: Place<'_>,
    sent: Result<Object>,
) -> Result<Object> {
    if sent.as_ref().is_err_and(|error| error.kind == ErrorKind::Uncertain)
        && let Ok(Some(found)) = context.client.get(kind, place).await
        && marks::Marks::of(&found).ownership.on_purge(context.declarant) == OnPurge::Delete
        && Holdings::of(context, &found).await.is_ok_and(|it| !it.is_empty())
    {
        return confirm(context, None, found).await;
    }
    confirm(context, None, sent?).await
}

/// The [confirmed](confirm) outcome of an update. One whose reply was lost may have landed, and gets its look too.
pub async fn updated(context: &Context<'_>, old: &Object, sent: Result<Object>) -> Result<Object> {
    let error = match sent {
        Ok(new) => return confirm(context, Some(old), new).await,
        Err(error) => error,
    };
    if error.kind == ErrorKind::Uncertain
        && let Ok(Some(now)) = context.client.reread(old).await
        && now.uid() == old.uid()
        // Otherwise, taking the update back would take theirs too.
        && others_writes(&now)?.is_subset(&others_writes(old)?)
    {
        confirm(context, Some(old), now).await?;
    }
    Err(error)
}

/// Who else has written more than an object's status, and when.
fn others_writes(object: &Object) -> Result<HashSet<[String; 2]>> {
    let whole = object.value()?;
    let entries = tree::items(&whole["metadata"]["managedFields"]).iter();
    let writes = entries.filter(|it| it["subresource"] != "status");
    let writes = writes.map(|it| ["manager", "time"].map(|key| tree::text(&it[key])));
    Ok(writes.filter(|[manager, _]| !manager.starts_with(FIELD_MANAGER)).collect())
}

/// Returns what a creation or an update has written, or takes it back.
async fn confirm(context: &Context<'_>, old: Option<&Object>, new: Object) -> Result<Object> {
    let mut written = new.clone();
    let Some(conflict) = rivalry(context, old, &new, &mut written).await? else {
        return Ok(written);
    };
    let Some(old) = old else { return removal::discard(context, &new).await.and(Err(conflict)) };
    // Each field is put back only if it still has our value, whatever controllers have done to the others.
    let (had, has, mut undoing) = (old.value()?, new.value()?, Vec::new());
    let fields =
        tree::entries(&had["spec"]).chain(tree::entries(&has["spec"])).map(|it| it.0).unique();
    for field in fields.filter(|it| had["spec"][it] != has["spec"][it]) {
        let path = format!("/spec/{field}");
        undoing.push(json!({ "op": "test", "path": path, "value": has["spec"][field] }));
        undoing.push(json!({ "op": "add", "path": path, "value": had["spec"][field] }));
    }
    new.edit(&undoing.into()).send(context).await.and(Err(conflict))
}

/// Fails if a volume that is to be made from this journal has a rival.
pub async fn confirm_journal(context: &Context<'_>, old: &Object, journal: &Journal) -> Result<()> {
    let new = Object::new(old.collection(), &journal.record.object)?;
    rivalry(context, Some(old), &new, &mut journal.carrier.clone()).await?.map_or(Ok(()), Err)
}

/// The conflict with another run's volume, if there is one. `written` is `after` on the server, or its placeholder.
async fn rivalry(
    context: &Context<'_>,
    before: Option<&Object>,
    after: &Object,
    written: &mut Object,
) -> Result<Option<Error>> {
    let (gained, began) = (Holdings::gained(context, before, after).await?, Instant::now());
    if gained.is_empty() {
        return Ok(None);
    }
    if let Some(label) = Volume::recognise(after)?.map(|it| label(&it.backing))
        && written.patched(&label)?.metadata().labels != written.metadata().labels
    {
        *written = written.amend(label).quiet().send(context).await?;
    }
    while let Some([own, rival]) = gained.rival(context, written).await? {
        // If each sees the other, the first by name gives the other a moment to yield.
        if own > rival || began.elapsed() > MOMENT {
            view::forget(context);
            let problem = format!(
                "the volume '{rival}' was made at the same time, with its image or its handle"
            );
            return Ok(Some(Error::new(ErrorKind::Conflict, problem)));
        }
        tokio::time::sleep(MOMENT / 20).await;
    }
    Ok(None)
}

/// Lets concurrent writes share a list.
#[derive(Default)]
struct Looks {
    waiting: Mutex<Vec<Object>>,
    /// By the uid of the volume that waits for it.
    found: tokio::sync::Mutex<HashMap<String, Vec<Object>>>,
}

/// The volumes that had the image label of this one when it was written.
async fn labelled(context: &Context<'_>, volume: &Object) -> Result<Vec<Object>> {
    let looks = context.memo.get::<Looks>();
    let hash = |it: &Object| it.metadata().labels.get(marks::IMAGE).cloned();
    if !volume.is(&VOLUMES) {
        return Ok(Vec::new());
    }
    lock(&looks.waiting).push(volume.clone());
    let mut found = looks.found.lock().await;
    if !found.contains_key(volume.uid()) {
        let batch = [std::mem::take(&mut *lock(&looks.waiting)), vec![volume.clone()]].concat();
        let selector = format!("{} in ({})", marks::IMAGE, batch.iter().filter_map(hash).join(","));
        let newest =
            batch.iter().max_by_key(|it| it.metadata().resource_version.parse::<u128>().ok());
        let all = context.client.list_beside(newest.unwrap_or(volume), &selector).await?;
        let namesakes = |own| all.iter().filter(|it| hash(it) == hash(own)).cloned().collect();
        found.extend(batch.iter().map(|own| (own.uid().into(), namesakes(own))));
    }
    Ok(found.remove(volume.uid()).unwrap_or_default())
}
