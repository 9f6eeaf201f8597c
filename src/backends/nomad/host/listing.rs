//! Lists of host volumes. A run with few volumes asks for each by name. One with many lists whole namespaces,
//! and its volumes share those lists.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use itertools::Itertools;

use super::lookup::{self, READ};
use super::volume::{Stub, Volume};
use crate::backends::nomad::client::{self, Context};
use crate::backends::nomad::wire::NO_ID;
use crate::backends::nomad::{Client, filter, namespace};
use crate::model::{Result, lock};
use crate::support::cache::{Age, Batched, CachedBy};
use crate::transport::http::Request;

/// How long a volume that needs a fresh list waits for others that need one too.
const GATHERING: Duration = Duration::from_millis(25);

/// The same for a volume that is waited for, which takes seconds.
const POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Shared {
    is_used: AtomicBool,
    by_namespace: CachedBy<String, ByName>,
    /// By namespace.
    batches: Mutex<HashMap<String, Arc<Batches>>>,
}

type ByName = Arc<HashMap<String, Vec<Stub>>>;
type Batches = Batched<String, ByName>;

fn by_name(stubs: Vec<Stub>) -> ByName {
    stubs.into_iter().into_group_map_by(|stub| stub.name.clone()).into()
}

/// Notes that the run has many volumes.
pub fn share(context: &Context<'_>) {
    context.memo.get::<Shared>().is_used.store(true, Ordering::Relaxed);
}

fn is_shared(context: &Context<'_>) -> bool {
    context.memo.get::<Shared>().is_used.load(Ordering::Relaxed)
}

/// The volumes of one name, on any node.
pub async fn namesakes(
    context: &Context<'_>,
    namespace: &str,
    name: &str,
    age: Age,
) -> Result<Vec<Stub>> {
    let listed = match age {
        _ if !is_shared(context) => by_name(stubs(context.client, namespace, None, name).await?),
        Age::Now => gathered(context, namespace, name, GATHERING).await?,
        _ => {
            let list = async { stubs(context.client, namespace, None, "").await.map(by_name) };
            context.memo.get::<Shared>().by_namespace.of(namespace).get(age, list).await?
        }
    };
    Ok(listed.get(name).cloned().unwrap_or_default())
}

/// The state of a volume that is waited for, unless it is gone.
pub async fn state(context: &Context<'_>, volume: &Volume) -> Result<Option<String>> {
    let Volume { id, name, namespace, .. } = volume;
    if !is_shared(context) {
        return Ok(lookup::get(context.client, namespace, id).await?.map(|now| now.state));
    }
    let listed = gathered(context, namespace, name, POLL).await?;
    Ok(listed.get(name).into_iter().flatten().find(|it| it.id == *id).map(|it| it.state.clone()))
}

/// A new list that has the volumes of this name, and of the other names that are asked for meanwhile. A whole list for
/// each batch would take quadratic time.
async fn gathered(
    context: &Context<'_>,
    namespace: &str,
    name: &str,
    gathering: Duration,
) -> Result<ByName> {
    let shared = context.memo.get::<Shared>();
    let batched = Arc::clone(lock(&shared.batches).entry(namespace.into()).or_default());
    let list = |names: Vec<String>| async move {
        let pattern = format!("^({})$", names.iter().map(|it| regex::escape(it)).join("|"));
        let request = filter::matching(all_in(namespace), "Name", &pattern);
        read(context.client, namespace, request).await.map(by_name)
    };
    batched.get(name.into(), gathering, list).await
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
