//! A file of YAML, JSON or HCL, read as people really save it.

use std::io::Read;
use std::path::Path;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::budget::{Budget, Limit, MAX_BYTES};
use super::fault::Fault;
use super::lines::Lines;
use super::yaml::{self, Dialect};
use super::{hcl, json, spaces};
use crate::model::{Error, Result};

pub const STANDARD_INPUT: &str = "standard input";

/// Reads a file, or standard input for `-`. A byte order mark selects UTF-8 or UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    let (mut bytes, most) = (Vec::new(), MAX_BYTES as u64 + 1);
    let read = match path == Path::new("-") {
        true => std::io::stdin().take(most).read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
    };
    let error = match (read, encoding_rs::UTF_8.decode(&bytes)) {
        (Err(error), _) => Error::invalid(format!("can't be read: {error}")),
        (Ok(length), _) if length > MAX_BYTES => Limit::Size.error(),
        (_, (text, _, false)) if !text.contains('\0') => return Ok(text.into_owned()),
        _ => Error::invalid("is not UTF-8 text, nor UTF-16 with a byte order mark")
            .hint("Save it as UTF-8"),
    };
    Err(error.during(display_name(path)))
}

fn display_name(path: &Path) -> String {
    if path == Path::new("-") { STANDARD_INPUT.into() } else { path.display().to_string() }
}

/// Text that holds YAML or JSON documents, or HCL. No error quotes a value.
#[derive(Debug)]
pub struct Source {
    name: String,
    text: String,
    /// Worked out only when an error needs a line number.
    lines: OnceLock<Vec<(usize, Lines)>>,
}

impl std::hash::Hash for Source {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (&self.name, &self.text).hash(hasher);
    }
}

impl Source {
    pub fn new(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), text, lines: OnceLock::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(display_name(path), read_text(path)?))
    }

    /// The documents that aren't empty, each with its index for [`place`](Self::place).
    pub fn documents(&self) -> Result<Vec<(usize, Value)>> {
        let documents = self.parse(|text| match json::split(text)? {
            Some(all) => {
                let budget = &mut Budget::default();
                let parse = |(lines, it)| json::parse(it, budget).map_err(|it| it.after(lines));
                all.into_iter().map(parse).collect()
            }
            None => yaml_documents::<Value>(text, Dialect::Own),
        })?;
        Ok(documents.into_iter().enumerate().filter(|(_, document)| !document.is_null()).collect())
    }

    /// Its documents as kubectl reads a kubeconfig or a credential.
    pub fn as_kubectl_reads<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.parse(|text| yaml_documents(text, Dialect::Kubectl))
    }

    /// One of the [`documents`](Self::documents) as Hiera reads it: unquoted `no` and `on` are booleans.
    pub fn as_hiera_reads(&self, index: usize, mut document: Value) -> Value {
        let lax = yaml::documents(&self.text, Dialect::Hiera).unwrap_or_default();
        lax.get(index).into_iter().for_each(|(_, lax)| adopt_booleans(&mut document, lax));
        document
    }

    pub fn is_hcl(&self) -> bool {
        hcl::is_hcl(&self.text)
    }

    /// Its keys and values, if it [is HCL](Self::is_hcl).
    pub fn hcl(&self) -> Result<Value> {
        self.parse(hcl::parse)
    }

    fn parse<T>(&self, parse: impl Fn(&str) -> std::result::Result<T, Fault>) -> Result<T> {
        let fits = self.text.len() <= MAX_BYTES;
        let parsed = if fits { parse(&self.text) } else { Err(Limit::Size.into()) };
        parsed.map_err(|fault| fault.in_text(&self.name))
    }

    /// Adds the file and line to an error whose path starts at the top of a document.
    pub fn locate(&self, document: usize, error: Error) -> Error {
        error.clone().during(self.place(document, &error.path))
    }

    /// The file and line of the value that `path` leads to, or of its nearest parent.
    pub fn place(&self, document: usize, path: &[String]) -> String {
        let lines = self.lines.get_or_init(|| self.find_lines()).get(document);
        let line = lines.and_then(|(before, lines)| Some(*before as u64 + lines.find(path)?));
        line.map_or_else(|| self.name.clone(), |line| format!("{}:{line}", self.name))
    }

    /// Only the YAML parser tells lines, and nearly every JSON document is YAML too.
    fn find_lines(&self) -> Vec<(usize, Lines)> {
        let parse = |text| yaml::documents::<Lines>(text, Dialect::Own).unwrap_or_default();
        let of_json = |(before, text)| (before, parse(text).pop().unwrap_or_default().1);
        match json::split(&self.text) {
            Ok(Some(all)) => all.into_iter().map(of_json).collect(),
            _ if self.is_hcl() => Vec::new(),
            _ => parse(&self.text),
        }
    }
}

fn yaml_documents<T: DeserializeOwned>(
    text: &str,
    dialect: Dialect,
) -> std::result::Result<Vec<T>, Fault> {
    spaces::check(text)?;
    Ok(yaml::documents(text, dialect)?.into_iter().map(|(_, document)| document).collect())
}

fn adopt_booleans(value: &mut Value, lax: &Value) {
    match value {
        // To Ruby, `y` and `n` stay text.
        Value::String(text) if text.len() > 1 && lax.is_boolean() => *value = lax.clone(),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| adopt_booleans(item, &lax[index]))
        }
        Value::Object(all) => all.iter_mut().for_each(|(key, it)| adopt_booleans(it, &lax[key])),
        _ => {}
    }
}
