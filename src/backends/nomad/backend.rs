//! What the engine asks of this back end as a whole.

use async_trait::async_trait;
use serde_json::Value;

use super::client::{Client, MAX_CONNECTIONS};
use super::config::{self, Config};
use super::wire::is_uuid;
use super::{doctor, transport};
use crate::engine::Backend;
use crate::model::{Attributes, Diagnosis, Result};
use crate::settings::{Limits, Target};
use crate::transport::http::{Endpoint, Request};

#[async_trait]
impl Backend for Client {
    const NAME: &'static str = "nomad";
    const ADDRESS_KEY: &'static str = "address";
    const VARIABLE: &'static str = "NOMAD_ADDR";

    async fn connect(target: &Target) -> Result<Self> {
        let (config, origin) = Config::find(target)?;
        let (transport, address) =
            transport::open(&config).map_err(|error| error.during(&origin))?;
        let concurrency = target.limits.concurrency.min(MAX_CONNECTIONS);
        Ok(Self {
            endpoint: Endpoint::new(address, transport, Limits { concurrency, ..target.limits }),
            origin,
            region: config.region.filter(|region| !region.is_empty()),
            namespace: config.namespace.filter(|name| !matches!(name.as_str(), "" | "*")),
            verifies_tls: !config.skip_verify,
        })
    }

    fn is_configured(target: &Target) -> bool {
        target.has_section() || !config::set_variables().is_empty()
    }

    fn recognizes(settings: &Attributes) -> bool {
        let text = |key| settings.get(key).and_then(Value::as_str).unwrap_or_default();
        let address = text(Self::ADDRESS_KEY).trim_end_matches('/');
        // No other back end takes such a token without TLS.
        address.ends_with(":4646") || (address.starts_with("http://") && is_uuid(text("token")))
    }

    async fn reaches_other_server(&self) -> bool {
        let reply = self.send(Request::get("/v1/status/leader")).await;
        // Nomad answers with a JSON string, and Kubernetes with a `Status` object.
        reply.and_then(|reply| reply.json::<Value>()).is_ok_and(|body| body["kind"] == "Status")
    }

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = Diagnosis::new(&self.origin, &self.endpoint.address);
        diagnosis.error = doctor::examine(self, &mut diagnosis).await.err();
        diagnosis
    }
}
