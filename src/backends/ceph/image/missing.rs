//! What to do about an image that is declared and missing. A blank one is the last resort: a node would format
//! it, and nothing would show any more that data is missing.

use super::creation::Creation;
use super::spec::Wanted;
use super::{Write, leftover, moved, trash};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::moves::Move;
use crate::backends::ceph::names::{ImageName, Place};
use crate::backends::ceph::owners::{self, Stray};
use crate::backends::ceph::trashed::{self, Trashed};
use crate::backends::ceph::view;
use crate::backends::ceph::{lock, pool, volumes};
use crate::model::{Error, ErrorKind, Inquiry, Loss, Plan, Result, StandingUser, enumerate};
use crate::support::cache::Age;
use crate::support::rbd::{self, Mount};

pub async fn plan(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Write>> {
    let (client, name) = (context.client, &wanted.name);
    view::check_replicated(context, &name.place)?;
    let is_new_pool = view::is_new_pool(context, &name.place.pool);
    let trashed = if is_new_pool { None } else { trashed::namesakes(client, name).await? };
    let needs_namespace = trashed.is_none();
    let trashed = trashed.unwrap_or_default();
    if let Some(original) = trashed.iter().find(|it| it.is_migrating()) {
        let order =
            Move::away_from(context, name, Age::Now).await?.filter(|it| it.id == original.id);
        return Err(order.as_ref().map_or_else(trash::migrating, moved::moved_away));
    }
    if let Some(plan) = moved::plan_sourceless(context, wanted, !trashed.is_empty()).await? {
        return Ok(plan.map(Write::Move));
    }
    if !trashed.is_empty() {
        // Another run may be in the middle of a replacement.
        lock::await_others(client, name).await;
        if pool::is_listed(client, name).await? {
            return Err(Error::new(ErrorKind::Conflict, "it has appeared meanwhile"));
        }
        if let Some(plan) = leftover::plan_in_place(context, wanted, &trashed).await? {
            return Ok(plan);
        }
    }
    let strays = if is_new_pool { Vec::new() } else { owners::strays(context, name).await? };
    if wanted.restore.is_none()
        && !is_new_pool
        && let Some(order) = Move::chain_from(context, name, Age::Recent).await?.pop()
    {
        return Err(moved::moved_away(&order));
    }
    let renamed = strays.iter().find_map(|stray| stray.renamed_to.as_ref());
    match (wanted.restore, renamed) {
        (None, Some(new)) => {
            let problem =
                format!("refusing to create it blank: the image has been renamed to {new}");
            let hint =
                "Rename it back or declare its new name. For a new image, set restore => false";
            Err(Error::refused(problem).hint(hint))
        }
        (None, None) if !trashed.is_empty() => Err(trash::undecided(&trashed)),
        (Some(true), _) => restore(context, wanted, &trashed, &strays).await,
        (None | Some(false), _) => {
            let mut losses = expected_data(context, wanted).await?;
            losses.extend(data_elsewhere(context, wanted).await?);
            if wanted.size.is_none()
                && wanted.clone_of.is_none()
                && context.ledger.whole().is_some()
            {
                return Err(Error::needed_to_create("capacity"));
            }
            let plan = Creation::plan(context, wanted.clone(), needs_namespace).await?;
            Ok(plan.losing(losses).map(|creation| Write::Create(creation.into())))
        }
    }
}

async fn restore(
    context: &Context<'_>,
    wanted: &Wanted,
    trashed: &[Trashed],
    strays: &[Stray],
) -> Result<Plan<Write>> {
    let Some((latest, earlier)) = trashed.split_first() else {
        let problem = "it is missing, and the trash holds no image of its name to restore";
        let hint = "Look for it under another name or in a backup. For a new, blank image, drop restore => true";
        return Err(Error::refused(problem).hint(hint));
    };
    let later = strays.iter().filter(|stray| !trashed.iter().any(|it| it.id == stray.id));
    let losses = later.map(|Stray { renamed_to, .. }| {
        let fate =
            renamed_to.as_ref().map_or("isn't in the trash".into(), |it| format!("is now {it}"));
        let clause = format!("this would be older data: the image that had its name later {fate}");
        Loss::unseen(clause).hint("Bring that one back by hand")
    });
    let plan = trash::plan_restore(context, wanted, latest, earlier).await?;
    Ok(plan.losing(losses).map(Write::Restore))
}

/// What the volumes lose that expect their data under this name.
async fn expected_data(
    context: &Context<'_>,
    Wanted { name, restore, .. }: &Wanted,
) -> Result<Vec<Loss>> {
    const CLAUSE: &str = "a new image would lack the data of the volume";
    const DOUBT: &str = "a volume may expect data in it";
    let inquiry = Inquiry { subject: Some(&name.key()), is_for_destruction: false };
    let expects_data = |mount: &Mount| mount.has_been_bound && volumes::names(mount, name);
    let usages = volumes::find(context, inquiry, expects_data).await?;
    let bound = Vec::from_iter(usages.items.iter().map(ToString::to_string));
    if let (Some(clause), None) = (enumerate(CLAUSE, bound.iter().map(String::as_str)), restore) {
        return Err(Error::refused(format!("refusing to create it: it is missing, and {clause}")).hint(
            "Bring the image back, if it was moved or has a backup. To start afresh, set both restore => false and force => true",
        ));
    }
    if let (Some(why), None) = (usages.unasked.first(), restore) {
        let Loss { clause, hint, .. } = volumes::doubt(DOUBT, why);
        return Err(Error::refused(format!("refusing to create it: {clause}")).hint(format!(
            "{}. If it is new, set both restore => false and force => true",
            hint.unwrap_or_default()
        )));
    }
    for gap in &usages.gaps {
        context.warnings.add(format!("an inline volume may expect data in a new image, and {gap}"));
    }
    let doubts = usages.unasked.iter().map(|why| volumes::doubt(DOUBT, why));
    Ok(bound
        .iter()
        .map(|it| Loss::in_use(CLAUSE).of(it).hint("Bring the image back"))
        .chain(doubts)
        .collect())
}

/// What the volumes lose that the run points to this name, while their data is in another image.
async fn data_elsewhere(context: &Context<'_>, wanted: &Wanted) -> Result<Vec<Loss>> {
    const CLAUSE: &str = "a new image would lack the data of the volume";
    let Wanted { name, restore, clone_of, .. } = wanted;
    let alias = rbd::image_alias(&name.place.pool, &name.name);
    let volumes = match context.ledger.standing_users(&alias).await {
        // Whoever starts afresh has been told of the target that can't be asked.
        Err(_) if *restore == Some(false) => return Ok(Vec::new()),
        volumes => volumes?,
    };
    let mut losses = Vec::new();
    for volume in volumes {
        let Some(old) = former_image(&volume, name) else { continue };
        // Either shows that a second image is meant, and no new name for the first.
        let is_parent = clone_of.as_ref().is_some_and(|parent| *parent.image() == old);
        if is_parent || context.ledger.declared(&old.key()).is_some() {
            continue;
        }
        let volume = format!("'{}', which is in {old}", volume.name);
        let hint = format!(
            "Declare that image again. To move it here with its data, set moved_from => '{old}'"
        );
        if restore.is_none() {
            return Err(Error::refused(format!("refusing to create it: {CLAUSE} {volume}")).hint(
                format!("{hint}. To start afresh, without the data, set restore => false, replace => true and force => true"),
            ));
        }
        losses.push(Loss::in_use(CLAUSE).of(volume).hint(hint));
    }
    Ok(losses)
}

/// The image that a volume has now, if that isn't `new`. A volume's declaration has no RADOS namespace, so only within
/// one defined type does another namespace show a move.
fn former_image(volume: &StandingUser, new: &ImageName) -> Option<ImageName> {
    let alias = rbd::image_alias(&new.place.pool, &new.name);
    let former = volume.former_needs.iter().find(|key| key.kind == alias.kind);
    let now = former.or(volume.is_sibling.then_some(&alias))?;
    let namespace = volume.attributes.get("rados_namespace").and_then(|it| it.as_str());
    let old = Place::new(now.namespace()?, namespace.unwrap_or_default()).image(&now.name);
    Some(old).filter(|old| old != new)
}
