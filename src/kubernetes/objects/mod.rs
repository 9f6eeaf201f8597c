//! Objects of any kind: `kubernetes_object`, and the aliases that are generated from [`kinds`].

mod compare;
mod descriptor;
mod discovery;
pub mod documents;
mod fields;
mod hazards;
mod identity;
mod kinds;
mod legacy;
mod live;
mod merge;
mod owners;
mod plan;
mod read;
mod readiness;
mod references;
mod rejection;
mod removal;
mod schema;
mod secret;
mod tree;
mod update;
mod wanted;
mod write;

use async_trait::async_trait;
use serde_json::{Value, json};

use self::identity::KindName;
use self::kinds::{KINDS, Kind, snake_case};
use self::live::Live;
use self::wanted::Wanted;
use self::write::{Action, Destination};
use super::Client;
use super::Context;
use crate::engine::{AnyType, register};
use crate::resource::{
    Attributes, Descriptor, Ensure, Export, Found, Plan, Relations, ResourceType, Result, Secrets,
    Transition, Warnings,
};

const OBJECT_TYPE: &str = "kubernetes_object";

/// The types of this module.
pub fn types() -> Vec<&'static dyn AnyType> {
    let aliases = KINDS.iter().map(|kind| ObjectType { name: kind.type_name(), alias: Some(kind) });
    aliases.chain([ObjectType { name: OBJECT_TYPE.into(), alias: None }]).map(register).collect()
}

/// `kubernetes_object`, or its alias for one kind. They differ only in how they spell an object.
struct ObjectType {
    name: String,
    alias: Option<&'static Kind>,
}

/// A planned write, and the keys of what its object needs.
struct Write {
    action: Action,
    needs: Vec<String>,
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
            "Secret" => secret::texts(&wanted.fields),
            _ => Vec::new(),
        }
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

    async fn list(&self, context: &Context<'_>, query: Attributes) -> Result<Vec<Live>> {
        let filter = |name: &str| query.get(name).and_then(Value::as_str);
        let kind = self.alias.map(|kind| KindName::of(&kind.collection));
        read::list(context, kind.or(filter("kind").map(KindName::parse)), filter("namespace")).await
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
            Some((snake_case(field), value))
        });
        Ok(Export { name: live.identity().short_title(), attributes: attributes.collect() })
    }

    fn created_by_tautline(&self, live: &Live) -> Result<bool> {
        Ok(live.object.created_by_tautline(&live.collection))
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Option<Plan<Write>>> {
        let warnings = Warnings::default();
        let quiet = Context { warnings: &warnings, ..*context };
        let (live, planned) = match transition {
            Transition::Create => (None, plan::create(&quiet, wanted).await.map(Some)),
            Transition::Update(live) => (Some(live), update::plan(&quiet, wanted, live).await),
            Transition::Replace(live) => {
                (Some(live), plan::replace(&quiet, wanted, live).await.map(Some))
            }
            Transition::Delete(live) => (Some(live), plan::remove(&quiet, live).await.map(Some)),
        };
        // The warnings of a dry run that finds nothing to do would be repeated on every run.
        if matches!(planned, Ok(None)) {
            return Ok(None);
        }
        let plan = scrubbed(context, live, &warnings, planned)?;
        Ok(plan.map(|Plan { changes, hazards, steps, write: action, .. }| {
            let needs = references::relations(wanted).needs().cloned().collect();
            Plan { changes, hazards, steps, ..Plan::new(Write { action, needs }) }
        }))
    }

    async fn rehearse(&self, context: &Context<'_>, Write { action, needs }: &Write) -> Result<()> {
        let warnings = Warnings::default();
        let result = action.rehearse(&Context { warnings: &warnings, ..*context }, needs).await;
        scrubbed(context, action.live(), &warnings, result)
    }

    async fn apply(&self, context: &Context<'_>, _: &Wanted, write: Write) -> Result<Option<Live>> {
        let warnings = Warnings::default();
        let result = write.action.carry_out(&Context { warnings: &warnings, ..*context }).await;
        scrubbed(context, write.action.live(), &warnings, result)
    }

    async fn await_ready(&self, context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<()> {
        // A definition is of no use to the rest of the run until it is established.
        match wanted.wait.unwrap_or(live.built_in() == "CustomResourceDefinition") {
            true => readiness::wait(context, live).await,
            false => Ok(()),
        }
    }
}

/// Passes on a result and its warnings without a live Secret's values, which the server may echo.
/// The engine removes the declared ones.
fn scrubbed<T>(
    context: &Context<'_>,
    live: Option<&Live>,
    warnings: &Warnings,
    result: Result<T>,
) -> Result<T> {
    let secrets = match live.filter(|live| live.built_in() == "Secret") {
        Some(live) => Secrets::new(secret::texts(&live.object.parse()?)),
        None => Secrets::default(),
    };
    for mut warning in warnings.take() {
        secrets.scrub(&mut warning);
        context.warnings.add(warning);
    }
    result.map_err(|error| secrets.scrubbed(error))
}
