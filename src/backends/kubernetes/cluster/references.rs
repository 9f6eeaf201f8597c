//! The other objects that an object names. They are found by the names of their fields, which custom kinds share
//! with the built-in ones.

use serde_json::{Value, json};

use crate::backends::kubernetes::api::{BuiltIn, DEFAULT_NAMESPACE, KindName, tree};
use crate::model::Key;

pub const PRIORITY_CLASS: &str = "PriorityClass.scheduling.k8s.io";
/// The annotation of a Secret that the cluster fills with a token, and can fill again.
pub const TOKEN_ACCOUNT: &str = "kubernetes.io/service-account.name";

/// What an object names.
#[derive(Default)]
pub struct References {
    namespace: String,
    /// What it can't do without.
    pub needed: Vec<Key>,
    /// What it would merely miss.
    pub optional: Vec<Key>,
}

impl References {
    pub fn of(kind: BuiltIn, namespace: Option<&str>, fields: &Value) -> Self {
        let claims = fields["spec"]["claimRef"]["namespace"].as_str();
        let namespace = namespace.or(claims).unwrap_or(DEFAULT_NAMESPACE).into();
        let mut found = Self { namespace, ..Self::default() };
        match kind {
            BuiltIn::ConfigMap | BuiltIn::Event | BuiltIn::CustomResourceDefinition => {}
            // The cluster deletes a token whose account doesn't exist.
            BuiltIn::Secret => {
                found.named("ServiceAccount", &fields["metadata"]["annotations"][TOKEN_ACCOUNT])
            }
            BuiltIn::StorageClass => {
                let parameters = &fields["parameters"];
                for (parameter, name) in tree::entries(parameters)
                    .filter(|(it, _)| it.ends_with("-secret-name") || it.ends_with("SecretName"))
                {
                    let namespace = &parameters[format!("{parameter}space")];
                    found.reference("Secret", &json!({ "namespace": namespace, "name": name }));
                }
            }
            _ => found.search(fields),
        }
        found
    }

    fn search(&mut self, value: &Value) {
        tree::items(value).iter().for_each(|item| self.search(item));
        let is_optional = value["optional"] == true;
        for (field, inner) in tree::entries(value) {
            match field.as_str() {
                "metadata" | "status" => continue,
                "secretName" => self.add("Secret", &value["secretNamespace"], inner, is_optional),
                "claimName" => self.named("PersistentVolumeClaim", inner),
                "volumeName" => self.named("PersistentVolume", inner),
                "storageClassName" => self.named("StorageClass", inner),
                "serviceAccountName" => self.named("ServiceAccount", inner),
                "priorityClassName" => self.named(PRIORITY_CLASS, inner),
                "csi" => self.named("CSIDriver", &inner["driver"]),
                "secret" | "secretRef" | "secretKeyRef" => self.reference("Secret", inner),
                "configMap" | "configMapRef" | "configMapKeyRef" => {
                    self.reference("ConfigMap", inner)
                }
                "imagePullSecrets" => {
                    tree::items(inner).iter().for_each(|it| self.reference("Secret", it))
                }
                "roleRef" => {
                    self.add(&tree::text(&inner["kind"]), &Value::Null, &inner["name"], true)
                }
                _ if field.ends_with("SecretRef") => self.reference("Secret", inner),
                _ => {}
            }
            self.search(inner);
        }
    }

    fn named(&mut self, kind: &str, name: &Value) {
        self.add(kind, &Value::Null, name, false);
    }

    fn reference(&mut self, kind: &str, reference: &Value) {
        self.add(kind, &reference["namespace"], &reference["name"], reference["optional"] == true);
    }

    fn add(&mut self, kind: &str, namespace: &Value, name: &Value, is_optional: bool) {
        // A cluster-wide kind without an alias is known as if it were in the default namespace.
        let namespace = namespace.as_str().or((!kind.contains('.')).then_some(&self.namespace));
        let key = name.as_str().map(|name| KindName::parse(kind).key(namespace, name));
        if is_optional { self.optional.extend(key) } else { self.needed.extend(key) }
    }
}
