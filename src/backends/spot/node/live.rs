//! A node as Spot holds it, with its configuration and its status, and as a manifest would declare it.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;
use serde_json::{Value, json};

use super::blocks::{Configuration, Extent, NODE};
use super::marks::Marks;
use super::power;
use crate::backends::spot::api::Node;
use crate::backends::spot::client::Client;
use crate::backends::spot::status::Status;
use crate::model::{Attributes, Error, Export, REDACTED, Result, Secrets, schema_of};
use crate::support::input::{Checker, remove_at};

/// An existing node. One that is being deallocated counts as absent.
#[derive(Clone)]
pub struct Live {
    pub node: Node,
    pub status: Status,
    pub marks: Marks,
    /// The younger nodes that other runs created in the same moment.
    pub twins: Vec<Live>,
    /// Whether a listing found another node of this name.
    pub has_namesake: bool,
}

impl Live {
    fn new(mut node: Node, mut status: Status) -> Option<Self> {
        NODE.normalize_keys(&mut node.wire);
        for reason in [&mut status.error_reason, &mut status.rollback_reason].into_iter().flatten()
        {
            Secrets::new(NODE.secrets(&node.wire)).scrub(reason);
        }
        let marks = Marks::take(&mut node.wire);
        status.exists().then_some(Self {
            node,
            status,
            marks,
            twins: Vec::new(),
            has_namesake: false,
        })
    }

    /// Reads the status that goes with a configuration.
    pub async fn complete(client: &Client, node: Node) -> Result<Option<Self>> {
        let status = client.status_unless_gone(&node.id).await;
        let status =
            status.map_err(|error| Secrets::new(NODE.secrets(&node.wire)).scrubbed(error))?;
        Ok(status.and_then(|status| Self::new(node, status)))
    }

    /// Reads the account's nodes that `wanted` accepts, in two requests.
    pub async fn all(client: &Client, wanted: impl Fn(&Node) -> bool) -> Result<Vec<Self>> {
        let (nodes, statuses) = tokio::try_join!(client.nodes(None), client.statuses())?;
        let mut statuses: HashMap<_, _> =
            statuses.into_iter().map(|status| (status.id.clone(), status)).collect();
        let mut all = Vec::new();
        for node in nodes.into_iter().filter(wanted) {
            all.extend(match statuses.remove(&node.id) {
                Some(status) => Self::new(node, status),
                // The node was created or removed between the two replies.
                None => Self::complete(client, node).await?,
            });
        }
        let counts = all.iter().counts_by(|live| live.node.name.clone());
        all.iter_mut().for_each(|live| live.has_namesake = counts.get(&live.node.name) != Some(&1));
        Ok(all)
    }

    pub fn export(&self) -> Result<Export> {
        let Node { id, name, wire } = &self.node;
        // Declaring the state of a node that a schedule moves would fight that schedule.
        let state = self.status.state().filter(|_| !power::is_scheduled(wire));
        // `//` in a title would be read as the end of a target's name.
        let title = if self.has_namesake || name.contains("//") { id } else { name };
        let mut export = Export::new(title, json!({ "id": id, "state": state }))?;
        export.attributes.extend(declarable(with_placeholder(NODE.read(wire))));
        export.attributes.extend(Export::new(title, &self.status)?.attributes);
        Ok(export)
    }
}

/// Adds a placeholder password to a login that must have one, since Spot never returns it.
fn with_placeholder(mut configuration: Attributes) -> Attributes {
    let on_windows = configuration.get("os").is_some_and(|os| os == "Windows");
    if let Some(Value::Object(login)) = configuration.get_mut("login")
        && (on_windows || !login.contains_key("ssh_public_key"))
    {
        login.insert("password".into(), REDACTED.into());
    }
    configuration
}

/// Drops the live values that Spot's published rules don't allow, so that the export is valid and
/// leaves them unmanaged. They occur because other tools store 0 for "unset", and Azure gains disk
/// types.
fn declarable(configuration: Attributes) -> Attributes {
    let mut configuration = Value::Object(configuration);
    while let Err(error) = validate(&mut configuration)
        && configuration.as_object_mut().is_some_and(|it| remove_at(it, &error.path))
    {}
    configuration.as_object_mut().map(std::mem::take).unwrap_or_default()
}

fn validate(configuration: &mut Value) -> Result<()> {
    static CHECKER: LazyLock<Result<Checker>> =
        LazyLock::new(|| Checker::new(schema_of::<Configuration>()));
    CHECKER.as_ref().map_err(Clone::clone)?.check(configuration, &|_| false)?;
    let typed: Configuration = serde_json::from_value(configuration.clone())
        .map_err(|error| Error::invalid(error.to_string()))?;
    typed.check(Extent::Declared)
}
