//! Plans each transition of a CSI volume.

use super::guards;
use super::volume::Volume;
use super::wanted::Wanted;
use super::write::Write;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::wire::Map;
use crate::backends::nomad::{Workflow, contradiction, namespace};
use crate::model::{Error, Loss, NO_LOSS, Plan, Result, Verdict};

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
    let leases = match wanted.workflow {
        Workflow::Create => vec![guards::name_lease(context, &new).await?],
        Workflow::Register => Vec::new(),
    };
    Ok(Plan { leases, ..Plan::new(Write::put(new), NO_LOSS) })
}

pub fn update(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Verdict<Write>> {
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
    if changes.is_empty() {
        return Ok(Verdict::InSync);
    }
    if changes.iter().any(|change| IMMUTABLE.contains(&change.attribute())) {
        return Ok(Verdict::NeedsReplacement(changes));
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
    let steps = Vec::from_iter(guards::check_hidden_values(context, wanted, live)?);
    Ok(Plan { steps, ..Plan::new(Write::put(updated), NO_LOSS) }.changing(changes))
}

pub async fn replace(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let mut plan = removal(context, wanted, live).await?;
    let erasure = guards::check_hidden_values(context, wanted, live)?;
    let mut new = wanted.build(live.clone())?;
    match wanted.workflow {
        Workflow::Register => plan.steps = vec!["deregister it".into(), "register it anew".into()],
        Workflow::Create => {
            if new.clone_id == live.external_id && !new.clone_id.is_empty() {
                return Err(Error::refused(
                    "clone_id: the replacement would destroy its own source",
                )
                .hint("Declare the clone under another ID"));
            }
            // The plugin assigns these when it creates the new storage.
            (new.external_id, new.context) = Default::default();
            plan.leases.push(guards::name_lease(context, &new).await?);
            plan.steps.push("create it anew".into());
        }
    }
    plan.steps.extend(erasure);
    plan.write.put = Some(new);
    Ok(plan)
}

pub async fn delete(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let mut changes = wanted.changes(live);
    changes.retain(|change| IMMUTABLE.contains(&change.attribute()));
    changes.extend(wanted.implied_change(live));
    Ok(removal(context, wanted, live).await?.losing(changes.iter().map(contradiction)))
}

async fn removal(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let plan = Plan::new(Write { remove: Some(live.clone()), put: None }, NO_LOSS);
    if wanted.declared.deregister_on_destroy == Some(false) {
        return Err(Error::refused("refusing to deregister it, as deregister_on_destroy is false")
            .hint(
                "Remove that attribute. To leave the volume as it is, remove the whole resource",
            ));
    }
    if wanted.workflow == Workflow::Register {
        return Ok(plan.losing(live.claims().map(Loss::in_use)));
    }
    let losses = guards::check_destruction(context, live).await?;
    // Nomad doesn't record whether a volume was created or only registered, so every removal warns.
    let destruction = format!("storage {} and its data", live.external_id);
    context.warnings.add(format!(
        "removing CSI volume '{}' destroys {destruction}, even if it was only registered. \
         nomad_csi_volume_registration removes a volume and keeps its storage",
        live.id
    ));
    Ok(Plan { steps: vec![format!("destroy {destruction}")], ..plan }.losing(losses))
}
