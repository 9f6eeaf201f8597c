//! What `tautline doctor` asks a Ceph cluster.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use super::call::Call;
use super::client::Client;
use super::config::Source;
use super::monitors::Monitors;
use super::names::{ImageName, Place};
use super::{live, pool, volumes};
use crate::model::{Diagnosis, ErrorKind, Listing, Result, Usage, Usages, unless_denied};
use crate::support::quantity::Size;
use crate::support::rbd::{Image, Mount};

/// A volume, and what it needs of Ceph.
type Volume<'a> = (&'a Usage, &'a Mount);

pub async fn examine(client: &Client) -> Diagnosis {
    let mut diagnosis = Diagnosis::new(&client.config.origin, "");
    diagnosis.error = ask(client, &mut diagnosis).await.err();
    // Many Kubernetes nodes have a ceph.conf that was never meant for Tautline.
    if client.config.source == Source::DefaultFile {
        let error = diagnosis.error.take().map(|error| error.to_string());
        let faults = error.into_iter().chain(std::mem::take(&mut diagnosis.missing_rights));
        diagnosis.findings.extend(faults.map(|it| format!("Ceph resources would fail: {it}")));
    }
    diagnosis
}

async fn ask(client: &Client, diagnosis: &mut Diagnosis) -> Result<()> {
    let entity = &client.config.entity;
    let about: Value = client.fetch(Call::ceph("version")).await?;
    let version = about["version"].as_str().and_then(|text| text.split(' ').nth(2));
    diagnosis.server = Some(format!("Ceph {}, as {entity}", version.unwrap_or_default()));
    diagnosis.address = Monitors::read(client).await?.addresses().join(" ");

    let Listing { items: images, gaps } = pool::images(client).await?;
    if !gaps.is_empty() && pool::places(client).await?.items.is_empty() {
        diagnosis.missing_rights.push("osd 'profile rbd' on any pool, to manage images".into());
    }
    diagnosis.findings.extend(gaps);
    diagnosis.findings.extend(images.iter().filter(|image| image.is_draft()).map(|draft| {
        format!("{draft} is left from a creation that was cut short; `rbd rm` discards it")
    }));
    // The right to change users amounts to every right, so lacking it is only a finding.
    if unless_denied(client.find::<Value>(Call::ceph("auth get").operand(entity)).await)?.is_none()
    {
        diagnosis.findings.push("ceph_client resources would fail, without mon 'allow *'".into());
    }
    Ok(())
}

/// The volumes whose image is missing or too small, and the images of ours that no volume names.
pub async fn compare(client: &Client, usages: &Usages) -> Result<Vec<String>> {
    if usages.servers == 0 {
        return Ok(Vec::new());
    }
    let monitors = Monitors::read(client).await?;
    let mounts = usages.items.iter().filter_map(|usage| Some((usage, volumes::mount(usage)?)));
    let mut by_place = BTreeMap::<Place, Vec<Volume<'_>>>::new();
    for (usage, mount) in mounts.clone().filter(|(_, mount)| monitors.may_serve(mount)) {
        if let Image { pool: Some(pool), namespace: Some(namespace), .. } = mount.image.as_opened()
        {
            by_place.entry(Place::new(&pool, &namespace)).or_default().push((usage, mount));
        }
    }
    let unseen = Vec::from_iter(usages.unasked.iter().chain(&usages.gaps));
    let mut findings = Vec::from_iter(
        unseen.iter().map(|why| format!("creating or removing an image may take force, as {why}")),
    );
    for (place, mounts) in by_place {
        match shortfalls(client, &place, &mounts).await {
            Err(error) if error.kind != ErrorKind::Unreachable => findings.extend(
                mounts.iter().map(|(usage, _)| format!("the volume {usage}: {}", error.message)),
            ),
            found => findings.extend(found?),
        }
    }

    if !unseen.is_empty() {
        return Ok(findings);
    }
    let by_name = mounts.map(|(_, it)| it).into_group_map_by(|it| it.image.as_opened().name);
    let is_used = |image: &ImageName| {
        by_name.get(&image.name).into_iter().flatten().any(|mount| volumes::names(mount, image))
    };
    let mut unused = pool::images(client).await?.items;
    unused.retain(|image| !image.is_draft() && !is_used(image));
    let ours = try_join_all(unused.iter().map(|name| is_ours(client, name))).await?;
    let unused = unused.iter().zip(ours).filter(|(_, is_ours)| *is_ours);
    let finding = |image| format!("no volume uses the image {image}, which Tautline made");
    findings.extend(unused.map(|(image, _)| finding(image)));
    Ok(findings)
}

async fn shortfalls(client: &Client, place: &Place, mounts: &[Volume<'_>]) -> Result<Vec<String>> {
    let entries = match pool::names(client, place).await? {
        Some(names) => pool::entries(client, place, names.len()).await?,
        None => Vec::new(),
    };
    let images = entries.iter().filter(|entry| entry.snapshot.is_none());
    let sizes: BTreeMap<_, _> = images.map(|entry| (&entry.image, entry.size)).collect();
    let findings = mounts.iter().filter_map(|(usage, Mount { image, capacity, .. })| {
        let Some(&size) = sizes.get(&image.as_opened().name) else {
            return Some(format!("the volume {usage} names the image {image}, which is missing"));
        };
        let [offer, size] = [capacity.filter(|capacity| size < *capacity)?, size].map(Size::of);
        Some(format!(
            "the volume {usage} offers {offer}, but its image {image} is smaller, at {size}"
        ))
    });
    Ok(findings.collect())
}

/// Whether Tautline made an image.
async fn is_ours(client: &Client, name: &ImageName) -> Result<bool> {
    match live::read_whole(client, name).await {
        Ok(image) => Ok(image.and_then(|it| it.metadata).is_some_and(|it| it.record.created)),
        Err(error) if error.kind == ErrorKind::Unreachable => Err(error),
        Err(_) => Ok(false),
    }
}
