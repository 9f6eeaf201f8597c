//! Short diffs: splits changes into the fields and lines that differ, and truncates long values.

use serde_json::Value;
use similar::DiffTag;
use similar::algorithms::{Capture, Compact, Replace, patience};

use crate::model::{Change, REDACTED};

/// The most characters that are shown of one value.
const LONGEST: usize = 100;
/// How much of what two long texts have in common is shown before their difference.
const LEAD: usize = 20;
/// The characters available for changes in one log line, and for a single change's path.
const LINE: usize = 240;
const LONGEST_PATH: usize = 70;

/// Whether a character is a control or bidirectional one, which could drive a terminal or disguise text.
pub fn is_control_or_bidi(character: char) -> bool {
    match character {
        '\n' | '\t' => false,
        '\u{61c}' | '\u{200e}' | '\u{200f}' => true,
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    }
}

/// Splits changes into the fields and lines that differ. Returns the first `most` under each attribute,
/// and how many were left out.
pub fn condense(changes: &[Change], most: usize) -> (Vec<Change>, usize) {
    let mut all = Vec::new();
    for Change { path, from, to, immutable, .. } in changes {
        let parts = split(path, from, to).into_iter();
        all.extend(parts.map(|part| Change { immutable: *immutable, ..part }));
    }
    let (total, mut counts) = (all.len(), std::collections::HashMap::<String, usize>::new());
    all.retain(|change| {
        let count = counts.entry(change.attribute().into()).or_default();
        *count += 1;
        *count <= most
    });
    let omitted = total - all.len();
    (all, omitted)
}

/// Keeps the changes that fit one line of a log, at least one, and returns how many it has dropped.
pub fn fit_line(changes: &mut Vec<Change>) -> usize {
    let (total, mut width) = (changes.len(), 0);
    changes.retain_mut(|change| {
        let excess = change.path.chars().count().saturating_sub(LONGEST_PATH);
        if excess > 0 {
            let end: String = change.path.chars().skip(excess).collect();
            let end = end.split_once('.').map_or(end.as_str(), |(_, whole_keys)| whole_keys);
            change.path = format!("{}...{end}", change.attribute());
        }
        let is_first = width == 0;
        // The path is shown before each value.
        width +=
            2 * change.path.len() + change.from.to_string().len() + change.to.to_string().len();
        is_first || width <= LINE || change.path == "ensure"
    });
    total - changes.len()
}

fn split(path: &str, from: &Value, to: &Value) -> Vec<Change> {
    match (from, to) {
        _ if is_short(from) && is_short(to) => vec![Change::new(path, from, to)],
        _ if from == REDACTED || to == REDACTED => {
            vec![Change::new(path, abridged(from), abridged(to))]
        }
        (Value::Object(old), Value::Object(new)) => {
            let keys = new.keys().chain(old.keys().filter(|key| !new.contains_key(*key)));
            let field = |key| split(&format!("{path}.{key}"), &from[key], &to[key]);
            keys.filter(|key| from[key] != to[key]).flat_map(field).collect()
        }
        (Value::Array(old), Value::Array(new)) => split_items(path, old, new),
        (Value::String(old), Value::String(new)) if old.contains('\n') || new.contains('\n') => {
            split_lines(path, old, new)
        }
        (Value::String(old), Value::String(new)) => vec![excerpt(path, old, new)],
        _ => vec![Change::new(path, abridged(from), abridged(to))],
    }
}

/// Items are matched by their names, where all have one, and else by their content.
fn split_items(path: &str, old: &[Value], new: &[Value]) -> Vec<Change> {
    let is_named = old.iter().chain(new).all(|item| item["name"].is_string());
    let name = |item: &Value| item["name"].as_str().filter(|_| is_named).map(String::from);
    let identify = |item| name(item).unwrap_or_else(|| item.to_string());
    let [old_ids, new_ids] = [old, new].map(|items| Vec::from_iter(items.iter().map(identify)));
    let [old_ids, new_ids] =
        [&old_ids, &new_ids].map(|ids| Vec::from_iter(ids.iter().map(String::as_str)));
    let mut found = Vec::new();
    for [before, after] in align(&old_ids, &new_ids, !is_named) {
        let from = before.and_then(|it| old.get(it)).unwrap_or_default();
        let to = after.and_then(|it| new.get(it)).unwrap_or_default();
        let index = after.or(before).unwrap_or_default();
        let step = name(to).or_else(|| name(from)).unwrap_or_else(|| index.to_string());
        if from != to {
            found.extend(split(&format!("{path}[{step}]"), from, to));
        }
    }
    found
}

fn split_lines(path: &str, old: &str, new: &str) -> Vec<Change> {
    let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
    let changes = align(&old, &new, true).into_iter().filter_map(|[before, after]| {
        let (from, to) = (before.and_then(|it| old.get(it)), after.and_then(|it| new.get(it)));
        let path = format!("{path}[line {}]", after.or(before).unwrap_or_default() + 1);
        match (from, to) {
            _ if from == to => None,
            (Some(from), Some(to)) => Some(excerpt(&path, from, to)),
            _ => Some(Change::new(path, from.map(|it| cut(it)), to.map(|it| cut(it)))),
        }
    });
    changes.collect()
}

/// Long texts are shown from a little before their first difference.
fn excerpt(path: &str, old: &str, new: &str) -> Change {
    let common = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
    let is_long = old.chars().count().max(new.chars().count()) > LONGEST;
    let skipped = if is_long { common.saturating_sub(LEAD) } else { 0 };
    let shown = |text: &str| {
        let rest: String = text.chars().skip(skipped).collect();
        format!("{}{}", if skipped > 0 { "..." } else { "" }, cut(&rest))
    };
    Change::new(path, shown(old), shown(new))
}

/// The positions of each item before and after. With `pairs_replaced`, an item that takes another's
/// place counts as that one, changed.
fn align(old: &[&str], new: &[&str], pairs_replaced: bool) -> Vec<[Option<usize>; 2]> {
    // `capture_diff` would put all of the crate's algorithms into the executable.
    let mut found = Compact::new(Replace::new(Capture::new()), old, new);
    let Ok(()) = patience::diff(&mut found, old, 0..old.len(), new, 0..new.len());
    let operations = found.into_inner().into_inner().into_ops();
    let aligned = operations.iter().flat_map(|operation| {
        let (tag, mut before, mut after) = operation.as_tag_tuple();
        let pairs = tag == DiffTag::Equal || pairs_replaced;
        std::iter::from_fn(move || {
            let from = before.next();
            let to = if pairs || from.is_none() { after.next() } else { None };
            from.or(to).map(|_| [from, to])
        })
    });
    aligned.collect()
}

fn is_short(value: &Value) -> bool {
    value.to_string().chars().count() <= LONGEST
}

fn cut(text: &str) -> String {
    Change::cut(text, LONGEST)
}

fn abridged(value: &Value) -> Value {
    match value {
        _ if is_short(value) => value.clone(),
        Value::String(text) => cut(text).into(),
        other => cut(&other.to_string()).into(),
    }
}

/// Text as one word of a command that a person may paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/@._-".contains(c);
    if text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shell_takes_a_word_as_it_is() {
        for (text, word) in
            [("p/db@s-1", "p/db@s-1"), ("a $(b)", "'a $(b)'"), ("it's", r"'it'\''s'")]
        {
            assert_eq!(shell_word(text), word);
        }
    }

    fn shown(from: Value, to: Value) -> Vec<String> {
        condense(&[Change::new("a", from, to)], 5).0.iter().map(Change::to_string).collect()
    }

    #[test]
    fn a_list_differs_by_its_leaves() {
        let version = |name, limit| json!({ "name": name, "schema": { "text": "x".repeat(200), "limit": limit } });
        let old = json!([version("v1", 1), version("v2", 1)]);
        let changes = shown(old, json!([version("v0", 1), version("v1", 1), version("v2", 2)]));
        let added = &changes[0];
        assert!(added.starts_with("a[v0] from (unset) to ") && added.len() < 200, "{changes:?}");
        assert_eq!(changes[1..], ["a[v2].schema.limit from 1 to 2"]);
        assert_eq!(shown(json!([1, 2]), json!([2])), ["a from [1,2] to [2]"]);
    }

    #[test]
    fn a_text_differs_by_its_lines() {
        let text =
            |middle: &str| json!(format!("{}{middle}{}", "same\n".repeat(50), "end\n".repeat(50)));
        let expected = [r#"a[line 51] from "a" to "b""#, r#"a[line 52] from (unset) to "c""#];
        assert_eq!(shown(text("a\n"), text("b\nc\n")), expected);
        let line = |end: &str| json!(format!("{}{end}", "é".repeat(500)));
        let lead = "é".repeat(LEAD);
        let expected = format!(r#"a from "...{lead}1" to "...{lead}2""#);
        assert_eq!(shown(line("1"), line("2")), [expected]);
    }

    #[test]
    fn each_attribute_keeps_its_first_changes() {
        let many = |name| Change::new(name, vec![0; 99], vec![1; 99]);
        let (changes, omitted) = condense(&[many("a"), many("b")], 2);
        let attributes: String = changes.iter().map(Change::attribute).collect();
        assert_eq!((attributes.as_str(), omitted), ("aabb", 194));
    }

    #[test]
    fn a_line_of_a_log_has_the_end_of_a_long_path_and_as_many_changes_as_fit() {
        let path = format!("content.{}size", "properties.".repeat(12));
        let mut changes = vec![Change::new(&path, 1, 2); 3];
        assert_eq!(fit_line(&mut changes), 2);
        assert_eq!(changes[0].path, format!("content...{}size", "properties.".repeat(5)));
        assert_eq!(fit_line(&mut vec![Change::new("data.key", 1, 2); 5]), 0);
    }
}
