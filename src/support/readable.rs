//! Short diffs: splits changes into the fields and lines that differ, and truncates long values.

use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::model::Change;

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
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            true
        }
        _ => character.is_control(),
    }
}

/// Splits changes into the fields and lines that differ. Returns the first `most` under each attribute,
/// and how many were left out.
pub fn condense(changes: &[Change], most: usize) -> (Vec<Change>, usize) {
    let mut all = Vec::new();
    for change in changes {
        Splitter { whole: change, found: &mut all }.split(&change.path, &change.from, &change.to);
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

struct Splitter<'a> {
    whole: &'a Change,
    found: &'a mut Vec<Change>,
}

impl Splitter<'_> {
    fn split(&mut self, path: &str, from: &Value, to: &Value) {
        match (from, to) {
            _ if is_short(from) && is_short(to) => self.leaf(path, from.clone(), to.clone()),
            (Value::Object(old), Value::Object(new)) => {
                let keys = new.keys().chain(old.keys().filter(|key| !new.contains_key(*key)));
                for key in keys.filter(|key| from[key] != to[key]) {
                    self.split(&format!("{path}.{key}"), &from[key], &to[key]);
                }
            }
            (Value::Array(old), Value::Array(new)) => self.items(path, old, new),
            (Value::String(old), Value::String(new))
                if old.contains('\n') || new.contains('\n') =>
            {
                self.lines(path, old, new);
            }
            (Value::String(old), Value::String(new)) => self.text(path, old, new),
            _ => self.leaf(path, abridged(from), abridged(to)),
        }
    }

    /// Items are matched by their names, where all have one, and else by their content.
    fn items(&mut self, path: &str, old: &[Value], new: &[Value]) {
        let is_named = old.iter().chain(new).all(|item| item["name"].is_string());
        let identify = |item: &Value| {
            item["name"].as_str().filter(|_| is_named).map_or_else(|| item.to_string(), Into::into)
        };
        let (old_ids, new_ids): (Vec<_>, Vec<_>) =
            (old.iter().map(identify).collect(), new.iter().map(identify).collect());
        for (before, after) in align(&old_ids, &new_ids, !is_named) {
            let side = |items: &'_ [Value], index: Option<usize>| {
                index.and_then(|it| items.get(it).cloned()).unwrap_or_default()
            };
            let (from, to) = (side(old, before), side(new, after));
            let name = to["name"].as_str().or(from["name"].as_str()).filter(|_| is_named);
            let step =
                name.map_or_else(|| after.or(before).unwrap_or_default().to_string(), Into::into);
            if from != to {
                self.split(&format!("{path}[{step}]"), &from, &to);
            }
        }
    }

    fn lines(&mut self, path: &str, old: &str, new: &str) {
        let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
        for (before, after) in align(&old, &new, true) {
            let (from, to) = (before.and_then(|it| old.get(it)), after.and_then(|it| new.get(it)));
            let path = format!("{path}[line {}]", after.or(before).unwrap_or_default() + 1);
            match (from, to) {
                _ if from == to => {}
                (Some(from), Some(to)) => self.text(&path, from, to),
                _ => self.leaf(&path, from.map(|it| cut(it)).into(), to.map(|it| cut(it)).into()),
            }
        }
    }

    /// Long texts are shown from a little before their first difference.
    fn text(&mut self, path: &str, old: &str, new: &str) {
        let common = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
        let is_long = old.chars().count().max(new.chars().count()) > LONGEST;
        let skipped = if is_long { common.saturating_sub(LEAD) } else { 0 };
        let shown = |text: &str| {
            let rest: String = text.chars().skip(skipped).collect();
            Value::from(format!("{}{}", if skipped > 0 { "..." } else { "" }, cut(&rest)))
        };
        self.leaf(path, shown(old), shown(new));
    }

    fn leaf(&mut self, path: &str, from: Value, to: Value) {
        self.found.push(Change { immutable: self.whole.immutable, ..Change::new(path, from, to) });
    }
}

/// The positions of each item before and after. With `pairs_replaced`, an item that takes another's
/// place counts as that one, changed.
fn align<T: Ord + std::hash::Hash>(
    old: &[T],
    new: &[T],
    pairs_replaced: bool,
) -> Vec<(Option<usize>, Option<usize>)> {
    let operations = capture_diff_slices(Algorithm::Patience, old, new);
    let aligned = operations.iter().flat_map(|operation| {
        let (tag, mut before, mut after) = operation.as_tag_tuple();
        let pairs = tag == DiffTag::Equal || pairs_replaced;
        std::iter::from_fn(move || {
            let from = before.next();
            let to = if pairs || from.is_none() { after.next() } else { None };
            from.or(to).map(|_| (from, to))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(from: Value, to: Value) -> Vec<String> {
        condense(&[Change::new("a", from, to)], 5).0.iter().map(Change::to_string).collect()
    }

    #[test]
    fn a_list_differs_by_its_leaves() {
        let version = |name, limit| json!({ "name": name, "schema": { "text": "x".repeat(200), "limit": limit } });
        let changes = shown(
            json!([version("v1", 1), version("v2", 1)]),
            json!([version("v0", 1), version("v1", 1), version("v2", 2)]),
        );
        assert!(
            changes[0].starts_with("a[v0] from (unset) to ") && changes[0].len() < 200,
            "{changes:?}"
        );
        assert_eq!(changes[1..], ["a[v2].schema.limit from 1 to 2"]);
        assert_eq!(shown(json!([1, 2]), json!([2])), ["a from [1,2] to [2]"]);
    }

    #[test]
    fn a_text_differs_by_its_lines() {
        let text =
            |middle: &str| json!(format!("{}{middle}{}", "same\n".repeat(50), "end\n".repeat(50)));
        assert_eq!(
            shown(text("a\n"), text("b\nc\n")),
            [r#"a[line 51] from "a" to "b""#, r#"a[line 52] from (unset) to "c""#]
        );
        let line = |end: &str| json!(format!("{}{end}", "é".repeat(500)));
        let lead = "é".repeat(LEAD);
        assert_eq!(
            shown(line("1"), line("2")),
            [format!(r#"a from "...{lead}1" to "...{lead}2""#)]
        );
    }

    #[test]
    fn each_attribute_keeps_its_first_changes() {
        let many = |name| Change::new(name, vec![0; 99], vec![1; 99]);
        let (changes, omitted) = condense(&[many("a"), many("b")], 2);
        assert_eq!(
            (changes.iter().map(Change::attribute).collect::<String>().as_str(), omitted),
            ("aabb", 194)
        );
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
