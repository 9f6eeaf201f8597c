//! The engine's promises, checked on random servers, manifests and faults. No socket or clock is used.
//!
//! `TAUTLINE_TEST_SEED` sets the first seed, and `TAUTLINE_TEST_CASES` how many follow it.

mod bundle;
mod case;
mod disk;
mod server;

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::ops::Range;

use serde_json::json;

use self::case::{Case, Trace, says, subject};
use self::server::{Disk, KEY};
use super::{Declaration, Mode, Outcome, Report};
use crate::model::ErrorKind;

/// The error describes a broken promise.
type Checked = Result<(), String>;

macro_rules! promise {
    ($holds:expr, $($breach:tt)+) => {
        if !$holds {
            return Err(format!($($breach)+));
        }
    };
}

// It needs the macro above.
mod history;

fn seeds(first: u64, count: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = setting("TAUTLINE_TEST_SEED").unwrap_or(first);
    first..first.saturating_add(setting("TAUTLINE_TEST_CASES").unwrap_or(count))
}

/// Checks seeded cases, and that between them they reach every outcome.
async fn for_each_case(first: u64, check: impl AsyncFn(&Case, &mut Vec<Trace>) -> Checked) {
    const CASES: u64 = 5_000;
    let seeds = seeds(first, CASES);
    let (first, count, mut seen) = (seeds.start, seeds.end - seeds.start, BTreeMap::new());
    for seed in seeds {
        let (case, mut traces) = (Case::new(seed), Vec::new());
        if let Err(breach) = check(&case, &mut traces).await {
            panic!("TAUTLINE_TEST_SEED={seed}: {breach}\n{}", story(&case, &traces));
        }
        for report in traces.iter().flat_map(|trace| &trace.reports) {
            *seen.entry(report.outcome).or_insert(0) += 1;
        }
    }
    // The test harness would hide what `println!` writes.
    writeln!(std::io::stderr(), "{count} cases from TAUTLINE_TEST_SEED={first}: {seen:?}").unwrap();
    assert!(count < CASES || seen.len() == 7);
}

fn story(case: &Case, traces: &[Trace]) -> String {
    let mut lines: Vec<_> = case.manifest.iter().map(|it| format!("{it:?}")).collect();
    for trace @ Trace { before, writes, .. } in traces {
        lines.push("A run:".into());
        lines.extend(before.values().map(|disk| format!("  {disk:?}")));
        lines.extend(trace.all_reports().map(|report| format!("  {}", json!(report))));
        lines.extend(writes.iter().map(|write| format!("  {} {}", write.method, write.name)));
    }
    lines.join("\n")
}

#[tokio::test(start_paused = true)]
async fn noop_is_the_real_plan_and_a_second_run_writes_nothing() {
    for_each_case(1, async |case, traces| {
        for mode in [Mode::Noop, Mode::Apply, Mode::Apply] {
            traces.push(case.run(mode, 0).await);
        }
        let [noop, first, second] = &traces[..] else { unreachable!() };
        check_noop(noop, first)?;
        check_run(case, first)?;
        check_second_run(first, second)
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_fault_loses_data_or_falsifies_the_report() {
    for_each_case(1_000_000, async |case, traces| {
        for fault_interval in [3 + case.manifest.len() as u8 % 3 * 3, 0, 0] {
            traces.push(case.run(Mode::Apply, fault_interval).await);
        }
        traces.iter().try_for_each(|trace| check_run(case, trace))?;
        check_second_run(&traces[1], &traces[2])
    })
    .await;
}

fn check_noop(noop: &Trace, real: &Trace) -> Checked {
    promise!(noop.writes.is_empty(), "noop wrote");
    let kind = |it: &Report| it.error.as_ref().map(|error| error.kind);
    let gist = |it: &Report| json!([it.title, it.outcome, it.changes, it.steps, kind(it)]);
    let gists = |trace: &Trace| Vec::from_iter(trace.all_reports().map(gist));
    let (planned, made) = (gists(noop), gists(real));
    let difference = planned.iter().zip(&made).find(|(planned, made)| planned != made);
    promise!(planned == made, "noop and the run differ: {difference:?}");
    Ok(())
}

/// A second run may write only if a resource that failed in the first now succeeds.
fn check_second_run(first: &Trace, second: &Trace) -> Checked {
    let has_failed = |report: &Report| report.outcome.is_failure();
    let mut pairs = first.reports.iter().zip(&second.reports);
    let is_unblocked = pairs.any(|(was, is)| has_failed(was) && !has_failed(is));
    promise!(second.writes.is_empty() || is_unblocked, "a second run wrote");
    Ok(())
}

fn check_run(case: &Case, trace: &Trace) -> Checked {
    check_data(case, trace)?;
    case.manifest.iter().zip(&trace.reports).try_for_each(|(declaration, report)| {
        check_report(case, trace, declaration, report)
            .map_err(|breach| format!("{}: {breach}", report.title))
    })
}

fn check_data(case: &Case, trace: &Trace) -> Checked {
    let declaring =
        |name: &str| Vec::from_iter(case.manifest.iter().filter(|it| subject(it) == name));
    for write in &trace.writes {
        let authors = declaring(&write.name);
        promise!(authors.iter().any(|it| !says(it, "noop", true)), "{} was written", write.name);
        let is_forced = authors.iter().any(|it| says(it, "force", true));
        let is_purge = authors.iter().all(|it| it.purge);
        for Disk { name, has_data, is_ours, .. } in &write.destroyed {
            promise!(write.method != "POST", "{name} was created twice");
            let consents = |it: &&Declaration| {
                says(it, "ensure", "absent")
                    && !says(it, "noop", true)
                    && (!it.purge || (*is_ours && says(it, "force", true)))
            };
            let is_named = declaring(name).iter().any(consents);
            promise!(is_forced || is_named || !has_data, "the data of {name} went without force");
            let is_taken_along = *name != write.name;
            let may_go = *is_ours || !is_purge || is_named || (is_forced && is_taken_along);
            promise!(may_go, "purge took {name}");
            let mut keepers = declaring(name);
            keepers.retain(|it| !says(it, "ensure", "absent"));
            let is_replaced = !is_taken_along && keepers.iter().any(|it| says(it, "replace", true));
            promise!(keepers.is_empty() || is_replaced, "{name} went, though declared present");
        }
    }
    let mut images = HashSet::new();
    let shared =
        trace.after.values().find(|disk| disk.image.as_ref().is_some_and(|it| !images.insert(it)));
    promise!(shared.is_none(), "{shared:?} shares its image");
    Ok(())
}

fn check_report(case: &Case, trace: &Trace, declaration: &Declaration, report: &Report) -> Checked {
    promise!(!serde_json::to_string(report).unwrap().contains(KEY), "it shows the key");
    let name = subject(declaration);
    let (before, after) = (trace.before.get(name), trace.after.get(name));
    let was_written = trace.writes.iter().any(|write| write.name == name);
    // If two declarations mean one disk, it is enough that either reports the write.
    let mut others = case.manifest.iter().zip(&trace.reports);
    let is_anothers = others.any(|(other, theirs)| {
        other.title != declaration.title && subject(other) == name && owns_up(theirs)
    });
    promise!(!was_written || owns_up(report) || is_anothers, "it hides a write");
    // If a deletion got no reply and another one cascaded to the disk, nobody can tell which removed it.
    if !report.noop && report.outcome == Outcome::Deleted && before.is_some() && after.is_none() {
        promise!(says(declaration, "ensure", "absent"), "it is not as declared");
        return Ok(());
    }
    promise!(was_written || !report.has_changed(), "it claims a write");
    if report.noop || report.outcome.is_failure() {
        return Ok(());
    }
    let is_as_declared = match after {
        _ if declaration.purge && report.outcome == Outcome::Unchanged => true,
        None => says(declaration, "ensure", "absent"),
        Some(disk) => {
            let live = json!(disk);
            let agrees = |name| declaration.attributes.get(name).is_none_or(|it| *it == live[name]);
            !says(declaration, "ensure", "absent")
                && ["size", "format", "image"].into_iter().all(agrees)
        }
    };
    promise!(is_as_declared, "it is not as declared");
    let happened = match (before, after) {
        _ if !was_written || is_anothers => Outcome::Unchanged,
        (None, _) => Outcome::Created,
        (_, None) => Outcome::Deleted,
        (Some(old), Some(new)) if old.uid == new.uid => Outcome::Updated,
        _ => Outcome::Replaced,
    };
    promise!(report.outcome == happened, "it was {happened:?}");
    Ok(())
}

/// Whether a report says that something was, or may have been, written.
fn owns_up(report: &Report) -> bool {
    let kind = report.error.as_ref().map(|error| error.kind);
    report.has_changed() || matches!(kind, Some(ErrorKind::Uncertain | ErrorKind::Unverified))
}
