//! What the engine asks of this back end as a whole.

use async_trait::async_trait;

use super::client::Client;
use super::config::{self, Config};
use super::doctor;
use crate::engine::Backend;
use crate::model::{Diagnosis, Result, Usage};
use crate::settings::Target;
use crate::support::rbd::CEPH;
use crate::transport::program::Runner;

#[async_trait]
impl Backend for Client {
    const NAME: &'static str = CEPH;
    const ADDRESS_KEY: &'static str = "monitors";
    const VARIABLE: &'static str = "CEPH_CONF";

    async fn connect(target: &Target) -> Result<Self> {
        Ok(Self { config: Config::find(target)?, runner: Runner::new(target.limits) })
    }

    fn is_configured(target: &Target) -> bool {
        target.has_section() || config::ambient_origin(target).is_some()
    }

    async fn diagnose(&self) -> Diagnosis {
        doctor::examine(self).await
    }

    async fn examine_usages(&self, usages: &[Usage]) -> Result<Vec<String>> {
        doctor::compare(self, usages).await
    }
}
