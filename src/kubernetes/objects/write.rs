//! The writes, and their dry runs.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use serde_json::{Value, json};

use super::identity::KindName;
use super::live::{self, Live};
use super::{Context, rejection, removal, tree};
use crate::http::Request;
use crate::kubernetes::object::FIELD_MANAGER;
use crate::kubernetes::{Collection, client};
use crate::resource::{Ensure, Error, ErrorKind, Result};
use crate::wait::{self, Progress};

/// No stored object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";

/// A planned write. `forced` says that it overrides a hazard.
pub enum Action {
    Create(Destination, Value),
    /// Under noop, a creation whose kind the run is yet to define.
    AwaitDefinition,
    /// `rewrite` goes first, and removes what an apply can't.
    Update {
        live: Live,
        rewrite: Option<Request>,
        fields: Value,
    },
    Replace {
        old: Live,
        fields: Value,
        forced: bool,
    },
    Remove {
        live: Live,
        forced: bool,
    },
}

/// Where an object is, or will be.
pub struct Destination {
    pub collection: Collection,
    pub namespace: Option<String>,
    pub name: String,
}

impl Destination {
    pub fn of(Live { collection, object }: &Live) -> Self {
        let namespace = object.namespace().map(Into::into);
        Self { collection: collection.clone(), namespace, name: object.name().into() }
    }

    pub fn key(&self) -> String {
        self.collection.key(self.namespace.as_deref(), &self.name)
    }

    pub fn object(&self, fields: &Value) -> Value {
        live::assemble(
            &KindName::of(&self.collection),
            self.namespace.as_deref(),
            &self.name,
            fields,
        )
    }

    fn patch(&self) -> Request {
        let path = self.collection.object_path(self.namespace.as_deref(), &self.name);
        Request::new(Method::PATCH, path).query("fieldManager", FIELD_MANAGER)
    }

    /// A server-side apply that takes over any field it names, if `metadata` is as given.
    fn apply(&self, fields: &Value, metadata: Value) -> Request {
        let mut object = self.object(fields);
        json_patch::merge(&mut object, &json!({ "metadata": metadata }));
        let mut request = self
            .patch()
            .query("force", "true")
            .header(CONTENT_TYPE, HeaderValue::from_static("application/apply-patch+yaml"));
        request.body = as_yaml(&object).into();
        request
    }

    fn create(&self, fields: &Value) -> Request {
        self.apply(fields, json!({ "resourceVersion": NO_VERSION }))
    }

    async fn send(&self, context: &Context<'_>, request: &Request) -> Result<Live> {
        let object = rejection::submit(context, request).await?.map_err(|it| it.error)?;
        Ok(Live { collection: self.collection.clone(), object })
    }
}

/// JSON that is also YAML, as which the server reads an apply. YAML forbids some characters that
/// JSON allows unescaped, and takes others for line breaks.
fn as_yaml(object: &Value) -> String {
    let mut text = String::new();
    for character in object.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text
}

/// Applies fields to an object, and fails if it changed since it was read.
pub fn apply_to(live: &Live, fields: &Value) -> Request {
    let metadata = live.object.metadata();
    let unchanged = json!({ "uid": metadata.uid, "resourceVersion": metadata.resource_version });
    Destination::of(live).apply(fields, unchanged)
}

/// Turns `current` into `object`, and fails if it changed since it was read. It is a patch, so that
/// it needs no right that an apply doesn't.
pub fn rewrite(live: &Live, current: &Value, object: &Value) -> Request {
    let pointer = |field: &str| format!("/{}", field.replace('~', "~0").replace('/', "~1"));
    let dropped = tree::entries(current)
        .filter(|(field, _)| object.get(field).is_none())
        .map(|(field, _)| json!({ "op": "remove", "path": pointer(field) }));
    let written = tree::entries(object)
        .filter(|(field, value)| *field == "metadata" || current[field] != **value)
        .map(|(field, value)| json!({ "op": "add", "path": pointer(field), "value": value }));
    Destination::of(live)
        .patch()
        .query("fieldValidation", "Strict")
        .body("application/json-patch+json", &dropped.chain(written).collect())
}

impl Action {
    /// The object that is there before the write.
    pub fn live(&self) -> Option<&Live> {
        match self {
            Self::Create(..) | Self::AwaitDefinition => None,
            Self::Update { live, .. }
            | Self::Replace { old: live, .. }
            | Self::Remove { live, .. } => Some(live),
        }
    }

    /// Has the server try what planning hasn't. `needs` are the keys of what the object needs.
    pub async fn rehearse(&self, context: &Context<'_>, needs: &[String]) -> Result<()> {
        match self {
            Self::Create(destination, fields) => {
                match destination.send(context, &client::dry_run(destination.create(fields))).await
                {
                    Err(error) if !misses_what_run_creates(context, &error, needs) => Err(error),
                    _ => Ok(()),
                }
            }
            Self::Replace { old: live, .. } | Self::Remove { live, .. } => {
                let request = client::dry_delete(&live.collection, &live.object);
                match context.client.remove(&request, context.warnings).await {
                    // A real run would read it again and go on.
                    Err(error) if error.kind == ErrorKind::Conflict => Ok(()),
                    result => result,
                }
            }
            Self::AwaitDefinition | Self::Update { .. } => Ok(()),
        }
    }

    /// Writes, and returns the object as the server then has it.
    pub async fn carry_out(&self, context: &Context<'_>) -> Result<Option<Live>> {
        match self {
            Self::Create(destination, fields) => {
                destination.send(context, &destination.create(fields)).await.map(Some)
            }
            Self::AwaitDefinition => Ok(None),
            Self::Update { live, rewrite, fields } => {
                let destination = Destination::of(live);
                let request = match rewrite {
                    None => apply_to(live, fields),
                    Some(rewrite) => {
                        destination.send(context, rewrite).await?;
                        // This only records the fields as ours, whatever a controller did meanwhile.
                        destination.apply(fields, json!({ "uid": live.object.metadata().uid }))
                    }
                };
                destination.send(context, &request).await.map(Some)
            }
            Self::Replace { old, fields, forced } => {
                match removal::remove(context, old, *forced).await {
                    // If the deletion did arrive, a new plan would lack what only the old object held.
                    Err(error)
                        if error.kind == ErrorKind::Uncertain
                            && !removal::is_untouched(context, old).await? =>
                    {
                        removal::finish(context, old, *forced).await?;
                    }
                    removed => removed?,
                }
                recreate(context, &Destination::of(old), fields).await.map(Some)
            }
            Self::Remove { live, forced } => {
                removal::remove(context, live, *forced).await.map(|()| None)
            }
        }
    }
}

/// Creates a replacement, trying again after a lost reply.
async fn recreate(
    context: &Context<'_>,
    destination: &Destination,
    fields: &Value,
) -> Result<Live> {
    wait::until("the replacement", context.timeout, || async {
        match destination.send(context, &destination.create(fields)).await {
            Err(error) if error.kind == ErrorKind::Uncertain => {
                Ok(Progress::Waiting(error.message))
            }
            // An earlier try may have made it, which the engine looks up.
            Err(error) if error.kind == ErrorKind::Conflict => {
                Err(error.with_kind(ErrorKind::Uncertain))
            }
            created => created.map(Progress::Done),
        }
    })
    .await
}

/// Whether a dry run failed for want of something, such as a namespace, that a real run makes first.
fn misses_what_run_creates(context: &Context<'_>, error: &Error, needs: &[String]) -> bool {
    needs.iter().any(|key| {
        let name = key.rsplit([' ', '/']).next().unwrap_or_default();
        context.declared(key) == Some(Ensure::Present)
            && [format!("\"{name}\" not found"), format!("with name {name} was found")]
                .iter()
                .any(|complaint| error.message.contains(complaint))
    })
}
