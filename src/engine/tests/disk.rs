//! A type with all that the engine has rules for: an immutable attribute, a container, owners, a
//! lease, a secret, and a replacement in two writes. It does no more than a real type must.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::server::{Disk, Disks, Wire, dependents};
use crate::engine::Backend;
use crate::model::{
    Capabilities, Change, Changes, DeclarationFacts, Descriptor, Diagnosis, Effect, Ensure, Error,
    Export, Found, Key, Lease, Listing, Loss, LossKind, NO_LOSS, OnPurge, Owned, Ownership, Plan,
    Relations, Release, ResourceType, Result, Secret, Transition, Verdict, bundle_key,
};
use crate::settings::Target;
use crate::transport::http::{Endpoint, Request};

type Context<'a> = crate::model::Context<'a, Client>;

thread_local! {
    /// The server of the case that this thread runs.
    pub static WIRE: RefCell<Option<Wire>> = const { RefCell::new(None) };
}

pub struct Client(Endpoint);

#[async_trait(?Send)]
impl Backend for Client {
    const NAME: &'static str = "memory";
    const ADDRESS_KEY: &'static str = "address";
    const VARIABLE: &'static str = "MEMORY";

    async fn connect(target: &Target) -> Result<Self> {
        Ok(Self(Endpoint::new("memory", WIRE.with_borrow(Clone::clone).unwrap(), target.limits)))
    }

    fn is_configured(_: &Target) -> bool {
        true
    }

    async fn diagnose(&self) -> Diagnosis {
        Diagnosis::default()
    }
}

impl Client {
    async fn call<T: serde::de::DeserializeOwned>(&self, request: Request) -> Result<Option<T>> {
        let reply = self.0.send(&request).await?;
        match reply.status.as_u16() {
            200 => reply.json(),
            404 if request.method != Method::PUT => Ok(None),
            _ => Err(reply.error(reply.text())),
        }
    }

    pub async fn all(&self) -> Result<Disks> {
        Ok(self.call(Request::get("/")).await?.unwrap_or_default())
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Spec {
    size: Option<u8>,
    format: Option<u8>,
    parent: Option<String>,
    image: Option<String>,
    secret: Option<bool>,
    #[expect(dead_code, reason = "it is only there to be scrubbed")]
    key: Option<Secret>,
}

fn key(name: &str) -> Key {
    Key::new(Client::NAME, "disk", name)
}

fn lease(disk: &Disk) -> Option<Lease> {
    Some(Lease {
        key: Key::new(Client::NAME, "image", disk.image.as_ref()?),
        facets: Vec::new(),
        holder: disk.name.clone(),
        conflict: "has the image".into(),
        hint: "Take another",
    })
}

/// The server's disks, with the changes that noop has planned so far.
async fn view(context: &Context<'_>) -> Result<Disks> {
    let mut disks = context.client.all().await?;
    for (key, effect) in context.ledger.simulated_steps(Client::NAME, "disk") {
        match effect {
            Effect::Written(disk) => {
                disks.insert(key.name, Disk::clone(&disk.unwrap().downcast().unwrap()))
            }
            Effect::Removed => disks.remove(&key.name),
        };
    }
    Ok(disks)
}

fn request(method: Method, disk: &Disk) -> Request {
    Request::new(method, format!("/{}", disk.name)).json(&json!(disk))
}

fn marking(old: &Disk, new: &Disk) -> Option<Change> {
    let shown = |disk: &Disk| json!([disk.holders, disk.dropped_at.is_some()]);
    (shown(old) != shown(new)).then(|| Change::new("owner", shown(old), shown(new)))
}

fn data(disk: &Disk) -> Option<Loss> {
    let secret = disk.is_secret.then(|| Loss::new(LossKind::SecretValue, "it has a secret"));
    disk.has_data.then(|| Loss::own_data("it has data")).or(secret)
}

pub struct DiskType<const CONDITIONAL: bool>;

#[async_trait(?Send)]
impl<const CONDITIONAL: bool> ResourceType for DiskType<CONDITIONAL> {
    type Client = Client;
    type Spec = Spec;
    type Wanted = (String, Spec);
    type Live = Disk;
    type Write = Vec<Request>;

    const CONDITIONAL_WRITES: bool = CONDITIONAL;
    const HAS_LIVE_RELATIONS: bool = true;

    fn descriptor(&self) -> Descriptor {
        let owned = Descriptor::new::<Spec>("", Duration::from_secs(60)).owned();
        owned.immutable(&["format", "image"]).parameters(&["key", "parent", "secret"])
    }

    fn resolve(&self, name: &str, _: Ensure, spec: Spec) -> Result<Self::Wanted> {
        Ok((name.into(), spec))
    }

    fn relations(&self, (name, spec): &Self::Wanted) -> Relations {
        Relations {
            within: spec.parent.iter().map(|parent| key(parent)).collect(),
            leases: spec.image.iter().map(|image| Key::new(Client::NAME, "image", image)).collect(),
            ..Relations::of(key(name))
        }
    }

    async fn read(&self, context: &Context<'_>, (name, _): &Self::Wanted) -> Result<Option<Disk>> {
        context.client.call(Request::get(format!("/{name}"))).await
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Self::Wanted],
    ) -> Result<Vec<Found<Disk>>> {
        let disks = context.client.all().await?;
        Ok(wanted.iter().map(|(name, _)| disks.get(name).cloned().into()).collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Disk>> {
        Ok(Vec::from_iter(context.client.all().await?.into_values()).into())
    }

    fn export(&self, disk: &Disk) -> Result<Export> {
        Export::new(&disk.name, json!({ "parent": disk.parent, "image": disk.image }))
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), ..Capabilities::NONE }
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        (name, spec): &Self::Wanted,
        transition: Transition<'_, Disk>,
    ) -> Result<Verdict<Self::Write>> {
        let is_secret = spec.secret == Some(true);
        let blank =
            Disk { name: name.clone(), parent: spec.parent.clone(), is_secret, ..Disk::default() };
        let is_new = !matches!(transition, Transition::Update(_));
        let facts = DeclarationFacts { is_new, is_whole: true, ..DeclarationFacts::default() };
        let is_in_run = |bundle: &str| context.ledger.intent(&bundle_key(bundle)).is_some();
        let marks = |base: &Disk| base.ownership().declared(context.declarant, facts, is_in_run);
        let declared = |base: &Disk| Disk {
            size: spec.size.unwrap_or(base.size),
            format: spec.format.unwrap_or(base.format),
            image: spec.image.clone().or(base.image.clone()),
            ..base.with(marks(base))
        };
        let (old, base) = match transition {
            Transition::Create => (None, &blank),
            Transition::Replace(live) => (Some(live), live),
            Transition::Update(live) => {
                let (new, mut changes) = (declared(live), Changes::default());
                changes.0.extend(marking(live, &new));
                changes.compare("size", Some(&live.size), spec.size.as_ref());
                if changes.compare("format", Some(&live.format), spec.format.as_ref())
                    | changes.compare("image", live.image.as_ref(), spec.image.as_ref())
                {
                    return Ok(Verdict::NeedsReplacement(changes.0));
                }
                let plan = Plan::new(vec![request(Method::PUT, &new)], NO_LOSS);
                return Ok(Plan { projection: Some(Arc::new(new)), ..plan }.changing(changes.0));
            }
            Transition::Delete(live) => {
                let disks = view(context).await?;
                let along = dependents(&disks, name);
                let is_ours =
                    |it: &Disk| it.ownership().on_purge(context.declarant) == OnPurge::Delete;
                let others = along.iter().filter(|it| data(it).is_some() || !is_ours(it));
                let taken = Loss::foreign("it takes the disk");
                let losses =
                    others.map(|it| taken.clone().of(&it.name).cleared_by([key(&it.name)]));
                let mut plan = Plan::new(vec![request(Method::DELETE, live)], losses);
                plan.cascade.extend(along.iter().map(|it| key(&it.name)));
                return Ok(plan.losing(data(live)).into());
            }
        };
        let new = Disk { uid: 0, has_data: false, ..declared(base) };
        let disks = view(context).await?;
        if old.is_none() && new.parent.as_ref().is_some_and(|parent| !disks.contains_key(parent)) {
            return Err(Error::refused("its parent is missing"));
        }
        let holder = disks.values().find(|it| it.name != *name && it.image == new.image);
        if let Some((lease, holder)) = lease(&new).zip(holder) {
            return Err(lease.refusal(&holder.name));
        }
        let removal = old.map(|old| request(Method::DELETE, old).query("orphan", "true"));
        let requests = removal.into_iter().chain([request(Method::POST, &new)]);
        let mut plan = Plan::new(requests.collect(), old.and_then(data));
        plan.leases.extend(lease(&new));
        plan.projection = Some(Arc::new(new));
        Ok(plan.into())
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        _: &Self::Wanted,
        requests: Self::Write,
    ) -> Result<Found<Disk>> {
        for request in requests {
            context.client.call::<Disk>(request).await?;
        }
        Ok(Found::Unknown)
    }
}

#[async_trait(?Send)]
impl<const CONDITIONAL: bool> Owned<Self> for DiskType<CONDITIONAL> {
    async fn ownership(&self, _: &Context<'_>, disk: &Disk) -> Result<Ownership> {
        Ok(disk.ownership())
    }

    async fn plan_release(
        &self,
        context: &Context<'_>,
        disk: &Disk,
        release: Release,
    ) -> Result<Plan<Vec<Request>>> {
        let new = disk.with(match release {
            Release::LetGo => disk.ownership().released(context.declarant),
            Release::MarkDropped => {
                Ownership { dropped_at: Some(Timestamp::now()), ..disk.ownership() }
            }
        });
        let plan = Plan::new(vec![request(Method::PUT, &new)], NO_LOSS);
        let changes = Vec::from_iter(marking(disk, &new));
        Ok(Plan { changes, projection: Some(Arc::new(new)), ..plan })
    }
}
