//! `tautline apply`, `delete` and `set`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

use anstyle::Style;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use serde_json::json;

use super::args::{ChangeOptions, Format};
use super::output::{self, BOLD, GREEN, Output, RED, YELLOW, printable};
use crate::documents::bundle;
use crate::documents::declarations::Inputs;
use crate::engine::{Mode, Outcome, Registry, Report, Run, Session, Watcher};
use crate::model::{Change, Result, lock};
use crate::support::input::Source;
use crate::support::readable;
use crate::support::wait::Waits;

/// How many changes are shown under one attribute.
const SHOWN_CHANGES: usize = 25;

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
    inputs.warnings.iter().for_each(|warning| output::warning(warning));
    if inputs.declarations.is_empty() {
        output::warning(&"the input declares no resources");
    }
    let mode = if options.noop { Mode::Noop } else { Mode::Apply };
    let display =
        Display { output, progress: progress_bar(session.waits.clone()), warned: Mutex::default() };
    let removes_bundle = matches!(&inputs.declarations[..], [it] if it.type_name == bundle::TYPE && it.attributes.get("ensure").is_some_and(|it| it == "absent"));
    let mut run = Run::new(session, std::mem::take(&mut inputs.declarations)).watched_by(&display);
    run.prepare().await;
    display.progress.set_length(run.size() as u64);
    let reports = run.converge_all(mode, |index, report| {
        report.error = report.error.take().map(|error| inputs.locate(index, error));
        display.finished(report);
    });
    let reports = reports.await;
    // The process is about to end, and freeing each resource would take a twentieth of a quiet run.
    std::mem::forget(run);
    display.progress.finish_and_clear();
    if removes_bundle && reports.iter().all(|it| it.outcome == Outcome::Unchanged) {
        output::warning(
            &"there is no such bundle. If you expected one, check its owner and its target",
        );
    }
    output.print(&reports, || summary(&reports))?;

    let failed = reports.iter().any(|report| report.outcome.is_failure());
    let changed = reports.iter().any(Report::has_changed);
    Ok(if options.detailed_exitcodes {
        4 * u8::from(failed) + 2 * u8::from(changed)
    } else {
        failed.into()
    })
}

/// Shows each result as soon as it is known.
struct Display {
    output: Output,
    progress: ProgressBar,
    warned: Mutex<HashSet<String>>,
}

impl Watcher for Display {
    fn warn(&self, reference: &str, warning: &str) {
        if lock(&self.warned).insert(warning.to_owned()) {
            self.progress.suspend(|| output::warning(&format_args!("{reference}: {warning}")));
        }
    }

    fn finished(&self, report: &Report) {
        let reference = report.reference();
        report.warnings.iter().for_each(|warning| self.warn(&reference, warning));
        if self.output.format == Format::Table && !report.changes.is_empty() {
            // A closed stdout must not stop a run halfway; the summary reports it.
            let _ = self.progress.suspend(|| output::styled(&diff(&reference, report)));
        }
        if let Some(error) = &report.error {
            self.progress.suspend(|| output::error(&format_args!("{reference}: {error}")));
        }
        self.progress.inc(1);
    }
}

/// The bar is drawn only on a terminal.
fn progress_bar(waits: Waits) -> ProgressBar {
    let waiting = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
        let all = waits.all();
        if let Some((reference, reason)) = all.first_key_value() {
            let others =
                if all.len() > 1 { format!(" and {} more", all.len() - 1) } else { String::new() };
            let _ = write!(
                line,
                "\n  waiting for {}{others}: {}",
                printable(reference),
                printable(&Change::cut(reason, 150))
            );
        }
    };
    let style =
        ProgressStyle::with_template("{spinner} {pos}/{len} resources {bar:30} {elapsed}{waiting}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("waiting", waiting);
    let bar = ProgressBar::no_length().with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(std::time::Duration::from_millis(200));
    }
    bar
}

fn diff(reference: &str, report: &Report) -> String {
    let (sign, style): (&str, Style) = match report.outcome {
        Outcome::Created => ("+", GREEN),
        Outcome::Deleted => ("-", RED),
        Outcome::Replaced => ("!", RED),
        _ => ("~", YELLOW),
    };
    let tense = match report.outcome {
        Outcome::Failed if report.noop => "would be changed, but ",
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
    let (changes, omitted) = readable::condense(&report.changes, SHOWN_CHANGES);
    let changes =
        changes.iter().filter(|change| !(existence && change.path == "ensure")).map(|change| {
            let path = printable(&change.path);
            let [from, to] = [&change.from, &change.to].map(|side| printable(&Change::show(side)));
            match report.outcome {
                Outcome::Created => format!("    {path}: {GREEN}{to}{GREEN:#}\n"),
                _ => format!("    {path}: {RED}{from}{RED:#} -> {GREEN}{to}{GREEN:#}\n"),
            }
        });
    let changes = changes
        .chain((omitted > 0).then(|| format!("    and {omitted} more; --output json has all\n")));
    let steps = report
        .steps
        .iter()
        .zip(1..)
        .map(|(step, number)| format!("    step {number}: {}\n", printable(step)));
    std::iter::once(heading).chain(changes).chain(steps).collect()
}

fn summary(reports: &[Report]) -> String {
    let mut counts = BTreeMap::<(Outcome, bool), usize>::new();
    // A bundle's outcome repeats those of its members.
    let has_members =
        |it: &Report| reports.iter().any(|member| member.bundle.as_ref() == Some(&it.title));
    let is_repeat =
        |it: &Report| it.type_name == bundle::TYPE && it.changes.is_empty() && has_members(it);
    for Report { outcome, noop, .. } in reports.iter().filter(|it| !is_repeat(it)) {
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
