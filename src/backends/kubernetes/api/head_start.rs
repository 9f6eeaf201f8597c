//! A list that is fetched while a run's declarations are still being checked.

use std::sync::Mutex;
use std::time::Instant;

use super::client::{Context, Filter};
use super::{Collection, Object};
use crate::model::lock;
use crate::support::cache::RECENT;

pub struct Listed {
    pub objects: Vec<Object>,
    pub requested_at: Instant,
    received_at: Instant,
    kind: Collection,
}

#[derive(Default)]
struct HeadStart(Mutex<Option<Listed>>);

/// After an error, the run reads as it would have without this, and meets the error itself.
pub async fn fetch(context: &Context<'_>, kind: &Collection) {
    let requested_at = Instant::now();
    if let Ok(objects) = context.client.list(kind.select(None, Filter::Bulk)).await {
        let (received_at, kind) = (Instant::now(), kind.clone());
        *lock(&context.memo.get::<HeadStart>().0) =
            Some(Listed { objects, requested_at, received_at, kind });
    }
}

/// The list, once, if it is as good as a new one.
pub fn take(context: &Context<'_>, kind: &Collection) -> Option<Listed> {
    let listed = lock(&context.memo.get::<HeadStart>().0).take_if(|it| it.kind == *kind);
    listed.filter(|it| it.received_at.elapsed() < RECENT)
}

/// Any write may have effects that the list doesn't show.
pub(super) fn forget(context: &Context<'_>) {
    context.memo.forget::<HeadStart>();
}
