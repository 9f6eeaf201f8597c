//! Objects of any kind: `kubernetes_object`, and the aliases that are generated from [`kinds`].

mod columns;
mod compare;
mod descriptor;
pub mod documents;
mod hazards;
pub mod helm;
mod identity;
mod immutable;
mod legacy;
pub mod live;
mod merge;
mod mismatch;
mod obstacles;
mod placeholders;
mod plan;
mod pruning;
mod read;
mod readiness;
mod references;
mod replace;
mod restart;
mod rights;
mod schema;
mod secret;
mod update;
mod wanted;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use heck::ToSnakeCase;
use serde_json::{Value, json};

use self::live::Live;
use self::readiness::Wait;
use self::wanted::Wanted;
use self::write::{Destination, Write};
use super::api::kinds::{BuiltIn, KINDS, Kind, KindName};
use super::api::tree;
use super::cluster::dependents;
use super::lifecycle::removal::Removal;
use super::{Client, Context};
use crate::engine::{AnyType, register};
use crate::model::{
    Attributes, Dependent, Descriptor, Ensure, Export, Found, Listing, Need, Plan, Relations,
    ResourceType, Result, Stake, Transition, Verdict,
};

pub const OBJECT_TYPE: &str = "kubernetes_object";

/// The types of this module.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    let aliases = KINDS.iter().map(|kind| ObjectType { name: kind.type_name(), alias: Some(kind) });
    aliases.chain([ObjectType { name: OBJECT_TYPE.into(), alias: None }]).map(register).collect()
}

/// `kubernetes_object`, or its alias for one kind. They differ only in how they spell an object.
struct ObjectType {
    name: String,
    alias: Option<&'static Kind>,
}

#[async_trait]
impl ResourceType for ObjectType {
    type Client = Client;
    type Spec = Attributes;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = true;

    fn name(&self) -> &str {
        &self.name
    }

    fn descriptor(&self) -> Descriptor {
        self.alias.map_or_else(descriptor::of_object, descriptor::of_alias)
    }

    fn resolve(&self, name: &str, _: Ensure, attributes: Attributes) -> Result<Wanted> {
        Wanted::resolve(self.alias, name, attributes)
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        references::relations(wanted)
    }

    fn secrets(&self, wanted: &Wanted) -> Vec<String> {
        match wanted.identity.kind.built_in() {
            BuiltIn::Secret => secret::texts(&wanted.fields),
            _ => Vec::new(),
        }
    }

    fn live_secrets(&self, live: &Live) -> Vec<String> {
        match live.built_in() {
            BuiltIn::Secret => secret::texts(&live.object.parse().unwrap_or_default()),
            _ => Vec::new(),
        }
    }

    async fn dependents(&self, context: &Context<'_>, live: &Live) -> Result<Vec<Dependent>> {
        dependents::of(context, &live.collection, &live.object).await
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        read::one(context, &wanted.identity).await
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Live>>> {
        let identities: Vec<_> = wanted.iter().map(|wanted| &wanted.identity).collect();
        Ok(read::many(context, &identities).await)
    }

    async fn list(&self, context: &Context<'_>, query: Attributes) -> Result<Listing<Live>> {
        let filter = |name: &str| query.get(name).and_then(Value::as_str);
        let kind = self.alias.map(|kind| KindName::of(&kind.collection));
        read::list(context, kind.or(filter("kind").map(KindName::parse)), filter("namespace")).await
    }

    fn outputs(&self, live: &Live) -> Result<Attributes> {
        let status = live.object.parse::<Value>()?.get_mut("status").map(Value::take);
        Ok(status.map(|status| ("status".into(), status)).into_iter().collect())
    }

    fn export(&self, live: &Live) -> Result<Export> {
        let mut fields = live.exported()?;
        let Some(kind) = self.alias else {
            let content = Destination::of(live).object(&fields);
            return Export::new(live.identity().title(), json!({ "content": content }));
        };
        if let Some(namespace) = live.object.namespace() {
            tree::set(&mut fields, &["metadata", "namespace"], namespace.into());
        }
        let attributes = kind.attributes().filter_map(|(field, _)| {
            let value = tree::take(&mut fields, &[field]).filter(|value| !tree::is_empty(value))?;
            Some((field.to_snake_case(), value))
        });
        Ok(Export { name: live.identity().short_title(), attributes: attributes.collect() })
    }

    fn columns(&self, live: &Live) -> Vec<(&'static str, String)> {
        columns::of(live)
    }

    fn stake(&self, context: &Context<'_>, live: &Live) -> Result<Stake> {
        pruning::stake(context, live)
    }

    async fn prune_hazards(&self, context: &Context<'_>, live: &Live) -> Result<Vec<String>> {
        pruning::hazards(context, live).await
    }

    async fn plan_withdrawal(&self, context: &Context<'_>, live: &Live) -> Result<Plan<Write>> {
        pruning::withdrawal(context, live).await
    }

    async fn missing_rights(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        need: Need,
    ) -> Result<Option<Vec<String>>> {
        rights::missing(context, &wanted.identity, need).await.map(Some)
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        Ok(match transition {
            Transition::Create => plan::create(context, wanted).await?.into(),
            Transition::Update(live) => {
                explained(context, wanted, update::plan(context, wanted, live)).await?
            }
            Transition::Replace(live) => {
                let plan = replace::plan(context, wanted, live).await?;
                plan.map(|replace| Write::Replace(live.clone(), replace.into())).into()
            }
            Transition::Delete(Live { collection, object, journal }) => {
                let plan = Removal::plan(context, collection, object, journal.as_ref()).await?;
                plan.map(Write::Remove).into()
            }
        })
    }

    async fn dry_run(&self, context: &Context<'_>, wanted: &Wanted, write: &Write) -> Result<()> {
        explained(context, wanted, write.dry_run(context)).await
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Live>> {
        explained(context, wanted, write.apply(context, wanted)).await
    }

    async fn await_ready(&self, context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<()> {
        // A definition is of no use to the rest of the run until it is established.
        let default = Wait::from(live.built_in() == BuiltIn::CustomResourceDefinition);
        readiness::wait(context, wanted.wait.as_ref().unwrap_or(&default), live).await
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
