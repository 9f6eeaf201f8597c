//! Fields that vendors' files leave blank for a controller to fill in.

use serde_json::Value;

use crate::backends::kubernetes::api::{BuiltIn, KindName, tree};
use crate::backends::kubernetes::ownership::fields::Fields;

/// The values that count as blank: the empty string, and a newline in base64.
const BLANKS: [&str; 2] = ["", "Cg=="];
const CA_BUNDLE: &str = "caBundle";
const API_GROUPS: [&str; 3] =
    ["admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io"];

/// Takes the placeholders out of a declaration, or every run would undo the controller's work.
/// `live` is null for a new object. Returns a warning if what is taken out had a value.
pub fn drop_placeholders(kind: &KindName, fields: &mut Value, live: &Value) -> Option<String> {
    match kind.built_in() {
        BuiltIn::ClusterRole if fields.get("aggregationRule").is_some() => {
            let rules = tree::take(fields, &["rules"])
                .filter(|it| !tree::is_empty(it) && live["rules"] != *it);
            return rules.map(|_| "rules have no effect beside an aggregationRule".into());
        }
        // The server demands the keys of a TLS Secret, so they can't be left out before they are filled.
        BuiltIn::Secret if fields["type"] == "kubernetes.io/tls" => {
            let is_blank = |value: &Value| value.as_str().is_none_or(|it| BLANKS.contains(&it));
            for (key, value) in fields.get_mut("data")?.as_object_mut()? {
                if is_blank(value) && !is_blank(&live["data"][key]) {
                    *value = live["data"][key].clone();
                }
            }
        }
        _ if API_GROUPS.contains(&kind.group.as_str()) => {
            let configs = tree::items_mut(fields, "/webhooks").iter_mut();
            configs.filter_map(|webhook| webhook.get_mut("clientConfig")).for_each(drop_blank);
            for pointer in ["/spec", "/spec/conversion/webhook/clientConfig"] {
                fields.pointer_mut(pointer).into_iter().for_each(drop_blank);
            }
        }
        _ => {}
    }
    None
}

fn drop_blank(config: &mut Value) {
    if config[CA_BUNDLE].as_str().is_some_and(|text| BLANKS.contains(&text.trim())) {
        tree::take(config, &[CA_BUNDLE]);
    }
}

/// Leaves out the `caBundle` fields that an injector wrote, so that they don't keep a dropped webhook alive.
pub fn without_injected(kind: &KindName, mut fields: Fields) -> Fields {
    if API_GROUPS.contains(&kind.group.as_str()) {
        fields.remove_everywhere(CA_BUNDLE);
    }
    fields
}
