//! Reading from the API server, and what its errors mean.

use std::collections::{BTreeSet, HashMap, HashSet};

use http::HeaderValue;
use http::header::ACCEPT;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::fields::Status;
use super::object::{Document, Object};
use super::{Collection, Place, SECRETS};
use crate::model::{Error, ErrorKind, Key, Result, Warnings};
use crate::transport::http::{Endpoint, Reply, Request};

const PAGE_SIZE: usize = 500;
/// For a look at a whole cluster, which keeps all that it lists anyway.
const BULK_PAGE_SIZE: usize = 2500;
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

/// Which objects of a kind are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Filter<'a> {
    All,
    /// All, in fewer and larger pages.
    Bulk,
    /// All, but only their metadata.
    Metadata,
    /// The metadata of those that have this label.
    Marked(&'a str),
    /// Those that a label selector picks.
    Labels(&'a str),
    /// Those of this name, in any namespace.
    Named(&'a str),
    /// The Secrets of this type.
    Typed(&'a str),
    /// One object. It takes no right to list.
    One(&'a str),
}

/// What to list.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub kind: &'a Collection,
    /// `None` stands for all.
    pub namespace: Option<&'a str>,
    pub filter: Filter<'a>,
}

impl Collection {
    pub fn all(&self) -> Query<'_> {
        self.select(None, Filter::All)
    }

    pub fn select<'a>(&'a self, namespace: Option<&'a str>, filter: Filter<'a>) -> Query<'a> {
        Query { kind: self, namespace: self.scope(namespace), filter }
    }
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
    const BULK: Self = Self { size: BULK_PAGE_SIZE, ..Self::WHOLE };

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
    items: Option<Vec<Document>>,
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
            let quoted = header.splitn(3, ' ').nth(2).unwrap_or_default();
            warnings.add(serde_json::from_str(quoted).unwrap_or_else(|_| header.to_string()));
        }
        Ok(reply)
    }

    /// Sends a request that has to succeed, and reads its reply.
    pub async fn fetch<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        body_of(&self.endpoint.send(request).await?)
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

    /// One object. `None` means that the API server itself said it has none of that name.
    pub async fn get(&self, kind: &Collection, place: Place<'_>) -> Result<Option<Object>> {
        let reply = self.endpoint.send(&Request::get(kind.object_path(place))).await?;
        match reply.status.as_u16() {
            200 => Ok(Some(reply.json::<Document>()?.of(kind))),
            _ if missing_kind(&reply).is_some() => Ok(None),
            _ => Err(error_of(&reply)),
        }
    }

    /// What has an object's name now.
    pub async fn reread(&self, object: &Object) -> Result<Option<Object>> {
        self.get(object.collection(), object.place()).await
    }

    /// Repeats work that meets a conflict, on the object as it then is, unless that fails `is_same`.
    pub async fn despite_conflicts<T, Work: Future<Output = Result<T>>>(
        &self,
        attempts: usize,
        mut object: Object,
        is_same: impl Fn(&Object) -> bool,
        work: impl Fn(Object) -> Work,
    ) -> Result<T> {
        for _ in 1..attempts {
            match work(object.clone()).await {
                Err(error) if error.kind == ErrorKind::Conflict => {
                    object = self.reread(&object).await?.filter(&is_same).ok_or(error)?
                }
                outcome => return outcome,
            }
        }
        work(object).await
    }

    pub async fn list(&self, Query { kind, namespace, filter }: Query<'_>) -> Result<Vec<Object>> {
        let all = Request::get(kind.path(namespace));
        let request = match filter {
            Filter::All | Filter::Bulk => all,
            Filter::Metadata => metadata_only(all),
            Filter::Marked(label) => metadata_only(all.query("labelSelector", label)),
            Filter::Labels(selector) => all.query("labelSelector", selector),
            Filter::Named(name) => all.query("fieldSelector", format!("metadata.name={name}")),
            Filter::Typed(name) => all.query("fieldSelector", format!("type={name}")),
            Filter::One(name) => {
                return Ok(Vec::from_iter(self.get(kind, (namespace, name)).await?));
            }
        };
        let paging = if matches!(filter, Filter::Bulk) { Paging::BULK } else { Paging::WHOLE };
        Ok(self.pages(kind, request, paging, |_| true).await?.unwrap_or_default())
    }

    /// Those of the wanted Secrets that exist. Helm's records, which make up most of a cluster's, aren't fetched.
    pub async fn list_secrets(&self, wanted: &[Place<'_>]) -> Result<HashMap<Key, Object>> {
        let shared = wanted.iter().map(|(namespace, _)| *namespace).all_equal_value();
        let request = Request::get(SECRETS.path(shared.ok().flatten()))
            .query("fieldSelector", "type!=helm.sh/release.v1");
        let wanted: HashSet<_> = wanted.iter().map(|it| SECRETS.key(it.0, it.1)).collect();
        let keeps = |secret: &Object| wanted.contains(&secret.key());
        let listed = self.pages(&SECRETS, request, Paging::BULK, keeps).await?;
        Ok(listed.into_iter().flatten().map(|it| (it.key(), it)).collect())
    }

    /// The objects that a label selector picks, as of `written` or later. Without pages, the server answers that
    /// from memory, where it would otherwise read every object of the kind from its store.
    pub async fn list_beside(&self, written: &Object, selector: &str) -> Result<Vec<Object>> {
        let request = Request::get(written.collection().path(None))
            .query("labelSelector", selector)
            .query("resourceVersion", &written.metadata().resource_version)
            .query("resourceVersionMatch", "NotOlderThan");
        let items = self.fetch::<Page>(&request).await?.items.into_iter().flatten();
        Ok(items.map(|it| it.of(written.collection())).collect())
    }

    /// A list that holds whichever of the wanted objects exist, unless single reads are cheaper.
    pub async fn list_for(
        &self,
        collection: &Collection,
        wanted: &[Place<'_>],
    ) -> Result<Option<HashMap<Key, Object>>> {
        let Some(paging) = Paging::to_find(collection, wanted.len()) else { return Ok(None) };
        let shared = wanted.iter().map(|(namespace, _)| *namespace).all_equal_value();
        let request = Request::get(collection.path(shared.ok().flatten()));
        let names: HashSet<_> = wanted.iter().map(|(_, name)| *name).collect();
        let keeps = |object: &Object| !collection.is_bulky() || names.contains(object.name());
        let listed = self.pages(collection, request, paging, keeps).await?;
        Ok(listed.map(|all| all.into_iter().map(|it| (it.key(), it)).collect()))
    }

    /// The listed objects that pass `keeps`, or `None` as soon as too many remain to be read.
    async fn pages(
        &self,
        collection: &Collection,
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
            let Page { metadata, items } = body_of(&reply)?;
            objects.extend(items.into_iter().flatten().map(|it| it.of(collection)).filter(&keeps));
            if metadata.next.is_empty() {
                return Ok(Some(objects));
            }
            if metadata.remaining_item_count.unwrap_or(size * (tokens.len() + 1)) > most {
                return Ok(None);
            }
            if !tokens.insert(metadata.next.clone()) {
                return Err(reply.unusable("the server repeats a page"));
            }
            request = first_page.clone().query("continue", metadata.next);
        }
    }
}

fn metadata_only(list: Request) -> Request {
    let form = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
    list.header(ACCEPT, HeaderValue::from_static(form))
}

fn body_of<T: DeserializeOwned>(reply: &Reply) -> Result<T> {
    if reply.status.is_success() { reply.json() } else { Err(error_of(reply)) }
}

/// The Status in an unsuccessful reply, or an empty one if the body is something else.
pub fn status_of(reply: &Reply) -> Status {
    reply.json().unwrap_or_default()
}

/// The plural of the object that a 404 is about. One for a missing kind, or from a proxy, names no object.
pub fn missing_kind(reply: &Reply) -> Option<String> {
    let Status { reason, details, .. } =
        Some(reply).filter(|it| it.status == 404).map(status_of)?;
    details.filter(|it| reason == "NotFound" && !it.name.is_empty()).map(|it| it.kind)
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
    match (by_admission, is_mismatch) {
        (true, _) => Error { hint: None, ..error.with_kind(ErrorKind::Rejected) },
        (_, true) => error.with_kind(ErrorKind::Rejected),
        _ => error,
    }
}
