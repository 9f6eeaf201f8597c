//! Lets the server work on a large run's first list while the declarations are checked.

use itertools::Itertools;
use tokio::runtime::Handle;

use super::Run;
use crate::engine::catalog::Entry;
use crate::engine::{Declaration, Session};

/// So many resources of one type take long enough to check, and are read with a list anyway.
const MANY: usize = 250;

impl<'s> Run<'s> {
    /// As [`new`](Self::new), for a caller that converges at once, and changes no settings before.
    pub fn with_head_start(session: &'s Session, declarations: Vec<Declaration>) -> Self {
        let counts = declarations.iter().counts_by(|it| &it.type_name);
        let is_common = |it: &&Declaration| counts.get(&it.type_name).is_some_and(|n| *n >= MANY);
        let sample = declarations.iter().find(is_common).cloned();
        let sample = sample.map(|it| Entry::new(&session.registry, it, None)).filter(Entry::keeps);
        let (mut run, runtime) = (Self::new(session, Vec::new()), Handle::current());
        std::thread::scope(|threads| {
            if let Some(resource) = sample.as_ref().and_then(Entry::resource) {
                let prefetch = || runtime.block_on(resource.prefetch(session));
                // Without the thread, the run only starts a little later.
                let _ = std::thread::Builder::new().spawn_scoped(threads, prefetch);
            }
            run.declare(declarations);
        });
        run
    }
}
