//! Why the server finds an object invalid, field by field.

use kube::core::response::StatusCause;

use super::client::{self, Context};
use super::object::Object;
use crate::model::{Error, ErrorKind, Result};
use crate::transport::http::Request;

/// A reply of 422.
pub struct Rejection {
    pub error: Error,
    /// Each names a field by a path such as `spec.ports[0].name`.
    pub causes: Vec<StatusCause>,
}

/// The result of a write, or the server's reasons for finding it invalid.
pub type Validated<T = Object> = std::result::Result<T, Rejection>;

/// Sends a write or its dry run.
pub async fn submit(context: &Context<'_>, request: &Request) -> Result<Validated> {
    let reply = context.client.send(request, context.warnings).await?;
    if reply.status.is_success() {
        return reply.json().map(Ok);
    }
    let error = client::error_of(&reply);
    let details = client::status_of(&reply).details;
    let (kind, causes) = details.map(|it| (it.kind, it.causes)).unwrap_or_default();
    match (reply.status.as_u16(), kind.as_str()) {
        (422, _) => Ok(Err(Rejection { error, causes })),
        (404, "namespaces") => {
            Err(error.hint("Declare the namespace with kubernetes_namespace, or create it first"))
        }
        (404, kind) if !kind.is_empty() && request.to_string().contains(&format!("/{kind}/")) => {
            Err(error.with_kind(ErrorKind::Conflict))
        }
        (500, _) if error.kind == ErrorKind::Rejected => {
            Err(error.hint("Check that field's name and type; `kubectl explain` shows them"))
        }
        _ => Err(error),
    }
}

/// As [`submit`], where an invalid object is an error like any other.
pub async fn send(context: &Context<'_>, request: &Request) -> Result<Object> {
    submit(context, request).await?.map_err(|rejection| rejection.error)
}
