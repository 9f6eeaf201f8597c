//! What the cluster deletes along with an object, recursively: the objects that it owns, a namespace's
//! contents, and a CustomResourceDefinition's custom resources.

use std::sync::Arc;

use super::kinds::{BuiltIn, KindName};
use super::storage::{self, CLAIMS, PODS, VOLUMES};
use super::survey::{Item, Survey};
use super::{Collection, Context, Object, view};
use crate::resource::{Dependent, ErrorKind, Key, Listing, Result, enumerate, unless_denied};

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Propagation {
    Background,
    Orphan,
}

/// The consequences of deleting an object.
#[derive(Default)]
pub struct Fallout {
    pub takes_along: Listing<Dependent>,
    pub orphans: Vec<Key>,
    pub hazards: Vec<String>,
}

/// What is deleted along with an object, and the other owners of its dependents, since a dependent stays
/// for as long as any owner does.
pub async fn of(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Vec<Dependent>> {
    let mut found =
        fallout(context, collection, object, Propagation::Background).await?.takes_along.items;
    let (survey, uid) = (Survey::of(context, object.namespace()).await?, &object.metadata().uid);
    let owners = survey.hanging_on(uid).flat_map(|item| &item.owners).filter(|it| it.uid != *uid);
    let others = owners.filter_map(|owner| survey.find(&owner.uid));
    found.extend(
        others.map(|it| Dependent { key: it.key.clone(), is_foreign: it.is_foreign(context) }),
    );
    Ok(found)
}

/// What deleting an object would do to others.
pub async fn fallout(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    propagation: Propagation,
) -> Result<Fallout> {
    let root = Item::new(&Arc::new(collection.clone()), object);
    let mut survey = Survey::of(context, object.namespace()).await?;
    if root.built_in == BuiltIn::Namespace && survey.doubt().is_some() {
        survey = Survey::of(context, Some(object.name())).await?;
    }
    let going = survey.closure(context, &root, propagation);
    let is_container = root.anchors().count() > 1;
    let mut fallout = Fallout::default();
    let claims = going.iter().copied().chain([&root]);
    for claim in claims.filter(|it| it.built_in == BuiltIn::PersistentVolumeClaim) {
        let volume = unless_denied(reclaimed_volume(context, claim).await)?.flatten();
        fallout.takes_along.items.extend(volume.map(|key| Dependent { key, is_foreign: false }));
    }
    if propagation == Propagation::Orphan {
        fallout.orphans = survey.hanging_on(&root.uid).map(|item| item.key.clone()).collect();
        if !is_container {
            return Ok(fallout);
        }
    }

    // No controller makes a ConfigMap or a Service the owner of a claim. So when deleting such a kind, a
    // lack of rights to list dependents is only a warning. Otherwise narrow credentials would always need
    // `force`.
    let may_hold_data = is_container
        || KindName::of(collection).known().is_none_or(|it| it.rules.pod_spec.is_some());
    let is_denied = survey.unseen.iter().all(|(_, error)| error.kind == ErrorKind::Denied);
    if let Some(doubt) =
        survey.doubt().filter(|_| may_hold_data || !is_denied || !survey.unavailable.is_empty())
    {
        fallout.hazards.push(format!("what depends on it can't be seen: {doubt}"));
    }
    let mut bound = Vec::new();
    for claim in going.iter().filter(|it| it.built_in == BuiltIn::PersistentVolumeClaim) {
        if holds_data(context, claim, is_container).await? {
            bound.push(claim.key.path());
        }
    }
    let relation = if is_container { "it holds" } else { "it would take along" };
    fallout.hazards.extend(enumerate(&format!("{relation} the bound claim"), bound));
    let of_kind = |kind| going.iter().filter(move |it| it.built_in == kind);
    let volumes = of_kind(BuiltIn::PersistentVolume).map(|item| item.key.path());
    fallout.hazards.extend(enumerate("it would take along the volume", volumes));
    let anchors = of_kind(BuiltIn::CustomResourceDefinition).flat_map(|it| it.anchors().skip(1));
    let defined: Vec<_> = anchors.flat_map(|anchor| survey.hanging_on(&anchor)).collect();
    let defined = defined.iter().map(|item| item.key.path());
    fallout.hazards.extend(enumerate("it would take along a definition and its object", defined));

    let dependents = going
        .iter()
        .map(|it| Dependent { key: it.key.clone(), is_foreign: it.is_foreign(context) });
    fallout.takes_along.items.splice(..0, dependents);
    match root.built_in {
        BuiltIn::Namespace => fallout.takes_along.gaps = survey.gaps(context),
        _ => {
            survey.gaps(context).iter().for_each(|gap| context.warnings.add(Dependent::unseen(gap)))
        }
    }
    Ok(fallout)
}

/// The claim's volume, if its reclaim policy deletes it with the claim and the run doesn't remove it anyway.
async fn reclaimed_volume(context: &Context<'_>, claim: &Item) -> Result<Option<Key>> {
    let claim = view::get(context, &CLAIMS, claim.namespace.as_deref(), &claim.key.name).await?;
    let Some(claim) = claim else { return Ok(None) };
    let Some(volume) = storage::bound_volume(context, &claim).await? else { return Ok(None) };
    let goes =
        storage::reclaim_policy(&volume)? == "Delete" && !VOLUMES.is_leaving(context, &volume);
    Ok(goes.then(|| VOLUMES.identity(None, volume.name())))
}

/// Whether a claim is bound. A pod's ephemeral volume doesn't count, unless a whole namespace or definition goes.
async fn holds_data(context: &Context<'_>, claim: &Item, is_contained: bool) -> Result<bool> {
    let (namespace, name) = (claim.namespace.as_deref(), &claim.key.name);
    let Some(object) = view::get(context, &CLAIMS, namespace, name).await? else {
        return Ok(false);
    };
    if let ([owner], false) = (claim.owners.as_slice(), is_contained)
        && owner.kind == *PODS.kind
        && let Some(pod) = view::get(context, &PODS, namespace, &owner.name).await?
        && storage::is_scratch_space_of(&pod, name)?
    {
        return Ok(false);
    }
    storage::is_bound(&object)
}
