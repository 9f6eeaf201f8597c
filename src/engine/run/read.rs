//! Reading resources outside any run.

use futures::{StreamExt, stream};

use super::scope::Scope;
use crate::engine::catalog::{Entry, Id};
use crate::engine::{Declaration, Mode, Row, Run, Session, State};
use crate::model::{Attributes, Error, Listing, Result, Warnings};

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
            return self.list(type_name, query, false, warnings).await;
        }
        let rows = self.get(type_name, names, &query, warnings).await.into_iter();
        rows.map(|row| Ok(row?.state)).collect::<Result<Vec<_>>>().map(Listing::from)
    }

    /// [`AnyType::list`](crate::engine::AnyType::list), without what only a table shows.
    pub async fn list(
        &self,
        type_name: &str,
        query: Attributes,
        is_purge: bool,
        warnings: &Warnings,
    ) -> Result<Listing<State>> {
        let listing = self.registry.find(type_name)?.list(self, query, is_purge, warnings).await?;
        let items = listing.items.into_iter().map(|row| row.state).collect();
        Ok(Listing { items, gaps: listing.gaps })
    }

    /// Reads resources by name, in the order given. `query` holds attributes that narrow each name.
    pub async fn get(
        &self,
        type_name: &str,
        names: &[String],
        query: &Attributes,
        warnings: &Warnings,
    ) -> Vec<Result<Row>> {
        let declarations =
            names.iter().map(|name| Declaration::new(type_name, name, query.clone()));
        let run = Run::new(self, declarations.collect());
        let read = async |id: Id, entry: &Entry| {
            let resource = entry.resource.as_ref().map_err(Clone::clone)?;
            let common = resource.common();
            let name = match query.contains_key("target") {
                true => common.qualify(&common.name),
                false => entry.title.clone(),
            };
            let scope = Scope { is_lookup: true, ..run.scope(id, entry, Mode::Noop) };
            resource.read(&scope, name, warnings).await
        };
        let reads = run.catalog.entries().map(async |(id, entry)| {
            read(id, entry).await.map_err(|error: Error| error.during(entry.reference()))
        });
        stream::iter(reads).buffered(self.settings.limits.concurrency).collect().await
    }
}
