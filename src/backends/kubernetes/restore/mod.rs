//! Kubernetes' part in restoring a claim: stopping what uses it, starting that again, and keeping the record.

pub(super) mod hold;
mod obstacles;

use std::collections::HashSet;

use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::{Value, json};

use self::hold::Switch;
use self::obstacles::named;
use super::api::{
    BuiltIn, CLAIMS, Context, DEFAULT_NAMESPACE, Filter, KINDS, Mutation, Object, PODS, names,
    split_title, tree,
};
use super::cluster::users;
use super::lifecycle::restoration;
pub use super::lifecycle::restoration::{Record, Restored, Source, Underway};
use super::rbd::growth;
use crate::engine::Backend;
use crate::model::{Error, Result, enumerate};
use crate::support::cache::Age;
use crate::support::wait::{self, Progress};

const MANAGER: &str = "tautline-restore";
/// A workload's controller keeps writing its status.
const ATTEMPTS: usize = 8;

/// A claim that is bound.
pub struct Claim {
    object: Object,
    pub volume: String,
    pub record: Record,
}

/// A workload that can be stopped.
pub struct Workload {
    object: Object,
    switch: Switch,
}

impl Workload {
    fn of(object: Object) -> Option<Self> {
        Some(Self { switch: Switch::of(&object)?, object })
    }

    /// `Deployment shop/web`.
    pub fn name(&self) -> String {
        named(&self.object)
    }

    /// What it is started with: "replicas 3".
    pub fn original(&self) -> Result<String> {
        self.switch.describe_original(&self.object)
    }

    /// Patches it as it then is. Under noop, the server only says whether it would.
    async fn patch(
        &self,
        context: &Context<'_>,
        patch: impl Fn(&Object) -> Result<Value>,
    ) -> Result<()> {
        let write = async |it: Object| send(context, it.patch(patch(&it)?)).await;
        let is_same = |it: &Object| it.uid() == self.object.uid();
        let written =
            context.client.despite_conflicts(ATTEMPTS, self.object.clone(), is_same, write);
        written.await.map_err(|error| error.during(self.name()))
    }

    pub async fn start(&self, context: &Context<'_>) -> Result<()> {
        self.patch(context, |it| self.switch.start(it)).await
    }
}

async fn send(context: &Context<'_>, mutation: Mutation) -> Result<()> {
    let mutation = mutation.by(MANAGER).quiet();
    if context.noop {
        mutation.check(context).await
    } else {
        mutation.send(context).await.map(drop)
    }
}

/// Has the kubelet grow a volume's filesystem that comes back with this size. `false` if that takes no telling.
pub async fn regrow(context: &Context<'_>, volume: &str, size: u64) -> Result<bool> {
    let writes = growth::request(context, volume, size).await?;
    let is_due = !writes.is_empty();
    for write in writes {
        context.client.check_writable()?;
        send(context, write).await?;
    }
    Ok(is_due)
}

impl Claim {
    /// `title` is `namespace/name`, or a name in the default namespace.
    pub async fn read(context: &Context<'_>, title: &str) -> Result<Self> {
        let (namespace, name) = split_title(title);
        let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
        names::check_label("claim", namespace).and(names::check_subdomain("claim", name))?;
        let refusal = |problem| Error::refused(format!("the claim {namespace}/{name} {problem}"));
        let object = context.client.get(&CLAIMS, (Some(namespace), name)).await?;
        let object = object.ok_or_else(|| refusal("doesn't exist"))?;
        let whole = object.value()?;
        // One that is still Pending may name a volume that belongs to another.
        if whole["status"]["phase"] != "Bound" {
            return Err(refusal("isn't bound to a volume"));
        }
        Ok(Self {
            volume: tree::text(&whole["spec"]["volumeName"]),
            record: Record::of(&object)?,
            object,
        })
    }

    /// `namespace/name`.
    pub fn title(&self) -> String {
        self.object.identity().path().into()
    }

    pub async fn note(&self, context: &Context<'_>, record: &Record) -> Result<()> {
        let text = (*record != Record::default()).then(|| json!(record).to_string());
        let patch = json!({ "metadata": { "annotations": { restoration::ANNOTATION: text } } });
        send(context, self.object.amend(patch)).await
    }

    /// The workloads to stop. It fails with every reason why a user of the claim wouldn't stop and stay so.
    pub async fn workloads(&self, context: &Context<'_>) -> Result<Vec<Workload>> {
        obstacles::of_claim(&self.object)?;
        let (key, mut autoscalers) = (self.object.identity(), Vec::new());
        let kinds = KINDS.iter().filter(|it| it.rules.pod_spec.is_some());
        let lists = kinds.map(|it| users::among(context, &it.collection, &key, Age::Now));
        let mut all = try_join_all(lists).await?.concat();
        all.extend(self.stopped(context).await?.into_iter().map(|it| it.object));
        let all = Vec::from_iter(all.into_iter().unique_by(Object::identity));
        for kind in KINDS.iter().filter(|it| it.built_in == BuiltIn::HorizontalPodAutoscaler) {
            let query = kind.collection.select(self.object.namespace(), Filter::All);
            autoscalers.extend(context.client.list(query).await?);
        }
        let (keys, mut checks) =
            (HashSet::<_>::from_iter(all.iter().map(Object::identity)), Vec::new());
        for user in &all {
            // A pod is answered for by its workload, or is on its way out with that.
            if user.is(&PODS)
                && users::controllers(context, user)
                    .await?
                    .is_none_or(|it| it.iter().any(|it| keys.contains(it)))
            {
                continue;
            }
            checks.push(obstacles::of_user(user, self.object.name(), &autoscalers));
        }
        Error::all(checks)?;
        Ok(all.into_iter().filter(|it| !it.is_terminating()).filter_map(Workload::of).collect())
    }

    /// The workloads that are stopped for it.
    pub async fn stopped(&self, context: &Context<'_>) -> Result<Vec<Workload>> {
        let selector = format!("{}={}", hold::STOPPED_FOR, hold::tag(self.object.name()));
        let kinds = KINDS.iter().filter(|it| Switch::of_kind(it.built_in).is_some());
        let queries = kinds
            .map(|it| it.collection.select(self.object.namespace(), Filter::Labels(&selector)));
        let all = try_join_all(queries.map(|query| context.client.list(query))).await?.concat();
        Ok(all.into_iter().filter_map(Workload::of).collect())
    }

    pub async fn stop(&self, context: &Context<'_>, workload: &Workload) -> Result<()> {
        let name = self.object.name();
        // It may have changed since it was judged, and another claim's restore may have taken it.
        let patch = |it: &Object| {
            obstacles::of_user(it, name, &[]).and_then(|()| workload.switch.stop(it, name))
        };
        workload.patch(context, patch).await
    }

    /// Waits until no pod has it, not even one that is terminating.
    pub async fn await_pods(&self, context: &Context<'_>) -> Result<()> {
        let key = self.object.identity();
        let look = || async {
            let pods = users::among(context, &PODS, &key, Age::Now).await?;
            Ok(Progress::unless(enumerate(
                "the claim is still used by the pod",
                pods.iter().map(Object::name),
            )))
        };
        let waited = wait::until("its pods to end", context.timeout, look).await;
        for Workload { object, switch } in self.stopped(context).await? {
            if !switch.is_off(&object)? {
                return Err(Error::refused(format!(
                    "something has started the {} again",
                    named(&object)
                ))
                .hint("Pause what manages it, such as Argo CD or Flux"));
            }
        }
        waited.map_err(|error| Error { hint: None, ..error })
    }
}

#[cfg(test)]
mod tests {
    use super::super::api::Kind;
    use super::*;

    pub fn object(kind: &str, mut fields: Value) -> Object {
        tree::overlay(&mut fields, &json!({ "metadata": { "name": "web", "namespace": "shop" } }));
        Object::new(&Kind::named(kind).unwrap().collection, &fields).unwrap()
    }
}
