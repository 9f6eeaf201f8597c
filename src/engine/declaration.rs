//! A resource as the user wrote it, and the checks that all types share.

use std::sync::OnceLock;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::LINK_NAMES;
use super::links::listed;
use crate::model::{
    Attributes, Declarant, Descriptor, Digester, Ensure, Error, Key, Result, Role, Secrets,
    check_owner, scalars, sensitive,
};
use crate::settings::DEFAULT_TARGET;
use crate::support::input::{Checker, coerce, places, secret_texts};

/// Separates a target from a name, as in `prod//db`. No back end's names start that way.
const TARGET_SEPARATOR: &str = "//";

const INHERITED: [&str; 4] = ["owner", "force", "replace", "timeout"];

/// It lets a run end before an agent's next one is due.
const COPY_TIMEOUT: Duration = Duration::from_mins(20);

/// One declared resource, not yet checked.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Declaration {
    #[serde(rename = "type")]
    pub type_name: String,
    pub title: String,
    /// A value written `{"__ptype": "Sensitive", "__pvalue": VALUE}`, as Puppet serializes one,
    /// makes its attribute secret.
    #[serde(default)]
    pub attributes: Attributes,
    /// Whether Puppet's `resources { purge => true }` made this declaration.
    #[serde(default)]
    pub purge: bool,
    /// Whether Deferred values are still missing from it. Each is written `{"__ptype": "Deferred"}`.
    #[serde(default)]
    pub partial: bool,
    /// The defined type that it is a part of, such as `Tautline::Rbd_volume[db]`.
    #[serde(default)]
    pub part_of: Option<String>,
    /// Default values. Each applies only if the type has that attribute, and the declaration neither
    /// sets nor contradicts it.
    #[serde(skip)]
    pub defaults: Attributes,
}

impl Declaration {
    pub fn new(type_name: &str, title: impl Into<String>, attributes: Attributes) -> Self {
        Self { type_name: type_name.into(), title: title.into(), attributes, ..Self::default() }
    }

    /// Takes the entries of a hash that aren't null as [`defaults`](Self::defaults).
    pub fn set_defaults(&mut self, defaults: Value) {
        if let Value::Object(defaults) = defaults {
            self.defaults.extend(defaults.into_iter().filter(|(_, value)| !value.is_null()));
        }
    }

    /// Takes out the Deferred values, and says whether one of them may decide the thing's name.
    pub fn take_deferred(&mut self) -> bool {
        fn take(value: &mut Value, key: &str) -> bool {
            let is_deferred = value["__ptype"] == "Deferred";
            let leads_to_name = ["name", "content", "metadata", "__pvalue"].contains(&key);
            let found = match value {
                _ if is_deferred => !value.take().is_null(),
                Value::Object(entries) => {
                    entries.iter_mut().fold(false, |found, (key, it)| take(it, key) | found)
                }
                Value::Array(items) => {
                    items.iter_mut().fold(false, |found, it| take(it, "") | found)
                }
                _ => false,
            };
            found && leads_to_name
        }
        let attributes = self.attributes.iter_mut().filter(|_| self.partial);
        // Outside `content`, `metadata` can only repeat the name that the title gives.
        attributes.fold(false, |found, (key, it)| (take(it, key) && key != "metadata") | found)
    }

    /// The removal of what it declares.
    pub fn removal(mut self) -> Self {
        self.attributes.insert("ensure".into(), "absent".into());
        self.reversed()
    }

    /// Reverses its explicit relationships, since things are removed in the opposite order.
    pub fn reversed(mut self) -> Self {
        let mut take = |names: [&str; 2]| {
            let values = names.into_iter().filter_map(|name| self.attributes.shift_remove(name));
            values.flat_map(|value| listed(&value).to_vec()).collect::<Value>()
        };
        let (earlier, later) = (take(["require", "subscribe"]), take(["before", "notify"]));
        let reversed = [("before", earlier), ("require", later)];
        self.attributes.extend(reversed.map(|(name, value)| (name.into(), value)));
        self
    }

    /// As [`removal`](Self::removal), without its relationships, which may refer to resources that
    /// aren't in the run.
    pub fn unlinked_removal(mut self) -> Self {
        self.attributes.retain(|name, _| !LINK_NAMES.contains(&name.as_str()));
        self.removal()
    }
}

/// The part of a checked declaration that the engine acts on.
pub struct Common {
    pub name: String,
    pub target: String,
    pub ensure: Ensure,
    pub force: bool,
    pub replace: bool,
    pub timeout: Duration,
    pub copy_timeout: Duration,
    pub owner: Option<String>,
    /// `target`, `owner`, `force`, `replace` and `timeout` as declared, which a bundle's members inherit.
    pub inherited: Attributes,
    /// The type's own attributes.
    pub own: Attributes,
    /// The read-only attributes that it declares.
    pub outputs: Attributes,
    /// What the manifest marked Sensitive: each an attribute, and the keys inside it.
    pub sensitive: Vec<Vec<String>>,
    pub secrets: Secrets,
}

impl Common {
    /// Validates attributes against the type's schema, and takes out those that every type has.
    pub fn validate(
        descriptor: &Descriptor,
        checker: &OnceLock<Result<Checker>>,
        title: &str,
        mut attributes: Attributes,
    ) -> Result<Self> {
        let marked = descriptor.attributes.iter().filter(|known| known.keeps_marks);
        let marked =
            marked.filter_map(|it| Some((it.name.clone(), attributes.get(&it.name)?.clone())));
        let mut marked: Attributes = marked.collect();
        let (mut texts, mut sensitive) = (Vec::new(), Vec::new());
        for (name, value) in &mut attributes {
            let (mut inside, known) = (Vec::new(), descriptor.attribute(name));
            let paths = unwrap_sensitive(value, &mut inside);
            if !paths.is_empty() && known.is_some_and(|it| it.never_secret) {
                return Err(Error::at(name, "can't be Sensitive, as it goes on a command line"));
            }
            let picks = known.is_some_and(|it| it.secret_texts.is_some());
            texts.extend(inside.into_iter().filter(|_| !picks));
            sensitive.extend(under(name, paths));
        }

        places::check_places(descriptor, &attributes)?;

        // Read-only attributes aren't validated: a value of the wrong type merely differs from the live
        // one.
        let outputs = descriptor.attributes.iter().filter(|known| known.role == Role::ReadOnly);
        let outputs = outputs.filter_map(|known| {
            let mut value = attributes.shift_remove(&known.name).filter(|it| !it.is_null())?;
            coerce(&known.schema, &mut value);
            Some((known.name.clone(), value))
        });
        let outputs = outputs.collect();

        let mut checked = Value::Object(attributes);
        let checker = checker.get_or_init(|| Checker::new(descriptor.schema()));
        checker.as_ref().map_err(Clone::clone)?.check(&mut checked, &|name| {
            let is_secret =
                descriptor.attribute(name).is_some_and(|it| it.secret || it.sometimes_secret);
            is_secret || leads_into(&sensitive, name)
        })?;
        for attribute in descriptor.attributes.iter().filter(|attribute| attribute.secret) {
            let value = &checked[&attribute.name];
            match attribute.secret_texts {
                Some(pick) => texts.extend(pick(value)),
                None => secret_texts(&attribute.schema, value, &mut texts),
            }
        }

        let mut own = if let Value::Object(own) = checked { own } else { Attributes::new() };
        marked.retain(|name, _| leads_into(&sensitive, name));
        own.extend(marked);
        let inherit = |name: &&str| Some((name.to_string(), own.get(*name)?.clone()));
        let mut inherited = Attributes::from_iter(INHERITED.iter().filter_map(inherit));
        let mut take = |name: &str| own.shift_remove(name).unwrap_or_default();
        let (name, target) =
            split_target(take("name").as_str().unwrap_or(title), take("target").as_str())?;
        inherited.insert("target".into(), target.as_str().into());
        let owner = take("owner").as_str().map(String::from);
        owner.as_deref().map(check_owner).transpose()?;
        let timeout = take("timeout").as_u64().map(Duration::from_secs);
        Ok(Self {
            owner,
            inherited,
            name,
            target,
            ensure: if take("ensure") == "absent" { Ensure::Absent } else { Ensure::Present },
            force: take("force") == true,
            replace: take("replace") == true,
            timeout: timeout.unwrap_or(descriptor.default_timeout),
            copy_timeout: timeout.unwrap_or(COPY_TIMEOUT),
            own,
            outputs,
            sensitive,
            secrets: Secrets::new(texts),
        })
    }

    /// Whether any part of an attribute is Sensitive.
    pub fn is_sensitive(&self, attribute: &str) -> bool {
        leads_into(&self.sensitive, attribute)
    }

    /// The type's own attributes as its struct.
    pub fn spec<Spec: DeserializeOwned>(&self) -> Result<Spec> {
        serde_path_to_error::deserialize(&self.own)
            .map_err(|error| Error::at(&error.path().to_string(), error.inner()))
    }

    /// [`Sighting::thing`](crate::model::Sighting::thing).
    pub fn digest_of(&self, digester: &Digester, key: &Key, declarant: Declarant<'_>) -> String {
        let bundle = declarant.membership.map(|it| it.bundle.id.as_str());
        let [owner, bundle] = [declarant.owner, bundle].map(Option::unwrap_or_default);
        digester.digest([&*self.target, &key.to_string(), owner, bundle].as_slice())
    }

    /// A name that also holds this resource's target.
    pub fn qualify(&self, name: &str) -> String {
        if self.target == DEFAULT_TARGET {
            name.into()
        } else {
            format!("{}{TARGET_SEPARATOR}{name}", self.target)
        }
    }
}

/// Strips Sensitive wrappers, collects the text inside them, and returns the keys that lead to each.
fn unwrap_sensitive(value: &mut Value, texts: &mut Vec<String>) -> Vec<Vec<String>> {
    if sensitive::is_wrapped(value) {
        *value = sensitive::unwrapped_mut(value).take();
        unwrap_sensitive(value, texts);
        texts.extend(scalars(value));
        return vec![Vec::new()];
    }
    match value {
        Value::Array(items) => {
            items.iter_mut().flat_map(|it| unwrap_sensitive(it, texts)).collect()
        }
        Value::Object(entries) => entries
            .iter_mut()
            .flat_map(|(key, it)| under(key, unwrap_sensitive(it, texts)))
            .collect(),
        _ => Vec::new(),
    }
}

fn under(key: &str, mut paths: Vec<Vec<String>>) -> Vec<Vec<String>> {
    paths.iter_mut().for_each(|path| path.insert(0, key.into()));
    paths
}

fn leads_into(paths: &[Vec<String>], attribute: &str) -> bool {
    paths.iter().any(|path| path.first().is_some_and(|first| first == attribute))
}

/// Splits `TARGET//NAME` into the name and the target. `attribute` is the declared `target`, if any.
pub fn split_target(name: &str, attribute: Option<&str>) -> Result<(String, String)> {
    let is_target = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if attribute.is_some_and(|target| !is_target(target)) {
        return Err(Error::at("target", "may hold only letters, digits, '-', '_' and '.'"));
    }
    if name.starts_with(TARGET_SEPARATOR) {
        return Err(Error::at("name", "has no target before //").hint("Write NAME or TARGET//NAME"));
    }
    match (name.split_once(TARGET_SEPARATOR).filter(|(prefix, _)| is_target(prefix)), attribute) {
        (Some((prefix, _)), Some(target)) if prefix != target => {
            Err(Error::at("target", format!("is '{target}', but the name says '{prefix}'"))
                .contradicting("target"))
        }
        (Some((prefix, rest)), _) => Ok((rest.into(), prefix.into())),
        (None, target) => Ok((name.into(), target.unwrap_or(DEFAULT_TARGET).into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_deferred_values_hide_the_name() {
        let later = serde_json::json!({ "__ptype": "Deferred" });
        for (path, expected) in [
            ("name", true),
            ("content", true),
            ("content.__pvalue.metadata.name", true),
            ("content.data.name", false),
            ("metadata", false),
            ("string_data.password", false),
        ] {
            let nested =
                path.rsplit('.').fold(later.clone(), |it, key| serde_json::json!({ key: it }));
            let attributes = nested.as_object().unwrap().clone();
            let mut declaration =
                Declaration { partial: true, ..Declaration::new("", "", attributes) };
            assert_eq!(declaration.take_deferred(), expected, "{path}");
            assert!(!Value::from(declaration.attributes).to_string().contains("Deferred"));
        }
    }

    #[test]
    fn a_name_can_hold_its_target() {
        let split = |name, target| {
            split_target(name, target).map(|(name, target)| format!("{target} {name}"))
        };
        assert_eq!(split("db", None).unwrap(), "default db");
        assert_eq!(split("prod//ns/db", None).unwrap(), "prod ns/db");
        assert_eq!(split("prod//db", Some("prod")).unwrap(), "prod db");
        assert_eq!(split("https://x", Some("prod")).unwrap(), "prod https://x");
        assert!(split("prod//db", Some("test")).is_err());
        assert!(split("//db", None).is_err());
    }
}
