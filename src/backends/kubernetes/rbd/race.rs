//! Two runs that make volumes on one image at the same moment.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::backing::Backing;
use super::census::{Doubts, handle_of};
use super::read;
use super::volume::Volume;
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{Object, VOLUMES};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::ownership::marks;
use crate::model::{Error, ErrorKind, Result, lock, short_hash};

const MOMENT: Duration = Duration::from_secs(1);

/// Labels a volume that is about to be created, so that [`confirm_creation`] finds it.
pub fn label(volume: &mut Value, backing: &Backing) {
    tree::set(
        volume,
        &["metadata", "labels", marks::IMAGE],
        short_hash(&backing.source.image, 10).into(),
    );
}

/// Takes a new volume back if another run has just made one with its image or its handle. The server has no
/// way to make a creation depend on other objects.
pub async fn confirm_creation(context: &Context<'_>, new: &Object) -> Result<()> {
    let (Some(mut own), Some(hash)) =
        (Volume::recognise(new)?, new.metadata().labels.get(marks::IMAGE))
    else {
        return Ok(());
    };
    own.backing.complete_image(context).await?;
    let (doubts, began) = (context.memo.get::<Doubts>(), Instant::now());
    let clashes = |other: &Volume| {
        let is_accepted =
            lock(&doubts.0).contains(&(new.name().into(), other.object.name().into()));
        let both_write = own.is_writable()
            && other.is_writable()
            && other.backing.image().may_be(&own.backing.image());
        (both_write && !is_accepted)
            || handle_of(&own.backing).is_some_and(|it| Some(it) == handle_of(&other.backing))
    };
    loop {
        let mut rival = None;
        for mut other in read::recognise_all(&labelled(context, hash).await?)? {
            other.backing.complete_image(context).await?;
            if other.object.name() != new.name() && clashes(&other) {
                rival = Some(other.object.name().to_owned());
            }
        }
        match rival {
            None => return Ok(()),
            // If each sees the other, the first by name gives the other a moment to yield.
            Some(rival) if new.name() < rival.as_str() && began.elapsed() < MOMENT => {
                tokio::time::sleep(MOMENT / 20).await
            }
            Some(rival) => {
                removal::discard(context, &VOLUMES, new).await?;
                view::forget(context);
                let problem = format!(
                    "the volume '{rival}' was made at the same time, with its image or its handle"
                );
                return Err(Error::new(ErrorKind::Conflict, problem));
            }
        }
    }
}

/// Lets concurrent creations share a list, since the server goes through all volumes for each.
#[derive(Default)]
struct Looks {
    wanted: Mutex<BTreeSet<String>>,
    /// By the label's value, with the time of asking.
    found: tokio::sync::Mutex<HashMap<String, (Instant, Vec<Object>)>>,
}

/// The volumes that have this image label, as of now.
async fn labelled(context: &Context<'_>, hash: &str) -> Result<Vec<Object>> {
    let (looks, since) = (context.memo.get::<Looks>(), Instant::now());
    lock(&looks.wanted).insert(hash.into());
    let mut found = looks.found.lock().await;
    if found.get(hash).is_none_or(|(asked_at, _)| *asked_at < since) {
        let (mut hashes, asked_at) = (std::mem::take(&mut *lock(&looks.wanted)), Instant::now());
        hashes.insert(hash.into());
        let selector =
            format!("{} in ({})", marks::IMAGE, Vec::from_iter(hashes.clone()).join(","));
        let all = context.client.select(&VOLUMES, None, &selector).await?;
        for hash in hashes {
            let own = all.iter().filter(|it| it.metadata().labels.get(marks::IMAGE) == Some(&hash));
            found.insert(hash.clone(), (asked_at, own.cloned().collect()));
        }
    }
    Ok(found.remove(hash).map(|(_, volumes)| volumes).unwrap_or_default())
}
