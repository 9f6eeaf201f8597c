//! Reading resources outside any run.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::place::Place;
use crate::engine::catalog::{Entry, Id};
use crate::engine::{Declaration, Lookup, Mode, Row, Run, Session, State};
use crate::model::{Attributes, Error, Listing, Purpose, Result, Warnings};

/// A question about the resources of one type.
pub struct Reading<'a> {
    session: &'a Session,
    type_name: &'a str,
    /// The attributes that narrow a listing, or each name.
    query: Attributes,
    pub warnings: Warnings,
}

impl<'a> Reading<'a> {
    pub fn new(session: &'a Session, type_name: &'a str, query: Attributes) -> Self {
        Self { session, type_name, query, warnings: Warnings::default() }
    }

    /// Reads the named resources, or all if none is named. Any failure fails the whole.
    pub async fn get_or_list(&self, names: &[String]) -> Result<Listing<State>> {
        let listing = match names {
            [] => self.list().await?,
            _ => self.get(names).await.into_iter().collect::<Result<Vec<_>>>()?.into(),
        };
        Ok(listing.map(|row| row.state))
    }

    /// The resources that a purge may remove, by name alone. It fails unless it can see them all.
    pub async fn purgeable(&self, noop: bool) -> Result<Listing<State>> {
        let listing = self.look_up(Purpose::Purge, noop).await?;
        if !listing.gaps.is_empty() {
            let gaps = listing.gaps.join("; ");
            return Err(Error::refused(format!("purge can't list everything: {gaps}")));
        }
        let is_head = |(key, _): &(String, Value)| key == "name" || key == "ensure";
        Ok(listing.map(|row| row.state.into_iter().filter(is_head).collect()))
    }

    pub async fn list(&self) -> Result<Listing<Row>> {
        self.look_up(Purpose::Show, true).await
    }

    async fn look_up(&self, purpose: Purpose, noop: bool) -> Result<Listing<Row>> {
        let Self { session, type_name, query, warnings } = self;
        let found = session.registry.find(type_name)?;
        let is_filter = |name| found.descriptor().attribute(name).is_some_and(|it| it.filter);
        if let Some(name) = query.keys().find(|&name| !is_filter(name)) {
            return Err(Error::at(name, format!("can't narrow a listing of {type_name}")));
        }
        let query = &found.check_schema("", query.clone())?;
        let listed = found.list(Lookup { session, query, purpose, noop, warnings }).await;
        let listing = listed.map_err(|error| warnings.scrubbed(error))?;
        Ok(listing.map(|export| Row::new(query.qualify(&export.name), Some(export))))
    }

    /// Reads resources by name, in the order given.
    pub async fn get(&self, names: &[String]) -> Vec<Result<Row>> {
        let Self { session, type_name, query, warnings } = self;
        let declarations = names.iter().map(|it| Declaration::new(type_name, it, query.clone()));
        let run = Run::new(session, declarations.collect());
        let read = async |id: Id, entry: &Entry| {
            let resource = entry.checked.as_ref().map_err(Clone::clone)?;
            let common = resource.common();
            let name = match query.contains_key("target") {
                true => common.qualify(&common.name),
                false => entry.title.clone(),
            };
            let place = Place { purpose: Purpose::Show, ..run.place(id, entry, Mode::Noop) };
            let export = resource.show(&place, warnings).await?;
            // Applied without its namespace, a missing resource would remove its namesake in the default one.
            let is_missing = export.is_none();
            let scope = query
                .iter()
                .filter(|(key, _)| is_missing && ["namespace", "kind"].contains(&key.as_str()));
            let mut row = Row::new(name, export);
            row.state.extend(scope.map(|(key, value)| (key.clone(), value.clone())));
            Ok(row)
        };
        let reads = run.catalog.entries().map(async |(id, entry)| {
            read(id, entry).await.map_err(|error: Error| error.during(entry.to_string()))
        });
        stream::iter(reads).buffered(session.settings.limits.concurrency).collect().await
    }
}
