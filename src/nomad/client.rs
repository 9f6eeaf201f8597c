//! Nomad's HTTP API: regions, pages, and telling "not found" from every other answer.

use std::collections::HashSet;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;

use super::config::{self, Config};
use super::errors::error_of;
use super::{doctor, transport};
use crate::engine::Backend;
use crate::http::{Endpoint, Reply, Request};
use crate::resource::{Diagnosis, Result};
use crate::settings::{Limits, Target};

const PAGE_SIZE: usize = 500;
/// An agent takes 100 connections from one address, which other programs there need too.
const MAX_CONNECTIONS: usize = 32;

/// One Nomad agent, and the region behind it.
pub struct Client {
    endpoint: Endpoint,
    origin: String,
    region: Option<String>,
    /// The namespace that the settings name, if any.
    pub namespace: Option<String>,
    pub verifies_tls: bool,
}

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

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = Diagnosis::new(&self.origin, &self.endpoint.address);
        diagnosis.error = doctor::examine(self, &mut diagnosis).await.err();
        diagnosis
    }
}

impl Client {
    /// Sends a request. The reply may have any status.
    pub async fn send(&self, request: Request) -> Result<Reply> {
        match &self.region {
            Some(region) => self.endpoint.send(&request.query("region", region)).await,
            None => self.endpoint.send(&request).await,
        }
    }

    /// Sends a request that has to succeed. `right` is what the token needs for it, in the words
    /// of an ACL policy.
    pub async fn call(&self, request: Request, right: &str) -> Result<Reply> {
        let reply = self.send(request).await?;
        if reply.status.is_success() { Ok(reply) } else { Err(error_of(&reply, right)) }
    }

    /// Reads one `kind` of thing, such as a "volume". Only Nomad's own words for a missing one give
    /// `None`: a proxy, or a Nomad too old for the route, also answers 404.
    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: &str,
        request: Request,
        right: &str,
    ) -> Result<Option<T>> {
        let reply = self.send(request).await?;
        match reply.status.as_u16() {
            200 => reply.json().map(Some),
            404 if reply.text().eq_ignore_ascii_case(&format!("{kind} not found")) => Ok(None),
            _ => Err(error_of(&reply, right)),
        }
    }

    /// Reads every page of a list.
    pub async fn list<T: DeserializeOwned>(&self, request: Request, right: &str) -> Result<Vec<T>> {
        let first = request.query("per_page", PAGE_SIZE.to_string());
        let (mut items, mut tokens) = (Vec::new(), HashSet::new());
        let mut page = first.clone();
        loop {
            let reply = self.call(page, right).await?;
            items.extend(reply.json::<Vec<T>>()?);
            let next = reply.headers.get("x-nomad-nexttoken").filter(|token| !token.is_empty());
            // A token holds a volume's ID, which need not be ASCII.
            let Some(next) = next.map(|token| String::from_utf8_lossy(token.as_bytes())) else {
                return Ok(items);
            };
            if !tokens.insert(next.to_string()) {
                return Err(reply.unusable("the list's pages go round in a circle"));
            }
            page = first.clone().query("next_token", next);
        }
    }
}

/// Runs reads side by side, and answers in their order.
pub async fn concurrently<T>(reads: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(reads).buffered(MAX_CONNECTIONS).collect().await
}
