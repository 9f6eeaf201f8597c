//! The writes, and their dry runs.

use std::time::Duration;

use serde_json::{Value, json};

use super::live::{self, Live};
use super::wanted::Wanted;
use super::{replace, restart};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::KindName;
use crate::backends::kubernetes::api::object::{Collection, Object, VOLUMES};
use crate::backends::kubernetes::api::{rejection, requests};
use crate::backends::kubernetes::cluster::discovery;
use crate::backends::kubernetes::lifecycle::removal::Removal;
use crate::backends::kubernetes::lifecycle::replacement::Replacement;
use crate::backends::kubernetes::ownership::managers;
use crate::backends::kubernetes::ownership::marks::Marks;
use crate::backends::kubernetes::rbd::embedded;
use crate::model::{Effect, Error, ErrorKind, Found, Key, Plan, Result};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// How long the server may go on checking objects against a definition that has just changed.
const PROPAGATION: Duration = Duration::from_secs(5);

const ATTEMPTS: usize = 10;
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
    /// An apply of `fields`. `rewrite` goes before it and `unmarking` after it, to remove what it can't.
    Update {
        live: Live,
        rewrite: Option<Request>,
        fields: Value,
        unmarking: Option<Value>,
    },
    Replace(Live, Box<Replacement>),
    /// Any update, and then the restart of the pods.
    Restart(Live, Option<Box<Write>>),
    Remove(Removal),
    Release(Collection, Request),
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

    /// A forced server-side apply. `metadata` holds its preconditions: `uid`, `resourceVersion` or both.
    fn apply(&self, context: &Context<'_>, fields: &Value, metadata: Value) -> Request {
        let mut object = self.object(fields);
        json_patch::merge(&mut object, &json!({ "metadata": metadata }));
        requests::apply(&managers::field_manager(context.owner()), &self.collection, &object)
    }

    pub fn create(&self, context: &Context<'_>, fields: &Value) -> Request {
        self.apply(context, fields, json!({ "resourceVersion": NO_VERSION }))
    }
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

impl Write {
    pub fn replacing(live: &Live, plan: Plan<Replacement>) -> Plan<Self> {
        plan.map(|replacement| Self::Replace(live.clone(), replacement.into()))
    }

    /// Sends the dry runs that planning hasn't sent already.
    pub async fn dry_run(&self, context: &Context<'_>) -> Result<()> {
        match self {
            Self::Create { destination, fields, needs } => {
                let request = requests::dry_run(destination.create(context, fields));
                match rejection::send(context, &request).await {
                    Err(error) if !misses_what_run_makes(context, &error, destination, needs) => {
                        Err(error)
                    }
                    _ => Ok(()),
                }
            }
            Self::Remove(removal) => removal.dry_run(context).await,
            Self::Restart(live, _) => {
                rejection::send(context, &requests::dry_run(restart::request(live))).await.map(drop)
            }
            Self::Release(_, request) => {
                rejection::send(context, &requests::dry_run(request.clone())).await.map(drop)
            }
            Self::Update { .. } | Self::Replace(..) => Ok(()),
        }
    }

    /// Writes, and returns the object as the server then has it.
    pub async fn apply(self, context: &Context<'_>, wanted: &Wanted) -> Result<Found<Live>> {
        let (collection, object) = match self {
            Self::Create { destination, fields, .. } => {
                let request = destination.create(context, &fields);
                let send = || rejection::send(context, &request);
                let new =
                    retry_after_definition_change(context, &wanted.identity.kind, send).await?;
                if destination.collection == VOLUMES {
                    embedded::confirm_creation(context, &new).await?;
                }
                (destination.collection.clone(), new)
            }
            Self::Update { live, rewrite, fields, unmarking } => {
                let apply = |object: &Object| {
                    apply_to(context, &Live::new(live.collection.clone(), object.clone()), &fields)
                };
                let mut object = match rewrite {
                    None => rejection::send(context, &apply(&live.object)).await?,
                    Some(rewrite) => {
                        let rewritten = rejection::send(context, &rewrite).await?;
                        follow_up(context, &live.collection, rewritten, apply).await?
                    }
                };
                if let Some(patch) = unmarking {
                    let unmark = |object: &Object| {
                        requests::merge_patch(&live.collection, object, patch.clone())
                    };
                    object = follow_up(context, &live.collection, object, unmark).await?;
                }
                (live.collection, object)
            }
            Self::Replace(old, replacement) => {
                let new = replacement.apply(context, &replace::Whole { wanted, old: &old }).await?;
                (old.collection, new)
            }
            Self::Restart(live, update) => {
                if let Some(update) = update {
                    Box::pin(update.apply(context, wanted)).await?;
                }
                let restarted = rejection::send(context, &restart::request(&live)).await?;
                (live.collection, restarted)
            }
            Self::Release(collection, request) => {
                (collection, rejection::send(context, &request).await?)
            }
            Self::Remove(removal) => return removal.apply(context).await.map(|()| Found::Absent),
        };
        Ok(Found::Present(Live::new(collection, object)))
    }
}

/// Sends the second write of an update. A controller may come between the two, but not another holder, whose
/// marks it would undo.
async fn follow_up(
    context: &Context<'_>,
    collection: &Collection,
    mut object: Object,
    request: impl Fn(&Object) -> Request,
) -> Result<Object> {
    let standing = |it: &Object| (it.metadata().uid.clone(), Marks::of(collection, it).ownership);
    for _ in 1..ATTEMPTS {
        match rejection::send(context, &request(&object)).await {
            Err(error) if error.kind == ErrorKind::Conflict => {
                let now = context.client.get(collection, object.namespace(), object.name()).await?;
                object = now.filter(|now| standing(now) == standing(&object)).ok_or(error)?;
            }
            outcome => return outcome,
        }
    }
    rejection::send(context, &request(&object)).await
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
