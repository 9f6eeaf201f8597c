//! `tautline_bundle`: many resources under one.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::declarations::{self, Inputs};
use crate::backends::kubernetes::objects::OBJECT_TYPE;
use crate::backends::kubernetes::ownership::applyset::{self, Name, Parent, Reach};
use crate::backends::kubernetes::{Client, Context};
use crate::engine::{
    AnyType, Bundle, Declaration, Members, Mode, Record, Registry, Server, Survey, register_bundle,
};
use crate::model::{
    Attributes, Descriptor, Ensure, Error, ErrorKind, Export, Found, Listing, Need, Relations,
    ResourceType, Result, Role, Transition, Verdict, Warnings, bundle_key, sensitive,
};
use crate::support::input::Source;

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

pub struct Wanted {
    name: String,
    spec: Spec,
}

pub fn resource_type() -> Arc<dyn AnyType> {
    register_bundle(BundleType)
}

struct BundleType;

#[async_trait]
impl ResourceType for BundleType {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Parent;
    /// The engine applies a bundle through [`Bundle`].
    type Write = Infallible;

    const CONDITIONAL_WRITES: bool = true;

    fn name(&self) -> &str {
        TYPE
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor::new::<Spec>("The bundle's name, without `/`.", Duration::from_secs(120))
            .outputs::<Outputs>()
            .owned()
            .parameters(&["content", "source", "resources", "namespace", "prune", "wait"])
            .filters(&["namespace"])
            .sometimes_secret(&["content", "resources"])
            .keeps_marks(&["content", "resources"])
            .refreshable()
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        if name.is_empty() || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(Error::at("name", format!("{name:?} is not a bundle's name"))
                .hint("Name it without '/', and give its files as source"));
        }
        let wanted = Wanted { name: name.into(), spec };
        if ensure == Ensure::Present && wanted.prunes() && !wanted.lists_members() {
            return Err(Error::at("prune", "needs content, source or resources beside it"));
        }
        Ok(wanted)
    }

    fn relations(&self, Wanted { name, spec }: &Wanted) -> Relations {
        let files = spec.source.iter().flatten().map(|path| path.join("").display().to_string());
        Relations { files: files.collect(), ..Relations::of(bundle_key(name)) }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Parent>> {
        Ok(Some(Parent::read(context, context.owner, wanted.place()).await?).filter(Parent::exists))
    }

    async fn list(&self, context: &Context<'_>, query: Spec) -> Result<Listing<Parent>> {
        Parent::all(context, query.namespace.as_deref()).await.map(Listing::from)
    }

    fn export(&self, live: &Parent) -> Result<Export> {
        Export::new(live.name(), json!({ "kinds": live.reach.kinds }))
    }

    fn columns(&self, live: &Parent) -> Vec<(&'static str, String)> {
        let kinds = live.reach.kinds.iter().filter_map(|kind| kind.split('.').next());
        vec![("kinds", kinds.collect::<Vec<_>>().join(","))]
    }

    async fn missing_rights(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        _: Need,
    ) -> Result<Option<Vec<String>>> {
        match Parent::read(context, context.owner, wanted.place()).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                Ok(Some(vec![format!("to read a bundle's record: {}", error.message)]))
            }
            parent => parent?.missing_rights(context).await.map(Some),
        }
    }

    /// Only a bundle that lists no members comes here, and asserts that it exists.
    async fn plan(
        &self,
        _: &Context<'_>,
        _: &Wanted,
        transition: Transition<'_, Parent>,
    ) -> Result<Verdict<Infallible>> {
        match transition {
            Transition::Create => Err(Error::needed_to_create("content, source or resources")),
            _ => Ok(Verdict::InSync),
        }
    }

    async fn apply(&self, _: &Context<'_>, _: &Wanted, write: Infallible) -> Result<Found<Parent>> {
        match write {}
    }
}

impl Wanted {
    fn place(&self) -> Name<'_> {
        Name { name: &self.name, namespace: self.spec.namespace.as_deref() }
    }

    /// The bundle's texts, grouped by attribute or path: each group's name, its files, and whether it
    /// is Sensitive. Each group must declare something.
    fn sources(&self) -> Result<Vec<(String, Vec<Source>, bool)>> {
        let mut groups = Vec::new();
        for (name, value) in [("content", &self.spec.content), ("resources", &self.spec.resources)]
        {
            let Some(value) = value else { continue };
            let plain = sensitive::unwrapped(value);
            let text = plain.as_str().map_or_else(|| plain.to_string(), String::from);
            groups.push((name.into(), vec![Source::new(name, text)], sensitive::is_wrapped(value)));
        }
        for path in self.spec.source.iter().flatten() {
            // `-` would be the standard input, which carries Puppet's requests.
            let path = if path == Path::new("-") { "./-".into() } else { path.clone() };
            groups.push((path.display().to_string(), declarations::read_sources(&path)?, false));
        }
        Ok(groups)
    }
}

fn empty(name: &str) -> Error {
    Error::invalid(format!("{name}: declares nothing"))
        .hint("Check what wrote it. To remove all members, remove the bundle")
}

/// Marks a declaration's properties Sensitive, because they came from a Sensitive text.
fn conceal(registry: &Registry, declaration: &mut Declaration) {
    let Ok(resource_type) = registry.find(&declaration.type_name) else { return };
    for (name, value) in declaration.attributes.iter_mut().filter(|(name, _)| *name != "ensure") {
        let attribute = resource_type.descriptor().attribute(name);
        if attribute.is_some_and(|it| it.role == Role::Property && !it.never_secret) {
            *value = sensitive::wrap(value.take());
        }
    }
}

#[async_trait]
impl Bundle for Wanted {
    fn lists_members(&self) -> bool {
        let Spec { content, source, resources, .. } = &self.spec;
        content.is_some() || source.is_some() || resources.is_some()
    }

    fn prunes(&self) -> bool {
        self.spec.prune == Some(true)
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
                inputs.add_source(registry, source)?;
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
        let (namespace, wait) = (&self.spec.namespace, self.spec.wait == Some(true));
        let defaults = json!({ "namespace": namespace, "wait": wait.then_some("auto") });
        inputs.declarations.iter_mut().for_each(|member| member.set_defaults(defaults.clone()));
        Ok(Some(Members {
            declarations: std::mem::take(&mut inputs.declarations),
            warnings: std::mem::take(&mut inputs.warnings),
            fingerprint,
            locate: Box::new(move |index, error| inputs.locate(index, error)),
        }))
    }

    async fn survey(
        &self,
        server: Server<'_>,
        declared: &[&Relations],
        finds_former_members: bool,
    ) -> Result<Survey> {
        let (connection, warnings) =
            (server.session.connect(server.target).await?, Warnings::default());
        let context = connection.reading(server.owner, &warnings);
        let keys: BTreeSet<_> = declared.iter().flat_map(|relations| relations.keys()).collect();
        let mut parent = Parent::read(&context, context.owner, self.place()).await?;
        parent.inherit(&context, self.place(), &keys).await?;
        let mut former_members = Listing::default();
        if finds_former_members {
            let Listing { items, gaps } = parent.members(&context).await?;
            let removal = |title| Declaration::new(OBJECT_TYPE, title, Attributes::new()).removal();
            let undeclared = items.into_iter().filter(|member| !keys.contains(&member.key));
            former_members =
                Listing { items: undeclared.map(|it| removal(it.title)).collect(), gaps };
        }
        let needed = Reach::of(declared.iter().map(|relations| &relations.identity));
        let (exists, is_covered) = (parent.exists(), needed.with(&parent.reach) == parent.reach);
        Ok(Survey {
            membership: parent.membership(),
            exists,
            is_complete: exists && is_covered,
            former_members,
        })
    }

    async fn record(&self, server: Server<'_>, record: Record<'_>, mode: Mode) -> Result<()> {
        let (connection, warnings) =
            (server.session.connect(server.target).await?, Warnings::default());
        let context =
            Context { noop: mode != Mode::Apply, ..connection.reading(server.owner, &warnings) };
        let (Record::Widen(membership, _)
        | Record::Narrow(membership, _)
        | Record::Remove(membership)) = record;
        let reach = |present: Reach| match &record {
            Record::Widen(_, keys) => Some(Reach::of(keys.iter().copied()).with(&present)),
            Record::Narrow(_, keys) => Some(Reach::of(keys.iter().copied())),
            Record::Remove(_) => None,
        };
        applyset::update(&context, self.place(), membership, reach).await
    }
}
