//! The images and CSI handles that the cluster's other volumes use. The server lets any volumes share an image,
//! whatever that does to it. It also lets them share a handle, which can give a pod the wrong image.

use std::collections::HashSet;
use std::sync::Mutex;

use itertools::Itertools;

use super::backing::Backing;
use super::inline::{self, Address, Inline};
use super::spec::{Driver, Reference};
use super::volume::Volume;
use super::workload::Workload;
use super::{csi, csi_config, read};
use crate::backends::kubernetes::api::{Context, Object, SECRETS, VOLUMES};
use crate::backends::kubernetes::cluster::view::{self, Index, Table};
use crate::backends::kubernetes::lifecycle::replacement::journal;
use crate::model::{
    Error, ErrorKind, Intent, Key, Lease, Loss, Plan, Result, lock, short_hash, unless_denied,
};
use crate::support::cache::{Age, RECENT};
use crate::support::rbd::access::with_all_monitors;
use crate::support::rbd::{CLONE_HINT, Image, Role};

/// The RBD volumes, by `image NAME`, by handle and by Secret. A placeholder stands for the volume that it saves.
pub static SOURCES: Index = Index {
    name: "RBD sources",
    terms: |object| {
        let Ok(Some(volume)) = read::stood_for(object) else { return Vec::new() };
        let keys = [volume.backing.handle(), volume.secret().as_ref().map(|it| it.key(&SECRETS))];
        keys.iter()
            .flatten()
            .map(Key::to_string)
            .chain([term_of(&volume.backing.image())])
            .collect()
    },
};

/// The workloads, by `image NAME` of each inline volume.
pub static INLINE: Index = Index {
    name: "inline images",
    terms: |it| Inline::all_in(it).iter().flatten().map(|it| term_of(&it.source.image())).collect(),
};

/// The records of replacements, by the same terms.
static RECORDED: Index = Index {
    name: "recorded inline images",
    terms: |it| recorded_writers(it).iter().map(|it| term_of(&it.source.image())).collect(),
};

/// The inline volumes that will write once the replacement in this record is finished.
fn recorded_writers(record: &Object) -> Vec<Inline> {
    let saved = journal::saved_in(record).unwrap_or_default();
    let kind = Workload::kinds().find(|it| saved["kind"] == *it.collection.kind);
    let workload = kind.and_then(|it| Object::new(&it.collection, &saved).ok());
    let all = workload.and_then(|it| Inline::all_in(&it).ok()).unwrap_or_default();
    all.into_iter().filter(|it| !it.source.read_only).collect()
}

/// A volume's use of an image.
#[derive(Clone)]
pub struct Use {
    /// The volume's title.
    pub volume: String,
    pub image: Image,
    pub role: Role,
}

impl Use {
    pub fn of(volume: &Volume) -> Self {
        let role = Role::of(volume.is_writable(), volume.backing.csi.is_some());
        Self { volume: volume.name().into(), image: volume.backing.image(), role }
    }

    /// That of an inline volume that writes. One that only reads is in nobody's way.
    pub fn inline(volume: impl ToString, image: Image) -> Self {
        Self { volume: volume.to_string(), image, role: Role::Writer }
    }

    pub fn may_clash_with(&self, other: &Self) -> bool {
        self.role.clashes_with(other.role) && self.image.may_be(&other.image)
    }
}

/// The pairs of volumes that may clash over an image, and that a plan has let pass.
#[derive(Default)]
pub struct Doubts(pub Mutex<HashSet<[String; 2]>>);

/// The leases that a write needs, and what it would lose where a conflict couldn't be ruled out.
#[derive(Default)]
pub struct Reservations {
    leases: Vec<Lease>,
    losses: Vec<Loss>,
}

impl Reservations {
    pub fn added_to<Write>(self, mut plan: Plan<Write>) -> Plan<Write> {
        plan.leases.extend(self.leases);
        plan.losing(self.losses)
    }
}

/// The term for the images of a bare name.
pub fn term(name: &str) -> String {
    format!("image {name}")
}

fn term_of(image: &Image) -> String {
    term(&image.as_opened().name)
}

fn holder(name: &str) -> String {
    format!("the volume '{name}'")
}

/// The cluster's volumes, other than the one with this title.
#[derive(Clone, Copy)]
pub struct VolumeIndex<'a> {
    context: &'a Context<'a>,
    name: &'a str,
    age: Age,
}

impl<'a> VolumeIndex<'a> {
    /// Recent enough to guard a write.
    pub fn beside(context: &'a Context<'a>, name: &'a str) -> Self {
        Self { context, name, age: if context.noop { Age::Any } else { Age::Recent } }
    }

    pub fn aged(self, age: Age) -> Self {
        Self { age, ..self }
    }

    /// A list of more than a thousand stays recent for longer in proportion, or creating many volumes would take
    /// quadratic time. The second look, after the write, finds what another run has made meanwhile. Another tool's
    /// volume shows in the next run, as one does that is made just after ours.
    async fn table(self) -> Result<Table> {
        let list = |age| view::list(self.context, VOLUMES.all(), age);
        let Age::Recent = self.age else { return list(self.age).await };
        let thousands = u32::try_from(list(Age::Any).await?.size() / 1000).unwrap_or(u32::MAX);
        list(Age::Within(RECENT * thousands.max(1))).await
    }

    /// Those that have a term of [`SOURCES`], and pass `test` when read again.
    async fn find(self, term: &str, test: impl Fn(&Volume) -> bool) -> Result<Vec<Volume>> {
        let table = self.table().await;
        let table = table.map_err(|error| error.during("looking at the other volumes"))?;
        let (mut others, mut found) = (table.find(&SOURCES, term), Vec::new());
        others.retain(|it| journal::subject(it).unwrap_or(it.name()) != self.name);
        for mut other in read::recognise_all(&others)? {
            other.backing.complete_image(self.context).await?;
            if test(&other) {
                found.extend(self.reread(other.name()).await?.filter(&test));
            }
        }
        Ok(found)
    }

    async fn reread(self, name: &str) -> Result<Option<Volume>> {
        match view::get(self.context, &VOLUMES, (None, name)).await? {
            Some(object) => Volume::located(self.context, &object).await,
            None if self.context.ledger.step(&VOLUMES.identity(None, name)).is_some() => Ok(None),
            // It may be in the middle of a replacement.
            None => read::one(self.context, name).await,
        }
    }

    /// The PersistentVolumes that may clash with this use of an image.
    pub async fn rivals(self, own: &Use) -> Result<Vec<Use>> {
        if !own.role.clashes_with(Role::Writer) {
            return Ok(Vec::new());
        }
        let clashes = |it: &Volume| Use::of(it).may_clash_with(own);
        Ok(self.find(&term_of(&own.image), clashes).await?.iter().map(Use::of).collect())
    }

    /// The same for inline volumes. Only a cluster that still has the in-tree driver can mount them.
    pub async fn inline_rivals(self, own: &Use) -> Result<Vec<Use>> {
        let (image, mut rivals) = (&own.image, Vec::new());
        let is_possible =
            own.role.clashes_with(Role::Writer) && !csi_config::lacks_in_tree(self.context).await?;
        if !is_possible {
            return Ok(rivals);
        }
        // A record outlasts the creation of its workload, so in this order one of the two is seen.
        let records = unless_denied(journal::secrets(self.context, None, self.age).await)?;
        let records = records.map(|it| it.find(&RECORDED, &term_of(image))).unwrap_or_default();
        let home = Address::parse(self.name).ok().map(|it| it.workload_key());
        for Inline { address, source, .. } in records.iter().flat_map(recorded_writers) {
            if Some(address.workload_key()) != home {
                rivals.push(Use::inline(address, source.image()));
            }
        }
        for kind in Workload::kinds() {
            let table = view::list(self.context, kind.collection.all(), self.age).await;
            let table = table.map_err(|error| error.during("looking for inline volumes"))?;
            let all: Vec<_> =
                table.find(&INLINE, &term_of(image)).iter().map(Inline::all_in).try_collect()?;
            let namesakes = all.iter().flatten().filter(|it| it.source.image == image.name);
            for Inline { address, .. } in namesakes {
                let written = inline::written_image(self.context, address).await?;
                rivals.extend(written.map(|it| Use::inline(address, it)));
            }
        }
        rivals.retain(|other| other.volume != self.name && other.may_clash_with(own));
        Ok(rivals)
    }

    /// Gives the volume that use of its image, or refuses if another's is in the way.
    pub async fn claim_image(self, own: &Use, reservations: &mut Reservations) -> Result<()> {
        let own = &Use { image: with_all_monitors(self.context, &own.image).await?, ..own.clone() };
        let (image, mut rivals) = (&own.image, self.rivals(own).await?);
        match self.inline_rivals(own).await {
            Err(Error { kind: ErrorKind::Denied, message, .. }) => {
                let doubt = format!("an inline volume may write to the image {image}: {message}");
                reservations.losses.push(Loss::unseen(doubt));
            }
            inline => rivals.extend(inline?),
        }
        for Use { volume: other, image: theirs, role } in rivals {
            // Otherwise, neither of two writers could be the first to become a reader.
            let is_passing = !own.role.writes()
                && self.is_to_become_reader(&other)
                && self.reread(self.name).await?.is_some_and(|it| it.is_writable());
            if !is_passing {
                let problem = format!("{} {}", holder(&other), role.conflict(image));
                if theirs.matches(image) {
                    return Err(Error::refused(problem).hint(CLONE_HINT));
                }
                let monitors = theirs.monitors.join(" ");
                let doubt =
                    format!("{problem}, unless its monitors {monitors} are another Ceph cluster's");
                let hint = "Name the monitors of both by their IP addresses";
                reservations.losses.push(Loss::unseen(doubt).hint(hint));
            }
            lock(&self.context.memo.get::<Doubts>().0).insert([self.name.into(), other]);
        }
        let is_inline = Address::parse(self.name).is_ok();
        let is_mountable = !is_inline || !csi_config::lacks_in_tree(self.context).await?;
        reservations
            .leases
            .extend(own.role.lease(image, holder(self.name)).filter(|_| is_mountable));
        Ok(())
    }

    /// Whether the run declares that volume read-only.
    fn is_to_become_reader(self, name: &str) -> bool {
        let declared = self.context.ledger.to_be_applied(&VOLUMES.identity(None, name));
        declared.is_some_and(|it| it.get("read_only") == Some(&true.into()))
    }

    /// Warns of an image with the same pool and name in another Ceph cluster. A node knows a mapped image by
    /// those two alone, so it would confuse them.
    pub async fn warn_of_namesakes(self, image: &Image) -> Result<()> {
        for other in self.aged(Age::Any).find(&term_of(image), |_| true).await? {
            let warning =
                namesake_warning((self.name, image), (other.name(), &other.backing.image()));
            warning.into_iter().for_each(|it| self.context.warnings.add(it));
        }
        Ok(())
    }

    /// Warns of a clash between volumes that stand.
    pub async fn warn_of_rivals(self, own: &Use) -> Result<()> {
        let rivals = unless_denied(self.aged(Age::Any).rivals(own).await)?.unwrap_or_default();
        let stays =
            |name| self.context.ledger.intent(&VOLUMES.identity(None, name)) <= Some(Intent::Keep);
        let image = &own.image;
        for other in rivals.iter().filter(|it| it.image.matches(image) && stays(&it.volume)) {
            let mut pair = [own, other];
            pair.sort_by_key(|it| (it.role, &it.volume));
            let [one, other] = pair.map(|it| &it.volume);
            self.context.warnings.add(match pair.iter().all(|it| it.role.writes()) {
                true => format!(
                    "volumes '{one}' and '{other}' both write to the image {image}, WHICH CORRUPTS IT. Remove one, or give it a clone"
                ),
                false => format!(
                    "volume '{one}' reads the image {image} that '{other}' writes to, and ceph-csi can't keep them apart: \
                     THE READER MAY WRITE, or either fail. Give the reader a clone"
                ),
            });
        }
        Ok(())
    }

    /// The names of those that have the handle of this backing.
    pub async fn sharing_handle(self, backing: &Backing) -> Result<Vec<String>> {
        let Some(handle) = backing.handle() else { return Ok(Vec::new()) };
        let has_it = |other: &Volume| other.backing.handle().as_ref() == Some(&handle);
        let others = self.find(&handle.to_string(), has_it).await?;
        Ok(others.iter().map(|it| it.name().into()).collect())
    }

    /// Takes the lease on a ceph-csi volume's handle, or refuses if another volume has that handle.
    pub async fn claim_handle(self, backing: &Backing) -> Result<Reservations> {
        let Some(key) = backing.handle() else { return Ok(Reservations::default()) };
        let conflict =
            format!("has the handle '{}' too, so a pod could get the wrong image", key.name);
        let hint =
            "Declare it as a kubernetes_rbd_volume_source, which gives it a handle of its own";
        let lease = Lease { key, facets: Vec::new(), holder: holder(self.name), conflict, hint };
        if let Some(other) = self.sharing_handle(backing).await?.first() {
            return Err(lease.refusal(&holder(other)));
        }
        if self.context.ledger.is_leased(&lease) {
            return Err(lease.refusal("another volume of this run"));
        }
        Ok(Reservations { leases: vec![lease], losses: Vec::new() })
    }

    /// As [`claim_handle`](Self::claim_handle), but a static volume gets another handle if its own is taken, or
    /// one that ceph-csi rejects.
    pub async fn choose_handle(self, backing: &mut Backing) -> Result<Reservations> {
        let (name, image) = (self.name, backing.image());
        let claimed = match backing.csi.as_ref().map_or(Ok(()), |csi| csi.check_handle(&image.name))
        {
            Ok(()) => self.claim_handle(backing).await,
            Err(error) => Err(error),
        };
        match (claimed, &mut backing.csi) {
            (Err(error), Some(csi)) if error.kind == ErrorKind::Refused && csi.is_static => {
                if csi.is_encrypted {
                    return Err(error.hint(csi::OWN_NAME_HINT));
                }
                // Short enough for CSI's limit of 128 bytes.
                let hash =
                    short_hash(&format!("{name} {} {image} {}", csi.cluster_id, csi.handle), 6);
                csi.handle = format!("tautline-{name:.64}-{hash}");
                self.claim_handle(backing).await
            }
            (claimed, _) => claimed,
        }
    }

    /// The name of one that uses this Secret under the other driver.
    pub async fn clashing_user(self, own: Driver, secret: &Reference) -> Result<Option<String>> {
        let clashes =
            |it: &Volume| it.backing.driver() != own && it.secret().as_ref() == Some(secret);
        // Nothing looks again after this write.
        let age = if let Age::Recent = self.age { Age::Within(RECENT) } else { self.age };
        let others = self.aged(age).find(&secret.key(&SECRETS).to_string(), clashes).await?;
        Ok(others.first().map(|other| other.name().into()))
    }
}

fn namesake_warning(
    (one, image): (&str, &Image),
    (other, theirs): (&str, &Image),
) -> Option<String> {
    (image.is_namesake_of(theirs) && image.shares_no_monitor_with(theirs)).then(|| {
        format!(
            "volumes '{one}' and '{other}' both name an image {image}, with no monitor in common. If those are two \
             Ceph clusters, keep their pods on different nodes: a node would take one image for the other"
        )
    })
}

pub fn shared_handle_warning(names: &[String], handle: &str) -> String {
    format!(
        "volumes '{}' have the same handle '{handle}', so A POD MAY READ AND WRITE THE WRONG IMAGE. \
         Stop their pods, and apply one of them with replace => true",
        names.join("' and '")
    )
}
