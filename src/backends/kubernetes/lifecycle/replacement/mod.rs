//! Deletes an object and creates it anew, without losing it to a crash in between.
//!
//! Until the old object is deleted, a replacement can be called off. From then on it can only be
//! finished, which any later run does from the [journal]. What the object owns is orphaned, and a
//! volume keeps its claim.

pub mod journal;
pub mod trial;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use self::journal::{Holder, MARK};
use super::removal;
use crate::backends::kubernetes::api::{client, rejection, tree};
use crate::backends::kubernetes::cluster::dependents::Propagation;
use crate::backends::kubernetes::cluster::storage::{self, Binding, CLAIMS, RETAIN, VOLUMES};
use crate::backends::kubernetes::{Collection, Context, Object};
use crate::model::{Error, ErrorKind, Result, Warnings};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

pub use self::journal::{Journal, Record};

/// A replacement whose writes have passed their dry runs.
pub struct Replacement {
    collection: Collection,
    old: Object,
    record: Record,
    /// `None` if the declaration says all that the new object has, so that nothing needs saving.
    holder: Option<Holder>,
    /// The journal of an earlier attempt that stopped before the deletion.
    earlier: Option<Journal>,
    /// Why the record can't be saved, though it should be.
    pub hazard: Option<String>,
}

impl Replacement {
    /// Sends each write as a dry run, before anything is touched. `record` holds the new object.
    pub async fn plan(
        context: &Context<'_>,
        collection: &Collection,
        old: &Object,
        record: Record,
        is_saved: bool,
        earlier: Option<&Journal>,
    ) -> Result<Self> {
        let (collection, old, earlier) = (collection.clone(), old.clone(), earlier.cloned());
        let mut planned = Self { collection, old, record, holder: None, earlier, hazard: None };
        let Self { collection, old, record, .. } = &planned;
        let last = record.object.clone();
        let first = if is_saved { interim(collection, &last) } else { last.clone() };
        for object in std::iter::once(&first).chain((first != last).then_some(&last)) {
            let tried = trial::creation(context, collection, old, object).await;
            tried.and_then(|it| it.map_err(|rejection| rejection.error)).map_err(|error| {
                let noun = if *collection == VOLUMES { "volume" } else { "object" };
                error.during(format!("checking the new {noun}"))
            })?;
        }
        if is_saved {
            match planned.choose_holder(context).await {
                Ok(holder) => planned.holder = Some(holder),
                Err(error)
                    if is_refusal(&error)
                        && planned.collection != VOLUMES
                        && planned.earlier.is_none() =>
                {
                    planned.hazard =
                        Some(format!("a crash halfway would lose it, as {}", error.message));
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(request) = planned.preparation(&planned.old)? {
            let tried = context.client.write(&client::dry_run(request), &Warnings::default()).await;
            if let Err(error) = tried.map(drop).or_else(ignore_conflict) {
                return Err(error.during("checking the change to the old one"));
            }
        }
        removal::try_deletion(context, &planned.collection, &planned.old, Propagation::Orphan)
            .await?;
        Ok(planned)
    }

    async fn choose_holder(&self, context: &Context<'_>) -> Result<Holder> {
        let mut first_error = None;
        for holder in self.record.holders(&self.collection, &self.old)? {
            let tried = async {
                let request = client::dry_run(holder.creation());
                let created = context.client.write(&request, &Warnings::default()).await;
                created.map(drop).or_else(ignore_conflict)?;
                let saved = Object::new(&holder.body)?;
                removal::try_deletion(context, holder.collection, &saved, Propagation::Background)
                    .await?;
                journal::check_findable(context, &holder).await
            };
            match tried.await {
                Ok(()) => return Ok(holder),
                Err(error) if is_refusal(&error) => {
                    let step = format!("it has to be saved in {} first", holder.description());
                    first_error.get_or_insert(error.during(step));
                }
                Err(error) => return Err(error),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::refused("it can't be saved anywhere")))
    }

    /// The write that makes the old object safe to delete: Retain for a volume, and for any other
    /// object the mark that leads to its record.
    fn preparation(&self, old: &Object) -> Result<Option<Request>> {
        let patch = match self.collection == VOLUMES {
            true => (storage::reclaim_policy(old)? != RETAIN).then(|| policy_patch(RETAIN)),
            false => (self.holder.is_some() && !journal::is_marked(&self.collection, old))
                .then(|| mark_patch(&self.collection, old.namespace(), old.name())),
        };
        Ok(patch.map(|patch| client::merge_patch(&self.collection, old, patch)))
    }

    /// The steps to show the user. `creation` describes how the new object is made.
    pub fn steps(&self, creation: Vec<String>, claim: Option<&Binding>) -> Vec<String> {
        let save = self.holder.iter().map(|holder| format!("save it in {}", holder.description()));
        if self.collection != VOLUMES {
            let delete = "delete the old object, and wait until it is gone".into();
            let end = self.holder.iter().map(|_| "delete the saved copy".into());
            let check = std::iter::once("have the server check the new object".into());
            return check.chain(save).chain([delete]).chain(creation).chain(end).collect();
        }
        let retains = self.record.old_policy.as_deref() != Some(RETAIN);
        std::iter::once("have the server check the new volume".into())
            .chain(save)
            .chain(retains.then(|| "set the old volume to Retain".into()))
            .chain(["delete the old volume, then lift its protection".into()])
            .chain(creation)
            .chain(claim.map(|claim| format!("wait until claim {claim} is Bound again")))
            .chain(["restore the reclaim policy, and delete the placeholder".into()])
            .collect()
    }

    /// Saves the record, and deletes the old object.
    pub async fn begin(self, context: &Context<'_>) -> Result<Committed> {
        let prepare = async |old: Object| match self.preparation(&old)? {
            // The old object's warnings are of no use now.
            Some(request) => context.client.write(&request, &Warnings::default()).await,
            None => Ok(old),
        };
        // An object is marked before its record is saved, so that no record is left without a mark that
        // leads to it. A volume's record is saved first, so that it has the old reclaim policy before that
        // is set to Retain.
        let is_volume = self.collection == VOLUMES;
        let mut old = if is_volume { self.old.clone() } else { prepare(self.old.clone()).await? };
        let journal = match &self.holder {
            Some(holder) => Some(holder.save(context, &self.record, self.earlier.as_ref()).await?),
            None => None,
        };
        let explain = |error: Error| match &journal {
            Some(journal) if error.kind != ErrorKind::Uncertain => error.during(format!(
                "the old one stands, and the new one is saved in {}, but",
                journal.description()
            )),
            _ => error,
        };
        old = prepare(old).await.map_err(explain)?;
        let request = client::delete(&self.collection, &old, Propagation::Orphan);
        if let Err(error) = context.client.remove(&request, context.warnings).await {
            // Without a journal, the engine couldn't tell this deletion from anyone else's.
            wait::recover(error, context.timeout, || async {
                let now = context.client.get(&self.collection, old.namespace(), old.name()).await?;
                let stands = now.is_some_and(|now| {
                    now.metadata().uid == old.metadata().uid
                        && now.metadata().deletion_timestamp.is_none()
                });
                Ok(if stands {
                    Progress::Waiting("it is still there".into())
                } else {
                    Progress::Done(())
                })
            })
            .await
            .map_err(explain)?;
        }
        Ok(Committed { collection: self.collection, record: self.record, journal })
    }
}

/// A replacement whose old object is deleted. Each step may be repeated.
pub struct Committed {
    collection: Collection,
    pub record: Record,
    journal: Option<Journal>,
}

impl Committed {
    pub fn resume(collection: &Collection, journal: &Journal) -> Self {
        let (collection, record) = (collection.clone(), Record::clone(&journal.record));
        Self { collection, record, journal: Some(journal.clone()) }
    }

    /// Whether the new object has more than its declaration says.
    pub fn carries_fields(&self) -> bool {
        self.journal.is_some() || !self.record.managed_fields.is_null()
    }

    /// Says where things stand after a step has failed.
    pub fn explain(&self, error: Error) -> Error {
        let (stand, next) = match &self.journal {
            Some(journal) => (
                format!(
                    "the old one is deleted, and the new one is saved in {}",
                    journal.description()
                ),
                "Nothing is lost, and the next run finishes the replacement",
            ),
            None => (
                "the old one is deleted".into(),
                "The next run creates the new one, from its declaration",
            ),
        };
        error.during(format!("{stand}, but")).hint(next)
    }

    fn place(&self) -> (Option<&str>, &str) {
        let metadata = &self.record.object["metadata"];
        (metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default())
    }

    /// Waits until the old object is gone. Returns the new one if an earlier run has made it.
    pub async fn await_old(&self, context: &Context<'_>) -> Result<Option<Object>> {
        let (namespace, name) = self.place();
        match context.client.get(&self.collection, namespace, name).await? {
            Some(old) if old.metadata().uid == self.record.old_uid => {
                let unprotects = self.record.is_forced || self.collection == VOLUMES;
                removal::await_gone(context, &self.collection, &old, unprotects)
                    .await
                    .map(|()| None)
            }
            Some(new) if self.is_successor(&new)? => Ok(Some(new)),
            Some(_) => Err(Error::refused("another object took its name during the replacement")),
            None => Ok(None),
        }
    }

    fn is_successor(&self, object: &Object) -> Result<bool> {
        if self.collection != VOLUMES {
            return Ok(journal::is_marked(&self.collection, object));
        }
        let (live, saved) = (object.parse::<Value>()?, &self.record.object);
        let names = ["/spec/rbd/image", "/spec/csi/volumeHandle"];
        Ok(names.iter().all(|pointer| live.pointer(pointer) == saved.pointer(pointer)))
    }

    /// The request that creates the saved object.
    pub fn creation(&self) -> Request {
        let object = interim(&self.collection, &self.record.object);
        client::create(&self.collection, self.place().0, &object)
    }

    /// Sends a creation, and retries while the old object's quota, address or node port hasn't been released.
    pub async fn create(&self, context: &Context<'_>, request: &Request) -> Result<Object> {
        wait::until("room for the new one", context.timeout, || async {
            match rejection::send(context, request).await {
                Err(error) if trial::awaits_release(&error) => Ok(Progress::Waiting(error.message)),
                created => created.map(Progress::Done),
            }
        })
        .await
    }

    /// Brings the new object to its final state, and removes the journal.
    pub async fn conclude(&self, context: &Context<'_>, mut new: Object) -> Result<Object> {
        if self.collection == VOLUMES {
            new = self.restore_policy(context, new).await?;
        }
        if let Some(journal) = &self.journal {
            journal.remove(context).await?;
        }
        Ok(new)
    }

    async fn restore_policy(&self, context: &Context<'_>, volume: Object) -> Result<Object> {
        let is_released = !await_claim(context, &volume).await?;
        let policy = storage::reclaim_policy(&Object::new(&self.record.object)?)?;
        let volume = context.client.get(&VOLUMES, None, volume.name()).await?.unwrap_or(volume);
        if storage::reclaim_policy(&volume)? == policy {
            return Ok(volume);
        }
        if is_released {
            context.warnings.add(format!(
                "the claim of volume '{}' is gone, so the volume stays Retain and keeps its data",
                volume.name()
            ));
            return Ok(volume);
        }
        let request = client::merge_patch(&VOLUMES, &volume, policy_patch(&policy));
        context.client.write(&request, &Warnings::default()).await
    }
}

/// Takes the mark off an object whose record is gone.
pub async fn unmark(
    context: &Context<'_>,
    collection: &Collection,
    object: Object,
) -> Result<Object> {
    if !journal::is_marked(collection, &object) {
        return Ok(object);
    }
    let patch = json!({ "metadata": { "annotations": { MARK: null } } });
    let request = client::amend(collection, &object, patch);
    let unmarked = context.client.write(&request, &Warnings::default()).await;
    unmarked
        .map_err(|error| error.during(format!("it is whole, but its annotation {MARK} remains")))
}

/// The new object as it is first created. A volume is retained until its claim is seen bound again.
fn interim(collection: &Collection, object: &Value) -> Value {
    let text = |key| tree::get(object, &["metadata", key]).and_then(Value::as_str);
    let patch = match *collection == VOLUMES {
        true => policy_patch(RETAIN),
        false => mark_patch(collection, text("namespace"), text("name").unwrap_or_default()),
    };
    let mut interim = object.clone();
    json_patch::merge(&mut interim, &patch);
    interim
}

pub fn policy_patch(policy: &str) -> Value {
    json!({ "spec": { "persistentVolumeReclaimPolicy": policy } })
}

fn mark_patch(collection: &Collection, namespace: Option<&str>, name: &str) -> Value {
    json!({ "metadata": { "annotations": { MARK: journal::secret_name(collection, namespace, name) } } })
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Rejected | ErrorKind::Denied)
}

/// In a dry run, a conflict comes after all checks have passed.
fn ignore_conflict(error: Error) -> Result<()> {
    if error.kind == ErrorKind::Conflict { Ok(()) } else { Err(error) }
}

/// Waits until a volume and its claim are Bound again. `false` means that the claim is gone.
async fn await_claim(context: &Context<'_>, volume: &Object) -> Result<bool> {
    let Some(binding) = Binding::of(volume)? else { return Ok(true) };
    wait::until("the claim to bind again", context.timeout, || async {
        // The claim can still read Bound from before, so the volume is asked first.
        let volume = context.client.get(&VOLUMES, None, volume.name()).await?;
        let claim = context.client.get(&CLAIMS, Some(&binding.namespace), &binding.name).await?;
        let Some(claim) = claim.filter(|claim| claim.metadata().uid == binding.uid) else {
            return Ok(Progress::Done(false));
        };
        let volume = volume.map(|volume| volume.parse::<PersistentVolume>()).transpose()?;
        let phases = [
            volume.and_then(|volume| volume.status?.phase),
            claim.parse::<PersistentVolumeClaim>()?.status.and_then(|status| status.phase),
        ];
        Ok(match phases.iter().all(|phase| phase.as_deref() == Some("Bound")) {
            true => Progress::Done(true),
            false => Progress::Waiting(format!("claim {binding} is not Bound")),
        })
    })
    .await
}
