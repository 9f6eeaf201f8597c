//! Reading objects, with any replacement that is under way.

use std::time::{Duration, Instant};

use super::removal::ORPHAN;
use super::replacement::{Journal, journal};
use crate::backends::kubernetes::api::{Collection, Context, Object, Place, VOLUMES, head_start};
use crate::backends::kubernetes::cluster::{storage, view};
use crate::model::{Found, Result};

const MOMENT: Duration = Duration::from_secs(3);

/// A live object.
#[derive(Clone)]
pub struct Live {
    /// Between a replacement's deletion and creation, this is the copy saved in the journal.
    pub object: Object,
    pub journal: Option<Journal>,
}

impl From<Object> for Live {
    fn from(object: Object) -> Self {
        Self { object, journal: None }
    }
}

impl AsRef<Object> for Live {
    fn as_ref(&self) -> &Object {
        &self.object
    }
}

impl Live {
    pub async fn read(
        context: &Context<'_>,
        collection: &Collection,
        place: Place<'_>,
    ) -> Result<Option<Self>> {
        let (began, get) = (Instant::now(), || context.client.get(collection, place));
        let is_passing = |it: &Object| it.is_terminating() && it.metadata().finalizers == [ORPHAN];
        let mut object = get().await?;
        // If only the garbage collector still holds it, another run is probably replacing it.
        while object.as_ref().is_some_and(is_passing) && began.elapsed() < MOMENT {
            tokio::time::sleep(MOMENT / 30).await;
            object = get().await?;
        }
        let journal = Journal::find(context, collection, place, object.as_ref(), Instant::now());
        Self::assemble(collection, object.clone(), journal.await?)
    }

    /// Reads with one list, and answers nothing where single reads are cheaper.
    pub async fn read_many(
        context: &Context<'_>,
        collection: &Collection,
        places: &[Place<'_>],
    ) -> Result<Vec<Found<Self>>> {
        let (early, mut found) = (head_start::take(context, collection), Vec::new());
        let requested_at = early.as_ref().map_or_else(Instant::now, |it| it.requested_at);
        let listed = match early {
            Some(early) => Some(early.objects.into_iter().map(|it| (it.key(), it)).collect()),
            None => context.client.list_for(collection, places).await?,
        };
        let Some(all) = listed else { return Ok(found) };
        let (read_at, get) =
            (Instant::now(), |place: Place<'_>| all.get(&collection.key(place.0, place.1)));
        for &place in places {
            let journal = match *collection == VOLUMES {
                true => Journal::of_placeholder(get((None, &journal::placeholder_name(place.1)))),
                false => Journal::find(context, collection, place, get(place), read_at).await,
            };
            let live = journal.and_then(|it| Self::assemble(collection, get(place).cloned(), it));
            found.push(live.map_or(Found::Unknown, Found::from));
        }
        if *collection == VOLUMES {
            view::offer(context, VOLUMES.all(), all.into_values().collect(), requested_at).await;
        }
        Ok(found)
    }

    fn assemble(
        collection: &Collection,
        object: Option<Object>,
        journal: Option<Journal>,
    ) -> Result<Option<Self>> {
        let saved = || journal.as_ref().map(|it| Object::new(collection, &it.record.object));
        Ok(object.map(Ok).or_else(saved).transpose()?.map(|object| Self { object, journal }))
    }

    /// The journal of a replacement that can only be finished.
    pub fn committed(&self) -> Option<&Journal> {
        self.journal.as_ref().filter(|it| it.is_committed(&self.object))
    }

    /// A volume's reclaim policy before a replacement set it to Retain.
    pub fn policy_before_replacement(&self) -> Result<String> {
        let saved = self.journal.as_ref().and_then(|journal| journal.record.old_policy.clone());
        saved.map_or_else(|| storage::reclaim_policy(&self.object), Ok)
    }
}
