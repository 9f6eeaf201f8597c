//! Locks on the server, by which two runs take turns. The lock of a killed run frees itself.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::client::Context;
use super::errors::error_of;
use super::variables::{self, Variable};
use super::{Client, wire};
use crate::model::{Error, ErrorKind, Result, lock, short_hash, unless_denied};
use crate::support::wait::{self, Progress};
use crate::transport::Tally;
use crate::transport::http::Reply;

/// The shortest that Nomad allows. It frees a lock after twice this time.
const TTL: &str = "10s";
const RENEWAL: Duration = Duration::from_secs(3);
/// However short the resource's timeout is, a run waits this long, so that it outlasts a killed run's lock.
const LEAST_PATIENCE: Duration = Duration::from_secs(45);
/// A plan that has waited this long for its lock is made again.
const STALE_AFTER: Duration = Duration::from_secs(2);

/// For what belongs to no namespace. All runs must meet in one, whatever their targets say, and this one always exists.
pub const SHARED_NAMESPACE: &str = "default";

/// A named lock in one namespace. It keeps out other runs only: the resources of one run share it, as
/// [leases](crate::model::Lease) keep those apart.
pub struct Lock {
    namespace: String,
    /// What it protects, for messages: "the host volumes of node n1".
    subject: String,
    path: String,
}

/// The locks of this run, by `NAMESPACE/PATH`.
#[derive(Default)]
struct Tenures(std::sync::Mutex<HashMap<String, Arc<Mutex<Tenure>>>>);

#[derive(Default)]
struct Tenure {
    /// How many resources are at work under the lock.
    users: usize,
    /// `None` also while the token has no right to locks.
    held: Option<Held>,
}

struct Held {
    id: String,
    renewed_at: Instant,
}

impl Lock {
    /// `subject` names what the lock protects, and is also its identity: any text that two runs agree on.
    pub fn new(namespace: &str, subject: impl Into<String>) -> Self {
        let subject = subject.into();
        Self { namespace: namespace.into(), path: variables::path("locks", &subject), subject }
    }

    /// Does `work` while no other run holds the lock. Call it from a type's `apply`.
    ///
    /// After a wait of more than a moment it gives a conflict instead, so that the engine plans again. Even
    /// so, another run may have come and gone since the plan, so `work` must first check what it relies on.
    ///
    /// A token without the right to Variables gets no lock, and `work` runs all the same. It is told
    /// whether it is protected; if not, it should look again after its write, and back out.
    pub async fn hold<T, Work: Future<Output = Result<T>>>(
        &self,
        context: &Context<'_>,
        work: impl FnOnce(bool) -> Work,
    ) -> Result<T> {
        let key = format!("{}/{}", self.namespace, self.path);
        let tenure = Arc::clone(lock(&context.memo.get::<Tenures>().0).entry(key).or_default());
        let (is_held, waited) = self.join(context, &tenure).await?;
        let outcome = if waited > STALE_AFTER {
            Err(Error::new(ErrorKind::Conflict, format!("another run was at {}", self.subject)))
        } else {
            tokio::select! {
                outcome = work(is_held) => outcome,
                never = self.keep(context.client, &tenure) => match never {},
            }
        };
        self.leave(context.client, &tenure).await;
        outcome
    }

    /// Says whether the lock is held now, and for how long that took waiting.
    async fn join(
        &self,
        context: &Context<'_>,
        tenure: &Mutex<Tenure>,
    ) -> Result<(bool, Duration)> {
        let start = Instant::now();
        let mut tenure = tenure.lock().await;
        let mut waited = start.elapsed();
        if tenure.users == 0 {
            let was_taken = AtomicBool::new(false);
            let id = wire::random_id();
            let look = || async {
                match self.acquire(context.client, &id).await {
                    Ok(false) => {
                        was_taken.store(true, Ordering::Relaxed);
                        Ok(Progress::Waiting("another run holds it".into()))
                    }
                    outcome => Ok(Progress::Done(unless_denied(outcome))),
                }
            };
            let goal = format!("the lock on {}", self.subject);
            let granted = wait::until(&goal, context.timeout.max(LEAST_PATIENCE), look).await??;
            tenure.held = granted.map(|_| Held { id, renewed_at: Instant::now() });
            if was_taken.into_inner() {
                waited = start.elapsed();
            }
        }
        tenure.users += 1;
        Ok((tenure.held.is_some(), waited))
    }

    /// False if another run holds it. After a lost reply, the variable tells whose it is.
    async fn acquire(&self, client: &Client, id: &str) -> Result<bool> {
        let error = match self.send(client, "lock-acquire", id).await {
            Ok(reply) if reply.status == 409 => return Ok(false),
            Ok(reply) => match reply.status.is_success() {
                true => return Ok(true),
                false => error_of(&reply, &variables::right(&self.namespace)),
            },
            Err(error) => error,
        };
        if error.kind == ErrorKind::Unreachable && self.own(client, id).await.is_some() {
            return Ok(true);
        }
        Err(error)
    }

    /// The lock's variable, if this holder was the last to acquire it.
    async fn own(&self, client: &Client, id: &str) -> Option<Variable> {
        let variable = variables::get(client, &self.namespace, &self.path).await.ok()??;
        (variable.items.get("holder") == Some(&holder(id))).then_some(variable)
    }

    /// A renewal that fails is tried again. The work goes on, as a write can't be called back.
    async fn keep(&self, client: &Client, tenure: &Mutex<Tenure>) -> Infallible {
        loop {
            let due = tenure.lock().await.held.as_mut().and_then(|held| {
                (held.renewed_at.elapsed() >= RENEWAL).then(|| {
                    held.renewed_at = Instant::now();
                    held.id.clone()
                })
            });
            if let Some(id) = due {
                let _ = Tally::of(self.send(client, "lock-renew", &id)).await;
            }
            sleep(RENEWAL / 3).await;
        }
    }

    /// A lock that can't be released frees itself, so that is no failure.
    async fn leave(&self, client: &Client, tenure: &Mutex<Tenure>) {
        let mut tenure = tenure.lock().await;
        tenure.users -= 1;
        let is_last = tenure.users == 0;
        let Some(Held { id, .. }) = tenure.held.take_if(|_| is_last) else { return };
        let removal = async {
            let released = self.send(client, "lock-release", &id).await.ok();
            let variable = match released.filter(|reply| reply.status.is_success()) {
                Some(reply) => reply.json().ok()?,
                None => self.own(client, &id).await?,
            };
            // Nomad refuses to delete a namespace that has variables.
            variables::delete(client, &self.namespace, &self.path, variable.modify_index).await.ok()
        };
        Tally::of(removal).await;
    }

    /// These requests don't count as writes: they change no resource, and with an ID of our own they are safe
    /// to repeat.
    async fn send(&self, client: &Client, operation: &'static str, id: &str) -> Result<Reply> {
        let body: Value = match operation {
            "lock-acquire" => json!({
                "Items": { "subject": self.subject, "holder": holder(id) },
                "Lock": { "ID": id, "TTL": TTL, "LockDelay": "1ms" },
            }),
            _ => json!({ "Lock": { "ID": id } }),
        };
        let request = variables::request(Method::PUT, &self.namespace, &self.path);
        client.send(request.query(operation, "").json(&body).read_only()).await
    }
}

/// Nomad shows a lock's ID only to a management token, as whoever knows it can release the lock.
fn holder(id: &str) -> String {
    short_hash(id, 8)
}
