//! Lists of host volumes. A run with few volumes asks for each by name. One with many lists whole namespaces,
//! and its volumes share those lists.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::lookup::{self, READ};
use super::volume::Stub;
use crate::backends::nomad::client::{self, Context};
use crate::backends::nomad::wire::NO_ID;
use crate::backends::nomad::{Client, namespace};
use crate::model::Result;
use crate::support::cache::{Age, CachedBy};
use crate::transport::http::Request;

/// How long a volume that needs a fresh list waits for others that need one too.
const GATHERING: Duration = Duration::from_millis(25);

#[derive(Default)]
struct Shared {
    is_used: AtomicBool,
    by_namespace: CachedBy<String, Arc<[Stub]>>,
}

/// Notes that the run has many volumes.
pub fn share(context: &Context<'_>) {
    context.memo.get::<Shared>().is_used.store(true, Ordering::Relaxed);
}

pub fn is_shared(context: &Context<'_>) -> bool {
    context.memo.get::<Shared>().is_used.load(Ordering::Relaxed)
}

/// The volumes of one name, on any node.
pub async fn namesakes(
    context: &Context<'_>,
    namespace: &str,
    name: &str,
    age: Age,
) -> Result<Vec<Stub>> {
    let is_named = |stub: &&Stub| stub.name == name;
    if !is_shared(context) {
        let stubs = stubs(context.client, namespace, None, name).await?;
        return Ok(stubs.iter().filter(is_named).cloned().collect());
    }
    let age = match age {
        Age::Now => {
            let moment = Instant::now();
            tokio::time::sleep(GATHERING).await;
            Age::Since(moment)
        }
        age => age,
    };
    let list = async { stubs(context.client, namespace, None, "").await.map(Arc::from) };
    let all = context.memo.get::<Shared>().by_namespace.of(namespace).get(age, list).await?;
    Ok(all.iter().filter(is_named).cloned().collect())
}

/// The volumes whose name or ID starts with `prefix`, on one node or on all.
pub async fn stubs(
    client: &Client,
    namespace: &str,
    node_id: Option<&str>,
    prefix: &str,
) -> Result<Vec<Stub>> {
    let all = Request::get("/v1/volumes").query("type", "host").query("namespace", namespace);
    let request = all.query("node_id", node_id.unwrap_or_default()).query("prefix", prefix);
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
