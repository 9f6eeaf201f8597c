//! What other tools have written down, as declarations: Nomad's volume specifications, Terraform's
//! state and Pulumi's export.

mod fit;
mod gap;
mod kubernetes;
mod omissions;
mod pulumi;
mod same_type;
mod stored;
mod terraform;
#[cfg(test)]
mod tests;
mod volume_spec;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use self::omissions::{DATA_SOURCE, NO_SUCH_TYPE, Omissions};
use self::stored::{PROVIDERS, Stored, provider_of};
use crate::engine::{Declaration, Registry};
use crate::model::{Error, Result, Role};
use crate::support::input::remove_at;

pub use volume_spec::{is_volume_spec, volume_spec};

/// The declarations that say the same as another tool's document.
#[derive(Debug, Default)]
pub struct Translation {
    pub declarations: Vec<Declaration>,
    /// What they leave out, and why.
    pub omissions: Vec<String>,
}

/// Whether a document is Terraform's or Pulumi's.
pub fn is_state(document: &Value) -> bool {
    terraform::is_document(document) || pulumi::is_document(document)
}

/// Turns the resources of a state into declarations that leave them as they are.
pub fn state(registry: &Registry, document: Value) -> Result<Translation> {
    let resources = match terraform::is_document(&document) {
        true => terraform::resources(document)?,
        false => pulumi::resources(document)?,
    };
    let (mut declarations, mut omissions) = (Vec::new(), Omissions::default());
    let (mut titles, mut things) = (HashSet::new(), HashMap::new());
    for mut stored in resources {
        let declared = declare(registry, &mut stored);
        let Stored { address, type_name, mut notes, .. } = stored;
        let declared = declared.and_then(|mut declaration| {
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
                declarations.push(declaration);
                notes.into_iter().for_each(|note| omissions.note(&address, note));
            }
            Err(error) => omissions.leave_out(address, type_name, &error),
        }
    }
    Ok(Translation { declarations, omissions: omissions.into_lines() })
}

fn declare(registry: &Registry, stored: &mut Stored) -> Result<Declaration> {
    let is_known = PROVIDERS.contains(&provider_of(&stored.type_name));
    let obstacle = ((!is_known).then_some(NO_SUCH_TYPE))
        .or(stored.is_data_source.then_some(DATA_SOURCE))
        .or(stored.obstacle);
    if let Some(obstacle) = obstacle {
        return Err(Error::invalid(obstacle));
    }
    let type_name = match stored.type_name.as_str() {
        "nomad_volume" => "nomad_csi_volume_registration",
        "nomad_external_volume" => "nomad_csi_volume",
        name => name,
    };
    let mut declaration = match type_name.split('_').next() {
        Some("kubernetes") => kubernetes::declare(registry, stored)?,
        _ => {
            let ours = registry.find(type_name).ok().filter(|it| {
                !it.descriptor().read_only && ["nomad", "spot"].contains(&it.backend().name())
            });
            let ours = ours.ok_or_else(|| Error::invalid(NO_SUCH_TYPE))?;
            same_type::declare(ours.as_ref(), stored)?
        }
    };
    let tainted = "it is tainted, and is declared as it stands";
    stored.notes.extend(stored.is_tainted.then(|| tainted.into()));
    if let Some(provider) = &stored.provider {
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
        let target = provider.replace(is_odd, "-");
        let note = "it has a provider of its own, so tautline.yaml needs the target";
        stored.notes.push(format!("{note} '{target}'"));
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
        let attribute = error.path.first().and_then(|it| resource_type.descriptor().attribute(it));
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
