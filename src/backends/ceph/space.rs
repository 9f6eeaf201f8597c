//! How large images are, how much of that they use, and their newest snapshots. It takes two calls for a pool.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde::Deserialize;

use super::automatic::Automatic;
use super::call::Call;
use super::client::Client;
use super::names::{ImageName, Place};
use super::pool::{self, FEW};
use crate::model::{Error, Result};

/// Without `fast-diff`, `rbd du` asks for each of an image's objects. It gets another deadline for this many bytes.
const MEASURED_PER_DEADLINE: u64 = 20 << 30;
/// What opening an image costs it, in those bytes.
const OPENING: u64 = 100 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub id: String,
    pub size: u64,
    /// With its snapshots. `None` if it couldn't be measured.
    pub used: Option<u64>,
    pub newest_snapshot: Option<String>,
}

/// A line of `rbd du` or of `rbd ls -l`: an image, or one of its snapshots.
#[derive(Deserialize)]
struct Line {
    #[serde(alias = "image")]
    name: String,
    #[serde(default)]
    id: String,
    snapshot: Option<String>,
    #[serde(default)]
    snapshot_id: u64,
    #[serde(alias = "provisioned_size")]
    size: u64,
    /// What it adds to the snapshot before it.
    used_size: Option<u64>,
}

#[derive(Deserialize)]
struct Usage {
    images: Vec<Line>,
}

/// The space of at least the `wanted` images in a place that holds `count`, and why any of it is unknown.
pub async fn read(
    client: &Client,
    place: &Place,
    wanted: &[&str],
    count: usize,
) -> (BTreeMap<String, Space>, Option<Error>) {
    let subjects = match wanted.len() <= FEW && wanted.len() * FEW < count {
        true => wanted.iter().map(|name| Some(*name)).collect(),
        false => vec![None],
    };
    // The listing is quick, so it tells how long measuring may take, and stands in if that fails.
    let listed = match subjects[..] {
        [None] => client.fetch(pool::long_listing(place, count)).await.unwrap_or_default(),
        _ => Vec::new(),
    };
    let work =
        listed.iter().map(|it: &Line| it.size.saturating_add(OPENING)).fold(0, u64::saturating_add);
    let work = if listed.is_empty() { MEASURED_PER_DEADLINE * 10 } else { work };
    let measure = async |name: Option<&str>| {
        let call = measuring("du", work);
        let call = match name {
            Some(name) => call.operand(place.image(name)),
            None => call.within(place),
        };
        client.fetch::<Usage>(call).await
    };
    let (mut all, mut error) = (summed(listed), None);
    for measured in join_all(subjects.into_iter().map(measure)).await {
        match measured {
            Ok(usage) => all.extend(summed(usage.images)),
            Err(cause) => error = Some(cause),
        }
    }
    (all, error)
}

/// A call that may ask for each object in that many bytes.
pub fn measuring(command: &'static str, bytes: u64) -> Call {
    Call::rbd(command).extended(bytes, MEASURED_PER_DEADLINE)
}

/// What an image of that size uses itself, without its parent and what only its snapshots hold.
pub async fn of_head(client: &Client, image: &ImageName, size: u64) -> Result<u64> {
    let Usage { images } =
        client.fetch(measuring("du", size).flag("merge-snapshots").operand(image)).await?;
    Ok(images.iter().find_map(|it| it.used_size).unwrap_or(0))
}

/// What an image uses with its snapshots, which together have that size.
pub async fn of_whole(client: &Client, image: &ImageName, size: u64) -> Result<u64> {
    let Usage { images } = client.fetch(measuring("du", size).operand(image)).await?;
    Ok(images.iter().filter_map(|it| it.used_size).fold(0, u64::saturating_add))
}

fn summed(mut lines: Vec<Line>) -> BTreeMap<String, Space> {
    let mut all = BTreeMap::<_, Space>::new();
    lines.sort_by_key(|it| it.snapshot_id);
    for Line { name, id, snapshot, size, used_size, .. } in lines {
        let space = all.entry(name).or_default();
        space.used = used_size.map(|bytes| bytes.saturating_add(space.used.unwrap_or(0)));
        match &snapshot {
            // What is half written is no state to go back to.
            Some(name) if Automatic::of(name) == Some(Automatic::Partial) => {}
            Some(_) => space.newest_snapshot = snapshot,
            None => (space.id, space.size) = (id, size),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_snapshot_of_half_written_data_takes_space_but_is_not_the_newest() {
        let [undo, partial] =
            ["undo", "partial"].map(|it| format!("tautline-{it}-20270102T030405Z"));
        let lines = [(3, &*partial), (2, &*undo), (1, "monday")].map(|(id, snapshot)| {
            json!({ "name": "db", "snapshot": snapshot, "snapshot_id": id, "size": 9, "used_size": 1 })
        });
        let space = &summed(serde_json::from_value(json!(lines)).unwrap())["db"];
        assert_eq!((space.newest_snapshot.as_ref(), space.used), (Some(&undo), Some(3)));
    }
}
