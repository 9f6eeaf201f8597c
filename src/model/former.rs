//! Keeps former secrets out of changes. A declaration says what is secret now, but not what once was.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use serde_json::Value;

use super::{Change, REDACTED};

/// The values of a live resource that no change may show.
#[derive(Debug, Default)]
pub struct FormerSecrets {
    known: HashSet<String>,
    suspected: HashSet<String>,
    open_lines: HashSet<String>,
}

impl FormerSecrets {
    /// `known` values are or were declared secret. `suspected` ones may have been, so only those of their lines are
    /// shown that are still `declared` in the open.
    pub fn new(known: Vec<String>, mut suspected: Vec<String>, declared: &Value) -> Self {
        suspected.retain(|text| text.parse::<bool>().is_err());
        let open = if suspected.is_empty() { Vec::new() } else { scalars(declared) };
        let open_lines = open.iter().flat_map(|text| text.split('\n')).map(Into::into).collect();
        Self {
            known: known.into_iter().collect(),
            suspected: HashSet::from_iter(suspected),
            open_lines,
        }
    }

    pub fn hide_in(&self, change: &mut Change) {
        let differed = change.from != change.to;
        self.mask_item_names(&mut change.path);
        self.mask(&mut change.from);
        self.mask(&mut change.to);
        // A short diff would find nothing to show of two sides that have come to look alike.
        if differed && change.from == change.to {
            change.hide();
        }
    }

    /// What to remove from messages.
    pub fn texts(&self) -> Vec<String> {
        let lines = self.suspected.iter().flat_map(|text| text.split('\n'));
        let hidden = lines.filter(|line| !self.is_open(line)).map(String::from);
        hidden.chain(self.known.iter().cloned()).collect()
    }

    fn is_open(&self, line: &str) -> bool {
        line.is_empty() || self.open_lines.contains(line)
    }

    /// A path names a list's item by the values of its key fields, as in `env[NAME]` or `ports[80/TCP]`.
    fn mask_item_names(&self, path: &mut String) {
        let Some((list, rest)) = path.split_once('[') else { return };
        let suspected = self.suspected.iter().filter(|text| !self.is_open(text));
        let hidden = self.known.iter().chain(suspected);
        let present = hidden.filter(|text| !text.is_empty() && rest.contains(*text));
        let mut items = format!("[{rest}");
        // The longest goes first, as one may be a part of another.
        for text in present.sorted_by_key(|text| Reverse(text.len())) {
            for (start, end) in ['[', '/'].into_iter().cartesian_product([']', '/']) {
                let [plain, masked] =
                    [text.as_str(), REDACTED].map(|it| format!("{start}{it}{end}"));
                items = items.replace(&plain, &masked);
            }
        }
        *path = format!("{list}{items}");
    }

    fn mask(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask(item)),
            Value::Object(entries) => entries.values_mut().for_each(|entry| self.mask(entry)),
            Value::Number(number) if self.known.contains(&number.to_string()) => {
                *value = REDACTED.into();
            }
            Value::String(text) if self.known.contains(text) => *text = REDACTED.into(),
            Value::String(text) if self.suspected.contains(text) => {
                let shown = |line| if self.is_open(line) { line } else { REDACTED };
                *text = text.split('\n').map(shown).join("\n");
            }
            _ => {}
        }
    }
}

/// Each text and number in a value.
pub fn scalars(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(entries) => entries.values().flat_map(scalars).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// The texts and numbers that lie at any of some dotted `paths`, in a value that itself lies at `own`. Positions in
/// lists don't count, as in `env[A].value`.
pub fn values_at(paths: &BTreeSet<String>, own: &str, value: &Value) -> Vec<String> {
    let steps = own.split('[').map(|part| part.rsplit_once(']').map_or(part, |(_, rest)| rest));
    let own: String = steps.collect();
    let leads_to = |path: &str, inner: &str| {
        inner.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    match value {
        _ if paths.iter().any(|path| leads_to(path, &own)) => scalars(value),
        _ if !paths.iter().any(|path| leads_to(&own, path)) => Vec::new(),
        Value::Array(items) => items.iter().flat_map(|it| values_at(paths, &own, it)).collect(),
        Value::Object(entries) => entries
            .iter()
            .flat_map(|(key, it)| values_at(paths, &format!("{own}.{key}"), it))
            .collect(),
        // A hash may be spelled as one text, as a claim's namespace and name are.
        whole => scalars(whole),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_the_values_at_some_paths_however_a_change_is_cut() {
        let paths =
            ["size", "labels.a.b/c", "claim.name", "spec.env.value"].map(String::from).into();
        for (own, value, expected) in [
            ("size", json!(7), "7"),
            ("size_max", json!(7), ""),
            ("labels.a.b/c", json!("x"), "x"),
            ("labels.other", json!("x"), ""),
            ("labels", json!({"a.b/c": "x", "other": "y"}), "x"),
            ("claim", json!("shop/db"), "shop/db"),
            ("spec.env[A].value", json!("x"), "x"),
            ("spec.env[A]", json!({"name": "A", "value": "x"}), "x"),
            ("spec", json!({"env": [{"name": "A", "value": "x"}], "replicas": 2}), "x"),
        ] {
            assert_eq!(values_at(&paths, own, &value).join(" "), expected, "{own}");
        }
    }

    #[test]
    fn hides_a_secret_that_names_an_item() {
        let known = ["PIN", "/a", "/a/b].c", "8443"].map(String::from).into();
        let former =
            FormerSecrets::new(known, vec!["/old".into(), "/kept".into()], &json!("/kept"));
        for (path, expected) in [
            ("containers[PIN].env[PIN].value", "containers[?].env[?].value"),
            ("env[PINS]", "env[PINS]"),
            ("data.PIN", "data.PIN"),
            ("ports[8443/TCP].name", "ports[?/TCP].name"),
            ("pairs[x/PIN]", "pairs[x/?]"),
            ("mounts[/a/b].c].name", "mounts[?].name"),
            ("mounts[/old]", "mounts[?]"),
            ("mounts[/kept]", "mounts[/kept]"),
        ] {
            let mut change = Change::new(path, 1, 2);
            former.hide_in(&mut change);
            assert_eq!(change.path, expected.replace('?', REDACTED));
        }
    }

    #[test]
    fn hides_what_was_or_may_have_been_secret_and_shows_the_rest() {
        let known = vec!["known".into(), "1234".into()];
        let suspected = ["old", "kept", "true", "7", "kept\nold\n"].map(String::from).into();
        let former = FormerSecrets::new(known, suspected, &json!(["kept\nnew\n", "known"]));
        for (from, to, expected) in [
            (json!("known"), json!(null), "[redacted] to (unset)"),
            (json!([1234, 7]), json!(["known"]), r#"["[redacted]",7] to ["[redacted]"]"#),
            (json!({"a": "old"}), json!("kept"), r#"{"a":"[redacted]"} to "kept""#),
            (json!("true"), json!("new"), r#""true" to "new""#),
            (
                json!("kept\nold\n"),
                json!("kept\nnew\n"),
                r#""kept\n[redacted]\n" to "kept\nnew\n""#,
            ),
            (json!(["old"]), json!(["known"]), "[redacted] to [redacted]"),
        ] {
            let mut change = Change::new("a", from, to);
            former.hide_in(&mut change);
            assert_eq!(change.to_string(), format!("a from {expected}"));
        }
        let texts = former.texts().into_iter().sorted().dedup().collect_vec();
        assert_eq!(texts, ["1234", "7", "known", "old"]);
    }
}
