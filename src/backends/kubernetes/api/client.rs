//! The API server's verbs, on objects of any kind.

use std::collections::{BTreeSet, HashSet};

use http::header::ACCEPT;
use http::{HeaderValue, Method};
use kube::core::Status;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::object::{Collection, Object};
use crate::model::{Error, ErrorKind, Result, Warnings};
use crate::transport::http::{Endpoint, Reply, Request};

const PAGE_SIZE: usize = 500;
/// Up to this many objects are read one by one, so that a few never cost a list of thousands.
pub const FEW: usize = 4;
/// A list is worth finishing while it has at most this many objects left for each one wanted.
const LISTED_PER_WANTED: usize = 50;
/// How often a list starts over after its page token expired.
const LIST_RESTARTS: usize = 3;

pub type Context<'a> = crate::model::Context<'a, Client>;

/// One cluster.
pub struct Client {
    pub endpoint: Endpoint,
    /// Where its settings came from.
    pub origin: String,
    /// Why it must not write, if its settings leave open which cluster is meant.
    pub ambiguity: Option<Error>,
}

/// How a list is read.
#[derive(Clone, Copy)]
struct Paging {
    size: usize,
    /// The list is abandoned if more objects than this remain after a page.
    most: usize,
}

impl Paging {
    const WHOLE: Self = Self { size: PAGE_SIZE, most: usize::MAX };

    /// The paging for a list that is to find `count` objects. `None` if single reads are cheaper.
    fn to_find(collection: &Collection, count: usize) -> Option<Self> {
        // A whole page is held in memory, so pages of large objects are kept close to the number wanted.
        let size = if collection.is_bulky() { PAGE_SIZE.min(count + 2) } else { PAGE_SIZE };
        let most = count.saturating_mul(LISTED_PER_WANTED.min(size / FEW));
        (count > FEW).then_some(Self { size, most })
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    /// An empty list of metadata has null here.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<Object>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
    remaining_item_count: Option<usize>,
}

impl Client {
    /// Sends a request, and passes on the server's warnings. The reply may have any status.
    pub async fn send(&self, request: &Request, warnings: &Warnings) -> Result<Reply> {
        let reply = self.endpoint.send(request).await?;
        // Each reads `299 - "text"`, and the text is escaped as in JSON.
        for header in reply.headers.get_all("warning") {
            let header = String::from_utf8_lossy(header.as_bytes());
            let text = header
                .splitn(3, ' ')
                .nth(2)
                .and_then(|quoted| serde_json::from_str::<String>(quoted).ok());
            warnings.add(text.unwrap_or_else(|| header.into()));
        }
        Ok(reply)
    }

    /// Sends a request that has to succeed, and reads its reply.
    pub async fn fetch<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let reply = self.endpoint.send(request).await?;
        if reply.status.is_success() { reply.json() } else { Err(error_of(&reply)) }
    }

    /// The server's version, such as `v1.34.3-eks-1`.
    pub async fn version(&self) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        self.fetch(&Request::get("/version")).await.map(|version: Version| version.git_version)
    }

    /// Sends a write, and returns the object as the server now has it. An object that vanished
    /// since it was read counts as a conflict.
    pub async fn write(&self, request: &Request, warnings: &Warnings) -> Result<Object> {
        let reply = self.send(request, warnings).await?;
        match reply.status.as_u16() {
            200..300 => reply.json(),
            404 if request.method != Method::POST && names_missing_object(&reply) => {
                Err(error_of(&reply).with_kind(ErrorKind::Conflict))
            }
            _ => Err(error_of(&reply)),
        }
    }

    /// One object. `None` means that the API server itself said it has none of that name.
    pub async fn get(
        &self,
        collection: &Collection,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>> {
        let reply =
            self.endpoint.send(&Request::get(collection.object_path(namespace, name))).await?;
        match reply.status.as_u16() {
            200 => reply.json().map(Some),
            404 if names_missing_object(&reply) => Ok(None),
            _ => Err(error_of(&reply)),
        }
    }

    /// Every object in one namespace, or in all.
    pub async fn list(
        &self,
        collection: &Collection,
        namespace: Option<&str>,
    ) -> Result<Vec<Object>> {
        self.list_all(Request::get(collection.path(namespace))).await
    }

    /// The objects that a label selector picks.
    pub async fn select(
        &self,
        collection: &Collection,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<Object>> {
        self.list_all(Request::get(collection.path(namespace)).query("labelSelector", selector))
            .await
    }

    /// Every page of a list.
    pub async fn list_all(&self, list: Request) -> Result<Vec<Object>> {
        Ok(self.list_up_to(list, Paging::WHOLE, |_| true).await?.unwrap_or_default())
    }

    /// The objects in all namespaces that a `labelSelector` or `fieldSelector` picks.
    pub async fn list_selected(
        &self,
        collection: &Collection,
        by: &'static str,
        selector: &str,
    ) -> Result<Vec<Object>> {
        self.list_all(Request::get(collection.path(None)).query(by, selector)).await
    }

    /// The listed objects that pass `keeps`, or `None` as soon as too many remain to be read.
    async fn list_up_to(
        &self,
        list: Request,
        Paging { size, most }: Paging,
        keeps: impl Fn(&Object) -> bool,
    ) -> Result<Option<Vec<Object>>> {
        let first_page = list.query("limit", size.to_string());
        let (mut objects, mut tokens, mut restarts) = (Vec::new(), BTreeSet::new(), 0);
        let mut request = first_page.clone();
        loop {
            let reply = self.endpoint.send(&request).await?;
            if reply.status == 410 && restarts < LIST_RESTARTS {
                (objects, tokens, request) = (Vec::new(), BTreeSet::new(), first_page.clone());
                restarts += 1;
                continue;
            }
            let page: Page =
                if reply.status == 200 { reply.json()? } else { return Err(error_of(&reply)) };
            objects.extend(page.items.into_iter().flatten().filter(&keeps));
            if page.metadata.next.is_empty() {
                return Ok(Some(objects));
            }
            if page.metadata.remaining_item_count.unwrap_or(size * (tokens.len() + 1)) > most {
                return Ok(None);
            }
            if !tokens.insert(page.metadata.next.clone()) {
                return Err(reply.unusable("the server repeats a page"));
            }
            request = first_page.clone().query("continue", page.metadata.next);
        }
    }

    /// A list that holds whichever of the wanted objects exist, unless single reads are cheaper. Each is
    /// given by its namespace and name.
    pub async fn list_for(
        &self,
        collection: &Collection,
        wanted: &[(Option<&str>, &str)],
    ) -> Result<Option<Vec<Object>>> {
        let Some(paging) = Paging::to_find(collection, wanted.len()) else { return Ok(None) };
        let shared = wanted
            .first()
            .and_then(|first| first.0)
            .filter(|first| wanted.iter().all(|other| other.0 == Some(first)));
        let names: HashSet<_> = wanted.iter().map(|(_, name)| *name).collect();
        let keeps = |object: &Object| !collection.is_bulky() || names.contains(object.name());
        self.list_up_to(Request::get(collection.path(shared)), paging, keeps).await
    }

    /// Sends a request from [`delete`](super::requests::delete). The object may linger afterwards, and the reply may show it.
    pub async fn remove(&self, request: &Request, warnings: &Warnings) -> Result<Option<Object>> {
        let reply = self.send(request, warnings).await?;
        match reply.status.as_u16() {
            200..300 => Ok(reply.json().ok()),
            404 if names_missing_object(&reply) => Ok(None),
            _ => Err(error_of(&reply)),
        }
    }
}

/// Asks a list for only each object's metadata.
pub fn metadata_only(list: Request) -> Request {
    let accept =
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
    list.header(ACCEPT, HeaderValue::from_static(accept))
}

/// The Status in an unsuccessful reply, or an empty one if the body is something else.
pub fn status_of(reply: &Reply) -> Status {
    reply.json().unwrap_or_default()
}

/// A 404 for a missing kind, or from a proxy, names no object.
fn names_missing_object(reply: &Reply) -> bool {
    let status = status_of(reply);
    status.reason == "NotFound" && status.details.is_some_and(|details| !details.name.is_empty())
}

/// The error that an unsuccessful reply stands for.
pub fn error_of(reply: &Reply) -> Error {
    let Status { message, .. } = status_of(reply);
    let error = if message.is_empty() { reply.error(reply.text()) } else { reply.error(&message) };
    // The server reports input that doesn't fit a schema as its own failure.
    let is_mismatch = message.contains("failed to create typed patch object");
    // A 403 from admission control or a quota doesn't mean that RBAC rights are missing.
    let has_reason = message.contains("is forbidden: ") || message.contains("admission webhook");
    let by_admission = reply.status == 403 && has_reason && !message.contains("User \"");
    if by_admission {
        Error { hint: None, ..error.with_kind(ErrorKind::Rejected) }
    } else if is_mismatch {
        error.with_kind(ErrorKind::Rejected)
    } else {
        error
    }
}
