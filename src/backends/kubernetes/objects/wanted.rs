//! Checks a declaration of `kubernetes_object` or of an alias, and turns both into the same form.

use heck::ToSnakeCase;
use serde_json::{Value, json};

use super::places::Places;
use super::readiness::Wait;
use super::{legacy, live, secret};
use crate::backends::kubernetes::api::{
    BuiltIn, Context, Identity, Kind, KindName, names, split_title, tree,
};
use crate::model::{Attributes, Error, Result, short_hash};
use crate::support::input::{JOINED_HINT, Source, is_joined, places, shown_key};

pub const TIME_TO_LIVE: tree::Path<'static> = &["spec", "ttlSecondsAfterFinished"];

/// A checked declaration.
#[derive(Debug)]
pub struct Wanted {
    pub identity: Identity,
    /// The declared top-level fields, without what `identity` says.
    pub fields: Value,
    pub spelling: Spelling,
    pub wait: Option<Wait>,
    /// For a claim: the volume that it is made to fit.
    pub volume: Option<String>,
    /// False for a Secret that is left for a volume to create.
    pub creates: bool,
    pub sensitive: Places,
    has_blank_namespace: bool,
}

/// How the fields were declared.
#[derive(Debug, PartialEq, Eq)]
pub enum Spelling {
    /// No fields: the title only names the object.
    Title,
    /// The whole object in `content`. A top-level field that is left out is removed.
    Content,
    /// An attribute per top-level field, and one that is left out stays. `plain_keys` came from `string_data`.
    Attributes { plain_keys: Vec<String> },
}

impl Wanted {
    /// Checks the attributes of an alias or, without one, of `kubernetes_object`.
    pub fn resolve(alias: Option<&Kind>, title: &str, attributes: Attributes) -> Result<Self> {
        let wait = attributes.get("wait").map(Wait::of);
        let creates = attributes.get("create").is_none_or(|it| it != false);
        let volume = text(&attributes, "volume").map(String::from);
        volume.iter().try_for_each(|name| names::check_subdomain("volume", name))?;
        if volume.is_some() && attributes.get("spec").is_some_and(|it| !it.is_null()) {
            return Err(Error::at("spec", "can't stand beside volume, which decides it")
                .hint("Declare one of the two"));
        }
        let wanted = match alias {
            Some(kind) => Self::of_alias(kind, title, attributes),
            None => Self::of_object(title, attributes),
        };
        Ok(Self { wait, volume, creates, ..wanted? })
    }

    fn of_alias(kind: &Kind, title: &str, mut attributes: Attributes) -> Result<Self> {
        let take =
            |name: &'static str| Some((name, attributes.shift_remove(&name.to_snake_case())?));
        let mut fields: Value = kind.attributes().map(|(name, _)| name).filter_map(take).collect();
        let (in_title, name) =
            if kind.collection.namespaced { split_title(title) } else { (None, title) };
        let own_name = take_text(&mut fields, &["metadata", "name"])?;
        if let Some(other) = own_name.filter(|it| it != name) {
            let problem = format!("is '{other}', but the title says '{name}'");
            return Err(Error::at("metadata.name", problem)
                .hint("Remove it, or set `name` if the title is only a description"));
        }
        let in_metadata = take_text(&mut fields, &["metadata", "namespace"])?;
        let namespaces = [in_title, in_metadata.as_deref(), text(&attributes, "namespace")];
        let identity = Identity::new(kind.collection.name(), &namespaces, name)?;
        let plain_keys = tree::entries(&fields["stringData"]).map(|(key, _)| key.clone()).collect();
        let has_blank_namespace = in_metadata.as_deref() == Some("");
        Ok(Self {
            has_blank_namespace,
            ..Self::new(identity, fields, Spelling::Attributes { plain_keys })?
        })
    }

    fn of_object(title: &str, mut attributes: Attributes) -> Result<Self> {
        let content = attributes.shift_remove("content");
        let namespace = text(&attributes, "namespace");
        let Some(content) = content else {
            let identity = identity_in_title(title, text(&attributes, "kind"), namespace)?;
            return Self::new(identity, json!({}), Spelling::Title);
        };
        // In a hash, a null is Puppet's undef.
        let is_text = content.is_string();
        let mut fields = parse(content)?;
        let has_blank_namespace = fields
            .pointer("/metadata/namespace")
            .is_some_and(|it| it == "" || (is_text && it.is_null()));
        let identity = take_identity(&mut fields, title, namespace).map_err(in_content)?;
        let wanted = Self::new(identity, fields, Spelling::Content).map_err(in_content)?;
        Ok(Self { has_blank_namespace, ..wanted })
    }

    /// Charts often leave `metadata.namespace` blank, and kubectl takes that for `default`. It is no ground for a removal.
    pub fn check_removable(&self) -> Result<()> {
        let Identity { kind, namespace, .. } = &self.identity;
        let error = || places::blank("metadata.namespace");
        match self.has_blank_namespace && namespace.is_none() && kind.may_be_namespaced() {
            true if self.spelling == Spelling::Content => Err(in_content(error())),
            true => Err(error()),
            false => Ok(()),
        }
    }

    fn new(identity: Identity, mut fields: Value, spelling: Spelling) -> Result<Self> {
        if identity.kind.built_in() == BuiltIn::Secret {
            secret::check_keys(&fields)?;
        }
        if let Some(path) = joined_key(&fields) {
            return Err(Error::at(&path, "has no value").hint(JOINED_HINT));
        }
        tree::drop_nulls(&mut fields);
        live::drop_bookkeeping(&mut fields);
        if let Some(kind) = identity.kind.alias() {
            legacy::modernize(kind.built_in, &mut fields)?;
        }
        if identity.kind.built_in() == BuiltIn::Secret {
            secret::normalize(&mut fields)?;
        }
        let sensitive = Places::default();
        Ok(Self {
            identity,
            fields,
            spelling,
            wait: None,
            volume: None,
            creates: true,
            sensitive,
            has_blank_namespace: false,
        })
    }

    /// Finds the fields that Sensitive parts of the attributes stand for. A Secret's values are hidden anyway.
    pub fn note_sensitive(&mut self, paths: &[Vec<String>]) {
        let is_secret = self.identity.kind.built_in() == BuiltIn::Secret;
        let fields = tree::entries(&self.fields).map(|(field, _)| field.as_str());
        let mut found = Vec::new();
        for field in fields.filter(|field| !is_secret || *field != "data") {
            for path in paths {
                let inside = match (&self.spelling, path.as_slice()) {
                    (Spelling::Content, [whole]) if whole == "content" => &[][..],
                    (Spelling::Content, [whole, first, inside @ ..])
                        if whole == "content" && first == field =>
                    {
                        inside
                    }
                    (Spelling::Attributes { .. }, [first, inside @ ..])
                        if *first == field.to_snake_case() =>
                    {
                        inside
                    }
                    _ => continue,
                };
                found.push([field].into_iter().chain(inside.iter().map(String::as_str)).collect());
            }
        }
        self.sensitive = Places::new(found);
    }

    /// The name of a top-level field in this declaration. `key` is the first key inside it.
    pub fn attribute(&self, field: &str, key: &str) -> String {
        let Spelling::Attributes { plain_keys } = &self.spelling else {
            return format!("content.{field}");
        };
        // A dropped key is in neither attribute.
        let has_only_plain = || tree::entries(&self.fields["data"]).count() == plain_keys.len();
        let is_plain = field == "data"
            && !plain_keys.is_empty()
            && (plain_keys.iter().any(|it| it == key) || has_only_plain());
        if is_plain { "string_data".into() } else { field.to_snake_case() }
    }

    /// Puts an error about a field into the declaration's terms.
    pub fn in_declaration(&self, error: Error) -> Error {
        let (field, inside) = error.path.split_first().map_or(("", &[][..]), |(a, b)| (a, b));
        let path = [&[self.attribute(field, "")], inside].concat().join(".");
        Error { hint: error.hint.clone(), ..Error::at(&path, &error.message) }
    }

    /// For a Job that deletes itself: a fingerprint of its content.
    pub fn runs_once(&self) -> Option<String> {
        tree::get(&self.fields, TIME_TO_LIVE)
            .filter(|_| self.identity.kind.built_in() == BuiltIn::Job)?;
        let mut content = self.fields.clone();
        content.sort_all_objects();
        Some(short_hash(&content.to_string(), 8))
    }

    /// Whether it is such a Job, and has to stay for now because its bundle's record doesn't have it yet.
    pub fn awaits_record(&self, context: &Context<'_>) -> bool {
        let Some(bundle) = context.declarant.membership else { return false };
        let recorded = bundle.has_run.get(&self.identity.key().to_string());
        self.runs_once().is_some_and(|own| Some(&own) != recorded)
    }

    /// Whether a top-level field is left as it is.
    pub fn omits(&self, field: &str) -> bool {
        self.spelling != Spelling::Content && self.fields.get(field).is_none()
    }
}

/// Takes the kind, namespace and name out of a whole object. `title` stands in for a missing name.
pub fn take_identity(object: &mut Value, title: &str, namespace: Option<&str>) -> Result<Identity> {
    let mut required = |key: &str| {
        take_text(object, &[key])?.filter(|text| !text.is_empty()).ok_or_else(|| {
            Error::at(key, "is missing").hint("An object needs apiVersion, kind and metadata.name")
        })
    };
    let (api_version, kind) = (required("apiVersion")?, required("kind")?);
    for part in api_version.splitn(2, '/') {
        names::check_subdomain("apiVersion", part)?;
    }
    let name = take_text(object, &["metadata", "name"])?;
    if name.is_none() && (title.is_empty() || object["metadata"].get("generateName").is_some()) {
        return Err(Error::at("metadata.name", "is missing")
            .hint("Name the object: a generated name would make a new one on every run"));
    }
    let (in_title, name) = name.as_deref().map_or_else(|| split_title(title), |name| (None, name));
    let in_metadata = take_text(object, &["metadata", "namespace"])?;
    let kind = KindName::new(legacy::current_version(&api_version, &kind), &kind);
    let mut own = in_metadata.iter().filter(|it| !it.is_empty() && kind.may_be_namespaced());
    own.try_for_each(|it| names::check_label("metadata.namespace", it))?;
    Identity::new(kind, &[in_title, in_metadata.as_deref(), namespace], name)
}

fn identity_in_title(title: &str, kind: Option<&str>, namespace: Option<&str>) -> Result<Identity> {
    let in_title = title.split_once('/').filter(|(kind, _)| kind.starts_with(char::is_uppercase));
    let Some((kind, rest)) = in_title.or(kind.map(|kind| (kind, title))) else {
        return Err(Error::at("content", "is needed, as the title names no kind")
            .hint("Declare it, or use a title such as Deployment.apps/default/web"));
    };
    let (in_title, name) = split_title(rest);
    Identity::new(KindName::parse(kind), &[in_title, namespace], name)
}

fn parse(content: Value) -> Result<Value> {
    let Value::String(yaml) = content else { return Ok(content) };
    let mut documents = Source::new("content", yaml).documents()?;
    match (documents.pop(), documents.len()) {
        (Some((_, object)), 0) if object.is_object() => Ok(object),
        (_, 0) => Err(Error::at("content", "is not an object in YAML")
            .hint("Give the text itself, such as file('web/service.yaml'), and not a path")),
        (_, others) => Err(Error::at("content", format!("holds {} documents", others + 1))
            .hint("Declare one resource for each; `tautline convert` writes them")),
    }
}

/// The path of a key that has swallowed its value, as in `{key:value}`. Having none, it would count as omitted.
fn joined_key(value: &Value) -> Option<String> {
    let in_entries = tree::entries(value).find_map(|(key, inner)| match inner {
        Value::Null => is_joined(key).then(|| shown_key(key)),
        _ => joined_key(inner).map(|path| format!("{key}.{path}")),
    });
    let mut items = tree::items(value).iter().enumerate();
    in_entries
        .or_else(|| items.find_map(|(index, it)| Some(format!("{index}.{}", joined_key(it)?))))
}

fn in_content(error: Error) -> Error {
    let path = std::iter::once("content".into()).chain(error.path).collect();
    Error { message: format!("content.{}", error.message), path, ..error }
}

fn text<'a>(attributes: &'a Attributes, name: &str) -> Option<&'a str> {
    attributes.get(name)?.as_str()
}

fn take_text(object: &mut Value, path: tree::Path<'_>) -> Result<Option<String>> {
    if object.get("metadata").is_some_and(|metadata| !metadata.is_object() && !metadata.is_null()) {
        return Err(Error::at("metadata", "must be a hash"));
    }
    match tree::take(object, path) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(Error::at(&path.join("."), "must be text").hint("Put it in quotes")),
    }
}
