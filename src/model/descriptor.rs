//! A type's attributes and documentation: the one source of its JSON Schema and its Puppet type.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Attributes, holds_secret, scalars, schema_of};

/// What an attribute is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Identifies the resource.
    Name,
    /// State on the server, which is compared and corrected.
    #[default]
    Property,
    /// Steers how the resource is managed, and is never compared.
    Parameter,
    /// Reported by the server. If it is declared, it is compared and never corrected.
    ReadOnly,
}

/// What a user who declares a read-only attribute probably meant, with a hint at the right way to say it.
#[derive(Clone, Copy, Debug)]
pub enum Misuse {
    /// To set something. A difference is a warning.
    Setting(&'static str),
    /// To trigger an action, on which later resources may rely. A difference is an error.
    Action(&'static str),
    /// To adopt data that exists. Making a new, empty resource is an error.
    ExistingData(&'static str),
}

/// One attribute of a type.
#[derive(Clone, Debug, Default)]
pub struct Attribute {
    pub name: String,
    pub role: Role,
    pub schema: Value,
    /// Whether changing it takes a replacement.
    pub immutable: bool,
    /// Whether it narrows a listing.
    pub filter: bool,
    /// Whether its values are hidden everywhere.
    pub secret: bool,
    /// Picks the texts to remove from messages, if its value also holds words that they need.
    pub secret_texts: Option<fn(&Value) -> Vec<String>>,
    /// Whether it is secret for some resources, so that Puppet must not store its values.
    pub sometimes_secret: bool,
    /// Picks the parts that take any text. If a live one is no longer declared, it may have been Sensitive.
    pub free_text: Option<fn(&Value) -> Vec<String>>,
    /// Whether its values go on a command line, where any user of the machine can read them.
    pub never_secret: bool,
    /// Whether it holds other declarations, as a bundle's `resources` does. Its Sensitive wrappers are
    /// then kept, so that they reach those declarations.
    pub keeps_marks: bool,
    pub misuse: Option<Misuse>,
}

impl Attribute {
    fn new(name: &str, role: Role, schema: Value) -> Self {
        Self { name: name.into(), role, secret: holds_secret(&schema), schema, ..Self::default() }
    }

    /// The documentation, with a note on immutability.
    pub fn docs(&self) -> String {
        let docs = self.schema["description"].as_str().unwrap_or_default();
        if self.immutable {
            format!("{docs} Changing it takes `replace => true`.")
        } else {
            docs.into()
        }
    }
}

/// Describes a type. Start with [`Descriptor::new`], then say what its schema can't.
#[derive(Clone, Debug, Default)]
pub struct Descriptor {
    /// One line, then Markdown paragraphs.
    pub docs: String,
    /// A manifest that declares one resource.
    pub example: String,
    pub attributes: Vec<Attribute>,
    /// Whether a Puppet refresh does something.
    pub refreshable: bool,
    /// Whether the type can only be read.
    pub read_only: bool,
    pub default_timeout: Duration,
    /// The attributes that a table shows, if not simply the short ones.
    pub columns: &'static [&'static str],
}

impl Descriptor {
    /// A type whose docs and properties are the doc comment and fields of `Spec`.
    /// `name_docs` says what the title means.
    pub fn new<Spec: JsonSchema>(name_docs: &str, default_timeout: Duration) -> Self {
        Self::from_schema(&schema_of::<Spec>(), name_docs, default_timeout)
    }

    /// As [`new`](Self::new), for a schema that is built at run time.
    pub fn from_schema(schema: &Value, name_docs: &str, default_timeout: Duration) -> Self {
        let [name, ensure, shared @ ..] = common_attributes(name_docs, default_timeout);
        let own = fields(schema, Role::Property);
        let docs = schema["description"].as_str().unwrap_or_default().into();
        let attributes = [name, ensure].into_iter().chain(own).chain(shared).collect();
        Self { docs, attributes, default_timeout, ..Self::default() }
    }

    pub fn example(self, manifest: &str) -> Self {
        Self { example: manifest.trim().into(), ..self }
    }

    /// Adds the fields of `Outputs` as read-only attributes.
    pub fn outputs<Outputs: JsonSchema>(mut self) -> Self {
        self.attributes.extend(fields(&schema_of::<Outputs>(), Role::ReadOnly));
        self
    }

    /// Makes attributes of the spec read-only.
    pub fn reported(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.role = Role::ReadOnly)
    }

    pub fn misused(self, names: &[&str], misuse: Misuse) -> Self {
        self.mark(names, |attribute| attribute.misuse = Some(misuse))
    }

    pub fn parameters(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.role = Role::Parameter)
    }

    pub fn immutable(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.immutable = true)
    }

    pub fn filters(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.filter = true)
    }

    pub fn sometimes_secret(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.sometimes_secret = true)
    }

    pub fn secret_texts(self, name: &str, pick: fn(&Value) -> Vec<String>) -> Self {
        self.mark(&[name], |attribute| attribute.secret_texts = Some(pick))
    }

    pub fn free_text(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.free_text = Some(scalars))
    }

    /// As [`free_text`](Self::free_text), for an attribute that also holds names.
    pub fn free_text_in(self, name: &str, pick: fn(&Value) -> Vec<String>) -> Self {
        self.mark(&[name], |attribute| attribute.free_text = Some(pick))
    }

    pub fn never_secret(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.never_secret = true)
    }

    pub fn keeps_marks(self, names: &[&str]) -> Self {
        self.mark(names, |attribute| attribute.keeps_marks = true)
    }

    /// Adds the attribute `owner`, for a type whose server can record one.
    pub fn owned(mut self) -> Self {
        let docs = "The name of the catalog that declares it, so that catalogs can share a server. \
                    The default is `TAUTLINE_OWNER`, or else `owner` in `tautline.yaml`.";
        let schema = json!({ "type": "string", "minLength": 1, "description": docs });
        self.attributes.push(Attribute::new("owner", Role::Parameter, schema));
        self
    }

    pub fn columns(self, columns: &'static [&'static str]) -> Self {
        Self { columns, ..self }
    }

    pub fn refreshable(self) -> Self {
        Self { refreshable: true, ..self }
    }

    /// Makes a type that is never written: declaring one asserts that it exists, or doesn't.
    pub fn read_only(mut self) -> Self {
        self.attributes
            .retain(|attribute| !["force", "replace", "timeout"].contains(&&*attribute.name));
        Self { read_only: true, ..self }
    }

    fn mark(mut self, names: &[&str], mark: impl Fn(&mut Attribute)) -> Self {
        #[cfg(test)]
        assert!(names.iter().all(|name| self.attribute(name).is_some()), "{names:?}");
        self.attributes.iter_mut().filter(|each| names.contains(&&*each.name)).for_each(mark);
        self
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn summary(&self) -> &str {
        self.docs.lines().next().unwrap_or_default()
    }

    /// The JSON Schema of one resource's attributes.
    pub fn schema(&self) -> Value {
        let properties = self.attributes.iter().map(|attribute| {
            let mut schema = attribute.schema.clone();
            if let (Role::ReadOnly, Value::Object(schema)) = (attribute.role, &mut schema) {
                schema.insert("readOnly".into(), true.into());
            }
            (attribute.name.clone(), schema)
        });
        json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "description": self.docs,
            "type": "object",
            "properties": properties.collect::<Attributes>(),
            "additionalProperties": false,
        })
    }
}

fn fields(schema: &Value, role: Role) -> impl Iterator<Item = Attribute> {
    let fields = schema["properties"].as_object().into_iter().flatten();
    fields.map(move |(name, schema)| Attribute::new(name, role, schema.clone()))
}

/// The attributes that the engine handles for every type.
fn common_attributes(name_docs: &str, default_timeout: Duration) -> [Attribute; 6] {
    let text = |docs: &str| json!({ "type": "string", "minLength": 1, "description": docs });
    let switch = |docs: &str| json!({ "type": "boolean", "description": docs });
    let ensure = json!({
        "type": "string",
        "enum": ["present", "absent"],
        "default": "present",
        "description": "Whether the resource should exist.",
    });
    let default = default_timeout.as_secs();
    let docs =
        format!("Seconds to wait for the server to finish a change. The default is {default}.");
    let timeout =
        json!({ "type": "integer", "minimum": 0, "maximum": 86_400, "description": docs });
    let target = "The target in `tautline.yaml` that holds the server's address and credentials. \
                  A name that starts with `TARGET//` says the same.";
    let force =
        "Allows a change that would lose data, or take away what is in use or another owner's.";
    let replace = "Allows replacing the resource when an attribute can't be changed in place.";
    [
        Attribute::new("name", Role::Name, text(name_docs)),
        Attribute::new("ensure", Role::Property, ensure),
        Attribute { filter: true, ..Attribute::new("target", Role::Parameter, text(target)) },
        Attribute::new("force", Role::Parameter, switch(force)),
        Attribute::new("replace", Role::Parameter, switch(replace)),
        Attribute::new("timeout", Role::Parameter, timeout),
    ]
}
