//! Objects of any kind: `kubernetes_object`, and the aliases that are generated from the table of kinds.

mod claim;
mod columns;
mod compare;
mod descriptor;
pub mod documents;
mod guards;
pub mod helm;
mod immutable;
mod legacy;
pub mod live;
mod merge;
mod mismatch;
mod obstacles;
mod placeholders;
mod places;
mod plan;
mod read;
mod readiness;
mod references;
mod replace;
mod restart;
mod rights;
mod schema;
mod secret;
mod stored_fields;
mod update;
mod wanted;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use heck::ToSnakeCase;
use serde_json::Value;

use self::plan::Write;
use self::readiness::Wait;
use self::wanted::Wanted;
use super::Client;
use super::api::{BuiltIn, Context, Identity, KINDS, Kind, KindName, OBJECT_TYPE, SECRETS, tree};
use super::lifecycle::live::Live;
use super::lifecycle::release;
use super::lifecycle::removal::Removal;
use super::ownership::managers::{self, Managers};
use crate::backends::kubernetes::rbd::embedded;
use crate::engine::{AnyType, register};
use crate::model::{
    Attributes, Capabilities, Descriptor, Ensure, Export, Found, Listing, Need, Owned, Ownership,
    Plan, Relations, Release, ResourceType, Result, Rights, SecondLook, Transition, Verdict,
    declared_part,
};

/// The types of this module.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    let aliases = KINDS.iter().map(|it| register(&it.type_name(), ObjectType { alias: Some(it) }));
    aliases.chain([register(OBJECT_TYPE, ObjectType { alias: None })]).collect()
}

/// `kubernetes_object`, or its alias for one kind. They differ only in how they spell an object.
struct ObjectType {
    alias: Option<&'static Kind>,
}

#[async_trait(?Send)]
impl ResourceType for ObjectType {
    type Client = Client;
    type Spec = Attributes;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = true;
    const HAS_LIVE_RELATIONS: bool = true;

    fn descriptor(&self) -> Descriptor {
        self.alias.map_or_else(descriptor::of_object, descriptor::of_alias)
    }

    fn resolve(&self, name: &str, ensure: Ensure, attributes: Attributes) -> Result<Wanted> {
        let wanted = Wanted::resolve(self.alias, name, attributes)?;
        if ensure == Ensure::Absent {
            wanted.check_removable()?;
        }
        Ok(wanted)
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        references::relations(wanted)
    }

    fn note_sensitive(&self, wanted: &mut Wanted, paths: &[Vec<String>]) {
        wanted.note_sensitive(paths);
    }

    fn secrets(&self, wanted: &Wanted, live: Option<&Live>) -> Vec<String> {
        live.map_or_else(|| secret::declared(wanted), |live| secret::live(wanted, &live.object))
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), rights: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        read::one(context, &wanted.identity).await
    }

    async fn read_many(&self, context: &Context<'_>, all: &[&Wanted]) -> Result<Vec<Found<Live>>> {
        Ok(read::many(context, &Vec::from_iter(all.iter().map(|it| &it.identity))).await)
    }

    async fn list(&self, context: &Context<'_>, query: Attributes) -> Result<Listing<Live>> {
        let filter = |name: &str| query.get(name).and_then(Value::as_str);
        let kind = self.alias.map(|kind| kind.collection.name());
        read::list(context, kind.or(filter("kind").map(KindName::parse)), filter("namespace")).await
    }

    fn export(&self, Live { object, .. }: &Live) -> Result<Export> {
        let (mut fields, identity) = (live::declarable(object)?, Identity::of(object));
        if object.is(&SECRETS) {
            secret::redact(&mut fields);
        }
        let status = object.value()?.get_mut("status").map(Value::take);
        let unlisted = Attributes::from_iter(status.map(|status| ("status".into(), status)));
        let export = Export { unlisted, columns: columns::of(object), ..Export::default() };
        let Some(kind) = self.alias else {
            let attributes = Attributes::from_iter([("content".into(), identity.object(&fields))]);
            return Ok(Export { name: identity.title(), attributes, ..export });
        };
        if let Some(namespace) = object.namespace() {
            tree::set(&mut fields, &["metadata", "namespace"], namespace.into());
        }
        let attributes = kind.attributes().filter_map(|(field, _)| {
            let value = tree::take(&mut fields, &[field]).filter(|value| !tree::is_empty(value))?;
            Some((field.to_snake_case(), value))
        });
        Ok(Export { name: identity.short_title(), attributes: attributes.collect(), ..export })
    }

    /// Whoever wrote them, as an object that was found as declared has no field of ours.
    fn managed(
        &self,
        wanted: &Wanted,
        _: &Attributes,
        Live { object, .. }: &Live,
    ) -> Result<Attributes> {
        let whole = object.value()?;
        let layout = Managers::of(&whole, None).all();
        let [declared, live] =
            [&wanted.fields, &whole].map(|it| compare::by_item_names(it, &layout));
        let mut fields = Value::from(declared.as_object().map(|it| declared_part(it, &live)));
        if let Some(data) =
            fields.get("data").filter(|_| object.is(&SECRETS) && self.alias.is_some()).cloned()
        {
            tree::set(&mut fields, &["stringData"], data);
        }
        let attribute = |(field, value): (&String, &Value)| (field.to_snake_case(), value.clone());
        Ok(match self.alias {
            Some(_) => tree::entries(&fields).map(attribute).collect(),
            None => Attributes::from_iter([("content".into(), fields)]),
        })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        Ok(match transition {
            Transition::Create if !wanted.creates => Verdict::InSync,
            Transition::Create => plan::create(context, wanted).await?.into(),
            Transition::Update(live) => {
                explained(context, wanted, update::plan(context, wanted, live)).await?
            }
            Transition::Replace(live) => replace::plan(context, wanted, live).await?.into(),
            Transition::Delete(live) => {
                let plan = Removal::plan(context, live.clone()).await?;
                match wanted.creates || embedded::is_spent(context, &live.object, &plan.losses)? {
                    true => plan.map(Write::Remove).into(),
                    false => Verdict::InSync,
                }
            }
        })
    }

    async fn dry_run(&self, context: &Context<'_>, wanted: &Wanted, write: &Write) -> Result<()> {
        explained(context, wanted, write.dry_run(context, wanted)).await
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Live>> {
        explained(context, wanted, write.apply(context, wanted)).await
    }

    fn second_look(&self, write: &Write) -> Option<Box<dyn SecondLook<Self>>> {
        Some(Box::new(write.unconfirmed()?))
    }

    async fn await_ready(&self, context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<()> {
        // Its bundle would otherwise go on taking it for done.
        if context.declarant.membership.is_some() && wanted.runs_once().is_some() {
            readiness::check_job(&live.object.value()?)?;
        }
        // A definition is of no use to the rest of the run until it is established.
        let is_definition = live.object.built_in() == BuiltIn::CustomResourceDefinition;
        let default = if is_definition { Wait::Ready } else { Wait::No };
        readiness::wait(context, wanted.wait.as_ref().unwrap_or(&default), &live.object).await
    }
}

#[async_trait(?Send)]
impl Owned<Self> for ObjectType {
    async fn ownership(&self, _: &Context<'_>, live: &Live) -> Result<Ownership> {
        managers::ownership(&live.object)
    }

    /// Any write records them too, so this is for an object that has needed none.
    async fn record_sensitive(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        live: &Live,
        _: BTreeSet<String>,
    ) -> Result<()> {
        wanted.sensitive.record_open(context, &live.object, &wanted.fields).await
    }

    async fn plan_release(
        &self,
        context: &Context<'_>,
        live: &Live,
        release: Release,
    ) -> Result<Plan<Write>> {
        Ok(release::plan(context, &live.object, release).await?.map(Write::Release))
    }
}

#[async_trait(?Send)]
impl Rights<Self> for ObjectType {
    async fn missing_rights(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        need: Need,
    ) -> Result<Option<Vec<String>>> {
        rights::missing(context, &wanted.identity, need).await.map(Some)
    }
}

async fn explained<T>(
    context: &Context<'_>,
    wanted: &Wanted,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    match work.await {
        Err(error) => Err(mismatch::explain(context, wanted, error).await),
        done => done,
    }
}
