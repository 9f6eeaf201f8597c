//! A checked declaration of either type, and how it differs from a live volume.

use std::path::PathBuf;

use super::constraint::Constraint;
use super::paths;
use super::spec::Spec;
use super::volume::Volume;
use crate::backends::nomad::size::{self, DeclaredRange, Range};
use crate::backends::nomad::wire::is_uuid;
use crate::backends::nomad::workflow::Workflow;
use crate::backends::nomad::{Client, key, namespace, node};
use crate::model::{Change, Changes, Ensure, Error, Key, Relations, Result};

pub const KIND: &str = "host volume";
/// The `node_id` that means the node of the agent that Tautline talks to.
pub const LOCAL: &str = "local";

/// A checked declaration.
#[derive(Debug)]
pub struct Wanted {
    pub workflow: Workflow,
    pub title: String,
    pub name: String,
    /// The node's name from the title, if `node_id` also gives its ID, as in an export. The two must agree.
    pub node_name: Option<String>,
    /// Whether it declares nothing but existence, as `get` does.
    pub only_looks: bool,
    pub ensure: Ensure,
    pub capacity: Option<i64>,
    pub range: DeclaredRange,
    /// The keys of a registration's directory.
    uses: Vec<Key>,
    pub spec: Spec,
}

impl Wanted {
    /// `title` is `[NAMESPACE/]NAME[@NODE]`.
    pub fn new(workflow: Workflow, title: &str, ensure: Ensure, mut spec: Spec) -> Result<Self> {
        let capacity = size::bytes("capacity", spec.capacity.as_ref())?;
        let range = DeclaredRange::new(spec.capacity_min.as_ref(), spec.capacity_max.as_ref())?;
        let (namespace, mut name) = namespace::split(title, spec.namespace.take())?;
        let only_looks = ensure == Ensure::Present && spec == Spec::default();
        spec.namespace = namespace;
        let mut node_name = None;
        if let Some((volume, node)) = name.rsplit_once('@') {
            name = volume;
            match spec.node_id.get_or_insert_with(|| node.into()) {
                same if same == node => {}
                id if is_uuid(id) && !is_uuid(node) => node_name = Some(node.into()),
                other => return Err(two_nodes(other, node)),
            }
        }
        if name.is_empty() || spec.node_id.as_deref() == Some("") {
            return Err(Error::at("name", "must look like [NAMESPACE/]NAME[@NODE]"));
        }
        if let Some(problem) = spec.constraints.iter().flatten().find_map(Constraint::problem) {
            return Err(Error::at("constraints", problem));
        }
        if let Some(path) = spec.host_path.as_ref().filter(|path| !is_absolute(path)) {
            return Err(Error::at("host_path", format!("'{}' is not absolute", path.display()))
                .hint("Nomad would look for it in its own working directory"));
        }
        let (title, name) = (title.into(), name.into());
        spec.node_id.iter_mut().filter(|id| is_uuid(id)).for_each(|id| id.make_ascii_lowercase());
        let path = spec.host_path.iter();
        let uses = path.flat_map(|path| paths::uses(path, spec.node_id.as_deref())).collect();
        Ok(Self {
            workflow,
            title,
            name,
            node_name,
            only_looks,
            ensure,
            capacity,
            range,
            uses,
            spec,
        })
    }

    pub fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        namespace::or_default(client, self.spec.namespace.as_deref())
    }

    /// Whether Nomad is to choose the node.
    pub fn is_placed(&self) -> bool {
        let Spec { node_id, node_pool, constraints, .. } = &self.spec;
        node_id.is_none() && (node_pool.is_some() || constraints.is_some())
    }

    pub fn relations(&self) -> Relations {
        let Spec { node_id, host_path, .. } = &self.spec;
        // Puppet knows a File by its path without the final slash.
        let file = |path: &PathBuf| path.components().collect::<PathBuf>().display().to_string();
        Relations {
            follows: node_id.as_deref().map(node::key).into_iter().collect(),
            files: host_path.iter().map(file).collect(),
            leases: vec![name_key(&self.name)],
            uses: self.uses.clone(),
            ..Relations::of(self.identity())
        }
    }

    pub fn identity(&self) -> Key {
        volume_key(&self.name, self.spec.namespace.as_deref(), self.spec.node_id.as_deref())
    }

    pub fn changes(&self, live: &Volume) -> Vec<Change> {
        let spec = &self.spec;
        let mut changes = Changes::default();
        let path = PathBuf::from(&live.host_path);
        changes.compare("host_path", Some(&path), spec.host_path.as_ref());
        changes.compare("plugin_id", Some(&live.plugin_id), spec.plugin_id.as_ref());
        changes.compare("node_pool", Some(&live.node_pool), spec.node_pool.as_ref());
        changes.compare_sets("constraints", Some(&live.constraints), spec.constraints.as_deref());
        let capabilities = Some(live.requested_capabilities.as_slice());
        changes.compare_sets("capabilities", capabilities, spec.capabilities.as_deref());
        changes.compare("parameters", Some(&live.parameters), spec.parameters.as_ref());
        size::compare(&mut changes, "capacity", live.capacity_bytes, self.capacity);
        self.range.compare(&mut changes, live.range());
        changes.0
    }

    /// `base`, with every declared attribute in place of its own.
    pub fn over(&self, base: Volume) -> Result<Volume> {
        let range = self.range_over(&base)?;
        let spec = self.spec.clone();
        let path = spec.host_path.map(|path| path.display().to_string());
        Ok(Volume {
            host_path: path.unwrap_or(base.host_path),
            plugin_id: spec.plugin_id.unwrap_or(base.plugin_id),
            node_pool: spec.node_pool.unwrap_or(base.node_pool),
            constraints: spec.constraints.unwrap_or(base.constraints),
            requested_capabilities: spec.capabilities.unwrap_or(base.requested_capabilities),
            parameters: spec.parameters.unwrap_or(base.parameters),
            capacity_bytes: self.capacity.unwrap_or(base.capacity_bytes),
            requested_capacity_min_bytes: range.min,
            requested_capacity_max_bytes: range.max,
            ..base
        })
    }

    /// The capacity range to send. Nomad takes no minimum without a maximum, nor a maximum below the
    /// actual size. So an undeclared maximum rises to cover both, unless the live one was set above
    /// them.
    fn range_over(&self, base: &Volume) -> Result<Range> {
        let live = base.range();
        let min = self.range.min.unwrap_or(live.min);
        let follows = min > 0 && live.max <= live.min.max(base.capacity_bytes);
        let max = if follows { min.max(base.capacity_bytes) } else { live.max };
        match self.range.over(Range { min, max })? {
            Range { min: 1.., max: 0 } => Err(Error::at("capacity_max", "can't be 0")
                .hint("Nomad takes no minimum without a maximum; omit it to follow capacity_min")),
            range => Ok(range),
        }
    }
}

pub fn two_nodes(attribute: &str, title: &str) -> Error {
    Error::at("node_id", format!("is '{attribute}', but the name says '{title}'"))
        .hint("Give the node once. If '@' is part of the name, end the title in @NODE")
}

pub fn volume_key(name: &str, namespace: Option<&str>, node: Option<&str>) -> Key {
    let on_node = node.map(|node| format!("@{node}")).unwrap_or_default();
    key(KIND, name).within(namespace).qualified(on_node)
}

/// The key of a name on a node, which volumes of all namespaces compete for.
pub fn name_key(name: &str) -> Key {
    key("host volume name", name)
}

/// Whether a path is absolute on its node, which may run Windows.
fn is_absolute(path: &std::path::Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    matches!(bytes, [b'/', ..] | [b'\\', b'\\', ..] | [_, b':', b'\\' | b'/', ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(title: &str, spec: Spec) -> Result<Wanted> {
        Wanted::new(Workflow::Register, title, Ensure::Present, spec)
    }

    #[test]
    fn a_title_can_hold_namespace_and_node() {
        let identity =
            |title| wanted(title, Spec::default()).map(|it| it.relations().identity.to_string());
        assert_eq!(identity("db[0]").unwrap(), "host volume db[0]");
        assert_eq!(identity("apps/db@n1").unwrap(), "host volume apps/db@n1");
        assert_eq!(wanted("apps/a/b@c@n1", Spec::default()).unwrap().name, "a/b@c");
        for title in ["", "apps/", "db@", "@n1"] {
            assert!(identity(title).is_err(), "{title}");
        }
        assert!(wanted("db@n1", Spec { node_id: Some("n2".into()), ..Spec::default() }).is_err());
    }

    #[test]
    fn only_a_maximum_that_nobody_chose_follows_the_minimum() {
        let grown = |min, max, capacity_bytes| {
            let spec = Spec { capacity_min: Some(size::Size::Bytes(20)), ..Spec::default() };
            let live = Volume {
                requested_capacity_min_bytes: min,
                requested_capacity_max_bytes: max,
                capacity_bytes,
                ..Volume::default()
            };
            wanted("db", spec).unwrap().over(live).ok().map(|it| it.range().max)
        };
        assert_eq!(grown(0, 0, 0), Some(20));
        assert_eq!(grown(10, 10, 32), Some(32));
        assert_eq!(grown(10, 50, 10), Some(50));
        assert_eq!(grown(10, 15, 10), None);
    }
}
