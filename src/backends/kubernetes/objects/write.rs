//! The writes, and their dry runs.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::live::{self, Live};
use super::wanted::Wanted;
use super::{Context, replace, restart};
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName};
use crate::backends::kubernetes::api::{client, rejection, tree};
use crate::backends::kubernetes::cluster::{discovery, storage};
use crate::backends::kubernetes::lifecycle::removal::Removal;
use crate::backends::kubernetes::lifecycle::replacement::{self, Journal, Replacement};
use crate::backends::kubernetes::ownership::marks::{self, FIELD_MANAGER};
use crate::backends::kubernetes::{Collection, Object};
use crate::model::{Effect, Error, ErrorKind, Found, Key, Result};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// How long the server may go on checking objects against a definition that has just changed.
const PROPAGATION: Duration = Duration::from_secs(5);

/// No stored object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";

/// A planned write.
pub enum Write {
    /// `needs` are the keys of what the object names.
    Create {
        destination: Destination,
        fields: Value,
        needs: Vec<Key>,
    },
    /// `rewrite` goes first, and removes what an apply can't.
    Update {
        live: Live,
        rewrite: Option<Request>,
        fields: Value,
    },
    Replace(Live, Box<Replacement>),
    Finish(Live, Journal),
    /// Cleans up after a replacement that stopped before the deletion, or that left only its annotation behind.
    CallOff(Live),
    /// Any update, and then the restart of the pods.
    Restart(Live, Option<Box<Write>>),
    Remove(Removal),
    Withdraw(Live, Vec<Request>),
}

/// Where an object is, or will be.
pub struct Destination {
    pub collection: Collection,
    pub namespace: Option<String>,
    pub name: String,
}

impl Destination {
    pub fn of(Live { collection, object, .. }: &Live) -> Self {
        let namespace = object.namespace().map(Into::into);
        Self { collection: collection.clone(), namespace, name: object.name().into() }
    }

    pub fn key(&self) -> Key {
        self.collection.key(self.namespace.as_deref(), &self.name)
    }

    pub fn object(&self, fields: &Value) -> Value {
        live::assemble(
            &KindName::of(&self.collection),
            self.namespace.as_deref(),
            &self.name,
            fields,
        )
    }

    fn patch(&self, manager: &str) -> Request {
        let path = self.collection.object_path(self.namespace.as_deref(), &self.name);
        Request::new(Method::PATCH, path).query("fieldManager", manager)
    }

    /// A forced server-side apply. `metadata` holds its preconditions: `uid`, `resourceVersion` or both.
    fn apply(&self, context: &Context<'_>, fields: &Value, metadata: Value) -> Request {
        let mut object = self.object(fields);
        json_patch::merge(&mut object, &json!({ "metadata": metadata }));
        let mut request = self
            .patch(&marks::field_manager(context.owner))
            .query("force", "true")
            .header(CONTENT_TYPE, HeaderValue::from_static("application/apply-patch+yaml"));
        request.body = as_yaml(&object).into();
        request
    }

    pub fn create(&self, context: &Context<'_>, fields: &Value) -> Request {
        self.apply(context, fields, json!({ "resourceVersion": NO_VERSION }))
    }
}

/// JSON that is also valid YAML, since the server parses an apply as YAML. YAML forbids some characters
/// that JSON allows unescaped, and takes others for line breaks.
fn as_yaml(object: &Value) -> String {
    let mut text = String::new();
    for character in object.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text
}

/// Applies fields to an object, and fails if it changed since it was read.
pub fn apply_to(context: &Context<'_>, live: &Live, fields: &Value) -> Request {
    let metadata = live.object.metadata();
    let unchanged = json!({ "uid": metadata.uid, "resourceVersion": metadata.resource_version });
    Destination::of(live).apply(context, fields, unchanged)
}

/// Applies fields that the object already has, to become their manager. Only the uid is a precondition, as
/// a controller may have updated the object meanwhile.
pub fn take_over(context: &Context<'_>, live: &Live, fields: &Value) -> Request {
    Destination::of(live).apply(context, fields, json!({ "uid": live.object.metadata().uid }))
}

/// Turns `current` into `object`, and fails if it changed since it was read. It is a patch, so that
/// it needs no right that an apply doesn't.
pub fn rewrite(live: &Live, current: &Value, object: &Value) -> Request {
    let pointer = |field: &str| PointerBuf::from_tokens([field]);
    let dropped = tree::entries(current)
        .filter(|(field, _)| object.get(field).is_none())
        .map(|(field, _)| json!({ "op": "remove", "path": pointer(field) }));
    let written = tree::entries(object)
        .filter(|(field, value)| *field == "metadata" || current[field] != **value)
        .map(|(field, value)| json!({ "op": "add", "path": pointer(field), "value": value }));
    Destination::of(live)
        .patch(FIELD_MANAGER)
        .query("fieldValidation", "Strict")
        .body("application/json-patch+json", &dropped.chain(written).collect())
}

impl Write {
    /// Sends the dry runs that planning hasn't sent already.
    pub async fn dry_run(&self, context: &Context<'_>) -> Result<()> {
        match self {
            Self::Create { destination, fields, needs } => {
                let request = client::dry_run(destination.create(context, fields));
                match rejection::send(context, &request).await {
                    Err(error) if !misses_what_run_makes(context, &error, destination, needs) => {
                        Err(error)
                    }
                    _ => Ok(()),
                }
            }
            Self::Remove(removal) => removal.dry_run(context).await,
            Self::Restart(live, _) => {
                rejection::send(context, &client::dry_run(restart::request(live))).await.map(drop)
            }
            Self::Update { .. }
            | Self::Replace(..)
            | Self::Finish(..)
            | Self::CallOff(_)
            | Self::Withdraw(..) => Ok(()),
        }
    }

    /// Writes, and returns the object as the server then has it.
    pub async fn apply(self, context: &Context<'_>, wanted: &Wanted) -> Result<Found<Live>> {
        let (collection, object) = match self {
            Self::Create { destination, fields, .. } => {
                let request = destination.create(context, &fields);
                let send = || rejection::send(context, &request);
                (
                    destination.collection.clone(),
                    retry_after_definition_change(context, &wanted.identity.kind, send).await?,
                )
            }
            Self::Update { live, rewrite, fields } => {
                let request = match rewrite {
                    None => apply_to(context, &live, &fields),
                    Some(rewrite) => {
                        rejection::send(context, &rewrite).await?;
                        take_over(context, &live, &fields)
                    }
                };
                (live.collection, rejection::send(context, &request).await?)
            }
            Self::Replace(old, replacement) => {
                (old.collection.clone(), replace::apply(context, wanted, &old, *replacement).await?)
            }
            Self::Finish(live, journal) => {
                (live.collection.clone(), replace::resume(context, wanted, &live, &journal).await?)
            }
            Self::CallOff(live) => (live.collection.clone(), call_off(context, live).await?),
            Self::Restart(live, update) => {
                if let Some(update) = update {
                    Box::pin(update.apply(context, wanted)).await?;
                }
                let restarted = rejection::send(context, &restart::request(&live)).await?;
                (live.collection, restarted)
            }
            Self::Withdraw(Live { collection, mut object, .. }, requests) => {
                for request in requests {
                    object = rejection::send(context, &request).await?;
                }
                (collection, object)
            }
            Self::Remove(removal) => return removal.apply(context).await.map(|()| Found::Absent),
        };
        Ok(Found::Present(Live::new(collection, object)))
    }
}

async fn call_off(context: &Context<'_>, live: Live) -> Result<Object> {
    let mut object = live.object.clone();
    if let Some(journal) = &live.journal {
        if live.built_in() == BuiltIn::PersistentVolume {
            let patch = replacement::policy_patch(&live.policy_before_replacement()?);
            let restored = Object::new(&{
                let mut whole = object.parse()?;
                json_patch::merge(&mut whole, &patch);
                whole
            })?;
            // Its claim may have gone meanwhile, and then only Retain keeps its data.
            if storage::of_volume_write(context, Some(&object), &restored).await?.is_empty() {
                object = rejection::send(
                    context,
                    &client::merge_patch(&live.collection, &object, patch),
                )
                .await?;
            }
        }
        // Another run may have deleted the object since it was read, which makes the journal its only copy.
        rejection::send(context, &client::merge_patch(&live.collection, &object, json!({})))
            .await?;
        journal.remove(context).await?;
    }
    replacement::unmark(context, &live.collection, object).await
}

/// Repeats a request that the server rejects for a moment after this run changed the kind's definition.
pub async fn retry_after_definition_change<T, Send: Future<Output = Result<T>>>(
    context: &Context<'_>,
    kind: &KindName,
    send: impl Fn() -> Send,
) -> Result<T> {
    if !discovery::is_newly_defined(context, kind) {
        return send().await;
    }
    let settled = wait::until("its definition", PROPAGATION, || async {
        Ok(match send().await {
            Err(error) if error.kind == ErrorKind::Rejected => Progress::Waiting(error.message),
            outcome => Progress::Done(outcome),
        })
    });
    match settled.await {
        Ok(outcome) => outcome,
        Err(_) => send().await,
    }
}

/// Whether a dry run failed for want of something, such as a namespace, that a real run makes first.
fn misses_what_run_makes(
    context: &Context<'_>,
    error: &Error,
    destination: &Destination,
    needs: &[Key],
) -> bool {
    let is_pending = |key: &Key| matches!(context.ledger.simulated(key), Some(Effect::Written(_)));
    let is_missed = |Key { name, .. }: &Key| {
        let complaints = [format!("\"{name}\" not found"), format!("with name {name} was found")];
        complaints.iter().any(|complaint| error.message.contains(complaint))
    };
    let definition = KindName::of(&destination.collection).definition_key();
    (error.kind == ErrorKind::Rejected && is_pending(&definition))
        || needs.iter().any(|key| is_pending(key) && is_missed(key))
}
