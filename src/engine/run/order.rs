//! Which resource goes before which.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use petgraph::algo::{DfsSpace, has_path_connecting, tarjan_scc};
use petgraph::graphmap::DiGraphMap;

use super::Dependent;
use crate::engine::Run;
use crate::engine::catalog::{Entry, Id};
use crate::engine::links::Link;
use crate::model::{Ensure, Error, Key, Relations, Result, Tier};

/// Among resources that contend for one thing, how many earlier ones each waits for. One would be
/// enough, but an edge is dropped where it would close a cycle.
const MAX_PREDECESSORS: usize = 8;

/// IDs from here on stand for no resource. Each is a point that one group passes before another starts,
/// which takes far fewer edges than one for each pair.
pub const FIRST_BARRIER: Id = Id::MAX / 2;

/// Two resources, the first before the second.
pub type Pair = (Id, Id);

/// Why one resource goes before another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edge {
    /// Order only: the second runs even if the first fails.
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
    /// Pairs that are dropped where they would close a cycle.
    pub preferred: BTreeSet<Pair>,
}

impl Run<'_> {
    /// The members of a bundle or, for `None`, the top-level entries.
    pub fn level(&self, bundle: Option<Id>) -> Vec<Id> {
        self.catalog.entries().filter(|(_, it)| it.bundle == bundle).map(|(id, _)| id).collect()
    }

    /// Maps a pair to one level: a bundle, or the top level, where a bundle stands for its members.
    fn lift(&self, bundle: Option<Id>, (first, second): Pair) -> Option<Pair> {
        let lift = |id: Id| match (self.catalog.get(id)?.bundle, bundle) {
            (own, None) => Some(own.unwrap_or(id)),
            (own, _) => (own == bundle).then_some(id),
        };
        Some((lift(first)?, lift(second)?)).filter(|(first, second)| first != second)
    }

    /// The automatic order within a bundle or, for `None`, at the top level.
    pub fn autorequires(&self, bundle: Option<Id>) -> Autorequires {
        let mut order = Autorequires::default();
        let mut containments = BTreeSet::new();
        for (pair, is_containment) in self.needs() {
            match self.lift(bundle, pair) {
                Some(lifted) if lifted == pair => order.required.insert(pair),
                Some(lifted) if is_containment => containments.insert(lifted),
                // Requiring this could close a cycle: a bundle often creates the namespace of a Secret
                // that its own workloads use.
                Some(lifted) => order.preferred.insert(lifted),
                None => false,
            };
        }
        let mut graph = DiGraphMap::<Id, ()>::from_edges(&order.required);
        for (first, second) in containments {
            let has_both = graph.contains_node(first) && graph.contains_node(second);
            if !(has_both && has_path_connecting(&graph, second, first, None)) {
                graph.add_edge(first, second, ());
                order.required.insert((first, second));
            }
        }
        let preferred =
            [self.handovers(), self.departures(), self.set_leaders(), self.precedences()].concat();
        order.preferred.extend(preferred.into_iter().filter_map(|it| self.lift(bundle, it)));
        order.preferred.retain(|pair| !order.required.contains(pair));
        order
    }

    /// What a removal would take along or harm goes or changes before it.
    pub fn clearances(&self) -> Vec<Pair> {
        let cascades =
            self.live.cascades.iter().flat_map(|(id, keys)| keys.iter().map(|key| (key, *id)));
        let mut pairs = Vec::new();
        for (key, id) in cascades.chain(self.live.users.iter().map(|(key, id)| (key, *id))) {
            let declared = self.catalog.naming(key).filter(|(_, it)| self.has_same_target(id, it));
            pairs.extend(declared.map(|(other, _)| (other, id)));
        }
        pairs
    }

    /// What is to stop needing a thing of another back end, before that goes or locks it out.
    pub fn departures(&self) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for (Dependent { key, elsewhere }, id) in &self.live.dependents {
            let target = elsewhere.as_deref().or_else(|| self.catalog.get(*id)?.target());
            let (there, others): (Vec<_>, Vec<_>) =
                self.catalog.naming(key).partition(|(_, it)| it.target() == target);
            // It may be declared through another target of the same server.
            let declared = if there.is_empty() { others } else { there };
            pairs.extend(declared.into_iter().map(|(other, _)| (other, *id)));
        }
        pairs
    }

    /// The [`clearances`](Self::clearances), and a resource that gives up a lease before one that wants it.
    fn handovers(&self) -> Vec<Pair> {
        let (mut pairs, wanting) = (self.clearances(), self.wanted_leases().into_group_map());
        for (id, key) in &self.live.vacated {
            let target = self.catalog.get(*id).and_then(Entry::target);
            pairs.extend(wanting.get(&(target, key)).into_iter().flatten().map(|it| (*id, *it)));
        }
        pairs
    }

    fn precedences(&self) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for (id, entry, Relations { precedes, .. }) in self.catalog.kept() {
            let later = precedes.iter().flat_map(|key| self.catalog.counterparts(entry, key));
            pairs.extend(later.filter(|(_, it)| it.keeps()).map(|(other, _)| (id, other)));
        }
        pairs
    }

    fn has_same_target(&self, id: Id, other: &Entry) -> bool {
        self.catalog.get(id).is_some_and(|entry| entry.has_same_target(other))
    }

    /// Each lease by its target and key, with a resource that wants it.
    fn wanted_leases(&self) -> impl Iterator<Item = ((Option<&str>, &Key), Id)> {
        let kept = self.catalog.kept();
        kept.flat_map(|(id, entry, it)| {
            it.leases.iter().map(move |key| ((entry.target(), key), id))
        })
    }

    /// Orders each thing before its users, or after them if it is removed. The flag is true if the
    /// thing contains the user, as a namespace does.
    pub fn needs(&self) -> Vec<(Pair, bool)> {
        let mut pairs = Vec::new();
        for (id, entry, relations) in self.catalog.valid() {
            for key in relations.needs() {
                let is_containment = relations.within.contains(key);
                for (needed_id, needed) in self.catalog.counterparts(entry, key) {
                    match (entry.ensure, needed.ensure) {
                        (_, Ensure::Absent) => pairs.push(((id, needed_id), is_containment)),
                        (Ensure::Present, _) => pairs.push(((needed_id, id), is_containment)),
                        _ => {}
                    }
                }
            }
            if entry.is_unnamed() {
                // Purge can tell what is declared only once Deferred values are known.
                let unidentified = self.catalog.unidentified();
                let partial =
                    unidentified.filter(|(_, it)| it.partial && it.may_be_on(entry.backend()));
                pairs.extend(partial.map(|(other, _)| ((other, id), entry.bundle.is_none())));
            }
        }
        pairs
    }

    /// The paths whose Puppet `File` resources a declaration autorequires.
    pub fn files(&self) -> BTreeSet<(Id, &String)> {
        let kept =
            self.catalog.kept().map(|(id, entry, it)| (entry.bundle.unwrap_or(id), &it.files));
        kept.flat_map(|(id, paths)| paths.iter().map(move |path| (id, path))).collect()
    }

    /// The files that should preferably be written before any removal or prune: the sources of all
    /// bundles. A new version of one may declare the thing that would be removed.
    pub fn preferred_files(&self) -> BTreeSet<(Id, &String)> {
        let bundles = self.expansions.keys().filter_map(|id| self.catalog.get(*id));
        let sources: Vec<_> =
            bundles.filter_map(Entry::valid_relations).flat_map(|it| &it.files).collect();
        let removers = self.catalog.entries().filter(|(_, entry)| {
            entry.bundle.is_none()
                && (entry.ensure == Ensure::Absent || entry.as_bundle().is_some_and(|it| it.prunes))
        });
        removers.flat_map(|(id, _)| sources.iter().map(move |path| (id, *path))).collect()
    }

    /// The dependency graph of some entries of a bundle, or of the top level, and the errors of those
    /// that have a bad reference or are in a cycle.
    pub fn graph(&self, bundle: Option<Id>, ids: &[Id]) -> (Graph, HashMap<Id, Error>) {
        let (mut graph, mut errors) = (Graph::new(), HashMap::new());
        ids.iter().for_each(|id| _ = graph.add_node(*id));
        for (id, entry) in ids.iter().filter_map(|id| Some((*id, self.catalog.get(*id)?))) {
            match self.links(id, entry) {
                Ok(links) => links.into_iter().for_each(|((first, second), edge)| {
                    let strongest =
                        graph.edge_weight(first, second).map_or(edge, |it| edge.max(*it));
                    graph.add_edge(first, second, strongest);
                }),
                Err(error) => drop(errors.insert(id, error)),
            }
        }
        let (automatic, among) = (self.autorequires(bundle), BTreeSet::from_iter(ids));
        let is_inside = |(first, second): &Pair| among.contains(first) && among.contains(second);
        for (first, second) in automatic.required.into_iter().filter(is_inside) {
            // As in Puppet, an explicit relationship overrides an automatic one.
            if !graph.contains_edge(second, first) && !graph.contains_edge(first, second) {
                graph.add_edge(first, second, Edge::Required);
            }
        }
        let contentions = self.contentions().into_iter().filter_map(|pair| self.lift(bundle, pair));
        let mut barriers = Vec::new();
        for ((first, second), barrier) in self.stages(ids).into_iter().zip(FIRST_BARRIER..) {
            barriers.extend(first.into_iter().map(|id| (id, barrier)));
            barriers.extend(second.into_iter().map(|id| (barrier, id)));
        }
        let preferred =
            automatic.preferred.into_iter().chain(contentions).filter(is_inside).chain(barriers);
        // What a volume has failed to leave stays, as under Puppet.
        let departures = self.departures().into_iter().filter_map(|pair| self.lift(bundle, pair));
        let departures = BTreeSet::from_iter(departures);
        let mut space = DfsSpace::new(&graph);
        for (first, second) in preferred {
            graph.add_node(first.max(second));
            if !graph.contains_edge(first, second)
                && !has_path_connecting(&graph, second, first, Some(&mut space))
            {
                let is_required = departures.contains(&(first, second));
                graph.add_edge(
                    first,
                    second,
                    if is_required { Edge::Required } else { Edge::Precedes },
                );
            }
        }
        for mut cycle in tarjan_scc(&graph) {
            cycle.sort_unstable();
            if cycle.len() > 1 || cycle.iter().any(|id| graph.contains_edge(*id, *id)) {
                let members = cycle.iter().filter_map(|id| self.catalog.get(*id));
                let error = cycle_error(members.map(Entry::to_string));
                errors.extend(cycle.into_iter().map(|id| (id, error.clone())));
            }
        }
        (graph, errors)
    }

    /// Serializes resources that could affect each other, so that noop and the real run agree. Puppet
    /// needs none of this, as it applies one resource at a time.
    fn contentions(&self) -> Vec<Pair> {
        let mut contenders = BTreeSet::from_iter(self.wanted_leases());
        for (id, entry, Relations { shares, .. }) in self.catalog.valid() {
            contenders.extend(shares.iter().map(|(key, _)| ((entry.target(), key), id)));
        }
        for (id, cascade) in &self.live.cascades {
            let target = self.catalog.get(*id).and_then(Entry::target);
            contenders.extend(cascade.iter().map(|key| ((target, key), *id)));
        }
        let mut pairs = Vec::new();
        for (thing, second) in &contenders {
            let earlier = contenders.range((*thing, 0)..(*thing, *second)).rev();
            pairs.extend(earlier.take(MAX_PREDECESSORS).map(|(_, first)| (*first, *second)));
        }
        pairs
    }

    /// Groups of which the first goes before the second, unless something else decides.
    fn stages(&self, ids: &[Id]) -> Vec<(Vec<Id>, Vec<Id>)> {
        let valid = |id: &Id| {
            self.catalog.get(*id).and_then(|it| Some((*id, it.ensure, it.valid_relations()?)))
        };
        let valid = Vec::from_iter(ids.iter().filter_map(valid));
        let tiers = |ensure, tiers: &[Tier]| {
            let picked = valid.iter().filter(|it| it.1 == ensure && tiers.contains(&it.2.tier));
            Vec::from_iter(picked.map(|it| it.0))
        };
        let (hook, operated, ordinary) = (Tier::Intercepting, Tier::Operated, Tier::Ordinary);
        // A removal may take along the holder of a lease.
        let cascading =
            ids.iter().copied().filter(|id| self.live.cascades.contains_key(id)).collect();
        let leasing = valid.iter().filter(|it| it.1 == Ensure::Present && !it.2.leases.is_empty());
        let mut stages = vec![
            (tiers(Ensure::Present, &[operated, ordinary]), tiers(Ensure::Present, &[hook])),
            (tiers(Ensure::Absent, &[hook]), tiers(Ensure::Absent, &[operated, ordinary])),
            (tiers(Ensure::Absent, &[operated]), tiers(Ensure::Absent, &[ordinary])),
            (cascading, leasing.map(|it| it.0).collect()),
        ];
        stages.retain(|(first, second)| !first.is_empty() && !second.is_empty());
        stages
    }

    fn links(&self, id: Id, entry: &Entry) -> Result<Vec<(Pair, Edge)>> {
        let edges = entry.meta.links.iter().map(|Link { name, type_name, title }| {
            let place = if entry.bundle.is_some() { "this bundle" } else { "these files" };
            let missing =
                || Error::at(name, format!("{type_name}[{title}] is not declared in {place}"));
            let other = self.catalog.find(entry.bundle, type_name, title).ok_or_else(missing)?;
            let (follows, refreshes) =
                (matches!(*name, "require" | "subscribe"), matches!(*name, "subscribe" | "notify"));
            let pair = if follows { (other, id) } else { (id, other) };
            Ok((pair, if refreshes { Edge::Refreshes } else { Edge::Required }))
        });
        edges.collect()
    }
}

/// The error of each resource in a cycle, given references to them all.
pub fn cycle_error(mut members: impl Iterator<Item = String>) -> Error {
    const NAMED: usize = 8;
    let named: Vec<_> = members.by_ref().take(NAMED).collect();
    let more = if members.next().is_some() { " and more" } else { "" };
    Error::invalid(format!("it is part of a dependency cycle: {}{more}", named.join(", ")))
        .hint("Check require, before, subscribe and notify")
}
