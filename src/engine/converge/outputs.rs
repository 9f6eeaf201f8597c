//! Read-only attributes in a declaration. None can be written, so each is compared with the live
//! value, and a difference is never passed over in silence.

use serde_json::Value;

use super::managed::Convergence;
use crate::engine::{AnyType, Backend, Common};
use crate::model::{
    Change, Context, Descriptor, Error, Export, Loss, Misuse, Purpose, REDACTED, ResourceType,
    Result, Transition,
};

const NO_USE: &str = "Remove it from the declaration";

/// A declared read-only attribute that differs from the live value.
struct Mismatch {
    misuse: Option<Misuse>,
    /// "state is read-only, and is "pending", not "ready"".
    clause: String,
}

impl<T: ResourceType<Client: Backend>> Convergence<'_, T> {
    /// Checks the declared read-only attributes. A difference is an error if the user meant to trigger
    /// an action, or to adopt data that the plan would create afresh. Other differences are warnings,
    /// or doubts about a removal, which are returned.
    pub async fn check_outputs(&self, transition: Transition<'_, T::Live>) -> Result<Vec<Loss>> {
        let mut doubts = Vec::new();
        for Mismatch { misuse, clause } in self.mismatches(transition.live()).await? {
            let hint = match (misuse, transition) {
                (Some(Misuse::Action(hint)), _)
                | (Some(Misuse::ExistingData(hint)), Transition::Create | Transition::Replace(_)) =>
                {
                    return Err(Error::refused(clause).hint(hint));
                }
                (Some(Misuse::ExistingData(_)), Transition::Delete(_)) => {
                    doubts.push(Loss::unseen(format!("it may not be the one meant, as {clause}")));
                    continue;
                }
                (Some(Misuse::ExistingData(hint) | Misuse::Setting(hint)), _) => hint,
                (None, _) => NO_USE,
            };
            let (type_name, name) = (self.handler.name(), &self.common.name);
            self.warn(format!("{type_name} '{name}': {clause}. {hint}"));
        }
        Ok(doubts)
    }

    async fn mismatches(&self, live: Option<&T::Live>) -> Result<Vec<Mismatch>> {
        if self.common.outputs.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.compare_outputs(live)?;
        if found.is_empty() || live.is_none() {
            return Ok(found);
        }
        // A read for a plan may be outdated, and leaves out the outputs that are costly to get.
        let lookup = Context { purpose: Purpose::Show, ..self.context };
        match self.resource_type.read(&lookup, self.wanted).await? {
            Some(fresh) => self.compare_outputs(Some(&fresh)),
            None => Ok(found),
        }
    }

    fn compare_outputs(&self, live: Option<&T::Live>) -> Result<Vec<Mismatch>> {
        let export = live.map(|live| self.resource_type.export(live)).transpose()?;
        Ok(compare(self.handler.descriptor(), self.common, export.as_ref()))
    }
}

/// The warnings about a bundle's read-only attributes.
pub fn warnings(bundles: &dyn AnyType, common: &Common, live: Option<&Export>) -> Vec<String> {
    let (type_name, found) =
        (bundles.name(), compare(bundles.descriptor(), common, live).into_iter());
    found.map(|it| format!("{type_name} '{}': {}. {NO_USE}", common.name, it.clause)).collect()
}

fn compare(descriptor: &Descriptor, common: &Common, live: Option<&Export>) -> Vec<Mismatch> {
    let mismatches = common.outputs.iter().filter_map(|(name, declared)| {
        let actual = live
            .map(|it| it.attributes.get(name).or(it.unlisted.get(name)).unwrap_or(&Value::Null));
        if holds(actual.unwrap_or(&Value::Null), declared) {
            return None;
        }
        let is_secret = common.is_sensitive(name);
        let show = |value| if is_secret { REDACTED.into() } else { Change::show(value) };
        let clause = match actual {
            Some(actual) => {
                format!("{name} is read-only, and is {}, not {}", show(actual), show(declared))
            }
            None => format!("{name} is read-only, so a new one won't get {}", show(declared)),
        };
        Some(Mismatch { misuse: descriptor.attribute(name)?.misuse, clause })
    });
    mismatches.collect()
}

/// Whether a live value is as declared. A hash need only have the declared keys, and an empty value
/// stands for an unset one.
fn holds(live: &Value, declared: &Value) -> bool {
    match (live, declared) {
        (Value::Object(_) | Value::Null, Value::Object(entries)) => {
            entries.iter().all(|(key, entry)| holds(&live[key], entry))
        }
        (Value::Array(live), Value::Array(items)) => {
            live.len() == items.len() && live.iter().zip(items).all(|(a, b)| holds(a, b))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Null, Value::String(text)) => text.is_empty(),
        (_, Value::Null) => true,
        _ => live == declared,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_declared_has_to_agree() {
        for (live, declared, expected) in [
            (json!({"a": 1, "b": 2}), json!({"a": 1}), true),
            (json!({"a": 1}), json!({"b": 2}), false),
            (json!(null), json!({"loadBalancer": {}}), true),
            (json!(null), json!(""), true),
            (json!(null), json!(0), false),
            (json!("/srv"), json!(""), false),
            (json!([1, 2]), json!([1]), false),
            (json!([{"a": 1, "b": 2}]), json!([{"a": 1}]), true),
            (json!(false), json!(true), false),
        ] {
            assert_eq!(holds(&live, &declared), expected, "{live} {declared}");
        }
    }
}
