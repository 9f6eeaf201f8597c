//! Why the server finds an object invalid, field by field.

use serde::Deserialize;
use serde_json::Value;

use super::Context;
use super::fields::{Fields, NONE};
use crate::http::Request;
use crate::kubernetes::{Object, client};
use crate::resource::{Error, ErrorKind, Result};

/// The server's ways of saying that a field can't change. It has no code for that, and any wider
/// test would let a typo lead to a replacement.
const IMMUTABLE: [&str; 7] = [
    "field is immutable",
    "is immutable after creation",
    "may not change once set",
    "cannot change roleRef",
    "pod updates may not change fields",
    "pod updates may not add or remove containers",
    "Forbidden: updates to ",
];

/// A reply of 422.
pub struct Rejection {
    pub error: Error,
    pub causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    reason: String,
    message: String,
    /// A path such as `spec.ports[0].name`.
    pub field: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    kind: String,
    causes: Vec<Cause>,
}

/// The object that a write makes, unless it is invalid.
pub type Verdict = std::result::Result<Object, Rejection>;

/// Sends a write or its dry run.
pub async fn submit(context: &Context<'_>, request: &Request) -> Result<Verdict> {
    let reply = context.client.send(request, context.warnings).await?;
    if reply.status.is_success() {
        return reply.json().map(Ok);
    }
    let (error, Status { details }) = (client::error_of(&reply), reply.json().unwrap_or_default());
    match (reply.status.as_u16(), details.kind.as_str()) {
        (422, _) => Ok(Err(Rejection { error, causes: details.causes })),
        (404, "namespaces") => Err(error.hint("Declare the namespace with kubernetes_namespace")),
        (404, kind) if !kind.is_empty() && request.to_string().contains(&format!("/{kind}/")) => {
            Err(error.with_kind(ErrorKind::Conflict))
        }
        (500, _) if error.kind == ErrorKind::Rejected => {
            Err(error.hint("Check that field's name and type; `kubectl explain` shows them"))
        }
        _ => Err(error),
    }
}

impl Cause {
    /// Whether this complaint about an immutable field covers the change at `path`.
    pub fn forbids(&self, path: &str) -> bool {
        let field = self.field.split('[').next().unwrap_or_default();
        // The server's names for a volume's source and a Service's address are not the declared ones.
        let field =
            field.trim_end_matches(".persistentvolumesource").replace("clusterIPs", "clusterIP");
        // For a StatefulSet or Pod it blames all of `spec`, and lists what may change.
        let inner = path.split(['.', '[']).nth(1).unwrap_or_default();
        let is_excepted = self.message.contains(&format!("'{inner}'"))
            || (path.ends_with("].image") && self.message.contains("[*].image`"));
        path.starts_with(&field) && !(field == "spec" && is_excepted)
    }
}

impl Rejection {
    /// Whether nothing is wrong but that fields can't change.
    pub fn is_about_immutable_fields(&self) -> bool {
        let immutable = |cause: &Cause| {
            // The message quotes the offending value first, which may say anything.
            let (_, verdict) = cause.message.rsplit_once("\": ").unwrap_or(("", &cause.message));
            let said = if cause.reason == "FieldValueForbidden" { &cause.message } else { verdict };
            IMMUTABLE.iter().any(|phrase| said.contains(phrase))
        };
        !self.causes.is_empty() && self.causes.iter().all(immutable)
    }

    /// Removes from `object` the undeclared fields that can't stand beside the declared ones: a
    /// port that someone renumbered, or the default `rollingUpdate` of a strategy that is now
    /// Recreate. `protected` ones stay.
    pub fn clear_obstacles(
        &self,
        object: &mut Value,
        declared: &Value,
        layout: &Fields,
        protected: &Fields,
    ) {
        let before = object.clone();
        // What refers to something that is gone is no obstacle: it is that thing's user.
        for cause in self.causes.iter().filter(|cause| cause.reason != "FieldValueNotFound") {
            let path: Vec<_> =
                cause.field.split(['.', '[', ']']).filter(|it| !it.is_empty()).collect();
            clear(object, Place { before: &before, declared, layout, protected, depth: 0 }, &path);
        }
    }
}

/// One place in an object, as each party sees it.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The object that the server judged, to which its indexes refer.
    before: &'a Value,
    declared: &'a Value,
    layout: &'a Fields,
    protected: &'a Fields,
    depth: usize,
}

fn clear(value: &mut Value, place: Place<'_>, path: &[&str]) {
    let Place { before, declared, layout, protected, depth } = place;
    let [step, rest @ ..] = path else { return };
    let inside = |before, declared, layout: Option<_>, protected: Option<_>| {
        let (layout, protected) = (layout.unwrap_or(&NONE), protected.unwrap_or(&NONE));
        Place { before, declared, layout, protected, depth: depth + 1 }
    };
    match value {
        Value::Object(entries) if rest.is_empty() => {
            // Of two alternatives, such as a probe's handlers, the server may blame the declared one.
            let blames_rivals = declared[step].is_object() && depth > 1;
            entries.retain(|key, entry| {
                let is_rival = blames_rivals && (entry.is_object() || key == "value");
                let blamed = depth > 0 && (key == step || is_rival);
                !blamed || declared.get(key).is_some() || protected.key(key).is_some()
            });
        }
        Value::Object(entries) => {
            if let Some((entry, declared)) = entries.get_mut(*step).zip(declared.get(step)) {
                clear(
                    entry,
                    inside(&before[step], declared, layout.key(step), protected.key(step)),
                    rest,
                );
            }
        }
        Value::Array(items) => {
            let Some(blamed) = step.parse().ok().and_then(|index: usize| before.get(index)) else {
                return;
            };
            let is_blamed = |item: &Value| layout.same_item(item, blamed);
            match (layout.find(declared, blamed), items.iter_mut().find(|item| is_blamed(item))) {
                (Some(declared), Some(item)) => {
                    clear(
                        item,
                        inside(blamed, declared, layout.item(blamed), protected.item(blamed)),
                        rest,
                    );
                }
                (None, _) if rest.len() <= 1 && protected.item(blamed).is_none() => {
                    items.retain(|item| !is_blamed(item));
                }
                _ => {}
            }
        }
        _ => {}
    }
}
