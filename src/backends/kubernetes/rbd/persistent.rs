//! The RBD type, for a source that is held by a PersistentVolume.

use std::borrow::Cow;
use std::collections::BTreeSet;

use async_trait::async_trait;
use serde_json::Value;

use super::backing::Backing;
use super::key::{self, KeyWrite};
use super::source::DEFAULT_USER;
use super::spec::{Outputs, Spec};
use super::usage::{self, ImageRequirements};
use super::volume::{self, Volume};
use super::volume_index::{Reservations, Use, VolumeIndex};
use super::{
    access, advise, csi_config, leftovers, race, read, read_only, replace, reservation, update,
};
use super::{cloned, credentials};
use crate::backends::kubernetes::Client;
use crate::backends::kubernetes::api::{
    CLAIMS, Context, Mutation, NAMESPACES, Object, SECRETS, VOLUMES, head_start, names, tree,
};
use crate::backends::kubernetes::cluster::storage;
use crate::backends::kubernetes::lifecycle::release;
use crate::backends::kubernetes::lifecycle::removal::Removal;
use crate::backends::kubernetes::lifecycle::replacement::Replacement;
use crate::backends::kubernetes::ownership::{managers, sensitive};
use crate::model::{
    Attributes, Capabilities, Descriptor, Ensure, Error, Export, Found, Listing, Owned, Ownership,
    Plan, Relations, Release, ResourceType, Result, SecondLook, Transition, Verdict, declared_part,
};
use crate::support::rbd;

pub struct PersistentSource;

/// A checked declaration.
pub struct Wanted {
    name: String,
    spec: Spec,
}

/// A planned write.
pub enum Write {
    /// Creates or patches the volume, then writes its Secret.
    Send { old: Option<Object>, request: Option<Box<Mutation>>, key: Option<Box<KeyWrite>> },
    /// Begins, finishes or calls off a replacement.
    Replace(Box<Replacement>),
    /// Deletes the volume.
    Remove(Box<Removal>),
}

#[async_trait(?Send)]
impl ResourceType for PersistentSource {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Volume;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = true;

    fn descriptor(&self) -> Descriptor {
        super::descriptor()
    }

    fn resolve(&self, name: &str, _: Ensure, mut spec: Spec) -> Result<Wanted> {
        spec.check()?;
        spec.user = spec.key_from()?.map(|it| it.user).or(spec.user);
        names::check_subdomain("name", name)?;
        if let Some(attribute) = spec.first_for_inline() {
            return Err(Error::at(attribute, "belongs to an inline volume")
                .hint("Its title is namespace/kind/workload/volume"));
        }
        Ok(Wanted { name: name.into(), spec })
    }

    fn relations(&self, Wanted { name, spec }: &Wanted) -> Relations {
        let claim = spec.reservation().flatten();
        let secret = spec.secret_ref.as_ref().map(|it| it.beside(claim.as_ref()));
        let user = spec.user.as_deref().unwrap_or(DEFAULT_USER);
        let key = spec.key.as_ref().map(|key| key.expose().trim()).or(spec.key_from.as_deref());
        let key = key.map(|key| format!("{user} {key}"));
        let home = secret.as_ref().and_then(|it| it.namespace.as_deref()).filter(|_| key.is_some());
        let home = home.map(|name| NAMESPACES.identity(None, name));
        let secret = secret.as_ref().map(|it| it.key(&SECRETS));
        let claim = claim.or_else(|| reservation::namesake(name, spec));
        // The choice of driver must wait for a ceph-csi that the same run installs.
        let settings = csi_config::settings_keys(spec.csi_driver.as_deref());
        Relations {
            shares: secret.clone().zip(key).into_iter().collect(),
            uses: secret.into_iter().collect(),
            follows: home.into_iter().chain(settings).chain(usage::needs(spec)).collect(),
            precedes: Vec::from_iter(claim.map(|it| it.key(&CLAIMS))),
            leases: spec.image.as_deref().map(rbd::lease_key).into_iter().collect(),
            ..Relations::of(VOLUMES.identity(None, name))
        }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Volume>> {
        read::one(context, &wanted.name).await
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Volume>>> {
        read::many(context, &Vec::from_iter(wanted.iter().map(|it| (None, &*it.name)))).await
    }

    async fn prefetch(&self, context: &Context<'_>) {
        head_start::fetch(context, &VOLUMES).await;
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Volume>> {
        read::all(context).await.map(Listing::from)
    }

    fn export(&self, volume: &Volume) -> Result<Export> {
        let outputs = Outputs {
            phase: volume.journal.as_ref().map(|_| "Replacing".into()).or(volume.phase.clone()),
            provisioner: storage::provisioner(&volume.object)?,
            volume_handle: volume.backing.csi.as_ref().map(|csi| csi.handle.clone()),
            rados_namespace: volume.backing.image().namespace.filter(|it| !it.is_empty()),
        };
        Export::with_outputs(volume.name(), volume.attributes(), outputs)
    }

    /// A ceph-csi volume has its user from its Secret, which a read just after a write may not show yet.
    fn managed(
        &self,
        _: &Self::Wanted,
        declared: &Attributes,
        volume: &Volume,
    ) -> Result<Attributes> {
        let all = volume.attributes();
        let user = all.user.clone().filter(|_| volume.backing.csi.is_none());
        let export = Export::new(volume.name(), Spec { user, ..all })?;
        Ok(declared_part(declared, &export.attributes.into()))
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), ..Capabilities::NONE }
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        Wanted { name, spec }: &Wanted,
        transition: Transition<'_, Volume>,
    ) -> Result<Verdict<Write>> {
        let spec = &match transition {
            Transition::Delete(_) => Cow::Borrowed(spec),
            _ => key::fetched(context, spec).await?,
        };
        let verdict = match transition {
            Transition::Create => create(context, name, spec).await?.into(),
            Transition::Update(live) => update::plan(context, spec, live).await?,
            Transition::Replace(live) => {
                let plan = advise(context, replace::plan(context, spec, live).await)?;
                plan.map(|replacement| Write::Replace(replacement.into())).into()
            }
            Transition::Delete(live) => {
                let plan = Removal::plan(context, live.live());
                return Ok(plan.await?.map(|removal| Write::Remove(removal.into())).into());
            }
        };
        let verdict = leftovers::plan(context, transition.live(), verdict).await?;
        if spec.key_from.is_some() {
            return Ok(verdict);
        }
        let (live, claim) = (transition.live(), spec.reservation().flatten());
        let secret =
            spec.secret_ref.as_ref().map(|it| it.beside(claim.as_ref())).or_else(|| live?.secret());
        let key = spec.key.as_ref().map(|key| key.expose().into());
        let Some(key) = key.or_else(|| credentials::declared_key(context, &secret?)) else {
            return Ok(verdict);
        };
        let user = spec.user.clone().or_else(|| live?.backing.attributes().user);
        rbd::access::check_key(context, user.as_deref().unwrap_or(DEFAULT_USER), &key)
            .map(|()| verdict)
    }

    async fn dry_run(&self, context: &Context<'_>, _: &Wanted, write: &Write) -> Result<()> {
        match write {
            Write::Send { request, key, .. } => {
                if let Some(request) = request {
                    advise(context, request.check(context).await)?;
                }
                let Some(key) = key else { return Ok(()) };
                key.dry_run(context).await
            }
            Write::Remove(removal) => removal.dry_run(context).await,
            Write::Replace(_) => Ok(()),
        }
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Volume>> {
        let (written, key) = match write {
            Write::Send { old, request: None, key } => (old.filter(leftovers::are_noted), key),
            Write::Send { old, request: Some(request), key } => {
                // Without its Secret, a new volume would be of no use.
                if let (None, Some(key)) = (&old, &key) {
                    key.dry_run(context).await?;
                }
                let sent = advise(context, request.send(context).await)?;
                (Some(race::confirm(context, old.as_ref(), sent).await?), key)
            }
            Write::Replace(replacement) => {
                let spec = key::fetched(context, &wanted.spec).await?;
                let new = replacement.apply(context, &replace::WithKey(&spec)).await;
                (Some(advise(context, new)?), None)
            }
            Write::Remove(removal) => return removal.apply(context).await.map(|()| Found::Absent),
        };
        if let Some(key) = key {
            key.apply(context).await?;
        }
        let Some(volume) = written else { return Ok(Found::Unknown) };
        let volume = leftovers::clear(context, volume).await?;
        Ok(read::assemble(context, volume.into()).await.map_or(Found::Unknown, Found::Present))
    }

    fn second_look(&self, write: &Write) -> Option<Box<dyn SecondLook<Self>>> {
        let Write::Send { old, request: Some(_), .. } = write else { return None };
        Some(Box::new(race::Unconfirmed(old.clone())))
    }
}

#[async_trait(?Send)]
impl Owned<Self> for PersistentSource {
    async fn ownership(&self, _: &Context<'_>, volume: &Volume) -> Result<Ownership> {
        managers::ownership(&volume.object)
    }

    fn once_sensitive(&self, volume: &Volume) -> BTreeSet<String> {
        let mut paths = sensitive::of(&volume.object);
        paths.remove(sensitive::UNKNOWN);
        paths
    }

    async fn record_sensitive(
        &self,
        context: &Context<'_>,
        _: &Wanted,
        volume: &Volume,
        paths: BTreeSet<String>,
    ) -> Result<()> {
        sensitive::add(context, &volume.object, paths).await
    }

    async fn plan_release(
        &self,
        context: &Context<'_>,
        volume: &Volume,
        release: Release,
    ) -> Result<Plan<Write>> {
        let (old, plan) =
            (Some(volume.object.clone()), release::plan(context, &volume.object, release));
        Ok(plan.await?.map(|request| Write::Send { old, request: Some(request.into()), key: None }))
    }
}

async fn create(context: &Context<'_>, name: &str, spec: &Spec) -> Result<Plan<Write>> {
    let claim = spec.reservation().flatten();
    let backing = Backing::declared(context, spec, None, claim.as_ref()).await?;
    let mut body = volume::build(context, name, spec);
    json_patch::merge(&mut body, &reservation::of_new(context, name, spec).await?);
    let (volume, reservations) = prepare(context, spec, body, backing).await?;
    let key = KeyWrite::plan(context, spec, &volume).await?.map(Box::new);
    let steps = key.iter().flat_map(|key| ["create the volume".into(), key.step()]).collect();
    let mut losses = access::prove_new(context, spec, &volume).await?;
    if let Some(key) = &key {
        losses.extend(key.losses(context, &volume).await?);
    }
    let write = Write::Send { old: None, request: Some(volume.object.creation().into()), key };
    let projection = volume.object.projection();
    Ok(reservations.added_to(Plan { steps, projection, ..Plan::new(write, losses) }))
}

/// Puts a backing into a volume that is to be created, unless that couldn't mount or would corrupt data.
pub async fn prepare(
    context: &Context<'_>,
    spec: &Spec,
    mut body: Value,
    mut backing: Backing,
) -> Result<(Volume, Reservations)> {
    let name = tree::text(&body["metadata"]["name"]);
    let others = VolumeIndex::beside(context, &name);
    let mut reservations = others.choose_handle(&mut backing).await?;
    json_patch::merge(&mut body, &backing.patch());
    json_patch::merge(&mut body, &race::label(&backing));
    let mut bare = Volume::unsaved(&body)?;
    if let Some(options) = cloned::added_to(context, &bare, &bare.settings.mount_options) {
        tree::set(&mut body, &["spec", "mountOptions"], options.clone().into());
        bare.settings.mount_options = options;
    }
    json_patch::merge(&mut body, &read_only::enforce(&bare, spec)?);
    let volume = Volume { backing, ..Volume::unsaved(&body)? };
    volume.check_mountable()?;
    volume.check_source()?;
    read_only::check_mountable(&volume)?;
    ImageRequirements::of(&volume).check_live(context).await?;
    volume.backing.warn_of_unused(context, &name, spec);
    let own = Use::of(&volume);
    others.claim_image(&own, &mut reservations).await?;
    others.warn_of_namesakes(&own.image).await?;
    Ok((volume, reservations))
}
