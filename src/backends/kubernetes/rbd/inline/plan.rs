//! Works out the patch that gives a workload its declared volume and mount.

use std::sync::Arc;

use serde_json::json;

use super::{Address, Inline, Write};
use crate::backends::kubernetes::api::Context;
use crate::backends::kubernetes::rbd::access;
use crate::backends::kubernetes::rbd::backing::Backing;
use crate::backends::kubernetes::rbd::source::Source;
use crate::backends::kubernetes::rbd::spec::Spec;
use crate::backends::kubernetes::rbd::usage::ImageRequirements;
use crate::backends::kubernetes::rbd::volume_index::{Reservations, Use, VolumeIndex};
use crate::backends::kubernetes::rbd::workload::{Mount, Workload};
use crate::model::{
    Change, Changes, Error, Loss, NO_LOSS, Plan, Projection, Result, Transition, Verdict,
};

pub async fn plan(
    context: &Context<'_>,
    address: &Address,
    spec: &Spec,
    transition: Transition<'_, Inline>,
) -> Result<Verdict<Write>> {
    let (title, mut reservations) = (address.to_string(), Reservations::default());
    let (others, mut changes) = (VolumeIndex::beside(context, &title), Changes::default());
    let (mut projection, mut losses) = (None, Vec::new());
    let edited = match transition {
        Transition::Create => {
            let source = Source::declared(spec)?;
            let Some(object) = address.workload(context).await? else {
                return Err(Error::refused(format!("{} doesn't exist", address.workload_key()))
                    .hint("Create the workload first"));
            };
            let workload = Workload::parse(address.kind, &object)?;
            let new = Inline { address: address.clone(), workload, source };
            demand(&new.source).check_live(context).await?;
            new.source.check_filesystem()?;
            if !new.source.read_only {
                others
                    .claim_image(&Use::inline(address, new.source.image()), &mut reservations)
                    .await?;
            }
            losses.extend(access::prove_inline(context, None, &new).await?);
            edit(&new, spec, &mut Changes::default())?
        }
        Transition::Update(live) | Transition::Replace(live) => {
            live.source.compare(spec, &mut changes);
            let source = live.source.with(spec);
            match changes.first_of(&["image", "pool"]) {
                Some(_) => demand(&source).check_live(context).await?,
                None => demand(&source).check_declared(context)?,
            }
            if changes.first_of(&["fs_type"]).is_some() {
                source.check_filesystem()?;
            }
            let wrote_it = !live.source.read_only && live.source.image().matches(&source.image());
            if !source.read_only && !wrote_it {
                others
                    .claim_image(&Use::inline(address, source.image()), &mut reservations)
                    .await?;
            }
            if !live.source.mounts_like(&source) {
                let new = Inline { source: source.clone(), ..live.clone() };
                losses.extend(access::prove_inline(context, Some(live), &new).await?);
            }
            projection = Some(Arc::new(source) as Projection);
            let mut edited = edit(live, spec, &mut changes)?;
            if !changes.0.is_empty() {
                losses.extend(live.ownership().overruled(context.owner()));
            }
            changes.0.extend(hold(live, context.owner(), &mut edited));
            if changes.0.is_empty() {
                return Ok(Verdict::InSync);
            }
            edited
        }
        Transition::Delete(live) => {
            let mut workload = live.workload.clone();
            for mount in [live.uses("volumeMounts"), live.uses("volumeDevices")].concat() {
                if !is_declared(spec, &mount) && !live.has_added(&mount) {
                    let Mount { container, path } = &mount;
                    losses.push(Loss::in_use(format!("container '{container}' uses it at {path}")));
                }
                workload.unmount(&mount);
            }
            workload.set_volume(&address.volume, None);
            workload
        }
    };
    if let Some(reason) = address.kind.rules.fixed_volumes {
        let hint = format!("Recreate the {} with the volumes it should have", address.kind.name());
        return Err(Error::refused(reason).hint(hint));
    }
    if let Some(controller) = edited.controller() {
        return Err(Error::refused(format!("{controller} controls this workload"))
            .hint("Declare the volume on that one"));
    }
    let plan = Plan::new(write(context, address, edited), losses);
    Ok(reservations.added_to(Plan { changes: changes.0, projection, ..plan }).into())
}

/// Gives up this catalog's hold, and leaves the volume to its other holders.
pub fn release(context: &Context<'_>, live: &Inline) -> Plan<Write> {
    let mut edited = live.workload.clone();
    edited.drop_manager(&live.address.manager(context.owner()));
    let changes = vec![Change::new("owner", context.owner(), ())];
    Plan { changes, ..Plan::new(write(context, &live.address, edited), NO_LOSS) }
}

/// Has a catalog join the holders of a volume that Tautline added, so that another's purge leaves it.
fn hold(live: &Inline, owner: Option<&str>, edited: &mut Workload) -> Option<Change> {
    let (holders, address) = (live.ownership().holders, &live.address);
    let first = holders.first().filter(|_| !live.is_added_by(owner))?.owner.as_deref();
    edited.share_fields(&address.manager(first), &address.manager(owner));
    // A sole holder without an owner is probably this same catalog, from before it had one.
    if first.is_none() && holders.len() == 1 {
        edited.drop_manager(&address.manager(None));
        return Some(Change::new("owner", (), owner));
    }
    Some(Change::new("holders", holders.len(), holders.len() + 1))
}

fn write(context: &Context<'_>, address: &Address, edited: Workload) -> Write {
    let request = edited.object.patch(edited.patch()).by(address.manager(context.owner()));
    Write { old: edited.object, request }
}

fn is_declared(spec: &Spec, Mount { container, path }: &Mount) -> bool {
    spec.mount_path.as_ref() == Some(path) && spec.container.iter().all(|name| name == container)
}

fn demand(source: &Source) -> ImageRequirements {
    ImageRequirements::new(&Backing { source: source.clone(), csi: None }, None)
}

/// The workload with the declared source and mount.
fn edit(live: &Inline, spec: &Spec, changes: &mut Changes) -> Result<Workload> {
    let mut workload = live.workload.clone();
    workload.set_volume(&live.address.volume, Some(json!(live.source.with(spec))));
    let Some(path) = &spec.mount_path else { return Ok(workload) };

    let mounts = live.uses("volumeMounts");
    if mounts.iter().any(|mount| is_declared(spec, mount)) {
        return Ok(workload);
    }
    let containers = workload.main_containers();
    let unclear = |problem: &str| {
        Error::at("container", format!("{problem}; the workload has {}", containers.join(", ")))
    };
    let only = containers.first().filter(|_| containers.len() == 1);
    let named = spec.container.as_ref().or(mounts.first().map(|mount| &mount.container));
    let container = named.or(only).ok_or_else(|| unclear("is needed"))?;
    let wanted = Mount { container: container.clone(), path: path.clone() };
    if let Some((other, _)) = workload.uses("volumeMounts").find(|(_, mount)| *mount == wanted) {
        let problem = format!("container '{container}' already has the volume '{other}' at {path}");
        return Err(Error::refused(problem));
    }

    let (here, elsewhere): (Vec<&Mount>, Vec<&Mount>) =
        mounts.iter().partition(|mount| mount.container == wanted.container);
    let ours = |mount: &&Mount| live.has_added(mount);
    let moved = here.iter().copied().find(|mount| here.len() == 1 || ours(mount));
    if !workload.mount(&live.address.volume, &wanted, moved) {
        return Err(unclear(&format!("there is no '{container}'")));
    }
    let left: Vec<&Mount> = elsewhere.into_iter().filter(ours).collect();
    left.iter().for_each(|mount| workload.unmount(mount));
    let before = moved.or(left.first().copied());
    changes.compare("container", before.map(|mount| &mount.container), spec.container.as_ref());
    if before.is_none_or(|mount| mount.path != *path) {
        changes.0.push(Change::new("mount_path", before.map(|mount| &mount.path), path));
    }
    Ok(workload)
}
