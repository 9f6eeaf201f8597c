//! Resources as Puppet manifests that pass puppet-lint, whatever their strings hold.

use serde_json::Value;

use crate::engine::{AnyType, LINK_NAMES, State, references};
use crate::model::{Attributes, Role, sensitive};
use crate::support::readable::is_control_or_bidi;

/// The longest line that puppet-lint allows.
const LINT_LINE: usize = 140;
/// Longer strings are split, leaving room for their keys.
const LONGEST_LITERAL: usize = 70;
const LONGEST_LINE: usize = 130;

/// A resource as `get` returned it.
pub fn of_state(resource_type: &dyn AnyType, mut state: State) -> String {
    let name = state.shift_remove("name").unwrap_or_default();
    resource(resource_type, name.as_str().unwrap_or_default(), &state)
}

/// One resource declaration. Read-only attributes become comments, so that it can be applied.
pub fn resource(resource_type: &dyn AnyType, title: &str, attributes: &Attributes) -> String {
    let is_output = |name: &str| {
        resource_type.descriptor().attribute(name).is_some_and(|known| known.role == Role::ReadOnly)
    };
    let (outputs, mut settable): (Vec<_>, Vec<_>) =
        attributes.iter().partition(|(name, _)| is_output(name));
    settable.sort_by_key(|(name, _)| *name != "ensure");
    let block = |attributes: Vec<(&String, &Value)>| {
        pairs(
            attributes.into_iter().map(|(name, value)| (name.clone(), Some(name.as_str()), value)),
            2,
        )
    };
    let comments: String = block(outputs)
        .lines()
        .map(|line| format!("  # {}\n", line.strip_prefix("  ").unwrap_or(line)))
        .collect();
    let (name, title) = (resource_type.name(), literal(title));
    excused(format!("{name} {{ {title}:\n{}{comments}}}\n", block(settable)))
}

/// Adds `lint:ignore` comments for the puppet-lint checks that no spelling of these values can pass.
fn excused(resource: String) -> String {
    let checks = [
        ("140chars", resource.lines().any(|line| line.chars().count() > LINT_LINE)),
        // puppet-lint doesn't know that these escapes need double quotes.
        ("double_quoted_strings", resource.contains("\\u{") || resource.contains("\\r")),
        (
            "puppet_url_without_modules",
            ["'puppet://", "\"puppet://"].iter().any(|it| resource.contains(it)),
        ),
    ];
    let ignored: String = checks
        .iter()
        .filter(|(_, fails)| *fails)
        .map(|(name, _)| format!(" lint:ignore:{name}"))
        .collect();
    if ignored.is_empty() { resource } else { format!("#{ignored}\n{resource}# lint:endignore\n") }
}

/// Lines of `key => value,` with aligned arrows. The middle item names a top-level attribute.
fn pairs<'a>(
    entries: impl Iterator<Item = (String, Option<&'a str>, &'a Value)>,
    depth: usize,
) -> String {
    let entries: Vec<_> = entries.collect();
    let width = entries.iter().map(|(key, ..)| key.chars().count()).max().unwrap_or_default();
    let lines = entries.iter().map(|(key, attribute, entry)| {
        let shown = match (*attribute, entry) {
            (Some("ensure"), Value::String(word)) if word == "present" || word == "absent" => {
                word.clone()
            }
            (Some(name), _) if LINK_NAMES.contains(&name) => links(name, entry),
            _ => value(entry, depth, depth + width + 4),
        };
        format!("{:depth$}{key:width$} => {shown},\n", "")
    });
    lines.collect()
}

fn links(name: &str, value: &Value) -> String {
    let found =
        references(name, value).unwrap_or_default().into_iter().map(|(type_name, title)| {
            format!(
                "{}[{}]",
                type_name.split("::").map(capitalize).collect::<Vec<_>>().join("::"),
                literal(&title)
            )
        });
    format!("[{}]", found.collect::<Vec<_>>().join(", "))
}

/// A value that starts at `column`, on a line indented by `depth`.
fn value(item: &Value, depth: usize, column: usize) -> String {
    let inner = depth + 2;
    match item {
        Value::Null => "undef".into(),
        Value::String(text) => string(text, depth, column),
        // The Puppet language has no plus sign in exponents.
        Value::Number(number) => number.to_string().replace("e+", "e"),
        Value::Bool(truth) => truth.to_string(),
        Value::Object(_) if sensitive::is_wrapped(item) => {
            format!("Sensitive({})", value(sensitive::unwrapped(item), depth, column + 10))
        }
        Value::Object(entries) if entries.is_empty() => "{}".into(),
        Value::Object(entries) => {
            format!(
                "{{\n{}{:depth$}}}",
                pairs(entries.iter().map(|(key, entry)| (literal(key), None, entry)), inner),
                ""
            )
        }
        Value::Array(items) => {
            let shown: Vec<String> = items.iter().map(|item| value(item, inner, inner)).collect();
            let one_line = format!("[{}]", shown.join(", "));
            if items.is_empty() || (column + one_line.len() <= 100 && !one_line.contains('\n')) {
                return one_line;
            }
            format!(
                "[\n{}{:depth$}]",
                shown.iter().map(|item| format!("{:inner$}{item},\n", "")).collect::<String>(),
                ""
            )
        }
    }
}

/// A string: one literal if it fits its line, else its lines or pieces joined.
fn string(text: &str, depth: usize, column: usize) -> String {
    let whole = literal(text);
    if column + whole.chars().count() <= LONGEST_LINE && !text.trim_end().contains('\n') {
        return whole;
    }
    let mut pieces = vec![String::new()];
    let mut length = 0;
    for character in text.chars() {
        if length >= LONGEST_LITERAL {
            (length, _) = (0, pieces.push(String::new()));
        }
        pieces.last_mut().into_iter().for_each(|piece| piece.push(character));
        length +=
            if character == '\n' { LONGEST_LITERAL } else { escape(character).chars().count() };
    }
    let inner = depth + 2;
    format!(
        "[\n{}{:depth$}].join",
        pieces
            .iter()
            .map(|piece| format!("{:inner$}{},\n", "", literal(piece)))
            .collect::<String>(),
        ""
    )
}

/// A string literal. Double quotes are used only where puppet-lint wants or allows them.
fn literal(text: &str) -> String {
    // puppet-lint objects to `${` in single quotes.
    let looks_like_code = text.contains("${");
    if !looks_like_code && !text.chars().any(is_invisible) {
        return format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
    }
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn is_invisible(character: char) -> bool {
    is_control_or_bidi(character) || matches!(character, '\n' | '\t' | '\u{feff}')
}

pub fn escape(character: char) -> String {
    match character {
        '\n' => "\\n".into(),
        '\r' => "\\r".into(),
        '\t' => "\\t".into(),
        '"' | '\\' | '$' => format!("\\{character}"),
        _ if is_invisible(character) => format!("\\u{{{:x}}}", u32::from(character)),
        _ => character.into(),
    }
}

pub fn capitalize(word: &str) -> String {
    let mut characters = word.chars();
    characters
        .next()
        .map(|first| first.to_ascii_uppercase())
        .into_iter()
        .chain(characters)
        .collect()
}
