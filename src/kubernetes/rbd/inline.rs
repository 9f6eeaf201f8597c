//! Reads, plans and writes a source that is one entry in a workload's pod template.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use super::source::Source;
use super::spec::{CSI_ONLY, Driver, Spec};
use super::workload::{KINDS, Kind, Mount, Workload};
use super::{Context, census};
use crate::http::Request;
use crate::kubernetes::{Object, client, names};
use crate::resource::{Change, Changes, Error, Found, Plan, Result, Transition};

/// Where an inline volume is: `namespace/kind/workload/volume`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub namespace: String,
    kind: &'static Kind,
    workload: String,
    volume: String,
}

impl Address {
    pub fn parse(title: &str) -> Result<Self> {
        let [namespace, kind, workload, volume] = title.split('/').collect::<Vec<_>>()[..] else {
            return Err(Error::at(
                "name",
                format!("'{title}' is neither a volume's name nor namespace/kind/workload/volume"),
            ));
        };
        names::check_label("name", namespace)?;
        names::check_subdomain("name", workload)?;
        names::check_label("name", volume)?;
        Ok(Self {
            namespace: namespace.into(),
            kind: Kind::find(kind)?,
            workload: workload.into(),
            volume: volume.into(),
        })
    }

    pub fn key(&self) -> String {
        format!("inline volume {self}")
    }

    pub fn workload_key(&self) -> String {
        self.kind.collection.key(Some(&self.namespace), &self.workload)
    }

    /// Each volume has its own field manager, so that the workload's owner never applies it away.
    /// The name is stored on users' servers, so it never changes.
    fn manager(&self) -> String {
        format!("tautline-volume-{}", self.volume)
    }

    async fn workload(&self, context: &Context<'_>) -> Result<Option<Object>> {
        context.client.get(&self.kind.collection, Some(&self.namespace), &self.workload).await
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}/{}/{}/{}",
            self.namespace,
            self.kind.word(),
            self.workload,
            self.volume
        )
    }
}

/// A live inline volume.
#[derive(Clone)]
pub struct Inline {
    pub address: Address,
    workload: Workload,
    pub source: Source,
}

impl Inline {
    /// The volume at `address`, given its workload.
    pub fn find(address: &Address, object: &Object) -> Result<Option<Self>> {
        let workload = Workload::parse(address.kind, object)?;
        let Some(entry) = workload.volumes().find(|entry| entry["name"] == address.volume) else {
            return Ok(None);
        };
        let source =
            entry.get("rbd").and_then(|rbd| Source::deserialize(rbd).ok()).ok_or_else(|| {
                Error::refused(format!(
                    "{} has a volume '{}' that is not an RBD volume",
                    address.workload_key(),
                    address.volume
                ))
                .hint("Tautline leaves it alone; choose another name")
            })?;
        Ok(Some(Self { address: address.clone(), workload, source }))
    }

    fn uses(&self, list: &'static str) -> Vec<Mount> {
        self.workload
            .uses(list)
            .filter(|(volume, _)| *volume == self.address.volume)
            .map(|(_, mount)| mount)
            .collect()
    }

    pub fn attributes(&self) -> Spec {
        let (container, mount_path) = self
            .uses("volumeMounts")
            .into_iter()
            .next()
            .map(|mount| (mount.container, mount.path))
            .unzip();
        Spec { container, mount_path, ..self.source.attributes() }
    }

    pub fn created_by_tautline(&self) -> bool {
        self.workload.volume_added_by(&self.address.manager(), &self.address.volume)
    }
}

pub async fn read(context: &Context<'_>, address: &Address) -> Result<Option<Inline>> {
    address.workload(context).await?.map_or(Ok(None), |object| Inline::find(address, &object))
}

pub async fn read_many(
    context: &Context<'_>,
    addresses: &[&Address],
) -> Result<Vec<Found<Inline>>> {
    let mut found = vec![Found::Unknown; addresses.len()];
    for kind in &KINDS {
        let (slots, of_kind): (Vec<_>, Vec<&Address>) =
            found.iter_mut().zip(addresses).filter(|(_, address)| address.kind == kind).unzip();
        let names: Vec<_> = of_kind
            .iter()
            .map(|address| (Some(address.namespace.as_str()), address.workload.as_str()))
            .collect();
        let workloads = context.client.find_many(&kind.collection, &names).await?;
        for ((slot, address), workload) in slots.into_iter().zip(of_kind).zip(workloads) {
            if let Found::Present(object) = workload {
                *slot = Inline::find(address, &object).map_or(Found::Unknown, Found::from);
            }
        }
    }
    Ok(found)
}

/// Every inline volume, but for the copies in what a listed workload controls.
pub async fn list(context: &Context<'_>) -> Result<Vec<Inline>> {
    let mut volumes = Vec::new();
    for kind in &KINDS {
        let objects = context
            .client
            .list(&kind.collection, None)
            .await
            .map_err(|error| error.during("looking for inline volumes"))?;
        for object in objects {
            let workload = Workload::parse(kind, &object)?;
            let entries = workload
                .volumes()
                .filter(|entry| entry.get("rbd").is_some() && workload.controller().is_none());
            for volume in entries.filter_map(|entry| entry["name"].as_str()) {
                let namespace = object.namespace().unwrap_or_default().into();
                volumes.extend(Inline::find(
                    &Address {
                        namespace,
                        kind,
                        workload: object.name().into(),
                        volume: volume.into(),
                    },
                    &object,
                )?);
            }
        }
    }
    Ok(volumes)
}

/// Checks what an inline volume can't have.
pub fn check(address: &Address, spec: &Spec) -> Result<()> {
    let persistent = [
        "capacity",
        "access_modes",
        "volume_mode",
        "storage_class",
        "reclaim_policy",
        "mount_options",
        "labels",
        "claim",
        "key",
    ];
    if let Some(attribute) = spec.first_of(&[&persistent[..], &CSI_ONLY].concat()) {
        return Err(Error::at(attribute, "belongs to a PersistentVolume, not to an inline volume"));
    }
    if spec.driver == Some(Driver::Csi) {
        return Err(Error::at("driver", "ceph-csi has no inline volumes")
            .hint("Declare a PersistentVolume and a claim instead"));
    }
    if spec
        .secret_ref
        .iter()
        .flat_map(|secret| &secret.namespace)
        .any(|namespace| *namespace != address.namespace)
    {
        return Err(Error::at(
            "secret_ref",
            format!("must be in the workload's namespace, {}", address.namespace),
        ));
    }
    match (&spec.container, &spec.mount_path) {
        (Some(_), None) => Err(Error::at("container", "needs mount_path beside it")),
        (_, Some(path)) if !path.starts_with('/') => {
            Err(Error::at("mount_path", "must be an absolute path"))
        }
        _ => spec
            .container
            .iter()
            .try_for_each(|container| names::check_label("container", container)),
    }
}

/// The write is `None` only under noop, for a workload that is itself still to be created.
pub async fn plan(
    context: &Context<'_>,
    address: &Address,
    spec: &Spec,
    transition: Transition<'_, Inline>,
) -> Result<Option<Plan<Option<Request>>>> {
    let mut changes = Changes::default();
    let mut hazards = Vec::new();
    let edited = match transition {
        Transition::Create => {
            let source = Source::declared(spec)?;
            let Some(object) = address.workload(context).await? else {
                if context.would_have_written(&address.workload_key()) {
                    return Ok(Some(Plan::new(None)));
                }
                return Err(Error::refused(format!("{} doesn't exist", address.workload_key()))
                    .hint("Create the workload first"));
            };
            let new = Inline {
                address: address.clone(),
                workload: Workload::parse(address.kind, &object)?,
                source,
            };
            edit(context, &new, spec, true, &mut Changes::default()).await?
        }
        Transition::Update(live) | Transition::Replace(live) => {
            live.source.compare(spec, &mut changes);
            let moved = changes.first_of(&["monitors", "image", "pool", "read_only"]).is_some();
            let edited = edit(context, live, spec, moved, &mut changes).await?;
            if changes.0.is_empty() {
                return Ok(None);
            }
            edited
        }
        Transition::Delete(live) => {
            let mut workload = live.workload.clone();
            for mount in [live.uses("volumeMounts"), live.uses("volumeDevices")].concat() {
                let declared = spec.mount_path.as_ref() == Some(&mount.path)
                    && spec.container.as_ref().is_none_or(|name| *name == mount.container);
                if !declared && !workload.mount_added_by(&address.manager(), &mount) {
                    hazards
                        .push(format!("container '{}' uses it at {}", mount.container, mount.path));
                }
                workload.unmount(&mount);
            }
            workload.set_volume(&address.volume, None);
            workload
        }
    };
    if let Some(reason) = address.kind.fixed {
        return Err(Error::refused(reason).hint(format!(
            "Recreate the {} with the volumes it should have",
            address.kind.collection.kind
        )));
    }
    if let Some(controller) = edited.controller() {
        return Err(Error::refused(format!("{controller} controls this workload"))
            .hint("Declare the volume on that one"));
    }
    let request = client::merge_patch_as(
        &address.manager(),
        &address.kind.collection,
        &edited.object,
        edited.patch(),
    );
    Ok(Some(Plan { changes: changes.0, hazards, all_in_place: true, ..Plan::new(Some(request)) }))
}

/// The workload with the declared source and mount. `new_image` has the image checked for other writers.
async fn edit(
    context: &Context<'_>,
    live: &Inline,
    spec: &Spec,
    new_image: bool,
    changes: &mut Changes,
) -> Result<Workload> {
    let source = live.source.with(spec);
    let mut workload = live.workload.clone();
    let rbd: Value = json!(source);
    if new_image && !source.read_only {
        census::reserve_image(context, &live.address.to_string(), &source.image()).await?;
    }
    workload.set_volume(&live.address.volume, Some(rbd));
    let Some(path) = &spec.mount_path else { return Ok(workload) };

    let mounts = live.uses("volumeMounts");
    if mounts.iter().any(|mount| {
        mount.path == *path && spec.container.as_ref().is_none_or(|name| *name == mount.container)
    }) {
        return Ok(workload);
    }
    let containers = workload.main_containers();
    let unclear = |problem: &str| {
        Error::at("container", format!("{problem}; the workload has {}", containers.join(", ")))
    };
    let container = spec
        .container
        .as_ref()
        .or(mounts.first().map(|mount| &mount.container))
        .or(containers.first().filter(|_| containers.len() == 1));
    let wanted = Mount {
        container: container.ok_or_else(|| unclear("is needed"))?.clone(),
        path: path.clone(),
    };
    if let Some((other, _)) = workload.uses("volumeMounts").find(|(_, mount)| *mount == wanted) {
        return Err(Error::refused(format!(
            "container '{}' already has the volume '{other}' at {path}",
            wanted.container
        )));
    }

    let (here, elsewhere): (Vec<&Mount>, Vec<&Mount>) =
        mounts.iter().partition(|mount| mount.container == wanted.container);
    let ours = |mount: &&Mount| live.workload.mount_added_by(&live.address.manager(), mount);
    let moved = here.iter().copied().find(|mount| here.len() == 1 || ours(mount));
    if !workload.mount(&live.address.volume, &wanted, moved) {
        return Err(unclear(&format!("there is no '{}'", wanted.container)));
    }
    let left: Vec<&Mount> = elsewhere.into_iter().filter(ours).collect();
    left.iter().for_each(|mount| workload.unmount(mount));
    let before = moved.or(left.first().copied());
    changes.compare("container", before.map(|mount| &mount.container), spec.container.as_ref());
    if before.is_none_or(|mount| mount.path != *path) {
        changes.0.push(Change::new("mount_path", before.map(|mount| &mount.path), path));
    }
    Ok(workload)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_title_that_parses_prints_as_itself(title in "[a-zA-Z0-9.]{0,4}/(Deployment|cron_job|pods|x)/[a-z0-9./-]{0,4}/[a-z0-9]{0,3}") {
            if let Ok(address) = Address::parse(&title) {
                prop_assert_eq!(Address::parse(&address.to_string()).unwrap(), address);
            }
        }
    }
}
