//! Plans the snapshot that is due, and the removal of those that `keep` gives up.

use futures::future::try_join_all;

use super::record::{self, Record};
use super::series::Series;
use crate::backends::ceph::automatic::Automatic;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::{self, Snapshot};
use crate::backends::ceph::names::{ImageName, SnapshotName};
use crate::backends::ceph::view::{self, Rotation};
use crate::backends::ceph::{owners, snapshot, volumes};
use crate::model::{Change, Checked, Inquiry, Intent, Loss, Result, enumerate};
use crate::support::rbd;

#[derive(Default)]
pub struct Upkeep {
    pub rotation: Rotation,
    pub changes: Vec<Change>,
}

impl Upkeep {
    pub async fn plan(
        context: &Context<'_>,
        image: &ImageName,
        stored: &[Record],
        policy: &Record,
        mut series: Series,
    ) -> Result<Self> {
        let (every, now) = (policy.every, series.now);
        let intent = |it: &Snapshot| context.ledger.intent(&it.name.key());
        // One that the run removes by name is no reason to take none, or to give up another.
        series.snapshots.retain(|(_, it)| intent(it) != Some(Intent::Remove));
        let future = series.future(every).map(|it| &*it.name.name);
        if let Some(clause) = enumerate("the future is the date of the snapshot", future) {
            context.warnings.add(format!(
                "{image}: {clause}. Check the clocks. The policy neither counts nor removes such snapshots"
            ));
        }

        let (newest, overdue) = (series.newest(every), series.overdue(image, every));
        let due = every.is_due(policy.start(), newest, now);
        let due = due.then(|| image.snapshot(&Automatic::Scheduled.name(now)));
        series.snapshots.extend(due.clone().map(|name| (now, Snapshot::new(name, 0, None))));
        let mut surplus = policy.keep.map_or(Vec::new(), |keep| series.surplus(every, keep));
        surplus.retain(|it| {
            !it.is_protected
                && !is_named(context, &it.name)
                && !series.parents.contains(&it.name.name)
        });
        if due.is_none() && surplus.is_empty() {
            return Ok(Self::default());
        }

        let outline = snapshot::image_of(context, image, false).await?;
        let surplus = agreed(context, image, stored, policy, surplus).await?;
        let removed = unneeded(context, image, surplus).await?;
        let taking = due.iter().map(|name| {
            let newest = newest.map(|time| Automatic::Scheduled.name(time));
            let overdue = overdue.clone().filter(|_| outline.snapshots.is_none());
            let checked = overdue.map_or(Checked::Routine, |it| Checked::Finding(it.into()));
            Change { checked, ..Change::new("newest", newest, &name.name) }
        });
        let removing = removed.iter().map(|it| Change {
            checked: Checked::Routine,
            ..Change::new(format!("snapshots.{}", it.name), "present", "absent")
        });
        let changes = taking.chain(removing).collect();
        let taken = due.map(|name| Snapshot::new(name, outline.size, None));
        Ok(Self { rotation: Rotation { taken, removed }, changes })
    }

    pub fn steps(&self) -> Vec<String> {
        let Rotation { taken, removed } = &self.rotation;
        let taking = taken.iter().map(|it| format!("take the snapshot {}", it.name.name));
        taking.chain(removed.iter().map(|it| format!("remove the snapshot {}", it.name))).collect()
    }

    /// None goes until the new one exists.
    pub fn calls(&self) -> impl Iterator<Item = Call> {
        let Rotation { taken, removed } = &self.rotation;
        let taking = taken.iter().map(|it| Call::rbd("snap create").operand(&it.name));
        taking.chain(removed.iter().map(snapshot::removal))
    }
}

/// Whether the run declares a snapshot, a clone of it, or a volume that mounts it. Those may be yet to be made.
fn is_named(Context { ledger, .. }: &Context<'_>, snapshot: &SnapshotName) -> bool {
    let SnapshotName { image, name } = snapshot;
    let mounted = rbd::image_alias(&image.place.pool, &format!("{}@{name}", image.name));
    let key = snapshot.key();
    ledger.intent(&key).is_some() || ledger.is_named(&key) || ledger.is_named(&mounted)
}

/// Leaves out those that are older than the policy, if the image's other owners may rely on them. A refusal would
/// stop the new snapshot too.
async fn agreed<'a>(
    context: &Context<'_>,
    image: &ImageName,
    stored: &[Record],
    policy: &Record,
    mut surplus: Vec<&'a Snapshot>,
) -> Result<Vec<&'a Snapshot>> {
    let is_own = |it: &&Snapshot| {
        Automatic::Scheduled.time(&it.name.name).is_some_and(|it| it.as_second() >= policy.since)
    };
    if surplus.iter().all(is_own) {
        return Ok(surplus);
    }
    // Under noop, the image may be yet to be restored.
    let Some(live) = live::find(context.client, image).await? else { return Ok(surplus) };
    let ownership = owners::of(context, &live).await?;
    let others = record::dissenters(ownership.owners(), stored, policy);
    let others = Vec::from_iter(others.iter().map(|it| format!("'{it}'")));
    let clause = enumerate("it is also declared by the owner", others.iter().map(String::as_str));
    if let Some(clause) = clause.filter(|it| !context.may_lose(Loss::held(it))) {
        context.warnings.add(format!(
            "the snapshots of {image} from before this policy stay, as {clause}. Declare the same policy there, or set force => true"
        ));
        surplus.retain(is_own);
    }
    Ok(surplus)
}

/// Those that nothing needs. In doubt they stay for a later run, and the new snapshot is taken all the same.
async fn unneeded(
    context: &Context<'_>,
    image: &ImageName,
    surplus: Vec<&Snapshot>,
) -> Result<Vec<SnapshotName>> {
    let postponed = |why: &str| {
        context.warnings.add(format!("the old snapshots of {image} stay for now, as {why}"));
        Ok(Vec::new())
    };
    // Ceph would remove a snapshot from under a clone of format 2.
    let clones = surplus.iter().map(|it| view::clones(context, image, Some(&it.name.name)));
    let clones = try_join_all(Vec::from_iter(clones)).await?;
    let childless = surplus.into_iter().zip(clones).filter(|(_, clones)| clones.is_empty());
    let mut unneeded = Vec::from_iter(childless.map(|(it, _)| it.name.clone()));
    if unneeded.is_empty() {
        return Ok(unneeded);
    }
    // Ceph would allow this too, and the migration could then never finish.
    if view::is_migrating(context, image).await? {
        return postponed("it is being migrated");
    }
    let inquiry = Inquiry { subject: Some(&image.key()), is_for_destruction: true };
    let usages = volumes::find(context, inquiry, |mount| volumes::names(mount, image)).await?;
    if let Some(why) = usages.unasked.first().or(usages.gaps.first()) {
        return postponed(&format!("a volume may mount one, and {why}"));
    }
    let mounts = || usages.items.iter().filter_map(volumes::mount);
    unneeded.retain(|name| !mounts().any(|mount| volumes::names_snapshot(mount, name)));
    Ok(unneeded)
}
