//! Two runs that give one image volumes that clash, at the same moment. The server can't make a write depend on other
//! objects, so each run looks again after its write, and takes that back if it finds a rival.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use itertools::Itertools;
use serde_json::{Value, json};

use super::backing::Backing;
use super::inline::Inline;
use super::read;
use super::volume::Volume;
use super::volume_index::{Doubts, Use, VolumeIndex};
use crate::backends::kubernetes::api::{Client, Context, FIELD_MANAGER, Object, VOLUMES, tree};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, journal};
use crate::backends::kubernetes::ownership::marks;
use crate::model::{
    Declarant, Error, ErrorKind, OnPurge, ResourceType, Result, SecondLook, lock, short_hash,
    unless_denied,
};
use crate::support::cache::{Age, Batched};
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

/// A creation, or the update of this object, whose reply may get lost.
pub struct Unconfirmed(pub Option<Object>);

impl Unconfirmed {
    /// Whether all that is new in an object is this run's, so that taking it back takes nobody else's write along.
    fn covers(&self, now: &Object, declarant: Declarant<'_>) -> Result<bool> {
        Ok(match &self.0 {
            None => {
                now.is_saved()
                    && marks::Marks::of(now).ownership.on_purge(declarant) == OnPurge::Delete
            }
            Some(old) => {
                now.uid() == old.uid() && others_writes(now)?.is_subset(&others_writes(old)?)
            }
        })
    }
}

#[async_trait(?Send)]
impl<T: ResourceType<Client = Client, Live: AsRef<Object>>> SecondLook<T> for Unconfirmed {
    async fn take(&self, context: &Context<'_>, now: &T::Live) -> Result<()> {
        let (old, mut now) = (self.0.as_ref(), now.as_ref().clone());
        if self.covers(&now, context.declarant)? {
            return confirm(context, old, now).await.map(drop);
        }
        let old = old.filter(|it| it.uid() == now.uid());
        if now.is_saved()
            && let Some(clash) = rivalry(context, old, &now.clone(), &mut now).await?
        {
            let hint = "Remove one of the two. The write stays, as someone else has written since";
            return Err(clash.with_kind(ErrorKind::Refused).hint(hint));
        }
        Ok(())
    }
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
pub async fn confirm(context: &Context<'_>, old: Option<&Object>, new: Object) -> Result<Object> {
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

/// The volumes that had the image label of this one when it was written. Concurrent writes share a list.
async fn labelled(context: &Context<'_>, volume: &Object) -> Result<Vec<Object>> {
    let hash = |it: &Object| it.metadata().labels.get(marks::IMAGE).cloned();
    if !volume.is(&VOLUMES) {
        return Ok(Vec::new());
    }
    let list = |batch: Vec<Object>| async move {
        let selector = format!("{} in ({})", marks::IMAGE, batch.iter().filter_map(hash).join(","));
        let newest =
            batch.iter().max_by_key(|it| it.metadata().resource_version.parse::<u128>().ok());
        context.client.list_beside(newest.unwrap_or(volume), &selector).await.map(Arc::from)
    };
    let looks = context.memo.get::<Batched<Object, Arc<[Object]>>>();
    let all = looks.get(volume.clone(), Duration::ZERO, list).await?;
    Ok(all.iter().filter(|it| hash(it) == hash(volume)).cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each write is `MANAGER TIME [SUBRESOURCE]`.
    fn volume(uid: &str, writes: &str) -> Object {
        let entry = |write: &str| {
            Value::from_iter(["manager", "time", "subresource"].into_iter().zip(write.split(' ')))
        };
        let writes = Value::from_iter(writes.split(", ").map(entry));
        let metadata = json!({ "name": "db", "uid": uid, "managedFields": writes });
        Object::new(&VOLUMES, &json!({ "metadata": metadata })).unwrap()
    }

    #[test]
    fn a_lost_update_is_taken_back_only_if_nobody_else_has_written_since() {
        let update = Unconfirmed(Some(volume("a", "kubectl 1, tautline 1")));
        for (uid, writes, expected) in [
            ("a", "kubectl 1, tautline 2", true),
            ("a", "tautline-shop 2", true),
            ("a", "kubectl 1, tautline 2, controller 2 status", true),
            ("a", "kubectl 2, tautline 2", false),
            ("a", "kubectl 1, tautline 2, helm 1", false),
            ("a", "kubectl 1, tautline 2, autoscaler 2 scale", false),
            ("b", "kubectl 1, tautline 2", false),
        ] {
            let covers = update.covers(&volume(uid, writes), Declarant::default()).unwrap();
            assert_eq!(covers, expected, "{uid} {writes}");
        }
    }
}
