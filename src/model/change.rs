//! Field-by-field differences between a live resource and a declared one.

use std::collections::BTreeSet;

use derive_more::Display;
use serde::Serialize;
use serde_json::Value;

use super::{Ensure, Finding, REDACTED};

/// One field that differs. A null side means that the field is unset there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Display)]
#[display("{path} from {} to {}", Self::show(from), Self::show(to))]
pub struct Change {
    /// The attribute, then any keys inside it: `labels.tier`, `spec.ports[0].port`.
    pub path: String,
    pub from: Value,
    pub to: Value,
    /// Whether only a replacement can make this change. The engine also sets it for the attributes
    /// that the descriptor lists as immutable.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub immutable: bool,
    /// Whether it only follows a move that has its own consent, so that a replacement for it takes no `replace`.
    #[serde(skip)]
    pub is_implied: bool,
    /// Whether it is known to follow from a change elsewhere, such as a rotated key, and so repairs no drift.
    #[serde(skip)]
    pub is_consequence: bool,
    /// Whether it resumes a half-done operation. `from` then holds that operation's state.
    #[serde(skip)]
    pub resumes: bool,
    /// Whether it changes another object, such as a volume's Secret, and so stays in effect if the
    /// replacement is interrupted.
    #[serde(skip)]
    pub is_separate: bool,
    /// Whether no read can confirm it, as with a restart. It is then not reported after a failed write.
    #[serde(skip)]
    pub is_invisible: bool,
    #[serde(skip)]
    pub checked: Checked,
}

/// What `tautline check` makes of a change that is yet to be made.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Checked {
    #[default]
    Drift,
    /// Nothing, as it falls due by itself, like a snapshot on a schedule.
    Routine,
    Finding(Box<Finding>),
}

impl Change {
    pub fn new(path: impl Into<String>, from: impl Serialize, to: impl Serialize) -> Self {
        let sides = [serde_json::to_value(from), serde_json::to_value(to)];
        let [from, to] = sides.map(Result::unwrap_or_default);
        Self { path: path.into(), from, to, ..Self::default() }
    }

    /// A creation or a removal.
    pub fn existence(to: Ensure) -> Self {
        let from = if to == Ensure::Present { Ensure::Absent } else { Ensure::Present };
        Self::new("ensure", from, to)
    }

    /// The change that resumes a half-done `operation`, such as a "replacement".
    pub fn resumption(operation: &str, from: &str, to: &str) -> Self {
        Self { resumes: true, ..Self::new(operation, from, to) }
    }

    /// The top-level attribute that this change belongs to.
    pub fn attribute(&self) -> &str {
        self.path.split(['.', '[']).next().unwrap_or_default()
    }

    /// Keeps the path and whether each side is set, and drops the values.
    pub fn hide(&mut self) {
        for side in [&mut self.from, &mut self.to] {
            if !side.is_null() {
                *side = REDACTED.into();
            }
        }
    }

    /// Truncates a text to `most` characters, and then appends its full length.
    pub fn cut(text: &str, most: usize) -> String {
        match text.chars().count() {
            count if count > most => format!("{text:.most$}... ({count} characters)"),
            _ => text.into(),
        }
    }

    /// One side of a change, for people.
    pub fn show(side: &Value) -> String {
        match side {
            Value::Null => "(unset)".into(),
            Value::String(text) if text == REDACTED => REDACTED.into(),
            other => Self::cut(&other.to_string(), 300),
        }
    }
}

/// Collects changes. An attribute that is not declared never differs.
#[derive(Debug, Default)]
pub struct Changes(pub Vec<Change>);

impl Changes {
    /// Compares by equality, and says whether the two differ.
    pub fn compare<T>(&mut self, path: &str, live: Option<&T>, declared: Option<&T>) -> bool
    where
        T: PartialEq + Serialize,
    {
        let differs = declared.is_some() && declared != live;
        self.0.extend(differs.then(|| Change::new(path, live, declared)));
        differs
    }

    /// Compares lists whose order and repeats mean nothing, and says whether the two differ.
    pub fn compare_sets<T: Ord + Serialize>(
        &mut self,
        path: &str,
        live: Option<&[T]>,
        declared: Option<&[T]>,
    ) -> bool {
        let live_set: BTreeSet<&T> = live.unwrap_or_default().iter().collect();
        let differs = declared.is_some_and(|declared| live_set != declared.iter().collect());
        self.0.extend(differs.then(|| Change::new(path, live, declared)));
        differs
    }

    /// The first of these attributes that differs.
    pub fn first_of<'a>(&self, attributes: &[&'a str]) -> Option<&'a str> {
        attributes.iter().copied().find(|name| self.0.iter().any(|it| it.attribute() == *name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn omitted_is_unmanaged_but_false_and_empty_are_values() {
        let mut changes = Changes::default();
        assert!(!changes.compare("a", Some(&true), None));
        assert!(changes.compare("b", Some(&true), Some(&false)));
        assert!(changes.compare_sets("c", Some(&[1][..]), Some(&[])));
        assert!(!changes.compare_sets::<u8>("d", None, Some(&[])));
        assert!(!changes.compare_sets("e", Some(&[1, 2][..]), Some(&[2, 1, 2])));
        let shown: Vec<_> = changes.0.iter().map(Change::to_string).collect();
        assert_eq!(shown, ["b from true to false", "c from [1] to []"]);
    }
}
