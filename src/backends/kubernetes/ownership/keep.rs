//! The labels and annotations by which other tools say "never delete this".

use crate::backends::kubernetes::api::Metadata;

/// A key, and the values that mean so. Letter case makes no difference.
const MARKS: &[(&str, &[&str])] = &[
    ("helm.sh/resource-policy", &["keep"]),
    (
        "argocd.argoproj.io/sync-options",
        &["prune=false", "delete=false", "prune=confirm", "delete=confirm"],
    ),
    ("kustomize.toolkit.fluxcd.io/prune", &["disabled"]),
    ("kustomize.toolkit.fluxcd.io/reconcile", &["disabled"]),
    ("cli-utils.sigs.k8s.io/on-remove", &["keep"]),
    ("client.lifecycle.config.k8s.io/deletion", &["detach"]),
    ("kapp.k14s.io/delete-strategy", &["orphan"]),
    ("kluctl.io/skip-delete", &["true"]),
    ("action.timoni.sh/prune", &["disabled"]),
    ("resources.gardener.cloud/keep-object", &["true"]),
    ("objectset.rio.cattle.io/prune", &["false"]),
];

pub fn is_kept(Metadata { labels, annotations, .. }: &Metadata) -> bool {
    labels.iter().chain(annotations).any(|(key, text)| {
        let says = |value: &&str| text.split(',').any(|it| it.trim().eq_ignore_ascii_case(value));
        MARKS.iter().any(|(mark, values)| key.eq_ignore_ascii_case(mark) && values.iter().any(says))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn knows_each_tools_mark_in_any_case_and_place() {
        let argo = "argocd.argoproj.io/sync-options";
        for (part, key, value, expected) in [
            ("annotations", "helm.sh/resource-policy", " Keep\n", true),
            ("annotations", argo, "Validate=false, Prune=false", true),
            ("annotations", argo, "Validate=false,PruneLast=true", false),
            ("labels", "kustomize.toolkit.fluxcd.io/prune", "Disabled", true),
            ("labels", "kustomize.toolkit.fluxcd.io/prune", "enabled", false),
            ("annotations", "example.com/policy", "keep", false),
        ] {
            let metadata =
                serde_json::from_value(json!({ "name": "a", part: { key: value } })).unwrap();
            assert_eq!(is_kept(&metadata), expected, "{key}: {value}");
        }
    }
}
