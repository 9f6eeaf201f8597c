//! `tautline apply`, `delete` and `set`.

use std::collections::HashSet;
use std::sync::Mutex;

use indicatif::ProgressBar;
use itertools::Itertools;
use serde_json::{Value, json};

use super::args::ChangeOptions;
use super::output::{self, BOLD, Format, GREEN, RED, YELLOW, printable};
use super::progress;
use crate::documents::bundle;
use crate::documents::declarations::Inputs;
use crate::engine::{
    AnyBackend, Declaration, Mode, Outcome, Report, Run, Session, Watcher, split_target,
};
use crate::model::{Change, Error, Result, lock};
use crate::support::readable;

/// How many changes are shown under one attribute.
const SHOWN_CHANGES: usize = 25;

pub async fn converge(
    session: &Session,
    format: Format,
    mut inputs: Inputs,
    options: ChangeOptions,
) -> Result<u8> {
    format.refuse_puppet()?;
    inputs.warnings.iter().for_each(output::warning);
    if inputs.declarations.is_empty() {
        output::warning("the input declares no resources");
    }
    let mode = if options.noop { Mode::Noop } else { Mode::Apply };
    let display = Display {
        format,
        progress: progress::bar(session.waits.clone()),
        warned: Mutex::default(),
    };
    let unlisted = unlisted_backends(session, &inputs);
    let mut run = Run::with_head_start(session, std::mem::take(&mut inputs.declarations));
    run.watcher = Some(&display);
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
    let is_unchanged = reports.iter().all(|it| it.outcome == Outcome::Unchanged);
    if let Some(backends) = unlisted {
        // A record that has to stay says so in a warning.
        let is_missing = is_unchanged && reports.iter().all(|it| it.warnings.is_empty());
        explain_bundle_removal(&backends, is_missing)?;
    }
    format.print(&reports, || summary(&reports))?;

    let failed = reports.iter().any(|report| report.outcome.is_failure());
    let changed = reports.iter().any(Report::has_changed);
    let detailed = 4 * u8::from(failed) + 2 * u8::from(changed);
    Ok(if options.detailed_exitcodes { detailed } else { failed.into() })
}

/// For the removal of a bundle by its name alone: the target's other back ends, whose members no record lists.
fn unlisted_backends(session: &Session, inputs: &Inputs) -> Option<Vec<&'static str>> {
    let [Declaration { type_name, title, attributes, defaults, .. }] = &inputs.declarations[..]
    else {
        return None;
    };
    let has_members = ["content", "source", "resources"]
        .iter()
        .any(|it| attributes.get(*it).is_some_and(|it| !it.is_null()));
    if type_name != bundle::TYPE || attributes.get("ensure")? != "absent" || has_members {
        return None;
    }
    let target = attributes.get("target").or(defaults.get("target")).and_then(Value::as_str);
    let (_, target) = split_target(title, target).ok()?;
    let own = session.registry.find(bundle::TYPE).ok()?.backend().name();
    let configured =
        session.registry.backends().into_iter().filter(|it| it.is_configured(session, &target));
    Some(configured.map(AnyBackend::name).filter(|name| *name != own).collect())
}

fn explain_bundle_removal(unlisted: &[&str], is_missing: bool) -> Result<()> {
    let gap = format!("a bundle keeps no list of its members on {}", unlisted.join(" or "));
    let step = "To remove such members, give their files to `tautline delete`";
    match (is_missing, unlisted.is_empty()) {
        (true, true) => output::warning(
            "there is no such bundle. If you expected one, check its owner and its target",
        ),
        (true, false) => {
            return Err(Error::refused(format!(
                "nothing was removed: Kubernetes has no such bundle, and {gap}"
            ))
            .hint(step));
        }
        (false, false) => output::warning(format_args!("{gap}. {step}")),
        (false, true) => {}
    }
    Ok(())
}

/// Shows each result as soon as it is known.
struct Display {
    format: Format,
    progress: ProgressBar,
    warned: Mutex<HashSet<String>>,
}

impl Watcher for Display {
    fn warn(&self, reference: &str, warning: &str) {
        if lock(&self.warned).insert(warning.to_owned()) {
            self.progress.suspend(|| output::warning(format_args!("{reference}: {warning}")));
        }
    }

    fn finished(&self, report: &Report) {
        let reference = report.reference();
        report.warnings.iter().for_each(|warning| self.warn(&reference, warning));
        if self.format == Format::Table && !report.changes.is_empty() {
            // A closed stdout must not stop a run halfway; the summary reports it.
            let _ = self.progress.suspend(|| output::styled(&diff(&reference, report)));
        }
        if let Some(error) = &report.error {
            self.progress.suspend(|| output::error(format_args!("{reference}: {error}")));
        }
        self.progress.inc(1);
    }
}

fn diff(reference: &str, report: &Report) -> String {
    let (sign, style) = match report.outcome {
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
    let (reference, outcome) = (printable(reference), word(report.outcome));
    let mut text = format!("{style}{sign}{style:#} {BOLD}{reference}{BOLD:#} {tense}{outcome}\n");
    let existence = matches!(report.outcome, Outcome::Created | Outcome::Deleted);
    let (changes, omitted) = readable::condense(&report.changes, SHOWN_CHANGES);
    for change in changes.iter().filter(|change| !(existence && change.path == "ensure")) {
        let path = printable(&change.path);
        let [from, to] = [&change.from, &change.to].map(|side| printable(&Change::show(side)));
        text += &match report.outcome {
            Outcome::Created => format!("    {path}: {GREEN}{to}{GREEN:#}\n"),
            _ => format!("    {path}: {RED}{from}{RED:#} -> {GREEN}{to}{GREEN:#}\n"),
        };
    }
    text.extend((omitted > 0).then(|| format!("    and {omitted} more; --output json has all\n")));
    for (step, number) in report.steps.iter().zip(1..) {
        text += &format!("    step {number}: {}\n", printable(step));
    }
    text
}

fn summary(reports: &[Report]) -> String {
    // A bundle's outcome repeats those of its members, unless it has failed by itself.
    let is_explained = |it: &Report| {
        let mut members = reports.iter().filter(|member| member.bundle.as_ref() == Some(&it.title));
        members.any(|member| it.outcome != Outcome::Failed || member.outcome == Outcome::Failed)
    };
    let is_repeat =
        |it: &Report| it.type_name == bundle::TYPE && it.changes.is_empty() && is_explained(it);
    let counted = reports.iter().filter(|it| !is_repeat(it));
    let groups = counted.map(|it| (it.outcome, it.noop && it.outcome.is_change())).sorted();
    let mut counts = groups.dedup_with_count().map(|(count, (outcome, pending))| {
        format!("{count} {}{}", if pending { "to be " } else { "" }, word(outcome))
    });
    if reports.is_empty() { "no resources\n".into() } else { counts.join(", ") + "\n" }
}

fn word(outcome: Outcome) -> String {
    json!(outcome).as_str().unwrap_or_default().into()
}
