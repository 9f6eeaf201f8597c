//! How a resource relates to others: the source of duplicate detection and of autorequires.

use super::Key;

/// What a declaration says about itself and its neighbours, without asking a server.
#[derive(Clone, Default)]
pub struct Relations {
    /// The thing that this resource manages. Declaring one twice is an error.
    pub identity: Key,
    /// Whether the identity is a server's ID, so that a declaration by any name may mean the same thing.
    pub is_opaque: bool,
    /// Further keys that others may name this resource by. They need not be unique.
    pub aliases: Vec<Key>,
    /// Things whose removal takes this resource with them, such as its namespace.
    pub within: Vec<Key>,
    /// Things that it names, and can't do without. They are created before it and removed after it.
    pub uses: Vec<Key>,
    /// Things that are ordered like those, but that may go while it stays.
    pub follows: Vec<Key>,
    /// Things that are better created after it, though they don't name it: the claim that it is reserved for.
    pub precedes: Vec<Key>,
    /// The keys of the [leases](super::Lease) that it is likely to hold. Where the order allows, a
    /// resource that gives one up goes before the resource that wants it.
    pub leases: Vec<Key>,
    /// Things that other resources may write too, each with the value on which they must agree.
    pub shares: Vec<(Key, String)>,
    /// Paths whose Puppet `File` resources this one autorequires. One that ends in `/` stands for
    /// the files under it too.
    pub files: Vec<String>,
    pub tier: Tier,
    /// Whether its removal is judged in no set: it can't need what goes before it, so its refusal holds nothing back.
    pub goes_alone: bool,
    /// Whether an update can lock out resources of other back ends. Those that are to stop needing it go first.
    pub may_lock_out: bool,
    /// For a thing that runs and then vanishes, such as a Job: a fingerprint of its content. A bundle
    /// doesn't create it again until the fingerprint changes.
    pub runs_once: Option<String>,
}

/// The order of removals where nothing else decides it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tier {
    /// Other requests go through it, as through a webhook. It is also created last.
    Intercepting,
    /// Its removal may need a controller that the run removes too.
    Operated,
    #[default]
    Ordinary,
}

impl Relations {
    pub fn of(identity: Key) -> Self {
        Self { identity, ..Self::default() }
    }

    /// Every key that this resource answers to.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.identity).chain(&self.aliases)
    }

    /// Every key that this resource needs.
    pub fn needs(&self) -> impl Iterator<Item = &Key> {
        self.within.iter().chain(&self.uses).chain(&self.follows)
    }
}
