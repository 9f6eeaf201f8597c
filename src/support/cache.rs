//! Answers that many resources share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::model::{ErrorKind, Result, lock};

/// How long an answer counts as recent.
pub const RECENT: Duration = Duration::from_secs(2);

/// How old an answer may be.
#[derive(Clone, Copy)]
pub enum Age {
    /// From any time in this run: enough to show a resource, or to find it in sync.
    Any,
    /// Recent enough to base a write on, yet old enough for concurrent writes to share.
    Recent,
    /// Received at most that long ago.
    Within(Duration),
    /// Asked for after that moment.
    Since(Instant),
    /// Recent, and asked for since a wave of removals began, for its guards.
    Wave(Instant),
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

/// One cached answer.
pub struct Cached<T>(Mutex<Option<Answer<T>>>);

struct Answer<T> {
    value: Result<T>,
    requested_at: Instant,
    received_at: Instant,
}

impl Age {
    fn accepts<T>(self, answer: &Answer<T>) -> bool {
        match self {
            Self::Any => true,
            Self::Recent => Self::Within(RECENT).accepts(answer),
            Self::Within(time) => answer.received_at.elapsed() < time,
            Self::Since(moment) => answer.requested_at >= moment,
            Self::Wave(start) => Self::Since(start).accepts(answer) && Self::Recent.accepts(answer),
            Self::Now => false,
        }
    }
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(None.into())
    }
}

impl<T: Clone> Cached<T> {
    pub async fn get(&self, age: Age, fetch: impl Future<Output = Result<T>>) -> Result<T> {
        let mut slot = self.0.lock().await;
        if let Some(answer) = slot.as_ref().filter(|it| age.accepts(it)) {
            return answer.value.clone();
        }
        let requested_at = Instant::now();
        let value = fetch.await;
        let lasts = value.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Denied);
        let received_at = Instant::now();
        *slot = lasts.then(|| Answer { value: value.clone(), requested_at, received_at });
        value
    }
}

/// One cached answer for each key.
pub struct CachedBy<K, T>(std::sync::Mutex<HashMap<K, Arc<Cached<T>>>>);

impl<K, T> Default for CachedBy<K, T> {
    fn default() -> Self {
        Self(HashMap::new().into())
    }
}

impl<K: Eq + Hash, T> CachedBy<K, T> {
    pub fn of(&self, key: impl Into<K>) -> Arc<Cached<T>> {
        Arc::clone(lock(&self.0).entry(key.into()).or_default())
    }
}
