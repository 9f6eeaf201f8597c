//! A checked declaration of either type, and how it differs from a live volume.

use std::borrow::Cow;

use serde::Deserialize;

use super::ceph;
use super::spec::Spec;
use super::volume::{self, MountOptions, Volume};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::size::DeclaredRange;
use crate::backends::nomad::workflow::Workflow;
use crate::backends::nomad::{Client, namespace};
use crate::model::{
    Attributes, Change, Changes, Ensure, Error, REDACTED, Relations, Result, Secret,
};
use crate::support::rbd::{self, KeyFrom};

/// A checked declaration.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub workflow: Workflow,
    pub ensure: Ensure,
    pub id: String,
    namespace: Option<String>,
    /// The resource's name, if it serves as the display name because `volume_id` gives the ID.
    pub implied_name: Option<String>,
    pub range: DeclaredRange,
    key_from: Option<KeyFrom>,
    pub spec: Spec,
}

impl Wanted {
    pub fn new(workflow: Workflow, name: &str, ensure: Ensure, spec: Spec) -> Result<Self> {
        let Spec { volume_id, namespace, display_name, capacity_min, capacity_max, .. } = &spec;
        // Beside `volume_id`, the name is free text unless it spells the same ID.
        let is_title = |id: &String| name.split_once('/').map_or(name, |(_, rest)| rest) == id;
        let (title, implied_name) = match volume_id {
            Some(id) if !is_title(id) => {
                check_id(id)?;
                (id.as_str(), display_name.is_none().then(|| name.to_owned()))
            }
            _ => (name, None),
        };
        let (namespace, id) = namespace::split(title, namespace.clone())?;
        check_id(id)?;
        let range = DeclaredRange::new(capacity_min.as_ref(), capacity_max.as_ref())?;
        let user = spec.secrets.as_ref().and_then(ceph::user);
        let key_from = spec.key_from.as_ref().map(|it| KeyFrom::parse(it, user)).transpose()?;
        let wanted = Self {
            workflow,
            ensure,
            id: id.into(),
            namespace,
            implied_name,
            range,
            key_from,
            spec,
        };
        wanted.check()?;
        Ok(wanted)
    }

    /// What the run declares for a live volume, for another resource to compare. `None` if that can't be read.
    pub fn declared(volume: &Volume, attributes: &Attributes) -> Option<Result<Self>> {
        let spec = Spec::deserialize(attributes).ok()?;
        Some(Self::new(Workflow::Register, &volume.id, Ensure::Present, spec))
    }

    fn check(&self) -> Result<()> {
        let is_set = |id: &Option<String>| id.as_ref().is_some_and(|id| !id.is_empty());
        if is_set(&self.spec.clone_id) && is_set(&self.spec.snapshot_id) {
            return Err(Error::at("clone_id", "can't be combined with snapshot_id")
                .hint("A volume starts from one or the other"));
        }
        if self.key_from.is_some() && self.spec.secrets.as_ref().and_then(ceph::key).is_some() {
            return Err(
                Error::at("key_from", "can't be combined with a key in secrets").hint("Keep one")
            );
        }
        let is_placeholder = |secret: &Secret| secret.expose().eq_ignore_ascii_case(REDACTED);
        let mut secrets = self.spec.secrets.iter().flat_map(|all| all.values());
        let attribute = match self.mount_flags().unwrap_or_default().iter().any(is_placeholder) {
            true => "mount_options.mount_flags",
            false if secrets.any(is_placeholder) => "secrets",
            false => return Ok(()),
        };
        Err(Error::at(attribute, "holds the placeholder for a hidden value")
            .hint("Declare the real one"))
    }

    pub fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        namespace::or_default(client, self.namespace.as_deref())
    }

    pub fn relations(&self) -> Relations {
        let name = self.spec.display_name.as_ref().or(self.implied_name.as_ref());
        let Spec { external_id, clone_id, context, .. } = &self.spec;
        let image =
            external_id.as_ref().zip(context.as_ref()).and_then(|(id, it)| ceph::image(id, it));
        let uses = [
            image.as_ref().map(ceph::alias),
            self.ceph_user().map(rbd::user_key),
            external_id.as_deref().map(volume::storage_key),
            clone_id.as_deref().map(volume::source_key),
        ];
        let pools = context.iter().chain(&self.spec.parameters);
        Relations {
            uses: uses.into_iter().flatten().collect(),
            follows: pools.filter_map(|it| it.get("pool")).map(|it| rbd::pool_key(it)).collect(),
            leases: vec![volume::name_key(name.unwrap_or(&self.id))],
            ..Relations::of(volume::key(self.namespace.as_deref(), &self.id))
        }
    }

    pub fn mount_flags(&self) -> Option<&[Secret]> {
        self.spec.mount_options.as_ref()?.mount_flags.as_deref()
    }

    pub fn exposed_flags(&self) -> Vec<&str> {
        self.mount_flags().unwrap_or_default().iter().map(Secret::expose).collect()
    }

    pub fn ceph_user(&self) -> Option<&str> {
        let named = self.key_from.as_ref().map(|it| it.user.as_str());
        named.or(self.spec.secrets.as_ref().and_then(ceph::user))
    }

    /// The declaration, with the secrets that its `key_from` stands for. Deregistering needs none.
    pub async fn with_key(&self, context: &Context<'_>) -> Result<Cow<'_, Self>> {
        let is_needed = self.ensure == Ensure::Present || self.workflow == Workflow::Create;
        let Some(source) = self.key_from.as_ref().filter(|_| is_needed) else {
            return Ok(Cow::Borrowed(self));
        };
        let (mut wanted, key) = (self.clone(), source.key(context).await?);
        let secrets = [("userID".into(), source.user.clone().into()), ("userKey".into(), key)];
        wanted.spec.secrets.get_or_insert_default().extend(secrets);
        Ok(Cow::Owned(wanted))
    }

    fn fs_type(&self) -> Option<&String> {
        self.spec.mount_options.as_ref()?.fs_type.as_ref()
    }

    /// How it differs from a live volume, but for its capacity and what is write-only.
    pub fn changes(&self, live: &Volume) -> Vec<Change> {
        let spec = &self.spec;
        let mut changes = Changes::default();
        changes.compare("display_name", Some(&live.name), spec.display_name.as_ref());
        changes.compare("plugin_id", Some(&live.plugin_id), spec.plugin_id.as_ref());
        changes.compare("external_id", Some(&live.external_id), spec.external_id.as_ref());
        changes.compare("snapshot_id", Some(&live.snapshot_id), spec.snapshot_id.as_ref());
        changes.compare("clone_id", Some(&live.clone_id), spec.clone_id.as_ref());
        changes.compare("parameters", Some(&live.parameters), spec.parameters.as_ref());
        changes.compare("context", Some(&live.context), spec.context.as_ref());
        changes.compare("mount_options.fs_type", Some(&live.mount_options.fs_type), self.fs_type());
        let capabilities = Some(live.requested_capabilities.as_slice());
        changes.compare_sets("capabilities", capabilities, spec.capabilities.as_deref());
        if let Some(request) = &spec.topology_request {
            request.compare(&mut changes, live.requested_topologies.as_ref());
        }
        changes.0
    }

    /// How the display name that the title implies differs from the live one.
    pub fn implied_change(&self, live: &Volume) -> Option<Change> {
        let name = self.implied_name.as_ref().filter(|name| **name != live.name)?;
        Some(Change::new("display_name", &live.name, name))
    }

    /// `base`, with the declared values of those attributes that can change in place.
    pub fn update(&self, range: DeclaredRange, base: Volume) -> Result<Volume> {
        let range = range.over(base.range())?;
        let fs_type = self.fs_type().cloned().unwrap_or(base.mount_options.fs_type);
        let capabilities = self.spec.capabilities.clone();
        Ok(Volume {
            requested_capabilities: capabilities.unwrap_or(base.requested_capabilities),
            requested_capacity_min: range.min,
            requested_capacity_max: range.max,
            mount_options: MountOptions { fs_type, ..base.mount_options },
            context: self.spec.context.clone().unwrap_or(base.context),
            ..base
        })
    }

    /// A new volume: `base`, with every declared attribute in place of its own.
    pub fn build(&self, base: Volume) -> Result<Volume> {
        let spec = &self.spec;
        // Declaring either `snapshot_id` or `clone_id` clears the other.
        let (snapshot_id, clone_id) = match (spec.snapshot_id.clone(), spec.clone_id.clone()) {
            (None, None) => (base.snapshot_id, base.clone_id),
            (snapshot, clone) => (snapshot.unwrap_or_default(), clone.unwrap_or_default()),
        };
        let requested_topologies = match &spec.topology_request {
            Some(request) => Some(request.over(base.requested_topologies)),
            None => base.requested_topologies,
        };
        self.update(
            self.range,
            Volume {
                name: spec.display_name.clone().unwrap_or(base.name),
                plugin_id: spec.plugin_id.clone().unwrap_or(base.plugin_id),
                external_id: spec.external_id.clone().unwrap_or(base.external_id),
                parameters: spec.parameters.clone().unwrap_or(base.parameters),
                snapshot_id,
                clone_id,
                requested_topologies,
                ..base
            },
        )
    }

    /// The volume that replaces `old`. It keeps all that is omitted, and its size if no bound says otherwise.
    pub fn successor(&self, old: &Volume) -> Result<Volume> {
        let mut new =
            self.build(Volume { capacity: 0, topologies: None, create_time: 0, ..old.clone() })?;
        if self.workflow == Workflow::Create {
            // The plugin assigns these.
            (new.external_id, new.context) = Default::default();
            let fits =
                new.requested_capacity_max == 0 || new.requested_capacity_max >= old.capacity;
            if self.range.min.is_none() && new.requested_capacity_min == 0 && fits {
                new.requested_capacity_min = old.capacity;
            }
        }
        Ok(new)
    }
}

/// Refuses an ID that can't be a segment of a URL's path. Nomad would create such a volume, and could
/// then neither read nor remove it.
pub fn check_id(id: &str) -> Result<()> {
    if id.contains('/') || matches!(id, "" | "." | "..") {
        return Err(Error::at("volume_id", format!("'{id}' can't be part of a URL's path"))
            .hint("Choose an ID without '/'"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_the_id_unless_volume_id_says_otherwise() {
        let read = |name, volume_id: Option<&str>| {
            let spec = Spec { volume_id: volume_id.map(Into::into), ..Spec::default() };
            let wanted = Wanted::new(Workflow::Create, name, Ensure::Present, spec);
            wanted.ok().map(|wanted| (wanted.relations().identity.to_string(), wanted.implied_name))
        };
        let volume =
            |id: &str, name: Option<&str>| Some((format!("CSI volume {id}"), name.map(Into::into)));
        assert_eq!(read("db[0]", None), volume("db[0]", None));
        assert_eq!(read("apps/db", Some("db")), volume("apps/db", None));
        assert_eq!(read("Orders / EU", Some("db")), volume("db", Some("Orders / EU")));
        assert_eq!(read("db", Some("a/b")), None);
        assert_eq!(read("a/b", Some("a/b")), None);
        assert_eq!(read("apps/a/b", None), None);
        assert_eq!(read("..", None), None);
    }
}
