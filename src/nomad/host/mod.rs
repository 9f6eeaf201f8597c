//! `nomad_dynamic_host_volume` and `nomad_dynamic_host_volume_registration`.

mod guards;
mod lookup;
mod plan;
mod spec;
mod syntax;
mod volume;
mod wanted;
mod write;

use std::marker::PhantomData;

use async_trait::async_trait;

pub use self::lookup::NO_VOLUME;
use self::spec::HostSpec;
pub use self::spec::{Creation, Registration};
use self::volume::Volume;
use self::wanted::Wanted;
use self::write::Write;
use super::{Client, Context};
use crate::resource::{
    Descriptor, Ensure, Export, Found, Plan, Relations, ResourceType, Result, Transition,
};

/// Either type, by its attributes.
pub struct HostVolume<Spec>(PhantomData<fn() -> Spec>);

impl<Spec> HostVolume<Spec> {
    pub const TYPE: Self = Self(PhantomData);
}

/// A volume, and the title that means only it.
#[derive(Clone)]
pub struct Live {
    title: String,
    volume: Volume,
    /// Set if a removal names an unknown node, and this volume only shares the name. It is left
    /// alone. The plan gives this warning, as one from a read ahead would be dropped.
    near_miss: Option<String>,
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

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        match lookup::read(context, wanted).await? {
            Some(volume) => Ok(Some(wanted.found(volume))),
            None => lookup::near_miss(context, wanted).await,
        }
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Live>>> {
        Ok(lookup::read_many(context, wanted).await)
    }

    async fn list(&self, context: &Context<'_>, query: Spec) -> Result<Vec<Live>> {
        lookup::list(context, Spec::WORKFLOW, &query.declared()?).await
    }

    fn export(&self, live: &Live) -> Result<Export> {
        Spec::export(&live.title, &live.volume)
    }

    fn server_id(&self, live: &Live) -> Option<String> {
        let Volume { namespace, id, .. } = &live.volume;
        live.near_miss.is_none().then(|| format!("host volume {namespace}/{id}"))
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Option<Plan<Write>>> {
        match transition {
            Transition::Create => plan::create(context, wanted).await.map(Some),
            Transition::Update(live) => plan::update(context, wanted, &live.volume).await,
            Transition::Replace(live) => {
                plan::replace(context, wanted, &live.volume).await.map(Some)
            }
            Transition::Delete(Live { near_miss: Some(warning), .. }) => {
                context.warnings.add(warning);
                Ok(None)
            }
            Transition::Delete(live) => plan::delete(context, wanted, &live.volume).await.map(Some),
        }
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Option<Live>> {
        Ok(write.apply(context, Spec::WORKFLOW).await?.map(|volume| wanted.found(volume)))
    }

    async fn await_ready(&self, context: &Context<'_>, _: &Wanted, live: &Live) -> Result<()> {
        write::await_ready(context, &live.volume).await
    }
}
