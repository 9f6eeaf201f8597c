//! `tautline apply` and `tautline set`.

use std::collections::BTreeMap;
use std::path::Path;

use anstyle::Style;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::args::{ChangeOptions, Format};
use super::output::{self, BOLD, GREEN, Output, RED, YELLOW, printable};
use crate::engine::{Mode, Outcome, Report, Run, Session};
use crate::input::{Inputs, Source};
use crate::resource::{Change, Result};

pub fn read_set(type_name: &str) -> Result<Inputs> {
    Inputs::of_changes(type_name, Source::read(Path::new("-"))?)
}

pub async fn converge(
    session: &Session,
    output: Output,
    mut inputs: Inputs,
    options: ChangeOptions,
) -> Result<u8> {
    output.refuse_puppet()?;
    if inputs.declarations.is_empty() {
        output::warning(&"the input declares no resources");
    }
    let progress = progress_bar(inputs.declarations.len());
    let mode = if options.noop { Mode::Noop } else { Mode::Apply };
    let mut run = Run::new(session, std::mem::take(&mut inputs.declarations));
    let reports = run.converge_all(mode, |index, report| {
        report.error = report.error.take().map(|error| inputs.locate(index, error));
        if report.outcome != Outcome::Unchanged || !report.warnings.is_empty() {
            progress.suspend(|| announce(output, report));
        }
        progress.inc(1);
    });
    let reports = reports.await;
    progress.finish_and_clear();
    output.print(&reports, || summary(&reports, options.noop))?;

    let failed = reports.iter().any(|report| report.outcome.is_failure());
    let changed = reports.iter().any(|report| report.outcome.is_change());
    Ok(if options.detailed_exitcodes {
        4 * u8::from(failed) + 2 * u8::from(changed)
    } else {
        failed.into()
    })
}

/// It draws only on a terminal.
fn progress_bar(resources: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {pos}/{len} resources {wide_bar} {elapsed}");
    let bar = ProgressBar::new(resources as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    if !bar.is_hidden() {
        bar.enable_steady_tick(std::time::Duration::from_millis(200));
    }
    bar
}

/// Shows a resource's result as soon as it is known.
fn announce(output: Output, report: &Report) {
    let reference = format!("{}[{}]", report.type_name, report.title);
    if output.format == Format::Table && report.outcome.is_change() {
        // A closed stdout must not stop a run halfway; the summary reports it.
        let _ = output::styled(&diff(&reference, report));
    }
    report
        .warnings
        .iter()
        .for_each(|warning| output::warning(&format_args!("{reference}: {warning}")));
    report.error.iter().for_each(|error| output::error(&format_args!("{reference}: {error}")));
}

fn diff(reference: &str, report: &Report) -> String {
    let (sign, style): (&str, Style) = match report.outcome {
        Outcome::Created => ("+", GREEN),
        Outcome::Deleted => ("-", RED),
        Outcome::Replaced => ("!", RED),
        _ => ("~", YELLOW),
    };
    let tense = if report.noop { "would be " } else { "" };
    let heading = format!(
        "{style}{sign}{style:#} {BOLD}{}{BOLD:#} {tense}{}\n",
        printable(reference),
        word(report.outcome)
    );
    let existence = matches!(report.outcome, Outcome::Created | Outcome::Deleted);
    let changes =
        report.changes.iter().filter(|change| !(existence && change.path == "ensure")).map(
            |change| {
                let (path, from, to) =
                    (printable(&change.path), Change::show(&change.from), Change::show(&change.to));
                match report.outcome {
                    Outcome::Created => format!("    {path}: {GREEN}{to}{GREEN:#}\n"),
                    _ => format!("    {path}: {RED}{from}{RED:#} -> {GREEN}{to}{GREEN:#}\n"),
                }
            },
        );
    let steps = report
        .steps
        .iter()
        .zip(1..)
        .map(|(step, number)| format!("    step {number}: {}\n", printable(step)));
    std::iter::once(heading).chain(changes).chain(steps).collect()
}

fn summary(reports: &[Report], noop: bool) -> String {
    let mut counts = BTreeMap::<Outcome, usize>::new();
    reports.iter().for_each(|report| *counts.entry(report.outcome).or_default() += 1);
    let counts = counts.into_iter().map(|(outcome, count)| {
        format!(
            "{count} {}{}",
            if noop && outcome.is_change() { "to be " } else { "" },
            word(outcome)
        )
    });
    if reports.is_empty() {
        "no resources\n".into()
    } else {
        counts.collect::<Vec<_>>().join(", ") + "\n"
    }
}

fn word(outcome: Outcome) -> String {
    json!(outcome).as_str().unwrap_or_default().into()
}
