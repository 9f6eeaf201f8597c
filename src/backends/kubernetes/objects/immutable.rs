//! Tells a change that only a replacement can make from one that is simply invalid.

use kube::core::response::StatusCause;

use super::schema::Schema;
use crate::backends::kubernetes::api::Rejection;

/// The server's ways of saying that a field can't change. It has no code for that, and any wider
/// test would let a typo lead to a replacement.
const PHRASES: [&str; 7] = [
    "field is immutable",
    "is immutable after creation",
    "may not change once set",
    "cannot change roleRef",
    "pod updates may not change fields",
    "pod updates may not add or remove containers",
    "Forbidden: updates to ",
];

/// Whether every cause of a rejection is a change to an immutable field.
pub fn is_the_only_fault(rejection: &Rejection, schema: Schema<'_>) -> bool {
    let is_immutable = |cause: &StatusCause| {
        // The message quotes the offending value first, which may say anything.
        let (_, verdict) = cause.message.rsplit_once("\": ").unwrap_or(("", &cause.message));
        let said = if cause.reason == "FieldValueForbidden" { &cause.message } else { verdict };
        PHRASES.iter().any(|phrase| said.contains(phrase))
            || drops_stored_version(cause)
            || breaks_constancy_rule(cause, schema)
    };
    !rejection.causes.is_empty() && rejection.causes.iter().all(is_immutable)
}

/// A definition can't lose a version in which objects may ever have been stored.
fn drops_stored_version(cause: &StatusCause) -> bool {
    cause.field.starts_with("status.storedVersions[")
}

/// Whether the cause is a CustomResourceDefinition's CEL rule for an immutable field. Its author can word
/// the message freely, so the rule itself is looked up in the schema.
fn breaks_constancy_rule(cause: &StatusCause, schema: Schema<'_>) -> bool {
    let steps = cause.field.split(['.', '[', ']']).filter(|step| !["", "<nil>"].contains(step));
    // A rule may report a field beneath the one that it is attached to, so the parents' rules count too.
    let schemas = steps.scan(schema, |schema, step| {
        *schema = if step.parse::<usize>().is_ok() { schema.item() } else { schema.key(step) };
        Some(*schema)
    });
    std::iter::once(schema).chain(schemas).flat_map(Schema::rules).any(|rule| {
        let said = rule.message.clone().unwrap_or_else(|| format!("failed rule: {}", rule.rule));
        let is_quoted = cause.message.trim_end().ends_with(said.trim());
        demands_constancy(&rule.rule) && (is_quoted || rule.message_expression.is_some())
    })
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
    // The server's names for a volume's source and a Service's address are not the declared ones.
    let field =
        field.trim_end_matches(".persistentvolumesource").replace("clusterIPs", "clusterIP");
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
