//! `spotinst_stateful_node_azure`.

mod blocks;
mod creation;
mod diff;
mod disks;
mod identity;
mod import;
mod live;
mod losses;
mod marks;
mod power;
mod removal;
mod shape;
mod spec;
mod twins;
mod update;
mod watch;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;

use self::blocks::NODE;
use self::creation::Creation;
use self::live::Live;
use self::spec::{Spec, Wanted};
use self::update::Update;
use self::watch::Watch;
use super::api::Node;
use super::client::{Client, Context};
use super::status::Status;
use crate::model::{
    Ambiguous, Capabilities, Descriptor, Ensure, Error, Export, Found, Key, Listing, Loss, Misuse,
    Owned, Ownership, Plan, Relations, ResourceType, Result, Transition, Verdict,
};

const TITLE: &str = "The node's name in Spot, or the ID of one that exists.";
const EXAMPLE: &str = "
spotinst_stateful_node_azure { 'db':
  state             => running,
  region            => 'eastus',
  vm_sizes          => { 'spot_sizes' => ['standard_d4s_v5', 'standard_d4as_v5'] },
  attach_data_disks => [{
    'data_disk_name'                => 'db-archive',
    'data_disk_resource_group_name' => 'databases',
    'storage_account_type'          => 'Premium_LRS',
    'size_gb'                       => 512,
  }],
}";

pub struct StatefulNodeAzure;

/// A planned write. `id` is the existing node's ID.
pub enum Write {
    Create(Creation),
    Update { id: String, update: Update },
    Replace { id: String, creation: Creation },
    Delete { id: String },
}

impl Write {
    async fn apply(self, context: &Context<'_>, wanted: &Wanted) -> Result<()> {
        let (id, update) = match self {
            Self::Create(creation) => {
                let id = creation.apply(context, wanted).await?;
                // An imported node may be stopped, which is a failure only if there is more to do.
                let has_more = wanted.power.state.is_some() || !wanted.disks.is_empty();
                if wanted.import.is_some() && !has_more {
                    return import::await_end(context, &id).await;
                }
                (id, Update::after_creation(wanted))
            }
            Self::Update { id, update } => (id, update),
            Self::Replace { id, creation } => {
                wanted.deletes.apply(Watch::new(context, &id)).await?;
                let created = creation.apply(context, wanted).await;
                let id = created.map_err(|error| error.during("the old node is gone, but"))?;
                (id, Update::after_creation(wanted))
            }
            Self::Delete { id } => return wanted.deletes.apply(Watch::new(context, &id)).await,
        };
        update.apply(Watch::new(context, &id), wanted).await
    }
}

#[async_trait(?Send)]
impl ResourceType for StatefulNodeAzure {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        Descriptor::new::<Spec>(TITLE, Duration::from_secs(900))
            .outputs::<Status>()
            .misused(&["status"], Misuse::Setting("To pause or resume the node, declare state"))
            .misused(&["vm_size"], Misuse::Setting("To choose sizes, declare vm_sizes"))
            .misused(&["life_cycle"], Misuse::Setting("Declare preferred_life_cycle in strategy"))
            .parameters(&["id", "should_persist_vm", "import_vms", "deletes"])
            .free_text(&["description"])
            .free_text_in("tags", |tags| {
                let values = tags.as_array().into_iter().flatten().map(|tag| &tag["tag_value"]);
                values.filter_map(|value| value.as_str().map(String::from)).collect()
            })
            .immutable(&update::IMMUTABLE)
            .filters(&["region", "resource_group_name"])
            .owned()
            .refreshable()
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        if name.trim().is_empty() {
            return Err(Error::at("name", "must not be empty"));
        }
        spec.resolve(name, ensure)
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        let identity = &wanted.identity;
        Relations { is_opaque: identity.id.is_some(), ..Relations::of(identity.key()) }
    }

    fn secrets(&self, _: &Wanted, live: Option<&Live>) -> Vec<String> {
        live.map(|live| NODE.secrets(&live.node.wire)).unwrap_or_default()
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), ambiguous: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        wanted.identity.read(context).await
    }

    async fn read_many(
        &self,
        context: &Context<'_>,
        wanted: &[&Wanted],
    ) -> Result<Vec<Found<Live>>> {
        // A single node takes two requests either way, and reading it alone gives smaller replies.
        if wanted.len() < 2 {
            return Ok(Vec::new());
        }
        let sought: HashSet<&str> = wanted.iter().map(|it| it.identity.id_or_name()).collect();
        let is_sought = |node: &Node| sought.contains(&*node.id) || sought.contains(&*node.name);
        let all = Live::all(context.client, is_sought).await?;
        let mut by_id_or_name = HashMap::<&str, Vec<&Live>>::new();
        for live in &all {
            for text in HashSet::from([&live.node.id, &live.node.name]) {
                by_id_or_name.entry(text).or_default().push(live);
            }
        }
        let found = wanted.iter().map(|Wanted { identity, .. }| {
            let near = by_id_or_name.get(identity.id_or_name()).into_iter().flatten().copied();
            let candidates = near.filter(|live| identity.concerns(&live.node)).cloned();
            match identity.choose(context, candidates.collect()) {
                // Only a read of its own looks for a node's successor.
                Ok(None) if identity.id.is_some() && identity.is_whole => Found::Unknown,
                chosen => chosen.map_or(Found::Unknown, Found::from),
            }
        });
        Ok(found.collect())
    }

    async fn list(&self, context: &Context<'_>, query: Spec) -> Result<Listing<Live>> {
        let place = query.identity("");
        Live::all(context.client, |node| place.encloses(node)).await.map(Listing::from)
    }

    fn export(&self, live: &Live) -> Result<Export> {
        live.export()
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        if wanted.names_removed_setting {
            context.warnings.add("should_persist_vm is ignored, because Spot has removed it");
        }
        match (wanted.deletes.check_consistent(), transition) {
            (Err(error), Transition::Create | Transition::Update(_)) => {
                let name = &wanted.identity.name;
                context.warnings.add(format!("removing node {name} would be refused: {error}"));
            }
            (checked, _) => checked?,
        }
        let disks = || Loss::own_data("the data on its disks would not be kept for it");
        Ok(match transition {
            Transition::Create => {
                let plan = creation::plan(context, wanted).await?;
                plan.losing(wanted.identity.doubts(context).await?).map(Write::Create).into()
            }
            Transition::Replace(live) | Transition::Delete(live) if !live.twins.is_empty() => {
                return Err(identity::several([live].into_iter().chain(&live.twins)));
            }
            Transition::Update(live) => update::plan(context, wanted, live)
                .await?
                .map(|update| Write::Update { id: live.node.id.clone(), update }),
            Transition::Replace(_) if wanted.import.is_some() => {
                return Err(Error::refused("a node can't be replaced by importing its VM again")
                    .hint("Remove import_vms, and declare the new node in full"));
            }
            Transition::Replace(live) => {
                removal::check(&live.status)?;
                let plan = creation::plan(context, wanted).await?.losing([disks()]);
                let mut steps = wanted.deletes.steps();
                steps.push("create a node with new disks".into());
                let id = live.node.id.clone();
                Plan { steps, ..plan.map(|creation| Write::Replace { id, creation }) }.into()
            }
            Transition::Delete(live) => {
                removal::check(&live.status)?;
                let write = Write::Delete { id: live.node.id.clone() };
                Plan { steps: wanted.deletes.steps(), ..Plan::new(write, [disks()]) }.into()
            }
        })
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Live>> {
        write.apply(context, wanted).await.map(|()| Found::Unknown)
    }

    async fn await_ready(&self, context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<()> {
        let Live { node: Node { id, .. }, status, .. } = live;
        match wanted.power.state {
            Some(goal) if status.state() != Some(goal) => {
                power::await_state(Watch::new(context, id), goal).await
            }
            None if wanted.may_be_importing(status) => import::await_end(context, id).await,
            _ => Ok(()),
        }
    }
}

#[async_trait(?Send)]
impl Owned<Self> for StatefulNodeAzure {
    async fn ownership(&self, _: &Context<'_>, live: &Live) -> Result<Ownership> {
        Ok(live.marks.ownership())
    }
}

#[async_trait(?Send)]
impl Ambiguous<Self> for StatefulNodeAzure {
    async fn server_key(
        &self,
        _: &Context<'_>,
        _: &Wanted,
        live: Option<&Live>,
    ) -> Result<Option<Key>> {
        Ok(live.map(|live| identity::key(&live.node.id, None, None)))
    }
}
