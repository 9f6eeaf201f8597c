//! `ceph_rbd_snapshot_policy`.

mod record;
mod retention;
mod schedule;
mod series;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use futures::future::join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::record::pass_on;
use self::record::{Record, Revision};
use self::retention::Keep;
use self::schedule::Period;
use self::series::Series;
use self::upkeep::Upkeep;
use super::call::Call;
use super::client::{Client, Context};
use super::names::{ImageName, Place};
use super::{DEFAULT_TIMEOUT, config, lock, pool, view};
use crate::model::{
    Capabilities, Change, Descriptor, Ensure, Error, ErrorKind, Exclusive, Export, Finding, Found,
    Listing, Lock, NO_LOSS, Owned, Ownership, Plan, Purpose, Relations, Release, ResourceType,
    Result, Transition, Verdict,
};
use crate::support::cache::Age;

const EXAMPLE: &str = "
ceph_rbd_snapshot_policy { 'kube/db':
  ensure => present,
  every  => '1d',
  keep   => { 'daily' => 7, 'weekly' => 4 },
}";

/// Snapshots of an RBD image on a schedule.
///
/// A run takes a snapshot if one is due, and then removes those of the policy's snapshots that `keep` gives up. It
/// never removes the newest, a protected one, a clone's parent, or one that a declaration names or a volume mounts. Removing the policy
/// keeps them all. They are in the same cluster as the image, and so are no backup.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Spec {
    /// The time between two snapshots, such as `30m`, `6h`, `1d` or `1w`. Only a run takes one, so runs have to come at
    /// least that often. Needed at creation.
    #[schemars(with = "Option<String>")]
    every: Option<Period>,
    /// How many snapshots to keep: a count, or a hash of counts. `last` keeps the latest ones. `hourly`, `daily`,
    /// `weekly` and `monthly` keep the newest of each of the latest hours, days, weeks or months that have one, in UTC.
    /// Without it, none is removed.
    keep: Option<Keep>,
}

pub struct Wanted {
    image: ImageName,
    ensure: Ensure,
    every: Option<Period>,
    keep: Option<Keep>,
}

#[derive(Clone)]
pub struct Policy {
    image: ImageName,
    /// At least one.
    records: Vec<Record>,
    /// `None` if it hasn't been read.
    series: Option<Series>,
}

pub struct Write {
    calls: Vec<Call>,
    /// When it was planned. It is verified as of then, since the next snapshot may fall due meanwhile.
    now: Timestamp,
}

pub struct SnapshotPolicy;

#[async_trait(?Send)]
impl ResourceType for SnapshotPolicy {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Policy;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        let name = "The image's title: `pool/image`, or `pool/namespace/image`.";
        let descriptor = Descriptor::new::<Spec>(name, DEFAULT_TIMEOUT);
        descriptor.owned().columns(&["every", "keep"]).example(EXAMPLE)
    }

    fn resolve(&self, name: &str, ensure: Ensure, Spec { every, keep }: Spec) -> Result<Wanted> {
        let nothing = || {
            Error::at("keep", "would keep no snapshot")
                .hint("Keep at least one, or leave keep out to keep them all")
        };
        let keep = keep.map(|it| it.normalized().ok_or_else(nothing)).transpose()?;
        Ok(Wanted { image: ImageName::parse("name", name)?, ensure, every, keep })
    }

    fn relations(&self, Wanted { image, .. }: &Wanted) -> Relations {
        let within = vec![image.key(), image.place.pool_key()];
        Relations { within, ..config::relations(image.policy_key()) }
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), exclusive: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Policy>> {
        let recorded = recorded(context, &wanted.image.place, Age::Since(Instant::now()));
        let mut all = view::in_pool(context, &wanted.image.place, recorded).await?;
        match all.remove(&wanted.image) {
            Some(policy) if wanted.ensure == Ensure::Present => {
                policy.with_series(context).await.map(Some)
            }
            policy => Ok(policy),
        }
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        all: &[&Wanted],
    ) -> Result<Vec<Found<Policy>>> {
        let mut places = BTreeMap::new();
        for place in BTreeSet::from_iter(all.iter().map(|it| &it.image.place)) {
            if let Ok(policies) = recorded(context, place, Age::Any).await {
                places.insert(place, policies);
            }
        }
        let policy = |image: &ImageName| Some(places.get(&image.place)?.get(image));
        let kept = all.iter().filter(|it| it.ensure == Ensure::Present).map(|it| &it.image);
        let kept = Vec::from_iter(kept.filter(|image| policy(image).flatten().is_some()));
        let listed = Series::listed(context, &kept).await;
        let find = |Wanted { image, .. }: &Wanted| match policy(image) {
            Some(Some(_)) if context.purpose == Purpose::Show && !listed.contains_key(image) => {
                Found::Unknown
            }
            Some(Some(it)) => {
                Found::Present(Policy { series: listed.get(image).cloned(), ..it.clone() })
            }
            Some(None) => Found::Absent,
            None => Found::Unknown,
        };
        Ok(all.iter().map(|wanted| find(wanted)).collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Policy>> {
        let Listing { items: places, gaps } = pool::finished_images(context.client).await?;
        let mut listing = Listing { items: Vec::new(), gaps };
        for (place, images) in places {
            if context.purpose == Purpose::Purge {
                let all = recorded(context, &place, Age::Now).await?.into_values();
                let is_held = |it: &Record| it.owner.as_deref() == context.owner();
                listing.items.extend(all.filter(|it| it.records.iter().any(is_held)));
                continue;
            }
            for (_, found) in in_effect(context, &place, &images).await? {
                match found {
                    Ok(policy) => listing.items.push(policy),
                    Err(error) if error.kind == ErrorKind::Unreachable => return Err(error),
                    Err(error) => listing.gaps.push(error.message),
                }
            }
        }
        Ok(listing)
    }

    fn export(&self, Policy { image, records, series }: &Policy) -> Result<Export> {
        let record = records.first();
        let spec = Spec { every: record.map(|it| it.every), keep: record.and_then(|it| it.keep) };
        // As attributes, these would be outdated by the time that anyone declared them.
        let columns = series.iter().zip(spec.every).flat_map(|(series, every)| {
            let newest = series.newest(every).map(|it| it.to_string()).unwrap_or_default();
            [("snapshots", series.snapshots.len().to_string()), ("newest", newest)]
        });
        Ok(Export { columns: columns.collect(), ..Export::new(image.to_string(), spec)? })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Policy>,
    ) -> Result<Verdict<Write>> {
        match transition {
            Transition::Delete(policy) => Ok(policy.erasure(|_| true).into()),
            _ => plan(context, wanted, transition.live()).await,
        }
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Policy>> {
        context.client.write_all(write.calls).await?;
        let Ok(mut policy) = self.read(context, wanted).await else { return Ok(Found::Unknown) };
        if let Some(series) = policy.as_mut().and_then(|it| it.series.as_mut()) {
            series.now = write.now;
        }
        Ok(policy.into())
    }
}

#[async_trait(?Send)]
impl Owned<Self> for SnapshotPolicy {
    async fn ownership(&self, _: &Context<'_>, policy: &Policy) -> Result<Ownership> {
        Ok(record::ownership(&policy.records))
    }

    async fn plan_release(
        &self,
        context: &Context<'_>,
        policy: &Policy,
        _: Release,
    ) -> Result<Plan<Write>> {
        let changes = vec![Change::new("owner", context.owner(), ())];
        Ok(Plan { changes, ..policy.erasure(|it| it.owner.as_deref() == context.owner()) })
    }
}

#[async_trait(?Send)]
impl Exclusive<Self> for SnapshotPolicy {
    async fn lock(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Box<dyn Lock>>> {
        lock::take(context, &wanted.image).await.map(Some)
    }
}

impl Policy {
    async fn with_series(self, context: &Context<'_>) -> Result<Self> {
        Ok(Self { series: Some(Series::read(context, &self.image).await?), ..self })
    }

    /// The snapshots stay.
    fn erasure(&self, picks: impl Fn(&Record) -> bool) -> Plan<Write> {
        let calls =
            self.records.iter().filter(|it| picks(it)).map(|it| it.erase(&self.image.place));
        Plan::new(Write { calls: calls.collect(), now: Timestamp::now() }, NO_LOSS)
    }
}

/// The policies of a place, without their series.
async fn recorded(
    context: &Context<'_>,
    place: &Place,
    age: Age,
) -> Result<BTreeMap<ImageName, Policy>> {
    let mut all = BTreeMap::new();
    for record in Record::all(context, place, age).await? {
        let image = place.image(&record.image);
        let policy = Policy { image: image.clone(), records: Vec::new(), series: None };
        all.entry(image).or_insert(policy).records.push(record);
    }
    Ok(all)
}

/// The policies of those images of a place that have one, with their series.
async fn in_effect(
    context: &Context<'_>,
    place: &Place,
    images: &[ImageName],
) -> Result<Vec<(ImageName, Result<Policy>)>> {
    let mut all = recorded(context, place, Age::Any).await?;
    let policies = Vec::from_iter(images.iter().filter_map(|image| all.remove(image)));
    let listed =
        Series::listed(context, &Vec::from_iter(policies.iter().map(|it| &it.image))).await;
    let listed = &listed;
    let completed = policies.into_iter().map(|policy| async move {
        let image = policy.image.clone();
        match listed.get(&image).cloned() {
            None => (image, policy.with_series(context).await),
            series => (image, Ok(Policy { series, ..policy })),
        }
    });
    Ok(join_all(completed).await)
}

/// For `tautline check`: those of a place's images whose policy isn't being carried out.
pub async fn overdue(context: &Context<'_>, place: &Place, images: &[ImageName]) -> Vec<Finding> {
    let judge = |(image, policy): (ImageName, Result<Policy>)| match policy {
        Ok(Policy { records, series, .. }) => series?.overdue(&image, records.first()?.every),
        Err(error) => Some(Finding::unseen(format!("image {image}"), error)),
    };
    match in_effect(context, place, images).await {
        Ok(all) => all.into_iter().filter_map(judge).collect(),
        Err(error) => vec![Finding::unseen(format!("pool {place}"), error)],
    }
}

async fn plan(
    context: &Context<'_>,
    wanted: &Wanted,
    live: Option<&Policy>,
) -> Result<Verdict<Write>> {
    let (image, stored) = (&wanted.image, live.map_or(&[][..], |it| &it.records));
    let former = record::leading(stored, context.owner());
    let every = wanted.every.or(former.map(|it| it.every));
    let every = every.ok_or_else(|| Error::needed_to_create("every"))?;
    // What was read ahead doesn't show what the run has done to the image since.
    let step = context.ledger.step(&image.key());
    let is_current = |it: &&Series| {
        step.as_ref().is_none_or(|step| !step.is_simulated && step.finished_at < it.read_at)
    };
    let series = match live.and_then(|it| it.series.as_ref()).filter(is_current) {
        Some(series) => series.clone(),
        None => Series::read(context, image).await?,
    };
    let (now, newest) = (series.now, series.newest(every));
    let own = former.filter(|it| it.is_own(context.owner()));
    let after_newest = newest.map_or(0, |it| it.as_second() + 1);
    let declared = Record {
        image: image.name.clone(),
        owner: context.owner().map(Into::into),
        every,
        keep: wanted.keep,
        start: former.map_or(newest.unwrap_or(now).as_second(), |it| it.start),
        since: own.map_or(now.as_second().max(after_newest), |it| it.since),
    };
    let revision = Revision::of(stored, &declared);
    let upkeep = Upkeep::plan(context, image, stored, &declared, series).await?;
    let calls = revision.calls(image).into_iter().chain(upkeep.calls()).collect();
    let (steps, projection) = (upkeep.steps(), Arc::new(upkeep.rotation));
    let plan = Plan::new(Write { calls, now }, revision.losses);
    let plan = Plan { steps, projection: Some(projection), ..plan };
    Ok(plan.changing([revision.changes, upkeep.changes].concat()))
}
