//! How a declared object relates to others.

use super::wanted::Wanted;
use crate::backends::kubernetes::api::{
    ANY_NAMESPACE, BuiltIn, CLAIMS, CONFIG_MAPS, KindName, NAMESPACES, VOLUMES,
};
use crate::backends::kubernetes::cluster::references::References;
use crate::backends::kubernetes::rbd::embedded;
use crate::model::{Relations, Tier};

const INTERCEPTORS: [&str; 4] = [
    "APIService.apiregistration.k8s.io",
    "MutatingWebhookConfiguration.admissionregistration.k8s.io",
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
    "ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io",
];

pub fn relations(wanted: &Wanted) -> Relations {
    let Wanted { identity, fields, .. } = wanted;
    let mut relations = Relations::of(identity.key());
    let namespace = identity.namespace.as_deref();
    relations.within.extend(namespace.map(|name| NAMESPACES.key(None, name)));
    if identity.kind.known().is_none() {
        relations.within.push(identity.kind.definition_key());
        // If the kind turns out to be cluster-wide, purge knows the object by this key.
        relations.aliases.extend(namespace.map(|_| identity.kind.key(None, &identity.name)));
    }

    relations.tier = match INTERCEPTORS.contains(&identity.kind.to_string().as_str()) {
        true => Tier::Intercepting,
        false if identity.kind.is_custom() => Tier::Operated,
        false => Tier::Ordinary,
    };
    let (kind, spec) = (identity.kind.built_in(), &fields["spec"]);
    match kind {
        BuiltIn::ConfigMap => {
            relations.aliases.push(CONFIG_MAPS.key(Some(ANY_NAMESPACE), &identity.name))
        }
        BuiltIn::CustomResourceDefinition => {
            let names = spec["group"].as_str().zip(spec["names"]["kind"].as_str());
            if let Some((group, kind)) = names {
                let defined =
                    KindName { group: group.into(), kind: kind.into(), api_version: None };
                relations.aliases.push(defined.definition_key());
            }
        }
        BuiltIn::PersistentVolume => {
            let claim = |key: &str| spec["claimRef"][key].as_str();
            let reserved = claim("name").map(|name| CLAIMS.identity(claim("namespace"), name));
            relations.precedes.extend(reserved);
            relations.leases = embedded::lease_keys(spec);
        }
        _ => {}
    }
    let References { needed: mut uses, optional: mut follows, .. } =
        References::of(kind, namespace, fields);
    uses.extend(wanted.volume.iter().map(|name| VOLUMES.identity(None, name)));
    if kind != BuiltIn::CustomResourceDefinition {
        follows.extend(embedded::needs(spec));
    }
    Relations { uses, follows, runs_once: wanted.runs_once(), ..relations }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::backends::kubernetes::api::Kind;
    use crate::model::Key;

    #[test]
    fn finds_what_a_pod_template_names() {
        let pod = json!({
            "serviceAccountName": "runner",
            "imagePullSecrets": [{"name": "registry"}],
            "containers": [{
                "env": [{"valueFrom": {"secretKeyRef": {"name": "password"}}}],
                "envFrom": [{"configMapRef": {"name": "settings"}}],
            }],
            "volumes": [
                {"persistentVolumeClaim": {"claimName": "data"}},
                {"secret": {"secretName": "tls"}},
                {"projected": {"sources": [{"configMap": {"name": "ca"}}]}},
                {"rbd": {"image": "db", "secretRef": {"name": "ceph"}}},
            ],
        });
        let attributes = json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": pod}}}}});
        let attributes = attributes.as_object().unwrap().clone();
        let found = relations(&Wanted::resolve(Kind::named("CronJob"), "a/b", attributes).unwrap());
        let shown = |keys: &[Key]| keys.iter().map(Key::to_string).collect::<Vec<_>>().join(", ");
        assert_eq!(found.identity.to_string(), "CronJob.batch a/b");
        assert_eq!(shown(&found.within), "Namespace a");
        assert_eq!(
            shown(&found.uses),
            "ServiceAccount a/runner, Secret a/registry, Secret a/password, ConfigMap a/settings, \
             PersistentVolumeClaim a/data, Secret a/tls, ConfigMap a/ca, Secret a/ceph"
        );
        assert_eq!(shown(&found.follows), "RBD image name rbd/db, pool rbd, Ceph user admin");
    }
}
