//! Tells a change that only a replacement can make from one that is simply invalid.

use itertools::Itertools;

use super::schema::{Rule, Schema};
use crate::backends::kubernetes::api::Rejection;
use crate::backends::kubernetes::api::fields::StatusCause;

/// The server's ways of saying that a field can't change, from its validation of updates. It has no code for that,
/// and any wider test would let a typo lead to a replacement.
///
/// Left out on purpose: a claim that would shrink or lose its attributes class, as a new claim won't have its data;
/// and what only a subresource says.
const WORDINGS: &[&str] = &[
    // Any kind
    "field is immutable",
    "field cannot be set once created",
    "field cannot be cleared once set",
    "field cannot be modified once set",
    // PersistentVolume, PersistentVolumeClaim
    "is immutable after creation",
    // StatefulSet, StorageClass, VolumeAttributesClass
    "Forbidden: updates to ",
    // PriorityClass
    "may not be changed in an update",
    // RoleBinding, ClusterRoleBinding
    "cannot change roleRef",
    // Service
    "may not change once set",
    "primary clusterIP can not be unset",
    "primary ipFamily can not be unset",
    // Node
    "node updates may not change",
    "Forbidden: may not be updated",
    // Pod
    "pod updates may not change fields",
    "pod updates may not add or remove containers",
    "Pod QoS is immutable",
    "existing toleration can not be modified",
    "must be less than or equal to previous value",
    "must not update from a positive integer to nil value",
    "may not add AppArmor annotations",
    "may not remove or update AppArmor annotations",
    "may not add mirror pod annotation",
    "may not remove or update mirror pod annotation",
    // A pod with scheduling gates
    "only deletion is allowed, but found new scheduling gate",
    "only additions to spec.nodeSelector are allowed",
    "only additions are allowed (no mutations or deletions)",
    "no additions/deletions to non-empty NodeSelectorTerms list",
];

/// Whether every cause of a rejection is a change to an immutable field.
pub fn is_the_only_fault(rejection: &Rejection, schema: Schema<'_>) -> bool {
    let is_immutable = |cause: &StatusCause| {
        drops_stored_version(cause)
            || breaks_constancy_rule(cause, schema)
            || (says_immutable(cause) && !breaks_rule_for_any_value(cause, schema))
    };
    !rejection.causes.is_empty() && rejection.causes.iter().all(is_immutable)
}

/// Whether the server's own words are among the [`WORDINGS`]. Those of the user, in quotes or in the diff after the
/// first line, may say anything.
fn says_immutable(cause: &StatusCause) -> bool {
    let unescaped = cause.message.replace("\\\\", "").replace("\\\"", "");
    let unquoted = unescaped.split('"').step_by(2).join("\"\"");
    let said = unquoted.lines().next().unwrap_or_default();
    WORDINGS.iter().any(|wording| said.contains(wording))
}

/// A definition can't lose a version in which objects may ever have been stored.
fn drops_stored_version(cause: &StatusCause) -> bool {
    cause.field.starts_with("status.storedVersions[")
}

/// Whether the cause is a CustomResourceDefinition's CEL rule for an immutable field. Its author can word
/// the message freely, so the rule itself is looked up in the schema.
fn breaks_constancy_rule(cause: &StatusCause, schema: Schema<'_>) -> bool {
    rules_along(cause, schema).any(|rule| {
        demands_constancy(&rule.rule) && (quotes(cause, rule) || rule.message_expression.is_some())
    })
}

/// Whether the cause is a CEL rule that never looks at the old value, whatever its message says.
fn breaks_rule_for_any_value(cause: &StatusCause, schema: Schema<'_>) -> bool {
    rules_along(cause, schema).any(|rule| quotes(cause, rule) && !rule.rule.contains("oldSelf"))
}

/// A rule may report a field beneath the one that it is attached to, so the parents' rules count too.
fn rules_along<'a>(cause: &'a StatusCause, schema: Schema<'a>) -> impl Iterator<Item = &'a Rule> {
    let steps = cause.field.split(['.', '[', ']']).filter(|step| !["", "<nil>"].contains(step));
    let schemas = steps.scan(schema, |schema, step| {
        *schema = if step.parse::<usize>().is_ok() { schema.item() } else { schema.key(step) };
        Some(*schema)
    });
    std::iter::once(schema).chain(schemas).flat_map(Schema::rules)
}

fn quotes(cause: &StatusCause, rule: &Rule) -> bool {
    let said = rule.message.clone().unwrap_or_else(|| format!("failed rule: {}", rule.rule));
    cause.message.trim_end().ends_with(said.trim())
}

/// Whether a rule is `self == oldSelf`, or the same for one field, perhaps guarded by `has()`.
fn demands_constancy(rule: &str) -> bool {
    let rule: String = rule.split_whitespace().collect();
    let is_equality = |part: &str| {
        let sides = part.trim_matches(['(', ')']).split_once("==");
        let Some((left, right)) = sides else { return false };
        left != right && left.replace("oldSelf", "self") == right.replace("oldSelf", "self")
    };
    let is_guard = |part: &str| part.trim_start_matches(['(', '!']).starts_with("has(");
    let parts: Vec<_> = rule.split("||").flat_map(|part| part.split("&&")).collect();
    parts.iter().any(|it| is_equality(it)) && parts.iter().all(|it| is_equality(it) || is_guard(it))
}

/// Whether this complaint about an immutable field covers the change at `path`.
pub fn forbids(cause: &StatusCause, path: &str) -> bool {
    if drops_stored_version(cause) {
        return path == "spec.versions";
    }
    let field = cause.field.split('[').next().unwrap_or_default();
    // The server's names for a volume's source, a Service's address and a Node's range are not the declared ones.
    let field = field.trim_end_matches(".persistentvolumesource");
    let field = field.replace("clusterIPs", "clusterIP").replace("podCIDRs", "podCIDR");
    // For a StatefulSet or Pod, the server reports all of `spec`, and its message lists the fields that may change.
    let inner = path.split(['.', '[']).nth(1).unwrap_or_default();
    let is_excepted = cause.message.contains(&format!("'{inner}'"))
        || (path.ends_with("].image") && cause.message.contains("[*].image`"));
    path.starts_with(&field) && !(field == "spec" && is_excepted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_words_say_that_a_field_is_immutable() {
        let says =
            |it: &str| says_immutable(&StatusCause { message: it.into(), ..Default::default() });
        for message in [
            "Forbidden: may not be changed in an update.",
            "Forbidden: updates to parameters are forbidden.",
            "Forbidden: field is immutable when `immutable` is set",
            r#"Forbidden: node updates may not change podCIDR except from "" to valid"#,
            "Forbidden: spec is immutable after creation except resources.requests\n- \"a\n+ b",
            r#"Invalid value: "a\"b\\": field is immutable"#,
            r#"Invalid value: ["10.0.0.9"]: may not change once set"#,
            r#"Invalid value: rbac.RoleRef{Kind:"Role", Name:"b"}: cannot change roleRef"#,
            "Invalid value: 90: must be less than or equal to previous value",
            "Invalid value: null: field cannot be set once created",
        ] {
            assert!(says(message), "{message}");
        }
        for message in [
            r#"Invalid value: "field is immutable": a valid label must be an empty string"#,
            r#"Invalid value: ["field is immutable"]: must have 2 items"#,
            r#"Invalid value: {"a":"\": field is immutable"}: must be a selector"#,
            r#"Unsupported value: "a": supported values: "field is immutable""#,
            r#"Duplicate value: "may not change once set""#,
            r#"Forbidden: sysctl "field is immutable" is not allowed"#,
            "Forbidden: is not allowed\n+ field is immutable",
            "Forbidden: field can not be less than previous value",
            "Forbidden: update from non-nil value to nil is forbidden",
            "Forbidden: maximum allowed value of a user defined priority is 1000000000",
            "Invalid value: 3: can only be modified in tandem with spec.parallelism",
            "Invalid value: 9: must be less than or equal to 5",
        ] {
            assert!(!says(message), "{message}");
        }
    }

    #[test]
    fn only_equality_with_the_old_value_is_immutability() {
        for rule in ["self == oldSelf", "oldSelf==self", "!has(oldSelf.a) || self.a == oldSelf.a"] {
            assert!(demands_constancy(rule), "{rule}");
        }
        for rule in
            ["self >= oldSelf", "self == 'a'", "self.a == oldSelf.b", "self == oldSelf || self > 3"]
        {
            assert!(!demands_constancy(rule), "{rule}");
        }
    }
}
