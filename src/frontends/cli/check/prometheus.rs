//! Findings in Prometheus' text format, for node_exporter's textfile collector.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;

use crate::engine::Inspection;
use crate::frontends::cli::output::printable;
use crate::model::{Code, Finding, Health};

pub fn metrics(inspection: &Inspection, now: Timestamp, duration: Duration) -> String {
    let Inspection { findings, volumes, .. } = inspection;
    // The collector turns down a whole file that has a series twice.
    let each =
        BTreeSet::from_iter(findings.iter().map(|Finding { code, server, subject, .. }| {
            (*code, labels(*code, &[("target", &server.target), ("subject", subject)]))
        }));
    let count = |code: &Code| each.iter().filter(|(its, _)| its == code).count();
    let counts = Code::ALL.iter().map(|code| (labels(*code, &[]), count(code)));
    let is_complete = findings.iter().all(|it| it.code.health() != Health::Unknown);
    [
        gauge(
            "finding",
            "A finding about one subject.",
            each.iter().map(|(_, it)| (it.clone(), 1)),
        ),
        gauge("findings", "How many findings have this code.", counts),
        single(
            "status",
            "The exit status: 0 ok, 1 warning, 2 critical, 3 unknown.",
            Health::of(findings).exit_status(),
        ),
        single("complete", "Whether everything could be seen.", u8::from(is_complete)),
        single("volumes", "How many RBD volumes were found.", volumes),
        single(
            "duration_seconds",
            "How long the check took.",
            format!("{:.3}", duration.as_secs_f64()),
        ),
        single("last_run_timestamp_seconds", "When the check ended.", now.as_second()),
    ]
    .concat()
}

fn single(name: &str, help: &str, value: impl Display) -> String {
    gauge(name, help, [(String::new(), value)])
}

fn gauge(
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (String, impl Display)>,
) -> String {
    let name = format!("tautline_check_{name}");
    let lines =
        series.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n")).join("");
    format!("# HELP {name} {help}\n# TYPE {name} gauge\n{lines}")
}

fn labels(code: Code, others: &[(&str, &String)]) -> String {
    let escaped = |text: &str| printable(text).replace('\\', r"\\").replace('"', "\\\"");
    let others =
        others.iter().map(|(name, text)| format!(",{name}=\"{}\"", escaped(text))).join("");
    format!("{{code=\"{code}\",severity=\"{}\"{others}}}", code.severity())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_subject_makes_one_series_and_every_code_has_a_count() {
        let finding = |message| Finding::new(Code::Unseen, "a\"b\\c\nd} 1", message, "");
        let inspection =
            Inspection { findings: vec![finding("x"), finding("y")], ..Inspection::default() };
        let text = metrics(&inspection, Timestamp::UNIX_EPOCH, Duration::ZERO);
        for line in [
            r#"tautline_check_finding{code="unseen",severity="warning",target="",subject="a\"b\\c d} 1"} 1"#,
            r#"tautline_check_findings{code="unseen",severity="warning"} 1"#,
            r#"tautline_check_findings{code="two-writers",severity="critical"} 0"#,
            "tautline_check_status 3",
            "tautline_check_complete 0",
        ] {
            assert_eq!(text.lines().filter(|it| *it == line).count(), 1, "{line} in {text}");
        }
    }
}
