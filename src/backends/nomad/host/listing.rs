//! Lists of host volumes. A run with few volumes asks for each by name. One with many lists whole namespaces,
//! and its volumes share those lists.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use itertools::Itertools;

use super::lookup::{self, READ};
use super::volume::Stub;
use crate::backends::nomad::client::{self, Context};
use crate::backends::nomad::wire::NO_ID;
use crate::backends::nomad::{Client, filter, namespace};
use crate::model::{Result, lock};
use crate::support::cache::{Age, Batched, CachedBy};
use crate::transport::http::Request;

/// How long a volume that needs a fresh list waits for others that need one too.
const GATHERING: Duration = Duration::from_millis(25);

/// A whole list gets another pause between polls for this many volumes.
const LISTED_PER_PAUSE: u32 = 200;

#[derive(Default)]
struct Shared {
    is_used: AtomicBool,
    /// How many volumes the longest whole list had.
    longest: AtomicU32,
    by_namespace: CachedBy<String, Arc<[Stub]>>,
    /// By namespace.
    batches: Mutex<HashMap<String, Arc<ByNames>>>,
}

type ByNames = Batched<String, Arc<[Stub]>>;

/// Notes that the run has many volumes.
pub fn share(context: &Context<'_>) {
    context.memo.get::<Shared>().is_used.store(true, Ordering::Relaxed);
}

pub fn is_shared(context: &Context<'_>) -> bool {
    context.memo.get::<Shared>().is_used.load(Ordering::Relaxed)
}

/// The pause between polls of the whole list. It grows with that, or creating many volumes would take quadratic time.
pub fn pause(context: &Context<'_>, least: Duration) -> Duration {
    let listed = context.memo.get::<Shared>().longest.load(Ordering::Relaxed);
    least.saturating_mul((listed / LISTED_PER_PAUSE).max(1)).min(context.timeout / 4).max(least)
}

/// The volumes of one name, on any node.
pub async fn namesakes(
    context: &Context<'_>,
    namespace: &str,
    name: &str,
    age: Age,
) -> Result<Vec<Stub>> {
    let stubs = match age {
        _ if !is_shared(context) => stubs(context.client, namespace, None, name).await?.into(),
        Age::Now => gathered(context, namespace, name).await?,
        _ => {
            let list = async { stubs(context.client, namespace, None, "").await.map(Arc::from) };
            let shared = context.memo.get::<Shared>();
            let all = shared.by_namespace.of(namespace).get(age, list).await?;
            shared.longest.fetch_max(all.len().try_into().unwrap_or(u32::MAX), Ordering::Relaxed);
            all
        }
    };
    Ok(stubs.iter().filter(|stub| stub.name == name).cloned().collect())
}

/// A new list that has the volumes of this name, and of the other names that are asked for just now. A whole list for
/// each batch would take quadratic time.
async fn gathered(context: &Context<'_>, namespace: &str, name: &str) -> Result<Arc<[Stub]>> {
    let shared = context.memo.get::<Shared>();
    let batched = Arc::clone(lock(&shared.batches).entry(namespace.into()).or_default());
    let list = |names: Vec<String>| async move {
        let pattern = format!("^({})$", names.iter().map(|it| regex::escape(it)).join("|"));
        let request = filter::matching(all_in(namespace), "Name", &pattern);
        read(context.client, namespace, request).await.map(Arc::from)
    };
    batched.get(name.into(), GATHERING, list).await
}

/// The volumes whose name or ID starts with `prefix`, on one node or on all.
pub async fn stubs(
    client: &Client,
    namespace: &str,
    node_id: Option<&str>,
    prefix: &str,
) -> Result<Vec<Stub>> {
    let on_node = all_in(namespace).query("node_id", node_id.unwrap_or_default());
    read(client, namespace, on_node.query("prefix", prefix)).await
}

fn all_in(namespace: &str) -> Request {
    Request::get("/v1/volumes").query("type", "host").query("namespace", namespace)
}

async fn read(client: &Client, namespace: &str, request: Request) -> Result<Vec<Stub>> {
    let right = namespace::right(READ, namespace);
    let pages = client.pages(request, &right, client::token_in_header).await?;
    let stubs = client::items::<Stub>(&pages);
    if !stubs.as_ref().is_ok_and(|stubs| !stubs.is_empty()) {
        // The list is also empty for a token that may not see it, and blank on an old Nomad. A read
        // fails with the reason.
        lookup::get(client, namespace, NO_ID).await?;
    }
    stubs
}
