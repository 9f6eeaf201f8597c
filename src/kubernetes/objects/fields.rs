//! Sets of fields, as `metadata.managedFields` records who wrote what.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::kubernetes::tree;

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
