//! Which volumes may share an image.

use std::collections::BTreeSet;

use super::{Image, monitor};
use crate::model::Lease;

pub const CLONE_HINT: &str =
    "Remove that volume, or give this one a clone of the image, with clone_of";

/// How a volume uses its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Its mount is what keeps it from writing, so it doesn't matter who else has the device.
    InTreeReader,
    /// It relies on a read-only device. But ceph-csi reuses the one that a node has for an image, whose mode the
    /// first volume decides: beside a writer, either the reader could write or the writer couldn't.
    CsiReader,
    Writer,
}

impl Role {
    pub fn of(is_writable: bool, is_csi: bool) -> Self {
        match (is_writable, is_csi) {
            (true, _) => Self::Writer,
            (false, true) => Self::CsiReader,
            (false, false) => Self::InTreeReader,
        }
    }

    pub fn writes(self) -> bool {
        self == Self::Writer
    }

    pub fn clashes_with(self, other: Self) -> bool {
        self.max(other).writes() && self.min(other) != Self::InTreeReader
    }

    /// The hold of one volume on an image, which overlaps those that it clashes with.
    pub fn lease(self, image: &Image, holder: String) -> Option<Lease> {
        let known = |part: &Option<String>| part.iter().cloned().collect();
        // Each reader has a value of its own here, and a writer matches them all.
        let reader = BTreeSet::from_iter((!self.writes()).then(|| holder.clone()));
        let (monitors, pool) = (monitor::hosts(&image.monitors), known(&image.pool));
        (self != Self::InTreeReader).then(|| Lease {
            key: super::lease_key(&image.name),
            facets: vec![monitors, pool, known(&image.namespace), reader],
            holder,
            conflict: self.conflict(image),
            hint: CLONE_HINT,
        })
    }

    /// What keeps another volume from the image, as a clause that follows this volume's name.
    pub fn conflict(self, image: &Image) -> String {
        match self.writes() {
            true => format!(
                "already writes to the image {image}, which takes no second writer, nor under ceph-csi a reader"
            ),
            false => format!(
                "reads the image {image}, and ceph-csi can't keep a reader apart from a writer"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::Role::*;
    use super::*;

    #[test]
    fn a_writer_shares_its_image_only_with_in_tree_readers() {
        let image = Image { monitors: Vec::new(), pool: None, namespace: None, name: "db".into() };
        let all = [InTreeReader, CsiReader, Writer];
        for (one, other) in iproduct!(all, all) {
            let clash = matches!((one, other), (Writer, Writer | CsiReader) | (CsiReader, Writer));
            let leases = one.lease(&image, "a".into()).zip(other.lease(&image, "b".into()));
            let overlap = leases.is_some_and(|(ours, theirs)| ours.overlaps(&theirs));
            assert_eq!([one.clashes_with(other), overlap], [clash; 2], "{one:?} {other:?}");
        }
    }
}
