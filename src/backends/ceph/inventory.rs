//! The rows of `tautline volumes`: Ceph's images, joined with the volumes that name them.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use itertools::Itertools;

use super::client::Client;
use super::index::{Index, NOBODY};
use super::names::{ImageName, Place};
use super::site::{Cluster, Location, Silent, Site, Volume};
use super::space;
use crate::engine::{Dependent, Provider};
use crate::model::{Error, Result, did_you_mean, enumerate};
use crate::support::cache::Age;
use crate::support::rbd::{Field, Mount, Offer, Remarks, Row, Selection, Status, monitor};
use crate::support::wait;

/// What only Ceph can tell of an image.
const OF_CEPH: [Field; 4] = [Field::Size, Field::Used, Field::Snapshot, Field::Owners];

/// A row for each selected image that a wanted server holds or names.
pub async fn rows(
    providers: &[Provider<'_, Client>],
    dependents: &[Dependent],
    selection: &Selection,
    remarks: &mut Remarks,
) -> Result<Vec<Row>> {
    let site = Site::read(providers, dependents, selection.pool.as_deref()).await;
    for Silent { provider, error, .. } in &site.silent {
        remarks.errors.push(format!("{}: {error}", about(provider)));
    }
    for cluster in
        site.clusters.iter().filter(|it| it.provider.is_wanted && selection.namespace.is_none())
    {
        let (gaps, about) = (cluster.holdings.gaps(), about(cluster.provider));
        remarks.warnings.extend(gaps.map(|(place, why)| {
            format!("{about}: the images of {place} can't be seen: {}", why.message)
        }));
    }

    let images = held(&site, selection);
    let by_place = images.iter().into_group_map_by(|it| (it.cluster.position, &it.name.place));
    let reads = by_place.into_values().map(async |all| {
        let Held { cluster, name, .. } = all.first()?;
        Some(of_place(cluster, &name.place, &all, dependents).await)
    });
    let reads = wait::noted("its images' sizes", join_all(reads)).await;
    let (rows, warnings): (Vec<_>, Vec<_>) = reads.into_iter().flatten().unzip();
    let mut rows = Vec::from_iter(rows.into_iter().flatten());
    remarks.warnings.extend(warnings.concat());

    let is_unfound = |it: &&Volume<'_>| !matches!(it.location, Location::Found { .. });
    let unfound = site.volumes.iter().filter(is_unfound).filter(|it| is_selected(it, selection));
    let unfound = Vec::from_iter(unfound);
    rows.extend(of_unfound(&unfound, providers, dependents));
    if !providers.is_empty() {
        remarks.warnings.extend(doubts(unfound.into_iter()));
    }
    if let Some(pool) =
        selection.pool.as_ref().filter(|_| rows.is_empty() && site.silent.is_empty())
    {
        check_pool(pool, &site.clusters)?;
    }
    rows.sort_by(|a, b| (&a.image, &a.target).cmp(&(&b.image, &b.target)));
    Ok(rows)
}

fn is_selected(Volume { mount, is_wanted, .. }: &Volume<'_>, selection: &Selection) -> bool {
    *is_wanted && selection.has(mount.image.pool.as_deref(), mount.profile.namespace.as_deref())
}

/// An image that a cluster holds, with all its volumes.
struct Held<'a> {
    cluster: &'a Cluster<'a>,
    name: ImageName,
    volumes: Vec<&'a Volume<'a>>,
}

/// Two targets that lead to one cluster may see different pools of it. The first that sees an image has it.
fn held<'a>(site: &'a Site<'a>, selection: &Selection) -> Vec<Held<'a>> {
    let wanted = site.clusters.iter().filter(|it| it.provider.is_wanted);
    let listed = wanted.flat_map(|cluster| {
        cluster.holdings.images().filter(|it| !it.is_draft()).map(move |it| (cluster, it, None))
    });
    let found = site.volumes.iter().filter_map(|volume| {
        let Location::Found { ceph, image, .. } = &volume.location else { return None };
        Some((site.clusters.iter().find(|it| it.position == *ceph)?, image.clone(), Some(volume)))
    });
    let mut all = BTreeMap::new();
    for (cluster, name, volume) in listed.chain(found) {
        let entry = all.entry((cluster.first, name.clone()));
        entry.or_insert(Held { cluster, name, volumes: Vec::new() }).volumes.extend(volume);
    }
    let is_due = |Held { cluster, volumes, .. }: &Held<'_>| {
        volumes.iter().any(|it| is_selected(it, selection))
            || (cluster.provider.is_wanted && selection.namespace.is_none())
    };
    all.into_values().filter(is_due).collect()
}

/// The rows of the images that only volumes name.
fn of_unfound(
    volumes: &[&Volume<'_>],
    providers: &[Provider<'_, Client>],
    dependents: &[Dependent],
) -> Vec<Row> {
    let mut by_image = BTreeMap::<_, Vec<_>>::new();
    for volume in volumes {
        let (Mount { image, cluster_id, .. }, ceph) = (volume.mount, volume.location.ceph());
        // Without a Ceph, only their monitors show that two volumes have one image.
        let home = ceph.is_none().then(|| (monitor::set(&image.monitors), cluster_id));
        by_image.entry((image.as_opened().to_string(), ceph, home)).or_default().push(*volume);
    }
    let rows = by_image.into_iter().map(|((image, ceph, _), volumes)| {
        let is_missing = volumes.iter().all(|it| matches!(it.location, Location::Missing { .. }));
        let mut row = row(image, &volumes, dependents);
        row.target = ceph.and_then(|it| providers.get(it)).map(|it| it.server.target.clone());
        row.status = if is_missing { Status::Missing } else { Status::Unknown };
        row.unseen.extend(OF_CEPH.into_iter().filter(|_| !is_missing));
        row
    });
    rows.collect()
}

/// The rows of some images in one pool or namespace, and warnings of what they lack.
async fn of_place(
    cluster: &Cluster<'_>,
    place: &Place,
    images: &[&Held<'_>],
    dependents: &[Dependent],
) -> (Vec<Row>, Vec<String>) {
    let (Cluster { context, provider, holdings, .. }, about) = (cluster, about(cluster.provider));
    let names = Vec::from_iter(images.iter().map(|it| it.name.name.as_str()));
    let measuring = space::read(context.client, place, &names, holdings.count(place));
    let (index, (spaces, unmeasured)) =
        futures::join!(Index::read(context, place, Age::Any), measuring);
    let target = &provider.server.target;
    let mut users = dependents.iter().filter(|it| it.may_use.contains(target)).peekable();
    let knows_volumes = users.peek().is_some() && users.all(|it| it.is_whole);

    let rows = images.iter().map(|Held { name: image, volumes, .. }| {
        let (mut row, space) =
            (row(image.to_string(), volumes, dependents), spaces.get(&image.name));
        (row.target, row.status) = (Some(target.clone()), Status::Present);
        (row.size, row.used) = (space.map(|it| it.size), space.and_then(|it| it.used));
        row.snapshot = space.and_then(|it| it.newest_snapshot.clone());
        let holds = index.as_ref().ok().zip(space).map(|(index, space)| index.on(&space.id));
        row.unseen.extend(OF_CEPH.into_iter().filter(|_| space.is_none()));
        row.unseen.extend(row.used.is_none().then_some(Field::Used));
        row.unseen.extend(holds.is_none().then_some(Field::Owners));
        row.unseen.extend((!knows_volumes).then_some(Field::Volumes));
        row.owners.extend(holds.into_iter().flatten().map(|it| it.owner).filter(|it| it != NOBODY));
        row
    });
    let rows = Vec::from_iter(rows);
    let unread =
        names.iter().copied().filter(|it| unmeasured.is_none() && !spaces.contains_key(*it));
    let gaps = [
        enumerate("rbd can't open the image", unread).map(|it| format!("{it} of {place}")),
        unmeasured.map(|why| format!("the images of {place} can't be measured: {}", why.message)),
        index.err().map(|why| format!("the owners in {place} can't be read: {}", why.message)),
    ];
    (rows, gaps.into_iter().flatten().map(|gap| format!("{about}: {gap}")).collect())
}

/// What an image's volumes tell of it.
fn row(image: String, volumes: &[&Volume<'_>], dependents: &[Dependent]) -> Row {
    let offer = |Volume { server, mount, .. }: &Volume<'_>| Offer {
        target: server.target.clone(),
        profile: mount.profile.clone(),
        capacity: mount.capacity,
    };
    let is_partial = |volume: &&Volume<'_>| {
        dependents.iter().any(|it| it.server == *volume.server && !it.is_whole)
    };
    let offers = volumes.iter().map(|it| offer(it));
    Row {
        image,
        owners: volumes.iter().flat_map(|it| &it.mount.profile.owners).cloned().collect(),
        volumes: offers.sorted_by_key(|it| (it.target.clone(), it.profile.name.clone())).collect(),
        unseen: BTreeSet::from_iter(volumes.iter().any(is_partial).then_some(Field::Workloads)),
        ..Row::default()
    }
}

/// Why it is unknown whether these volumes' images exist.
fn doubts<'a>(volumes: impl Iterator<Item = &'a Volume<'a>>) -> Vec<String> {
    let why = |location: &Location| match location {
        Location::Hidden { error, .. } => Some(error.message.clone()),
        Location::Ambiguous => Some("several Ceph clusters have one of its name".into()),
        Location::Elsewhere => Some("it is in no Ceph that is configured".into()),
        Location::Found { .. } | Location::Missing { .. } | Location::Unanswered => None,
    };
    let named =
        volumes.filter_map(|it| Some((why(&it.location)?, format!("'{}'", it.mount.profile.name))));
    let groups = named.into_group_map().into_iter().sorted();
    let told = |(why, names): (String, Vec<String>)| {
        Some(format!(
            "{} can't be seen: {why}",
            enumerate("the image of the volume", names.iter().map(String::as_str))?
        ))
    };
    groups.filter_map(told).collect()
}

/// A mistyped pool would otherwise look empty.
fn check_pool(pool: &str, clusters: &[Cluster<'_>]) -> Result<()> {
    let mut names = clusters.iter().flat_map(|it| &it.pools).map(|it| it.name.as_str());
    let hint = did_you_mean(pool, names.clone());
    match clusters.is_empty() || names.contains(&pool) {
        true => Ok(()),
        false => Err(Error { hint, ..Error::invalid(format!("there is no pool '{pool}'")) }),
    }
}

fn about(provider: &Provider<'_, Client>) -> String {
    format!("ceph on target '{}'", provider.server.target)
}
