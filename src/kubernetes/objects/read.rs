//! Reading one object, many, or all.

use std::collections::HashMap;

use futures::future::try_join_all;

use super::Context;
use super::discovery::{self, Served};
use super::identity::{Identity, KindName};
use super::live::Live;
use crate::kubernetes::names;
use crate::resource::{ErrorKind, Found, Result};

pub async fn one(context: &Context<'_>, identity: &Identity) -> Result<Option<Live>> {
    let get = async || {
        let Some(Served { collection, namespaced }) =
            discovery::find(context, &identity.kind).await?
        else {
            return Ok(None);
        };
        let object = context
            .client
            .get(&collection, identity.namespace_if(namespaced), &identity.name)
            .await?;
        Ok(object.map(|object| Live { collection, object }))
    };
    let found: Result<_> = get().await;
    match found {
        // Its definition may have been removed since the kind was looked up.
        Err(error) if error.kind == ErrorKind::Rejected && identity.kind.alias().is_none() => {
            discovery::forget(context).await;
            get().await
        }
        found => found,
    }
}

/// One list for each kind, where that pays. What it can't tell is left to [`one`].
pub async fn many(context: &Context<'_>, identities: &[&Identity]) -> Vec<Found<Live>> {
    let mut by_kind = HashMap::<_, Vec<_>>::new();
    for (index, identity) in identities.iter().enumerate() {
        by_kind.entry(&identity.kind).or_default().push((index, *identity));
    }
    let mut all = vec![Found::Unknown; identities.len()];
    for (kind, members) in by_kind {
        let Some(Served { collection, namespaced }) = discovery::served(context, kind).await else {
            continue;
        };
        let names: Vec<_> =
            members.iter().map(|(_, it)| (it.namespace_if(namespaced), it.name.as_str())).collect();
        let found = context.client.find_many(&collection, &names).await.unwrap_or_default();
        for ((index, _), found) in members.iter().zip(found) {
            all[*index] = match found {
                Found::Present(object) => {
                    Found::Present(Live { collection: collection.clone(), object })
                }
                Found::Absent => Found::Absent,
                Found::Unknown => Found::Unknown,
            };
        }
    }
    all
}

/// The objects of one kind or, without one, those of any kind that Tautline created.
pub async fn list(
    context: &Context<'_>,
    kind: Option<KindName>,
    namespace: Option<&str>,
) -> Result<Vec<Live>> {
    namespace.map(|name| names::check_label("namespace", name)).transpose()?;
    let kinds = match &kind {
        Some(kind) => vec![listed_kind(context, kind).await?],
        None => {
            let all = discovery::all(context).await?.into_iter();
            all.filter(|served| served.namespaced || namespace.is_none()).collect()
        }
    };
    let only_ours = kind.is_none();
    let lists = kinds.iter().map(|Served { collection, namespaced }| async move {
        let objects = context.client.list(collection, namespace.filter(|_| *namespaced)).await?;
        let listed =
            objects.into_iter().filter(|it| !only_ours || it.created_by_tautline(collection));
        Ok(listed.map(|object| Live { collection: collection.clone(), object }).collect::<Vec<_>>())
    });
    try_join_all(lists).await.map(|lists| lists.concat())
}

/// For a listing, the group may be left out as long as only one has such a kind.
async fn listed_kind(context: &Context<'_>, name: &KindName) -> Result<Served> {
    if name.group.is_empty() && name.alias().is_none() {
        let mut all = discovery::all(context).await?;
        all.retain(|served| served.collection.kind.eq_ignore_ascii_case(&name.kind));
        if let [only] = all.as_slice() {
            return Ok(only.clone());
        }
    }
    discovery::require(context, name).await
}
