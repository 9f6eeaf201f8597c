//! Imports point one way: a top-level module may use only those in the layers below its own.

#![cfg(test)]

use std::path::{Path, PathBuf};

use regex::Regex;

/// Lowest first. The modules of one layer don't know each other.
const LAYERS: &[&[&str]] = &[
    &["resource"],
    &["wait", "cache", "input", "quantity", "rbd", "readable"],
    &["settings"],
    &["transport"],
    &["http", "program"],
    &["engine"],
    &["ceph", "kubernetes", "nomad", "spot"],
    &["foreign"],
    &["declarations"],
    &["bundle"],
    &["registry", "request"],
    &["manifest", "validation"],
    &["protocol", "task"],
    &["generate"],
    &["cli"],
];

fn layer(module: &str) -> usize {
    let found = LAYERS.iter().position(|layer| layer.contains(&module));
    found.unwrap_or_else(|| panic!("give the module {module} a layer"))
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The top-level modules that code names, in a path or in a group such as `crate::{a, b::C}`.
fn imports(code: &str) -> Vec<String> {
    let path = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    let member = Regex::new(r"(?:^|[{,]\s*)(\w+)").unwrap();
    let inner = Regex::new(r"::\{[^{}]*\}").unwrap();
    let names = |text: &str| {
        let outer = inner.replace_all(text, "");
        member.captures_iter(&outer).map(|it| it[1].to_owned()).collect::<Vec<_>>()
    };
    path.captures_iter(code).flat_map(|it| names(&it[1])).collect()
}

#[test]
fn finds_imports_however_they_are_grouped() {
    let code = "use crate::{cli, http::{Reply, Request}};\nlet a = crate::wait::until();";
    assert_eq!(imports(code), ["cli", "http", "wait"]);
}

#[test]
fn modules_use_only_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upward = Vec::new();
    for file in sources(root.clone()) {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let module = relative.iter().next().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) || file.extension().is_none_or(|it| it != "rs") {
            continue;
        }
        let code = std::fs::read_to_string(&file).unwrap();
        // `super` from a module's top file would be a way round this check.
        let depth = relative.iter().count() - usize::from(relative.ends_with("mod"));
        let escape = format!("\nuse {}", "super::".repeat(depth));
        upward.extend(code.contains(&escape).then(|| format!("{relative:?} leaves by super")));
        for used in imports(&code).iter().filter(|used| *used != module && *used != "seeded") {
            upward.extend(
                (layer(used) >= layer(module)).then(|| format!("{relative:?} uses {used}")),
            );
        }
    }
    assert_eq!(upward, [""; 0]);
}
