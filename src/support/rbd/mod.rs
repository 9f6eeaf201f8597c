//! What Ceph's back end and those of its volumes must agree on: how an RBD image and a Ceph user are
//! named, and what a volume needs of them.

mod image;
pub mod key;
pub mod monitor;
mod profile;

pub use image::{Image, lease_key};
pub use profile::{Profile, VolumeKind};

use serde_json::Value;

use crate::model::{
    Attributes, Change, Context, Error, Inquiry, Key, Loss, Result, Secret, Verdict,
};

/// The back end that holds the images.
pub const CEPH: &str = "ceph";

const IMAGE: &str = "RBD image";
const USER: &str = "Ceph user";

/// The key of one image. `namespace` is empty for the pool's default RADOS namespace.
pub fn image_key(pool: &str, namespace: &str, name: &str) -> Key {
    let namespace = Some(namespace).filter(|it| !it.is_empty());
    Key::new(CEPH, IMAGE, name).within(namespace).within(Some(pool))
}

/// The key that a pool's images of one name share. A volume's declaration doesn't tell its RADOS
/// namespace, which is in ceph-csi's settings.
pub fn image_alias(pool: &str, name: &str) -> Key {
    Key::new(CEPH, "RBD image name", name).within(Some(pool))
}

/// The key of a user, named without `client.`.
pub fn user_key(name: &str) -> Key {
    Key::new(CEPH, USER, name)
}

/// The name of the user that an inquiry is about, if it is about one.
pub fn user_in<'a>(inquiry: Inquiry<'a>) -> Option<&'a str> {
    inquiry.subject.filter(|key| key.kind == USER).map(|key| key.name.as_str())
}

/// The bare name of the image that an inquiry is about, if it is about one.
pub fn image_in<'a>(inquiry: Inquiry<'a>) -> Option<&'a str> {
    inquiry.subject.filter(|key| key.kind == IMAGE).map(|key| key.name.as_str())
}

/// What a live volume needs of Ceph: the details of its [`Usage`](crate::model::Usage).
pub struct Mount {
    #[allow(dead_code)]
    pub profile: Profile,
    pub image: Image,
    /// What ceph-csi knows the cluster by.
    pub cluster_id: Option<String>,
    /// Whether a workload can write through it.
    #[allow(dead_code)]
    pub is_writable: bool,
    pub user: Option<String>,
    /// Looked up only if the inquiry is about that user, or about everything.
    pub key: MountKey,
    /// In bytes. An inline volume has none.
    pub capacity: Option<u64>,
    /// Whether a workload may have had it, so that data is expected in its image.
    pub has_been_bound: bool,
}

/// The key that a volume signs in with once the run is over.
pub enum MountKey {
    Known(Secret),
    /// The run declares it with a Deferred value.
    Deferred,
    Unknown,
}

impl MountKey {
    pub fn of(text: Option<&str>) -> Self {
        text.map_or(Self::Unknown, |text| Self::Known(text.trim().to_owned().into()))
    }
}

/// Compares a volume's key with that of its user, if the run declares one. Several Ceph clusters may have a user of
/// that name, so one that agrees is enough. A volume that is in sync fails if the run has just changed its user, and
/// otherwise warns.
pub fn check_key<Client, Write>(
    context: &Context<'_, Client>,
    verdict: Verdict<Write>,
    user: &str,
    key: &str,
) -> Result<Verdict<Write>> {
    const DIFFERS: &str = "it couldn't mount, as the run gives its Ceph user another key";
    const HINT: &str = "Give both the same key";
    let declared = context.ledger.candidates(&user_key(user));
    let agrees = |it: &Attributes| {
        it.get("key").and_then(Value::as_str).is_none_or(|it| it.trim() == key.trim())
    };
    let is_applied =
        declared.iter().filter(|(it, _)| agrees(it)).map(|(_, is_applied)| *is_applied).max();
    let rotates = |change: &Change| {
        ["key", "secrets"].contains(&change.path.as_str()) && !change.from.is_null()
    };
    Ok(match (verdict, is_applied) {
        (verdict, _) if declared.is_empty() => verdict,
        (Verdict::InSync, None) if context.ledger.step(&user_key(user)).is_some() => {
            return Err(Error::refused(DIFFERS).hint(HINT));
        }
        (Verdict::InSync, None) => {
            context.warnings.add(format!("a volume has another key than its Ceph user '{user}' is declared with, and so can't mount"));
            Verdict::InSync
        }
        (verdict, None) => verdict.losing([Loss::in_use(DIFFERS).hint(HINT)]),
        (Verdict::Write(plan), Some(false)) if plan.changes.iter().any(rotates) => {
            let doubt = Loss::unseen(
                "its Ceph user may not have the new key, as this run leaves that unapplied",
            );
            plan.losing([doubt.hint("Apply both in one run")]).into()
        }
        (verdict, Some(_)) => verdict,
    })
}
