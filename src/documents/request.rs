//! What `apply` and `delete` are asked for, from the shell or from Bolt, as declarations.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::bundle;
use super::declarations::Inputs;
use crate::engine::{Declaration, Registry};
use crate::model::{Attributes, Ensure, Error, Result};
use crate::support::input::{Source, read_text};

/// The input, and how to treat it.
#[derive(Default)]
pub struct Request {
    /// Files, folders, and `-` for standard input.
    pub files: Vec<PathBuf>,
    pub content: Option<String>,
    pub resources: Option<Attributes>,
    /// With `Absent`, all that the input declares is removed.
    pub ensure: Ensure,
    /// The name of the bundle that the input is to be.
    pub bundle: Option<String>,
    pub prune: bool,
    pub defaults: Defaults,
}

/// Each applies to the resources whose type has that attribute, and that don't set it.
#[derive(Default)]
pub struct Defaults {
    pub target: Option<String>,
    pub namespace: Option<String>,
    pub owner: Option<String>,
    pub wait: bool,
    pub replace: bool,
    pub force: bool,
    pub timeout: Option<u64>,
}

impl Defaults {
    /// `wait` is the value that turns waiting on: `true` for a bundle, and `auto` for other types.
    fn attributes(&self, wait: Value) -> Value {
        json!({
            "target": self.target,
            "namespace": self.namespace,
            "owner": self.owner,
            "wait": self.wait.then_some(wait),
            "replace": self.replace.then_some(true),
            "force": self.force.then_some(true),
            "timeout": self.timeout,
        })
    }
}

impl Request {
    pub fn read(self, registry: &Registry) -> Result<Inputs> {
        let has_input =
            !self.files.is_empty() || self.content.is_some() || self.resources.is_some();
        if !has_input && (self.bundle.is_none() || self.ensure == Ensure::Present) {
            return Err(
                Error::invalid("there is no input").hint("Give files, content or resources")
            );
        }
        let mut inputs = match &self.bundle {
            Some(_) if has_input && self.ensure == Ensure::Absent => {
                return Err(Error::invalid("give either a bundle's name or what to delete, not both")
                    .hint("The name alone removes the whole bundle. To remove only what the input declares, leave it out"));
            }
            Some(name) => Inputs::from(self.as_bundle(name)?),
            None if self.prune => {
                return Err(Error::at("prune", "needs a bundle's name beside it"));
            }
            None => self.as_resources(registry)?,
        };
        for declaration in &mut inputs.declarations {
            let wait =
                if declaration.type_name == bundle::TYPE { true.into() } else { "auto".into() };
            declaration.set_defaults(self.defaults.attributes(wait));
        }
        Ok(inputs)
    }

    fn as_resources(&self, registry: &Registry) -> Result<Inputs> {
        let mut inputs = Inputs::read(registry, &self.files)?;
        let resources = self.resources.as_ref().map(|resources| json!(resources).to_string());
        for (name, text) in [("content", self.content.clone()), ("resources", resources)] {
            text.map(|text| inputs.add_source(registry, Source::new(name, text))).transpose()?;
        }
        if self.ensure == Ensure::Absent {
            // A read-only resource can't be removed. It stays in the run, as others may refer to it.
            let is_read_only =
                |name: &str| registry.find(name).is_ok_and(|it| it.descriptor().read_only);
            let reversed = |it: Declaration| {
                if is_read_only(&it.type_name) { it.reversed() } else { it.removal() }
            };
            inputs.declarations = inputs.declarations.drain(..).map(reversed).collect();
        }
        Ok(inputs)
    }

    fn as_bundle(&self, name: &str) -> Result<Declaration> {
        let (stdin, files): (Vec<_>, Vec<_>) =
            self.files.iter().partition(|it| *it == Path::new("-"));
        let piped = stdin.first().map(|path| read_text(path)).transpose()?;
        let files: Vec<_> = files.iter().map(|path| path.display().to_string()).collect();
        let attributes = [
            ("ensure", json!(self.ensure)),
            ("content", json!(piped.as_ref().or(self.content.as_ref()))),
            ("source", json!((!files.is_empty()).then_some(files))),
            ("resources", json!(self.resources)),
            ("prune", self.prune.into()),
        ];
        Ok(Declaration::new(
            bundle::TYPE,
            name,
            attributes.into_iter().map(|(a, b)| (a.into(), b)).collect(),
        ))
    }
}
