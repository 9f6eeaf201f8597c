//! What the configured Ceph clusters hold, and where among them each volume's image is. `tautline check` and
//! `tautline volumes` both start from this.

mod holdings;
mod location;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;

pub use self::holdings::Holdings;
pub use self::location::Location;
use self::location::{Candidate, locate};
use super::client::{Client, Context};
use super::monitors::{Monitors, Serves};
use super::osd_map::{self, Pool};
use super::volumes;
use crate::engine::{Dependent, Provider};
use crate::model::{Error, Result, Server};
use crate::support::rbd::Mount;
use crate::support::wait;

pub struct Site<'a> {
    pub clusters: Vec<Cluster<'a>>,
    pub silent: Vec<Silent<'a>>,
    pub volumes: Vec<Volume<'a>>,
}

/// A Ceph target that has answered.
pub struct Cluster<'a> {
    /// Its position among all.
    pub position: usize,
    /// That of the first target that leads to the same cluster.
    pub first: usize,
    pub provider: &'a Provider<'a, Client>,
    pub context: &'a Context<'a>,
    pub monitors: Arc<Monitors>,
    pub pools: Vec<Pool>,
    pub holdings: Holdings,
}

/// A Ceph target that hasn't.
pub struct Silent<'a> {
    pub provider: &'a Provider<'a, Client>,
    pub error: Error,
    /// Whether the image of a wanted server's volume may be in it.
    pub is_needed: bool,
}

pub struct Volume<'a> {
    pub server: &'a Server,
    pub mount: &'a Mount,
    pub location: Location,
    /// Whether its own server or its Ceph is wanted.
    pub is_wanted: bool,
}

impl<'a> Site<'a> {
    /// With a `pool`, the images of the others aren't listed, and so their volumes' locations say nothing.
    pub async fn read(
        providers: &'a [Provider<'a, Client>],
        dependents: &'a [Dependent],
        pool: Option<&str>,
    ) -> Self {
        let mounts = dependents.iter().flat_map(|dependent| {
            dependent.usages.iter().filter_map(move |it| Some((dependent, volumes::mount(it)?)))
        });
        let mounts = Vec::from_iter(mounts);
        let named = mounts.iter().filter_map(|(_, it)| it.image.pool.as_deref());
        let named = BTreeSet::from_iter(named.chain(pool));
        let reads = providers.iter().enumerate().map(async |(position, provider)| {
            let cluster = Cluster::read(position, provider, &named, pool).await;
            cluster.map_err(|error| Silent { provider, error, is_needed: false })
        });
        let reads = wait::noted("its pools", join_all(reads)).await;
        let (mut clusters, mut silent): (Vec<_>, Vec<_>) = reads.into_iter().partition_result();
        let mut firsts = BTreeMap::new();
        for cluster in &mut clusters {
            cluster.first = *firsts.entry(cluster.monitors.addresses()).or_insert(cluster.position);
        }

        let volumes = mounts.into_iter().map(|(dependent, mount)| {
            let may_use = |it: &Provider<'_, Client>| dependent.may_use.contains(&it.server.target);
            let usable = clusters.iter().filter(|it| may_use(it.provider));
            let candidates =
                usable.filter_map(|it| it.candidate(&dependent.server, mount)).collect();
            let location = locate(candidates, silent.iter().any(|it| may_use(it.provider)));
            if dependent.is_wanted && matches!(location, Location::Unanswered) {
                silent.iter_mut().for_each(|it| it.is_needed |= may_use(it.provider));
            }
            let ceph = clusters.iter().find(|it| Some(it.position) == location.ceph());
            let mut twins =
                clusters.iter().filter(|it| ceph.is_some_and(|own| own.first == it.first));
            let is_wanted = dependent.is_wanted || twins.any(|it| it.provider.is_wanted);
            Volume { server: &dependent.server, mount, location, is_wanted }
        });
        Self { volumes: volumes.collect(), clusters, silent }
    }
}

impl<'a> Cluster<'a> {
    async fn read(
        position: usize,
        provider: &'a Provider<'a, Client>,
        named: &BTreeSet<&str>,
        only: Option<&str>,
    ) -> Result<Self> {
        let context = provider.context.as_ref().map_err(Clone::clone)?;
        let (monitors, pools) =
            futures::try_join!(Monitors::of(context), osd_map::pools(context.client))?;
        let due = pools.iter().filter(|it| only.is_none_or(|name| it.name == name));
        let holdings = Holdings::read(context.client, due.collect(), named).await?;
        Ok(Self { position, first: position, provider, context, monitors, pools, holdings })
    }

    fn candidate(&self, server: &Server, mount: &Mount) -> Option<Candidate> {
        let serves = self.monitors.serves(&mount.image.monitors, mount.cluster_id.as_deref());
        (serves != Serves::No).then(|| Candidate {
            ceph: self.position,
            cluster: self.first,
            is_sure: serves == Serves::Surely,
            is_home: server.target == self.provider.server.target,
            sight: self.holdings.look_for(&mount.image),
        })
    }
}
