//! Files of declarations, shaped `TYPE: {TITLE: {attributes}}` as Hiera holds them, plain
//! Kubernetes objects, or Nomad's volume specifications.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use walkdir::WalkDir;

use super::bundle;
use super::foreign::{self, Translation};
use super::listing;
use crate::backends::kubernetes::objects::{documents, helm};
use crate::engine::{Declaration, Registry};
use crate::model::{Attributes, Error, ErrorKind, Result};
use crate::support::input::{Source, places, shown_key};

const TERRAFORM_BLOCKS: [&str; 4] = ["resource \"", "module \"", "provider \"", "terraform {"];

/// Where a declaration was written.
#[derive(Clone, Debug)]
struct Origin {
    source: Arc<Source>,
    document: usize,
    path: Vec<String>,
    /// Whether it is a Kubernetes object, and so stands for the attribute `content`.
    is_plain_object: bool,
}

impl Origin {
    /// A whole document.
    fn new(source: &Arc<Source>, document: usize) -> Self {
        Self { source: source.clone(), document, path: Vec::new(), is_plain_object: false }
    }
}

/// The declarations of some files, and their locations for error messages.
#[derive(Debug, Default)]
pub struct Inputs {
    pub declarations: Vec<Declaration>,
    /// What was left out, and why.
    pub warnings: Vec<String>,
    /// Whether a file may be Terraform's or Pulumi's state.
    takes_states: bool,
    /// The type of the resources in a list that `get` printed.
    listed_type: Option<String>,
    origins: Vec<Origin>,
}

impl From<Declaration> for Inputs {
    fn from(declaration: Declaration) -> Self {
        Self { declarations: vec![declaration], ..Self::default() }
    }
}

impl Inputs {
    /// Reads files, the YAML and JSON files under folders, and standard input for `-`.
    pub fn read(registry: &Registry, paths: &[PathBuf]) -> Result<Self> {
        Self::default().with_files(registry, paths)
    }

    /// As [`read`](Self::read), and told the type of the resources in any list that `get` printed.
    pub fn read_listed(
        registry: &Registry,
        paths: &[PathBuf],
        listed_type: Option<String>,
    ) -> Result<Self> {
        Self { listed_type, ..Self::default() }.with_files(registry, paths)
    }

    /// As [`read`](Self::read), and other tools' states too. A state is a record of the past, so it
    /// is only ever converted.
    pub fn read_to_convert(registry: &Registry, paths: &[PathBuf]) -> Result<Self> {
        Self { takes_states: true, ..Self::default() }.with_files(registry, paths)
    }

    fn with_files(mut self, registry: &Registry, paths: &[PathBuf]) -> Result<Self> {
        for path in paths {
            for source in read_sources(path)? {
                self.add_source(registry, source)?;
            }
        }
        Ok(self)
    }

    /// Adds what a file or a text declares.
    pub fn add_source(&mut self, registry: &Registry, source: Source) -> Result<()> {
        let before = self.declarations.len();
        self.add_data(registry, source)?;
        self.keep_blanks(registry, before);
        Ok(())
    }

    fn keep_blanks(&mut self, registry: &Registry, start: usize) {
        for it in self.declarations.iter_mut().skip(start) {
            keep_blanks(registry, &it.type_name, &mut it.attributes);
        }
    }

    /// As [`add_source`](Self::add_source), for Puppet's data, in which a null is undef.
    pub fn add_data(&mut self, registry: &Registry, source: Source) -> Result<()> {
        let source = Arc::new(source);
        let unfit = |problem: &str| Error::invalid(problem).during(source.name());
        if source.is_hcl() {
            let is_terraform = |line: &str| TERRAFORM_BLOCKS.iter().any(|it| line.starts_with(it));
            if source.text().lines().any(is_terraform) {
                return Err(unfit("is Terraform's code")
                    .hint("Convert its state, or the output of `terraform show -json`"));
            }
            let translation = foreign::volume_spec(registry, source.hcl()?);
            return self.add_translation(Origin::new(&source, 0), translation);
        }
        for (document, value) in source.documents()? {
            let origin = Origin::new(&source, document);
            let is_plain_object = documents::is_object(&value);
            let is_mistyped = value["type"].is_string() && !is_plain_object;
            if foreign::is_volume_spec(&value) || is_mistyped {
                self.add_translation(origin, foreign::volume_spec(registry, value))?;
            } else if let Some(states) = listing::states(&value) {
                let found = listing::declarations(registry, self.listed_type.as_deref(), &states);
                self.add(origin, found)?;
            } else if !foreign::is_state(&value) {
                self.add(Origin { is_plain_object, ..origin }, declarations(registry, value))?;
            } else if self.takes_states {
                self.add_translation(origin, foreign::state(registry, value))?;
            } else {
                return Err(unfit("is Terraform's or Pulumi's state")
                    .hint("Make a manifest of it with `tautline convert`"));
            }
        }
        Ok(())
    }

    fn add_translation(&mut self, origin: Origin, translation: Result<Translation>) -> Result<()> {
        let name = origin.source.name();
        let Translation { declarations, omissions } = translation.map_err(|it| it.during(name))?;
        self.warnings.extend(omissions.iter().map(|omission| format!("{name}: {omission}")));
        self.add(origin, Ok(declarations.into_iter().map(|it| (Vec::new(), it)).collect()))
    }

    /// Reads from standard input the changes that the Resource API passes to `set`:
    /// `{TITLE: {is: {...}, should: {...}}}`. `is` is not trusted, since the server is the truth.
    pub fn of_changes(registry: &Registry, type_name: &str) -> Result<Self> {
        let source = Arc::new(Source::read(Path::new("-"))?);
        registry.find(type_name)?;
        let mut inputs = Self::default();
        for (document, value) in source.documents()? {
            inputs.add(Origin::new(&source, document), changes(type_name, value))?;
        }
        inputs.keep_blanks(registry, 0);
        Ok(inputs)
    }

    /// Adds what one document declares.
    fn add(&mut self, origin: Origin, found: Result<Vec<Placed>>) -> Result<()> {
        let found = found.map_err(|error| origin.source.locate(origin.document, error))?;
        for (path, declaration) in found {
            let content = declaration.attributes.get("content").filter(|_| origin.is_plain_object);
            if let Some(warning) = content.and_then(helm::unfit_hook) {
                self.warnings.push(warning);
                continue;
            }
            self.origins.push(Origin { path, ..origin.clone() });
            self.declarations.push(declaration);
        }
        Ok(())
    }

    /// Adds the file and line to an error in the declaration with that index.
    pub fn locate(&self, index: usize, error: Error) -> Error {
        let origin = self.origins.get(index).filter(|_| error.kind == ErrorKind::Invalid);
        let Some(origin) = origin else { return error };
        let inside = error.path.iter().skip(origin.is_plain_object.into());
        let path: Vec<String> = origin.path.iter().chain(inside).cloned().collect();
        error.during(origin.source.place(origin.document, &path))
    }

    /// Whether the declaration with that index was written as a Kubernetes object.
    pub fn is_plain_object(&self, index: usize) -> bool {
        self.origins.get(index).is_some_and(|origin| origin.is_plain_object)
    }
}

/// [`places::keep_blanks`], also for the members of a bundle.
pub fn keep_blanks(registry: &Registry, type_name: &str, attributes: &mut Attributes) {
    let Ok(found) = registry.find(type_name) else { return };
    places::keep_blanks(Some(found.descriptor()), attributes);
    let members = attributes.get_mut("resources").filter(|_| type_name == bundle::TYPE);
    for (type_name, titles) in members.and_then(Value::as_object_mut).into_iter().flatten() {
        let members = titles.as_object_mut().into_iter().flat_map(|it| it.values_mut());
        members
            .filter_map(Value::as_object_mut)
            .for_each(|it| keep_blanks(registry, type_name, it));
    }
}

/// A declaration, and the path that leads to it in its document.
pub type Placed = (Vec<String>, Declaration);

fn changes(type_name: &str, document: Value) -> Result<Vec<Placed>> {
    let misshapen =
        |path| Error { path, ..Error::invalid(r#"expected {"TITLE": {"should": {attributes}}}"#) };
    let Value::Object(titles) = document else { return Err(misshapen(Vec::new())) };
    let changes = titles.into_iter().map(|(title, mut change)| {
        let Some(Value::Object(should)) = change.get_mut("should").map(Value::take) else {
            return Err(misshapen(vec![title]));
        };
        Ok((vec![title.clone(), "should".into()], Declaration::new(type_name, title, should)))
    });
    changes.collect()
}

fn declarations(registry: &Registry, document: Value) -> Result<Vec<Placed>> {
    if document["apiVersion"].as_str().is_some_and(|it| it.starts_with("kustomize.config.k8s.io/"))
    {
        return Err(Error::invalid("is a kustomization, which has to be built first")
            .hint("Run `kubectl kustomize FOLDER | tautline apply -`"));
    }
    if documents::is_object(&document) {
        return Ok(documents::declarations(document));
    }
    by_type(document, |type_name| match type_name.contains("::") {
        true => Err(Error::invalid(format!("unknown resource type '{type_name}'"))
            .hint("Hiera data is for Puppet to apply. Only `tautline validate` reads it")),
        false => registry.find(type_name).map(drop),
    })
}

/// The declarations in `TYPE: {TITLE: {attributes}}`.
pub fn by_type(document: Value, check_type: impl Fn(&str) -> Result<()>) -> Result<Vec<Placed>> {
    let misshapen = |path: Vec<String>, expected: &str| Error {
        path,
        ..Error::invalid(format!("expected {expected}"))
            .hint("The shape is TYPE: {TITLE: {attributes}}, or a Kubernetes object")
    };
    let Value::Object(types) = document else {
        return Err(misshapen(Vec::new(), "a hash of resource types"));
    };
    let mut found = Vec::new();
    for (type_name, resources) in types {
        if let Err(mut error) = check_type(&type_name) {
            // A key without a value may be a secret that has lost its own key.
            if resources.is_null() && !type_name.contains("::") {
                let quoted = format!("'{type_name}'");
                error.message = error.message.replace(&quoted, &shown_key(&type_name));
            }
            return Err(Error { path: vec![type_name], ..error });
        }
        let resources = match resources {
            Value::Object(resources) => resources,
            Value::Null => continue,
            _ => return Err(misshapen(vec![type_name], "a hash of titles")),
        };
        for (title, attributes) in resources {
            let path = vec![type_name.clone(), title.clone()];
            let attributes = match attributes {
                Value::Object(attributes) => attributes,
                Value::Null => serde_json::Map::new(),
                _ => return Err(misshapen(path, &format!("a hash of attributes under '{title}'"))),
            };
            found.push((path, Declaration::new(&type_name, title, attributes)));
        }
    }
    Ok(found)
}

/// A file, standard input for `-`, or the YAML and JSON files under a folder.
pub fn read_sources(path: &Path) -> Result<Vec<Source>> {
    read_sources_among(path, &["yaml", "yml", "json"])
}

/// As [`read_sources`], for the files with those extensions.
pub fn read_sources_among(path: &Path, extensions: &[&str]) -> Result<Vec<Source>> {
    let files = if path.is_dir() { files_under(path, extensions)? } else { vec![path.to_owned()] };
    if files.is_empty() {
        return Err(Error::invalid("holds no .yaml, .yml or .json file").during(path.display()));
    }
    files.iter().map(|file| Source::read(file)).collect()
}

/// The files that make a folder the input of another tool, and the command that builds it.
const RECIPES: [(&str, &str); 4] = [
    ("kustomization.yaml", "kubectl kustomize"),
    ("kustomization.yml", "kubectl kustomize"),
    ("Kustomization", "kubectl kustomize"),
    ("Chart.yaml", "helm template"),
];

/// The files under a folder, in order. Links are followed, and hidden entries passed over.
fn files_under(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let unreadable = |error| Error::invalid(format!("can't be read: {error}"));
    let mut files = Vec::new();
    for entry in entries.filter_entry(|it| it.depth() == 0 || !is_hidden(it.path())) {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            // An editor's lock is a hidden link to nowhere.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => continue,
            Err(error) => return Err(unreadable(error).during(folder.display())),
        };
        if let Some((file, command)) = RECIPES.iter().find(|(file, _)| path.join(file).is_file()) {
            let path = path.display();
            return Err(Error::invalid(format!(
                "{path}: holds a {file}, so its files aren't meant to be applied as they are"
            ))
            .hint(format!("Run `{command} {path} | tautline apply -`, or name single files")));
        }
        let is_known = |found: &OsStr| extensions.iter().any(|it| found.eq_ignore_ascii_case(it));
        if path.extension().is_some_and(is_known) && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
