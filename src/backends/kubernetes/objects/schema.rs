//! The server's OpenAPI schemas, which say where `'2'` means a number and where it is text.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::backends::kubernetes::api::{
    Collection, Context, KindName, Object, error_of, tree, version_path,
};
use crate::backends::kubernetes::cluster::discovery;
use crate::model::{Error, Result, unless_denied};
use crate::support::cache::{Age, CachedBy};
use crate::support::input::{parse_boolean, parse_integer};
use crate::transport::http::Request;

const DEFINITIONS: &str = "CustomResourceDefinition.apiextensions.k8s.io";

/// The schemas of one API version.
#[derive(Default, Deserialize)]
pub struct Document {
    components: Components,
}

#[derive(Default, Deserialize)]
struct Components {
    #[serde(default)]
    schemas: HashMap<String, Definition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Definition {
    #[serde(rename = "type")]
    json_type: String,
    #[serde(rename = "$ref")]
    reference: String,
    all_of: Vec<Definition>,
    properties: HashMap<String, Definition>,
    additional_properties: Option<Nested>,
    items: Option<Nested>,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Value>,
    #[serde(rename = "x-kubernetes-validations")]
    rules: Vec<Rule>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    is_open: bool,
}

/// A CustomResourceDefinition's rule in CEL.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub rule: String,
    pub message: Option<String>,
    pub message_expression: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Nested {
    Schema(Box<Definition>),
    Anything(IgnoredAny),
}

/// The document that describes a collection. It is empty if the server shows none: values then go
/// as they are written.
pub async fn load(context: &Context<'_>, collection: &Collection) -> Result<Arc<Document>> {
    // The server publishes a definition's schema only after a delay, and under noop not at all.
    let step = context.ledger.step(&collection.name().definition_key());
    let written = step.as_ref().and_then(|step| step.effect.projection::<Object>());
    if let Some(document) = from_definition(written, collection)? {
        return Ok(document.into());
    }
    let documents = context.memo.get::<CachedBy<String, Arc<Document>>>();
    let fetching = async { fetch(context, collection).await.map(Arc::new) };
    let published = documents.of(&*collection.api_version).get(Age::Any, fetching).await?;
    if published.of(collection).definition.is_some() || !collection.group().contains('.') {
        return Ok(published);
    }
    let name = format!("{}.{}", collection.plural, collection.group());
    let reading = async {
        let definitions = discovery::require(context, &KindName::parse(DEFINITIONS)).await?;
        let live = unless_denied(context.client.get(&definitions, (None, &name)).await)?.flatten();
        Ok(from_definition(live.as_ref(), collection)?.unwrap_or_default().into())
    };
    documents.of(collection.path(None)).get(Age::Any, reading).await
}

fn from_definition(
    definition: Option<&Object>,
    collection: &Collection,
) -> Result<Option<Document>> {
    let Some(definition) = definition.map(Object::value).transpose()? else { return Ok(None) };
    let name = collection.api_version.rsplit('/').next().unwrap_or_default();
    let version = tree::items(&definition["spec"]["versions"]).iter().find(|it| it["name"] == name);
    let root =
        version.and_then(|it| Definition::deserialize(&it["schema"]["openAPIV3Schema"]).ok());
    let Some(mut root) = root else { return Ok(None) };
    root.kinds = vec![serde_json::json!({ "kind": collection.kind })];
    let schemas = HashMap::from([(String::new(), root)]);
    Ok(Some(Document { components: Components { schemas } }))
}

async fn fetch(context: &Context<'_>, collection: &Collection) -> Result<Document> {
    let path = format!("/openapi/v3/{}", version_path(&collection.api_version));
    let reply = context.client.send(&Request::get(path), context.warnings).await?;
    match reply.status.as_u16() {
        200 => reply.json(),
        403 | 404 => Ok(Document::default()),
        _ => Err(error_of(&reply)),
    }
}

impl Document {
    pub fn of(&self, collection: &Collection) -> Schema<'_> {
        let describes = |it: &&Definition| it.kinds.iter().any(|it| it["kind"] == *collection.kind);
        let definition = self.components.schemas.values().find(describes);
        Schema { document: Some(self), definition, name: "" }
    }
}

/// The schema of one value. The default one knows nothing.
#[derive(Clone, Copy, Default)]
pub struct Schema<'a> {
    document: Option<&'a Document>,
    definition: Option<&'a Definition>,
    /// The last word of the definition's name, if it has one.
    name: &'a str,
}

impl<'a> Schema<'a> {
    pub fn key(self, key: &str) -> Self {
        self.step(|parent| parent.properties.get(key).or(nested(&parent.additional_properties)))
    }

    pub fn item(self) -> Self {
        self.step(|parent| nested(&parent.items))
    }

    pub fn rules(self) -> &'a [Rule] {
        self.definition.map_or(&[], |definition| &definition.rules)
    }

    /// The path of the first field that the schema doesn't allow, and the names that it does allow there.
    pub fn unknown_field(self, value: &Value) -> Option<(Vec<String>, Vec<&'a str>)> {
        let definition = self.definition?;
        let is_closed = !definition.is_open && definition.additional_properties.is_none();
        let inside = |step: String, schema: Self, value| {
            let (path, known) = schema.unknown_field(value)?;
            Some(([vec![step], path].concat(), known))
        };
        // A definition's schema leaves these to the server.
        let is_implied = |key: &str| ["apiVersion", "kind", "metadata"].contains(&key);
        let known = || definition.properties.keys().map(String::as_str).collect();
        let mut unknown =
            tree::entries(value).filter_map(|(key, it)| match self.key(key).definition {
                Some(own) if is_implied(key) && own.properties.len() < 3 => None,
                Some(_) => inside(key.clone(), self.key(key), it),
                None => (is_closed && !is_implied(key)).then(|| (vec![key.clone()], known())),
            });
        let mut items = tree::items(value).iter().enumerate();
        let in_items = || items.find_map(|(index, it)| inside(index.to_string(), self.item(), it));
        unknown.next().or_else(in_items)
    }

    pub fn is_quantity(self) -> bool {
        self.name == "Quantity"
    }

    fn step(self, child: impl Fn(&'a Definition) -> Option<&'a Definition>) -> Self {
        let found = self.document.zip(self.definition.and_then(child));
        let Some((document, child)) = found else { return Self::default() };
        let reference = &child.all_of.first().unwrap_or(child).reference;
        let Some(name) = reference.strip_prefix("#/components/schemas/") else {
            return Self { definition: Some(child), name: "", ..self };
        };
        let definition = document.components.schemas.get(name);
        Self { definition, name: name.rsplit('.').next().unwrap_or_default(), ..self }
    }

    /// Respells quoted numbers and booleans as the server wants them. Text stays text.
    pub fn coerce(self, value: &mut Value) -> Result<()> {
        let Some(definition) = self.definition else { return Ok(()) };
        let within =
            |step: String, error: Error| Error { path: [vec![step], error.path].concat(), ..error };
        let takes_integer = definition.json_type == "integer" || self.name == "IntOrString";
        let respelled = match (&mut *value, definition.json_type.as_str()) {
            (Value::Object(entries), _) => {
                return entries.iter_mut().try_for_each(|(key, entry)| {
                    self.key(key).coerce(entry).map_err(|error| within(key.clone(), error))
                });
            }
            (Value::Array(items), _) => {
                return items.iter_mut().enumerate().try_for_each(|(index, item)| {
                    self.item().coerce(item).map_err(|error| within(index.to_string(), error))
                });
            }
            (Value::Number(number), _) if self.is_quantity() => Some(number.to_string().into()),
            (Value::String(text), _) if takes_integer => parse_integer(text).map(Value::from),
            (Value::String(text), "number") => text.parse().ok().map(Value::Number),
            (Value::String(text), "boolean") => parse_boolean(text).map(Value::from),
            // By now `0755` and `1.10` have lost their spelling, so they can't become text.
            (Value::Number(_) | Value::Bool(_), "string") => {
                return Err(Error::invalid("must be text").hint("Put it in quotes"));
            }
            _ => None,
        };
        respelled.into_iter().for_each(|respelled| *value = respelled);
        Ok(())
    }
}

fn nested(schema: &Option<Nested>) -> Option<&Definition> {
    if let Some(Nested::Schema(definition)) = schema { Some(definition) } else { None }
}
