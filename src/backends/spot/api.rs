//! The calls of the Azure stateful node API.

use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::Client;
use super::status::Status;
use crate::model::{Attributes, Error, ErrorKind, Result};
use crate::transport::http::{Request, segment};

const NODES: &str = "/azure/compute/statefulNode";

/// A node's configuration, as Spot holds it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Node {
    pub id: String,
    pub name: String,
    /// The node's whole JSON, including the fields that Tautline doesn't know.
    pub wire: Value,
}

impl TryFrom<Value> for Node {
    type Error = &'static str;

    fn try_from(wire: Value) -> std::result::Result<Self, Self::Error> {
        let text = |key: &str| wire[key].as_str().map(String::from).ok_or("not a node");
        Ok(Self { id: text("id")?, name: text("name")?, wire })
    }
}

impl Node {
    pub fn region(&self) -> &str {
        self.wire["region"].as_str().unwrap_or_default()
    }

    pub fn resource_group(&self) -> &str {
        self.wire["resourceGroupName"].as_str().unwrap_or_default()
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        self.wire["createdAt"].as_str()?.parse().ok()
    }

    /// Whether only an ID tells the two apart.
    pub fn shares_place(&self, other: &Self) -> bool {
        self.name == other.name
            && self.region().eq_ignore_ascii_case(other.region())
            && self.resource_group().to_lowercase() == other.resource_group().to_lowercase()
    }
}

/// A data disk that a node has now.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub name: String,
    pub resource_group_name: String,
    #[serde(rename = "sizeGB")]
    pub size_gb: Option<u64>,
    pub lun: Option<u64>,
}

#[derive(Deserialize)]
struct Resources {
    storage: Option<Storage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Storage {
    data_disks: Option<Vec<Disk>>,
}

/// An import, as far as it has come.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Import {
    pub stateful_import_id: String,
    pub stateful_node_id: Option<String>,
    pub state: Option<String>,
    #[serde(default)]
    pub node: Value,
}

impl Client {
    /// Every node, or at least those of that name: Spot doesn't say how exactly it filters.
    pub async fn nodes(&self, name: Option<&str>) -> Result<Vec<Node>> {
        let request = Request::get(NODES);
        self.items(name.into_iter().fold(request, |request, name| request.query("name", name)))
            .await
    }

    pub async fn statuses(&self) -> Result<Vec<Status>> {
        self.items(Request::get(format!("{NODES}/status"))).await
    }

    pub async fn node(&self, id: &str) -> Result<Option<Node>> {
        self.find(to_node(Method::GET, id, "")).await
    }

    pub async fn status(&self, id: &str) -> Result<Option<Status>> {
        self.find(to_node(Method::GET, id, "/status")).await
    }

    /// The status, or `None` only if the node's configuration is gone too.
    pub async fn status_unless_gone(&self, id: &str) -> Result<Option<Status>> {
        let status = self.status(id).await?;
        if status.is_none() && self.node(id).await?.is_some() {
            let problem = format!("node {id} exists, but Spot has no status for it");
            let error = Error::new(ErrorKind::Unreachable, problem);
            return Err(error.hint("The next run looks again"));
        }
        Ok(status)
    }

    /// The node's data disks, or `None` if Spot doesn't show its storage.
    pub async fn disks(&self, id: &str) -> Result<Option<Vec<Disk>>> {
        let resources = self.find::<Resources>(to_node(Method::GET, id, "/resources")).await?;
        let storage = resources.and_then(|resources| resources.storage);
        Ok(storage.map(|storage| storage.data_disks.unwrap_or_default()))
    }

    /// Creates a node, and returns its ID.
    pub async fn create(&self, node: &Value) -> Result<String> {
        let request = Request::new(Method::POST, NODES).json(&json!({ "statefulNode": node }));
        self.item(request).await.map(|node: Node| node.id)
    }

    pub async fn update(&self, id: &str, patch: &Value) -> Result<()> {
        self.command(to_node(Method::PUT, id, "").json(&json!({ "statefulNode": patch }))).await
    }

    pub async fn change_state(&self, id: &str, action: impl Serialize) -> Result<()> {
        self.command(to_node(Method::PUT, id, "/state").json(&json!({ "state": action }))).await
    }

    pub async fn attach(&self, id: &str, disk: impl Serialize) -> Result<()> {
        self.command(to_node(Method::PUT, id, "/dataDisk/attach").json(&json!(disk))).await
    }

    pub async fn detach(&self, id: &str, disk: impl Serialize) -> Result<()> {
        self.command(to_node(Method::PUT, id, "/dataDisk/detach").json(&json!(disk))).await
    }

    pub async fn delete(&self, id: &str, deallocation: &Value) -> Result<()> {
        let body = json!({ "deallocationConfig": deallocation });
        self.remove(to_node(Method::DELETE, id, "").json(&body)).await
    }

    /// The configuration that Spot would give a node made from that VM.
    pub async fn propose_import(&self, resource_group: &str, vm: &str) -> Result<Attributes> {
        let (group, vm) = (segment(resource_group), segment(vm));
        let path = format!("{NODES}/resourceGroup/{group}/virtualMachine/{vm}/importConfiguration");
        self.item(Request::get(path)).await
    }

    pub async fn import(&self, import: &Value) -> Result<Import> {
        let request = Request::new(Method::POST, format!("{NODES}/import"));
        self.item(request.json(&json!({ "statefulNodeImport": import }))).await
    }

    pub async fn import_status(&self, import_id: &str) -> Result<Option<Import>> {
        self.find(Request::get(format!("{NODES}/import/{}/status", segment(import_id)))).await
    }
}

fn to_node(method: Method, id: &str, route: &str) -> Request {
    Request::new(method, format!("{NODES}/{}{route}", segment(id)))
}
