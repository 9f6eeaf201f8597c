//! Carries out a plan: under a lock, and in step with the volume's record.

use std::time::Instant;

use futures::FutureExt;
use serde_json::json;

use super::journal::{self, Journal};
use super::live::Live;
use super::volume::{self, Volume};
use super::wanted::Wanted;
use super::{api, disks, guards, mountable, plugin, secrets, write_only};
use crate::backends::nomad::Client;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::lock::{Lock, SHARED_NAMESPACE};
use crate::backends::nomad::record::{Facts, Record};
use crate::backends::nomad::workflow::Workflow;
use crate::model::{Error, ErrorKind, Result};
use crate::support::cache::Age;
use crate::support::wait::{self, Progress};

/// A planned write.
pub struct Write {
    pub record: Record,
    pub action: Action,
}

pub enum Action {
    /// It also finishes a replacement whose old volume has gone.
    Create(Volume),
    /// Without `new`, only the record changes.
    Update {
        old: Volume,
        new: Option<Volume>,
        facts: Facts,
    },
    Replace {
        journal: Journal,
        new: Volume,
    },
    /// Without a volume, it clears away an interrupted replacement.
    Remove(Option<Volume>),
}

impl Action {
    /// The volume that the plan found.
    fn old(&self) -> Option<&Volume> {
        match self {
            Self::Create(_) => None,
            Self::Update { old, .. } | Self::Replace { journal: Journal { old, .. }, .. } => {
                Some(old)
            }
            Self::Remove(old) => old.as_ref(),
        }
    }

    /// The volume that it sends.
    pub fn sent(&self) -> Option<&Volume> {
        match self {
            Self::Update { new, .. } => new.as_ref(),
            _ => self.made(),
        }
    }

    /// The volume that it makes.
    fn made(&self) -> Option<&Volume> {
        match self {
            Self::Create(new) | Self::Replace { new, .. } => Some(new),
            Self::Update { .. } | Self::Remove(_) => None,
        }
    }
}

impl Write {
    pub fn on(live: &Live, action: Action) -> Self {
        Self { record: live.record.clone(), action }
    }

    pub async fn apply(self, context: &Context<'_>, wanted: &Wanted) -> Result<()> {
        let obstacle = || self.obstacle(context.client, wanted.workflow);
        if obstacle().await?.is_some() {
            let look = || async { obstacle().await.map(Progress::unless) };
            wait::until("the plugin", context.timeout, look).await?;
            // A job may have claimed the volume meanwhile. A conflict has the engine plan again.
            return Err(Error::new(ErrorKind::Conflict, "the plugin keeps losing its health"));
        }
        // IDs and display names share their locks, as most volumes have one text for both. They are taken
        // in order, so that two runs never wait for each other.
        let id = wanted.id.clone();
        let named = self.action.made().filter(|_| wanted.workflow == Workflow::Create);
        let name = named.map_or(&id, |new| &new.name).clone();
        let namespace = wanted.namespace(context.client);
        let lock = |text| Lock::new(namespace, format!("CSI volume {text}"));
        let mut locks = vec![lock((&id).min(&name)), lock((&id).max(&name))];
        let gained = self.action.sent().and_then(|new| mountable::gained(self.action.old(), new));
        if let Some((image, _)) = gained {
            // A token may have the right to locks only in its own namespace.
            locks.extend(
                [SHARED_NAMESPACE, namespace]
                    .map(|it| Lock::new(it, format!("RBD image {}", image.name))),
            );
        }
        let work = Work { context, wanted, record: self.record }.run(self.action).boxed_local();
        locks.iter().rfold(work, |work, lock| lock.hold(context, |_| work).boxed_local()).await
    }

    /// Whether it may hand Nomad a secret, or a mount flag such as a password.
    pub fn sends_credentials(&self, wanted: &Wanted) -> bool {
        let (puts, destroys) = match &self.action {
            Action::Create(_) | Action::Replace { .. } => (true, false),
            // Without a volume to send, it may still clear away a trial.
            Action::Update { new, .. } => (new.is_some(), self.record.is_unfinished()),
            Action::Remove(old) => {
                let has_trial = old.is_none() || self.record.is_unfinished();
                (false, has_trial || wanted.workflow == Workflow::Create)
            }
        };
        let has_secrets = wanted.spec.secrets.as_ref().is_some_and(|it| !it.is_empty());
        (has_secrets && (puts || destroys))
            || (puts && wanted.exposed_flags().into_iter().any(secrets::sets_credential))
    }

    /// Why a plugin that this write needs isn't ready. Deregistering needs none.
    pub async fn obstacle(&self, client: &Client, workflow: Workflow) -> Result<Option<String>> {
        let needed = match &self.action {
            Action::Update { new, .. } => [None, new.as_ref()],
            action => [action.old().filter(|_| workflow == Workflow::Create), action.made()],
        };
        for volume in needed.into_iter().flatten() {
            let obstacle = plugin::obstacle(client, &volume.plugin_id, workflow).await?;
            if obstacle.is_some() {
                return Ok(obstacle);
            }
        }
        Ok(None)
    }
}

/// One write, while it holds its locks.
struct Work<'a> {
    context: &'a Context<'a>,
    wanted: &'a Wanted,
    record: Record,
}

impl Work<'_> {
    async fn run(mut self, action: Action) -> Result<()> {
        self.confirm(&action).await?;
        match action {
            Action::Create(new) => self.create(&new).await,
            Action::Update { old, new, facts } => self.update(&old, new.as_ref(), facts).await,
            Action::Replace { journal, new } => self.replace(&journal, &new).await,
            Action::Remove(old) => self.remove(old.as_ref()).await,
        }
    }

    /// Checks that no other run has come between the plan and the lock.
    async fn confirm(&self, action: &Action) -> Result<()> {
        let overtaken = || Error::new(ErrorKind::Conflict, "it was changed meanwhile");
        let index = |volume: &Volume| volume.modify_index;
        if self.get(&self.wanted.id).await?.as_ref().map(index) != action.old().map(index) {
            return Err(overtaken());
        }
        if let Some(new) = action.made().filter(|_| self.wanted.workflow == Workflow::Create) {
            guards::name_lease(self.context, new).await?;
        }
        if let Some(new) = action.sent() {
            mountable::check_sharing(self.context, action.old(), new, Age::Since(Instant::now()))
                .await?;
        }
        match action {
            // Writing the intent tells.
            Action::Create(_) => Ok(()),
            _ => self.record.confirm(self.context).await,
        }
    }

    async fn create(&mut self, new: &Volume) -> Result<()> {
        let facts = self.facts_of_new().await;
        self.record.intend(self.context, facts.clone(), &new.likeness(), None).await?;
        let journal = self.record.journal()?;
        match self.make(new, journal.as_ref()).await {
            Ok(made) => self.settle(&made, facts, journal.as_ref()).await,
            Err(error) => {
                if matches!(error.kind, ErrorKind::Rejected | ErrorKind::Denied) {
                    self.record.withdraw(self.context).await;
                }
                Err(error)
            }
        }
    }

    async fn update(&mut self, old: &Volume, new: Option<&Volume>, mut facts: Facts) -> Result<()> {
        let (context, instance) = (self.context, old.instance().id);
        let journal = self.record.journal()?;
        if journal.is_some() || self.record.declared(context).1.iter().any(|note| note.resumes) {
            let settled = self.settle(old, self.record.recorded(), journal.as_ref()).await;
            // It is gone again, for its old disk. A conflict has the engine plan a creation, which takes the trial's.
            settled.map_err(|error| match error.kind {
                ErrorKind::Refused if journal.is_some() => error.with_kind(ErrorKind::Conflict),
                _ => error,
            })?;
        }
        if let Some(new) = new {
            // The update may fail, and the volume then be deregistered by hand.
            disks::adopt(context, old, &self.record).await?;
            facts = write_only::sent(context, self.wanted, facts).await;
            let meanwhile = write_only::in_doubt(context, &self.record.recorded(), &facts).await;
            self.record.save(context, &instance, meanwhile).await?;
            if let Err(error) = api::put(context, self.wanted, self.wanted.workflow, new).await {
                self.recover_update(error, old).await?;
            }
        }
        self.record.save(context, &instance, facts).await
    }

    /// Looks up an update whose reply was lost. Its values may be hidden, but the volume's index moves.
    async fn recover_update(&self, error: Error, old: &Volume) -> Result<()> {
        let look = || async {
            let has_moved =
                |now: Volume| now.modify_index > old.modify_index && now.claims() == old.claims();
            let has_landed = self.get(&old.id).await?.is_some_and(has_moved);
            Ok(Progress::unless((!has_landed).then_some("it is unchanged")))
        };
        wait::recover(error, self.context.timeout, look).await
    }

    /// The old volume goes only once a trial has shown that the new one can be made.
    async fn replace(&mut self, journal: &Journal, new: &Volume) -> Result<()> {
        let Self { context, wanted, .. } = *self;
        let (old, how) = (&journal.old, wanted.workflow);
        if let Some(earlier) =
            self.record.journal::<Journal>()?.filter(|it| it.trial != journal.trial)
        {
            self.drop_trial(&earlier).await?;
        }
        let facts = self.facts_of_new().await;
        self.record.intend(context, facts.clone(), &new.likeness(), Some(json!(journal))).await?;
        let removal = async {
            let tried = api::make(context, wanted, how, &journal::trial(old, new)).await;
            tried.map_err(|error| {
                error.during("the old volume stays, as trying the new one failed")
            })?;
            // A trial takes time, in which a job may have claimed the volume.
            if self.get(&old.id).await?.is_none_or(|now| now.modify_index != old.modify_index) {
                return Err(Error::new(ErrorKind::Conflict, "it was changed meanwhile"));
            }
            // The new disk may get the old one's ID. After a kill, a note that was left would make it look inherited.
            if how == Workflow::Create && !disks::is_inherited(context, old).await? {
                disks::forget(context, old).await;
            }
            self.take_away(old).await
        };
        if let Err(error) = removal.await {
            if matches!(error.kind, ErrorKind::Rejected | ErrorKind::Denied | ErrorKind::Conflict) {
                self.call_off(journal).await;
            }
            return Err(error);
        }
        let making = async {
            let made = self.make(new, Some(journal)).await?;
            self.settle(&made, facts, Some(journal)).await
        };
        making.await.map_err(|error| error.during("the old volume is gone, but"))
    }

    /// If this fails, the journal stays, and the next run sees to it.
    async fn call_off(&mut self, journal: &Journal) {
        let stands = matches!(self.get(&journal.old.id).await, Ok(Some(_)));
        if stands
            && disks::note(self.context, &journal.old).await.is_ok()
            && self.drop_trial(journal).await.is_ok()
        {
            let (instance, facts) = (journal.old.instance().id, self.record.recorded());
            let _ = self.record.save(self.context, &instance, facts).await;
        }
    }

    async fn remove(&mut self, old: Option<&Volume>) -> Result<()> {
        if let Some(journal) = self.record.journal()? {
            self.drop_trial(&journal).await?;
        }
        if let Some(old) = old {
            self.take_away(old).await?;
        }
        self.record.remove(self.context).await;
        Ok(())
    }

    /// Destroys the declared volume, or deregisters it.
    async fn take_away(&self, old: &Volume) -> Result<()> {
        let Self { context, wanted, .. } = *self;
        if wanted.workflow == Workflow::Register {
            disks::note(context, old).await?;
        }
        api::remove(context, wanted, wanted.workflow, old).await?;
        if wanted.workflow == Workflow::Create {
            disks::forget(context, old).await;
        }
        Ok(())
    }

    /// Makes the new volume. The plugin may refuse what it did for the trial: a snapshot can go with the
    /// old volume, or there may be no room for two. Or it may answer with an old disk, in place of a copy of the source.
    /// The new volume then takes the trial's storage.
    async fn make(&self, new: &Volume, journal: Option<&Journal>) -> Result<Volume> {
        let Self { context, wanted, .. } = *self;
        // Should the run die, this time is what ties the volume to the record's intent.
        let create_time = self.record.written_at();
        let stamped = Volume { create_time, ..new.clone() };
        let made = api::make(context, wanted, wanted.workflow, &stamped).await;
        let is_of_new = |it: &&Journal| it.trial == journal::trial(&it.old, new).id;
        let journal = journal.filter(|_| wanted.workflow == Workflow::Create).filter(is_of_new);
        let Some(Journal { trial, .. }) = journal else { return made };
        let (why, error) = match made {
            Ok(made) if made.has_source() && disks::is_inherited(context, &made).await? => {
                api::remove(context, wanted, Workflow::Register, &made).await?;
                let disk = &made.external_id;
                (format!("its name leads to the old disk {disk}, which stays"), lacks_source(&made))
            }
            Err(error) if error.kind == ErrorKind::Rejected => (error.message.clone(), error),
            made => return made,
        };
        let Some(trial) = self.get(trial).await? else { return Err(error) };
        let heir = Volume { id: new.id.clone(), name: new.name.clone(), create_time, ..trial };
        let made = api::make(context, wanted, Workflow::Register, &heir).await?;
        let (id, name) = (&new.id, &made.external_id);
        context.warnings.add(format!("CSI volume '{id}' got its trial's storage, {name}: {why}"));
        Ok(made)
    }

    /// Ends a creation or a replacement, now that `volume` stands.
    async fn settle(
        &mut self,
        volume: &Volume,
        facts: Facts,
        journal: Option<&Journal>,
    ) -> Result<()> {
        let is_new = journal.is_none_or(|it| it.old.create_index != volume.create_index);
        if is_new && facts.origin == Some(Workflow::Create) {
            if journal.is_none() {
                self.yield_disk(volume).await?;
            }
            self.check_inheritance(volume, &facts).await?;
        }
        disks::note(self.context, volume).await?;
        if let Some(journal) = journal {
            self.drop_trial(journal).await?;
        }
        self.record.save(self.context, &volume.instance().id, facts).await
    }

    /// No lock keeps out a run in another namespace, or one without the right to locks. If such a run
    /// got this disk first, the new volume is deregistered.
    async fn yield_disk(&mut self, made: &Volume) -> Result<()> {
        let twins = guards::twins(self.context, made).await?;
        let Some(first) = twins.iter().find(|it| it.create_index < made.create_index) else {
            return Ok(());
        };
        api::remove(self.context, self.wanted, Workflow::Register, made).await?;
        self.record.remove(self.context).await;
        Err(Error::refused(format!("display_name: the plugin answered '{}' with the disk of volume {first}, so the two would share one disk", made.name))
            .hint("Declare another display_name"))
    }

    /// A plugin that answers with an old disk copies no source onto it. Such a volume is deregistered.
    async fn check_inheritance(&mut self, made: &Volume, facts: &Facts) -> Result<()> {
        let is_noted = disks::is_inherited(self.context, made).await?;
        if is_noted && made.has_source() {
            api::remove(self.context, self.wanted, Workflow::Register, made).await?;
            if self.record.journal::<Journal>()?.is_none() {
                self.record.remove(self.context).await;
            }
            return Err(lacks_source(made));
        }
        if is_noted || facts.may_be_inherited {
            let (id, doubt) = (&made.id, inheritance(made));
            self.context.warnings.add(format!("CSI volume '{id}' is new, but {doubt}"));
        }
        Ok(())
    }

    /// Removes a trial, and its storage unless another volume has that too.
    async fn drop_trial(&self, journal: &Journal) -> Result<()> {
        let Some(trial) = self.get(&journal.trial).await? else { return Ok(()) };
        let is_shared = journal.workflow == Workflow::Register
            || !guards::twins(self.context, &trial).await?.is_empty();
        let how = if is_shared { Workflow::Register } else { Workflow::Create };
        api::remove(self.context, self.wanted, how, &trial).await
    }

    async fn facts_of_new(&self) -> Facts {
        let facts = self.record.of_new(self.context, self.wanted.workflow);
        write_only::sent(self.context, self.wanted, facts).await
    }

    async fn get(&self, id: &str) -> Result<Option<Volume>> {
        volume::get(self.context.client, self.wanted.namespace(self.context.client), id).await
    }
}

fn inheritance(made: &Volume) -> String {
    format!("its storage, {}, may hold the data of an earlier volume", made.external_id)
}

fn lacks_source(made: &Volume) -> Error {
    let (name, note) = (&made.name, disks::path(made));
    Error::refused(format!("{}, and not that of its source", inheritance(made))).hint(format!(
        "That storage stays. Declare a display_name other than '{name}', or if the earlier one was deleted, purge the variable {note}"
    ))
}
