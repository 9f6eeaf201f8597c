//! Turns the resources of a state into declarations that leave them as they are.

use std::collections::{HashMap, HashSet};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fit::{self, take, take_text};
use super::{Translation, kubernetes, volume_spec};
use crate::engine::{AnyType, Declaration, Registry};
use crate::input::remove_at;
use crate::nomad::Size;
use crate::resource::{Attributes, Error, Result, Role, sensitive};

/// Attributes that record a past action, which Spot would repeat if they were declared.
const ACTIONS: [&str; 4] = ["update_state", "attach_data_disk", "detach_data_disk", "import_vm"];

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
            let thing = settle(registry, &mut declaration, &mut notes)?;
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
            let shared = registry.find(&type_name).ok().filter(|it| {
                !it.descriptor().read_only && ["nomad", "spot"].contains(&it.backend().name())
            });
            let shared = shared.ok_or_else(|| Error::invalid("Tautline has no such type"))?;
            of_shared_type(shared.as_ref(), &mut stored, notes)?
        }
    };
    let encrypted = stored.encrypted.iter();
    notes.extend(
        encrypted.map(|name| format!("left out {name}, which is encrypted. {show_secrets}")),
    );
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

fn of_shared_type(
    resource_type: &dyn AnyType,
    stored: &mut Stored,
    notes: &mut Vec<String>,
) -> Result<Declaration> {
    let (descriptor, values) = (resource_type.descriptor(), &mut stored.values);
    let has = |name| descriptor.attribute(name).is_some_and(|it| it.role != Role::ReadOnly);
    let mut name = take_text(values, "name").ok_or_else(|| Error::invalid("it has no name"))?;
    if has("volume_id") {
        values.insert("display_name".into(), name.into());
        stored
            .sensitive
            .iter_mut()
            .filter(|it| *it == "name")
            .for_each(|it| *it = "display_name".into());
        name =
            take_text(values, "volume_id").ok_or_else(|| Error::invalid("it has no volume_id"))?;
    }
    match resource_type.backend().name() {
        "spot" => prepare_spot(values, notes),
        _ => prepare_nomad(values, notes),
    }
    // `timeouts` configures the other tool itself, and would be mistaken for our `timeout`.
    notes.extend(take(values, "timeouts").map(|_| "left out timeouts".into()));

    let (mut attributes, unknown) = fit::attributes(descriptor, std::mem::take(values));
    notes.extend(unknown.iter().map(|path| format!("left out {path}, which Tautline lacks")));
    let title = match resource_type.backend().name() {
        // `//` in a title would be read as the end of a target's name.
        "spot" if name.contains("//") => {
            attributes.get("id").and_then(Value::as_str).map_or(name, String::from)
        }
        "spot" => name,
        _ => volume_spec::title(&name, &attributes, has("volume_id"))?,
    };
    for (name, value) in &mut attributes {
        if stored.sensitive.iter().any(|marked| fit::is_same_name(marked, name)) {
            *value = sensitive::wrap(value.take());
        }
    }
    Ok(Declaration::new(resource_type.name(), title, attributes))
}

fn prepare_nomad(values: &mut Attributes, notes: &mut Vec<String>) {
    // The state rounds the sizes that have units, so the exact byte counts take their place.
    for name in ["capacity", "capacity_min", "capacity_max"] {
        let bytes = take(values, &format!("{name}_bytes")).and_then(|bytes| bytes.as_f64());
        if let Some(size) = bytes.and_then(|bytes| Size::of(bytes as i64)) {
            take(values, name);
            values.insert(name.into(), serde_json::json!(size));
        }
    }
    // The provider's older types have a `type`, and the two modes in place of a capability.
    take(values, "type");
    if let (Some(access), Some(attachment)) =
        (take(values, "access_mode"), take(values, "attachment_mode"))
    {
        let one = serde_json::json!({ "access_mode": access, "attachment_mode": attachment });
        let capabilities = take(values, "capability").unwrap_or(one);
        values.insert("capabilities".into(), capabilities);
    }
    if take(values, "secrets_wo_version").is_some() {
        notes.push(
            "its secrets aren't in the state. Declare them, or a change will erase them".into(),
        );
    }
    // `true` is the default.
    let keeps = take(values, "deregister_on_destroy").filter(|it| *it == false);
    values.extend(keeps.map(|it| ("deregister_on_destroy".into(), it)));
}

fn prepare_spot(values: &mut Attributes, notes: &mut Vec<String>) {
    for action in ACTIONS.into_iter().filter(|action| take(values, action).is_some()) {
        notes.push(format!("left out {action}, a past action that would happen again"));
    }
    take(values, "should_persist_vm");
    let mut strategy = fit::blocks(take(values, "strategy"));
    for (name, admins) in strategy.iter_mut().flatten() {
        if fit::is_same_name(name, "vm_admins") && admins.as_array().is_some_and(Vec::is_empty) {
            *admins = "everyone".into();
        }
    }
    values.insert("strategy".into(), strategy.into());
}

/// Drops invalid values until the declaration validates. Returns its target and identity, by which
/// duplicates are found.
fn settle(
    registry: &Registry,
    declaration: &mut Declaration,
    notes: &mut Vec<String>,
) -> Result<String> {
    let resource_type = registry.find(&declaration.type_name)?;
    loop {
        let Declaration { title, attributes, .. } = declaration;
        let error = match resource_type.clone().validate(title, attributes.clone()) {
            Ok(resource) => {
                return Ok(format!(
                    "{} {}",
                    resource.common().target,
                    resource.relations().identity
                ));
            }
            Err(error) => error,
        };
        // An attribute that identifies the resource is never dropped, or the declaration would mean another.
        let attribute =
            error.path.first().and_then(|name| resource_type.descriptor().attribute(name));
        let is_spare = attribute.is_some_and(|it| {
            (it.role == Role::Property && !it.filter)
                || (it.role == Role::Parameter && error.path.len() > 1)
        });
        if !is_spare
            || resource_type.backend().name() == "kubernetes"
            || !remove_at(attributes, &error.path)
        {
            return Err(error);
        }
        notes.push(format!("left out a value that Tautline wouldn't take: {}", error.message));
    }
}
