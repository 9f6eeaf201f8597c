//! The output of `pulumi stack export`.

use heck::ToSnakeCase;
use serde::Deserialize;
use serde_json::Value;

use super::gap::Gap;
use super::stored::{DEPOSED, Stored, shaped};
use crate::model::{Attributes, Result};

/// The key and value by which Pulumi marks a secret.
const SECRET: (&str, &str) =
    ("4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270");

pub fn is_document(document: &Value) -> bool {
    document["version"].is_number() && document["deployment"].is_object()
}

#[derive(Deserialize)]
struct Export {
    deployment: Deployment,
}

#[derive(Deserialize)]
struct Deployment {
    resources: Option<Vec<Resource>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    urn: String,
    /// Such as `nomad:index/csiVolume:CsiVolume`.
    r#type: String,
    id: Option<String>,
    /// False for a component, which only groups other resources.
    custom: bool,
    inputs: Attributes,
    outputs: Attributes,
    /// The provider's URN, and `::ID`.
    provider: String,
    external: bool,
    delete: bool,
}

pub fn resources(document: Value) -> Result<Vec<Stored>> {
    let mut all = shaped::<Export>(document)?.deployment.resources.unwrap_or_default();
    all.retain(|it| it.custom && !it.r#type.starts_with("pulumi:"));
    Ok(all.into_iter().map(Resource::stored).collect())
}

impl Resource {
    fn stored(self) -> Stored {
        let (package, class) = (self.r#type.split(':').next(), self.r#type.rsplit(':').next());
        let (package, class) = (package.unwrap_or_default(), class.unwrap_or_default());
        let is_object = package == "kubernetes" && self.inputs.contains_key("apiVersion");
        let is_patch = is_object && class.ends_with("Patch");
        let provider = self.provider.rsplit("::").nth(1);
        let provider = provider.filter(|name| *name != "default" && !name.starts_with("default_"));
        let mut stored = Stored {
            address: self.urn,
            type_name: match package {
                "kubernetes" if is_object => "kubernetes_manifest".into(),
                "kubernetes" => self.r#type.clone(),
                _ => format!("{package}_{}", class.to_snake_case()),
            },
            provider: provider.map(String::from),
            obstacle: (self.delete.then_some(DEPOSED))
                .or(is_patch.then_some("it changes an object that it doesn't own")),
            is_data_source: self.external,
            ..Stored::default()
        };
        // A Kubernetes object's outputs include all that the server added, so its inputs are used. Any
        // other resource's outputs are what Terraform would store.
        let mut values = self.inputs;
        if is_object {
            let metadata = values.entry("metadata").or_insert(Attributes::new().into());
            for key in ["name", "namespace"] {
                let given = self.outputs.get("metadata").and_then(|all| all.get(key));
                if let Some((metadata, given)) = metadata.as_object_mut().zip(given) {
                    metadata.entry(key).or_insert(given.clone());
                }
            }
            let data =
                self.outputs.into_iter().filter(|(key, _)| key == "data" || key == "binaryData");
            let observed = ("object".into(), data.collect());
            values = Attributes::from_iter([("manifest".into(), values.into()), observed]);
        } else {
            values.extend(self.outputs.into_iter().filter(|(_, value)| !value.is_null()));
            values.extend(self.id.map(|id| ("id".into(), id.into())));
        }
        values.retain(|name, _| !name.starts_with("__"));
        for (name, mut value) in values {
            let mut found = Secrets::default();
            found.reveal(&mut value);
            stored.sensitive.extend(found.any.then(|| name.clone()));
            // Among outputs, a secret that is null is only unset.
            match found.gap.or((is_object && found.has_null).then_some(Gap::Missing)) {
                Some(gap) => stored.gaps.push((name, gap)),
                None => drop(stored.values.insert(name, value)),
            }
        }
        stored
    }
}

#[derive(Default)]
struct Secrets {
    any: bool,
    has_null: bool,
    gap: Option<Gap>,
}

impl Secrets {
    /// Unwraps the secrets in a value, and drops Pulumi's own notes.
    fn reveal(&mut self, value: &mut Value) {
        if value[SECRET.0] == SECRET.1 {
            let plain = value["plaintext"].as_str().and_then(|it| serde_json::from_str(it).ok());
            (self.any, self.gap) = (true, self.gap.or(plain.is_none().then_some(Gap::Encrypted)));
            *value = plain.unwrap_or_default();
            self.has_null |= value.is_null();
            return self.reveal(value);
        }
        match value {
            // An asset, an archive or a reference to a resource.
            Value::Object(entries) if entries.contains_key(SECRET.0) => {
                self.gap = Some(Gap::Masked)
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.reveal(item)),
            Value::Object(entries) => {
                entries.retain(|key, entry| !(key == "__defaults" && entry.is_array()));
                entries.values_mut().for_each(|entry| self.reveal(entry));
            }
            _ => {}
        }
    }
}
