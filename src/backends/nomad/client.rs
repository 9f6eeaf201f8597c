//! Nomad's HTTP API: regions, pages, and telling "not found" from every other answer.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::errors::error_of;
use crate::model::Result;
use crate::transport::http::{Endpoint, Reply, Request};

const PAGE_SIZE: usize = 500;
pub type Context<'a> = crate::model::Context<'a, Client>;

/// An agent accepts 100 connections from one address, and other programs on this machine need some.
pub const MAX_CONNECTIONS: usize = 32;

/// One Nomad agent, and the region behind it.
pub struct Client {
    pub(super) endpoint: Endpoint,
    /// An error if no secrets may be sent to it.
    pub(super) confidential: Result<()>,
    pub(super) origin: String,
    pub(super) region: Option<String>,
    /// The namespace that the settings name, if any.
    pub namespace: Option<String>,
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

    /// Reads one `kind` of thing, such as a "volume".
    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: &str,
        request: Request,
        right: &str,
    ) -> Result<Option<T>> {
        found(kind, &self.send(request).await?, right)
    }

    /// Reads all of a list.
    pub async fn list<T: DeserializeOwned>(&self, request: Request, right: &str) -> Result<Vec<T>> {
        items(&self.pages(request, right, token_in_header).await?)
    }

    /// Reads every page of a list. `next_token` finds in each where the next one starts.
    pub async fn pages(
        &self,
        request: Request,
        right: &str,
        next_token: fn(&Reply) -> Option<String>,
    ) -> Result<Vec<Reply>> {
        let first = request.query("per_page", PAGE_SIZE.to_string());
        let (mut pages, mut tokens) = (Vec::new(), HashSet::new());
        let mut page = Some(first.clone());
        while let Some(request) = page {
            let reply = self.call(request, right).await?;
            let next = next_token(&reply).filter(|token| !token.is_empty());
            if next.clone().is_some_and(|token| !tokens.insert(token)) {
                return Err(reply.unusable("the list's pages go round in a circle"));
            }
            page = next.map(|token| first.clone().query("next_token", token));
            pages.push(reply);
        }
        Ok(pages)
    }
}

/// Only Nomad's own words for a missing thing give `None`: a proxy, or a Nomad too old for the
/// route, also answers 404.
pub fn found<T: DeserializeOwned>(kind: &str, reply: &Reply, right: &str) -> Result<Option<T>> {
    match reply.status.as_u16() {
        200 => reply.json().map(Some),
        404 if reply.text().eq_ignore_ascii_case(&format!("{kind} not found")) => Ok(None),
        _ => Err(error_of(reply, right)),
    }
}

pub fn token_in_header(reply: &Reply) -> Option<String> {
    // A token holds a volume's ID, which need not be ASCII.
    Some(String::from_utf8_lossy(reply.headers.get("x-nomad-nexttoken")?.as_bytes()).into())
}

pub fn items<T: DeserializeOwned>(pages: &[Reply]) -> Result<Vec<T>> {
    pages.iter().map(Reply::json::<Vec<T>>).flatten_ok().collect()
}

/// Runs reads side by side, and answers in their order.
pub async fn concurrently<T>(reads: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(reads).buffered(MAX_CONNECTIONS).collect().await
}
