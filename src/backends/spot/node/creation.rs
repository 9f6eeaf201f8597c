//! Making a node, from an image or from a VM.

use serde_json::Value;

use super::blocks::{Configuration, Extent, NODE};
use super::marks::{self, Marks};
use super::spec::Wanted;
use super::{identity, twins};
use crate::backends::spot::client::Context;
use crate::model::{Error, ErrorKind, Plan, REDACTED, Result};
use crate::support::wait::{self, Progress};

/// A node to ask for.
pub struct Creation {
    /// The whole `statefulNode`, with its marks.
    node: Value,
    marks: Marks,
}

/// Builds the node to create, and checks that it has all that a new one needs.
pub async fn plan(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Creation>> {
    let replaces = wanted.identity.id.as_deref();
    if let Some(id) = replaces.filter(|_| !wanted.identity.follows_replacement(context)) {
        return Err(identity::unknown_id(id));
    }
    let (mut node, mut losses) = match &wanted.import {
        Some(import) => import.node(context, &wanted.declared).await?,
        None => (NODE.overlay(&wanted.declared, &Value::Null), Vec::new()),
    };
    losses.extend(wanted.disks.possible_losses().filter(|_| wanted.import.is_some()));
    node["name"] = wanted.identity.name.as_str().into();
    let mut checks = vec![NODE.require(&Value::Null, &node, "")];
    if wanted.import.is_none() {
        checks.push(require_launch(&wanted.configuration));
        checks.extend(Configuration::from_wire(&node).map(|whole| whole.check(Extent::Whole)));
    }
    Error::all(checks)?;
    wanted.power.warn_of_schedule(context, &wanted.identity.name, &node);
    let mut marks = Marks::new(&node, context.owner(), replaces);
    let own = marks::tags(&node).to_vec();
    match marks.write(&own, &mut node) {
        Err(error) if replaces.is_none() => {
            let name = &wanted.identity.name;
            context
                .warnings
                .add(format!("node {name} gets no owner, for lack of {}", error.message));
            marks = Marks::default();
        }
        written => written?,
    }
    let steps = wanted.import.iter().map(|vm| vm.step()).collect();
    Ok(Plan { steps, ..Plan::new(Creation { node, marks }, losses) })
}

/// Requires the image, network and login of a new node. An import takes these from its VM instead.
fn require_launch(Configuration { launch, .. }: &Configuration) -> Result<()> {
    let need =
        |name, is_there: bool| is_there.then_some(()).ok_or_else(|| Error::needed_to_create(name));
    let needs_login = launch.image.as_ref().is_some_and(|image| image.needs_login());
    let mut checks = vec![
        need("image", launch.image.is_some()),
        need("network", launch.network.is_some()),
        need("login", launch.login.is_some() || !needs_login),
    ];
    if launch.login.as_ref().is_some_and(|login| login.has_placeholder()) {
        let problem = format!("is the placeholder {REDACTED} from an export");
        checks.push(Err(Error::at("login.password", problem).hint("Declare the real password")));
    }
    Error::all(checks)
}

impl Creation {
    /// Creates the node and returns its ID, unless another run does so first.
    pub async fn apply(&self, context: &Context<'_>, wanted: &Wanted) -> Result<String> {
        let name = &wanted.identity.name;
        twins::enter(context, name);
        let id = self.send(context, wanted).await?;
        // Without a token, a node that was found after a lost reply may be another run's.
        if self.marks.is_created() {
            twins::give_way(context, name, &id, &self.marks, wanted.import.is_some()).await?;
        }
        Ok(id)
    }

    /// Asks for the node once, and returns its ID.
    async fn send(&self, context: &Context<'_>, wanted: &Wanted) -> Result<String> {
        let error = match &wanted.import {
            None => match context.client.create(&self.node).await {
                Ok(id) => return Ok(id),
                Err(error) => error,
            },
            Some(vm) => match vm.start(context.client, &self.node).await {
                Ok(started) => return vm.follow(context, &started).await,
                Err(error) => {
                    // Only the reply has the import's ID, and imports can't be listed.
                    if error.kind == ErrorKind::Uncertain {
                        vm.warn_unconfirmed(context, "its reply was lost");
                    }
                    error
                }
            },
        };
        let look = || async {
            let mut named = wanted.identity.named(context.client).await?.into_iter();
            let found =
                named.find(|it| it.marks == self.marks && wanted.identity.encloses(&it.node));
            let missing = Progress::Waiting("Spot doesn't list the node".into());
            Ok(found.map_or(missing, |live| Progress::Done(live.node.id)))
        };
        wait::recover(error, context.timeout, look).await
    }
}
