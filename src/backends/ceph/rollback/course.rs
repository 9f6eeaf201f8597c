//! What a rollback has to do, and how that is told.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::history::History;
use crate::backends::ceph::automatic::Automatic;
use crate::backends::ceph::names::{ImageName, SnapshotName};
use crate::backends::ceph::unfinished::{Mark, Unfinished};
use crate::model::{Error, Result, did_you_mean};
use crate::support::quantity::Size;

#[derive(Debug)]
pub struct Course {
    /// It lacks the ID of the snapshot to take, until that is [taken](Self::taken).
    pub record: Unfinished,
    /// The snapshot to take first. `None` if an earlier attempt has written all the data.
    pub to_take: Option<String>,
    pub is_source_partial: bool,
    undo: Option<String>,
    is_resumed: bool,
}

/// What a rollback does, or has done.
#[derive(Serialize)]
pub struct Outline {
    /// The snapshot of what the image held before, unless someone has removed it.
    pub undo: Option<String>,
    pub size: Size,
    pub steps: Vec<String>,
}

impl Course {
    /// What is left of the rollback whose data is back, if there is one.
    pub fn remaining(history: &History) -> Option<Self> {
        let record = history.unfinished.clone().filter(|it| it.is_written)?;
        let undo = history.name_of(record.undo.id).map(String::from);
        Some(Self { record, to_take: None, is_source_partial: false, undo, is_resumed: true })
    }

    /// `size` is the least that the image may have in the end.
    pub fn of(wanted: &SnapshotName, history: &History, size: u64, now: Timestamp) -> Result<Self> {
        let is_resumed = history.heading_for(&wanted.name).is_some();
        if let Some(course) = Self::remaining(history).filter(|_| is_resumed) {
            return Ok(course);
        }
        let Some(source) = history.find(&wanted.name) else {
            let near =
                did_you_mean(&wanted.name, history.snapshots.iter().map(|it| &*it.name.name));
            return Err(Error::refused(format!("there is no snapshot {wanted}")).hint(
                near.unwrap_or_else(|| "`tautline get ceph_rbd_snapshot` lists them".into()),
            ));
        };
        // What is half written is no state to return to.
        let first = history.half_written().filter(|it| !it.is_untouched).map(|it| &it.undo);
        let kind = if first.is_some() { Automatic::Partial } else { Automatic::Undo };
        // The names have to differ and to sort by age, within one second and after a clock was set back.
        let times = history.snapshots.iter().filter_map(|it| kind.time(&it.name.name));
        let next = times.max().and_then(|it| it.checked_add(SignedDuration::from_secs(1)).ok());
        let fresh = kind.name(next.map_or(now, |next| next.max(now)));
        let record = Unfinished {
            source: Mark { name: wanted.name.clone(), id: source.id },
            undo: first.cloned().unwrap_or_else(|| Mark { name: fresh.clone(), id: 0 }),
            attempt: 0,
            watcher: None,
            written_size: source.size,
            size: size.max(source.size).max(history.unfinished.as_ref().map_or(0, |it| it.size)),
            is_untouched: first.is_none(),
            is_written: false,
            claim: None,
        };
        Ok(Self {
            record,
            is_source_partial: Automatic::of(&wanted.name) == Some(Automatic::Partial)
                || first.is_some_and(|it| source.id > it.id),
            undo: first.map_or(Some(&*fresh), |it| history.name_of(it.id)).map(String::from),
            to_take: Some(fresh),
            is_resumed,
        })
    }

    /// Notes the ID that Ceph has given to the snapshot to take.
    pub fn taken(&mut self, id: u64) {
        self.record.attempt = id;
        if self.to_take == self.undo {
            self.record.undo.id = id;
        }
    }

    pub fn outline(&self, image: &ImageName) -> Outline {
        let Self { record, to_take, undo, is_resumed, .. } = self;
        let (source, size) = (image.snapshot(&record.source.name), Size::of(record.size));
        let state = if to_take.is_none() { ", whose data is back already" } else { "" };
        let mut steps = Vec::from_iter(
            is_resumed.then(|| format!("go on with the rollback to {source}{state}")),
        );
        if let Some(fresh) = to_take {
            let what = if to_take == undo { "" } else { ", of the half-written data" };
            steps.push(format!("take the snapshot {}{what}", image.snapshot(fresh)));
            steps.push(format!("roll the image back to {source}"));
        }
        steps.extend(
            (record.written_size < record.size).then(|| format!("grow the image to {size} again")),
        );
        Outline { undo: undo.clone(), size, steps }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "tautline-undo-19700101T000010Z";
    const NOW: &str = "tautline-undo-19700101T000020Z";
    const OLD_PART: &str = "tautline-partial-19700101T000015Z";
    const PART: &str = "tautline-partial-19700101T000020Z";

    fn course(wanted: &str, earlier: Option<(u64, u64, bool)>, second: i64) -> Result<Course> {
        let history = History::of(&[(2, OLD_PART), (5, "monday"), (8, OLD), (9, "s")], earlier);
        let wanted = ImageName::parse("", "p/db")?.snapshot(wanted);
        Course::of(&wanted, &history, 6, Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn the_undo_snapshot_holds_the_last_whole_data_and_the_image_never_shrinks() {
        for (wanted, earlier, expected) in [
            ("monday", None, (Some(NOW), Some(NOW), 6)),
            ("s", None, (Some(NOW), Some(NOW), 9)),
            ("monday", Some((5, 8, false)), (Some(PART), Some(OLD), 8)),
            (OLD, Some((5, 8, false)), (Some(PART), Some(OLD), 8)),
            ("monday", Some((5, 8, true)), (None, Some(OLD), 8)),
            (OLD, Some((5, 8, true)), (Some(NOW), Some(NOW), 8)),
            // The undo snapshot was removed.
            ("monday", Some((5, 7, false)), (Some(PART), None, 7)),
            ("monday", Some((5, 7, true)), (None, None, 7)),
            // The data that is back is that of an earlier snapshot of this name.
            ("s", Some((4, 8, true)), (Some(NOW), Some(NOW), 9)),
        ] {
            let Course { to_take, undo, record, .. } = course(wanted, earlier, 20).unwrap();
            assert_eq!(
                (to_take.as_deref(), undo.as_deref(), record.size),
                expected,
                "{wanted} {earlier:?}"
            );
        }
    }

    #[test]
    fn a_snapshot_of_half_written_data_is_known_whoever_took_it() {
        for (wanted, earlier, expected) in [
            (OLD_PART, None, true),
            ("s", Some((5, 8, false)), true),
            ("s", Some((5, 8, true)), false),
            (OLD, Some((5, 8, false)), false),
        ] {
            assert_eq!(
                course(wanted, earlier, 20).unwrap().is_source_partial,
                expected,
                "{wanted} {earlier:?}"
            );
        }
    }

    #[test]
    fn what_clients_wrote_after_an_attempt_that_never_barred_them_gets_an_undo_snapshot() {
        let mut history = History::of(&[(5, "monday"), (8, OLD), (9, "s")], Some((5, 8, false)));
        history.unfinished.iter_mut().for_each(|it| it.is_untouched = true);
        for wanted in ["monday", "s"] {
            let wanted = ImageName::parse("", "p/db").unwrap().snapshot(wanted);
            let Course { undo, to_take, record, is_source_partial, .. } =
                Course::of(&wanted, &history, 6, Timestamp::from_second(20).unwrap()).unwrap();
            assert_eq!([undo.as_deref(), to_take.as_deref()], [Some(NOW); 2]);
            assert!(record.is_untouched && !is_source_partial);
        }
        assert!(!course("monday", Some((5, 8, false)), 20).unwrap().record.is_untouched);
    }

    #[test]
    fn a_new_undo_snapshot_sorts_last_whatever_the_clock_says() {
        for second in [3, 10, 11] {
            let undo = course("monday", None, second).unwrap().record.undo;
            assert_eq!(undo.name, "tautline-undo-19700101T000011Z");
        }
    }

    #[test]
    fn a_mistyped_snapshot_gets_a_suggestion() {
        let error = course("mondy", None, 20).unwrap_err().to_string();
        assert_eq!(error, "there is no snapshot p/db@mondy. Did you mean 'monday'?");
    }
}
