//! Finds a bundle's members, as far as the credentials' rights go.

use futures::future::join_all;
use itertools::Itertools;

use super::footprint::{Footprint, Presence};
use super::marks::{Marks, PART_OF};
use super::record::Parent;
use crate::backends::kubernetes::api::{
    Collection, Context, Filter, KindName, Object, VOLUMES, rights,
};
use crate::backends::kubernetes::cluster::discovery;
use crate::backends::kubernetes::cluster::view::{self, Index, Table};
use crate::model::{ErrorKind, Key, Result, unless_denied};
use crate::support::cache::Age;

/// By the ID of each bundle that holds an object.
static BUNDLES: Index = Index {
    name: "bundles",
    terms: |object| {
        let holders = Marks::of(object).ownership.holders.into_iter();
        holders.filter_map(|holder| Some(holder.bundle?.id)).collect()
    },
};

/// What a search for a bundle's members has come to.
#[derive(Default)]
pub struct Search {
    /// With only their metadata.
    pub found: Vec<Object>,
    /// Why there may be more.
    pub gaps: Vec<String>,
    /// [`Survey::denials`](crate::engine::Survey::denials).
    pub denials: Vec<String>,
    /// [`Survey::unseen`](crate::engine::Survey::unseen).
    pub unseen: Vec<String>,
}

/// The outcome of a look into one place.
enum Look {
    Listed(Table),
    Gap(String),
    Denied(String),
    Unseen(String),
    /// It can't be listed, but has never had a member.
    Needless,
}

pub async fn find(context: &Context<'_>, parent: &Parent) -> Search {
    let looks = parent.reach.kinds.iter().map(|kind| look_for(context, parent, kind));
    let (own, mut search) = (parent.membership(), Search::default());
    let ids = Vec::from_iter(own.former_id.iter().chain([&own.bundle.id]));
    for looks in join_all(looks).await {
        for look in looks.unwrap_or_else(|error| vec![Look::Gap(error.message)]) {
            match look {
                Look::Listed(table) => {
                    search.found.extend(ids.iter().flat_map(|id| table.find(&BUNDLES, id)));
                }
                Look::Gap(why) => search.gaps.push(why),
                Look::Denied(why) => search.denials.push(why),
                Look::Unseen(place) => search.unseen.push(place),
                Look::Needless => {}
            }
        }
    }
    search
}

async fn look_for(context: &Context<'_>, parent: &Parent, name: &str) -> Result<Vec<Look>> {
    let served = discovery::known(context, &KindName::parse(name), Age::Recent).await?;
    let Some(kind) = &served else { return Ok(Vec::new()) };
    // A survey is outside the run's log, so an earlier list would lack the run's writes.
    let select = |place| list(context, kind, place, Age::Now);
    let judge = async |namespace: Option<&str>, listed: Result<Table>| match listed {
        Ok(table) => Look::Listed(table),
        Err(error) if error.kind != ErrorKind::Denied => Look::Gap(error.message),
        Err(error) => match parent.footprint.presence(name, namespace) {
            Presence::Never => Look::Needless,
            Presence::Unknown
                if matches!(may_write(context, kind, namespace, "").await, Ok(false)) =>
            {
                Look::Unseen(namespace.map_or_else(|| name.into(), |it| format!("{name} in {it}")))
            }
            _ => Look::Denied(error.message),
        },
    };
    Ok(match select(None).await {
        Err(error) if error.kind == ErrorKind::Denied && kind.namespaced => {
            let places = parent.reach.namespaces.iter().map(|it| Some(it.as_str()));
            join_all(places.map(async |it| judge(it, select(it).await).await)).await
        }
        listed => vec![judge(None, listed).await],
    })
}

/// The places that `footprint` has to gain before these things are written, each as one of the things. A place where
/// the credentials can't write stays out, or it would look like one with hidden members ever after.
pub async fn writable<'a>(
    context: &Context<'_>,
    footprint: &Footprint,
    keys: impl IntoIterator<Item = &'a Key>,
) -> Vec<&'a Key> {
    let new = keys.into_iter().filter(|key| !footprint.covers(key));
    let places = new.into_group_map_by(|&key| (&key.kind, key.namespace())).into_values();
    // A right may be given for single names.
    let first_allowed = async |keys: Vec<&'a Key>| {
        for key in keys {
            if !matches!(is_forbidden(context, key).await, Ok(true)) {
                return Some(key);
            }
        }
        None
    };
    join_all(places.map(first_allowed)).await.into_iter().flatten().collect()
}

async fn is_forbidden(context: &Context<'_>, key: &Key) -> Result<bool> {
    let served = discovery::known(context, &KindName::parse(&key.kind), Age::Recent).await?;
    // It may be served by the time of the write.
    let Some(kind) = &served else { return Ok(false) };
    // Where all can be listed, no member is hidden.
    if unless_denied(list(context, kind, None, Age::Recent).await)?.is_some() {
        return Ok(false);
    }
    let namespace = kind.scope(key.namespace());
    let read = unless_denied(context.client.get(kind, (namespace, &key.name)).await)?;
    Ok(read.is_none() || !may_write(context, kind, namespace, &key.name).await?)
}

async fn list(
    context: &Context<'_>,
    kind: &Collection,
    namespace: Option<&str>,
    age: Age,
) -> Result<Table> {
    view::list(context, kind.select(namespace, Filter::Marked(PART_OF)), age).await
}

/// A server-side apply takes `patch` even to create. Only an RBD volume is created without one. An empty `name`
/// stands for any.
async fn may_write(
    context: &Context<'_>,
    kind: &Collection,
    namespace: Option<&str>,
    name: &str,
) -> Result<bool> {
    let resource = format!("{}/{name}", kind.plural);
    let may = |verb| rights::is_allowed(context.client, verb, kind.group(), &resource, namespace);
    Ok(may("patch").await? || (*kind == VOLUMES && may("create").await?))
}
