//! Rolls an image back to a snapshot. Every attempt first takes a snapshot of what it overwrites, and an
//! [`Unfinished`] record stands for as long as the image may be half written. Meanwhile the image is [barred](link).

mod course;
mod fence;
mod guards;
mod history;
mod locate;

use std::time::Duration;

use jiff::Timestamp;

use self::course::Course;
pub use self::course::Outline;
use self::fence::{Fence, MOMENT};
pub use self::guards::Consent;
pub use self::history::History;
pub use self::locate::locate;
use super::call::Call;
use super::client::Context;
use super::live::{self, Image};
use super::metadata::Record;
use super::moves::Move;
pub use super::names::{ImageName, SnapshotName};
use super::unfinished::{STILL_WRITING, Unfinished};
use super::{link, lock};
use crate::model::{Error, ErrorKind, Result, Usages};

/// An image, as a rollback finds it. What is to be acted on has to be read [`exclusively`].
pub struct Survey {
    image: Image,
    pub history: History,
}

/// A rollback that nothing but an open image stands in the way of.
pub struct Rollback {
    image: Image,
    course: Course,
    volumes: Usages,
    /// What it was planned from.
    pub history: History,
}

/// A rollback that has taken its snapshot and left its record.
#[must_use]
pub struct Begun<'a> {
    rollback: &'a mut Rollback,
    /// `None` if there is nothing to write.
    fence: Option<Fence>,
}

impl Survey {
    pub async fn read(context: &Context<'_>, name: &ImageName) -> Result<Self> {
        Move::refuse_broken(context, name).await?;
        let (image, unfinished) = read(context, name).await?;
        let snapshots = live::snapshots(context.client, name).await?;
        let settled = Record::read_by_id(context.client, &name.place, &image.id).await?.rollback;
        let history = History { image_id: image.id.clone(), snapshots, unfinished, settled };
        Ok(Self { image, history })
    }

    /// Reads it once no earlier attempt is writing.
    async fn at_rest(
        context: &Context<'_>,
        name: &ImageName,
        limit: Option<Duration>,
    ) -> Result<Self> {
        loop {
            let survey = Self::read(context, name).await?;
            match &survey.history.unfinished {
                Some(earlier) if earlier.is_writing(context, &survey.image).await? => {
                    if context.noop {
                        return Err(Error::refused(STILL_WRITING).hint("A real run waits for it"));
                    }
                    let waiting = fence::await_down(context, &survey.image, earlier, limit);
                    lock::paused(context, name, waiting).await?;
                }
                _ => return Ok(survey),
            }
        }
    }

    /// Only reads.
    pub async fn plan(
        self,
        context: &Context<'_>,
        snapshot: &SnapshotName,
        consent: Consent<'_>,
    ) -> Result<Rollback> {
        let mut course = Course::of(snapshot, &self.history, self.image.size, Timestamp::now())?;
        course.record.claim = consent.claim.map(String::from);
        let mut rollback = self.with(context, course).await?;
        let Rollback { image, course, volumes, .. } = &mut rollback;
        // Growing harms nobody who has the image.
        if course.to_take.is_some() {
            let capacity = guards::check(context, image, volumes, course, consent).await?;
            course.record.size = course.record.size.max(capacity);
        }
        Ok(rollback)
    }

    /// The rollback whose data is back, if the image has one. It fails for one that is half written.
    pub async fn remaining(self, context: &Context<'_>) -> Result<Option<Rollback>> {
        if let Some(record) = self.history.half_written() {
            return Err(record.error(&self.image.name));
        }
        let Some(course) = Course::remaining(&self.history) else { return Ok(None) };
        self.with(context, course).await.map(Some)
    }

    /// Removes the record of a rollback of which nothing else is left to do.
    pub async fn conclude(&mut self, context: &Context<'_>) -> Result<()> {
        self.history.unfinished = None;
        conclude(context, &self.image).await
    }

    async fn with(self, context: &Context<'_>, course: Course) -> Result<Rollback> {
        let Self { image, history } = self;
        let volumes = guards::volumes_of(context, &image.name).await?;
        Ok(Rollback { image, course, volumes, history })
    }
}

impl Rollback {
    pub fn record(&self) -> &Unfinished {
        &self.course.record
    }

    /// The name of the snapshot that it takes first.
    pub fn to_take(&self) -> Option<&str> {
        self.course.to_take.as_deref()
    }

    pub fn outline(&self) -> Outline {
        self.course.outline(&self.image.name)
    }

    pub fn image(&self) -> &ImageName {
        &self.image.name
    }

    /// Its volumes, if their filesystem may come back smaller than they are.
    pub fn outgrown(&self) -> Option<&Usages> {
        (self.record().written_size < self.record().size).then_some(&self.volumes)
    }

    /// Fails if the image is open. It waits until the timeout if that `is_expected` to end, or may be the doing of an
    /// attempt that was killed. The plan may be outdated by then.
    pub async fn await_closed(&self, context: &Context<'_>, is_expected: bool) -> Result<()> {
        if self.course.to_take.is_none() {
            return Ok(());
        }
        let is_patient = !context.noop && (is_expected || self.history.unfinished.is_some());
        let patience = if is_patient { context.timeout.max(MOMENT) } else { MOMENT };
        fence::await_closed(context, &self.image, patience).await
    }

    /// Overwrites nothing yet.
    pub async fn begin(&mut self, context: &Context<'_>) -> Result<Begun<'_>> {
        let Some(fresh) = self.course.to_take.clone() else {
            return Ok(Begun { rollback: self, fence: None });
        };
        let fence = Fence::raise(context, &self.image).await?;
        if let Err(error) = self.prepare(context, &fence, &fresh).await {
            fence.lower(context).await;
            return Err(error);
        }
        Ok(Begun { rollback: self, fence: Some(fence) })
    }

    async fn prepare(&mut self, context: &Context<'_>, fence: &Fence, fresh: &str) -> Result<()> {
        let (client, image) = (context.client, &self.image);
        let on_fresh = |command| Call::rbd(command).operand(image.opened_as().snapshot(fresh));
        // Even half-written data gets its snapshot, as a client that had it open may have written to it.
        client.write(on_fresh("snap create")).await?;
        if let Err(error) = fence.check(context, image).await {
            // It does no harm if it stays.
            let _ = client.write(on_fresh("snap rm")).await;
            return Err(error);
        }
        let taken = live::snapshots(client, &image.name)
            .await?
            .into_iter()
            .find(|it| it.name.name == fresh);
        let missing =
            || Error::new(ErrorKind::Unverified, format!("the snapshot {fresh} has just gone"));
        self.course.taken(taken.ok_or_else(missing)?.id);
        self.course.record.watcher.clone_from(&fence.address);
        self.course.record.write(context, &image.name.place, &image.id).await
    }

    async fn overwrite(&self, context: &Context<'_>, fence: &Fence) -> Result<()> {
        let (image, record) = (&self.image, &self.course.record);
        let source = link::alias(&image.name.place, &image.id).snapshot(&record.source.name);
        let call = Call::rbd("snap rollback").operand(source);
        context.client.write(call.long("rolling back", None).shielded()).await?;
        fence.check(context, image).await.map_err(|it| it.during("after the rollback"))?;
        let record = Unfinished { is_written: true, ..record.clone() };
        record.write(context, &image.name.place, &image.id).await
    }

    /// Once the data is back, lets clients at the image, notes that in its record, and gives it its size again.
    pub async fn settle(&self, context: &Context<'_>) -> Result<()> {
        if context.noop {
            return Ok(());
        }
        let (client, Image { name, id, .. }) = (context.client, &self.image);
        let (size, rollback) = (self.record().size, Some(self.record().attempt));
        let settling = async {
            // It may have been to the trash since an earlier attempt, and its way back been cut short.
            if self.history.unfinished.is_some() {
                link::drop_trash_entry(client, &name.place, id).await?;
            }
            link::unbar(client, name, id).await?;
            let record = Record::read_by_id(client, &name.place, id).await?;
            if record.rollback != rollback {
                client.write(Record { rollback, ..record }.write(name)).await?;
            }
            if self.image.size < size {
                client.write(Call::rbd("resize").bytes("size", Some(size)).operand(name)).await?;
                if live::read(context, name).await?.is_none_or(|it| it.size < size) {
                    return Err(Error::new(ErrorKind::Unverified, "the image hasn't grown"));
                }
            }
            Ok(())
        };
        settling.await.map_err(|it| self.stuck(it, "The data is back"))
    }

    /// Removes the record. That comes last, as it is the only proof that the rest is still to do.
    pub async fn conclude(&self, context: &Context<'_>) -> Result<()> {
        conclude(context, &self.image).await.map_err(|it| self.stuck(it, "The data is back"))
    }

    /// Adds the state that the image is in, and the way out.
    pub fn stuck(&self, error: Error, state: &str) -> Error {
        error.then(format!("{state}: {}", self.record().way_out(&self.image.name)))
    }
}

impl Begun<'_> {
    /// Brings the data back, once `first` has succeeded. It fails if another run has taken over meanwhile.
    pub async fn write(
        self,
        context: &Context<'_>,
        first: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Self { rollback, fence: Some(fence) } = self else { return Ok(()) };
        let Image { name, id, .. } = &rollback.image;
        let barring = async {
            first.await?;
            link::bar(context.client, name, id).await?;
            fence.check(context, &rollback.image).await?;
            let record = &mut rollback.course.record;
            match std::mem::take(&mut record.is_untouched) {
                true => record.write(context, &name.place, id).await,
                false => Ok(()),
            }
        };
        if let Err(error) = barring.await {
            fence.lower(context).await;
            return Err(rollback.stuck(error, "The rollback is unfinished"));
        }
        // From here on, the record and the fence keep other runs off the image.
        let overwriting = async {
            let outcome = rollback.overwrite(context, &fence).await;
            fence.lower(context).await;
            outcome
        };
        let written = lock::paused(context, name, overwriting).await;
        written.map_err(|it| rollback.stuck(it, "The image may be half written"))?;
        // A run that waited for the fence has had the lock first.
        let (image, record) =
            read(context, name).await.map_err(|it| rollback.stuck(it, "The data is back"))?;
        if record.is_none_or(|it| it.attempt != rollback.record().attempt) {
            let source = name.snapshot(&rollback.record().source.name);
            return Err(Error::refused(format!(
                "another run has overtaken the rollback to {source}"
            ))
            .hint("That run's result says what the image holds"));
        }
        rollback.image = image;
        Ok(())
    }
}

/// Does the work under the image's lock, unless that is noop. `limit` is how long to wait for an earlier attempt that
/// is still writing, if not for as long as that takes.
pub async fn exclusively<T>(
    context: &Context<'_>,
    image: &ImageName,
    limit: Option<Duration>,
    work: impl AsyncFnOnce(Survey) -> Result<T>,
) -> Result<T> {
    let work = async { work(Survey::at_rest(context, image, limit).await?).await };
    if context.noop {
        return work.await;
    }
    let lock = lock::take(context, image).await?;
    let outcome = work.await;
    lock.release().await;
    outcome
}

async fn read(context: &Context<'_>, name: &ImageName) -> Result<(Image, Option<Unfinished>)> {
    let missing = || Error::refused(format!("the image {name} doesn't exist"));
    let image = live::read_even_barred(context.client, name).await?.ok_or_else(missing)?;
    let record = Unfinished::read(context, &name.place, &image.id).await?;
    Ok((image, record))
}

async fn conclude(context: &Context<'_>, Image { name, id, .. }: &Image) -> Result<()> {
    if context.noop { Ok(()) } else { Unfinished::clear(context, &name.place, id).await }
}
