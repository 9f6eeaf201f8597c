//! Dependency cycles as Puppet would find them: through classes, other modules' resources, and the
//! autorequires of ours.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use indexmap::IndexSet;
use petgraph::algo::{astar, tarjan_scc};
use petgraph::graphmap::DiGraphMap;

use super::site::Site;
use crate::engine::{Declaration, LINK_NAMES, Run, cycle_error, references};
use crate::model::Error;

/// The files in Puppet's confdir that every resource autorequires.
const SETTINGS: [&str; 2] = ["tautline.yaml", "kubernetes.conf"];

/// A resource's type, in lower case, and its title.
pub type Reference = (String, String);

/// Each resource is two vertices, so that what it contains can lie between them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Vertex {
    Start(usize),
    End(usize),
}

impl Vertex {
    fn resource(self) -> usize {
        let (Self::Start(index) | Self::End(index)) = self;
        index
    }
}

/// Gives each reference a number. The site's resources come first, in their order.
struct Numbers(IndexSet<Reference>);

impl Numbers {
    fn of(&mut self, (type_name, title): Reference) -> usize {
        let title = match type_name.as_str() {
            "class" => title.trim_start_matches("::").to_lowercase(),
            _ => title,
        };
        self.0.insert_full((type_name, title)).0
    }
}

/// Each cycle, with the index of a resource in it. `run` holds the resources at the indices `own`.
pub fn find(site: &Site, run: &Run<'_>, own: &[usize]) -> Vec<(usize, Error)> {
    let mut numbers = Numbers(IndexSet::new());
    let named = site.resources.iter().map(|it| (it.type_name.clone(), it.title.clone()));
    let declared: Vec<usize> = named.map(|reference| numbers.of(reference)).collect();
    let mut order = explicit(site, &declared, &mut numbers);
    for (first, second) in automatic(site, run, own) {
        let Some((first, second)) = declared.get(first).zip(declared.get(second)) else { continue };
        // An explicit relationship overrides an automatic one.
        if !order.contains(&(*second, *first)) {
            order.insert((*first, *second));
        }
    }

    let mut graph = DiGraphMap::<Vertex, ()>::new();
    for (outer, inner) in site.containment.iter().cloned() {
        let (outer, inner) = (numbers.of(outer), numbers.of(inner));
        graph.add_edge(Vertex::Start(outer), Vertex::Start(inner), ());
        graph.add_edge(Vertex::End(inner), Vertex::End(outer), ());
    }
    graph.extend((0..numbers.0.len()).map(|it| (Vertex::Start(it), Vertex::End(it))));
    graph.extend(order.into_iter().map(|(a, b)| (Vertex::End(a), Vertex::Start(b))));

    let indices: HashMap<usize, usize> = declared.into_iter().zip(0..).collect();
    let tangles = tarjan_scc(&graph).into_iter().filter(|tangle| tangle.len() > 1);
    let cycles = tangles.filter_map(|tangle| {
        let index = |vertex: &Vertex| indices.get(&vertex.resource()).copied();
        let candidates = tangle.iter().filter_map(|vertex| Some((index(vertex)?, *vertex)));
        let (index, from) = candidates.min_by_key(|it| (own.binary_search(&it.0).is_err(), *it))?;
        let closes = |vertex| graph.contains_edge(vertex, from);
        let (_, path) = astar(&graph, from, closes, |_| 1, |_| 0)?;
        let path: IndexSet<usize> = path.into_iter().map(Vertex::resource).collect();
        let named = path.into_iter().filter_map(|number| numbers.0.get_index(number));
        Some((index, cycle_error(named.map(|(type_name, title)| format!("{type_name}[{title}]")))))
    });
    cycles.collect()
}

fn explicit(site: &Site, declared: &[usize], numbers: &mut Numbers) -> BTreeSet<(usize, usize)> {
    let mut order = BTreeSet::new();
    for (resource, own) in site.resources.iter().zip(declared.iter().copied()) {
        for name in LINK_NAMES {
            let value = resource.attributes.get(name).unwrap_or_default();
            for other in references(name, value).unwrap_or_default() {
                let other = numbers.of(other);
                let follows = matches!(name, "require" | "subscribe");
                order.insert(if follows { (other, own) } else { (own, other) });
            }
        }
    }
    order
}

/// What the bridge autorequires, as pairs of the site's indices.
fn automatic(site: &Site, run: &Run<'_>, own: &[usize]) -> Vec<(usize, usize)> {
    let files = site.resources.iter().enumerate().filter(|(_, it)| it.type_name == "file");
    let files: Vec<File<'_>> = files.map(File::new).collect();
    let index = |id: usize| own.get(id).copied();
    let required = run.autorequires(None).required.into_iter();
    let required = required.filter_map(|(first, second)| index(first).zip(index(second)));
    let read = run.files().into_iter().filter_map(|(id, path)| Some((index(id)?, path)));
    let read = read.flat_map(|(resource, path)| {
        files.iter().filter(|file| file.writes(path)).map(move |file| (file.index, resource))
    });
    let settings = files.iter().filter(|file| SETTINGS.iter().any(|it| file.path.ends_with(it)));
    let settings = settings.flat_map(|file| own.iter().map(|resource| (file.index, *resource)));
    required.chain(read).chain(settings).collect()
}

/// One of Puppet's `File` resources.
struct File<'a> {
    index: usize,
    path: &'a Path,
    copies_tree: bool,
}

impl<'a> File<'a> {
    fn new((index, resource): (usize, &'a Declaration)) -> Self {
        let given =
            |name| resource.attributes.get(name).filter(|it| !it.is_null() && **it != false);
        let path = given("path").and_then(|it| it.as_str()).unwrap_or(&resource.title);
        let copies_tree = given("source").and(given("recurse")).is_some();
        Self { index, path: Path::new(path), copies_tree }
    }

    /// A path that ends in a slash stands for all that is under it, too.
    fn writes(&self, path: &str) -> bool {
        self.path == Path::new(path)
            || (path.ends_with('/') && self.path.starts_with(path))
            || (self.copies_tree && Path::new(path).starts_with(self.path))
    }
}
