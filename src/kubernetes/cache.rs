//! Answers that many resources share.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Collection, Context};
use crate::resource::{ErrorKind, Result};

/// How old an answer may be.
#[derive(Clone, Copy)]
pub enum Age {
    /// From any time in this run: enough to show a resource, or to find it in sync.
    Any,
    /// Recent enough to base a write on, yet old enough for concurrent writes to share.
    Recent,
    /// For what takes many requests to find out.
    UpTo(Duration),
    Now,
}

/// Runs a check on cached answers. If it refuses, it runs again on fresh ones, as the cache may be stale.
pub async fn confirmed<T, Check: Future<Output = Result<T>>>(
    age: Age,
    check: impl Fn(Age) -> Check,
) -> Result<T> {
    match check(age).await {
        Err(error) if error.kind == ErrorKind::Refused => check(Age::Now).await,
        outcome => outcome,
    }
}

/// One cached answer, with its time and the number of writes that the run had made to its kind by then.
pub struct Cached<T>(Mutex<Option<(Instant, usize, Result<T>)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(None.into())
    }
}

impl<T: Clone> Cached<T> {
    pub async fn get(&self, age: Age, fetch: impl Future<Output = Result<T>>) -> Result<T> {
        self.at_revision(0, age, fetch).await
    }

    /// As [`get`](Self::get), for an answer that is outdated once the run writes an object of a kind.
    pub async fn of_kind(
        &self,
        context: &Context<'_>,
        collection: &Collection,
        age: Age,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let kind = collection.identity(None, "");
        self.at_revision(context.ledger.revision(kind.backend, &kind.kind), age, fetch).await
    }

    async fn at_revision(
        &self,
        revision: usize,
        age: Age,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let oldest = match age {
            Age::Any => Duration::MAX,
            Age::Recent => Duration::from_secs(2),
            Age::UpTo(oldest) => oldest,
            Age::Now => Duration::ZERO,
        };
        let mut slot = self.0.lock().await;
        if let Some((asked, then, answer)) = slot.as_ref()
            && asked.elapsed() < oldest
            && *then >= revision
        {
            return answer.clone();
        }
        let answer = fetch.await;
        let lasting = answer.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Denied);
        *slot = lasting.then(|| (Instant::now(), revision, answer.clone()));
        answer
    }
}
