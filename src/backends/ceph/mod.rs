//! Ceph: the client, which runs `rbd`, `rados` and `ceph`, and the types that use it.

mod admission;
mod automatic;
mod call;
mod check;
mod client;
mod config;
mod doctor;
mod exit;
mod features;
mod image;
mod index;
pub mod inventory;
mod link;
mod live;
mod lock;
mod metadata;
mod migration_mark;
mod monitors;
mod moves;
mod names;
mod osd_map;
mod owners;
mod policy;
mod pool;
mod rbd_pool;
pub mod rollback;
mod sign_in;
mod site;
mod snapshot;
mod space;
mod trashed;
mod unfinished;
mod user;
mod view;
mod volumes;
mod watchers;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::client::Client;
use self::config::Config;
use self::lock::Turns;
use crate::engine::{AnyType, Backend, Dependent, Provider, register};
use crate::model::{Context, Diagnosis, Finding, Projection, Result};
use crate::settings::Target;
use crate::support::rbd::access::OtherMonitors;
use crate::support::rbd::{self, CEPH, KeyOf};
use crate::transport::Gate;

/// Ceph finishes a change before it answers, so this only limits the waits for another run's lock, and for a write
/// whose reply was lost.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    vec![
        register("ceph_rbd_pool", rbd_pool::RbdPool),
        register("ceph_rbd_image", image::RbdImage),
        register("ceph_rbd_snapshot", snapshot::RbdSnapshot),
        register("ceph_rbd_snapshot_policy", policy::SnapshotPolicy),
        register("ceph_client", user::CephClient),
    ]
}

/// What the engine asks of this back end as a whole.
#[async_trait(?Send)]
impl Backend for Client {
    const NAME: &'static str = CEPH;
    const ADDRESS_KEY: &'static str = "monitors";
    const VARIABLE: &'static str = "CEPH_CONF";

    async fn connect(target: &Target) -> Result<Self> {
        Ok(Self {
            config: Config::find(target)?,
            gate: Gate::new(target.limits),
            turns: Turns::default(),
        })
    }

    fn is_configured(target: &Target) -> bool {
        target.has_section() || config::ambient_origin(target).is_some()
    }

    async fn answer(context: &Context<'_, Self>, question: Projection) -> Result<Projection> {
        if let Some(KeyOf(name)) = question.downcast_ref() {
            return Ok(Arc::new(user::view::key(context, name).await?));
        }
        if let Some(relocation) = question.downcast_ref() {
            return Ok(Arc::new(admission::has_moved(context, relocation).await?));
        }
        if let Some(OtherMonitors(named)) = question.downcast_ref() {
            return Ok(Arc::new(monitors::Monitors::of(context).await?.apart_from(named)));
        }
        let mount = question.downcast_ref().ok_or_else(rbd::misunderstood)?;
        Ok(Arc::new(admission::answer(context, mount).await?))
    }

    async fn diagnose(&self) -> Diagnosis {
        doctor::examine(self).await
    }

    async fn judge(providers: &[Provider<'_, Self>], dependents: &[Dependent]) -> Vec<Finding> {
        check::judge(providers, dependents).await
    }
}
