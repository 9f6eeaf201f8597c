//! A pool's quotas. Once one is reached, every write to the pool hangs.

use std::sync::Arc;

use futures::join;
use serde::Deserialize;

use super::objects::{self, Object, Role};
use super::spec::Spec;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::osd_map::{self, Pool};
use crate::backends::ceph::pool;
use crate::backends::ceph::view::{self, PoolOutline};
use crate::model::{Loss, Projection, Result, unless_denied};
use crate::support::quantity::Size;

/// An image's objects have this size by default.
const IMAGE_OBJECT: u64 = 4 << 20;
/// The largest object that an OSD takes by default.
const LARGEST_OBJECT: u64 = 128 << 20;

/// What a pool holds, as its quotas count it: without the copies.
#[derive(Clone, Copy, Default, Deserialize)]
struct Fill {
    stored: u64,
    objects: u64,
    /// What the OSDs could still take. Only a manager tells.
    max_avail: Option<u64>,
    /// Whether `stored` is an estimate, on the high side.
    #[serde(skip)]
    is_estimate: bool,
}

fn quotas(pool: &Pool) -> [(&'static str, u64); 2] {
    [("max_bytes", pool.quota_max_bytes), ("max_objects", pool.quota_max_objects)]
}

/// The quotas of bytes and objects that a pool has once the declared ones are set. `old` is `None` for a new one.
pub fn declared(spec: &Spec, old: Option<&Pool>) -> [u64; 2] {
    let [bytes, objects] = old.map_or([0; 2], |pool| quotas(pool).map(|it| it.1));
    [
        spec.max_bytes.as_ref().and_then(Size::bytes).unwrap_or(bytes),
        spec.max_objects.unwrap_or(objects),
    ]
}

/// Shows those to the resources that noop plans later.
pub fn projection(spec: &Spec, old: Option<&Pool>) -> Projection {
    Arc::new(PoolOutline { is_new: old.is_none(), quotas: declared(spec, old) })
}

pub fn call(pool: &str, field: &str, value: u64) -> Call {
    Call::on_pool("osd pool set-quota", pool).option("field", field).option("val", value)
}

pub fn calls(old: &Pool, new: &Pool) -> impl Iterator<Item = Call> {
    let changed = quotas(old).into_iter().zip(quotas(new)).filter(|(from, to)| from != to);
    changed.map(|(_, (field, value))| call(&old.name, field, value))
}

/// The new value of a quota, if it allows less than before.
fn tightened(from: u64, to: u64) -> Option<u64> {
    (to != 0 && (from == 0 || to < from)).then_some(to)
}

/// What the volumes in a pool lose by its new quotas.
pub async fn losses(client: &Client, old: &Pool, new: &Pool) -> Vec<Loss> {
    let bytes = tightened(old.quota_max_bytes, new.quota_max_bytes);
    let objects = tightened(old.quota_max_objects, new.quota_max_objects);
    if bytes.or(objects).is_none() {
        return Vec::new();
    }
    let fill = match reported(client, &old.name).await {
        Some(fill) => Ok(fill),
        None => counted(client, old).await,
    };
    match fill {
        Ok(fill) => fill.losses(bytes, objects),
        Err(error) => {
            vec![Loss::unseen(format!("it may have reached the new quota: {}", error.message))]
        }
    }
}

impl Fill {
    fn room(self, max_bytes: Option<u64>, max_objects: Option<u64>) -> Option<u64> {
        let objects = max_objects.map(|most| most.saturating_sub(self.objects));
        let bytes = max_bytes.map(|most| most.saturating_sub(self.stored));
        let limits = [bytes, objects.map(|it| it.saturating_mul(IMAGE_OBJECT)), self.max_avail];
        limits.into_iter().flatten().min()
    }

    fn losses(self, max_bytes: Option<u64>, max_objects: Option<u64>) -> Vec<Loss> {
        const STOPS: &str = "would stop every write to it, as it holds";
        let stored = format!("{}Mi", self.stored.div_ceil(1 << 20));
        let bytes = max_bytes.filter(|most| self.stored >= *most).map(Size::of);
        let bytes = bytes.map(|most| match self.is_estimate {
            true => Loss::unseen(format!(
                "a quota of {most} may stop every write to it: it holds up to {stored}, and no manager says how much"
            )),
            false => Loss::in_use(format!("a quota of {most} {STOPS} {stored}")),
        });
        let objects = max_objects.filter(|most| self.objects >= *most);
        let objects = objects.map(|most| {
            Loss::in_use(format!("a quota of {most} objects {STOPS} {}", self.objects))
        });
        bytes.into_iter().chain(objects).map(|loss| loss.hint("Declare a larger one")).collect()
    }
}

/// How much more a pool takes.
#[derive(Clone, Copy)]
pub struct Room {
    pub bytes: u64,
    pub is_estimate: bool,
}

impl Room {
    /// `None` if no limit is known. The quotas that noop has planned count.
    pub async fn read(context: &Context<'_>, name: &str) -> Result<Option<Self>> {
        let client = context.client;
        let (pool, reported) = join!(osd_map::pool(client, name), reported(client, name));
        let pool = pool?;
        let planned = view::planned_pool(context, name).map(|it| it.quotas);
        let live = pool.as_ref().map(|it| [it.quota_max_bytes, it.quota_max_objects]);
        let [bytes, objects] =
            planned.or(live).unwrap_or_default().map(|most| (most > 0).then_some(most));
        let fill = match (reported, &pool) {
            (Some(fill), _) => fill,
            (None, Some(pool)) if bytes.or(objects).is_some() => counted(client, pool).await?,
            _ => Fill::default(),
        };
        Ok(fill.room(bytes, objects).map(|bytes| Self { bytes, is_estimate: fill.is_estimate }))
    }
}

/// By the manager's statistics, by which Ceph enforces quotas. They stand still while no manager runs.
async fn reported(client: &Client, pool: &str) -> Option<Fill> {
    #[derive(Deserialize)]
    struct Manager {
        available: bool,
    }
    #[derive(Deserialize)]
    struct Report {
        pools: Vec<Line>,
    }
    #[derive(Deserialize)]
    struct Line {
        name: String,
        stats: Fill,
    }
    // `profile rbd` may read the statistics, but not ask for the manager.
    let manager = unless_denied(client.fetch::<Manager>(Call::ceph("mgr stat")).await).ok()?;
    if manager.is_some_and(|it| !it.available) {
        return None;
    }
    let Report { pools } = client.fetch(Call::ceph("df")).await.ok()?;
    pools.into_iter().find(|line| line.name == pool).map(|line| line.stats)
}

async fn counted(client: &Client, pool: &Pool) -> Result<Fill> {
    #[derive(Deserialize)]
    struct Usage {
        total_used_size: u64,
    }
    let all = objects::list(client, &pool.name).await?;
    if !all.iter().any(Object::is_content) {
        return Ok(Fill::default());
    }
    let by_objects = all.iter().map(|object| match object.role() {
        Role::ImageData => IMAGE_OBJECT,
        Role::Foreign => LARGEST_OBJECT,
        Role::Bookkeeping | Role::Directory | Role::Header => 0,
    });
    // Only RBD knows of snapshots and of larger objects, and only the listing of the trash and of others' data.
    let mut by_images = 0u64;
    for place in pool::places_in(client, pool).await? {
        let Usage { total_used_size } = client.fetch(Call::rbd("du").within(&place)).await?;
        by_images = by_images.saturating_add(total_used_size);
    }
    let objects = all.len().try_into().unwrap_or(u64::MAX);
    Ok(Fill {
        stored: by_images.max(by_objects.sum()),
        objects,
        max_avail: None,
        is_estimate: true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_is_that_under_the_nearest_limit() {
        for (max_bytes, max_objects, max_avail, room) in [
            (None, None, None, None),
            (Some(130), None, Some(50), Some(30)),
            (Some(200), None, Some(50), Some(50)),
            (Some(90), None, None, Some(0)),
            (None, Some(12), None, Some(2 * IMAGE_OBJECT)),
        ] {
            let fill = Fill { stored: 100, objects: 10, max_avail, is_estimate: false };
            assert_eq!(fill.room(max_bytes, max_objects), room);
        }
    }

    #[test]
    fn only_a_tighter_quota_that_is_reached_is_a_loss() {
        let fill = Fill { stored: 100, objects: 100, ..Fill::default() };
        for (from, to, is_loss) in [
            (0, 100, true),
            (0, 101, false),
            (200, 50, true),
            (50, 60, false),
            (50, 50, false),
            (50, 0, false),
        ] {
            let most = tightened(from, to);
            assert_eq!(fill.losses(most, most).len(), if is_loss { 2 } else { 0 }, "{from} {to}");
        }
    }
}
