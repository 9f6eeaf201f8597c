//! The other objects that an object names, and so needs first.

use serde_json::Value;

use super::identity::Identity;
use super::wanted::Wanted;
use crate::backends::kubernetes::api::kinds::{BuiltIn, DEFAULT_NAMESPACE, KindName};
use crate::backends::kubernetes::api::object::ANY_NAMESPACE;
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::rbd::embedded;
use crate::model::{Key, Relations, short_hash};

const INTERCEPTORS: [&str; 4] = [
    "APIService.apiregistration.k8s.io",
    "MutatingWebhookConfiguration.admissionregistration.k8s.io",
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
    "ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io",
];

pub fn relations(Wanted { identity, fields, .. }: &Wanted) -> Relations {
    let mut relations = Relations::of(identity.key());
    let namespace = identity.namespace.as_deref();
    relations.within.extend(namespace.map(|name| key("Namespace", None, name)));
    if identity.kind.known().is_none() {
        relations.within.push(identity.kind.definition_key());
        // If the kind turns out to be cluster-wide, purge knows the object by this key.
        relations
            .aliases
            .extend(namespace.map(|_| Identity { namespace: None, ..identity.clone() }.key()));
    }

    relations.intercepts = INTERCEPTORS.contains(&identity.kind.to_string().as_str());

    let mut finder = Finder { namespace: namespace.unwrap_or(DEFAULT_NAMESPACE), keys: Vec::new() };
    let spec = &fields["spec"];
    match identity.kind.built_in() {
        BuiltIn::ConfigMap => {
            relations.aliases.push(key("ConfigMap", Some(ANY_NAMESPACE), &identity.name))
        }
        BuiltIn::Event => {}
        BuiltIn::Job if spec.get("ttlSecondsAfterFinished").is_some() => {
            let mut content = fields.clone();
            content.sort_all_objects();
            relations.runs_once = Some(short_hash(&content.to_string(), 8));
            finder.search(fields);
        }
        BuiltIn::CustomResourceDefinition => {
            if let (Some(group), Some(kind)) =
                (spec["group"].as_str(), spec["names"]["kind"].as_str())
            {
                let defined =
                    KindName { group: group.into(), kind: kind.into(), api_version: None };
                relations.aliases.push(defined.definition_key());
            }
        }
        // The cluster deletes a token whose account doesn't exist.
        BuiltIn::Secret => finder.named(
            "ServiceAccount",
            &fields["metadata"]["annotations"]["kubernetes.io/service-account.name"],
        ),
        BuiltIn::PersistentVolume => {
            finder.namespace = spec["claimRef"]["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE);
            finder.search(spec);
            relations.leases = embedded::lease_keys(spec);
        }
        BuiltIn::StorageClass => {
            let parameters = &fields["parameters"];
            for (parameter, name) in
                tree::entries(parameters).filter(|(it, _)| it.ends_with("-secret-name"))
            {
                finder.add("Secret", parameters[format!("{parameter}space")].as_str(), name);
            }
        }
        _ => finder.search(fields),
    }
    Relations { uses: finder.keys, ..relations }
}

fn key(kind: &str, namespace: Option<&str>, name: &str) -> Key {
    KindName::parse(kind).key(namespace, name)
}

/// Finds references by the names of their fields, which custom kinds share with the built-in ones.
struct Finder<'a> {
    namespace: &'a str,
    keys: Vec<Key>,
}

impl Finder<'_> {
    fn search(&mut self, value: &Value) {
        self.keys.extend(embedded::needs(value));
        tree::items(value).iter().for_each(|item| self.search(item));
        for (field, inner) in tree::entries(value) {
            match field.as_str() {
                "metadata" => continue,
                "secretName" => self.named("Secret", inner),
                "claimName" => self.named("PersistentVolumeClaim", inner),
                "volumeName" => self.named("PersistentVolume", inner),
                "storageClassName" => self.named("StorageClass", inner),
                "serviceAccountName" => self.named("ServiceAccount", inner),
                "priorityClassName" => self.named("PriorityClass.scheduling.k8s.io", inner),
                "secret" | "secretRef" | "secretKeyRef" => self.reference("Secret", inner),
                "configMap" | "configMapRef" | "configMapKeyRef" => {
                    self.reference("ConfigMap", inner)
                }
                "imagePullSecrets" => {
                    tree::items(inner).iter().for_each(|it| self.reference("Secret", it))
                }
                "roleRef" => self.reference(inner["kind"].as_str().unwrap_or_default(), inner),
                _ if field.ends_with("SecretRef") => self.reference("Secret", inner),
                _ => {}
            }
            self.search(inner);
        }
    }

    fn named(&mut self, kind: &str, name: &Value) {
        self.add(kind, None, name);
    }

    fn reference(&mut self, kind: &str, reference: &Value) {
        self.add(kind, reference["namespace"].as_str(), &reference["name"]);
    }

    fn add(&mut self, kind: &str, namespace: Option<&str>, name: &Value) {
        // A cluster-wide kind without an alias is known as if it were in the default namespace.
        let namespace = namespace.or((!kind.contains('.')).then_some(self.namespace));
        self.keys.extend(name.as_str().map(|name| key(kind, namespace, name)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::backends::kubernetes::api::kinds::Kind;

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
             PersistentVolumeClaim a/data, Secret a/tls, ConfigMap a/ca, RBD image name rbd/db, \
             Ceph user admin, Secret a/ceph"
        );
    }
}
