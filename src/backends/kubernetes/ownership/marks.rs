//! An object's [`Ownership`], as labels and annotations. They and the field managers' names are stored on users'
//! servers, so they never change: see `docs/owners.md`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::keep;
use crate::backends::kubernetes::api::{Context, FIELD_MANAGER, Metadata, Object, tree};
use crate::model::{BundleName, Change, DeclarationFacts, Holder, Key, Ownership, bundle_key};

/// The field manager of the marks that a catalog leaves behind for others.
pub const CARETAKER: &str = "tautline-marks";

/// On what Tautline created. Its value is the object's own key.
const CREATED: &str = "tautline/created";
/// Appended to that while no ownerless catalog holds the object. It keeps version 0.1.0 from purging it.
const OWNED: &str = ", owned";
/// The prefix of each owner's label.
const OWNER: &str = "tautline/owner.";
/// The first bundle that holds the object, as `bundle` or `owner/bundle`.
const BUNDLE: &str = "tautline/bundle";
/// That bundle's ID: the label by which the members of an ApplySet are selected.
pub const PART_OF: &str = "applyset.kubernetes.io/part-of";
/// All holders, as JSON, where the other marks can't say it.
const HOLDERS: &str = "tautline/holders";
const DROPPED: &str = "tautline/dropped";
/// A hash of a volume's image's name, by which a run finds a volume that another has just made.
pub const IMAGE: &str = "tautline/image";
/// Where the object has ever had Sensitive values, as a JSON list.
pub const SENSITIVE: &str = "tautline/sensitive";
/// The annotation that lists an RBD volume's declared label keys, so that a label dropped from the manifest
/// can be told from someone else's. A catalog with an owner uses `tautline/labels.OWNER`.
pub const LABELS_ANNOTATION: &str = "tautline/labels";

/// The annotation that names the claim which Tautline chose for a volume. While it is still the volume's, that may
/// change.
pub const RESERVED: &str = "tautline/reserved";

pub fn labels_annotation(owner: Option<&str>) -> String {
    owner.map_or_else(|| LABELS_ANNOTATION.into(), |owner| format!("{LABELS_ANNOTATION}.{owner}"))
}

pub fn owner_label(owner: &str) -> String {
    format!("{OWNER}{owner}")
}

/// Whether this is the key of a mark.
pub fn is_mark(key: &str) -> bool {
    [CREATED, BUNDLE, PART_OF, HOLDERS, DROPPED, IMAGE, SENSITIVE].contains(&key)
        || key.starts_with(OWNER)
}

/// Removes the marks from an object. Its ApplySet label stays unless that ApplySet is a Tautline bundle.
pub fn strip(object: &mut Value) {
    let is_member = object["metadata"]["annotations"].get(BUNDLE).is_some();
    for part in ["labels", "annotations"] {
        let pointer = format!("/metadata/{part}");
        let Some(Value::Object(entries)) = object.pointer_mut(&pointer) else { continue };
        let count = entries.len();
        entries.retain(|key, _| !is_mark(key) || (key == PART_OF && !is_member));
        if entries.len() < count {
            tree::drop_if_empty(object, &["metadata", part]);
        }
    }
}

/// Marks by their keys.
type Entries = BTreeMap<String, String>;

fn path(key: &str) -> [&str; 3] {
    let is_label = [PART_OF, IMAGE].contains(&key) || key.starts_with(OWNER);
    ["metadata", if is_label { "labels" } else { "annotations" }, key]
}

/// An object's valid marks. Those that a controller copied, or that came from an applied dump, are ignored.
#[derive(Clone, Default)]
pub struct Marks {
    /// The object, as [`CREATED`] names it.
    key: String,
    stored: Entries,
    /// What the marks say. [`ownership`](super::managers::ownership) adds what the field managers show.
    pub ownership: Ownership,
}

impl Marks {
    /// Puts the marks into the fields of an object that doesn't exist yet.
    pub fn put_new(context: &Context<'_>, key: &Key, fields: &mut Value) {
        let facts = DeclarationFacts { is_new: true, ..DeclarationFacts::default() };
        let unmarked = Self { key: key.to_string(), ..Self::default() };
        unmarked.declared(context, facts).put(fields, |_| true);
    }

    pub fn of(object: &Object) -> Self {
        let Metadata { labels, annotations, .. } = object.metadata();
        let mut stored = Entries::new();
        if annotations.contains_key(CREATED) || annotations.contains_key(BUNDLE) {
            let ours = written_by_tautline(object);
            let is_valid = |key: &str| {
                !object.is_saved() || ours.contains(key) || key.starts_with(OWNER) || key == DROPPED
            };
            let all =
                labels.iter().chain(annotations).filter(|(key, _)| is_mark(key) && is_valid(key));
            stored.extend(all.map(|(key, value)| (key.clone(), value.clone())));
        }
        let key = object.key().to_string();
        let mut ownership = decode(&key, &stored);
        let is_copy = annotations.contains_key(BUNDLE) && !stored.contains_key(BUNDLE);
        ownership.is_other_tools =
            labels.contains_key(PART_OF) && !stored.contains_key(PART_OF) && !is_copy;
        ownership.is_kept = keep::is_kept(object.metadata());
        stored.retain(|_, _| ownership.is_tracked());
        // This mark is about the values, so it holds for a copy too.
        stored.extend(annotations.get(SENSITIVE).map(|places| (SENSITIVE.into(), places.clone())));
        Self { key, stored, ownership }
    }

    /// The marks that the current declaration calls for.
    pub fn declared(&self, context: &Context<'_>, facts: DeclarationFacts) -> Marking {
        if self.ownership.is_other_tools && context.declarant.membership.is_some() {
            let problem = "belongs to another tool's ApplySet, so no bundle prunes it";
            context.warnings.add(format!("{} {problem}", self.key));
        }
        let is_in_run = |name: &str| context.ledger.intent(&bundle_key(name)).is_some();
        self.changed_to(self.ownership.declared(context.declarant, facts, is_in_run))
    }

    pub fn changed_to(&self, new: Ownership) -> Marking {
        let (old, mut due) = (&self.ownership, encode(&self.key, &new, self.stored.get(PART_OF)));
        let image = self.stored.get(IMAGE).filter(|_| new.is_tracked());
        due.extend(image.map(|hash| (IMAGE.into(), hash.clone())));
        let is_let_go = old.is_tracked() && !new.is_tracked();
        let sensitive = self.stored.get(SENSITIVE).filter(|places| !is_let_go || *places != "[]");
        due.extend(sensitive.map(|places| (SENSITIVE.into(), places.clone())));
        let shown =
            |names: BTreeSet<&str>| (!names.is_empty()).then(|| Vec::from_iter(names).join(", "));
        let time = |it: &Ownership| it.dropped_at.map(|moment| moment.to_string());
        let mut changes = vec![
            Change::new("owner", shown(old.owners()), shown(new.owners())),
            Change::new("bundle", shown(old.bundles()), shown(new.bundles())),
            Change::new("dropped", time(old), time(&new)),
        ];
        changes.retain(|change| change.from != change.to);
        if changes.is_empty() && due != self.stored {
            changes.push(Change::new("holders", old.holders.len(), new.holders.len()));
        }
        // Only a manifest makes a holder go.
        let is_left = new.holders.len() < old.holders.len();
        changes.iter_mut().for_each(|change| change.is_consequence = is_left);
        Marking { changes, ownership: new, due, stored: self.stored.clone() }
    }
}

fn decode(key: &str, marks: &Entries) -> Ownership {
    let suffix = marks.get(CREATED).and_then(|it| it.strip_prefix(key));
    let creation = suffix.filter(|it| ["", OWNED].contains(it));
    let first = marks.get(BUNDLE).zip(marks.get(PART_OF)).map(|(title, id)| {
        let (owner, name) = title.split_once('/').map_or((None, &**title), |(a, b)| (Some(a), b));
        let bundle = BundleName { name: name.into(), id: id.clone() };
        Holder { bundle: Some(bundle), ..Holder::plain(owner) }
    });
    if creation.is_none() && first.is_none() {
        return Ownership::default();
    }
    let listed = marks.get(HOLDERS).and_then(|text| serde_json::from_str(text).ok());
    let (is_created, holders) = (creation.is_some(), listed.unwrap_or_default());
    let dropped_at = marks.get(DROPPED).and_then(|text| text.parse().ok());
    let mut ownership = Ownership { is_created, holders, dropped_at, ..Ownership::default() };
    ownership.holders.extend(first);
    let owners = marks.keys().filter_map(|key| key.strip_prefix(OWNER)).map(Some);
    ownership.include(owners.chain((creation == Some("")).then_some(None)));
    ownership
}

/// The bundle with the ID `first` stays the first, if it is still a holder.
fn encode(key: &str, ownership: &Ownership, first: Option<&String>) -> Entries {
    let (Ownership { holders, .. }, mut marks) = (ownership, Entries::new());
    if !ownership.is_tracked() {
        return marks;
    }
    let suffix = if holders.iter().all(|holder| holder.owner.is_some()) { OWNED } else { "" };
    marks.extend(ownership.is_created.then(|| (CREATED.into(), format!("{key}{suffix}"))));
    marks.extend(ownership.owners().into_iter().map(|owner| (owner_label(owner), "true".into())));
    marks.extend(ownership.dropped_at.map(|moment| (DROPPED.into(), moment.to_string())));
    let bundles = holders.iter().filter_map(|it| Some((&it.owner, it.bundle.as_ref()?)));
    let leading = bundles.min_by_key(|(_, it)| Some(&it.id) != first);
    if let Some((owner, BundleName { name, id })) = leading {
        let title = owner.iter().map(|owner| format!("{owner}/")).collect::<String>() + name;
        marks.extend([(BUNDLE.into(), title), (PART_OF.into(), id.clone())]);
    }
    if decode(key, &marks).holders != *holders {
        marks.insert(HOLDERS.into(), json!(holders).to_string());
    }
    marks
}

/// The keys of the labels and annotations that one of Tautline's field managers wrote.
fn written_by_tautline(object: &Object) -> BTreeSet<String> {
    #[derive(Deserialize)]
    struct Head {
        metadata: Managed,
    }
    #[derive(Deserialize)]
    struct Managed {
        #[serde(rename = "managedFields")]
        entries: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        #[serde(default)]
        manager: String,
        #[serde(default, rename = "fieldsV1")]
        fields: Top,
    }
    #[derive(Default, Deserialize)]
    struct Top {
        #[serde(default, rename = "f:metadata")]
        metadata: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
    }
    let entries = object.parse().map(|head: Head| head.metadata.entries).unwrap_or_default();
    let ours = entries.into_iter().filter(|entry| entry.manager.starts_with(FIELD_MANAGER));
    let keys = ours.flat_map(|entry| entry.fields.metadata.into_values().flatten());
    keys.filter_map(|(key, _)| key.strip_prefix("f:").map(Into::into)).collect()
}

/// A change of an object's marks.
#[derive(Default)]
pub struct Marking {
    /// Empty if the marks are as they should be.
    pub changes: Vec<Change>,
    /// What they come to say.
    pub ownership: Ownership,
    due: Entries,
    stored: Entries,
}

impl Marking {
    /// Sets the marks in an object's fields: those that change, and of the others those that `picks` takes.
    pub fn put(&self, fields: &mut Value, picks: impl Fn(tree::Path<'_>) -> bool) {
        for (key, value) in &self.due {
            if self.stored.get(key) != Some(value) || picks(&path(key)) {
                tree::set(fields, &path(key), value.as_str().into());
            }
        }
    }

    pub fn set_sensitive(&mut self, places: String) {
        self.due.insert(SENSITIVE.into(), places);
    }

    /// A merge patch that removes the marks that have to go, if any do.
    pub fn removals(&self) -> Option<Value> {
        let mut patch = json!({});
        let obsolete = self.stored.keys().filter(|key| !self.due.contains_key(*key));
        obsolete.for_each(|key| tree::set(&mut patch, &path(key), Value::Null));
        Some(patch).filter(|patch| !tree::is_empty(patch))
    }

    /// A merge patch that makes the whole change.
    pub fn patch(&self) -> Value {
        let mut patch = self.removals().unwrap_or_else(|| json!({}));
        self.put(&mut patch, |_| false);
        patch
    }

    /// All marks, in the format of `managedFields`.
    pub fn field_set(&self) -> Value {
        let mut set = json!({});
        for steps in self.due.keys().map(|key| path(key).map(|step| format!("f:{step}"))) {
            tree::set(&mut set, &steps.each_ref().map(String::as_str), json!({}));
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_set_of_holders_reads_back_as_it_was_written() {
        let bundle = |name: &str| Some(BundleName { name: name.into(), id: format!("id-{name}") });
        let all = [
            (None, None),
            (None, bundle("w")),
            (Some("a"), None),
            (Some("a"), bundle("x")),
            (Some("a"), bundle("y")),
            (Some("b"), None),
            (Some("b"), bundle("z")),
        ];
        let all = all.map(|(owner, bundle)| Holder { bundle, ..Holder::plain(owner) });
        for bits in 2..256 {
            let chosen = all.iter().enumerate().filter(|(index, _)| bits & (2 << index) != 0);
            let holders = chosen.map(|(_, holder)| holder.clone()).collect();
            let ownership =
                Ownership { is_created: bits & 1 == 1, holders, ..Ownership::default() };
            let marks = encode("Secret a/b", &ownership, None);
            let expected =
                if ownership.is_tracked() { ownership.clone() } else { Ownership::default() };
            assert_eq!(decode("Secret a/b", &marks), expected);
            assert!(ownership.holders.len() > 1 || !marks.contains_key(HOLDERS));
            assert!(!decode("Secret a/copy", &marks).is_created);
        }
    }
}
