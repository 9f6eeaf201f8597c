//! Tells a volume that is about to be written whether this cluster would let it at its image.

use super::client::Context;
use super::config::Source;
use super::metadata::Record;
use super::monitors::{Monitors, Serves};
use super::moves::Move;
use super::names::{self, ImageName, Place};
use super::sign_in::{self, Obstacle};
use super::user::view::Found;
use super::view::{self, Outline};
use super::{live, pool, user, volumes};
use crate::model::{Effect, Error, ErrorKind, Intent, Key, Result, Secret, unless, unless_denied};
use crate::support::cache::{Age, CachedBy};
use crate::support::rbd::access::{Admission, Certainty};
use crate::support::rbd::following::Relocation;
use crate::support::rbd::{self, Image, Mount, MountKey, monitor};

type Outcome = std::result::Result<Option<live::Image>, Obstacle>;

/// Whom a volume signs in as, as far as that is known.
struct Visitor<'a> {
    name: Option<&'a str>,
    key: Option<&'a Secret>,
    /// `None` if the target may not read users.
    found: Option<Found>,
    is_untried: bool,
}

impl<'a> Visitor<'a> {
    async fn of(context: &Context<'_>, Mount { user, key, .. }: &'a Mount) -> Result<Self> {
        let name = user.as_deref().filter(|it| !context.ledger.is_deferred(&rbd::user_key(it)));
        let found = match name {
            Some(name) => unless_denied(user::view::eventual(context, name).await)?,
            None => None,
        };
        let key = if let MountKey::Known(key) = key { Some(key) } else { None };
        // It may be a pending key, whose first use makes Ceph drop the former one.
        let is_untried = context.noop && found.is_none() && name.and(key).is_some();
        Ok(Self { name, key: key.filter(|_| !is_untried), found, is_untried })
    }

    /// Why it can't sign in. Ceph itself never says.
    fn rejection(&self) -> (String, &'static str) {
        let name = self.name.unwrap_or_default();
        match &self.found {
            None => (
                format!("Ceph doesn't let '{name}' sign in"),
                "Check the user's name and key, and that it has caps for mon",
            ),
            Some(Found::Live(None) | Found::Planned(None)) => (
                format!("Ceph has no user '{name}'"),
                "Check the name, or declare that ceph_client",
            ),
            Some(Found::Live(Some(user)) | Found::Planned(Some(user))) => match user
                .has_caps_for("mon")
            {
                true => (
                    format!("the Ceph user '{name}' has another key"),
                    "Give the volume that key, or have key_from read it from Ceph",
                ),
                false => {
                    (format!("the Ceph user '{name}' has no caps for mon"), "Give it 'profile rbd'")
                }
            },
        }
    }
}

pub async fn answer(context: &Context<'_>, mount: &Mount) -> Result<Admission> {
    match admit(context, mount).await {
        // Many Kubernetes nodes have a ceph.conf that was never meant for Tautline.
        Err(error) if context.client.config.source == Source::DefaultFile => {
            Ok(Admission::Unasked(error))
        }
        answer => answer,
    }
}

async fn admit(context: &Context<'_>, mount: &Mount) -> Result<Admission> {
    if mount.image.name.is_empty() {
        return admit_imageless(context, mount).await;
    }
    let Image { monitors, pool: Some(pool), namespace, name } = &mount.image.as_opened() else {
        return Ok(Admission::Elsewhere);
    };
    let serves = match Monitors::of(context).await {
        Err(_) if monitor::are_apart(&context.client.config.monitors, monitors) => Serves::No,
        own => own?.serves(monitors, mount.cluster_id.as_deref()),
    };
    let is_declared = |key| context.ledger.intent(&key) == Some(Intent::Keep);
    let has_image = is_declared(rbd::image_alias(pool, name));
    if serves == Serves::No && !has_image && !has_own_key(context, mount).await {
        return Ok(Admission::Elsewhere);
    }
    if serves == Serves::No {
        return Ok(Admission::Refused(stray_monitors(monitors), Certainty::Possible));
    }
    // Its fsid says that it is this cluster's.
    if monitor::are_apart(&Monitors::of(context).await?.addresses(), monitors) {
        return Ok(Admission::Refused(stray_monitors(monitors), Certainty::Sure));
    }

    let places = places_of(context, pool, namespace.as_deref(), name).await?;
    let stray_ports = match mount.profile.needs_msgr1 {
        true => Monitors::of(context).await?.check_msgr1(monitors),
        false => Ok(()),
    };
    let (visitor, mut refusal) = (Visitor::of(context, mount).await?, Admission::Elsewhere);
    for place in places {
        let image = place.image(name);
        let (error, obstacle) = match outcome(context, &visitor, &image).await? {
            Ok(Some(live))
                if live.is_migrating() && context.ledger.simulated(&image.key()).is_none() =>
            {
                let problem =
                    format!("the kernel can't map the image {image} while it is being moved");
                (Error::refused(problem).hint("Let the move finish first"), None)
            }
            Ok(_) if let Err(error) = &stray_ports => (error.clone(), None),
            Ok(live)
                if mount.profile.maps_journaling
                    || !live.iter().any(live::Image::has_journaling) =>
            {
                let size = live.map(|it| it.size);
                return Ok(Admission::Granted { size, is_untried: visitor.is_untried });
            }
            Ok(_) => (rbd::unmappable(&image), None),
            Err(obstacle) => (explain(&obstacle, &visitor, &image), Some(obstacle)),
        };
        let has_user = mount.user.iter().any(|user| is_declared(rbd::user_key(user)));
        let has_signed_in = visitor.name.and(visitor.key).is_some();
        let is_likely = match obstacle {
            Some(Obstacle::Rejected) => has_user,
            Some(Obstacle::CantRead | Obstacle::CantWrite(_)) => has_user || has_signed_in,
            Some(Obstacle::Missing) | None => has_signed_in,
        };
        let certainty = match serves {
            Serves::Surely => Certainty::Sure,
            _ if is_likely || has_image => Certainty::Likely,
            _ if matches!(live::find(context.client, &image).await, Ok(Some(_))) => {
                Certainty::Likely
            }
            _ => Certainty::Possible,
        };
        refusal = Admission::Refused(error, certainty);
    }
    Ok(refusal)
}

/// With no image to open, only the user's key can be compared.
async fn admit_imageless(context: &Context<'_>, mount: &Mount) -> Result<Admission> {
    let serves =
        Monitors::of(context).await?.serves(&mount.image.monitors, mount.cluster_id.as_deref());
    if serves == Serves::No {
        return Ok(Admission::Elsewhere);
    }
    let visitor = Visitor::of(context, mount).await?;
    let Some(Found::Live(user) | Found::Planned(user)) = &visitor.found else {
        return Ok(Admission::Elsewhere);
    };
    let certainty = match user {
        Some(user) if visitor.key.is_none_or(|key| user.has_key(key)) => {
            return Ok(Admission::Granted { size: None, is_untried: false });
        }
        _ if serves == Serves::Surely => Certainty::Sure,
        // Rook gives the users of every cluster the same names.
        _ => Certainty::Possible,
    };
    let (problem, hint) = visitor.rejection();
    Ok(Admission::Refused(Error::refused(problem).hint(hint), certainty))
}

/// Whether a volume would find at its new image what it has had at its old one.
pub async fn has_moved(
    context: &Context<'_>,
    Relocation { old, new }: &Relocation,
) -> Result<bool> {
    let Image { pool: Some(pool), namespace, name, .. } = &new.image.as_opened() else {
        return Ok(false);
    };
    let places = places_of(context, pool, namespace.as_deref(), name).await?;
    for image in places.iter().map(|place| place.image(name)) {
        if let Some(former) = former_name(context, &image).await?
            && volumes::names(old, &former)
            && volumes::keeps_up(old, new, [&former, &image])
        {
            let monitors = Monitors::of(context).await?;
            return Ok(monitors.may_serve(old) && monitors.may_serve(new));
        }
    }
    Ok(false)
}

/// The name that an image was moved from, unless another image has had that since.
async fn former_name(context: &Context<'_>, image: &ImageName) -> Result<Option<ImageName>> {
    let planned = context.ledger.simulated(&image.key());
    if let Some(Outline { moved_from: Some(former), .. }) =
        planned.as_ref().and_then(Effect::projection)
    {
        return Ok(Some(former.clone()));
    }
    // A volume asks when it is found to differ, and again for the plan of its replacement.
    let age = context.ledger.step(&image.key()).map_or(Age::Recent, |it| Age::Wave(it.finished_at));
    let known = context.memo.get::<CachedBy<Key, Option<ImageName>>>();
    known.of(image.key()).get(age, read_former_name(context, image)).await
}

async fn read_former_name(context: &Context<'_>, image: &ImageName) -> Result<Option<ImageName>> {
    let client = context.client;
    let Some(live) = view::in_pool(context, &image.place, live::find(client, image)).await? else {
        return Ok(None);
    };
    let Some(former) = Record::read_by_id(client, &image.place, &live.id).await?.moved_from else {
        return Ok(None);
    };
    let is_latest =
        Move::away_from(context, &former, Age::Recent).await?.is_some_and(|it| it.to == *image);
    Ok((is_latest && !pool::is_listed(client, &former).await?).then_some(former))
}

/// Where an image may be. Without a `namespace`, only ceph-csi's settings would tell.
async fn places_of(
    context: &Context<'_>,
    pool: &str,
    namespace: Option<&str>,
    name: &str,
) -> Result<Vec<Place>> {
    if let Some(namespace) = namespace {
        return Ok(vec![Place::new(pool, namespace)]);
    }
    let step = context.ledger.step(&rbd::image_alias(pool, name));
    if let Some(Outline { name, .. }) = step.as_ref().and_then(|it| it.effect.projection()) {
        return Ok(vec![name.place.clone()]);
    }
    let mut places = Vec::new();
    // A missing pool shows again when the image is opened.
    let listed = unless(ErrorKind::Refused, pool::namespaces(context.client, pool).await)?;
    let mut namespaces = listed.unwrap_or_default();
    namespaces.extend((!namespaces.is_empty()).then(String::new));
    for namespace in namespaces {
        let image = Place::new(pool, &namespace).image(name);
        places.extend(pool::is_listed(context.client, &image).await?.then_some(image.place));
    }
    places.extend(places.is_empty().then(|| Place::new(pool, "")));
    Ok(places)
}

/// Opens the image as the volume's user. What the run has yet to make of either is judged by its declaration.
async fn outcome(
    context: &Context<'_>,
    visitor: &Visitor<'_>,
    image: &ImageName,
) -> Result<Outcome> {
    let planned = context.ledger.simulated(&image.key());
    let is_nameable = names::is_plain(&image.name) && names::is_plain(&image.place.pool);
    if !is_nameable || matches!(planned, Some(Effect::Removed)) {
        return Ok(Err(Obstacle::Missing));
    }
    let key = match &visitor.found {
        // A keyring on the nodes can't be read, but with Ceph's copy of the key the caps can still be tried.
        Some(Found::Live(Some(user))) => visitor.key.or(Some(&user.key)),
        Some(Found::Live(user) | Found::Planned(user)) => {
            match sign_in::foreseen(user.as_ref(), visitor.key, image) {
                Some(obstacle) => return Ok(Err(obstacle)),
                None => None,
            }
        }
        None => visitor.key,
    };
    let outcome = match visitor.name.zip(key) {
        Some(credentials) => match sign_in::open(context, credentials, image).await? {
            Ok(_) | Err(Obstacle::Missing) if planned.is_some() => Ok(None),
            opened => opened.map(Some),
        },
        None if planned.is_some() => Ok(None),
        None => {
            let found = unless_denied(live::find(context.client, image).await)?;
            found.map(|live| live.ok_or(Obstacle::Missing)).transpose()
        }
    };
    let doubt = match outcome {
        Ok(Some(_)) => Move::refuse_broken(context, image).await,
        // That is how an image looks during its rollback.
        Err(Obstacle::Missing) if let Ok(true) = pool::is_listed(context.client, image).await => {
            unless(ErrorKind::Rejected, live::read(context, image).await).map(drop)
        }
        _ => Ok(()),
    };
    unless_denied(doubt)?;
    Ok(outcome)
}

/// Whether a user of this cluster has the volume's key, as far as that can be seen.
async fn has_own_key(context: &Context<'_>, Mount { user, key, .. }: &Mount) -> bool {
    let (Some(user), MountKey::Known(key)) = (user, key) else { return false };
    matches!(user::view::live(context, user, false).await, Ok(Some(user)) if user.has_key(key))
}

fn stray_monitors(monitors: &[String]) -> Error {
    Error::refused(format!("none of the monitors {} is that cluster's", monitors.join(" ")))
        .hint("Compare them with `ceph mon dump`")
}

fn explain(obstacle: &Obstacle, visitor: &Visitor<'_>, image: &ImageName) -> Error {
    let user = visitor.name.unwrap_or_default();
    let (problem, hint) = match obstacle {
        Obstacle::Rejected => visitor.rejection(),
        Obstacle::CantRead => (
            format!(
                "the caps of '{user}' don't let it read the image {image}, or a parent of that"
            ),
            "Give it osd 'profile rbd' on the image's pool, and 'profile rbd-read-only' on a parent's",
        ),
        Obstacle::CantWrite(place) => (
            format!("the caps of '{user}' don't let it write in {place}"),
            "Give it osd 'profile rbd' there, which a read-only volume needs too",
        ),
        Obstacle::Missing => (
            format!("Ceph has no image {image}"),
            "Check the pool and the image, or declare that ceph_rbd_image",
        ),
    };
    Error::refused(problem).hint(hint)
}
