//! Kubernetes: the client, and the types that use it.

mod api;
mod cluster;
mod doctor;
mod lifecycle;
pub mod objects;
mod ownership;
mod rbd;
pub mod restore;

use std::sync::Arc;

use async_trait::async_trait;

use self::api::access::{self, KubeTransport};
use self::api::{Context, KUBERNETES};
use self::api::{Filter, NAMESPACES};
use self::cluster::view;
use crate::engine::{AnyType, Backend};
use crate::model::{Diagnosis, Finding, Inquiry, Listing, Result, ServerId, Usage};
use crate::settings::Target;
use crate::support::cache::Age;
use crate::transport::http::{Endpoint, Request};

pub use api::Client;
pub use cluster::inventory::nodes;
pub use ownership::applyset::ApplySet;
pub use rbd::adoption;

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    [vec![rbd::resource_type()], objects::types()].concat()
}

#[async_trait(?Send)]
impl Backend for Client {
    const NAME: &'static str = KUBERNETES;
    const ADDRESS_KEY: &'static str = "server";
    const VARIABLE: &'static str = "KUBECONFIG";
    const DEPENDS_ON: &'static [&'static str] = &[crate::support::rbd::CEPH];

    async fn connect(target: &Target) -> Result<Self> {
        let access::Access { cluster, user, origin, ambiguity } = access::find(target)?;
        let transport = KubeTransport::new(cluster, user, target.limits.request_timeout).await;
        let transport = transport.map_err(|error| error.during(&origin))?;
        let address = transport.address.clone();
        Ok(Self { endpoint: Endpoint::new(address, transport, target.limits), origin, ambiguity })
    }

    fn check_writable(&self) -> Result<()> {
        self.ambiguity.clone().map_or(Ok(()), Err)
    }

    fn is_configured(target: &Target) -> bool {
        target.has_section() || access::has_defaults(target)
    }

    async fn reaches_other_server(&self) -> bool {
        let reply = self.endpoint.send(&Request::get("/api")).await;
        reply.is_ok_and(|reply| match reply.status.as_u16() {
            200 => reply.json::<serde::de::IgnoredAny>().is_err(),
            status => status == 404,
        })
    }

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = self.endpoint.diagnosis(&self.origin);
        diagnosis.error = doctor::examine(self, &mut diagnosis).await.err();
        diagnosis
    }

    async fn usages(context: &Context<'_>, inquiry: Inquiry<'_>) -> Result<Listing<Usage>> {
        rbd::usage::find(context, inquiry).await
    }

    async fn findings(context: &Context<'_>) -> Result<Vec<Finding>> {
        rbd::check::findings(context).await
    }

    /// A cluster has no ID of its own, but this namespace lasts as long as it does.
    async fn identify(context: &Context<'_>) -> Option<ServerId> {
        let query = NAMESPACES.select(None, Filter::One("kube-system"));
        let found = view::list(context, query, Age::Any).await.ok();
        let uid = found.and_then(|it| Some(it.all().first()?.uid().into()));
        Some(ServerId { address: context.client.endpoint.address.clone(), uid })
    }
}
