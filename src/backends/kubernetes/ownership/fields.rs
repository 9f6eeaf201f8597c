//! Sets of fields, as `metadata.managedFields` records who wrote what.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use super::marks::is_mark;
use crate::backends::kubernetes::api::tree;

/// A set of fields beneath one value. One with no children stands for the value as a whole.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub keys: BTreeMap<String, Fields>,
    /// The items of a list that is merged. Each is known by a hash of its key fields or, in a set
    /// of scalars, by itself.
    pub items: Vec<(Value, Fields)>,
}

/// The set that holds nothing.
pub static NONE: Fields = Fields { keys: BTreeMap::new(), items: Vec::new() };

impl Fields {
    /// Reads the FieldsV1 format.
    pub fn parse(encoded: &Value) -> Self {
        let mut fields = Self::default();
        for (step, children) in tree::entries(encoded) {
            match step.split_once(':') {
                Some(("f", key)) => drop(fields.keys.insert(key.into(), Self::parse(children))),
                Some(("k" | "v", item)) => fields
                    .items
                    .extend(serde_json::from_str(item).map(|item| (item, Self::parse(children)))),
                _ => {}
            }
        }
        fields
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut union = Self::default();
        sets.into_iter().for_each(|set| union.add(set));
        union
    }

    fn add(&mut self, other: &Self) {
        for (key, children) in &other.keys {
            self.keys.entry(key.clone()).or_default().add(children);
        }
        for (item, children) in &other.items {
            match self.items.iter_mut().find(|(own, _)| own == item) {
                Some((_, own)) => own.add(children),
                None => self.items.push((item.clone(), children.clone())),
            }
        }
    }

    pub fn remove(&mut self, path: tree::Path<'_>) {
        match path {
            [] => {}
            [last] => drop(self.keys.remove(*last)),
            [first, rest @ ..] => {
                self.keys.get_mut(*first).into_iter().for_each(|it| it.remove(rest))
            }
        }
    }

    /// These fields without the labels and annotations that are Tautline's marks.
    pub fn without_marks(mut self) -> Self {
        let keeps = |part: &str, entries: &mut Self| {
            !["labels", "annotations"].contains(&part)
                || entries.retain_keys(|key, _| !is_mark(key))
        };
        self.retain_keys(|key, metadata| key != "metadata" || metadata.retain_keys(keeps));
        self
    }

    /// Removes the fields of that name at any depth, and what held only those.
    pub fn remove_everywhere(&mut self, name: &str) -> bool {
        let had_items = !self.items.is_empty();
        self.items.retain_mut(|(key_fields, item)| {
            let before = item.keys.len();
            item.remove_everywhere(name);
            item.keys.len() == before || item.keys.keys().any(|key| key_fields.get(key).is_none())
        });
        self.retain_keys(|key, inner| key != name && inner.remove_everywhere(name))
            && !(had_items && self.items.is_empty())
    }

    /// Keeps the keys that pass `keep`. Returns false if that removed the last one.
    fn retain_keys(&mut self, mut keep: impl FnMut(&str, &mut Self) -> bool) -> bool {
        let was_leaf = self.keys.is_empty();
        self.keys.retain(|key, inner| keep(key, inner));
        was_leaf || !self.keys.is_empty()
    }

    /// What the two functions leave of each key and each item.
    fn narrowed(
        &self,
        of_key: impl Fn(&str, &Self) -> Option<Self>,
        of_item: impl Fn(&Value, &Self) -> Option<Self>,
    ) -> Self {
        let keys = self.keys.iter().filter_map(|(key, it)| Some((key.clone(), of_key(key, it)?)));
        let items =
            self.items.iter().filter_map(|(key, it)| Some((key.clone(), of_item(key, it)?)));
        Self { keys: keys.collect(), items: items.collect() }
    }

    /// Those of these fields that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        let rest = |own: &Self, theirs: Option<&Self>| match theirs {
            None => Some(own.clone()),
            Some(theirs) => Some(own.without(theirs)).filter(|rest| !rest.is_leaf()),
        };
        self.narrowed(|key, own| rest(own, other.key(key)), |key, own| rest(own, other.item(key)))
    }

    /// Those of these fields in which two versions of a value differ.
    pub fn differing(&self, one: &Value, other: &Value) -> Self {
        let rest = |own: &Self, one: &Value, other: &Value| match own.is_leaf() {
            true => (one != other).then(Self::default),
            false => Some(own.differing(one, other)).filter(|rest| !rest.is_leaf()),
        };
        let of_item = |key: &Value, own: &Self| {
            let item = |list| self.find(list, key).unwrap_or(&Value::Null);
            rest(own, item(one), item(other))
        };
        self.narrowed(|key, own| rest(own, &one[key], &other[key]), of_item)
    }

    /// Those of these fields that a value lacks.
    pub fn missing_from(&self, value: &Value) -> Self {
        let rest = |own: &Self, found: Option<&Value>| match found {
            None => Some(own.clone()),
            Some(found) => Some(own.missing_from(found)).filter(|rest| !rest.is_leaf()),
        };
        let of_item = |key: &Value, own: &Self| rest(own, self.find(value, key));
        self.narrowed(|key, own| rest(own, value.get(key)), of_item)
    }

    /// Each field by a path such as `spec.containers[web].image`.
    pub fn paths(&self) -> Vec<String> {
        self.suffixes().iter().map(|path| path.strip_prefix('.').unwrap_or(path).into()).collect()
    }

    fn suffixes(&self) -> Vec<String> {
        let keys = self.keys.iter().map(|(key, inner)| (format!(".{key}"), inner));
        let items = self.items.iter().map(|(key, inner)| (self.item_name(key), inner));
        let paths = keys.chain(items).flat_map(|(step, inner)| match inner.is_leaf() {
            true => vec![step],
            false => inner.suffixes().iter().map(|rest| format!("{step}{rest}")).collect(),
        });
        paths.collect()
    }

    /// An item of this list in a path: `[web]`.
    pub fn item_name(&self, item: &Value) -> String {
        format!("[{}]", self.item_key(item).into_iter().map(tree::text).join("/"))
    }

    /// Whether a value has each of these fields.
    pub fn is_within(&self, value: &Value) -> bool {
        self.keys.iter().all(|(key, inner)| value.get(key).is_some_and(|it| inner.is_within(it)))
            && self.items.iter().all(|(key, inner)| {
                // A key field may be left to its default.
                let mut rest = Self { keys: inner.keys.clone(), items: Vec::new() };
                rest.keys.retain(|name, _| key.get(name).is_none());
                self.find(value, key).is_some_and(|item| rest.is_within(item))
            })
    }

    pub fn is_leaf(&self) -> bool {
        self.keys.is_empty() && self.items.is_empty()
    }

    pub fn key(&self, key: &str) -> Option<&Self> {
        self.keys.get(key)
    }

    pub fn at(&self, path: tree::Path<'_>) -> Option<&Self> {
        path.iter().try_fold(self, |fields, key| fields.key(key))
    }

    pub fn item(&self, item: &Value) -> Option<&Self> {
        self.items.iter().find(|(own, _)| self.same_item(own, item)).map(|(_, children)| children)
    }

    /// What tells an item of this list from the others: the values of its key fields.
    pub fn item_key<'a>(&'a self, item: &'a Value) -> Vec<&'a Value> {
        static TCP: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| "TCP".into());
        let Some((Value::Object(key_fields), _)) = self.items.first() else { return vec![item] };
        // Among the built-in kinds, only a port has a key field that may be left to its default.
        let value = |name: &String| match item.get(name) {
            None if name == "protocol" => &*TCP,
            _ => &item[name],
        };
        key_fields.keys().map(value).collect()
    }

    pub fn same_item(&self, one: &Value, other: &Value) -> bool {
        self.item_key(one) == self.item_key(other)
    }

    /// The counterpart of an item in another version of this list.
    pub fn find<'a>(&self, list: &'a Value, item: &Value) -> Option<&'a Value> {
        tree::items(list).iter().find(|other| self.same_item(other, item))
    }

    /// Whether a declaration has an empty hash or list where this set has something inside.
    pub fn is_emptied_by(&self, declared: &Value) -> bool {
        (tree::is_empty(declared) && !self.is_leaf())
            || self.keys.iter().any(|(key, children)| children.is_emptied_by(&declared[key]))
            || self.items.iter().any(|(key, children)| {
                self.find(declared, key).is_some_and(|item| children.is_emptied_by(item))
            })
    }

    /// The part of a whole object that is in this set, which may be empty.
    pub fn part_of(&self, object: &Value) -> Value {
        if self.is_leaf() { Value::Null } else { self.extract(object) }
    }

    /// The part of a value that is in this set.
    pub fn extract(&self, value: &Value) -> Value {
        match value {
            Value::Object(entries) if !self.is_leaf() => entries
                .iter()
                .filter_map(|(key, entry)| Some((key.clone(), self.key(key)?.extract(entry))))
                .collect(),
            Value::Array(items) if !self.is_leaf() => {
                let extract = |item| {
                    let (key, children) =
                        self.items.iter().find(|(key, _)| self.same_item(key, item))?;
                    let mut part = children.extract(item);
                    json_patch::merge(&mut part, key);
                    Some(part)
                };
                items.iter().filter_map(extract).collect()
            }
            whole => whole.clone(),
        }
    }
}
