//! What the cluster deletes along with an object, recursively: the objects that it owns, a namespace's
//! contents, and a CustomResourceDefinition's custom resources.

use std::sync::Arc;

use super::owner_graph::{Item, OwnerGraph, SHARED};
use super::storage::{self, CLAIMS, PODS, VOLUMES};
use super::view;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName};
use crate::backends::kubernetes::{Collection, Context, Object};
use crate::model::{Dependent, Error, ErrorKind, Key, Listing, Result, enumerate, unless_denied};
use crate::support::cache::Age;

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Propagation {
    Background,
    Orphan,
}

/// The consequences of deleting an object.
#[derive(Default)]
pub struct Impact {
    pub cascade: Listing<Dependent>,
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
        impact(context, collection, object, Propagation::Background).await?.cascade.items;
    let graph = OwnerGraph::of(context, object.namespace(), SHARED).await?;
    let uid = &object.metadata().uid;
    let owners = graph.children_of(uid).flat_map(|item| &item.owners).filter(|it| it.uid != *uid);
    let others = owners.filter_map(|owner| graph.find(&owner.uid));
    found.extend(
        others.map(|it| Dependent { key: it.key.clone(), is_foreign: it.is_foreign(context) }),
    );
    Ok(found)
}

/// What deleting an object would do to others.
pub async fn impact(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    propagation: Propagation,
) -> Result<Impact> {
    let root = Item::new(&Arc::new(collection.clone()), object);
    let graph = match graph_around(context, &root).await {
        Ok(graph) => graph,
        Err(error) => {
            return Ok(Impact { hazards: vec![hazard_of_denial(error)?], ..Impact::default() });
        }
    };
    let going = graph.closure(context, &root, propagation);
    let is_container = root.parent_keys().count() > 1;
    let mut impact = Impact::default();
    let claims = going.iter().copied().chain([&root]);
    for claim in claims.filter(|it| it.built_in == BuiltIn::PersistentVolumeClaim) {
        let volume = unless_denied(reclaimed_volume(context, claim).await)?.flatten();
        impact.cascade.items.extend(volume.map(|key| Dependent { key, is_foreign: false }));
    }
    if propagation == Propagation::Orphan {
        impact.orphans = graph.children_of(&root.uid).map(|item| item.key.clone()).collect();
        if !is_container {
            return Ok(impact);
        }
    }

    // No controller makes a ConfigMap or a Service the owner of a claim. So when deleting such a kind, a
    // lack of rights to list dependents is only a warning. Otherwise narrow credentials would always need
    // `force`.
    let may_hold_data = is_container
        || KindName::of(collection).known().is_none_or(|it| it.rules.pod_spec.is_some());
    let is_denied = graph.unseen.iter().all(|(_, error)| error.kind == ErrorKind::Denied);
    if let Some(blind_spot) =
        graph.blind_spot().filter(|_| may_hold_data || !is_denied || !graph.unavailable.is_empty())
    {
        impact.hazards.push(format!("what depends on it can't be seen: {blind_spot}"));
    }
    // A prune removes its own workloads before their namespace, and is refused if that holds others'.
    let is_pruned = context.is_purge && context.bundle.is_some();
    let (mut bound, mut denial) = (Vec::new(), None);
    for claim in going.iter().filter(|it| it.built_in == BuiltIn::PersistentVolumeClaim) {
        match holds_data(context, claim, is_container && !is_pruned).await {
            Ok(holds) => bound.extend(holds.then(|| claim.key.path())),
            Err(error) => denial = denial.or(Some(hazard_of_denial(error)?)),
        }
    }
    impact.hazards.extend(denial);
    let relation = if is_container { "it holds" } else { "it would take along" };
    impact.hazards.extend(enumerate(&format!("{relation} the bound claim"), bound));
    let of_kind = |kind| going.iter().filter(move |it| it.built_in == kind);
    let volumes = of_kind(BuiltIn::PersistentVolume).map(|item| item.key.path());
    impact.hazards.extend(enumerate("it would take along the volume", volumes));
    let parent_keys =
        of_kind(BuiltIn::CustomResourceDefinition).flat_map(|it| it.parent_keys().skip(1));
    let defined: Vec<_> =
        parent_keys.flat_map(|parent_key| graph.children_of(&parent_key)).collect();
    let defined = defined.iter().map(|item| item.key.path());
    impact.hazards.extend(enumerate("it would take along a definition and its object", defined));

    let dependents = going
        .iter()
        .map(|it| Dependent { key: it.key.clone(), is_foreign: it.is_foreign(context) });
    impact.cascade.items.splice(..0, dependents);
    match root.built_in {
        BuiltIn::Namespace => impact.cascade.gaps = graph.gaps(context),
        _ => {
            graph.gaps(context).iter().for_each(|gap| context.warnings.add(Dependent::unseen(gap)))
        }
    }
    Ok(impact)
}

/// The graph that holds an object's dependents.
async fn graph_around(context: &Context<'_>, root: &Item) -> Result<Arc<OwnerGraph>> {
    let graph = OwnerGraph::of(context, root.namespace.as_deref(), SHARED).await?;
    if root.built_in != BuiltIn::Namespace {
        return Ok(graph);
    }
    // A namespace takes along even a claim that was made a moment ago.
    let namespace = Some(root.key.name.as_str());
    let claims = unless_denied(context.client.list_metadata(&CLAIMS, namespace).await)?;
    let is_new = |claim: &Object| graph.find(&claim.metadata().uid).is_none();
    if graph.blind_spot().is_none() && !claims.iter().flatten().any(is_new) {
        return Ok(graph);
    }
    OwnerGraph::of(context, namespace, Age::Now).await
}

/// A lack of rights to look is a hazard and not an error, so that `force` works with the right to delete
/// alone.
pub fn hazard_of_denial(error: Error) -> Result<String> {
    match error.kind {
        ErrorKind::Denied => Ok(format!("what depends on it can't be seen: {}", error.message)),
        _ => Err(error),
    }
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
