//! When a snapshot is due. The times come from the snapshots' names, as a migration resets those that Ceph keeps.

use std::fmt;

use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// A run may come early by a tenth of the period, up to this. It is well under an agent's 30 minutes, or each
/// snapshot would come one run sooner than the last.
const MOST_EARLY: i64 = 10 * MINUTE;
/// A snapshot is overdue once it is late by a period, or by this.
const MOST_LATE: i64 = 2 * HOUR;

/// The time between two snapshots, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(i64);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let days = SpanRelativeTo::days_are_24_hours();
        match text.parse::<Span>().and_then(|span| span.to_duration(days)) {
            Ok(time) if time.as_secs() > 0 && time.subsec_nanos() == 0 => Ok(Self(time.as_secs())),
            _ => Err(format!("{text:?} is not a period, such as 90s, 30m, 6h, 1d or 2w")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(7 * DAY, 'w'), (DAY, 'd'), (HOUR, 'h'), (MINUTE, 'm')];
        let (size, unit) = units.into_iter().find(|it| self.0 % it.0 == 0).unwrap_or((1, 's'));
        write!(formatter, "{}{unit}", self.0 / size)
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl Period {
    /// Whether a snapshot is dated later than two nodes' clocks can explain. One of them is wrong, or was.
    pub fn is_future(self, time: Timestamp, now: Timestamp) -> bool {
        time.as_second() - now.as_second() > self.0 / 2
    }

    /// The latest time that isn't in the future. Counting those would stop all snapshots until they came true.
    pub fn newest(
        self,
        times: impl IntoIterator<Item = Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        times.into_iter().filter(|time| !self.is_future(*time, now)).max()
    }

    /// Snapshots are meant for `start`, and each whole period from it. One that was late doesn't delay the next, and
    /// a run that is a little early doesn't leave a period out.
    pub fn is_due(self, start: Timestamp, newest: Option<Timestamp>, now: Timestamp) -> bool {
        let (Self(period), Some(newest)) = (self, newest.map(Timestamp::as_second)) else {
            return true;
        };
        let lateness = (newest - start.as_second() + period / 2).rem_euclid(period) - period / 2;
        now.as_second() >= newest + period - lateness.max((period / 10).min(MOST_EARLY))
    }

    pub fn is_overdue(self, newest: Option<Timestamp>, now: Timestamp) -> bool {
        newest.is_none_or(|it| now.as_second() - it.as_second() > self.0 + self.0.min(MOST_LATE))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    /// Those of the runs that take a snapshot.
    fn taken(period: i64, runs: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let mut taken: Vec<i64> = Vec::new();
        for run in runs {
            let start = at(*taken.first().unwrap_or(&run));
            if Period(period).is_due(start, taken.last().copied().map(at), at(run)) {
                taken.push(run);
            }
        }
        taken
    }

    #[test]
    fn a_period_is_whole_seconds_and_has_one_spelling() {
        let parse = |text: &str| Period::try_from(text.to_owned()).ok().map(String::from);
        for (text, spelling) in
            [("2s", "2s"), ("90m", "90m"), ("1h30m", "90m"), ("24h", "1d"), ("14 days", "2w")]
        {
            assert_eq!(parse(text).as_deref(), Some(spelling));
        }
        for text in ["", "0s", "-1d", "60", "1.5s", "1M", "1mo", "1y", "daily", "99999999999999d"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_snapshot_is_due_a_little_early_and_overdue_well_after() {
        for (period, age, is_due, is_overdue) in [
            (2, 1, false, false),
            (2, 2, true, false),
            (2, 5, true, true),
            (HOUR, 53 * MINUTE, false, false),
            (HOUR, 54 * MINUTE, true, false),
            (HOUR, 2 * HOUR + 1, true, true),
            (DAY, DAY - 30 * MINUTE, false, false),
            (DAY, DAY - 10 * MINUTE, true, false),
            (DAY, DAY + 2 * HOUR, true, false),
            (DAY, DAY + 2 * HOUR + 1, true, true),
            // Another node's clock is a little ahead.
            (DAY, -HOUR, false, false),
            // A clock has jumped.
            (DAY, -DAY, true, true),
        ] {
            let (period, now) = (Period(period), at(age));
            let newest = period.newest([at(0)], now);
            let found = (period.is_due(at(0), newest, now), period.is_overdue(newest, now));
            assert_eq!(found, (is_due, is_overdue), "{period} {age}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn runs_that_come_once_a_period_each_take_one(
            period in prop::sample::select(vec![30 * MINUTE, HOUR, DAY]),
            offsets in vec(-3 * MINUTE..HOUR, 50),
        ) {
            let runs = offsets.iter().scan(0, |time, offset| {
                *time += period + offset;
                Some(*time)
            });
            prop_assert_eq!(taken(period, runs).len(), offsets.len());
        }

        #[test]
        fn an_agent_that_runs_more_often_keeps_to_the_time_of_day(
            interval in 30 * MINUTE..3 * HOUR,
            delays in vec(0..5 * MINUTE, 97),
        ) {
            let runs = (0..365 * DAY / interval).zip(delays.iter().cycle());
            let taken = taken(DAY, runs.map(|(run, delay)| run * interval + delay));
            prop_assert!(taken.len() >= 365);
            for (day, time) in (0..).zip(&taken) {
                prop_assert!(time - taken[0] - day * DAY <= interval + 5 * MINUTE, "late on day {day}");
            }
        }

        #[test]
        fn an_agent_that_keeps_its_interval_never_creeps_forward(delays in vec(0..5 * MINUTE, 97)) {
            let runs = (0..365 * 48).zip(delays.iter().cycle());
            let taken = taken(DAY, runs.map(|(run, delay)| run * 30 * MINUTE + delay));
            prop_assert_eq!(taken.len(), 365);
            prop_assert!((0..).zip(&taken).all(|(day, time)| time - day * DAY < 5 * MINUTE));
        }

        #[test]
        fn no_runs_take_two_within_half_a_period(period in 1..1000_i64, runs in vec(0..10_000_i64, 200)) {
            for (earlier, later) in taken(period, runs.into_iter().sorted()).into_iter().tuple_windows() {
                prop_assert!(2 * (later - earlier) >= period);
            }
        }
    }
}
