//! Plans each transition of a CSI volume.

use super::guards;
use super::volume::Volume;
use super::wanted::Wanted;
use super::write::Write;
use crate::nomad::wire::Map;
use crate::nomad::{Context, Workflow, contradiction, namespace};
use crate::resource::{Error, Plan, Result};

/// What only a replacement can change.
pub const IMMUTABLE: [&str; 7] = [
    "display_name",
    "plugin_id",
    "external_id",
    "snapshot_id",
    "clone_id",
    "parameters",
    "topology_request",
];

pub async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Write>> {
    let new = wanted.build(Volume {
        id: wanted.id.clone(),
        name: wanted.implied_name.as_ref().unwrap_or(&wanted.id).clone(),
        namespace: wanted.namespace(context.client).into(),
        ..Volume::default()
    })?;
    let missing = [
        ("plugin_id", new.plugin_id.is_empty()),
        ("capabilities", new.requested_capabilities.is_empty()),
        ("external_id", wanted.workflow == Workflow::Register && new.external_id.is_empty()),
    ];
    if let Some((attribute, _)) = missing.into_iter().find(|(_, missing)| *missing) {
        return Err(Error::needed_to_create(attribute));
    }
    namespace::require(context.client, &new.namespace).await?;
    if wanted.workflow == Workflow::Create {
        guards::reserve_name(context, &new).await?;
    }
    Ok(Plan::new(Write::put(new)))
}

pub fn update(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Volume,
) -> Result<Option<Plan<Write>>> {
    // The name may be just the title, and retitling a resource must never replace its disk.
    if let Some(change) = wanted.implied_change(live) {
        return Err(Error::refused(format!("can't change {change} in place")).hint(
            "Beside volume_id, the name or title is the display name. Declare display_name",
        ));
    }
    let mut changes = wanted.changes(live);
    if context.refresh {
        changes.extend(wanted.pushes());
    }
    if changes.is_empty() || changes.iter().any(|change| IMMUTABLE.contains(&change.attribute())) {
        // The engine refuses an immutable change, or asks for a replacement; it never writes this.
        return Ok(Plan::update(changes, Write::default()));
    }
    wanted.range.refuse_shrinking(live.range(), live.capacity)?;
    let updated = wanted.update(live.clone())?;
    if wanted.declared.context.as_ref().is_some_and(Map::is_empty) && !live.context.is_empty() {
        return Err(Error::refused("context: Nomad can't empty it")
            .hint("Declare the live value, or remove the registration and declare it anew"));
    }
    if let Some(claims) = live.claims()
        && updated.mount_options.fs_type != live.mount_options.fs_type
    {
        return Err(Error::refused(format!("mount_options can't change while {claims}"))
            .hint("Stop that job first"));
    }
    guards::check_hidden_values(context, wanted, live)?;
    Ok(Plan::update(changes, Write::put(updated)))
}

pub async fn replace(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let mut plan = removal(context, wanted, live).await?;
    guards::check_hidden_values(context, wanted, live)?;
    let mut new = wanted.build(live.clone())?;
    plan.steps = match wanted.workflow {
        Workflow::Register => vec!["deregister it".into(), "register it anew".into()],
        Workflow::Create => {
            if new.clone_id == live.external_id && !new.clone_id.is_empty() {
                return Err(Error::refused(
                    "clone_id: the replacement would destroy its own source",
                )
                .hint("Declare the clone under another ID"));
            }
            // The plugin says these anew.
            (new.external_id, new.context) = Default::default();
            guards::reserve_name(context, &new).await?;
            vec![
                format!("destroy storage {} and its data", live.external_id),
                "create it anew".into(),
            ]
        }
    };
    plan.write.put = Some(new);
    Ok(plan)
}

pub async fn delete(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let mut changes = wanted.changes(live);
    changes.retain(|change| IMMUTABLE.contains(&change.attribute()));
    changes.extend(wanted.implied_change(live));
    Ok(removal(context, wanted, live).await?.hazards(changes.iter().map(contradiction)))
}

async fn removal(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let hazards = match wanted.workflow {
        Workflow::Create => guards::check_destruction(context.client, live).await?,
        Workflow::Register => Vec::from_iter(live.claims()),
    };
    Ok(Plan::new(Write { remove: Some(live.clone()), put: None }).hazards(hazards))
}
