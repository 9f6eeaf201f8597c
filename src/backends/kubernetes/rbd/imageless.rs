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
use crate::backends::kubernetes::cluster::view::{self, Index};
use crate::model::{Key, Result, Usage, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::{Image, Mount, MountKey, Profile};

/// The term that every object with a login has.
const ANY: &str = "any";

static LOGINS: Index = Index {
    name: "Ceph logins",
    terms: |object| {
        let all = Login::all_in(&object.value().unwrap_or_default());
        let secrets = all.iter().flat_map(|it| &it.secret).map(|it| it.key(&SECRETS).to_string());
        secrets.chain(all.first().map(|_| ANY.into())).unique().collect()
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

/// Credentials that were made for RBD volumes alone may not list StorageClasses, so a denial only warns.
async fn find(context: &Context<'_>, term: &str, age: Age) -> Result<Vec<(Object, Login)>> {
    let mut found = Vec::new();
    for collection in [&STORAGE_CLASSES, &VOLUMES] {
        let Some(table) = unless_denied(view::list(context, collection.all(), age).await)? else {
            context.warnings.add("a StorageClass or a CephFS volume may need the Ceph user too, and they can't be listed");
            continue;
        };
        for object in table.find(&LOGINS, term) {
            found
                .extend(Login::all_in(&object.value()?).into_iter().map(|it| (object.clone(), it)));
        }
    }
    Ok(found)
}

/// Those that sign in as a Ceph user.
pub async fn of_user(context: &Context<'_>, user: &str, age: Age) -> Result<Vec<Usage>> {
    let mut usages = Vec::new();
    for (holder, mut login) in find(context, ANY, age).await? {
        if let (None, Some(secret)) = (&login.user, &login.secret) {
            let Some(secret) = unless_denied(credentials::read(context, secret, age).await)? else {
                context.warnings.add(format!(
                    "{} may need the Ceph user too, and its Secret can't be read",
                    holder.identity()
                ));
                continue;
            };
            login.user = secret.as_ref().map(credentials::user_of).transpose()?.flatten();
        }
        if login.user.as_deref() == Some(user) {
            let key = match &login.secret {
                Some(secret) => credentials::final_key(context, secret).await?,
                None => MountKey::Unknown,
            };
            let name = format!("'{}'{}", holder.name(), remark(&holder));
            let mount = login.mount(context, &holder, key).await?;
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
    for (holder, login) in find(context, &identity.to_string(), age).await? {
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
