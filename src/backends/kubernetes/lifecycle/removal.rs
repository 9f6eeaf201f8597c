//! Removing an object of any kind: deciding whether that needs `force`, and waiting until the object is gone.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;

use super::replacement::Journal;
use crate::backends::kubernetes::api::client;
use crate::backends::kubernetes::api::kinds::BuiltIn;
use crate::backends::kubernetes::cluster::dependents::{
    self, Impact, Propagation, hazard_of_denial,
};
use crate::backends::kubernetes::cluster::{storage, view};
use crate::backends::kubernetes::ownership::marks::Marks;
use crate::backends::kubernetes::{Collection, Context, Object};
use crate::model::{Change, ErrorKind, Plan, Result, Warnings, enumerate};
use crate::support::wait::{self, Progress};

/// The finalizers that block the deletion of a bound volume or of a claim in use. `force` removes them.
const PROTECTIONS: [&str; 2] = ["kubernetes.io/pv-protection", "kubernetes.io/pvc-protection"];

/// A planned removal.
pub struct Removal {
    collection: Collection,
    object: Object,
    /// The journal of an unfinished replacement, which the removal cancels.
    journal: Option<Journal>,
    /// Whether it overrides a hazard.
    is_forced: bool,
}

impl Removal {
    /// If a replacement was interrupted, `object` may exist only as the copy in `journal`.
    pub async fn plan(
        context: &Context<'_>,
        collection: &Collection,
        object: &Object,
        journal: Option<&Journal>,
    ) -> Result<Plan<Self>> {
        let Impact { cascade, mut hazards, .. } =
            impact(context, collection, object, Propagation::Background).await?;
        let has_begun = object.metadata().deletion_timestamp.is_some() || !object.is_saved();
        let (is_forced, key) =
            (!hazards.is_empty(), collection.key(object.namespace(), object.name()));
        hazards.extend(Marks::of(collection, object).hazards(context, &key));
        let (collection, object, journal) = (collection.clone(), object.clone(), journal.cloned());
        let removal = Self { collection, object, journal, is_forced };
        let changes = Vec::from_iter(has_begun.then(deletion_under_way));
        Ok(Plan { changes, hazards, cascade, ..Plan::new(removal) })
    }

    pub async fn dry_run(&self, context: &Context<'_>) -> Result<()> {
        if !self.object.is_saved() {
            return Ok(());
        }
        try_deletion(context, &self.collection, &self.object, Propagation::Background).await
    }

    pub async fn apply(&self, context: &Context<'_>) -> Result<()> {
        let Self { collection, object, .. } = self;
        if object.is_saved() {
            let mut lingering = None;
            if object.metadata().deletion_timestamp.is_none() {
                let request = client::delete(collection, object, Propagation::Background);
                lingering = context.client.remove(&request, context.warnings).await?;
            }
            // The controller is slow to remove a volume's finalizer after its claim has gone, so it is
            // removed here.
            let unprotects = self.is_forced || *collection == storage::VOLUMES;
            // If removing the finalizer fails, `await_gone` tries again and reports the cause.
            let is_gone = match lingering.filter(|it| unprotects && is_only_protected(it)) {
                Some(held) => context.client.finalize(collection, &held).await.unwrap_or(false),
                None => false,
            };
            if !is_gone {
                await_gone(context, collection, object, unprotects).await?;
            }
        }
        match &self.journal {
            Some(journal) => journal.remove(context).await,
            None => Ok(()),
        }
    }
}

/// Whether the object is being deleted, and its only finalizer is one of [`PROTECTIONS`].
fn is_only_protected(object: &Object) -> bool {
    let metadata = object.metadata();
    metadata.deletion_timestamp.is_some()
        && matches!(metadata.finalizers.as_slice(), [only] if PROTECTIONS.contains(&only.as_str()))
}

pub fn deletion_under_way() -> Change {
    Change::resumption("deletion", "begun", "finished")
}

/// Sends a deletion as a dry run.
pub async fn try_deletion(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    propagation: Propagation,
) -> Result<()> {
    let request = client::dry_delete(collection, object, propagation);
    match context.client.remove(&request, context.warnings).await {
        // A real run would read it again and go on.
        Err(error) if error.kind == ErrorKind::Conflict => Ok(()),
        result => result.map(drop),
    }
}

/// What deleting an object would take along, and why that needs `force`.
pub async fn impact(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    propagation: Propagation,
) -> Result<Impact> {
    let own = own_hazards(context, collection, object, propagation).await;
    let own = own.or_else(|error| hazard_of_denial(error).map(|hazard| vec![hazard]))?;
    let mut impact = dependents::impact(context, collection, object, propagation).await?;
    impact.hazards.splice(..0, own);
    impact.hazards.dedup();
    Ok(impact)
}

/// The hazards of a removal, without those that go away when the object's users are removed first.
pub async fn lasting_hazards(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Vec<String>> {
    let mut hazards = match collection.built_in() {
        BuiltIn::PersistentVolume => Vec::from_iter(storage::provisioned(object)?),
        BuiltIn::PersistentVolumeClaim | BuiltIn::CustomResourceDefinition => Vec::new(),
        _ => own_hazards(context, collection, object, Propagation::Background).await?,
    };
    let impact = dependents::impact(context, collection, object, Propagation::Background).await?;
    hazards.extend(impact.hazards);
    Ok(hazards)
}

async fn own_hazards(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    propagation: Propagation,
) -> Result<Vec<String>> {
    Ok(match collection.built_in() {
        BuiltIn::PersistentVolume => storage::of_volume_removal(context, object).await?,
        BuiltIn::PersistentVolumeClaim => storage::of_claim_removal(context, object).await?,
        BuiltIn::CustomResourceDefinition => Vec::from_iter(custom_objects(context, object).await?),
        BuiltIn::StatefulSet if propagation == Propagation::Background => {
            let spec = object.parse::<StatefulSet>()?.spec.unwrap_or_default();
            let policy =
                spec.persistent_volume_claim_retention_policy.and_then(|it| it.when_deleted);
            let has_claims = spec.volume_claim_templates.is_some_and(|all| !all.is_empty());
            let deletes = has_claims && policy.as_deref() == Some("Delete");
            Vec::from_iter(deletes.then(|| "its claims would be deleted with it".into()))
        }
        _ => Vec::new(),
    })
}

async fn custom_objects(context: &Context<'_>, definition: &Object) -> Result<Option<String>> {
    let CustomResourceDefinition { spec, status, .. } = definition.parse()?;
    let accepted = status.and_then(|status| status.accepted_names);
    let Some(names) = accepted.filter(|names| !names.kind.is_empty()) else { return Ok(None) };
    let Some(version) = spec.versions.iter().find(|version| version.served) else {
        return Ok(Some("it serves no version, so its objects can't be counted".into()));
    };
    let api_version = format!("{}/{}", spec.group, version.name).into();
    let collection =
        Collection { api_version, kind: names.kind.into(), plural: names.plural.into() };
    let objects = view::list(context, &collection, None).await?;
    let keys: Vec<_> = objects.iter().map(|it| collection.key(it.namespace(), it.name())).collect();
    Ok(enumerate("it would take with it the object", keys.iter().map(|key| key.path())))
}

/// Waits until a deleted object is gone. On a timeout, the error names its finalizers. With `unprotects`,
/// those in [`PROTECTIONS`] are removed. That can't be done before the deletion, as the controller would
/// put them back.
pub async fn await_gone(
    context: &Context<'_>,
    collection: &Collection,
    deleted: &Object,
    unprotects: bool,
) -> Result<()> {
    wait::until("the deletion", context.timeout, || async {
        let now = context.client.get(collection, deleted.namespace(), deleted.name()).await?;
        let Some(mut now) = now.filter(|now| now.metadata().uid == deleted.metadata().uid) else {
            return Ok(Progress::Done(()));
        };
        let (protections, others): (Vec<_>, Vec<_>) =
            now.metadata().finalizers.iter().partition(|name| PROTECTIONS.contains(&name.as_str()));
        if unprotects && !protections.is_empty() && now.metadata().deletion_timestamp.is_some() {
            let patch = json!({ "metadata": { "finalizers": others } });
            let is_last = others.is_empty();
            // Warnings about an object that is going away are of no use.
            let request = client::merge_patch(collection, &now, patch);
            match context.client.write(&request, &Warnings::default()).await {
                Ok(_) if is_last => return Ok(Progress::Done(())),
                Ok(patched) => now = patched,
                Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Uncertain) => {
                    return Ok(Progress::Waiting(error.message));
                }
                Err(error) => return Err(error),
            }
        }
        holdup(collection, &now).map(Progress::Waiting)
    })
    .await
}

/// Why a deleted object is still there.
fn holdup(collection: &Collection, object: &Object) -> Result<String> {
    let own = match object.metadata().finalizers.as_slice() {
        [] => "it is still terminating".into(),
        finalizers => format!("it is held by the finalizer {}", finalizers.join(", ")),
    };
    // The finalizers that keep a namespace are those of its contents, which only its status names.
    let conditions = match collection.built_in() {
        BuiltIn::Namespace => object.parse::<Namespace>()?.status.and_then(|it| it.conditions),
        _ => None,
    };
    let holding = conditions.into_iter().flatten().filter(|condition| condition.status == "True");
    Ok(holding.filter_map(|it| it.message).fold(own, |all, message| format!("{all}: {message}")))
}
