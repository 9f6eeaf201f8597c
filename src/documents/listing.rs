//! What `get` prints, as input for `apply`.

use itertools::Itertools;
use serde_json::{Value, json};

use super::declarations::Placed;
use crate::engine::{Declaration, Registry, State};
use crate::model::{Attributes, Error, Result};

/// `TYPE: {TITLE: {attributes}}`.
pub fn by_title(type_name: &str, states: impl Iterator<Item = State>) -> Value {
    json!({ type_name: states.map(titled).collect::<Value>() })
}

fn titled(mut state: State) -> (String, Attributes) {
    let name = state.shift_remove("name").unwrap_or_default();
    (name.as_str().unwrap_or_default().into(), state)
}

/// The resources of a document that is a list as `get` prints it in JSON.
pub fn states(document: &Value) -> Option<Vec<&State>> {
    let is_state = |item: &&Value| item["name"].is_string() && item["ensure"].is_string();
    document.as_array()?.iter().map(|item| Some(item).filter(is_state)?.as_object()).collect()
}

/// Such a list doesn't name its type. Unless that is given, only one type may fit.
pub fn declarations(
    registry: &Registry,
    given: Option<&str>,
    states: &[&State],
) -> Result<Vec<Placed>> {
    let resources = states.iter().map(|state| titled((*state).clone())).collect_vec();
    let type_name = match given {
        Some(name) => registry.find(name)?.name(),
        None if resources.is_empty() => return Ok(Vec::new()),
        None => only_fitting_type(registry, &resources)?,
    };
    let placed = resources.into_iter().enumerate().map(|(index, (title, attributes))| {
        (vec![index.to_string()], Declaration::new(type_name, title, attributes))
    });
    Ok(placed.collect())
}

fn only_fitting_type<'a>(
    registry: &'a Registry,
    resources: &[(String, Attributes)],
) -> Result<&'a str> {
    let fitting = registry.types().iter().filter(|it| {
        resources.iter().all(|(title, attributes)| {
            attributes.keys().all(|name| it.descriptor().attribute(name).is_some())
                && it.check_schema(title, attributes.clone()).is_ok()
        })
    });
    fitting.map(|it| it.name()).exactly_one().map_err(|_| {
        Error::invalid("is a list of resources whose attributes don't tell their type")
            .hint("Give `apply` the option --type, or `get` the option --output yaml")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::registry;

    #[test]
    fn never_guesses_the_type_of_a_list() {
        let volume = json!([{ "name": "a", "ensure": "present", "monitors": ["m"] }]);
        let data = json!([{ "name": "a", "ensure": "present", "data": {} }]);
        let absent = json!([{ "name": "a", "ensure": "absent" }]);
        for (list, given, expected) in [
            (&volume, None, Some("kubernetes_rbd_volume_source")),
            (&data, None, None),
            (&absent, None, None),
            (&data, Some("kubernetes_secret"), Some("kubernetes_secret")),
        ] {
            let found = declarations(&registry(), given, &states(list).unwrap()).ok();
            assert_eq!(found.as_ref().map(|it| it[0].1.type_name.as_str()), expected, "{list}");
        }
        assert!(states(&json!([{ "name": "a" }])).is_none());
    }
}
