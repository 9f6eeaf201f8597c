//! Reading one object, many, or all.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use super::identity::Identity;
use super::live::Live;
use crate::backends::kubernetes::api::client::{self, Context};
use crate::backends::kubernetes::api::kinds::KindName;
use crate::backends::kubernetes::api::names;
use crate::backends::kubernetes::api::object::{Collection, Object, VOLUMES};
use crate::backends::kubernetes::cluster::discovery::{self, Served};
use crate::backends::kubernetes::cluster::view::{self, Filter};
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, journal};
use crate::backends::kubernetes::ownership::marks::{self, Marks};
use crate::model::{ErrorKind, Found, Listing, Purpose, Result};
use crate::support::cache::Age;

const MOMENT: Duration = Duration::from_secs(3);

pub async fn one(context: &Context<'_>, identity: &Identity) -> Result<Option<Live>> {
    let get = async || {
        let Some(Served { collection, namespaced }) =
            discovery::find(context, &identity.kind).await?
        else {
            return Ok(None);
        };
        let (namespace, name) = (identity.namespace_if(namespaced), identity.name.as_str());
        let object = settled(context, &collection, namespace, name).await?;
        let journal =
            Journal::find(context, &collection, (namespace, name), object.as_ref(), Instant::now())
                .await?;
        assemble(&collection, object, journal)
    };
    let found: Result<_> = get().await;
    match found {
        // Its definition may have been removed since the kind was looked up.
        Err(error) if error.kind == ErrorKind::Rejected && identity.kind.alias().is_none() => {
            discovery::forget(context);
            get().await
        }
        found => found,
    }
}

/// One object. If only the garbage collector still holds it, another run is probably replacing it, so it is
/// given a moment.
async fn settled(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<Object>> {
    let began = Instant::now();
    let is_passing =
        |it: &Object| it.is_terminating() && it.metadata().finalizers == [removal::ORPHAN];
    loop {
        match context.client.get(collection, namespace, name).await? {
            Some(object) if is_passing(&object) && began.elapsed() < MOMENT => {
                tokio::time::sleep(MOMENT / 30).await
            }
            found => return Ok(found),
        }
    }
}

/// An object or, while there is none, the one that a replacement has saved.
fn assemble(
    collection: &Collection,
    object: Option<Object>,
    journal: Option<Journal>,
) -> Result<Option<Live>> {
    let saved = || journal.as_ref().map(|journal| Object::new(&journal.record.object));
    let object = object.map(Ok).or_else(saved).transpose()?;
    Ok(object.map(|object| Live { collection: collection.clone(), object, journal }))
}

/// Reads with one list per kind, where that is cheaper than single reads. Secrets and ConfigMaps get one
/// per namespace, if those are few. What stays unknown is left to [`one`].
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
        for group in batches(&collection, namespaced, members) {
            let names: Vec<_> = group
                .iter()
                .map(|(_, it)| (it.namespace_if(namespaced), it.name.as_str()))
                .collect();
            let found = find_many(context, &collection, &names).await.unwrap_or_default();
            for ((index, _), found) in group.iter().zip(found) {
                all[*index] = found;
            }
        }
    }
    all
}

/// Splits the objects of one kind into groups, each of which is read with one list.
fn batches<'a>(
    collection: &Collection,
    namespaced: bool,
    members: Vec<(usize, &'a Identity)>,
) -> Vec<Vec<(usize, &'a Identity)>> {
    if collection.is_bulky() {
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for &(index, identity) in &members {
            by_namespace
                .entry(identity.namespace_if(namespaced))
                .or_default()
                .push((index, identity));
        }
        if by_namespace.len() <= client::FEW {
            return by_namespace.into_values().collect();
        }
    }
    vec![members]
}

async fn find_many(
    context: &Context<'_>,
    collection: &Collection,
    names: &[(Option<&str>, &str)],
) -> Result<Vec<Found<Live>>> {
    let Some(listed) = context.client.list_for(collection, names).await? else {
        return Ok(Vec::new());
    };
    let by_name: HashMap<_, _> =
        listed.iter().map(|it| ((it.namespace(), it.name()), it)).collect();
    let (mut found, read_at) = (Vec::new(), Instant::now());
    for place in names {
        let object = by_name.get(place).copied();
        let journal = match *collection == VOLUMES {
            true => (journal::placeholder_name(place.1))
                .and_then(|name| by_name.get(&(None, name.as_str())).copied())
                .map(Journal::of_volume)
                .transpose(),
            false => Journal::find(context, collection, *place, object, read_at).await,
        };
        let live = journal.and_then(|journal| assemble(collection, object.cloned(), journal));
        found.push(live.map_or(Found::Unknown, Found::from));
    }
    Ok(found)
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
    let only_ours = kind.is_none();
    let lists = kinds.iter().map(|Served { collection, namespaced }| async move {
        let namespace = namespace.filter(|_| *namespaced);
        let objects = match context
            .owner()
            .filter(|_| context.purpose == Purpose::Purge)
            .map(marks::owner_label)
        {
            Some(label) => {
                view::list(context, collection, namespace, Filter::Label(&label), Age::Now)
                    .await?
                    .all()
            }
            None => context.client.list(collection, namespace).await?,
        };
        let is_ours = |it: &Object| {
            context.purpose == Purpose::Purge || Marks::of(collection, it).ownership.is_created
        };
        let listed = objects.into_iter().filter(|it| !only_ours || is_ours(it));
        Ok(listed.map(|object| Live::new(collection.clone(), object)).collect::<Vec<_>>())
    });
    try_join_all(lists).await.map(|lists| Listing { items: lists.concat(), gaps })
}

/// For a listing, the group may be left out as long as only one has such a kind.
async fn listed_kind(context: &Context<'_>, name: &KindName) -> Result<Served> {
    if name.group.is_empty() && name.alias().is_none() {
        let mut all = discovery::all(context, Age::Any).await?.0;
        all.retain(|served| served.collection.kind.eq_ignore_ascii_case(&name.kind));
        if let [only] = all.as_slice() {
            return Ok(only.clone());
        }
    }
    discovery::require(context, name).await
}
