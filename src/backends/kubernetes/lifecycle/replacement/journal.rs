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
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backends::kubernetes::api::client;
use crate::backends::kubernetes::api::object::SECRETS;
use crate::backends::kubernetes::cluster::dependents::Propagation;
use crate::backends::kubernetes::cluster::storage::VOLUMES;
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::{Collection, Context, Object};
use crate::model::{Change, Error, Result, short_hash, unless_denied};
use crate::support::cache::{Age, CachedBy};
use crate::transport::http::Request;

const PREFIX: &str = "tautline-replacing-";
/// The placeholder volume's annotation, and the Secret's type.
const RECORD: &str = "tautline/replacement";
/// The annotation on an object whose record is in a Secret. For a live object without it, no record is looked for.
pub const MARK: &str = "tautline/replacing";
/// Where the Secret goes if the object has no namespace, or its own has no room.
const FALLBACK_NAMESPACE: &str = "kube-system";
const FORMAT: u32 = 1;
const LONGEST_NAME: usize = 253;

/// The saved object that a replacement is to create.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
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
}

/// An object that would hold a record.
pub struct Holder {
    pub collection: &'static Collection,
    pub body: Value,
}

impl Record {
    pub fn new(old: &Object, old_policy: Option<String>, object: Value) -> Self {
        let old_uid = old.metadata().uid.clone();
        Self {
            format: FORMAT,
            old_uid,
            old_policy,
            object,
            managed_fields: Value::Null,
            is_forced: false,
        }
    }

    /// The objects that could hold this record, best first. Each is tried without the object's labels,
    /// which selectors might match, and then with them, as an admission policy may demand labels.
    pub fn holders(&self, collection: &Collection, old: &Object) -> Result<Vec<Holder>> {
        let plain = match *collection == VOLUMES {
            true => vec![self.placeholder(old.name())?],
            false => places(old.namespace()).map(|it| self.secret(collection, old, it)).collect(),
        };
        let labels = json!({ "metadata": { "labels": self.object["metadata"]["labels"] } });
        let both = plain.into_iter().flat_map(|Holder { collection, body }| {
            let mut labelled = body.clone();
            json_patch::merge(&mut labelled, &labels);
            let labelled = (labelled != body).then_some(labelled);
            std::iter::once(body).chain(labelled).map(move |body| Holder { collection, body })
        });
        Ok(both.collect())
    }

    fn placeholder(&self, volume: &str) -> Result<Holder> {
        let name = placeholder_name(volume)
            .ok_or_else(|| Error::refused("its name is too long for a replacement's record"))?;
        let mut record = json!(self);
        if let Some(fields) = record.as_object_mut() {
            let object = fields.shift_remove("object");
            fields.extend(object.map(|object| ("volume".into(), object)));
        }
        let body = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": { "name": name, "annotations": { RECORD: record.to_string() } },
            "spec": {
                "capacity": { "storage": "1" },
                "accessModes": ["ReadOnlyMany"],
                "persistentVolumeReclaimPolicy": "Retain",
                "storageClassName": "tautline-replacing",
                "claimRef": { "namespace": "kube-system", "name": "tautline-replacing" },
                "csi": { "driver": "replacing.tautline.invalid", "volumeHandle": volume },
            },
        });
        Ok(Holder { collection: &VOLUMES, body })
    }

    fn secret(&self, collection: &Collection, old: &Object, namespace: &str) -> Holder {
        let name = secret_name(collection, old.namespace(), old.name());
        let body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "namespace": namespace },
            "type": RECORD,
            "data": { "record": BASE64_STANDARD.encode(json!(self).to_string()) },
        });
        Holder { collection: &SECRETS, body }
    }
}

impl Holder {
    fn namespace(&self) -> Option<&str> {
        self.body["metadata"]["namespace"].as_str()
    }

    pub fn description(&self) -> String {
        describe(
            self.collection,
            self.namespace(),
            self.body["metadata"]["name"].as_str().unwrap_or_default(),
        )
    }

    pub fn creation(&self) -> Request {
        client::create(self.collection, self.namespace(), &self.body)
    }

    /// Stores the record, after removing an `earlier` one. That is safe while the old object stands.
    pub async fn save(
        &self,
        context: &Context<'_>,
        record: &Record,
        earlier: Option<&Journal>,
    ) -> Result<Journal> {
        if let Some(earlier) = earlier {
            earlier.remove(context).await?;
        }
        let saved = context.client.write(&self.creation(), context.warnings).await;
        context.memo.forget::<Secrets>();
        Ok(Journal { collection: self.collection, holder: saved?, record: record.clone().into() })
    }
}

/// A record on the server.
#[derive(Clone)]
pub struct Journal {
    collection: &'static Collection,
    holder: Object,
    pub record: Arc<Record>,
}

/// The name of a volume's placeholder, unless that would be too long.
pub fn placeholder_name(volume: &str) -> Option<String> {
    Some(format!("{PREFIX}{volume}")).filter(|name| name.len() <= LONGEST_NAME)
}

/// The name of the volume that `object` is the placeholder of.
pub fn subject(object: &Object) -> Option<&str> {
    object
        .name()
        .strip_prefix(PREFIX)
        .filter(|_| object.metadata().annotations.contains_key(RECORD))
}

/// The name of an object's record, which is also the value of its [`MARK`].
pub fn secret_name(collection: &Collection, namespace: Option<&str>, name: &str) -> String {
    format!("{PREFIX}{}", short_hash(&collection.key(namespace, name).to_string(), 10))
}

/// Whether an object is part of a replacement whose record is, or was, a Secret.
pub fn is_marked(collection: &Collection, object: &Object) -> bool {
    let mark = object.metadata().annotations.get(MARK);
    mark.is_some_and(|mark| *mark == secret_name(collection, object.namespace(), object.name()))
}

fn places(namespace: Option<&str>) -> impl Iterator<Item = &str> {
    namespace.filter(|it| *it != FALLBACK_NAMESPACE).into_iter().chain([FALLBACK_NAMESPACE])
}

fn describe(collection: &Collection, namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(_) => collection.key(namespace, name).to_string(),
        None => format!("the placeholder volume {name}"),
    }
}

/// The Secrets that hold records, by namespace.
#[derive(Default)]
struct Secrets(CachedBy<String, Vec<Object>>);

async fn list_secrets(context: &Context<'_>, namespace: &str) -> Result<Vec<Object>> {
    let request = Request::get(SECRETS.path(Some(namespace)));
    context.client.list_all(request.query("fieldSelector", format!("type={RECORD}"))).await
}

/// One list serves all the objects that are missing from a namespace.
async fn find_secret(
    context: &Context<'_>,
    namespace: &str,
    name: &str,
    age: Age,
) -> Result<Option<Object>> {
    let slot = context.memo.get::<Secrets>().0.of(namespace);
    match unless_denied(slot.get(age, list_secrets(context, namespace)).await)? {
        Some(all) => Ok(all.into_iter().find(|secret| secret.name() == name)),
        // Credentials that may not list here are never used to save a record here.
        None => Ok(None),
    }
}

/// Fails if the credentials may not list the holder, as the next run then couldn't find the record.
pub async fn check_findable(context: &Context<'_>, holder: &Holder) -> Result<()> {
    let Some(namespace) = holder.namespace() else { return Ok(()) };
    list_secrets(context, namespace).await.map(drop)
}

impl Journal {
    /// The journal of an object that was found `live`, or missing, by `read_at`. Only a later look is sure to
    /// find it: a journal is written before the old object goes, and removed after the new one is there.
    pub async fn find(
        context: &Context<'_>,
        collection: &Collection,
        (namespace, name): (Option<&str>, &str),
        live: Option<&Object>,
        read_at: Instant,
    ) -> Result<Option<Self>> {
        if *collection == VOLUMES {
            let Some(name) = placeholder_name(name) else { return Ok(None) };
            let holder = context.client.get(&VOLUMES, None, &name).await?;
            return holder
                .filter(|it| subject(it).is_some())
                .as_ref()
                .map(Self::of_volume)
                .transpose();
        }
        if live.is_some_and(|live| !is_marked(collection, live)) {
            return Ok(None);
        }
        for place in places(namespace) {
            let secret = secret_name(collection, namespace, name);
            if let Some(holder) = find_secret(context, place, &secret, Age::Since(read_at)).await? {
                let data = holder.parse::<Secret>()?.data.unwrap_or_default();
                let text = data.get("record").map(|bytes| bytes.0.as_slice());
                return Self::parse(&SECRETS, &holder, text, name).map(Some);
            }
        }
        Ok(None)
    }

    /// The journal in a placeholder volume.
    pub fn of_volume(holder: &Object) -> Result<Self> {
        let text = holder.metadata().annotations.get(RECORD).map(String::as_bytes);
        Self::parse(&VOLUMES, holder, text, subject(holder).unwrap_or_default())
    }

    fn parse(
        collection: &'static Collection,
        holder: &Object,
        text: Option<&[u8]>,
        subject: &str,
    ) -> Result<Self> {
        let record = text.and_then(|text| serde_json::from_slice::<Record>(text).ok());
        let record =
            record.filter(|it| it.format == FORMAT && it.object["metadata"]["name"] == subject);
        let journal =
            record.map(|it| Self { collection, holder: holder.clone(), record: it.into() });
        journal.ok_or_else(|| {
            let holder = describe(collection, holder.namespace(), holder.name());
            Error::refused(format!("{holder} holds an unfinished replacement that can't be read"))
                .hint("Finish it with the version of Tautline that began it")
        })
    }

    pub fn description(&self) -> String {
        describe(self.collection, self.holder.namespace(), self.holder.name())
    }

    /// Whether the old object was deleted, so that the replacement can no longer be called off.
    pub fn is_committed(&self, live: &Object) -> bool {
        live.metadata().uid != self.record.old_uid || live.metadata().deletion_timestamp.is_some()
    }

    /// The change that says what becomes of an interrupted replacement.
    pub fn change(outcome: &str) -> Change {
        Change::resumption("replacement", "interrupted", outcome)
    }

    pub async fn remove(&self, context: &Context<'_>) -> Result<()> {
        // The controller updates a volume's status, so only the uid is made a precondition.
        let options = json!({ "preconditions": { "uid": self.holder.metadata().uid } });
        let request = client::delete(self.collection, &self.holder, Propagation::Background);
        let removed = context.client.remove(&request.json(&options), context.warnings).await;
        context.memo.forget::<Secrets>();
        removed?;
        removal::await_gone(context, self.collection, &self.holder, true).await
    }
}
