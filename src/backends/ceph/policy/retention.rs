//! Which snapshots a policy keeps. The rules count snapshots and never ask for the time, so neither an outage nor a
//! wrong clock makes any expire.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Keep {
    Count(#[schemars(range(min = 1))] u32),
    Rules(Rules),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hourly: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    daily: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weekly: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    monthly: Option<u32>,
}

/// For each rule, a format that prints the same for all times of one second, hour, day, week or month.
const BUCKETS: [&str; 5] = ["%s", "%F %H", "%F", "%G %V", "%Y %m"];

impl Keep {
    fn counts(self) -> [Option<u32>; 5] {
        match self {
            Self::Count(last) => [Some(last), None, None, None, None],
            Self::Rules(it) => [it.last, it.hourly, it.daily, it.weekly, it.monthly],
        }
    }

    /// In its shortest spelling, so that equal rules compare equal. `None` if it would keep nothing.
    pub fn normalized(self) -> Option<Self> {
        match self.counts().map(|count| count.filter(|it| *it > 0)) {
            [last, None, None, None, None] => last.map(Self::Count),
            [last, hourly, daily, weekly, monthly] => {
                Some(Self::Rules(Rules { last, hourly, daily, weekly, monthly }))
            }
        }
    }

    /// Those of `times` that any rule keeps. A rule keeps the newest of each of its latest buckets that have one.
    pub fn select(self, times: &BTreeSet<Timestamp>) -> BTreeSet<Timestamp> {
        let rules = self.counts().into_iter().zip(BUCKETS);
        let kept = rules.flat_map(|(count, bucket)| {
            let newest = times.iter().rev().unique_by(move |it| it.strftime(bucket).to_string());
            newest.zip(0..count.unwrap_or(0)).map(|(time, _)| *time)
        });
        kept.collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn keep(rules: Value) -> Keep {
        serde_json::from_value(rules).unwrap()
    }

    fn of([last, hourly, daily, weekly, monthly]: [u32; 5]) -> Keep {
        keep(
            json!({ "last": last, "hourly": hourly, "daily": daily, "weekly": weekly, "monthly": monthly }),
        )
    }

    fn counts() -> impl Strategy<Value = [u32; 5]> {
        prop::array::uniform5(prop_oneof![Just(0), 1..8_u32]).prop_filter("", |it| *it != [0; 5])
    }

    /// Some within hours, and some within years.
    fn history() -> impl Strategy<Value = BTreeSet<Timestamp>> {
        let age = prop_oneof![0..20_000_i64, 0..2_000_000_i64, 0..80_000_000_i64];
        btree_set(age.prop_map(|it| Timestamp::from_second(1_800_000_000 - it).unwrap()), 1..60)
    }

    #[test]
    fn keeps_what_the_manual_says() {
        let first: Timestamp = "2027-01-01T02:00:00Z".parse().unwrap();
        let nights = first.series(24.hours()).take(31 + 28 + 17).collect();
        let kept = keep(json!({ "daily": 3, "weekly": 3, "monthly": 3 })).select(&nights);
        let days = Vec::from_iter(kept.iter().rev().map(|it| it.strftime("%a %-d %B").to_string()));
        let manual = std::fs::read_to_string("docs/snapshots.md").unwrap();
        let rows = manual.lines().filter(|line| line.contains('✓'));
        assert_eq!(Vec::from_iter(rows.filter_map(|it| it.split('|').nth(1)).map(str::trim)), days);
    }

    #[test]
    fn a_week_runs_from_monday_and_across_the_new_year() {
        let days = ["2026-12-27", "2026-12-28", "2027-01-03", "2027-01-04"];
        let times = days.map(|day| format!("{day}T00:00:00Z").parse().unwrap());
        let kept = keep(json!({ "weekly": 9 })).select(&times.into());
        assert_eq!(kept, [times[0], times[2], times[3]].into());
    }

    #[test]
    fn equal_rules_have_one_spelling_and_none_keeps_nothing() {
        for (rules, spelling) in [
            (json!({ "last": 3, "daily": 0 }), json!(3)),
            (json!({ "last": 0, "daily": 7 }), json!({ "daily": 7 })),
            (json!({ "daily": 0 }), Value::Null),
            (json!({}), Value::Null),
            (json!(0), Value::Null),
        ] {
            assert_eq!(json!(keep(rules).normalized()), spelling);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn keeps_the_newest_and_no_more_than_the_rules_add_up_to(counts in counts(), times in history()) {
            let kept = of(counts).select(&times);
            prop_assert_eq!(kept.last(), times.last());
            prop_assert!(kept.is_subset(&times) && kept.len() <= counts.iter().sum::<u32>() as usize);
        }

        #[test]
        fn each_rule_fills_its_count_if_it_can(counts in counts(), times in history()) {
            let kept = of(counts).select(&times);
            for (count, format) in counts.into_iter().zip(BUCKETS) {
                let buckets = |all: &BTreeSet<Timestamp>| {
                    let names = all.iter().rev().map(|it| it.strftime(format).to_string());
                    Vec::from_iter(names.dedup().take(count as usize))
                };
                prop_assert_eq!(buckets(&kept), buckets(&times));
            }
        }

        #[test]
        fn thinning_at_every_run_ends_as_thinning_once_does(counts in counts(), times in history()) {
            let stepwise = times.iter().fold(BTreeSet::new(), |mut kept, time| {
                kept.insert(*time);
                of(counts).select(&kept)
            });
            prop_assert_eq!(stepwise, of(counts).select(&times));
        }

        #[test]
        fn a_run_that_was_killed_leaves_the_same_to_keep(counts in counts(), times in history(), done in 0..60_usize) {
            let kept = of(counts).select(&times);
            let left = times.difference(&kept).skip(done).chain(&kept).copied().collect();
            prop_assert_eq!(of(counts).select(&left), kept);
        }

        #[test]
        fn a_higher_count_never_keeps_less(counts in counts(), times in history(), rule in 0..5_usize) {
            let mut higher = counts;
            higher[rule] += 1;
            prop_assert!(of(counts).select(&times).is_subset(&of(higher).select(&times)));
        }

        #[test]
        fn a_snapshot_after_any_outage_displaces_one_for_each_rule_at_most(
            counts in counts(),
            times in history(),
            outage in 1..3_000_000_000_i64,
        ) {
            let mut before = of(counts).select(&times);
            before.insert(*times.last().unwrap() + outage.seconds());
            let lost = before.len() - of(counts).select(&before).len();
            prop_assert!(lost <= counts.iter().filter(|it| **it > 0).count());
        }
    }
}
