//! The API server's verbs, on objects of any kind.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::object::FIELD_MANAGER;
use super::transport::KubeTransport;
use super::{Collection, Object, config, doctor};
use crate::http::{Endpoint, Reply, Request};
use crate::resource::{Backend, Diagnosis, Error, ErrorKind, Found, Result, Warnings};
use crate::settings::Target;
use crate::wait::{self, Progress};

const PAGE_SIZE: usize = 500;
/// Up to this many objects are read one by one, so that a few never cost a list of thousands.
const FEW: usize = 4;
/// A list is worth finishing while it has at most this many objects left for each one wanted.
const LISTED_PER_WANTED: usize = 50;
/// How often a list starts over after its page token expired.
const LIST_RESTARTS: usize = 3;

/// One cluster.
pub struct Client {
    endpoint: Endpoint,
    origin: String,
}

#[async_trait]
impl Backend for Client {
    const NAME: &'static str = "kubernetes";

    async fn connect(target: &Target) -> Result<Self> {
        let (config, origin) = config::find(target).await?;
        let address = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let transport = KubeTransport::new(config, target.limits.request_timeout)
            .await
            .map_err(|error| error.during(&origin))?;
        Ok(Self { endpoint: Endpoint::new(address, transport, target.limits), origin })
    }

    fn is_configured(target: &Target) -> bool {
        target.has_section() || config::has_defaults(target)
    }

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = Diagnosis {
            origin: self.origin.clone(),
            address: self.endpoint.address.clone(),
            ..Diagnosis::default()
        };
        diagnosis.error = doctor::examine(self, &mut diagnosis).await.err();
        diagnosis
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Vec<Object>,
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
            404 if request.method != Method::POST && Status::of(&reply).names_missing_object() => {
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
            404 if Status::of(&reply).names_missing_object() => Ok(None),
            _ => Err(error_of(&reply)),
        }
    }

    /// Every object in one namespace, or in all.
    pub async fn list(
        &self,
        collection: &Collection,
        namespace: Option<&str>,
    ) -> Result<Vec<Object>> {
        Ok(self
            .list_up_to(Request::get(collection.path(namespace)), usize::MAX)
            .await?
            .unwrap_or_default())
    }

    /// The objects in all namespaces that a `labelSelector` or `fieldSelector` picks.
    pub async fn list_selected(
        &self,
        collection: &Collection,
        by: &'static str,
        selector: &str,
    ) -> Result<Vec<Object>> {
        let request = Request::get(collection.path(None)).query(by, selector);
        Ok(self.list_up_to(request, usize::MAX).await?.unwrap_or_default())
    }

    /// As [`list`](Self::list), or `None` as soon as more than `most` objects are still to come.
    async fn list_up_to(&self, list: Request, most: usize) -> Result<Option<Vec<Object>>> {
        let first_page = list.query("limit", PAGE_SIZE.to_string());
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
            objects.extend(page.items);
            if page.metadata.next.is_empty() {
                return Ok(Some(objects));
            }
            if page.metadata.remaining_item_count.unwrap_or(objects.len()) > most {
                return Ok(None);
            }
            if !tokens.insert(page.metadata.next.clone()) {
                return Err(reply.unusable("the server repeats a page"));
            }
            request = first_page.clone().query("continue", page.metadata.next);
        }
    }

    /// A list that holds whichever of `count` wanted objects exist, unless single reads are cheaper.
    pub async fn list_for(
        &self,
        collection: &Collection,
        namespace: Option<&str>,
        count: usize,
    ) -> Result<Option<Vec<Object>>> {
        if count <= FEW {
            return Ok(None);
        }
        self.list_up_to(
            Request::get(collection.path(namespace)),
            count.saturating_mul(LISTED_PER_WANTED),
        )
        .await
    }

    /// Finds objects by namespace and name, in one list where that pays.
    pub async fn find_many(
        &self,
        collection: &Collection,
        wanted: &[(Option<&str>, &str)],
    ) -> Result<Vec<Found<Object>>> {
        let shared = wanted
            .first()
            .and_then(|first| first.0)
            .filter(|first| wanted.iter().all(|other| other.0 == Some(first)));
        let Some(all) = self.list_for(collection, shared, wanted.len()).await? else {
            return Ok(vec![Found::Unknown; wanted.len()]);
        };
        let by_name: HashMap<_, _> =
            all.iter().map(|object| ((object.namespace(), object.name()), object)).collect();
        Ok(wanted.iter().map(|name| by_name.get(name).copied().cloned().into()).collect())
    }

    /// Sends a request from [`delete`]. The object may linger afterwards: see [`Self::await_gone`].
    pub async fn remove(&self, request: &Request, warnings: &Warnings) -> Result<()> {
        let reply = self.send(request, warnings).await?;
        match reply.status.as_u16() {
            200..300 => Ok(()),
            404 if Status::of(&reply).names_missing_object() => Ok(()),
            _ => Err(error_of(&reply)),
        }
    }

    /// Waits until a deleted object is gone. The error names the finalizers that hold it.
    pub async fn await_gone(
        &self,
        collection: &Collection,
        object: &Object,
        timeout: Duration,
    ) -> Result<()> {
        wait::until("the deletion", timeout, || async {
            let now = self.get(collection, object.namespace(), object.name()).await?;
            Ok(
                match now
                    .as_ref()
                    .map(Object::metadata)
                    .filter(|now| now.uid == object.metadata().uid)
                {
                    None => Progress::Done(()),
                    Some(now) if now.finalizers.is_empty() => {
                        Progress::Waiting("it is still terminating".into())
                    }
                    Some(now) => Progress::Waiting(format!(
                        "it is held by the finalizer {}",
                        now.finalizers.join(", ")
                    )),
                },
            )
        })
        .await
    }
}

/// Creates an object, and fails if its name is taken.
pub fn create(collection: &Collection, namespace: Option<&str>, object: &Value) -> Request {
    Request::new(Method::POST, collection.path(namespace))
        .query("fieldManager", FIELD_MANAGER)
        .json(object)
}

/// Applies a JSON merge patch, and fails if the object changed since it was read.
pub fn merge_patch(collection: &Collection, object: &Object, patch: Value) -> Request {
    merge_patch_as(FIELD_MANAGER, collection, object, patch)
}

/// As [`merge_patch`], crediting the changed fields to another manager.
pub fn merge_patch_as(
    manager: &str,
    collection: &Collection,
    object: &Object,
    mut patch: Value,
) -> Request {
    json_patch::merge(
        &mut patch,
        &json!({ "metadata": { "resourceVersion": object.metadata().resource_version } }),
    );
    Request::new(Method::PATCH, collection.object_path(object.namespace(), object.name()))
        .query("fieldManager", manager)
        .body("application/merge-patch+json", &patch)
}

/// Deletes an object and its dependents, and fails if it changed since it was read.
pub fn delete(collection: &Collection, object: &Object) -> Request {
    Request::new(Method::DELETE, collection.object_path(object.namespace(), object.name()))
        .json(&delete_options(object))
}

/// As [`delete`], as a dry run. The server reads a deletion's options from its body alone.
pub fn dry_delete(collection: &Collection, object: &Object) -> Request {
    let mut options = delete_options(object);
    json_patch::merge(&mut options, &json!({ "dryRun": ["All"] }));
    dry_run(delete(collection, object)).json(&options)
}

fn delete_options(object: &Object) -> Value {
    let metadata = object.metadata();
    json!({
        "propagationPolicy": "Background",
        "preconditions": { "uid": metadata.uid, "resourceVersion": metadata.resource_version },
    })
}

/// A create or patch that the server checks and answers, but doesn't store. For a deletion, use [`dry_delete`].
pub fn dry_run(request: Request) -> Request {
    request.query("dryRun", "All").harmless()
}

/// The body of an unsuccessful reply.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    reason: String,
    message: String,
    details: Value,
}

impl Status {
    fn of(reply: &Reply) -> Self {
        reply.json().unwrap_or_default()
    }

    /// A 404 for a missing kind, or from a proxy, names no object.
    fn names_missing_object(&self) -> bool {
        self.reason == "NotFound" && self.details["name"].is_string()
    }
}

/// The error that an unsuccessful reply stands for.
pub fn error_of(reply: &Reply) -> Error {
    let Status { message, .. } = Status::of(reply);
    let error = if message.is_empty() { reply.error(reply.text()) } else { reply.error(&message) };
    // The server reports input that doesn't fit a schema as its own failure.
    let misfit = message.contains("failed to create typed patch object");
    // A 403 from an admission rule or a quota is no matter of rights.
    let has_reason = message.contains("is forbidden: ") || message.contains("admission webhook");
    let by_admission = reply.status == 403 && has_reason && !message.contains("User \"");
    if by_admission {
        Error { hint: None, ..error.with_kind(ErrorKind::Rejected) }
    } else if misfit {
        error.with_kind(ErrorKind::Rejected)
    } else {
        error
    }
}
