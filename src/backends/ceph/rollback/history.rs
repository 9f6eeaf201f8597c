//! What Ceph shows of an image's rollbacks. Snapshots are compared by their IDs, as a name can be used again.

use crate::backends::ceph::automatic::Automatic;
use crate::backends::ceph::live::Snapshot;
use crate::backends::ceph::unfinished::Unfinished;

pub struct History {
    /// A move to another pool or namespace changes it, and numbers the snapshots anew.
    pub image_id: String,
    pub snapshots: Vec<Snapshot>,
    pub unfinished: Option<Unfinished>,
    /// The ID of the last attempt that got its data back, from the image's record.
    pub settled: Option<u64>,
}

impl History {
    pub fn find(&self, name: &str) -> Option<&Snapshot> {
        self.snapshots.iter().find(|it| it.name.name == name)
    }

    /// The present name of the snapshot with that ID.
    pub fn name_of(&self, id: u64) -> Option<&str> {
        self.snapshots.iter().find(|it| it.id == id).map(|it| &*it.name.name)
    }

    /// The snapshots that rollbacks have taken, one for each attempt.
    pub fn attempts(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.iter().filter(|it| Automatic::is_by_rollback(&it.name.name))
    }

    /// The ID of the latest attempt that has left a trace, or 0.
    pub fn last_attempt(&self) -> u64 {
        self.attempts().map(|it| it.id).fold(self.last_write(), u64::max)
    }

    /// The ID of the latest attempt that may have written, or 0. It stays when that snapshot is removed.
    pub fn last_write(&self) -> u64 {
        self.unfinished.as_ref().map(|it| it.attempt).max(self.settled).unwrap_or(0)
    }

    pub fn half_written(&self) -> Option<&Unfinished> {
        self.unfinished.as_ref().filter(|it| !it.is_written)
    }

    /// The unfinished rollback, if it goes to the snapshot that has this name, or that was the last to have it.
    pub fn heading_for(&self, name: &str) -> Option<&Unfinished> {
        self.unfinished.as_ref().filter(|Unfinished { source, .. }| {
            self.find(name).map_or(source.name == name, |it| it.id == source.id)
        })
    }
}

#[cfg(test)]
impl History {
    /// An example. Each snapshot is as large as its ID, and a rollback is `(source, undo, is_written)`, by their IDs.
    pub fn of(snapshots: &[(u64, &str)], rollback: Option<(u64, u64, bool)>) -> Self {
        use crate::backends::ceph::names::ImageName;
        use crate::backends::ceph::unfinished::Mark;

        let image = ImageName::parse("", "p/db").unwrap();
        let snapshot = |&(id, name): &(u64, &str)| Snapshot {
            id,
            ..Snapshot::new(image.snapshot(name), id, None)
        };
        let mark = |id| Mark {
            name: snapshots.iter().find(|it| it.0 == id).map_or("s", |it| it.1).into(),
            id,
        };
        let unfinished = rollback.map(|(source, undo, is_written)| Unfinished {
            source: mark(source),
            undo: mark(undo),
            attempt: undo,
            watcher: None,
            written_size: source,
            size: undo,
            is_untouched: false,
            is_written,
            claim: None,
        });
        Self {
            image_id: "db".into(),
            snapshots: snapshots.iter().map(snapshot).collect(),
            unfinished,
            settled: None,
        }
    }
}
