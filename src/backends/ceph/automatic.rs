//! The names of the snapshots that Tautline takes unasked. They hold the time in UTC, so they sort by it.

use derive_more::Display;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const TIME: &str = "%Y%m%dT%H%M%SZ";

/// Why a snapshot was taken. It prints as the start of its name, which is stored on users' clusters and so must
/// never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum Automatic {
    /// By a `ceph_rbd_snapshot_policy`.
    #[display("tautline-auto-")]
    Scheduled,
    /// By a rollback, of what it was about to overwrite.
    #[display("tautline-undo-")]
    Undo,
    /// By a rollback that found the image half written.
    #[display("tautline-partial-")]
    Partial,
}

impl Automatic {
    /// The name of one that is taken at that time. Fractions of a second are dropped.
    pub fn name(self, time: Timestamp) -> String {
        format!("{self}{}", time.strftime(TIME))
    }

    /// The time in a name of this kind. A name that only looks like one is someone else's.
    pub fn time(self, name: &str) -> Option<Timestamp> {
        let civil = DateTime::strptime(TIME, name.strip_prefix(&self.to_string())?).ok()?;
        Offset::UTC.to_timestamp(civil).ok().filter(|time| self.name(*time) == name)
    }

    /// The kind of a snapshot, unless a person has named it.
    pub fn of(name: &str) -> Option<Self> {
        [Self::Scheduled, Self::Undo, Self::Partial]
            .into_iter()
            .find(|kind| kind.time(name).is_some())
    }

    /// Whether a rollback has taken the snapshot of that name.
    pub fn is_by_rollback(name: &str) -> bool {
        matches!(Self::of(name), Some(Self::Undo | Self::Partial))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn knows_only_its_own_names() {
        for (name, kind) in [
            ("tautline-auto-20270102T030405Z", Some(Automatic::Scheduled)),
            ("tautline-undo-20270102T030405Z", Some(Automatic::Undo)),
            ("tautline-partial-20270102T030405Z", Some(Automatic::Partial)),
            ("tautline-auto-20270102T030405Z-keep", None),
            ("tautline-auto-20270102T030405", None),
            ("tautline-auto-20270230T030405Z", None),
            ("tautline-auto-20270102T030460Z", None),
            ("tautline-auto-2027012T030405Z", None),
            ("tautline-auto-", None),
            ("my-tautline-auto-20270102T030405Z", None),
        ] {
            assert_eq!(Automatic::of(name), kind, "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_hold_their_time_and_sort_by_it(seconds in [0..200_000_000_000_i64, 0..200_000_000_000_i64]) {
            let times = seconds.map(|it| Timestamp::from_second(it).unwrap());
            let [one, other] = times.map(|time| Automatic::Scheduled.name(time));
            prop_assert_eq!(Automatic::Scheduled.time(&one), Some(times[0]));
            prop_assert_eq!(one.cmp(&other), times[0].cmp(&times[1]));
        }
    }
}
