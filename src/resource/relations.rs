//! How a resource relates to others: the source of duplicate detection and of autorequires.

/// Keys are readable text, such as `Secret default/ceph`. They are shared by the types of one back
/// end, and the engine keeps each target's apart.
#[derive(Clone, Default)]
pub struct Relations {
    /// The thing that this resource manages. Declaring one twice is an error.
    pub identity: String,
    /// Further keys that others may name this resource by. They need not be unique.
    pub aliases: Vec<String>,
    /// Things whose removal takes this resource with them, such as its namespace.
    pub within: Vec<String>,
    /// Things that are created before this resource and removed after it.
    pub uses: Vec<String>,
    /// Things that other resources may write too, each with the value on which they must agree.
    pub shares: Vec<(String, String)>,
    /// Paths whose Puppet `File` resources this one autorequires.
    pub files: Vec<String>,
}

impl Relations {
    pub fn of(identity: impl Into<String>) -> Self {
        Self { identity: identity.into(), ..Self::default() }
    }

    /// Every key that this resource answers to.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.identity).chain(&self.aliases)
    }

    /// Every key that this resource needs.
    pub fn needs(&self) -> impl Iterator<Item = &String> {
        self.within.iter().chain(&self.uses)
    }
}
