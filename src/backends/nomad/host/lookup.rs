//! Finds host volumes. Nomad reads one only by the ID that it chose, so each search starts with a list.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::guards::MKDIR;
use super::listing;
use super::records;
use super::spec::Spec;
use super::volume::{Live, Stub, Volume, workflow_of};
use super::wanted::{LOCAL, Wanted, two_nodes};
use crate::backends::nomad::client::{self, Context, concurrently};
use crate::backends::nomad::node::lookup as nodes;
use crate::backends::nomad::record::Read;
use crate::backends::nomad::workflow::Workflow;
use crate::backends::nomad::{Client, namespace};
use crate::model::{Ensure, Error, ErrorKind, Found, Listing, Purpose, Result, unless_denied};
use crate::support::cache::Age;
use crate::transport::http::{Reply, Request, segment};

/// Up to this many volumes are searched one by one, so that a few never cost a list of thousands.
const FEW: usize = 4;
pub const OLDEST_NOMAD: &str = "dynamic host volumes need Nomad 1.10 or later";
pub const READ: &str = "host-volume-read";

pub fn path(id: &str) -> String {
    format!("/v1/volume/host/{}", segment(id))
}

pub async fn get(client: &Client, namespace: &str, id: &str) -> Result<Option<Volume>> {
    let request = Request::get(path(id)).query("namespace", namespace);
    let reply = client.send(request).await?;
    if predates_host_volumes(&reply) {
        let problem = format!("this Nomad is too old: {OLDEST_NOMAD}");
        let hint = "Upgrade Nomad's servers and clients";
        return Err(Error::new(ErrorKind::Rejected, problem).hint(hint));
    }
    client::found("volume", &reply, &namespace::right(READ, namespace))
}

/// Whether the reply to a read is that of a Nomad that lacks the route.
pub fn predates_host_volumes(reply: &Reply) -> bool {
    reply.status == 404 && reply.body.is_empty()
}

/// The ID of the node that a `node_id` means, if there is one.
pub async fn node_id(context: &Context<'_>, text: &str) -> Result<Option<String>> {
    if text != LOCAL {
        return nodes::id_of(context, text).await;
    }
    let no_client = || {
        Error::at("node_id", "is 'local', but the agent that Tautline talks to runs no client")
            .hint("Name the node, or use the address of the agent on it")
    };
    nodes::local_id(context).await?.map(Some).ok_or_else(no_client)
}

/// The nodes on which a declaration's volume is looked for.
#[derive(Clone, PartialEq, Eq)]
enum Scope {
    Node(String),
    Anywhere,
    /// The declared node doesn't exist.
    Nowhere,
}

impl Scope {
    async fn of(context: &Context<'_>, wanted: &Wanted) -> Result<Self> {
        if let Some(node) = &wanted.spec.node_id {
            // The title's node name must match `node_id`, unless that node is gone and so has no name.
            if let Some(name) = &wanted.node_name
                && node_id(context, name).await?.as_ref() != Some(node)
                && nodes::recent(context, node).await?.is_some_and(|it| it.name != *name)
            {
                return Err(two_nodes(node, name));
            }
            return Ok(node_id(context, node).await?.map_or(Self::Nowhere, Self::Node));
        }
        if wanted.workflow == Workflow::Create {
            return Ok(Self::Anywhere);
        }
        match nodes::local_id(context).await? {
            Some(id) => Ok(Self::Node(id)),
            None if wanted.only_looks => Ok(Self::Anywhere),
            None => Err(no_local_node()),
        }
    }

    fn node_id(&self) -> Option<&str> {
        if let Self::Node(id) = self { Some(id) } else { None }
    }

    fn holds(&self, stub: &Stub) -> bool {
        *self == Self::Anywhere || self.node_id() == Some(&stub.node_id)
    }
}

pub fn no_local_node() -> Error {
    Error::at("node_id", "is needed, as the agent that Tautline talks to runs no client")
        .hint("Declare it, or use the address of the agent on the volume's node")
}

pub async fn read(context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
    let scope = Scope::of(context, wanted).await?;
    let namespace = wanted.namespace(context.client);
    let namesakes = listing::namesakes(context, namespace, &wanted.name, Age::Now).await?;
    read_among(context, wanted, &scope, &namesakes, Read::Fresh).await
}

/// If a removal names a node that Nomad definitely lacks, as it is gone or mistyped, warns that a volume
/// of that name stays on another. Of several such nodes, it names the one whose spelling is closest.
pub async fn warn_of_unknown_node(context: &Context<'_>, wanted: &Wanted) -> Result<()> {
    let Some(unknown) = wanted.spec.node_id.as_ref().filter(|node| *node != LOCAL) else {
        return Ok(());
    };
    if wanted.ensure != Ensure::Absent || nodes::exists(context, unknown).await.unwrap_or(true) {
        return Ok(());
    }
    let (client, name) = (context.client, &wanted.name);
    let stubs = listing::namesakes(context, wanted.namespace(client), name, Age::Recent).await?;
    if stubs.is_empty() {
        return Ok(());
    }
    let all = nodes::all(context).await?;
    let likeness = |node: &nodes::Node| {
        let id: String = node.id.chars().take(unknown.len()).collect();
        strsim::jaro(unknown, &node.name).max(strsim::normalized_levenshtein(unknown, &id))
    };
    let holders = all.iter().filter(|node| stubs.iter().any(|stub| stub.node_id == node.id));
    if let Some(node) = holders.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        context.warnings.add(format!(
            "no node has the name or ID '{unknown}', so host volume '{name}' stays on node {}. \
             If you meant that node, correct node_id",
            node.name
        ));
    }
    Ok(())
}

/// Lists each namespace once, then reads the volumes side by side.
pub async fn read_many(context: &Context<'_>, wanted: &[&Wanted]) -> Vec<Found<Live>> {
    if wanted.len() <= FEW {
        return Vec::new();
    }
    listing::share(context);
    let client = context.client;
    let mut scopes = Vec::new();
    for each in wanted {
        let Ok(scope) = Scope::of(context, each).await else { return Vec::new() };
        scopes.push(scope);
    }
    let only_node = scopes.iter().all_equal_value().ok().and_then(Scope::node_id);
    let mut listed = HashMap::new();
    for namespace in wanted.iter().map(|each| each.namespace(client)).collect::<BTreeSet<_>>() {
        if let Ok(stubs) = listing::stubs(client, namespace, only_node, "").await {
            let own = stubs.into_iter().filter(|stub| stub.namespace == namespace);
            listed.insert(namespace, own.into_group_map_by(|stub| stub.name.clone()));
        }
    }
    let reads = wanted.iter().zip(&scopes).map(|(each, scope)| async {
        let Some(by_name) = listed.get(each.namespace(client)) else { return Found::Unknown };
        let namesakes = by_name.get(&each.name).map_or(&[][..], Vec::as_slice);
        read_among(context, each, scope, namesakes, Read::Listed)
            .await
            .map_or(Found::Unknown, Found::from)
    });
    concurrently(reads.collect()).await
}

async fn read_among(
    context: &Context<'_>,
    wanted: &Wanted,
    scope: &Scope,
    namesakes: &[Stub],
    how: Read,
) -> Result<Option<Live>> {
    let mut matches = namesakes.iter().filter(|stub| scope.holds(stub)).collect_vec();
    if matches.len() > 1 && *scope == Scope::Anywhere && !wanted.is_placed() {
        let local = nodes::local_id(context).await?;
        let is_local = |stub: &&Stub| Some(&stub.node_id) == local.as_ref();
        if matches.iter().any(is_local) {
            matches.retain(is_local);
        }
    }
    match matches.as_slice() {
        [] => Ok(None),
        [stub] => match live(context, stub, wanted.title.clone(), how).await? {
            Some(live) if !is_of_type(wanted, &live) => Err(other_workflow(stub)),
            live => Ok(live.map(|live| Live { identity: Some(wanted.identity()), ..live })),
        },
        several => {
            let place = |stub: &&Stub| format!("{} on node {}", stub.id, stub.node_id);
            let places = several.iter().map(place).join(", ");
            let hint = "Say which with node_id. If they share a node, remove the extra one with \
                        `nomad volume delete -type host ID`";
            Err(Error::refused(format!("several volumes have this name: {places}")).hint(hint))
        }
    }
}

async fn live(
    context: &Context<'_>,
    stub: &Stub,
    title: String,
    how: Read,
) -> Result<Option<Live>> {
    let Some(volume) = get(context.client, &stub.namespace, &stub.id).await? else {
        return Ok(None);
    };
    let is_shown = context.purpose == Purpose::Show;
    let nodes = if is_shown { nodes_to_name(context).await? } else { Arc::default() };
    let node_name = nodes.iter().find(|node| node.id == stub.node_id).map(|node| node.name.clone());
    let record = if is_shown {
        records::unread(&volume)
    } else {
        records::of(context, &volume, how).await?
    };
    Ok(Some(Live { title, identity: None, volume, record, node_name }))
}

/// Nomad's CLI registers a directory with whatever plugin its file names, and such a volume looks like a
/// created one. It is a registration if its path isn't the plugin's choice: `mkdir` names a directory by the
/// volume's ID. For another plugin, only the declared path can tell.
fn is_of_type(wanted: &Wanted, Live { volume, record, .. }: &Live) -> bool {
    if workflow_of(&volume.plugin_id) == wanted.workflow {
        return true;
    }
    let is_created = volume.host_path.contains(&volume.id)
        || record.facts().is_some_and(|facts| facts.origin == Some(Workflow::Create));
    let is_declared = wanted.spec.host_path.as_deref() == Some(Path::new(&volume.host_path));
    wanted.workflow == Workflow::Register
        && !is_created
        && (volume.plugin_id == MKDIR || is_declared)
}

/// Without the right to list them, nodes go by their IDs.
async fn nodes_to_name(context: &Context<'_>) -> Result<Arc<[nodes::Node]>> {
    unless_denied(nodes::all(context).await).map(Option::unwrap_or_default)
}

/// The error for a volume that is declared as the wrong type. A created volume keeps its plugin even if
/// it is registered anew, so removing that registration would destroy its data.
fn other_workflow(Stub { plugin_id, .. }: &Stub) -> Error {
    if workflow_of(plugin_id) == Workflow::Register {
        return Error::refused("this volume was registered, and no plugin created it")
            .hint("Declare it as a nomad_dynamic_host_volume_registration");
    }
    let problem =
        format!("plugin '{plugin_id}' created this volume, so removing it would destroy its data");
    Error::refused(problem).hint("Declare it as a nomad_dynamic_host_volume")
}

/// Every volume of one workflow. A title names the node unless the name alone finds the volume.
pub async fn list(context: &Context<'_>, workflow: Workflow, query: Spec) -> Result<Listing<Live>> {
    let client = context.client;
    let listed = namespace::to_list(client, query.namespace.as_deref());
    let mut stubs = listing::stubs(client, listed, None, "").await?;
    stubs.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    let scope = match &query.node_id {
        Some(node) => node_id(context, node).await?.map_or(Scope::Nowhere, Scope::Node),
        None => Scope::Anywhere,
    };
    // Without the right to ask for the local node, naming each node is still correct.
    let local = nodes::local_id(context).await;
    let nodes = nodes_to_name(context).await?;
    let node_titles = nodes::titles(&nodes);
    let counts = stubs.iter().counts_by(|stub| (&stub.namespace, &stub.name));
    let needs_no_node = |stub: &Stub| {
        let is_unique = counts.get(&(&stub.namespace, &stub.name)) == Some(&1);
        match &local {
            _ if stub.name.contains('@') || context.purpose == Purpose::Purge => false,
            Ok(Some(id)) if *id == stub.node_id => true,
            Ok(None) => is_unique,
            _ => is_unique && workflow == Workflow::Create,
        }
    };
    let chosen =
        stubs.iter().filter(|stub| workflow_of(&stub.plugin_id) == workflow && scope.holds(stub));
    let reads = chosen.map(|stub| async {
        let mut title = namespace::title(client, &stub.namespace, &stub.name);
        if !needs_no_node(stub) {
            let node = node_titles.get(&*stub.node_id).filter(|name| **name != LOCAL);
            title += &format!("@{}", node.unwrap_or(&&*stub.node_id));
        }
        (stub.namespace.as_str(), live(context, stub, title, Read::Listed).await)
    });
    namespace::listing(listed, concurrently(reads.collect()).await)
}
