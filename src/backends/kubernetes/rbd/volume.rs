//! A PersistentVolume's own settings: reading them, comparing them, and writing them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::backing::Backing;
use super::cloned;
use super::csi::CsiField;
use super::source::Source;
use super::spec::{AccessMode, Driver, ReclaimPolicy, Reference, Spec, VolumeMode};
use super::{leftovers, read_only};
use crate::backends::kubernetes::api::{Context, Object, VOLUMES, tree};
use crate::backends::kubernetes::cluster::storage::{BOUND_BY_CONTROLLER, Binding};
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, journal};
use crate::backends::kubernetes::ownership::marks::{
    self, LABELS_ANNOTATION, Marks, labels_annotation,
};
use crate::model::{Attributes, Change, Changes, DeclarationFacts, Error, Loss, Result};
use crate::support::quantity::Size;

/// A live PersistentVolume with an RBD source.
#[derive(Clone)]
pub struct Volume {
    pub object: Object,
    pub backing: Backing,
    pub settings: Settings,
    pub phase: Option<String>,
    /// The record of a replacement that is under way, or was cut short.
    pub journal: Option<Journal>,
}

impl AsRef<Object> for Volume {
    fn as_ref(&self) -> &Object {
        &self.object
    }
}

/// The fields of `spec` beside the source.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    capacity: BTreeMap<String, Size>,
    pub access_modes: Vec<AccessMode>,
    pub volume_mode: VolumeMode,
    storage_class_name: String,
    persistent_volume_reclaim_policy: ReclaimPolicy,
    pub mount_options: Vec<String>,
    pub claim_ref: Option<ClaimRef>,
}

/// The claim that a volume is reserved for. It has a `uid` once the two were bound.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
}

impl ClaimRef {
    pub fn reference(&self) -> Reference {
        Reference { namespace: Some(self.namespace.clone()), name: self.name.clone() }
    }
}

#[derive(Deserialize)]
struct Body {
    spec: BodySpec,
    #[serde(default)]
    status: BodyStatus,
}

#[derive(Deserialize)]
struct BodySpec {
    rbd: Option<Source>,
    csi: Option<CsiField>,
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Default, Deserialize)]
struct BodyStatus {
    phase: Option<String>,
}

impl Volume {
    /// The volume, if its source is RBD.
    pub fn recognise(object: &Object) -> Result<Option<Self>> {
        if !object.is(&VOLUMES) {
            return Ok(None);
        }
        let Body { spec: BodySpec { rbd, csi, settings }, status: BodyStatus { phase } } =
            object.parse()?;
        let Some(backing) = Backing::recognise(rbd, csi) else { return Ok(None) };
        Ok(Some(Self { object: object.clone(), backing, settings, phase, journal: None }))
    }

    /// As [`recognise`](Self::recognise), with its image's cluster looked up.
    pub async fn located(context: &Context<'_>, object: &Object) -> Result<Option<Self>> {
        let Some(mut volume) = Self::recognise(object)? else { return Ok(None) };
        volume.backing.complete_image(context).await.map(|()| Some(volume))
    }

    /// A volume that the server doesn't have yet.
    pub fn unsaved(volume: &Value) -> Result<Self> {
        Self::require(&Object::new(&VOLUMES, volume)?)
    }

    /// The volume, or an error that keeps anyone from taking over or deleting another kind.
    pub fn require(object: &Object) -> Result<Self> {
        let name = object.name();
        Self::recognise(object)?.ok_or_else(|| {
            let problem = format!("the PersistentVolume '{name}' exists, but is not an RBD volume");
            Error::refused(problem).hint("Tautline leaves it alone; choose another name")
        })
    }

    pub fn live(&self) -> Live {
        Live { object: self.object.clone(), journal: self.journal.clone() }
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn policy(&self) -> ReclaimPolicy {
        self.settings.persistent_volume_reclaim_policy
    }

    /// Whether its claim was deleted. Nothing can mount it until it is given to another.
    pub fn is_released(&self) -> bool {
        matches!(self.phase.as_deref(), Some("Released" | "Failed"))
    }

    /// Whether its image goes with it.
    pub fn deletes_image(&self) -> bool {
        self.policy() == ReclaimPolicy::Delete
    }

    pub fn claim(&self) -> Option<Reference> {
        self.settings.claim_ref.as_ref().map(ClaimRef::reference)
    }

    /// The claim that it was bound to.
    pub fn binding(&self) -> Option<Binding> {
        let ClaimRef { namespace, name, uid } = self.settings.claim_ref.clone()?;
        uid.filter(|uid| !uid.is_empty()).map(|uid| Binding { namespace, name, uid })
    }

    pub fn secret(&self) -> Option<Reference> {
        self.backing.source.secret_ref.as_ref().map(|secret| secret.beside(self.claim().as_ref()))
    }

    pub fn capacity(&self) -> Option<&Size> {
        self.settings.capacity.get("storage")
    }

    pub fn is_writable(&self) -> bool {
        !read_only::is_enforced(self)
    }

    /// The value of `read_only`: the volume is marked so, and it is enforced.
    pub fn is_read_only(&self) -> bool {
        self.backing.source.read_only && !self.is_writable()
    }

    /// Mount options without those that reading only implies.
    pub fn beyond_read_only(&self, options: &[String]) -> Vec<String> {
        let implied = if self.is_writable() { Vec::new() } else { read_only::options_for(self) };
        options.iter().filter(|option| !implied.contains(&option.as_str())).cloned().collect()
    }

    /// The volume with the reclaim policy that it had before a replacement set it to Retain.
    pub fn as_before_replacement(&self) -> Result<Cow<'_, Self>> {
        let saved = self.journal.as_ref().and_then(|it| it.record.old_policy.as_deref());
        let Some(policy) = saved else { return Ok(Cow::Borrowed(self)) };
        let unknown =
            |_| Error::refused(format!("its replacement's record has the policy '{policy}'"));
        let mut before = self.clone();
        before.settings.persistent_volume_reclaim_policy =
            serde_json::from_value(policy.into()).map_err(unknown)?;
        Ok(Cow::Owned(before))
    }

    /// The whole object, less what the server made, so that it can be created again.
    pub fn template(&self) -> Result<Value> {
        let whole: Value = self.object.parse()?;
        let kept = ["name", "labels", "annotations", "ownerReferences"]
            .into_iter()
            .filter_map(|key| Some((key.into(), whole["metadata"].get(key)?.clone())));
        let mut template = json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": kept.collect::<Attributes>(), "spec": whole["spec"] });
        marks::strip(&mut template);
        tree::take(&mut template, &["metadata", "annotations", journal::FENCE]);
        let marks = self.marks();
        marks.changed_to(marks.ownership.clone()).put(&mut template, |_| true);
        tree::set(&mut template, &["spec", "persistentVolumeReclaimPolicy"], json!(self.policy()));
        Ok(template)
    }

    pub fn attributes(&self) -> Spec {
        let (settings, mut labels) = (&self.settings, self.object.metadata().labels.clone());
        labels.retain(|key, _| !marks::is_mark(key));
        Spec {
            capacity: self.capacity().cloned(),
            access_modes: Some(settings.access_modes.clone()),
            volume_mode: Some(settings.volume_mode),
            storage_class: Some(settings.storage_class_name.clone()).filter(|it| !it.is_empty()),
            reclaim_policy: Some(self.policy()),
            mount_options: Some(self.beyond_read_only(&settings.mount_options))
                .filter(|options| !options.is_empty()),
            labels: Some(labels).filter(|labels| !labels.is_empty()),
            claim: self.claim(),
            read_only: Some(self.is_read_only()),
            ..self.backing.attributes()
        }
    }

    /// Lists the settings that differ, and returns the merge patch that corrects them.
    pub fn compare(&self, context: &Context<'_>, spec: &Spec, changes: &mut Changes) -> Value {
        let (live, mut fields) = (&self.settings, Attributes::new());
        let mut patch =
            |differs: bool, field: &str, value| differs.then(|| fields.insert(field.into(), value));
        let differs = changes.compare("capacity", self.capacity(), spec.capacity.as_ref());
        patch(differs, "capacity", json!({ "storage": spec.capacity }));
        // A kubelet passes only the first mode to ceph-csi.
        let declared = read_only::modes_for(self, spec);
        let (modes, declared) = (&live.access_modes, declared.as_ref());
        let is_csi = spec.chosen_driver().unwrap_or(self.backing.driver()) == Driver::Csi;
        let differs = match is_csi && declared.is_some_and(|it| it.first() != modes.first()) {
            true => changes.compare("access_modes", Some(modes), declared),
            false => changes.compare_sets("access_modes", Some(modes), declared.map(Vec::as_slice)),
        };
        patch(differs, "accessModes", json!(declared));
        let differs =
            changes.compare("volume_mode", Some(&live.volume_mode), spec.volume_mode.as_ref());
        patch(differs, "volumeMode", json!(spec.volume_mode));
        let (class, policy) = (spec.storage_class.as_ref(), spec.reclaim_policy.as_ref());
        let differs = changes.compare("storage_class", Some(&live.storage_class_name), class);
        patch(differs, "storageClassName", json!(class));
        let differs = changes.compare("reclaim_policy", Some(&self.policy()), policy);
        patch(differs, "persistentVolumeReclaimPolicy", json!(policy));
        let own = self.beyond_read_only(&live.mount_options);
        let wanted = cloned::options_for(context, self, spec);
        let declared = wanted.as_ref().map(|options| self.beyond_read_only(options));
        changes.compare("mount_options", Some(&own), declared.as_ref());
        // If the volume stays read-only, `read_only::enforce` adds the implied options back later.
        let options = wanted.as_ref().unwrap_or(&own);
        patch(*options != live.mount_options, "mountOptions", json!(options));

        let (held, reserved) = (self.claim(), spec.reservation());
        // A claim that took an unreserved volume is no reservation to lift.
        let is_taken = self.object.annotation(BOUND_BY_CONTROLLER).is_some()
            && self.phase.as_deref() != Some("Released");
        if let Some(reserved) = reserved.filter(|it| *it != held && (it.is_some() || !is_taken)) {
            let shown = |claim: &Option<Reference>| claim.as_ref().map(Reference::to_string);
            changes.0.push(Change::new("claim", shown(&held), shown(&reserved)));
            let fresh = reserved.map(|claim| json!({ "namespace": claim.namespace, "name": claim.name, "uid": null, "resourceVersion": null }));
            fields.insert("claimRef".into(), json!(fresh));
        }
        let labels = spec.labels.as_ref().map(|it| self.compare_labels(context, it, changes));
        let mut patch = json!({ "metadata": labels.unwrap_or(json!({})), "spec": fields });
        let facts = DeclarationFacts { covers_ownerless: true, ..DeclarationFacts::default() };
        let marking = self.marks().declared(context, facts);
        json_patch::merge(&mut patch, &marking.patch());
        json_patch::merge(&mut patch, &leftovers::note(self, spec));
        changes.0.extend(marking.changes);
        patch
    }

    fn compare_labels(
        &self,
        context: &Context<'_>,
        declared: &BTreeMap<String, String>,
        changes: &mut Changes,
    ) -> Value {
        let live = &self.object.metadata().labels;
        let mut earlier = self.labels_of(context.owner());
        earlier.retain(|key| self.other_with_label(context, key).is_none());
        let mut labels: BTreeMap<&str, Option<&String>> =
            earlier.into_iter().map(|key| (key, None)).collect();
        labels.extend(declared.iter().map(|(key, value)| (key.as_str(), Some(value))));
        labels.retain(|key, value| live.get(*key) != *value);
        for (key, value) in &labels {
            changes.0.push(Change::new(format!("labels.{key}"), live.get(*key), value));
        }
        json!({ "labels": labels, "annotations": { labels_annotation(context.owner()): label_keys(declared) } })
    }

    pub fn marks(&self) -> Marks {
        Marks::of(&self.object)
    }

    /// The keys of the labels that an owner last declared.
    fn labels_of(&self, owner: Option<&str>) -> Vec<&str> {
        let keys = self.object.metadata().annotations.get(&labels_annotation(owner));
        keys.into_iter().flat_map(|keys| keys.split(',')).collect()
    }

    fn other_with_label(&self, context: &Context<'_>, key: &str) -> Option<&str> {
        let annotations = self.object.metadata().annotations.keys();
        let mut owners =
            annotations.filter_map(|it| it.strip_prefix(LABELS_ANNOTATION)?.strip_prefix('.'));
        owners.find(|it| Some(*it) != context.owner() && self.labels_of(Some(it)).contains(&key))
    }

    /// What other owners lose by these changes. Only labels are recorded one by one.
    pub fn conflicts(&self, context: &Context<'_>, changes: &Changes) -> Vec<Loss> {
        let labels = changes.0.iter().filter_map(|change| change.path.strip_prefix("labels."));
        let taken = labels.filter_map(|key| {
            let owner = self.other_with_label(context, key)?;
            Some(Loss::held(format!("the owner '{owner}' wants another value in the label {key}")))
        });
        let own_affairs = ["labels", "owner", "bundle", "holders", "dropped"];
        let alters = changes.0.iter().any(|it| !own_affairs.contains(&it.attribute()));
        let overruled = alters.then(|| self.marks().ownership.overruled(context.owner()));
        taken.chain(overruled.into_iter().flatten()).collect()
    }

    /// Refuses a filesystem or a handle that its driver would fail on. Only a replacement can change them.
    pub fn check_source(&self) -> Result<()> {
        let Backing { source, csi } = &self.backing;
        if self.settings.volume_mode == VolumeMode::Filesystem {
            source.check_filesystem()?;
        }
        csi.as_ref().map_or(Ok(()), |csi| csi.check_handle(&source.image))
    }

    /// Refuses a volume that can't mount or would corrupt data. The server accepts them all.
    pub fn check_mountable(&self) -> Result<()> {
        let is_shared = self.settings.access_modes.contains(&AccessMode::ReadWriteMany);
        if is_shared && self.settings.volume_mode == VolumeMode::Filesystem {
            let problem = "ReadWriteMany would let several nodes corrupt the filesystem";
            let hint = "Use ReadWriteOnce, or volume_mode => 'Block'";
            return Err(Error::refused(problem).hint(hint));
        }
        let is_static = self.backing.csi.as_ref().is_some_and(|csi| csi.is_static);
        if is_static && self.policy() != ReclaimPolicy::Retain {
            return Err(Error::refused("ceph-csi can't reclaim an image that it didn't create")
                .hint("Use reclaim_policy => 'Retain'"));
        }
        Ok(())
    }
}

fn label_keys(labels: &BTreeMap<String, String>) -> Option<String> {
    (!labels.is_empty()).then(|| labels.keys().map(String::as_str).collect::<Vec<_>>().join(","))
}

/// A new PersistentVolume, without its source.
pub fn build(context: &Context<'_>, name: &str, spec: &Spec) -> Value {
    let declared = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": name,
            "labels": spec.labels,
            "annotations": {
                labels_annotation(context.owner()): spec.labels.as_ref().and_then(label_keys),
            },
        },
        "spec": {
            "capacity": { "storage": spec.capacity.clone().unwrap_or_else(|| Size::Text("1Gi".into())) },
            "accessModes": spec.access_modes.as_deref().unwrap_or(&[AccessMode::ReadWriteOnce]),
            "volumeMode": spec.volume_mode,
            "storageClassName": spec.storage_class,
            "persistentVolumeReclaimPolicy": spec.reclaim_policy.unwrap_or_default(),
            "mountOptions": spec.mount_options,
            "claimRef": spec.reservation(),
        },
    });
    let mut volume = tree::without_nulls(declared);
    Marks::put_new(context, &VOLUMES.key(None, name), &mut volume);
    volume
}
