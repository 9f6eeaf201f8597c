//! Who is locked out when a user goes, gets another key, or loses caps.

use super::Wanted;
use super::caps::{self, Caps};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::monitors::Monitors;
use crate::backends::ceph::names::Place;
use crate::backends::ceph::{live, pool, volumes};
use crate::model::{Error, ErrorKind, Inquiry, Loss, Result, Secret, Usages, unless};
use crate::support::rbd::{self, Image, Mount, MountKey};

/// A clone's parent may be a clone too. The kernel maps no deeper chain than this.
const MOST_PARENTS: usize = 16;
const CAPS_HINT: &str = "Give it 'profile rbd' for mon, and for osd on that volume's pools";

/// What the cluster loses by a change that can lock a user out. For the user that Tautline signs in as, it is
/// refused, because no later run could undo it.
pub fn to_cluster(
    context: &Context<'_>,
    wanted: &Wanted,
    old: &Caps,
    action: &str,
) -> Result<Option<Loss>> {
    let Wanted { name, entity, .. } = wanted;
    if context.client.config.entity == *entity {
        let problem = format!("refusing to {action} {entity}, as Tautline signs in as that user");
        let hint = "Manage it through a target that signs in as another";
        return Err(Error::refused(problem).hint(hint));
    }
    if name == "admin" {
        return Ok(Some(Loss::in_use("it is the cluster's administrator")));
    }
    let has_own_name =
        ["bootstrap-", "rgw.", "nfs.", "iscsi.", "nvmeof."].iter().any(|it| name.starts_with(it));
    let is_own = has_own_name || old.get("mon").is_some_and(|mon| caps::are_cephs_own(mon));
    Ok(is_own.then(|| Loss::in_use("Ceph's own daemons or tools sign in as it")))
}

/// The volumes that name a user with the caps `old`. One that doesn't show its user counts if it could be this one.
async fn volumes_of(
    context: &Context<'_>,
    Wanted { name, .. }: &Wanted,
    old: &Caps,
) -> Result<Usages> {
    let inquiry = Inquiry { subject: Some(&rbd::user_key(name)), is_for_destruction: true };
    let osd = old.get("osd").map_or("", String::as_str);
    let may_be_its = |Mount { user, image, .. }: &Mount| match user {
        Some(user) => user == name,
        None => caps::may_reach(osd, image.pool.as_deref()),
    };
    volumes::find(context, inquiry, may_be_its).await
}

/// The clients that are signed in as a user, such as a node that has an image open.
async fn sessions(context: &Context<'_>, wanted: &Wanted) -> Result<Vec<Loss>> {
    match Monitors::of(context).await?.sessions(context.client, &wanted.entity).await {
        Ok(all) => {
            Ok(all.iter().map(|it| Loss::in_use("it is signed in from the host").of(it)).collect())
        }
        Err(error) => {
            Ok(vec![Loss::unseen(format!("a client may be signed in as it: {}", error.message))])
        }
    }
}

pub async fn by_removal(context: &Context<'_>, wanted: &Wanted, old: &Caps) -> Result<Vec<Loss>> {
    let usages = volumes_of(context, wanted, old).await?;
    // A session may be a volume's, and then shows again if it outlasts that.
    let volumes = || usages.items.iter().flat_map(|usage| usage.keys.clone());
    let sessions = sessions(context, wanted).await?.into_iter().map(|it| it.cleared_by(volumes()));
    let named = volumes::naming(&usages).into_iter().zip(&usages.items).map(|(loss, usage)| {
        match volumes::mount(usage).is_some_and(|mount| mount.user.is_some()) {
            true => loss,
            false => Loss { clause: "it may be the hidden user of the volume".into(), ..loss },
        }
    });
    Ok(named.chain(sessions).chain(volumes::unseen_for_good(context, &usages)).collect())
}

/// The volumes that name a missing user, and couldn't mount as the one that is to be made. That destroys nothing, so
/// what can't be seen doesn't count.
pub async fn by_creation(context: &Context<'_>, wanted: &Wanted, caps: &Caps) -> Result<Vec<Loss>> {
    let inquiry =
        Inquiry { subject: Some(&rbd::user_key(&wanted.name)), is_for_destruction: false };
    let usages =
        volumes::find(context, inquiry, |mount| mount.user.as_ref() == Some(&wanted.name)).await?;
    let mut losses = Vec::new();
    for (usage, mount) in usages.items.iter().filter_map(|it| Some((it, volumes::mount(it)?))) {
        // Nothing says that this one is on this Ceph.
        if usage.elsewhere.is_some() && mount.image.monitors.is_empty() {
            continue;
        }
        if matches!(&mount.key, MountKey::Known(key) if Some(key.expose()) != wanted.key.as_ref().map(Secret::expose))
        {
            losses.push(
                Loss::in_use("it wouldn't have the key of the volume")
                    .of(usage)
                    .hint("Declare that key for the user"),
            );
        }
        if !caps.contains_key("mon")
            || !caps::may_reach(
                caps.get("osd").map_or("", String::as_str),
                mount.image.pool.as_deref(),
            )
        {
            losses.push(
                Loss::in_use("its caps wouldn't let in the volume").of(usage).hint(CAPS_HINT),
            );
        }
    }
    Ok(losses)
}

/// The volumes that would be left with another key than `new`, and the clients that have signed in with the old one.
/// Those keep that key, so they can't renew their tickets, and lose the monitors when these run out.
pub async fn by_key(
    context: &Context<'_>,
    wanted: &Wanted,
    old: &Caps,
    new: &Secret,
) -> Result<Vec<Loss>> {
    let usages = volumes_of(context, wanted, old).await?;
    let mut losses = volumes::unseen_for_good(context, &usages);
    let hint =
        "Stop the pods that have its images mapped, which keep the old key and would hang later";
    losses.extend(sessions(context, wanted).await?.into_iter().map(|it| it.hint(hint)));
    for usage in &usages.items {
        match volumes::mount(usage).map(|mount| &mount.key) {
            Some(MountKey::Known(key)) if key.expose() == new.expose() => {}
            Some(MountKey::OfUser) => {}
            Some(MountKey::Deferred) => context.warnings.add(format!(
                "the volume {usage} is taken to get the new key of {}, as its own is Deferred",
                wanted.entity
            )),
            _ => losses
                .push(volumes::loss_of(usage, "its new key would lock out the volume").hint(
                "Declare key_from or the same key for each such volume, or that key in its Secret",
            )),
        }
    }
    Ok(losses)
}

/// The volumes that the narrower caps `new` may no longer let in. Without any, the user's open sessions.
pub async fn by_caps(
    context: &Context<'_>,
    wanted: &Wanted,
    old: &Caps,
    new: &Caps,
) -> Result<Vec<Loss>> {
    let usages = volumes_of(context, wanted, old).await?;
    let mut losses = volumes::unseen(context, &usages);
    if usages.items.is_empty() {
        losses.extend(sessions(context, wanted).await?);
    }
    let text = |caps: &Caps, daemon| caps.get(daemon).cloned().unwrap_or_default();
    let keeps = |daemon| caps::covers(&text(new, daemon), &text(old, daemon));
    let is_admitted = keeps("mon") || caps::admit_to_rbd(&text(new, "mon"));
    for usage in &usages.items {
        let Some(mount) = volumes::mount(usage) else { continue };
        if !is_admitted || !(keeps("osd") || reaches(context, &text(new, "osd"), mount).await?) {
            let loss = volumes::loss_of(usage, "its new caps may lock out the volume");
            losses.push(loss.hint(CAPS_HINT));
        }
    }
    Ok(losses)
}

/// Whether caps for osd surely reach a volume's image, its data pool and its parents.
async fn reaches(context: &Context<'_>, osd: &str, mount: &Mount) -> Result<bool> {
    let Image { pool: Some(pool), namespace: Some(namespace), name, .. } = mount.image.as_opened()
    else {
        return Ok(false);
    };
    if name.is_empty() {
        return Ok(caps::reach(osd, &Place::new(&pool, &namespace), true));
    }
    let mut image = Place::new(&pool, &namespace).image(&name);
    for depth in 0..=MOST_PARENTS {
        let reach =
            |pool: &str| caps::reach(osd, &Place::new(pool, &image.place.namespace), depth == 0);
        if !reach(&image.place.pool) {
            return Ok(false);
        }
        let live = match live::find(context.client, &image).await {
            Err(error) if error.kind == ErrorKind::Denied => return Ok(false),
            // A parent that can't be opened by its name is in the trash, and may have parents of its own.
            found => match found? {
                Some(live) => live,
                None if depth > 0 => return Ok(false),
                // One that is listed all the same is being rolled back, and may have a data pool.
                None => {
                    let is_listed = pool::is_listed(context.client, &image).await;
                    return Ok(unless(ErrorKind::Refused, is_listed)? != Some(true));
                }
            },
        };
        if live.layout.and_then(|it| it.data_pool).is_some_and(|pool: String| !reach(&pool)) {
            return Ok(false);
        }
        let Some(parent) = live.parent else { return Ok(true) };
        image = parent.image;
    }
    Ok(false)
}
