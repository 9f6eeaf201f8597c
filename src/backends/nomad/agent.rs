//! The agent that the client talks to.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Client;
use crate::model::Result;
use crate::transport::http::Request;

#[derive(Deserialize)]
pub struct Agent {
    stats: serde_json::Map<String, serde_json::Value>,
    config: serde_json::Value,
}

impl Agent {
    pub async fn read(client: &Client) -> Result<Self> {
        let right = "agent { policy = \"read\" }, or declare node_id";
        client.call(Request::get("/v1/agent/self"), right).await?.json()
    }

    pub fn node_id(&self) -> Option<&str> {
        self.stats.get("client")?["node_id"].as_str()
    }

    /// Whether the agent is that node and runs on this machine, judging by the `client-id` file in its
    /// state folder. A loopback address would prove nothing: it may lead into a tunnel or a container.
    pub fn runs_here_as(&self, node_id: &str) -> bool {
        let state = match self.config["Client"]["StateDir"].as_str() {
            Some(folder) if !folder.is_empty() => PathBuf::from(folder),
            _ => Path::new(self.config["DataDir"].as_str().unwrap_or_default()).join("client"),
        };
        let file = state.join("client-id");
        self.node_id() == Some(node_id)
            && file.is_file()
            && fs::read_to_string(file).is_ok_and(|id| id.trim() == node_id)
    }

    pub fn version(&self) -> &str {
        self.config["Version"]["Version"].as_str().unwrap_or("of an unknown version")
    }
}
