//! `tautline_bundle`: many resources under one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::declarations::{self, Inputs};
use super::manifest::mark_sensitive;
use crate::backends::kubernetes::{ApplySet, Client};
use crate::engine::{
    AnyBackend, AnyType, Bundle, Checked, Common, Declaration, Lookup, Members, Registry,
};
use crate::model::{
    Attributes, Descriptor, Ensure, Error, Export, Listing, Purpose, Result, Role, sensitive,
};
use crate::support::input::{Checker, Source};

pub const TYPE: &str = "tautline_bundle";

const EXAMPLE: &str = "
tautline_bundle { 'ceph-csi':
  source    => '/srv/manifests/ceph-csi',
  namespace => 'ceph-csi',
  prune     => true,
}";

/// Many resources under one, such as the YAML that a vendor ships.
///
/// Its members are ordered among themselves and written concurrently, under all the guards that they
/// would have alone. They get its `target`, `owner`, `namespace`, `wait`, `force`, `replace` and
/// `timeout`. A Kubernetes member can't have another `target` or `owner`, but may give its own of the
/// others. `ensure => absent` removes its Kubernetes members, also
/// when only the title is given.
#[derive(Deserialize, JsonSchema)]
pub struct Spec {
    /// YAML or JSON text, as `tautline apply` takes it: Kubernetes objects, or `TYPE: {TITLE: {attributes}}`.
    #[schemars(with = "Option<String>")]
    content: Option<Value>,
    /// Files of such text on the node, or folders of them.
    #[schemars(length(min = 1))]
    source: Option<Vec<PathBuf>>,
    /// Resources of any Tautline types, as `TYPE => {TITLE => {attributes}}`.
    #[schemars(with = "Option<Attributes>")]
    resources: Option<Value>,
    /// The namespace of the members that name none.
    #[schemars(length(min = 1))]
    namespace: Option<String>,
    /// Whether to remove the Kubernetes members that it no longer has, once all others have succeeded.
    prune: Option<bool>,
    /// Whether to wait until its Kubernetes members are ready, as their `wait => auto` does.
    wait: Option<bool>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes the outputs")]
struct Outputs {
    /// The kinds of object that its members may be of.
    kinds: Option<Vec<String>>,
}

#[derive(Default)]
pub struct BundleType {
    descriptor: OnceLock<Descriptor>,
    checker: OnceLock<Result<Checker>>,
}

#[async_trait(?Send)]
impl AnyType for BundleType {
    fn name(&self) -> &str {
        TYPE
    }

    fn backend(&self) -> &'static dyn AnyBackend {
        &PhantomData::<Client>
    }

    fn descriptor(&self) -> &Descriptor {
        self.descriptor.get_or_init(|| {
            Descriptor::new::<Spec>("The bundle's name, without `/`.", Duration::from_secs(120))
                .outputs::<Outputs>()
                .owned()
                .parameters(&["content", "source", "resources", "namespace", "prune", "wait"])
                .filters(&["namespace"])
                .sometimes_secret(&["content", "resources"])
                .keeps_marks(&["content", "resources"])
                .refreshable()
                .example(EXAMPLE)
        })
    }

    fn is_bundle(&self) -> bool {
        true
    }

    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<Common> {
        Common::validate(self.descriptor(), &self.checker, title, attributes)
    }

    fn resolve(self: Arc<Self>, common: Common) -> Result<Checked> {
        let spec: Spec = common.spec().map_err(|error| common.secrets.scrubbed(error))?;
        let name = &common.name;
        if name.is_empty() || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(Error::at("name", format!("{name:?} is not a bundle's name"))
                .hint("Name it without '/', and give its files as source"));
        }
        let lists_members =
            spec.content.is_some() || spec.source.is_some() || spec.resources.is_some();
        let prunes = spec.prune == Some(true);
        if common.ensure == Ensure::Present && prunes && !lists_members {
            return Err(Error::at("prune", "needs content, source or resources beside it"));
        }
        let files =
            spec.source.iter().flatten().map(|path| path.join("").display().to_string()).collect();
        let inventory = Box::new(ApplySet::new(&common, spec.namespace.clone()));
        let reader =
            lists_members.then(|| Box::new(move |types: &_, known| spec.read(types, known)) as _);
        Ok(Checked::Bundle(Bundle { common, prunes, files, reader, inventory }.into()))
    }

    async fn list(
        &self,
        Lookup { session, query, purpose, .. }: Lookup<'_>,
    ) -> Result<Listing<Export>> {
        if purpose == Purpose::Purge {
            return Err(Error::refused("bundles can't be purged")
                .hint("Declare each unwanted one with ensure => absent"));
        }
        ApplySet::new(query, query.spec::<Spec>()?.namespace).all(session).await.map(Listing::from)
    }
}

impl Spec {
    /// The bundle's texts, grouped by attribute or path: each group's name, its files, and whether it
    /// is Sensitive. Each group must declare something.
    fn sources(&self) -> Result<Vec<(String, Vec<Source>, bool)>> {
        let mut groups = Vec::new();
        for (name, value) in [("content", &self.content), ("resources", &self.resources)] {
            let Some(value) = value else { continue };
            let plain = sensitive::unwrapped(value);
            let text = plain.as_str().map_or_else(|| plain.to_string(), String::from);
            groups.push((name.into(), vec![Source::new(name, text)], sensitive::is_wrapped(value)));
        }
        for path in self.source.iter().flatten() {
            // `-` would be the standard input, which carries Puppet's requests.
            let path = if path == Path::new("-") { "./-".into() } else { path.clone() };
            groups.push((path.display().to_string(), declarations::read_sources(&path)?, false));
        }
        Ok(groups)
    }

    fn read(&self, registry: &Registry, known: Option<u64>) -> Result<Option<Members>> {
        let (groups, mut hasher) = (self.sources()?, DefaultHasher::new());
        groups.hash(&mut hasher);
        let fingerprint = hasher.finish();
        if known == Some(fingerprint) {
            return Ok(None);
        }
        let mut inputs = Inputs::default();
        for (name, sources, is_sensitive) in groups {
            let before = inputs.declarations.len();
            for source in sources {
                let found = |inputs: &Inputs| inputs.declarations.len() + inputs.warnings.len();
                let (file, earlier) = (source.name().to_owned(), found(&inputs));
                match self.resources.is_some() && file == "resources" {
                    true => inputs.add_data(registry, source)?,
                    false => inputs.add_source(registry, source)?,
                }
                if found(&inputs) == earlier {
                    return Err(empty(&file));
                }
            }
            if inputs.declarations.len() == before {
                return Err(empty(&name));
            }
            let added = inputs.declarations.iter_mut().skip(before);
            added.filter(|_| is_sensitive).for_each(|declaration| conceal(registry, declaration));
        }
        let (namespace, wait) = (&self.namespace, self.wait == Some(true));
        let defaults = json!({ "namespace": namespace, "wait": wait.then_some("auto") });
        inputs.declarations.iter_mut().for_each(|member| member.set_defaults(defaults.clone()));
        let declarations = std::mem::take(&mut inputs.declarations);
        let warnings = std::mem::take(&mut inputs.warnings);
        let locate = Box::new(move |index, error| inputs.locate(index, error));
        Ok(Some(Members { declarations, warnings, fingerprint, locate: Some(locate) }))
    }
}

fn empty(name: &str) -> Error {
    Error::invalid(format!("{name}: declares nothing"))
        .hint("Check what wrote it. To remove all members, remove the bundle")
}

/// Marks a declaration's properties Sensitive, because they came from a Sensitive text.
fn conceal(registry: &Registry, declaration: &mut Declaration) {
    let Ok(resource_type) = registry.find(&declaration.type_name) else { return };
    mark_sensitive(&mut declaration.attributes, |name| {
        let attribute = resource_type.descriptor().attribute(name).filter(|_| name != "ensure");
        attribute.is_some_and(|it| it.role == Role::Property && !it.never_secret)
    });
}
