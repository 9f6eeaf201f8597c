//! Reading resources outside any run.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::place::Place;
use crate::engine::catalog::{Entry, Id};
use crate::engine::{Declaration, Mode, Row, Run, Session, State};
use crate::model::{Attributes, Error, Listing, Purpose, Result, Warnings};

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
            return Ok(self
                .list(type_name, query, Purpose::Show, warnings)
                .await?
                .map(|it| it.state));
        }
        let rows = self.get(type_name, names, &query, warnings).await.into_iter();
        rows.map(|row| Ok(row?.state)).collect::<Result<Vec<_>>>().map(Listing::from)
    }

    /// The resources that a purge may remove, by name alone. It fails unless it can see them all.
    pub async fn purgeable(
        &self,
        type_name: &str,
        query: Attributes,
        warnings: &Warnings,
    ) -> Result<Listing<State>> {
        let listing = self.list(type_name, query, Purpose::Purge, warnings).await?;
        if !listing.gaps.is_empty() {
            let gaps = listing.gaps.join("; ");
            return Err(Error::refused(format!("purge can't list everything: {gaps}")));
        }
        let is_head = |(key, _): &(String, Value)| key == "name" || key == "ensure";
        Ok(listing.map(|row| row.state.into_iter().filter(is_head).collect()))
    }

    /// Reads every resource, narrowed by the filter attributes in `query`.
    pub async fn list(
        &self,
        type_name: &str,
        query: Attributes,
        purpose: Purpose,
        warnings: &Warnings,
    ) -> Result<Listing<Row>> {
        let resource_type = self.registry.find(type_name)?;
        let is_filter =
            |name: &&String| resource_type.descriptor().attribute(name).is_some_and(|it| it.filter);
        if let Some(name) = query.keys().find(|name| !is_filter(name)) {
            return Err(Error::at(name, format!("can't narrow a listing of {type_name}")));
        }
        let query = resource_type.check_schema("", query)?;
        let listed = resource_type.list(self, &query, purpose, warnings).await;
        let listing = listed.map_err(|error| warnings.scrubbed(error))?;
        Ok(listing.map(|export| Row::new(query.qualify(&export.name), Some(export))))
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
            let resource = entry.checked.as_ref().map_err(Clone::clone)?;
            let common = resource.common();
            let name = match query.contains_key("target") {
                true => common.qualify(&common.name),
                false => entry.title.clone(),
            };
            let place = Place { purpose: Purpose::Show, ..run.place(id, entry, Mode::Noop) };
            Ok(Row::new(name, resource.show(&place, warnings).await?))
        };
        let reads = run.catalog.entries().map(async |(id, entry)| {
            read(id, entry).await.map_err(|error: Error| error.during(entry.to_string()))
        });
        stream::iter(reads).buffered(self.settings.limits.concurrency).collect().await
    }
}
