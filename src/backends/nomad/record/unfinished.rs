//! Finds what killed runs have left half done.

use std::collections::HashSet;

use super::{Record, Subject};
use crate::backends::nomad::client::{Context, concurrently};
use crate::backends::nomad::workflow::Kind;
use crate::backends::nomad::{namespace, variables};
use crate::model::Result;

/// The volumes, in all namespaces, whose creation or replacement is unfinished. `known` are the records of
/// live volumes that have been read already.
pub async fn unfinished(context: &Context<'_>, known: Vec<&Record>) -> Result<Vec<Subject>> {
    known.iter().try_for_each(|record| record.check_visible())?;
    let places = known.iter().map(|it| (it.subject.namespace.clone(), it.subject.path()));
    let places: HashSet<_> = places.collect();
    let mut listed = variables::list(context.client, namespace::ALL, "volumes").await?;
    listed.retain(|it| !places.contains(&(it.namespace.clone(), it.path.clone())));
    let reads = listed.iter().map(|it| variables::get(context.client, &it.namespace, &it.path));
    let mut others = Vec::new();
    for variable in concurrently(reads.collect()).await.into_iter().filter_map(Result::transpose) {
        let variable = variable?;
        let subject = |kind| Subject {
            kind,
            namespace: variable.namespace.clone(),
            name: variable.items.get("volume").cloned().unwrap_or_default(),
        };
        let subject =
            [Kind::Csi, Kind::Host].map(subject).into_iter().find(|it| it.path() == variable.path);
        others.extend(subject.map(|it| Record::decode(it, Some(variable), None)).transpose()?);
    }
    // A creation that never made its volume has left nothing to finish.
    let has_journal =
        |it: &Record| it.stored.intent.as_ref().is_some_and(|it| it.journal.is_some());
    let records =
        known.into_iter().chain(&others).filter(|it| it.is_unfinished() || has_journal(it));
    Ok(records.map(|it| it.subject.clone()).collect())
}
