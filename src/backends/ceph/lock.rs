//! Keeps two runs from changing one image at once. Ceph renames and trashes by name, with no precondition.
//!
//! A run holds a lock while it is the only watcher of an empty object. Unlike RADOS's own locks, a watch lasts as
//! long as the work does and no longer: it ends with its run, or 30 s after that run's machine has gone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OwnedMutexGuard;

use super::call::Call;
use super::client::{Client, Context};
use super::names::{ImageName, Place};
use super::watchers;
use crate::model::{ErrorKind, Lock, Result, lock, short_hash, unless};
use crate::support::wait::{self, Progress};
use crate::transport::program::Resident;

const PREFIX: &str = "tautline.lock.";

/// The resources of this run take turns at each lock before they ask Ceph for it.
#[derive(Default)]
pub struct Turns {
    by_object: Mutex<BTreeMap<(Place, String), Turn>>,
    by_image: Mutex<BTreeMap<ImageName, Weak<Slot>>>,
}

type Turn = Arc<tokio::sync::Mutex<()>>;

/// Empty while its holder has [`paused`].
type Slot = Mutex<Vec<Held>>;

struct Held {
    watch: Resident,
    patience: Duration,
    _turn: OwnedMutexGuard<()>,
}

async fn empty(slot: &Slot) {
    let all = std::mem::take(&mut *lock(slot));
    for Held { watch, patience, _turn } in all {
        watch.end(patience).await;
    }
}

#[async_trait(?Send)]
impl Lock for Handle {
    async fn release(self: Box<Self>) {
        empty(&self.0).await;
    }
}

struct Handle(Arc<Slot>);

/// Removing a lock's object would end others' watches unnoticed. So it stays, and images share sixteen.
/// Runs of different releases must agree on this name.
fn object(image: &ImageName) -> String {
    format!("{PREFIX}{:.1}", short_hash(&image.name, 1))
}

pub fn is_lock(object: &str) -> bool {
    matches!(object.strip_prefix(PREFIX).map(str::as_bytes), Some([b'0'..=b'9' | b'a'..=b'f']))
}

fn call(command: &'static str, image: &ImageName) -> Call {
    Call::rados(command, &image.place, &object(image))
}

fn turn(client: &Client, image: &ImageName) -> Turn {
    Arc::clone(
        lock(&client.turns.by_object).entry((image.place.clone(), object(image))).or_default(),
    )
}

async fn holders(client: &Client, image: &ImageName) -> Result<usize> {
    Ok(watchers::of_object(client, &image.place, &object(image)).await?.len())
}

fn busy<T>(image: &ImageName) -> Progress<T> {
    Progress::Waiting(format!("another run is changing {image}, or an image that shares its lock"))
}

pub async fn take(context: &Context<'_>, image: &ImageName) -> Result<Box<dyn Lock>> {
    take_with(context, image, None).await
}

/// Takes another image's lock too. Every run takes two in the same order, so that none waits for its own waiter.
pub async fn take_with(
    context: &Context<'_>,
    image: &ImageName,
    other: Option<&ImageName>,
) -> Result<Box<dyn Lock>> {
    let by_lock = BTreeMap::from_iter(
        other.into_iter().chain([image]).map(|it| ((&it.place, object(it)), it)),
    );
    let slot = Arc::new(Slot::default());
    for image in by_lock.into_values() {
        let held = acquire(context, image).await?;
        lock(&slot).push(held);
    }
    lock(&context.client.turns.by_image).insert(image.clone(), Arc::downgrade(&slot));
    Ok(Box::new(Handle(slot)))
}

/// Lets go of the caller's lock during work that may take hours, which would hold up the images that share it.
pub async fn paused(
    context: &Context<'_>,
    image: &ImageName,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let slot = lock(&context.client.turns.by_image).get(image).and_then(Weak::upgrade);
    let Some(slot) = slot else { return work.await };
    empty(&slot).await;
    let outcome = work.await;
    // The engine may plan and write again after a failure too.
    let held = acquire(context, image).await?;
    lock(&slot).push(held);
    lock(&context.client.turns.by_image).insert(image.clone(), Arc::downgrade(&slot));
    outcome
}

async fn acquire(context: &Context<'_>, image: &ImageName) -> Result<Held> {
    let (client, patience) = (context.client, context.client.gate.deadline);
    let _turn = turn(client, image).lock_owned().await;
    let attempt = || async {
        let mut watch = client.watch(call("watch", image)).await?;
        if watch.is_none() {
            unless(ErrorKind::Conflict, client.write(call("create", image)).await)?;
            watch = client.watch(call("watch", image)).await?;
        }
        let Some(watch) = watch else { return Ok(busy(image)) };
        if holders(client, image).await? == 1 {
            return Ok(Progress::Done(watch));
        }
        watch.end(patience).await;
        // Two that came at once have both backed off, and mustn't come back together.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..400))).await;
        Ok(busy(image))
    };
    let watch = wait::until("its lock", context.timeout, attempt).await?;
    Ok(Held { watch, patience, _turn })
}

/// Waits a while for any other run that is changing an image, so that its half-done work isn't taken for damage.
pub async fn await_others(client: &Client, image: &ImageName) {
    let look = || async {
        let is_free = turn(client, image).try_lock().is_err() || holders(client, image).await? == 0;
        Ok(if is_free { Progress::Done(()) } else { busy(image) })
    };
    // The caller looks again either way, and reports what it finds.
    let _ = wait::until("its lock", client.gate.deadline, look).await;
}
