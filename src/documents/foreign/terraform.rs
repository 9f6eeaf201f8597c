//! A state file, or the output of `terraform show -json`. OpenTofu's are the same.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::stored::{DEPOSED, Stored, shaped};
use crate::model::{Attributes, Error, Result};

const SHOW: &str = "Convert the output of `terraform show -json`, without a plan file";

pub fn is_document(document: &Value) -> bool {
    ["terraform_version", "format_version", "lineage"].iter().any(|key| document.get(key).is_some())
}

pub fn resources(mut document: Value) -> Result<Vec<Stored>> {
    let refusal = |problem: &str| Err(Error::invalid(problem).hint(SHOW));
    if document.get("planned_values").is_some() {
        return refusal("is a plan, which says what may come and not what exists");
    }
    if document.get("encrypted_data").is_some() {
        return refusal("is an encrypted state");
    }
    if document.get("format_version").is_some() {
        let root = document.pointer_mut("/values/root_module").map(Value::take);
        return Ok(root.map(shaped::<Module>).transpose()?.unwrap_or_default().stored());
    }
    if document["version"] != 4 {
        return refusal("is a state of another version than 4");
    }
    Ok(shaped::<State>(document)?.resources.into_iter().flat_map(Resource::instances).collect())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<Shown>,
    child_modules: Vec<Module>,
}

#[derive(Deserialize)]
struct Shown {
    address: String,
    mode: String,
    r#type: String,
    #[serde(default)]
    values: Attributes,
    /// The shape of `values`, with `true` for each secret.
    #[serde(default)]
    sensitive_values: Attributes,
    deposed_key: Option<String>,
    #[serde(default)]
    tainted: bool,
}

impl Module {
    fn stored(self) -> Vec<Stored> {
        let own = self.resources.into_iter().map(|shown| {
            let marked = shown.sensitive_values.into_iter().filter(|(_, marks)| has_mark(marks));
            Stored {
                obstacle: shown.deposed_key.map(|_| DEPOSED),
                is_data_source: shown.mode != "managed",
                address: shown.address,
                type_name: shown.r#type,
                values: shown.values,
                sensitive: marked.map(|(name, _)| name).collect(),
                is_tainted: shown.tainted,
                ..Stored::default()
            }
        });
        own.chain(self.child_modules.into_iter().flat_map(Self::stored)).collect()
    }
}

fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(entries) => entries.values().any(has_mark),
        mark => *mark == true,
    }
}

#[derive(Deserialize)]
struct State {
    #[serde(default)]
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    module: Option<String>,
    mode: String,
    r#type: String,
    name: String,
    /// `provider["SOURCE"]`, and then `.ALIAS` if it has one.
    #[serde(default)]
    provider: String,
    #[serde(default)]
    instances: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    index_key: Option<Value>,
    #[serde(default)]
    attributes: Attributes,
    /// The path to each secret, as steps.
    #[serde(default)]
    sensitive_attributes: Vec<Value>,
    deposed: Option<String>,
    status: Option<String>,
}

impl Resource {
    fn instances(self) -> impl Iterator<Item = Stored> {
        let Self { module, mode, r#type, name, provider, instances } = self;
        let data = (mode == "data").then(|| mode.clone());
        let address = [module, data, Some(r#type.clone()), Some(name)].iter().flatten().join(".");
        let alias = provider.rsplit_once("\"].").map(|(_, alias)| alias.to_owned());
        let alias = alias.filter(|it| !it.contains("provider["));
        instances.into_iter().map(move |mut instance| {
            // Terraform wraps a dynamically typed value as `{value, type}`.
            for name in ["manifest", "object"] {
                if let Some(wrapped) = instance.attributes.get_mut(name)
                    && let Some(value) = wrapped.get_mut("value").map(Value::take)
                {
                    *wrapped = value;
                }
            }
            let index = instance.index_key.map(|key| format!("[{key}]")).unwrap_or_default();
            let first_steps = instance.sensitive_attributes.iter().map(|path| &path[0]["value"]);
            Stored {
                address: format!("{address}{index}"),
                type_name: r#type.clone(),
                sensitive: first_steps.filter_map(Value::as_str).map(String::from).collect(),
                values: instance.attributes,
                provider: alias.clone(),
                obstacle: instance.deposed.map(|_| DEPOSED),
                is_data_source: mode != "managed",
                is_tainted: instance.status.is_some_and(|status| status == "tainted"),
                ..Stored::default()
            }
        })
    }
}
