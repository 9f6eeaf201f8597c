//! Shows who else has an image open, and whether a rollback is still writing. Ceph would roll back an image that is
//! open, so a rollback has to be its only watcher from start to end.
//!
//! The watch outlives a killed run for as long as that run's `rbd` does, and no longer. A lock lasts no better, as
//! writers break it once its watcher has gone. So what keeps new clients off is the [bar](crate::backends::ceph::link).

use std::time::{Duration, Instant};

use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::Image;
use crate::backends::ceph::unfinished::{STILL_WRITING, Unfinished};
use crate::backends::ceph::{names, watchers};
use crate::model::{Error, ErrorKind, Result, enumerate};
use crate::support::wait::{self, Progress};
use crate::transport::program::Resident;

/// Some calls of `rbd` that only read, such as another run's, watch the image for a moment.
pub const MOMENT: Duration = Duration::from_millis(1500);

pub struct Fence {
    watch: Resident,
    pub address: Option<String>,
}

impl Fence {
    pub async fn raise(context: &Context<'_>, image: &Image) -> Result<Self> {
        let header = names::header(&image.id);
        let watch = context.client.watch(Call::rados("watch", &image.name.place, &header)).await?;
        let watch = watch.ok_or_else(|| Error::refused("the image has just gone"))?;
        let alone = await_watchers(context, image, MOMENT, |all| all.len() <= 1);
        Ok(Self { watch, address: alone.await?.pop() })
    }

    /// Fails if someone has opened the image in spite of it.
    pub async fn check(&self, context: &Context<'_>, image: &Image) -> Result<()> {
        let is_alone = |all: &[String]| all.iter().all(|it| Some(it) == self.address.as_ref());
        await_watchers(context, image, MOMENT, is_alone).await.map(drop)
    }

    pub async fn lower(self, context: &Context<'_>) {
        self.watch.end(context.client.gate.deadline).await;
    }
}

/// Waits until an earlier attempt's fence is down, which may take as long as a rollback does.
pub async fn await_down(
    context: &Context<'_>,
    image: &Image,
    earlier: &Unfinished,
    limit: Option<Duration>,
) -> Result<()> {
    let start = Instant::now();
    let waiting = async {
        while earlier.is_writing(context, image).await? {
            if limit.is_some_and(|it| start.elapsed() >= it) {
                return Err(Error::new(ErrorKind::Timeout, STILL_WRITING)
                    .hint("Without a timeout, this waits for it"));
            }
            tokio::time::sleep(MOMENT).await;
        }
        Ok(())
    };
    wait::with_heartbeat(|| STILL_WRITING.into(), waiting).await
}

/// Fails unless the image is closed, or soon will be.
pub async fn await_closed(context: &Context<'_>, image: &Image, patience: Duration) -> Result<()> {
    await_watchers(context, image, patience, <[String]>::is_empty).await.map(drop)
}

async fn await_watchers(
    context: &Context<'_>,
    image: &Image,
    patience: Duration,
    are_fine: impl Fn(&[String]) -> bool,
) -> Result<Vec<String>> {
    let list = || watchers::of(context.client, &image.name, &image.id);
    let look = || async {
        let all = list().await?;
        Ok(if are_fine(&all) { Progress::Done(all) } else { Progress::Waiting(open_at(&all)) })
    };
    let all = match wait::until("the image to be closed", patience, look).await {
        Err(error) if error.kind == ErrorKind::Timeout => list().await?,
        outcome => return outcome,
    };
    if are_fine(&all) {
        return Ok(all);
    }
    Err(Error::refused(open_at(&all)).hint(
        "Stop what has it mapped, and try again. The watcher of a client that was killed lasts 30 s",
    ))
}

fn open_at(watchers: &[String]) -> String {
    enumerate("the image is open at the watcher", watchers.iter().map(String::as_str))
        .unwrap_or_default()
}
