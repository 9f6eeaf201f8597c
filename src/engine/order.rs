//! Which resource goes before which.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, stream};
use petgraph::algo::{DfsSpace, has_path_connecting, tarjan_scc};
use petgraph::graphmap::DiGraphMap;

use super::catalog::{Entry, Id};
use super::{Mode, Run};
use crate::resource::{Dependent, Ensure, Error, Key, Relations, Result};

/// How many earlier rivals a resource waits for. One would do if no other order got in the way.
const RIVALS: usize = 8;

/// Two resources, the first before the second.
pub type Pair = (Id, Id);

/// Why one resource goes before another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edge {
    /// The second goes on whatever becomes of the first.
    Precedes,
    /// The second is skipped if the first fails.
    Required,
    /// As `Required`, and a change to the first refreshes the second.
    Refreshes,
}

pub type Graph = DiGraphMap<Id, Edge>;

/// The order that follows from what resources name.
#[derive(Default)]
pub struct Autorequires {
    /// A thing is created before its users and removed after them.
    pub required: BTreeSet<Pair>,
    /// Better kept, but never at the price of a cycle.
    pub preferred: BTreeSet<Pair>,
    /// What each removal takes along, if anything.
    dependents: BTreeMap<Id, Vec<Dependent>>,
}

impl Run<'_> {
    /// The automatic order. What a removal needs and holds is read from the server, as it is often
    /// declared by its title alone.
    pub async fn autorequires(&mut self) -> Autorequires {
        let (vacated, dependents) = self.learn_live_relations().await;
        let mut order =
            Autorequires { required: self.required(), dependents, ..Default::default() };
        for (id, dependents) in &order.dependents {
            let declared = dependents.iter().flat_map(|it| self.catalog.naming(&it.key));
            let declared = declared.filter(|(_, other)| self.is_beside(*id, other));
            order.preferred.extend(declared.map(|(other_id, _)| (other_id, *id)));
        }
        let mut wanting = HashMap::<&Key, Vec<(Id, &Entry)>>::new();
        for (id, entry, key) in self.wanted_leases() {
            wanting.entry(key).or_default().push((id, entry));
        }
        for (id, key) in &vacated {
            let successors = wanting
                .get(key)
                .into_iter()
                .flatten()
                .filter(|(other_id, other)| other_id != id && self.is_beside(*id, other));
            order.preferred.extend(successors.map(|(other_id, _)| (*id, *other_id)));
        }
        order
    }

    fn is_beside(&self, id: Id, other: &Entry) -> bool {
        self.catalog.get(id).is_some_and(|entry| entry.is_beside(other))
    }

    fn wanted_leases(&self) -> impl Iterator<Item = (Id, &Entry, &Key)> {
        let present = self.catalog.entries().filter(|(_, entry)| entry.ensure == Ensure::Present);
        present.flat_map(|(id, entry)| {
            let leases = entry.valid_relations().into_iter().flat_map(|it| &it.leases);
            leases.map(move |key| (id, entry, key))
        })
    }

    fn required(&self) -> BTreeSet<Pair> {
        let mut pairs = BTreeSet::new();
        for (id, entry) in self.catalog.entries() {
            let needs = entry.valid_relations().into_iter().flat_map(Relations::needs);
            for (needed_id, needed) in needs.flat_map(|key| self.catalog.counterparts(entry, key)) {
                match (entry.ensure, needed.ensure) {
                    _ if needed_id == id => {}
                    (_, Ensure::Absent) => drop(pairs.insert((id, needed_id))),
                    (Ensure::Present, _) => drop(pairs.insert((needed_id, id))),
                    _ => {}
                }
            }
            if entry.purge {
                // Purge can tell what is declared only once Deferred values are known.
                let unidentified = self.catalog.unidentified();
                let partial =
                    unidentified.filter(|(_, it)| it.partial && it.backend() == entry.backend());
                pairs.extend(partial.map(|(other, _)| (other, id)));
            }
        }
        pairs
    }

    /// The paths whose Puppet `File` resources a declaration autorequires.
    pub fn files(&self) -> impl Iterator<Item = (Id, &String)> {
        let present = self.catalog.entries().filter(|(_, entry)| entry.ensure == Ensure::Present);
        present.flat_map(|(id, entry)| {
            entry.valid_relations().into_iter().flat_map(|it| &it.files).map(move |path| (id, path))
        })
    }

    /// Completes the relations of removals. Returns the leases that they and replacements give up,
    /// and what they take along.
    async fn learn_live_relations(&mut self) -> (Vec<(Id, Key)>, BTreeMap<Id, Vec<Dependent>>) {
        let wants_lease = |(_, entry): (Id, &Entry)| {
            entry.ensure == Ensure::Present
                && entry.relations.iter().any(|it| !it.leases.is_empty())
        };
        let wanting = self.catalog.entries().filter(|it| wants_lease(*it)).count();
        let readable = self.catalog.entries().filter(|(_, entry)| !entry.partial);
        let (mut leaving, mut staying): (Vec<_>, Vec<_>) =
            readable.partition(|(_, entry)| entry.ensure == Ensure::Absent);
        leaving.retain(|(_, entry)| entry.purge || self.catalog.entries().nth(1).is_some());
        staying.retain(|(id, entry)| {
            let may_replace = entry.resource.as_ref().is_ok_and(|it| it.common().replace);
            may_replace && wanting > 1 && wants_lease((*id, entry))
        });
        // An error is passed over here: the resource meets it again in its own turn.
        let reads = leaving.into_iter().chain(staying).map(async |(id, entry)| {
            let scope = self.scope(id, entry, Mode::Preview);
            Some((id, entry.resource.as_ref().ok()?.live_relations(&scope).await?))
        });
        let learned: Vec<_> =
            stream::iter(reads).buffered(self.session.settings.limits.concurrency).collect().await;

        let (mut vacated, mut dependents) = (Vec::new(), BTreeMap::new());
        for (id, (mut live, along)) in learned.into_iter().flatten() {
            dependents.extend((!along.is_empty()).then_some((id, along)));
            self.catalog.edit(id, |entry| {
                let Some(relations) = &mut entry.relations else { return };
                if entry.ensure == Ensure::Present {
                    live.leases.retain(|key| !relations.leases.contains(key));
                } else {
                    relations.aliases.extend(live.aliases);
                    relations.within.extend(live.within);
                    relations.uses.extend(live.uses);
                }
                vacated.extend(live.leases.into_iter().map(|key| (id, key)));
            });
        }
        (vacated, dependents)
    }

    /// The whole order, and the errors that keep resources out of it.
    pub(super) fn graph(&self, automatic: Autorequires) -> (Graph, HashMap<Id, Error>) {
        let (mut graph, mut errors) = (Graph::new(), HashMap::new());
        for (id, entry) in self.catalog.entries() {
            graph.add_node(id);
            match self.links(id, entry) {
                Ok(links) => links.into_iter().for_each(|((first, second), edge)| {
                    let strongest =
                        graph.edge_weight(first, second).map_or(edge, |it| edge.max(*it));
                    graph.add_edge(first, second, strongest);
                }),
                Err(error) => drop(errors.insert(id, error)),
            }
        }
        for (first, second) in automatic.required {
            // As in Puppet, an explicit relationship overrides an automatic one.
            if !graph.contains_edge(second, first) && !graph.contains_edge(first, second) {
                graph.add_edge(first, second, Edge::Required);
            }
        }
        let mut space = DfsSpace::new(&graph);
        for (first, second) in
            automatic.preferred.into_iter().chain(self.turns(&automatic.dependents))
        {
            if !graph.contains_edge(first, second)
                && !has_path_connecting(&graph, second, first, Some(&mut space))
            {
                graph.add_edge(first, second, Edge::Precedes);
            }
        }
        for mut cycle in tarjan_scc(&graph) {
            cycle.sort_unstable();
            if cycle.len() > 1 || cycle.iter().any(|id| graph.contains_edge(*id, *id)) {
                let error = self.cycle_error(&cycle);
                errors.extend(cycle.into_iter().map(|id| (id, error.clone())));
            }
        }
        (graph, errors)
    }

    /// Resources that could affect each other take turns, so that noop and the run agree. Puppet
    /// needs none of this, as it applies one at a time.
    fn turns(&self, dependents: &BTreeMap<Id, Vec<Dependent>>) -> Vec<Pair> {
        let mut contenders = BTreeMap::<_, BTreeSet<Id>>::new();
        let mut pairs = Vec::new();
        for (id, entry, key) in self.wanted_leases() {
            contenders.entry((entry.target(), key)).or_default().insert(id);
            // What is taken along may hold the lease.
            let removals = dependents.keys().filter(|removal| self.is_beside(**removal, entry));
            pairs.extend(removals.map(|removal| (*removal, id)));
        }
        for (id, entry) in self.catalog.entries() {
            for (key, _) in entry.valid_relations().into_iter().flat_map(|it| &it.shares) {
                contenders.entry((entry.target(), key)).or_default().insert(id);
            }
        }
        for (id, dependents) in dependents {
            let target = self.catalog.get(*id).and_then(Entry::target);
            for Dependent { key, .. } in dependents {
                contenders.entry((target, key)).or_default().insert(*id);
            }
        }
        for ids in contenders.into_values().map(Vec::from_iter) {
            for (index, second) in ids.iter().enumerate() {
                pairs.extend(
                    ids.iter().take(index).rev().take(RIVALS).map(|first| (*first, *second)),
                );
            }
        }
        pairs
    }

    fn cycle_error(&self, cycle: &[Id]) -> Error {
        const NAMED: usize = 8;
        let members = cycle.iter().take(NAMED).filter_map(|id| self.catalog.get(*id));
        let members: Vec<_> = members.map(Entry::reference).collect();
        let more = if cycle.len() > NAMED { " and more" } else { "" };
        Error::invalid(format!("it is part of a dependency cycle: {}{more}", members.join(", ")))
            .hint("Check require, before, subscribe and notify")
    }

    fn links(&self, id: Id, entry: &Entry) -> Result<Vec<(Pair, Edge)>> {
        let edges = entry.meta.links.iter().map(|link| {
            let other = self.find(&link.type_name, &link.title).ok_or_else(|| {
                Error::at(
                    link.name,
                    format!("{}[{}] is not declared in these files", link.type_name, link.title),
                )
            })?;
            let pair = if link.other_goes_first() { (other, id) } else { (id, other) };
            Ok((pair, if link.refreshes() { Edge::Refreshes } else { Edge::Required }))
        });
        edges.collect()
    }

    /// Every error that can be found without a server.
    pub fn problems(&self) -> Vec<(Id, Error)> {
        let automatic = Autorequires { required: self.required(), ..Autorequires::default() };
        let (_, mut errors) = self.graph(automatic);
        let problems = self.catalog.entries().filter_map(|(id, entry)| {
            Some((id, self.catalog.validated(id, entry).err().or_else(|| errors.remove(&id))?))
        });
        problems.collect()
    }
}
