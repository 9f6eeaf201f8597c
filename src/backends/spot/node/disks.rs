//! Attaching and detaching the data disks of a running node.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocks::{DataDiskType, Name, Zone, distinct, first_repeat};
use super::losses::SAFE_HOURS;
use super::removal::DEFAULT_HOURS;
use super::watch::Watch;
use crate::backends::spot::api::Disk;
use crate::backends::spot::client::{Client, Context};
use crate::model::{Change, Error, ErrorKind, Loss, Result};
use crate::support::wait::Progress;

/// An element of `attach_data_disks`, which serializes as the request.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
pub struct Attach {
    data_disk_name: Name,
    data_disk_resource_group_name: Name,
    storage_account_type: DataDiskType,
    #[serde(rename(serialize = "sizeGB"))]
    #[schemars(range(min = 1, max = 1023))]
    size_gb: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    lun: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<Zone>,
}

/// An element of `detach_data_disks`, which serializes as the request.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
pub struct Detach {
    data_disk_name: Name,
    data_disk_resource_group_name: Name,
    should_deallocate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_in_hours: Option<u64>,
}

/// What identifies a disk.
#[derive(Clone, Copy, PartialEq, Display)]
#[display("{resource_group}/{name}")]
struct Key<'a> {
    resource_group: &'a Name,
    name: &'a Name,
}

impl Key<'_> {
    fn is(self, disk: &Disk) -> bool {
        self.name.is(&disk.name) && self.resource_group.is(&disk.resource_group_name)
    }

    fn among(self, disks: &[Disk]) -> Option<&Disk> {
        disks.iter().find(|disk| self.is(disk))
    }
}

impl Attach {
    fn key(&self) -> Key<'_> {
        Key { resource_group: &self.data_disk_resource_group_name, name: &self.data_disk_name }
    }
}

impl Detach {
    fn key(&self) -> Key<'_> {
        Key { resource_group: &self.data_disk_resource_group_name, name: &self.data_disk_name }
    }

    fn fate(&self) -> String {
        match self.deleted_after() {
            None => format!("{} (kept)", self.key()),
            Some(0) => format!("{} (deleted at once)", self.key()),
            Some(hours) => format!("{} (deleted after {hours} h)", self.key()),
        }
    }

    fn deleted_after(&self) -> Option<u64> {
        self.ttl_in_hours.filter(|_| self.should_deallocate)
    }

    fn loss(&self) -> Option<Loss> {
        self.deleted_after().filter(|hours| *hours < SAFE_HOURS)?;
        let loss = Loss::own_data("within a day, Spot would delete the disk").of(self.key());
        Some(loss.hint(format!("Give it a ttl_in_hours of at least {SAFE_HOURS}")))
    }
}

/// The disks that a node should have, and those that it shouldn't.
pub struct Disks {
    attach: Vec<Attach>,
    detach: Vec<Detach>,
}

impl Disks {
    pub fn new(mut attach: Vec<Attach>, mut detach: Vec<Detach>) -> Result<Self> {
        let keys = attach.iter().map(Attach::key).chain(detach.iter().map(Detach::key));
        if let Some(disk) = first_repeat(keys) {
            let is_attached = attach.iter().any(|each| each.key() == disk);
            let list = if is_attached { "attach_data_disks" } else { "detach_data_disks" };
            return Err(Error::at(list, format!("the disk {disk} is named twice"))
                .hint("Name each disk once, to attach or to detach"));
        }
        distinct("attach_data_disks", "lun", attach.iter().filter_map(|disk| disk.lun))?;
        // Otherwise Spot might give one disk the LUN that a later one asks for.
        attach.sort_by_key(|disk| disk.lun.is_none());
        // Spot's own default is to delete at once.
        for disk in detach.iter_mut().filter(|disk| disk.should_deallocate) {
            disk.ttl_in_hours.get_or_insert(DEFAULT_HOURS);
        }
        Ok(Self { attach, detach })
    }

    pub fn is_empty(&self) -> bool {
        self.attach.is_empty() && self.detach.is_empty()
    }

    /// The changes that are due on a running node, and what they lose.
    pub async fn plan(&self, context: &Context<'_>, id: &str) -> Result<(Vec<Change>, Vec<Loss>)> {
        if self.is_empty() {
            return Ok(Default::default());
        }
        let present = look(context.client, id).await?;
        self.check_luns(&present)?;
        for (disk, declared) in self.attach.iter().map(|disk| (disk.key(), disk.size_gb)) {
            let size = disk.among(&present).and_then(|disk| disk.size_gb);
            if let Some(size) = size.filter(|size| *size != declared) {
                context.warnings.add(format!(
                    "the disk {disk} has {size} GB, not {declared}, and Spot can't resize it"
                ));
            }
        }
        let detached = self.to_detach(&present).map(Detach::fate);
        let attached = self.to_attach(&present).map(|disk| disk.key().to_string());
        let losses = self.to_detach(&present).filter_map(Detach::loss);
        Ok((changes(detached.collect(), attached.collect()), losses.collect()))
    }

    /// Whether the node may have a data disk that it isn't told to detach. Only a running one shows them all.
    pub async fn may_remain(&self, client: &Client, id: &str, is_running: bool) -> Result<bool> {
        let present = if is_running { client.disks(id).await? } else { None };
        Ok(present.is_none_or(|present| present.iter().any(|disk| self.stays(disk))))
    }

    /// What [`possible_changes`](Self::possible_changes) may lose.
    pub fn possible_losses(&self) -> impl Iterator<Item = Loss> {
        self.detach.iter().filter_map(Detach::loss)
    }

    /// Whether a node that isn't running visibly has the declared disks. An empty list proves nothing,
    /// since Spot may hide the disks of such a node.
    pub async fn are_seen_in_place(&self, client: &Client, id: &str) -> Result<bool> {
        if self.is_empty() {
            return Ok(true);
        }
        let present = client.disks(id).await?.unwrap_or_default();
        Ok(!present.is_empty()
            && self.to_attach(&present).count() + self.to_detach(&present).count() == 0)
    }

    /// The changes that may be needed on a node whose disks can't be seen yet. They are reported as
    /// changes as well as steps, because Puppet logs no steps in a real run.
    pub fn possible_changes(&self) -> Vec<Change> {
        let detached = self.detach.iter().map(|disk| format!("{} if attached", disk.fate()));
        let attached = self.attach.iter().map(|disk| format!("{} unless attached", disk.key()));
        changes(detached.collect(), attached.collect())
    }

    /// [`possible_changes`](Self::possible_changes), as steps of a plan.
    pub fn possible_steps(&self) -> impl Iterator<Item = String> {
        let detach = |disk: &Detach| format!("detach {} if the running node has it", disk.fate());
        let attach =
            |disk: &Attach| format!("attach {} unless the running node has it", disk.key());
        self.detach.iter().map(detach).chain(self.attach.iter().map(attach))
    }

    /// Reads the node's disks again, then detaches and attaches as needed, in that order.
    pub async fn apply(&self, watch: Watch<'_>) -> Result<()> {
        let present = look(watch.client, watch.id).await?;
        self.check_luns(&present)?;
        for disk in self.to_detach(&present) {
            let sent = watch.client.detach(watch.id, disk).await;
            confirm(watch, sent, disk.key(), false).await?;
        }
        for disk in self.to_attach(&present) {
            let sent = watch.client.attach(watch.id, disk).await;
            confirm(watch, sent, disk.key(), true).await?;
        }
        Ok(())
    }

    fn to_attach<'a>(&'a self, present: &'a [Disk]) -> impl Iterator<Item = &'a Attach> {
        self.attach.iter().filter(|disk| disk.key().among(present).is_none())
    }

    fn to_detach<'a>(&'a self, present: &'a [Disk]) -> impl Iterator<Item = &'a Detach> {
        self.detach.iter().filter(|disk| disk.key().among(present).is_some())
    }

    fn stays(&self, disk: &Disk) -> bool {
        !self.detach.iter().any(|leaving| leaving.key().is(disk))
    }

    fn check_luns(&self, present: &[Disk]) -> Result<()> {
        for wanted in self.to_attach(present) {
            let (disk, Some(lun)) = (wanted.key(), wanted.lun) else { continue };
            if let Some(holder) = present.iter().find(|it| it.lun == Some(lun) && self.stays(it)) {
                let problem =
                    format!("can't attach {disk} at lun {lun}, which {} has", holder.name);
                return Err(Error::refused(problem).hint("Choose another lun, or detach that disk"));
            }
        }
        Ok(())
    }
}

fn changes(detached: Vec<String>, attached: Vec<String>) -> Vec<Change> {
    let lists = [("detach_data_disks", detached), ("attach_data_disks", attached)];
    let due = lists.into_iter().filter(|(_, disks)| !disks.is_empty());
    due.map(|(path, disks)| Change::new(path, (), disks)).collect()
}

async fn look(client: &Client, id: &str) -> Result<Vec<Disk>> {
    client.disks(id).await?.ok_or_else(|| {
        Error::new(ErrorKind::Unreachable, format!("Spot doesn't show the disks of node {id}"))
            .hint("The next run looks again")
    })
}

async fn confirm(watch: Watch<'_>, sent: Result<()>, disk: Key<'_>, attached: bool) -> Result<()> {
    let shown = || async {
        let present = look(watch.client, watch.id).await?;
        Ok(match disk.among(&present).is_some() == attached {
            true => Progress::Done(()),
            false => Progress::Waiting(watch.status().await?.to_string()),
        })
    };
    let outcome = if attached { "attached" } else { "detached" };
    watch.confirm(&format!("the disk {disk} to be {outcome}"), sent, shown).await?;
    watch.settled().await.map(drop)
}
