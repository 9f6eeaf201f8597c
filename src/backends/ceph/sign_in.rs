//! Opens an image as a volume's user would, at the target's own monitors, and writes nothing.

use std::collections::HashMap;
use std::process::Output;
use std::sync::{Arc, Mutex};

use super::call::Call;
use super::client::{Client, Context};
use super::exit::Exit;
use super::live::{self, Image, Info};
use super::lock::Turns;
use super::names::{self, ImageName, Place};
use super::user::{self, User};
use crate::model::{ErrorKind, Result, Secret, lock, unless, unless_denied};
use crate::settings::Limits;
use crate::support::rbd::key;
use crate::transport::Gate;

/// Why a user doesn't get at an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The monitors don't know the user, or not with this key, or it has no caps for them.
    Rejected,
    /// Its caps don't let it read the image, or a parent of that.
    CantRead,
    /// They don't let it write there: the image's own place, or that of its data.
    CantWrite(Place),
    /// There is no such image, namespace or pool.
    Missing,
}

/// The clients of other users, by entity and key. Each has a circuit breaker of its own, as a user without caps
/// for osd is never answered, which says nothing about the cluster.
#[derive(Default)]
struct Guests(Mutex<HashMap<(String, String), Arc<Client>>>);

/// The image as that user finds it. An error means that this can't be told. Both drivers need the right to write,
/// also for a read-only volume.
pub async fn open(
    context: &Context<'_>,
    (user, key): (&str, &Secret),
    name: &ImageName,
) -> Result<std::result::Result<Image, Obstacle>> {
    let (Ok(entity), Ok(key)) = (names::entity("user", user), key::check("key", key)) else {
        return Ok(Err(Obstacle::Rejected));
    };
    // What the target may read of the user spares most attempts, and the long silence after a hopeless one.
    let known = unless_denied(user::view::live(context, user, !context.noop).await)?;
    if let Some(obstacle) = known.as_ref().and_then(|it| foreseen(it.as_ref(), Some(&key), name)) {
        return Ok(Err(obstacle));
    }
    let known = known.flatten();
    // Signing in with a pending key would make Ceph drop the other one.
    let guest = guest(context, entity, known.as_ref().map_or(key, |it| it.key.clone()));
    let info = Call::rbd("info").operand(name).option("format", "json");
    let image = match attempt(context.client, &guest, &info).await? {
        Reply::Output(output) => guest.parse::<Info>(&info, &output)?.of(name),
        Reply::Barred(obstacle) => return Ok(Err(obstacle)),
        // That is how an OSD treats a user without any caps for it, and some monitors a wrong key. It is the cause
        // if the target's own user gets an answer.
        Reply::Silence(obstacle) => {
            return live::find(context.client, name).await.map(|_| Err(obstacle));
        }
    };
    let header = (name.place.clone(), names::header(&image.id));
    let data = image.layout.iter().map(|layout| {
        let pool = layout.data_pool.as_ref().unwrap_or(&name.place.pool);
        (Place::new(pool, &name.place.namespace), layout.block_name_prefix.clone())
    });
    let mut places = Vec::from_iter([header].into_iter().chain(data));
    places.retain(|(place, _)| !known.as_ref().is_some_and(|user| user.writes(place)));
    for (place, prefix) in places {
        // A watch takes the right to write, and on an object that doesn't exist it does nothing. Caps may be
        // for the objects of one image, so the name starts as theirs do.
        let object = format!("{prefix}.none");
        let call = Call::rados("watch", &place, &object);
        match attempt(context.client, &guest, &call.flag("force-full")).await? {
            Reply::Barred(Obstacle::CantRead) => return Ok(Err(Obstacle::CantWrite(place))),
            Reply::Barred(Obstacle::Rejected) => return Ok(Err(Obstacle::Rejected)),
            // A full OSD holds back every write, whoever asks.
            Reply::Silence(_) => break,
            _ => {}
        }
    }
    Ok(Ok(image))
}

/// What surely keeps a user out, by its key and caps alone.
pub fn foreseen(user: Option<&User>, key: Option<&Secret>, image: &ImageName) -> Option<Obstacle> {
    match user.filter(|it| it.has_caps_for("mon") && key.is_none_or(|key| it.has_key(key))) {
        Some(user) if user.may_write(&image.place) => None,
        Some(_) => Some(Obstacle::CantWrite(image.place.clone())),
        None => Some(Obstacle::Rejected),
    }
}

fn guest(context: &Context<'_>, entity: String, key: Secret) -> Arc<Client> {
    let (host, guests) = (context.client, context.memo.get::<Guests>());
    let limits = Limits { request_timeout: host.gate.deadline, concurrency: usize::from(u8::MAX) };
    let mut guests = lock(&guests.0);
    let guest = guests.entry((entity.clone(), key.expose().into())).or_insert_with(|| {
        let config = host.config.as_user(entity, key);
        Arc::new(Client { config, gate: Gate::new(limits), turns: Turns::default() })
    });
    Arc::clone(guest)
}

enum Reply {
    Output(Output),
    Barred(Obstacle),
    /// With what that may stand for.
    Silence(Obstacle),
}

async fn attempt(host: &Client, guest: &Client, call: &Call) -> Result<Reply> {
    let _slot = host.gate.enter().await;
    let Some(output) = unless(ErrorKind::Unreachable, guest.run(call).await)? else {
        return Ok(Reply::Silence(Obstacle::CantRead));
    };
    let Some(exit) = Exit::of(&output) else { return Ok(Reply::Output(output)) };
    let obstacle = if exit.has_connected() { Obstacle::CantRead } else { Obstacle::Rejected };
    match exit.error(&guest.config.entity, false) {
        _ if exit.is_missing() || exit.missing_pool().is_some() => {
            Ok(Reply::Barred(Obstacle::Missing))
        }
        _ if exit.has_timed_out() => Ok(Reply::Silence(obstacle)),
        error if error.kind == ErrorKind::Denied => Ok(Reply::Barred(obstacle)),
        error => Err(error.during(call)),
    }
}
