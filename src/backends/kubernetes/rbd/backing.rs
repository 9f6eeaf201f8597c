//! What stands behind a PersistentVolume: an image, and the driver that mounts it.

use serde_json::{Value, json};

use super::credentials::{self, Login};
use super::csi::{Csi, CsiField};
use super::csi_config::{self, Choice, Entry, Inquiry, Installation};
use super::source::Source;
use super::spec::{Driver, Reference, Spec};
use crate::backends::kubernetes::api::{Context, KUBERNETES};
use crate::model::{Change, Changes, Error, Key, Result, did_you_mean, enumerate, unless_denied};
use crate::support::cache::{Age, confirmed};
use crate::support::rbd::{Image, monitor};

/// A source under either driver. Under ceph-csi, the monitors are in a ConfigMap and the user is in
/// the Secret, so `source` has them only after [`Backing::complete`].
#[derive(Clone, Debug)]
pub struct Backing {
    pub source: Source,
    pub csi: Option<Csi>,
}

impl Backing {
    pub fn recognise(rbd: Option<Source>, csi: Option<CsiField>) -> Option<Self> {
        match csi.and_then(CsiField::read) {
            Some((source, csi)) => Some(Self { source, csi: Some(csi) }),
            None => rbd.map(|source| Self { source, csi: None }),
        }
    }

    pub fn driver(&self) -> Driver {
        if self.csi.is_some() { Driver::Csi } else { Driver::InTree }
    }

    pub fn image(&self) -> Image {
        let Some(csi) = &self.csi else { return self.source.image() };
        let (pool, namespace) = (self.source.pool.clone(), csi.rados_namespace.clone());
        Image { pool, namespace, ..self.source.image() }
    }

    /// What a node knows a ceph-csi volume by.
    pub fn handle(&self) -> Option<Key> {
        let csi = self.csi.as_ref()?;
        Some(Key::new(KUBERNETES, "volume handle", &csi.handle).within(Some(&csi.driver)))
    }

    /// Looks up where a ceph-csi volume's image is, if the credentials may read that.
    pub async fn complete_image(&mut self, context: &Context<'_>) -> Result<()> {
        if let Some(csi) = &mut self.csi
            && let Some(entry) = csi_config::entry_of(context, &csi.driver, &csi.cluster_id).await?
        {
            self.source.monitors = entry.monitors;
            csi.rados_namespace = Some(entry.rados_namespace);
        }
        Ok(())
    }

    /// As [`complete_image`](Self::complete_image), and the user too.
    pub async fn complete(&mut self, context: &Context<'_>) -> Result<()> {
        self.complete_image(context).await?;
        if let (Some(_), Some(secret)) = (&self.csi, &self.source.secret_ref)
            && let Some(Login::As(user)) =
                unless_denied(credentials::login(context, secret, Age::Any).await)?
        {
            self.source.user = Some(user);
        }
        Ok(())
    }

    pub fn attributes(&self) -> Spec {
        let all = Spec { driver: Some(self.driver()), ..self.source.attributes() };
        let Some(csi) = &self.csi else { return all };
        let Spec { mounter, map_options, image_features, .. } = csi.mapping.attributes();
        Spec {
            monitors: (all.monitors.clone())
                .filter(|monitors| !monitors.is_empty() && monitor::check(monitors).is_ok()),
            user: self.source.user.clone(),
            keyring: None,
            cluster_id: Some(csi.cluster_id.clone()).filter(|id| !id.is_empty()),
            csi_driver: Some(csi.driver.clone()),
            mounter,
            map_options,
            image_features,
            ..all
        }
    }

    /// Lists what differs from the declaration.
    pub async fn compare(
        &self,
        context: &Context<'_>,
        spec: &Spec,
        changes: &mut Changes,
    ) -> Result<()> {
        let moving = changes.compare("driver", Some(&self.driver()), spec.chosen_driver().as_ref());
        let Some(csi) = self.csi.as_ref().filter(|_| !moving) else {
            self.source.compare(spec, changes);
            return Ok(());
        };
        self.source
            .compare(&Spec { monitors: None, user: None, keyring: None, ..spec.clone() }, changes);
        csi.mapping.compare(spec, changes);
        let rehomed = changes.compare("csi_driver", Some(&csi.driver), spec.csi_driver.as_ref());
        let cluster_id = match (&spec.cluster_id, &spec.monitors) {
            (None, Some(monitors)) if !rehomed => {
                Some(confirmed(Age::Any, |age| id_for(context, csi, monitors, age)).await?)
            }
            (declared, _) => declared.clone(),
        };
        changes.compare("cluster_id", Some(&csi.cluster_id), cluster_id.as_ref());
        if let (Some(secret), Some(user), None) =
            (self.source.with(spec).secret_ref, &spec.user, &spec.key)
        {
            confirmed(Age::Any, |age| credentials::check_login(context, &secret, Some(user), age))
                .await?;
        }
        Ok(())
    }

    /// Warns of what a declaration says that this backing doesn't act on.
    pub fn warn_of_unused(&self, context: &Context<'_>, name: &str, spec: &Spec) {
        let (unused, driver) = match &self.csi {
            Some(_) => (spec.keyring.as_ref().map(|_| "keyring"), "ceph-csi"),
            None => (spec.first_for_csi(), "the in-tree driver"),
        };
        if let Some(attribute) = unused {
            context.warnings.add(format!("{attribute} has no effect under {driver}"));
        }
        if let (Some(Csi { cluster_id, .. }), Some(declared)) = (&self.csi, &spec.monitors) {
            let unlisted = csi_config::unlisted(declared, &self.source.monitors);
            let clause =
                enumerate("ceph-csi won't use the monitor", unlisted.iter().map(String::as_str));
            if let Some(clause) = clause {
                context.warnings.add(format!(
                    "{clause}, as its ConfigMap has only {} for cluster '{cluster_id}'. Bring that up to date",
                    self.source.monitors.join(" ")
                ));
            }
        }
        if let Some(Csi { rados_namespace: Some(namespace), cluster_id, .. }) = &self.csi
            && !namespace.is_empty()
            && spec.monitors.is_some()
            && spec.cluster_id.is_none()
        {
            context.warnings.add(format!(
                "volume '{name}' mounts {}, in a RADOS namespace that its monitors don't name. \
                 If that is the right image, declare cluster_id => '{cluster_id}'",
                self.image()
            ));
        }
    }

    /// The backing of a new volume, or of the one that replaces `old`. `claim` says where a Secret
    /// with no namespace is. A new ceph-csi volume has its image's name for a handle.
    pub async fn declared(
        context: &Context<'_>,
        spec: &Spec,
        old: Option<&Self>,
        claim: Option<&Reference>,
    ) -> Result<Self> {
        let mut source = old.map(|old| old.source.clone()).unwrap_or_default().with(spec);
        if source.image.is_empty() {
            return Err(Error::needed_to_create("image"));
        }
        let driver = match spec.chosen_driver().or(old.map(Self::driver)) {
            Some(driver) => driver,
            None => automatic_driver(context, spec)
                .await
                .map_err(|error| error.during("choosing a driver"))?,
        };
        let old_csi = old.and_then(|old| old.csi.as_ref());
        let has_cluster = spec.cluster_id.is_some() || old_csi.is_some();
        if source.monitors.is_empty() && (driver == Driver::InTree || !has_cluster) {
            return Err(Error::needed_to_create("monitors"));
        }
        let secret = source.secret_ref.as_ref().map(|secret| secret.beside(claim));
        if driver == Driver::InTree {
            if let Some(secret) = secret.filter(|_| spec.key.is_none()) {
                credentials::warn_of_several_entries(context, &secret).await?;
            }
            return Ok(Self { source, csi: None });
        }

        let secret = secret.ok_or_else(|| {
            Error::refused("ceph-csi can't use a keyring on the nodes, and no Secret is named")
                .hint("Set secret_ref to a Secret with userID and userKey")
        })?;
        // An in-tree volume names its user, and must not become another by moving.
        let user = spec.user.as_ref().or(source.user.as_ref().filter(|_| old_csi.is_none()));
        let check = |age| credentials::check_login(context, &secret, user, age);
        if spec.key.is_none() && !confirmed(Age::Recent, check).await? {
            let missing =
                format!("Secret {secret} doesn't exist, so the volume can't be mounted yet");
            if old.is_some() {
                return Err(Error::refused(missing).hint("Create it before replacing the volume"));
            }
            context.warnings.add(missing);
        }
        source.secret_ref = Some(secret);
        if old_csi.is_none_or(|old| old.is_static) {
            source.pool = Some(source.pool().into());
        }
        let csi = declared_csi(context, spec, old, &mut source).await?;
        Ok(Self { source, csi: Some(csi) })
    }

    /// Adds the changes of `csi_driver` and `cluster_id` that a replacement by `new` makes, where those
    /// were looked up and not declared.
    pub fn looked_up_changes(&self, new: &Self, changes: &mut Changes) {
        let (old, new) = (self.attributes(), new.attributes());
        for (name, from, to) in [
            ("csi_driver", old.csi_driver, new.csi_driver),
            ("cluster_id", old.cluster_id, new.cluster_id),
        ] {
            if from != to && changes.first_of(&[name]).is_none() {
                changes.0.push(Change::new(name, from, to));
            }
        }
    }

    /// Checks that a move between the in-tree driver and ceph-csi keeps the same image. It is refused if it
    /// surely doesn't, and the doubt is returned if that can't be told.
    pub fn check_move(&self, new: &Self) -> Result<Option<String>> {
        let Some(csi) = self.csi.as_ref().xor(new.csi.as_ref()) else { return Ok(None) };
        let (from, to, id) = (self.image(), new.image(), &csi.cluster_id);
        let [old, new] = [&from, &to].map(|image| image.monitors.join(" "));
        Ok(match csi.rados_namespace.as_deref() {
            Some("") => from.shares_no_monitor_with(&to).then(|| {
                format!("cluster '{id}' may be another Ceph cluster, as the monitors {old} and {new} have none in common")
            }),
            Some(namespace) => {
                return Err(Error::refused(format!(
                    "pods would get the image {to} in place of {from}: cluster '{id}' has the RADOS namespace \
                     {namespace}, and an in-tree image is in the default one"
                ))
                .hint("A volume can move only to or from an entry without rbd.radosNamespace"));
            }
            None => Some(format!("no ConfigMap of ceph-csi that can be read says where cluster '{id}' is")),
        })
    }

    /// A merge patch that puts this backing into a volume.
    pub fn patch(&self) -> Value {
        match &self.csi {
            None => json!({ "spec": { "rbd": self.source, "csi": null } }),
            Some(csi) => json!({ "spec": { "rbd": null, "csi": csi.patch(&self.source) } }),
        }
    }
}

async fn automatic_driver(context: &Context<'_>, spec: &Spec) -> Result<Driver> {
    let csi = spec.first_of(&["csi_driver", "mounter", "map_options", "image_features"]).is_some()
        || (csi_config::lacks_in_tree(context).await?
            && csi_config::drivers(context, Age::Recent).await?.iter().any(|it| it.is_rbd));
    Ok(if csi { Driver::Csi } else { Driver::InTree })
}

/// Finds the driver and cluster of a ceph-csi volume, and gives `source` that cluster's monitors.
async fn declared_csi(
    context: &Context<'_>,
    spec: &Spec,
    old: Option<&Backing>,
    source: &mut Source,
) -> Result<Csi> {
    let old_csi = old.and_then(|old| old.csi.as_ref());
    let staying = old_csi.filter(|old| spec.csi_driver.as_ref().is_none_or(|it| *it == old.driver));
    let id = match (&spec.cluster_id, &spec.monitors, staying) {
        (None, Some(named), Some(old)) => Some(id_for(context, old, named, Age::Now).await?),
        (None, Some(_), None) => None,
        (declared, ..) => declared.clone().or(old_csi.map(|old| old.cluster_id.clone())),
    };
    let mapping = old_csi.map(|old| old.mapping.clone()).unwrap_or_default().with(spec);
    mapping.check()?;
    let kept = old.zip(staying).filter(|(_, csi)| id.as_ref() == Some(&csi.cluster_id));
    if let Some((old, csi)) = kept {
        if !old.source.monitors.is_empty() {
            source.monitors.clone_from(&old.source.monitors);
        }
        let is_same_image = (&old.source.image, &old.source.pool) == (&source.image, &source.pool);
        let keeps_handle = is_same_image && !(csi.is_encrypted && csi.is_static);
        let handle = if keeps_handle { &csi.handle } else { &source.image }.clone();
        return Ok(Csi { handle, mapping, ..csi.clone() });
    }

    let (driver, cluster_id) = (spec.csi_driver.as_deref(), id.as_deref());
    let query = Inquiry { driver, cluster_id, monitors: &source.monitors };
    let Choice { driver, cluster_id, entry } =
        confirmed(Age::Recent, |age| locate(context, query, old.is_some(), age)).await?;
    let rados_namespace = entry.map(|entry| {
        source.monitors = entry.monitors;
        entry.rados_namespace
    });
    let handle = source.image.clone();
    // The volume keeps the attribute that says so.
    let is_encrypted = old_csi.is_some_and(|old| old.is_encrypted);
    Ok(Csi { driver, cluster_id, handle, is_static: true, is_encrypted, rados_namespace, mapping })
}

/// Chooses the driver and the cluster ID. An ID that no ConfigMap lists yet is only a warning for a new
/// volume, but an error for a replacement, which has to mount at once.
async fn locate(
    context: &Context<'_>,
    query: Inquiry<'_>,
    is_replacement: bool,
    age: Age,
) -> Result<Choice> {
    let drivers = csi_config::drivers(context, age).await?;
    let entries = match (csi_config::entries(context, age).await, query.cluster_id) {
        // With an ID, no right to read ConfigMaps is needed.
        (entries, Some(_)) => unless_denied(entries)?.unwrap_or_default(),
        (entries, None) => entries?,
    };
    let installation = Installation::new(&drivers, &entries, query.driver);
    let choice = installation.choose(query)?;
    let known = installation.ids_of(&choice.driver);
    if choice.entry.is_none() && !known.is_empty() {
        let (Choice { driver, cluster_id, .. }, ids) = (&choice, known.join(", "));
        let problem = format!("the driver {driver} has no cluster '{cluster_id}', only {ids}");
        if is_replacement {
            let hint = did_you_mean(&choice.cluster_id, known);
            return Err(Error::refused(problem).hint(hint.unwrap_or("Correct cluster_id".into())));
        }
        context.warnings.add(problem);
    }
    Ok(choice)
}

/// The ID of the cluster with these monitors. The volume keeps its own ID if that cluster has any of them.
async fn id_for(context: &Context<'_>, csi: &Csi, monitors: &[String], age: Age) -> Result<String> {
    let entries = csi_config::entries(context, age).await?;
    let is_own = |it: &Entry| it.id == csi.cluster_id && monitor::overlap(&it.monitors, monitors);
    if entries.iter().any(is_own) {
        return Ok(csi.cluster_id.clone());
    }
    let (drivers, driver) = (csi_config::drivers(context, age).await?, Some(csi.driver.as_str()));
    let query = Inquiry { driver, cluster_id: None, monitors };
    Ok(Installation::new(&drivers, &entries, driver).choose(query)?.cluster_id)
}
