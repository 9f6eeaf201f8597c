//! What the deletion of an object would lose: in itself, in what uses it, and in what goes with it.

mod along;
mod own;

use self::along::of_dependent;
pub use self::own::DATA;
use self::own::{beyond_content, content};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName};
use crate::backends::kubernetes::api::object::{CLAIMS, Collection, NAMESPACES, Object};
use crate::backends::kubernetes::cluster::dependents::{self, Dependent, Dependents, Gap};
use crate::backends::kubernetes::cluster::{storage, users};
use crate::model::{ErrorKind, Key, Loss, LossKind, Result};

#[derive(Default)]
pub struct Impact {
    pub losses: Vec<Loss>,
    pub cascade: Vec<Key>,
    /// The other owners of what it owns.
    pub co_owners: Vec<Key>,
    /// What a replacement leaves without an owner.
    pub orphans: Vec<Key>,
}

pub async fn of_removal(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Impact> {
    let mut losses = beyond_content(context, collection, object).await?;
    losses.extend(content(collection, object)?);
    losses.extend(users::losses(context, collection, object).await?);
    let dependents = dependents::of(context, collection, object).await?;
    impact(context, collection, object, losses, dependents).await
}

/// A replacement keeps the object's name, its content and what it owns.
pub async fn of_replacement(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Impact> {
    let mut losses = beyond_content(context, collection, object).await?;
    if *collection == CLAIMS {
        losses.extend(users::losses(context, collection, object).await?);
    }
    let Dependents { going, mut gaps, .. } = dependents::of(context, collection, object).await?;
    gaps.retain(|_| is_container(collection));
    let (going, mut owned): (Vec<_>, Vec<_>) =
        going.into_iter().partition(|_| is_container(collection));
    owned.retain(|it| {
        it.object.metadata().owner_references.iter().any(|owner| owner.uid == object.metadata().uid)
    });
    let impact = impact(
        context,
        collection,
        object,
        losses,
        Dependents { going, gaps, co_owners: Vec::new() },
    )
    .await?;
    Ok(Impact { orphans: owned.into_iter().map(|it| it.key).collect(), ..impact })
}

fn is_container(collection: &Collection) -> bool {
    matches!(collection.built_in(), BuiltIn::Namespace | BuiltIn::CustomResourceDefinition)
}

async fn impact(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    mut losses: Vec<Loss>,
    Dependents { going, co_owners, gaps }: Dependents,
) -> Result<Impact> {
    let mut cascade = Vec::from_iter(going.iter().map(|it| it.key.clone()));
    let everything =
        going.iter().map(|it| (&it.collection, &it.object)).chain([(collection, object)]);
    for (_, claim) in everything.filter(|(kind, _)| **kind == CLAIMS) {
        cascade.extend(storage::reclaimed_volume(context, claim).await?);
    }
    for dependent in &going {
        let Dependent { key, is_contained, owners, .. } = dependent;
        // What a container holds can also go with its owner, which may be removed first.
        let cleared_by = || owners.iter().filter(|_| *is_contained).chain([key]).cloned();
        let lost = of_dependent(context, collection, dependent).await?;
        losses.extend(lost.into_iter().map(|loss| loss.cleared_by(cleared_by())));
    }
    let own = collection.identity_of(object);
    losses.retain(|loss| {
        !(matches!(loss.kind, LossKind::InUse | LossKind::Rollout)
            && loss.cleared_by.contains(&own))
    });

    let kind = KindName::of(collection);
    let owns_little =
        !kind.is_custom() && kind.rules().pod_spec.is_none() && !is_container(collection);
    for Gap { error, matters, service } in gaps {
        let doubt = match *collection == NAMESPACES {
            true => format!("Tautline can't see all that it holds: {}", error.message),
            false => format!("what depends on it can't be seen: {}", error.message),
        };
        match (matters, owns_little && error.kind == ErrorKind::Denied) {
            (false, _) => context
                .warnings
                .add(format!("something may go unseen with a removal: {}", error.message)),
            (true, true) => losses.push(Loss::new(LossKind::Denied, doubt)),
            (true, false) => losses.push(Loss::unseen(doubt).cleared_by(service)),
        }
    }
    Ok(Impact { losses, cascade, co_owners, orphans: Vec::new() })
}
