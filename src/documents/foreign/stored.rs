//! Turns the resources of a state into declarations that leave them as they are.

use std::collections::{HashMap, HashSet};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Translation, kubernetes, same_type};
use crate::engine::{Declaration, Registry};
use crate::model::{Attributes, Error, Result, Role};
use crate::support::input::remove_at;

/// One resource of a state.
#[derive(Default)]
pub struct Stored {
    /// What its own tool calls it.
    pub address: String,
    /// Its type, as Terraform names it.
    pub type_name: String,
    pub values: Attributes,
    /// The values that are marked as secret.
    pub sensitive: Vec<String>,
    /// The values that can't be read.
    pub encrypted: Vec<String>,
    /// The name of its provider's configuration, unless that is the default one.
    pub provider: Option<String>,
    /// Why it must not be declared.
    pub obstacle: Option<&'static str>,
    pub is_tainted: bool,
}

/// Reads a part of a state. The error quotes no value.
pub fn shaped<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| Error::invalid(format!("has an unexpected shape at {}", error.path())))
}

pub fn translate(registry: &Registry, resources: Vec<Stored>) -> Translation {
    let mut translation = Translation::default();
    let (mut titles, mut things) = (HashSet::new(), HashMap::new());
    for stored in resources {
        let (address, mut notes) = (stored.address.clone(), Vec::new());
        let declared = declare(registry, stored, &mut notes).and_then(|mut declaration| {
            let thing = drop_invalid_values(registry, &mut declaration, &mut notes)?;
            match things.entry(thing).or_insert_with(|| address.clone()) {
                first if *first == address => Ok(declaration),
                first => Err(Error::invalid(format!("it names the same thing as {first}")).hint(
                    "If their providers differ, convert the state file, which tells them apart",
                )),
            }
        });
        match declared {
            Ok(mut declaration) => {
                if !titles.insert((declaration.type_name.clone(), declaration.title.clone())) {
                    let name = std::mem::replace(&mut declaration.title, address.clone());
                    declaration.attributes.insert("name".into(), name.into());
                }
                translation.declarations.push(declaration);
                translation.omissions.extend(notes.iter().map(|note| format!("{address}: {note}")));
            }
            Err(error) => translation.omissions.push(format!("left out {address}: {error}")),
        }
    }
    translation
}

fn declare(
    registry: &Registry,
    mut stored: Stored,
    notes: &mut Vec<String>,
) -> Result<Declaration> {
    if let Some(obstacle) = stored.obstacle {
        return Err(Error::invalid(obstacle));
    }
    let type_name = match stored.type_name.as_str() {
        "nomad_volume" => "nomad_csi_volume_registration",
        "nomad_external_volume" => "nomad_csi_volume",
        name => name,
    }
    .to_owned();
    let show_secrets = "Export it with --show-secrets";
    let mut declaration = match type_name.split('_').next() {
        Some("kubernetes") if !stored.encrypted.is_empty() => {
            return Err(Error::invalid("it is encrypted").hint(show_secrets));
        }
        Some("kubernetes") => kubernetes::declare(registry, &stored)?,
        _ => {
            let ours = registry.find(&type_name).ok().filter(|it| {
                !it.descriptor().read_only && ["nomad", "spot"].contains(&it.backend().name())
            });
            let ours = ours.ok_or_else(|| Error::invalid("Tautline has no such type"))?;
            same_type::declare(ours.as_ref(), &mut stored, notes)?
        }
    };
    for name in &stored.encrypted {
        notes.push(format!("left out {name}, which is encrypted. {show_secrets}"));
    }
    notes.extend(stored.is_tainted.then(|| "it is tainted, and is declared as it stands".into()));
    if let Some(provider) = stored.provider {
        let target =
            provider.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
        notes.push(format!(
            "it has a provider of its own, so tautline.yaml needs the target '{target}'"
        ));
        declaration.attributes.insert("target".into(), target.into());
    }
    Ok(declaration)
}

/// Drops invalid values until the declaration validates. Returns its target and identity, by which
/// duplicates are found.
fn drop_invalid_values(
    registry: &Registry,
    declaration: &mut Declaration,
    notes: &mut Vec<String>,
) -> Result<(String, String)> {
    let resource_type = registry.find(&declaration.type_name)?;
    loop {
        let Declaration { title, attributes, .. } = declaration;
        let error = match resource_type.clone().validate(title, attributes.clone()) {
            Ok(it) => return Ok((it.common().target.clone(), it.relations().identity.to_string())),
            Err(error) => error,
        };
        // An attribute that identifies the resource is never dropped, or the declaration would mean another.
        let attribute =
            error.path.first().and_then(|name| resource_type.descriptor().attribute(name));
        let is_spare = attribute.is_some_and(|it| {
            (it.role == Role::Property && !it.filter)
                || (it.role == Role::Parameter && error.path.len() > 1)
        });
        let is_kubernetes = resource_type.backend().name() == "kubernetes";
        if !is_spare || is_kubernetes || !remove_at(attributes, &error.path) {
            return Err(error);
        }
        notes.push(format!("left out a value that Tautline wouldn't take: {}", error.message));
    }
}
