//! Rolls an image back to a snapshot. Every attempt first takes a snapshot of what it overwrites, and an
//! [`Unfinished`] record stands for as long as the image may be half written.

mod fence;
mod guards;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use self::fence::{Fence, MOMENT};
pub use self::guards::Consent;
use super::automatic::Automatic;
use super::call::Call;
use super::client::{Client, Context};
use super::live::{self, Image, Snapshot};
use super::lock;
pub use super::names::{ImageName, SnapshotName};
use super::site::{Location, Site};
use super::unfinished::Unfinished;
use crate::engine::{Dependent, Provider};
use crate::model::{Error, ErrorKind, Result, did_you_mean};
use crate::support::quantity::Size;
use crate::support::rbd::VolumeKind;

/// A rollback that nothing but an open image stands in the way of.
pub struct Rollback {
    image: Image,
    course: Course,
    /// Whether it has found an unfinished rollback, to whichever snapshot.
    pub follows_attempt: bool,
}

/// What a rollback has to do.
#[derive(Debug, PartialEq, Eq)]
struct Course {
    record: Unfinished,
    /// The snapshot to take first. `None` if an earlier attempt has written all the data.
    to_take: Option<String>,
    /// The image's newest undo snapshot by then.
    latest_undo: String,
    /// The size that the data comes back with.
    written_size: u64,
    is_resumed: bool,
}

/// What a rollback does, or has done.
#[derive(Serialize)]
pub struct Outline {
    /// The snapshot of what the image held before.
    pub undo: String,
    /// Tells this rollback from later ones: see [`is_latest`].
    #[serde(skip)]
    pub latest_undo: String,
    pub size: Size,
    pub steps: Vec<String>,
}

impl Course {
    /// `snapshots` are the image's, oldest first. `size` is the least that it may have in the end.
    fn of(
        wanted: &SnapshotName,
        snapshots: &[Snapshot],
        size: u64,
        earlier: Option<Unfinished>,
        now: Timestamp,
    ) -> Result<Self> {
        let find = |name: &str| snapshots.iter().find(|it| it.name.name == name);
        let is_resumed = earlier.as_ref().is_some_and(|it| it.snapshot == wanted.name);
        if let Some(record) = earlier.clone().filter(|it| is_resumed && it.is_written) {
            let latest_undo = latest_undo(snapshots).unwrap_or(&record.undo).into();
            let written_size = find(&wanted.name).map_or(record.size, |it| it.size);
            return Ok(Self { record, to_take: None, latest_undo, written_size, is_resumed });
        }
        let Some(source) = find(&wanted.name) else {
            let near = did_you_mean(&wanted.name, snapshots.iter().map(|it| &*it.name.name));
            return Err(Error::refused(format!("there is no snapshot {wanted}")).hint(
                near.unwrap_or_else(|| "`tautline get ceph_rbd_snapshot` lists them".into()),
            ));
        };
        // The names have to differ and to sort by age, within one second and after a clock was set back.
        let times = snapshots.iter().filter_map(|it| Automatic::Undo.time(&it.name.name));
        let next = times.max().and_then(|it| it.checked_add(SignedDuration::from_secs(1)).ok());
        let fresh = Automatic::Undo.name(next.map_or(now, |next| next.max(now)));
        let size = size.max(source.size).max(earlier.as_ref().map_or(0, |it| it.size));
        // What is half written is no state to return to.
        let first = earlier.filter(|it| !it.is_written && find(&it.undo).is_some());
        let undo = first.map_or_else(|| fresh.clone(), |it| it.undo);
        Ok(Self {
            record: Unfinished { snapshot: wanted.name.clone(), undo, size, is_written: false },
            to_take: Some(fresh.clone()),
            latest_undo: fresh,
            written_size: source.size,
            is_resumed,
        })
    }
}

impl Rollback {
    /// Only reads. A plan that is to be carried out has to be made [`exclusively`].
    pub async fn plan(
        context: &Context<'_>,
        snapshot: &SnapshotName,
        consent: Consent<'_>,
    ) -> Result<Self> {
        let (image, earlier) = read(context, &snapshot.image).await?;
        let follows_attempt = earlier.is_some();
        let snapshots = live::snapshots(context.client, &image.name).await?;
        let mut course = Course::of(snapshot, &snapshots, image.size, earlier, Timestamp::now())?;
        // Growing harms nobody who has the image.
        if course.to_take.is_some() {
            let capacity = guards::check(context, &image, consent).await?;
            course.record.size = course.record.size.max(capacity);
        }
        Ok(Self { image, course, follows_attempt })
    }

    /// The image's size at the snapshot, which its filesystem comes back with.
    pub fn written_size(&self) -> u64 {
        self.course.written_size
    }

    pub fn outline(&self) -> Outline {
        let Course { record, to_take, latest_undo, written_size, is_resumed } = &self.course;
        let (name, size) = (&self.image.name, Size::of(record.size));
        let (source, mut steps) = (name.snapshot(&record.snapshot), Vec::new());
        let state = if to_take.is_none() { ", whose data is back already" } else { "" };
        steps.extend(is_resumed.then(|| format!("go on with the rollback to {source}{state}")));
        if let Some(fresh) = to_take {
            let what = if *fresh == record.undo { "" } else { ", of what was written meanwhile" };
            steps.push(format!("take the snapshot {}{what}", name.snapshot(fresh)));
            steps.push(format!("roll the image back to {source}"));
        }
        steps.extend(
            (*written_size < record.size).then(|| format!("grow the image to {size} again")),
        );
        Outline { undo: record.undo.clone(), latest_undo: latest_undo.clone(), size, steps }
    }

    /// Fails if the image is open. It waits until the timeout if that `is_expected` to end, or may be the doing of an
    /// attempt that was killed. The plan may be outdated by then.
    pub async fn await_closed(&self, context: &Context<'_>, is_expected: bool) -> Result<()> {
        if self.course.to_take.is_none() {
            return Ok(());
        }
        let is_patient = !context.noop && (is_expected || self.follows_attempt);
        let patience = if is_patient { context.timeout.max(MOMENT) } else { MOMENT };
        fence::await_closed(context, &self.image, patience).await
    }

    /// Brings the data back. The rollback stays unfinished until it is [concluded](conclude), so that the caller
    /// can first note that it must not be repeated.
    pub async fn write(&self, context: &Context<'_>) -> Result<()> {
        let Some(fresh) = &self.course.to_take else { return Ok(()) };
        let fence = Fence::raise(context, &self.image).await?;
        if let Err(error) = self.prepare(context, &fence, fresh).await {
            fence.lower(context).await;
            return Err(error);
        }
        // From here on, the record and the fence keep other runs off the image.
        let overwriting = async {
            let outcome = self.overwrite(context, &fence).await;
            fence.lower(context).await;
            outcome
        };
        let (name, record) = (&self.image.name, &self.course.record);
        let written = lock::paused(context, name, overwriting).await;
        written.map_err(|it| {
            it.then(format!("The image may be half written: {}", record.ways_out(name)))
        })
    }

    async fn prepare(&self, context: &Context<'_>, fence: &Fence, fresh: &str) -> Result<()> {
        let (client, image) = (context.client, &self.image);
        let on_fresh = |command| Call::rbd(command).operand(image.name.snapshot(fresh));
        // Even half-written data gets its snapshot, as a pod may have written to it since.
        client.write(on_fresh("snap create")).await?;
        if let Err(error) = fence.check(context, image).await {
            // It does no harm if it stays.
            let _ = client.write(on_fresh("snap rm")).await;
            return Err(error);
        }
        self.course.record.write(context, &image.name.place, &image.id).await
    }

    async fn overwrite(&self, context: &Context<'_>, fence: &Fence) -> Result<()> {
        let (image, record) = (&self.image, &self.course.record);
        let call = Call::rbd("snap rollback").operand(image.name.snapshot(&record.snapshot));
        context.client.write(call.long("rolling back", None)).await?;
        fence.check(context, image).await.map_err(|it| it.during("after the rollback"))?;
        let record = Unfinished { is_written: true, ..record.clone() };
        record.write(context, &image.name.place, &image.id).await
    }
}

/// Does the work under the image's lock, unless that is noop.
pub async fn exclusively<T>(
    context: &Context<'_>,
    image: &ImageName,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    if context.noop {
        return work.await;
    }
    let lock = lock::take(context, image).await?;
    let outcome = work.await;
    lock.release().await;
    outcome
}

/// Ends the rollback whose data is back, if the image has one, and fails for one that is half written.
pub async fn conclude(context: &Context<'_>, name: &ImageName) -> Result<()> {
    let (client, (image, Some(record))) = (context.client, read(context, name).await?) else {
        return Ok(());
    };
    if !record.is_written {
        return Err(record.error(name));
    }
    if context.noop {
        return Ok(());
    }
    let growing = async {
        if image.size < record.size {
            client
                .write(Call::rbd("resize").bytes("size", Some(record.size)).operand(name))
                .await?;
            if live::read(client, name).await?.is_none_or(|it| it.size < record.size) {
                return Err(Error::new(ErrorKind::Unverified, "the image hasn't grown"));
            }
        }
        Unfinished::clear(context, &name.place, &image.id).await
    };
    growing.await.map_err(|it| it.then(format!("Its data is back: {}", record.ways_out(name))))
}

/// Whether the rollback with that [`Outline::latest_undo`] was the image's last, and went to this very snapshot
/// and not to an earlier one of its name.
pub async fn is_latest(context: &Context<'_>, snapshot: &SnapshotName, undo: &str) -> Result<bool> {
    let all = live::snapshots(context.client, &snapshot.image).await?;
    let mut older = all.iter().take_while(|it| it.name.name != undo);
    Ok(latest_undo(&all) == Some(undo) && older.any(|it| it.name == *snapshot))
}

fn latest_undo(snapshots: &[Snapshot]) -> Option<&str> {
    snapshots.iter().map(|it| &*it.name.name).rfind(|it| Automatic::Undo.time(it).is_some())
}

async fn read(context: &Context<'_>, name: &ImageName) -> Result<(Image, Option<Unfinished>)> {
    let missing = || Error::refused(format!("the image {name} doesn't exist"));
    let image = live::read(context.client, name).await?.ok_or_else(missing)?;
    let record = Unfinished::read(context, &name.place, &image.id).await?;
    Ok((image, record))
}

/// The image of the wanted cluster's PersistentVolume of that name, and the target whose Ceph has it.
pub async fn locate(
    providers: &[Provider<'_, Client>],
    dependents: &[Dependent],
    volume: &str,
) -> Result<(String, ImageName)> {
    let Site { silent, volumes, .. } = Site::read(providers, dependents, None).await;
    let wanted = Vec::from_iter(dependents.iter().filter(|it| it.is_wanted).map(|it| &it.server));
    let found = volumes.into_iter().find(|it| {
        let profile = &it.mount.profile;
        wanted.contains(&it.server)
            && profile.kind == VolumeKind::Persistent
            && profile.name == volume
    });
    let refusal = |problem: &str| Error::refused(format!("the volume '{volume}' {problem}"));
    let found = found.ok_or_else(|| refusal("has no RBD image"))?;
    let image = &found.mount.image;
    let nowhere = || {
        refusal(&format!("has the image {image}, which is in no configured Ceph"))
            .hint("Give a target the settings of that Ceph")
    };
    match found.location {
        _ if image.name.contains('@') => Err(refusal("mounts a snapshot, which can't change")),
        Location::Found { ceph, image, .. } => {
            Ok((providers.get(ceph).ok_or_else(nowhere)?.server.target.clone(), image))
        }
        Location::Hidden { error, .. } => Err(error),
        Location::Missing { .. } => {
            Err(refusal(&format!("has the image {image}, which is missing")))
        }
        Location::Ambiguous => Err(refusal("may be in several of the configured Ceph clusters")
            .hint("Say which it is, with uses_ceph in this target's settings")),
        Location::Unanswered => Err(silent.into_iter().next().map_or_else(nowhere, |it| it.error)),
        Location::Elsewhere => Err(nowhere()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "tautline-undo-19700101T000010Z";
    const NOW: &str = "tautline-undo-19700101T000020Z";

    fn course(wanted: &str, size: u64, earlier: Option<Unfinished>, second: i64) -> Result<Course> {
        let image = ImageName::parse("", "p/db")?;
        let snapshots = [("monday", 5), ("friday", 9), (OLD, 8)]
            .map(|(name, size)| Snapshot::new(image.snapshot(name), size, None));
        let now = Timestamp::from_second(second).unwrap();
        Course::of(&image.snapshot(wanted), &snapshots, size, earlier, now)
    }

    #[test]
    fn the_undo_snapshot_holds_the_last_whole_data_and_the_image_never_shrinks() {
        let earlier = |undo: &str, is_written| {
            Some(Unfinished { snapshot: "monday".into(), undo: undo.into(), size: 8, is_written })
        };
        for (wanted, size, earlier, expected) in [
            ("monday", 8, None, (Some(NOW), NOW, 8)),
            ("friday", 8, None, (Some(NOW), NOW, 9)),
            ("monday", 5, earlier(OLD, false), (Some(NOW), OLD, 8)),
            ("friday", 5, earlier(OLD, false), (Some(NOW), OLD, 9)),
            ("monday", 5, earlier("removed", false), (Some(NOW), NOW, 8)),
            ("monday", 5, earlier(OLD, true), (None, OLD, 8)),
            (OLD, 5, earlier(OLD, true), (Some(NOW), NOW, 8)),
        ] {
            let Course { to_take, record, .. } = course(wanted, size, earlier.clone(), 20).unwrap();
            let found = (to_take.as_deref(), &*record.undo, record.size);
            assert_eq!(found, expected, "{wanted} {earlier:?}");
        }
    }

    #[test]
    fn a_new_undo_snapshot_sorts_last_whatever_the_clock_says() {
        for second in [3, 10, 11] {
            let undo = course("monday", 8, None, second).unwrap().record.undo;
            assert_eq!(undo, "tautline-undo-19700101T000011Z");
        }
    }

    #[test]
    fn a_mistyped_snapshot_gets_a_suggestion() {
        let error = course("mondy", 8, None, 20).unwrap_err().to_string();
        assert_eq!(error, "there is no snapshot p/db@mondy. Did you mean 'monday'?");
    }
}
