//! The snapshots that policies have taken of one image.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use jiff::Timestamp;

use super::retention::Keep;
use super::schedule::Period;
use crate::backends::ceph::automatic::Automatic;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::Snapshot;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::{pool, view};
use crate::model::{Code, Finding, Result};

#[derive(Clone)]
pub struct Series {
    /// With the times in their names, in the order in which Ceph took them.
    pub snapshots: Vec<(Timestamp, Snapshot)>,
    /// Those that are known to have clones without asking.
    pub parents: BTreeSet<String>,
    /// The time by which it is judged.
    pub now: Timestamp,
    pub read_at: Instant,
}

impl Series {
    pub fn of(all: impl IntoIterator<Item = Snapshot>, read_at: Instant) -> Self {
        let dated = |it: Snapshot| Some((Automatic::Scheduled.time(&it.name.name)?, it));
        let snapshots = all.into_iter().filter_map(dated).collect();
        Self { snapshots, parents: BTreeSet::new(), now: Timestamp::now(), read_at }
    }

    /// A missing image has an empty one.
    pub async fn read(context: &Context<'_>, image: &ImageName) -> Result<Self> {
        let read_at = Instant::now();
        Ok(Self::of(view::snapshots(context, image).await?, read_at))
    }

    /// Those of the images that a listing of their pools shows, where that pays.
    pub async fn listed(context: &Context<'_>, images: &[&ImageName]) -> BTreeMap<ImageName, Self> {
        let surveys = pool::survey_once(context, images).await;
        let entries = surveys.values().flat_map(|it| it.entries.values().flatten());
        let mut parents = BTreeMap::<_, BTreeSet<_>>::new();
        for parent in entries.filter_map(|it| it.parent.as_ref()) {
            parents.entry(&parent.image).or_default().insert(parent.name.clone());
        }
        let listed = images.iter().filter_map(|&image| {
            let survey = surveys.get(&image.place)?;
            let snapshots =
                survey.entries.get(&image.name)?.iter().filter_map(|it| it.snapshot_of(image));
            let parents = parents.get(image).cloned().unwrap_or_default();
            Some((image.clone(), Self { parents, ..Self::of(snapshots, survey.read_at) }))
        });
        listed.collect()
    }

    fn times(&self) -> impl Iterator<Item = Timestamp> {
        self.snapshots.iter().map(|(time, _)| *time)
    }

    pub fn newest(&self, every: Period) -> Option<Timestamp> {
        every.newest(self.times(), self.now)
    }

    pub fn future(&self, every: Period) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.iter().filter(move |it| every.is_future(it.0, self.now)).map(|it| &it.1)
    }

    /// Those that `keep` gives up. What is dated in the future neither goes nor takes another's
    /// place, since the wrong clock may be this one. The one that was taken last stays, whatever its date.
    pub fn surplus(&self, every: Period, keep: Keep) -> Vec<&Snapshot> {
        let past = self.times().filter(|time| !every.is_future(*time, self.now)).collect();
        let kept = keep.select(&past);
        let earlier = self.snapshots.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let surplus =
            earlier.iter().filter(|(time, _)| past.contains(time) && !kept.contains(time));
        surplus.map(|(_, snapshot)| snapshot).collect()
    }

    pub fn overdue(&self, image: &ImageName, every: Period) -> Option<Finding> {
        let newest = self.newest(every);
        let state = match newest {
            Some(time) => format!("the newest is of {time}"),
            None if self.snapshots.is_empty() => "there is none".into(),
            None => "all are dated in the future".into(),
        };
        let message = format!("its policy takes a snapshot every {every}, but {state}");
        let hint = "See why its policy isn't applied, and check the clocks. If the policy is no longer wanted, declare it absent";
        let finding =
            || Finding::new(Code::SnapshotOverdue, format!("image {image}"), message, hint);
        every.is_overdue(newest, self.now).then(finding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backends::ceph::names::Place;

    #[test]
    fn a_wrong_clock_costs_no_more_than_a_right_one() {
        let day = |number: i64| Timestamp::from_second((20_000 + number) * 86_400).unwrap();
        let name = |number: &i64| Automatic::Scheduled.name(day(*number));
        let (image, every) = (Place::new("p", "").image("db"), "1d".to_owned().try_into().unwrap());
        for (case, taken, today, surplus) in [
            ("an ordinary day", &[1, 2, 3, 4][..], 4, &[1][..]),
            ("after an outage", &[1, 2, 3, 40], 40, &[1]),
            ("a clock that is ahead", &[1, 2, 3, 900], 900, &[1]),
            ("once it is right again", &[2, 3, 900, 901, 902, 4], 4, &[]),
            ("a clock that is behind", &[1, 2, 3, -900], -900, &[]),
            ("before the next is due", &[1, 2, 3, -900], 3, &[]),
            ("and after it", &[1, 2, 3, -900, 4], 4, &[1, -900]),
        ] {
            let others = ["mine".into(), Automatic::Undo.name(day(0))];
            let names = others.into_iter().chain(taken.iter().map(name));
            let all = names.map(|name| Snapshot::new(image.snapshot(&name), 0, None));
            let series = Series { now: day(today), ..Series::of(all, Instant::now()) };
            let found = series.surplus(every, Keep::Count(3));
            let found = Vec::from_iter(found.iter().map(|it| it.name.name.clone()));
            assert_eq!(found, Vec::from_iter(surplus.iter().map(name)), "{case}");
        }
    }
}
