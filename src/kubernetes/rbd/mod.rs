//! `kubernetes_rbd_volume_source`.

mod monitor;
mod removal;
mod source;
mod spec;
mod volume;

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::json;

use self::source::Source;
use self::spec::{Outputs, ReclaimPolicy, Spec};
use self::volume::{VOLUMES, Volume};
use super::{Client, Object, client, names, object};
use crate::http::Request;
use crate::resource::{
    self, Changes, Descriptor, Ensure, Error, Export, Found, Plan, Relations, ResourceType, Result,
    Transition,
};

type Context<'a> = resource::Context<'a, Client>;

const EXAMPLE: &str = "
kubernetes_rbd_volume_source { 'db':
  ensure     => present,
  monitors   => ['ceph-a:6789', 'ceph-b:6789'],
  image      => 'db',
  pool       => 'kube',
  secret_ref => { 'name' => 'ceph' },
}";

/// The type.
pub struct RbdVolumeSource;

/// A checked declaration.
pub struct Wanted {
    name: String,
    spec: Spec,
}

/// A planned write.
pub enum Write {
    Send(Request),
    Remove(Object),
}

#[derive(Serialize)]
struct State {
    #[serde(flatten)]
    spec: Spec,
    #[serde(flatten)]
    outputs: Outputs,
}

#[async_trait]
impl ResourceType for RbdVolumeSource {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Volume;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = true;

    fn name(&self) -> &str {
        "kubernetes_rbd_volume_source"
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor::new::<Spec>("The name of the PersistentVolume.", Duration::from_secs(60))
            .outputs::<Outputs>()
            .immutable(&[
                "monitors",
                "image",
                "pool",
                "user",
                "keyring",
                "secret_ref",
                "fs_type",
                "read_only",
                "volume_mode",
            ])
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, _: Ensure, spec: Spec) -> Result<Wanted> {
        names::check_subdomain("name", name)?;
        spec.check()?;
        Ok(Wanted { name: name.into(), spec })
    }

    fn relations(&self, Wanted { name, spec }: &Wanted) -> Relations {
        let claims_namespace = spec.reservation().flatten().and_then(|claim| claim.namespace);
        let secret = spec
            .secret_ref
            .iter()
            .map(|secret| secret.or_in(claims_namespace.as_deref()).or_in(Some("default")));
        let uses = secret
            .map(|secret| object::key("v1", "Secret", secret.namespace.as_deref(), &secret.name))
            .collect();
        Relations { uses, ..Relations::of(VOLUMES.key(None, name)) }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Volume>> {
        context
            .client
            .get(&VOLUMES, None, &wanted.name)
            .await?
            .as_ref()
            .map(Volume::require)
            .transpose()
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Volume>>> {
        let names: Vec<_> = wanted.iter().map(|wanted| (None, wanted.name.as_str())).collect();
        let found =
            context.client.find_many(&VOLUMES, &names).await?.into_iter().map(
                |found| match found {
                    Found::Present(object) => {
                        Volume::require(&object).map_or(Found::Unknown, Found::Present)
                    }
                    Found::Absent => Found::Absent,
                    Found::Unknown => Found::Unknown,
                },
            );
        Ok(found.collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Vec<Volume>> {
        context
            .client
            .list(&VOLUMES, None)
            .await?
            .iter()
            .filter_map(|object| Volume::recognise(object).transpose())
            .collect()
    }

    fn export(&self, live: &Volume) -> Result<Export> {
        Export::new(
            live.object.name(),
            State { spec: live.attributes(), outputs: Outputs { phase: live.phase.clone() } },
        )
    }

    fn created_by_tautline(&self, live: &Volume) -> Result<bool> {
        Ok(live.object.created_by_tautline(&VOLUMES))
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Volume>,
    ) -> Result<Option<Plan<Write>>> {
        let Wanted { name, spec } = wanted;
        match transition {
            Transition::Create => {
                let mut volume = volume::build(name, spec);
                json_patch::merge(
                    &mut volume,
                    &json!({ "spec": { "rbd": Source::declared(spec)? } }),
                );
                Ok(Some(Plan::new(Write::Send(client::create(&VOLUMES, None, &volume)))))
            }
            Transition::Update(live) => plan_update(spec, live),
            Transition::Replace(_) => Err(Error::refused("a volume can't be replaced")
                .hint("Remove it, then declare it anew")),
            Transition::Delete(live) => {
                let hazard = removal::bound_claim(context, live)
                    .await?
                    .map(|claim| format!("it is bound to claim {claim}"));
                Ok(Some(Plan::new(Write::Remove(live.object.clone())).hazards(hazard)))
            }
        }
    }

    async fn rehearse(&self, context: &Context<'_>, write: &Write) -> Result<()> {
        match write {
            Write::Send(request) => context
                .client
                .write(&client::dry_run(request.clone()), context.warnings)
                .await
                .map(drop),
            Write::Remove(volume) => {
                context.client.remove(&client::dry_delete(&VOLUMES, volume), context.warnings).await
            }
        }
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        _: &Wanted,
        write: Write,
    ) -> Result<Option<Volume>> {
        match write {
            Write::Send(request) => {
                Volume::require(&context.client.write(&request, context.warnings).await?).map(Some)
            }
            Write::Remove(volume) => removal::remove(context, &volume).await.map(|()| None),
        }
    }
}

fn plan_update(spec: &Spec, live: &Volume) -> Result<Option<Plan<Write>>> {
    if live.metadata().deletion_timestamp.is_some() {
        return Err(
            Error::refused("it is being deleted").hint("It is created anew once it is gone")
        );
    }
    let mut changes = Changes::default();
    live.source.compare(spec, &mut changes);
    let patch = live.compare(spec, &mut changes);
    let changed = |attribute: &str| changes.0.iter().any(|change| change.attribute() == attribute);

    let mut hazards = Vec::new();
    if let Some(claim) =
        live.settings.claim_ref.as_ref().filter(|claim| claim.uid.is_some() && changed("claim"))
    {
        hazards.push(format!("it holds the data of claim {}", claim.reference()));
    }
    if changed("reclaim_policy")
        && spec.reclaim_policy != Some(ReclaimPolicy::Retain)
        && live.phase.as_deref() == Some("Released")
    {
        hazards.push("it is Released, so that policy would destroy its data at once".into());
    }
    let write = Write::Send(client::merge_patch(&VOLUMES, &live.object, patch));
    Ok(Plan::update(changes.0, write).map(|plan| plan.hazards(hazards)))
}
