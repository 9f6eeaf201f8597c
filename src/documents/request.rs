//! What `apply` and `delete` are asked for, from the shell or from Bolt, as declarations.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bundle;
use super::declarations::Inputs;
use crate::engine::{Declaration, Registry};
use crate::model::{Attributes, Ensure, Error, Result};
use crate::support::input::{Source, read_text};

/// The input, and how to treat it. The fields' doc comments document the Bolt tasks' parameters.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Request {
    /// What `tautline apply` takes: `TYPE: {TITLE: {attributes}}`, or a Kubernetes object or List.
    #[schemars(extend("x-secret" = true))]
    pub resources: Option<Attributes>,
    /// The same as YAML or JSON text, which may hold several documents.
    #[schemars(extend("x-secret" = true))]
    pub content: Option<String>,
    /// Files of such text on the host, or folders of them.
    #[serde(rename = "source")]
    pub files: Vec<PathBuf>,
    /// The name of the `tautline_bundle` that the input is.
    pub bundle: Option<String>,
    #[serde(flatten)]
    pub defaults: Defaults,
    /// With `Absent`, all that the input declares is removed.
    #[serde(skip)]
    pub ensure: Ensure,
    #[serde(skip)]
    pub prune: bool,
    /// The type of the resources in a list that `get` printed.
    #[serde(skip)]
    pub listed_type: Option<String>,
}

/// Each applies to the resources whose type has that attribute, and that don't set it.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Defaults {
    /// A target from `tautline.yaml` on the host, for the resources that name none.
    pub target: Option<String>,
    /// The namespace of the resources that name none.
    pub namespace: Option<String>,
    /// The name of the catalog, for the resources that give none.
    pub owner: Option<String>,
    /// Whether to wait until Kubernetes objects are ready.
    pub wait: bool,
    /// Whether to replace what can't change in place.
    pub replace: bool,
    /// Whether to remove or replace what is bound or in use.
    pub force: bool,
    /// Seconds to wait for the server to finish a change.
    pub timeout: Option<u64>,
}

/// The fields of a struct or hash as attributes, without the omitted ones.
pub fn attributes(fields: impl Serialize) -> Attributes {
    let Value::Object(mut attributes) = json!(fields) else { return Attributes::new() };
    attributes.retain(|_, value| !value.is_null());
    attributes
}

/// As [`attributes`], for options among which a flag that is off counts as omitted.
pub fn options(fields: impl Serialize) -> Attributes {
    attributes(fields).into_iter().filter(|(_, value)| *value != false).collect()
}

impl Request {
    pub fn has_input(&self) -> bool {
        !self.files.is_empty() || self.content.is_some() || self.resources.is_some()
    }

    pub fn read(self, registry: &Registry) -> Result<Inputs> {
        let has_input = self.has_input();
        if !has_input && (self.bundle.is_none() || self.ensure == Ensure::Present) {
            let hint = "Give files, content or resources";
            return Err(Error::invalid("there is no input").hint(hint));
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
            let mut defaults = options(&self.defaults);
            // The value that turns waiting on is `true` for a bundle, and `auto` for other types.
            if self.defaults.wait && declaration.type_name != bundle::TYPE {
                defaults.insert("wait".into(), "auto".into());
            }
            declaration.set_defaults(defaults.into());
        }
        Ok(inputs)
    }

    fn as_resources(&self, registry: &Registry) -> Result<Inputs> {
        let mut inputs = Inputs::read_listed(registry, &self.files, self.listed_type.clone())?;
        if let Some(text) = &self.content {
            inputs.add_source(registry, Source::new("content", text.clone()))?;
        }
        if let Some(resources) = &self.resources {
            inputs.add_data(registry, Source::new("resources", json!(resources).to_string()))?;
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
        let fields = json!({
            "ensure": self.ensure,
            "content": piped.as_ref().or(self.content.as_ref()),
            "source": (!files.is_empty()).then_some(files),
            "resources": self.resources,
            "prune": self.prune,
        });
        Ok(Declaration::new(bundle::TYPE, name, attributes(fields)))
    }
}
