//! What `tautline doctor` finds among a cluster's RBD volumes.

use std::collections::BTreeMap;

use super::csi::Csi;
use super::csi_config::{self, Installation};
use super::{inline, read, volume_index};
use crate::backends::kubernetes::api::{Context, VOLUMES};
use crate::model::{Diagnosis, Result, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::Image;

/// A volume that pods can mount: its title, its image, and whether it writes.
type Mountable = (String, Image, bool);

pub async fn examine(context: &Context<'_>, diagnosis: &mut Diagnosis) -> Result<()> {
    let lacks_in_tree = csi_config::lacks_in_tree(context).await?;
    let in_tree = match lacks_in_tree {
        true => "can't be mounted: it is in-tree, and Kubernetes 1.31 removed that driver",
        false => "is in-tree, and can't be mounted after an upgrade to Kubernetes 1.31",
    };
    let mut by_handle = BTreeMap::<_, Vec<String>>::new();
    let mut mountable = Vec::new();
    for mut volume in read::recognise_all(&context.client.list(VOLUMES.all()).await?)? {
        volume.backing.complete_image(context).await?;
        let name = volume.name().to_owned();
        let is_unfinished = volume.journal.is_some();
        let obstacle = match &volume.backing.csi {
            _ if is_unfinished => Some("has an unfinished replacement: apply it again".into()),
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
        mountable.push((name, volume.backing.image(), volume.is_writable()));
    }
    let shared = by_handle.iter().filter(|(_, names)| names.len() > 1);
    diagnosis.problems.extend(
        shared.map(|((_, handle), names)| volume_index::shared_handle_warning(names, handle)),
    );

    for entry in inline::list(context).await? {
        diagnosis.findings.push(format!("inline volume {} {in_tree}", entry.address));
        let (name, image) = (entry.address.to_string(), entry.source.image());
        mountable.extend((!lacks_in_tree).then_some((name, image, !entry.source.read_only)));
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
    volumes.sort_by(|a, b| a.1.name.cmp(&b.1.name));
    let mut findings = Vec::new();
    for mut rest in volumes.chunk_by(|a, b| a.1.name == b.1.name) {
        while let [(one, image, writes), others @ ..] = rest {
            let clash = |(other, theirs, too): &Mountable| {
                if !(*writes && *too && image.matches(theirs)) {
                    return volume_index::namesake_warning((one, image), (other, theirs));
                }
                let both = format!("volumes '{one}' and '{other}' both write to the image {image}");
                Some(format!("{both}, which can corrupt it"))
            };
            // Only each volume's first clash is reported, and not every pair.
            findings.extend(others.iter().find_map(clash));
            rest = others;
        }
    }
    findings
}
