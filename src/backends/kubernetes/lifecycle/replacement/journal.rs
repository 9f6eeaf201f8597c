//! The record that lets the next run finish a replacement that was cut short.
//!
//! A volume's record is kept in a placeholder PersistentVolume that nothing can bind. That needs no further
//! rights, shows in every list of volumes, and can't be edited by a namespace's tenants. Any other object's
//! record is kept in a Secret, since the object may itself be one. The formats are stored on users'
//! servers: see `docs/replacing.md`.

use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backends::kubernetes::api::{
    Collection, Context, Filter, Object, Place, Propagation, SECRETS, VOLUMES, tree,
};
use crate::backends::kubernetes::cluster::view::{self, Table};
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::ownership::marks::IMAGE;
use crate::model::{Change, Error, ErrorKind, Key, Result, short_hash, unless, unless_denied};
use crate::support::cache::Age;

const PREFIX: &str = "tautline-replacing-";
/// The placeholder volume's annotation, and the Secret's type.
const RECORD: &str = "tautline/replacement";
/// The annotation on an object whose record is in a Secret. For a live object without it, no record is looked for.
pub const MARK: &str = "tautline/replacing";
/// The annotation on an object that a run is about to replace, or whose replacement it calls off.
pub const FENCE: &str = "tautline/attempt";
/// Where the Secret goes if the object has no namespace, or its own has no room.
const FALLBACK_NAMESPACE: &str = "kube-system";
const FORMAT: u32 = 1;
const LONGEST_NAME: usize = 253;

/// The saved object that a replacement is to create.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub(super) format: u32,
    /// Tells the old object from the new.
    pub old_uid: String,
    /// A volume's policy before it was set to Retain, in case the replacement is called off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_policy: Option<String>,
    #[serde(alias = "volume")]
    pub object: Value,
    /// The old object's `managedFields`. They are restored afterwards, as a creation credits all to one manager.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub managed_fields: Value,
    /// Whether `force` allowed the deletion, so that a claim's protection may be lifted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
    /// The uids of [what goes](super::abandoned) once the old object has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<String>,
}

impl Record {
    pub fn new(old: &Object, old_policy: Option<String>, object: Value) -> Self {
        Self { format: FORMAT, old_uid: old.uid().into(), old_policy, object, ..Self::default() }
    }

    /// The ways to save this record, best first. Each is tried without the object's labels,
    /// which selectors might match, and then with them, as an admission policy may demand labels.
    pub fn journals(&self, old: &Object) -> Result<Vec<Journal>> {
        let plain = match old.is(&VOLUMES) {
            true => vec![self.placeholder(old.name())],
            false => places(old.namespace()).map(|it| self.secret(old, it)).collect(),
        };
        let labels = json!({ "metadata": { "labels": self.object["metadata"]["labels"] } });
        let (record, mut journals) = (Arc::new(self.clone()), Vec::new());
        for carrier in plain {
            let both = [carrier.clone()?, carrier?.patched(&labels)?].into_iter();
            let both = both.dedup_by(|a, b| a.metadata().labels == b.metadata().labels);
            journals.extend(both.map(|carrier| Journal { carrier, record: Arc::clone(&record) }));
        }
        Ok(journals)
    }

    fn placeholder(&self, volume: &str) -> Result<Object> {
        let (name, mut record) = (placeholder_name(volume), json!(self));
        if name.len() > LONGEST_NAME {
            return Err(Error::refused("its name is too long for a replacement's record"));
        }
        tree::take(&mut record, &["object"]);
        tree::set(&mut record, &["volume"], self.object.clone());
        // It stands in for the new volume, to a run that looks for other writers.
        let image = self.object["metadata"]["labels"].get(IMAGE).map(|hash| json!({ IMAGE: hash }));
        let body = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": { "name": name, "labels": image, "annotations": { RECORD: record.to_string() } },
            "spec": {
                "capacity": { "storage": "1" },
                "accessModes": ["ReadOnlyMany"],
                "persistentVolumeReclaimPolicy": "Retain",
                "storageClassName": "tautline-replacing",
                "claimRef": { "namespace": "kube-system", "name": "tautline-replacing" },
                "csi": { "driver": "replacing.tautline.invalid", "volumeHandle": volume },
            },
        });
        Object::new(&VOLUMES, &tree::without_nulls(body))
    }

    fn secret(&self, old: &Object, namespace: &str) -> Result<Object> {
        let body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": secret_name(&old.key()), "namespace": namespace },
            "type": RECORD,
            "data": self.as_data(),
        });
        Object::new(&SECRETS, &body)
    }

    fn as_data(&self) -> Value {
        json!({ "record": BASE64_STANDARD.encode(json!(self).to_string()) })
    }
}

/// A record, and the object that holds it on the server, or is to.
#[derive(Clone, Display)]
#[display("{}", describe(carrier))]
pub struct Journal {
    pub carrier: Object,
    pub record: Arc<Record>,
}

pub fn placeholder_name(volume: &str) -> String {
    format!("{PREFIX}{volume}")
}

/// The name of the volume that `object` is the placeholder of.
pub fn subject(object: &Object) -> Option<&str> {
    object.name().strip_prefix(PREFIX).filter(|_| object.annotation(RECORD).is_some())
}

/// The name of an object's record, which is also the value of its [`MARK`].
pub fn secret_name(object: &Key) -> String {
    format!("{PREFIX}{}", short_hash(&object.to_string(), 10))
}

/// Whether an object is part of a replacement whose record is, or was, a Secret.
pub fn is_marked(object: &Object) -> bool {
    object.annotation(MARK).is_some_and(|mark| mark == secret_name(&object.key()))
}

pub fn is_fenced(object: &Object) -> bool {
    object.annotation(FENCE).is_some()
}

fn places(namespace: Option<&str>) -> impl Iterator<Item = &str> {
    namespace.filter(|it| *it != FALLBACK_NAMESPACE).into_iter().chain([FALLBACK_NAMESPACE])
}

fn describe(carrier: &Object) -> String {
    match carrier.is(&VOLUMES) {
        true => format!("the placeholder volume {}", carrier.name()),
        false => carrier.key().to_string(),
    }
}

/// One list serves all the objects that are missing from a namespace.
pub async fn secrets(context: &Context<'_>, namespace: Option<&str>, age: Age) -> Result<Table> {
    view::list(context, SECRETS.select(namespace, Filter::Typed(RECORD)), age).await
}

/// The new object in one of those Secrets.
pub fn saved_in(secret: &Object) -> Option<Value> {
    serde_json::from_slice(&record_in(secret)?).ok().map(|it: Record| it.object)
}

/// The objects whose replacement is recorded in a Secret, in any namespace. A record that can't be read stands
/// for its object.
pub async fn recorded_in_secrets(context: &Context<'_>) -> Result<Vec<String>> {
    let subject = |carrier: &Object| {
        let object = saved_in(carrier)?;
        let (kind, metadata) = (object["kind"].as_str()?, &object["metadata"]);
        let path = metadata["namespace"].as_str().into_iter().chain(metadata["name"].as_str());
        Some(format!("{kind} {}", path.format("/")))
    };
    let carriers = context.client.list(SECRETS.select(None, Filter::Typed(RECORD))).await?;
    Ok(carriers.iter().map(|it| subject(it).unwrap_or_else(|| describe(it))).collect())
}

fn record_in(secret: &Object) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret.value().ok()?["data"]["record"].as_str()?).ok()
}

impl Journal {
    /// The journal of an object that was found `live`, or missing, by `read_at`. Only a later look is sure to
    /// find it: a journal is written before the old object goes, and removed after the new one is there.
    pub async fn find(
        context: &Context<'_>,
        collection: &Collection,
        (namespace, name): Place<'_>,
        live: Option<&Object>,
        read_at: Instant,
    ) -> Result<Option<Self>> {
        if *collection == VOLUMES {
            let carrier = context.client.get(&VOLUMES, (None, &placeholder_name(name))).await?;
            return Self::of_placeholder(carrier.as_ref());
        }
        for place in places(namespace).filter(|_| live.is_none_or(is_marked)) {
            let key = SECRETS.identity(Some(place), &secret_name(&collection.key(namespace, name)));
            // Credentials that may not list here are never used to save a record here.
            let listed = unless_denied(secrets(context, Some(place), Age::Since(read_at)).await)?;
            if let Some(carrier) = listed.and_then(|all| all.get(&key)) {
                let text = record_in(&carrier).unwrap_or_default();
                return Self::parse(&carrier, &text, name).map(Some);
            }
        }
        Ok(None)
    }

    /// The journal in a volume, if that is a placeholder.
    pub fn of_placeholder(volume: Option<&Object>) -> Result<Option<Self>> {
        let parse =
            |it: &Object| Some(Self::parse(it, it.annotation(RECORD)?.as_bytes(), subject(it)?));
        volume.and_then(parse).transpose()
    }

    fn parse(carrier: &Object, text: &[u8], subject: &str) -> Result<Self> {
        let is_ours = |it: &Record| it.format == FORMAT && it.object["metadata"]["name"] == subject;
        let record = serde_json::from_slice(text).ok().filter(is_ours).ok_or_else(|| {
            let holder = describe(carrier);
            Error::refused(format!("{holder} holds an unfinished replacement that can't be read"))
                .hint("Finish it with the version of Tautline that began it")
        })?;
        Ok(Self { carrier: carrier.clone(), record: record.into() })
    }

    /// Whether the old object was deleted, so that the replacement can no longer be called off.
    pub fn is_committed(&self, live: &Object) -> bool {
        // A later object with a fence is on its own way to being replaced, and this record is a leftover.
        if live.uid() == self.record.old_uid { live.is_terminating() } else { !is_fenced(live) }
    }

    /// The change that says what becomes of an interrupted replacement.
    pub fn change(outcome: &str) -> Change {
        Change::resumption("replacement", "interrupted", outcome)
    }

    /// Fails unless the credentials may save it, remove it, and list it as the next run would have to.
    pub async fn check(&self, context: &Context<'_>) -> Result<()> {
        // A conflict comes after all checks have passed.
        unless(ErrorKind::Conflict, self.carrier.creation().quiet().check(context).await)?;
        self.carrier.check_deletion(context, Propagation::Background).await?;
        if let Some(namespace) = self.carrier.namespace() {
            secrets(context, Some(namespace), Age::Any).await?;
        }
        Ok(())
    }

    /// Records these as [abandoned](super::abandoned) too, if the credentials may.
    pub async fn add_abandoned(&self, context: &Context<'_>, objects: &[Object]) -> Result<()> {
        let known = self.record.abandoned.iter().map(String::as_str);
        let abandoned: Vec<String> =
            known.chain(objects.iter().map(Object::uid)).unique().map(Into::into).collect();
        if abandoned != self.record.abandoned {
            let data = Record { abandoned, ..Record::clone(&self.record) }.as_data();
            unless_denied(self.carrier.amend(json!({ "data": data })).quiet().send(context).await)?;
        }
        Ok(())
    }

    pub async fn remove(&self, context: &Context<'_>) -> Result<()> {
        removal::discard(context, &self.carrier).await
    }
}
