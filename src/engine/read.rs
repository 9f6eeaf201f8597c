//! Reading resources outside any run.

use futures::{StreamExt, stream};

use super::catalog::{Entry, Id};
use super::handler::state;
use super::run::Scope;
use super::{Declaration, Mode, Run, Session, State};
use crate::resource::{Attributes, Error, Listing, Result, Warnings};

impl Session {
    /// Reads the named resources, or all if none is named. Any failure fails the whole.
    pub async fn get_or_list(
        &self,
        type_name: &str,
        names: &[String],
        query: Attributes,
        warnings: &Warnings,
    ) -> Result<Listing<State>> {
        if names.is_empty() {
            return self.registry.find(type_name)?.list(self, query, warnings).await;
        }
        let states = self.get(type_name, names, &query, warnings).await;
        states.into_iter().collect::<Result<Vec<_>>>().map(Listing::from)
    }

    /// Reads resources by name, in the order given. `query` holds attributes that narrow each name.
    pub async fn get(
        &self,
        type_name: &str,
        names: &[String],
        query: &Attributes,
        warnings: &Warnings,
    ) -> Vec<Result<State>> {
        let declarations =
            names.iter().map(|name| Declaration::new(type_name, name, query.clone()));
        let run = Run::new(self, declarations.collect());
        let read = async |id: Id, entry: &Entry| {
            let resource = entry.resource.as_ref().map_err(Clone::clone)?;
            let export = resource
                .read(&Scope { is_lookup: true, ..run.scope(id, entry, Mode::Noop) }, warnings)
                .await?;
            let common = resource.common();
            let name = match query.contains_key("target") {
                true => common.qualify(&common.name),
                false => entry.title.clone(),
            };
            Ok(state(name, export.map(|export| export.attributes)))
        };
        let reads = run.catalog.entries().map(async |(id, entry)| {
            read(id, entry).await.map_err(|error: Error| error.during(entry.reference()))
        });
        stream::iter(reads).buffered(self.settings.limits.concurrency).collect().await
    }
}
