//! `nomad_dynamic_host_volume` and `nomad_dynamic_host_volume_registration`.

mod constraint;
mod guards;
mod lookup;
mod plan;
mod spec;
mod volume;
mod wanted;
mod write;

use std::marker::PhantomData;

use async_trait::async_trait;

use self::spec::HostSpec;
use self::volume::Volume;
use self::wanted::Wanted;
use self::write::Write;
use super::Client;
use super::client::Context;
use super::wire::NO_ID;
use crate::model::{
    Ambiguous, Capabilities, Descriptor, Ensure, Export, Found, Key, Listing, Need, Relations,
    ResourceType, Result, Rights, Transition, Verdict, unless_denied,
};

pub use self::lookup::{OLDEST_NOMAD, predates_host_volumes};
pub use self::spec::{Creation, Registration};
pub use self::write::REMOVAL_RIGHT;

/// Implements both host volume types. `Spec` says which.
pub struct HostVolume<Spec>(PhantomData<fn() -> Spec>);

impl<Spec> HostVolume<Spec> {
    pub const TYPE: Self = Self(PhantomData);
}

/// A volume, and the title that means only it.
#[derive(Clone)]
pub struct Live {
    title: String,
    volume: Volume,
    /// Looked up only when the volume is read to be shown.
    node_name: Option<String>,
}

#[async_trait]
impl<Spec: HostSpec> ResourceType for HostVolume<Spec> {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;

    fn name(&self) -> &str {
        Spec::NAME
    }

    fn descriptor(&self) -> Descriptor {
        Spec::descriptor()
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::new(Spec::WORKFLOW, name, ensure, spec.declared()?)
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        wanted.relations()
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { ambiguous: Some(self), rights: Some(self), owned: None }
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
        lookup::list(context, Spec::WORKFLOW, &query.declared()?).await
    }

    fn export(&self, live: &Live) -> Result<Export> {
        let columns =
            vec![("node", live.node_name.as_ref().unwrap_or(&live.volume.node_id).clone())];
        Ok(Export { columns, ..Spec::export(live)? })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        Ok(match transition {
            Transition::Create => plan::create(context, wanted).await?.into(),
            Transition::Update(live) => plan::update(context, wanted, &live.volume).await?,
            Transition::Replace(live) => plan::replace(context, wanted, &live.volume).await?.into(),
            Transition::Delete(live) => plan::delete(context, wanted, &live.volume).await?.into(),
        })
    }

    async fn apply(&self, context: &Context<'_>, _: &Wanted, write: Write) -> Result<Found<Live>> {
        write.apply(context, Spec::WORKFLOW).await.map(|()| Found::Unknown)
    }

    async fn await_ready(&self, context: &Context<'_>, _: &Wanted, live: &Live) -> Result<()> {
        write::await_ready(context, &live.volume).await
    }
}

#[async_trait]
impl<Spec: HostSpec> Rights<Self> for HostVolume<Spec> {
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

#[async_trait]
impl<Spec: HostSpec> Ambiguous<Self> for HostVolume<Spec> {
    async fn server_key(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        live: Option<&Live>,
    ) -> Result<Option<Key>> {
        let node_id = match live {
            Some(live) => Some(live.volume.node_id.clone()),
            None => plan::known_destination(context, wanted).await?,
        };
        Ok(node_id.map(|id| wanted.key(Some(wanted.namespace(context.client)), Some(&id))))
    }

    async fn explain_absence(&self, context: &Context<'_>, wanted: &Wanted) -> Result<()> {
        lookup::warn_of_unknown_node(context, wanted).await
    }
}
