//! Plans each transition of a CSI volume, and checks what must be true before it.

use std::collections::BTreeSet;

use super::volume::{self, Stub, Volume};
use super::wanted::Wanted;
use super::write::Write;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::namespace;
use crate::backends::nomad::wire::Map;
use crate::backends::nomad::workflow::{DESTRUCTION, Workflow, contradiction};
use crate::model::{Effect, Error, Lease, Loss, NO_LOSS, Plan, Result, Verdict};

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
        Workflow::Create => vec![name_lease(context, &new).await?],
        Workflow::Register => Vec::new(),
    };
    Ok(Plan { leases, ..Plan::new(Write::put(new), NO_LOSS) })
}

pub fn update(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Verdict<Write>> {
    // The name may be just the title, and retitling a resource must never replace its disk.
    if let Some(change) = wanted.implied_change(live) {
        let hint = "Beside volume_id, the name or title is the display name. Declare display_name";
        return Err(Error::refused(format!("can't change {change} in place")).hint(hint));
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
    if wanted.spec.context.as_ref().is_some_and(Map::is_empty) && !live.context.is_empty() {
        return Err(Error::refused("context: Nomad can't empty it")
            .hint("Declare the live value, or remove the registration and declare it anew"));
    }
    if let Some(claims) = live.claims()
        && updated.mount_options.fs_type != live.mount_options.fs_type
    {
        return Err(Error::refused(format!("mount_options can't change while {claims}"))
            .hint("Stop that job first"));
    }
    let steps = Vec::from_iter(check_erasure(context, wanted, live)?);
    Ok(Plan { steps, ..Plan::new(Write::put(updated), NO_LOSS) }.changing(changes))
}

pub async fn replace(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let mut plan = removal(context, wanted, live).await?;
    let erasure = check_erasure(context, wanted, live)?;
    let mut new = wanted.build(live.clone())?;
    match wanted.workflow {
        Workflow::Register => plan.steps = vec!["deregister it".into(), "register it anew".into()],
        Workflow::Create => {
            if new.clone_id == live.external_id && !new.clone_id.is_empty() {
                let problem = "clone_id: the replacement would destroy its own source";
                return Err(Error::refused(problem).hint("Declare the clone under another ID"));
            }
            // The plugin assigns these when it creates the new storage.
            (new.external_id, new.context) = Default::default();
            plan.leases.push(name_lease(context, &new).await?);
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
    if wanted.spec.deregister_on_destroy == Some(false) {
        let problem = "refusing to deregister it, as deregister_on_destroy is false";
        let hint = "Remove that attribute. To leave the volume as it is, remove the whole resource";
        return Err(Error::refused(problem).hint(hint));
    }
    if wanted.workflow == Workflow::Register {
        return Ok(plan.losing(live.claims().map(Loss::in_use)));
    }
    let losses = check_destruction(context, live).await?;
    // Nomad doesn't record whether a volume was created or only registered, so every removal warns.
    let destruction = format!("storage {} and its data", live.external_id);
    context.warnings.add(format!(
        "removing CSI volume '{}' destroys {destruction}, even if it was only registered. \
         nomad_csi_volume_registration removes a volume and keeps its storage",
        live.id
    ));
    Ok(Plan { steps: vec![format!("destroy {destruction}")], ..plan }.losing(losses))
}

/// Reserves a new volume's display name. The storage system identifies disks by that name, so a second
/// volume with the same name would get the first one's disk.
async fn name_lease(context: &Context<'_>, new: &Volume) -> Result<Lease> {
    let holder = |volume: &str| format!("display_name: volume {volume}");
    let lease = Lease {
        key: volume::name_key(&new.name),
        facets: vec![BTreeSet::from([new.plugin_id.clone()])],
        holder: holder(&format!("{}/{}", new.namespace, new.id)),
        conflict: format!("is also called '{}', so the two would share one disk", new.name),
        hint: "Declare another display_name",
    };
    let others = others(context, new, ("Name", &new.name)).await?;
    match others.iter().find(|other| other.name == new.name) {
        Some(namesake) => Err(lease.refusal(&holder(&namesake.to_string()))),
        None => Ok(lease),
    }
}

/// What is lost with a volume's storage. A claimed volume is refused even with `force`: Nomad
/// would destroy the storage first, and then refuse to remove the volume.
async fn check_destruction(context: &Context<'_>, live: &Volume) -> Result<Vec<Loss>> {
    if let Some(claims) = live.claims() {
        let hint = "Stop that job first, or release a stale claim with `nomad volume detach`. \
                    force can't help: Nomad would destroy the storage and keep the volume";
        return Err(Error::refused(format!("refusing to destroy it: {claims}")).hint(hint));
    }
    let others = others(context, live, ("ExternalID", &live.external_id)).await?;
    let shared = others.iter().filter(|other| other.external_id == live.external_id).map(|other| {
        let key = volume::key(Some(&other.namespace), &other.id);
        Loss::in_use(format!("volume {other} has the same storage")).cleared_by([key])
    });
    Ok(shared.chain([Loss::own_data(DESTRUCTION)]).collect())
}

/// The same plugin's other volumes, in any namespace. `likely` is a field and a value to filter
/// by, but callers must still check each item.
async fn others(context: &Context<'_>, own: &Volume, likely: (&str, &str)) -> Result<Vec<Stub>> {
    let mut stubs = volume::stubs(context.client, namespace::ALL, Some(likely)).await?;
    stubs.retain(|stub| {
        let step = context.ledger.simulated(&volume::key(Some(&stub.namespace), &stub.id));
        !matches!(step, Some(Effect::Removed))
            && stub.plugin_id == own.plugin_id
            && (&stub.namespace, &stub.id) != (&own.namespace, &own.id)
    });
    Ok(stubs)
}

/// A write erases the mount flags and secrets that it omits. Nomad shows whether a volume has flags, so
/// losing them is refused. It doesn't show whether there are secrets, so that only gets a warning, and
/// the step that is returned.
fn check_erasure(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Option<String>> {
    if !live.mount_options.hidden_flags.is_empty() && wanted.mount_flags().is_none() {
        let problem = "this change would erase its mount flags, which Nomad doesn't show";
        let hint = "Declare them as mount_flags in mount_options, or [] to drop them";
        return Err(Error::refused(problem).hint(hint));
    }
    if wanted.spec.secrets.is_some() {
        return Ok(None);
    }
    context.warnings.add(format!(
        "changing CSI volume '{}' erases any secrets that it has. Declare them, or secrets => {{}}",
        live.id
    ));
    Ok(Some("erase any secrets that it has, as none are declared".into()))
}
