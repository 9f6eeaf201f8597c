//! What stands behind a PersistentVolume: an image, and the driver that mounts it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::ceph_csi::{self, Age, Login, SECRETS, confirmed};
use super::source::Source;
use super::spec::{Driver, Reference, Spec};
use super::{Context, monitor};
use crate::resource::{Change, Changes, Error, ErrorKind, Result};

/// A source under either driver. Under ceph-csi, the monitors are in a ConfigMap and the user is in
/// the Secret, so `source` has them only after [`Backing::complete`].
#[derive(Clone, Debug)]
pub struct Backing {
    pub source: Source,
    pub csi: Option<Csi>,
}

#[derive(Clone, Debug)]
pub struct Csi {
    pub driver: String,
    pub cluster_id: String,
    /// Whether the image is named by the volume. If not, the driver made it and keeps its own records.
    pub is_static: bool,
}

/// The `csi` field of a volume.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiField {
    driver: String,
    volume_handle: String,
    fs_type: Option<String>,
    read_only: bool,
    node_stage_secret_ref: Option<Reference>,
    volume_attributes: BTreeMap<String, String>,
}

impl Backing {
    pub fn recognise(rbd: Option<Source>, csi: Option<CsiField>) -> Option<Self> {
        let Some(mut field) = csi.filter(|field| ceph_csi::is_rbd_driver(&field.driver)) else {
            return rbd.map(|source| Self { source, csi: None });
        };
        let mut attribute = |name: &str| field.volume_attributes.remove(name);
        let is_static =
            attribute("staticVolume").is_some_and(|text| text.eq_ignore_ascii_case("true"));
        let (pool, cluster_id, image) =
            (attribute("pool"), attribute("clusterID"), attribute("imageName"));
        let source = Source {
            image: image.filter(|_| !is_static).unwrap_or(field.volume_handle),
            pool,
            secret_ref: field.node_stage_secret_ref,
            fs_type: field.fs_type,
            read_only: field.read_only,
            ..Source::default()
        };
        Some(Self {
            source,
            csi: Some(Csi {
                driver: field.driver,
                cluster_id: cluster_id.unwrap_or_default(),
                is_static,
            }),
        })
    }

    pub fn driver(&self) -> Driver {
        if self.csi.is_some() { Driver::Csi } else { Driver::InTree }
    }

    pub fn cluster_id(&self) -> Option<&str> {
        self.csi.as_ref().map(|csi| csi.cluster_id.as_str())
    }

    /// Looks up a ceph-csi volume's monitors, if the credentials may read them.
    pub async fn complete_monitors(&mut self, context: &Context<'_>) -> Result<()> {
        let Some(csi) = &self.csi else { return Ok(()) };
        let clusters =
            unless_denied(ceph_csi::clusters(context, Age::Any).await)?.unwrap_or_default();
        let cluster = clusters.iter().find(|cluster| cluster.id == csi.cluster_id);
        self.source.monitors =
            cluster.map(|cluster| cluster.monitors().to_vec()).unwrap_or_default();
        Ok(())
    }

    /// Looks up a ceph-csi volume's monitors and user, as far as the credentials may read them.
    pub async fn complete(&mut self, context: &Context<'_>) -> Result<()> {
        self.complete_monitors(context).await?;
        if let (Some(_), Some(secret)) = (&self.csi, &self.source.secret_ref)
            && let Some(Login::As(user)) =
                unless_denied(ceph_csi::login(context, secret, Age::Any).await)?
        {
            self.source.user = Some(user);
        }
        Ok(())
    }

    pub fn attributes(&self) -> Spec {
        let all = Spec { driver: Some(self.driver()), ..self.source.attributes() };
        let Some(csi) = &self.csi else { return all };
        Spec {
            monitors: all
                .monitors
                .clone()
                .filter(|monitors| !monitors.is_empty() && monitor::check(monitors).is_ok()),
            user: self.source.user.clone(),
            keyring: None,
            cluster_id: Some(csi.cluster_id.clone()).filter(|id| !id.is_empty()),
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
        let cluster_id = match (&spec.cluster_id, &spec.monitors) {
            (None, Some(monitors)) => {
                Some(confirmed(Age::Any, |age| cluster_with(context, csi, monitors, age)).await?)
            }
            (declared, _) => declared.clone(),
        };
        if let Some(id) = cluster_id.filter(|id| *id != csi.cluster_id) {
            changes.0.push(Change::new("cluster_id", &csi.cluster_id, id));
        }
        match (self.source.with(spec).secret_ref, &spec.user) {
            (Some(secret), Some(user)) => {
                confirmed(Age::Any, |age| check_login(context, &secret, Some(user), age))
                    .await
                    .map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The backing of a new volume, or of the one that replaces `old`. `claim` says where a Secret
    /// with no namespace is.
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
            None => automatic_driver(context)
                .await
                .map_err(|error| error.during("choosing a driver"))?,
        };
        let old_csi = old.and_then(|old| old.csi.as_ref());
        if source.monitors.is_empty()
            && (driver == Driver::InTree || (spec.cluster_id.is_none() && old_csi.is_none()))
        {
            return Err(Error::needed_to_create("monitors"));
        }
        let placed = |secret: &Reference| {
            secret.or_in(claim.and_then(|claim| claim.namespace.as_deref())).or_in(Some("default"))
        };
        if driver == Driver::InTree {
            if let Some(secret) = source.secret_ref.as_ref().map(placed) {
                warn_of_csi_secret(context, &secret).await?;
            }
            return Ok(Self { source, csi: None });
        }

        let secret = source.secret_ref.as_ref().ok_or_else(|| {
            Error::refused("ceph-csi can't use a keyring on the nodes, and no Secret is named")
                .hint("Set secret_ref to a Secret with userID and userKey")
        })?;
        let secret = placed(secret);
        // An in-tree volume names its user, and must not become another by moving.
        let user = spec.user.as_ref().or(source.user.as_ref().filter(|_| old_csi.is_none()));
        if !confirmed(Age::Recent, |age| check_login(context, &secret, user, age)).await? {
            let missing =
                format!("Secret {secret} doesn't exist, so the volume can't be mounted yet");
            match old {
                Some(_) => {
                    return Err(
                        Error::refused(missing).hint("Create it before replacing the volume")
                    );
                }
                None => context.warnings.add(missing),
            }
        }
        source.secret_ref = Some(secret);

        let id = match (&spec.cluster_id, &spec.monitors, old_csi) {
            (None, Some(monitors), Some(old)) => {
                Some(cluster_with(context, old, monitors, Age::Now).await?)
            }
            (declared, _, old) => declared.clone().or(old.map(|old| old.cluster_id.clone())),
        };
        let csi = match old_csi.filter(|old| id.as_ref() == Some(&old.cluster_id)) {
            Some(same) => same.clone(),
            None => {
                confirmed(Age::Recent, |age| locate(context, id.as_deref(), &source.monitors, age))
                    .await?
            }
        };
        Ok(Self { source, csi: Some(csi) })
    }

    /// A merge patch that puts this backing into a volume that had `old`, or none.
    pub fn patch(&self, old: Option<&Self>) -> Value {
        let Some(csi) = &self.csi else {
            return json!({ "spec": { "rbd": self.source, "csi": null } });
        };
        let shown = self.source.attributes();
        let mut field = json!({
            "driver": csi.driver,
            "fsType": shown.fs_type,
            "readOnly": self.source.read_only,
            "nodeStageSecretRef": self.source.secret_ref,
        });
        if csi.is_static {
            let attributes =
                json!({ "clusterID": csi.cluster_id, "pool": shown.pool, "staticVolume": "true" });
            json_patch::merge(
                &mut field,
                &json!({ "volumeHandle": self.source.image, "volumeAttributes": attributes }),
            );
        }
        if old.is_none_or(|old| old.csi.is_none()) {
            json_patch::merge(
                &mut field,
                &json!({ "volumeAttributes": { "imageFeatures": "layering" } }),
            );
        }
        json!({ "spec": { "rbd": null, "csi": field } })
    }
}

pub fn unless_denied<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::Denied => Ok(None),
        result => result.map(Some),
    }
}

async fn automatic_driver(context: &Context<'_>) -> Result<Driver> {
    let csi = ceph_csi::lacks_in_tree(context).await?
        && (ceph_csi::is_unfinished(context)
            || !ceph_csi::drivers(context, Age::Recent).await?.is_empty());
    Ok(if csi { Driver::Csi } else { Driver::InTree })
}

/// The in-tree driver takes whichever entry of a Secret it meets last for the key.
async fn warn_of_csi_secret(context: &Context<'_>, secret: &Reference) -> Result<()> {
    if !ceph_csi::lacks_in_tree(context).await?
        && let Some(found) = unless_denied(
            context.client.get(&SECRETS, secret.namespace.as_deref(), &secret.name).await,
        )?
        .flatten()
        && found.parse::<Value>()?["data"].as_object().is_some_and(|entries| entries.len() > 1)
    {
        context.warnings.add(format!("Secret {secret} has several entries, but the in-tree driver needs it to hold only the key"));
    }
    Ok(())
}

async fn locate(
    context: &Context<'_>,
    id: Option<&str>,
    monitors: &[String],
    age: Age,
) -> Result<Csi> {
    if ceph_csi::is_unfinished(context) {
        context.warnings.add(
            "a volume's Ceph cluster can be looked up only once ceph-csi's settings are written",
        );
        return Ok(Csi {
            driver: ceph_csi::DRIVER.into(),
            cluster_id: id.unwrap_or("unknown").into(),
            is_static: true,
        });
    }
    let drivers = ceph_csi::drivers(context, age).await?;
    // With an ID and one driver there is nothing to look up, and no right to read ConfigMaps is needed.
    let clusters = if id.is_some() && drivers.len() <= 1 {
        Default::default()
    } else {
        ceph_csi::clusters(context, age).await?
    };
    let (driver, cluster_id) = ceph_csi::choose(&drivers, &clusters, id, monitors)?;
    Ok(Csi { driver, cluster_id, is_static: true })
}

/// The ID of the cluster with these monitors: the volume's own, for as long as it shares one.
async fn cluster_with(
    context: &Context<'_>,
    csi: &Csi,
    monitors: &[String],
    age: Age,
) -> Result<String> {
    let clusters = ceph_csi::clusters(context, age).await?;
    if ceph_csi::is_unfinished(context)
        || clusters.iter().any(|cluster| {
            cluster.id == csi.cluster_id && monitor::overlap(cluster.monitors(), monitors)
        })
    {
        return Ok(csi.cluster_id.clone());
    }
    Ok(ceph_csi::choose(std::slice::from_ref(&csi.driver), &clusters, None, monitors)?.1)
}

/// Refuses a Secret that can't sign in, or would as someone else. `false` means that it doesn't exist.
async fn check_login(
    context: &Context<'_>,
    secret: &Reference,
    user: Option<&String>,
    age: Age,
) -> Result<bool> {
    if context.would_have_written(&SECRETS.key(secret.namespace.as_deref(), &secret.name)) {
        context.warnings.add(format!(
            "whom Secret {secret} signs in as can be checked only once it is written"
        ));
        return Ok(true);
    }
    match ceph_csi::login(context, secret, age).await {
        Ok(Login::NoSecret) => Ok(false),
        Ok(Login::NoKey) => {
            Err(Error::refused(format!("Secret {secret} has no credentials that ceph-csi can use"))
                .hint("Give it userID and userKey"))
        }
        Ok(Login::As(actual)) => {
            match user.filter(|user| **user != actual) {
                None => Ok(true),
                Some(user) => {
                    // Any other name is one of the Secret's values, which are never shown.
                    let other = if actual == "admin" { "admin" } else { "another user" };
                    Err(Error::refused(format!("ceph-csi would sign in with Secret {secret} as {other}, not as '{user}'"))
                    .hint("Point secret_ref at a Secret with that userID and its userKey, and no `key`"))
                }
            }
        }
        Err(error) if error.kind == ErrorKind::Denied && user.is_none() => Ok(true),
        Err(error) => Err(error.during("checking whom the Secret signs in as")),
    }
}
