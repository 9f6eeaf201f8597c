//! What can be found wrong with a run without applying it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde::Serialize;

use crate::engine::catalog::{Entry, Id};
use crate::engine::{Checked, Mode, Run};
use crate::model::{Ensure, Error, Need};

/// A declaration that is wrong.
#[derive(Debug, Serialize)]
pub struct Problem {
    /// The position of the declaration, or of its bundle.
    #[serde(skip)]
    pub index: usize,
    #[serde(rename = "type")]
    pub type_name: String,
    pub title: String,
    pub error: Error,
}

/// What a run needs of one back end in one target.
#[derive(Default)]
pub struct Needs {
    pub missing_rights: BTreeSet<String>,
    /// Whether the back end's general check of rights applies too, because a type can't name its own.
    pub is_general: bool,
    pub error: Option<Error>,
}

impl Run<'_> {
    /// Every error that can be found without a server.
    pub fn problems(&self) -> Vec<Problem> {
        let levels = [None].into_iter().chain(self.expansions.keys().copied().map(Some));
        let mut errors: BTreeMap<Id, Error> =
            levels.flat_map(|bundle| self.graph(bundle, &self.level(bundle)).1).collect();
        let problems = self.catalog.entries().filter_map(|(id, entry)| {
            let unread = self.expansions.get(&id).filter(|_| entry.hides_members);
            let unread = || unread?.read.as_ref()?.as_ref().err().cloned();
            let error =
                self.catalog.validated(id, entry).err().or_else(unread).or(errors.remove(&id))?;
            let bundle = entry.bundle.and_then(|bundle| self.expansions.get(&bundle));
            let error = bundle.into_iter().fold(error, |error, it| it.locate(id, error));
            let (type_name, title) = (entry.type_name.clone(), entry.title.clone());
            Some(Problem { index: entry.bundle.unwrap_or(id), type_name, title, error })
        });
        problems.collect()
    }

    /// What the valid declarations need, by target and back end.
    pub async fn needs_by_server(&self) -> BTreeMap<(String, &'static str), Needs> {
        let needs_record = |id: Id, entry: &Entry| {
            let members = self.expansions.get(&id).map_or(&[][..], |it| &it.members);
            members.is_empty() || self.recorded(entry, members).next().is_some()
        };
        let entries = self.catalog.entries().filter(|(id, entry)| needs_record(*id, entry));
        let answers = entries.map(async |(id, entry)| {
            let server = (entry.target()?.to_owned(), entry.backend()?);
            let bundle = entry.bundle.and_then(|id| self.catalog.get(id)?.as_bundle());
            let need = match entry.ensure {
                Ensure::Present if bundle.is_some_and(|it| it.prunes) => Need::Prune,
                Ensure::Present => Need::Apply,
                Ensure::Absent => Need::Remove,
            };
            let rights = match entry.checked.as_ref().ok()? {
                Checked::Resource(it) => {
                    it.missing_rights(&self.place(id, entry, Mode::Noop), need).await
                }
                Checked::Bundle(it) => it.inventory.missing_rights(self.session).await.map(Some),
            };
            Some((server, rights))
        });
        let mut all = BTreeMap::<_, Needs>::new();
        for (server, rights) in join_all(answers).await.into_iter().flatten() {
            let needs = all.entry(server).or_default();
            match rights {
                Ok(Some(rights)) => needs.missing_rights.extend(rights),
                Ok(None) => needs.is_general = true,
                Err(error) => needs.error = Some(error),
            }
        }
        all
    }
}
