//! `nomad_dynamic_host_volume` and `nomad_dynamic_host_volume_registration`.

mod constraint;
mod creation;
mod guards;
mod listing;
mod lookup;
mod paths;
mod placement;
mod plan;
mod records;
mod replacement;
mod spec;
mod spelling;
mod volume;
mod wanted;
mod write;

use std::collections::BTreeSet;

use async_trait::async_trait;

use self::spec::Spec;
use self::volume::Live;
use self::wanted::{Wanted, volume_key};
use self::write::Write;
use super::Client;
use super::client::Context;
use super::wire::NO_ID;
use super::workflow::VolumeType;
use crate::model::{
    Ambiguous, Capabilities, Descriptor, Ensure, ErrorKind, Export, Found, Intent, Key, Listing,
    Need, Owned, Ownership, Plan, Relations, Release, ResourceType, Result, Rights, Transition,
    Verdict, unless, unless_denied,
};

pub use self::lookup::{OLDEST_NOMAD, predates_host_volumes};
pub use self::write::REMOVAL_RIGHT;

pub const CREATION: HostVolume = HostVolume(spec::CREATION);
pub const REGISTRATION: HostVolume = HostVolume(spec::REGISTRATION);

/// Implements both host volume types.
pub struct HostVolume(VolumeType);

#[async_trait(?Send)]
impl ResourceType for HostVolume {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;
    const HAS_LIVE_RELATIONS: bool = true;

    fn descriptor(&self) -> Descriptor {
        spec::descriptor(&self.0)
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::new(self.0.workflow, name, ensure, spec)
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        wanted.relations()
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities {
            ambiguous: Some(self),
            rights: Some(self),
            owned: Some(self),
            ..Capabilities::NONE
        }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        lookup::read(context, wanted).await
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Live>>> {
        Ok(lookup::read_many(context, wanted).await)
    }

    async fn list(&self, context: &Context<'_>, query: Spec) -> Result<Listing<Live>> {
        lookup::list(context, self.0.workflow, query).await
    }

    fn export(&self, live: &Live) -> Result<Export> {
        spec::export(&self.0, live)
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        Ok(match transition {
            Transition::Create => plan::create(context, wanted).await?.into(),
            Transition::Update(live) => plan::update(context, wanted, live).await?,
            Transition::Replace(live) => plan::replace(context, wanted, live).await?.into(),
            Transition::Delete(live) => plan::delete(context, wanted, live).await?.into(),
        })
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Live>> {
        let made = write.apply(context, self.0.workflow).await?;
        let (title, identity) = (wanted.title.clone(), Some(wanted.identity()));
        let live =
            made.map(|(volume, record)| Live { title, identity, volume, record, node_name: None });
        Ok(live.map_or(Found::Unknown, Found::Present))
    }

    async fn await_ready(&self, context: &Context<'_>, _: &Wanted, live: &Live) -> Result<()> {
        write::await_ready(context, &live.volume).await
    }
}

#[async_trait(?Send)]
impl Owned<Self> for HostVolume {
    async fn ownership(&self, context: &Context<'_>, live: &Live) -> Result<Ownership> {
        let mut spellings = Vec::from_iter(live.identity.clone());
        // The others take a request.
        if spellings.iter().any(|key| context.ledger.intent(key) == Some(Intent::Purge)) {
            spellings.extend(spelling::of_volume(context, &live.volume).await?);
        }
        live.record.ownership(context, self.0.workflow, &spellings)
    }

    fn once_sensitive(&self, live: &Live) -> BTreeSet<String> {
        live.record.recorded().sensitive
    }

    async fn record_sensitive(
        &self,
        context: &Context<'_>,
        _: &Wanted,
        live: &Live,
        paths: BTreeSet<String>,
    ) -> Result<()> {
        live.record.add_sensitive(context, &live.volume.instance(), paths).await
    }

    async fn plan_release(
        &self,
        context: &Context<'_>,
        live: &Live,
        _: Release,
    ) -> Result<Plan<Write>> {
        Ok(plan::release(context, live))
    }
}

#[async_trait(?Send)]
impl Rights<Self> for HostVolume {
    async fn missing_rights(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        _: Need,
    ) -> Result<Option<Vec<String>>> {
        // `doctor` checks the rights in its general examination. This read only fails the resource if
        // Nomad is too old for host volumes, which that examination merely notes.
        let namespace = wanted.namespace(context.client);
        unless_denied(lookup::get(context.client, namespace, NO_ID).await).map(|_| None)
    }
}

#[async_trait(?Send)]
impl Ambiguous<Self> for HostVolume {
    async fn server_key(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        live: Option<&Live>,
    ) -> Result<Option<Key>> {
        let node_id = match live {
            Some(live) => Some(live.volume.node_id.clone()),
            // The error means that the declaration names no node that exists.
            None => unless(ErrorKind::Invalid, plan::destination(context, wanted).await)?.flatten(),
        };
        let namespace = wanted.namespace(context.client);
        Ok(node_id.map(|id| volume_key(&wanted.name, Some(namespace), Some(&id))))
    }

    async fn explain_absence(&self, context: &Context<'_>, wanted: &Wanted) -> Result<()> {
        lookup::warn_of_unknown_node(context, wanted).await
    }
}
