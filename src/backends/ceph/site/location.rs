//! Which of the configured Ceph clusters has a volume's image. A volume that names its monitors by their hosts' names,
//! or only by a cluster ID, fits any.

use itertools::Itertools;

use super::holdings::Sight;
use crate::backends::ceph::names::ImageName;
use crate::model::Error;

/// What a Ceph target that has answered, and may be the volume's, shows of its image.
pub struct Candidate {
    /// The target's position among all.
    pub ceph: usize,
    /// That of the first target that leads to the same cluster.
    pub cluster: usize,
    pub is_sure: bool,
    /// Whether the volume is in this target too.
    pub is_home: bool,
    pub sight: Sight,
}

#[derive(Debug)]
pub enum Location {
    Found {
        ceph: usize,
        cluster: usize,
        image: ImageName,
        is_sure: bool,
    },
    Missing {
        ceph: usize,
        is_sure: bool,
    },
    /// The credentials may not look where it would be.
    Hidden {
        ceph: usize,
        error: Error,
    },
    /// Several clusters that may be its own have such an image.
    Ambiguous,
    /// It may be in a cluster that hasn't answered.
    Unanswered,
    /// No configured cluster is its own.
    Elsewhere,
}

/// `is_any_silent` says whether a target that the volume may use has failed to answer.
pub fn locate(mut candidates: Vec<Candidate>, is_any_silent: bool) -> Location {
    let is_sure = candidates.iter().any(|it| it.is_sure);
    candidates.retain(|it| it.is_sure == is_sure);
    // Another target's credentials may show what is hidden from one.
    let seen = candidates.iter().filter(|it| !matches!(it.sight, Sight::Hidden(_)));
    let seen = Vec::from_iter(seen.map(|it| it.cluster));
    candidates.retain(|it| !matches!(it.sight, Sight::Hidden(_)) || !seen.contains(&it.cluster));
    let rank = |it: &Candidate| match it.sight {
        Sight::Found(_) => 0,
        Sight::Hidden(_) => 1,
        Sight::NoImage => 2,
        Sight::NoPool => 3,
    };
    let holders = candidates.iter().filter(|it| rank(it) == 0).unique_by(|it| it.cluster).count();
    let best = candidates.into_iter().min_by_key(|it| (rank(it), !it.is_home));
    match best.map(|it| (it.ceph, it.cluster, it.is_home, it.sight)) {
        Some((_, _, false, Sight::Found(_))) if holders > 1 => Location::Ambiguous,
        Some((ceph, cluster, _, Sight::Found(image))) => {
            Location::Found { ceph, cluster, image, is_sure }
        }
        Some((ceph, .., Sight::Hidden(error))) => Location::Hidden { ceph, error },
        _ if is_any_silent && !is_sure => Location::Unanswered,
        Some((ceph, .., Sight::NoImage)) => Location::Missing { ceph, is_sure },
        Some((ceph, .., Sight::NoPool)) if is_sure => Location::Missing { ceph, is_sure },
        _ => Location::Elsewhere,
    }
}

impl Location {
    pub fn ceph(&self) -> Option<usize> {
        match *self {
            Self::Found { ceph, .. } | Self::Missing { ceph, .. } | Self::Hidden { ceph, .. } => {
                Some(ceph)
            }
            Self::Ambiguous | Self::Unanswered | Self::Elsewhere => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backends::ceph::names::Place;

    /// Each candidate is its cluster's letter, what it shows, and `sure` or `home` if it is.
    #[test]
    fn an_image_is_missing_only_where_no_cluster_could_have_it_unseen() {
        for (candidates, is_any_silent, expected) in [
            (&[][..], false, "Elsewhere"),
            (&[], true, "Unanswered"),
            (&["a found"], true, "Found { ceph: 0"),
            (&["a no-image"], false, "Missing { ceph: 0, is_sure: false"),
            (&["a no-image"], true, "Unanswered"),
            (&["a no-image sure"], true, "Missing { ceph: 0, is_sure: true"),
            (&["a no-pool"], false, "Elsewhere"),
            (&["a no-pool sure"], false, "Missing"),
            (&["a found", "b no-image sure"], false, "Missing { ceph: 1"),
            (&["a no-image home", "b found"], false, "Found { ceph: 1"),
            (&["a no-image", "b hidden"], false, "Hidden { ceph: 1"),
            (&["a hidden sure", "a no-image sure"], false, "Missing { ceph: 1"),
            (&["a found", "b found"], false, "Ambiguous"),
            (&["a found", "b found home"], false, "Found { ceph: 1"),
            (&["a found", "a found"], false, "Found { ceph: 0"),
        ] {
            let all = candidates.iter().enumerate().map(|(ceph, words)| Candidate {
                ceph,
                cluster: usize::from(words.starts_with('b')),
                is_sure: words.ends_with("sure"),
                is_home: words.ends_with("home"),
                sight: match words.split(' ').nth(1) {
                    Some("found") => Sight::Found(Place::new("p", "").image("db")),
                    Some("hidden") => Sight::Hidden(Error::refused("")),
                    Some("no-image") => Sight::NoImage,
                    _ => Sight::NoPool,
                },
            });
            let location = format!("{:?}", locate(all.collect(), is_any_silent));
            assert!(location.starts_with(expected), "{candidates:?}: {location}");
        }
    }
}
