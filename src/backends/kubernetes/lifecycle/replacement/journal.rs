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

use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{Collection, Object, SECRETS, VOLUMES};
use crate::backends::kubernetes::api::requests;
use crate::backends::kubernetes::cluster::view::{self, Filter, Table};
use crate::backends::kubernetes::lifecycle::removal;
use crate::model::{Change, Error, Result, short_hash, unless_denied};
use crate::support::cache::Age;
use crate::transport::http::Request;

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
pub struct Carrier {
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
    pub fn carriers(&self, collection: &Collection, old: &Object) -> Result<Vec<Carrier>> {
        let plain = match *collection == VOLUMES {
            true => vec![self.placeholder(old.name())?],
            false => places(old.namespace()).map(|it| self.secret(collection, old, it)).collect(),
        };
        let labels = json!({ "metadata": { "labels": self.object["metadata"]["labels"] } });
        let both = plain.into_iter().flat_map(|Carrier { collection, body }| {
            let mut labelled = body.clone();
            json_patch::merge(&mut labelled, &labels);
            let labelled = (labelled != body).then_some(labelled);
            std::iter::once(body).chain(labelled).map(move |body| Carrier { collection, body })
        });
        Ok(both.collect())
    }

    fn placeholder(&self, volume: &str) -> Result<Carrier> {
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
        Ok(Carrier { collection: &VOLUMES, body })
    }

    fn secret(&self, collection: &Collection, old: &Object, namespace: &str) -> Carrier {
        let name = secret_name(collection, old.namespace(), old.name());
        let body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "namespace": namespace },
            "type": RECORD,
            "data": { "record": BASE64_STANDARD.encode(json!(self).to_string()) },
        });
        Carrier { collection: &SECRETS, body }
    }
}

impl Carrier {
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
        requests::create(self.collection, self.namespace(), &self.body)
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
        let carrier = context.client.write(&self.creation(), context.warnings).await?;
        Ok(Journal { collection: self.collection, carrier, record: record.clone().into() })
    }
}

/// A record on the server.
#[derive(Clone)]
pub struct Journal {
    collection: &'static Collection,
    carrier: Object,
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

pub fn is_fenced(object: &Object) -> bool {
    object.metadata().annotations.contains_key(FENCE)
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

/// One list serves all the objects that are missing from a namespace.
async fn secrets(context: &Context<'_>, namespace: &str, age: Age) -> Result<Table> {
    view::list(
        context,
        &SECRETS,
        Some(namespace),
        Filter::Field(&format!("type={RECORD}"), |_| false),
        age,
    )
    .await
}

/// Fails if the credentials may not list the carrier, as the next run then couldn't find the record.
pub async fn check_findable(context: &Context<'_>, carrier: &Carrier) -> Result<()> {
    let Some(namespace) = carrier.namespace() else { return Ok(()) };
    secrets(context, namespace, Age::Any).await.map(drop)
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
            let carrier = context.client.get(&VOLUMES, None, &name).await?;
            return carrier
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
            // Credentials that may not list here are never used to save a record here.
            let listed = unless_denied(secrets(context, place, Age::Since(read_at)).await)?;
            if let Some(carrier) =
                listed.and_then(|all| all.get(&SECRETS.identity(Some(place), &secret)))
            {
                let data = carrier.parse::<Secret>()?.data.unwrap_or_default();
                let text = data.get("record").map(|bytes| bytes.0.as_slice());
                return Self::parse(&SECRETS, &carrier, text, name).map(Some);
            }
        }
        Ok(None)
    }

    /// The journal in a placeholder volume.
    pub fn of_volume(carrier: &Object) -> Result<Self> {
        let text = carrier.metadata().annotations.get(RECORD).map(String::as_bytes);
        Self::parse(&VOLUMES, carrier, text, subject(carrier).unwrap_or_default())
    }

    fn parse(
        collection: &'static Collection,
        carrier: &Object,
        text: Option<&[u8]>,
        subject: &str,
    ) -> Result<Self> {
        let record = text.and_then(|text| serde_json::from_slice::<Record>(text).ok());
        let record =
            record.filter(|it| it.format == FORMAT && it.object["metadata"]["name"] == subject);
        let journal =
            record.map(|it| Self { collection, carrier: carrier.clone(), record: it.into() });
        journal.ok_or_else(|| {
            let carrier = describe(collection, carrier.namespace(), carrier.name());
            Error::refused(format!("{carrier} holds an unfinished replacement that can't be read"))
                .hint("Finish it with the version of Tautline that began it")
        })
    }

    pub fn description(&self) -> String {
        describe(self.collection, self.carrier.namespace(), self.carrier.name())
    }

    /// Whether the old object was deleted, so that the replacement can no longer be called off.
    pub fn is_committed(&self, live: &Object) -> bool {
        // A later object with a fence is on its own way to being replaced, and this record is a leftover.
        if live.metadata().uid == self.record.old_uid {
            live.is_terminating()
        } else {
            !is_fenced(live)
        }
    }

    /// The change that says what becomes of an interrupted replacement.
    pub fn change(outcome: &str) -> Change {
        Change::resumption("replacement", "interrupted", outcome)
    }

    pub async fn remove(&self, context: &Context<'_>) -> Result<()> {
        removal::discard(context, self.collection, &self.carrier).await
    }
}
