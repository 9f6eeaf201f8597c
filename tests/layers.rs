//! Imports point one way: within a folder, a module may use only those in the layers below its own.

#![cfg(test)]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// Lowest first. The modules of one layer don't know each other.
type Layers = &'static [&'static [&'static str]];

const FOLDERS: &[(&str, Layers)] = &[
    (
        "",
        &[
            &["model"],
            &["support"],
            &["settings"],
            &["transport"],
            &["engine"],
            &["backends"],
            &["documents"],
            &["frontends"],
        ],
    ),
    ("backends", &[&["ceph", "kubernetes", "nomad", "spot"]]),
    (
        "backends/kubernetes",
        &[
            &["api"],
            &["cluster"],
            &["ownership"],
            &["lifecycle"],
            &["rbd"],
            &["restore"],
            &["objects", "doctor"],
        ],
    ),
];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The paths from the crate's root that a module's code names, such as `engine::run::Run`.
fn imports(module: &[&str], code: &str) -> Vec<Vec<String>> {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b((?:crate|super)(?:::\w+)*)(?:::\{([^}]*)\})?").unwrap());
    let mut found = Vec::new();
    for named in PATH.captures_iter(code) {
        for leaf in named.get(2).map_or("", |it| it.as_str()).split(',') {
            let mut steps = module.to_vec();
            for step in named[1].split("::").chain([leaf.trim()]) {
                match step {
                    "crate" => steps.clear(),
                    "super" => drop(steps.pop()),
                    "" | "self" => {}
                    step => steps.push(step),
                }
            }
            found.push(steps.into_iter().map(String::from).collect());
        }
    }
    found
}

#[test]
fn finds_imports_however_they_are_written() {
    let found = imports(&["a", "b"], "use crate::x::{self, Y};\nlet c = super::super::z::w();");
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.join("::"))), ["x", "x::Y", "z::w"]);
}

#[test]
fn modules_use_only_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upward = Vec::new();
    for file in sources(root.clone()) {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let module = Vec::from_iter(relative.iter().map(|it| it.to_str().unwrap()));
        let module = module.strip_suffix(&["mod"]).unwrap_or(&module);
        if ["lib", "main"].contains(&module[0]) || module.contains(&"tests") {
            continue;
        }
        let code = std::fs::read_to_string(&file).unwrap();
        let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for used in imports(module, code) {
            let shared = module.iter().zip(&used).take_while(|(a, b)| a == b).count();
            let folder = FOLDERS.iter().find(|(name, _)| *name == module[..shared].join("/"));
            let (Some((_, layers)), Some(own), Some(other)) =
                (folder, module.get(shared), used.get(shared))
            else {
                continue;
            };
            let layer = |name: &str| layers.iter().position(|layer| layer.contains(&name));
            let own = layer(own).unwrap_or_else(|| panic!("give the module {own} a layer"));
            if layer(other).is_some_and(|other| other >= own) {
                upward.push(format!("{} uses {}", relative.display(), used.join("::")));
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}
