//! Answers that many resources share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::model::{ErrorKind, Result, lock};

/// How long an answer counts as recent.
pub const RECENT: Duration = Duration::from_secs(2);

/// How many questions one request asks, so that its URL stays short.
const LARGEST_BATCH: usize = 64;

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

/// Lets questions that are asked at the same time share a request. No answer is older than its question.
pub struct Batched<Q, A> {
    waiting: std::sync::Mutex<Vec<Question<Q, A>>>,
    turn: Mutex<()>,
}

/// With room for the answer that someone else's request may bring.
type Question<Q, A> = Arc<(Q, OnceLock<A>)>;

impl<Q, A> Default for Batched<Q, A> {
    fn default() -> Self {
        Self { waiting: Vec::new().into(), turn: ().into() }
    }
}

impl<Q: Clone, A: Clone> Batched<Q, A> {
    /// The answer to a batch that has this question in it. `gathering` is how long to wait for others.
    pub async fn get<Fetch: Future<Output = Result<A>>>(
        &self,
        question: Q,
        gathering: Duration,
        fetch: impl FnOnce(Vec<Q>) -> Fetch,
    ) -> Result<A> {
        let own = Arc::new((question, OnceLock::new()));
        lock(&self.waiting).push(Arc::clone(&own));
        if !gathering.is_zero() {
            tokio::time::sleep(gathering).await;
        }
        let _turn = self.turn.lock().await;
        if let Some(answer) = own.1.get() {
            return Ok(A::clone(answer));
        }
        // After a failed request, its questions are no longer waiting, and each is asked by its own caller.
        let batch: Vec<_> = {
            let mut waiting = lock(&self.waiting);
            waiting.retain(|it| !Arc::ptr_eq(it, &own));
            let others = waiting.len().min(LARGEST_BATCH - 1);
            waiting.drain(..others).chain([own]).collect()
        };
        let answer = fetch(batch.iter().map(|it| it.0.clone()).collect()).await?;
        batch.iter().for_each(|it| _ = it.1.set(answer.clone()));
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::model::Error;

    #[tokio::test(start_paused = true)]
    async fn each_question_is_in_the_batch_that_answers_it_and_only_one_gets_a_failure() {
        for fails in [false, true] {
            let (batched, sizes) = (Batched::default(), std::sync::Mutex::new(Vec::new()));
            let fetch = async |batch: Vec<u32>| {
                lock(&sizes).push(batch.len());
                let is_first = lock(&sizes).len() == 1;
                if fails && is_first { Err(Error::refused("no")) } else { Ok(batch) }
            };
            let answers = join_all((0..100).map(|it| batched.get(it, RECENT, fetch))).await;
            let answered = answers
                .iter()
                .zip(0..)
                .filter(|(it, own)| it.as_ref().is_ok_and(|it| it.contains(own)));
            assert_eq!(answered.count(), 100 - usize::from(fails));
            assert!(fails || *lock(&sizes) == [64, 36]);
        }
    }
}
