//! What `tautline check` finds between Ceph and the volumes that need it. `images` and `logins` add
//! to the facts of the [`Site`], and the other files judge them.

mod images;
mod logins;
mod pools;
mod sharing;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use itertools::Itertools;

use self::images::Questions;
use super::client::Client;
use super::config::Source;
use super::index::Index;
use super::moves::Move;
use super::names::{ImageName, Place};
use super::policy;
use super::site::{Cluster, Location, Silent, Site, Volume};
use super::unfinished::Unfinished;
use crate::engine::{Dependent, Provider};
use crate::model::{Code, ErrorKind, Finding};
use crate::support::cache::Age;
use crate::support::rbd::{CEPH, Mount};
use crate::support::wait;

impl Volume<'_> {
    fn finding(&self, code: Code, message: impl Into<String>, hint: &str) -> Finding {
        Finding::new(code, &self.mount.profile, message, hint).on(self.server)
    }
}

pub async fn judge(providers: &[Provider<'_, Client>], dependents: &[Dependent]) -> Vec<Finding> {
    let Site { clusters, silent, volumes } = Site::read(providers, dependents, None).await;
    let mut findings = sharing::judge(&volumes);
    findings.extend(volumes::unlocated(&volumes));
    findings.extend(volumes.iter().filter(|it| it.is_wanted).filter_map(volumes::malformed_key));
    findings.extend(silent.into_iter().filter_map(silence));
    let examinations = join_all(clusters.iter().map(|it| it.examine(&volumes)));
    let (examined, parents): (Vec<_>, Vec<_>) =
        wait::noted("its images and users", examinations).await.into_iter().unzip();
    let parents = BTreeSet::from_iter(parents.into_iter().flatten());
    let searches = clusters.iter().map(|it| it.leftovers(&volumes, dependents, &parents));
    let leftovers = wait::noted("its other images", join_all(searches)).await;
    // Two targets that lead to one cluster find the same things in it.
    let found = clusters.iter().zip(examined).chain(clusters.iter().zip(leftovers));
    let found = found.flat_map(|(cluster, all)| all.into_iter().map(|it| (cluster.first, it)));
    let identity = |(cluster, it): &(usize, Finding)| {
        let home = (it.server.backend != CEPH).then(|| it.server.clone());
        (*cluster, home, it.code, it.subject.clone())
    };
    findings.extend(found.unique_by(identity).map(|(_, finding)| finding));
    findings
}

fn silence(Silent { provider, error, is_needed }: Silent<'_>) -> Option<Finding> {
    // Many Kubernetes nodes have a ceph.conf that was never meant for Tautline.
    let is_stray = error.kind == ErrorKind::Denied
        && provider.context.as_ref().is_ok_and(|it| it.client.config.source == Source::DefaultFile);
    let finding = match (is_needed, provider.is_wanted, is_stray) {
        (false, false, _) => return None,
        (false, true, true) => {
            Finding::of_error(Code::Unchecked, CEPH, error, "Check Ceph's settings")
        }
        _ => Finding::unseen(CEPH, error),
    };
    Some(finding.on(&provider.server))
}

impl Cluster<'_> {
    /// What is wrong with its volumes, and the images that turn out to have clones.
    async fn examine(&self, all: &[Volume<'_>]) -> (Vec<Finding>, BTreeSet<ImageName>) {
        let server = &self.provider.server;
        let own = all.iter().filter(|it| it.is_wanted && it.location.ceph() == Some(self.position));
        let (mut found, mut findings, mut unseen) = (Vec::new(), Vec::new(), Vec::new());
        let mut questions = BTreeMap::<&ImageName, Questions>::new();
        for volume in own {
            let Mount { image, cluster_id, profile, .. } = volume.mount;
            if !profile.is_released
                && self.monitors.is_misaddressed(&image.monitors, cluster_id.as_deref())
            {
                findings.push(volumes::misaddressed(volume, &self.monitors.addresses()));
            }
            match &volume.location {
                Location::Found { image, .. } => {
                    questions.entry(image).or_default().add(volume.mount);
                    found.push((volume, image));
                }
                Location::Hidden { error, .. } => unseen.push((volume, error.clone())),
                _ => findings.push(volumes::missing(volume, server)),
            }
        }
        let images = images::read(self.context, &questions).await;
        let mut opened = Vec::new();
        for (volume, image) in found.iter().copied() {
            match images.facts.get(image) {
                Some(Ok(Some(facts))) => {
                    findings.extend(volumes::against_image(volume, image, facts));
                    opened.push((volume, image, facts));
                }
                // An image that a rollback has barred gets a finding of its own.
                Some(Err(error)) if error.kind == ErrorKind::Refused => {}
                Some(Err(error)) if error.kind == ErrorKind::Rejected => {
                    findings.push(volumes::damaged(volume, error));
                }
                Some(Err(error)) => unseen.push((volume, error.clone())),
                _ => findings.push(volumes::missing(volume, server)),
            }
        }
        for (volume, outcome) in logins::obstacles(self.context, &self.pools, opened).await {
            match outcome {
                Ok(obstacle) => {
                    findings.extend(obstacle.map(|it| volumes::barred(volume, &it, server)))
                }
                Err(error) => unseen.push((volume, error)),
            }
        }

        let used = BTreeSet::from_iter(found.iter().map(|(_, image)| image.place.pool.as_str()));
        let mut own = volumes::unseen(unseen);
        own.extend(pools::fullness(&self.pools, &self.holdings, &used));
        findings.extend(own.into_iter().map(|it| it.on(server)));
        (findings, images.parents)
    }

    /// What is wrong with what it holds, whether or not a volume mounts that.
    async fn leftovers(
        &self,
        all: &[Volume<'_>],
        dependents: &[Dependent],
        parents: &BTreeSet<ImageName>,
    ) -> Vec<Finding> {
        let Provider { server, is_wanted: true, .. } = self.provider else { return Vec::new() };
        let mut findings = pools::skipped(&self.holdings, all);
        findings.extend(pools::set_aside(&self.pools));
        findings.extend(pools::drafts(&self.holdings));
        findings.extend(self.unfinished().await);
        let places = self.holdings.images().into_group_map_by(|it| it.place.clone());
        let overdue = places.iter().map(|(place, all)| policy::overdue(self.context, place, all));
        findings.extend(join_all(overdue).await.concat());
        // An image is known to have no volume only if every volume is known.
        let users = dependents.iter().filter(|it| it.may_use.contains(&server.target));
        let is_each_whole = users.map(|it| it.is_whole).min() == Some(true);
        if is_each_whole {
            findings.extend(self.orphans(all, parents).await);
        }
        findings.into_iter().map(|it| it.on(server)).collect()
    }

    /// The rollbacks and moves that haven't finished.
    async fn unfinished(&self) -> Vec<Finding> {
        let rollback = |(image, record): (ImageName, Unfinished)| {
            let code = if record.is_written { Code::Interrupted } else { Code::ImageHalfWritten };
            Finding::of_error(code, format!("image {image}"), record.error(&image), "")
        };
        let arrival = |Move { from, to, .. }| {
            let message = format!("its move from {from} hasn't finished");
            Finding::new(
                Code::Interrupted,
                format!("image {to}"),
                message,
                "Apply its declaration, which goes on with it",
            )
        };
        let in_place = async |place: &Place| {
            let rollbacks = Unfinished::all(self.context, place, Age::Any).await?;
            let arrivals = Move::arriving_in(self.context, place, Age::Any).await?;
            Ok(rollbacks
                .into_iter()
                .map(rollback)
                .chain(arrivals.into_iter().map(arrival))
                .collect())
        };
        let reads = self.holdings.images().map(|it| it.place).dedup().map(async |place| {
            in_place(&place)
                .await
                .unwrap_or_else(|error| vec![Finding::unseen(format!("pool {place}"), error)])
        });
        join_all(reads).await.concat()
    }

    async fn orphans(&self, all: &[Volume<'_>], parents: &BTreeSet<ImageName>) -> Vec<Finding> {
        let mounts =
            Vec::from_iter(all.iter().map(|it| it.mount).filter(|it| self.monitors.may_serve(it)));
        let reads = pools::unused(&self.holdings, &mounts, parents).into_iter().map(
            async |(place, images)| {
                let holds = Index::read(self.context, &place, Age::Any).await.map(|it| it.all());
                let is_shared = mounts.iter().any(|it| it.image.pool.as_ref() == Some(&place.pool));
                match holds {
                    Ok(holds) => pools::orphans(&place, images, &holds, is_shared),
                    Err(error) => vec![Finding::unseen(format!("pool {place}"), error)],
                }
            },
        );
        join_all(reads).await.concat()
    }
}
