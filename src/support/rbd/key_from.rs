//! `key_from`: a volume's key, read from Ceph when the volume is applied, so that no catalog holds it.

use std::sync::Arc;

use derive_more::Display;
use itertools::Itertools;

use super::{CEPH, check_user, user_key};
use crate::model::{Context, Error, Result, Secret, Supplier};

const ATTRIBUTE: &str = "key_from";

/// The title of a `ceph_client`.
#[derive(Clone, Debug, Display)]
#[display("{}{user}", target.as_ref().map_or(String::new(), |it| format!("{it}//")))]
pub struct KeyFrom {
    target: Option<String>,
    pub user: String,
}

/// Asks Ceph for the key of the user with this name. The answer is a [`Secret`].
pub struct KeyOf(pub String);

impl KeyFrom {
    /// `user` is the one that the declaration names beside it.
    pub fn parse(title: &str, user: Option<&str>) -> Result<Self> {
        let (target, name) = title.split_once("//").map_or((None, title), |(a, b)| (Some(a), b));
        if name.is_empty() || target == Some("") {
            return Err(Error::at(ATTRIBUTE, "is not the title of a ceph_client")
                .hint("Write USER or TARGET//USER"));
        }
        // It is never quoted before this, as it may be a key by mistake.
        if super::key::KeyType::of(title.trim()).is_some() {
            return Err(Error::at(ATTRIBUTE, "is a key, and not the title of a ceph_client")
                .hint("Give the user's name"));
        }
        check_user(ATTRIBUTE, name)?;
        if let Some(user) = user.filter(|user| *user != name) {
            let problem = format!("gives the key of '{name}', but the volume signs in as '{user}'");
            return Err(Error::at(ATTRIBUTE, problem).hint("Leave the user out"));
        }
        Ok(Self { target: target.map(String::from), user: name.into() })
    }

    /// The key that the user has at this point of the run.
    pub async fn key<Client>(&self, context: &Context<'_, Client>) -> Result<Secret> {
        let asking = async {
            let target = match &self.target {
                Some(target) => target.clone(),
                None => self.choose(context.ledger.suppliers(&user_key(&self.user))?)?,
            };
            context.ledger.consult(CEPH, &target, Arc::new(KeyOf(self.user.clone()))).await
        };
        let answer = asking.await.map_err(|error| error.during(ATTRIBUTE))?;
        let key: &Secret = answer.downcast_ref().ok_or_else(super::misunderstood)?;
        context.warnings.conceal(vec![key.expose().into()]);
        Ok(key.clone())
    }

    /// The target in which the run declares the user, or else the volume's own, or else the only one.
    fn choose(&self, suppliers: Vec<Supplier>) -> Result<String> {
        let best = suppliers.into_iter().max_set_by_key(|it| (it.is_declared, it.is_own));
        match &best[..] {
            [only] => Ok(only.target.clone()),
            [] => Err(Error::settings("no Ceph is configured for this target")
                .hint("Give it a ceph section in tautline.yaml, or set CEPH_CONF")),
            [first, ..] => {
                let all = best.iter().map(|it| &it.target).join(", ");
                Err(Error::refused(format!("the user may be that of several targets: {all}"))
                    .hint(format!("Name one, as in '{}//{}'", first.target, self.user)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::rbd::key::KeyType;

    #[test]
    fn takes_only_the_title_of_the_volumes_own_user() {
        let key = KeyType::Aes.generate().unwrap();
        for (title, user, is_valid) in [
            ("kube", None, true),
            ("prod//kube", Some("kube"), true),
            ("kube", Some("admin"), false),
            ("client.kube", None, false),
            ("prod//", None, false),
            ("//kube", None, false),
            ("", None, false),
            (key.expose(), Some("kube"), false),
        ] {
            match KeyFrom::parse(title, user) {
                Ok(parsed) => assert!(is_valid && parsed.to_string() == title, "{title}"),
                Err(error) => assert!(!is_valid && !error.to_string().contains(key.expose())),
            }
        }
    }

    #[test]
    fn prefers_the_declared_user_and_then_the_own_target() {
        for (targets, expected) in [
            ("own declared other", Some("declared")),
            ("declared own+declared", Some("own+declared")),
            ("other own", Some("own")),
            ("other", Some("other")),
            ("other another", None),
            ("own declared declared-too", None),
            ("", None),
        ] {
            let suppliers = targets.split_whitespace().map(|it| Supplier {
                target: it.into(),
                is_own: it.contains("own"),
                is_declared: it.contains("declared"),
            });
            let chosen = KeyFrom::parse("kube", None).unwrap().choose(suppliers.collect());
            assert_eq!(chosen.ok().as_deref(), expected, "{targets}");
        }
    }
}
