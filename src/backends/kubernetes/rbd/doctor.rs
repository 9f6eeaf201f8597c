//! What `tautline doctor` finds among a cluster's RBD volumes.

use std::collections::BTreeMap;

use super::csi::Csi;
use super::csi_config::{self, Installation};
use super::{inline, read, volume_index};
use crate::backends::kubernetes::api::{Context, Filter, VOLUMES};
use crate::model::{Diagnosis, Result, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::Image;

/// A volume that pods can mount.
struct Mountable {
    name: String,
    image: Image,
    writes: bool,
}

pub async fn examine(context: &Context<'_>, diagnosis: &mut Diagnosis) -> Result<()> {
    let lacks_in_tree = csi_config::lacks_in_tree(context).await?;
    let in_tree = match lacks_in_tree {
        true => "can't be mounted: it is in-tree, and Kubernetes 1.31 removed that driver",
        false => "is in-tree, and can't be mounted after an upgrade to Kubernetes 1.31",
    };
    let mut by_handle = BTreeMap::<_, Vec<String>>::new();
    let mut mountable = Vec::new();
    for mut volume in read::recognise_all(&context.client.list(&VOLUMES, None, Filter::All).await?)?
    {
        volume.backing.complete_image(context).await?;
        let name = volume.name().to_owned();
        let obstacle = match &volume.backing.csi {
            _ if volume.journal.is_some() => {
                Some("has an unfinished replacement: apply it again".into())
            }
            None => Some(in_tree.into()),
            Some(csi) => obstacle(context, csi).await?,
        };
        let unenforced = (volume.backing.source.read_only && volume.is_writable()).then(|| {
            "is marked readOnly, but pods can write to it: apply it with read_only => true".into()
        });
        let findings = obstacle.into_iter().chain(unenforced);
        diagnosis.findings.extend(findings.map(|finding| format!("volume {name} {finding}")));
        if let Some(Csi { driver, handle, .. }) = volume.backing.csi.clone() {
            by_handle.entry((driver, handle)).or_default().push(name.clone());
        }
        mountable.push(Mountable {
            name,
            image: volume.backing.image(),
            writes: volume.is_writable(),
        });
    }
    let shared = by_handle.iter().filter(|(_, names)| names.len() > 1);
    diagnosis.problems.extend(
        shared.map(|((_, handle), names)| volume_index::shared_handle_warning(names, handle)),
    );

    for entry in inline::list(context).await? {
        diagnosis.findings.push(format!("inline volume {} {in_tree}", entry.address));
        let (name, image) = (entry.address.to_string(), entry.source.image());
        mountable.extend((!lacks_in_tree).then_some(Mountable {
            name,
            image,
            writes: !entry.source.read_only,
        }));
    }
    diagnosis.findings.extend(clashes(mountable));
    Ok(())
}

/// Why ceph-csi can't mount a volume.
async fn obstacle(context: &Context<'_>, csi: &Csi) -> Result<Option<String>> {
    let Csi { driver, cluster_id, .. } = csi;
    let drivers = csi_config::drivers(context, Age::Any).await?;
    if !drivers.iter().any(|installed| installed.name == *driver) {
        return Ok(Some(format!("can't be mounted: the CSIDriver {driver} is not installed")));
    }
    let entries = unless_denied(csi_config::entries(context, Age::Any).await)?.unwrap_or_default();
    let known = Installation::new(&drivers, &entries, Some(driver)).ids_of(driver);
    Ok((csi.is_static && !known.is_empty() && !known.contains(&cluster_id.as_str()))
        .then(|| format!("can't be mounted: the driver {driver} has no cluster '{cluster_id}'")))
}

fn clashes(mut volumes: Vec<Mountable>) -> Vec<String> {
    volumes.sort_by(|a, b| a.image.name.cmp(&b.image.name));
    let mut findings = Vec::new();
    for mut rest in volumes.chunk_by(|a, b| a.image.name == b.image.name) {
        while let [one, others @ ..] = rest {
            // Only each volume's first clash is reported, and not every pair.
            findings.extend(others.iter().find_map(|other| {
                match one.writes && other.writes && one.image.matches(&other.image) {
                    true => Some(format!(
                        "volumes '{}' and '{}' both write to the image {}, which can corrupt it",
                        one.name, other.name, one.image
                    )),
                    false => volume_index::namesake_warning(
                        (&one.name, &one.image),
                        (&other.name, &other.image),
                    ),
                }
            }));
            rest = others;
        }
    }
    findings
}
