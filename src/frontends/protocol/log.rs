//! A report's lines for Puppet's log, in Puppet's own wording and notation.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::documents::manifest::{capitalize, escape};
use crate::engine::{Outcome, Report};
use crate::model::{Change, REDACTED};
use crate::support::readable::is_control_or_bidi;

/// The `log` of a report, whose changes leave out `omitted` more. See `docs/protocol.md`.
pub fn lines(report: &Report, omitted: usize) -> Value {
    let wording = Wording { report, omitted };
    let mut planned: Vec<_> =
        (1..).zip(&report.steps).map(|(number, step)| format!("Step {number}: {step}")).collect();
    if report.bundle.is_none() {
        let attributes = report.changes.iter().map(Change::attribute).chain(["ensure"]);
        let event = |it| json!({ "made": wording.made(it), "planned": wording.planned(it) });
        let events: Value = attributes.map(|it| (it, event(it))).collect();
        return json!({ "events": events, "planned": planned, "warnings": report.warnings });
    }
    let label = format!("{}: ", capitalize(&report.reference()));
    let labelled =
        |lines: &[String]| Value::from_iter(lines.iter().map(|it| format!("{label}{it}")));
    let mut log = json!({ "label": label, "warnings": labelled(&report.warnings) });
    if report.outcome.is_change() || !report.changes.is_empty() {
        let made = wording.made("ensure");
        planned.push(format!("would be {made} (noop)"));
        (log["made"], log["planned"]) = (labelled(&[made]), labelled(&planned));
    }
    log
}

/// Words the event of one attribute. That of `ensure` stands for all the changes.
struct Wording<'a> {
    report: &'a Report,
    omitted: usize,
}

impl Wording<'_> {
    fn made(&self, attribute: &str) -> String {
        let fields: Vec<_> = self.changes(attribute).filter(|it| it.path != "ensure").collect();
        let [from, to] = self.sides(&fields, attribute);
        match self.verb() {
            verb if fields.is_empty() || self.only_existence().is_some() => verb.into(),
            "changed" => format!("changed {from} to {to}"),
            verb => format!("{verb}, changing {from} to {to}"),
        }
    }

    fn planned(&self, attribute: &str) -> String {
        let all = || self.changes(attribute).collect();
        let changes = self.only_existence().map_or_else(all, |existence| vec![existence]);
        if changes.is_empty() {
            return format!("would be {} (noop)", self.verb());
        }
        let [from, to] = self.sides(&changes, attribute);
        let how = if self.report.outcome == Outcome::Replaced { ", by replacing it" } else { "" };
        format!("current_value {from}, should be {to}{how} (noop)")
    }

    fn changes(&self, attribute: &str) -> impl Iterator<Item = &Change> {
        self.report.changes.iter().filter(move |it| ["ensure", it.attribute()].contains(&attribute))
    }

    fn existence(&self) -> Option<&Change> {
        self.report.changes.iter().find(|change| change.path == "ensure")
    }

    /// A creation or a removal, beside which no field is worth naming.
    fn only_existence(&self) -> Option<&Change> {
        let outcomes = [Outcome::Created, Outcome::Deleted, Outcome::Failed];
        self.existence().filter(|_| outcomes.contains(&self.report.outcome))
    }

    fn verb(&self) -> &'static str {
        match self.existence().and_then(|change| change.to.as_str()) {
            _ if self.report.outcome == Outcome::Replaced => "replaced",
            Some("present") => "created",
            Some("absent") => "removed",
            _ => "changed",
        }
    }

    /// The values before and after, without the attribute's name, which Puppet's line has anyway.
    fn sides(&self, changes: &[&Change], attribute: &str) -> [String; 2] {
        let prefix = format!("{attribute}.");
        let is_shared = changes.iter().all(|change| change.path.starts_with(&prefix));
        let sides: [fn(&Change) -> &Value; 2] = [|it| &it.from, |it| &it.to];
        sides.map(|side| match changes {
            [whole] if whole.path == attribute => show(side(whole)),
            _ => {
                let pairs = changes.iter().map(|it| {
                    let path = it.path.strip_prefix(&prefix).filter(|_| is_shared);
                    format!("{} => {}", printable(path.unwrap_or(&it.path)), show(side(it)))
                });
                let more = (self.omitted > 0).then(|| format!("and {} more", self.omitted));
                format!("{{{}}}", pairs.chain(more).join(", "))
            }
        })
    }
}

fn show(value: &Value) -> String {
    if value == REDACTED { REDACTED.into() } else { printable(&notation(value)) }
}

/// As Puppet's `%p` format has it, which is one line, and escapes less than a manifest must.
fn notation(value: &Value) -> String {
    match value {
        Value::Null => "undef".into(),
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(notation).join(", ")),
        Value::Object(entries) => {
            let pair = |(key, it): (&String, _)| format!("{} => {}", quoted(key), notation(it));
            format!("{{{}}}", entries.iter().map(pair).format(", "))
        }
        other => other.to_string(),
    }
}

fn quoted(text: &str) -> String {
    if text.contains(|character| character < ' ') {
        let escaped = |it| if "\n\r\t\"$\\".contains(it) { escape(it) } else { it.into() };
        return format!("\"{}\"", text.chars().map(escaped).collect::<String>());
    }
    // A quote that the text has escaped already stays as it is.
    let pieces = text.split(r"\\").map(|it| it.replace(r"\'", "'").replace('\'', r"\'"));
    format!("'{}'", pieces.format(r"\\"))
}

fn printable(text: &str) -> String {
    let is_treacherous = |it: char| it.is_control() || is_control_or_bidi(it);
    let escaped =
        |it| if is_treacherous(it) { format!("\\u{{{:X}}}", u32::from(it)) } else { it.into() };
    text.chars().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(outcome: Outcome, changes: &[Change]) -> Report {
        Report { outcome, changes: changes.into(), ..Report::default() }
    }

    #[test]
    fn an_event_names_its_own_changes_and_that_of_ensure_names_all() {
        let changes = [Change::new("data.k", (), REDACTED), Change::new("size", 1, 2)];
        let events = &lines(&report(Outcome::Replaced, &changes), 3)["events"];
        assert_eq!(events["size"]["made"], "replaced, changing 1 to 2");
        let planned = "current_value 1, should be 2, by replacing it (noop)";
        assert_eq!(events["size"]["planned"], planned);
        let made = "replaced, changing {k => undef, and 3 more} to {k => [redacted], and 3 more}";
        assert_eq!(events["data"]["made"], made);
        let made = "changed {data.k => undef, size => 1} to {data.k => [redacted], size => 2}";
        assert_eq!(lines(&report(Outcome::Updated, &changes), 0)["events"]["ensure"]["made"], made);
    }

    #[test]
    fn a_member_that_is_made_names_itself_and_no_field() {
        let changes = [Change::new("ensure", "absent", "present"), Change::new("size", (), 2)];
        let mut member = report(Outcome::Failed, &changes);
        (member.type_name, member.title, member.bundle) =
            ("pod".into(), "a".into(), Some("b".into()));
        member.steps.push("wait".into());
        let log = lines(&member, 0);
        assert_eq!(log["made"], json!(["Pod[a]: created"]));
        let planned = json!(["Pod[a]: Step 1: wait", "Pod[a]: would be created (noop)"]);
        assert_eq!(log["planned"], planned);
    }

    #[test]
    fn values_look_as_puppet_shows_them_and_cannot_drive_a_terminal() {
        let value = json!({ "it's": ["a\\b\u{202e}", "$x\n\u{1b}", null] });
        assert_eq!(show(&value), r#"{'it\'s' => ['a\b\u{202E}', "\$x\n\u{1B}", undef]}"#);
    }
}
