//! Reading one object, many, or all.

use futures::future::try_join_all;
use itertools::Itertools;

use crate::backends::kubernetes::api::{
    Collection, Context, FEW, Filter, Identity, KindName, names,
};
use crate::backends::kubernetes::cluster::{discovery, view};
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::backends::kubernetes::ownership::marks::{self, Marks};
use crate::model::{ErrorKind, Found, Listing, Purpose, Result};
use crate::support::cache::Age;

pub async fn one(context: &Context<'_>, identity: &Identity) -> Result<Option<Live>> {
    let get = async || match discovery::find(context, &identity.kind).await? {
        Some(kind) => Live::read(context, &kind, identity.place(&kind)).await,
        None => Ok(None),
    };
    match get().await {
        // Its definition may have been removed since the kind was looked up.
        Err(error) if error.kind == ErrorKind::Rejected && identity.kind.alias().is_none() => {
            discovery::forget(context);
            get().await
        }
        found => found,
    }
}

/// Reads with one list per kind, where that is cheaper than single reads. Secrets and ConfigMaps get one
/// per namespace, if those are few. What stays unknown is left to [`one`].
pub async fn many(context: &Context<'_>, identities: &[&Identity]) -> Vec<Found<Live>> {
    let mut all = vec![Found::Unknown; identities.len()];
    for (kind, members) in all.iter_mut().zip(identities).into_group_map_by(|(_, it)| &it.kind) {
        let Some(kind) = discovery::served(context, kind).await else { continue };
        let members = Vec::from_iter(members.into_iter().map(|(slot, it)| (slot, it.place(&kind))));
        let splits = kind.is_bulky() && members.iter().unique_by(|(_, it)| it.0).count() <= FEW;
        let batches = members.into_iter().into_group_map_by(|(_, it)| it.0.filter(|_| splits));
        for batch in batches.into_values() {
            let (slots, places): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let found = Live::read_many(context, &kind, &places).await.unwrap_or_default();
            slots.into_iter().zip(found).for_each(|(slot, found)| *slot = found);
        }
    }
    all
}

/// The objects of one kind or, without one, those of any kind that Tautline created.
pub async fn list(
    context: &Context<'_>,
    kind: Option<KindName>,
    namespace: Option<&str>,
) -> Result<Listing<Live>> {
    namespace.map(|name| names::check_label("namespace", name)).transpose()?;
    let (mut kinds, unavailable) = match &kind {
        Some(kind) => (vec![listed_kind(context, kind).await?], Vec::new()),
        None => discovery::all(context, Age::Any).await?,
    };
    let gaps = unavailable.iter().map(ToString::to_string).collect();
    kinds.retain(|served| kind.is_some() || served.namespaced || namespace.is_none());
    let label =
        context.owner().filter(|_| context.purpose == Purpose::Purge).map(marks::owner_label);
    let lists = kinds.iter().map(async |kind| match &label {
        Some(label) => {
            let marked = kind.select(namespace, Filter::Marked(label));
            Ok(view::list(context, marked, Age::Now).await?.all())
        }
        None => context.client.list(kind.select(namespace, Filter::All)).await,
    });
    let lists_all = kind.is_some() || context.purpose == Purpose::Purge;
    let listed = try_join_all(lists).await?.into_iter().flatten();
    let items = listed.filter(|it| lists_all || Marks::of(it).ownership.is_created).map(Live::from);
    Ok(Listing { items: items.collect(), gaps })
}

/// For a listing, the group may be left out as long as only one has such a kind.
async fn listed_kind(context: &Context<'_>, name: &KindName) -> Result<Collection> {
    if name.group.is_empty() && name.alias().is_none() {
        let mut all = discovery::all(context, Age::Any).await?.0;
        all.retain(|served| served.kind.eq_ignore_ascii_case(&name.kind));
        if let [only] = all.as_slice() {
            return Ok(only.clone());
        }
    }
    discovery::require(context, name).await
}
