//! `tautline apply` and `tautline set`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

use anstyle::Style;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::args::{ChangeOptions, Format};
use super::output::{self, BOLD, GREEN, Output, RED, YELLOW, printable};
use crate::declarations::Inputs;
use crate::engine::{Mode, Outcome, Registry, Report, Run, Session};
use crate::input::Source;
use crate::resource::{Change, Result, lock};

pub fn read_set(registry: &Registry, type_name: &str) -> Result<Inputs> {
    Inputs::of_changes(registry, type_name, Source::read(Path::new("-"))?)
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
    let shown = Mutex::new(HashSet::new());
    let warn = |reference: &str, warning: &str| {
        if lock(&shown).insert(warning.to_owned()) {
            progress.suspend(|| output::warning(&format_args!("{reference}: {warning}")));
        }
    };
    let mut run = Run::new(session, std::mem::take(&mut inputs.declarations)).alerting(&warn);
    let reports = run.converge_all(mode, |index, report| {
        report.error = report.error.take().map(|error| inputs.locate(index, error));
        let reference = format!("{}[{}]", report.type_name, report.title);
        report.warnings.iter().for_each(|warning| warn(&reference, warning));
        if report.outcome != Outcome::Unchanged {
            progress.suspend(|| announce(output, &reference, report));
        }
        progress.inc(1);
    });
    let reports = reports.await;
    progress.finish_and_clear();
    output.print(&reports, || summary(&reports))?;

    let failed = reports.iter().any(|report| report.outcome.is_failure());
    let changed = reports.iter().any(Report::has_changed);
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
fn announce(output: Output, reference: &str, report: &Report) {
    if output.format == Format::Table && !report.changes.is_empty() {
        // A closed stdout must not stop a run halfway; the summary reports it.
        let _ = output::styled(&diff(reference, report));
    }
    report.error.iter().for_each(|error| output::error(&format_args!("{reference}: {error}")));
}

fn diff(reference: &str, report: &Report) -> String {
    let (sign, style): (&str, Style) = match report.outcome {
        Outcome::Created => ("+", GREEN),
        Outcome::Deleted => ("-", RED),
        Outcome::Replaced => ("!", RED),
        _ => ("~", YELLOW),
    };
    let tense = match report.outcome {
        Outcome::Failed => "changed, then ",
        _ if report.noop => "would be ",
        _ => "",
    };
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

fn summary(reports: &[Report]) -> String {
    let mut counts = BTreeMap::<(Outcome, bool), usize>::new();
    for Report { outcome, noop, .. } in reports {
        *counts.entry((*outcome, *noop && outcome.is_change())).or_default() += 1;
    }
    let counts = counts.into_iter().map(|((outcome, pending), count)| {
        format!("{count} {}{}", if pending { "to be " } else { "" }, word(outcome))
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
