//! `kubernetes_rbd_volume_source`: an RBD image, held by a PersistentVolume or inline in a workload.

mod backing;
mod cache;
mod census;
mod credentials;
mod csi;
mod csi_config;
pub mod doctor;
mod image;
mod inline;
mod journal;
mod monitor;
mod persistent;
mod read_only;
mod removal;
mod replace;
mod source;
mod spec;
mod volume;
mod workload;

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;

use self::inline::{Address, Inline};
use self::spec::{Outputs, Spec};
use self::volume::Volume;
use super::Context;
use super::{Client, Object, client, names, object};
use crate::http::Request;
use crate::kubernetes::storage::VOLUMES;
use crate::resource::{
    Descriptor, Ensure, Error, Export, Found, Plan, Relations, ResourceType, Result, Transition,
    Warnings,
};

/// What a PersistentVolume can't change in place.
const IMMUTABLE: [&str; 15] = [
    "monitors",
    "image",
    "pool",
    "user",
    "keyring",
    "secret_ref",
    "fs_type",
    "read_only",
    "volume_mode",
    "driver",
    "cluster_id",
    "csi_driver",
    "mounter",
    "map_options",
    "image_features",
];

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

/// One thing for a PersistentVolume, another for an inline volume.
#[derive(Clone)]
pub enum Held<P, I> {
    Persistent(P),
    Inline(I),
}

/// A checked declaration.
pub struct Wanted {
    place: Held<String, Address>,
    spec: Spec,
}

type Live = Held<Volume, Inline>;
type Write = Held<persistent::Write, Option<Request>>;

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
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = true;

    fn name(&self) -> &str {
        "kubernetes_rbd_volume_source"
    }

    fn descriptor(&self) -> Descriptor {
        let name = "The name of the PersistentVolume, or `namespace/kind/workload/volume` for an inline volume.";
        Descriptor::new::<Spec>(name, Duration::from_secs(60))
            .outputs::<Outputs>()
            .immutable(&IMMUTABLE)
            .since_protocol_2(&[
                "key",
                "csi_driver",
                "mounter",
                "map_options",
                "image_features",
                "volume_handle",
                "rados_namespace",
            ])
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, _: Ensure, mut spec: Spec) -> Result<Wanted> {
        spec.check()?;
        if name.contains('/') {
            let address = Address::parse(name)?;
            inline::check(&address, &spec)?;
            spec.secret_ref.iter_mut().for_each(|secret| secret.namespace = None);
            return Ok(Wanted { place: Held::Inline(address), spec });
        }
        names::check_subdomain("name", name)?;
        if let Some(attribute) = spec.first_of(&["mount_path", "container"]) {
            return Err(Error::at(attribute, "belongs to an inline volume")
                .hint("Its title is namespace/kind/workload/volume"));
        }
        Ok(Wanted { place: Held::Persistent(name.into()), spec })
    }

    fn relations(&self, Wanted { place, spec }: &Wanted) -> Relations {
        match place {
            Held::Persistent(name) => {
                let claim = spec.reservation().flatten();
                let secret = (spec.secret_ref.as_ref())
                    .map(|secret| credentials::key_of(&secret.beside(claim.as_ref())));
                let login = spec.key.as_ref().map(|key| key.expose().to_owned());
                // The choice of driver must wait for a ceph-csi that the same run installs.
                let settings = csi_config::settings_keys(spec.csi_driver.as_deref());
                Relations {
                    shares: secret.clone().zip(login).into_iter().collect(),
                    uses: secret.into_iter().chain(settings).collect(),
                    ..Relations::of(VOLUMES.key(None, name))
                }
            }
            Held::Inline(address) => Relations {
                within: vec![
                    address.workload_key(),
                    object::key("v1", "Namespace", None, &address.namespace),
                ],
                uses: (spec.secret_ref.iter())
                    .map(|secret| credentials::key_of(&secret.or_in(Some(&address.namespace))))
                    .collect(),
                ..Relations::of(address.key())
            },
        }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        Ok(match &wanted.place {
            Held::Persistent(name) => persistent::read(context, name).await?.map(Held::Persistent),
            Held::Inline(address) => inline::read(context, address).await?.map(Held::Inline),
        })
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Live>>> {
        let (mut names, mut addresses) = (Vec::new(), Vec::new());
        for each in wanted {
            match &each.place {
                Held::Persistent(name) => names.push(name.as_str()),
                Held::Inline(address) => addresses.push(address),
            }
        }
        let mut volumes = persistent::read_many(context, &names).await?.into_iter();
        let mut entries = inline::read_many(context, &addresses).await?.into_iter();
        let found = wanted.iter().map_while(|each| match each.place {
            Held::Persistent(_) => Some(volumes.next()?.map(Held::Persistent)),
            Held::Inline(_) => Some(entries.next()?.map(Held::Inline)),
        });
        Ok(found.collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Vec<Live>> {
        let volumes = persistent::list(context).await?.into_iter().map(Held::Persistent);
        Ok(volumes.chain(inline::list(context).await?.into_iter().map(Held::Inline)).collect())
    }

    fn export(&self, live: &Live) -> Result<Export> {
        match live {
            Held::Persistent(volume) => {
                let phase =
                    volume.journal.as_ref().map(|_| "Replacing".into()).or(volume.phase.clone());
                let outputs = Outputs {
                    phase,
                    provisioner: volume.provisioner(),
                    volume_handle: volume.backing.csi.as_ref().map(|csi| csi.handle.clone()),
                    rados_namespace: volume.backing.image().namespace.filter(|it| !it.is_empty()),
                };
                Export::new(volume.object.name(), State { spec: volume.attributes(), outputs })
            }
            Held::Inline(entry) => Export::new(entry.address.to_string(), entry.attributes()),
        }
    }

    fn created_by_tautline(&self, live: &Live) -> Result<bool> {
        Ok(match live {
            Held::Persistent(volume) => volume.object.created_by_tautline(&VOLUMES),
            Held::Inline(entry) => entry.created_by_tautline(),
        })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Option<Plan<Write>>> {
        Ok(match &wanted.place {
            Held::Persistent(name) => {
                let transition = transition.narrow(|live| {
                    if let Held::Persistent(volume) = live { Some(volume) } else { None }
                });
                persistent::plan(context, name, &wanted.spec, transition)
                    .await?
                    .map(|plan| plan.map(Held::Persistent))
            }
            Held::Inline(address) => {
                let transition = transition
                    .narrow(|live| if let Held::Inline(entry) = live { Some(entry) } else { None });
                inline::plan(context, address, &wanted.spec, transition)
                    .await?
                    .map(|plan| plan.map(Held::Inline))
            }
        })
    }

    async fn rehearse(&self, context: &Context<'_>, planned: &Write) -> Result<()> {
        match planned {
            Held::Persistent(planned) => persistent::rehearse(context, planned).await,
            Held::Inline(Some(request)) => {
                write(context, &client::dry_run(request.clone())).await.map(drop)
            }
            Held::Inline(None) => Ok(()),
        }
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        planned: Write,
    ) -> Result<Option<Live>> {
        match (planned, &wanted.place) {
            (Held::Persistent(planned), Held::Persistent(name)) => {
                Ok(persistent::apply(context, name, &wanted.spec, planned)
                    .await?
                    .map(Held::Persistent))
            }
            (Held::Inline(Some(request)), Held::Inline(address)) => {
                Ok(Inline::find(address, &write(context, &request).await?)?.map(Held::Inline))
            }
            _ => self.read(context, wanted).await,
        }
    }
}

/// Sends a write, and adds the way out to the server's warning about the in-tree driver.
async fn write(context: &Context<'_>, request: &Request) -> Result<Object> {
    let from_server = Warnings::default();
    let written = context.client.write(request, &from_server).await;
    for warning in from_server.take() {
        // Without its field's path, the warning is the same for all volumes and is shown once.
        context.warnings.add(match warning.split_once(".rbd: ") {
            Some((_, text)) => format!(
                "in-tree RBD is {text}. To mount it there, install ceph-csi, then use a PersistentVolume with driver => csi and replace => true"
            ),
            None => warning,
        });
    }
    written
}
