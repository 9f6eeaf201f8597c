//! `nomad_node_state`.

mod history;
mod live;
mod plan;
mod spec;
mod withdrawal;
mod write;

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use self::live::Live;
pub use self::spec::LOCAL;
use self::spec::{Meta, Spec, Wanted};
use self::write::Write;
use super::lookup::{self, Node};
use crate::backends::nomad::client::{Context, concurrently};
use crate::backends::nomad::wire::if_set;
use crate::backends::nomad::{Client, key};
use crate::model::{
    Capabilities, Descriptor, Ensure, Error, Export, Found, Listing, Need, Relations, ResourceType,
    Result, Rights, Transition, Verdict,
};

const TITLE: &str = "The node's name or ID, or `local` for the node of the agent that Tautline \
                     talks to. With `node_id`, it is only a description.";

/// The default deadline of a drain, and five minutes for the last tasks to stop.
const TIMEOUT: Duration = Duration::from_secs(3900);

const EXAMPLE: &str = "
nomad_node_state { 'local':
  drain          => true,
  drain_deadline => '30m',
  meta           => { 'maintenance' => 'kernel' },
}";

pub struct NodeState;

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// The node's ID.
    id: String,
    /// The node's name.
    node_name: String,
    /// The node's pool.
    node_pool: String,
    /// `initializing`, `ready`, `down` or `disconnected`.
    status: String,
}

#[async_trait(?Send)]
impl ResourceType for NodeState {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        Descriptor::new::<Spec>(TITLE, TIMEOUT)
            .outputs::<Outputs>()
            .parameters(&["node_id", "drain_deadline", "ignore_system_jobs"])
            .free_text(&["meta"])
            .columns(&["node_pool", "status", "eligible", "drain"])
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        if ensure == Ensure::Absent {
            let hint = "To return the node to service, declare drain => false and eligible => true";
            return Err(Error::at("ensure", "a node's state can't be removed").hint(hint));
        }
        spec.resolve(name)
    }

    /// The identity is the title and not the node, so that one run can drain a node and later undrain it.
    fn relations(&self, wanted: &Wanted) -> Relations {
        let follows = vec![super::key(&wanted.node)];
        Relations { follows, ..Relations::of(key("node state", &wanted.title)) }
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { rights: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        let id = match wanted.node.as_str() {
            spec::LOCAL => lookup::local_id(context).await?,
            text => lookup::id_of(context, text).await?,
        };
        let Some(id) = id else { return Ok(None) };
        Live::read(context, &id, &wanted.title, Some(wanted)).await
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Live>> {
        let all = lookup::all(context).await?;
        let reads = lookup::titles(&all).into_iter().map(|(id, title)| {
            Live::read(context, id, if title == spec::LOCAL { id } else { title }, None)
        });
        let found = concurrently(reads.collect()).await.into_iter().filter_map(Result::transpose);
        let mut items = found.collect::<Result<Vec<_>>>()?;
        items.sort_by(|a, b| a.title.cmp(&b.title));
        Ok(items.into())
    }

    fn export(&self, live: &Live) -> Result<Export> {
        let dynamic = live.meta.iter().flat_map(|meta| meta.dynamic.clone());
        let meta: Meta =
            dynamic.filter(|(key, value)| value.is_some() && key != history::NOTE).collect();
        let drain = live.is_draining() || live.is_drained();
        let spec = json!({
            "eligible": live.node.is_eligible(),
            "drain": drain,
            "reason": live.reason(),
            "meta": if_set(&meta),
        });
        let Node { id, name, node_pool, status, .. } = live.node.clone();
        Export::with_outputs(&live.title, spec, Outputs { id, node_name: name, node_pool, status })
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        match (transition.live(), wanted.node.as_str()) {
            (Some(live), _) => plan::update(context, wanted, live).await,
            (None, spec::LOCAL) => {
                Err(Error::refused("the agent that Tautline talks to runs no client")
                    .hint("Name the node, or use the address of the agent on it"))
            }
            (None, text) => Err(Error::refused(format!("no node has the name or ID '{text}'"))
                .hint("`tautline get nomad_node` lists them, and 'local' means the agent's own")),
        }
    }

    async fn apply(&self, context: &Context<'_>, _: &Wanted, write: Write) -> Result<Found<Live>> {
        write.apply(context).await.map(|()| Found::Unknown)
    }

    async fn await_ready(&self, context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<()> {
        if wanted.drain != Some(true) || live.pending().is_none() {
            return Ok(());
        }
        write::await_drain(context, wanted, live).await
    }
}

#[async_trait(?Send)]
impl Rights<Self> for NodeState {
    async fn missing_rights(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        _: Need,
    ) -> Result<Option<Vec<String>>> {
        write::missing_rights(context, wanted).await.map(Some)
    }
}
