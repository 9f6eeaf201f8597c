//! The RBD type, for a source that is one entry in a workload's pod template.

mod plan;

use std::collections::BTreeSet;

use async_trait::async_trait;
use derive_more::Display;
use serde::Deserialize;

use super::source::Source;
use super::spec::{Driver, Reference, Spec};
use super::workload::{self, Mount, Workload};
use super::{advise, race, usage};
use crate::backends::kubernetes::Client;
use crate::backends::kubernetes::api::{
    Context, KUBERNETES, Kind, Mutation, NAMESPACES, Object, Place, SECRETS, names, tree,
};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::ownership::sensitive;
use crate::model::{
    Capabilities, Descriptor, Effect, Ensure, Error, Export, Found, Holder, Key, Listing, Owned,
    Ownership, Plan, Relations, Release, ResourceType, Result, SecondLook, Transition, Verdict,
};
use crate::support::rbd::{self, Image};

pub struct InlineSource;

/// A checked declaration.
pub struct Wanted {
    address: Address,
    spec: Spec,
}

/// A patch to the workload.
pub struct Write {
    old: Object,
    request: Mutation,
}

#[async_trait(?Send)]
impl ResourceType for InlineSource {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Inline;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = true;

    fn descriptor(&self) -> Descriptor {
        super::descriptor()
    }

    fn resolve(&self, name: &str, _: Ensure, mut spec: Spec) -> Result<Wanted> {
        spec.check()?;
        let address = Address::parse(name)?;
        check(&address, &spec)?;
        spec.secret_ref.iter_mut().for_each(|secret| secret.namespace = None);
        Ok(Wanted { address, spec })
    }

    fn relations(&self, Wanted { address, spec }: &Wanted) -> Relations {
        let secret = spec.secret_ref.iter().map(|secret| secret.or_in(Some(&address.namespace)));
        Relations {
            within: vec![address.workload_key(), NAMESPACES.key(None, &address.namespace)],
            uses: secret.map(|secret| secret.key(&SECRETS)).collect(),
            follows: usage::needs(spec),
            leases: spec.image.as_deref().map(rbd::lease_key).into_iter().collect(),
            ..Relations::of(address.key())
        }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Inline>> {
        let address = &wanted.address;
        let workload = context.client.get(&address.kind.collection, address.place()).await?;
        workload.map_or(Ok(None), |object| Inline::find(address, &object))
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Inline>>> {
        let mut found = vec![Found::Unknown; wanted.len()];
        for kind in Workload::kinds() {
            let all = found.iter_mut().zip(wanted.iter().map(|it| &it.address));
            let of_kind = Vec::from_iter(all.filter(|(_, address)| address.kind == kind));
            let names = Vec::from_iter(of_kind.iter().map(|(_, address)| address.place()));
            let listed = context.client.list_for(&kind.collection, &names).await?;
            let Some(listed) = listed else { continue };
            for (slot, address) in of_kind {
                let Some(object) = listed.get(&address.workload_key()) else { continue };
                *slot = Inline::find(address, object).map_or(Found::Unknown, Found::from);
            }
        }
        Ok(found)
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Inline>> {
        list(context).await.map(Listing::from)
    }

    fn export(&self, live: &Inline) -> Result<Export> {
        Export::new(live.address.to_string(), live.attributes())
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), ..Capabilities::NONE }
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        Wanted { address, spec }: &Wanted,
        transition: Transition<'_, Inline>,
    ) -> Result<Verdict<Write>> {
        plan::plan(context, address, spec, transition).await
    }

    async fn dry_run(&self, context: &Context<'_>, _: &Wanted, write: &Write) -> Result<()> {
        // The workload itself may still have to be written.
        let is_pending = context.ledger.simulated(&write.old.identity()).is_some();
        if is_pending { Ok(()) } else { advise(context, write.request.check(context).await) }
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Inline>> {
        let sent = advise(context, write.request.send(context).await)?;
        let workload = race::confirm(context, Some(&write.old), sent).await?;
        Inline::find(&wanted.address, &workload).map(Found::from)
    }

    fn second_look(&self, write: &Write) -> Option<Box<dyn SecondLook<Self>>> {
        Some(Box::new(race::Unconfirmed(Some(write.old.clone()))))
    }
}

#[async_trait(?Send)]
impl Owned<Self> for InlineSource {
    async fn ownership(&self, _: &Context<'_>, live: &Inline) -> Result<Ownership> {
        Ok(live.ownership())
    }

    fn once_sensitive(&self, live: &Inline) -> BTreeSet<String> {
        let (all, prefix) = (sensitive::of(&live.workload.object), live.address.sensitive(""));
        all.iter().filter_map(|it| it.strip_prefix(&prefix)).map(Into::into).collect()
    }

    async fn record_sensitive(
        &self,
        context: &Context<'_>,
        _: &Wanted,
        live: &Inline,
        paths: BTreeSet<String>,
    ) -> Result<()> {
        let places = paths.iter().map(|path| live.address.sensitive(path)).collect();
        sensitive::add(context, &live.workload.object, places).await
    }

    async fn plan_release(
        &self,
        context: &Context<'_>,
        live: &Inline,
        _: Release,
    ) -> Result<Plan<Write>> {
        Ok(plan::release(context, live))
    }
}

/// Where an inline volume is: `namespace/kind/workload/volume`.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("{}", self.key().path())]
pub struct Address {
    pub namespace: String,
    kind: &'static Kind,
    workload: String,
    volume: String,
}

impl Address {
    pub fn parse(title: &str) -> Result<Self> {
        let [namespace, kind, workload, volume] = title.split('/').collect::<Vec<_>>()[..] else {
            let problem = "is neither a volume's name nor namespace/kind/workload/volume";
            return Err(Error::at("name", format!("'{title}' {problem}")));
        };
        names::check_label("name", namespace)?;
        names::check_subdomain("name", workload)?;
        names::check_label("name", volume)?;
        Ok(Self {
            namespace: namespace.into(),
            kind: workload::find_kind(kind)?,
            workload: workload.into(),
            volume: volume.into(),
        })
    }

    pub fn key(&self) -> Key {
        let workload =
            format!("{}/{}/{}", self.namespace, workload::word(self.kind), self.workload);
        Key::new(KUBERNETES, "inline volume", &self.volume).within(Some(&workload))
    }

    pub fn workload_key(&self) -> Key {
        self.kind.collection.key(Some(&self.namespace), &self.workload)
    }

    /// Each volume has its own field manager, so that the workload's owner never applies it away.
    /// The name is stored on users' servers, so it never changes.
    fn manager(&self, owner: Option<&str>) -> String {
        let owner = owner.map(|name| format!(":{name}")).unwrap_or_default();
        format!("tautline-volume-{}{owner}", self.volume)
    }

    /// How the workload's list of Sensitive places names one of this volume's attributes.
    fn sensitive(&self, path: &str) -> String {
        format!("{}:{path}", self.volume)
    }

    fn place(&self) -> Place<'_> {
        (Some(&self.namespace), &self.workload)
    }

    async fn workload(&self, context: &Context<'_>) -> Result<Option<Object>> {
        view::get(context, &self.kind.collection, self.place()).await
    }
}

/// A live inline volume.
#[derive(Clone)]
pub struct Inline {
    pub address: Address,
    workload: Workload,
    pub source: Source,
}

impl AsRef<Object> for Inline {
    fn as_ref(&self) -> &Object {
        &self.workload.object
    }
}

impl Inline {
    /// The volume at `address`, given its workload.
    pub fn find(address: &Address, object: &Object) -> Result<Option<Self>> {
        let workload = Workload::parse(address.kind, object)?;
        let Some(entry) = workload.volumes().find(|entry| entry["name"] == address.volume) else {
            return Ok(None);
        };
        let Some(source) = entry.get("rbd").and_then(|rbd| Source::deserialize(rbd).ok()) else {
            let (key, name) = (address.workload_key(), &address.volume);
            let problem = format!("{key} has a volume '{name}' that is not an RBD volume");
            let hint = "Tautline leaves it alone; choose another name";
            return Err(Error::refused(problem).hint(hint));
        };
        Ok(Some(Self { address: address.clone(), workload, source }))
    }

    pub fn secret(&self) -> Option<Reference> {
        self.source.secret_ref.as_ref().map(|it| it.or_in(Some(&self.address.namespace)))
    }

    fn is_added_by(&self, owner: Option<&str>) -> bool {
        self.workload.volume_added_by(&self.address.manager(owner), &self.address.volume)
    }

    /// Each holder's field manager is credited with the volume's entry.
    fn ownership(&self) -> Ownership {
        let prefix = self.address.manager(Some(""));
        let owners = self.workload.managers().filter_map(|it| it.strip_prefix(&prefix)).map(Some);
        let holders = owners.chain([None]).filter(|owner| self.is_added_by(*owner));
        let holders = BTreeSet::from_iter(holders.map(Holder::plain));
        Ownership { is_created: !holders.is_empty(), holders, ..Ownership::default() }
    }

    /// Whether Tautline added a mount, for any owner.
    fn has_added(&self, mount: &Mount) -> bool {
        let manager = self.address.manager(None);
        let mut ours = self.workload.managers().filter(|it| it.split(':').next() == Some(&manager));
        ours.any(|manager| self.workload.mount_added_by(manager, mount))
    }

    fn uses(&self, list: &'static str) -> Vec<Mount> {
        let own = self.workload.uses(list).filter(|(volume, _)| *volume == self.address.volume);
        own.map(|(_, mount)| mount).collect()
    }

    pub fn attributes(&self) -> Spec {
        let first = self.uses("volumeMounts").into_iter().next();
        let (container, mount_path) = first.map(|mount| (mount.container, mount.path)).unzip();
        Spec { container, mount_path, ..self.source.attributes() }
    }

    /// The inline volumes of a workload, unless it is a copy of another's template.
    pub fn all_in(object: &Object) -> Result<Vec<Self>> {
        let Some(kind) = Workload::kinds().find(|kind| object.is(&kind.collection)) else {
            return Ok(Vec::new());
        };
        let workload = Workload::parse(kind, object)?;
        let is_copy = workload.controller().is_some();
        let entries = workload.volumes().filter(|it| it.get("rbd").is_some() && !is_copy);
        let namespace = object.namespace().unwrap_or_default().into();
        let home =
            Address { namespace, kind, workload: object.name().into(), volume: String::new() };
        let addresses =
            entries.map(|it| Address { volume: tree::text(&it["name"]), ..home.clone() });
        addresses.filter_map(|address| Self::find(&address, object).transpose()).collect()
    }
}

/// The image that the volume at `address` writes to, after the run's changes so far.
pub async fn written_image(context: &Context<'_>, address: &Address) -> Result<Option<Image>> {
    let source = match context.ledger.simulated(&address.key()) {
        Some(Effect::Removed) => None,
        Some(Effect::Written(Some(source))) => source.downcast_ref::<Source>().cloned(),
        _ => match address.workload(context).await? {
            Some(workload) => Inline::find(address, &workload)?.map(|inline| inline.source),
            None => None,
        },
    };
    Ok(source.filter(|source| !source.read_only).map(|source| source.image()))
}

/// Every inline volume, except for the copies in controlled workloads, such as a Deployment's pods.
pub async fn list(context: &Context<'_>) -> Result<Vec<Inline>> {
    let mut volumes = Vec::new();
    for kind in Workload::kinds() {
        let listed = context.client.list(kind.collection.all()).await;
        for object in listed.map_err(|error| error.during("looking for inline volumes"))? {
            volumes.extend(Inline::all_in(&object)?);
        }
    }
    Ok(volumes)
}

/// Checks what an inline volume can't have.
fn check(address: &Address, spec: &Spec) -> Result<()> {
    let storage = ["capacity", "access_modes", "volume_mode", "storage_class", "reclaim_policy"];
    let others = ["mount_options", "labels", "claim", "rebind", "key", "key_from"];
    if let Some(attribute) =
        spec.first_of(&[&storage[..], &others].concat()).or(spec.first_for_csi())
    {
        return Err(Error::at(attribute, "belongs to a PersistentVolume, not to an inline volume"));
    }
    if spec.driver == Some(Driver::Csi) {
        return Err(Error::at("driver", "ceph-csi has no inline volumes")
            .hint("Declare a PersistentVolume and a claim instead"));
    }
    let home = &address.namespace;
    if spec.secret_ref.iter().flat_map(|secret| &secret.namespace).any(|it| it != home) {
        let problem = format!("must be in the workload's namespace, {home}");
        return Err(Error::at("secret_ref", problem));
    }
    match (&spec.container, &spec.mount_path) {
        (Some(_), None) => Err(Error::at("container", "needs mount_path beside it")),
        (_, Some(path)) if !path.starts_with('/') => {
            Err(Error::at("mount_path", "must be an absolute path"))
        }
        (container, _) => container.iter().try_for_each(|it| names::check_label("container", it)),
    }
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
