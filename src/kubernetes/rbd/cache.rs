//! Answers that many volumes share: the cluster's version, ceph-csi's settings and the Secrets.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::resource::{ErrorKind, Result};

/// How old an answer may be.
#[derive(Clone, Copy)]
pub enum Age {
    /// From any time in this run: enough to show a volume, or to find it in sync.
    Any,
    /// Recent enough to write by, yet shared by the volumes that are created together.
    Recent,
    Now,
}

/// Runs a check on cached answers, and again on fresh ones before it may fail.
pub async fn confirmed<T, Check: Future<Output = Result<T>>>(
    age: Age,
    check: impl Fn(Age) -> Check,
) -> Result<T> {
    match check(age).await {
        Err(error) if error.kind == ErrorKind::Refused => check(Age::Now).await,
        outcome => outcome,
    }
}

/// One answer, and when it was given.
pub struct Cached<T>(Mutex<Option<(Instant, Result<T>)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(None.into())
    }
}

impl<T: Clone> Cached<T> {
    pub async fn get(&self, age: Age, fetch: impl Future<Output = Result<T>>) -> Result<T> {
        let oldest = match age {
            Age::Any => Duration::MAX,
            Age::Recent => Duration::from_secs(2),
            Age::Now => Duration::ZERO,
        };
        let mut slot = self.0.lock().await;
        if let Some((_, answer)) = slot.as_ref().filter(|(asked, _)| asked.elapsed() < oldest) {
            return answer.clone();
        }
        let answer = fetch.await;
        let lasting = answer.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Denied);
        *slot = lasting.then(|| (Instant::now(), answer.clone()));
        answer
    }
}

/// `None` if the credentials may not ask.
pub fn unless_denied<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::Denied => Ok(None),
        result => result.map(Some),
    }
}
