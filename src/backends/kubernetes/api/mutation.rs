//! The writes, and the server's reasons for turning one down.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use json_patch::jsonptr::PointerBuf;
use serde::Serialize;
use serde_json::{Value, json};

use super::client::{Context, error_of, missing_kind, status_of};
use super::collection::Collection;
use super::fields::StatusCause;
use super::head_start;
use super::object::{Document, Object};
use super::tree;
use crate::model::{Error, ErrorKind, Result, Warnings, unless};
use crate::transport::http::Request;

/// The field manager of our writes. It is stored on users' servers, so it never changes.
pub const FIELD_MANAGER: &str = "tautline";

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum Propagation {
    Background,
    #[default]
    Orphan,
}

/// A reply of 422.
pub struct Rejection {
    pub error: Error,
    /// Each names a field by a path such as `spec.ports[0].name`.
    pub causes: Vec<StatusCause>,
}

/// The result of a write, or the server's reasons for finding it invalid.
pub type Validated<T = Object> = std::result::Result<T, Rejection>;

/// A creation or a patch that has yet to be sent.
#[derive(Clone)]
pub struct Mutation {
    kind: Collection,
    request: Request,
    manager: String,
    is_quiet: bool,
}

impl Mutation {
    fn new(kind: &Collection, mut request: Request, form: &'static str, body: String) -> Self {
        request.body = body.into();
        let request = request.header(CONTENT_TYPE, HeaderValue::from_static(form));
        Self { kind: kind.clone(), request, manager: FIELD_MANAGER.into(), is_quiet: false }
    }

    /// A forced server-side apply. A `uid` or `resourceVersion` in the object is a precondition.
    pub fn apply(collection: &Collection, object: &Value) -> Self {
        let text = |key: &str| object["metadata"][key].as_str();
        let path = collection.object_path((text("namespace"), text("name").unwrap_or_default()));
        let request = Request::new(Method::PATCH, path).query("force", "true");
        Self::new(collection, request, "application/apply-patch+yaml", as_yaml(object))
    }

    /// Credits the changed fields to another manager.
    pub fn by(self, manager: impl Into<String>) -> Self {
        Self { manager: manager.into(), ..self }
    }

    /// Has the server refuse unknown fields.
    pub fn strict(self) -> Self {
        Self { request: self.request.query("fieldValidation", "Strict"), ..self }
    }

    /// Drops the server's warnings.
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// The same write, which the server checks and answers, but doesn't store.
    pub fn dry_run(&self) -> Self {
        Self { request: dry_run(self.request.clone()), ..self.clone() }
    }

    /// Fails if a dry run does.
    pub async fn check(&self, context: &Context<'_>) -> Result<()> {
        self.dry_run().send(context).await.map(drop)
    }

    /// As [`submit`](Self::submit), where an invalid object is an error like any other.
    pub async fn send(&self, context: &Context<'_>) -> Result<Object> {
        self.submit(context).await?.map_err(|rejection| rejection.error)
    }

    /// Returns the object as the server now has it. One that vanished since it was read counts as a conflict.
    pub async fn submit(&self, context: &Context<'_>) -> Result<Validated> {
        let request = self.request.clone().query("fieldManager", &self.manager);
        let warnings = if self.is_quiet { &Warnings::default() } else { context.warnings };
        head_start::forget(context);
        let reply = context.client.send(&request, warnings).await?;
        if reply.status.is_success() {
            return Ok(Ok(reply.json::<Document>()?.of(&self.kind)));
        }
        let error = error_of(&reply);
        Err(match (reply.status.as_u16(), missing_kind(&reply).as_deref()) {
            (422, _) => {
                let causes = status_of(&reply).details.map(|it| it.causes).unwrap_or_default();
                return Ok(Err(Rejection { error, causes }));
            }
            (_, Some(kind)) if kind == self.kind.plural => error.with_kind(ErrorKind::Conflict),
            (_, Some("namespaces")) => {
                error.hint("Declare the namespace with kubernetes_namespace, or create it first")
            }
            (500, _) if error.kind == ErrorKind::Rejected => {
                error.hint("Check that field's name and type; `kubectl explain` shows them")
            }
            _ => error,
        })
    }
}

impl Object {
    /// Creates it, and fails if its name is taken.
    pub fn creation(&self) -> Mutation {
        let request = Request::new(Method::POST, self.collection().path(self.namespace()));
        Mutation::new(self.collection(), request, "application/json", self.json().into())
    }

    /// A JSON merge patch that fails if the object changed since it was read.
    pub fn patch(&self, mut patch: Value) -> Mutation {
        let version = json!(self.metadata().resource_version);
        tree::set(&mut patch, &["metadata", "resourceVersion"], version);
        self.patch_in("application/merge-patch+json", &patch)
    }

    /// A JSON merge patch that is conditional only on the uid, so that a controller's updates cause no conflict.
    pub fn amend(&self, mut patch: Value) -> Mutation {
        tree::set(&mut patch, &["metadata", "uid"], self.uid().into());
        self.patch_in("application/merge-patch+json", &patch)
    }

    /// As [`amend`](Self::amend), for its `status`, which takes a right of its own.
    pub fn amend_status(&self, status: &Value) -> Mutation {
        let path = format!("{}/status", self.collection().object_path(self.place()));
        let patch = json!({ "metadata": { "uid": self.uid() }, "status": status }).to_string();
        Mutation::new(
            self.collection(),
            Request::new(Method::PATCH, path),
            "application/merge-patch+json",
            patch,
        )
    }

    /// Turns it into `new`, and fails if it changed since it was read. It is a patch, so that it needs no
    /// right that an apply doesn't.
    pub fn rewrite(&self, new: &Value) -> Result<Mutation> {
        let (current, pointer) = (self.value()?, |field: &str| PointerBuf::from_tokens([field]));
        let dropped = tree::entries(&current)
            .filter(|(field, _)| new.get(field).is_none())
            .map(|(field, _)| json!({ "op": "remove", "path": pointer(field) }));
        let written = tree::entries(new)
            .filter(|(field, value)| *field == "metadata" || current[field] != **value)
            .map(|(field, value)| json!({ "op": "add", "path": pointer(field), "value": value }));
        Ok(self.edit(&dropped.chain(written).collect()))
    }

    /// A JSON patch.
    pub fn edit(&self, operations: &Value) -> Mutation {
        self.patch_in("application/json-patch+json", operations).strict()
    }

    fn patch_in(&self, form: &'static str, patch: &Value) -> Mutation {
        Mutation::new(self.collection(), self.request(Method::PATCH), form, patch.to_string())
    }

    fn request(&self, method: Method) -> Request {
        Request::new(method, self.collection().object_path(self.place()))
    }

    /// Deletes it, and fails if it changed since it was read. It may linger, and the reply may show it.
    pub async fn delete(&self, context: &Context<'_>, how: Propagation) -> Result<Option<Self>> {
        self.send_deletion(context, &self.deletion(how)).await
    }

    /// As [`delete`](Self::delete), whatever was done to it since it was read.
    pub async fn discard(&self, context: &Context<'_>, how: Propagation) -> Result<Option<Self>> {
        let options = json!({ "propagationPolicy": how, "preconditions": { "uid": self.uid() } });
        // After a conflict, another object has its name.
        Ok(unless(ErrorKind::Conflict, self.send_deletion(context, &options).await)?.flatten())
    }

    /// Sends its deletion as a dry run. A conflict is no failure: a real run would read it again and go on.
    pub async fn check_deletion(&self, context: &Context<'_>, how: Propagation) -> Result<()> {
        let mut options = self.deletion(how);
        tree::set(&mut options, &["dryRun"], json!(["All"]));
        unless(ErrorKind::Conflict, self.send_deletion(context, &options).await).map(drop)
    }

    fn deletion(&self, how: Propagation) -> Value {
        let version = &self.metadata().resource_version;
        json!({ "propagationPolicy": how, "preconditions": { "uid": self.uid(), "resourceVersion": version } })
    }

    /// The server reads a deletion's options from its body alone.
    async fn send_deletion(&self, context: &Context<'_>, options: &Value) -> Result<Option<Self>> {
        let request = self.request(Method::DELETE).json(options);
        let request = if options["dryRun"].is_null() { request } else { dry_run(request) };
        head_start::forget(context);
        let reply = context.client.send(&request, context.warnings).await?;
        if !reply.status.is_success() && missing_kind(&reply).is_none() {
            return Err(error_of(&reply));
        }
        Ok(reply.json().ok().map(|document: Document| document.of(self.collection())))
    }
}

fn dry_run(request: Request) -> Request {
    request.query("dryRun", "All").read_only()
}

/// JSON that is also valid YAML, since the server parses an apply as YAML. YAML forbids some characters
/// that JSON allows unescaped, and takes others for line breaks.
fn as_yaml(object: &Value) -> String {
    let mut text = String::new();
    for character in object.to_string().chars() {
        let is_control = ('\u{7f}'..='\u{9f}').contains(&character);
        match is_control || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}
