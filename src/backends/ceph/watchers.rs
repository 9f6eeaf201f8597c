//! Who has an image open. It goes by the image's ID, so it works in the trash too.

use super::call::Call;
use super::client::{Client, Context};
use super::names::{self, ImageName, Place};
use crate::model::{Result, enumerate, unless_denied};
use crate::support::wait::{self, Progress};

/// What each of a mirror's daemons watches, in the image's namespace or in its pool.
const MIRRORING: &str = "rbd_mirroring";

/// Their addresses. A mirror's daemons don't count, as they never let go and only read.
pub async fn of(
    client: &Client,
    ImageName { place, .. }: &ImageName,
    id: &str,
) -> Result<Vec<String>> {
    let mut all = of_object(client, place, &names::header(id)).await?;
    let pool = (!place.namespace.is_empty()).then(|| Place::new(&place.pool, ""));
    for place in std::iter::once(place).chain(&pool) {
        if !all.is_empty() {
            let daemons = unless_denied(of_object(client, place, MIRRORING).await)?;
            all.retain(|address| !daemons.iter().flatten().any(|it| it == address));
        }
    }
    Ok(all)
}

/// The same as a clause, unless the image is closed.
pub async fn clause(client: &Client, image: &ImageName, id: &str) -> Result<Option<String>> {
    let all = of(client, image, id).await?;
    Ok(enumerate("it is open at the watcher", all.iter().map(String::as_str)))
}

/// A program that was killed counts as a watcher for another 30 s.
pub async fn await_none(context: &Context<'_>, image: &ImageName, id: &str) -> Result<()> {
    let look = || async { clause(context.client, image, id).await.map(Progress::unless) };
    wait::until("the image to be closed", context.timeout, look).await
}

/// The addresses of all that watch an object. A missing one has none.
pub async fn of_object(client: &Client, place: &Place, object: &str) -> Result<Vec<String>> {
    let listed = client.text(Call::rados("listwatchers", place, object)).await?.unwrap_or_default();
    let addresses = listed.split_whitespace().filter_map(|it| it.strip_prefix("watcher="));
    Ok(addresses.map(String::from).collect())
}
