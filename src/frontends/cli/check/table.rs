//! Findings for a person. Those of one code and one next step share a heading.

use anstyle::Style;
use itertools::Itertools;

use crate::engine::Inspection;
use crate::frontends::cli::output::{BOLD, GREEN, RED, YELLOW, printable};
use crate::model::{Code, Finding, Health, Severity};
use crate::settings::DEFAULT_TARGET;

/// How many findings are shown under one heading.
const SHOWN: usize = 20;
/// A longer subject doesn't widen its column.
const WIDEST_SUBJECT: usize = 32;
/// Messages aren't folded into less room than this.
const NARROWEST: usize = 40;

/// The verdict comes first, as a monitoring system shows only that line. Lines are folded to `width`.
pub fn table(Inspection { findings, volumes, .. }: &Inspection, width: usize) -> String {
    let health = Health::of(findings);
    let style = match health {
        Health::Ok => GREEN,
        Health::Warning | Health::Unknown => YELLOW,
        Health::Critical => RED,
    };
    let severities = findings.iter().map(|it| it.code.severity()).sorted().dedup_with_count();
    let counts = severities.map(|(count, severity)| format!(", {count} {severity}")).join("");
    let noun = if *volumes == 1 { "volume" } else { "volumes" };
    let verdict = format!("{style}{BOLD}{health}{BOLD:#}: {volumes} {noun}{counts}\n");

    let names_targets = findings.iter().any(|it| it.server.target != DEFAULT_TARGET);
    let groups = findings.iter().into_group_map_by(|it| (it.code, &it.hint)).into_iter().sorted();
    let groups = groups.map(|((code, hint), all)| group(code, hint, &all, names_targets, width));
    std::iter::once(verdict).chain(groups).join("\n")
}

fn group(code: Code, hint: &str, all: &[&Finding], names_targets: bool, width: usize) -> String {
    let severity = code.severity();
    let style = match severity {
        Severity::Critical => RED,
        Severity::Warning => YELLOW,
        Severity::Info => Style::new(),
    };
    let subject = |it: &Finding| match names_targets {
        true => printable(&format!("{}: {}", it.server.target, it.subject)),
        false => printable(&it.subject),
    };
    let rows = Vec::from_iter(all.iter().take(SHOWN).map(|it| (subject(it), &it.message)));
    let widths = rows.iter().map(|(subject, _)| subject.chars().count());
    let column = widths.filter(|it| *it <= WIDEST_SUBJECT).max().unwrap_or(0);
    let mut text = format!("{style}{severity}{style:#} {BOLD}{code}{BOLD:#}\n");
    for (subject, message) in rows {
        text += &match subject.chars().count() <= column {
            true => folded(&format!("  {subject:column$}  "), message, width),
            false => format!("  {subject}\n") + &folded(&" ".repeat(column + 4), message, width),
        };
    }
    if let more @ 1.. = all.len().saturating_sub(SHOWN) {
        text += &format!("  and {more} more; --output json has all\n");
    }
    let stop = if hint.ends_with('?') { "" } else { "." };
    text + &folded("  Next: ", &format!("{hint}{stop}"), width)
}

/// A label and a text, whose further lines start under its first.
fn folded(label: &str, text: &str, width: usize) -> String {
    let indent = label.chars().count();
    let (text, room) = (printable(text), width.saturating_sub(indent).max(NARROWEST));
    let words = text.split(' ').map(String::from);
    let lines =
        words.coalesce(|line, word| match line.chars().count() + word.chars().count() < room {
            true => Ok(format!("{line} {word}")),
            false => Err((line, word)),
        });
    format!("{label}{}\n", lines.format(&format!("\n{:indent$}", "")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Server;

    #[test]
    fn folds_under_its_columns_and_says_each_hint_once() {
        let server = Server { target: DEFAULT_TARGET.into(), backend: "" };
        let message = "its image is missing, and this clause goes on for a while\u{1b}";
        let finding = |subject: &str| {
            Finding::new(Code::ImageMissing, subject, message, "Restore it").on(&server)
        };
        let findings = vec![finding("volume a"), finding(&format!("volume {}", "b".repeat(30)))];
        let text = table(&Inspection { findings, volumes: 3, dependents: 1 }, 60);
        let expected = "\
CRITICAL: 3 volumes, 2 critical

critical image-missing
  volume a  its image is missing, and this clause goes on
            for a while\\u001b
  volume bbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
            its image is missing, and this clause goes on
            for a while\\u001b
  Next: Restore it.
";
        assert_eq!(anstream::adapter::strip_str(&text).to_string(), expected);
    }
}
