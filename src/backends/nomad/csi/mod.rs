//! `nomad_csi_volume` and `nomad_csi_volume_registration`.

mod plan;
mod plugin;
mod secrets;
pub mod snapshot;
mod spec;
mod topology;
mod volume;
mod wanted;
mod write;

use std::time::Duration;

use async_trait::async_trait;

use self::spec::{Outputs, Spec};
use self::volume::{Stub, Volume};
use self::wanted::Wanted;
use self::write::Write;
use super::client::{Context, concurrently};
use super::workflow::VolumeType;
use super::{Client, namespace, size};
use crate::model::{
    Ambiguous, Capabilities, Descriptor, Ensure, Export, Found, Key, Listing, Misuse, Relations,
    ResourceType, Result, Transition, Verdict,
};

const TITLE: &str = "The volume's ID, or `NAMESPACE/ID`. \
                     With a `volume_id` that differs, it is the display name, as in Terraform.";

pub const CREATION: CsiVolume = CsiVolume(spec::CREATION);
pub const REGISTRATION: CsiVolume = CsiVolume(spec::REGISTRATION);

/// Implements both CSI volume types.
pub struct CsiVolume(VolumeType);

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
impl ResourceType for CsiVolume {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        let register = "To use storage that exists, declare a nomad_csi_volume_registration";
        let both = Descriptor::new::<Spec>(TITLE, Duration::from_secs(120))
            .immutable(&plan::IMMUTABLE)
            .parameters(&["volume_id", "namespace", "secrets", "deregister_on_destroy"])
            .filters(&["namespace"])
            .outputs::<Outputs>()
            .misused(&["capacity"], size::ASK_FOR_SIZE)
            .misused(&["external_id"], Misuse::ExistingData(register))
            .misused(&["context"], Misuse::Setting(register))
            .refreshable();
        self.0.describe(both)
    }

    fn resolve(&self, name: &str, _: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::new(self.0.workflow, name, spec)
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
        let client = context.client;
        let listed = namespace::to_list(client, query.namespace.as_deref());
        let stubs = volume::stubs(client, listed, None).await?;
        let (readable, unreadable): (Vec<_>, Vec<_>) =
            stubs.iter().partition(|stub| wanted::check_id(&stub.id).is_ok());
        let reads = readable.into_iter().map(|stub| async {
            let read = volume::get(client, &stub.namespace, &stub.id).await;
            (stub.namespace.as_str(), read.map(|found| found.map(|it| Live::new(client, it))))
        });
        let mut listing = namespace::listing(listed, concurrently(reads.collect()).await)?;
        let gap = |stub: &Stub| format!("Nomad can't read volume '{}', by its ID", stub.id);
        listing.gaps.extend(unreadable.into_iter().map(gap));
        Ok(listing)
    }

    fn export(&self, live: &Live) -> Result<Export> {
        self.0.export(&live.title, Spec::of(&live.volume), Outputs::of(&live.volume))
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

    /// Under noop a plugin that isn't ready is no error: the real run would wait for it.
    async fn dry_run(&self, context: &Context<'_>, _: &Wanted, write: &Write) -> Result<()> {
        if let Some(obstacle) = write.obstacle(context.client, self.0.workflow).await? {
            context.warnings.add(format!("{obstacle}, so a real run would wait for it"));
        }
        Ok(())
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
impl Ambiguous<Self> for CsiVolume {
    async fn server_key(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        _: Option<&Live>,
    ) -> Result<Option<Key>> {
        Ok(Some(volume::key(Some(wanted.namespace(context.client)), &wanted.id)))
    }
}
