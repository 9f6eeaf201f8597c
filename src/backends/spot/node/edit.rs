//! Plans a change to the configuration of an existing node.

use serde_json::Value;

use super::blocks::{Configuration, Extent, LOCKS, NODE};
use super::spec::Wanted;
use crate::backends::spot::api::Node;
use crate::backends::spot::client::Context;
use crate::model::{Change, Error, Result};

pub const IMMUTABLE: [&str; 3] = ["region", "resource_group_name", "os"];

/// The partial update to send, if any.
pub fn plan(
    context: &Context<'_>,
    wanted: &Wanted,
    node: &Node,
    changes: &mut Vec<Change>,
) -> Result<Option<Value>> {
    let declared = without_locked(context, wanted, node)?;
    let patch = NODE.patch(&declared, &node.wire, context.refresh, "", changes);
    if patch.is_null() || needs_replacement(wanted, node) {
        return Ok(None);
    }
    check_outcome(&node.wire, &patch)?;
    if changes.iter().any(|change| change.attribute() == "extensions") {
        warn_of_protected_settings(context, wanted, node);
    }
    Ok(Some(patch))
}

/// Whether the declaration differs in what Spot never changes.
pub fn needs_replacement(wanted: &Wanted, node: &Node) -> bool {
    NODE.named(&IMMUTABLE).any(|field| {
        let declared = &wanted.declared[&field.name];
        !declared.is_null() && !field.agrees(declared, field.get(&node.wire))
    })
}

/// The declaration without the attributes that a `should_persist_*` switch locks. Fails if one of those
/// differs from its live value.
fn without_locked(context: &Context<'_>, wanted: &Wanted, node: &Node) -> Result<Value> {
    let mut declared = wanted.declared.clone();
    // A replacement creates a new node, so no attribute is locked.
    if needs_replacement(wanted, node) {
        return Ok(declared);
    }
    for lock in LOCKS.iter().filter(|lock| lock.holds(&wanted.declared, &node.wire)) {
        for field in NODE.named(lock.attributes) {
            let value = declared.get_mut(&field.name).map(Value::take).unwrap_or_default();
            let (name, switch) = (&field.name, lock.switch);
            if !value.is_null()
                && !lock.hides(&node.wire)
                && !field.agrees(&value, field.get(&node.wire))
            {
                return Err(Error::refused(format!(
                    "can't change {name} while {switch} is true, because the next VM reuses what the node has"
                ))
                .hint(format!("Declare the live value, or give that up with {switch} => false")));
            }
            if context.refresh && field.holds_write_only(&value) {
                context.warnings.add(format!(
                    "the refresh doesn't send {name} to node {}, because {switch} is true",
                    node.name
                ));
            }
        }
    }
    Ok(declared)
}

/// Checks the node as the patch would leave it, since a rule may span declared and live values.
fn check_outcome(before: &Value, patch: &Value) -> Result<()> {
    let mut after = before.clone();
    json_patch::merge(&mut after, patch);
    let check =
        |node| Configuration::from_wire(node).map_or(Ok(()), |whole| whole.check(Extent::Whole));
    // If the live node breaks a rule already, Spot has accepted that, so the rules aren't enforced.
    let rules = if check(before).is_ok() { check(&after) } else { Ok(()) };
    Error::all([NODE.require(before, &after, ""), rules])
}

/// Spot replaces the list of extensions whole, and never returns their `protected_settings`. So an
/// update may drop any that aren't declared.
fn warn_of_protected_settings(context: &Context<'_>, wanted: &Wanted, node: &Node) {
    let live = Configuration::from_wire(&node.wire)
        .and_then(|live| live.launch.extensions)
        .unwrap_or_default();
    for extension in wanted.configuration.launch.extensions.iter().flatten() {
        if extension.protected_settings.is_none()
            && live.iter().any(|kept| kept.name == extension.name)
        {
            context.warnings.add(format!(
                "if extension {} of node {} has protected_settings, this change may drop them, as they are not declared",
                extension.name, node.name
            ));
        }
    }
}
