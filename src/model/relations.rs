//! How a resource relates to others: the source of duplicate detection and of autorequires.

use super::Key;

/// What a declaration says about itself and its neighbours, without asking a server.
#[derive(Clone)]
pub struct Relations {
    /// The thing that this resource manages. Declaring one twice is an error.
    pub identity: Key,
    /// Whether the identity is a server's ID, so that a declaration by any name may mean the same thing.
    pub is_opaque: bool,
    /// Further keys that others may name this resource by. They need not be unique.
    pub aliases: Vec<Key>,
    /// Things whose removal takes this resource with them, such as its namespace.
    pub within: Vec<Key>,
    /// Things that are created before this resource and removed after it.
    pub uses: Vec<Key>,
    /// The keys of the [leases](super::Lease) that it is likely to hold. Where the order allows, a
    /// resource that gives one up goes before the resource that wants it.
    pub leases: Vec<Key>,
    /// Things that other resources may write too, each with the value on which they must agree.
    pub shares: Vec<(Key, String)>,
    /// Paths whose Puppet `File` resources this one autorequires. One that ends in `/` stands for
    /// the files under it too.
    pub files: Vec<String>,
    /// Whether other requests go through it, as through a webhook. It is then created last and removed
    /// first.
    pub intercepts: bool,
    /// For a thing that runs and then vanishes, such as a Job: a fingerprint of its content. A bundle
    /// doesn't create it again until the fingerprint changes.
    pub runs_once: Option<String>,
}

impl Relations {
    pub fn of(identity: Key) -> Self {
        Self {
            identity,
            is_opaque: false,
            aliases: Vec::new(),
            within: Vec::new(),
            uses: Vec::new(),
            leases: Vec::new(),
            shares: Vec::new(),
            files: Vec::new(),
            intercepts: false,
            runs_once: None,
        }
    }

    /// Every key that this resource answers to.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.identity).chain(&self.aliases)
    }

    /// Every key that this resource needs.
    pub fn needs(&self) -> impl Iterator<Item = &Key> {
        self.within.iter().chain(&self.uses)
    }
}
