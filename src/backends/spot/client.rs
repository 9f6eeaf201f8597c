//! One Spot account, and the envelope that its replies come in.

use async_trait::async_trait;
use http::{HeaderMap, header};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::credentials::{self, Credentials, Section};
use crate::engine::Backend;
use crate::model::{Diagnosis, Error, ErrorKind, Result};
use crate::settings::{Target, variable};
use crate::transport::http::{Endpoint, Reply, Request, Tls, WebTransport, bearer};

const PUBLIC_URL: &str = "https://api.spotinst.io";
const URL_VARIABLE: &str = "TAUTLINE_SPOT_URL";
pub type Context<'a> = crate::model::Context<'a, Client>;

/// Spot's own clients disagree on the code for a missing node, so both count.
const NOT_FOUND_CODES: [&str; 2] = ["STATEFUL_NODE_DOES_NOT_EXIST", "GROUP_DOESNT_EXIST"];

pub struct Client {
    endpoint: Endpoint,
    credentials: Credentials,
}

#[async_trait(?Send)]
impl Backend for Client {
    const NAME: &'static str = "spot";
    const ADDRESS_KEY: &'static str = "url";
    const VARIABLE: &'static str = "SPOTINST_TOKEN";

    async fn connect(target: &Target) -> Result<Self> {
        // Without its own token, a target would get the environment's, and so another account.
        let places = ["url", "account", "profile", "credentials_file", "token", "token_file"];
        let section: Section = target.section(&places)?.unwrap_or_default();
        let credentials = Credentials::find(target, &section)?;
        let bearer = bearer(credentials.token.expose())
            .map_err(|error| error.during(&credentials.origin))?;
        let (url, url_origin) = match (section.url, variable(URL_VARIABLE)) {
            (Some(url), _) => (url, target.origin.as_str()),
            (None, Some(url)) => (url, URL_VARIABLE),
            (None, None) => (PUBLIC_URL.into(), PUBLIC_URL),
        };
        let transport = WebTransport::new(&url, &Tls::default(), None)
            .and_then(WebTransport::confidential)
            .map_err(|error| error.during(url_origin))?
            .signed_with(HeaderMap::from_iter([(header::AUTHORIZATION, bearer)]));
        let endpoint = Endpoint::new(transport.base.clone(), transport, target.limits);
        Ok(Self { endpoint, credentials })
    }

    fn is_configured(target: &Target) -> bool {
        target.has_section() || credentials::has_defaults(target)
    }

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = self.endpoint.diagnosis(&self.credentials.origin);
        let account = self.credentials.account.as_deref();
        if account.is_none() {
            let finding = "no account is set, so Spot may refuse, or use the organization's oldest";
            diagnosis.findings.push(finding.into());
        }
        let (nodes, statuses) = tokio::join!(self.nodes(None), self.statuses());
        for (outcome, right) in [
            (nodes.map(drop), "list stateful nodes, to find a node by its name"),
            (statuses.map(drop), "read the status of stateful nodes, to tell whether a node runs"),
        ] {
            let Err(error) = outcome else {
                diagnosis.server =
                    Some(account.map_or("Spot".into(), |id| format!("Spot, account {id}")));
                continue;
            };
            if error.kind == ErrorKind::Denied {
                diagnosis.missing_rights.push(right.into());
            }
            diagnosis.error.get_or_insert(error);
        }
        diagnosis
    }
}

#[derive(Deserialize)]
struct Envelope<T> {
    response: Response<T>,
}

#[derive(Deserialize)]
struct Response<T> {
    items: Option<Vec<T>>,
    errors: Option<Vec<IgnoredAny>>,
}

impl Client {
    /// The items of a reply that must have a list of them.
    pub async fn items<T: DeserializeOwned>(&self, request: Request) -> Result<Vec<T>> {
        self.unpack(&self.send(request).await?)
    }

    /// The item of a reply that must have one.
    pub async fn item<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let reply = self.send(request).await?;
        self.unpack(&reply)?.into_iter().next().ok_or_else(|| reply.unusable("the reply is empty"))
    }

    /// The item of a reply about one node, or `None` if Spot says that there is no such node.
    pub async fn find<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>> {
        let reply = self.send(request).await?;
        if says_not_found(&reply) {
            return Ok(None);
        }
        Ok(self.unpack(&reply)?.into_iter().next())
    }

    /// Sends a write whose reply holds nothing of use.
    pub async fn command(&self, request: Request) -> Result<()> {
        self.open::<IgnoredAny>(&self.send(request).await?).map(drop)
    }

    /// As [`command`](Self::command), but a node that is already gone counts as success.
    pub async fn remove(&self, request: Request) -> Result<()> {
        let reply = self.send(request).await?;
        if says_not_found(&reply) { Ok(()) } else { self.open::<IgnoredAny>(&reply).map(drop) }
    }

    async fn send(&self, request: Request) -> Result<Reply> {
        match &self.credentials.account {
            Some(account) => self.endpoint.send(&request.query("accountId", account)).await,
            None => self.endpoint.send(&request).await,
        }
    }

    fn unpack<T: DeserializeOwned>(&self, reply: &Reply) -> Result<Vec<T>> {
        self.open(reply)?.items.ok_or_else(|| reply.unusable("the reply has no list of items"))
    }

    fn open<T: DeserializeOwned>(&self, reply: &Reply) -> Result<Response<T>> {
        if !reply.status.is_success() {
            return Err(self.failure(reply));
        }
        let Envelope::<T> { response } = reply.json()?;
        match response.errors.as_deref() {
            Some([_, ..]) => Err(self.failure(reply)),
            _ => Ok(response),
        }
    }

    fn failure(&self, reply: &Reply) -> Error {
        let mut error = reply.error(explanation(reply));
        if self.credentials.account.is_none() && matches!(reply.status.as_u16(), 400 | 401 | 403) {
            error.message += "; no account was sent, and Spot may need one: set SPOTINST_ACCOUNT, or account beside the token";
        }
        match error.kind {
            // The engine would repeat a write after a conflict, and Spot documents none as harmless.
            ErrorKind::Conflict => error.with_kind(ErrorKind::Rejected),
            ErrorKind::Denied => error.hint(format!(
                "Check that the token from {} is valid and may manage this account's stateful nodes",
                self.credentials.origin
            )),
            _ => error,
        }
    }
}

fn complaints(body: &Value) -> impl Iterator<Item = &Value> {
    body["response"]["errors"].as_array().into_iter().flatten()
}

fn says_not_found(reply: &Reply) -> bool {
    let is_not_found =
        |complaint: &Value| NOT_FOUND_CODES.iter().any(|code| complaint["code"] == *code);
    matches!(reply.status.as_u16(), 400 | 404)
        && reply.json().is_ok_and(|body: Value| complaints(&body).any(is_not_found))
}

/// Spot's codes and messages, and the request ID that its support asks for.
fn explanation(reply: &Reply) -> String {
    let body: Value = reply.json().unwrap_or_default();
    let response = &body["response"];
    let describe = |complaint: &Value| {
        ["code", "field", "message"].iter().filter_map(|key| complaint[key].as_str()).join(": ")
    };
    let mut text = complaints(&body).map(describe).join("; ");
    if text.is_empty() {
        let summary = response["data"].as_str().or(response["status"]["message"].as_str());
        text = summary.map_or_else(|| reply.text(), String::from);
    }
    match body["request"]["id"].as_str() {
        Some(id) => format!("{text} (request {id})"),
        None => text,
    }
}
