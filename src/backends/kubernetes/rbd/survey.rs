//! All RBD volumes of a cluster, with their keys and their pods. The number of requests doesn't grow with the volumes'.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;
use serde_json::Value;

use super::credentials::Login;
use super::inline::Inline;
use super::spec::{Driver, Reference};
use super::volume::Volume;
use super::workload::Workload;
use super::{credentials, read};
use crate::backends::kubernetes::api::{
    Context, FEW, Filter, Object, PODS, SECRETS, VOLUMES, tree,
};
use crate::backends::kubernetes::cluster::{users, view};
use crate::model::{ErrorKind, Result, Secret, unless_denied};
use crate::support::cache::{Age, Cached};

pub struct Survey {
    /// Every PersistentVolume, whatever its source.
    pub objects: Vec<Object>,
    pub persistent: Vec<Surveyed<Volume>>,
    /// Without those of finished pods and Jobs, which never mount them again.
    pub inline: Vec<Surveyed<Inline>>,
    /// The kinds of workload that the credentials may not list.
    pub gaps: Vec<String>,
}

pub struct Surveyed<T> {
    pub volume: T,
    /// `None` if it names no Secret.
    pub secret: Option<(Reference, Content)>,
    pub pods: Vec<Pod>,
}

/// What a driver finds in a volume's Secret.
#[derive(Clone)]
pub enum Content {
    /// The credentials may not read it.
    Hidden,
    Missing,
    NoKey,
    /// The in-tree driver may take any of them for the key.
    SeveralEntries,
    Key(Secret),
}

/// A pod that hasn't finished.
#[derive(Clone)]
pub struct Pod {
    /// `namespace/name`.
    pub name: String,
    pub is_running: bool,
}

impl Survey {
    /// It is taken once for a connection.
    pub async fn of(context: &Context<'_>) -> Result<Arc<Self>> {
        let take = async { Self::take(context).await.map(Arc::new) };
        context.memo.get::<Cached<Arc<Self>>>().get(Age::Any, take).await
    }

    async fn take(context: &Context<'_>) -> Result<Self> {
        let objects = context.client.list(VOLUMES.select(None, Filter::Bulk)).await?;
        let volumes = read::recognise_all(&objects)?;
        let (mut inline, mut pods, mut gaps) = (Vec::new(), Pods::default(), Vec::new());
        for kind in Workload::kinds() {
            match context.client.list(kind.collection.select(None, Filter::Bulk)).await {
                Err(error) if error.kind == ErrorKind::Denied => gaps.push(error.message),
                listed => {
                    for workload in listed? {
                        let volumes = Inline::all_in(&workload)?;
                        if !volumes.is_empty() && !has_finished(&workload.value()?["status"]) {
                            inline.extend(volumes);
                        }
                        pods.enter(&workload)?;
                    }
                }
            }
        }
        let secrets = volumes.iter().map(Volume::secret).chain(inline.iter().map(Inline::secret));
        read_ahead(context, secrets.flatten().unique_by(ToString::to_string).collect()).await?;

        let mut survey = Self { objects, persistent: Vec::new(), inline: Vec::new(), gaps };
        for mut volume in volumes {
            volume.backing.complete(context).await?;
            let secret = opened(context, volume.secret(), volume.backing.driver()).await?;
            survey.persistent.push(Surveyed { pods: pods.of_volume(&volume), volume, secret });
        }
        for volume in inline {
            let secret = opened(context, volume.secret(), Driver::InTree).await?;
            survey.inline.push(Surveyed { pods: pods.of_inline(&volume), volume, secret });
        }
        Ok(survey)
    }
}

/// Whether a status is that of a pod or a Job that has ended for good.
fn has_finished(status: &Value) -> bool {
    let is_final =
        |it: &Value| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed");
    matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
        || tree::items(&status["conditions"]).iter().any(is_final)
}

/// Reads Secrets into the view: many with one list, if the credentials may, and else each by its name.
async fn read_ahead(context: &Context<'_>, secrets: Vec<Reference>) -> Result<()> {
    let places = Vec::from_iter(secrets.iter().map(|it| (it.namespace.as_deref(), &*it.name)));
    let requested_at = std::time::Instant::now();
    if places.len() > FEW
        && let Some(mut listed) = unless_denied(context.client.list_secrets(&places).await)?
    {
        for (namespace, name) in places {
            let found = Vec::from_iter(listed.remove(&SECRETS.key(namespace, name)));
            let query = SECRETS.select(namespace, Filter::One(name));
            view::offer(context, query, found, requested_at).await;
        }
    }
    let reads = secrets.iter().map(|secret| credentials::read(context, secret, Age::Any));
    join_all(reads).await.into_iter().try_for_each(|read| unless_denied(read).map(drop))
}

async fn opened(
    context: &Context<'_>,
    secret: Option<Reference>,
    driver: Driver,
) -> Result<Option<(Reference, Content)>> {
    let Some(secret) = secret else { return Ok(None) };
    let content = match unless_denied(credentials::read(context, &secret, Age::Any).await)? {
        None => Content::Hidden,
        Some(None) => Content::Missing,
        Some(Some(object)) => Content::of(&object, driver)?,
    };
    Ok(Some((secret, content)))
}

impl Content {
    fn of(secret: &Object, driver: Driver) -> Result<Self> {
        let data = credentials::data_of(secret)?;
        let key = match (driver, credentials::of(secret)?) {
            (Driver::InTree, _) if data.len() > 1 => return Ok(Self::SeveralEntries),
            (Driver::InTree, _) => data.into_values().next().and_then(credentials::decoded),
            (_, (Login::As(_), key)) => key,
            _ => None,
        };
        Ok(key.filter(|it| !it.is_empty()).map_or(Self::NoKey, |it| Self::Key(it.into())))
    }
}

/// The cluster's pods, by what they mount.
#[derive(Default)]
pub struct Pods {
    /// By the claim's `namespace/name`.
    by_claim: HashMap<String, Vec<Pod>>,
    /// By the namespace, and the names of an inline volume and of its image.
    by_inline: HashMap<[String; 3], Vec<Pod>>,
}

impl Pods {
    /// Those of one namespace, as they are now.
    pub async fn now_in(context: &Context<'_>, namespace: Option<&str>) -> Result<Self> {
        let mut pods = Self::default();
        if namespace.is_some() {
            let all =
                view::list(context, PODS.select(namespace, Filter::All), Age::Now).await?.all();
            all.iter().try_for_each(|pod| pods.enter(pod))?;
        }
        Ok(pods)
    }

    fn enter(&mut self, object: &Object) -> Result<()> {
        if !object.is(&PODS) {
            return Ok(());
        }
        let (whole, namespace) = (object.value()?, object.namespace().unwrap_or_default());
        let phase = &whole["status"]["phase"];
        if has_finished(&whole["status"]) {
            return Ok(());
        }
        let name = format!("{namespace}/{}", object.name());
        let (pod, volumes) =
            (Pod { name, is_running: phase == "Running" }, tree::items(&whole["spec"]["volumes"]));
        let named =
            volumes.iter().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
        let scratch = users::scratch_claims(object).into_iter().map(|key| key.name);
        for claim in named.map(String::from).chain(scratch).unique() {
            self.by_claim.entry(format!("{namespace}/{claim}")).or_default().push(pod.clone());
        }
        for volume in volumes.iter().filter(|it| it["rbd"].is_object()) {
            let [name, image] = [&volume["name"], &volume["rbd"]["image"]].map(tree::text);
            self.by_inline.entry([namespace.into(), name, image]).or_default().push(pod.clone());
        }
        Ok(())
    }

    /// A Released volume still names its claim, whose namesake may by now have another volume.
    pub fn of_volume(&self, volume: &Volume) -> Vec<Pod> {
        let claim = volume.claim().filter(|_| !volume.is_released());
        claim.and_then(|it| self.by_claim.get(&it.to_string())).cloned().unwrap_or_default()
    }

    pub fn of_inline(&self, Inline { address, source, .. }: &Inline) -> Vec<Pod> {
        let key = [address.namespace.clone(), address.key().name, source.image.clone()];
        self.by_inline.get(&key).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_or_a_job_that_has_ended_is_finished() {
        let condition =
            |kind, status| json!({ "conditions": [{ "type": kind, "status": status }] });
        for (status, expected) in [
            (Value::Null, false),
            (json!({ "phase": "Pending" }), false),
            (json!({ "phase": "Succeeded" }), true),
            (json!({ "phase": "Failed" }), true),
            (condition("Complete", "True"), true),
            (condition("Failed", "True"), true),
            (condition("Failed", "False"), false),
            (condition("Suspended", "True"), false),
        ] {
            assert_eq!(has_finished(&status), expected, "{status}");
        }
    }
}
