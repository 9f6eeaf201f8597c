//! Live volumes as declarations of `tautline::rbd_volume` that plan no change.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::source::DEFAULT_KEYRING;
use super::spec::{Reference, Spec, VolumeMode};
use super::survey::Survey;
use super::volume::Volume;
use crate::backends::kubernetes::api::{CLAIMS, Context, DEFAULT_NAMESPACE, Filter, Object, tree};
use crate::backends::kubernetes::cluster::storage;
use crate::model::{Attributes, Result, enumerate, unless_denied};
use crate::support::rbd::Selection;
use crate::support::rbd::key;

const DEFINED_TYPE: &str = "tautline::rbd_volume";

/// The attributes that the defined type leaves unmanaged if they are omitted. It has a default for each of the others.
const OPTIONAL: [&str; 12] = [
    "monitors",
    "pool",
    "user",
    "secret_ref",
    "fs_type",
    "capacity",
    "mount_options",
    "labels",
    "claim",
    "cluster_id",
    "map_options",
    "image_features",
];

/// One volume's declaration.
pub struct Adoption {
    pub type_name: &'static str,
    pub name: String,
    pub attributes: Attributes,
}

/// What has become of the claim that a volume names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Claim {
    Bound,
    /// It is missing, waits, or is being deleted. Declaring it would create or bind it.
    Unbound,
    /// A claim of that name has another volume.
    Taken,
    Hidden,
}

/// The declarations of the selected volumes. Warns of each volume and attribute that is left out.
pub async fn all(context: &Context<'_>, selection: &Selection) -> Result<Vec<Adoption>> {
    let (survey, warn) = (Survey::of(context).await?, |text| context.warnings.add(text));
    let claims = CLAIMS.select(selection.namespace.as_deref(), Filter::Bulk);
    let claims = unless_denied(context.client.list(claims).await)?;
    let claims =
        claims.map(|all| HashMap::<_, _>::from_iter(all.into_iter().map(|it| (it.key(), it))));

    let (mut adoptions, mut notes) = (Vec::new(), Vec::new());
    for volume in survey.persistent.iter().map(|it| &it.volume) {
        let (pool, named) = (volume.backing.image().pool, volume.claim());
        if !selection.has(pool.as_deref(), named.as_ref().and_then(|it| it.namespace.as_deref())) {
            continue;
        }
        let claim = match (&claims, named) {
            (None, Some(_)) => Claim::Hidden,
            (all, named) => {
                let live = all.as_ref().zip(named).and_then(|(all, it)| all.get(&it.key(&CLAIMS)));
                Claim::of(volume, live)?
            }
        };
        let mut own = Vec::new();
        adoptions.extend(adopt(volume, claim, &mut own)?);
        notes.extend(own.into_iter().map(|note| (note, format!("'{}'", volume.name()))));
    }
    let inline = survey.inline.iter().map(|it| &it.volume);
    let inline =
        inline.filter(|it| selection.has(Some(it.source.pool()), Some(&it.address.namespace)));
    let why = "left out: inline in a workload. See `tautline get kubernetes_rbd_volume_source`";
    notes.extend(inline.map(|it| (why.into(), format!("'{}'", it.address))));

    notes.sort();
    for alike in notes.chunk_by(|a, b| a.0 == b.0) {
        let names = enumerate("volume", alike.iter().map(|(_, name)| &**name));
        names
            .zip(alike.first())
            .into_iter()
            .for_each(|(names, (note, _))| warn(format!("{names}: {note}")));
    }
    survey.gaps.iter().for_each(|gap| warn(format!("inline volumes may have gone unseen: {gap}")));
    adoptions.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(adoptions)
}

impl Claim {
    fn of(volume: &Volume, claim: Option<&Object>) -> Result<Self> {
        let Some(claim) = claim else { return Ok(Self::Unbound) };
        let uid = volume.settings.claim_ref.as_ref().and_then(|it| it.uid.as_deref());
        Ok(match storage::volume_name(claim)? {
            Some(other) if other != volume.name() => Self::Taken,
            Some(_) if uid == Some(claim.uid()) && !claim.is_terminating() => Self::Bound,
            _ => Self::Unbound,
        })
    }
}

/// `None` if the volume is left out. `notes` get what its declaration doesn't say, and why.
fn adopt(volume: &Volume, claim: Claim, notes: &mut Vec<String>) -> Result<Option<Adoption>> {
    let obstacle = match storage::provisioner(&volume.object)? {
        Some(_) => Some("dynamically provisioned, and so the provisioner's to manage"),
        None if volume.journal.is_some() => Some("in the middle of a replacement"),
        None if volume.object.is_terminating() => Some("being deleted"),
        None if volume.backing.source.image.is_empty() => Some("without an image"),
        None => None,
    };
    let declarable = obstacle.map_or_else(|| declarable(volume, notes), |it| Err(it.into()));
    let mut spec = match declarable {
        Ok(spec) => spec,
        Err(why) => {
            *notes = vec![format!("left out: {why}")];
            return Ok(None);
        }
    };
    spec.claim.take_if(|_| claim == Claim::Taken);
    notes.extend(
        match claim {
            Claim::Taken => {
                Some("declared without a claim, as the one of that name has another volume")
            }
            Claim::Hidden => Some("manage_claim is false, as the credentials may not list claims"),
            Claim::Unbound if spec.claim.is_some() => {
                Some("manage_claim is false, as no claim is bound now")
            }
            Claim::Unbound | Claim::Bound => None,
        }
        .map(String::from),
    );
    if volume.backing.source.read_only && !volume.is_read_only() {
        notes.push(
            "marked readOnly, but pods can write. To stop them, add read_only => true".into(),
        );
    }

    let name = volume.name().to_owned();
    let is_homeless = spec.secret_ref.as_ref().is_some_and(|it| it.namespace.is_none());
    if is_homeless && (spec.claim.is_none() || volume.backing.csi.is_some()) {
        notes.push(format!("declared as {}, as the Secret has no namespace", super::NAME));
        return Ok(Some(Adoption { type_name: super::NAME, attributes: attributes(&spec), name }));
    }
    let attributes = parameters(&name, &spec, claim == Claim::Bound);
    Ok(Some(Adoption { type_name: DEFINED_TYPE, name, attributes }))
}

/// The live attributes, less those that the server took but Tautline wouldn't. The error says why that can't be done.
fn declarable(volume: &Volume, notes: &mut Vec<String>) -> std::result::Result<Spec, String> {
    let mut spec = volume.attributes();
    // ceph-csi has them in its ConfigMap, under the cluster's ID.
    spec.monitors.take_if(|_| volume.backing.csi.is_some());
    spec.fs_type.take_if(|_| volume.settings.volume_mode == VolumeMode::Block);
    let is_secret = |text: &String| text.contains("secret=") || key::is_in(text);
    let holds_key = |options: &mut Vec<String>| options.iter().any(is_secret);
    let hidden = [
        ("map_options", spec.map_options.take_if(holds_key).is_some()),
        ("mount_options", spec.mount_options.take_if(holds_key).is_some()),
        ("keyring", spec.keyring.take_if(|it| is_secret(it)).is_some()),
    ];
    for (attribute, _) in hidden.into_iter().filter(|(_, is_hidden)| *is_hidden) {
        notes.push(format!("{attribute} is left out, as it holds a key"));
    }
    if key::is_in(&json!(spec).to_string()) {
        return Err("one of its fields holds a key".into());
    }
    while let Err(error) = spec.check() {
        let mut rest = attributes(&spec);
        let faulty = error.path.first().filter(|it| OPTIONAL.contains(&it.as_str()));
        let faulty = faulty.filter(|it| rest.shift_remove(*it).is_some()).ok_or(&error.message)?;
        notes.push(format!("{faulty} is left out: {}", error.message));
        spec = serde_json::from_value(rest.into()).map_err(|_| &error.message)?;
    }
    Ok(spec)
}

fn attributes(spec: &Spec) -> Attributes {
    let all = tree::without_nulls(json!(spec));
    let mut all = all.as_object().cloned().unwrap_or_default();
    let usual = json!({
        "keyring": DEFAULT_KEYRING,
        "read_only": false,
        "access_modes": ["ReadWriteOnce"],
        "volume_mode": "Filesystem",
        "reclaim_policy": "Retain",
        "mounter": "rbd",
        "image_features": ["layering"],
    });
    all.retain(|name, value| usual[name] != *value);
    all
}

/// The defined type's parameters, less those that have their default.
fn parameters(name: &str, spec: &Spec, manages_claim: bool) -> Attributes {
    let (claim, secret) =
        (&spec.claim, spec.secret_ref.as_ref().map(|it| it.beside(spec.claim.as_ref())));
    let home = |it: &Option<Reference>| it.as_ref().and_then(|it| it.namespace.clone());
    let named = |it: &Option<Reference>| it.as_ref().map_or(json!(false), |it| json!(it.name));
    let namespace = home(claim).unwrap_or_else(|| DEFAULT_NAMESPACE.into());
    let mut all = attributes(&Spec { claim: None, secret_ref: None, ..spec.clone() });
    all.retain(|parameter, value| parameter != "image" || value != name);
    let with_defaults: [(&str, Value, Value); 5] = [
        ("namespace", json!(namespace), json!(DEFAULT_NAMESPACE)),
        ("claim", named(claim), json!(name)),
        ("manage_claim", json!(manages_claim || claim.is_none()), json!(true)),
        ("secret", named(&secret), json!(format!("{name}-ceph"))),
        ("secret_namespace", json!(home(&secret).as_ref().unwrap_or(&namespace)), json!(namespace)),
    ];
    let unusual = with_defaults.into_iter().filter(|(_, value, default)| value != default);
    all.extend(unusual.map(|(parameter, value, _)| (parameter.into(), value)));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adopted(change: Value, claim: Claim) -> (Option<(&'static str, Value)>, String) {
        let mut volume = json!({
            "metadata": {"name": "db"},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "claimRef": {"namespace": "shop", "name": "db"},
                "rbd": {"monitors": ["a"], "image": "db", "secretRef": {"name": "db-ceph"}},
            },
        });
        json_patch::merge(&mut volume, &change);
        let mut notes = Vec::new();
        let adoption = adopt(&Volume::unsaved(&volume).unwrap(), claim, &mut notes).unwrap();
        (adoption.map(|it| (it.type_name, it.attributes.into())), notes.join("; "))
    }

    #[test]
    fn says_only_what_differs_from_the_defaults() {
        let usual = json!({"monitors": ["a"], "pool": "rbd", "user": "admin", "fs_type": "ext4",
                           "driver": "in-tree", "namespace": "shop"});
        let secret = |secret| json!({"spec": {"rbd": {"secretRef": secret}}});
        for (change, claim, more, note) in [
            (json!({}), Claim::Bound, json!({}), ""),
            (json!({}), Claim::Unbound, json!({"manage_claim": false}), "no claim is bound"),
            (json!({}), Claim::Hidden, json!({"manage_claim": false}), "may not list claims"),
            (
                secret(json!({"namespace": "shop"})),
                Claim::Taken,
                json!({"namespace": null, "claim": false, "secret_namespace": "shop"}),
                "has another volume",
            ),
            (secret(json!(null)), Claim::Bound, json!({"secret": false}), ""),
            (
                secret(json!({"name": "No"})),
                Claim::Bound,
                json!({"secret": false}),
                "secret_ref is left",
            ),
            (
                json!({"spec": {"rbd": {"monitors": ["a b:c"]}}}),
                Claim::Bound,
                json!({"monitors": null}),
                "monitors is left out",
            ),
            (
                json!({"spec": {"rbd": {"readOnly": true}}}),
                Claim::Bound,
                json!({}),
                "pods can write",
            ),
        ] {
            let mut expected = usual.clone();
            json_patch::merge(&mut expected, &more);
            let (adoption, notes) = adopted(change, claim);
            assert_eq!(adoption, Some((DEFINED_TYPE, expected)));
            assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{notes}");
        }
    }

    #[test]
    fn leaves_out_what_is_not_to_be_adopted_and_any_key() {
        for (metadata, why) in [
            (json!({"annotations": {"pv.kubernetes.io/provisioned-by": "x"}}), "dynamically"),
            (json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}), "being deleted"),
        ] {
            let (adoption, notes) = adopted(json!({"metadata": metadata}), Claim::Bound);
            assert!(adoption.is_none() && notes.contains(why), "{notes}");
        }
        let csi = json!({"driver": "rbd.csi.ceph.com", "volumeHandle": "db", "volumeAttributes":
                         {"staticVolume": "true", "mapOptions": "krbd:notrim,secret=marker"}});
        let (adoption, notes) = adopted(json!({"spec": {"rbd": null, "csi": csi}}), Claim::Bound);
        assert!(!format!("{:?} {notes}", adoption.unwrap()).contains("marker"));
    }
}
