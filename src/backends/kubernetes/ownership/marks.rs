//! Marks are the labels and annotations that say who created an object, and which owners and bundle it has.
//! They and the field managers' names are stored on users' servers, so they never change: see
//! `docs/owners.md`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::{Collection, Context, Metadata, Object};
use crate::model::{Change, Key, Stake, bundle_key, other_owner};

/// The field manager of our writes. A catalog with an owner applies under [`field_manager`] instead.
pub const FIELD_MANAGER: &str = "tautline";

/// On the objects that purge may remove. Its value is the object's own [`Collection::key`].
pub const CREATED: &str = "tautline/created";
/// Appended to the value of [`CREATED`] once the object has owners, so that a release that predates owners
/// won't purge it.
const OWNED: &str = ", owned";
/// The prefix of the label that each declaring owner puts on an object that Tautline created.
const OWNER: &str = "tautline/owner.";
/// The annotation on a bundle's members. Its value is `bundle` or `owner/bundle`.
pub const BUNDLE: &str = "tautline/bundle";
/// The label by which the members of an ApplySet are selected.
pub const PART_OF: &str = "applyset.kubernetes.io/part-of";
/// With the value `keep`, an object asks to outlive its bundle, as it would its Helm release.
const HELM_POLICY: &str = "helm.sh/resource-policy";
/// The annotation that lists an RBD volume's declared label keys, so that a label dropped from the manifest
/// can be told from someone else's. A catalog with an owner uses `tautline/labels.OWNER`.
pub const LABELS_ANNOTATION: &str = "tautline/labels";

pub fn labels_annotation(owner: Option<&str>) -> String {
    owner.map_or_else(|| LABELS_ANNOTATION.into(), |owner| format!("{LABELS_ANNOTATION}.{owner}"))
}

pub fn field_manager(owner: Option<&str>) -> String {
    owner.map_or_else(|| FIELD_MANAGER.into(), |owner| format!("{FIELD_MANAGER}:{owner}"))
}

pub fn owner_behind(manager: &str) -> Option<&str> {
    manager.strip_prefix(FIELD_MANAGER)?.strip_prefix(':')
}

pub fn owner_label(owner: &str) -> String {
    format!("{OWNER}{owner}")
}

/// Whether this is the key of a mark.
pub fn is_mark(key: &str) -> bool {
    [CREATED, BUNDLE, PART_OF].contains(&key) || key.starts_with(OWNER)
}

/// Removes the marks from an object. Its ApplySet label stays unless that ApplySet is a Tautline bundle.
pub fn strip(object: &mut Value) {
    let is_member = object["metadata"]["annotations"].get(BUNDLE).is_some();
    for part in ["labels", "annotations"] {
        let Some(Value::Object(entries)) = object.pointer_mut(&format!("/metadata/{part}")) else {
            continue;
        };
        let count = entries.len();
        entries.retain(|key, _| !is_mark(key) || (key == PART_OF && !is_member));
        if entries.len() < count {
            tree::drop_if_empty(object, &["metadata", part]);
        }
    }
}

/// Copies the marks of `from`, a version of `object`, into the `fields` of its replacement. Marks that
/// [`Marks::of`] ignores are left out: written by Tautline's field manager, they would become valid.
pub fn carry(collection: &Collection, object: &Object, from: &Value, fields: &mut Value) {
    let Marks { creation, bundle, owners, .. } = Marks::of(collection, object);
    let counts = |key: &str| match key.strip_prefix(OWNER) {
        Some(owner) => owners.contains(owner),
        None if key == CREATED => creation.is_some(),
        None => is_mark(key) && bundle.is_some(),
    };
    for part in ["labels", "annotations"] {
        for (key, value) in tree::entries(&from["metadata"][part]).filter(|(key, _)| counts(key)) {
            tree::set(fields, &["metadata", part, key], value.clone());
        }
    }
}

/// An object's valid marks. Those that a controller copied, or that came from an applied dump, are ignored.
#[derive(Clone, Default)]
pub struct Marks {
    creation: Option<Creation>,
    owners: BTreeSet<String>,
    bundle: Option<Member>,
    asks_to_be_kept: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Creation {
    Unowned,
    Owned,
}

#[derive(Clone)]
struct Member {
    owner: Option<String>,
    name: String,
    id: String,
}

/// The facts about a declaration that decide which marks its object gets.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub is_new: bool,
    /// Whether it declares the whole object, and doesn't just amend it.
    pub is_whole: bool,
    /// Whether it declares every field that an ownerless catalog applied, and so is probably that same catalog.
    pub covers_unowned: bool,
}

impl Marks {
    pub fn of(collection: &Collection, object: &Object) -> Self {
        let Metadata { labels, annotations, .. } = object.metadata();
        let asks_to_be_kept = annotations.get(HELM_POLICY).is_some_and(|policy| policy == "keep");
        if !annotations.contains_key(CREATED) && !annotations.contains_key(BUNDLE) {
            return Self { asks_to_be_kept, ..Self::default() };
        }
        let ours = annotations_by_tautline(object);
        let mark =
            |key: &str| annotations.get(key).filter(|_| !object.is_saved() || ours.contains(key));
        let key = collection.key(object.namespace(), object.name()).to_string();
        let creation = match mark(CREATED).and_then(|mark| mark.strip_prefix(&key)) {
            Some("") => Some(Creation::Unowned),
            Some(OWNED) => Some(Creation::Owned),
            _ => None,
        };
        let bundle = mark(BUNDLE).zip(labels.get(PART_OF)).map(|(title, id)| {
            let (owner, name) =
                title.split_once('/').map_or((None, &**title), |(a, b)| (Some(a), b));
            Member { owner: owner.map(Into::into), name: name.into(), id: id.clone() }
        });
        let owners = labels.keys().filter_map(|label| label.strip_prefix(OWNER));
        let owners = owners.filter(|_| creation.is_some() || bundle.is_some());
        Self { creation, owners: owners.map(Into::into).collect(), bundle, asks_to_be_kept }
    }

    pub fn is_created(&self) -> bool {
        self.creation.is_some()
    }

    pub fn owners(&self) -> impl Iterator<Item = &str> {
        self.owners.iter().map(String::as_str)
    }

    pub fn bundle(&self) -> Option<&str> {
        self.bundle.as_ref().map(|member| member.name.as_str())
    }

    /// Whether Helm's `keep` policy applies: a prune, or an owner's purge, then only removes the marks.
    pub fn is_to_be_kept(&self, context: &Context<'_>) -> bool {
        self.asks_to_be_kept && (context.bundle.is_some() || context.owner.is_some())
    }

    fn others<'a>(&'a self, context: &'a Context<'_>) -> impl Iterator<Item = &'a str> {
        self.owners().filter(|owner| Some(*owner) != context.owner)
    }

    /// The hazards of overriding the object's other owners. A catalog without an owner only gets warnings.
    pub fn hazards(&self, context: &Context<'_>, key: &Key) -> Vec<String> {
        let hazards = self.others(context).map(other_owner);
        if context.owner.is_some() {
            return hazards.collect();
        }
        hazards.for_each(|hazard| context.warnings.add(format!("{key}: {hazard}")));
        Vec::new()
    }

    /// What the current purge or prune may do with the object.
    pub fn stake(&self, context: &Context<'_>) -> Stake {
        let is_shared = self.others(context).next().is_some() || self.is_to_be_kept(context);
        let (has_stake, is_shared) = match (context.bundle, context.owner) {
            (Some(bundle), _) => {
                (self.bundle.iter().any(|it| bundle.ids().any(|id| *id == it.id)), is_shared)
            }
            // Only its bundle knows whether, and under which guards, a member may go.
            _ if self.own_bundle(context).is_some() => (false, false),
            (None, None) => (self.creation == Some(Creation::Unowned) && !is_shared, false),
            (None, Some(owner)) => {
                (self.owners.contains(owner), is_shared || self.creation != Some(Creation::Owned))
            }
        };
        match (has_stake, is_shared) {
            (true, true) => Stake::Shared,
            _ => Stake::sole_if(has_stake),
        }
    }

    /// The object's bundle, unless that belongs to another owner.
    fn own_bundle(&self, context: &Context<'_>) -> Option<&Member> {
        self.bundle.as_ref().filter(|it| it.owner.is_none() || it.owner.as_deref() == context.owner)
    }

    /// The marks that the current declaration should put on the object, or take off it.
    pub fn due(&self, context: &Context<'_>, key: &Key, standing: Standing) -> Stamp {
        let mut stamp = Stamp::default();
        let creation = match (self.creation, context.owner) {
            (_, None) if standing.is_new => Some(Creation::Unowned),
            (_, Some(_)) if standing.is_new => Some(Creation::Owned),
            (Some(Creation::Unowned), Some(_)) => {
                standing.covers_unowned.then_some(Creation::Owned)
            }
            (Some(Creation::Owned), None) => None,
            (creation, _) => creation,
        };
        if let Some(creation) = creation {
            let suffix = if creation == Creation::Owned { OWNED } else { "" };
            stamp.annotations.insert(CREATED.into(), Some(format!("{key}{suffix}")));
        }
        let is_marked = standing.is_new || self.is_created() || self.bundle.is_some();
        let is_free = self.bundle.is_none() || self.own_bundle(context).is_some();
        let mut is_recorded = is_marked;
        match (context.bundle, self.own_bundle(context)) {
            (Some(bundle), _) if is_free && (is_marked || standing.is_whole) => {
                let (owner, name) = (context.owner.map(Into::into), bundle.name.clone());
                stamp.set_bundle(Some(Member { owner, name, id: bundle.id.clone() }));
                is_recorded = true;
            }
            // The object is declared outside any bundle. It leaves its bundle only if this run declares
            // that bundle too.
            (None, Some(member)) => {
                let stays = context.ledger.intent(&bundle_key(&member.name)).is_none();
                stamp.set_bundle(stays.then(|| member.clone()));
            }
            _ => {}
        }
        let owner = context.owner.filter(|_| is_recorded);
        stamp.labels.extend(owner.map(|owner| (owner_label(owner), Some("true".into()))));
        stamp
    }

    /// The marks to remove when the current owner or bundle gives up the object.
    pub fn withdrawal(&self, context: &Context<'_>) -> Stamp {
        let mut stamp = Stamp::default();
        if let Some(owner) = context.owner {
            stamp.labels.insert(owner_label(owner), None);
            stamp.annotations.insert(labels_annotation(Some(owner)), None);
        }
        if self.own_bundle(context).is_some() {
            stamp.set_bundle(None);
        }
        let is_disowned = self.creation == Some(Creation::Owned) || self.is_to_be_kept(context);
        if is_disowned && self.others(context).next().is_none() {
            stamp.annotations.insert(CREATED.into(), None);
        }
        stamp
    }
}

/// The keys of the annotations that one of Tautline's field managers wrote.
fn annotations_by_tautline(object: &Object) -> BTreeSet<String> {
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
    let keys = ours.filter_map(|mut it| it.fields.metadata.remove("f:annotations")).flatten();
    keys.filter_map(|(key, _)| key.strip_prefix("f:").map(Into::into)).collect()
}

/// Marks to set, and as `None`, marks to remove.
#[derive(Default)]
pub struct Stamp {
    labels: BTreeMap<String, Option<String>>,
    annotations: BTreeMap<String, Option<String>>,
}

impl Stamp {
    fn set_bundle(&mut self, member: Option<Member>) {
        let title = |Member { owner, name, .. }: &Member| match owner {
            Some(owner) => format!("{owner}/{name}"),
            None => name.clone(),
        };
        self.annotations.insert(BUNDLE.into(), member.as_ref().map(title));
        self.labels.insert(PART_OF.into(), member.map(|member| member.id));
    }

    fn parts(&self) -> [(&'static str, &BTreeMap<String, Option<String>>); 2] {
        [("labels", &self.labels), ("annotations", &self.annotations)]
    }

    /// Keeps the marks that `keep` picks by their path and their new value.
    pub fn retain(&mut self, keep: impl Fn(tree::Path<'_>, Option<&str>) -> bool) {
        for (part, marks) in [("labels", &mut self.labels), ("annotations", &mut self.annotations)]
        {
            marks.retain(|key, value| keep(&["metadata", part, key], value.as_deref()));
        }
    }

    /// Sets its marks in an object's fields.
    pub fn put(&self, fields: &mut Value) {
        for (part, marks) in self.parts() {
            for (key, value) in marks.iter().filter_map(|(key, value)| Some((key, value.clone()?)))
            {
                tree::set(fields, &["metadata", part, key], value.into());
            }
        }
    }

    /// Adds to a merge patch what sets and removes its marks.
    pub fn add_to_patch(&self, patch: &mut Value) {
        for (part, marks) in self.parts() {
            marks
                .iter()
                .for_each(|(key, value)| tree::set(patch, &["metadata", part, key], json!(value)));
        }
    }

    /// The changes to `owner` and `bundle` that these marks would make to an object.
    pub fn changes(&self, context: &Context<'_>, object: &Object) -> Vec<Change> {
        let Metadata { labels, annotations, .. } = object.metadata();
        let differs = |marks: &BTreeMap<_, Option<String>>, live: &BTreeMap<_, _>, key: &str| {
            marks.get(key).is_some_and(|value| value.as_ref() != live.get(key))
        };
        let mut changes = Vec::new();
        if let Some(owner) = context.owner {
            let label = owner_label(owner);
            if differs(&self.labels, labels, &label)
                || differs(&self.annotations, annotations, CREATED)
            {
                let is_kept = self.labels.get(&label).is_none_or(Option::is_some);
                changes.push(Change::new(
                    "owner",
                    (!is_kept).then_some(owner),
                    is_kept.then_some(owner),
                ));
            }
        }
        if differs(&self.labels, labels, PART_OF) || differs(&self.annotations, annotations, BUNDLE)
        {
            changes.push(Change::new(
                "bundle",
                annotations.get(BUNDLE),
                self.annotations.get(BUNDLE),
            ));
        }
        changes
    }
}
