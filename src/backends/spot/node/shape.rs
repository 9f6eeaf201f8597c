//! How attributes correspond to Spot's JSON, read from the schemas of the blocks.
//!
//! By default a field is sent under its name in camelCase, and a list is compared as a set. These
//! keywords, given with `#[schemars(extend(...))]`, declare the exceptions:
//!
//! | Keyword | Meaning |
//! |---|---|
//! | `x-wire` | The dotted path on the wire, from the enclosing block. |
//! | `x-alias` | Another name that it may have in a reply. The case of a name never matters there. |
//! | `x-whole` | An update of any part sends all of the block, as Spot's schema needs its siblings. |
//! | `x-needed` | A new block must have it. An existing one keeps its value. |
//! | `default` | What a new block gets without it. |
//! | `writeOnly` | Spot never returns it. |
//! | `x-null` | The value that is sent as null. An empty list then differs from null. |
//! | `x-displaces` | The fields that must be cleared when this one is written. |
//! | `x-key` | The fields that identify a list's element, if not all the required ones. |
//! | `x-ordered` | The order of the list matters. |
//! | `x-caseless` | Text that Azure compares without regard to case. |

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use heck::ToLowerCamelCase;
use serde_json::Value;

use crate::model::{Attributes, alternatives, is_secret};

/// The form of a value.
pub enum Shape {
    Block(Block),
    List(List),
    /// One of these words, in any case.
    Word(Vec<Value>),
    Caseless,
    /// Anything else, which travels as it is.
    Plain,
}

pub struct Block {
    pub fields: Vec<Field>,
}

pub struct List {
    pub element: Box<Shape>,
    pub key: Vec<String>,
    pub ordered: bool,
}

pub struct Field {
    pub name: String,
    wire: Vec<String>,
    alias: Option<String>,
    pub whole: bool,
    pub shape: Shape,
    pub needed: bool,
    pub default: Option<Value>,
    pub secret: bool,
    pub write_only: bool,
    pub null: Option<Value>,
    pub displaces: Vec<String>,
}

impl Shape {
    fn of(schema: &Value) -> Self {
        let form = alternatives(schema).first().unwrap_or(schema);
        if form["properties"].is_object() {
            Self::Block(Block::of(&[("", form)]))
        } else if let Some(element) = form.get("items") {
            Self::List(List {
                element: Box::new(Self::of(element)),
                key: words(element.get("x-key").unwrap_or(&element["required"])),
                ordered: schema["x-ordered"] == true,
            })
        } else if let Some(words) = form["enum"].as_array() {
            Self::Word(words.clone())
        } else if form["x-caseless"] == true {
            Self::Caseless
        } else {
            Self::Plain
        }
    }

    fn normalize_keys(&self, wire: &mut Value) {
        match (self, wire) {
            (Self::Block(block), wire) => block.normalize_keys(wire),
            (Self::List(list), Value::Array(elements)) => {
                elements.iter_mut().for_each(|element| list.element.normalize_keys(element));
            }
            _ => {}
        }
    }

    fn secrets(&self, wire: &Value) -> Vec<String> {
        match (self, wire) {
            (Self::Block(block), _) => block.secrets(wire),
            (Self::List(list), Value::Array(elements)) => {
                elements.iter().flat_map(|element| list.element.secrets(element)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// A wire value as a manifest spells it, without secrets and fields that Tautline doesn't know.
    pub fn read(&self, wire: &Value) -> Value {
        match (self, wire) {
            (Self::Block(block), _) => Some(block.read(wire)).filter(|it| !it.is_empty()).into(),
            (Self::List(list), Value::Array(elements)) => {
                elements.iter().map(|element| list.element.read(element)).collect()
            }
            (Self::Word(words), _) => {
                words.iter().find(|word| same_word(word, wire)).unwrap_or(wire).clone()
            }
            _ => wire.clone(),
        }
    }
}

impl Block {
    /// The fields of several schemas, each below its own path on the wire.
    pub fn of(parts: &[(&str, &Value)]) -> Self {
        let fields = parts.iter().flat_map(|(parent, schema)| {
            let properties = schema["properties"].as_object().into_iter().flatten();
            properties.map(move |(name, schema)| Field::new(parent, name, schema))
        });
        Self { fields: fields.collect() }
    }

    /// The fields that have one of these names.
    pub fn named<'a>(&'a self, names: &'a [impl AsRef<str>]) -> impl Iterator<Item = &'a Field> {
        self.fields.iter().filter(|field| names.iter().any(|name| name.as_ref() == field.name))
    }

    /// The wire value of the field of that name.
    pub fn get<'a>(&self, name: &str, wire: &'a Value) -> &'a Value {
        self.named(&[name]).next().map_or(&Value::Null, |field| field.get(wire))
    }

    /// The elements of the list of that name.
    pub fn list<'a>(&self, name: &str, wire: &'a Value) -> &'a [Value] {
        self.get(name, wire).as_array().map_or(&[], Vec::as_slice)
    }

    /// Gives the fields of a reply the names that requests use.
    pub fn normalize_keys(&self, wire: &mut Value) {
        for field in &self.fields {
            let found = field.wire.iter().try_fold(&mut *wire, |parent, name| {
                let keys = parent.as_object_mut()?;
                let alias = field.alias.as_ref().filter(|_| field.wire.last() == Some(name));
                let is_other = |key: &&String| {
                    *key != name && (key.eq_ignore_ascii_case(name) || Some(*key) == alias)
                };
                let other =
                    keys.keys().find(is_other).cloned().and_then(|key| keys.shift_remove(&key));
                if let Some(value) = other.filter(|_| keys.get(name).is_none_or(Value::is_null)) {
                    keys.insert(name.clone(), value);
                }
                keys.get_mut(name)
            });
            found.into_iter().for_each(|value| field.shape.normalize_keys(value));
        }
    }

    /// The secret texts in the wire form of this block, which Spot holds and may quote.
    pub fn secrets(&self, wire: &Value) -> Vec<String> {
        let found = self.fields.iter().flat_map(|field| match field.secret {
            true => texts(field.get(wire)),
            false => field.shape.secrets(field.get(wire)),
        });
        found.collect()
    }

    /// As [`Shape::read`].
    pub fn read(&self, wire: &Value) -> Attributes {
        let shown = self.fields.iter().filter(|field| !field.secret);
        let values = shown.map(|field| (field.name.clone(), field.shape.read(field.get(wire))));
        values.filter(|(_, value)| !value.is_null()).collect()
    }
}

impl Field {
    fn new(parent: &str, name: &str, schema: &Value) -> Self {
        let own =
            schema["x-wire"].as_str().map_or_else(|| name.to_lower_camel_case(), String::from);
        Self {
            name: name.into(),
            wire: parent.split_terminator('.').chain(own.split('.')).map(String::from).collect(),
            alias: schema["x-alias"].as_str().map(String::from),
            whole: schema["x-whole"] == true,
            shape: Shape::of(schema),
            needed: schema["x-needed"] == true,
            default: schema.get("default").cloned(),
            secret: is_secret(schema),
            write_only: schema["writeOnly"] == true,
            null: schema.get("x-null").cloned(),
            displaces: words(&schema["x-displaces"]),
        }
    }

    /// This field in the wire form of its block.
    pub fn get<'a>(&self, block: &'a Value) -> &'a Value {
        self.wire.iter().fold(block, |value, key| &value[key])
    }

    pub fn set(&self, block: &mut Value, value: Value) {
        let slot = self.wire.iter().fold(block, |parent, key| {
            if !parent.is_object() {
                *parent = Attributes::new().into();
            }
            &mut parent[key]
        });
        *slot = value;
    }

    pub fn remove(&self, block: &mut Value) {
        let Some((key, parents)) = self.wire.split_last() else { return };
        let parent = parents.iter().try_fold(block, |value, key| value.get_mut(key));
        if let Some(Value::Object(parent)) = parent {
            parent.shift_remove(key);
        }
    }
}

/// Whether two scalars differ at most in case and in quotes.
pub fn same_word(a: &Value, b: &Value) -> bool {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    a == b || plain(a) == plain(b)
}

fn words(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}

fn texts(secret: &Value) -> Vec<String> {
    match secret {
        // Scripts travel as base64, and may be quoted decoded.
        Value::String(text) => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok();
            let decoded = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            decoded.into_iter().chain([text.clone()]).collect()
        }
        Value::Array(elements) => elements.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}
