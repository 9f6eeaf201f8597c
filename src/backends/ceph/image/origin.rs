//! What `clone_of` names: a snapshot, or an image whose newest snapshot is meant.

use derive_more::Display;

use crate::backends::ceph::automatic::Automatic;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::{self, Snapshot};
use crate::backends::ceph::metadata::Record;
use crate::backends::ceph::moves::Move;
use crate::backends::ceph::names::{ImageName, SnapshotName};
use crate::backends::ceph::unfinished::Unfinished;
use crate::backends::ceph::view::{self, Outline};
use crate::model::{Error, Key, Result};
use crate::support::cache::Age;

#[derive(Clone, PartialEq, Eq, Display)]
pub enum Origin {
    Snapshot(SnapshotName),
    /// Whichever snapshot of it is the newest when the clone is made.
    Newest(ImageName),
}

impl Origin {
    pub fn parse(text: &str) -> Result<Self> {
        match text.contains('@') {
            true => SnapshotName::parse("clone_of", text).map(Self::Snapshot),
            false => ImageName::parse("clone_of", text).map(Self::Newest),
        }
    }

    pub fn image(&self) -> &ImageName {
        match self {
            Self::Snapshot(SnapshotName { image, .. }) | Self::Newest(image) => image,
        }
    }

    /// What has to be applied before a clone is made.
    pub fn keys(&self) -> [Key; 2] {
        match self {
            Self::Snapshot(name) => [name.key(), name.image.key()],
            Self::Newest(image) => [image.policy_key(), image.key()],
        }
    }

    /// Whether a clone of that snapshot is as declared. A newer snapshot makes no clone outdated.
    pub fn admits(&self, parent: &SnapshotName) -> bool {
        match self {
            Self::Snapshot(name) => name == parent,
            Self::Newest(image) => *image == parent.image,
        }
    }

    /// As [`admits`](Self::admits), for a snapshot whose image may have been moved since it had that name.
    pub async fn admits_moved(&self, context: &Context<'_>, parent: &SnapshotName) -> Result<bool> {
        let image = self.image();
        if !self.admits(&image.snapshot(&parent.name)) {
            return Ok(false);
        }
        let moves = Move::chain_from(context, &parent.image, Age::Any).await?;
        let names = Vec::from_iter(moves.into_iter().map(|it| it.to).chain([parent.image.clone()]));
        if names.contains(image) {
            return Ok(true);
        }
        // No note tells of a move that noop has only planned, or of one whose old name has a new image.
        let former = match context.ledger.simulated(&image.key()) {
            Some(effect) => effect.projection::<Outline>().and_then(|it| it.moved_from.clone()),
            None => None,
        };
        if former.is_some_and(|it| names.contains(&it)) {
            return Ok(true);
        }
        let Some(live) = live::find(context.client, image).await? else { return Ok(false) };
        let record = Record::read_by_id(context.client, &image.place, &live.id).await?;
        Ok(record.moved_from.is_some_and(|it| names.contains(&it)))
    }

    /// The snapshot to clone now.
    pub async fn find(&self, context: &Context<'_>) -> Result<Snapshot> {
        let image = self.image();
        let (outline, mut rollback) = (view::image(context, image).await?, None);
        if let Self::Newest(_) = self {
            Unfinished::refuse(context, image, Age::Recent).await?;
            if let Some(Outline { id: Some(id), name, moved_from, .. }) = &outline {
                let place = &moved_from.as_ref().unwrap_or(name).place;
                rollback = Record::read_by_id(context.client, place, id).await?.rollback;
            }
        }
        let snapshot = self.pick(view::snapshots(context, image).await?, rollback)?;
        match outline.is_some_and(|image| image.has_layering) {
            true => Ok(snapshot),
            false => Err(Error::refused(format!(
                "the image {image} lacks the feature layering, so it can't be cloned"
            ))),
        }
    }

    /// Ceph lists snapshots oldest first. One that noop has only planned has the ID 0.
    fn pick(&self, mut all: Vec<Snapshot>, rollback: Option<u64>) -> Result<Snapshot> {
        let is_outdated = |it: &Snapshot| {
            (1..=rollback.unwrap_or(0)).contains(&it.id) || Automatic::is_by_rollback(&it.name.name)
        };
        match self {
            Self::Snapshot(name) => all.into_iter().find(|it| it.name == *name).ok_or_else(|| {
                Error::refused(format!("the snapshot {name} doesn't exist"))
                    .hint("Declare it as a ceph_rbd_snapshot, or check its name")
            }),
            Self::Newest(image) => match all.pop() {
                None => Err(Error::refused(format!("there is no snapshot of {image} to clone"))
                    .hint("Give that image a ceph_rbd_snapshot_policy, or check its name")),
                Some(newest) if is_outdated(&newest) => Err(Error::refused(format!(
                    "{image} has had no snapshot since its rollback, so a clone could get the data that was given up"
                ))
                .hint("Take a snapshot, wait for the policy's next, or name one in clone_of")),
                Some(newest) => Ok(newest),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn the_newest_snapshot_is_never_one_from_before_a_rollback() {
        let [auto, undo] =
            [Automatic::Scheduled, Automatic::Undo].map(|it| it.name(Timestamp::UNIX_EPOCH));
        let (auto, undo, named_undo) = (&*auto, &*undo, format!("p/db@{undo}"));
        for (clone_of, taken, expected) in [
            ("p/db", &["monday", auto][..], Ok(auto)),
            ("p/db", &[], Err("there is no snapshot")),
            ("p/db", &["monday", "tuesday", undo], Err("since its rollback")),
            (
                "p/db",
                &[undo, "mine", "tautline-partial-20270102T030405Z"],
                Err("since its rollback"),
            ),
            ("p/db", &["monday", undo, auto], Ok(auto)),
            ("p/db", &["monday", undo, "mine"], Ok("mine")),
            ("p/db@monday", &["monday", "tuesday", undo], Ok("monday")),
            (&named_undo, &["monday", undo], Ok(undo)),
            ("p/db@typo", &["monday"], Err("doesn't exist")),
        ] {
            let origin = Origin::parse(clone_of).unwrap();
            let all = taken.iter().map(|it| Snapshot::new(origin.image().snapshot(it), 0, None));
            let picked = origin.pick(all.collect(), None).map(|it| it.name.name);
            match expected {
                Ok(name) => assert_eq!(picked.unwrap(), name, "{clone_of} {taken:?}"),
                Err(text) => {
                    assert!(picked.unwrap_err().message.contains(text), "{clone_of} {taken:?}");
                }
            }
        }
    }

    #[test]
    fn a_rollback_counts_without_its_snapshot() {
        let origin = Origin::parse("p/db").unwrap();
        for (id, is_picked) in [(4, false), (5, false), (6, true), (0, true)] {
            let newest = Snapshot { id, ..Snapshot::new(origin.image().snapshot("s"), 0, None) };
            assert_eq!(origin.pick(vec![newest], Some(5)).is_ok(), is_picked, "{id}");
        }
    }
}
