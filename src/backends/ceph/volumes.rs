//! The volumes, of Kubernetes and Nomad, that depend on this cluster.

use super::client::Context;
use super::monitors::Monitors;
use super::names::{ImageName, SnapshotName};
use crate::model::{Inquiry, Loss, Result, Usage, Usages};
use crate::support::rbd::{Image, Mount};

pub fn mount(usage: &Usage) -> Option<&Mount> {
    usage.details.downcast_ref()
}

/// Whether a volume's image may be this one, if the two are in one cluster.
pub fn names(mount: &Mount, ImageName { place, name }: &ImageName) -> bool {
    let (pool, namespace) = (Some(place.pool.clone()), Some(place.namespace.clone()));
    let image = Image { monitors: Vec::new(), pool, namespace, name: name.clone() };
    mount.image.as_opened().is_namesake_of(&image)
}

/// Whether a volume mounts this snapshot, as only the in-tree driver can.
pub fn names_snapshot(mount: &Mount, SnapshotName { image, name }: &SnapshotName) -> bool {
    names(mount, image) && mount.image.name.split_once('@').is_some_and(|it| it.1 == name)
}

/// Whether a volume that names an image, declared as `new`, names it again once it has moved. Where ceph-csi's
/// settings can't be read, only another cluster ID shows another RADOS namespace.
pub fn keeps_up(old: &Mount, new: &Mount, [from, to]: [&ImageName; 2]) -> bool {
    let is_plausible =
        (old.cluster_id == new.cluster_id) == (from.place.namespace == to.place.namespace);
    names(new, to) && (new.image.as_opened().namespace.is_some() || is_plausible)
}

/// The volumes of every configured target that `needs_it` picks.
pub async fn find(
    context: &Context<'_>,
    inquiry: Inquiry<'_>,
    needs_it: impl Fn(&Mount) -> bool,
) -> Result<Usages> {
    let mut usages = context.ledger.usages(inquiry).await;
    usages.items.retain(|usage| mount(usage).is_some_and(&needs_it));
    // A volume in this target counts whatever monitors it names, as they may just be outdated. One in
    // another target counts only if they may be this cluster's.
    if usages.items.iter().any(|usage| usage.elsewhere.is_some()) {
        let monitors = Monitors::of(context).await?;
        let may_be_here = |usage: &Usage| mount(usage).is_some_and(|it| monitors.may_serve(it));
        usages.items.retain(|usage| usage.elsewhere.is_none() || may_be_here(usage));
    }
    Ok(usages)
}

/// What a volume loses, for as long as it stays as it is.
pub fn loss_of(volume: &Usage, clause: &str) -> Loss {
    let loss = Loss::in_use(clause).of(volume).cleared_by(volume.keys.clone());
    Loss { elsewhere: volume.elsewhere.clone(), ..loss }
}

/// What is lost with a thing that these volumes name.
pub fn naming(usages: &Usages) -> Vec<Loss> {
    usages.items.iter().map(|usage| loss_of(usage, "it is named by the volume")).collect()
}

/// What may be lost to the volumes that can't be seen. Warns if there was nobody to ask.
pub fn unseen(context: &Context<'_>, usages: &Usages) -> Vec<Loss> {
    usages.warnings.iter().for_each(|warning| context.warnings.add(warning));
    if usages.servers == 0 {
        context.warnings.add(
            "no Kubernetes or Nomad cluster is configured for this Ceph, so nobody was asked whether a volume \
             needs its images and users",
        );
    }
    usages
        .unasked
        .iter()
        .chain(&usages.gaps)
        .map(|why| doubt("a volume may name it", why))
        .collect()
}

/// As [`unseen`], for what can't be brought back. Then it isn't enough to warn of where the credentials may not look.
pub fn unseen_for_good(context: &Context<'_>, usages: &Usages) -> Vec<Loss> {
    let overlooked = usages.warnings.iter().map(|why| {
        Loss::unseen(format!("that can't be undone, and {why}"))
            .hint("Grant those credentials the right to look everywhere")
    });
    unseen(context, usages).into_iter().chain(overlooked).collect()
}

pub fn doubt(risk: &str, why: &str) -> Loss {
    Loss::unseen(format!("{risk}, and {why}")).hint(
        "Repair that target, or say with uses_ceph in its settings that it doesn't use this Ceph",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::rbd::{MountKey, Profile};

    #[test]
    fn a_volume_keeps_up_only_if_it_gets_to_the_new_namespace_too() {
        let mount = |pool: &str, namespace: Option<&str>, cluster: &str| Mount {
            profile: Profile::default(),
            image: Image {
                monitors: Vec::new(),
                pool: Some(pool.into()),
                namespace: namespace.map(Into::into),
                name: "db".into(),
            },
            cluster_id: Some(cluster.into()),
            is_writable: true,
            user: None,
            key: MountKey::Unknown,
            capacity: None,
            has_been_bound: true,
        };
        for (to, (pool, namespace, cluster), expected) in [
            ("ssd/db", ("ssd", Some(""), "main"), true),
            ("ssd/db", ("hdd", Some(""), "main"), false),
            ("ssd/db", ("ssd", None, "main"), true),
            ("ssd/db", ("ssd", None, "other"), false),
            ("hdd/tenant/db", ("hdd", Some("tenant"), "other"), true),
            ("hdd/tenant/db", ("hdd", Some(""), "main"), false),
            ("hdd/tenant/db", ("hdd", None, "other"), true),
            ("hdd/tenant/db", ("hdd", None, "main"), false),
        ] {
            let [from, to] = ["hdd/db", to].map(|it| ImageName::parse("", it).unwrap());
            let (old, new) = (mount("hdd", Some(""), "main"), mount(pool, namespace, cluster));
            assert_eq!(
                keeps_up(&old, &new, [&from, &to]),
                expected,
                "{to} {pool} {namespace:?} {cluster}"
            );
        }
    }
}
