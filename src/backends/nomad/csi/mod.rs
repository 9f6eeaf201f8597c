//! `nomad_csi_volume` and `nomad_csi_volume_registration`.

mod api;
mod capacity;
mod ceph;
pub mod check;
mod disks;
mod following;
mod guards;
mod journal;
mod live;
mod mountable;
mod plan;
mod plugin;
mod secrets;
pub mod snapshot;
mod spec;
mod topology;
pub mod usage;
mod volume;
mod wanted;
mod write;
mod write_only;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::live::Live;
use self::spec::{Outputs, Spec};
use self::wanted::Wanted;
use self::write::Write;
use super::client::{Context, concurrently};
use super::record::Read;
use super::workflow::VolumeType;
use super::{Client, namespace, size};
use crate::model::{
    Ambiguous, Capabilities, Descriptor, Ensure, ErrorKind, Export, Found, Key, Listing, Misuse,
    Owned, Ownership, Plan, Projection, Relations, Release, ResourceType, Result, Transition,
    Verdict,
};

use crate::support::rbd;

const TITLE: &str = "The volume's ID, or `NAMESPACE/ID`. \
                     With a `volume_id` that differs, it is the display name, as in Terraform.";

pub const CREATION: CsiVolume = CsiVolume(spec::CREATION);
pub const REGISTRATION: CsiVolume = CsiVolume(spec::REGISTRATION);

/// Implements both CSI volume types.
pub struct CsiVolume(VolumeType);

#[async_trait(?Send)]
impl ResourceType for CsiVolume {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;
    const HAS_LIVE_RELATIONS: bool = true;

    fn descriptor(&self) -> Descriptor {
        let register = "To use storage that exists, declare a nomad_csi_volume_registration";
        let both = Descriptor::new::<Spec>(TITLE, Duration::from_secs(120))
            .immutable(&plan::IMMUTABLE)
            .parameters(&["volume_id", "namespace", "secrets", "key_from", "deregister_on_destroy"])
            .secret_texts("secrets", secrets::in_secrets)
            .secret_texts("mount_options", secrets::in_mount_options)
            .free_text(&["parameters", "context"])
            .filters(&["namespace"])
            .outputs::<Outputs>()
            .misused(&["capacity"], size::ASK_FOR_SIZE)
            .misused(&["external_id"], Misuse::ExistingData(register))
            .misused(&["context"], Misuse::Setting(register))
            .owned()
            .refreshable();
        self.0.describe(both)
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::new(self.0.workflow, name, ensure, spec)
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        wanted.relations()
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), ambiguous: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        live::read(context, wanted, Read::Fresh).await
    }

    /// Nomad's list lacks most attributes, so each volume is still read alone, but concurrently.
    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Live>>> {
        let reads = wanted.iter().map(|each| live::read(context, each, Read::Listed));
        let reads = concurrently(reads.collect()).await;
        Ok(reads.into_iter().map(|read| read.map_or(Found::Unknown, Found::from)).collect())
    }

    async fn list(&self, context: &Context<'_>, query: Spec) -> Result<Listing<Live>> {
        live::list(context, namespace::to_list(context.client, query.namespace.as_deref())).await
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
        let wanted = &*wanted.with_key(context).await?;
        let mut verdict = match transition {
            Transition::Create => plan::create(context, wanted).await?.into(),
            Transition::Update(live) => plan::update(context, wanted, live).await?,
            Transition::Replace(live) => plan::replace(context, wanted, live).await?.into(),
            Transition::Delete(live) => plan::delete(context, wanted, live).await?.into(),
        };
        if let Verdict::Write(plan) = &mut verdict {
            if plan.write.sends_credentials(wanted) {
                context.client.confidential.clone()?;
            }
            plan.projection = plan.write.action.sent().map(|it| Arc::new(it.clone()) as Projection);
        }
        let secrets = wanted.spec.secrets.as_ref().filter(|_| wanted.ensure == Ensure::Present);
        let key = secrets.and_then(ceph::key);
        if let Some((user, key)) =
            wanted.ceph_user().zip(key).filter(|_| wanted.spec.key_from.is_none())
        {
            rbd::access::check_key(context, user, key)?;
        }
        Ok(verdict)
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
        write.apply(context, &*wanted.with_key(context).await?).await.map(|()| Found::Unknown)
    }

    /// Adopts the disk and the write-only values of a volume that someone else made. That changes no volume, so it isn't
    /// reported, and a token may well lack the right.
    async fn await_ready(&self, context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<()> {
        let wanted = &*wanted.with_key(context).await?;
        let adoption = async {
            disks::adopt(context, &live.volume, &live.record).await?;
            let Some(facts) = write_only::assumed(context, wanted, live).await else {
                return Ok(());
            };
            live.record.clone().save(context, &live.volume.instance().id, facts).await
        };
        if let Err(error) = adoption.await
            && !matches!(error.kind, ErrorKind::Denied | ErrorKind::Conflict)
        {
            context
                .warnings
                .add(format!("CSI volume '{}' has no record yet: {}", live.title, error.message));
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Owned<Self> for CsiVolume {
    async fn ownership(&self, context: &Context<'_>, live: &Live) -> Result<Ownership> {
        live.record.ownership(context, self.0.workflow, &usage::keys(context, &live.volume))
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
