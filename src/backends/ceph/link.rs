//! What leads from a name to an image. `rbd ls` and the creation of an image go by the pool's directory. To open one,
//! the kernel and librbd both read its ID from the object `rbd_id.NAME`.
//!
//! While that object leads nowhere, the image is *barred*: it stays listed, its name stays taken and its clones work,
//! but no client can open it. Unlike a watch or a lock, that outlasts the program that did it. Unlike `rbd rename`, it is
//! one atomic write, and leaves no free name for a blank image.

use super::call::Call;
use super::client::Client;
use super::names::{ImageName, Place};
use crate::model::{ErrorKind, Result, unless};

/// Ceph's own IDs are hexadecimal. To remove the object instead would let a failing `rbd rename` put another ID there.
const NOWHERE: &str = "barred";

/// The unlisted name by which a barred image is opened. It is stored on users' clusters, so it must never change.
pub fn alias(place: &Place, id: &str) -> ImageName {
    place.image(&format!("tautline-rollback.{id}"))
}

/// Keeps clients from opening the image with that ID. Those that have it open go on.
pub async fn bar(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    client.write_all(vec![point(&alias(&image.place, id), id), point(image, NOWHERE)]).await
}

/// It may be repeated.
pub async fn unbar(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    client.write(point(image, id)).await?;
    drop_alias(client, image, id).await
}

/// It may be missing.
pub async fn drop_alias(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    let removal = client.write(on_object("rm", &alias(&image.place, id))).await;
    unless(ErrorKind::Conflict, removal).map(drop)
}

/// Makes the writes of `rbd trash restore`, for an image that it refuses.
pub async fn restore(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    client.write(point(image, id)).await?;
    take_from_trash(client, image, id).await
}

/// The same for an image that no client may open meanwhile.
pub async fn restore_barred(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    bar(client, image, id).await?;
    take_from_trash(client, image, id).await
}

async fn take_from_trash(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    let ImageName { place, name } = image;
    let list = |key: String, value| {
        Call::rados("setomapval", place, "rbd_directory").operand(key).fed(encoded(value))
    };
    client
        .write_all(vec![list(format!("id_{id}"), name), list(format!("name_{name}"), id)])
        .await?;
    drop_trash_entry(client, place, id).await
}

/// For an image that is listed. While the trash has it too, a purge would destroy it. The entry may be missing.
pub async fn drop_trash_entry(client: &Client, place: &Place, id: &str) -> Result<()> {
    let removal = Call::rados("rmomapkey", place, "rbd_trash").operand(format!("id_{id}"));
    unless(ErrorKind::Conflict, client.write(removal).await).map(drop)
}

fn point(image: &ImageName, id: &str) -> Call {
    on_object("put", image).operand("-").fed(encoded(id))
}

fn on_object(command: &'static str, ImageName { place, name }: &ImageName) -> Call {
    Call::rados(command, place, &format!("rbd_id.{name}"))
}

/// Four bytes give its length.
fn encoded(text: &str) -> Vec<u8> {
    [&u32::try_from(text.len()).unwrap_or_default().to_le_bytes(), text.as_bytes()].concat()
}
