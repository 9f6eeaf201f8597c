//! The pods that a replaced workload leaves behind, and its successor won't adopt. The workload's deletion orphans
//! them, after which only the uids in its record tell them from anyone else's.

use std::collections::HashSet;
use std::time::Instant;

use super::journal::{Journal, Record};
use crate::backends::kubernetes::api::{CLAIMS, Context, Filter, Object, PODS, Propagation};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::lifecycle::losses;
use crate::model::{Error, ErrorKind, Key, Result, unless_denied};
use crate::support::cache::Age;

/// Deletes them, with what makes them and their scratch space.
pub async fn discard(
    context: &Context<'_>,
    namespace: Option<&str>,
    record: &Record,
    journal: Option<&Journal>,
) -> Result<()> {
    let mut found = find(context, namespace, record).await?;
    if let Some(journal) = journal {
        // Once its ReplicaSet is gone, nothing else leads to a newer pod.
        journal.add_abandoned(context, &found).await?;
    }
    // Only its pod tells that a claim is scratch space, so that goes after it.
    found.sort_by_key(|it| it.is(&PODS));
    for object in found {
        match object.discard(context, Propagation::Orphan).await {
            Err(Error { kind: ErrorKind::Denied | ErrorKind::Rejected, message, .. }) => {
                context.warnings.add(format!("{} stays: {message}", object.identity()));
            }
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

/// Those that are still there, for a plan to name.
pub async fn left(context: &Context<'_>, object: &Object, journal: &Journal) -> Result<Vec<Key>> {
    let found = find(context, object.namespace(), &journal.record).await?;
    Ok(found.iter().map(Object::identity).collect())
}

/// An orphaned ReplicaSet goes on making pods, so there may be more than the record has.
async fn find(
    context: &Context<'_>,
    namespace: Option<&str>,
    record: &Record,
) -> Result<Vec<Object>> {
    let (age, mut found) = (Age::Since(Instant::now()), Vec::new());
    let mut uids: HashSet<_> = record.abandoned.iter().cloned().collect();
    if uids.is_empty() {
        return Ok(found);
    }
    // They name their workload until the garbage collector has orphaned them.
    uids.insert(record.old_uid.clone());
    for kind in losses::ROLLOUT.into_iter().chain([&CLAIMS]) {
        // The plan has warned of what can't be seen.
        let listed = view::list(context, kind.select(namespace, Filter::Metadata), age).await;
        for object in unless_denied(listed)?.map(|it| it.all()).unwrap_or_default() {
            // What another controller has adopted is no longer abandoned, nor are its pods.
            let is_abandoned =
                uids.contains(object.controller().map_or(object.uid(), |it| &it.uid));
            if is_abandoned
                && (*kind != CLAIMS || losses::is_scratch_space(context, &object).await?)
            {
                uids.insert(object.uid().into());
                found.push(object);
            } else {
                uids.remove(object.uid());
            }
        }
    }
    Ok(found)
}
