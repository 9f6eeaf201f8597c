//! Notes of the snapshots that Tautline took, for a plugin that can't list its own. Each is a variable.

use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::backends::nomad::Client;
use crate::backends::nomad::client::concurrently;
use crate::backends::nomad::variables::{self, Variable};
use crate::backends::nomad::wire::Map;
use crate::model::{Error, Result, short_hash};

/// The notes on one plugin's snapshots, in one namespace.
pub struct Notes<'a> {
    client: &'a Client,
    namespace: String,
    folder: String,
}

/// A snapshot as it is stored on users' servers.
#[derive(Deserialize, Serialize)]
#[serde(remote = "Snapshot")]
struct Stored {
    id: String,
    external_volume_id: String,
    size_bytes: i64,
    created: i64,
    ready: bool,
}

#[derive(Deserialize, Serialize)]
struct Note(#[serde(with = "Stored")] Snapshot);

impl<'a> Notes<'a> {
    pub fn new(client: &'a Client, namespace: &str, plugin_id: &str) -> Self {
        let folder = format!("snapshots/{}", short_hash(plugin_id, 6));
        Self { client, namespace: namespace.into(), folder }
    }

    pub async fn all(&self) -> Result<Vec<Snapshot>> {
        self.variables().await?.iter().map(decode).collect()
    }

    pub async fn named(&self, name: &str) -> Result<Option<Snapshot>> {
        let has_name = |it: &&Variable| it.items.get("name").is_some_and(|it| it == name);
        self.variables().await?.iter().find(has_name).map(decode).transpose()
    }

    pub async fn find(&self, id: &str) -> Result<Option<Snapshot>> {
        self.get(id).await?.as_ref().map(decode).transpose()
    }

    /// Notes a snapshot, and says whether it is new.
    pub async fn add(&self, snapshot: &Snapshot, name: &str) -> Result<bool> {
        let text = serde_json::json!(Note(snapshot.clone())).to_string();
        let items = Map::from([("name".into(), name.into()), ("snapshot".into(), text)]);
        let former = self.get(&snapshot.id).await?;
        if former.as_ref().is_none_or(|it| it.items != items) {
            let index = former.as_ref().map_or(0, |it| it.modify_index);
            variables::put(self.client, &self.namespace, &self.path(&snapshot.id), index, items)
                .await?;
        }
        Ok(former.is_none())
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        let Some(Variable { path, modify_index, .. }) = self.get(id).await? else { return Ok(()) };
        variables::delete(self.client, &self.namespace, &path, modify_index).await
    }

    async fn variables(&self) -> Result<Vec<Variable>> {
        let paths = variables::paths(self.client, &self.namespace, &self.folder).await?;
        let reads = paths.iter().map(|path| variables::get(self.client, &self.namespace, path));
        concurrently(reads.collect()).await.into_iter().filter_map(Result::transpose).collect()
    }

    async fn get(&self, id: &str) -> Result<Option<Variable>> {
        variables::get(self.client, &self.namespace, &self.path(id)).await
    }

    fn path(&self, id: &str) -> String {
        variables::path(&self.folder, id)
    }
}

fn decode(variable: &Variable) -> Result<Snapshot> {
    let text = variable.items.get("snapshot").map_or("", String::as_str);
    serde_json::from_str(text).map(|Note(snapshot)| snapshot).map_err(|cause| {
        Error::refused(format!("variable {} can't be read: {cause}", variable.path))
            .hint("Drop it with `nomad var purge`")
    })
}
