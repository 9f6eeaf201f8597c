//! What the cluster's CSI volumes need of Ceph.

use std::sync::Arc;

use serde_json::Value;

use super::live::{self, Live};
use super::volume::{self, Stub, Volume};
use super::wanted::{self, Wanted};
use super::{ceph, following};
use crate::backends::nomad::client::{Context, concurrently};
use crate::backends::nomad::workflow::Kind;
use crate::backends::nomad::{jobs, namespace};
use crate::model::{Effect, Inquiry, Key, Listing, Result, Usage, enumerate, unless_denied};
use crate::support::cache::{Age, Cached};
use crate::support::rbd::{self, KeyFrom, Mount, MountKey, Profile, VolumeKind};

/// No cluster has a namespace of this name, so only a token for all namespaces may look in it.
const NOWHERE: &str = "tautline-no-such-namespace";

/// The volumes of all namespaces that the token may read.
#[derive(Clone)]
struct Listed {
    stubs: Arc<[Stub]>,
    is_whole: bool,
}

/// The volumes of ceph-csi that may need the subject, as a real run would find them by now.
pub async fn find(context: &Context<'_>, inquiry: Inquiry<'_>) -> Result<Listing<Usage>> {
    if inquiry.subject.is_some() {
        let age = if inquiry.is_for_destruction { for_destruction(context) } else { Age::Any };
        let Listing { items, gaps } = candidates(context, inquiry, age).await?;
        let items =
            items.iter().filter_map(|live| usage(context, inquiry, live, Vec::new())).collect();
        return Ok(Listing { items, gaps });
    }
    let all = survey(context).await?;
    let mut found = Listing { items: Vec::new(), gaps: all.gaps.clone() };
    let rbd = all.items.iter().filter(|it| ceph::is_rbd(&it.volume));
    let (placed, unplaced): (Vec<_>, Vec<_>) =
        rbd.partition(|it| ceph::image(&it.volume.external_id, &it.volume.context).is_some());
    let clause = enumerate(
        "no image is named by the context of the RBD volume",
        unplaced.iter().map(|it| &*it.title),
    );
    found.gaps.extend(
        clause.map(|it| it + ". Register each with clusterID, pool, and staticVolume or imageName"),
    );
    for live @ Live { volume: Volume { namespace, id, .. }, .. } in placed {
        let jobs = jobs::users_as_of(context, Kind::Csi, namespace, id, Age::Any).await;
        let jobs = unless_denied(jobs)?;
        let gap = format!("the token lacks {}", namespace::right("read-job", namespace));
        if jobs.is_none() && !found.gaps.contains(&gap) {
            found.gaps.push(gap);
        }
        found.items.extend(usage(context, inquiry, live, jobs.unwrap_or_default()));
    }
    Ok(found)
}

/// Every CSI volume, of any plugin. They are read once for a connection.
pub async fn survey(context: &Context<'_>) -> Result<Arc<Listing<Live>>> {
    let read = async { candidates(context, Inquiry::default(), Age::Any).await.map(Arc::new) };
    context.memo.get::<Cached<Arc<Listing<Live>>>>().get(Age::Any, read).await
}

/// How old a guard's list may be.
pub fn for_destruction(context: &Context<'_>) -> Age {
    if context.noop { Age::Any } else { Age::Wave(context.ledger.wave()) }
}

/// The volumes that may need the subject.
pub async fn candidates(
    context: &Context<'_>,
    inquiry: Inquiry<'_>,
    age: Age,
) -> Result<Listing<Live>> {
    let listed = context.memo.get::<Cached<Listed>>().get(age, list(context)).await?;
    if !listed.is_whole {
        context.warnings.add(
            "Nomad's volumes were looked for only in the namespaces in which the token has csi-read-volume",
        );
    }
    let is_candidate = |stub: &&Stub| {
        rbd::image_in(inquiry).is_none_or(|name| ceph::may_name(&stub.external_id, name))
    };
    let (readable, unreadable): (Vec<_>, Vec<_>) =
        listed.stubs.iter().filter(is_candidate).partition(|it| wanted::check_id(&it.id).is_ok());
    let reads = readable.into_iter().map(|stub| live::listed(context, stub));
    let mut found = Listing::default();
    for read in concurrently(reads.collect()).await {
        found.items.extend(read?);
    }
    if rbd::user_in(inquiry).is_none() {
        found.gaps.extend(unreadable.into_iter().map(live::gap));
    }
    Ok(found)
}

async fn list(context: &Context<'_>) -> Result<Listed> {
    let client = context.client;
    let stubs = volume::stubs(client, namespace::ALL, None).await?;
    let is_whole = unless_denied(volume::get(client, NOWHERE, "-").await)?.is_some();
    // A list of all namespaces is empty for a token that may read none.
    if stubs.is_empty() && !is_whole {
        volume::get(client, namespace::or_default(client, None), "-").await?;
    }
    Ok(Listed { stubs: stubs.into(), is_whole })
}

/// The keys by which a declaration may name a volume.
pub fn keys(context: &Context<'_>, volume: &Volume) -> Vec<Key> {
    let namespaces = namespace::spellings(context.client, &volume.namespace).into_iter();
    namespaces.map(|it| volume::key(it, &volume.id)).collect()
}

fn usage(
    context: &Context<'_>,
    inquiry: Inquiry<'_>,
    live: &Live,
    jobs: Vec<String>,
) -> Option<Usage> {
    let Live { title, volume, record, .. } = live;
    let (ledger, keys) = (context.ledger, keys(context, volume));
    let simulated = keys.iter().find_map(|key| ledger.simulated(key));
    if matches!(simulated, Some(Effect::Removed)) {
        return None;
    }
    let planned = simulated.as_ref().and_then(Effect::projection::<Volume>);
    let volume = planned.unwrap_or(volume);
    let attributes = keys.iter().find_map(|key| ledger.to_be_applied(key));
    let declared = Value::from(attributes.clone().unwrap_or_default());
    let secret = |names: [&str; 2]| names.iter().find_map(|it| declared["secrets"][it].as_str());
    let recorded = record.facts().and_then(|facts| facts.ceph_user.clone());
    let key_from = declared["key_from"].as_str().and_then(|it| KeyFrom::parse(it, None).ok());
    let key = match &key_from {
        Some(_) => MountKey::OfUser,
        None if keys.iter().any(|key| ledger.is_deferred(key)) => MountKey::Deferred,
        None => MountKey::of(secret(["userKey", "adminKey"])),
    };
    let user = key_from.map(|it| it.user).or(secret(["userID", "adminID"]).map(String::from));
    let wanted = || attributes.as_ref().and_then(|it| Wanted::declared(volume, it));
    // Its write may yet fail, so until then it needs its former user too. Without a record, that may be anyone.
    let may_be_former = |name: &str| match &recorded {
        Some(recorded) => recorded == name,
        None => matches!(wanted(), Some(Ok(it)) if !it.changes(volume).is_empty()),
    };
    let other = rbd::user_in(inquiry).filter(|name| user.as_deref() != Some(name));
    let mut mount = match planned.is_none() && other.is_some_and(may_be_former) {
        true => mount_of(volume, recorded, MountKey::Unknown)?,
        false => mount_of(volume, user.or(recorded), key)?,
    };
    if rbd::is_about_move(inquiry) {
        mount.profile.prospect = following::prospect(volume, wanted(), mount.user.clone());
    }
    let (name, namespace) = (title.clone(), Some(volume.namespace.clone()));
    mount.profile =
        Profile { name, namespace, owners: record.owners(), workloads: jobs, ..mount.profile };
    Some(Usage::new(keys, format!("'{title}' in Nomad"), Arc::new(mount)))
}

/// What a volume needs of Ceph, if it is one of ceph-csi's.
pub fn mount_of(volume: &Volume, user: Option<String>, key: MountKey) -> Option<Mount> {
    Some(Mount {
        profile: Profile {
            kind: VolumeKind::Nomad,
            name: volume.id.clone(),
            maps_journaling: volume.context.get("mounter").is_some_and(|it| it == "rbd-nbd"),
            is_mounted: !volume.read_allocs.is_empty() || !volume.write_allocs.is_empty(),
            ..Profile::default()
        },
        image: ceph::image(&volume.external_id, &volume.context)?,
        cluster_id: volume.context.get(ceph::CLUSTER).cloned(),
        is_writable: volume.is_writable(),
        user,
        key,
        capacity: u64::try_from(volume.capacity).ok().filter(|bytes| *bytes > 0),
        // Nomad forgets who has had a volume.
        has_been_bound: true,
    })
}
