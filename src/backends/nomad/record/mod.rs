//! Tautline's record of a volume: a variable in the volume's namespace, written with compare-and-set.
//!
//! No write covers both a volume and its record, so the order matters. Each of these goes under a
//! [`Lock`](super::lock::Lock):
//!
//! | To | Steps |
//! |---|---|
//! | Create | [`intend`](Record::intend); create; [`save`](Record::save), or [`withdraw`](Record::withdraw) if it surely failed |
//! | Update | [`confirm`](Record::confirm); update; `save` |
//! | Replace | `intend` with a journal; remove; create; `save` |
//! | Remove | `confirm`; remove; [`remove`](Record::remove) |
//!
//! After a kill, a plan that finds the volume gets a change from [`declared`](Record::declared), which `save`
//! makes. A plan that finds none builds on the [`journal`](Record::journal).
//!
//! A token without the right to Variables reads a record that is [hidden](Record::is_hidden): it has no
//! facts, and writing it does nothing.

mod fingerprint;
mod stored;
mod unfinished;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::stored::{Current, Intent, Stored, Version};
use super::client::Context;
use super::listed::{Address, Presence};
use super::variables::{self, Variable};
use super::wire::{Map, random_id};
use super::workflow::{DESTRUCTION, Kind, Workflow};
use crate::model::{
    self, Change, DeclarationFacts, Error, ErrorKind, Holder, Key, Loss, Ownership, Purpose,
    Result, unless_denied,
};
use crate::support::cache::Age;
use crate::transport::Tally;

pub use self::fingerprint::Fingerprint;
pub use self::stored::{Facts, Instance};
pub use self::unfinished::unfinished;

/// How long a creation may take to reach Nomad's servers.
const TRANSIT: Duration = Duration::from_secs(15);

/// What a record is kept under.
#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: Kind,
    pub namespace: String,
    /// A CSI volume's ID, or a host volume's name and node.
    pub name: String,
}

impl Subject {
    fn address(&self) -> Address<'_> {
        let folder = match self.kind {
            Kind::Host => "volumes/host",
            Kind::Csi => "volumes/csi",
        };
        Address { namespace: &self.namespace, folder, name: &self.name }
    }

    fn path(&self) -> String {
        self.address().path()
    }
}

/// What the server holds under one [`Subject`], which may be nothing, as it bears on one volume.
#[derive(Clone, Debug)]
pub struct Record {
    subject: Subject,
    is_hidden: bool,
    version: Version,
    stored: Stored,
    /// The volume that it was read for, if the record speaks for it.
    known: Option<Current>,
}

/// How a record is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    Fresh,
    /// For many volumes: a list that they share, and that may be two seconds old, saves the request for each that has
    /// no record.
    Listed,
}

/// Reading.
impl Record {
    /// `volume` is the volume that has this name now, read before.
    pub async fn read(
        context: &Context<'_>,
        subject: Subject,
        volume: Option<&Instance>,
        how: Read,
    ) -> Result<Self> {
        if how == Read::Listed {
            match subject.address().presence(context, Age::Recent).await? {
                Presence::Present | Presence::Doubtful => {}
                presence => return Ok(Self::blank(subject, presence == Presence::Hidden)),
            }
        }
        let read = variables::get(context.client, &subject.namespace, &subject.path()).await;
        match unless_denied(read)? {
            Some(variable) => Self::decode(subject, variable, volume),
            None => Ok(Self::blank(subject, true)),
        }
    }

    /// Stands in where the record is of no interest. It is hidden.
    pub fn unread(subject: Subject) -> Self {
        Self::blank(subject, true)
    }

    fn blank(subject: Subject, is_hidden: bool) -> Self {
        let (version, stored, known) = Default::default();
        Self { subject, is_hidden, version, stored, known }
    }

    fn decode(
        subject: Subject,
        variable: Option<Variable>,
        volume: Option<&Instance>,
    ) -> Result<Self> {
        let Some(variable) = variable else { return Ok(Self::blank(subject, false)) };
        let text = variable.items.get("record").map_or("", String::as_str);
        let stored: Stored = serde_json::from_str(text).map_err(|it| unreadable(&subject, &it))?;
        let version = Version { index: variable.modify_index, time: variable.modify_time };
        let known = volume.and_then(|volume| {
            let facts = stored.about(version, volume)?.clone();
            Some(Current { instance: volume.id.clone(), facts })
        });
        Ok(Self { subject, is_hidden: false, version, stored, known })
    }

    /// Whether the token may not read it.
    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    /// Fails if it is hidden. Nothing that nobody has named goes without a look at its record.
    fn check_visible(&self) -> Result<()> {
        if !self.is_hidden {
            return Ok(());
        }
        let problem = "the token may not read the records that say whose each volume is";
        Err(Error::new(ErrorKind::Denied, problem).hint(self.grant()))
    }

    /// Whether a run has begun to make or replace this volume, and not finished.
    pub fn is_unfinished(&self) -> bool {
        self.known.is_some() && self.stored.intent.is_some()
    }

    /// Whether the two are kept in one variable.
    pub fn is_same(&self, other: &Self) -> bool {
        self.subject.path() == other.subject.path()
    }

    /// `None` if the volume has no record. One that an earlier volume of its name left doesn't count.
    pub fn facts(&self) -> Option<&Facts> {
        self.known.as_ref().map(|it| &it.facts)
    }

    /// As [`facts`](Self::facts), to build on.
    pub fn recorded(&self) -> Facts {
        self.facts().cloned().unwrap_or_default()
    }

    /// When it was last written, in nanoseconds by the servers' clock.
    pub fn written_at(&self) -> i64 {
        self.version.time
    }

    /// What an unfinished replacement has recorded. With the old volume gone, a creation builds on it.
    pub fn journal<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let journal = self.stored.intent.as_ref().and_then(|intent| intent.journal.as_ref());
        journal.map(T::deserialize).transpose().map_err(|it| unreadable(&self.subject, &it))
    }
}

/// Planning.
impl Record {
    pub fn owners(&self) -> Vec<String> {
        self.facts().iter().flat_map(|it| &it.holders).filter_map(|it| it.owner.clone()).collect()
    }

    /// For [`Owned::ownership`](crate::model::Owned::ownership). A purge spares a volume that the run declares under
    /// any of its `spellings`, fails if the record is hidden, and passes over what the type of the other workflow made.
    pub fn ownership(
        &self,
        context: &Context<'_>,
        workflow: Workflow,
        spellings: &[Key],
    ) -> Result<Ownership> {
        let intents = spellings.iter().filter_map(|key| context.ledger.intent(key));
        let (purges, declarations): (Vec<_>, Vec<_>) =
            intents.partition(|it| *it == model::Intent::Purge);
        if !purges.is_empty() && !declarations.is_empty() {
            return Ok(Ownership::default());
        }
        let is_purge = context.purpose == Purpose::Purge;
        if is_purge || !purges.is_empty() {
            self.check_visible()?;
        }
        let facts = self.facts().filter(|facts| !is_purge || facts.origin == Some(workflow));
        Ok(facts.map(Facts::ownership).unwrap_or_default())
    }

    /// What other owners lose if this catalog changes the volume.
    pub fn overruled(&self, context: &Context<'_>) -> Vec<Loss> {
        self.recorded().ownership().overruled(context.owner())
    }

    /// For a volume that is missing: whether someone else has removed it. A replacement leaves a journal.
    pub fn has_vanished(&self) -> bool {
        self.stored.current.is_some()
            && self.stored.intent.as_ref().is_none_or(|it| it.journal.is_none())
    }

    /// What destroying the volume's storage loses. It is the resource's own data only if Tautline created it.
    pub fn destruction(&self) -> Vec<Loss> {
        let doubt = match self.facts().and_then(|facts| facts.origin) {
            Some(Workflow::Create) => None,
            Some(Workflow::Register) => Some(Loss::foreign("Tautline only registered its storage")),
            None if self.is_hidden => {
                let clause = "the token may not read the record that says who created it";
                Some(Loss::unseen(clause).hint(self.grant()))
            }
            None => {
                let hint = "Check that its data is no longer needed";
                Some(Loss::unseen("there is no record that Tautline created it").hint(hint))
            }
        };
        [Loss::own_data(DESTRUCTION)].into_iter().chain(doubt).collect()
    }

    /// The facts of a volume that is about to be made, with no write-only values yet. A replacement keeps
    /// its holders, also when a later run finishes it.
    pub fn of_new(&self, context: &Context<'_>, workflow: Workflow) -> Facts {
        let replaced = self.stored.intent.as_ref().filter(|intent| intent.journal.is_some());
        let former = self.facts().or(replaced.map(|intent| &intent.facts));
        let holders = joined(context, &former.map(Facts::ownership).unwrap_or_default(), true);
        let sensitive = former.map(|it| it.sensitive.clone()).unwrap_or_default();
        let may_be_inherited = (self.subject.kind, workflow) == (Kind::Csi, Workflow::Create)
            && self.known.is_none()
            && (self.has_vanished() || self.intends_heir());
        Facts { origin: Some(workflow), may_be_inherited, holders, sensitive, ..Facts::default() }
    }

    /// Whether an earlier attempt has found the volume vanished. Its intent is then all that tells.
    fn intends_heir(&self) -> bool {
        self.stored.intent.as_ref().is_some_and(|it| it.facts.may_be_inherited)
    }

    /// The facts of a live volume once this catalog declares it, and the changes to report for saving them.
    /// A volume without a record has none: it is adopted quietly.
    pub fn declared(&self, context: &Context<'_>) -> (Facts, Vec<Change>) {
        let (facts, mut changes) =
            self.held_by(joined(context, &self.recorded().ownership(), false));
        if self.is_unfinished() {
            changes.push(Change::resumption("record", "unfinished", "complete"));
        }
        (facts, changes)
    }

    /// The same once this catalog has let go of it, for [`plan_release`](crate::model::Owned::plan_release).
    pub fn released(&self, context: &Context<'_>) -> (Facts, Vec<Change>) {
        self.held_by(self.recorded().ownership().released(context.declarant).holders)
    }

    fn held_by(&self, holders: BTreeSet<Holder>) -> (Facts, Vec<Change>) {
        let old = self.recorded();
        let new = Facts { holders, ..old.clone() };
        let owners = |facts: &Facts| {
            let names = Vec::from_iter(facts.holders.iter().filter_map(|it| it.owner.as_deref()));
            (!names.is_empty()).then(|| names.join(", "))
        };
        let change = match owners(&old) == owners(&new) {
            true => Change::new("holders", old.holders.len(), new.holders.len()),
            false => Change::new("owner", owners(&old), owners(&new)),
        };
        let changes = Vec::from_iter((old != new).then_some(change));
        (new, changes)
    }

    fn grant(&self) -> String {
        format!("Grant it {}", variables::right(&self.subject.namespace))
    }
}

/// Writing. Each gives a conflict if another run has changed the record since it was read.
impl Record {
    /// Checks that the record is still as it was read.
    pub async fn confirm(&self, context: &Context<'_>) -> Result<()> {
        if self.is_hidden {
            return Ok(());
        }
        let now = Self::read(context, self.subject.clone(), None, Read::Fresh).await?;
        if now.version.index == self.version.index { Ok(()) } else { Err(variables::conflict()) }
    }

    /// Has the next [`intend`](Self::intend) also record these facts about the volume that is to be replaced.
    pub fn speak_for(&mut self, instance: &str, facts: Facts) {
        self.known = Some(Current { instance: instance.into(), facts });
    }

    /// Records that a volume with these facts and this [likeness](Instance::likeness) is about to be made. Call it
    /// right before the creation, and again if there was a long wait since. A replacement gives its `journal`;
    /// without one, that of an unfinished replacement stays.
    ///
    /// It isn't among the writes that the engine reports. A token that may not write it gets a warning.
    pub async fn intend(
        &mut self,
        context: &Context<'_>,
        facts: Facts,
        likeness: &str,
        journal: Option<Value>,
    ) -> Result<()> {
        // Nomad notes the time of a host volume before its plugin runs, and that of a CSI volume after.
        let work = if self.subject.kind == Kind::Csi { context.timeout } else { Duration::ZERO };
        let intent = Intent {
            token: random_id(),
            likeness: stored::hash(likeness),
            within: TRANSIT.saturating_add(work).as_secs(),
            journal: journal.or_else(|| self.stored.intent.as_ref()?.journal.clone()),
            facts,
        };
        let stored = Stored { current: self.known.clone(), intent: Some(intent) };
        let written = unless_denied(Tally::of(self.put(context, stored)).await.0)?;
        self.is_hidden |= written.is_none();
        if self.is_hidden {
            context.warnings.add(format!(
                "new volumes get no record, so they have no owner and destroying one takes force. \
                 The token needs {}",
                variables::right(&self.subject.namespace)
            ));
        }
        Ok(())
    }

    /// Takes back the intent of a creation that has surely failed. A replacement's journal stays.
    pub async fn withdraw(&mut self, context: &Context<'_>) {
        if self.known.is_none()
            && !self.intends_heir()
            && self.stored.intent.as_ref().is_some_and(|it| it.journal.is_none())
        {
            self.remove(context).await;
        }
    }

    /// Records these facts about the volume with this [ID](Instance::id), and ends any intent and journal.
    /// It sends nothing if that is what the record says already, or if there is nothing to say.
    pub async fn save(
        &mut self,
        context: &Context<'_>,
        instance: &str,
        facts: Facts,
    ) -> Result<()> {
        let is_said = match &self.known {
            Some(known) => known.instance == instance && known.facts == facts,
            None => facts == Facts::default(),
        };
        if self.is_hidden || (is_said && self.stored.intent.is_none()) {
            return Ok(());
        }
        let current = Some(Current { instance: instance.into(), facts });
        self.put(context, Stored { current: current.clone(), intent: None }).await?;
        self.known = current;
        Ok(())
    }

    /// For [`Owned::record_sensitive`](crate::model::Owned::record_sensitive).
    pub async fn add_sensitive(
        &self,
        context: &Context<'_>,
        volume: &Instance,
        paths: BTreeSet<String>,
    ) -> Result<()> {
        let mut now = Self::read(context, self.subject.clone(), Some(volume), Read::Fresh).await?;
        // Another run is at work, and a save would end its intent or take its volume's record.
        let is_anothers = now.known.is_none() && now.version.index != self.version.index;
        if is_anothers || now.stored.intent.is_some() {
            return Ok(());
        }
        let mut facts = now.recorded();
        facts.sensitive.extend(paths);
        now.save(context, &volume.id, facts).await
    }

    /// Removes the record of a volume that has gone. One that stays speaks for nothing, so a failure is only
    /// a warning.
    pub async fn remove(&mut self, context: &Context<'_>) {
        let (namespace, path) = (&self.subject.namespace, self.subject.path());
        if let index @ 1.. = self.version.index
            && let (Err(error), _) =
                Tally::of(variables::delete(context.client, namespace, &path, index)).await
        {
            context.warnings.add(format!("variable {path} is left over: {}", error.message));
        }
        *self = Self::blank(self.subject.clone(), self.is_hidden);
    }

    async fn put(&mut self, context: &Context<'_>, stored: Stored) -> Result<()> {
        if self.is_hidden {
            return Ok(());
        }
        let text = serde_json::to_string(&stored).map_err(|it| unreadable(&self.subject, &it))?;
        let items =
            Map::from([("volume".into(), self.subject.name.clone()), ("record".into(), text)]);
        let written = self.subject.address().put(context, self.version.index, items).await?;
        self.version = Version { index: written.modify_index, time: written.modify_time };
        self.stored = stored;
        Ok(())
    }
}

/// A bundle keeps no list of its members on Nomad, so their holder is its catalog.
fn joined(context: &Context<'_>, ownership: &Ownership, is_new: bool) -> BTreeSet<Holder> {
    let facts =
        DeclarationFacts { is_new, is_whole: true, covers_ownerless: true, drops_values: false };
    ownership.declared(context.declarant, facts, |_| false).holders
}

fn unreadable(subject: &Subject, cause: &serde_json::Error) -> Error {
    let command = format!("nomad var purge -namespace {} {}", subject.namespace, subject.path());
    Error::refused(format!("its record can't be read: {cause}"))
        .hint(format!("Use the Tautline that wrote it, or drop it with `{command}`"))
}
