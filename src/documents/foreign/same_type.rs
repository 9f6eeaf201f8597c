//! The Nomad and Spot resources of a state, whose types have the same names and attributes as ours.

use serde_json::Value;

use super::fit::{self, take, take_text};
use super::gap::{self, Gap};
use super::stored::Stored;
use super::volume_spec;
use crate::backends::nomad::Size;
use crate::documents::manifest::mark_sensitive;
use crate::engine::{AnyType, Declaration};
use crate::model::{Attributes, Error, Result, Role};

/// Attributes that record a past action, which Spot would repeat if they were declared.
const ACTIONS: [&str; 4] = ["update_state", "attach_data_disk", "detach_data_disk", "import_vm"];

/// Without one of these, a declaration could mean another resource.
const IDENTITY: [&str; 5] = ["id", "name", "namespace", "node_id", "volume_id"];

pub fn declare(resource_type: &dyn AnyType, stored: &mut Stored) -> Result<Declaration> {
    let descriptor = resource_type.descriptor();
    drop_gaps(stored)?;
    let Stored { values, sensitive, notes, .. } = stored;
    let is_csi = descriptor.attribute("volume_id").is_some_and(|it| it.role != Role::ReadOnly);
    let missing = |key| Error::invalid(format!("it has no {key}"));
    let mut name = take_text(values, "name").ok_or_else(|| missing("name"))?;
    if is_csi {
        values.insert("display_name".into(), name.into());
        for marked in sensitive.iter_mut().filter(|it| *it == "name") {
            *marked = "display_name".into();
        }
        name = take_text(values, "volume_id").ok_or_else(|| missing("volume_id"))?;
    }
    match resource_type.backend().name() {
        "spot" => prepare_spot(values, notes),
        _ => prepare_nomad(values),
    }
    // `timeouts` configures the other tool itself, and would be mistaken for our `timeout`.
    notes.extend(take(values, "timeouts").map(|_| "left out timeouts".into()));

    let (mut attributes, unknown) = fit::attributes(descriptor, std::mem::take(values));
    let unknown = unknown.iter().filter(|path| !gap::is_about_write_only(path));
    notes.extend(unknown.map(|path| format!("left out {path}, which Tautline lacks")));
    let id = attributes.get("id").and_then(Value::as_str);
    let title = match resource_type.backend().name() {
        // `//` in a title would be read as the end of a target's name.
        "spot" if name.contains("//") => id.map_or(name, String::from),
        "spot" => name,
        _ => volume_spec::title(&name, &attributes, is_csi)?,
    };
    mark_sensitive(&mut attributes, |name| sensitive.iter().any(|it| fit::is_same_name(it, name)));
    Ok(Declaration::new(resource_type.name(), title, attributes))
}

/// Leaves out each attribute that the state doesn't hold in full, since declaring the rest of it would be a change.
fn drop_gaps(Stored { values, gaps, notes, .. }: &mut Stored) -> Result<()> {
    values.retain(|name, value| {
        let gap = Gap::within(value, fit::is_same_name(name, "secrets"));
        gaps.extend(gap.map(|gap| (name.clone(), gap)));
        gap.is_none()
    });
    gaps.extend(gap::write_only(values).into_iter().map(|name| (name, Gap::WriteOnly)));
    for (name, gap) in gaps {
        if IDENTITY.iter().any(|it| fit::is_same_name(it, name)) {
            return Err(gap.error(name));
        }
        notes.push(format!("left out {name}, which {gap}. {}", gap.hint()));
    }
    Ok(())
}

fn prepare_nomad(values: &mut Attributes) {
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
    volume_spec::modes_as_capability(values);
    values.retain(|name, _| !volume_spec::MODES.iter().any(|it| fit::is_same_name(it, name)));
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
