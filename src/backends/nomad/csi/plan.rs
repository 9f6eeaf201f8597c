//! Plans each transition of a CSI volume.

use super::journal::{self, Journal};
use super::live::{self, Live};
use super::volume::Volume;
use super::wanted::Wanted;
use super::write::{Action, Write};
use super::{capacity, ceph, following, guards, mountable, write_only};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::record::Read;
use crate::backends::nomad::wire::Map;
use crate::backends::nomad::workflow::{Kind, Workflow, contradiction};
use crate::backends::nomad::{jobs, namespace};
use crate::model::{Change, Error, Lease, Loss, NO_LOSS, Plan, Result, Verdict};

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
    let namespace = wanted.namespace(context.client);
    let record = live::record(context, namespace, &wanted.id, None, Read::Fresh).await?;
    let journal = record.journal::<Journal>()?.filter(|it| it.workflow == wanted.workflow);
    let new = match &journal {
        Some(Journal { old, had_secrets, .. }) => {
            write_only::erasure(wanted, old, Some(*had_secrets))?;
            wanted.successor(old)?
        }
        None => wanted.build(Volume {
            id: wanted.id.clone(),
            name: wanted.implied_name.as_ref().unwrap_or(&wanted.id).clone(),
            namespace: namespace.into(),
            ..Volume::default()
        })?,
    };
    let missing = [
        ("plugin_id", new.plugin_id.is_empty()),
        ("capabilities", new.requested_capabilities.is_empty()),
        ("external_id", wanted.workflow == Workflow::Register && new.external_id.is_empty()),
    ];
    if let Some((attribute, _)) = missing.into_iter().find(|(_, missing)| *missing) {
        return Err(Error::needed_to_create(attribute));
    }
    namespace::require(context.client, namespace).await?;
    let leases = check_new(context, wanted, None, &new).await?;
    let steps = Vec::from_iter(journal.map(|_| "finish the interrupted replacement".into()));
    let mut losses = match record.has_vanished() && wanted.workflow == Workflow::Create {
        true => jobs::misled(context, Kind::Csi, namespace, &new.id, jobs::VANISHED).await?,
        false => Vec::new(),
    };
    losses.extend(mountable::prove(context, wanted, &new).await?);
    Ok(Plan { leases, steps, ..Plan::new(Write { record, action: Action::Create(new) }, losses) })
}

async fn check_new(
    context: &Context<'_>,
    wanted: &Wanted,
    old: Option<&Volume>,
    new: &Volume,
) -> Result<Vec<Lease>> {
    let lease = mountable::check(context, old, new).await?;
    if wanted.workflow == Workflow::Create {
        return Ok(vec![guards::name_lease(context, new).await?]);
    }
    if ceph::is_static(&new.context) {
        capacity::check_image(context, wanted.range, new).await?;
        if wanted.ceph_user().is_none() {
            let id = &new.id;
            context.warnings.add(format!(
                "CSI volume '{id}' won't mount without userID and userKey in secrets"
            ));
        }
    }
    Ok(Vec::from_iter(lease))
}

pub async fn update(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Verdict<Write>> {
    let Live { volume, record, .. } = live;
    // The name may be just the title, and retitling a resource must never replace its disk.
    if let Some(change) = wanted.implied_change(volume) {
        let hint = "Beside volume_id, the name or title is the display name. Declare display_name";
        return Err(Error::refused(format!("can't change {change} in place")).hint(hint));
    }
    let (facts, mut notes) = record.declared(context);
    if let Some(journal) = record.journal::<Journal>()? {
        notes.retain(|note| !note.resumes);
        notes.push(journal.resumption(volume));
    } else {
        notes.iter_mut().for_each(|note| note.resumes = false);
    }
    let mut changes = wanted.changes(volume);
    let differing = write_only::changes(context, wanted, live).await;
    if changes.iter().any(|change| IMMUTABLE.contains(&change.attribute())) {
        if let Ok(new) = wanted.successor(volume) {
            mark_following(context, volume, &new, &mut changes).await?;
        }
        let bounds = capacity::changes(wanted.range, volume);
        return Ok(Verdict::NeedsReplacement([changes, bounds, differing, notes].concat()));
    }
    let range = capacity::in_update(context, wanted.range, volume).await?;
    changes.extend(capacity::changes(range, volume));
    let remounts = changes.iter().chain(&differing).any(|it| it.attribute() == "mount_options");
    changes.extend(if context.refresh { write_only::pushes(wanted) } else { differing });
    let write = |new| Write::on(live, Action::Update { old: volume.clone(), new, facts });
    if changes.is_empty() {
        return Ok(Plan::new(write(None), NO_LOSS).changing(notes));
    }

    range.refuse_shrinking(volume.range(), volume.capacity)?;
    if wanted.spec.context.as_ref().is_some_and(Map::is_empty) && !volume.context.is_empty() {
        return Err(Error::refused("context: Nomad can't empty it")
            .hint("Declare the live value, or remove the registration and declare it anew"));
    }
    if let Some(claims) = volume.claims().filter(|_| remounts) {
        return Err(Error::refused(format!("mount_options can't change while {claims}"))
            .hint("Stop that job first"));
    }
    let new = wanted.update(range, volume.clone())?;
    let leases = Vec::from_iter(mountable::check(context, Some(volume), &new).await?);
    let mut losses = Vec::from_iter(erasure(context, wanted, live).await?);
    if changes.iter().any(|it| ["secrets", "context", "capabilities"].contains(&it.attribute())) {
        losses.extend(mountable::prove(context, wanted, &new).await?);
    }
    if following::follows(context, volume, &new).await? {
        losses.extend(volume.claims().map(Loss::in_use));
    } else if let Some(image) = ceph::abandoned(volume, &new) {
        let how = format!("its data would stay behind in the image {image}");
        losses.extend(volume.claims().map(|claims| Loss::in_use(format!("{how}, and {claims}"))));
        losses.extend(jobs::misled(context, Kind::Csi, &volume.namespace, &volume.id, &how).await?);
    }
    losses.extend(record.overruled(context));
    Ok(Plan { leases, ..Plan::new(write(Some(new)), losses) }.changing([changes, notes].concat()))
}

async fn mark_following(
    context: &Context<'_>,
    old: &Volume,
    new: &Volume,
    changes: &mut [Change],
) -> Result<()> {
    if following::follows(context, old, new).await? {
        changes.iter_mut().for_each(|it| it.is_implied = it.attribute() == "external_id");
    }
    Ok(())
}

pub async fn replace(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Plan<Write>> {
    let (old, new) = (&live.volume, wanted.successor(&live.volume)?);
    let mut losses = removal(context, wanted, live, Some(&new)).await?;
    losses.extend(erasure(context, wanted, live).await?);
    if new.clone_id == old.external_id && !new.clone_id.is_empty() {
        let problem = "clone_id: the replacement would destroy its own source";
        return Err(Error::refused(problem).hint("Declare the clone under another ID"));
    }
    let leases = check_new(context, wanted, Some(old), &new).await?;
    losses.extend(mountable::prove(context, wanted, &new).await?);
    let steps = match wanted.workflow {
        Workflow::Register => {
            ["try the new registration under another ID", "deregister it", "register it anew"]
        }
        Workflow::Create => {
            ["try the new volume under another name", &destruction(old), "create it anew"]
        }
    };
    let steps = steps.map(String::from).into();
    let journal = Journal {
        workflow: wanted.workflow,
        old: old.clone(),
        had_secrets: write_only::has_secrets(context, live).await == Some(true),
        trial: journal::trial(old, &new).id,
    };
    Ok(Plan {
        leases,
        steps,
        ..Plan::new(Write::on(live, Action::Replace { journal, new }), losses)
    })
}

pub async fn delete(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Plan<Write>> {
    let old = &live.volume;
    if live.is_remnant {
        let steps = vec!["clear away the interrupted replacement".into()];
        return Ok(Plan { steps, ..Plan::new(Write::on(live, Action::Remove(None)), NO_LOSS) });
    }
    let mut changes = wanted.changes(old);
    changes.retain(|change| IMMUTABLE.contains(&change.attribute()));
    changes.extend(wanted.implied_change(old));
    let losses = removal(context, wanted, live, None).await?;
    let steps = Vec::from_iter((wanted.workflow == Workflow::Create).then(|| destruction(old)));
    let plan = Plan::new(Write::on(live, Action::Remove(Some(old.clone()))), losses);
    Ok(Plan { steps, ..plan }.losing(changes.iter().map(contradiction)))
}

/// Gives up this catalog's hold, and leaves the volume as it is.
pub fn release(context: &Context<'_>, live: &Live) -> Plan<Write> {
    let (facts, changes) = live.record.released(context);
    let action = Action::Update { old: live.volume.clone(), new: None, facts };
    Plan { changes, ..Plan::new(Write::on(live, action), NO_LOSS) }
}

fn destruction(volume: &Volume) -> String {
    format!("destroy storage {} and its data", volume.external_id)
}

/// What is lost when a volume goes, or makes way for a `successor`.
async fn removal(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Live,
    successor: Option<&Volume>,
) -> Result<Vec<Loss>> {
    if wanted.spec.deregister_on_destroy == Some(false) {
        let problem = "refusing to deregister it, as deregister_on_destroy is false";
        let hint = "Remove that attribute. To leave the volume as it is, remove the whole resource";
        return Err(Error::refused(problem).hint(hint));
    }
    if wanted.workflow == Workflow::Create {
        return guards::destruction(context, live).await;
    }
    let old = &live.volume;
    let mut losses = Vec::from_iter(old.claims().map(Loss::in_use));
    let storage = |it: &Volume| (it.plugin_id.clone(), it.external_id.clone());
    let keeps_data = match successor {
        Some(new) => storage(new) == storage(old) || following::follows(context, old, new).await?,
        None => false,
    };
    if !keeps_data {
        losses.extend(guards::named_by_jobs(context, Workflow::Register, old).await?);
    }
    Ok(losses)
}

async fn erasure(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Option<Loss>> {
    // Telling takes a slow hash.
    let has_secrets = match wanted.spec.secrets {
        None => write_only::has_secrets(context, live).await,
        Some(_) => None,
    };
    write_only::erasure(wanted, &live.volume, has_secrets)
}
