//! Resources as Puppet manifests that pass puppet-lint, whatever their strings hold.

use itertools::Itertools;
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
    spelled(resource_type.name(), title, attributes, is_output)
}

/// The declaration of any type, a defined one too, with attributes that can all be set.
pub fn declaration(type_name: &str, title: &str, attributes: &Attributes) -> String {
    spelled(type_name, title, attributes, |_| false)
}

fn spelled(
    name: &str,
    title: &str,
    attributes: &Attributes,
    is_output: impl Fn(&str) -> bool,
) -> String {
    let (outputs, mut settable): (Vec<_>, Vec<_>) =
        attributes.iter().partition(|(name, _)| is_output(name));
    settable.sort_by_key(|(name, _)| *name != "ensure");
    let outputs = pairs(outputs, 2, true);
    let comment = |line: &str| format!("  # {}\n", line.strip_prefix("  ").unwrap_or(line));
    let comments: String = outputs.lines().map(comment).collect();
    let title = literal(title);
    excused(format!("{name} {{ {title}:\n{}{comments}}}\n", pairs(settable, 2, true)))
}

/// Wraps the chosen attributes as Sensitive, unless they are so already.
pub fn mark_sensitive(attributes: &mut Attributes, is_chosen: impl Fn(&str) -> bool) {
    for (name, value) in attributes {
        if is_chosen(name) && !sensitive::is_wrapped(value) {
            *value = sensitive::wrap(value.take());
        }
    }
}

/// Adds `lint:ignore` comments for the puppet-lint checks that no spelling of these values can pass.
fn excused(resource: String) -> String {
    let has_url = ["'puppet://", "\"puppet://"].iter().any(|it| resource.contains(it));
    let checks = [
        ("140chars", resource.lines().any(|line| line.chars().count() > LINT_LINE)),
        // puppet-lint doesn't know that these escapes need double quotes.
        ("double_quoted_strings", resource.contains("\\u{") || resource.contains("\\r")),
        ("puppet_url_without_modules", has_url),
    ];
    let failing = checks.iter().filter(|(_, fails)| *fails);
    let ignored: String = failing.map(|(name, _)| format!(" lint:ignore:{name}")).collect();
    if ignored.is_empty() { resource } else { format!("#{ignored}\n{resource}# lint:endignore\n") }
}

/// Lines of `key => value,` with aligned arrows: a resource's attributes, or the entries of a hash.
fn pairs(entries: Vec<(&String, &Value)>, depth: usize, are_attributes: bool) -> String {
    let spelled = |key: &str| if are_attributes { key.into() } else { literal(key) };
    let width = entries.iter().map(|(key, _)| spelled(key).chars().count()).max().unwrap_or(0);
    let lines = entries.into_iter().map(|(key, entry)| {
        let shown = match (are_attributes, key.as_str(), entry.as_str()) {
            (true, "ensure", Some(word @ ("present" | "absent"))) => word.into(),
            (true, name, _) if LINK_NAMES.contains(&name) => links(name, entry),
            _ => value(entry, depth, depth + width + 4),
        };
        format!("{:depth$}{:width$} => {shown},\n", "", spelled(key))
    });
    lines.collect()
}

fn links(name: &str, value: &Value) -> String {
    let spell = |(type_name, title): (String, String)| {
        format!("{}[{}]", type_name.split("::").map(capitalize).join("::"), literal(&title))
    };
    format!("[{}]", references(name, value).unwrap_or_default().into_iter().map(spell).join(", "))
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
            format!("{{\n{}{:depth$}}}", pairs(entries.iter().collect(), inner, false), "")
        }
        Value::Array(items) => {
            let shown: Vec<String> = items.iter().map(|item| value(item, inner, inner)).collect();
            let one_line = format!("[{}]", shown.join(", "));
            let fits = column + one_line.len() <= 100 && !one_line.contains('\n');
            if fits || items.is_empty() { one_line } else { tall_list(shown, depth) }
        }
    }
}

/// A list with each item on a line of its own.
fn tall_list(items: impl IntoIterator<Item = String>, depth: usize) -> String {
    let lines: String = items.into_iter().map(|item| format!("{:depth$}  {item},\n", "")).collect();
    format!("[\n{lines}{:depth$}]", "")
}

/// A string: one literal if it fits its line, else its lines or pieces joined.
fn string(text: &str, depth: usize, column: usize) -> String {
    let whole = literal(text);
    if column + whole.chars().count() <= LONGEST_LINE && !text.trim_end().contains('\n') {
        return whole;
    }
    let (mut pieces, mut piece, mut length) = (Vec::new(), String::new(), 0);
    for next in text.chars() {
        if length >= LONGEST_LITERAL {
            pieces.push(std::mem::take(&mut piece));
            length = 0;
        }
        piece.push(next);
        length += if next == '\n' { LONGEST_LITERAL } else { escape(next).chars().count() };
    }
    pieces.push(piece);
    tall_list(pieces.iter().map(|piece| literal(piece)), depth) + ".join"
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
    let first = characters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(characters).collect()
}
