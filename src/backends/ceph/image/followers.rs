//! Whether an image's volumes and clones are ready for its move, and would find it afterwards.

use itertools::Itertools;

use super::trash::STOP_HINT;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::{self, Image};
use crate::backends::ceph::moves::Move;
use crate::backends::ceph::names::{ImageName, Place, SnapshotName};
use crate::backends::ceph::user::{self, User};
use crate::backends::ceph::view::Child;
use crate::backends::ceph::{volumes, watchers};
use crate::model::{Error, Inquiry, Loss, Result, Usage, Usages, enumerate, unless_denied};
use crate::support::rbd::following::Prospect;
use crate::support::rbd::{self, Mount};

/// What the volumes would lose. One that is in use, or can't follow, refuses the move. `places` are those that the image
/// then has objects in.
pub async fn losses(
    context: &Context<'_>,
    order: &Move,
    old: &Image,
    places: &[Place],
) -> Result<Vec<Loss>> {
    let Move { from, to, .. } = order;
    let usages = idle_volumes(context, from).await?;
    let mut losses = volumes::unseen(context, &usages);
    for (usage, mount) in mounts(&usages) {
        match &mount.profile.prospect {
            Prospect::Declared(new) if volumes::keeps_up(mount, new, [from, to]) => {
                check_caps(context, old, places, usage, new).await?;
            }
            Prospect::Stuck(error) => {
                return Err(error.clone().during(format!("the volume {usage} couldn't follow")));
            }
            _ => losses.push(
                volumes::loss_of(usage, "the move would leave behind the volume")
                    .hint("Give each such volume the new pool and image in the same run, and for another RADOS namespace its cluster_id"),
            ),
        }
    }
    // A volume that has never followed this image away from the name gets its own data back.
    if old.metadata(context.client).await?.record.moved_from.as_ref() != Some(to) {
        let inquiry = Inquiry { subject: Some(&to.key()), is_for_destruction: true };
        // Any other could mount the blank copy that a dead `prepare` leaves.
        let is_exposed = |it: &Mount| it.has_been_bound || !order.is_rename();
        let names_it =
            |it: &Mount| is_exposed(it) && volumes::names(it, to) && !volumes::names(it, from);
        let usages = volumes::find(context, inquiry, names_it).await?;
        losses.extend(mounts(&usages).map(|(usage, mount)| {
            match mount.has_been_bound {
                true => {
                    Loss::foreign(format!("{from} would take the place of the data of the volume"))
                        .of(usage)
                        .hint("Bring that volume's image back, or choose another name")
                }
                false => volumes::loss_of(
                    usage,
                    &format!("{to} is blank at first, and is already named by the volume"),
                )
                .hint("Remove that volume until the image has moved"),
            }
        }));
    }
    Ok(losses)
}

/// The volumes of an image, which no workload may have. A node that maps an image read-only is no watcher of it.
async fn idle_volumes(context: &Context<'_>, image: &ImageName) -> Result<Usages> {
    let inquiry = Inquiry { subject: Some(&rbd::move_key(&image.name)), is_for_destruction: true };
    let usages = volumes::find(context, inquiry, |mount| volumes::names(mount, image)).await?;
    for (usage, Mount { profile, .. }) in mounts(&usages) {
        let clause = enumerate(
            &format!("the volume {usage} is used by the pod"),
            profile.workloads.iter().map(String::as_str),
        );
        if let Some(clause) =
            clause.or(profile.is_mounted.then(|| format!("the volume {usage} is mounted")))
        {
            return Err(Error::refused(clause).hint(STOP_HINT));
        }
    }
    Ok(usages)
}

fn mounts(usages: &Usages) -> impl Iterator<Item = (&Usage, &Mount)> {
    usages.items.iter().filter_map(|it| Some((it, volumes::mount(it)?)))
}

/// Refuses while a clone of the image is in use, at any depth: its client would go on reading from the original, which a
/// migration deletes. Returns the doubts.
pub async fn check_clones(
    context: &Context<'_>,
    image: &ImageName,
    places: &[Place],
) -> Result<Vec<Loss>> {
    let call = Call::rbd("children").flag("all").flag("descendants").operand(image);
    let mut doubts = Vec::new();
    for Child { name, id, .. } in context.client.fetch::<Vec<Child>>(call).await? {
        let check = async {
            if let Some(clause) = watchers::clause(context.client, &name, &id).await? {
                return Err(Error::refused(clause).hint(STOP_HINT));
            }
            let usages = idle_volumes(context, &name).await?;
            for (usage, mount) in mounts(&usages) {
                // Nothing orders the user before this move, and its change may yet be refused.
                let Some(name) = &mount.user else { continue };
                let live = unless_denied(user::view::live(context, name, !context.noop).await)?;
                let may_read = |it: &User| places.iter().all(|place| it.may_read(place));
                if !live.flatten().iter().chain(&final_user(context, mount).await?).all(may_read) {
                    return Err(Error::refused(format!(
                        "the volume {usage} couldn't read its parent in {}",
                        places.iter().join(" and ")
                    ))
                    .hint("Give its user osd 'profile rbd-read-only' there too, before the move"));
                }
            }
            Ok(volumes::unseen(context, &usages))
        };
        doubts.extend(check.await.map_err(|error| error.during(format!("its clone {name}")))?);
    }
    Ok(doubts)
}

/// `None` if it isn't known, or the target may not read users.
async fn final_user(context: &Context<'_>, mount: &Mount) -> Result<Option<User>> {
    let Some(name) = &mount.user else { return Ok(None) };
    Ok(unless_denied(user::view::with_final_caps(context, name).await)?.flatten())
}

/// An image that is yet to be moved can't be opened as the volume's user.
async fn check_caps(
    context: &Context<'_>,
    old: &Image,
    places: &[Place],
    usage: &Usage,
    new: &Mount,
) -> Result<()> {
    let Some(user) = final_user(context, new).await? else { return Ok(()) };
    let refusal = |action: String, profile: &str| {
        Error::refused(format!("the caps of its user wouldn't let the volume {usage} {action}"))
            .hint(format!("Give it osd 'profile {profile}' there too"))
    };
    if let Some(place) = places.iter().find(|place| !user.may_write(place)) {
        return Err(refusal(format!("write in {place}"), "rbd"));
    }
    let mut parent = old.parent.clone();
    while let Some(SnapshotName { image, .. }) = parent {
        if !user.may_read(&image.place) {
            return Err(refusal(format!("read its parent {image}"), "rbd-read-only"));
        }
        parent = live::find(context.client, &image).await?.and_then(|it| it.parent);
    }
    Ok(())
}
