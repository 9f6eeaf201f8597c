//! `nomad_csi_volume` and `nomad_csi_volume_registration`.

mod guards;
mod plan;
mod plugin;
mod secrets;
pub mod snapshot;
mod spec;
mod topology;
mod volume;
mod wanted;
mod write;

use std::marker::PhantomData;
use std::time::Duration;

use async_trait::async_trait;

use self::spec::{CsiSpec, Declared};
use self::volume::Volume;
use self::wanted::Wanted;
use self::write::Write;
use super::client::{Context, concurrently};
use super::{Client, namespace, size};
use crate::model::{
    Ambiguous, Capabilities, Descriptor, Ensure, Export, Found, Key, Listing, Relations,
    ResourceType, Result, Transition, Verdict,
};

pub use self::spec::{Creation, Registration};

const TITLE: &str = "The volume's ID, or `NAMESPACE/ID`. \
                     With a `volume_id` that differs, it is the display name, as in Terraform.";

/// Implements both CSI volume types. `Spec` says which.
pub struct CsiVolume<Spec>(PhantomData<fn() -> Spec>);

impl<Spec> CsiVolume<Spec> {
    pub const TYPE: Self = Self(PhantomData);
}

/// A volume, and the title that means only it.
#[derive(Clone)]
pub struct Live {
    title: String,
    volume: Volume,
}

impl Live {
    fn new(client: &Client, volume: Volume) -> Self {
        Self { title: namespace::title(client, &volume.namespace, &volume.id), volume }
    }
}

#[async_trait]
impl<Spec: CsiSpec> ResourceType for CsiVolume<Spec> {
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
        let descriptor = Descriptor::new::<Spec>(TITLE, Duration::from_secs(120));
        let immutable: Vec<&str> = plan::IMMUTABLE
            .into_iter()
            .filter(|name| descriptor.attribute(name).is_some())
            .collect();
        Spec::describe(descriptor.outputs::<Spec::Outputs>())
            .misused(&["capacity"], size::ASK_FOR_SIZE)
            .immutable(&immutable)
            .parameters(&["volume_id", "namespace", "secrets"])
            .filters(&["namespace"])
            .refreshable()
            .example(Spec::EXAMPLE)
    }

    fn resolve(&self, name: &str, _: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::new(Spec::WORKFLOW, name, spec.declared())
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        wanted.relations()
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { ambiguous: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        let client = context.client;
        let volume = volume::get(client, wanted.namespace(client), &wanted.id).await?;
        Ok(volume.map(|volume| Live::new(client, volume)))
    }

    /// Nomad's list lacks most attributes, so each volume is still read alone, but concurrently.
    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Live>>> {
        let reads =
            concurrently(wanted.iter().map(|each| self.read(context, each)).collect()).await;
        Ok(reads.into_iter().map(|read| read.map_or(Found::Unknown, Found::from)).collect())
    }

    async fn list(&self, context: &Context<'_>, query: Spec) -> Result<Listing<Live>> {
        let (client, Declared { common, .. }) = (context.client, query.declared());
        let listed = namespace::to_list(client, common.namespace.as_deref());
        let stubs = volume::stubs(client, listed, None).await?;
        let (readable, unreadable): (Vec<_>, Vec<_>) =
            stubs.iter().partition(|stub| wanted::check_id(&stub.id).is_ok());
        let reads = readable.into_iter().map(|stub| async {
            let read = volume::get(client, &stub.namespace, &stub.id).await;
            (stub.namespace.as_str(), read.map(|found| found.map(|it| Live::new(client, it))))
        });
        let mut listing = namespace::listing(listed, concurrently(reads.collect()).await)?;
        let gaps =
            unreadable.iter().map(|it| format!("Nomad can't read volume '{}', by its ID", it.id));
        listing.gaps.extend(gaps);
        Ok(listing)
    }

    fn export(&self, live: &Live) -> Result<Export> {
        let (spec, outputs) = Spec::of(&live.volume);
        Export::with_outputs(&live.title, spec, outputs)
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        Ok(match transition {
            Transition::Create => plan::create(context, wanted).await?.into(),
            Transition::Update(live) => plan::update(context, wanted, &live.volume)?,
            Transition::Replace(live) => plan::replace(context, wanted, &live.volume).await?.into(),
            Transition::Delete(live) => plan::delete(context, wanted, &live.volume).await?.into(),
        })
    }

    async fn dry_run(&self, context: &Context<'_>, _: &Wanted, write: &Write) -> Result<()> {
        write.dry_run(context, Spec::WORKFLOW).await
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Live>> {
        write.apply(context, wanted).await.map(|()| Found::Unknown)
    }
}

#[async_trait]
impl<Spec: CsiSpec> Ambiguous<Self> for CsiVolume<Spec> {
    async fn server_key(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        _: Option<&Live>,
    ) -> Result<Option<Key>> {
        Ok(Some(volume::key(Some(wanted.namespace(context.client)), &wanted.id)))
    }
}
