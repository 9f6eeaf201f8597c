//! CSI snapshots. Nomad keeps no record of them and never returns a snapshot's name, so they are
//! actions, and can't be resources.

mod notes;

use std::collections::BTreeMap;

use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use self::notes::Notes;
use super::plugin::{self, Snapshotting};
use super::volume::{self, Volume};
use super::{ceph, secrets, wanted};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::namespace;
use crate::backends::nomad::wire::{Map, or_empty};
use crate::model::{Error, ErrorKind, Result, Secret, unless_denied};
use crate::support::wait::{self, Progress};
use crate::transport::http::{Reply, Request};

const PATH: &str = "/v1/volumes/snapshot";

/// How many seconds after a call has timed out another with its name still counts as a retry.
const RETRY_WINDOW: u64 = 600;
/// How many seconds the storage system's clock may be behind ours.
const CLOCK_SKEW: u64 = 60;

/// A snapshot as its plugin reports it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Snapshot {
    /// What a volume's `snapshot_id` takes.
    #[serde(rename(deserialize = "ID"))]
    id: String,
    /// The storage system's ID of the volume that it was taken of.
    #[serde(rename(deserialize = "ExternalSourceVolumeID"))]
    external_volume_id: String,
    #[serde(rename(deserialize = "SizeBytes"))]
    size_bytes: i64,
    #[serde(rename(deserialize = "CreateTime"), serialize_with = "as_time")]
    created: i64,
    #[serde(rename(deserialize = "IsReady"))]
    ready: bool,
}

impl Snapshot {
    /// How many seconds before `moment` it was taken. 0 if the plugin doesn't say.
    fn age(&self, moment: Timestamp) -> u64 {
        let seconds = time(self.created).map_or(0, |it| moment.duration_since(it).as_secs());
        seconds.try_into().unwrap_or(0)
    }

    /// For a snapshot that a creation has found, and not taken.
    fn found_again(&self, name: &str) -> String {
        let when = time(self.created).map_or("earlier".into(), |it| format!("at {it}"));
        format!("no snapshot was taken: the name '{name}' is that of {}, taken {when}", self.id)
    }
}

fn time(seconds: i64) -> Option<Timestamp> {
    Timestamp::from_second(seconds).ok().filter(|_| seconds > 0)
}

fn as_time<S: Serializer>(seconds: &i64, writer: S) -> std::result::Result<S::Ok, S::Error> {
    time(*seconds).map(|time| time.to_string()).serialize(writer)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(deserialize_with = "or_empty")]
    snapshots: Vec<Snapshot>,
    #[serde(default)]
    next_token: String,
}

/// Selects the snapshots of a volume or of a plugin. One of the two must be given.
pub struct Selection<'a> {
    /// `[NAMESPACE/]ID`.
    pub volume: Option<&'a str>,
    pub plugin_id: Option<&'a str>,
    pub namespace: Option<String>,
    pub secrets: Option<&'a BTreeMap<String, Secret>>,
}

/// What an action did or, under noop, would do.
#[derive(Serialize)]
pub struct Done {
    changed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<Snapshot>,
}

/// The snapshots of one plugin, or of one of its volumes.
pub struct Snapshots<'a> {
    context: &'a Context<'a>,
    namespace: String,
    plugin_id: String,
    supports: Snapshotting,
    volume: Option<Volume>,
    secrets: BTreeMap<&'a str, &'a str>,
    notes: Notes<'a>,
}

impl<'a> Snapshots<'a> {
    pub async fn of(context: &'a Context<'a>, selection: Selection<'a>) -> Result<Self> {
        let client = context.client;
        let secrets = secrets::exposed(selection.secrets);
        let confidential = secrets.iter().filter(|(name, it)| secrets::is_confidential(name, it));
        context.warnings.conceal(confidential.map(|(_, it)| it.to_string()).collect());
        if !secrets.is_empty() {
            client.confidential.clone()?;
        }
        let (namespace, id) =
            namespace::split(selection.volume.unwrap_or_default(), selection.namespace)?;
        let namespace = namespace::or_default(client, namespace.as_deref()).to_owned();
        let mut volume = None;
        if selection.volume.is_some() {
            wanted::check_id(id)?;
            let missing = || {
                Error::refused(format!("there is no CSI volume '{id}' in namespace '{namespace}'"))
                    .hint("The snapshots of a removed volume are found by plugin_id")
            };
            volume = Some(volume::get(client, &namespace, id).await?.ok_or_else(missing)?);
        }
        let own = volume.as_ref().map(|it| it.plugin_id.as_str());
        let plugin_id = match (own, selection.plugin_id) {
            (Some(own), Some(given)) if own != given => {
                let problem = format!("is '{given}', but the volume's is '{own}'");
                return Err(Error::at("plugin_id", problem));
            }
            (Some(id), _) | (None, Some(id)) => id.to_owned(),
            (None, None) => return Err(Error::invalid("volume or plugin_id is needed")),
        };
        let supports = plugin::snapshotting(client, &plugin_id).await?;
        let notes = Notes::new(client, &namespace, &plugin_id);
        Ok(Self { context, namespace, plugin_id, supports, volume, secrets, notes })
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        let mut all = match self.all().await? {
            Some(all) => all,
            None => {
                self.require("list")?;
                self.context.warnings.add(
                    "the plugin lists no snapshots, so these are only those that Tautline took",
                );
                self.notes.all().await?
            }
        };
        all.retain(|snapshot| self.is_selected(snapshot));
        all.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        Ok(all)
    }

    /// Takes a snapshot, and waits until it is ready. If the name was used before, the plugin returns
    /// the snapshot that it made then. That is an error, unless it is so recent that this may be a retry.
    pub async fn create(&self, name: &str, parameters: &Map) -> Result<Done> {
        let volume =
            self.volume.as_ref().ok_or_else(|| Error::at("volume", "is needed for this action"))?;
        self.require("make")?;
        if ceph::is_static(&volume.context) {
            return Err(Error::refused("ceph-csi takes no snapshots of a static volume")
                .hint("Declare a ceph_rbd_snapshot of its image"));
        }
        let mut parameters = parameters.clone();
        // ceph-csi wants to be told the volume's cluster again.
        if let Some(id) =
            [&volume.parameters, &volume.context].iter().find_map(|it| it.get(ceph::CLUSTER))
        {
            parameters.entry(ceph::CLUSTER.into()).or_insert_with(|| id.clone());
        }
        let before = match self.all().await {
            // Listing may fail where creating works, since Nomad adds the volume's stored secrets only
            // to a creation.
            Err(error) if error.kind != ErrorKind::Unreachable => None,
            listed => listed?,
        };
        if self.context.noop {
            return self.preview(volume, name).await;
        }
        let body = json!({ "Snapshots": [{
            "SourceVolumeID": volume.id,
            "Name": name,
            "Secrets": self.secrets,
            "Parameters": parameters,
        }]});
        let asked_at = Timestamp::now();
        let mut snapshot = self.take(volume, &body).await?;
        let id = snapshot.id.clone();
        let is_new = match before {
            Some(all) => Some(all.iter().all(|other| other.id != id)),
            None => self.notes.find(&id).await.ok().flatten().map(|_| false),
        };
        self.check_answer(volume, name, &snapshot, is_new, asked_at)?;
        let changed = self.note(&snapshot, name).await
            && is_new.unwrap_or(snapshot.age(asked_at) <= CLOCK_SKEW);
        if !changed {
            self.context.warnings.add(snapshot.found_again(name));
        }
        if !snapshot.ready && !self.context.timeout.is_zero() {
            // In CSI, a caller polls a snapshot by repeating the request that creates it.
            let look = || async {
                match self.take(volume, &body).await? {
                    now if now.ready => Ok(Progress::Done(now)),
                    _ => Ok(Progress::Waiting("it isn't ready".into())),
                }
            };
            snapshot = wait::until(&format!("snapshot {id}"), self.context.timeout, look).await?;
            self.note(&snapshot, name).await;
        }
        Ok(Done { changed, snapshot: Some(snapshot) })
    }

    /// No plugin tells a snapshot's name, so only a note can show that one is used.
    async fn preview(&self, volume: &Volume, name: &str) -> Result<Done> {
        let warnings = self.context.warnings;
        let Some(snapshot) = unless_denied(self.notes.named(name).await)?.flatten() else {
            warnings.add(format!("only a real run can tell whether the name '{name}' is free"));
            return Ok(Done { changed: true, snapshot: None });
        };
        self.check_answer(volume, name, &snapshot, Some(false), Timestamp::now())?;
        warnings.add(snapshot.found_again(name));
        Ok(Done { changed: false, snapshot: Some(snapshot) })
    }

    /// Refuses the snapshot that a name leads to, unless it is new or that of a retry.
    fn check_answer(
        &self,
        volume: &Volume,
        name: &str,
        snapshot: &Snapshot,
        is_new: Option<bool>,
        asked_at: Timestamp,
    ) -> Result<()> {
        let window = self.context.timeout.as_secs().saturating_add(RETRY_WINDOW);
        // A volume that was made anew may have its forerunner's storage ID.
        let lead = time(volume.create_time / 1_000_000_000).map_or(0, |made| snapshot.age(made));
        let skew = if is_new.is_none() { CLOCK_SKEW } else { 0 };
        let problem = if !self.is_selected(snapshot) {
            format!("the name '{name}' is that of another volume's snapshot, {}", snapshot.id)
        } else if is_new != Some(true) && (snapshot.age(asked_at) > window || lead > skew) {
            snapshot.found_again(name)
        } else {
            return Ok(());
        };
        Err(Error::refused(problem).hint("Choose another name"))
    }

    /// Notes a snapshot if the plugin won't list it, and says whether it may be new. It has been taken, so
    /// its ID must reach the caller whatever happens here.
    async fn note(&self, snapshot: &Snapshot, name: &str) -> bool {
        if self.supports.lists {
            return true;
        }
        self.notes.add(snapshot, name).await.unwrap_or_else(|error| {
            self.context
                .warnings
                .add(format!("keep the snapshot's ID, as it can't be noted: {error}"));
            true
        })
    }

    async fn take(&self, volume: &Volume, body: &Value) -> Result<Snapshot> {
        let hint = "Run it again now with the same name, which makes no second snapshot";
        let reply = match self.write(self.request(Method::PUT).json(body)).await {
            Err(error) if error.kind == ErrorKind::Uncertain => return Err(error.hint(hint)),
            reply => reply?,
        };
        let Page { mut snapshots, .. } = reply.json()?;
        let mut snapshot =
            snapshots.pop().ok_or_else(|| reply.unusable("the reply names no snapshot"))?;
        // ceph-csi names the source only when it is asked again.
        if snapshot.external_volume_id.is_empty() {
            snapshot.external_volume_id.clone_from(&volume.external_id);
        }
        Ok(snapshot)
    }

    pub async fn delete(&self, id: &str) -> Result<Done> {
        self.require("delete")?;
        let request = secrets::in_header(self.request(Method::DELETE), &self.secrets)?;
        let find = async || Ok(self.all().await?.map(|all| all.into_iter().find(|it| it.id == id)));
        let known = match find().await? {
            None => unless_denied(self.notes.find(id).await)?.flatten().map(Some),
            listed => listed,
        };
        let snapshot = match (known, &self.volume) {
            (Some(None), _) => return Ok(Done { changed: false, snapshot: None }),
            (Some(Some(other)), _) if !self.is_selected(&other) => {
                let source = other.external_volume_id;
                return Err(Error::refused(format!("it is a snapshot of other storage, {source}"))
                    .hint("Check snapshot_id and volume"));
            }
            (None, Some(_)) => {
                let problem = "the plugin lists no snapshots and there is no note of this one, so it may be another volume's";
                return Err(Error::refused(problem).hint("Give plugin_id in place of volume"));
            }
            (found, _) => found.flatten(),
        };
        if self.context.noop {
            return Ok(Done { changed: true, snapshot });
        }
        let look = || async {
            let is_gone = matches!(find().await?, Some(None));
            Ok(Progress::unless((!is_gone).then_some("the plugin still lists it")))
        };
        let Context { timeout, warnings, .. } = *self.context;
        match self.write(request.query("snapshot_id", id)).await {
            Err(error) if !self.supports.lists => return Err(error),
            Err(error) => wait::recover(error, timeout, look).await?,
            Ok(_) if self.supports.lists => {
                wait::until("the snapshot to go", timeout, look).await?
            }
            Ok(_) if snapshot.is_some() => self.notes.remove(id).await?,
            Ok(_) => {
                warnings.add("the plugin lists no snapshots, so there may have been none to delete")
            }
        }
        Ok(Done { changed: true, snapshot })
    }

    /// Every snapshot of the plugin, if it lists them. Nomad would ignore a filter.
    async fn all(&self) -> Result<Option<Vec<Snapshot>>> {
        if !self.supports.lists {
            return Ok(None);
        }
        let request = secrets::in_header(self.request(Method::GET), &self.secrets)?;
        let right = namespace::right("csi-list-volume", &self.namespace);
        let next_token = |reply: &Reply| reply.json::<Page>().ok().map(|page| page.next_token);
        let pages = self.context.client.pages(request, &right, next_token).await?;
        let pages = pages.iter().map(Reply::json).collect::<Result<Vec<Page>>>()?;
        Ok(Some(pages.into_iter().flat_map(|page| page.snapshots).collect()))
    }

    fn is_selected(&self, snapshot: &Snapshot) -> bool {
        self.volume.as_ref().is_none_or(|volume| volume.external_id == snapshot.external_volume_id)
    }

    fn require(&self, verb: &str) -> Result<()> {
        self.supports.makes.then_some(()).ok_or_else(|| {
            Error::refused(format!("CSI plugin '{}' can't {verb} snapshots", self.plugin_id))
                .hint("Use the storage system's own tools")
        })
    }

    fn request(&self, method: Method) -> Request {
        let request = Request::new(method, PATH).with_timeout(self.context.timeout);
        request.query("namespace", &self.namespace).query("plugin_id", &self.plugin_id)
    }

    async fn write(&self, request: Request) -> Result<Reply> {
        let right = namespace::right("csi-write-volume", &self.namespace);
        self.context.client.call(request, &right).await
    }
}
