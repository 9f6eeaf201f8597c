//! What signs in to Ceph without naming an image: StorageClasses and CephFS volumes. They rely on a user and its key as
//! RBD volumes do.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use super::source::DEFAULT_USER;
use super::spec::Reference;
use super::{credentials, csi_config};
use crate::backends::kubernetes::api::{
    Context, DEFAULT_NAMESPACE, Object, SECRETS, STORAGE_CLASSES, VOLUMES, tree,
};
use crate::backends::kubernetes::cluster::view::{self, Index, Table};
use crate::model::{Key, Result, Usage, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::{Image, Mount, MountKey, Profile};

/// How the term starts of a login that names its user, and of one whose Secret does.
const AS_USER: &str = "user named ";
const AS_IN_SECRET: &str = "user in ";

static LOGINS: Index = Index {
    name: "Ceph logins",
    terms: |object| {
        let all = Login::all_in(&object.value().unwrap_or_default());
        let secrets = all.iter().flat_map(|it| &it.secret).map(|it| it.key(&SECRETS).to_string());
        secrets.chain(all.iter().filter_map(Login::user_term)).unique().collect()
    },
};

#[derive(Default)]
struct Login {
    /// Under ceph-csi, only the Secret tells.
    user: Option<String>,
    secret: Option<Reference>,
    monitors: Vec<String>,
    /// ceph-csi's driver, and what it knows the cluster by.
    csi: Option<(String, String)>,
    /// The only pool that it works in.
    pool: Option<String>,
}

impl Login {
    fn all_in(object: &Value) -> Vec<Self> {
        let (parameters, spec) = (&object["parameters"], &object["spec"]);
        let pool = text(&parameters["pool"])
            .filter(|_| parameters["dataPool"].is_null() && parameters["fsName"].is_null());
        let of_csi = |driver: &str, attributes: &Value, secret| Self {
            secret: Some(secret),
            csi: Some((driver.into(), tree::text(&attributes["clusterID"]))),
            pool: pool.clone(),
            ..Self::default()
        };
        match (object["provisioner"].as_str(), spec["csi"]["driver"].as_str()) {
            (Some(driver), _) if driver.ends_with(".csi.ceph.com") => tree::entries(parameters)
                .filter(|(key, _)| key.ends_with("-secret-name"))
                .filter_map(|(key, name)| reference(name, &parameters[format!("{key}space")]))
                .unique_by(Reference::to_string)
                .map(|secret| of_csi(driver, parameters, secret))
                .collect(),
            (Some("kubernetes.io/rbd" | "ceph.com/rbd"), _) => vec![Self {
                user: text(&parameters["adminId"]).or(Some(DEFAULT_USER.into())),
                secret: reference(
                    &parameters["adminSecretName"],
                    &parameters["adminSecretNamespace"],
                ),
                monitors: Vec::from_iter(text(&parameters["monitors"])),
                pool,
                csi: None,
            }],
            (_, Some(driver)) if driver.ends_with("cephfs.csi.ceph.com") => {
                let (csi, secret) = (&spec["csi"], &spec["csi"]["nodeStageSecretRef"]);
                let secret = reference(&secret["name"], &secret["namespace"]);
                Vec::from_iter(secret.map(|it| of_csi(driver, &csi["volumeAttributes"], it)))
            }
            _ => Vec::from_iter(spec.get("cephfs").map(|source| {
                let secret = &source["secretRef"];
                let namespace = secret.get("namespace").unwrap_or(&spec["claimRef"]["namespace"]);
                Self {
                    user: text(&source["user"]).or(Some(DEFAULT_USER.into())),
                    secret: reference(&secret["name"], namespace),
                    monitors: tree::items(&source["monitors"]).iter().map(tree::text).collect(),
                    ..Self::default()
                }
            })),
        }
    }

    fn user_term(&self) -> Option<String> {
        let named = self.user.as_ref().map(|user| format!("{AS_USER}{user}"));
        named.or_else(|| self.secret.as_ref().map(|secret| format!("{AS_IN_SECRET}{secret}")))
    }

    async fn mount(self, context: &Context<'_>, holder: &Object, key: MountKey) -> Result<Mount> {
        let Self { user, mut monitors, csi, pool, .. } = self;
        if let Some((driver, id)) = &csi {
            monitors.extend(
                csi_config::entry_of(context, driver, id)
                    .await?
                    .into_iter()
                    .flat_map(|it| it.monitors),
            );
        }
        Ok(Mount {
            profile: Profile {
                name: format!("{}{}", holder.name(), remark(holder)),
                ..Profile::default()
            },
            image: Image { monitors, pool, namespace: Some(String::new()), name: String::new() },
            cluster_id: csi.map(|(_, id)| id),
            is_writable: true,
            user,
            key,
            capacity: None,
            has_been_bound: false,
        })
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

/// A template names another Secret for each claim, which only that claim's volume shows.
fn reference(name: &Value, namespace: &Value) -> Option<Reference> {
    let (name, namespace) = (text(name)?, namespace.as_str().unwrap_or(DEFAULT_NAMESPACE));
    let is_template = name.contains("${") || namespace.contains("${");
    (!is_template).then(|| Reference { namespace: Some(namespace.into()), name })
}

fn remark(holder: &Object) -> &'static str {
    if holder.is(&STORAGE_CLASSES) { " (a StorageClass)" } else { "" }
}

/// Credentials that were made for RBD volumes alone may not list StorageClasses, so a denial is only a warning.
async fn tables(context: &Context<'_>, age: Age) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for collection in [&STORAGE_CLASSES, &VOLUMES] {
        match unless_denied(view::list(context, collection.all(), age).await)? {
            Some(table) => tables.push(table),
            None => context.warnings.add("a StorageClass or a CephFS volume may need the Ceph user too, and they can't be listed"),
        }
    }
    Ok(tables)
}

fn find(tables: &[Table], term: &str) -> Result<Vec<(Object, Login)>> {
    let mut found = Vec::new();
    for object in tables.iter().flat_map(|table| table.find(&LOGINS, term)) {
        found.extend(Login::all_in(&object.value()?).into_iter().map(|it| (object.clone(), it)));
    }
    Ok(found)
}

/// Those that sign in as a Ceph user.
pub async fn of_user(context: &Context<'_>, user: &str, age: Age) -> Result<Vec<Usage>> {
    let (tables, mut terms) = (tables(context, age).await?, vec![format!("{AS_USER}{user}")]);
    let by_secret = tables.iter().flat_map(|it| it.terms(&LOGINS, AS_IN_SECRET)).unique();
    for term in Vec::from_iter(by_secret) {
        let Some((namespace, name)) =
            term.strip_prefix(AS_IN_SECRET).and_then(|it| it.split_once('/'))
        else {
            continue;
        };
        let secret = Reference { namespace: Some(namespace.into()), name: name.into() };
        match unless_denied(credentials::read(context, &secret, age).await)? {
            Some(Some(it)) if credentials::user_of(&it)?.as_deref() == Some(user) => terms.push(term),
            Some(_) => {}
            None => context.warnings.add(format!(
                "a StorageClass or a CephFS volume may need the Ceph user too, and its Secret {secret} can't be read"
            )),
        }
    }
    let mut usages = Vec::new();
    for term in &terms {
        for (holder, login) in find(&tables, term)? {
            if login.user_term().as_ref() != Some(term) {
                continue;
            }
            let key = match &login.secret {
                Some(secret) => credentials::final_key(context, secret).await?,
                None => MountKey::Unknown,
            };
            let name = format!("'{}'{}", holder.name(), remark(&holder));
            let mount =
                Login { user: Some(user.into()), ..login }.mount(context, &holder, key).await?;
            usages.push(Usage::new(vec![holder.identity()], name, Arc::new(mount)));
        }
    }
    Ok(usages)
}

/// Those that sign in with a Secret, each with its identity.
pub async fn of_secret(
    context: &Context<'_>,
    secret: &Object,
    key: &MountKey,
    age: Age,
) -> Result<Vec<(Key, Mount)>> {
    let (identity, mut mounts) = (secret.identity(), Vec::new());
    for (holder, login) in find(&tables(context, age).await?, &identity.to_string())? {
        if login.secret.as_ref().is_some_and(|it| it.key(&SECRETS) == identity) {
            let login = Login { user: login.user.or(credentials::user_of(secret)?), ..login };
            mounts.push((holder.identity(), login.mount(context, &holder, key.clone()).await?));
        }
    }
    Ok(mounts)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn classes_and_cephfs_volumes_name_their_users_and_secrets() {
        let class = |provisioner, parameters| json!({ "provisioner": provisioner, "parameters": parameters });
        let csi = |namespace| {
            json!({
                "csi.storage.k8s.io/provisioner-secret-name": "a", "csi.storage.k8s.io/provisioner-secret-namespace": "ns",
                "csi.storage.k8s.io/node-stage-secret-name": "a", "csi.storage.k8s.io/node-stage-secret-namespace": namespace,
            })
        };
        let volume = |driver| json!({ "spec": { "csi": { "driver": driver, "nodeStageSecretRef": { "name": "a", "namespace": "ns" } } } });
        let in_tree = json!({ "cephfs": { "secretRef": { "name": "a" } }, "claimRef": { "namespace": "shop" } });
        for (object, expected) in [
            (class("rook-ceph.rbd.csi.ceph.com", csi("ns")), "ns/a"),
            (class("cephfs.csi.ceph.com", csi("other")), "ns/a, other/a"),
            (class("rbd.csi.ceph.com", csi("${pvc.namespace}")), "ns/a"),
            (class("ebs.csi.aws.com", csi("ns")), ""),
            (
                class("kubernetes.io/rbd", json!({ "adminId": "kube", "adminSecretName": "a" })),
                "kube default/a",
            ),
            (volume("cephfs.csi.ceph.com"), "ns/a"),
            (volume("rbd.csi.ceph.com"), ""),
            (json!({ "spec": in_tree }), "admin shop/a"),
            (json!({ "spec": { "cephfs": { "user": "files" } } }), "files"),
        ] {
            let shown =
                |it: Login| it.user.into_iter().chain(it.secret.map(|it| it.to_string())).join(" ");
            assert_eq!(
                Login::all_in(&object).into_iter().map(shown).sorted().join(", "),
                expected,
                "{object}"
            );
        }
    }
}
