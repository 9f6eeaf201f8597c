//! Nomad's two ways of getting a volume, which are the same for CSI volumes and for host volumes.

use serde::{Deserialize, Serialize};

use super::client::Context;
use super::namespace;
use crate::model::{Change, Descriptor, Error, Export, Loss, Result, Role};
use crate::support::wait::{self, Progress};
use crate::transport::http::{Reply, Request};

/// What the removal of a volume that Nomad created loses.
pub const DESTRUCTION: &str = "its data would be destroyed";

/// Nomad's two kinds of volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Host,
    Csi,
}

/// Nomad's two ways of getting a volume. Each has a type of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Workflow {
    /// A plugin makes the storage, and destroys it when the volume is removed.
    #[serde(rename = "created")]
    Create,
    /// The storage exists already, and outlives the volume.
    #[serde(rename = "registered")]
    Register,
}

/// What sets a type apart from its twin, the type of the other workflow. The two share one struct
/// for their attributes, and one for their outputs.
pub struct VolumeType {
    pub workflow: Workflow,
    pub docs: &'static str,
    pub example: &'static str,
    /// The attributes that only this type can declare. It has no outputs of these names.
    pub own: &'static [&'static str],
    /// The attributes that only its twin can declare.
    pub foreign: &'static [&'static str],
}

impl VolumeType {
    /// Narrows the descriptor of both types to this one.
    pub fn describe(&self, mut both: Descriptor) -> Descriptor {
        both.attributes.retain(|attribute| match attribute.role {
            Role::ReadOnly => !self.own.contains(&attribute.name.as_str()),
            _ => !self.foreign.contains(&attribute.name.as_str()),
        });
        Descriptor { docs: self.docs.into(), ..both }.example(self.example)
    }

    /// Exports those attributes and outputs that this type has.
    pub fn export(
        &self,
        title: &str,
        spec: impl Serialize,
        outputs: impl Serialize,
    ) -> Result<Export> {
        let (mut export, mut outputs) = (Export::new(title, spec)?, Export::new(title, outputs)?);
        export.attributes.retain(|name, _| !self.foreign.contains(&name.as_str()));
        outputs.attributes.retain(|name, _| !self.own.contains(&name.as_str()));
        export.attributes.extend(outputs.attributes);
        Ok(export)
    }
}

/// The doubt in removing a volume whose identifying attribute differs from the declared one.
pub fn contradiction(Change { path, from, to, .. }: &Change) -> Loss {
    let (live, declared) = (Change::show(from), Change::show(to));
    Loss::unseen(format!("it may be another volume, as its {path} is {live}, not {declared}"))
}

/// Sends a write of a volume, and passes on Nomad's warnings. It waits for a plugin, and so may take the resource's
/// timeout. `capability` is what the token needs for it.
pub async fn send(
    context: &Context<'_>,
    request: Request,
    namespace: &str,
    capability: &str,
) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        warnings: String,
    }
    let request = request.query("namespace", namespace).with_timeout(context.timeout);
    let reply = context.client.call(request, &namespace::right(capability, namespace)).await?;
    if let Ok(Answer { warnings }) = reply.json()
        && !warnings.is_empty()
    {
        context.warnings.add(warnings);
    }
    Ok(reply)
}

/// If the reply to a replacement's removal is lost, looks for its effect in order to go on. A fresh plan
/// would no longer know the attributes that the new volume keeps from the old one.
pub async fn recover_removal<Volume, Read: Future<Output = Result<Option<Volume>>>>(
    context: &Context<'_>,
    error: Error,
    read: impl Fn() -> Read,
) -> Result<()> {
    let look = || async { Ok(Progress::unless(read().await?.map(|_| "it is still there"))) };
    wait::recover(error, context.timeout, look).await
}
