//! What a Ceph cluster holds, by name. It costs a call or two for each pool, and none for an image.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::backends::ceph::client::Client;
use crate::backends::ceph::names::{self, ImageName, Place};
use crate::backends::ceph::osd_map::Pool;
use crate::backends::ceph::pool;
use crate::model::{Error, ErrorKind, Result};
use crate::support::rbd::Image;

/// The pools that may hold images, by name. One that the credentials may not read has its error.
pub struct Holdings(pub BTreeMap<String, Result<Namespaces>>);

/// The names of the images in each RADOS namespace.
pub type Namespaces = BTreeMap<String, Result<BTreeSet<String>>>;

/// What a cluster shows of a volume's image.
#[derive(Clone, Debug)]
pub enum Sight {
    Found(ImageName),
    Hidden(Error),
    NoImage,
    NoPool,
}

impl Holdings {
    /// Reads the pools that are for RBD or for nothing, and any other that a volume has `named`.
    pub async fn read(client: &Client, pools: Vec<&Pool>, named: &BTreeSet<&str>) -> Result<Self> {
        let is_due = |it: &&Pool| it.foreign_application().is_none() || named.contains(&*it.name);
        let pools = pools.into_iter().filter(is_due).filter(|it| names::is_plain(&it.name));
        let reads = pools
            .map(async |pool| Ok((pool.name.clone(), answered(namespaces(client, pool).await)?)));
        join_all(reads).await.into_iter().collect::<Result<_>>().map(Self)
    }

    /// Every image that can be seen.
    pub fn images(&self) -> impl Iterator<Item = ImageName> {
        self.0.iter().flat_map(|(pool, namespaces)| {
            namespaces.iter().flatten().flat_map(move |(namespace, names)| {
                names.iter().flatten().map(move |name| Place::new(pool, namespace).image(name))
            })
        })
    }

    /// How many can be seen in a place.
    pub fn count(&self, Place { pool, namespace }: &Place) -> usize {
        let names = self.0.get(pool).into_iter().flatten().filter_map(|it| it.get(namespace));
        names.flatten().map(BTreeSet::len).sum()
    }

    /// Why the rest can't.
    pub fn gaps(&self) -> impl Iterator<Item = (Place, &Error)> {
        self.0.iter().flat_map(|(pool, namespaces)| {
            let inner = namespaces.iter().flatten().map(|(name, it)| (&**name, it.as_ref().err()));
            let all = [("", namespaces.as_ref().err())].into_iter().chain(inner);
            all.filter_map(|(namespace, error)| Some((Place::new(pool, namespace), error?)))
        })
    }

    /// Looks wherever the image may be, as its pool or its namespace may be unknown.
    pub fn look_for(&self, image: &Image) -> Sight {
        let Image { pool, namespace, name, .. } = image.as_opened();
        let fits =
            |wanted: &Option<String>, name: &String| wanted.as_ref().is_none_or(|it| it == name);
        let mut sight = Sight::NoPool;
        for (pool, namespaces) in self.0.iter().filter(|(it, _)| fits(&pool, it)) {
            match namespaces {
                Err(error) => sight = Sight::Hidden(error.clone()),
                Ok(_) if matches!(sight, Sight::NoPool) => sight = Sight::NoImage,
                Ok(_) => {}
            }
            for (namespace, names) in
                namespaces.iter().flatten().filter(|(it, _)| fits(&namespace, it))
            {
                match names {
                    Ok(names) if names.contains(&name) => {
                        return Sight::Found(Place::new(pool, namespace).image(&name));
                    }
                    Ok(_) => {}
                    Err(error) => sight = Sight::Hidden(error.clone()),
                }
            }
        }
        sight
    }
}

async fn namespaces(client: &Client, pool: &Pool) -> Result<Namespaces> {
    let reads = pool::places_in(client, pool).await?.into_iter().map(async |place| {
        let names = pool::names(client, &place).await.map(Option::unwrap_or_default);
        Ok((place.namespace, answered(names)?))
    });
    join_all(reads).await.into_iter().collect()
}

/// Sets apart the error of a cluster that doesn't answer, which ends the whole reading.
fn answered<T>(read: Result<T>) -> Result<Result<T>> {
    match read {
        Err(error) if error.kind == ErrorKind::Unreachable => Err(error),
        read => Ok(read),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_missing_only_if_every_place_that_it_may_be_in_was_seen() {
        let names = |names: &[&str]| Ok(names.iter().map(ToString::to_string).collect());
        let denied = Error::new(ErrorKind::Denied, "no");
        let holdings = Holdings(BTreeMap::from([
            (
                "a".into(),
                Ok([("".into(), names(&["db"])), ("t".into(), names(&["db", "web"]))].into()),
            ),
            ("b".into(), Ok([("".into(), names(&[])), ("t".into(), Err(denied.clone()))].into())),
            ("c".into(), Err(denied)),
        ]));
        for (pool, namespace, name, expected) in [
            (Some("a"), Some(""), "db", "a/db"),
            (Some("a"), Some(""), "db@monday", "a/db"),
            (Some("a"), Some(""), "t/web", "a/t/web"),
            (Some("a"), Some(""), "web", "no image"),
            (Some("a"), Some("gone"), "db", "no image"),
            (Some("a"), None, "db", "a/db"),
            (Some("a"), None, "web", "a/t/web"),
            (None, None, "web", "a/t/web"),
            (Some("b"), Some(""), "db", "no image"),
            (Some("b"), None, "db", "hidden"),
            (Some("c"), Some(""), "db", "hidden"),
            (Some("d"), Some(""), "db", "no pool"),
        ] {
            let (pool, namespace) = (pool.map(Into::into), namespace.map(Into::into));
            let image = Image { monitors: Vec::new(), pool, namespace, name: name.into() };
            let sight = match holdings.look_for(&image) {
                Sight::Found(image) => image.to_string(),
                Sight::Hidden(_) => "hidden".into(),
                Sight::NoImage => "no image".into(),
                Sight::NoPool => "no pool".into(),
            };
            assert_eq!(sight, expected, "{image:?}");
        }
    }
}
